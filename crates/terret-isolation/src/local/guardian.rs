//! A shell that outlives this process just long enough to stop its runs.
//!
//! It is a shell because the host program may be Python or anything else that links the library.

use std::{
    fmt::Display,
    io::{self, PipeWriter, Write},
    path::Path,
    process::Stdio,
};

use super::unix;

pub(super) struct Guardian {
    /// The guardian acts when this closes, which the system sees to however the process ends.
    lifeline: PipeWriter,
}

impl Guardian {
    pub fn start(scratch: &Path) -> io::Result<Self> {
        let (reader, lifeline) = io::pipe()?;
        unix::in_new_session("/bin/sh")
            .args(["-c", include_str!("guardian.sh"), "terret-guardian"])
            .arg(scratch)
            .env_clear()
            .env("PATH", "/usr/bin:/bin:/run/current-system/sw/bin")
            .current_dir("/")
            .stdin(reader)
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()?;
        Ok(Self { lifeline })
    }

    /// `ward` is the id of a process group's leader, or the name of a marker.
    pub fn watch(&self, ward: impl Display) {
        self.tell('+', ward);
    }

    pub fn forget(&self, ward: impl Display) {
        self.tell('-', ward);
    }

    fn tell(&self, sign: char, ward: impl Display) {
        // If someone has killed the guardian, the next Terret to open the store still cleans up.
        let _ = (&self.lifeline).write_all(format!("{sign} {ward}\n").as_bytes());
    }
}
