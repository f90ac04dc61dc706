//! Starts a run, or says what would be started.

use axum::{
    Json,
    extract::State,
    http::{HeaderMap, StatusCode, header},
    response::IntoResponse,
};
use schemars::JsonSchema;
use serde::Serialize;
use terret::{Error, Plan, Request, RunHandle, RunId};

use crate::{
    AppState,
    extract::{Body, text_header},
    problem::{Problem, Reply},
    route::{Content, Route},
};

const IDEMPOTENCY_KEY: &str = "Idempotency-Key";

pub fn routes() -> Vec<Route> {
    vec![
        Route::post("/api/cli/runs", start)
            .named("start_run", "Check a request, store it and queue its run")
            .header(
                IDEMPOTENCY_KEY,
                "A repeat of the request with this key gives the first run's id, and starts nothing",
            )
            .body::<Request>()
            .gives(StatusCode::ACCEPTED, Content::json::<RunStarted>())
            .may_fail(&[StatusCode::NOT_FOUND, StatusCode::CONFLICT, StatusCode::TOO_MANY_REQUESTS]),
        Route::post("/api/cli/plans", plan)
            .named("plan_run", "Check a request and say what it would start, as `terret run --dry-run` does")
            .body::<Request>()
            .gives_json::<Plan>()
            .may_fail(&[StatusCode::NOT_FOUND, StatusCode::CONFLICT]),
    ]
}

#[derive(Serialize, JsonSchema)]
struct RunStarted {
    run_id: RunId,
}

async fn start(State(app): AppState, headers: HeaderMap, Body(request): Body<Request>) -> Reply<impl IntoResponse> {
    let explain = explainer(&request);
    let run = match text_header(&headers, IDEMPOTENCY_KEY)? {
        Some(key) => app.harness.start_once(key, request).await,
        None => app.harness.start(request).await.map(RunHandle::detach),
    };
    let run_id = run.map_err(explain)?.id().clone();
    Ok((StatusCode::ACCEPTED, [(header::LOCATION, format!("/api/cli/runs/{run_id}"))], Json(RunStarted { run_id })))
}

async fn plan(State(app): AppState, Body(request): Body<Request>) -> Reply<Json<Plan>> {
    let explain = explainer(&request);
    app.harness.dry_run(request).map(Json).map_err(explain)
}

/// A missing field is a 422. Decoding cannot tell that these two are missing, since a resume may inherit them.
pub fn explainer(request: &Request) -> impl FnOnce(Error) -> Problem + use<> {
    let left_out = [("vendor", request.vendor.as_str().is_empty()), ("workdir", request.workdir.is_empty())];
    move |error| match error {
        Error::Refused(refusal) if left_out.contains(&(&refusal.field, true)) => {
            Problem::refusal(StatusCode::UNPROCESSABLE_ENTITY, refusal)
        }
        error => error.into(),
    }
}
