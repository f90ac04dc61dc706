//! A terminal session.

use std::sync::Arc;

use pyo3::prelude::*;
use terret::{Attachment, Error, Input, Request};
use tokio::sync::{Mutex, oneshot};

use crate::{call::Call, harness::Harness, lock};

const FIRST_SIZE: (u16, u16) = (120, 32);
const CHUNK_BYTES: usize = 4096;

#[pyclass(frozen, module = "terret._native")]
pub struct Session {
    pub library: terret::Session,
    #[pyo3(get)]
    vendor: String,
    #[pyo3(get)]
    tmux_session: String,
    terminal: Arc<Terminal>,
    receipt: std::sync::Mutex<Option<oneshot::Sender<()>>>,
    /// It keeps the session's events and scripted model going.
    _harness: Harness,
}

/// Attached at the first read. The size has its own lock, since a read can wait for ever.
struct Terminal {
    attachment: Mutex<Option<Attachment>>,
    window: Mutex<Window>,
}

struct Window {
    size: (u16, u16),
    input: Option<Input>,
}

impl Session {
    pub async fn start(harness: Harness, request: Request, receipt: oneshot::Sender<()>) -> terret::Result<Self> {
        let library = harness.library().start_session(request).await?;
        let info = library.info().await?;
        let window = Mutex::new(Window { size: FIRST_SIZE, input: None });
        let terminal = Arc::new(Terminal { attachment: Mutex::default(), window });
        let receipt = Some(receipt).into();
        Ok(Self { library, vendor: info.vendor, tmux_session: info.tmux_session, terminal, receipt, _harness: harness })
    }
}

#[pymethods]
impl Session {
    #[getter]
    fn id(&self) -> String {
        self.library.id().to_string()
    }

    /// Until this is called, dropping the object stops the session.
    fn accept(&self) {
        if let Some(receipt) = lock(&self.receipt).take() {
            let _ = receipt.send(());
        }
    }

    fn send_keys(&self, keys: Vec<u8>) -> PyResult<Call> {
        let session = self.library.clone();
        Call::spawn(async move { was_open(session.send_keys(&keys).await) })
    }

    fn paste(&self, text: String, submit: bool) -> PyResult<Call> {
        let session = self.library.clone();
        Call::spawn(async move { was_open(session.paste(&text, submit).await) })
    }

    fn resize(&self, columns: u16, rows: u16) -> PyResult<Call> {
        let (session, terminal) = (self.library.clone(), self.terminal.clone());
        let resize = async move {
            let mut window = terminal.window.lock().await;
            session.resize(columns, rows).await?;
            window.size = (columns, rows);
            match &window.input {
                Some(input) => input.resize(columns, rows).await,
                None => Ok(()),
            }
        };
        Call::spawn(async { was_open(resize.await) })
    }

    fn read(&self) -> PyResult<Call> {
        let (session, terminal) = (self.library.clone(), self.terminal.clone());
        Call::spawn(async move {
            let mut attachment = terminal.attachment.lock().await;
            let attachment = match &mut *attachment {
                Some(attached) => attached,
                unattached => {
                    let mut window = terminal.window.lock().await;
                    let attached = unattached.insert(session.attach(window.size.0, window.size.1).await?);
                    window.input = Some(attached.input());
                    attached
                }
            };
            let mut chunk = vec![0; CHUNK_BYTES];
            let count = attachment.read(&mut chunk).await?;
            chunk.truncate(count);
            Ok((count > 0).then_some(chunk))
        })
    }

    fn screen(&self) -> PyResult<Call> {
        let session = self.library.clone();
        Call::spawn(async move { session.screen().await })
    }

    fn stop(&self) -> PyResult<Call> {
        let session = self.library.clone();
        Call::finish(async move { session.stop().await })
    }
}

fn was_open(outcome: terret::Result<()>) -> terret::Result<bool> {
    match outcome {
        Err(Error::Conflict(_)) => Ok(false),
        outcome => outcome.map(|()| true),
    }
}
