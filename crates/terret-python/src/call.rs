//! Work on the runtime that Python waits for, by blocking or through its event loop.

use std::{
    io::{Read, Write},
    os::{fd::AsRawFd, unix::net::UnixStream},
    sync::{Arc, Condvar, Mutex},
    time::Duration,
};

use pyo3::{IntoPyObjectExt, prelude::*};
use tokio::task::AbortHandle;

use crate::{
    error::{TerretError, exception},
    lock,
    runtime::{ExitGuard, runtime},
};

/// Python runs its signal handlers only when asked.
const CHECK_SIGNALS_EVERY: Duration = Duration::from_millis(50);

type Outcome = Box<dyn FnOnce(Python<'_>) -> PyResult<Py<PyAny>> + Send>;

#[derive(Default)]
struct State {
    is_over: bool,
    outcome: Option<Outcome>,
    listener: Option<(Arc<Tickets>, u64)>,
}

#[derive(Default)]
struct Slot {
    state: Mutex<State>,
    ended: Condvar,
}

/// Wakes the waiter however the task ends, by a panic too.
struct Ending(Arc<Slot>);

impl Drop for Ending {
    fn drop(&mut self) {
        let mut state = lock(&self.0.state);
        state.is_over = true;
        if let Some((tickets, ticket)) = state.listener.take() {
            tickets.post(ticket);
        }
        self.0.ended.notify_all();
    }
}

/// It begins at once, and dropping it gives the work up.
#[pyclass(frozen, module = "terret._native")]
pub struct Call {
    slot: Arc<Slot>,
    task: AbortHandle,
}

impl Call {
    pub fn spawn<T>(work: impl Future<Output = terret::Result<T>> + Send + 'static) -> PyResult<Self>
    where
        T: for<'py> IntoPyObject<'py> + Send + 'static,
    {
        let slot = Arc::<Slot>::default();
        let ending = Ending(slot.clone());
        let task = runtime()?.spawn(async move {
            let ending = ending;
            let result = work.await;
            lock(&ending.0.state).outcome = Some(Box::new(|py| result.map_err(exception)?.into_py_any(py)));
        });
        Ok(Self { slot, task: task.abort_handle() })
    }

    /// For work that must not be given up half way, even by the interpreter's exit.
    pub fn finish<T>(work: impl Future<Output = terret::Result<T>> + Send + 'static) -> PyResult<Self>
    where
        T: for<'py> IntoPyObject<'py> + Send + 'static,
    {
        let exit = ExitGuard::new();
        let task = runtime()?.spawn(async move {
            let _exit = exit;
            work.await
        });
        Self::spawn(async { task.await.map_err(|error| terret::Error::Io(error.to_string()))? })
    }
}

#[pymethods]
impl Call {
    /// Blocks without the GIL until the outcome is there. It can be taken once.
    fn wait(&self, py: Python<'_>) -> PyResult<Py<PyAny>> {
        while !lock(&self.slot.state).is_over {
            py.detach(|| {
                let state = lock(&self.slot.state);
                drop(self.slot.ended.wait_timeout_while(state, CHECK_SIGNALS_EVERY, |state| !state.is_over));
            });
            py.check_signals()?;
        }
        let outcome = lock(&self.slot.state).outcome.take();
        outcome.ok_or_else(|| TerretError::new_err("the call ended without an outcome"))?(py)
    }

    /// Posts the ticket once `wait` would not block.
    fn notify(&self, inbox: &Inbox, ticket: u64) {
        let mut state = lock(&self.slot.state);
        if state.is_over {
            inbox.0.post(ticket);
        } else {
            state.listener = Some((inbox.0.clone(), ticket));
        }
    }

    /// Stops the work, and drops what it has made.
    fn abandon(&self) {
        self.task.abort();
        lock(&self.slot.state).outcome = None;
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        self.task.abort();
    }
}

struct Tickets {
    posted: Mutex<Vec<u64>>,
    button: UnixStream,
    bell: UnixStream,
}

impl Tickets {
    /// The socket holds one byte while there are tickets, so neither end ever blocks.
    fn post(&self, ticket: u64) {
        let mut posted = lock(&self.posted);
        if posted.is_empty() {
            let _ = (&self.button).write_all(&[0]);
        }
        posted.push(ticket);
    }
}

/// Tells one event loop which calls have ended, through one descriptor however many there are.
#[pyclass(frozen, module = "terret._native")]
pub struct Inbox(Arc<Tickets>);

#[pymethods]
impl Inbox {
    #[new]
    fn new() -> PyResult<Self> {
        let (button, bell) = UnixStream::pair()?;
        bell.set_nonblocking(true)?;
        Ok(Self(Arc::new(Tickets { posted: Mutex::default(), button, bell })))
    }

    fn fileno(&self) -> i32 {
        self.0.bell.as_raw_fd()
    }

    fn take(&self) -> Vec<u64> {
        let mut posted = lock(&self.0.posted);
        let _ = (&self.0.bell).read_exact(&mut [0]);
        std::mem::take(&mut posted)
    }
}
