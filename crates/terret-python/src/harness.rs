//! A harness, and the tasks that end its runs when Python lets go of them.

use std::{path::PathBuf, sync::Arc};

use pyo3::{exceptions::PyValueError, prelude::*};
use terret::{BatchHandle, Error, Request};
use tokio::sync::{Notify, oneshot, watch};

use crate::{
    call::Call,
    error::{decode, exception},
    json,
    run::{Events, Run},
    runtime::{ExitGuard, runtime},
    session::Session,
};

/// Runs and sessions hold clones, so the harness is gone only when they are.
#[pyclass(frozen, module = "terret._native")]
#[derive(Clone)]
pub struct Harness {
    library: terret::Harness,
    /// Each message cancels the runs begun before it. The channel closes with the last clone.
    cancellations: watch::Sender<()>,
    sessions_used: Arc<Notify>,
}

#[pymethods]
impl Harness {
    #[new]
    fn open(py: Python<'_>, home: Option<PathBuf>, config: Option<PathBuf>) -> PyResult<Self> {
        let runtime = runtime()?;
        let builder = home.into_iter().fold(terret::Harness::builder(), terret::Builder::home);
        let builder = config.into_iter().fold(builder, terret::Builder::config_file);
        let library = py.detach(|| builder.open()).map_err(exception)?;
        let harness = Self { library, cancellations: watch::Sender::new(()), sessions_used: Arc::default() };
        runtime.spawn(harness.look_after());
        Ok(harness)
    }

    fn vendors(&self) -> Vec<String> {
        self.library.catalog().names().into_iter().map(str::to_owned).collect()
    }

    fn start(&self, request: &str) -> PyResult<Call> {
        let request = decode_request(request)?;
        let (reply, started) = oneshot::channel();
        runtime()?.spawn(self.own_run(request, reply));
        Call::spawn(async { started.await.map_err(|_| Error::Io("the run's task has gone".into()))? })
    }

    fn batch(&self, request: &str) -> PyResult<Call> {
        let (library, request) = (self.library.clone(), decode(request)?);
        self.own_batch(async move { library.batch(request).await })
    }

    fn compare(&self, comparison: &str) -> PyResult<Call> {
        let (library, comparison) = (self.library.clone(), decode(comparison)?);
        self.own_batch(async move { library.compare(comparison).await })
    }

    fn patch_file(&self, run_id: String) -> PyResult<Call> {
        let library = self.library.clone();
        Call::spawn(async move { library.find(&run_id).await?.patch_file() })
    }

    fn apply(&self, run_id: String) -> PyResult<Call> {
        let library = self.library.clone();
        Call::finish(async move { json(library.find(&run_id).await?.apply().await?) })
    }

    fn cancel(&self) {
        self.cancellations.send_replace(());
    }

    fn events(&self) -> PyResult<Events> {
        self.sessions_used.notify_one();
        Ok(Events::new(self.library.events().map_err(exception)?, Some(self.cancellations.subscribe())))
    }

    fn start_session(&self, request: &str) -> PyResult<Call> {
        let (request, harness) = (decode_request(request)?, self.for_sessions());
        let (reply, started) = oneshot::channel();
        runtime()?.spawn(hand_over_session(harness, request, reply, ExitGuard::new()));
        Call::spawn(async { started.await.map_err(|_| Error::Io("the session's task has gone".into()))? })
    }

    fn sessions(&self) -> PyResult<Call> {
        let library = self.for_sessions().library;
        Call::spawn(async move { json(library.sessions().await?) })
    }

    fn stop_session(&self, id: String) -> PyResult<Call> {
        let library = self.for_sessions().library;
        Call::finish(async move { library.session(&id).await?.stop().await })
    }
}

impl Harness {
    pub fn library(&self) -> &terret::Harness {
        &self.library
    }

    fn for_sessions(&self) -> Self {
        self.sessions_used.notify_one();
        self.clone()
    }

    /// Keeps sessions once they are used, and shuts the library down when the harness or the interpreter goes.
    fn look_after(&self) -> impl Future<Output = ()> + use<> {
        let (library, sessions_used) = (self.library.clone(), self.sessions_used.clone());
        let (mut cancellations, mut exit) = (self.cancellations.subscribe(), ExitGuard::new());
        async move {
            tokio::select! {
                () = async { sessions_used.notified().await; library.keep_sessions().await } => {}
                () = gone(&mut cancellations) => {}
                () = exit.exit_begins() => {}
            }
            library.shut_down().await;
            // Before the guard, so that the store's last writes land ahead of the exit.
            drop(library);
            drop(exit);
        }
    }

    /// Its outcome is the final state and each task's result. Giving the call up cancels the batch.
    fn own_batch(&self, start: impl Future<Output = terret::Result<BatchHandle>> + Send + 'static) -> PyResult<Call> {
        let (harness, mut cancellations, mut exit) = (self.clone(), self.cancellations.subscribe(), ExitGuard::new());
        let (mut reply, ended) = oneshot::channel();
        runtime()?.spawn(async move {
            let outcome = async {
                let batch = start.await?;
                tokio::select! {
                    _ = batch.finished() => {}
                    () = reply.closed() => {}
                    _ = cancellations.changed() => {}
                    () = exit.exit_begins() => {}
                }
                batch.cancel();
                let (state, mut results) = (batch.finished().await, Vec::new());
                for id in &state.runs {
                    results.push(match id {
                        Some(id) => Some(harness.library.find(&id.0).await?.result().await?),
                        None => None,
                    });
                }
                json((state, results))
            }
            .await;
            drop((reply.send(outcome), harness));
            drop(exit);
        });
        Call::spawn(async { ended.await.map_err(|_| Error::Io("the batch's task has gone".into()))? })
    }

    /// Holds the run's handle for as long as Python wants the run. Dropping a handle never hurries an earlier cancel.
    fn own_run(
        &self,
        request: Request,
        reply: oneshot::Sender<terret::Result<Run>>,
    ) -> impl Future<Output = ()> + use<> {
        let (harness, mut cancellations, mut exit) = (self.clone(), self.cancellations.subscribe(), ExitGuard::new());
        async move {
            let handle = match harness.library.start(request).await {
                Ok(handle) => handle,
                Err(error) => return drop(reply.send(Err(error))),
            };
            let (run, (claim, released)) = (terret::Run::clone(&handle), oneshot::channel());
            drop(reply.send(Ok(Run::new(run.clone(), claim))));
            tokio::select! {
                _ = run.finished() => {}
                _ = released => {}
                _ = cancellations.changed() => {}
                () = exit.exit_begins() => {}
            }
            drop(handle);
            let _ = run.finished().await;
            drop((run, harness));
            drop(exit);
        }
    }
}

/// A session outlives its process, so one whose caller gave up before it arrived is stopped here.
async fn hand_over_session(
    harness: Harness,
    request: Request,
    reply: oneshot::Sender<terret::Result<Session>>,
    mut exit: ExitGuard,
) {
    let (receipt, accepted) = oneshot::channel();
    let started = Session::start(harness, request, receipt).await;
    let session = started.as_ref().ok().map(|session| session.library.clone());
    drop(reply.send(started));
    let was_accepted = tokio::select! {
        biased;
        receipt = accepted => receipt.is_ok(),
        () = exit.exit_begins() => false,
    };
    if let Some(session) = session.filter(|_| !was_accepted) {
        let _ = session.stop().await;
    }
}

/// Waits until the harness has no clones left.
pub async fn gone(cancellations: &mut watch::Receiver<()>) {
    while cancellations.changed().await.is_ok() {}
}

/// atomr's clients expect a missing key to be a `ValueError`, like any other fault of shape.
fn decode_request(text: &str) -> PyResult<Request> {
    let request: Request = decode(text)?;
    let keys = [("vendor", request.vendor.as_str().is_empty()), ("workdir", request.workdir.is_empty())];
    match keys.into_iter().find(|(_, is_missing)| *is_missing && request.resume.is_none()) {
        Some((key, _)) => Err(PyValueError::new_err(format!("{key}: it is required, unless the request has `resume`"))),
        None => Ok(request),
    }
}
