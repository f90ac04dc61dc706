//! Antigravity has not been run. Its streams here are constructed, so passing says nothing of the real CLI.

use std::fs;

use serde_json::{Value, json};
use terret_protocol::{ErrorKind, ToolKind};
use terret_vendors::Launch;

use crate::{
    replay::{Ending, Facts, Recording, State, recordings_dir},
    support::{launch, private_json, private_text},
};

const HELLO: &str = "Hello from the mock.";

fn stream(name: &str) -> Recording {
    Recording::load("antigravity", name)
}

/// Each step that reports usage has the same counts.
fn facts(replies: &[&str], counted_steps: u64, calls: &[(ToolKind, State)], ending: Ending) -> Facts {
    Facts {
        text: replies.concat(),
        final_text: replies.last().copied().unwrap_or_default().into(),
        tokens: [60, 25, 40, 0].map(|count| count * counted_steps),
        calls: calls.into(),
        ending,
        ..Facts::default()
    }
}

fn cases() -> Vec<(&'static str, Facts)> {
    use {Ending::*, ToolKind::*};
    vec![
        ("auth-401", facts(&[], 0, &[], Failed(ErrorKind::Auth))),
        ("denied", facts(&[], 1, &[(Shell, State::Denied)], Failed(ErrorKind::Denied))),
        ("interrupted", facts(&[], 1, &[(Shell, State::Open)], Interrupted)),
        ("resume", facts(&[HELLO], 1, &[], Completed)),
        ("retry", Facts { retries: 1, ..facts(&[HELLO], 1, &[], Completed) }),
        ("shell", facts(&["Running it.", "All done."], 2, &[(Shell, State::Done)], Completed)),
        ("shell-exit3", facts(&["All done."], 2, &[(Shell, State::Failed)], Completed)),
        ("text", facts(&[HELLO], 2, &[], Completed)),
        ("timeout", facts(&["Hello"], 0, &[], Failed(ErrorKind::Timeout))),
        ("timeout-as-success", facts(&["Hello"], 0, &[], Failed(ErrorKind::Timeout))),
        ("tool-done-only", facts(&["All done."], 2, &[(Shell, State::Done)], Completed)),
        ("tool-error", facts(&["All done."], 2, &[(Read, State::Failed)], Completed)),
        ("two-turns", facts(&["One.", "Two."], 2, &[], Completed)),
        ("unknown-model", facts(&[], 0, &[], Failed(ErrorKind::Model))),
    ]
}

pub fn all_streams() -> Vec<Recording> {
    cases().into_iter().map(|(name, _)| stream(name)).collect()
}

#[test]
fn every_constructed_stream_gives_its_facts() {
    assert_eq!(fs::read_dir(recordings_dir().join("antigravity")).unwrap().count(), cases().len());
    for (name, facts) in cases() {
        assert_eq!(stream(name).play().facts, facts, "{name}");
    }
}

#[test]
fn the_prompt_is_one_line_on_stdin() {
    assert_eq!(stream("text").play().written, [json!({"event": "user", "message": {"content": "Go."}})]);
}

#[test]
fn the_structured_answer_is_taken_from_the_result() {
    let answered = stream("text").edit("out", |mut frame| {
        frame.get_mut("result").into_iter().for_each(|result| result["structured_output"] = json!({"answer": 42}));
        vec![frame]
    });
    assert_eq!(answered.play().turns[0].structured, Some(json!({"answer": 42})));
}

#[test]
fn m2_the_added_newline_goes_even_if_it_comes_before_the_step_is_done() {
    let early = stream("text").edit("out", |mut frame| {
        match frame.pointer_mut("/step_update/text_delta") {
            Some(text) if *text == "Hello" => *text = json!("Hello\n"),
            Some(text) if *text == "\n" => *text = json!(""),
            Some(text) => *text = json!("again.\n"),
            None => {}
        }
        vec![frame]
    });
    assert_eq!(early.play().facts.final_text, "Hello\nagain.");
}

#[test]
fn m5_a_time_out_told_only_on_stderr_is_a_failure() {
    for is_before_result in [true, false] {
        let mut recording = stream("timeout-as-success").with("/result/finished_reason", Value::Null);
        let place = recording.lines.len() - 1 - usize::from(is_before_result);
        recording.lines.insert(place, ("err".into(), "[agy] print timeout after 5s".into()));
        assert_eq!(recording.play().facts.ending, Ending::Failed(ErrorKind::Timeout));
    }
}

#[test]
fn m6_a_checkpoint_does_not_turn_a_refused_tool_into_a_success() {
    let checkpoint = json!({"event": "step_update", "step_update": {"state": "DONE", "step_type": "checkpoint"}});
    let edited = stream("denied")
        .edit("out", |frame| if frame["event"] == "result" { vec![checkpoint.clone(), frame] } else { vec![frame] });
    assert_eq!(edited.play().facts, stream("denied").play().facts);
}

#[test]
fn m6_a_tool_that_read_only_bars_is_denied_and_the_turn_goes_on() {
    let mut recording = stream("tool-error").with("/step_update/tool_name", json!("write_to_file"));
    recording.request["access"] = json!("read_only");
    assert_eq!(recording.play().facts, facts(&["All done."], 2, &[(ToolKind::Edit, State::Denied)], Ending::Completed));
}

fn values_of<'a>(launch: &'a Launch, flag: &str) -> Vec<&'a str> {
    launch.argv.windows(2).filter(|pair| pair[0] == flag).map(|pair| pair[1].as_str()).collect()
}

fn full_request() -> Value {
    let skill = json!({"id": "tidy", "name": "Tidy", "instruction_fragment": "Sweep up."});
    let servers = json!([{"name": "near", "command": "serve"}, {"name": "far", "url": "https://mcp.example/"}]);
    json!({
        "system": "Be brief.", "schema": {"type": "object"},
        "project": {"skills": [skill], "toolsets": [{"id": "tools", "mcp_servers": servers}]},
    })
}

#[test]
fn the_request_becomes_flags() {
    let fields = json!({"model": "big", "effort": "low", "resume_session": "abc", "access": "full"});
    let launch = launch("", "antigravity", fields).unwrap();
    let flags = [
        ("--input-format", "stream-json"),
        ("--output-format", "stream-json"),
        ("--model", "big"),
        ("--effort", "low"),
        ("--conversation", "abc"),
        ("--add-dir", "/absent/project"),
    ];
    flags.into_iter().for_each(|(flag, value)| assert_eq!(values_of(&launch, flag), [value], "{flag}"));
    assert!(values_of(&launch, "--print-timeout")[0].ends_with('s'));
    assert!(launch.argv.contains(&"--dangerously-skip-permissions".into()));
    assert!(!launch.argv.iter().any(|argument| argument.contains("Go.")) && launch.files.is_empty());
}

#[test]
fn the_profile_goes_into_a_private_workspace() {
    let launch = launch("", "antigravity", full_request()).unwrap();
    assert_eq!(values_of(&launch, "--add-dir"), ["/absent/project", "/private/workspace"]);
    assert_eq!(values_of(&launch, "--settings"), ["/private/settings.json"]);
    assert_eq!(values_of(&launch, "--json-schema"), ["/private/schema.json"]);
    assert!(private_text(&launch, "workspace/AGENTS.md").contains("Be brief."));
    assert!(private_text(&launch, "workspace/.agents/skills/tidy/SKILL.md").contains("Sweep up."));
    let servers = &private_json(&launch, "workspace/.agents/mcp_config.json")["mcpServers"];
    assert_eq!(
        (&servers["near"]["command"], &servers["far"]["serverUrl"]),
        (&json!("serve"), &json!("https://mcp.example/"))
    );
    assert!(launch.files.iter().all(|(path, _)| path.starts_with("/private")));
}

#[test]
fn access_becomes_rules_that_keep_the_users_own() {
    let home = tempfile::tempdir().unwrap();
    let folder = home.path().join(".gemini/antigravity-cli");
    fs::create_dir_all(&folder).unwrap();
    let own = json!({"permissions": {"allow": ["command(ls)"], "deny": ["command(curl)"]}});
    fs::write(folder.join("settings.json"), own.to_string()).unwrap();
    let cases = [
        (json!({}), own["permissions"].clone()),
        (json!({"allow": ["shell"]}), json!({"allow": ["command(ls)", "command(*)"], "deny": ["command(curl)"]})),
        (
            json!({"access": "read_only"}),
            json!({"allow": [], "deny": ["command(curl)", "write_file(*)", "command(*)", "unsandboxed(*)"]}),
        ),
    ];
    for (mut fields, permissions) in cases {
        fields["env"] = json!({"HOME": home.path()});
        let launch = launch("", "antigravity", fields).unwrap();
        assert_eq!(private_json(&launch, "settings.json")["permissions"], permissions);
        assert!(!launch.argv.contains(&"--dangerously-skip-permissions".into()));
    }
}

#[test]
fn configuration_overrides_the_names_of_flags_and_files() {
    let config =
        "vendors.antigravity.names = { add_dir_flag = '--dir', instructions_file = 'RULES.md', agents_dir = '.agy' }";
    let renamed = launch(config, "antigravity", full_request()).unwrap();
    assert_eq!((values_of(&renamed, "--dir").len(), values_of(&renamed, "--add-dir").len()), (2, 0));
    assert!(private_text(&renamed, "workspace/RULES.md").contains("Be brief."));
    assert!(private_json(&renamed, "workspace/.agy/mcp_config.json").is_object());

    let refusal = launch("vendors.antigravity.names.add_dir_flg = '--dir'", "antigravity", json!({})).unwrap_err();
    assert_eq!(refusal.hint.as_deref(), Some("did you mean `add_dir_flag`?"));
}

#[test]
fn s2_a_repository_with_hooks_or_servers_needs_trust() {
    for file in [".agents/hooks.json", ".agent/hooks.json", "_agents/mcp_config.json", "_agent/hooks.json"] {
        let root = tempfile::tempdir().unwrap();
        for folder in [".git", "inner", file.split('/').next().unwrap()] {
            fs::create_dir(root.path().join(folder)).unwrap();
        }
        fs::write(root.path().join(file), "{}").unwrap();
        let attempt = |trust: bool, access: &str| {
            launch("", "antigravity", json!({"workdir": root.path().join("inner"), "trust": trust, "access": access}))
        };
        for refusal in [attempt(false, "full"), attempt(true, "read_only")].map(Result::unwrap_err) {
            assert!(refusal.field == "trust" && refusal.message.contains(file), "{refusal}");
        }
        assert!(attempt(true, "edit").is_ok());
    }
}

#[test]
fn p8_a_prompt_that_the_cli_would_cut_is_refused() {
    let longest = "é".repeat(191_986 / 2);
    assert!(launch("", "antigravity", json!({"prompt": longest})).is_ok());
    let refusal = launch("", "antigravity", json!({"prompt": longest + "x"})).unwrap_err();
    assert!(refusal.field == "prompt" && refusal.message.contains("191986"), "{refusal}");
}
