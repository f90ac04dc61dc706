//! Reads and prunes the stored runs.

use std::future::ready;

use axum::{
    Json,
    extract::State,
    http::{StatusCode, header},
    response::{IntoResponse, Response},
};
use futures_util::{StreamExt, stream};
use schemars::{JsonSchema, SchemaGenerator};
use serde::{Deserialize, Serialize};
use terret::{
    Error, Harness, Mode, Pruned, Pruning, Refusal, Request, Run, RunFilter, RunId, RunResult, is_default, limits,
};

use super::NamedRun;
use crate::{
    AppState,
    extract::{Body, Query, parsed},
    problem::Reply,
    route::{Content, Route},
};

pub fn routes() -> Vec<Route> {
    vec![
        Route::get("/api/cli/runs", list)
            .named("list_runs", "List the runs of every Terret process, newest first")
            .query::<Selection>()
            .gives_json::<RunPage>()
            .may_fail(&[StatusCode::NOT_FOUND]),
        Route::get("/api/cli/runs/{id}", show)
            .named("get_run", "Give a run's result, or its state so far")
            .query::<View>()
            .gives_json::<RunResult>(),
        Route::get("/api/cli/runs/{id}/request", request)
            .named("get_request", "Give a run's request as it was stored, without secrets")
            .gives(StatusCode::OK, Content::Accepted(SchemaGenerator::subschema_for::<Request>)),
        Route::post("/api/cli/prune", prune)
            .named("prune_runs", "Remove old finished runs")
            .body::<Pruning>()
            .gives_json::<Pruned>(),
    ]
}

#[derive(Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct Selection {
    /// The most runs in the page.
    #[serde(deserialize_with = "parsed")]
    #[schemars(range(min = 1, max = limits::PAGE_RUNS))]
    limit: u32,
    /// Only runs older than this one: the `next` of the page before.
    #[schemars(with = "String", skip_serializing_if = "is_default")]
    before: Option<String>,
    /// Only runs of this vendor.
    #[schemars(with = "String", skip_serializing_if = "is_default")]
    vendor: Option<String>,
    /// Only runs with this status or finish reason.
    #[schemars(with = "String", skip_serializing_if = "is_default", extend("enum" = RunFilter::STATES))]
    status: Option<String>,
    /// Only runs of this batch or comparison.
    #[schemars(with = "String", skip_serializing_if = "is_default")]
    batch: Option<String>,
    /// Only runs that have this text in their id, prompt, model, directory or task id.
    #[schemars(with = "String", skip_serializing_if = "is_default")]
    search: Option<String>,
    /// `interactive` lists terminal sessions in place of runs.
    mode: Mode,
    /// Leave `final_text` and `tool_calls` empty, which is much quicker.
    #[serde(deserialize_with = "parsed")]
    brief: bool,
}

impl Default for Selection {
    fn default() -> Self {
        let RunFilter { limit, mode, .. } = RunFilter::default();
        Self { limit, before: None, vendor: None, status: None, batch: None, search: None, mode, brief: false }
    }
}

impl Selection {
    /// It asks for one run more, which shows whether there is a further page.
    fn into_filter(self) -> Result<RunFilter, Refusal> {
        let Self { limit, before, vendor, status: state, mode, batch, search, .. } = self;
        if !(1..=limits::PAGE_RUNS).contains(&limit.into()) {
            return Err(Refusal::new("limit", format!("it must be from 1 to {}", limits::PAGE_RUNS)));
        }
        if let Some(state) = state.as_deref().filter(|state| !RunFilter::STATES.contains(state)) {
            return Err(Refusal::new("status", format!("unknown value `{state}`")).suggest(state, RunFilter::STATES));
        }
        Ok(RunFilter { limit: limit + 1, before, vendor, state, mode, batch, search })
    }
}

#[derive(Serialize, JsonSchema)]
struct RunPage {
    runs: Vec<RunResult>,
    /// The `before` that gives the next page. Null on the last.
    next: Option<RunId>,
}

async fn list(State(app): AppState, Query(selection): Query<Selection>) -> Reply<Response> {
    let (limit, is_brief) = (selection.limit as usize, selection.brief);
    let mut runs = app.harness.runs(&selection.into_filter()?).await?;
    let next = (runs.len() > limit).then(|| runs[limit - 1].run_id.clone());
    runs.truncate(limit);
    let page = RunPage { runs, next };
    Ok(if is_brief { Json(page).into_response() } else { in_full(app.harness.clone(), page) })
}

/// Writes a run at a time, because each may hold megabytes of tool calls.
fn in_full(harness: Harness, RunPage { runs, next }: RunPage) -> Response {
    let results = stream::iter(runs).enumerate().then(move |(index, summary)| {
        let harness = harness.clone();
        async move {
            let separator = if index == 0 { Vec::new() } else { b",".to_vec() };
            match async { append_result(separator.clone(), harness.find(&summary.run_id.0).await?).await }.await {
                // It was pruned a moment ago.
                Err(Error::NotFound(_)) => Ok([separator, serde_json::to_vec(&summary)?].concat()),
                written => written,
            }
        }
    });
    let text = |text: String| stream::once(ready(Ok(text.into_bytes())));
    let page =
        text(r#"{"runs":["#.into()).chain(results).chain(text(format!(r#"],"next":{}}}"#, serde_json::json!(next))));
    json_response(axum::body::Body::from_stream(page))
}

/// On a thread of its own, so that gathering a long run's tool calls holds up no live run.
async fn append_result(mut json: Vec<u8>, run: Run) -> terret::Result<Vec<u8>> {
    let write = move || Ok(serde_json::to_writer(&mut json, &run.state()?).map(|()| json)?);
    tokio::task::spawn_blocking(write).await.map_err(|error| Error::Io(error.to_string()))?
}

fn json_response(json: impl IntoResponse) -> Response {
    ([(header::CONTENT_TYPE, "application/json")], json).into_response()
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct View {
    /// Answer only when the run has ended, or the server is stopping.
    #[serde(deserialize_with = "parsed")]
    wait: bool,
    /// Leave `tool_calls` empty.
    #[serde(deserialize_with = "parsed")]
    brief: bool,
}

async fn show(State(app): AppState, NamedRun(run): NamedRun, Query(view): Query<View>) -> Reply<Response> {
    if view.wait {
        tokio::select! {
            finished = run.finished() => finished?,
            () = app.closing() => {}
        }
    }
    Ok(if view.brief { Json(run.summary()?).into_response() } else { json_response(append_result(vec![], run).await?) })
}

async fn request(NamedRun(run): NamedRun) -> Reply<Json<Request>> {
    Ok(Json(run.request()?))
}

async fn prune(State(app): AppState, Body(pruning): Body<Pruning>) -> Reply<Json<Pruned>> {
    Ok(Json(app.harness.prune(pruning).await?))
}
