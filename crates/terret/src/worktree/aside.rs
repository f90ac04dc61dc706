//! Work that is in the agent's git and not among its files, and so in no patch. The files are read as plain data.

use std::{
    collections::{BTreeMap, HashSet},
    io::Read,
    path::Path,
};

use terret_protocol::limits;

use crate::home::{open_regular_file, walk};

/// What [`refs_aside`] later takes for the user's own commits.
pub(super) fn starting_points(dot_git: &Path) -> String {
    read(&dot_git.join("packed-refs")) + &read(&dot_git.join("HEAD"))
}

/// The stash, and each branch or tag that ends on a commit of the agent's other than the one that is checked out.
/// Also each further worktree, whose files may have no commit.
pub(super) fn refs_aside(dot_git: &Path, starting_points: &str) -> Vec<String> {
    let packed = read(&dot_git.join("packed-refs"));
    let packed = packed.lines().filter_map(|line| line.split_once(' ')).map(|(id, name)| (name.into(), id.into()));
    let loose = walk(dot_git.join("refs")).follow_root_links(false).into_iter().flatten();
    let loose = loose.filter(|entry| entry.file_type().is_file()).filter_map(|entry| {
        let name = entry.path().strip_prefix(dot_git).ok()?.to_string_lossy().into_owned();
        Some((name, read(entry.path()).trim().to_owned()))
    });
    let refs: BTreeMap<String, String> = packed.chain(loose).collect();
    let head = read(&dot_git.join("HEAD"));
    let checked_out = refs.get(head.trim().trim_start_matches("ref: ")).unwrap_or(&head).trim();
    let known: HashSet<&str> = starting_points.split_whitespace().chain([checked_out]).collect();
    let is_work = |name: &str| ["refs/stash", "refs/heads/", "refs/tags/"].iter().any(|start| name.starts_with(start));
    let work = refs.iter().filter(|(name, id)| is_work(name) && !known.contains(id.as_str()));
    let linked = std::fs::read_dir(dot_git.join("worktrees")).into_iter().flatten().flatten();
    let linked = linked.map(|entry| format!("worktrees/{}", entry.file_name().to_string_lossy()));
    work.map(|(name, _)| name.clone()).chain(linked).collect()
}

fn read(path: &Path) -> String {
    let mut bytes = Vec::new();
    let _ = open_regular_file(path).and_then(|file| file.take(limits::DOCUMENT_BYTES).read_to_end(&mut bytes));
    String::from_utf8_lossy_owned(bytes)
}
