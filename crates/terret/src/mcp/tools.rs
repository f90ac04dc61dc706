//! The MCP tools. A client reaches only the runs that it started, and nothing here answers an approval.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use rmcp::{
    Peer, RoleServer, ServerHandler,
    handler::server::wrapper::Parameters,
    model::{ProgressNotificationParam, RequestMetaObject},
    tool, tool_handler, tool_router,
};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;
use terret_protocol::{EventBody, Refusal, Request, RunId, limits};
use terret_vendors::Capability;

use super::{Grant, Lineage, grant::Task};
use crate::{Error, Harness, Result, Run, lock};

/// Clients give up on a tool after about a minute.
const WAIT_SECONDS: u64 = 50;

/// One client's view of a harness.
#[derive(Clone)]
pub struct Tools(Arc<State>);

struct State {
    harness: Harness,
    grant: Mutex<Grant>,
    /// Set when the client is itself a run.
    lineage: Option<Lineage>,
    /// Each run, and the last of its events that was told as progress.
    started: Mutex<HashMap<RunId, u64>>,
    latest: Mutex<Option<RunId>>,
    /// The money that each child run may spend.
    allowances: Mutex<HashMap<RunId, u64>>,
    /// Held while a run starts. False once the client has gone.
    is_open: tokio::sync::Mutex<bool>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Named {
    run_id: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Wait {
    /// The default is the run that you started last.
    run_id: Option<String>,
    /// How long to wait. The default is 50.
    seconds: Option<u64>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct FollowUp {
    run_id: String,
    prompt: String,
}

/// An error is a result too, so that the model can read it and put it right.
type Reply = std::result::Result<String, String>;

fn reply(outcome: Result<serde_json::Value>) -> Reply {
    outcome.map(|value| value.to_string()).map_err(|error| error.to_string())
}

#[tool_router]
impl Tools {
    #[tool(description = "Lists the coding agents that are installed and can be given a task.")]
    async fn list_vendors(&self) -> Reply {
        let harness = &self.0.harness;
        let describe = |name: &str| {
            let definition =
                harness.catalog().get(name).ok().filter(|definition| harness.program(definition).is_some())?;
            let has_access_levels = definition.abilities().contains(&Capability::Access);
            Some(json!({"vendor": name, "title": definition.title, "has_access_levels": has_access_levels}))
        };
        reply(Ok(harness.catalog().names().into_iter().filter_map(describe).collect()))
    }

    #[tool(description = "Starts another coding agent on a task, and returns its run_id at once. Then call wait_run.")]
    async fn start_run(&self, Parameters(task): Parameters<Task>) -> Reply {
        let request = self.grant().request(self.0.harness.catalog(), task);
        reply(async { self.start(request?).await }.await)
    }

    #[tool(
        description = "Waits for a run, and returns its answer. If its status is not yet finished, call this again."
    )]
    async fn wait_run(
        &self,
        Parameters(wait): Parameters<Wait>,
        meta: RequestMetaObject,
        client: Peer<RoleServer>,
    ) -> Reply {
        let limit = Duration::from_secs(wait.seconds.unwrap_or(WAIT_SECONDS).min(limits::MCP_WAIT_SECONDS));
        let waiting = async {
            let run = self.own(wait.run_id.as_deref()).await?;
            tokio::time::timeout(limit, self.tell_progress(&run, &meta, &client)).await.unwrap_or(Ok(()))?;
            outcome(&run)
        };
        reply(waiting.await)
    }

    #[tool(
        description = "Gives a run's agent a further message. Returns the run_id to wait for, which may be a new one."
    )]
    async fn follow_up(&self, Parameters(FollowUp { run_id, prompt }): Parameters<FollowUp>) -> Reply {
        let following = async {
            let run = self.own(Some(&run_id)).await?;
            match run.send(&prompt).await {
                Err(Error::Conflict(_)) if run.summary()?.vendor_session_id.is_some() => run.finished().await?,
                Err(Error::Conflict(why)) => {
                    return Err(Error::Conflict(format!(
                        "{why}, and its CLI named no conversation to resume: start a new run"
                    )));
                }
                sent => return sent.map(|_| json!({"run_id": run.id()})),
            }
            let (earlier, grant) = (run.request()?, self.grant());
            let (resume, budget) = (Some(run.id().0.clone()), earlier.budget.within(&grant.budget));
            let workdir = grant.workdir(Some(earlier.workdir))?;
            self.start(Request {
                resume,
                prompt,
                budget,
                workdir,
                schema: earlier.schema,
                delegate: earlier.delegate,
                ..Request::default()
            })
            .await
        };
        reply(following.await)
    }

    #[tool(description = "Stops a run and all that it started. The changes that it has made stay.")]
    async fn cancel_run(&self, Parameters(Named { run_id }): Parameters<Named>) -> Reply {
        let cancelling = async {
            let run = self.own(Some(&run_id)).await?;
            run.cancel().await?;
            run.finished().await?;
            outcome(&run)
        };
        reply(cancelling.await)
    }
}

#[tool_handler(name = "terret", instructions = "Hands a task to another coding agent: start_run, and then wait_run.")]
impl ServerHandler for Tools {}

impl Tools {
    pub fn new(harness: Harness, grant: Grant) -> Self {
        Self::for_client(harness, grant, None)
    }

    pub(super) fn for_client(harness: Harness, grant: Grant, lineage: Option<Lineage>) -> Self {
        let (grant, is_open) = (Mutex::new(grant), tokio::sync::Mutex::new(true));
        Self(Arc::new(State {
            harness,
            grant,
            lineage,
            started: Mutex::default(),
            latest: Mutex::default(),
            allowances: Mutex::default(),
            is_open,
        }))
    }

    /// Takes no more runs, cancels those that it started, and waits for them.
    pub async fn close(&self) {
        *self.0.is_open.lock().await = false;
        let live = self.live();
        live.iter().for_each(crate::control::Link::cancel);
        for link in live {
            let _ = link.finished().await;
        }
    }

    pub(super) fn set_budget(&self, budget: terret_protocol::Budget) {
        lock(&self.0.grant).budget = budget;
    }

    fn grant(&self) -> Grant {
        lock(&self.0.grant).clone()
    }

    fn live(&self) -> Vec<crate::control::Link> {
        lock(&self.0.started).keys().filter_map(|id| self.0.harness.shared.link(id)).collect()
    }

    async fn start(&self, mut request: Request) -> Result<serde_json::Value> {
        let is_open = self.0.is_open.lock().await;
        if !*is_open {
            return Err(Error::Conflict("your own run is ending".into()));
        }
        let mut allowance = None;
        if let Some(lineage) = &self.0.lineage {
            if request.delegate && lineage.depth >= limits::DELEGATION_DEPTH {
                return Err(Refusal::new(
                    "delegate",
                    format!("tasks can be handed on only {} times", limits::DELEGATION_DEPTH),
                )
                .into());
            }
            if self.live().len() as u64 >= limits::CHILD_RUNS {
                return Err(Error::Busy(format!(
                    "{} of your runs are at work, which is the limit; wait for one",
                    limits::CHILD_RUNS
                )));
            }
            // A vendor may report its cost only at the end, so what a live child could spend is set aside.
            let mut allowances = lock(&self.0.allowances);
            allowances.retain(|id, _| self.0.harness.shared.link(id).is_some());
            let free =
                self.grant().budget.max_money_micro_usd.map(|left| left.saturating_sub(allowances.values().sum()));
            allowance = free.map(|free| (free / 2).max(1));
            request.budget.max_money_micro_usd = allowance;
            request.metadata.insert("parent_run_id".into(), json!(lineage.parent_id));
        }
        let origin = crate::harness::Origin { lineage: self.0.lineage.clone(), ..Default::default() };
        let run = self.0.harness.start_under(origin, request).await?.detach();
        lock(&self.0.started).insert(run.id().clone(), 0);
        // A grant for every directory is the server's, which many clients share.
        *lock(&self.0.latest) = self.grant().directory.map(|_| run.id().clone());
        lock(&self.0.allowances).extend(allowance.map(|money| (run.id().clone(), money)));
        Ok(json!({"run_id": run.id()}))
    }

    async fn own(&self, name: Option<&str>) -> Result<Run> {
        let id = name.map(|name| RunId(name.to_owned())).or_else(|| lock(&self.0.latest).clone());
        match id.filter(|id| lock(&self.0.started).contains_key(id)) {
            Some(id) => self.0.harness.find(&id.0).await,
            None => Err(Error::NotFound("give the run_id of a run that you started".into())),
        }
    }

    /// Returns when the run has ended.
    async fn tell_progress(&self, run: &Run, meta: &RequestMetaObject, client: &Peer<RoleServer>) -> Result<()> {
        let Some(token) = meta.get_progress_token() else { return run.finished().await };
        let mut events = run.events_after(lock(&self.0.started).get(run.id()).copied().unwrap_or(0));
        while let Some(batch) = events.next_batch().await? {
            for event in batch.events_of(&["run_started", "tool_call_started", "api_retry"]) {
                let event = event?;
                let message = match event.body {
                    EventBody::ToolCallStarted { name, .. } => format!("calling {name}"),
                    EventBody::ApiRetry { reason, .. } => format!("retrying: {reason}"),
                    _ => "started".to_owned(),
                };
                let _ = client
                    .notify_progress(
                        ProgressNotificationParam::new(token.clone(), event.seq as f64).with_message(message),
                    )
                    .await;
            }
            lock(&self.0.started).insert(run.id().clone(), batch.last_seq);
        }
        Ok(())
    }
}

/// What a model needs of a result. The tool calls would only fill its context.
fn outcome(run: &Run) -> Result<serde_json::Value> {
    let mut result = serde_json::to_value(run.summary()?)?;
    let kept =
        ["run_id", "status", "finish_reason", "error", "final_text", "structured_output", "denied_tools", "usage"];
    result.as_object_mut().into_iter().for_each(|fields| fields.retain(|key, _| kept.contains(&key.as_str())));
    Ok(result)
}
