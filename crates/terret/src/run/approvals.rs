//! Terret as the vendor's permission host. Every question gets an answer, so nothing ever hangs on one.

use std::{collections::HashSet, time::Duration};

use terret_protocol::{Answer, Approvals, Decision, EventBody, Timestamp, limits};
use terret_vendors::{Verdict, dialect::Question};
use tokio::time::Instant;

use super::Driver;
use crate::control::Rejection;

const NOBODY_TO_ASK: &str = "It needs approval, and this run has nobody to ask.";

#[derive(Default)]
pub(super) struct Gate {
    /// In the order of asking, and so of their deadlines.
    open: Vec<Open>,
    asked: u64,
    allowed_for_run: HashSet<String>,
}

struct Open {
    id: String,
    question: Question,
    deadline: Instant,
}

impl Gate {
    pub fn deadline(&self) -> Option<Instant> {
        self.open.first().map(|open| open.deadline)
    }
}

impl Driver {
    pub(super) fn consider(&mut self, question: Question) {
        let answer = match self.job.tools.verdict(&question.name, question.kind) {
            _ if self.stop.is_some() || self.interrupt_ends.is_some() => Answer::deny("The turn is being stopped."),
            Verdict::Allow => Answer::allow(),
            Verdict::Deny(reason) => Answer::deny(reason),
            Verdict::Open if self.gate.allowed_for_run.contains(&question.name) => Answer::allow(),
            Verdict::Open if self.job.request.approvals == Approvals::Ask => return self.ask(question),
            Verdict::Open => Answer::deny(NOBODY_TO_ASK),
        };
        self.tell_cli(&question, &answer);
    }

    fn ask(&mut self, question: Question) {
        let wait = Duration::from_secs(self.job.request.approval_timeout.unwrap_or(limits::APPROVAL_SECONDS));
        self.gate.asked += 1;
        let id = self.gate.asked.to_string();
        self.journal.record(EventBody::ApprovalRequested {
            approval_id: id.clone(),
            tool_call_id: question.tool_call_id.clone(),
            name: question.name.clone(),
            tool_kind: question.kind,
            input: question.input.clone(),
            deadline: Timestamp::now() + wait,
        });
        self.gate.open.push(Open { id, question, deadline: Instant::now() + wait });
    }

    pub(super) fn take_answer(&mut self, id: Option<String>, answer: Answer) -> Result<(), Rejection> {
        let open = &self.gate.open;
        let chosen = match (&id, open.len()) {
            (Some(id), _) => open
                .iter()
                .find(|open| open.id == *id)
                .ok_or_else(|| Rejection::NotFound(format!("no question `{id}` is open")))?,
            (None, 0) => return Err(Rejection::NotFound("the run has no open question".into())),
            (None, 1) => &open[0],
            (None, _) => {
                let listed: Vec<String> =
                    open.iter().map(|open| format!("{} ({})", open.id, open.question.name)).collect();
                return Err(Rejection::Conflict(format!(
                    "several questions are open, so name one: {}",
                    listed.join(", ")
                )));
            }
        };
        let (id, tool) = (chosen.id.clone(), chosen.question.name.clone());
        let covers_tool = answer.decision == Decision::AllowForRun;
        self.resolve(|open| open.id == id || (covers_tool && open.question.name == tool), &answer, true);
        self.gate.allowed_for_run.extend(covers_tool.then_some(tool));
        Ok(())
    }

    pub(super) fn deny_overdue(&mut self, now: Instant) {
        if self.gate.deadline().is_some_and(|deadline| deadline <= now) {
            self.resolve(|open| open.deadline <= now, &Answer::deny("Nobody answered in time."), true);
        }
    }

    pub(super) fn deny_all(&mut self, reason: &str) {
        self.resolve(|_| true, &Answer::deny(reason), true);
    }

    /// Closes questions that the CLI no longer waits on.
    pub(super) fn withdraw(&mut self, which: impl Fn(&Question) -> bool, reason: &str) {
        self.resolve(|open| which(&open.question), &Answer::deny(reason), false);
    }

    fn resolve(&mut self, which: impl Fn(&Open) -> bool, answer: &Answer, cli_waits: bool) {
        let resolved: Vec<Open> = self.gate.open.extract_if(.., |open| which(open)).collect();
        for Open { id, question, .. } in resolved {
            self.idle_from = Instant::now();
            let (decision, reason) = (answer.decision, answer.reason.clone());
            self.journal.record(EventBody::ApprovalResolved { approval_id: id, decision, reason });
            if cli_waits {
                self.tell_cli(&question, answer);
            }
        }
    }

    fn tell_cli(&mut self, question: &Question, answer: &Answer) {
        if let Some(cli) = &mut self.cli {
            cli.dialect.answer(question, answer, &mut cli.output);
        }
    }
}
