//! Writes a profile into a repository as a vendor's own files. Terret changes only what it owns there.

mod block;
mod json;
mod owned;

use std::{
    collections::BTreeMap,
    fs,
    io::ErrorKind,
    os::unix::fs::PermissionsExt,
    path::{Component, Path, PathBuf},
    time::SystemTime,
};

use serde::Serialize;
use terret_protocol::{Profile, Refusal, document};
use terret_vendors::{
    Content,
    project::{Entry, Projection, projection},
};

use self::owned::{Claims, Owned, OwnedEntry};
use crate::{
    Error, Harness, Result,
    install::{Outcome, Step, install},
};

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

/// The new state of each file, worked out in full before any is written.
struct Draft {
    root: PathBuf,
    /// `None` removes the file.
    files: BTreeMap<PathBuf, Option<Vec<u8>>>,
    /// The profile's own skill folders. One that is where its copy would go is the user's.
    originals: Vec<PathBuf>,
    /// Of the files that are copies.
    modes: BTreeMap<PathBuf, u32>,
}

impl Harness {
    /// Brings the vendor's files in `directory` into line with the profile. A conflict changes nothing.
    pub fn project(&self, vendor: &str, profile: &Profile, directory: &Path, dry_run: bool) -> Result<Projected> {
        let projection = projection(&*self.catalog().get(vendor)?, profile)?;
        let root = directory
            .canonicalize()
            .map_err(|error| Refusal::new(directory.display().to_string(), error.to_string()))?;
        let originals = profile.skill_dirs.iter().filter_map(|folder| folder.canonicalize().ok()).collect();
        let (mut draft, read_at) =
            (Draft { root, originals, files: BTreeMap::new(), modes: BTreeMap::new() }, SystemTime::now());
        draft.plan(&projection)?;
        let mut changes = BTreeMap::new();
        for (path, new) in &draft.files {
            match (draft.read(path)?, new) {
                (old, new) if old == *new && draft.executable(path).is_none() => None,
                (None, _) => changes.insert(path.clone(), Change::Created),
                (_, Some(_)) => changes.insert(path.clone(), Change::Updated),
                (_, None) => changes.insert(path.clone(), Change::Removed),
            };
        }
        if !dry_run {
            draft.write(changes.keys(), read_at)?;
        }
        Ok(Projected { changes, notes: projection.notes })
    }
}

impl Draft {
    fn plan(&mut self, projection: &Projection) -> Result<()> {
        let before = self.read_manifest(&projection.manifest)?;
        let neighbours = projection.neighbours_manifest.as_ref().map(|path| self.read_manifest(path)).transpose()?;
        let mut claims = Claims { before, neighbours: neighbours.unwrap_or_default(), now: Owned::default() };
        let importing_entry = self.plan_instructions(projection, &claims.before)?;
        if let Some((path, text)) = &projection.toml {
            self.edit(path, |old| block::replace_tables(old, text))?;
        }
        for path in &projection.json_files {
            let wanted = projection.entries.iter().chain(importing_entry).filter(|entry| entry.file == *path);
            self.edit(path, |old| json::update(old, path, &Vec::from_iter(wanted), &mut claims))?;
        }
        self.plan_skills(projection, &mut claims)?;
        let manifest =
            (claims.now != Owned::default()).then(|| serde_json::to_string_pretty(&claims.now)).transpose()?;
        self.files.insert(projection.manifest.clone(), manifest.map(|json| (json + "\n").into_bytes()));
        Ok(())
    }

    fn read_manifest(&self, path: &Path) -> Result<Owned> {
        let manifest = self.read_text(path)?.map(|text| document::from_json(&text)).transpose();
        Ok(manifest.map_err(|refusal| refusal.within(path.display()))?.unwrap_or_default())
    }

    /// Returns the entry that must bring in the instructions which the new ones hide.
    fn plan_instructions<'a>(&mut self, projection: &'a Projection, before: &Owned) -> Result<Option<&'a Entry>> {
        let (path, text) = &projection.instructions;
        let old = self.read_text(path)?.unwrap_or_default();
        let outside = block::replace(document::without_bom(&old), block::MARKDOWN, "").unwrap_or_default();
        let hides =
            |name: &&str| self.root.join(name).is_file() && !self.root.join(path).is_symlink() && !text.is_empty();
        // Once it is there it stays, though the user may have added to the file since.
        let is_there = |import: &String| match &projection.importing_entry {
            Some(entry) => before.entries.contains(&OwnedEntry::of(entry)),
            None => old.lines().any(|line| line == import) && !outside.contains(import),
        };
        let import = projection.hidden_instructions.filter(hides).map(|name| format!("@{name}"));
        let import = import.filter(|import| outside.is_empty() || is_there(import));
        let entry = projection.importing_entry.as_ref().filter(|_| import.is_some());
        let import = import.filter(|_| entry.is_none()).map(|import| import + "\n\n").unwrap_or_default();
        self.edit(path, |old| block::replace(old, block::MARKDOWN, &(import + text)))?;
        Ok(entry)
    }

    fn plan_skills(&mut self, projection: &Projection, Claims { before, neighbours, now }: &mut Claims) -> Result<()> {
        // The manifest comes with the repository, so it is believed only about the skills' own folder.
        let is_skill = |path: &&PathBuf| {
            path.starts_with(&projection.skills_dir)
                && path.components().all(|part| matches!(part, Component::Normal(_)))
        };
        for path in before.files.keys().filter(is_skill) {
            if self.read(path)?.is_some_and(|old| before.has(path, &old) && !neighbours.has(path, &old)) {
                self.files.insert(path.clone(), None);
            }
        }
        for (path, content) in &projection.files {
            self.files.remove(path);
            if self.locate(path).is_ok_and(|place| self.originals.iter().any(|folder| place.starts_with(folder))) {
                continue;
            }
            let bytes = match content {
                Content::Text(text) => text.clone().into_bytes(),
                Content::Copy(source) | Content::Link(source) | Content::LinkToFolder { folder: source, .. } => {
                    let mode = fs::metadata(source).map_err(Error::at("read", source))?.permissions().mode();
                    self.modes.insert(path.clone(), mode & 0o777 | 0o200);
                    fs::read(source).map_err(Error::at("read", source))?
                }
            };
            match self.read(path)?.filter(|old| !before.has(path, old) && !neighbours.has(path, old)) {
                Some(old) if old != bytes => return Err(not_ours(path.display()).into()),
                Some(_) if !before.files.contains_key(path) => continue,
                _ => now.files.insert(path.clone(), owned::of_file(&bytes)),
            };
            self.files.insert(path.clone(), Some(bytes));
        }
        Ok(())
    }

    /// What a copy must become, if it differs from its original in that.
    fn executable(&self, path: &Path) -> Option<bool> {
        let wanted = self.modes.get(path)? & 0o100;
        (fs::metadata(self.root.join(path)).ok()?.permissions().mode() & 0o100 != wanted).then_some(wanted != 0)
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

    fn write<'a>(&self, paths: impl Iterator<Item = &'a PathBuf>, read_at: SystemTime) -> Result<()> {
        let (mut steps, mut linked) = (Vec::new(), Vec::new());
        for path in paths {
            // What a link leads to stays, even if it is empty.
            let full = self.root.join(path);
            linked
                .extend(full.ancestors().filter(|part| part.is_symlink()).filter_map(|link| link.canonicalize().ok()));
            let bytes = self.files.get(path).cloned().flatten().or_else(|| full.is_symlink().then(Vec::new));
            let (mode, executable) = (self.modes.get(path).copied().unwrap_or(0o666), self.executable(path));
            let outcome = bytes.map_or(Outcome::Deleted, |bytes| Outcome::File { bytes, mode, executable });
            let place = self.locate(path)?.strip_prefix(&self.root).unwrap_or(path).to_owned();
            steps.push(Step { origin: Some(place.clone()), path: place, outcome });
        }
        install(&self.root, steps, read_at, &linked)
    }
}

fn not_ours(what: impl ToString) -> Refusal {
    Refusal::new(what.to_string(), "it is there already, and is not as Terret wrote it")
        .hint("rename it in the profile, or remove it here")
}
