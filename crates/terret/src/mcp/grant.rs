//! The most that an MCP client may ask for. The client is an agent, so it sets nothing that could widen that.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};
use terret_protocol::{Access, Budget, Isolation, Refusal, Request, ToolKind, wire_name};
use terret_vendors::{Capability, Catalog};

#[derive(Clone, Debug, Default)]
pub struct Grant {
    pub access: Access,
    /// The tools that a run may have approved. `full` access includes them all.
    pub allow: Vec<String>,
    /// If not empty, the only tools that a run may have.
    pub allowed_tools: Vec<String>,
    pub allowed_models: Vec<String>,
    /// Runs work here or below. With `None` they work anywhere, and must say where.
    pub directory: Option<PathBuf>,
    pub isolation: Option<Isolation>,
    /// The most that one run may spend.
    pub budget: Budget,
    /// Every run is rehearsed with this script.
    pub rehearse: Option<PathBuf>,
}

/// A task for another agent.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Task {
    /// Which agent, from list_vendors.
    pub vendor: String,
    /// The whole task. The other agent sees nothing of your conversation.
    pub prompt: String,
    /// Where it works. The default is your own working directory.
    pub workdir: Option<PathBuf>,
    pub model: Option<String>,
    pub effort: Option<String>,
    /// read_only, edit or full. It cannot be more than you were granted.
    #[schemars(with = "Option<String>")]
    pub access: Option<Access>,
    /// Kinds of tool that it may use unasked, such as "shell". The default is those that you may use.
    pub allow: Option<Vec<String>>,
    /// A JSON Schema that its answer must satisfy.
    pub schema: Option<Map<String, Value>>,
    pub timeout_seconds: Option<u64>,
    pub max_tokens: Option<u64>,
    /// Let it hand tasks on in turn.
    #[serde(default)]
    pub delegate: bool,
}

impl Grant {
    /// What a run may hand on of its own rights. Tool names are one vendor's, so only kinds carry over.
    pub(super) fn within(parent: &Request) -> Self {
        let kinds = |tools: &[String]| -> Vec<String> {
            tools.iter().filter(|tool| ToolKind::from_name(tool).is_some()).cloned().collect()
        };
        let policy = &parent.project.policy;
        let only = if parent.allowed_tools.is_empty() { &policy.allowed_tools } else { &parent.allowed_tools };
        Self {
            // Nothing is known of what a template's command may do.
            access: parent.access.unwrap_or(Access::ReadOnly),
            allow: kinds(&parent.allow),
            allowed_tools: kinds(only).into_iter().chain(only.first().map(|_| "none".into())).collect(),
            allowed_models: policy.allowed_models.clone(),
            directory: Some(parent.workdir.clone()),
            isolation: parent.isolation.clone(),
            ..Self::default()
        }
    }

    pub(super) fn request(&self, catalog: &Catalog, task: Task) -> Result<Request, Refusal> {
        let abilities = catalog.get(&task.vendor)?.abilities();
        let granted = wire_name(self.access);
        let access = match (task.access, abilities.contains(&Capability::Access)) {
            (Some(access), _) if access > self.access => {
                return Err(Refusal::new("access", format!("it can be at most `{granted}`")));
            }
            (None, false) if self.access != Access::Full => {
                return Err(Refusal::new(
                    "vendor",
                    format!("{} has no access levels, so it cannot be held to `{granted}`", task.vendor),
                ));
            }
            (Some(Access::Full), false) => None,
            (access, has_levels) => access.or(has_levels.then_some(self.access.min(Access::Edit))),
        };
        let by_default = || {
            if access == Some(self.access) && abilities.contains(&Capability::Allow) {
                self.allow.clone()
            } else {
                Vec::new()
            }
        };
        let allow = task.allow.unwrap_or_else(by_default);
        if let Some(tool) = allow.iter().find(|tool| self.access != Access::Full && !self.allow.contains(tool)) {
            return Err(Refusal::new("allow", format!("`{tool}` was not granted to you")));
        }
        let asked = Budget { wall_clock: task.timeout_seconds, max_tokens: task.max_tokens, ..Budget::default() };
        let mut request = Request {
            model: task.model,
            effort: task.effort,
            access,
            allow,
            allowed_tools: self.allowed_tools.clone(),
            schema: task.schema.map(Value::Object),
            isolation: self.isolation.clone(),
            budget: asked.within(&self.budget),
            rehearse: self.rehearse.clone(),
            delegate: task.delegate,
            ..Request::new(&task.vendor, self.workdir(task.workdir)?, task.prompt)
        };
        request.project.policy.allowed_models.clone_from(&self.allowed_models);
        Ok(request)
    }

    /// Links are followed first, so that none leads out.
    pub(super) fn workdir(&self, asked: Option<PathBuf>) -> Result<PathBuf, Refusal> {
        let Some(root) = &self.directory else { return asked.ok_or_else(|| Refusal::new("workdir", "it is missing")) };
        let real = |path: &PathBuf| {
            path.canonicalize().map_err(|error| Refusal::new("workdir", format!("{}: {error}", path.display())))
        };
        let (root, workdir) = (real(root)?, real(&root.join(asked.unwrap_or_default()))?);
        if !workdir.starts_with(&root) {
            return Err(Refusal::new("workdir", format!("it must be inside {}", root.display())));
        }
        // Vendors guard `.git` and their own settings only from outside those folders.
        let is_hidden = |part: &std::ffi::OsStr| part.as_encoded_bytes().starts_with(b".");
        if self.access != Access::Full && workdir.iter().skip(root.iter().count()).any(is_hidden) {
            return Err(Refusal::new("workdir", "it cannot be in a hidden folder"));
        }
        Ok(workdir)
    }

    /// Refuses a grant under which no run could start.
    pub fn check(&self) -> Result<(), Refusal> {
        if let Some(tool) = self.allow.iter().find(|tool| ToolKind::from_name(tool).is_none()) {
            return Err(Refusal::new("allow", format!("`{tool}` is not a kind of tool"))
                .suggest(tool, ToolKind::ALL.map(ToolKind::name)));
        }
        self.rehearse.iter().try_for_each(|script| crate::files::read(script).map(drop))?;
        self.directory.iter().try_for_each(|_| self.workdir(None).map(drop))
    }
}
