//! Codex. All but its skills travel in the app-server's own messages.

use serde_json::{Map, Value, json};
use terret_protocol::{Access, Refusal, ToolKind, limits};

use crate::{Job, Launch, mcp, profile, repository};

const SKILLS: &str = "skills";

pub(super) fn prepare(job: &Job, _instructions: &str, launch: &mut Launch) -> Result<Vec<String>, Refusal> {
    if !job.is_trusted() {
        launch.notes.extend(repository::left_out_note(job, &own_settings(job)));
    }
    if job.is_interactive() {
        return super::codex_terminal::prepare(job, launch);
    }
    launch.skills(job, SKILLS)?;
    launch.takes_schema = job.request.schema.as_ref().and_then(super::schema::for_codex).is_some();
    Ok(Vec::new())
}

pub(crate) fn home(job: &Job) -> std::path::PathBuf {
    job.directory("CODEX_HOME", ".codex")
}

/// Its sandbox cannot start in a container. There it is set to ask about every command and patch.
pub(crate) fn asks_for_all(job: &Job) -> bool {
    job.view.is_contained() && (job.access() != Access::Full || !job.tools.keeps("apply_patch", ToolKind::Edit))
}

fn own_settings(job: &Job) -> Vec<std::path::PathBuf> {
    repository::find(job, &[".codex/config.toml", ".codex/hooks.json", ".codex/rules"])
}

/// How to open the run's thread.
pub(crate) struct Thread {
    pub instructions: String,
    pub skills_root: Option<String>,
    pub schema: Option<Value>,
    /// `None` leaves the repository's standing as the user has it.
    pub trust_level: Option<&'static str>,
}

impl Thread {
    pub fn new(job: &Job) -> Result<Self, Refusal> {
        if job.definition.adapter.is_none() {
            return Ok(Self { instructions: String::new(), skills_root: None, schema: None, trust_level: None });
        }
        let mut instructions = profile::instructions(job)?;
        let mut trust_level = job.is_trusted().then_some("trusted");
        if (!job.is_trusted() && !own_settings(job).is_empty()) || (job.is_interactive() && asks_for_all(job)) {
            // The user may have trusted it before. Saying otherwise also makes Codex skip its instructions.
            trust_level = Some("untrusted");
            let files = repository::instruction_files(job, &["AGENTS.override.md", "AGENTS.md"]);
            instructions = profile::paragraphs([instructions, repository::instructions(job, &files)?]);
        }
        let skills_root = job.view.inside(&job.private_dir.join(SKILLS)).to_string_lossy().into_owned();
        Ok(Self {
            instructions,
            skills_root: profile::has_skills(&job.request.project).then_some(skills_root),
            schema: job.request.schema.as_ref().and_then(super::schema::for_codex),
            trust_level,
        })
    }

    /// No `cwd` is sent: with one, Codex saves the project as trusted in the user's configuration.
    pub fn params(&self, job: &Job, user: &Value) -> Value {
        if job.definition.adapter.is_none() {
            return json!({"model": job.request.model});
        }
        let sandbox = match job.access() {
            _ if job.view.is_contained() => "danger-full-access",
            _ if !job.tools.keeps("apply_patch", ToolKind::Edit) => "read-only",
            Access::ReadOnly => "read-only",
            Access::Edit => "workspace-write",
            Access::Full => "danger-full-access",
        };
        // Under any other policy, what the sandbox stops leaves no trace in the stream.
        let asks = ["sandbox_approval", "rules", "skill_approval", "request_permissions", "mcp_elicitations"];
        let asks: Map<String, Value> = asks.into_iter().map(|kind| (kind.to_owned(), json!(true))).collect();
        let users_own = user["developer_instructions"].as_str().unwrap_or_default().to_owned();
        let instructions =
            (!self.instructions.is_empty()).then(|| profile::paragraphs([users_own, self.instructions.clone()]));
        json!({
            "model": job.request.model,
            "sandbox": sandbox,
            "approvalPolicy": if asks_for_all(job) { json!("untrusted") } else { json!({"granular": asks}) },
            "approvalsReviewer": "user",
            "developerInstructions": instructions,
            "config": self.config(job, user),
        })
    }

    fn config(&self, job: &Job, user: &Value) -> Value {
        let keeps = |name: &str| job.tools.keeps(name, job.tools.kind_of(name));
        let mut config = json!({"project_doc_max_bytes": limits::PROMPT_BYTES, "mcp_servers": servers(job, user)});
        let switched_off = [
            ("unbounded_connection_retries", true),
            ("omit_skill_descriptions", self.skills_root.is_some()),
            ("hooks", job.is_read_only()),
            ("apps", job.is_read_only() || job.tools.is_restricted()),
            ("plugins", job.is_read_only() || job.tools.is_restricted()),
            ("shell_tool", !keeps("shell")),
            ("view_image", !keeps("view_image")),
            ("multi_agent", !keeps("spawn_agent")),
        ];
        for (feature, _) in switched_off.into_iter().filter(|(_, off)| *off) {
            config[format!("features.{feature}")] = json!(false);
        }
        if !keeps("web_search") {
            config["web_search"] = json!("disabled");
        }
        if let Some(level) = self.trust_level {
            let standing = |dir: &std::path::Path| {
                (job.view.inside(dir).to_string_lossy().into_owned(), json!({"trust_level": level}))
            };
            config["projects"] = repository::directories(job).into_iter().map(standing).collect();
        }
        // Commands would otherwise inherit the provider's key.
        let policy = &user["shell_environment_policy"];
        let keys = job
            .definition
            .key_names()
            .iter()
            .filter(|key| job.env.get(key).is_some() && !job.request.env.contains_key(*key));
        let hidden: Vec<Value> = keys.map(|key| json!(key)).collect();
        if !hidden.is_empty() && policy["filters"].is_null() {
            let users_own = policy["exclude"].as_array().cloned().unwrap_or_default();
            config["shell_environment_policy.exclude"] = json!([users_own, hidden].concat());
        }
        config
    }
}

/// The profile's servers, and limits on the user's own.
fn servers(job: &Job, user: &Value) -> Map<String, Value> {
    let mut servers = mcp::table(job, mcp::codex_entry);
    for name in user["mcp_servers"].as_object().into_iter().flat_map(Map::keys) {
        let is_unwanted = (job.is_read_only() || job.tools.is_restricted()) && !job.tools.names_server(name);
        if is_unwanted && !servers.contains_key(name) {
            servers.insert(name.clone(), json!({"enabled": false}));
        } else if job.tools.remaining_of(name).is_some() {
            servers.entry(name).or_insert(json!({}));
        }
    }
    for (name, server) in &mut servers {
        if let Some(tools) = job.tools.remaining_of(name) {
            server["enabled_tools"] = json!(tools);
        }
    }
    servers
}
