//! Commands to a session's tmux server, run in the session's own place.

use std::{collections::BTreeMap, ffi::OsString, io, os::unix::net::UnixStream, path::PathBuf, time::Duration};

use terret_isolation::{Command, Place, Site};
use terret_protocol::{Refusal, RunId};
use terret_vendors::Environment;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::{STOPPED, Session};
use crate::{
    Error, Result,
    enclosure::{OWN_FILES, site_of_stored},
    home::at_socket,
};

/// Relative to the pane's directory, whose own path may be too long for a socket.
const SOCKET: &str = "tmux.sock";
pub(super) const DEADLINE: Duration = Duration::from_secs(10);

pub(super) fn session_name(id: &RunId) -> String {
    format!("terret-{id}")
}

pub(super) fn program(env: &Environment) -> Result<String, Refusal> {
    let found = which::which_in("tmux", env.get("PATH"), ".").map(|path| path.to_string_lossy().into_owned());
    found.map_err(|_| {
        Refusal::new("mode", "a terminal session needs tmux, which is not on PATH").hint("install tmux 3.1 or later")
    })
}

impl Session {
    pub(super) async fn place(&self) -> Result<Box<dyn Place>> {
        self.enter(&site_of_stored(&self.shared, &self.shared.store.get(self.key)?)?).await
    }

    pub(super) async fn enter(&self, site: &Site) -> Result<Box<dyn Place>> {
        let name = site.isolation.name();
        let isolator = self.shared.isolators.get(name);
        let isolator = isolator.ok_or_else(|| Error::Conflict(format!("this Terret has no `{name}` isolator")))?;
        isolator.enter(site).await.map_err(|error| Error::Io(error.to_string()))
    }

    pub(super) fn tmux_program(&self) -> Result<String, Refusal> {
        if self.is_contained { Ok("tmux".into()) } else { program(&self.shared.env) }
    }

    /// The pane's directory, as tmux knows it.
    pub(super) fn pane_inside(&self) -> PathBuf {
        if self.is_contained { OWN_FILES.into() } else { self.shared.home.pane(&self.id) }
    }

    /// `-u`, because without a UTF-8 locale tmux would turn every other character into an underscore.
    pub(super) fn command(&self, arguments: &[&str], env: BTreeMap<OsString, OsString>) -> Result<Command> {
        let tmux = self.tmux_program()?;
        let argv = [&[&tmux, "-u", "-S", SOCKET], arguments].concat().into_iter().map(str::to_owned).collect();
        Ok(Command { argv, env, cwd: self.pane_inside() })
    }

    pub(super) async fn tmux(&self, arguments: &[&str], input: &[u8]) -> Result<Vec<u8>> {
        if !self.is_alive().await {
            return Err(Error::Conflict("the session has ended".into()));
        }
        self.execute(&self.command(arguments, BTreeMap::new())?, input).await
    }

    pub(super) async fn execute(&self, command: &Command, input: &[u8]) -> Result<Vec<u8>> {
        let place = self.place().await?;
        let run = async {
            let mut process = place.spawn(command).await?;
            let (mut stdout, mut stderr) = (Vec::new(), String::new());
            let mut stdin = process.stdin;
            let write = async move { stdin.write_all(input).await };
            let _ = tokio::join!(
                write,
                process.stdout.read_to_end(&mut stdout),
                process.stderr.read_to_string(&mut stderr)
            );
            match process.child.wait().await?.code() {
                0 => Ok(stdout),
                _ => Err(io::Error::other(stderr.trim().to_owned())),
            }
        };
        let outcome = tokio::time::timeout(DEADLINE, run).await.unwrap_or_else(|elapsed| Err(elapsed.into()));
        outcome.map_err(|error| Error::Io(format!("tmux failed: {error}")))
    }

    pub(super) async fn is_alive(&self) -> bool {
        if self.file(STOPPED).exists() || self.pane_file("ending").exists() {
            return false;
        }
        if self.is_contained {
            // An engine that does not answer may still be running it.
            let Ok(place) = self.place().await else { return true };
            return place.is_open().await.unwrap_or(true);
        }
        let is_gone =
            |error: io::Error| matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::ConnectionRefused);
        !at_socket(&self.pane_file(SOCKET), |address| UnixStream::connect(address)).is_err_and(is_gone)
    }
}
