//! OpenCode. Its whole configuration for a run travels in one variable.

use serde_json::{Map, Value, json};
use terret_protocol::{Access, Refusal, ToolKind, document};

use super::option;
use crate::{Job, Launch, profile, repository, tools::ToolRef};

/// A repository can undo a top-level permission list, but not that of an agent which it does not know of.
pub(crate) const AGENT: &str = "terret";
const CONFIG: &str = "OPENCODE_CONFIG_CONTENT";

pub(super) fn prepare(job: &Job, instructions: &str, launch: &mut Launch) -> Result<Vec<String>, Refusal> {
    let request = &job.request;
    let inherited = job.env.get(CONFIG).map(document::from_json::<Map<String, Value>>).transpose();
    let mut config = Value::Object(inherited.map_err(|refusal| refusal.within(CONFIG))?.unwrap_or_default());
    let mut files = config["instructions"].as_array().cloned().unwrap_or_default();
    if !job.is_trusted() {
        let found = repository::find(job, &["opencode.json", "opencode.jsonc", ".opencode"]);
        launch.notes.extend(repository::left_out_note(job, &found));
        launch.env.set("OPENCODE_DISABLE_PROJECT_CONFIG", "1");
        files.extend(
            repository::instruction_files(job, &["AGENTS.md", "CLAUDE.md"])
                .iter()
                .map(|file| json!(job.view.inside(file))),
        );
    }
    if !instructions.is_empty() {
        files.push(json!(launch.file("instructions.md", instructions)));
    }
    let permission = permissions(job);
    let own = json!({
        "instructions": files,
        // Sub-agents take the top-level list.
        "permission": permission,
        "agent": {AGENT: {"mode": "primary", "permission": permission}},
        "default_agent": AGENT,
        "experimental": {"continue_loop_on_deny": true},
    });
    document::overlay(&mut config, own);
    if profile::has_skills(&request.project) {
        document::overlay(&mut config, json!({"skills": {"paths": [launch.skills(job, "skills")?]}}));
    }
    if let Some(model) = &request.model {
        config["model"] = json!(model);
    }
    if !request.project.policy.allowed_models.is_empty() {
        config["small_model"] = json!(request.model);
    }
    if let Some(tokens) = request.project.policy.max_tokens_per_call {
        launch.env.set("OPENCODE_EXPERIMENTAL_OUTPUT_TOKEN_MAX", tokens.to_string());
    }
    if job.is_interactive() {
        // There is no protocol to carry them. Secrets stay in the variables that they came in.
        for server in crate::mcp::servers(job) {
            config["mcp"][&server.name] = crate::project::opencode_server(server)?;
        }
        launch.env.set(CONFIG, config.to_string());
        return Ok(vec![option("--agent", AGENT)]);
    }
    launch.env.set(CONFIG, config.to_string());
    // Without a password its HTTP server would take commands from every user of the machine.
    launch.env.set("OPENCODE_SERVER_USERNAME", "opencode");
    launch.env.set("OPENCODE_SERVER_PASSWORD", &job.password);
    Ok(vec![option("--hostname", "127.0.0.1"), option("--port", job.spare_port)])
}

/// The last rule that matches wins. An approved tool gets no rule, so that the user's own denials hold.
fn permissions(job: &Job) -> Map<String, Value> {
    let tools = &job.tools;
    let mut rules = Map::new();
    let mut set = |pattern: &str, action: &str| rules.insert(pattern.to_owned(), json!(action));
    let key = |name: &'_ str, kind| if kind == ToolKind::Edit { "edit".to_owned() } else { name.to_owned() };
    if tools.is_restricted() {
        set("*", "deny");
        for entry in tools.approved() {
            match entry {
                ToolRef::Kind(ToolKind::Mcp) => set("*_*", "ask"),
                ToolRef::Mcp { server, tool } => set(&tools.mcp_name(server, tool.as_deref().unwrap_or("*")), "ask"),
                _ => None,
            };
        }
        let skill = profile::has_skills(&job.request.project).then_some("skill");
        for name in tools.remaining().into_iter().chain(skill).chain(["invalid"]) {
            set(&key(name, tools.kind_of(name)), "allow");
        }
        set("external_directory", "ask");
    } else if job.access() != Access::Full {
        // MCP tools are named `SERVER_TOOL`. The questions about outside directories match too.
        set("*_*", "ask");
        for (name, kind) in tools.known().filter(|(name, _)| !tools.approves(name)) {
            match kind {
                ToolKind::Edit | ToolKind::Shell | ToolKind::Agent if job.is_read_only() => {
                    set(&key(name, kind), "deny")
                }
                ToolKind::Shell | ToolKind::Web => set(name, "ask"),
                _ => None,
            };
        }
    }
    if !job.is_interactive() {
        // Nobody can answer it.
        set("question", "deny");
    } else if job.access() == Access::Full {
        set("external_directory", "allow");
    }
    for entry in tools.approved().iter().filter(|_| job.is_interactive()) {
        match entry {
            ToolRef::Mcp { server, tool } => {
                drop(set(&tools.mcp_name(server, tool.as_deref().unwrap_or("*")), "allow"))
            }
            ToolRef::Kind(ToolKind::Mcp) => {
                crate::mcp::servers(job).for_each(|server| drop(set(&tools.mcp_name(&server.name, "*"), "allow")))
            }
            _ => {}
        }
    }
    rules
}
