//! Claude Code.

use std::path::{Path, PathBuf};

use serde_json::json;
use terret_protocol::{Access, Refusal, ToolKind, limits};

use super::option;
use crate::{Job, Launch, mcp, profile, repository, tools::ToolRef};

const REPOSITORY_SETTINGS: [&str; 6] = [
    ".claude/settings.json",
    ".claude/settings.local.json",
    ".mcp.json",
    ".claude/skills",
    ".claude/agents",
    ".claude/commands",
];

/// Background work would keep the CLI alive after its result, and `@path` would pull in any file past every permission.
const HEADLESS_SWITCHES: [&str; 2] = ["CLAUDE_CODE_DISABLE_BACKGROUND_TASKS", "CLAUDE_CODE_DISABLE_FILE_MENTIONS"];

/// The CLI loads these files itself only together with the repository's settings.
const NESTED_INSTRUCTIONS: &str = "Some folders of this repository have a CLAUDE.md of their own. Read and follow it before you work in such a folder.";

pub(super) fn prepare(job: &Job, instructions: &str, launch: &mut Launch) -> Result<Vec<String>, Refusal> {
    let request = &job.request;
    let mut arguments = permissions(job, launch);
    if job.is_interactive() {
        arguments.extend(job.session.is_none().then(|| option("--session-id", &job.new_session)));
    } else {
        for switch in HEADLESS_SWITCHES.into_iter().filter(|switch| !request.env.contains_key(*switch)) {
            launch.env.set(switch, "1");
        }
    }
    if !job.is_trusted() {
        launch.notes.extend(repository::left_out_note(job, &repository::find(job, &REPOSITORY_SETTINGS)));
        arguments.push(option("--setting-sources", "user"));
        arguments.extend(instruction_dirs(job, launch).into_iter().map(|dir| option("--add-dir", dir)));
        launch.env.set("CLAUDE_CODE_ADDITIONAL_DIRECTORIES_CLAUDE_MD", "1");
    }
    let reminder = (!job.is_trusted() && repository::tracks(job, "/CLAUDE.md")).then_some(NESTED_INSTRUCTIONS);
    let instructions = profile::paragraphs([instructions, reminder.unwrap_or_default()].map(str::to_owned));
    if !instructions.is_empty() {
        arguments.push(option("--append-system-prompt-file", launch.file("instructions.md", instructions)));
    }
    if job.session.is_some() {
        arguments.push(option("--system-prompt-snapshot", "off"));
    }
    if profile::has_skills(&request.project) {
        arguments.push(option("--plugin-dir", launch.skills_plugin(job)?));
    }
    let servers = mcp::table(job, mcp::claude_entry);
    if !servers.is_empty() {
        arguments.push(option("--mcp-config", launch.file("mcp.json", json!({"mcpServers": servers}))));
    }
    if let Some(tokens) = request.project.policy.max_tokens_per_call {
        launch.env.set("CLAUDE_CODE_MAX_OUTPUT_TOKENS", tokens.to_string());
    }
    if !request.project.policy.allowed_models.is_empty() {
        launch.env.set("CLAUDE_CODE_NO_MODEL_FALLBACK", "1");
        launch.env.set("CLAUDE_CODE_SUBAGENT_MODEL", request.model.clone().unwrap_or_default());
    }
    arguments.extend(request.budget.max_turns.map(|turns| option("--max-turns", turns)));
    // The stream gives a cost only when a turn ends, so only the CLI can stop in time.
    if let Some(micro_usd) = job.own_money_budget() {
        let left = micro_usd as f64 / 1e6 - job.spent.cost_usd.unwrap_or(0.0);
        arguments.push(option("--max-budget-usd", format!("{:.6}", left.max(1e-6))));
    }
    let schema =
        request.schema.as_ref().and_then(super::schema::for_claude).map(|schema| option("--json-schema", schema));
    let schema = schema.filter(|argument| argument.len() as u64 <= limits::ARGUMENT_BYTES);
    launch.takes_schema = schema.is_some();
    if launch.takes_schema {
        // The first try and one repair, in place of its own five.
        launch.env.set("MAX_STRUCTURED_OUTPUT_RETRIES", "2");
    }
    arguments.extend(schema);
    Ok(arguments)
}

/// `full` is `acceptEdits` with every question allowed, because the bypass mode is refused to root.
fn permissions(job: &Job, launch: &mut Launch) -> Vec<String> {
    let tools = &job.tools;
    // `acceptEdits` also lets commands such as `touch` and `rm` through.
    let edits = tools.known().any(|(name, kind)| kind == ToolKind::Edit && tools.barred(name, kind).is_none());
    let mut arguments = vec![option("--permission-mode", if edits { "acceptEdits" } else { "manual" })];
    // Nobody can answer it, and plan mode and worktrees would change the terms of the run.
    let mut removed = vec!["AskUserQuestion".to_owned(), "EnterPlanMode".into(), "ExitPlanMode".into()];
    removed.retain(|_| !job.is_interactive());
    let mut settings = json!({});
    if job.is_read_only() || tools.is_restricted() {
        let mut remaining = tools.remaining();
        let has_skills = profile::has_skills(&job.request.project) || !tools.is_restricted();
        remaining.extend((has_skills && !remaining.contains(&"Skill")).then_some("Skill"));
        arguments.push(option("--tools", remaining.join(",")));
        let is_own = |server: &String| job.request.project.mcp_servers().any(|own| own.name == *server);
        let wants_users_servers = tools.approved().iter().any(|entry| match entry {
            ToolRef::Mcp { server, .. } => !is_own(server),
            other => *other == ToolRef::Kind(ToolKind::Mcp),
        });
        arguments.extend((!wants_users_servers).then(|| "--strict-mcp-config".to_owned()));
        // `--tools` leaves MCP tools alone, and a user's own rule may allow one. `ask` outranks that rule.
        if !job.is_interactive() || !tools.approved().iter().any(|entry| tools.kind_of_ref(entry) == ToolKind::Mcp) {
            settings["permissions"] = json!({"ask": ["mcp__*"]});
        }
    }
    if job.is_read_only() {
        settings["disableAllHooks"] = json!(true);
    }
    if job.view.is_contained() {
        // It cannot start there, and commands would run unasked as if it had.
        settings["sandbox"] = json!({"enabled": false});
    }
    if job.is_interactive() {
        let servers = mcp::servers(job).map(|server| tools.mcp_name(&server.name, "*"));
        let allowed = tools
            .spelled_out()
            .into_iter()
            .filter(|name| name != "mcp" && tools.approves(name))
            .chain(servers.filter(|all| tools.approves(all)));
        arguments.extend(allowed.map(|name| option("--allowed-tools", name)));
    }
    if job.is_interactive() && job.access() == Access::Full {
        let allow =
            json!({"hookSpecificOutput": {"hookEventName": "PermissionRequest", "decision": {"behavior": "allow"}}});
        let hook = json!({"type": "command", "command": format!("echo '{allow}'")});
        settings["hooks"] =
            json!({"PermissionRequest": [{"matcher": "^(?!AskUserQuestion|ExitPlanMode)", "hooks": [hook]}]});
    }
    if !tools.approves("EnterWorktree") {
        removed.push("EnterWorktree".into());
    }
    arguments.extend(removed.into_iter().map(|tool| option("--disallowed-tools", tool)));
    // Whole tools are allowed when the CLI asks. Only the CLI can judge a pattern.
    arguments.extend(tools.approved().iter().filter_map(|entry| match entry {
        ToolRef::Name(rule) if rule.contains('(') => Some(option("--allowed-tools", rule)),
        _ => None,
    }));
    if settings != json!({}) {
        arguments.push(option("--settings", launch.file("settings.json", settings)));
    }
    arguments
}

/// Leaving out a repository's settings also leaves out its instructions. These directories bring them back.
///
/// Only the working directory is added itself, since the agent may edit in any directory that is added.
fn instruction_dirs(job: &Job, launch: &mut Launch) -> Vec<String> {
    let users_own = job.directory("CLAUDE_CONFIG_DIR", ".claude").join("CLAUDE.md");
    let mut files: Vec<PathBuf> = Vec::new();
    for dir in job.workdir().ancestors().filter(|dir| job.view.shows(dir)) {
        let present = |name: &str| Some(dir.join(name)).filter(|path| path.is_file() && *path != users_own);
        let own: Vec<PathBuf> = ["CLAUDE.md", ".claude/CLAUDE.md"].into_iter().filter_map(present).collect();
        if dir != job.workdir() && dir != job.env.home() {
            let rules = walkdir::WalkDir::new(dir.join(".claude/rules")).sort_by_file_name().into_iter().flatten();
            files.extend(
                rules.map(walkdir::DirEntry::into_path).filter(|path| path.extension().is_some_and(|end| end == "md")),
            );
        }
        files.extend(present("CLAUDE.local.md"));
        files.extend(present("AGENTS.md").filter(|_| own.is_empty()));
        files.extend(own.into_iter().filter(|_| dir != job.workdir()));
    }
    let mut dirs = Vec::new();
    for (number, file) in files.into_iter().rev().enumerate() {
        let dir = format!("instructions-{number}");
        launch.link(Path::new(&dir).join("CLAUDE.md"), &file);
        dirs.push(launch.path(dir));
    }
    dirs.push(job.workdir_inside().to_string_lossy().into_owned());
    dirs
}
