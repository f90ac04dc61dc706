//! Terminal sessions, apart from their WebSocket.

use std::sync::Arc;

use axum::{
    Json,
    extract::{FromRequestParts, State},
    http::{StatusCode, header, request::Parts},
    response::IntoResponse,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use terret::{Error, Request, RunId, Session, SessionInfo, limits};

use super::{Id, start::explainer};
use crate::{
    App, AppState,
    extract::{Body, Path},
    problem::{Problem, Reply},
    route::{Content, Route},
};

const ASCIICAST: &str = "application/x-asciicast";

pub fn routes() -> Vec<Route> {
    vec![
        Route::post("/api/cli/sessions", start)
            .named("start_session", "Start a vendor's own terminal interface")
            .body::<Request>()
            .gives(StatusCode::ACCEPTED, Content::json::<SessionStarted>())
            .may_fail(&[StatusCode::NOT_FOUND, StatusCode::CONFLICT]),
        Route::get("/api/cli/sessions", list)
            .named("list_sessions", "List every open session and the latest ended ones, oldest first")
            .gives_json::<SessionList>(),
        Route::get("/api/cli/sessions/{id}", show)
            .named("get_session", "Describe a session")
            .gives_json::<SessionInfo>(),
        Route::delete("/api/cli/sessions/{id}", stop).named("stop_session", "End a session and all that it started"),
        Route::get("/api/cli/sessions/{id}/screen", screen)
            .named("get_screen", "Give the screen as text, or the last one of an ended session")
            .gives(StatusCode::OK, Content::Text("text/plain")),
        Route::get("/api/cli/sessions/{id}/recording", recording)
            .named("get_recording", "Give all that a session has shown, as asciicast version 2")
            .gives(StatusCode::OK, Content::Text(ASCIICAST)),
        Route::post("/api/cli/sessions/{id}/paste", paste)
            .named("paste_text", "Paste text in one piece")
            .body::<Paste>()
            .may_fail(&[StatusCode::CONFLICT]),
        Route::post("/api/cli/sessions/{id}/keys", send_keys)
            .named("send_keys", "Type keys")
            .body::<Keys>()
            .may_fail(&[StatusCode::CONFLICT]),
        Route::post("/api/cli/sessions/{id}/resize", resize)
            .named("resize_session", "Set the size that the terminal has while nobody is attached")
            .body::<Size>()
            .may_fail(&[StatusCode::CONFLICT]),
    ]
}

/// The session that the path names.
pub struct NamedSession(pub Session);

impl FromRequestParts<Arc<App>> for NamedSession {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, app: &Arc<App>) -> Reply<Self> {
        let Path(Id { id }) = Path::from_request_parts(parts, app).await?;
        app.harness.session(&id).await.map(Self).map_err(|error| Problem::of_finding("session", error))
    }
}

#[derive(Serialize, JsonSchema)]
struct SessionStarted {
    /// The same as `id`.
    session_id: RunId,
    #[serde(flatten)]
    info: SessionInfo,
}

async fn start(
    State(app): AppState,
    headers: axum::http::HeaderMap,
    Body(request): Body<Request>,
) -> Reply<impl IntoResponse> {
    if headers.contains_key("idempotency-key") {
        return Err(terret::Refusal::new("Idempotency-Key", "only a run can be started under a key").into());
    }
    let explain = explainer(&request);
    let session = app.harness.start_session(request).await.map_err(|error| match error {
        // atomr's clients expect a 400 for one session too many.
        Error::Busy(message) => Problem::new(StatusCode::BAD_REQUEST, message),
        error => explain(error),
    })?;
    let started = SessionStarted { session_id: session.id().clone(), info: session.info().await? };
    Ok((StatusCode::ACCEPTED, [(header::LOCATION, format!("/api/cli/sessions/{}", session.id()))], Json(started)))
}

#[derive(Serialize, JsonSchema)]
struct SessionList {
    sessions: Vec<SessionInfo>,
}

async fn list(State(app): AppState) -> Reply<Json<SessionList>> {
    Ok(Json(SessionList { sessions: app.harness.sessions().await? }))
}

async fn show(NamedSession(session): NamedSession) -> Reply<Json<SessionInfo>> {
    Ok(Json(session.info().await?))
}

async fn stop(NamedSession(session): NamedSession) -> Reply<StatusCode> {
    session.stop().await?;
    Ok(StatusCode::NO_CONTENT)
}

async fn screen(NamedSession(session): NamedSession) -> Reply<String> {
    Ok(session.screen().await?)
}

async fn recording(NamedSession(session): NamedSession) -> Reply<impl IntoResponse> {
    let download = format!("attachment; filename=\"{}.cast\"", session.id());
    let headers = [(header::CONTENT_TYPE, ASCIICAST.to_owned()), (header::CONTENT_DISPOSITION, download)];
    Ok((headers, session.recording().await?))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Paste {
    text: String,
    /// Press Enter afterwards.
    #[serde(default)]
    submit: bool,
}

async fn paste(NamedSession(session): NamedSession, Body(paste): Body<Paste>) -> Reply<StatusCode> {
    session.paste(&paste.text, paste.submit).await?;
    Ok(StatusCode::NO_CONTENT)
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Keys {
    /// As a terminal sends them: `\r` is Enter, and `\u0003` is Ctrl-C.
    keys: String,
}

async fn send_keys(NamedSession(session): NamedSession, Body(Keys { keys }): Body<Keys>) -> Reply<StatusCode> {
    session.send_keys(keys.as_bytes()).await?;
    Ok(StatusCode::NO_CONTENT)
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Size {
    #[schemars(range(min = 2, max = limits::TERMINAL_CELLS))]
    cols: u16,
    #[schemars(range(min = 2, max = limits::TERMINAL_CELLS))]
    rows: u16,
}

async fn resize(NamedSession(session): NamedSession, Body(size): Body<Size>) -> Reply<StatusCode> {
    session.resize(size.cols, size.rows).await?;
    Ok(StatusCode::NO_CONTENT)
}
