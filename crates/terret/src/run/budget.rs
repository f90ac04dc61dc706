//! Counts what a run spends, and stops it at its limits.

use std::time::Duration;

use terret_protocol::{Budget, ErrorKind, EventBody, Usage};
use terret_vendors::Capability;
use tokio::time::Instant;

use super::{Driver, Stop};

#[derive(Default)]
pub(super) struct Spending {
    pub deadline: Option<Instant>,
    model_calls: u64,
    unsettled_tokens: u64,
    by_children: Usage,
}

impl Spending {
    pub fn start_clock(&mut self, seconds: Option<u64>) {
        self.deadline = seconds.map(|seconds| Instant::now() + Duration::from_secs(seconds));
    }
}

impl Driver {
    pub(super) fn spend(&mut self, mut usage: Usage) {
        if usage.cost_usd.is_none() && !self.cli.as_ref().is_some_and(|cli| cli.dialect.reports_cost_late()) {
            usage.cost_usd = self.estimate(&usage);
            usage.cost_estimated = usage.cost_usd.is_some();
            if usage.cost_usd.is_none() && self.job.request.budget.max_money_micro_usd.is_some() {
                let model = self.journal.result().model.as_deref().unwrap_or("the model");
                let message =
                    format!("the money budget cannot be kept: `{model}` has no price; add one under [prices]");
                self.halt(Stop::failed(ErrorKind::Budget, message));
            }
        }
        self.journal.record(EventBody::Usage(usage));
        self.lineage.iter().for_each(|lineage| lineage.parent.charge(usage));
        self.enforce_budget();
    }

    pub(super) fn charge(&mut self, usage: Usage) {
        self.spending.by_children += usage;
        self.lineage.iter().for_each(|lineage| lineage.parent.charge(usage));
        self.enforce_budget();
    }

    /// Tells the run's MCP server what is left for a new child. A budget is never 0, and 1 allows no call.
    pub(super) fn share_budget(&self) {
        let Some(delegation) = &self.delegation else { return };
        let (budget, (tokens, dollars)) = (&self.job.request.budget, self.spent());
        let left = |limit: Option<u64>, used: u64| limit.map(|limit| limit.saturating_sub(used).max(1));
        delegation.set_budget(Budget {
            wall_clock: self.spending.deadline.map(|deadline| deadline.duration_since(Instant::now()).as_secs().max(1)),
            max_tokens: left(budget.max_tokens, tokens),
            max_money_micro_usd: match self.job.own_money_budget().filter(|_| self.job.can(Capability::MoneyBudget)) {
                Some(own) => {
                    left(budget.max_money_micro_usd, own + micro(self.spending.by_children.cost_usd.unwrap_or(0.0)))
                }
                None => left(budget.max_money_micro_usd, micro(dollars)),
            },
            max_turns: left(budget.max_turns, self.spending.model_calls),
        });
    }

    /// Tokens and dollars, with those of child runs.
    fn spent(&self) -> (u64, f64) {
        let mut usage = Usage { input_tokens: self.spending.unsettled_tokens, ..Usage::default() };
        usage.cost_usd = self.estimate(&usage);
        usage += self.journal.result().usage;
        usage += self.spending.by_children;
        (usage.total_tokens(), usage.cost_usd.unwrap_or(0.0))
    }

    pub(super) fn count_model_call(&mut self) {
        self.spending.model_calls += 1;
        self.enforce_budget();
    }

    /// The model is about to be called with a tool's result, so a run that has had its turns stops now.
    pub(super) fn expect_model_call(&mut self) {
        // A vendor that keeps budgets itself also has tools that end a turn.
        let is_ours = !self.job.can(Capability::MoneyBudget) && !self.journal.tally.has_open_tools();
        if is_ours && self.job.request.budget.max_turns.is_some_and(|limit| self.spending.model_calls >= limit) {
            let _ = self.check_room_for_a_call();
        }
    }

    pub(super) fn count_unsettled(&mut self, tokens: u64) {
        self.spending.unsettled_tokens = tokens;
        self.enforce_budget();
    }

    /// A turn is not begun on a budget that is used up.
    pub(super) fn check_room_for_a_call(&mut self) -> Result<(), Stop> {
        self.overrun(1).into_iter().for_each(|message| self.halt(Stop::failed(ErrorKind::Budget, message)));
        self.check()
    }

    fn enforce_budget(&mut self) {
        self.share_budget();
        self.overrun(0).into_iter().for_each(|message| self.halt(Stop::failed(ErrorKind::Budget, message)));
    }

    fn estimate(&self, usage: &Usage) -> Option<f64> {
        let models = self.journal.result().model.iter().chain(&self.job.request.model);
        models.into_iter().find_map(|model| self.shared.prices.get(model)).map(|price| price.of(usage))
    }

    /// Which limit would be passed with `more` of what it counts.
    fn overrun(&self, more: u64) -> Option<String> {
        let (budget, (tokens, dollars)) = (&self.job.request.budget, self.spent());
        let passed = |used: u64, limit: Option<u64>| limit.filter(|limit| used.saturating_add(more) > *limit);
        let of_tokens = passed(tokens, budget.max_tokens)
            .map(|limit| format!("{tokens} tokens were used, and the budget is {limit}"));
        let of_money = passed(micro(dollars), budget.max_money_micro_usd)
            .map(|limit| format!("${dollars:.6} was spent, and the budget is ${:.6}", limit as f64 / 1e6));
        let of_turns = passed(self.spending.model_calls, budget.max_turns)
            .map(|limit| format!("the budget of {limit} turns is used up"));
        of_tokens.or(of_money).or(of_turns)
    }
}

fn micro(dollars: f64) -> u64 {
    (dollars * 1e6).round() as u64
}
