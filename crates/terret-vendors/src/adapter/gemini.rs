//! Gemini CLI. A private home would hide the user's sign-in, so skills are inlined and servers go over the protocol.

use std::{fs, path::Path};

use serde_json::{Value, json};
use terret_protocol::{Access, Refusal, ToolKind};

use super::option;
use crate::{Job, Launch, profile, repository, tools::ToolRef};

const SYSTEM_POLICIES: [&str; 2] = ["/etc/gemini-cli/policies", "/Library/Application Support/GeminiCli/policies"];

pub(super) fn prepare(job: &Job, instructions: &str, launch: &mut Launch) -> Result<Vec<String>, Refusal> {
    if job.is_interactive() && crate::mcp::servers(job).next().is_some() {
        return Err(Refusal::new(
            "project.toolsets.mcp_servers",
            "Gemini CLI's terminal interface takes none for one session",
        )
        .hint("write them into the repository with `terret project gemini`, and use `trust`"));
    }
    let mode = match job.access() {
        Access::ReadOnly => "default",
        Access::Full if job.is_interactive() => "yolo",
        _ => "auto_edit",
    };
    let mut arguments = vec![option("--approval-mode", mode)];
    // With `false` and `--skip-trust`, settings load as for an untrusted folder, even one trusted before, and
    // instructions as for a trusted one.
    launch.env.set("GEMINI_CLI_TRUST_WORKSPACE", job.is_trusted().to_string());
    if job.view.is_contained() {
        // It would look for a Docker engine of its own.
        launch.env.set("GEMINI_SANDBOX", "false");
    }
    if !job.is_trusted() {
        arguments.push("--skip-trust".into());
        launch.notes.extend(repository::left_out_note(
            job,
            &repository::find(job, &[".gemini/settings.json", ".gemini/policies"]),
        ));
    }
    let mut unread = repository::instruction_files(job, &["GEMINI.md", "AGENTS.md"]);
    unread.retain(|file| !file.ends_with("GEMINI.md"));
    let context = profile::paragraphs([repository::instructions(job, &unread)?, instructions.to_owned()]);
    if !context.is_empty() {
        launch.file("context/GEMINI.md", context);
        arguments.push(option("--include-directories", launch.path("context")));
        // Otherwise the terminal interface asks whether to trust Terret's own folder.
        if job.is_interactive() {
            let trusted = launch.file("trusted.json", json!({launch.path("context"): "TRUST_FOLDER"}));
            launch.env.set("GEMINI_CLI_TRUSTED_FOLDERS_PATH", trusted);
        }
    }
    if job.tools.is_restricted() && !job.tools.approved().contains(&ToolRef::Kind(ToolKind::Mcp)) {
        // An empty list would allow them all.
        arguments.extend(named_servers(job).chain(["none"]).map(|server| option("--allowed-mcp-server-names", server)));
    }
    let rules = if job.is_interactive() { terminal_rules(job) } else { rules(job) };
    if !rules.is_empty() {
        let has_files =
            |dir: &&&str| fs::read_dir(job.view.outside(Path::new(dir))).is_ok_and(|mut files| files.next().is_some());
        if let Some(dir) =
            SYSTEM_POLICIES.iter().find(has_files).filter(|_| job.is_read_only() || job.tools.is_restricted())
        {
            return Err(Refusal::new("access", format!("Gemini CLI ignores Terret's policy while {dir} holds one"))
                .hint("use another vendor for read_only or `allowed_tools`"));
        }
        let policy =
            toml::to_string(&json!({"rule": rules})).map_err(|error| Refusal::new("allow", error.to_string()))?;
        arguments.push(option("--admin-policy", launch.file("policy.toml", policy)));
    }
    Ok(arguments)
}

/// A call of a denied tool leaves no trace in the stream, so what must be reported is asked about and then denied.
fn rules(job: &Job) -> Vec<Value> {
    let tools = &job.tools;
    let rule = |tool: &str, decision: &str, priority: u32| json!({"toolName": tool, "decision": decision, "priority": priority});
    let for_server = |server: &str, tool: &str, decision: &str, priority: u32| json!({"mcpName": server, "toolName": tool, "decision": decision, "priority": priority});
    let mut rules = Vec::new();
    if tools.is_restricted() {
        // Rules about a server decide what is offered, but never match a call, which a rule that denied `*` would.
        rules.push(rule("*", "ask_user", 100));
        let remaining = tools.remaining();
        rules.extend(
            tools.known().filter(|(name, _)| !remaining.contains(name)).map(|(name, _)| rule(name, "deny", 150)),
        );
        // They never leave the working directory.
        let is_confined =
            |name: &&&str| matches!(tools.kind_of(name), ToolKind::Read | ToolKind::Search | ToolKind::Edit);
        rules.extend(remaining.iter().filter(is_confined).map(|name| rule(name, "allow", 150)));
        for server in named_servers(job) {
            let Some(kept) = tools.remaining_of(server) else { continue };
            rules.push(for_server(server, "*", "deny", 150));
            rules.extend(kept.into_iter().map(|tool| for_server(server, tool, "ask_user", 200)));
        }
        return rules;
    }
    let needs_asking = |(name, kind): &(&str, ToolKind)| match kind {
        ToolKind::Edit | ToolKind::Shell | ToolKind::Agent => job.is_read_only() && !tools.approves(name),
        // `auto_edit` would fetch any page unasked.
        _ => *name == "web_fetch" && !tools.approves(name),
    };
    rules.extend(tools.known().filter(needs_asking).map(|(name, _)| rule(name, "ask_user", 100)));
    if job.is_read_only() && !tools.approved().contains(&ToolRef::Kind(ToolKind::Mcp)) {
        rules.push(for_server("*", "*", "ask_user", 100));
    }
    rules
}

/// Nobody answers for the request here, so what it settles is said in rules.
fn terminal_rules(job: &Job) -> Vec<Value> {
    let tools = &job.tools;
    let settled = tools.known().filter_map(|(name, _)| match tools.withheld(name) {
        Some(_) => Some(json!({"toolName": name, "decision": "deny", "priority": 300})),
        None if job.access() == Access::Full => None,
        None => tools
            .approves(name)
            .then(|| json!({"toolName": name, "decision": "allow", "priority": 300, "allowRedirection": true})),
    });
    rules(job).into_iter().chain(settled).collect()
}

fn named_servers(job: &Job) -> impl Iterator<Item = &str> {
    job.tools.approved().iter().filter_map(|entry| match entry {
        ToolRef::Mcp { server, .. } => Some(server.as_str()),
        _ => None,
    })
}
