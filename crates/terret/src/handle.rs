//! One run, as its callers see it.

use std::{ops::Deref, sync::Arc};

use terret_protocol::{Answer, EventBody, Request, RunError, RunId, RunResult, Usage};

use crate::{
    Error, Events, Result, Sent, Session,
    control::{Control, Link, Rejection, Remote, Reply},
    harness::Shared,
    owner, recovery,
};

/// A run of this process or another, live or finished. Dropping it does nothing to the run.
#[derive(Clone)]
pub struct Run {
    pub(crate) shared: Arc<Shared>,
    pub(crate) key: i64,
    link: Option<Link>,
    id: RunId,
}

/// What the agent made of one message.
#[derive(Clone, Debug, PartialEq, serde::Serialize)]
pub struct Turn {
    pub turn: u64,
    pub text: String,
    pub usage: Usage,
    pub interrupted: bool,
    pub error: Option<RunError>,
}

impl Run {
    pub(crate) fn new(shared: Arc<Shared>, key: i64, link: Option<Link>, id: RunId) -> Self {
        Self { shared, key, link, id }
    }

    pub fn id(&self) -> &RunId {
        &self.id
    }

    /// All its events, from the first, and then each new one until the run ends.
    pub fn events(&self) -> Events {
        self.events_after(0)
    }

    pub fn events_after(&self, seq: u64) -> Events {
        Events::of_run(self.shared.clone(), self.key, self.link.as_ref().map(|link| link.progress.clone()), seq)
    }

    /// Its request as it was stored: with defaults filled in, and without secrets.
    pub fn request(&self) -> Result<Request> {
        self.shared.store.request(self.key)
    }

    /// Waits for the end.
    pub async fn result(&self) -> Result<RunResult> {
        self.finished().await?;
        self.state()
    }

    /// The result so far.
    pub fn state(&self) -> Result<RunResult> {
        let summary = self.summary()?;
        Ok(RunResult { tool_calls: self.shared.store.tool_calls(self.key)?, ..summary })
    }

    /// The result so far without its tool calls, which can be large.
    pub fn summary(&self) -> Result<RunResult> {
        if let Some(mut outcome) = self.link.as_ref().and_then(|link| link.progress.borrow().outcome.clone()) {
            // Whether a patch has been applied is the one thing that changes after the end.
            if let Some(stored) =
                outcome.changes.as_ref().and_then(|_| self.shared.store.get(self.key).ok()?.result.changes)
            {
                outcome.changes = Some(stored);
            }
            return Ok(outcome);
        }
        let mut result = self.shared.store.get(self.key)?.result;
        if result.finish_reason.is_some() {
            result.final_text = self.shared.store.final_text(self.key)?;
        }
        Ok(result)
    }

    /// Waits until the run has ended and nothing of it is left running.
    pub async fn finished(&self) -> Result<()> {
        match &self.link {
            Some(link) => link.finished().await,
            None => self.events_after(u64::MAX).next_batch().await.map(drop),
        }
    }

    /// Begins to stop the run: it is asked, signalled, and then killed. A second cancel skips the waiting.
    /// Cancelling a finished run does nothing.
    pub async fn cancel(&self) -> Result<()> {
        self.end_by(Control::Cancel).await
    }

    /// Queues a message, which becomes a turn of its own once the turns before it have ended.
    pub async fn send(&self, text: impl Into<String>) -> Result<Sent> {
        Ok(self.control(Control::Send(text.into())).await??)
    }

    /// Waits for the turn that a message began.
    pub async fn turn(&self, sent: Sent) -> Result<Turn> {
        let mut events = self.events_after(sent.after_seq);
        while let Some(batch) = events.next_batch().await? {
            for event in batch.events_of(&["turn_finished"]) {
                if let EventBody::TurnFinished { turn, usage, text, interrupted, error } = event?.body
                    && turn == sent.turn
                {
                    return Ok(Turn { turn, text: text.unwrap_or_default(), usage, interrupted, error });
                }
            }
        }
        let cause = self.summary()?.error.map(|error| format!(": {}", error.message)).unwrap_or_default();
        Err(Error::Conflict(format!("the run ended before that message had its turn{cause}")))
    }

    /// Sends a message and waits for its turn.
    pub async fn ask(&self, text: impl Into<String>) -> Result<Turn> {
        self.turn(self.send(text).await?).await
    }

    /// Ends the current turn. A conversation stays open.
    pub async fn interrupt(&self) -> Result<()> {
        Ok(self.control(Control::Interrupt).await?.map(drop)?)
    }

    /// Lets a conversation end once its queued messages have had their turns.
    pub async fn close(&self) -> Result<()> {
        self.end_by(Control::Close).await
    }

    /// Answers an `approval_requested` event. With no id, it answers the only open question.
    pub async fn answer(&self, approval_id: Option<&str>, answer: Answer) -> Result<()> {
        let approval_id = approval_id.map(str::to_owned);
        Ok(self.control(Control::Answer { approval_id, answer }).await?.map(drop)?)
    }

    async fn end_by(&self, control: Control) -> Result<()> {
        match self.control(control).await? {
            Ok(_) | Err(Rejection::Finished) => Ok(()),
            Err(rejection) => Err(rejection.into()),
        }
    }

    async fn control(&self, control: Control) -> Result<Reply> {
        if let Some(link) = &self.link {
            return Ok(link.request(control).await);
        }
        let stored = self.shared.store.get(self.key)?;
        let owner = match (stored.owner.clone(), &control) {
            (None, _) => return Ok(Err(Rejection::Finished)),
            (Some(owner), _) if !self.id.is_session() => owner,
            (_, Control::Cancel) => {
                return Session::new(self.shared.clone(), &stored).stop().await.map(|()| Ok(Sent::default()));
            }
            _ => return Ok(Err(Rejection::Conflict("a terminal session is steered through its terminal".into()))),
        };
        match owner::request(&self.shared.home, &owner, &Remote { run_id: self.id.clone(), control }).await {
            Ok(reply) => Ok(reply),
            Err(error) => {
                recovery::close_if_abandoned(&self.shared, self.key).await?;
                match self.shared.store.get(self.key)?.owner {
                    None => Ok(Err(Rejection::Finished)),
                    Some(_) => Err(Error::Io(format!("the process that owns the run does not answer: {error}"))),
                }
            }
        }
    }
}

/// A run that this process started. Dropping the handle cancels the run, unless it has been detached.
#[must_use = "dropping the handle cancels the run"]
pub struct RunHandle {
    run: Run,
    detached: bool,
}

impl RunHandle {
    pub(crate) fn new(run: Run) -> Self {
        Self { run, detached: false }
    }

    /// Lets the run go on for as long as the runtime does.
    pub fn detach(mut self) -> Run {
        self.detached = true;
        self.run.clone()
    }
}

impl Deref for RunHandle {
    type Target = Run;

    fn deref(&self) -> &Run {
        &self.run
    }
}

impl Drop for RunHandle {
    fn drop(&mut self) {
        self.run.link.iter().filter(|_| !self.detached).for_each(Link::cancel);
    }
}
