//! A run as one step of an atomr pipeline.

use std::{sync::Arc, time::Duration};

use atomr_agents_callable::{FnCallable, Pipeline};
use atomr_agents_core::{AgentError, CallCtx, IterationBudget, MoneyBudget, TimeBudget, TokenBudget, Value};
use serde_json::json;
use terret::{Config, Harness};

fn context(seconds: u64) -> CallCtx {
    CallCtx {
        agent_id: None,
        tokens: TokenBudget::new(100_000),
        time: TimeBudget::new(Duration::from_secs(seconds)),
        money: MoneyBudget::from_usd(1.0),
        iterations: IterationBudget::new(10),
        trace: Vec::new(),
        extensions: Default::default(),
    }
}

#[tokio::test]
async fn a_run_is_one_step_of_a_pipeline() {
    let home = tempfile::tempdir().unwrap();
    let config = Config::parse("[vendors.shell]\nargv = ['sh']\nstdin = '{prompt}'").unwrap();
    let harness =
        Harness::builder().home(home.path()).config(config).environment([("PATH", "/usr/bin:/bin")]).open().unwrap();

    let ask =
        FnCallable::new(|task: Value, _| async move { Ok(json!({"vendor": "shell", "workdir": ".", "prompt": task})) });
    let read = FnCallable::new(|result: Value, _| async move { Ok(result["final_text"].clone()) });
    let pipeline = Pipeline::from(Arc::new(ask)).then(Arc::new(harness)).then(Arc::new(read)).build();

    assert_eq!(pipeline.call(json!("echo done"), context(60)).await.unwrap(), "done");
    let failure = pipeline.call(json!("echo it broke >&2; exit 1"), context(60)).await.unwrap_err();
    assert!(failure.to_string().contains("it broke"));
    assert!(matches!(pipeline.call(json!("sleep 600"), context(1)).await, Err(AgentError::BudgetExceeded(_))));
}
