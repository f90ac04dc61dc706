//! A run as one step of an atomr pipeline.

use atomr_agents_callable::Callable;
use atomr_agents_core::{AgentError, CallCtx, Value};
use terret_protocol::{Budget, FinishReason, Request, document, limits};
use terret_vendors::Capability;

use crate::Harness;

/// A request goes in as JSON, and its result comes out. A run that does not complete is an error, so that a
/// pipeline's retries and fallbacks see it.
#[terret_isolation::async_trait]
impl Callable for Harness {
    async fn call(&self, input: Value, context: CallCtx) -> Result<Value, AgentError> {
        let failed = |cause: &dyn std::fmt::Display| AgentError::Tool(format!("terret: {cause}"));
        let mut request: Request = document::from_value(input).map_err(|refusal| failed(&refusal))?;
        // A context always has every budget, so each applies only where the vendor reports what it counts.
        let abilities =
            self.catalog().get(request.vendor.as_str()).map(|definition| definition.abilities()).unwrap_or_default();
        let left = Budget {
            wall_clock: Some((context.time.remaining_ms / 1000).min(limits::LONGEST_SECONDS)),
            max_tokens: abilities.contains(&Capability::Usage).then_some(context.tokens.remaining.into()),
            max_money_micro_usd: abilities
                .contains(&Capability::MoneyBudget)
                .then_some(context.money.remaining_micro_usd),
            max_turns: None,
        };
        if [left.wall_clock, left.max_tokens, left.max_money_micro_usd].contains(&Some(0)) {
            return Err(AgentError::BudgetExceeded("terret"));
        }
        request.budget = request.budget.within(&left);
        let result = self.run(request).await.map_err(|error| failed(&error))?;
        match (result.finish_reason, &result.error) {
            (Some(FinishReason::Completed), _) => serde_json::to_value(result).map_err(|error| failed(&error)),
            (Some(FinishReason::BudgetExhausted), _) => Err(AgentError::BudgetExceeded("terret")),
            (_, Some(error)) => Err(failed(&format!("run {} failed: {}", result.run_id, error.message))),
            (_, None) => Err(failed(&format!("run {} was cancelled", result.run_id))),
        }
    }

    fn label(&self) -> &str {
        "terret"
    }
}
