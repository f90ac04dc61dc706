//! A client of the terminal WebSocket.

use std::{io::Write, net::TcpStream, num::NonZero};

use serde_json::Value;
use tungstenite::{HandshakeError, Message, WebSocket, client::IntoClientRequest, http::HeaderName};

use super::client::{PATIENCE, Served};

/// As large as any terminal that a test asks for.
const ROWS: NonZero<u16> = NonZero::new(60).unwrap();
const COLUMNS: NonZero<u16> = NonZero::new(140).unwrap();

pub struct Socket {
    inner: WebSocket<TcpStream>,
    terminal: vt100::Parser,
}

/// How the server ended a connection.
#[derive(Debug, PartialEq)]
pub struct Ending {
    pub notices: Vec<Value>,
    pub code: u16,
    pub reason: String,
}

impl Served {
    /// The error is the status of a refusal.
    pub fn try_socket(&self, path: &str, headers: &[(&'static str, &str)]) -> Result<Socket, u16> {
        let mut request = format!("ws://{}{path}", self.address).into_client_request().unwrap();
        for (name, value) in headers {
            request.headers_mut().insert(HeaderName::from_static(name), value.parse().unwrap());
        }
        let stream = TcpStream::connect(&self.address).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        match tungstenite::client(request, stream) {
            Ok((inner, _)) => Ok(Socket { inner, terminal: vt100::Parser::new(ROWS, COLUMNS, 0) }),
            Err(HandshakeError::Failure(tungstenite::Error::Http(response))) => Err(response.status().as_u16()),
            Err(error) => panic!("{error}"),
        }
    }

    #[track_caller]
    pub fn attach(&self, session: &str, query: &str) -> Socket {
        self.try_socket(&format!("{session}/io?{query}"), &[("authorization", &self.bearer())]).unwrap()
    }
}

impl Socket {
    pub fn next_json(&mut self) -> Value {
        let mut messages = std::iter::repeat_with(|| self.inner.read().unwrap());
        serde_json::from_str(messages.find(Message::is_text).unwrap().to_text().unwrap()).unwrap()
    }

    pub fn type_keys(&mut self, keys: impl AsRef<[u8]>) {
        self.inner.send(Message::binary(keys.as_ref().to_vec())).unwrap();
    }

    /// Sends only the head of a binary frame: its kind, its length and its mask.
    pub fn announce_keys(&mut self, length: u64) {
        self.inner.get_mut().write_all(&[&[0x82, 0xff][..], &length.to_be_bytes(), &[0; 4]].concat()).unwrap();
    }

    pub fn say(&mut self, text: impl ToString) {
        self.inner.send(Message::text(text.to_string())).unwrap();
    }

    pub fn screen(&self) -> String {
        self.terminal.screen().contents()
    }

    /// Draws output, and returns any other message.
    fn receive(&mut self) -> Option<Message> {
        match self.inner.read().unwrap_or_else(|error| panic!("{error} after {:?}", self.screen())) {
            Message::Binary(bytes) => {
                assert!(bytes.len() <= 4096);
                self.terminal.process(&bytes);
                None
            }
            Message::Ping(_) => None,
            other => Some(other),
        }
    }

    /// Reads until the text is on the screen, and returns the screen.
    #[track_caller]
    pub fn await_text(&mut self, text: &str) -> String {
        let began = std::time::Instant::now();
        while !self.screen().contains(text) {
            let other = self.receive();
            assert!(other.is_none() && began.elapsed() < PATIENCE, "{other:?} and no `{text}` on:\n{}", self.screen());
        }
        self.screen()
    }

    pub fn await_close(&mut self) -> Ending {
        let (began, mut notices) = (std::time::Instant::now(), Vec::new());
        loop {
            assert!(began.elapsed() < PATIENCE, "no close after {:?}", self.screen());
            match self.receive() {
                Some(Message::Close(Some(frame))) => {
                    let _ = self.inner.flush();
                    return Ending { notices, code: frame.code.into(), reason: frame.reason.to_string() };
                }
                Some(notice) => notices.push(serde_json::from_str(notice.to_text().unwrap()).unwrap()),
                None => {}
            }
        }
    }
}
