//! One client of a session. Each is a tmux client with a terminal of its own, so each is drawn the true screen when it
//! arrives, and one that falls behind holds up nobody else.

use std::{collections::VecDeque, io::Read, sync::Arc};

use terret_isolation::{Child, Keyboard, Reader};
use tokio::{io::AsyncReadExt, sync::Mutex};

use super::{Session, check_size};
use crate::{Error, Result};

/// Leaves the screen of the tmux client, and clears what it said on its way out.
const CLEAR: &str = "\x1b[0m\x1b[H\x1b[2J";

/// For tmux to read the keys that came just before a client left.
const LINGER: std::time::Duration = std::time::Duration::from_millis(300);

/// Dropping it detaches, and the session goes on.
pub struct Attachment {
    session: Session,
    client: Option<(Reader, Box<dyn Child>)>,
    input: Input,
    runtime: tokio::runtime::Handle,
    /// What tmux said first.
    greeting: VecDeque<u8>,
    /// The last screen of an ended session, which follows all else.
    farewell: Option<VecDeque<u8>>,
}

/// The keyboard and size of an [`Attachment`].
#[derive(Clone)]
pub struct Input(Arc<Mutex<Option<Box<dyn Keyboard>>>>);

impl Session {
    /// The output is for a terminal that understands xterm's sequences.
    pub async fn attach(&self, columns: u16, rows: u16) -> Result<Attachment> {
        check_size(columns, rows)?;
        let (mut client, mut keyboard, mut greeting) = (None, None, Vec::with_capacity(1024));
        if self.require_open().await.is_ok() {
            let command = self.command(&["attach-session"], [("TERM".into(), "xterm-256color".into())].into())?;
            let terminal = self.place().await?.spawn_terminal(&command, columns, rows).await;
            let mut terminal = terminal.map_err(|error| Error::Io(format!("cannot attach: {error}")))?;
            // Until tmux has taken the terminal over, the system would echo keys and change line endings.
            let greeted = tokio::time::timeout(super::tmux::DEADLINE, terminal.screen.read_buf(&mut greeting)).await;
            greeted.map(drop).map_err(|_| Error::Io("the session's tmux does not answer".into()))?;
            (client, keyboard) = (Some((terminal.screen, terminal.child)), Some(terminal.keyboard));
        }
        Ok(Attachment {
            session: self.clone(),
            client,
            input: Input(Arc::new(Mutex::new(keyboard))),
            runtime: tokio::runtime::Handle::current(),
            greeting: greeting.into(),
            farewell: None,
        })
    }
}

impl Attachment {
    pub fn input(&self) -> Input {
        self.input.clone()
    }

    /// The next bytes for the terminal, or 0 at the end. An ended session gives its last screen first.
    /// Dropping the future loses nothing.
    pub async fn read(&mut self, buffer: &mut [u8]) -> Result<usize> {
        if let Ok(count @ 1..) = self.greeting.read(buffer) {
            return Ok(count);
        }
        if let Some((screen, _)) = &mut self.client {
            // A terminal whose program has gone reports an error and not an end.
            match screen.read(buffer).await {
                Ok(count @ 1..) => return Ok(count),
                _ => self.client = None,
            }
        }
        if self.farewell.is_none() {
            // A task, because closing a session must not be given up half way.
            let session = self.session.clone();
            let screen = tokio::spawn(async move { session.screen().await })
                .await
                .map_err(|error| Error::Io(error.to_string()))??;
            self.farewell = Some(format!("{CLEAR}{}\r\n", screen.trim_end().replace('\n', "\r\n")).into_bytes().into());
        }
        Ok(self.farewell.as_mut().and_then(|rest| rest.read(buffer).ok()).unwrap_or(0))
    }
}

impl Drop for Attachment {
    fn drop(&mut self) {
        let client = (self.client.take(), self.input.clone());
        self.runtime.spawn(async move {
            tokio::time::sleep(LINGER).await;
            drop(client);
        });
    }
}

impl Input {
    /// Waits while the terminal's input is full.
    pub async fn write(&self, keys: &[u8]) -> Result<()> {
        let mut keyboard = self.0.lock().await;
        keyboard.as_mut().ok_or_else(ended)?.write(keys).await.map_err(|_| ended())
    }

    pub async fn resize(&self, columns: u16, rows: u16) -> Result<()> {
        check_size(columns, rows)?;
        let mut keyboard = self.0.lock().await;
        keyboard.as_mut().ok_or_else(ended)?.resize(columns, rows).await.map_err(|_| ended())
    }
}

fn ended() -> Error {
    Error::Conflict("the session has ended".into())
}
