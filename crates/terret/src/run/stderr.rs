//! Keeps a bounded part of a CLI's stderr: its first lines as notes, and its tail to explain a failure.

use std::collections::VecDeque;

use terret_protocol::limits::{STDERR_LINE_BYTES, STDERR_NOTES, STDERR_TAIL_BYTES};
use terret_vendors::{Dialect, dialect::Output};

use crate::mask::Mask;

pub(super) struct Stderr {
    mask: Mask,
    line: Vec<u8>,
    /// Bytes of the current line that did not fit.
    cut: u64,
    lines: u64,
    tail: VecDeque<String>,
    tail_bytes: usize,
}

impl Stderr {
    pub fn new(mask: Mask) -> Self {
        Self { mask, line: Vec::new(), cut: 0, lines: 0, tail: VecDeque::new(), tail_bytes: 0 }
    }

    pub fn push(&mut self, bytes: &[u8], dialect: &mut dyn Dialect, out: &mut Output) {
        for piece in bytes.split_inclusive(|byte| *byte == b'\n') {
            let room = (STDERR_LINE_BYTES as usize - self.line.len()).min(piece.len());
            self.line.extend_from_slice(&piece[..room]);
            self.cut += piece[room..].trim_ascii_end().len() as u64;
            if piece.ends_with(b"\n") {
                self.end_line(dialect, out);
            }
        }
    }

    pub fn finish(&mut self, dialect: &mut dyn Dialect, out: &mut Output) {
        self.end_line(dialect, out);
        let unnoted = self.lines.saturating_sub(STDERR_NOTES) as usize;
        if unnoted > 0 {
            let kept = unnoted.min(self.tail.len());
            out.note(format!(
                "stderr: [{} lines are left out; the last {kept} follow]\n{}",
                unnoted - kept,
                self.last_lines(kept)
            ));
        }
    }

    pub fn last_lines(&self, count: usize) -> String {
        self.tail.iter().skip(self.tail.len().saturating_sub(count)).map(String::as_str).collect::<Vec<_>>().join("\n")
    }

    fn end_line(&mut self, dialect: &mut dyn Dialect, out: &mut Output) {
        let mut line = anstream::adapter::strip_str(String::from_utf8_lossy(&self.line).trim_end()).to_string();
        self.line.clear();
        if self.cut > 0 {
            // The cut may fall inside a secret, which could then no longer be recognised.
            line.truncate(line.len() - self.mask.open_end(&line));
            line += &format!(" [{} more bytes are left out]", std::mem::take(&mut self.cut));
        }
        if line.is_empty() {
            return;
        }
        dialect.stderr(&line, out);
        self.lines += 1;
        if self.lines <= STDERR_NOTES {
            out.note(format!("stderr: {line}"));
        } else if self.lines == STDERR_NOTES + 1 {
            out.note(format!("stderr: [past the limit of {STDERR_NOTES} lines, only the tail is kept]"));
        }
        self.tail_bytes += line.len();
        self.tail.push_back(line);
        while self.tail_bytes > STDERR_TAIL_BYTES as usize {
            self.tail_bytes -= self.tail.pop_front().map_or(self.tail_bytes, |line| line.len());
        }
    }
}
