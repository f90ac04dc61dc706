//! Waits for the next thing to happen, and acts on it.

use std::{future::pending, time::Duration};

use terret_protocol::{ErrorKind, EventBody, limits};
use terret_vendors::dialect::{Action, Fact};
use tokio::time::{Instant, sleep_until};

use super::{Driver, Stop};

impl Driver {
    /// Whether the run must stop.
    pub(super) fn check(&self) -> Result<(), Stop> {
        self.stop.clone().map_or(Ok(()), Err)
    }

    /// The first cause stands.
    pub(super) fn halt(&mut self, stop: Stop) {
        self.stop.get_or_insert(stop);
    }

    pub(super) async fn step(&mut self) {
        let limits =
            [self.spending.deadline, self.idle_deadline()].into_iter().flatten().filter(|_| self.stop.is_none());
        let waits = [self.cli.as_ref().and_then(|cli| cli.deadline()), self.gate.deadline(), self.interrupt_ends];
        let deadline = limits.chain(waits.into_iter().flatten()).min();
        let mut progress = self.journal.progress();
        let io = async {
            match &mut self.cli {
                Some(cli) if !cli.is_gone() => cli.advance().await,
                _ => pending().await,
            }
        };
        tokio::select! {
            biased;
            Some(envelope) = self.controls.recv() => self.obey(envelope),
            () = io => {}
            () = sleep_until(deadline.unwrap_or_else(Instant::now)), if deadline.is_some() => {}
            () = async { drop(progress.wait_for(|progress| progress.failure.is_some()).await) }, if self.stop.is_none() => {}
        }
        self.apply_actions().await;
        self.keep_time().await;
        self.digest().await;
    }

    /// Acts on all that the dialect has said, and hands the events to the store.
    pub(super) async fn digest(&mut self) {
        self.apply_actions().await;
        if let (Some(model), Some(rehearsed)) = (&self.scripted_model, &mut self.journal.carry.rehearsed) {
            rehearsed.position = model.server.ledger().position;
        }
        self.journal.flush().await;
        if let Some(error) = self.journal.failure() {
            self.halt(Stop::Failed(error));
        }
        if let Some(error) = self.journal.overflow() {
            self.halt(Stop::Failed(error));
            self.cli.iter_mut().for_each(|cli| cli.kill());
        }
    }

    async fn apply_actions(&mut self) {
        // An action can make the dialect say more.
        while let Some(actions) = self.cli.as_mut().map(|cli| cli.output.take()).filter(|actions| !actions.is_empty()) {
            for action in actions {
                let (Some(cli), Some(place)) = (&mut self.cli, &self.place) else { return };
                if let Some(action) = cli.perform(action, &**place).await {
                    self.apply(action);
                }
            }
        }
    }

    fn apply(&mut self, action: Action) {
        match action {
            Action::Event(EventBody::Usage(usage)) => self.spend(usage),
            Action::Event(event @ EventBody::ToolCallFinished { .. }) => {
                self.journal.record(event);
                self.expect_model_call();
            }
            Action::Event(event) => self.journal.record(event),
            Action::CallsAgain => self.expect_model_call(),
            Action::NewReply => {
                self.journal.end_text();
                self.journal.tally.reply_is_over = true;
            }
            Action::ModelCall => self.count_model_call(),
            Action::Unsettled(tokens) => self.count_unsettled(tokens),
            Action::Learn(fact) => self.learn(fact),
            Action::Ask(question) => self.consider(question),
            Action::Withdraw(id) => self.withdraw(|question| question.id == id, "The CLI withdrew the question."),
            Action::TurnBegan => {
                self.in_turn = true;
                self.cli.iter_mut().for_each(|cli| cli.give_time());
            }
            Action::TurnEnded(end) => {
                (self.in_turn, self.interrupt_ends) = (false, None);
                self.withdraw(|_| true, "The turn ended first.");
                self.cli.iter_mut().for_each(|cli| cli.limit_time());
                if self.turn_end.as_ref().is_none_or(|earlier| earlier.error.is_none()) {
                    self.turn_end = Some(end);
                }
            }
            _ => {}
        }
    }

    fn learn(&mut self, fact: Fact) {
        if let Fact::Model(model) = &fact
            && !self.job.permits_served_model(model)
        {
            self.halt(Stop::failed(
                ErrorKind::Model,
                format!("`{model}` served the run, and is not in `allowed_models`"),
            ));
        }
        if crate::tally::learn(&mut self.journal.tally.result, fact) {
            self.journal.edit();
        }
    }

    async fn keep_time(&mut self) {
        let now = Instant::now();
        let has_passed = |deadline: Option<Instant>| deadline.is_some_and(|deadline| deadline <= now);
        if has_passed(self.spending.deadline) && (self.in_turn || !self.is_ending) {
            self.run_out_of_time();
        }
        self.spending.deadline.take_if(|deadline| *deadline <= now);
        if has_passed(self.idle_deadline()) && self.stop.is_none() {
            let limit = humantime::format_duration(self.idle_limit());
            if self.in_turn {
                self.halt(Stop::failed(
                    ErrorKind::Idle,
                    format!("the CLI was silent for {limit}, which is the idle limit"),
                ));
            } else {
                self.journal.note(format!(
                    "No message came for {limit}, which is the idle limit, so the conversation is closed."
                ));
                self.stays_open = false;
            }
        }
        self.deny_overdue(now);
        let (Some(cli), Some(place)) = (&mut self.cli, &self.place) else { return };
        if self.interrupt_ends.take_if(|end| *end <= now).is_some() {
            cli.terminate().await;
        }
        if let Err(error) = cli.settle(&**place).await {
            self.journal.note(format!("Not everything that the run started could be ended: {error}"));
        }
        if cli.is_gone() {
            let exit_code = cli.exit.map(|exit| exit.code());
            if self.journal.result().exit_code != exit_code {
                self.journal.edit().exit_code = exit_code;
            }
            self.withdraw(|_| true, "The CLI ended first.");
        }
    }

    pub(super) fn run_out_of_time(&mut self) {
        let limit = humantime::format_duration(Duration::from_secs(self.job.request.budget.wall_clock.unwrap_or(0)));
        self.halt(Stop::failed(ErrorKind::Timeout, format!("the time limit of {limit} passed")));
    }

    pub(super) fn idle_limit(&self) -> Duration {
        Duration::from_secs(self.job.request.idle_timeout.unwrap_or(limits::IDLE_SECONDS))
    }

    /// Waiting for a person's approval is not idleness.
    fn idle_deadline(&self) -> Option<Instant> {
        let is_waiting = self.in_turn || (self.stays_open && self.inbox.is_empty() && !self.is_ending);
        let heard =
            self.cli.as_ref().filter(|_| self.in_turn).map_or(self.idle_from, |cli| cli.last_heard.max(self.idle_from));
        (is_waiting && self.gate.deadline().is_none()).then(|| heard + self.idle_limit())
    }
}
