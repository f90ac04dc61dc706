//! Server-sent events. A stream is a cursor that moves only as its client reads, so nothing piles up or is lost.

use core::fmt::NumBuffer;
use std::sync::Arc;

use axum::{
    body::Body,
    extract::State,
    http::{HeaderMap, StatusCode, header},
    response::{IntoResponse, Response},
};
use schemars::{JsonSchema, SchemaGenerator};
use serde::Deserialize;
use terret::{Batch, Event, Events, Position, Refusal, is_default};

use super::{HEARTBEAT, NamedRun};
use crate::{
    App, AppState,
    extract::{Query, parsed, text_header},
    problem::Reply,
    route::{Content, Route},
};

const LAST_EVENT_ID: &str = "Last-Event-ID";
const FRAME_START: &[u8] = b"event: coding_cli_event\ndata: ";
const EMPTY_COMMENT: &[u8] = b":\n\n";

pub fn routes() -> Vec<Route> {
    let routes = [
        Route::get("/api/cli/runs/events", of_all_runs)
            .named("follow_all_runs", "Stream the events of every run and session, from now on"),
        Route::get("/api/cli/runs/{id}/events", of_one_run)
            .named("follow_run", "Stream a run's events, from the first until the last"),
    ];
    let describe = |route: Route| {
        route
            .query::<Span>()
            .header(LAST_EVENT_ID, "Go on after the event with this id. It overrides `after`")
            .gives(StatusCode::OK, Content::Events(SchemaGenerator::subschema_for::<Event>))
    };
    routes.map(describe).into()
}

#[derive(Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct Span {
    /// Begin after the event with this id. `0` is before the first.
    #[schemars(with = "String", skip_serializing_if = "is_default", regex(pattern = r"^[0-9]+(-[0-9]+)?$"))]
    after: Option<String>,
    /// Wait for further events. Otherwise the stream ends with those that are stored.
    #[serde(deserialize_with = "parsed")]
    follow: bool,
}

impl Default for Span {
    fn default() -> Self {
        Self { after: None, follow: true }
    }
}

impl Span {
    /// A client that reconnects repeats its first address, so the header wins.
    fn start<T>(&self, headers: &HeaderMap, parse: impl Fn(&str) -> Option<T>) -> Reply<Option<T>> {
        let resumed = text_header(headers, LAST_EVENT_ID)?.map(|id| (LAST_EVENT_ID, id));
        let Some((field, id)) = resumed.or(self.after.as_deref().map(|id| ("after", id))) else { return Ok(None) };
        let refusal = || Refusal::new(field, "it is not an id of this stream").hint("give an event's `id`, or 0");
        Ok(Some(parse(id).ok_or_else(refusal)?))
    }
}

/// How a stream names its events.
#[derive(Clone, Copy)]
enum Ids {
    /// `SEQ`
    InRun,
    /// `BATCH-SEQ`
    InStore,
}

async fn of_one_run(
    State(app): AppState,
    NamedRun(run): NamedRun,
    Query(span): Query<Span>,
    headers: HeaderMap,
) -> Reply<Response> {
    let events = run.events_after(span.start(&headers, |id| id.parse().ok())?.unwrap_or(0));
    Ok(Feed { app, events, ids: Ids::InRun, is_following: true }.respond(&span))
}

async fn of_all_runs(State(app): AppState, Query(span): Query<Span>, headers: HeaderMap) -> Reply<Response> {
    let position = |id: &str| match id.split_once('-') {
        Some((batch, seq)) => Some(Position { batch: batch.parse().ok()?, seq: seq.parse().ok()? }),
        None => (id == "0").then(Position::default),
    };
    let start = span.start(&headers, position)?.map_or_else(|| app.harness.position(), Ok)?;
    let feed = Feed { events: app.harness.events_after(start), app, ids: Ids::InStore, is_following: true };
    // A client that is cut off before its first event has no other id to go on from.
    Ok(([("first-event-after", format!("{}-{}", start.batch, start.seq))], feed.respond(&span)).into_response())
}

struct Feed {
    app: Arc<App>,
    events: Events,
    ids: Ids,
    is_following: bool,
}

impl Feed {
    fn respond(self, span: &Span) -> Response {
        let feed = if span.follow { self } else { self.so_far() };
        // A failure breaks the connection, so that no client takes it for the end.
        let body = Body::from_stream(futures_util::stream::try_unfold(feed, Self::next));
        ([(header::CONTENT_TYPE.as_str(), "text/event-stream"), ("x-accel-buffering", "no")], body).into_response()
    }

    fn so_far(self) -> Self {
        Self { events: self.events.so_far(), is_following: false, ..self }
    }

    async fn next(mut self) -> terret::Result<Option<(Vec<u8>, Self)>> {
        loop {
            tokio::select! {
                biased;
                batch = self.events.next_batch() => return Ok(batch?.map(|batch| (frames(&batch, self.ids), self))),
                () = self.app.closing(), if self.is_following => {}
                () = tokio::time::sleep(HEARTBEAT) => return Ok(Some((EMPTY_COMMENT.to_vec(), self))),
            }
            self = self.so_far();
        }
    }
}

/// The stored JSON goes out as it is. It has no line break, so it cannot end its frame.
fn frames(batch: &Batch, ids: Ids) -> Vec<u8> {
    let id_start = match ids {
        Ids::InRun => "\nid: ".to_owned(),
        Ids::InStore => format!("\nid: {}-", batch.position),
    };
    let mut digits = NumBuffer::new();
    let framing = FRAME_START.len() + id_start.len() + batch.last_seq.format_into(&mut digits).len() + 1;
    let count = (batch.last_seq + 1).saturating_sub(batch.first_seq) as usize;
    let mut frames = Vec::with_capacity(batch.ndjson.len() + count * framing);
    for (json, seq) in batch.lines().zip(batch.first_seq..) {
        for part in [FRAME_START, json, id_start.as_bytes(), seq.format_into(&mut digits).as_bytes(), b"\n\n"] {
            frames.extend_from_slice(part);
        }
    }
    frames
}
