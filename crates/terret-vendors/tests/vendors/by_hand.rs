//! Real output that `scripts/record` does not bring about. The facts are what the scripted model sent.

use serde_json::json;
use terret_protocol::{ErrorKind, ToolKind};

use crate::replay::{Ending, Recording, State};

const NAMES: &[(&str, &str)] = &[
    ("claude", "background-sub-agent"),
    ("claude", "sigint"),
    ("claude", "structured-output"),
    ("codex-exec", "mcp"),
    ("codex-exec", "rate-limit"),
    ("codex-exec", "rejected-command"),
    ("copilot", "sigterm"),
];

fn recording(vendor: &str, name: &str) -> Recording {
    Recording { vendor: vendor.into(), ..Recording::load("by-hand", &format!("{vendor}-{name}")) }
}

pub fn all() -> Vec<Recording> {
    NAMES.iter().map(|(vendor, name)| recording(vendor, name)).collect()
}

#[test]
fn m5_exit_status_0_after_a_signal_is_an_interruption() {
    for recording in [recording("claude", "sigint"), recording("copilot", "sigterm")] {
        assert_eq!(recording.play().facts.ending, Ending::Interrupted, "{recording}");
    }
}

#[test]
fn m5_a_rate_limit_that_outlasts_the_retries_is_named() {
    let facts = recording("codex-exec", "rate-limit").play().facts;
    assert_eq!((facts.ending, facts.retries), (Ending::Failed(ErrorKind::RateLimit), 0));
}

#[test]
fn m7_a_command_that_never_ran_is_no_success() {
    assert_eq!(recording("codex-exec", "rejected-command").play().facts.calls, [(ToolKind::Shell, State::Failed)]);
}

#[test]
fn m9_a_sub_agent_in_the_background_is_counted_once() {
    let facts = recording("claude", "background-sub-agent").play().facts;
    assert_eq!(facts.calls, [(ToolKind::Agent, State::Done), (ToolKind::Shell, State::Done)]);
    assert_eq!(
        (&*facts.final_text, facts.tokens, facts.ending),
        ("All done.", [500, 100, 150, 200], Ending::Completed)
    );
}

#[test]
fn a_structured_answer_ends_the_turn() {
    assert_eq!(recording("claude", "structured-output").play().turns[0].structured, Some(json!({"answer": 42})));
}

#[test]
fn an_mcp_call_carries_its_input_and_output() {
    let outcome = recording("codex-exec", "mcp").play();
    assert_eq!(outcome.facts.calls, [(ToolKind::Mcp, State::Done)]);
    assert_eq!(outcome.calls[0].input, json!({"text": "hi"}));
    assert!(outcome.calls[0].output.to_string().contains("HI token=dummy"));
}
