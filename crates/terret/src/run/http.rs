//! Talks to the HTTP server that some CLIs run beside their pipes.

use std::{io, time::Duration};

use bytes::Bytes;
use http_body_util::{BodyExt, Full, Limited};
use hyper::{Method, Request, body::Incoming, client::conn::http1, header};
use hyper_util::rt::TokioIo;
use serde_json::Value;
use terret_isolation::Duplex;
use terret_protocol::limits;
use terret_vendors::{Frame, Framer, StreamMode, dialect::Endpoint};
use tokio::sync::mpsc;

use crate::owner::Background;

const FETCH_DEADLINE: Duration = Duration::from_secs(10);

type Connection = io::Result<Box<dyn Duplex>>;
type Fallible<T> = Result<T, Box<dyn std::error::Error + Send + Sync>>;

pub(super) enum Sent {
    Whole(Vec<u8>),
    TooLong,
}

/// Server-sent events. The channel closes when the stream ends or fails.
pub(super) struct Subscription {
    pub events: mpsc::Receiver<Sent>,
    _reader: Background,
}

impl Subscription {
    pub fn open(connection: Connection, endpoint: Endpoint) -> Self {
        let (sender, events) = mpsc::channel(16);
        let reader = tokio::spawn(async move { drop(read_events(connection, endpoint, sender).await) });
        Self { events, _reader: Background(reader) }
    }
}

pub(super) async fn fetch(connection: Connection, endpoint: Endpoint, body: Option<Value>) -> Option<Bytes> {
    let exchange = async {
        let (response, _driver) = send(connection, endpoint, body).await?;
        Limited::new(response, limits::FRAME_BYTES as usize).collect().await
    };
    Some(tokio::time::timeout(FETCH_DEADLINE, exchange).await.ok()?.ok()?.to_bytes())
}

async fn send(connection: Connection, endpoint: Endpoint, body: Option<Value>) -> Fallible<(Incoming, Background)> {
    let (mut client, connection) = http1::handshake(TokioIo::new(connection?)).await?;
    let driver = Background(tokio::spawn(async move { drop(connection.await) }));
    let request = Request::builder()
        .method(if body.is_some() { Method::POST } else { Method::GET })
        .uri(endpoint.path)
        .header(header::HOST, format!("127.0.0.1:{}", endpoint.port))
        .header(header::AUTHORIZATION, endpoint.authorization)
        .header(header::CONTENT_TYPE, "application/json")
        .body(Full::<Bytes>::from(body.map(|body| body.to_string()).unwrap_or_default()))?;
    let response = client.send_request(request).await?;
    if !response.status().is_success() {
        return Err(response.status().to_string().into());
    }
    Ok((response.into_body(), driver))
}

async fn read_events(connection: Connection, endpoint: Endpoint, events: mpsc::Sender<Sent>) -> Fallible<()> {
    let (mut body, _driver) = send(connection, endpoint, None).await?;
    let mut framer = Framer::new(Some(StreamMode::SseEvents));
    while let Some(piece) = body.frame().await {
        framer.buffer().extend_from_slice(&piece?.into_data().unwrap_or_default());
        let mut sent = Vec::new();
        framer.drain(|frame| {
            sent.push(if let Frame::Whole(data) = frame { Sent::Whole(data.to_vec()) } else { Sent::TooLong })
        });
        for event in sent {
            events.send(event).await?;
        }
    }
    Ok(())
}
