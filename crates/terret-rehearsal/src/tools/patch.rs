//! File changes in the format of Codex's `apply_patch`.

use std::{fs, path::Path};

use crate::script::{Edit, Write};

pub fn add(Write { path, content }: &Write) -> String {
    format!("*** Begin Patch\n*** Add File: {path}\n{}*** End Patch\n", marked('+', content))
}

pub fn update(Edit { path, old, new }: &Edit, workdir: &Path) -> String {
    // A patch replaces whole lines, so it needs the rest of the lines that `old` touches. Where the file or the
    // text is missing the patch goes out as it is, and Codex reports the failure.
    let file = fs::read_to_string(workdir.join(path)).unwrap_or_default();
    let (before, after) = file.split_once(old.as_str()).unwrap_or_default();
    let head = before.rsplit('\n').next().unwrap_or_default();
    let keeps_line_end = old.ends_with('\n') && (new.ends_with('\n') || (new.is_empty() && head.is_empty()));
    let tail = if keeps_line_end { "" } else { after.split_inclusive('\n').next().unwrap_or_default() };
    let removed = marked('-', &format!("{head}{old}{tail}"));
    let added = marked('+', &format!("{head}{new}{tail}"));
    format!("*** Begin Patch\n*** Update File: {path}\n@@\n{removed}{added}*** End Patch\n")
}

fn marked(mark: char, text: &str) -> String {
    text.lines().map(|line| format!("{mark}{line}\n")).collect()
}
