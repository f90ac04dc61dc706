//! The one Tokio runtime. Its threads never enter Python, so they need no GIL and cannot meet a dying interpreter.

use std::sync::{LazyLock, OnceLock};

use pyo3::prelude::*;
use tokio::{runtime::Runtime, sync::watch};

use crate::error::TerretError;

struct Started {
    process: u32,
    runtime: std::io::Result<Runtime>,
}

static STARTED: OnceLock<Started> = OnceLock::new();
static EXITING: LazyLock<watch::Sender<bool>> = LazyLock::new(|| watch::Sender::new(false));

pub fn runtime() -> PyResult<&'static Runtime> {
    let started = STARTED.get_or_init(|| Started {
        process: std::process::id(),
        runtime: tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build(),
    });
    if started.process != std::process::id() {
        return Err(TerretError::new_err(
            "Terret was in use before this process was forked, and its threads are gone: use the `spawn` start method",
        ));
    }
    started.runtime.as_ref().map_err(|error| TerretError::new_err(format!("cannot start Terret's threads: {error}")))
}

/// Holds back the interpreter's exit until it is dropped.
pub struct ExitGuard(watch::Receiver<bool>);

impl ExitGuard {
    pub fn new() -> Self {
        Self(EXITING.subscribe())
    }

    pub async fn exit_begins(&mut self) {
        let _ = self.0.wait_for(|is_exiting| *is_exiting).await;
    }
}

/// Cancels every run, and waits until each is stored. It is for `atexit`.
#[pyfunction]
pub fn shut_down(py: Python<'_>) {
    // A forked child has no runs of its own.
    if let Some(Ok(runtime)) = STARTED.get().map(|_| runtime()) {
        EXITING.send_replace(true);
        py.detach(|| runtime.block_on(EXITING.closed()));
    }
}
