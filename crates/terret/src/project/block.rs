//! Terret's marked block in a text file.

use terret_protocol::Refusal;

/// The lines that begin and end the block.
type Marks = [&'static str; 2];

pub(super) const MARKDOWN: Marks = ["<!-- terret:begin -->", "<!-- terret:end -->"];
pub(super) const TOML: Marks = ["# terret:begin", "# terret:end"];

/// Sets the block's text, in the file's own line endings. An empty text takes the block away.
pub(super) fn replace(file: &str, [begin, end]: Marks, text: &str) -> Result<String, Refusal> {
    if text.lines().any(|line| line.trim() == begin || line.trim() == end) {
        return Err(Refusal::new("", "the profile's text holds one of the marks that Terret puts around it"));
    }
    let newline = if file.contains("\r\n") { "\r\n" } else { "\n" };
    let lines = [begin].into_iter().chain(text.trim_end().lines()).chain([end]);
    let block: String = lines.filter(|_| !text.is_empty()).flat_map(|line| [line, newline]).collect();
    let old: Vec<&str> = file.split_inclusive('\n').collect();
    let places = |mark: &str| (0..old.len()).filter(|index| old[*index].trim() == mark).collect::<Vec<_>>();
    match (&places(begin)[..], &places(end)[..]) {
        ([], []) if file.is_empty() || block.is_empty() => Ok([file, &block].concat()),
        ([], []) => Ok([file, newline, &block].concat()),
        ([first], [last]) if first < last => {
            let (before, after) = (old[..*first].concat(), old[last + 1..].concat());
            // The line ending that came with the block goes with it.
            let trimmed = before.strip_suffix(newline).filter(|_| block.is_empty() && after.is_empty());
            Ok([trimmed.unwrap_or(&before), &block, &after].concat())
        }
        _ => Err(Refusal::new("", format!("it must hold `{begin}` and then `{end}`, once each, or neither"))),
    }
}
