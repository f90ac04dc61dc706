//! Batches and comparisons. Their runs are stored; the state of one at work is in the process that started it.

use std::{
    collections::VecDeque,
    sync::{Arc, Mutex, PoisonError},
};

use axum::{
    Json,
    extract::State,
    http::{StatusCode, header},
    response::IntoResponse,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use terret::{BatchHandle, BatchRequest, BatchState, BatchSummary, Comparison, Error, limits};

use super::Id;
use crate::{
    AppState,
    extract::{Body, Path, Query, parsed},
    problem::Reply,
    route::{Content, Route},
};

pub fn routes() -> Vec<Route> {
    let starting = |route: Route| {
        route
            .gives(StatusCode::ACCEPTED, Content::json::<BatchStarted>())
            .may_fail(&[StatusCode::NOT_FOUND, StatusCode::TOO_MANY_REQUESTS])
    };
    vec![
        starting(
            Route::post("/api/cli/batches", start)
                .named("start_batch", "Check every task, and then run them all")
                .body::<BatchRequest>(),
        ),
        starting(
            Route::post("/api/cli/comparisons", compare)
                .named("start_comparison", "Run one task on several agents, as a batch")
                .body::<Comparison>(),
        ),
        Route::get("/api/cli/batches", list)
            .named("list_batches", "List the latest batches and comparisons of every Terret process")
            .gives_json::<BatchList>(),
        Route::get("/api/cli/batches/{id}", show)
            .named("get_batch", "Say how far a batch has come")
            .query::<View>()
            .gives_json::<BatchState>(),
        Route::post("/api/cli/batches/{id}/cancel", cancel)
            .named("cancel_batch", "Cancel its live runs, and start no more")
            .gives(StatusCode::ACCEPTED, Content::Empty),
    ]
}

/// Oldest first.
#[derive(Default)]
pub struct Batches(Mutex<VecDeque<Arc<BatchHandle>>>);

impl Batches {
    fn all(&self) -> std::sync::MutexGuard<'_, VecDeque<Arc<BatchHandle>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The oldest finished batch gives way.
    fn make_room(&self) -> Result<(), Error> {
        let mut all = self.all();
        if all.len() as u64 >= limits::SERVER_BATCHES {
            let finished = all.iter().position(|batch| batch.inspect(|state| state.finished));
            all.remove(finished.ok_or_else(|| {
                Error::Busy(format!("{} batches are at work, which is the limit", limits::SERVER_BATCHES))
            })?);
        }
        Ok(())
    }

    fn keep(&self, batch: BatchHandle) -> impl IntoResponse + use<> {
        let batch_id = batch.id().to_owned();
        let batch = Arc::new(batch);
        self.all().push_back(batch.clone());
        // Its runs can be pruned once someone has seen its end.
        tokio::spawn(async move { drop(batch.finished().await) });
        (
            StatusCode::ACCEPTED,
            [(header::LOCATION, format!("/api/cli/batches/{batch_id}"))],
            Json(BatchStarted { batch_id }),
        )
    }

    fn find(&self, id: &str) -> Result<Arc<BatchHandle>, Error> {
        let found = self.all().iter().rfind(|batch| batch.id() == id).cloned();
        found.ok_or_else(|| Error::NotFound("batch not found".into()))
    }

    pub fn cancel_all(&self) {
        self.all().iter().for_each(|batch| batch.cancel());
    }
}

#[derive(Serialize, JsonSchema)]
struct BatchStarted {
    batch_id: String,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct View {
    /// Answer only when the batch has ended.
    #[serde(deserialize_with = "parsed")]
    wait: bool,
}

#[derive(Serialize, JsonSchema)]
struct BatchList {
    /// Newest first.
    batches: Vec<BatchSummary>,
}

async fn list(State(app): AppState) -> Reply<Json<BatchList>> {
    Ok(Json(BatchList { batches: app.harness.batches(limits::SERVER_BATCHES as u32).await? }))
}

async fn start(State(app): AppState, Body(batch): Body<BatchRequest>) -> Reply<impl IntoResponse> {
    app.batches.make_room()?;
    Ok(app.batches.keep(app.harness.batch(batch).await?))
}

async fn compare(State(app): AppState, Body(comparison): Body<Comparison>) -> Reply<impl IntoResponse> {
    app.batches.make_room()?;
    Ok(app.batches.keep(app.harness.compare(comparison).await?))
}

async fn show(State(app): AppState, Path(Id { id }): Path<Id>, Query(view): Query<View>) -> Reply<Json<BatchState>> {
    let batch = app.batches.find(&id)?;
    Ok(Json(if view.wait { batch.finished().await } else { batch.inspect(BatchState::clone) }))
}

async fn cancel(State(app): AppState, Path(Id { id }): Path<Id>) -> Reply<StatusCode> {
    app.batches.find(&id)?;
    // A named batch may have been started more than once.
    app.batches.all().iter().filter(|batch| batch.id() == id).for_each(|batch| batch.cancel());
    Ok(StatusCode::ACCEPTED)
}
