//! A request, checked against what its vendor can do.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
    sync::Arc,
};

use terret_protocol::{Access, Approvals, Mode, Refusal, Request, RunId, Usage, limits};

use crate::{Capability, Definition, Environment, ToolPolicy, View, adapter, mcp, profile};

/// All that is known about a run before its CLI starts.
#[derive(Clone, Debug)]
pub struct Job {
    pub run_id: RunId,
    pub definition: Arc<Definition>,
    /// With its defaults filled in, and its directory absolute.
    pub request: Request,
    pub tools: ToolPolicy,
    /// What the CLI would get if its definition and adapter changed nothing.
    pub env: Environment,
    /// Where the run's generated files go.
    pub private_dir: PathBuf,
    /// Every path of a job is this machine's, and goes through this on its way to the CLI.
    pub view: View,
    /// The vendor's conversation to continue.
    pub session: Option<String>,
    /// What that conversation has used so far, for vendors that report running totals.
    pub usage_before: Usage,
    /// The conversation was begun with other instructions, or with unknown ones.
    pub instructions_changed: bool,
    /// What this run has used so far.
    pub spent: Usage,
    /// A loopback port that is free, for a CLI that reports some facts only over HTTP.
    pub spare_port: u16,
    pub(crate) new_session: String,
    /// Guards that port.
    pub(crate) password: String,
    abilities: BTreeSet<Capability>,
}

impl Job {
    pub fn new(
        run_id: RunId,
        definition: Arc<Definition>,
        mut request: Request,
        env: Environment,
        private_dir: PathBuf,
    ) -> Result<Self, Refusal> {
        let abilities = definition.abilities();
        if abilities.contains(&Capability::Access) && request.access.is_none() {
            let unrestricted = request.project.policy.auto_approve_unrestricted;
            request.access = Some(if unrestricted { adapter::unrestricted(&definition) } else { Access::Edit });
        }
        request.model = request.model.take().filter(|model| !model.trim().is_empty());
        request.model = request.model.take().or_else(|| request.project.policy.allowed_models.first().cloned());
        check_abilities(&request, &abilities)?;
        check_words(&request)?;
        profile::check(&request.project)?;
        mcp::check(&request.project)?;
        Ok(Self {
            run_id,
            tools: ToolPolicy::new(&definition, &request, &abilities)?,
            definition,
            session: request.resume_session.clone(),
            request,
            env,
            private_dir,
            view: View::default(),
            usage_before: Usage::default(),
            instructions_changed: true,
            spent: Usage::default(),
            spare_port: 0,
            new_session: uuid::Uuid::new_v4().to_string(),
            password: uuid::Uuid::new_v4().simple().to_string(),
            abilities,
        })
    }

    pub fn can(&self, capability: Capability) -> bool {
        self.abilities.contains(&capability)
    }

    pub fn vendor(&self) -> &str {
        self.request.vendor.as_str()
    }

    pub fn workdir(&self) -> &Path {
        &self.request.workdir
    }

    /// The working directory as the CLI knows it.
    pub fn workdir_inside(&self) -> PathBuf {
        self.view.inside(self.workdir())
    }

    /// A vendor's own directory: the one that `variable` names, or `default` under the home directory.
    pub(crate) fn directory(&self, variable: &str, default: &str) -> PathBuf {
        let named = self.env.get(variable).filter(|path| !path.is_empty());
        self.view.outside(&named.map_or_else(|| self.env.home().join(default), PathBuf::from))
    }

    /// For a CLI that keeps its money budget itself, in millionths of a dollar. Its cost is known too late to share
    /// the budget as it goes, so child runs get a fixed half.
    pub fn own_money_budget(&self) -> Option<u64> {
        self.request.budget.max_money_micro_usd.map(|limit| if self.request.delegate { limit / 2 } else { limit })
    }

    pub fn needs_port(&self) -> bool {
        adapter::of(&self.definition).is_some_and(|adapter| adapter.serves_http) && !self.is_interactive()
    }

    pub(crate) fn access(&self) -> Access {
        self.request.access.unwrap_or_default()
    }

    /// A person at a terminal answers the CLI's questions, and Terret does not.
    pub fn is_interactive(&self) -> bool {
        self.request.mode == Mode::Interactive
    }

    pub(crate) fn is_read_only(&self) -> bool {
        self.access() == Access::ReadOnly
    }

    /// A repository's hooks can change anything, so `read_only` keeps them out even with `trust`.
    pub(crate) fn is_trusted(&self) -> bool {
        self.request.trust == Some(true) && !self.is_read_only()
    }

    /// Whether the policy lets this model serve. A vendor may report the full name behind an alias.
    pub fn permits_served_model(&self, served: &str) -> bool {
        let allowed = &self.request.project.policy.allowed_models;
        let names = |allowed: &String| {
            let allowed = allowed.split('[').next().unwrap_or(allowed);
            let is_alias = !allowed.contains(|letter: char| letter.is_ascii_digit());
            let is_dated =
                |rest: &str| rest.len() > 8 && rest.bytes().all(|byte| byte == b'-' || byte.is_ascii_digit());
            let is_same = |rest: &str| rest.is_empty() || rest.starts_with('[') || is_dated(rest);
            served.strip_prefix(allowed).is_some_and(is_same) || (is_alias && served.contains(allowed))
        };
        allowed.is_empty() || allowed.iter().any(names)
    }

    /// Refuses a message that the CLI would cut or reject.
    pub fn check_prompt(&self, prompt: &str) -> Result<(), Refusal> {
        let too_long = |size: u64, limit: u64, unit: &str| {
            let message = format!("it has {size} {unit}, and {} takes at most {limit}", self.vendor());
            Err(Refusal::new("prompt", message).hint("put the material in a file and name that file in the prompt"))
        };
        let byte_limit = self.definition.max_prompt_bytes.unwrap_or(u64::MAX).min(limits::PROMPT_BYTES);
        if prompt.len() as u64 > byte_limit {
            return too_long(prompt.len() as u64, byte_limit, "bytes");
        }
        match self.definition.max_prompt_chars.map(|limit| (prompt.chars().count() as u64, limit)) {
            Some((characters, limit)) if characters > limit => too_long(characters, limit, "characters"),
            _ => Ok(()),
        }
    }
}

fn check_abilities(request: &Request, abilities: &BTreeSet<Capability>) -> Result<(), Refusal> {
    use Capability::*;
    let (policy, budget) = (&request.project.policy, &request.budget);
    let approves = request.project.toolsets.iter().any(|toolset| !toolset.tool_names.is_empty());
    let no_levels = "has no access levels: its command decides what it may do";
    let stays = abilities.contains(&Live);
    let needs = [
        ("access", request.access.is_some(), Access, no_levels),
        ("project.policy.auto_approve_unrestricted", policy.auto_approve_unrestricted, Access, no_levels),
        ("trust", request.trust.is_some(), Trust, "decides for itself what it loads from a repository"),
        ("allow", !request.allow.is_empty(), Allow, "cannot pre-approve tools"),
        (
            "project.toolsets.tool_names",
            approves && !abilities.contains(&AllowedTools),
            Allow,
            "cannot pre-approve tools",
        ),
        ("allowed_tools", !request.allowed_tools.is_empty(), AllowedTools, "cannot have its tools removed"),
        (
            "project.policy.allowed_tools",
            !policy.allowed_tools.is_empty(),
            AllowedTools,
            "cannot have its tools removed",
        ),
        ("approvals", request.approvals == Approvals::Ask, Ask, "cannot ask for approval"),
        ("delegate", request.delegate, Mcp, "takes no MCP servers"),
        ("fail_on_denied", request.fail_on_denied, Denials, "does not report denied tools"),
        ("project.policy.allowed_models", !policy.allowed_models.is_empty(), Model, "takes no model"),
        ("model", request.model.is_some(), Model, "takes no model"),
        ("effort", request.effort.is_some(), Effort, "takes no effort level"),
        ("resume", request.resume_session.is_some(), Resume, "cannot resume a conversation"),
        ("conversation", request.conversation && !stays, Resume, "cannot continue a conversation"),
        ("project.toolsets.mcp_servers", request.project.mcp_servers().next().is_some(), Mcp, "takes no MCP servers"),
        (
            "project.policy.max_tokens_per_call",
            policy.max_tokens_per_call.is_some(),
            MaxTokensPerCall,
            "cannot limit a reply",
        ),
        ("budget.max_tokens", budget.max_tokens.is_some(), Usage, "does not report tokens"),
        ("budget.max_turns", budget.max_turns.is_some(), Turns, "does not report its model calls"),
        ("rehearse", request.rehearse.is_some(), Rehearsal, "has no `rehearsal` table to point it at a scripted model"),
    ];
    match needs.into_iter().find(|(_, asked, needed, _)| *asked && !abilities.contains(needed)) {
        Some((field, _, needed, lack)) => Err(Refusal::new(field, format!("{} {lack}", request.vendor)).hint(format!(
            "leave it out, or use a vendor for which `terret vendors --output json` lists `{}`",
            terret_protocol::wire_name(needed)
        ))),
        None => Ok(()),
    }
}

/// These reach command lines and paths, where they must stay plain words.
fn check_words(request: &Request) -> Result<(), Refusal> {
    let allowed = &request.project.policy.allowed_models;
    let words = [
        ("model", &request.model),
        ("effort", &request.effort),
        ("resume_session", &request.resume_session),
        ("task_id", &request.task_id),
    ];
    for (field, word) in words {
        let Some(word) = word else { continue };
        let is_path = word.starts_with('/') || word.split(['/', '\\']).any(|part| part == "..");
        let leaves_folder = is_path || (field == "resume_session" && word.contains(['/', '\\']));
        if word.is_empty()
            || word.len() as u64 > limits::NAME_BYTES
            || word.starts_with('-')
            || leaves_folder
            || word.contains(char::is_control)
        {
            let shown: String = word.chars().take(80).collect();
            return Err(Refusal::new(field, format!("{shown:?} is not a plain name")).hint(format!(
                "a name has 1 to {} bytes, and looks like neither an option nor a path",
                limits::NAME_BYTES
            )));
        }
    }
    match &request.model {
        Some(model) if !allowed.is_empty() && !allowed.contains(model) => {
            Err(Refusal::new("model", format!("`{model}` is not in the profile's `allowed_models`"))
                .hint(format!("use one of: {}", allowed.join(", "))))
        }
        _ => Ok(()),
    }
}

/// Safe as a folder's name, a key in a CLI's settings and part of a tool's name.
pub(crate) fn is_identifier(name: &str) -> bool {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || byte == b'-' || byte == b'_';
    (1..=limits::IDENTIFIER_BYTES).contains(&(name.len() as u64))
        && !name.starts_with('-')
        && name.bytes().all(is_plain)
}
