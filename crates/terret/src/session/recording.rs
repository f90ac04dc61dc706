//! Turns what a pane's recorder wrote into an asciicast, with the secrets masked.

use std::{
    fs,
    io::{self, Read, Write},
    num::NonZero,
    path::Path,
};

use serde_json::json;
use terret_protocol::{Timestamp, limits};

use super::{FIRST_SIZE, STOPPED};
use crate::{
    home::{open_private_file, open_regular_file, remove},
    mask::{Mask, Stream},
};

pub(super) const CAST: &str = "recording.cast";
pub(super) const LAST_SCREEN: &str = "screen.txt";
const END_MARK: &str = "\x1b]2;terret-end\x07";

/// What the pane's script wrote to one of its files, or nothing.
pub(super) fn from_pane(directory: &Path, name: &str) -> String {
    let mut bytes = Vec::new();
    let file = open_regular_file(&directory.join("pane").join(name));
    let _ = file.and_then(|file| file.take(limits::RECORDING_BYTES).read_to_end(&mut bytes));
    String::from_utf8_lossy_owned(bytes)
}

/// The recording, and the screen that playing it leaves.
pub(super) fn asciicast(directory: &Path, started_at: Timestamp, mask: &Mask) -> io::Result<(Vec<u8>, String)> {
    let (width, height) = FIRST_SIZE;
    let cells = |count: u16| NonZero::new(count).unwrap_or(NonZero::<u16>::MIN);
    let header = json!({"version": 2, "width": width, "height": height, "timestamp": started_at.as_second()});
    let (mut cast, mut screen) =
        (format!("{header}\n").into_bytes(), vt100::Parser::new(cells(height), cells(width), 0));
    let Ok(mut output) = open_regular_file(&directory.join("pane/output")) else { return Ok((cast, String::new())) };
    let times = from_pane(directory, "times");
    let (mut decoder, mut stream, mut elapsed) = (encoding_rs::UTF_8.new_decoder(), Stream::default(), 0.0_f64);
    // The last entry takes whatever the recorder was killed before it could note.
    for entry in times.lines().chain(["0 o rest"]) {
        let [time, kind, detail] = entry.split_whitespace().collect::<Vec<_>>()[..] else { continue };
        // A `date` without nanoseconds prints the letter.
        let time: f64 = time.trim_end_matches('N').parse().unwrap_or(0.0);
        elapsed = elapsed.max(time - started_at.as_duration().as_secs_f64());
        let mut data = detail.to_owned();
        if let Some((Ok(columns @ 2..), Ok(rows @ 2..))) =
            detail.split_once('x').map(|(columns, rows)| (columns.parse(), rows.parse()))
        {
            screen.screen_mut().set_size(cells(rows), cells(columns));
        } else {
            let mut bytes = Vec::new();
            (&mut output).take(detail.parse().unwrap_or(u64::MAX)).read_to_end(&mut bytes)?;
            let mut text = String::with_capacity(3 * bytes.len() + 8);
            let _ = decoder.decode_to_string(&bytes, &mut text, false);
            data = stream.push(mask, text.replace(END_MARK, ""));
            data.extend((detail == "rest").then(|| stream.finish()));
            screen.process(data.as_bytes());
        }
        if !data.is_empty() {
            writeln!(cast, "{}", json!([(elapsed * 1e3).round() / 1e3, kind, data]))?;
        }
    }
    Ok((cast, screen.screen().contents() + "\n"))
}

/// Writes the two files that outlast a session. A killed tmux leaves no screen, and then the recording's stands in.
pub(super) fn keep(directory: &Path, started_at: Timestamp, mask: &Mask) -> io::Result<()> {
    let (cast, replayed) = asciicast(directory, started_at, mask)?;
    let captured = fs::read(directory.join(STOPPED)).map(String::from_utf8_lossy_owned);
    let captured = captured.unwrap_or_else(|_| from_pane(directory, "screen"));
    let mut screen = if captured.is_empty() { replayed } else { captured };
    mask.text(&mut screen);
    open_private_file(&directory.join(CAST))?.write_all(&cast)?;
    open_private_file(&directory.join(LAST_SCREEN))?.write_all(screen.as_bytes())
}

/// What cannot be removed must not keep the session open. `prune` reports it.
pub(super) fn remove_the_rest(directory: &Path) {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    let rest = entries.filter(|entry| ![CAST, LAST_SCREEN, "lock"].iter().any(|kept| entry.file_name() == *kept));
    rest.for_each(|entry| drop(remove(&entry.path())));
}
