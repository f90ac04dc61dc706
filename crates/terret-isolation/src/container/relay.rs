//! Carries loopback connections over a command's pipes, so that they need no route between the two networks.

use std::{collections::HashMap, io, net::Ipv4Addr};

use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWriteExt},
    net::{TcpStream, tcp::OwnedReadHalf},
    sync::mpsc,
    task::JoinSet,
};

use super::{Engine, Side, command::PIPE_BYTES, in_time, shell};
use crate::{Duplex, Exposure, Writer};

const NODE: &str = r#"command -v node >/dev/null || { echo 'the image has no `node` to relay it' >&2; exit 1; }
exec node --eval "$@""#;
const CONNECT: &str =
    "const socket = require('net').connect({port: +process.argv[1], host: '127.0.0.1', noDelay: true});
socket.on('close', () => process.stdin.destroy()).pipe(process.stdout);
process.stdin.pipe(socket);";

pub(super) async fn connect(engine: &dyn Engine, port: u16) -> io::Result<Box<dyn Duplex>> {
    let (stdin, stdout, ending) =
        engine.exec(Side::Apart, &shell(NODE, &[CONNECT, &port.to_string()])).await?.into_pipes();
    tokio::spawn(ending);
    Ok(Box::new(tokio::io::join(stdout, stdin)))
}

pub(super) async fn expose(engine: &dyn Engine, port: u16, inside: u16) -> io::Result<Exposure> {
    let command = shell(NODE, &[include_str!("relay.js"), &inside.to_string()]);
    let (stdin, mut stdout, ending) = engine.exec(Side::Apart, &command).await?.into_pipes();
    let mut tasks = JoinSet::new();
    tasks.spawn(ending);
    let inside = match in_time(stdout.read_u16()).await {
        Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => {
            return Err(tasks.join_all().await.into_iter().find_map(Result::err).unwrap_or(error));
        }
        read => read?,
    };
    let (frames, outgoing) = mpsc::channel(16);
    tasks.spawn(write_frames(outgoing, stdin));
    tasks.spawn(read_frames(stdout, port, frames));
    Ok(Exposure { port: inside, keeper: Some(Box::new(tasks)) })
}

/// A connection's number and some of its bytes. No bytes mean that it has ended.
type Frame = (u32, Vec<u8>);

async fn write_frames(mut frames: mpsc::Receiver<Frame>, mut relay: Writer) -> io::Result<()> {
    while let Some((number, bytes)) = frames.recv().await {
        relay.write_all(&[&number.to_be_bytes()[..], &(bytes.len() as u32).to_be_bytes(), &bytes].concat()).await?;
    }
    Ok(())
}

async fn read_frames(mut relay: impl AsyncRead + Unpin, port: u16, replies: mpsc::Sender<Frame>) -> io::Result<()> {
    let (mut connections, mut readers) = (HashMap::new(), JoinSet::new());
    loop {
        let (number, length) = (relay.read_u32().await?, relay.read_u32().await?);
        if u64::from(length) > terret_protocol::limits::FRAME_BYTES {
            return Err(io::ErrorKind::InvalidData.into());
        }
        let mut bytes = Vec::new();
        (&mut relay).take(length.into()).read_to_end(&mut bytes).await?;
        while readers.try_join_next().is_some() {}
        if bytes.is_empty() {
            connections.remove(&number);
            continue;
        }
        if let std::collections::hash_map::Entry::Vacant(new) = connections.entry(number) {
            let connection = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await?;
            connection.set_nodelay(true)?;
            let (reader, writer) = connection.into_split();
            readers.spawn(read_replies(number, reader, replies.clone()));
            new.insert(writer);
        }
        if let Some(connection) = connections.get_mut(&number) {
            // Its reader reports a connection that has failed.
            let _ = connection.write_all(&bytes).await;
        }
    }
}

async fn read_replies(number: u32, mut connection: OwnedReadHalf, replies: mpsc::Sender<Frame>) {
    loop {
        let mut bytes = Vec::with_capacity(PIPE_BYTES);
        let has_ended = !connection.read_buf(&mut bytes).await.is_ok_and(|count| count > 0);
        if replies.send((number, bytes)).await.is_err() || has_ended {
            return;
        }
    }
}
