//! The course of a run: one message after another, each with its turn.

use terret_isolation::Exit;
use terret_protocol::{ErrorKind, EventBody, RunError};
use terret_vendors::{
    Capability,
    dialect::{TurnEnd, classify},
};
use tokio::time::Instant;

use super::{Driver, Stop, schema};

/// Lines of stderr that are quoted in a failure.
const QUOTED_LINES: usize = 12;

impl Driver {
    pub(super) async fn converse(&mut self) -> Result<(), Stop> {
        if self.inbox.is_empty() && self.job.can(Capability::Live) {
            // The CLI's start-up is paid while the first message is still being written.
            self.launch("").await?;
        }
        let (mut turn, mut last) = (0, Ok(()));
        while let Some(message) = self.next_message().await? {
            turn += 1;
            last = self.answer(turn, message).await;
            let leaves_cli_usable = |stop: &Stop| match stop {
                Stop::Cancelled => true,
                Stop::Failed(RunError { kind, .. }) => {
                    use ErrorKind::*;
                    matches!(kind, Auth | Billing | RateLimit | Model | Denied | BadOutput | Verify)
                }
            };
            match &last {
                Err(stop) if self.stop.is_some() || !leaves_cli_usable(stop) => return last,
                Err(Stop::Cancelled) if self.job.request.conversation => last = Ok(()),
                _ => {}
            }
        }
        self.is_ending = true;
        last?;
        self.hear_out().await
    }

    async fn next_message(&mut self) -> Result<Option<String>, Stop> {
        self.idle_from = Instant::now();
        while self.inbox.is_empty() && self.stays_open {
            self.step().await;
            self.check()?;
            if let Some(error) = self.turn_end.take().and_then(|end| end.error) {
                return Err(Stop::Failed(error));
            }
            // A CLI that dies later can be started again in the same conversation. One that never worked cannot.
            if self.messages_accepted == 0 && self.cli.as_ref().is_some_and(|cli| cli.is_gone()) {
                return Err(Stop::Failed(self.explain_exit()));
            }
        }
        Ok(self.inbox.pop_front())
    }

    /// Gives one message its turn, with all the tries that the request allows. An interrupt is `Cancelled`.
    async fn answer(&mut self, turn: u64, message: String) -> Result<(), Stop> {
        let before = self.journal.result().usage;
        self.was_interrupted = false;
        let outcome = self.attempt_until_verified(&message).await;
        if self.stop.is_some() {
            // Its last words say what the turn cost.
            self.is_ending = true;
            self.end_all().await;
        }
        self.journal.end_text();
        self.journal.tally.unfinished_tools().into_iter().for_each(|event| self.journal.record(event));
        let result = self.journal.result();
        let has_several = self.job.request.conversation || self.messages_accepted > 1;
        self.journal.record(EventBody::TurnFinished {
            turn,
            usage: result.usage.since(&before),
            text: has_several.then(|| result.final_text.clone()),
            interrupted: matches!(outcome, Err(Stop::Cancelled)),
            error: if let Err(Stop::Failed(error)) = &outcome { Some(error.clone()) } else { None },
        });
        self.journal.flush().await;
        outcome
    }

    async fn attempt_until_verified(&mut self, task: &str) -> Result<(), Stop> {
        let mut complaint = None;
        for attempts in 1.. {
            self.attempt(task, complaint).await?;
            complaint = self.verify(attempts).await?;
            if complaint.is_none() {
                break;
            }
        }
        Ok(())
    }

    /// A turn, and one repair turn if its answer misses the schema.
    async fn attempt(&mut self, task: &str, complaint: Option<String>) -> Result<(), Stop> {
        let message = complaint.map(|complaint| self.with_reminder(task, &complaint));
        self.take_turn(message.as_deref().unwrap_or(task)).await?;
        let Some(faults) = self.schema_faults() else { return Ok(()) };
        self.journal.note(format!("The answer does not satisfy the schema, so one repair turn follows: {faults}"));
        let complaint =
            format!("Your answer does not satisfy the required JSON Schema: {faults}\nAnswer again, correctly.");
        self.take_turn(&self.with_reminder(task, &complaint)).await?;
        let fail = |faults| {
            Err(Stop::failed(ErrorKind::BadOutput, format!("the answer does not satisfy the schema: {faults}")))
        };
        self.schema_faults().map_or(Ok(()), fail)
    }

    /// A CLI that starts anew is told its task and its last answer again.
    fn with_reminder(&self, task: &str, complaint: &str) -> String {
        let can_resume = self.job.can(Capability::Resume) && self.journal.result().vendor_session_id.is_some();
        if can_resume || self.cli.as_ref().is_some_and(|cli| cli.takes_messages()) {
            return complaint.to_owned();
        }
        format!("{task}\n\nYou answered:\n{}\n\n{complaint}", self.journal.result().final_text)
    }

    async fn take_turn(&mut self, message: &str) -> Result<(), Stop> {
        self.check_room_for_a_call()?;
        if !self.cli.as_ref().is_some_and(|cli| cli.takes_messages()) {
            self.end_cli().await;
            self.check()?;
            self.turn_end = None;
            self.launch(message).await?;
        }
        let result = self.journal.edit();
        (result.final_text, result.structured_output) = (String::new(), None);
        (self.in_turn, self.idle_from) = (true, Instant::now());
        if let Some(cli) = self.cli.as_mut().filter(|cli| cli.dialect.is_two_way()) {
            let message = cli.launch.message(&self.job, message);
            cli.dialect.send(&message, &mut cli.output);
            self.digest().await;
        }
        while self.turn_end.is_none() && self.cli_is_alive() {
            self.step().await;
            self.check()?;
        }
        self.in_turn = false;
        if !self.cli.as_ref().is_some_and(|cli| cli.dialect.is_two_way()) {
            // Its exit status can still overrule its last event.
            self.end_cli().await;
            self.check()?;
        }
        let failed_at_exit = self.cli.as_ref().is_some_and(|cli| {
            !cli.dialect.is_two_way() && !cli.was_stopped && cli.exit.is_some_and(|exit| exit.code() != 0)
        });
        // A dialect reads an exit as the CLI's own failure.
        let was_cut_off =
            self.cli.as_ref().is_some_and(|cli| cli.loss.is_some() || cli.exit == Some(Exit::OutOfMemory));
        match self.turn_end.take().filter(|_| !was_cut_off) {
            Some(end) if end.error.is_some() || !failed_at_exit => self.accept(end),
            _ if self.was_interrupted => Err(Stop::Cancelled),
            _ => Err(Stop::Failed(self.explain_exit())),
        }
    }

    fn accept(&mut self, TurnEnd { text, mut structured, error, interrupted }: TurnEnd) -> Result<(), Stop> {
        self.journal.end_text();
        let mask = self.journal.mask.clone();
        let result = self.journal.edit();
        if let Some(mut text) = text {
            mask.text(&mut text);
            result.final_text = text;
        }
        structured.iter_mut().for_each(|value| mask.value(value));
        result.structured_output = structured.or(result.structured_output.take());
        match error {
            _ if self.was_interrupted && (interrupted || error.is_some()) => Err(Stop::Cancelled),
            Some(error) if error.kind == ErrorKind::Crashed => Err(Stop::Failed(self.with_stderr(error.message))),
            Some(error) => Err(Stop::Failed(error)),
            None if interrupted => {
                Err(Stop::failed(ErrorKind::Crashed, "something outside Terret interrupted the CLI"))
            }
            None => Ok(()),
        }
    }

    /// Lets the CLI exit. It may first take a further turn of its own, whose reply is then the last.
    async fn hear_out(&mut self) -> Result<(), Stop> {
        self.cli.iter_mut().for_each(|cli| cli.close());
        self.digest().await;
        while self.cli_is_alive() {
            self.step().await;
            self.check()?;
        }
        match self.turn_end.take() {
            Some(end) if self.validator.is_none() || end.error.is_some() => self.accept(end),
            _ => Ok(()),
        }
    }

    /// Asks, signals, kills and sweeps, as far as is needed.
    pub(super) async fn end_cli(&mut self) {
        if self.in_turn {
            self.interrupt();
            self.digest().await;
            while self.in_turn && self.cli.as_ref().is_some_and(|cli| cli.is_running()) {
                self.step().await;
            }
        }
        self.cli.iter_mut().for_each(|cli| cli.close());
        self.digest().await;
        while self.cli_is_alive() {
            self.step().await;
        }
        (self.in_turn, self.interrupt_ends) = (false, None);
    }

    fn cli_is_alive(&self) -> bool {
        self.cli.as_ref().is_some_and(|cli| !cli.is_gone())
    }

    fn schema_faults(&mut self) -> Option<String> {
        let validator = self.validator.as_ref()?;
        schema::check(validator, self.journal.edit()).err()
    }

    /// The CLI has gone without finishing its turn.
    fn explain_exit(&self) -> RunError {
        let Some((cli, exit)) = self.cli.as_ref().and_then(|cli| Some((cli, cli.exit?))) else {
            return RunError::new(ErrorKind::Crashed, "the CLI has gone");
        };
        if let Some(loss) = &cli.loss {
            return RunError::new(ErrorKind::Isolation, loss);
        }
        if exit == Exit::OutOfMemory {
            return RunError::new(
                ErrorKind::OutOfMemory,
                format!("{} {exit}; raise `memory_mib` (--memory)", self.job.vendor()),
            );
        }
        let how = match (cli.has_printed, exit.code()) {
            _ if cli.was_stopped => "closed its output without finishing its turn".to_owned(),
            (false, _) => format!("{exit} and printed nothing"),
            (true, 0) => format!("{exit} without finishing its turn"),
            (true, _) => exit.to_string(),
        };
        self.with_stderr(format!("{} {how}", self.job.vendor()))
    }

    fn with_stderr(&self, message: String) -> RunError {
        let tail = self.cli.as_ref().map(|cli| cli.stderr.last_lines(QUOTED_LINES)).unwrap_or_default();
        let is_silent = self.cli.as_ref().is_some_and(|cli| !cli.has_printed);
        let names_session = self.job.session.as_ref().is_some_and(|session| is_silent && tail.contains(session));
        let kind = if names_session { ErrorKind::Resume } else { classify(None, &tail).unwrap_or(ErrorKind::Crashed) };
        RunError::new(kind, if tail.is_empty() { message } else { format!("{message}:\n{tail}") })
    }
}
