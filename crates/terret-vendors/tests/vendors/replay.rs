//! Plays a recording to a dialect, standing in for the run that would drive it.

use std::{fmt, fs, mem::take, path::PathBuf};

use serde_json::{Value, json};
use terret_protocol::{Answer, ErrorKind, EventBody, ToolKind, Usage};
use terret_vendors::{
    Dialect, Frame, Framer, Job, Verdict,
    dialect::{Action, Delivery, Fact, Output, TurnEnd},
};

use crate::support::{catalog, job, reads};

pub fn recordings_dir() -> PathBuf {
    [env!("CARGO_MANIFEST_DIR"), "tests", "recordings"].iter().collect()
}

/// The format is described in `recordings/scenarios.toml`.
#[derive(Clone, Default)]
pub struct Recording {
    pub vendor: String,
    pub name: String,
    pub config: String,
    pub request: Value,
    pub usage_before: Usage,
    /// Each line's channel and text.
    pub lines: Vec<(String, String)>,
}

impl Recording {
    pub fn load(vendor: &str, name: &str) -> Self {
        let path = recordings_dir().join(vendor).join(format!("{name}.log"));
        let text = fs::read_to_string(&path).unwrap_or_else(|error| panic!("{}: {error}", path.display()));
        let lines = text.lines().filter_map(|line| line.split_once(' ')).filter(|(channel, _)| *channel != "#");
        let lines: Vec<_> = lines.map(|(channel, text)| (channel.to_owned(), text.to_owned())).collect();
        let session = lines.iter().find(|(channel, _)| channel == "resume").map(|(_, session)| session);
        let request = json!({"resume_session": session});
        Self { vendor: vendor.into(), name: name.into(), request, lines, ..Self::default() }
    }

    /// What the vendor `tool` of this configuration prints before it exits with status 0.
    pub fn of_tool(config: &str, stdout: &[impl ToString]) -> Self {
        let lines = stdout.iter().map(|line| ("out".into(), line.to_string())).chain([("exit".into(), "0".into())]);
        Self { vendor: "tool".into(), config: config.into(), lines: lines.collect(), ..Self::default() }
    }

    /// Replaces each JSON line of a channel by any number of others. An edit that changes nothing is a broken test.
    pub fn edit(mut self, wanted: &str, mut change: impl FnMut(Value) -> Vec<Value>) -> Self {
        let mut has_changed = false;
        for (channel, text) in take(&mut self.lines) {
            match serde_json::from_str::<Value>(&text) {
                Ok(frame) if channel == wanted => {
                    let frames = change(frame.clone());
                    has_changed |= frames != [frame];
                    self.lines.extend(frames.iter().map(|frame| (channel.clone(), frame.to_string())));
                }
                _ => self.lines.push((channel, text)),
            }
        }
        assert!(has_changed, "{self}: the edit changed nothing");
        self
    }

    pub fn without(self, is_dropped: impl Fn(&Value) -> bool) -> Self {
        self.edit("out", |frame| if is_dropped(&frame) { vec![] } else { vec![frame] })
    }

    /// Gives a field this value in every frame that has it.
    pub fn with(self, pointer: &str, value: Value) -> Self {
        self.edit("out", |mut frame| {
            frame.pointer_mut(pointer).into_iter().for_each(|field| field.clone_from(&value));
            vec![frame]
        })
    }

    pub fn exiting(mut self, status: i32) -> Self {
        self.lines.retain(|(channel, _)| channel != "exit");
        self.lines.push(("exit".into(), status.to_string()));
        self
    }

    pub fn play(&self) -> Outcome {
        self.play_in_reads(&[usize::MAX])
    }

    pub fn play_in_reads(&self, sizes: &[usize]) -> Outcome {
        let catalog = catalog(&self.config).unwrap();
        let mut job = job(&catalog, &self.vendor, &self.request).unwrap();
        job.usage_before = self.usage_before;
        let (_, dialect) = catalog.prepare(&job, "Go.").unwrap();
        let (framer, out) = (Framer::new(job.definition.framing()), Output::new(job.request.vendor.clone()));
        let mut player = Player { job, dialect, framer, out, file: Vec::new(), outcome: Outcome::default() };

        // The session file of a resumed conversation is there before the CLI starts.
        let earlier = self.lines.iter().take_while(|(channel, _)| channel == "resume" || channel == "file").count();
        self.lines[..earlier].iter().for_each(|(channel, text)| player.take(channel, text));
        player.start();
        for run in self.lines[earlier..].chunk_by(|one, next| one.0 == "out" && next.0 == "out") {
            if run[0].0 == "out" {
                let bytes: String = run.iter().flat_map(|(_, text)| [text, "\n"]).collect();
                reads(bytes.as_bytes(), sizes).into_iter().for_each(|read| player.read(read));
            } else {
                player.take(&run[0].0, &run[0].1);
            }
        }
        // Copilot is given a random id, which only its last line replaces with the recorded one.
        player.outcome.session.take_if(|session| !self.lines.iter().any(|(_, text)| text.contains(&*session)));
        player.outcome
    }
}

impl fmt::Display for Recording {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}/{}", self.vendor, self.name)
    }
}

impl fmt::Debug for Recording {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, formatter)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Ending {
    #[default]
    Unfinished,
    Completed,
    Interrupted,
    Failed(ErrorKind),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum State {
    Open,
    Done,
    Failed,
    Denied,
}

/// What must be the same however a vendor says it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Facts {
    /// Every piece, joined.
    pub text: String,
    pub reasoning: String,
    pub final_text: String,
    pub calls: Vec<(ToolKind, State)>,
    /// Input, output, cache reads and cache writes.
    pub tokens: [u64; 4],
    pub retries: usize,
    pub ending: Ending,
}

#[derive(Debug, Default, PartialEq)]
pub struct Call {
    pub id: String,
    pub input: Value,
    pub output: Value,
    pub error: Option<String>,
}

#[derive(Debug, Default, PartialEq)]
pub struct Outcome {
    pub facts: Facts,
    /// In the order of `facts.calls`.
    pub calls: Vec<Call>,
    /// The ids of calls that ended without being open.
    pub stray_calls: Vec<String>,
    pub usage: Usage,
    pub turns: Vec<TurnEnd>,
    pub session: Option<String>,
    pub notes: Vec<String>,
    pub raw: Vec<Value>,
    pub written: Vec<Value>,
    pub terminated: bool,
    reply_is_over: bool,
}

impl Outcome {
    fn event(&mut self, event: EventBody) {
        let facts = &mut self.facts;
        match event {
            EventBody::AssistantTextDelta { text } => {
                if take(&mut self.reply_is_over) {
                    facts.final_text.clear();
                }
                facts.text += &text;
                facts.final_text += &text;
            }
            EventBody::ReasoningDelta { text } => facts.reasoning += &text,
            EventBody::ApiRetry { .. } => {
                facts.retries += 1;
                if !self.reply_is_over {
                    facts.final_text.clear();
                }
            }
            EventBody::ToolCallStarted { tool_call_id: id, tool_kind, input, .. } => {
                self.reply_is_over = true;
                facts.calls.push((tool_kind, State::Open));
                self.calls.push(Call { id, input, ..Call::default() });
            }
            EventBody::ToolCallFinished { tool_call_id: id, output, error, denied } => {
                let mut calls = self.calls.iter_mut().zip(&mut facts.calls);
                match calls.find(|(call, (_, state))| call.id == id && *state == State::Open) {
                    Some((call, (_, state))) => {
                        *state = match (denied, &error) {
                            (true, _) => State::Denied,
                            (false, Some(_)) => State::Failed,
                            (false, None) => State::Done,
                        };
                        (call.output, call.error) = (output, error);
                    }
                    None => self.stray_calls.push(id),
                }
            }
            EventBody::Usage(usage) => {
                self.usage += usage;
                let Usage { input_tokens, output_tokens, cache_read_tokens, cache_write_tokens, .. } = self.usage;
                facts.tokens = [input_tokens, output_tokens, cache_read_tokens, cache_write_tokens];
            }
            EventBody::Note { message, .. } => self.notes.push(message),
            EventBody::RawVendorEvent { payload, .. } => self.raw.push(payload),
            _ => {}
        }
    }

    /// As in a run, the first failure stands.
    fn end_turn(&mut self, end: TurnEnd) {
        if !matches!(self.facts.ending, Ending::Failed(_)) {
            self.facts.ending = match &end.error {
                Some(error) => Ending::Failed(error.kind),
                None if end.interrupted => Ending::Interrupted,
                None => Ending::Completed,
            };
            end.text.iter().for_each(|text| self.facts.final_text.clone_from(text));
        }
        self.turns.push(end);
    }
}

struct Player {
    job: Job,
    dialect: Box<dyn Dialect>,
    framer: Framer,
    out: Output,
    file: Vec<u8>,
    outcome: Outcome,
}

impl Player {
    fn start(&mut self) {
        self.dialect.start(&mut self.out);
        if self.dialect.is_two_way() {
            self.dialect.send("Go.", &mut self.out);
        }
        self.act();
    }

    fn read(&mut self, bytes: &[u8]) {
        self.framer.buffer().extend_from_slice(bytes);
        self.framer.drain(|frame| match frame {
            Frame::Whole(frame) => self.dialect.frame(frame, &mut self.out),
            other => panic!("{other:?}"),
        });
        self.act();
    }

    fn take(&mut self, channel: &str, text: &str) {
        match channel {
            "err" => self.dialect.stderr(text, &mut self.out),
            "feed" => self.dialect.receive(Delivery::Feed(text.as_bytes()), &mut self.out),
            "file" => self.file.extend(text.bytes().chain(*b"\n")),
            "exit" => self.dialect.exited(text.parse().unwrap(), &mut self.out),
            "in" | "resume" => {}
            _ => panic!("unknown channel `{channel}`"),
        }
        self.act();
    }

    /// An action can make the dialect say more.
    fn act(&mut self) {
        while let Some(actions) = Some(self.out.take()).filter(|actions| !actions.is_empty()) {
            actions.into_iter().for_each(|action| self.perform(action));
        }
    }

    fn perform(&mut self, action: Action) {
        let outcome = &mut self.outcome;
        match action {
            Action::Event(event) => outcome.event(event),
            Action::NewReply => outcome.reply_is_over = true,
            Action::TurnEnded(end) => outcome.end_turn(end),
            Action::Learn(Fact::Session(session)) => outcome.session = Some(session),
            Action::Write(bytes) => outcome.written.push(serde_json::from_slice(&bytes).unwrap()),
            Action::Terminate => outcome.terminated = true,
            Action::ReadFile { offset, .. } => {
                self.dialect.receive(Delivery::File(&self.file[offset as usize..]), &mut self.out);
            }
            Action::Ask(question) => {
                let is_allowed = self.job.tools.verdict(&question.name, question.kind) == Verdict::Allow;
                let answer = if is_allowed { Answer::allow() } else { Answer::deny("Nobody can answer.") };
                self.dialect.answer(&question, &answer, &mut self.out);
            }
            _ => {}
        }
    }
}
