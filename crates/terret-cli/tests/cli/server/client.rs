//! A started server, and a client for it.

use std::{
    io::{BufRead, BufReader, Lines},
    time::Duration,
};

use rustix::process::Signal;
use serde_json::Value;
use ureq::{Agent, AsSendBody, Body, BodyReader, http};

use crate::support::*;

/// It only keeps a broken test from hanging.
pub const PATIENCE: Duration = Duration::from_secs(120);

pub struct Served {
    pub process: Background,
    /// `127.0.0.1:PORT`
    pub address: String,
    pub token: String,
    /// What it printed.
    pub link: String,
}

impl Served {
    pub fn start(world: &World) -> Self {
        Self::start_with(world, &[])
    }

    pub fn start_with(world: &World, flags: &[&str]) -> Self {
        let mut process = world.spawn(&[&["serve", "--port", "0"], flags].concat());
        let Some(link) = BufReader::new(process.child().stdout.as_mut().unwrap()).lines().next() else {
            panic!("the server did not start: {:?}", process.wait());
        };
        let link = link.unwrap();
        let (url, token) = link.split_once("/#token=").unwrap_or_else(|| (&link, &world.env["TERRET_TOKEN"]));
        Self { process, address: url.strip_prefix("http://").unwrap().into(), token: token.into(), link }
    }

    pub fn stop(mut self) -> Ran {
        self.process.signal(Signal::TERM);
        self.process.wait()
    }

    pub fn bearer(&self) -> String {
        format!("Bearer {}", self.token)
    }

    /// Sends these headers and no others.
    pub fn send_bare(&self, method: &str, path: &str, headers: &[(&str, &str)], body: impl AsSendBody) -> Answered {
        let request = http::Request::builder().method(method).uri(format!("http://{}{path}", self.address));
        let request = headers.iter().fold(request, |request, (name, value)| request.header(*name, *value));
        let config = Agent::config_builder().proxy(None).http_status_as_error(false).timeout_global(Some(PATIENCE));
        Answered(config.build().new_agent().run(request.body(body).unwrap()).unwrap())
    }

    pub fn send(&self, method: &str, path: &str, headers: &[(&str, &str)], body: impl AsSendBody) -> Answered {
        self.send_bare(method, path, &[&[("Authorization", self.bearer().as_str())], headers].concat(), body)
    }

    pub fn get(&self, path: &str) -> Answered {
        self.send("GET", path, &[], ())
    }

    pub fn post(&self, path: &str, body: &Value) -> Answered {
        self.send("POST", path, &[JSON], body.to_string())
    }

    /// A POST with no body.
    pub fn poke(&self, path: &str) -> Answered {
        self.send("POST", path, &[], "")
    }

    /// Starts a run, and returns its path.
    #[track_caller]
    pub fn start_run(&self, request: &Value) -> String {
        run_path(self.post("/api/cli/runs", request).json(202)["run_id"].as_str().unwrap())
    }

    #[track_caller]
    pub fn result(&self, run: &str) -> Value {
        self.get(&format!("{run}?wait=true")).json(200)
    }

    #[track_caller]
    pub fn listed(&self, query: &str) -> Vec<Value> {
        self.get(&format!("/api/cli/runs?{query}")).json(200)["runs"].as_array().unwrap().clone()
    }

    pub fn resident_kibibytes(&mut self) -> u64 {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.process.child().id())).unwrap();
        status.split_once("RssAnon:").unwrap().1.split_whitespace().next().unwrap().parse().unwrap()
    }
}

pub const JSON: (&str, &str) = ("Content-Type", "application/json");

pub fn run_path(id: &str) -> String {
    format!("/api/cli/runs/{id}")
}

pub struct Answered(pub http::Response<Body>);

impl Answered {
    pub fn header(&self, name: &str) -> &str {
        self.0.headers().get(name).map_or("", |value| value.to_str().unwrap())
    }

    #[track_caller]
    pub fn text(mut self, status: u16) -> String {
        let text = self.0.body_mut().read_to_string().unwrap();
        assert_eq!(self.0.status(), status, "{text}");
        text
    }

    #[track_caller]
    pub fn json(self, status: u16) -> Value {
        assert_eq!(self.header("content-type"), "application/json", "{}", self.0.status());
        serde_json::from_str(&self.text(status)).unwrap()
    }

    /// An error that blames this field, or none if it is empty, and has these words in its message or hint.
    #[track_caller]
    pub fn problem(self, status: u16, field: &str, words: &str) {
        let problem = self.json(status);
        assert_eq!(problem["field"].as_str().unwrap_or_default(), field, "{problem}");
        assert!(format!("{} {}", problem["error"].as_str().unwrap(), problem["hint"]).contains(words), "{problem}");
    }

    #[track_caller]
    pub fn stream(self) -> Stream {
        assert_eq!((self.0.status().as_u16(), self.header("content-type")), (200, "text/event-stream"));
        Stream(BufReader::new(self.0.into_body().into_reader()).lines())
    }
}

/// Gives each event with its id. A connection that breaks off is a failure.
pub struct Stream(pub Lines<BufReader<BodyReader<'static>>>);

impl Iterator for Stream {
    type Item = (String, Value);

    fn next(&mut self) -> Option<Self::Item> {
        let mut lines = self.0.by_ref().map(Result::unwrap).skip_while(|line| line.is_empty() || line == ":");
        assert_eq!(lines.next()?, "event: coding_cli_event");
        let mut field = |name: &str| lines.next().unwrap().strip_prefix(name).unwrap().to_owned();
        let (data, id) = (field("data: "), field("id: "));
        assert_eq!(field(""), "");
        Some((id, serde_json::from_str(&data).unwrap()))
    }
}

impl Stream {
    /// The events up to and with the next one of this kind.
    pub fn through(&mut self, kind: &str) -> Vec<Value> {
        let mut events: Vec<Value> = Vec::new();
        while events.last().is_none_or(|event| event["kind"] != kind) {
            events.push(self.next().unwrap_or_else(|| panic!("no {kind} after {events:?}")).1);
        }
        events
    }

    pub fn rest(self) -> Vec<Value> {
        self.map(|(_, event)| event).collect()
    }
}
