//! The checks that hold for every vendor.

use std::path::Path;

use serde_json::Value;
use terret_protocol::{Approvals, Refusal, Request, document, limits};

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
            script.trim().is_empty() || script.contains('\0') || script.len() as u64 > limits::COMMAND_BYTES
        };
        if script.as_ref().is_some_and(is_unusable) {
            return Err(Refusal::new(
                field,
                format!("it must be a shell command of at most {} bytes", limits::COMMAND_BYTES),
            ));
        }
    }
    if request.approval_timeout.is_some() && request.approvals != Approvals::Ask {
        return Err(Refusal::new("approval_timeout", "nothing is asked").hint("set `approvals` to `ask`"));
    }
    check_numbers(request)?;
    check_value("metadata", &request.metadata, request.metadata.values())?;
    check_value("schema", &request.schema, request.schema.iter())?;
    // The validator recurses through references, which nesting does not bound.
    if request.schema.as_ref().is_some_and(|schema| objects_in(schema) > limits::SCHEMA_OBJECTS) {
        return Err(Refusal::new("schema", format!("it has more than {} objects", limits::SCHEMA_OBJECTS)));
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
        _ if path.is_empty() => Err(Refusal::new(field, "it is missing")),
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

fn check_value<'a>(
    field: &str,
    whole: &impl serde::Serialize,
    mut parts: impl Iterator<Item = &'a Value>,
) -> Result<(), Refusal> {
    if parts.any(|part| is_deeper_than(part, limits::NESTING)) {
        return Err(document::too_deep(field, limits::NESTING));
    }
    if serde_json::to_vec(whole).is_ok_and(|json| json.len() as u64 > limits::VALUE_BYTES) {
        return Err(Refusal::new(field, format!("it is longer than the limit of {} bytes", limits::VALUE_BYTES)));
    }
    Ok(())
}

fn children(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten().chain(value.as_object().into_iter().flat_map(|object| object.values()))
}

fn is_deeper_than(value: &Value, levels: u64) -> bool {
    (value.is_array() || value.is_object())
        && (levels == 0 || children(value).any(|child| is_deeper_than(child, levels - 1)))
}

fn objects_in(value: &Value) -> u64 {
    u64::from(value.is_object()) + children(value).map(objects_in).sum::<u64>()
}
