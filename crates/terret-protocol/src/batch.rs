use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Budget, Request, RunError, RunId, Usage};

/// Many tasks under one budget.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct BatchRequest {
    pub tasks: Vec<Request>,
    /// A batch that is started again under its name repeats no task that has finished.
    #[serde(default)]
    pub name: Option<String>,
    /// Tasks at once. The default is 4.
    #[serde(default)]
    pub concurrency: Option<u32>,
    /// For all the tasks together. It takes no `max_turns`.
    #[serde(default)]
    pub budget: Budget,
}

/// One task for several agents, each in a worktree of its own.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Comparison {
    /// Each is `VENDOR` or `VENDOR/MODEL`.
    pub contenders: Vec<String>,
    /// The task, without a vendor.
    pub request: Request,
    /// Tries for each contender. The default is 1.
    #[serde(default)]
    pub repeat: Option<u32>,
    /// Runs at once. The default is all of them.
    #[serde(default)]
    pub concurrency: Option<u32>,
}

/// How far a batch or comparison has come.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct BatchState {
    pub finished: bool,
    /// Each task's latest run, in the order of the tasks. Null if it has none.
    pub runs: Vec<Option<RunId>>,
    pub completed: u64,
    /// Tasks that ended in any other way.
    pub failed: u64,
    /// Of every try, those of earlier starts under the same name too.
    pub usage: Usage,
    /// Why no further task is started.
    pub stopped: Option<RunError>,
    pub cancelled: bool,
}
