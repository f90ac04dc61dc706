//! The dialects that a user's own definition can have: `plain` and `mapped`.

use serde_json::{Value, json};
use terret_protocol::{ErrorKind, ToolKind};
use terret_vendors::dialect::classify;

use crate::replay::{Ending, Outcome, Recording, State};

const TOOL: &str = "[vendors.tool]\nargv = ['tool']\nstdin = '{prompt}'\n";
const RULES: &str = "rules = [
  { when.'/is' = 'delta', emit = 'text', with.text = '/text' },
  { when.'/is' = 'whole', emit = 'reply', with.text = '/text' },
  { when.'/is' = 'retry', emit = 'retry' },
  { when.'/is' = 'total', emit = 'total_usage', with = { input = '/in', cost_usd = '/usd' } },
  { when.'/is' = 'tool', emit = 'tool_finished', with = { id = '/id', error = '/error', exit_code = '/code', denied = '/denied' } },
  { when.'/is' = ['end', 'stop'], emit = 'finished' },
  { when.'/is' = 'end', unless.'/ok' = true, emit = 'failed', with.status = '/status' },
  { when.'/is' = 'ping', emit = 'ignore' },
]";

fn plain(settings: &str, stdout: &[&str]) -> Outcome {
    Recording::of_tool(&format!("{TOOL}{settings}"), stdout).play()
}

fn mapped(frames: Value) -> Outcome {
    Recording::of_tool(&format!("{TOOL}{RULES}"), frames.as_array().unwrap()).play()
}

#[test]
fn plain_output_is_the_answer() {
    let cases: [(&str, &[&str], &str, Option<Value>); 7] = [
        ("", &["one", "", "two", ""], "one\n\ntwo", None),
        ("", &["[not json"], "[not json", None),
        ("", &["\u{feff}{", r#""a": 1}"#], "{\n\"a\": 1}", Some(json!({"a": 1}))),
        ("output.format = 'text'", &[r#"{"a": 1}"#], r#"{"a": 1}"#, None),
        ("output.result_ptr = '/a'", &[r#"{"a": "hi"}"#], "hi", None),
        ("output.result_ptr = '/a'", &[r#"{"a": "half \ud83d, whole \ud83d\ude00"}"#], "half \u{fffd}, whole 😀", None),
        (
            "output.result_ptr = '/a'\nstream_mode = 'sse_events'",
            &["data: {}", "", r#"data: {"a": "hi"}"#, "", "data: [DONE]", ""],
            "hi",
            None,
        ),
    ];
    for (settings, stdout, text, structured) in cases {
        let mut outcome = plain(settings, stdout);
        assert_eq!((&*outcome.facts.text, outcome.facts.ending), (text, Ending::Completed), "{stdout:?}");
        assert_eq!((outcome.turns.remove(0).structured, outcome.notes), (structured, vec![]), "{stdout:?}");
    }
}

#[test]
fn m3_plain_usage_leaves_cached_tokens_out_of_the_input() {
    let usage = json!({"prompt_tokens": 10, "completion_tokens": 2, "prompt_tokens_details": {"cached_tokens": 3}});
    let outcome = plain("output.usage_ptr = '/usage'", &[&json!({"usage": usage}).to_string()]);
    assert_eq!((outcome.facts.tokens, outcome.usage.cost_usd), ([7, 2, 3, 0], None));
}

#[test]
fn m5_plain_exit_status_0_is_not_enough() {
    let cases = [
        ("", "", ErrorKind::Crashed),
        ("output.format = 'json'", "words", ErrorKind::BadOutput),
        ("output.result_ptr = '/a'", "{}", ErrorKind::BadOutput),
        ("output.ok_from = '/ok'", r#"{"ok": "true"}"#, ErrorKind::Model),
        ("output.ok_from.'/is_error' = false", r#"{"is_error": true, "result": "Not logged in"}"#, ErrorKind::Auth),
    ];
    for (settings, stdout, kind) in cases {
        assert_eq!(plain(settings, &[stdout]).facts.ending, Ending::Failed(kind), "{settings}");
    }
}

#[test]
fn m1_mapped_keeps_raw_what_its_rules_do_not_carry() {
    let kept =
        [json!({"is": "novel"}), json!({"is": "delta", "text": "a", "more": 1}), json!({"is": "total", "in": "many"})];
    let spent = [json!({"is": "delta", "text": "b"}), json!({"is": "total", "in": 1}), json!({"is": "ping", "at": 1})];
    assert_eq!(mapped(json!([&kept[..], &spent].concat())).raw, kept);
}

#[test]
fn m2_mapped_deltas_then_the_whole_give_each_text_once() {
    let (delta, whole) = (|text| json!({"is": "delta", "text": text}), |text| json!({"is": "whole", "text": text}));
    let facts =
        mapped(json!([delta("On"), delta("e"), whole("One."), whole("Two."), delta("End"), whole("End")])).facts;
    assert_eq!((&*facts.text, &*facts.final_text), ("One.Two.End", "End"));
}

#[test]
fn m3_mapped_totals_count_once_even_if_one_report_is_empty() {
    let total = |input: u64, usd: f64| json!({"is": "total", "in": input, "usd": usd});
    let usage = mapped(json!([total(10, 0.25), total(10, 0.25), {"is": "total"}, total(25, 0.75)])).usage;
    assert_eq!((usage.input_tokens, usage.cost_usd), (25, Some(0.75)));
}

#[test]
fn m4_mapped_text_starts_over_after_a_retry() {
    let facts = mapped(json!([
        {"is": "delta", "text": "Aban"}, {"is": "retry"}, {"is": "delta", "text": "Whole."}, {"is": "stop"},
    ]))
    .facts;
    assert_eq!((&*facts.final_text, facts.retries, facts.ending), ("Whole.", 1, Ending::Completed));
}

#[test]
fn m5_mapped_failure_outweighs_a_success_in_the_same_frame() {
    assert_eq!(mapped(json!([{"is": "end", "ok": true}])).facts.ending, Ending::Completed);
    assert_eq!(mapped(json!([{"is": "end", "status": 429}])).facts.ending, Ending::Failed(ErrorKind::RateLimit));
}

#[test]
fn m6_m7_mapped_tools_carry_denials_and_errors() {
    let cases = [
        (json!({"code": 0, "error": false}), State::Done, None),
        (json!({"code": 3}), State::Failed, Some("Exit code 3")),
        (json!({"code": 3, "error": true}), State::Failed, Some("Exit code 3")),
        (json!({"error": true}), State::Failed, Some("the tool failed")),
        (json!({"error": "No.", "denied": true}), State::Denied, Some("No.")),
    ];
    for (mut frame, state, error) in cases {
        (frame["is"], frame["id"]) = (json!("tool"), json!("1"));
        let outcome = mapped(json!([frame]));
        assert_eq!(outcome.facts.calls, [(ToolKind::Other, state)], "{frame}");
        assert_eq!(outcome.calls[0].error.as_deref(), error, "{frame}");
    }
}

#[test]
fn m5_complaints_are_sorted_by_status_and_then_by_wording() {
    let cases = [
        (Some(429), "insufficient_quota", Some(ErrorKind::Billing)),
        (Some(500), "the authentication service is down", Some(ErrorKind::Model)),
        (None, "last status: 429 Too Many Requests", Some(ErrorKind::RateLimit)),
        (None, "Invalid API key", Some(ErrorKind::Auth)),
        (None, "line 401 is wrong", None),
    ];
    for (status, message, kind) in cases {
        assert_eq!(classify(status, message), kind, "{message}");
    }
}
