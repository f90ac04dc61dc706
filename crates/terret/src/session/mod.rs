//! A vendor's own terminal interface, in a tmux server of its own.
//!
//! No process owns a session, so it outlives them all. Whichever looks at it stores what is new, and closes it once
//! tmux has gone.

mod attachment;
mod recording;
mod start;
mod sync;
mod tmux;

use std::{path::PathBuf, sync::Arc, time::Duration};

use schemars::JsonSchema;
use serde::Serialize;
use terret_protocol::{Mode, Refusal, RunId, RunResult, Timestamp, limits};

pub use self::attachment::{Attachment, Input};
pub(crate) use self::sync::{LOOK_EVERY, OWNER, Terminal, sync_all};
use crate::{Error, Harness, Result, Run, RunFilter, harness::Shared, store::Stored};

/// A terminal interface reads an Enter that comes straight after a paste as part of it.
const PASTE_PAUSE: Duration = Duration::from_millis(400);
const DRAWING_LOOKS: u32 = 30;
const DRAWING_PAUSE: Duration = Duration::from_millis(100);
/// A file that is there once the session has been told to stop. It holds the screen of that moment.
const STOPPED: &str = "stopped";
const FIRST_SIZE: (u16, u16) = (120, 32);

/// A terminal session, live or ended. Dropping it does nothing to the session.
#[derive(Clone)]
pub struct Session {
    shared: Arc<Shared>,
    key: i64,
    id: RunId,
    is_contained: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct SessionInfo {
    pub id: RunId,
    pub vendor: String,
    /// Its name in its own tmux server.
    pub tmux_session: String,
    #[schemars(with = "terret_protocol::TimestampSchema")]
    pub started_at: Timestamp,
    pub closed: bool,
    /// Null while it is open, and if it was stopped or tmux was killed.
    pub exit_code: Option<i32>,
    pub workdir: PathBuf,
}

impl From<RunResult> for SessionInfo {
    fn from(result: RunResult) -> Self {
        Self {
            tmux_session: tmux::session_name(&result.run_id),
            id: result.run_id,
            vendor: result.vendor.to_string(),
            started_at: result.started_at,
            closed: result.finish_reason.is_some(),
            exit_code: result.exit_code,
            workdir: result.workdir,
        }
    }
}

impl Harness {
    /// A session of any process, by its id or any unique start of the id's random part.
    pub async fn session(&self, name: &str) -> Result<Session> {
        self.look_around().await;
        match self.shared.store.find(name) {
            Ok(stored) if stored.result.run_id.is_session() => Ok(Session::new(self.shared.clone(), &stored)),
            Ok(_) | Err(Error::NotFound(_)) => Err(Error::NotFound(format!("no session matches `{name}`"))),
            Err(error) => Err(error),
        }
    }

    /// Every open session and the latest ended ones, oldest first.
    pub async fn sessions(&self) -> Result<Vec<SessionInfo>> {
        let ended = self
            .runs(&RunFilter { mode: Mode::Interactive, state: Some("finished".into()), ..RunFilter::default() })
            .await?;
        let open = self.shared.store.owned_by(OWNER)?.into_iter().map(|stored| stored.result);
        let mut sessions: Vec<SessionInfo> = ended.into_iter().chain(open).map(SessionInfo::from).collect();
        sessions.sort_by_key(|session| session.started_at);
        Ok(sessions)
    }

    /// Stores the sessions' events as they happen, and serves the scripted models of rehearsed ones. It never returns.
    pub async fn keep_sessions(&self) {
        let mut changed = self.shared.store.changed.subscribe();
        let _ = crate::owner::watch_store(&self.shared).await;
        loop {
            changed.mark_unchanged();
            sync_all(&self.shared).await;
            let open = self.shared.store.owned_by(OWNER).unwrap_or_default();
            for stored in &open {
                Session::new(self.shared.clone(), stored).serve_script(stored).await;
            }
            if open.is_empty() {
                let _ = changed.changed().await;
            }
            tokio::time::sleep(LOOK_EVERY).await;
        }
    }
}

impl Session {
    pub(crate) fn new(shared: Arc<Shared>, stored: &Stored) -> Self {
        Self {
            shared,
            key: stored.key,
            id: stored.result.run_id.clone(),
            is_contained: stored.carry.contained.is_some(),
        }
    }

    pub fn id(&self) -> &RunId {
        &self.id
    }

    pub async fn info(&self) -> Result<SessionInfo> {
        Ok(self.sync().await?.result.into())
    }

    /// Its events and result.
    pub fn run(&self) -> Run {
        Run::new(self.shared.clone(), self.key, None, self.id.clone())
    }

    /// Types these bytes.
    pub async fn send_keys(&self, keys: &[u8]) -> Result<()> {
        check_input(keys.len())?;
        self.require_open().await?;
        // One tmux command holds about 16 KiB.
        for chunk in keys.chunks(512) {
            let codes: Vec<String> = chunk.iter().map(|byte| format!("{byte:02x}")).collect();
            self.tmux(&[&["send-keys", "-H"][..], &codes.iter().map(String::as_str).collect::<Vec<_>>()].concat(), b"")
                .await?;
        }
        Ok(())
    }

    /// Pastes the text in one piece and, if `submit`, then presses Enter.
    pub async fn paste(&self, text: &str, submit: bool) -> Result<()> {
        check_input(text.len())?;
        self.require_open().await?;
        if !text.is_empty() {
            let buffer = uuid::Uuid::new_v4().simple().to_string();
            let commands = ["load-buffer", "-b", &buffer, "-", ";", "paste-buffer", "-p", "-d", "-b", &buffer];
            let before = if submit { self.screen().await? } else { String::new() };
            self.tmux(&commands, pasteable(text).as_bytes()).await?;
            // A busy CLI that reads Enter together with the paste takes it for a new line.
            for _ in 0..DRAWING_LOOKS {
                if !submit || self.screen().await? != before {
                    break;
                }
                tokio::time::sleep(DRAWING_PAUSE).await;
            }
        }
        if submit {
            tokio::time::sleep(PASTE_PAUSE).await;
            self.tmux(&["send-keys", "Enter"], b"").await?;
        }
        Ok(())
    }

    /// Sets the size while nobody is attached. Otherwise the latest client to type decides it.
    pub async fn resize(&self, columns: u16, rows: u16) -> Result<()> {
        check_size(columns, rows)?;
        self.require_open().await?;
        let (columns, rows) = (columns.to_string(), rows.to_string());
        let default = format!("{columns}x{rows}");
        let commands = [
            "set",
            "default-size",
            &default,
            ";",
            "resize-window",
            "-x",
            &columns,
            "-y",
            &rows,
            ";",
            "set",
            "-wu",
            "window-size",
        ];
        self.tmux(&commands, b"").await.map(drop)
    }

    /// The screen as text. Once the session has ended, its last screen.
    pub async fn screen(&self) -> Result<String> {
        if let Ok(live) = self.tmux(&["capture-pane", "-p", "-J"], b"").await {
            let mut text = String::from_utf8_lossy_owned(live);
            self.mask().text(&mut text);
            return Ok(text);
        }
        self.await_end().await?;
        std::fs::read_to_string(self.file(recording::LAST_SCREEN))
            .map_err(Error::at("read", &self.file(recording::LAST_SCREEN)))
    }

    /// All that it has shown so far, as asciicast version 2.
    pub async fn recording(&self) -> Result<Vec<u8>> {
        let _one_at_a_time = self.lock().await?;
        let (directory, mask, stored) = (self.file(""), self.mask(), self.shared.store.get(self.key)?);
        let read = move || match stored.owner {
            Some(_) => recording::asciicast(&directory, stored.result.started_at, &mask).map(|(cast, _)| cast),
            None => std::fs::read(directory.join(recording::CAST)),
        };
        let directory = self.file("");
        crate::blocking(move || read().map_err(Error::at("read the recording in", &directory))).await
    }

    /// Ends the CLI and all that it started. Stopping an ended session does nothing.
    pub async fn stop(&self) -> Result<()> {
        let _one_at_a_time = self.lock().await?;
        if self.shared.store.get(self.key)?.owner.is_some() && self.is_alive().await {
            let screen = self.tmux(&["capture-pane", "-p", "-J"], b"").await;
            let _ = std::fs::write(self.file(STOPPED), screen.unwrap_or_default());
            // The hang-up lets a CLI save its session. The sweep that follows needs nothing of tmux.
            if self.execute(&self.command(&["kill-server"], Default::default())?, b"").await.is_ok() {
                tokio::time::sleep(Duration::from_millis(200)).await;
            }
        }
        self.catch_up().await.map(drop)
    }

    async fn require_open(&self) -> Result<()> {
        let stored = self.sync().await?;
        self.serve_script(&stored).await;
        stored.owner.map(drop).ok_or_else(|| Error::Conflict("the session has ended".into()))
    }

    fn file(&self, name: &str) -> PathBuf {
        self.shared.home.session(&self.id).join(name)
    }

    fn pane_file(&self, name: &str) -> PathBuf {
        self.shared.home.pane(&self.id).join(name)
    }
}

/// A control character could end the paste early, and the rest would be taken for keys.
fn pasteable(text: &str) -> String {
    // After a backslash, Enter would only continue the line.
    let text = [text, if text.ends_with('\\') { " " } else { "" }].concat();
    text.replace("\r\n", "\n").replace(|letter: char| letter.is_control() && !matches!(letter, '\n' | '\t'), "\u{fffd}")
}

fn check_input(bytes: usize) -> Result<(), Refusal> {
    if bytes as u64 > limits::PROMPT_BYTES {
        return Err(Refusal::new("text", format!("it has {bytes} bytes, and the limit is {}", limits::PROMPT_BYTES)));
    }
    Ok(())
}

fn check_size(columns: u16, rows: u16) -> Result<(), Refusal> {
    if [columns, rows].iter().all(|cells| (2..=limits::TERMINAL_CELLS).contains(&u64::from(*cells))) {
        return Ok(());
    }
    Err(Refusal::new(
        "size",
        format!("a terminal has 2 to {} columns and rows, not {columns} by {rows}", limits::TERMINAL_CELLS),
    ))
}
