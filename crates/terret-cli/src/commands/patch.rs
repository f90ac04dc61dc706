//! `terret diff` and `terret apply`.

use std::{
    fs::File,
    io::{self, BufRead, BufReader, IsTerminal, stdout},
};

use console::Style;
use terret::{Error, Harness};

use crate::{
    failure::Failure,
    render::{print_line, printable, say, summary},
};

/// Exact in a pipe, so that `git apply` can take it.
pub async fn diff(harness: &Harness, name: &str) -> Result<(), Failure> {
    let path = harness.find(name).await?.patch_file()?;
    let mut patch = File::open(&path).map_err(|error| Error::Io(format!("cannot read {}: {error}", path.display())))?;
    if !stdout().is_terminal() {
        return Ok(io::copy(&mut patch, &mut stdout()).map(drop)?);
    }
    let mut is_binary = false;
    for line in BufReader::new(patch).split(b'\n') {
        let line = printable(&String::from_utf8_lossy(&line?));
        is_binary &= !line.starts_with("diff --git ");
        let style = match line.chars().next() {
            Some('+') => Style::new().green(),
            Some('-') => Style::new().red(),
            Some('@') => Style::new().cyan(),
            Some(' ') | None => Style::new(),
            _ => Style::new().bold(),
        };
        if !is_binary {
            print_line(style.apply_to(&line))?;
        }
        is_binary |= line == "GIT binary patch";
    }
    Ok(())
}

pub async fn apply(harness: &Harness, name: &str) -> Result<(), Failure> {
    let run = harness.find(name).await?;
    // Held, so that Ctrl-C cannot leave half of the files written.
    let _signals = super::run::stop_signals()?;
    let changes = run.apply().await?;
    changes.files.iter().try_for_each(|file| print_line(printable(&file.path)))?;
    say(match (&changes.files[..], &changes.overridden[..]) {
        ([], []) => "Nothing was changed: your files have all of the run's work.".into(),
        ([], _) => "Nothing was changed.".into(),
        _ => format!("Applied {}.", summary::size(&changes)),
    });
    if !changes.overridden.is_empty() {
        let names = printable(&changes.overridden.join(", "));
        say(format!("Your own edits were kept in place of some of the run's work, in: {names}"));
    }
    Ok(())
}
