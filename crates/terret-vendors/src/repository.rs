//! What the working directory, and the directories above it, hold for a CLI to load.

use std::{
    fs::File,
    io::{self, BufRead, BufReader, Read},
    path::{Path, PathBuf},
};

use terret_protocol::{Refusal, document::without_bom, limits};

use crate::{Job, profile::paragraphs};

/// Those of the working directory and its parents up to the repository's root that the CLI sees, outermost first.
pub(crate) fn directories(job: &Job) -> Vec<&Path> {
    all_directories(job).into_iter().filter(|dir| job.view.shows(dir)).collect()
}

fn all_directories(job: &Job) -> Vec<&Path> {
    let depth = job.workdir().ancestors().position(|dir| dir.join(".git").exists()).unwrap_or(0);
    let mut directories: Vec<&Path> = job.workdir().ancestors().take(depth + 1).collect();
    directories.reverse();
    directories
}

/// Those of `names` that exist in the repository. The home directory's are the user's own.
pub(crate) fn find(job: &Job, names: &[impl AsRef<Path>]) -> Vec<PathBuf> {
    let home = job.env.home();
    let directories = directories(job).into_iter().filter(|dir| *dir != home);
    directories.flat_map(|dir| names.iter().map(|name| dir.join(name))).filter(|path| path.exists()).collect()
}

/// In each directory, the first of `names` that is there.
pub(crate) fn instruction_files(job: &Job, names: &[&str]) -> Vec<PathBuf> {
    directories(job).into_iter().filter_map(|dir| first_file(job, dir, names)).collect()
}

/// The repository's instructions from above what a container has of it.
pub(crate) fn unseen_instructions(job: &Job) -> Result<String, Refusal> {
    let Some(adapter) = crate::adapter::of(&job.definition).filter(|_| job.view.is_contained()) else {
        return Ok(String::new());
    };
    let unseen = all_directories(job).into_iter().filter(|dir| !job.view.shows(dir));
    instructions(
        job,
        &Vec::from_iter(unseen.filter_map(|dir| first_file(job, dir, &[adapter.instructions, "AGENTS.md"]))),
    )
}

fn first_file(job: &Job, dir: &Path, names: &[&str]) -> Option<PathBuf> {
    names.iter().map(|name| dir.join(name)).find(|path| path.is_file() && job.view.may_read(path))
}

/// A CLI's own settings, if it has them.
pub(crate) fn settings(job: &Job, path: &Path) -> Result<Option<String>, Refusal> {
    let refuse = |error| Refusal::new("", format!("cannot read {}: {error}", path.display()));
    (path.is_file() && job.view.may_read(path))
        .then(|| read_text(path, limits::DOCUMENT_BYTES).map_err(refuse))
        .transpose()
}

/// A pipe or a device in its place would never end.
pub(crate) fn read_file(path: &Path, limit: u64) -> io::Result<Vec<u8>> {
    let found = path.metadata()?;
    if !found.is_file() || found.len() > limit {
        return Err(io::Error::other(format!("it must be a file of at most {limit} bytes")));
    }
    let mut bytes = Vec::new();
    File::open(path)?.take(limit).read_to_end(&mut bytes)?;
    Ok(bytes)
}

pub(crate) fn read_text(path: &Path, limit: u64) -> io::Result<String> {
    String::from_utf8(read_file(path, limit)?).map_err(io::Error::other)
}

/// Whether some tracked path ends so. Git's index tells without a walk of the tree.
pub(crate) fn tracks(job: &Job, ending: &str) -> bool {
    let dot_git = directories(job)[0].join(".git");
    let linked = read_text(&dot_git, limits::DOCUMENT_BYTES)
        .ok()
        .and_then(|text| Some(PathBuf::from(text.strip_prefix("gitdir:")?.trim())));
    let index = linked.map_or(dot_git.join("index"), |dir| dot_git.with_file_name("").join(dir).join("index"));
    let Some(file) = index.is_file().then(|| File::open(index).ok()).flatten() else { return false };
    BufReader::new(file).split(0).map_while(Result::ok).any(|entry| entry.ends_with(ending.as_bytes()))
}

/// The text of instruction files, for a CLI that would not read them itself.
pub(crate) fn instructions(job: &Job, files: &[PathBuf]) -> Result<String, Refusal> {
    let read = |path: &PathBuf| {
        let refuse = |error| Refusal::new("workdir", format!("cannot read {}: {error}", path.display()));
        let bytes = read_file(path, limits::PROMPT_BYTES).map_err(refuse)?;
        Ok(format!(
            "# Instructions from {}\n\n{}",
            job.view.inside(path).display(),
            without_bom(&String::from_utf8_lossy(&bytes))
        ))
    };
    Ok(paragraphs(files.iter().map(read).collect::<Result<Vec<_>, _>>()?))
}

/// Says which of the repository's settings did not load, if it has any.
pub(crate) fn left_out_note(job: &Job, found: &[PathBuf]) -> Option<String> {
    let why = if job.is_read_only() { "they never load under read_only" } else { "`trust` (--trust) loads them" };
    (!found.is_empty()).then(|| format!("The repository's own settings were left out ({}); {why}.", list(job, found)))
}

/// For a CLI that would load these settings whatever Terret tells it.
pub(crate) fn cannot_leave_out(job: &Job, found: &[PathBuf]) -> Refusal {
    let message = format!("{} would load this repository's hooks or servers ({})", job.vendor(), list(job, found));
    Refusal::new("trust", message).hint(if job.is_read_only() {
        "they could change anything, so use another vendor for read_only"
    } else {
        "set `trust` (--trust) if you trust them"
    })
}

fn list(job: &Job, paths: &[PathBuf]) -> String {
    let shown = paths.iter().map(|path| path.strip_prefix(job.workdir()).unwrap_or(path).display().to_string());
    shown.collect::<Vec<_>>().join(", ")
}
