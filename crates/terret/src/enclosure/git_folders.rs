//! Keeps an agent from leaving, in the workspace, anything that this machine's git would run.
//!
//! What git reads already is mounted read-only. A repository that appears during the run is defused afterwards.

use std::{
    collections::BTreeSet,
    fs,
    io::ErrorKind,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use terret_isolation::Share;
use terret_vendors::Environment;

use super::share;
use crate::{
    Error, Result,
    harness::Shared,
    home::walk,
    worktree::git::{Git, write},
};

/// The repositories that were there before, each with where it leads if it is a link.
const KNOWN: &str = "repositories.json";
const SET_ASIDE: &str = "from-container";
/// What `git init` and `git clone` write. None of these names a program.
const HARMLESS: [&str; 13] = [
    "core.repositoryformatversion",
    "core.filemode",
    "core.bare",
    "core.logallrefupdates",
    "core.ignorecase",
    "core.symlinks",
    "core.precomposeunicode",
    "extensions.objectformat",
    "extensions.refstorage",
    "remote.origin.url",
    "remote.origin.fetch",
    "user.name",
    "user.email",
];

type Found = BTreeSet<(PathBuf, Option<PathBuf>)>;

/// Each `.git`, and each folder that git would take for a bare repository. With `forces`, no folder's mode hides one.
async fn find(root: &Path, forces: bool) -> Result<Found> {
    let mut walks = vec![walk(root).into_iter()];
    let mut search = move || {
        let mut found = Found::new();
        while let Some(current) = walks.last_mut() {
            let entry = match current.next() {
                Some(Ok(entry)) => entry,
                Some(Err(error)) => {
                    let opened = error.path().filter(|path| forces && open_way_into(path));
                    walks.extend(opened.map(|path| walk(path).into_iter()));
                    continue;
                }
                None => {
                    walks.pop();
                    continue;
                }
            };
            let beside = |name: &str| entry.path().with_file_name(name).exists();
            let path = match entry.file_name() {
                name if name.eq_ignore_ascii_case(".git") => entry.path(),
                name if name.eq_ignore_ascii_case("HEAD") && (beside("objects") || beside("commondir")) => {
                    entry.path().parent().unwrap_or(entry.path())
                }
                _ => continue,
            };
            found.insert((path.to_owned(), path.read_link().ok()));
            if entry.file_type().is_dir() {
                current.skip_current_dir();
            }
        }
        found
    };
    crate::blocking(move || Ok(search())).await
}

/// A folder that can be listed but not entered shows only in the errors of its children.
fn open_way_into(folder: &Path) -> bool {
    let was_out_of_reach = folder.symlink_metadata().is_err_and(|error| error.kind() == ErrorKind::PermissionDenied);
    let has_opened_parent = was_out_of_reach && folder.parent().is_some_and(open_up);
    open_up(folder) || has_opened_parent
}

/// Gives a folder's owner all rights to it. Returns whether that changed anything.
fn open_up(folder: &Path) -> bool {
    let mode = folder.symlink_metadata().ok().filter(fs::Metadata::is_dir).map(|folder| folder.permissions().mode());
    mode.is_some_and(|mode| {
        mode & 0o700 != 0o700 && fs::set_permissions(folder, fs::Permissions::from_mode(mode | 0o700)).is_ok()
    })
}

/// Returns the mounts that keep the workspace's repositories, hooks and settings as they are.
pub(super) async fn protect(shared: &Shared, directory: &Path, workspace: &Share) -> Result<Vec<Share>> {
    let root = &workspace.host;
    let found = find(root, false).await?;
    if found.contains(&(root.clone(), None)) {
        return Err(Error::Io(format!(
            "{} is a bare repository, whose settings an agent could change",
            root.display()
        )));
    }
    write(&directory.join(KNOWN), serde_json::to_vec(&found)?)?;
    let mut kept: BTreeSet<PathBuf> =
        found.into_iter().map(|(path, _)| path).filter(|path| !path.is_symlink()).collect();
    kept.extend(read_by_git(&shared.env, root).await?);
    kept.retain(|path| path.starts_with(root) && path != root && !path.starts_with(root.join(".git")));
    // A folder that is a mount cannot be moved away to make room for another of its name.
    let parents: BTreeSet<&Path> =
        kept.iter().flat_map(|path| path.ancestors().skip(1).take_while(|parent| parent != root)).collect();
    let is_covered = |path: &Path| path.ancestors().skip(1).any(|parent| kept.contains(parent));
    let pinned = parents.into_iter().filter(|path| !kept.contains(*path)).map(|path| (path, workspace.read_only));
    let mounts = pinned.chain(kept.iter().map(|path| (path.as_path(), true))).filter(|(path, _)| !is_covered(path));
    let inside = |path: &Path| workspace.inside.join(path.strip_prefix(root).unwrap_or(path));
    Ok(mounts.map(|(path, read_only)| share(path, inside(path), read_only)).collect())
}

/// The hooks and settings of the repository that the workspace is in, wherever they really are.
async fn read_by_git(env: &Environment, root: &Path) -> Result<Vec<PathBuf>> {
    let git = Git::at(env, root);
    let Ok(listed) = git.text(&["config", "--list", "--show-origin", "--null"]).await else { return Ok(Vec::new()) };
    let Ok(top) = git.text(&["rev-parse", "--show-toplevel"]).await.map(PathBuf::from) else { return Ok(Vec::new()) };
    let fields: Vec<&str> = listed.split('\0').collect();
    let entries =
        || fields.as_chunks().0.iter().filter_map(|[origin, entry]| Some((origin.strip_prefix("file:")?, *entry)));
    let hooks = match entries().filter_map(|(_, setting)| setting.strip_prefix("core.hookspath\n")).next_back() {
        Some(path) => lexical(&top.join(env.expand_home(path))),
        None => root.join(git.text(&["rev-parse", "--git-common-dir"]).await?).join("hooks"),
    };
    // An empty or missing file has no entry of its own.
    let included = entries().filter_map(|(file, setting)| {
        let (key, path) = setting.split_once('\n')?;
        (key.starts_with("include") && key.ends_with(".path"))
            .then(|| lexical(&top.join(file).with_file_name(env.expand_home(path))))
    });
    let included: Vec<PathBuf> = included.collect();
    let can_be_made =
        |path: &&PathBuf| !path.exists() && path.starts_with(root) && !path.starts_with(root.join(".git"));
    if let Some(missing) = included.iter().chain([&hooks]).find(can_be_made) {
        return Err(Error::Io(format!(
            "git would take hooks or settings from {}, which an agent could make; make it first, or set `worktree`",
            missing.display()
        )));
    }
    let each_hook = fs::read_dir(&hooks).into_iter().flatten().flatten().map(|hook| hook.path());
    // Husky's own folder only calls the hooks beside it.
    let folder = if hooks.ends_with("_") { hooks.with_file_name("") } else { hooks.clone() };
    let paths = entries().map(|(file, _)| top.join(file)).chain(included).chain(each_hook).chain([folder]);
    Ok(paths.collect::<BTreeSet<_>>().into_iter().filter_map(|path| path.canonicalize().ok()).collect())
}

/// Without its `..`, for a path that may not exist.
fn lexical(path: &Path) -> PathBuf {
    path.iter()
        .fold(PathBuf::new(), |so_far, part| if part == ".." { so_far.with_file_name("") } else { so_far.join(part) })
}

/// Renames what could name a program. Returns a note for each repository that had any.
pub(super) async fn defuse(shared: &Shared, directory: &Path, root: &Path) -> Result<Vec<String>> {
    let Ok(known) = fs::read(directory.join(KNOWN)) else { return Ok(Vec::new()) };
    let mut notes = Vec::new();
    for (path, _) in find(root, true).await?.difference(&serde_json::from_slice(&known)?) {
        open_up(path);
        let suspects = suspects(&Git::at(&shared.env, directory), path).await;
        for suspect in &suspects {
            let new_name =
                format!("{}.{SET_ASIDE}-{}", suspect.display(), &uuid::Uuid::new_v4().simple().to_string()[..6]);
            suspect.parent().map(open_up);
            fs::rename(suspect, new_name).map_err(Error::at("set aside", suspect))?;
        }
        let names: Vec<_> =
            suspects.iter().map(|path| path.strip_prefix(root).unwrap_or(path).to_string_lossy()).collect();
        notes.extend((!names.is_empty()).then(|| {
            format!(
                "Git on this machine could run what these new files name, so they are renamed to *.{SET_ASIDE}-*: {}",
                names.join(", ")
            )
        }));
    }
    Ok(notes)
}

async fn suspects(git: &Git, repository: &Path) -> Vec<PathBuf> {
    if !repository.symlink_metadata().is_ok_and(|file| file.is_dir()) {
        return vec![repository.to_owned()];
    }
    let (config, hooks) = (repository.join("config"), repository.join("hooks"));
    let is_harmless = |key: &str| {
        HARMLESS.contains(&key) || (key.starts_with("branch.") && (key.ends_with(".remote") || key.ends_with(".merge")))
    };
    let has_plain_config = config.symlink_metadata().is_ok_and(|file| file.is_file())
        && git
            .text(&["config", "--file", &config.to_string_lossy(), "--no-includes", "--name-only", "--list"])
            .await
            .is_ok_and(|keys| keys.lines().all(is_harmless));
    let is_sample = |hook: fs::DirEntry| hook.path().extension().is_some_and(|end| end == "sample");
    let has_no_hooks = !hooks.is_symlink() && fs::read_dir(&hooks).is_ok_and(|hooks| hooks.flatten().all(is_sample));
    let leading_elsewhere = ["commondir", "modules", "worktrees", "rebase-merge"].map(|name| repository.join(name));
    let suspects = [(!has_plain_config).then_some(config), (!has_no_hooks).then_some(hooks)].into_iter().flatten();
    suspects.chain(leading_elsewhere).filter(|path| path.symlink_metadata().is_ok()).collect()
}

/// Repositories that appear from now on are the user's.
pub(super) fn forget(directory: &Path) {
    let _ = fs::remove_file(directory.join(KNOWN));
}
