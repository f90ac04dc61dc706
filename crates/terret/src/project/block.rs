//! Terret's marked block in a text file. Its first mark has a digest, which shows whether anyone has edited it.

use terret_protocol::{Refusal, document};

use crate::harness::digest;

/// What begins and ends a comment.
type Comment = [&'static str; 2];

pub(super) const MARKDOWN: Comment = ["<!-- ", " -->"];
const TOML: Comment = ["# ", ""];

/// As [`replace`], for TOML whose text is named tables within a section, such as `[servers.docs]`.
pub(super) fn replace_tables(file: &str, text: &str) -> Result<String, Refusal> {
    let read = document::from_toml::<toml::Table>;
    let (old, wanted, written) = (read(file)?, read(text)?, replace(file, TOML, text)?);
    let new = read(&written).map_err(|refusal| refusal.hint("a server of that name may be there already"))?;
    for (section, tables) in new.iter().filter_map(|(section, tables)| Some((section, tables.as_table()?))) {
        let find = |all: &toml::Table, name: &str| all.get(section)?.get(name).cloned();
        // Codex adds a table of its own to a server, and refuses to start if nothing else is left of that.
        let is_remnant = |name: &&String| find(&wanted, name).is_none() && find(&old, name) != find(&new, name);
        if let Some(name) = tables.keys().find(is_remnant) {
            let refusal =
                Refusal::new(format!("{section}.{name}"), "it must go, and has settings outside Terret's block");
            return Err(refusal.hint("remove those first"));
        }
    }
    Ok(written)
}

/// Sets the block's text, in the file's own line endings. An empty text takes the block away.
pub(super) fn replace(file: &str, [open, close]: Comment, text: &str) -> Result<String, Refusal> {
    let (begin, end) = (format!("{open}terret:begin"), format!("{open}terret:end{close}"));
    let is_begin = |line: &str| line.trim().starts_with(&begin);
    if text.lines().any(|line| is_begin(line) || line.trim() == end) {
        return Err(Refusal::new("", "the profile's text holds one of the marks that Terret puts around it"));
    }
    // A formatter may change the spacing.
    let mark_of =
        |text: &str| format!("{begin} {:08x}{close}", digest(String::from_iter(text.split_whitespace())) as u32);
    let (newline, mark) = (if file.contains("\r\n") { "\r\n" } else { "\n" }, mark_of(text));
    let lines = [mark.as_str()].into_iter().chain(text.trim_end().lines()).chain([end.as_str()]);
    let block: String = lines.filter(|_| !text.is_empty()).flat_map(|line| [line, newline]).collect();
    let old: Vec<&str> = file.split_inclusive('\n').collect();
    let places = |test: &dyn Fn(&str) -> bool| (0..old.len()).filter(|index| test(old[*index])).collect::<Vec<_>>();
    match (&places(&is_begin)[..], &places(&|line| line.trim() == end)[..]) {
        ([], []) if file.is_empty() || block.is_empty() => Ok([file, &block].concat()),
        ([], []) => Ok([file, newline, &block].concat()),
        (&[first], &[last]) if first < last => {
            // Codex adds its own tables above a comment that ends the file.
            let mut ends = (first + 1..=last)
                .rev()
                .filter(|index| *index == last || (close.is_empty() && old[*index].starts_with('[')));
            let own_end = ends.find(|index| mark_of(&old[first + 1..*index].concat()) == old[first].trim());
            // In TOML, a key after the block is in the block's last table.
            let next =
                old[last + 1..].iter().map(|line| line.trim()).find(|line| !line.is_empty() && !line.starts_with('#'));
            let would_move = |own_end: &usize| {
                let is_key = close.is_empty() && *own_end == last && next.is_some_and(|line| !line.starts_with('['));
                is_key && old[first].trim() != mark
            };
            let own_end = own_end.filter(|own_end| !would_move(own_end)).ok_or_else(|| {
                Refusal::new("", "Terret's block in it has been edited").hint("move your lines out of it, or remove it")
            })?;
            let (before, after) = (old[..first].concat(), old[own_end..last].concat() + &old[last + 1..].concat());
            // The line ending that came with the block goes with it.
            let trimmed = before.strip_suffix(newline).filter(|_| block.is_empty() && after.is_empty());
            Ok([trimmed.unwrap_or(&before), &block, &after].concat())
        }
        _ => Err(Refusal::new("", format!("it must hold `{begin}` and then `{end}`, once each, or neither"))),
    }
}
