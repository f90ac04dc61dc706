//! Reads server-sent events from a CLI's own HTTP server.

use std::io;

use http_body_util::{BodyExt, Empty};
use hyper::{Request, client::conn::http1, header};
use hyper_util::rt::TokioIo;
use terret_isolation::Duplex;
use terret_vendors::{Frame, Framer, StreamMode, dialect::Feed};
use tokio::sync::mpsc;

use crate::owner::Background;

/// The channel closes when the stream ends or fails.
pub(super) struct Subscription {
    pub events: mpsc::Receiver<Vec<u8>>,
    _reader: Background,
}

impl Subscription {
    pub fn open(connection: io::Result<Box<dyn Duplex>>, feed: Feed) -> Self {
        let (sender, events) = mpsc::channel(16);
        let reader = tokio::spawn(async move { drop(read(connection, feed, sender).await) });
        Self { events, _reader: Background(reader) }
    }
}

async fn read(
    connection: io::Result<Box<dyn Duplex>>,
    feed: Feed,
    events: mpsc::Sender<Vec<u8>>,
) -> Result<(), Box<dyn std::error::Error + Send + Sync>> {
    let (mut client, connection) = http1::handshake(TokioIo::new(connection?)).await?;
    let _driver = Background(tokio::spawn(async move { drop(connection.await) }));
    let request = Request::get(feed.path)
        .header(header::HOST, format!("127.0.0.1:{}", feed.port))
        .header(header::AUTHORIZATION, feed.authorization)
        .body(Empty::<bytes::Bytes>::new())?;
    let mut body = client.send_request(request).await?.into_body();
    let mut framer = Framer::new(Some(StreamMode::SseEvents));
    while let Some(piece) = body.frame().await {
        framer.buffer().extend_from_slice(&piece?.into_data().unwrap_or_default());
        let mut whole = Vec::new();
        framer.drain(|frame| {
            if let Frame::Whole(data) = frame {
                whole.push(data.to_vec());
            }
        });
        for event in whole {
            events.send(event).await?;
        }
    }
    Ok(())
}
