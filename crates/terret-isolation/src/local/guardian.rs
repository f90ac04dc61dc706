//! A shell that outlives this process just long enough to stop its runs.
//!
//! It is a shell because the host program may be Python or anything else that links the library.

use std::{
    fmt::Display,
    fs::File,
    io::{self, PipeWriter, Write},
    path::Path,
};

use super::unix;
use crate::Command;

pub(super) struct Guardian {
    /// The guardian acts when this closes, which the system sees to however the process ends.
    lifeline: PipeWriter,
    _shell: unix::Started,
}

impl Guardian {
    pub fn start(scratch: &Path) -> io::Result<Self> {
        let (reader, lifeline) = io::pipe()?;
        let mut command = Command { cwd: "/".into(), ..Command::default() };
        command.argv.extend(["/bin/sh", "-c", include_str!("guardian.sh"), "terret-guardian"].map(str::to_owned));
        command.env.insert("PATH".into(), "/usr/bin:/bin:/run/current-system/sw/bin".into());
        command.env.insert("SCRATCH".into(), scratch.into());
        let nowhere = || File::options().write(true).open("/dev/null");
        let shell = unix::start_in_new_session(&command, [reader.into(), nowhere()?.into(), nowhere()?.into()])?;
        Ok(Self { lifeline, _shell: shell })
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
