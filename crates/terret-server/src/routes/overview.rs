//! Views across many runs: a feed of those that change, and what they used.

use std::time::Duration;

use axum::{
    Extension, Json,
    body::Bytes,
    extract::{
        State,
        ws::{Message, WebSocket, close_code},
    },
    http::StatusCode,
    response::Response,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use terret::{DailyUsage, Error, Refusal, Timestamp, Updates};

use super::{
    HEARTBEAT,
    socket::{Upgrade, close},
};
use crate::{
    App, AppState,
    connections::Connection,
    extract::{Query, parsed},
    guard::Credential,
    problem::Reply,
    route::{Content, Route},
};

/// A run that streams is reported at most this often.
const PACE: Duration = Duration::from_millis(50);
const MOST_DAYS: u32 = terret::limits::USAGE_DAYS as u32;
const MOST_OFFSET: i32 = 24 * 60;

pub fn routes() -> Vec<Route> {
    vec![
        Route::get("/api/cli/updates", open)
            .named("follow_updates", "Open a WebSocket whose messages list the brief results of the runs that changed")
            .wants(Credential::TokenOrTicket)
            .gives(StatusCode::SWITCHING_PROTOCOLS, Content::Empty)
            .may_fail(&[StatusCode::BAD_REQUEST]),
        Route::get("/api/cli/usage", usage)
            .named("get_usage", "Sum tokens and cost by day and vendor")
            .query::<Period>()
            .gives_json::<UsageByDay>(),
    ]
}

async fn open(
    State(app): AppState,
    Extension(connection): Extension<Connection>,
    Upgrade(upgrade): Upgrade,
) -> Reply<Response> {
    // Before the answer, so that what a client reads once the socket is open leaves no gap.
    let updates = app.harness.updates()?;
    Ok(upgrade.on_upgrade(async move |mut socket| {
        let _counted = connection;
        tokio::select! {
            sent = send_updates(&app, &mut socket, updates) => match sent {
                Ok(()) => close(socket, close_code::NORMAL, "").await,
                Err(error) => close(socket, close_code::ERROR, &error.to_string()).await,
            },
            () = app.closing() => close(socket, close_code::AWAY, "the server is stopping").await,
        }
    }))
}

/// Ends when the client leaves.
async fn send_updates(app: &App, socket: &mut WebSocket, mut updates: Updates) -> terret::Result<()> {
    let mut heartbeats = tokio::time::interval_at(tokio::time::Instant::now() + HEARTBEAT, HEARTBEAT);
    loop {
        let message = tokio::select! {
            runs = updates.next() => Message::text(serde_json::to_string(&runs?)?),
            _ = heartbeats.tick() => {
                // Nothing else would show that a run's process has died.
                app.harness.look_around().await;
                Message::Ping(Bytes::new())
            }
            received = socket.recv() => match received {
                Some(Ok(Message::Close(_)) | Err(_)) | None => return Ok(()),
                Some(Ok(_)) => continue,
            },
        };
        socket.send(message).await.map_err(|error| Error::Io(error.to_string()))?;
        tokio::time::sleep(PACE).await;
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct Period {
    /// Today counts as one.
    #[serde(deserialize_with = "parsed")]
    #[schemars(range(min = 1, max = MOST_DAYS))]
    days: u32,
    /// Minutes by which the reader's time zone is ahead of UTC.
    #[serde(deserialize_with = "parsed")]
    #[schemars(range(min = -MOST_OFFSET, max = MOST_OFFSET))]
    utc_offset: i32,
}

impl Default for Period {
    fn default() -> Self {
        Self { days: 30, utc_offset: 0 }
    }
}

#[derive(Serialize, JsonSchema)]
struct UsageByDay {
    usage: Vec<DailyUsage>,
}

async fn usage(State(app): AppState, Query(Period { days, utc_offset }): Query<Period>) -> Reply<Json<UsageByDay>> {
    const DAY: i64 = 24 * 3600;
    if !(1..=MOST_DAYS).contains(&days) {
        return Err(Refusal::new("days", format!("it must be from 1 to {MOST_DAYS}")).into());
    }
    if !(-MOST_OFFSET..=MOST_OFFSET).contains(&utc_offset) {
        return Err(Refusal::new("utc_offset", format!("it must be within {MOST_OFFSET} minutes of zero")).into());
    }
    let offset = utc_offset * 60;
    let today = (Timestamp::now().as_second() + i64::from(offset)) / DAY;
    let since = Timestamp::from_second((today + 1 - i64::from(days)) * DAY - i64::from(offset)).unwrap_or_default();
    Ok(Json(UsageByDay { usage: app.harness.daily_usage(since, offset).await? }))
}
