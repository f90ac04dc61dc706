//! One task of a batch. Each try is stored under a key, so the store itself says what a killed batch had done.

use std::time::Duration;

use terret_protocol::{Budget, ErrorKind, EventBody, FinishReason, Request, RunError, RunResult, Usage, limits};
use terret_vendors::dialect::classify;

use super::Progress;
use crate::{Result, Run, harness::Origin, lock, store::Stored};

fn key_of_try(task: u128, number: usize) -> String {
    format!("{task:032x}{number:08x}")
}

impl Progress {
    fn tries(&self, task: u128) -> Result<Vec<Stored>> {
        let store = &self.harness.shared.store;
        (0..)
            .map_while(|number| store.started_under(&key_of_try(task, number)).transpose())
            .map(|found| Ok(found?.0))
            .collect()
    }

    /// Counts what earlier starts of the batch spent on the task.
    pub(super) fn recall(&self, task: u128) -> Result<()> {
        self.tries(task)?.into_iter().filter(|run| run.owner.is_none()).for_each(|run| self.spend(run.result.usage));
        Ok(())
    }

    /// A task may not spend more than the batch has left. That also refuses a vendor that could not keep the budget.
    pub(super) fn bounded(&self, task: Request) -> Request {
        let (tokens, money) = self.left();
        let left = Budget {
            max_tokens: tokens.map(|left| left.max(1)),
            max_money_micro_usd: money.map(|left| left.max(1)),
            ..Budget::default()
        };
        Request { budget: task.budget.within(&left), ..task }
    }

    fn left(&self) -> (Option<u64>, Option<u64>) {
        let usage = self.state.borrow().usage;
        let micro_usd = (usage.cost_usd.unwrap_or(0.0) * 1e6).round() as u64;
        let less = |limit: Option<u64>, used: u64| limit.map(|limit| limit.saturating_sub(used));
        (less(self.budget.max_tokens, usage.total_tokens()), less(self.budget.max_money_micro_usd, micro_usd))
    }

    fn spend(&self, usage: Usage) {
        self.state.send_modify(|state| state.usage += usage);
    }

    fn enforce_budget(&self) {
        if let (Some(0), _) | (_, Some(0)) = self.left() {
            self.stop(RunError::new(ErrorKind::Budget, "the batch's budget is used up"), true);
        }
    }

    /// Returns whether the task completed, or `None` if the batch stopped before it had a run.
    pub(super) async fn finish_task(&self, index: usize, task: Request, key: u128) -> Result<Option<bool>> {
        let mut tries = self.tries(key)?;
        let (mut number, mut retries, mut outcome) = (tries.len(), 0, None);
        let note = |run: &Run| self.state.send_modify(|state| state.runs[index] = Some(run.id().clone()));
        if let Some(earlier) = tries.pop() {
            // Another process may be running the same batch.
            let (was_live, run) = (earlier.owner.is_some(), self.harness.reach(earlier));
            let mut halted = self.halted.subscribe();
            tokio::select! {
                biased;
                finished = run.finished() => finished?,
                _ = async { drop(halted.wait_for(|halted| *halted).await) } => return Ok(None),
            }
            let result = run.summary()?;
            was_live.then(|| self.spend(result.usage));
            if is_final(&result, || run.request().is_ok_and(|stored| had_own_budget(&stored, &task))) {
                note(&run);
                return Ok(Some(result.completed()));
            }
        }
        while retries <= limits::RATE_LIMIT_RETRIES && self.await_turn(task.vendor.as_str()).await {
            let once = key_of_try(key, number);
            let batch = Some((self.id.clone(), self.state.borrow().runs.len() as u32));
            let origin = Origin { once: Some(once.clone()), lineage: None, batch };
            let run = match self.harness.start_under(origin, self.bounded(task.clone())).await {
                Ok(handle) => handle.detach(),
                Err(error) => self.harness.reach(self.harness.shared.store.started_under(&once)?.ok_or(error)?.0),
            };
            note(&run);
            self.follow(&run, task.vendor.as_str()).await?;
            let result = run.summary()?;
            outcome = Some(result.completed());
            match result.error {
                Some(error) if error.kind == ErrorKind::RateLimit => {
                    self.back_off(task.vendor.as_str(), Duration::ZERO)
                }
                Some(error) if matches!(error.kind, ErrorKind::Auth | ErrorKind::Billing | ErrorKind::Store) => {
                    self.stop(error, false);
                    break;
                }
                _ => break,
            }
            (number, retries) = (number + 1, retries + 1);
        }
        Ok(outcome)
    }

    /// Waits out a rate limit. False if no task may start any more.
    async fn await_turn(&self, vendor: &str) -> bool {
        let mut state = self.state.subscribe();
        loop {
            self.enforce_budget();
            if self.state.borrow().stopped.is_some() || *self.halted.borrow() {
                return false;
            }
            let pause = lock(&self.pauses).get(vendor).map(|(until, _)| *until);
            let Some(until) = pause.filter(|until| *until > tokio::time::Instant::now()) else { return true };
            let _ = tokio::time::timeout_at(until, state.changed()).await;
        }
    }

    async fn follow(&self, run: &Run, vendor: &str) -> Result<()> {
        let (mut events, mut halted, mut was_cancelled) = (run.events(), self.halted.subscribe(), false);
        loop {
            let batch = tokio::select! {
                batch = events.next_batch() => batch?,
                () = async { drop(halted.wait_for(|halted| *halted).await) }, if !was_cancelled => {
                    was_cancelled = true;
                    run.cancel().await?;
                    continue;
                }
            };
            let Some(batch) = batch else { return Ok(()) };
            for event in batch.events_of(&["usage", "api_retry"]) {
                match event?.body {
                    EventBody::Usage(usage) => {
                        self.spend(usage);
                        self.enforce_budget();
                    }
                    EventBody::ApiRetry { reason, delay_ms, .. }
                        if classify(None, &reason) == Some(ErrorKind::RateLimit) =>
                    {
                        self.back_off(vendor, Duration::from_millis(delay_ms));
                    }
                    _ => {}
                }
            }
        }
    }
}

/// Whether the outcome is the task's own, and not that of something around it which may have passed.
fn is_final(result: &RunResult, had_own_budget: impl FnOnce() -> bool) -> bool {
    use ErrorKind::*;
    match result.error.as_ref().map(|error| error.kind) {
        Some(Auth | Billing | RateLimit | Store | Interrupted | Spawn) => false,
        Some(Budget) => had_own_budget(),
        _ => result.finish_reason != Some(FinishReason::Cancelled),
    }
}

fn had_own_budget(stored: &Request, task: &Request) -> bool {
    Budget { wall_clock: task.budget.wall_clock, ..stored.budget } == task.budget
}
