//! Templates of layover and mlua-swarm must mean the same once printed, loaded and launched.

use serde_json::{Value, json};
use terret_protocol::ErrorKind;
use terret_vendors::import::import;

use crate::{
    replay::{Ending, Outcome, Recording},
    support::{catalog, launch, private_json, private_text},
};

/// The printed configuration, and the notes.
fn convert(source: &str) -> (String, String) {
    let imported = import(source).unwrap();
    (imported.to_toml().unwrap(), imported.notes.join("\n"))
}

fn layover(runner: &str) -> (String, String) {
    convert(&format!("[runners.tool]\n{runner}"))
}

fn swarm(mut template: Value) -> (String, String) {
    template["name"] = json!("tool");
    convert(&json!({"schema_version": "0.1.0", "id": "example", "subprocesses": [template]}).to_string())
}

#[test]
fn layovers_prompt_is_a_file_and_stdin_carries_it_too() {
    let (config, notes) = layover("command = ['tool', '--task', '{prompt}', '--model', '{model}']");
    let launch = launch(&config, "tool", json!({"model": "big"})).unwrap();
    assert_eq!(launch.argv, ["tool", "--task", "/private/prompt.md", "--model", "big"]);
    assert_eq!((private_text(&launch, "prompt.md"), &*launch.stdin), ("Go.", "Go."));
    assert!(notes.contains("both the file and stdin"), "{notes}");
}

#[test]
fn layovers_arguments_are_kept_and_dropped_as_there() {
    let cases: [(&str, &[&str]); 5] = [
        ("'--model', '{model}', '-c', 'effort={effort}', '-'", &["tool", "-"]),
        ("'{unknown}', '{system}'", &["tool", "{unknown}", "{system}"]),
        ("'--as', '{name}', '--quiet', '--window={context}'", &["tool", "--quiet"]),
        ("'--quiet', '--as', '{name}', '{context}'", &["tool", "--quiet"]),
        ("'{mcp}', '{args}'", &["tool"]),
    ];
    for (arguments, wanted) in cases {
        let (config, _) = layover(&format!("command = ['tool', {arguments}]"));
        assert_eq!(launch(&config, "tool", json!({})).unwrap().argv, wanted, "{arguments}");
    }
}

#[test]
fn layovers_mcp_wiring_is_kept() {
    let (config, _) =
        layover("command = ['tool', '{mcp}', '-']\nmcp = { flag = '--servers', format = 'claude_json', prefix = '@' }");
    let project = json!({"toolsets": [{"id": "tools", "mcp_servers": [{"name": "near", "command": "serve"}]}]});
    let wired = launch(&config, "tool", json!({"project": project})).unwrap();
    assert_eq!(wired.argv, ["tool", "--servers", "@/private/mcp.json", "-"]);
    assert_eq!(private_json(&wired, "mcp.json")["mcpServers"]["near"]["command"], "serve");
    assert_eq!(launch(&config, "tool", json!({})).unwrap().argv, ["tool", "-"]);
}

#[test]
fn layovers_preset_becomes_the_built_in_under_another_name() {
    let (config, notes) =
        convert("[runners.claude]\ncli = 'claude'\nargs = ['--extra']\n[agents.a]\nrunner = 'claude'");
    let argv = launch(&config, "layover-claude", json!({})).unwrap().argv;
    assert_eq!(argv, [launch("", "claude", json!({})).unwrap().argv, vec!["--extra".into()]].concat());
    assert!(notes.contains("called `layover-claude`") && notes.contains("`agents` is not carried over"), "{notes}");
}

#[test]
fn what_cannot_be_carried_over_is_named() {
    let cases = [
        (layover("command = ['tool']\nmcp = { flag = '-c', format = 'codex_toml' }"), "`mcp` is not carried over"),
        (layover("command = ['tool']\nprovider_errors = []"), "`provider_errors` is not carried over"),
        (layover("command = []"), "tool: not carried over"),
        (swarm(json!({"argv": ["tool"], "timeout_ms": 1500})), "rounded up"),
        (swarm(json!({"argv": ["sh", "-c", "echo {prompt}"]})), "run as code"),
        (swarm(json!({"argv": ["tool", "{nope}"]})), "rejects `{nope}`"),
        (swarm(json!({"argv": ["tool", "{{model}}"]})), "`{{model}}`"),
    ];
    for ((config, notes), words) in cases {
        assert!(notes.contains(words), "{words}: {notes}");
        assert!(catalog(&config).is_ok(), "{config}");
    }
    assert!(import("[vendors.tool]\nargv = ['tool']").unwrap_err().message.contains("neither"));
}

#[test]
fn swarms_prompt_is_text_and_its_placeholders_work_everywhere() {
    let (config, _) = swarm(json!({
        "argv": ["tool", "--model", "{model}", "--rules", "{system_file}", "--tools={tools_csv}"],
        "stdin": "{\"task\": \"{prompt}\"}", "cwd": "{work_dir}/inner", "env": {"STEP": "{task_id}#{attempt}"},
        "timeout_ms": 1500,
    }));
    let fields = json!({
        "prompt": "Say {model}.", "model": "big", "system": "Be brief.", "task_id": "step", "attempt": 2,
        "allowed_tools": ["Look", "Fetch"],
    });
    let launch = launch(&config, "tool", fields).unwrap();
    assert_eq!(launch.argv, ["tool", "--model", "big", "--rules", "/private/system.md", "--tools=Look,Fetch"]);
    assert_eq!((&*launch.stdin, private_text(&launch, "system.md")), (r#"{"task": "Say {model}."}"#, "Be brief."));
    assert_eq!(launch.cwd.to_str(), Some("/absent/project/inner"));
    assert_eq!(
        ["STEP", "MSE_TASK_ID", "MSE_ATTEMPT"].map(|name| launch.env.get(name).unwrap()),
        ["step#2", "step", "2"]
    );
    assert_eq!(catalog(&config).unwrap().get("tool").unwrap().timeout, Some(2));
}

#[test]
fn swarms_output_pointers_are_kept() {
    let output = json!({"format": "json", "result_ptr": "/answer", "ok_from": "/ok", "stats": {"usage_ptr": "/used"}});
    let (config, _) = swarm(json!({"argv": ["tool"], "stdin": "{prompt}", "output": output}));
    for (ok, ending) in [(true, Ending::Completed), (false, Ending::Failed(ErrorKind::Model))] {
        let document = json!({"answer": "Hi.", "ok": ok, "used": {"prompt_tokens": 7, "output_tokens": 2}});
        let facts = Recording::of_tool(&config, &[document]).play().facts;
        assert_eq!((&*facts.final_text, facts.tokens, facts.ending), ("Hi.", [7, 2, 0, 0], ending));
    }
}

fn swarm_stream(mode: &str, events: &[Value]) -> Outcome {
    let (config, _) = swarm(json!({"argv": ["tool"], "stdin": "{prompt}", "stream_mode": mode}));
    let line = |event: &Value| if mode == "sse_events" { format!("data: {event}\n") } else { event.to_string() };
    Recording::of_tool(&config, &events.iter().map(line).collect::<Vec<_>>()).play()
}

fn inline(value: Value) -> Value {
    json!({"kind": "inline", "value": value})
}

#[test]
fn swarms_stream_events_pass_through_the_mapped_rules() {
    let artifact = json!({"type": "artifact", "name": "log", "content": {"kind": "file_ref", "path": "log.txt"}});
    let events = [
        json!({"type": "progress", "stage": "reading"}),
        json!({"type": "partial", "chunk": inline(json!("Hel"))}),
        json!({"type": "partial", "chunk": inline(json!("lo"))}),
        artifact.clone(),
        json!({"type": "final", "ok": true, "content": inline(json!("Hello."))}),
    ];
    for mode in ["ndjson_lines", "sse_events"] {
        let Outcome { facts, notes, raw, .. } = swarm_stream(mode, &events);
        assert_eq!((&*facts.text, &*facts.final_text, facts.ending), ("Hello", "Hello.", Ending::Completed), "{mode}");
        assert_eq!((notes, raw), (vec!["reading".to_owned()], vec![artifact.clone()]), "{mode}");
    }
}

#[test]
fn swarms_final_event_decides_the_ending() {
    let file = json!({"kind": "file_ref", "path": "answer.txt"});
    let cases = [
        (true, inline(json!({"score": 3})), Ending::Completed, Some(json!({"score": 3}))),
        (true, file.clone(), Ending::Completed, Some(file)),
        (false, inline(json!("It broke.")), Ending::Failed(ErrorKind::Model), None),
    ];
    for (ok, content, ending, structured) in cases {
        let mut outcome = swarm_stream("ndjson_lines", &[json!({"type": "final", "ok": ok, "content": content})]);
        assert_eq!((outcome.facts.ending, outcome.turns.remove(0).structured), (ending, structured));
    }
    let without_final = swarm_stream("ndjson_lines", &[json!({"type": "progress", "stage": "reading"})]);
    assert_eq!(without_final.facts.ending, Ending::Unfinished);
}
