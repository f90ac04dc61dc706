//! How every WebSocket opens and closes.

use std::time::Duration;

use axum::{
    extract::{
        FromRequestParts,
        ws::{CloseFrame, Message, WebSocket, WebSocketUpgrade},
    },
    http::{StatusCode, request::Parts},
};
use terret::limits;
use tokio::time::timeout;

use crate::problem::{Problem, Reply};

const CLOSE_DEADLINE: Duration = Duration::from_secs(5);
const READ_BYTES: usize = 4096;

pub struct Upgrade(pub WebSocketUpgrade);

impl<S: Send + Sync> FromRequestParts<S> for Upgrade {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Reply<Self> {
        let upgrade = WebSocketUpgrade::from_request_parts(parts, state).await;
        let upgrade = upgrade.map_err(|rejection| Problem::new(StatusCode::BAD_REQUEST, rejection.body_text()))?;
        let most = limits::BODY_BYTES as usize;
        Ok(Self(upgrade.read_buffer_size(READ_BYTES).max_frame_size(most).max_message_size(most)))
    }
}

pub async fn close(mut socket: WebSocket, code: u16, reason: &str) {
    // A close frame holds 123 bytes of text.
    let reason = reason[..reason.floor_char_boundary(123)].into();
    let handshake = async {
        let _ = socket.send(Message::Close(Some(CloseFrame { code, reason }))).await;
        // Closing with input unread would reset the connection, and lose the last output.
        while let Some(Ok(_)) = socket.recv().await {}
    };
    let _ = timeout(CLOSE_DEADLINE, handshake).await;
}
