//! State machines without I/O. Frames and controls go in; events and bytes for the CLI come out.

mod acp;
mod antigravity;
mod claude;
mod codex;
mod copilot;
mod failure;
pub(crate) mod json;
mod mapped;
mod output;
mod plain;

use terret_protocol::{Answer, Refusal};

pub use self::{
    failure::classify,
    output::{Action, Endpoint, Fact, Output, Question, TurnEnd},
};
use crate::Job;

pub(crate) const NAMES: [&str; 7] = ["plain", "mapped", "acp", "claude", "codex", "copilot", "antigravity"];

/// What one start of a CLI says and is told. Each turn ends with one [`Output::end_turn`].
pub trait Dialect: Send {
    /// A two-way dialect writes the CLI's input itself, and its CLI takes one message after another. Any other CLI
    /// gets the definition's `stdin` and is started once for each turn.
    fn is_two_way(&self) -> bool {
        false
    }

    /// Its calls' tokens come without a cost, which follows when the turn ends. So none is estimated.
    fn reports_cost_late(&self) -> bool {
        false
    }

    /// The CLI has started. The first message may be a long time coming.
    fn start(&mut self, _out: &mut Output) {}

    /// Begins a turn. Only a two-way dialect is asked.
    fn send(&mut self, _message: &str, _out: &mut Output) {}

    fn frame(&mut self, frame: &[u8], out: &mut Output);

    /// Sees each line of stderr, which becomes a note in any case.
    fn stderr(&mut self, _line: &str, _out: &mut Output) {}

    /// Passes on the answer to a question that it asked.
    fn answer(&mut self, _question: &Question, _answer: &Answer, _out: &mut Output) {}

    /// Asks the CLI to end its turn. False means that it cannot be asked, and is signalled instead.
    fn interrupt(&mut self, _out: &mut Output) -> bool {
        false
    }

    /// There will be no more messages.
    fn close(&mut self, out: &mut Output) {
        out.push(Action::CloseStdin);
    }

    /// Takes what it asked for with an [`Action`].
    fn receive(&mut self, _delivery: Delivery<'_>, _out: &mut Output) {}

    /// The CLI has exited, with -1 after a signal, and all its output has been read.
    fn exited(&mut self, _exit_code: i32, _out: &mut Output) {}
}

/// Something from outside the CLI's own streams.
#[derive(Clone, Copy, Debug)]
pub enum Delivery<'a> {
    /// The answer to [`Action::ReadFile`]. A missing file is empty.
    File(&'a [u8]),
    /// One event of an [`Action::Subscribe`].
    Feed(&'a [u8]),
    /// That stream has ended or could not be opened.
    FeedEnded,
    /// The body that answered an [`Action::Fetch`], or `None` if it failed.
    Response(Option<&'a [u8]>),
    /// The time of an [`Action::Timer`] has passed.
    Timer,
}

pub(crate) fn built_in(name: &str, job: &Job) -> Result<Box<dyn Dialect>, Refusal> {
    Ok(match name {
        "plain" => Box::new(plain::Plain::new(job)),
        "mapped" => Box::new(mapped::Mapped::new(job)),
        "acp" => Box::new(acp::Acp::new(job)),
        "claude" => Box::new(claude::Claude::new(job)),
        "codex" => Box::new(codex::Codex::new(job)?),
        "copilot" => Box::new(copilot::Copilot::new(job)),
        "antigravity" => Box::new(antigravity::Antigravity::new(job)),
        _ => return Err(Refusal::new("dialect", format!("unknown value `{name}`")).suggest(name, NAMES)),
    })
}
