//! A session's terminal over a WebSocket. Each direction moves only as fast as its reader, and never waits for the other.

use axum::{
    Extension,
    body::Bytes,
    extract::{
        State,
        ws::{Message, WebSocket, close_code},
    },
    http::StatusCode,
    response::Response,
};
use futures_util::{
    SinkExt, StreamExt,
    stream::{SplitSink, SplitStream},
};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;
use terret::{Attachment, Error, Input, Session, limits};
use tokio::time::timeout;

use super::{
    HEARTBEAT,
    sessions::NamedSession,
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

/// atomr's clients count on no more than this.
const FRAME_BYTES: usize = 4096;

pub fn routes() -> Vec<Route> {
    vec![
        Route::get("/api/cli/sessions/{id}/io", open)
            .named("attach_session", "Open a WebSocket to a session's terminal")
            .wants(Credential::TokenOrTicket)
            .query::<Opening>()
            .gives(StatusCode::SWITCHING_PROTOCOLS, Content::Empty),
    ]
}

#[derive(Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct Opening {
    /// The client's columns, so that the first screen is drawn at its size.
    #[serde(deserialize_with = "parsed")]
    #[schemars(range(min = 2, max = limits::TERMINAL_CELLS))]
    cols: u16,
    /// The client's rows.
    #[serde(deserialize_with = "parsed")]
    #[schemars(range(min = 2, max = limits::TERMINAL_CELLS))]
    rows: u16,
    #[serde(rename = "ticket")]
    #[schemars(skip)]
    _read_by_the_guard: String,
}

impl Default for Opening {
    fn default() -> Self {
        Self { cols: 120, rows: 32, _read_by_the_guard: String::new() }
    }
}

#[derive(Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
enum Control {
    Resize { cols: u16, rows: u16 },
    Detach,
}

async fn open(
    State(app): AppState,
    Extension(connection): Extension<Connection>,
    Query(Opening { cols, rows, .. }): Query<Opening>,
    Upgrade(upgrade): Upgrade,
    session: Reply<NamedSession>,
) -> Reply<Response> {
    // A browser shows its page why a WebSocket closed, but not why it failed to open.
    Ok(upgrade.on_upgrade(async move |socket| {
        let _counted = connection;
        match session {
            Ok(NamedSession(session)) => match session.attach(cols, rows).await {
                Ok(attachment) => relay(&app, socket, &session, attachment).await,
                Err(error) => close(socket, close_code::ERROR, &error.to_string()).await,
            },
            Err(problem) => close(socket, close_code::ERROR, problem.message()).await,
        }
    }))
}

async fn relay(app: &App, socket: WebSocket, session: &Session, mut attachment: Attachment) {
    let (mut to_client, mut from_client) = socket.split();
    let input = attachment.input();
    let (code, reason) = tokio::select! {
        shown = show(&mut to_client, session, &mut attachment) => match shown {
            Ok(()) => (close_code::NORMAL, String::new()),
            Err(error) => (close_code::ERROR, error.to_string()),
        },
        typed = type_keys(&mut from_client, &input) => match typed {
            Ok(()) => (close_code::NORMAL, String::new()),
            Err(error) => (close_code::POLICY, error.to_string()),
        },
        () = app.closing() => (close_code::AWAY, "the server is stopping".into()),
    };
    drop((attachment, input));
    if let Ok(socket) = to_client.reunite(from_client) {
        close(socket, code, &reason).await;
    }
}

/// Ends when the session has, and the client has been told.
async fn show(
    client: &mut SplitSink<WebSocket, Message>,
    session: &Session,
    attachment: &mut Attachment,
) -> terret::Result<()> {
    let (mut buffer, gone) = (vec![0; FRAME_BYTES], |error: axum::Error| Error::Io(error.to_string()));
    loop {
        let message = match timeout(HEARTBEAT, attachment.read(&mut buffer)).await {
            Ok(Ok(0)) => break,
            Ok(count) => Message::Binary(Bytes::copy_from_slice(&buffer[..count?])),
            Err(_) => Message::Ping(Bytes::new()),
        };
        client.send(message).await.map_err(gone)?;
    }
    let info = session.info().await?;
    if !info.closed {
        return Err(Error::Conflict("tmux let go of this client, and the session goes on".into()));
    }
    client.send(Message::text(json!({ "kind": "exited", "code": info.exit_code }).to_string())).await.map_err(gone)
}

/// Ends when the client leaves.
async fn type_keys(client: &mut SplitStream<WebSocket>, input: &Input) -> Result<(), axum::Error> {
    while let Some(message) = client.next().await.transpose()? {
        // A size that no terminal has is ignored, and the other direction reports the end of the session.
        let _ = match message {
            Message::Binary(keys) => input.write(&keys).await,
            Message::Text(text) => match serde_json::from_str(&text) {
                Ok(Control::Resize { cols, rows }) => input.resize(cols, rows).await,
                Ok(Control::Detach) => break,
                Err(_) => continue,
            },
            Message::Close(_) => break,
            Message::Ping(_) | Message::Pong(_) => continue,
        };
    }
    Ok(())
}
