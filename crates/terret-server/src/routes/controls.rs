//! Steers a live run, whichever process owns it.

use axum::{Json, http::StatusCode};
use schemars::JsonSchema;
use serde::Deserialize;
use terret::{Answer, Sent};

use super::NamedRun;
use crate::{
    extract::{Body, Path},
    problem::Reply,
    route::{Content, Route},
};

pub fn routes() -> Vec<Route> {
    vec![
        Route::post("/api/cli/runs/{id}/cancel", cancel)
            .named("cancel_run", "Begin to stop a run. A second cancel skips the waiting")
            .gives(StatusCode::ACCEPTED, Content::Empty),
        Route::post("/api/cli/runs/{id}/messages", send)
            .named("send_message", "Queue a message, which becomes a turn of its own")
            .body::<Message>()
            .gives(StatusCode::ACCEPTED, Content::json::<Sent>())
            .may_fail(&[StatusCode::CONFLICT, StatusCode::TOO_MANY_REQUESTS]),
        Route::post("/api/cli/runs/{id}/interrupt", interrupt)
            .named("interrupt_turn", "End the current turn. A conversation stays open")
            .gives(StatusCode::ACCEPTED, Content::Empty)
            .may_fail(&[StatusCode::CONFLICT]),
        Route::post("/api/cli/runs/{id}/close", close)
            .named("close_conversation", "Let a conversation end once its messages have had their turns")
            .gives(StatusCode::ACCEPTED, Content::Empty),
        Route::post("/api/cli/runs/{id}/approvals/{approval_id}", answer)
            .named("answer_approval", "Answer an `approval_requested` event")
            .body::<Answer>()
            .may_fail(&[StatusCode::CONFLICT]),
    ]
}

async fn cancel(NamedRun(run): NamedRun) -> Reply<StatusCode> {
    run.cancel().await?;
    Ok(StatusCode::ACCEPTED)
}

async fn interrupt(NamedRun(run): NamedRun) -> Reply<StatusCode> {
    run.interrupt().await?;
    Ok(StatusCode::ACCEPTED)
}

async fn close(NamedRun(run): NamedRun) -> Reply<StatusCode> {
    run.close().await?;
    Ok(StatusCode::ACCEPTED)
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Message {
    text: String,
}

async fn send(NamedRun(run): NamedRun, Body(message): Body<Message>) -> Reply<(StatusCode, Json<Sent>)> {
    Ok((StatusCode::ACCEPTED, Json(run.send(message.text).await?)))
}

#[derive(Deserialize)]
struct Question {
    approval_id: String,
}

async fn answer(NamedRun(run): NamedRun, Path(asked): Path<Question>, Body(answer): Body<Answer>) -> Reply<StatusCode> {
    run.answer(Some(&asked.approval_id), answer).await?;
    Ok(StatusCode::NO_CONTENT)
}
