//! Checks an answer against the request's schema. No vendor's own check is relied on.

use jsonschema::Validator;
use serde_json::Value;
use terret_protocol::{RunResult, limits};

/// Leaves the answer in `structured_output` only if it is valid, and otherwise says what is wrong with it.
pub(super) fn check(validator: &Validator, result: &mut RunResult) -> Result<(), String> {
    let answer = result.structured_output.take().map_or_else(|| json_in(&result.final_text), Ok)?;
    let describe = |fault: jsonschema::ValidationError| {
        let cause: String = fault.to_string().chars().take(limits::FAULT_CHARACTERS as usize).collect();
        match fault.instance_path().as_str() {
            "" => cause,
            path => format!("at {path}: {cause}"),
        }
    };
    let faults: Vec<String> =
        validator.iter_errors(&answer).take(limits::SCHEMA_FAULTS as usize).map(describe).collect();
    if !faults.is_empty() {
        return Err(faults.join("; "));
    }
    result.structured_output = Some(answer);
    Ok(())
}

/// The whole text, or else its last fenced block, since models like to wrap their JSON.
fn json_in(text: &str) -> Result<Value, String> {
    let fenced = || {
        let (before, _) = text.rsplit_once("```")?;
        let (_, block) = before.rsplit_once("```")?;
        serde_json::from_str(block.trim_prefix("json")).ok()
    };
    serde_json::from_str(text).or_else(|error| fenced().ok_or_else(|| format!("it is not JSON ({error})")))
}
