//! Text for people. Whatever an agent wrote stays text: it can never move the cursor or reach the terminal itself.

pub mod summary;
pub mod transcript;

use std::{
    fmt::Display,
    io::{self, BufWriter, Write, stderr, stdout},
    time::Duration,
};

use serde_json::Value;
use terret::Usage;

/// Replaces control characters, but for newlines and tabs, and those that reorder text.
pub fn printable(text: &str) -> String {
    let visible = |letter: char| match letter {
        '\n' | '\t' => letter,
        '\0'..='\x1f' => char::from_u32(0x2400 + letter as u32).unwrap_or('\u{fffd}'),
        '\x7f'..='\u{9f}' | '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => '\u{fffd}',
        _ => letter,
    };
    text.replace("\r\n", "\n").chars().map(visible).collect()
}

/// Printable, on one line, and cut to about `width` columns.
pub fn one_line(text: &str, width: usize) -> String {
    let start: String = text.trim().chars().take(2 * width + 2).collect();
    console::truncate_str(&printable(&start).replace(['\n', '\t'], " "), width, "…").into_owned()
}

/// A line of progress. If nobody is there to read it, the work still goes on.
pub fn say(line: impl Display) {
    let _ = stderr().write_all(format!("{line}\n").as_bytes());
}

pub fn print_line(line: impl Display) -> io::Result<()> {
    writeln!(stdout(), "{line}")
}

/// An agent's answer: exact in a pipe, and printable on a terminal.
pub fn print_answer(text: &str) -> io::Result<()> {
    match text {
        "" => Ok(()),
        _ if io::IsTerminal::is_terminal(&stdout()) => print_line(printable(text.trim_end())),
        _ => print_line(text.trim_suffix('\n')),
    }
}

pub fn print_json(value: &impl serde::Serialize) -> io::Result<()> {
    let mut out = BufWriter::new(stdout().lock());
    serde_json::to_writer_pretty(&mut out, value)?;
    writeln!(out).and_then(|()| out.flush())
}

/// Columns as wide as their widest cell. The first row is the heading.
pub fn print_table(rows: &[Vec<String>]) -> io::Result<()> {
    let columns = rows.first().map_or(0, Vec::len);
    let width = |column: usize| rows.iter().map(|row| console::measure_text_width(&row[column])).max().unwrap_or(0);
    let widths: Vec<usize> = (0..columns).map(width).collect();
    let mut out = BufWriter::new(stdout().lock());
    for (index, row) in rows.iter().enumerate() {
        let cells =
            row.iter().zip(&widths).map(|(cell, width)| console::pad_str(cell, *width, console::Alignment::Left, None));
        let line = cells.collect::<Vec<_>>().join("  ");
        let line = console::style(line.trim_end());
        writeln!(out, "{}", if index == 0 { line.bold() } else { line })?;
    }
    out.flush()
}

pub fn duration(length: Duration) -> String {
    match length.as_secs() {
        0..60 => format!("{:.1}s", length.as_secs_f64()),
        seconds @ 60..3600 => format!("{}m{:02}s", seconds / 60, seconds % 60),
        seconds => format!("{}h{:02}m", seconds / 3600, seconds / 60 % 60),
    }
}

pub fn count(number: u64) -> String {
    match number {
        0..10_000 => number.to_string(),
        10_000..999_950 => format!("{:.1}k", number as f64 / 1e3),
        _ => format!("{:.2}M", number as f64 / 1e6),
    }
}

pub fn plural(number: usize, thing: &str) -> String {
    format!("{number} {thing}{}", if number == 1 { "" } else { "s" })
}

/// An estimate begins with `~`.
pub fn cost(usage: &Usage) -> Option<String> {
    let about = if usage.cost_estimated { "~" } else { "" };
    usage.cost_usd.map(|dollars| format!("{about}${dollars:.*}", if dollars < 0.1 { 4 } else { 2 }))
}

/// The part of a tool's input that says most about the call.
pub fn subject(input: &Value) -> String {
    const TELLING: [&str; 11] = [
        "/command",
        "/CommandLine",
        "/pattern",
        "/file_path",
        "/filePath",
        "/path",
        "/changes/0/path",
        "/url",
        "/query",
        "/description",
        "/title",
    ];
    match TELLING.iter().find_map(|pointer| input.pointer(pointer)?.as_str()).or(input.as_str()) {
        Some(text) => text.to_owned(),
        None if input.is_null() => String::new(),
        None => input.to_string(),
    }
}
