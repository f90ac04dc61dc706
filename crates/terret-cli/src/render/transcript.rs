//! A run's events as they happen: its text, a line for each tool call, and a spinner between them.

use std::{
    io::{self, IsTerminal, Write, stderr, stdout},
    path::Path,
    time::Instant,
};

use console::{Style, Term};
use terret::{Batch, Decision, EventBody, RunId, Usage};

use super::{count, duration, one_line, printable, subject};
use crate::failure::Failure;

const SPINNER: [char; 10] = ['⠋', '⠙', '⠹', '⠸', '⠼', '⠴', '⠦', '⠧', '⠇', '⠏'];

#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    /// Progress on stderr. The reply streams to stdout only if that is a terminal.
    Live,
    /// Everything on stdout.
    Log,
}

pub struct Transcript {
    purpose: Purpose,
    run: RunId,
    workdir: String,
    pub shows_text: bool,
    spins: bool,
    /// Decoding is most of the work, so only these are decoded.
    kinds: Vec<&'static str>,
    /// What the unfinished last line holds.
    open_line: OpenLine,
    began: Instant,
    usage: Usage,
    last_call: String,
    /// A person is being asked something, so the spinner keeps away.
    pub is_prompting: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum OpenLine {
    Nothing,
    Reply,
    Reasoning,
    Spinner,
}

impl Transcript {
    pub fn new(purpose: Purpose, run: &RunId, workdir: &Path) -> Self {
        let shows_text = purpose == Purpose::Log || stdout().is_terminal();
        let is_watched = purpose == Purpose::Log || stderr().is_terminal();
        let mut kinds = vec!["note", "api_retry", "approval_requested", "approval_resolved", "turn_finished"];
        kinds.extend(["assistant_text_delta"].iter().filter(|_| shows_text));
        kinds.extend(
            ["reasoning_delta", "usage", "tool_call_started", "tool_call_finished"].iter().filter(|_| is_watched),
        );
        Self {
            purpose,
            run: run.clone(),
            workdir: format!("{}/", workdir.display()),
            shows_text,
            spins: purpose == Purpose::Live
                && is_watched
                && std::env::var_os("TERM").is_some_and(|term| term != "dumb"),
            kinds,
            open_line: OpenLine::Nothing,
            began: Instant::now(),
            usage: Usage::default(),
            last_call: String::new(),
            is_prompting: false,
        }
    }

    pub fn spins(&self) -> bool {
        self.spins && !self.is_prompting
    }

    /// Shows the batch, and returns the events in it that a person at the terminal may have to act on.
    pub fn show(&mut self, batch: &Batch) -> Result<Vec<EventBody>, Failure> {
        let mut cues = Vec::new();
        for event in batch.events_of(&self.kinds.clone()) {
            let event = event?.body;
            self.event(&event)?;
            use EventBody::{ApprovalRequested, ApprovalResolved, TurnFinished};
            cues.extend(
                matches!(event, ApprovalRequested { .. } | ApprovalResolved { .. } | TurnFinished { .. })
                    .then_some(event),
            );
        }
        stdout().flush()?;
        Ok(cues)
    }

    fn event(&mut self, event: &EventBody) -> io::Result<()> {
        let width = if self.spins { usize::from(Term::stderr().size().1).max(40) } else { 200 };
        let (dim, red, yellow) = (Style::new().dim(), Style::new().red(), Style::new().yellow());
        match event {
            EventBody::AssistantTextDelta { text } => self.flow(OpenLine::Reply, text),
            EventBody::ReasoningDelta { text } => self.flow(OpenLine::Reasoning, text),
            EventBody::Usage(usage) => {
                self.usage += *usage;
                Ok(())
            }
            EventBody::ToolCallStarted { tool_call_id, name, input, .. } => {
                self.last_call.clone_from(tool_call_id);
                let subject = subject(input).replace(&self.workdir, "");
                self.line(&Style::new().cyan(), one_line(&format!("→ {name} {subject}"), width - 1))
            }
            EventBody::ToolCallFinished { tool_call_id, error: Some(error), denied, .. } => {
                let which = if *tool_call_id == self.last_call { "" } else { "an earlier call " };
                let outcome = if *denied { "denied" } else { "failed" };
                self.line(
                    if *denied { &yellow } else { &red },
                    format!("  {}", one_line(&format!("{which}{outcome}: {error}"), width - 3)),
                )
            }
            EventBody::ApiRetry { attempt, reason, .. } => {
                self.line(&yellow, one_line(&format!("retry {attempt}: {reason}"), width - 1))
            }
            // Healthy CLIs are noisy there. A failure quotes it, and `logs` has it all.
            EventBody::Note { message, .. } if self.purpose == Purpose::Live && message.starts_with("stderr: ") => {
                Ok(())
            }
            EventBody::Note { message, .. } if self.purpose == Purpose::Live => {
                self.line(&dim, format!("note: {}", one_line(message, 1000)))
            }
            EventBody::Note { message, .. } => self.line(&dim, format!("note: {}", printable(message))),
            EventBody::MessageQueued { text, .. } if self.purpose != Purpose::Live => {
                self.line(&dim, format!("> {}", printable(text)))
            }
            EventBody::ApprovalRequested { approval_id, name, input, .. } => {
                // In full, since a person must see all that they allow.
                let run = self.run.short();
                let answer = format!("terret approve {run} {approval_id}, or terret deny {run} {approval_id}");
                self.line(&yellow, printable(&format!("? {name} needs approval ({answer})\n{}", in_full(input))))
            }
            EventBody::ApprovalResolved { decision: Decision::Allow, .. } => self.line(&dim, "  allowed".into()),
            EventBody::ApprovalResolved { decision: Decision::AllowForRun, .. } => {
                self.line(&dim, "  allowed for this run".into())
            }
            EventBody::TurnFinished { text: Some(_), interrupted: true, .. } => {
                self.line(&yellow, "interrupted".into())
            }
            EventBody::TurnFinished { text: Some(_), error: Some(error), .. } => {
                self.line(&red, printable(&error.message))
            }
            EventBody::TurnFinished { .. } => self.end_line(),
            _ => Ok(()),
        }
    }

    pub fn spin(&mut self) -> io::Result<()> {
        if !self.spins() || !matches!(self.open_line, OpenLine::Nothing | OpenLine::Spinner) {
            return Ok(());
        }
        let elapsed = self.began.elapsed();
        let frame = SPINNER[(elapsed.as_millis() / 100) as usize % SPINNER.len()];
        let status = format!("{frame} {} · {} tokens", duration(elapsed), count(self.usage.total_tokens()));
        self.open_line = OpenLine::Spinner;
        self.progress(&format!("\r\x1b[2K{}", Style::new().for_stderr().dim().apply_to(status)))
    }

    /// Leaves the cursor at the start of an empty line.
    pub fn end_line(&mut self) -> io::Result<()> {
        match std::mem::replace(&mut self.open_line, OpenLine::Nothing) {
            OpenLine::Nothing => Ok(()),
            OpenLine::Reply => writeln!(stdout()),
            OpenLine::Reasoning => self.progress("\n"),
            OpenLine::Spinner => self.progress("\r\x1b[2K"),
        }
    }

    fn flow(&mut self, kind: OpenLine, text: &str) -> io::Result<()> {
        if self.open_line != kind {
            self.end_line()?;
        }
        self.open_line = if text.ends_with('\n') { OpenLine::Nothing } else { kind };
        match kind {
            OpenLine::Reply => stdout().write_all(printable(text).as_bytes()),
            _ => self.progress(&self.paint(&Style::new().dim().italic(), printable(text))),
        }
    }

    fn line(&mut self, style: &Style, text: String) -> io::Result<()> {
        self.end_line()?;
        self.progress(&(self.paint(style, text) + "\n"))
    }

    fn paint(&self, style: &Style, text: String) -> String {
        let style = if self.purpose == Purpose::Live { style.clone().for_stderr() } else { style.clone() };
        style.apply_to(text).to_string()
    }

    fn progress(&self, text: &str) -> io::Result<()> {
        match self.purpose {
            Purpose::Log => stdout().write_all(text.as_bytes()),
            Purpose::Live => stderr().write_all(text.as_bytes()).or(Ok(())),
        }
    }
}

fn in_full(input: &serde_json::Value) -> String {
    let field = |(key, value): (&String, &serde_json::Value)| {
        let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        format!("  {key}: {}", text.replace('\n', "\n    "))
    };
    input
        .as_object()
        .map_or_else(|| format!("  {input}"), |fields| fields.iter().map(field).collect::<Vec<_>>().join("\n"))
}
