//! A command's pipes over the cluster's WebSocket protocol, in which a message's first byte names its channel.
//!
//! The kube crate's own loop stops reading while a write waits, which would deadlock with a command that does too.

use std::{collections::BTreeMap, io, time::Duration};

use bytes::Bytes;
use futures_util::{Sink, SinkExt, StreamExt, stream};
use kube::{client::Connection, core::Status};
use tokio::io::{AsyncReadExt, DuplexStream};
use tokio_tungstenite::tungstenite::Message;

use crate::{
    Command,
    container::{Chunk, Exec, PIPE_BYTES},
};

const STDIN: u8 = 0;
const STDOUT: u8 = 1;
const STDERR: u8 = 2;
const STATUS: u8 = 3;
const CLOSE: u8 = 255;
const PING_EVERY: Duration = Duration::from_secs(15);
/// A connection that has answered no ping for this long is taken for dropped.
const SILENCE: Duration = Duration::from_secs(90);

/// A command goes in as the first line of its input, since the request's own words are kept in audit logs.
pub(super) const LAUNCHER: [&str; 3] = ["/bin/sh", "-c", "newline='\n'; IFS= read -r line && eval \"$line\""];

/// `present` are the variables that the container has from its Secret.
pub(super) fn first_line(command: &Command, present: &BTreeMap<String, String>) -> String {
    let quoted = |word: &str| format!("'{}'", word.replace('\'', r"'\''").replace('\n', r#"'"$newline"'"#));
    let wanted: BTreeMap<_, _> =
        command.env.iter().map(|(name, value)| (name.to_string_lossy(), value.to_string_lossy())).collect();
    let unset = present.keys().filter(|name| !wanted.contains_key(name.as_str()));
    let set = wanted.iter().filter(|(name, value)| present.get(&***name).is_none_or(|there| there != *value));
    let changes: String = unset
        .map(|name| format!("unset {}; ", quoted(name)))
        .chain(set.map(|(name, value)| format!("export {}; ", quoted(&format!("{name}={value}")))))
        .collect();
    let argv: Vec<String> = command.argv.iter().map(|word| quoted(word)).collect();
    format!("{changes}cd {} && exec {}\n", quoted(&command.cwd.to_string_lossy()), argv.join(" "))
}

pub(super) fn pipes(connection: Connection, first_line: String) -> io::Result<Exec> {
    if !connection.supports_stream_close() {
        return Err(io::Error::other("the cluster cannot end a command's input, which needs Kubernetes 1.30 or later"));
    }
    let (sink, messages) = connection.into_stream().split();
    let (stdin, to_send) = tokio::io::duplex(PIPE_BYTES);
    let mut writer = tokio::task::JoinSet::new();
    writer.spawn(write(sink, first_line, to_send));
    let chunks = stream::try_unfold((messages, writer), async |(mut messages, writer)| {
        loop {
            let message = tokio::time::timeout(SILENCE, messages.next()).await?;
            let Some(message) = message.transpose().map_err(io::Error::other)? else { return Ok(None) };
            let Message::Binary(bytes) = message else { continue };
            let chunk = match bytes.first() {
                Some(&STDOUT) => Chunk::Stdout(bytes.slice(1..)),
                Some(&STDERR) => Chunk::Stderr(bytes.slice(1..)),
                Some(&STATUS) if bytes.len() > 1 => Chunk::Status(exit_status(serde_json::from_slice(&bytes[1..])?)?),
                _ => continue,
            };
            return Ok(Some((chunk, (messages, writer))));
        }
    });
    Ok(Exec { stdin: Box::pin(stdin), output: chunks.boxed() })
}

async fn write<S: Sink<Message> + Unpin>(mut sink: S, first_line: String, stdin: DuplexStream) -> Result<(), S::Error> {
    let (mut input, mut is_open) = (io::Cursor::new(first_line).chain(stdin), true);
    let mut pings = tokio::time::interval_at(tokio::time::Instant::now() + PING_EVERY, PING_EVERY);
    loop {
        let mut bytes = Vec::with_capacity(PIPE_BYTES / 2);
        bytes.push(STDIN);
        let message = tokio::select! {
            count = input.read_buf(&mut bytes), if is_open => {
                is_open = count.is_ok_and(|count| count > 0);
                Message::binary(if is_open { bytes } else { vec![CLOSE, STDIN] })
            }
            _ = pings.tick() => Message::Ping(Bytes::new()),
        };
        sink.send(message).await?;
    }
}

fn exit_status(status: Status) -> io::Result<i32> {
    if status.is_success() {
        return Ok(0);
    }
    let mut causes = status.details.iter().flat_map(|details| &details.causes);
    let code = causes.find(|cause| cause.reason == "ExitCode").and_then(|cause| cause.message.parse().ok());
    code.ok_or_else(|| io::Error::other(status.message))
}
