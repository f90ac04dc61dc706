//! One run, and cursors over events.

use std::sync::{Arc, Mutex};

use pyo3::prelude::*;
use terret::{Batch, Error};
use tokio::sync::{oneshot, watch};

use crate::{call::Call, error::decode, harness::gone, json, lock};

#[pyclass(frozen, module = "terret._native")]
pub struct Run {
    library: terret::Run,
    /// Dropping it cancels the run.
    claim: Mutex<Option<oneshot::Sender<()>>>,
}

impl Run {
    pub fn new(library: terret::Run, claim: oneshot::Sender<()>) -> Self {
        Self { library, claim: Mutex::new(Some(claim)) }
    }
}

#[pymethods]
impl Run {
    #[getter]
    fn id(&self) -> String {
        self.library.id().to_string()
    }

    /// The same run, through an object that does not keep it going.
    fn unclaimed(&self) -> Self {
        Self { library: self.library.clone(), claim: Mutex::default() }
    }

    fn events(&self, after: u64) -> Events {
        Events::new(self.library.events_after(after), None)
    }

    fn result(&self) -> PyResult<Call> {
        let run = self.library.clone();
        Call::spawn(async move { json(run.result().await?) })
    }

    /// Cancels the run, and ends when nothing of it is left.
    fn stop(&self) -> PyResult<Call> {
        lock(&self.claim).take();
        let run = self.library.clone();
        Call::spawn(async move { run.finished().await })
    }

    fn ask(&self, text: String) -> PyResult<Call> {
        let run = self.library.clone();
        Call::spawn(async move { json(run.ask(text).await?) })
    }

    fn send(&self, text: String) -> PyResult<Call> {
        let run = self.library.clone();
        Call::spawn(async move { Ok(run.send(text).await?.turn) })
    }

    fn interrupt(&self) -> PyResult<Call> {
        let run = self.library.clone();
        Call::spawn(async move { run.interrupt().await })
    }

    fn close(&self) -> PyResult<Call> {
        let run = self.library.clone();
        Call::spawn(async move { run.close().await })
    }

    fn answer(&self, approval_id: String, answer: &str) -> PyResult<Call> {
        let (run, answer) = (self.library.clone(), decode(answer)?);
        Call::spawn(async move { run.answer(Some(&approval_id), answer).await })
    }
}

#[pyclass(frozen, module = "terret._native")]
pub struct Events {
    cursor: Arc<tokio::sync::Mutex<terret::Events>>,
    /// The events of all runs end only when this channel closes.
    harness: Option<watch::Receiver<()>>,
}

impl Events {
    pub fn new(cursor: terret::Events, harness: Option<watch::Receiver<()>>) -> Self {
        Self { cursor: Arc::new(cursor.into()), harness }
    }
}

#[pymethods]
impl Events {
    /// The next events as one JSON array, or `None` at the end.
    fn next_batch(&self) -> PyResult<Call> {
        let (cursor, mut harness) = (self.cursor.clone(), self.harness.clone());
        Call::spawn(async move {
            let mut cursor = cursor.lock().await;
            let batch = tokio::select! {
                biased;
                batch = cursor.next_batch() => batch?,
                Some(()) = async { gone(harness.as_mut()?).await; Some(()) } => None,
            };
            batch.as_ref().map(json_array).transpose()
        })
    }

    /// The next `approval_requested` events as one JSON array, or `None` at the end. Python decodes no others.
    fn next_questions(&self) -> PyResult<Call> {
        let cursor = self.cursor.clone();
        Call::spawn(async move {
            let mut cursor = cursor.lock().await;
            while let Some(batch) = cursor.next_batch().await? {
                let questions = batch.events_of(&["approval_requested"]).collect::<terret::Result<Vec<_>>>()?;
                if !questions.is_empty() {
                    return json(questions).map(Some);
                }
            }
            Ok(None)
        })
    }
}

fn json_array(batch: &Batch) -> terret::Result<String> {
    let array = [b"[", batch.lines().collect::<Vec<_>>().join(&b',').as_slice(), b"]"].concat();
    String::from_utf8(array).map_err(|error| Error::Store(format!("an event is not UTF-8: {error}")))
}
