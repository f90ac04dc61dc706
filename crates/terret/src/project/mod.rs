//! Writes a profile into a repository as a vendor's own files. Terret changes only what it owns there.

mod block;
mod json;

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    io::{ErrorKind, Write},
    os::unix::fs::PermissionsExt,
    path::{Component, Path, PathBuf},
};

use serde::{Deserialize, Serialize};
use terret_protocol::{Profile, Refusal, document};
use terret_vendors::{
    Content,
    project::{Entry, Projection, projection},
};

use crate::{Error, Harness, Result};

/// What [`Harness::project`] did, or would do.
#[derive(Clone, Debug, Serialize)]
pub struct Projected {
    /// By path within the repository. A file that was already right is not listed.
    pub changes: BTreeMap<PathBuf, Change>,
    pub notes: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Change {
    Created,
    Updated,
    Removed,
}

/// What an earlier projection wrote, so that it can be changed or taken away and nothing else is.
#[derive(Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct Owned {
    files: BTreeSet<PathBuf>,
    entries: Vec<Entry>,
}

/// The new state of each file, worked out in full before any is written.
struct Draft {
    root: PathBuf,
    /// `None` removes the file.
    files: BTreeMap<PathBuf, Option<Vec<u8>>>,
    executable: BTreeSet<PathBuf>,
}

impl Harness {
    /// Brings the vendor's files in `directory` into line with the profile. A conflict changes nothing.
    pub fn project(&self, vendor: &str, profile: &Profile, directory: &Path, dry_run: bool) -> Result<Projected> {
        let projection = projection(&*self.catalog().get(vendor)?, profile)?;
        let root = directory
            .canonicalize()
            .map_err(|error| Refusal::new(directory.display().to_string(), error.to_string()))?;
        let mut draft = Draft { root, files: BTreeMap::new(), executable: BTreeSet::new() };
        draft.plan(&projection)?;
        let mut changes = BTreeMap::new();
        for (path, new) in &draft.files {
            match (draft.read(path)?, new) {
                (old, new) if old == *new => None,
                (None, _) => changes.insert(path.clone(), Change::Created),
                (_, Some(_)) => changes.insert(path.clone(), Change::Updated),
                (_, None) => changes.insert(path.clone(), Change::Removed),
            };
        }
        for path in changes.keys().filter(|_| !dry_run) {
            draft.write(path)?;
        }
        Ok(Projected { changes, notes: projection.notes })
    }
}

impl Draft {
    fn plan(&mut self, projection: &Projection) -> Result<()> {
        let manifest = self.read_text(&projection.manifest)?.map(|text| document::from_json::<Owned>(&text));
        let before =
            manifest.transpose().map_err(|refusal| refusal.within(projection.manifest.display()))?.unwrap_or_default();
        let mut owned = Owned::default();

        let (path, text) = &projection.instructions;
        let is_own = |old: &str| block::replace(old, block::MARKDOWN, "").is_ok_and(|rest| rest.is_empty());
        let hides =
            |name: &&str| self.root.join(name).is_file() && !self.root.join(path).is_symlink() && !text.is_empty();
        let hidden = projection.hidden_instructions.filter(hides);
        self.edit(path, |old| {
            let import = hidden.filter(|_| is_own(old)).map(|name| format!("@{name}\n\n")).unwrap_or_default();
            block::replace(old, block::MARKDOWN, &(import + text))
        })?;
        if let Some((path, text)) = &projection.toml {
            self.edit(path, |old| {
                let new = block::replace(old, block::TOML, text)?;
                document::from_toml::<toml::Table>(&new)
                    .map(|_| new)
                    .map_err(|refusal| refusal.hint("a server of that name may be there already"))
            })?;
        }
        for path in &projection.json_files {
            let of_file =
                |entries: &[Entry]| entries.iter().filter(|entry| entry.file == *path).cloned().collect::<Vec<_>>();
            self.edit(path, |old| {
                json::update(old, &of_file(&before.entries), &of_file(&projection.entries), &mut owned.entries)
            })?;
        }
        self.plan_skills(projection, &before, &mut owned)?;
        let manifest = (owned != Owned::default()).then(|| serde_json::to_string_pretty(&owned)).transpose()?;
        self.files.insert(projection.manifest.clone(), manifest.map(|json| (json + "\n").into_bytes()));
        Ok(())
    }

    fn plan_skills(&mut self, projection: &Projection, before: &Owned, owned: &mut Owned) -> Result<()> {
        // The manifest comes with the repository, so it is believed only about the skills' own folder.
        let is_skill = |path: &&PathBuf| {
            path.starts_with(&projection.skills_dir)
                && path.components().all(|part| matches!(part, Component::Normal(_)))
        };
        self.files.extend(before.files.iter().filter(is_skill).map(|path| (path.clone(), None)));
        for (path, content) in &projection.files {
            let bytes = match content {
                Content::Text(text) => text.clone().into_bytes(),
                Content::Copy(source) | Content::Link(source) | Content::LinkToFolder { folder: source, .. } => {
                    let is_executable = fs::metadata(source).is_ok_and(|file| file.permissions().mode() & 0o100 != 0);
                    self.executable.extend(is_executable.then(|| path.clone()));
                    fs::read(source).map_err(Error::at("read", source))?
                }
            };
            match self.read(path)?.filter(|_| !before.files.contains(path)) {
                Some(old) if old == bytes => continue,
                Some(_) => return Err(not_ours(path.display()).into()),
                None => self.files.insert(path.clone(), Some(bytes)),
            };
            owned.files.insert(path.clone());
        }
        Ok(())
    }

    /// A missing file reads as empty, and a file that becomes empty goes.
    fn edit(&mut self, path: &Path, change: impl FnOnce(&str) -> Result<String, Refusal>) -> Result<()> {
        let old = self.read_text(path)?.unwrap_or_default();
        let body = document::without_bom(&old);
        let new = change(body).map_err(|refusal| refusal.within(path.display()))?;
        if new != body {
            let new = [&old[..old.len() - body.len()], &new].concat();
            self.files.insert(path.to_owned(), Some(new.into_bytes()).filter(|bytes| !bytes.is_empty()));
        }
        Ok(())
    }

    /// Follows links, but never out of the repository.
    fn locate(&self, path: &Path) -> Result<PathBuf> {
        let full = self.root.join(path);
        let existing = full.ancestors().find(|part| part.symlink_metadata().is_ok()).unwrap_or(&self.root);
        match (existing.canonicalize(), full.strip_prefix(existing)) {
            (Ok(real), Ok(rest)) if real.starts_with(&self.root) => {
                Ok(real.components().chain(rest.components()).collect())
            }
            _ => Err(Refusal::new(
                path.display().to_string(),
                "it is a link that leads out of the repository, or nowhere",
            )
            .into()),
        }
    }

    fn read(&self, path: &Path) -> Result<Option<Vec<u8>>> {
        let (place, most) = (self.locate(path)?, terret_protocol::limits::SKILL_BYTES);
        if fs::metadata(&place).is_ok_and(|file| !file.is_file() || file.len() > most) {
            let message = format!("it must be a file of at most {most} bytes");
            return Err(Refusal::new(path.display().to_string(), message).into());
        }
        match fs::read(place) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            other => other.map(Some).map_err(Error::at("read", path)),
        }
    }

    fn read_text(&self, path: &Path) -> Result<Option<String>> {
        let text = self.read(path)?.map(String::from_utf8).transpose();
        Ok(text.map_err(|error| Refusal::new(path.display().to_string(), format!("it is not UTF-8 text: {error}")))?)
    }

    /// By renaming, so that a crash never leaves half of a user's file.
    fn write(&self, path: &Path) -> Result<()> {
        let target = self.locate(path)?;
        let folder = target.parent().unwrap_or(&self.root);
        let Some(Some(bytes)) = self.files.get(path) else {
            fs::remove_file(&target).map_err(Error::at("remove", path))?;
            let _ = folder.ancestors().take_while(|folder| *folder != self.root).try_for_each(fs::remove_dir);
            return Ok(());
        };
        let replace = || {
            fs::create_dir_all(folder)?;
            let fresh = fs::Permissions::from_mode(if self.executable.contains(path) { 0o777 } else { 0o666 });
            let mut file = tempfile::Builder::new().permissions(fresh).tempfile_in(folder)?;
            fs::metadata(&target).into_iter().try_for_each(|old| file.as_file().set_permissions(old.permissions()))?;
            file.write_all(bytes)?;
            Ok(file.persist(&target).map(drop)?)
        };
        replace().map_err(Error::at("write", path))
    }
}

fn not_ours(what: impl ToString) -> Refusal {
    Refusal::new(what.to_string(), "it is there already, and Terret did not write it")
        .hint("rename it in the profile, or remove it here")
}
