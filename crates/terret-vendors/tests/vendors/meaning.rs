//! Faults of meaning, M1 to M9, on recordings as they are and with a fault edited in.

use serde_json::{Value, json};
use terret_protocol::{ErrorKind, ToolKind};

use crate::{
    replay::{Ending, Recording, State},
    scenarios::{recording, recordings, verify},
};

const MARK: &str = "never-seen-before";

fn marked_raw_events(recording: &Recording) -> usize {
    recording.play().raw.iter().filter(|payload| payload.to_string().contains(MARK)).count()
}

fn one_of_each(name: &str, antigravity: &str) -> Vec<Recording> {
    recordings(name).into_iter().chain([recording("antigravity", antigravity)]).collect()
}

/// Where a vendor's frames hold the pieces of a reply.
fn text_pointer(vendor: &str) -> &'static str {
    match vendor {
        "claude" => "/event/delta/text",
        "codex" => "/params/delta",
        "codex-exec" => "/item/text",
        "copilot" => "/data/deltaContent",
        "antigravity" => "/step_update/text_delta",
        _ => "/params/update/content/text",
    }
}

#[test]
fn m1_an_unknown_event_is_passed_on_raw() {
    let strangers = [json!({"type": MARK, "event": MARK, "method": MARK}), json!([MARK]), json!(MARK)];
    for plain in one_of_each("tool", "shell") {
        let mut added = 0;
        let edited = plain.clone().edit("out", |frame| {
            added += strangers.len();
            [&strangers[..], &[frame]].concat()
        });
        assert_eq!(edited.play().facts, plain.play().facts, "{plain}");
        assert_eq!(marked_raw_events(&edited), added, "{plain}");
    }
}

#[test]
fn m1_an_unknown_field_beside_the_text_is_passed_on_raw() {
    for plain in one_of_each("text", "text") {
        let pointer = text_pointer(&plain.vendor);
        for (depth, _) in pointer.match_indices('/') {
            let mut marked = 0;
            let edited = plain.clone().edit("out", |mut frame| {
                if frame.pointer(pointer).is_some() {
                    frame.pointer_mut(&pointer[..depth]).unwrap()[MARK] = json!(1);
                    marked += 1;
                }
                vec![frame]
            });
            assert_eq!(edited.play().facts, plain.play().facts, "{plain}");
            assert_eq!(marked_raw_events(&edited), marked, "{plain} at `{}`", &pointer[..depth]);
        }
    }
}

#[test]
fn m1_an_unknown_block_is_passed_on_raw() {
    let kinds = [
        ("claude", "/message/content/0/type"),
        ("codex", "/params/item/type"),
        ("codex-exec", "/item/type"),
        ("gemini", "/params/update/content/type"),
        ("opencode", "/params/update/sessionUpdate"),
        ("antigravity", "/step_update/step_type"),
    ];
    for (vendor, pointer) in kinds {
        let mut marked = 0;
        let edited = recording(vendor, "text").edit("out", |frame| {
            let mut strange = frame.clone();
            let Some(kind) = strange.pointer_mut(pointer) else { return vec![frame] };
            (*kind, marked) = (json!(MARK), marked + 1);
            vec![frame, strange]
        });
        let (facts, plain) = (edited.play().facts, recording(vendor, "text").play().facts);
        assert_eq!((facts.text, facts.ending), (plain.text, Ending::Completed), "{edited}");
        assert_eq!(marked_raw_events(&edited), marked, "{edited}");
    }
}

#[test]
fn m1_text_of_a_new_type_is_passed_on_raw() {
    for plain in one_of_each("text", "text") {
        let edited = plain.clone().with(text_pointer(&plain.vendor), json!({"rich": MARK}));
        assert!(marked_raw_events(&edited) > 0, "{plain}");
        let facts = edited.play().facts;
        assert_eq!((facts.ending, facts.tokens), (Ending::Completed, plain.play().facts.tokens), "{plain}");
    }
}

#[test]
fn m2_deltas_then_the_whole_give_each_text_once() {
    recordings("text").iter().for_each(verify);
}

#[test]
fn m2_with_no_deltas_the_whole_gives_the_text() {
    let says = |field: &Value, end: &str| field.as_str().is_some_and(|name| name.to_lowercase().ends_with(end));
    for name in ["text", "tool"] {
        verify(&recording("claude", name).without(|frame| frame["type"] == "stream_event"));
        verify(&recording("claude", name).without(|frame| frame["event"]["type"] == "content_block_delta"));
        verify(&recording("codex", name).without(|frame| says(&frame["method"], "delta")));
        verify(&recording("copilot", name).without(|frame| says(&frame["type"], "delta")));
    }
}

#[test]
fn m3_a_repeated_report_of_usage_counts_once() {
    let reports = [
        ("claude", "tool", "out", "/event/usage"),
        ("codex", "tool", "out", "/params/tokenUsage"),
        ("opencode", "tool", "feed", "/properties/part/tokens"),
    ];
    for (vendor, name, channel, pointer) in reports {
        let twice = |frame: Value| vec![frame.clone(); if frame.pointer(pointer).is_some() { 2 } else { 1 }];
        verify(&recording(vendor, name).edit(channel, twice));
    }
}

#[test]
fn m3_whole_messages_count_once_however_many_a_turn_has() {
    let mut long = recording("claude", "text");
    let message = |id: usize| {
        let message = json!({"id": id.to_string(), "content": [], "usage": {"input_tokens": 1}});
        ("out".into(), json!({"type": "assistant", "parent_tool_use_id": "agent", "message": message}).to_string())
    };
    let first = long.lines.iter().position(|(channel, _)| channel == "out").unwrap();
    // Each comes again ten messages later.
    long.lines.splice(first.., (0..3000).flat_map(|id| [message(id), message(id.saturating_sub(10))]));
    assert_eq!(long.play().usage.input_tokens, 3000);
}

#[test]
fn m3_usage_that_reaches_the_session_file_late_is_counted() {
    let mut late = recording("copilot", "tool");
    late.lines.sort_by_key(|(channel, _)| ["file", "exit"].iter().position(|last| last == channel));
    verify(&late);
}

#[test]
fn m3_a_resume_counts_only_its_own_tokens() {
    recordings("resume").iter().for_each(verify);
}

#[test]
fn m3_a_resume_counts_only_its_own_cost() {
    let first = recording("claude", "text").play().usage;
    let mut resumed = recording("claude", "resume");
    resumed.usage_before = first;
    let with_totals_only = resumed.clone().with("/model_usage_since_last_result", Value::Null);
    for recording in [resumed, with_totals_only] {
        let cost = recording.play().usage.cost_usd.unwrap();
        assert!((cost - first.cost_usd.unwrap()).abs() < 1e-9, "{cost} for the same tokens as {first:?}");
    }
}

#[test]
fn m4_a_retry_is_no_failure() {
    recordings("retry").iter().for_each(verify);
}

#[test]
fn m4_an_abandoned_attempt_is_not_in_the_final_text() {
    recordings("restarted-text").iter().for_each(verify);
}

#[test]
fn m5_a_failure_stands_whatever_the_exit_status() {
    recordings("auth-failure").into_iter().for_each(|recording| verify(&recording.exiting(0)));
}

#[test]
fn m5_a_turn_that_stopped_early_is_not_a_success() {
    use Ending::{Failed, Interrupted};
    use ErrorKind::{Budget, Crashed, Model};
    let cases = [
        ("claude", "/is_error", json!(true), Failed(Model)),
        ("claude", "/terminal_reason", json!("aborted_streaming"), Interrupted),
        ("claude", "/subtype", json!("error_max_turns"), Failed(Budget)),
        ("codex", "/params/turn/status", json!("interrupted"), Interrupted),
        ("codex", "/params/turn/status", json!("failed"), Failed(Model)),
        ("gemini", "/result/stopReason", json!("cancelled"), Interrupted),
        ("gemini", "/result/stopReason", json!("max_turn_requests"), Failed(Budget)),
        ("opencode", "/result/stopReason", json!("max_tokens"), Failed(Model)),
        ("copilot", "/exitCode", json!(1), Failed(Crashed)),
        ("antigravity", "/result/status", json!("CANCELED"), Interrupted),
        ("antigravity", "/result/status", json!("WAITING"), Failed(Model)),
    ];
    for (vendor, pointer, value, ending) in cases {
        let edited = recording(vendor, "text").with(pointer, value.clone());
        assert_eq!(edited.play().facts.ending, ending, "{vendor} with {value}");
    }
    let aborted = recording("copilot", "text").edit("out", |frame| match frame["type"].as_str() {
        Some("result") => vec![json!({"type": "abort", "data": {}}), frame],
        _ => vec![frame],
    });
    assert_eq!(aborted.play().facts.ending, Interrupted);
}

#[test]
fn m5_exit_status_0_does_not_stand_in_for_the_last_event() {
    for recording in one_of_each("text", "text") {
        let cut = recording.without(|frame| {
            let names = [&frame["type"], &frame["method"], &frame["event"]];
            frame["result"]["stopReason"].is_string()
                || names
                    .iter()
                    .any(|name| matches!(name.as_str(), Some("result" | "turn.completed" | "turn/completed")))
        });
        assert_eq!(cut.play().facts.ending, Ending::Unfinished, "{cut}");
    }
}

#[test]
fn m6_a_denied_tool_is_reported() {
    recordings("denied-tool").iter().for_each(verify);
}

#[test]
fn m6_a_denial_that_ends_the_turn_is_a_failure() {
    for vendor in ["gemini", "opencode"] {
        let is_reply = |frame: &Value| frame["params"]["update"]["sessionUpdate"] == "agent_message_chunk";
        let facts = recording(vendor, "denied-tool").without(is_reply).play().facts;
        assert_eq!(facts.calls, [(ToolKind::Shell, State::Denied)], "{vendor}");
        assert_eq!(facts.ending, Ending::Failed(ErrorKind::Denied), "{vendor}");
    }
}

#[test]
fn m7_a_failed_command_carries_its_exit_status() {
    for recording in one_of_each("failing-tool", "shell-exit3").iter().filter(|recording| recording.vendor != "gemini")
    {
        let error = recording.play().calls.remove(0).error;
        assert!(error.as_ref().is_some_and(|error| error.contains("Exit code 3")), "{recording}: {error:?}");
    }
}

#[test]
fn m8_a_resume_emits_only_the_new_turn() {
    for recording in recordings("resume") {
        let outcome = recording.play();
        assert_eq!(outcome.facts.text, "Second reply.", "{recording}");
        assert_eq!(outcome.session.as_deref(), recording.request["resume_session"].as_str(), "{recording}");
    }
}

#[test]
fn m8_an_unknown_session_is_a_failure() {
    recordings("unknown-session").iter().for_each(verify);
}

#[test]
fn m8_a_new_conversation_in_place_of_the_old_is_stopped() {
    for vendor in ["codex-exec", "antigravity"] {
        let mut recording = recording(vendor, "text");
        recording.request["resume_session"] = json!("another-conversation");
        let outcome = recording.play();
        assert_eq!((outcome.facts.ending, outcome.terminated), (Ending::Failed(ErrorKind::Resume), true), "{vendor}");
        assert_eq!((outcome.facts.text.as_str(), outcome.session), ("", None), "{vendor}");
    }
}

#[test]
fn m9_a_sub_agent_adds_its_usage_and_none_of_its_text() {
    recordings("sub-agent").iter().for_each(verify);
}

#[test]
fn m9_a_second_result_belongs_to_the_same_turn() {
    let recording = recording("claude", "background-task");
    assert_eq!(recording.play().raw.iter().filter(|frame| frame["type"] == "result").count(), 2);
    verify(&recording);
}

#[test]
fn m9_another_thread_neither_speaks_nor_ends_the_turn() {
    let mut is_open = false;
    let edited = recording("codex", "text").edit("out", |frame| {
        let mut foreign = frame.clone();
        is_open |= frame["method"] == "turn/started";
        let Some(thread) = foreign.pointer_mut("/params/threadId").filter(|_| is_open) else { return vec![frame] };
        *thread = json!("sub-agent");
        vec![foreign, frame]
    });
    let (outcome, plain) = (edited.play(), recording("codex", "text").play().facts);
    assert_eq!((outcome.facts.text, outcome.turns.len()), (plain.text, 1));
    assert_eq!(outcome.facts.tokens, plain.tokens.map(|count| 2 * count));
}
