//! The checks that hold for every vendor.

use std::path::Path;

use serde_json::Value;
use terret_protocol::{Approvals, Refusal, Request, limits};

/// Checks the request, and makes its paths absolute.
pub(super) fn normalise(request: &mut Request) -> Result<(), Refusal> {
    if request.vendor.as_str().is_empty() {
        return Err(Refusal::new("vendor", "it is missing"));
    }
    if request.setup.is_some() && !request.worktree {
        return Err(Refusal::new("setup", "it prepares a worktree, and the run has none").hint("set `worktree`"));
    }
    if request.max_attempts.is_some() && request.verify.is_none() {
        return Err(Refusal::new("max_attempts", "nothing says whether an attempt passed").hint("set `verify`"));
    }
    for (field, script) in [("setup", &request.setup), ("verify", &request.verify)] {
        let is_unusable = |script: &String| {
            script.trim().is_empty() || script.contains('\0') || script.len() as u64 > limits::ARGUMENT_BYTES / 2
        };
        if script.as_ref().is_some_and(is_unusable) {
            return Err(Refusal::new(field, "it must be a shell command of at most 64 KiB"));
        }
    }
    if request.approval_timeout.is_some() && request.approvals != Approvals::Ask {
        return Err(Refusal::new("approval_timeout", "nothing is asked").hint("set `approvals` to `ask`"));
    }
    check_numbers(request)?;
    let nested = request
        .metadata
        .values()
        .map(|value| ("metadata", value))
        .chain(request.schema.iter().map(|schema| ("schema", schema)));
    if let Some((field, _)) = nested.into_iter().find(|(_, value)| is_deeper_than(value, limits::NESTING)) {
        return Err(Refusal::new(field, format!("it is nested more than {} levels deep", limits::NESTING)));
    }
    request.workdir = directory("workdir", &request.workdir)?;
    for dir in &mut request.project.skill_dirs {
        *dir = directory("project.skill_dirs", dir)?;
    }
    Ok(())
}

pub(super) fn validator(request: &Request) -> Result<Option<jsonschema::Validator>, Refusal> {
    let compiled = request.schema.as_ref().map(jsonschema::validator_for).transpose();
    compiled.map_err(|error| Refusal::new("schema", format!("it is not a usable JSON Schema: {error}")))
}

fn directory(field: &str, path: &Path) -> Result<std::path::PathBuf, Refusal> {
    let refuse = |fault: &dyn std::fmt::Display| Refusal::new(field, format!("{}: {fault}", path.display()));
    match path.canonicalize() {
        _ if path.as_os_str().is_empty() => Err(Refusal::new(field, "it is missing")),
        Err(error) => Err(refuse(&error)),
        Ok(path) if !path.is_dir() => Err(refuse(&"it is not a directory")),
        Ok(path) if path.to_str().is_none() => Err(refuse(&"its name is not UTF-8, which the CLIs' protocols need")),
        Ok(path) => Ok(path),
    }
}

pub(crate) fn check_numbers(request: &Request) -> Result<(), Refusal> {
    let (budget, longest) = (&request.budget, limits::LONGEST_SECONDS);
    let numbers = [
        ("budget.wall_clock", budget.wall_clock, longest),
        ("idle_timeout", request.idle_timeout, longest),
        ("approval_timeout", request.approval_timeout, longest),
        ("budget.max_tokens", budget.max_tokens, u64::MAX),
        ("budget.max_money_micro_usd", budget.max_money_micro_usd, u64::MAX),
        ("budget.max_turns", budget.max_turns, u64::MAX),
        ("max_attempts", request.max_attempts.map(u64::from), u64::MAX),
        ("attempt", request.attempt.map(u64::from), u64::MAX),
    ];
    for (field, number, most) in numbers {
        match number {
            Some(0) => return Err(Refusal::new(field, "it must be at least 1").hint("leave it out for the default")),
            Some(number) if number > most => {
                return Err(Refusal::new(field, format!("it can be at most {most} seconds")));
            }
            _ => {}
        }
    }
    Ok(())
}

fn is_deeper_than(value: &Value, levels: u64) -> bool {
    let is_too_deep = |child: &Value| levels == 0 || is_deeper_than(child, levels - 1);
    match value {
        Value::Array(items) => items.iter().any(is_too_deep),
        Value::Object(object) => object.values().any(is_too_deep),
        _ => false,
    }
}
