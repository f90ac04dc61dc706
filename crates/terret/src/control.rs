//! What can be asked of a run while it works, from this process or another.

use serde::{Deserialize, Serialize};
use terret_protocol::{Answer, Refusal, RunId};
use tokio::sync::{mpsc, oneshot, watch};

use crate::{Error, Result, store::Progress};

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Control {
    Cancel,
    Send(String),
    Interrupt,
    Close,
    /// A child run has spent this much more.
    Charge(terret_protocol::Usage),
    /// With no id, it answers the only open question.
    Answer {
        approval_id: Option<String>,
        answer: Answer,
    },
}

/// A message that a run has accepted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
pub struct Sent {
    /// The number that its `turn_finished` event will have.
    pub turn: u64,
    /// All its events come after this one.
    pub after_seq: u64,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Rejection {
    Refused(Refusal),
    NotFound(String),
    Conflict(String),
    Busy(String),
    Finished,
}

pub(crate) type Reply = std::result::Result<Sent, Rejection>;

impl From<Rejection> for Error {
    fn from(rejection: Rejection) -> Self {
        match rejection {
            Rejection::Refused(refusal) => Self::Refused(refusal),
            Rejection::NotFound(message) => Self::NotFound(message),
            Rejection::Conflict(message) => Self::Conflict(message),
            Rejection::Busy(message) => Self::Busy(message),
            Rejection::Finished => Self::Conflict("the run has finished".into()),
        }
    }
}

pub(crate) struct Envelope {
    pub control: Control,
    /// `None` if nobody waits. Such a cancel never hurries an earlier one.
    pub reply: Option<oneshot::Sender<Reply>>,
}

/// The way to a run of this process.
#[derive(Clone)]
pub(crate) struct Link {
    pub controls: mpsc::UnboundedSender<Envelope>,
    pub progress: watch::Receiver<Progress>,
}

impl Link {
    pub async fn request(&self, control: Control) -> Reply {
        let (reply, answer) = oneshot::channel();
        let _ = self.controls.send(Envelope { control, reply: Some(reply) });
        answer.await.unwrap_or(Err(Rejection::Finished))
    }

    pub fn cancel(&self) {
        let _ = self.controls.send(Envelope { control: Control::Cancel, reply: None });
    }

    pub fn charge(&self, usage: terret_protocol::Usage) {
        let _ = self.controls.send(Envelope { control: Control::Charge(usage), reply: None });
    }

    pub async fn finished(&self) -> Result<()> {
        let mut progress = self.progress.clone();
        let finished = progress.wait_for(|progress| progress.outcome.is_some()).await;
        finished.map(drop).map_err(|_| Error::Conflict("the run's task has gone".into()))
    }
}

/// One line on an owner's socket.
#[derive(Serialize, Deserialize)]
pub(crate) struct Remote {
    pub run_id: RunId,
    pub control: Control,
}
