//! How a run ended, and what to do next.

use std::{collections::BTreeSet, time::Duration};

use console::Style;
use terret::{
    Access, DeniedTool, ErrorKind, FinishReason, Request, RunResult, Timestamp, ToolKind,
    vendors::{Capability, Definition},
    wire_name,
};

use super::{cost, count, duration, one_line, printable};

pub fn state(result: &RunResult) -> String {
    match result.finish_reason {
        Some(FinishReason::ProcessError | FinishReason::StreamError) => "failed".into(),
        Some(reason) => wire_name(reason).replace('_', " "),
        None if !result.pending_approvals.is_empty() => "needs approval".into(),
        None => wire_name(result.status),
    }
}

pub fn colour(result: &RunResult) -> Style {
    match result.finish_reason {
        Some(FinishReason::Completed) => Style::new().green(),
        Some(FinishReason::ProcessError | FinishReason::StreamError) => Style::new().red(),
        _ => Style::new().yellow(),
    }
}

pub fn elapsed(result: &RunResult) -> Duration {
    result.ended_at.unwrap_or_else(Timestamp::now).duration_since(result.started_at).unsigned_abs()
}

/// The cost, for a table.
pub fn paid(result: &RunResult) -> String {
    if result.rehearsed { "rehearsed".into() } else { cost(&result.usage).unwrap_or("-".into()) }
}

pub fn size(changes: &terret::Changes) -> String {
    format!("{}, +{} -{}", super::plural(changes.files.len(), "file"), changes.lines_added, changes.lines_removed)
}

pub fn headline(result: &RunResult) -> String {
    let tokens = result.usage.total_tokens();
    let parts = [
        Some(format!("{} in {}", state(result), duration(elapsed(result)))),
        result.verification.as_ref().filter(|verification| verification.passed).map(|_| "verified".into()),
        (tokens > 0).then(|| format!("{} tokens", count(tokens))),
        if result.rehearsed { Some("scripted model, no cost".into()) } else { cost(&result.usage) },
        result.paid_by.as_ref().filter(|_| !result.rehearsed).map(|payer| format!("paid by {}", one_line(payer, 60))),
        Some(format!("run {}", result.run_id.short())),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join(" · ")
}

/// The failure and the denials, each with its way out, and how to go on.
pub fn advice(result: &RunResult, request: &Request, definition: Option<&Definition>) -> Vec<String> {
    let (run, mut lines) = (result.run_id.short(), Vec::new());
    if let Some(error) = &result.error {
        lines.push(format!("error ({}): {}", wire_name(error.kind), printable(&error.message)));
        let hint = match error.kind {
            ErrorKind::Auth if !result.rehearsed => definition.and_then(|definition| definition.login.clone()),
            ErrorKind::Billing => Some("check the account's credit or quota".into()),
            ErrorKind::RateLimit => Some("wait, and then resume or run again".into()),
            ErrorKind::Timeout => Some("raise --timeout".into()),
            ErrorKind::Idle => Some("raise --idle-timeout".into()),
            ErrorKind::Budget => Some("a resumed run has a budget of its own".into()),
            ErrorKind::Resume => Some("start a new run, without --resume".into()),
            ErrorKind::Store => Some("free some disk space; with 20 MB free, `terret prune` can free more".into()),
            ErrorKind::Crashed | ErrorKind::BadOutput => Some(format!("`terret logs {run}` shows what the CLI said")),
            _ => None,
        };
        lines.extend(hint.map(|hint| format!("hint: {}", printable(&hint))));
    }
    let denials: BTreeSet<String> = result.denied_tools.iter().map(|tool| denial(tool, request)).collect();
    lines.extend(denials);
    lines.extend(result.changes.iter().map(|changes| match changes {
        _ if changes.files.is_empty() => "changes: none".into(),
        _ if changes.applied => format!("changes: {}, applied", size(changes)),
        _ => format!("changes: {} (terret diff {run}, terret apply {run})", size(changes)),
    }));
    let can_resume = definition.is_some_and(|definition| definition.abilities().contains(&Capability::Resume));
    let is_lost = result.error.as_ref().is_some_and(|error| error.kind == ErrorKind::Resume);
    if can_resume && !is_lost && result.vendor_session_id.is_some() && result.finish_reason.is_some() {
        lines.push(format!("resume: terret run {} --resume {run} \"...\"", result.vendor));
    }
    lines
}

fn denial(tool: &DeniedTool, request: &Request) -> String {
    let is_restricted = !request.allowed_tools.is_empty() || !request.project.policy.allowed_tools.is_empty();
    let name = one_line(&tool.name, 80);
    let word =
        if matches!(tool.tool_kind, ToolKind::Mcp | ToolKind::Other) { name.as_str() } else { tool.tool_kind.name() };
    let is_approved = request.access == Some(Access::Full)
        || request.allow.iter().chain(&request.allowed_tools).any(|entry| entry == word || *entry == name);
    let flag = match (request.access, tool.tool_kind) {
        (Some(Access::ReadOnly), ToolKind::Edit) => "--access edit".into(),
        (Some(Access::ReadOnly), ToolKind::Shell) => "--access edit --allow shell".into(),
        _ if is_restricted && !is_approved => format!("add {word} to --allowed-tools"),
        _ if is_approved => return format!("denied: {name}: {}", one_line(&tool.reason, 200)),
        _ => format!("--allow {word}"),
    };
    format!("denied: {name} (to allow it: {flag})")
}
