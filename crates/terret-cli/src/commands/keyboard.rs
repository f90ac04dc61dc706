//! A person at the terminal, who answers a run's questions and writes a conversation's messages.

use std::{
    collections::VecDeque,
    future::pending,
    io::{self, IsTerminal, Write, stderr, stdin},
};

use rustix::{
    event::{PollFd, PollFlags, poll},
    termios::{QueueSelector, tcflush, tcgetpgrp},
};
use terret::{Answer, EventBody, Request, Run, limits};

use crate::render::{one_line, say, transcript::Transcript};

/// A background job that read the terminal would be stopped, and its run with it.
pub fn is_attended() -> bool {
    stderr().is_terminal() && tcgetpgrp(stdin()).is_ok_and(|group| group == rustix::process::getpgrp())
}

/// `nohup` arranges this, and a handler would undo it.
pub fn ignores_hangup() -> bool {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let ignored = status.lines().find_map(|line| u64::from_str_radix(line.strip_prefix("SigIgn:")?.trim(), 16).ok());
    ignored.map_or(!stderr().is_terminal(), |signals| signals & 1 == 1)
}

pub struct Keyboard {
    run: Run,
    /// The ids and tools of the open questions.
    questions: VecDeque<(String, String)>,
    is_conversation: bool,
    awaits_message: bool,
    is_prompted: bool,
}

impl Keyboard {
    pub fn new(run: Run, request: &Request) -> Self {
        Self {
            run,
            questions: VecDeque::new(),
            is_conversation: request.conversation,
            awaits_message: request.conversation && request.prompt.trim().is_empty(),
            is_prompted: false,
        }
    }

    pub fn notice(&mut self, event: EventBody) {
        self.is_prompted = false;
        match event {
            EventBody::ApprovalRequested { approval_id, name, .. } => self.questions.push_back((approval_id, name)),
            EventBody::ApprovalResolved { approval_id, .. } => self.questions.retain(|(id, _)| *id != approval_id),
            _ => self.awaits_message = self.is_conversation,
        }
    }

    pub fn prompt(&mut self, transcript: &mut Transcript) -> io::Result<()> {
        transcript.is_prompting = !self.questions.is_empty() || self.awaits_message;
        if !transcript.is_prompting || !is_attended() || std::mem::replace(&mut self.is_prompted, true) {
            return Ok(());
        }
        transcript.end_line()?;
        let Some((id, tool)) = self.questions.front() else { return write!(stderr(), "> ") };
        // What was typed before the question appeared is no answer to it.
        let _ = tcflush(stdin(), QueueSelector::IFlush);
        let which = if self.questions.len() > 1 { format!(" (question {id})") } else { String::new() };
        write!(stderr(), "Allow {}{which}? y = yes, a = always in this run, n [reason] = no: ", one_line(tool, 60))
    }

    /// The line that answers the prompt, or `None` for Ctrl-D. Nothing is read while nothing is asked.
    pub async fn line(&mut self) -> Option<String> {
        if !self.is_prompted {
            return pending().await;
        }
        loop {
            if let Some(mut text) = is_attended().then(read_line).flatten() {
                // The lines of a paste are all there at once, and are one message.
                while let Some(more) =
                    self.questions.is_empty().then(read_line).flatten().filter(|more| !more.is_empty())
                {
                    text += &more;
                }
                if text.lines().all(|line| line.len() as u64 <= limits::TYPED_LINE_BYTES) {
                    return (!text.is_empty()).then(|| text.trim().to_owned());
                }
                say("The terminal has cut a line of that, so it was not sent. `terret send RUN -` takes longer ones.");
                return Some(String::new());
            }
            tokio::time::sleep(std::time::Duration::from_millis(20)).await;
        }
    }

    pub async fn obey(&mut self, line: Option<String>) {
        self.is_prompted = false;
        let outcome = match (self.questions.front(), line) {
            (Some((id, _)), line) => {
                let Some(answer) = parse_answer(line.as_deref().unwrap_or("n")) else { return };
                let outcome = self.run.answer(Some(id), answer).await;
                self.questions.pop_front();
                outcome
            }
            (None, Some(line)) if line.is_empty() => Ok(()),
            (None, Some(line)) => self.run.send(line).await.map(|_| self.awaits_message = false),
            (None, None) => {
                say("");
                (self.awaits_message, self.is_conversation) = (false, false);
                self.run.close().await
            }
        };
        outcome.unwrap_or_else(|error| say(one_line(&error.to_string(), 400)));
    }
}

/// A line if one is waiting, or an empty text for Ctrl-D. A blocking read could not be given up when a question is
/// answered from another shell.
fn read_line() -> Option<String> {
    poll(&mut [PollFd::new(&stdin(), PollFlags::IN)], Some(&Default::default())).ok().filter(|ready| *ready > 0)?;
    let mut line = [0; limits::TYPED_LINE_BYTES as usize + 2];
    let length = rustix::io::read(stdin(), &mut line).unwrap_or(0);
    Some(String::from_utf8_lossy(&line[..length]).into_owned())
}

fn parse_answer(line: &str) -> Option<Answer> {
    let (word, reason) = line.split_once([' ', ',']).unwrap_or((line, ""));
    match (word.to_lowercase().as_str(), reason.trim()) {
        ("y" | "yes", "") => Some(Answer::allow()),
        ("a" | "always", "") => Some(Answer::allow_for_run()),
        ("n" | "no", "") => Some(Answer::deny("The user denied it.")),
        ("n" | "no", reason) => Some(Answer::deny(reason)),
        _ => None,
    }
}
