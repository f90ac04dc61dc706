//! mlua-swarm's subprocess templates. There `{prompt}` is the text, as it is here.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Value, json};
use terret_protocol::{Refusal, document};

use super::Imported;
use crate::Template;

const PLACEHOLDERS: [&str; 8] =
    ["prompt", "system", "system_file", "model", "tools_csv", "work_dir", "task_id", "attempt"];
const CARRIED: [&str; 8] = ["name", "argv", "stdin", "env", "cwd", "output", "stream_mode", "timeout_ms"];

#[derive(Deserialize)]
struct Blueprint {
    subprocesses: Vec<Subprocess>,
}

#[derive(Deserialize)]
struct Subprocess {
    name: String,
    argv: Vec<String>,
    stdin: Option<String>,
    #[serde(default)]
    env: BTreeMap<String, String>,
    cwd: Option<String>,
    output: Option<Value>,
    stream_mode: Option<String>,
    timeout_ms: Option<u64>,
}

pub(super) fn read(source: &Value, imported: &mut Imported) -> Result<(), Refusal> {
    for (index, template) in document::from_value::<Blueprint>(source.clone())?.subprocesses.into_iter().enumerate() {
        let mut notes = Vec::new();
        let entry = entry(&template, &mut notes);
        let place = format!("{}: ", template.name);
        imported.add("swarm", &template.name, entry);
        imported.notes.extend(notes.into_iter().map(|note| format!("{place}{note}")));
        imported.name_the_rest(&place, &source["subprocesses"][index], &CARRIED);
        imported.name_the_rest(
            &place,
            &source["subprocesses"][index]["output"],
            &["format", "result_ptr", "ok_from", "stats"],
        );
    }
    imported.name_the_rest("", source, &["subprocesses", "schema_version", "id"]);
    imported.notes.push("MSE_TOKEN_AGENT_ID, MSE_TOKEN_NONCE and MSE_CTX_AGENT are not set".into());
    Ok(())
}

fn entry(template: &Subprocess, notes: &mut Vec<String>) -> Value {
    let mut translate = |text: &String| {
        Template::translate(text, |word| {
            let known = PLACEHOLDERS.into_iter().find(|known| *known == word);
            notes.extend(known.is_none().then(|| format!("mlua-swarm rejects `{{{word}}}`; here it stays text")));
            let doubled = format!("{{{{{word}}}}}");
            if known.is_some() && text.contains(&doubled) {
                notes.push(format!(
                    "`{doubled}` is the text `{{{word}}}` here; to fill it, put spaces between the braces"
                ));
            }
            known
        })
    };
    let mut env = json!({"MSE_TASK_ID": "{task_id}", "MSE_ATTEMPT": "{attempt}"});
    template.env.iter().for_each(|(name, value)| env[name] = json!(translate(value)));
    let mut entry = json!({
        "argv": template.argv.iter().map(&mut translate).collect::<Vec<_>>(),
        "stdin": template.stdin.as_ref().map(&mut translate),
        "cwd": template.cwd.as_ref().map(&mut translate),
        "env": env,
        "stream_mode": template.stream_mode,
        "timeout": template.timeout_ms.map(|milliseconds| milliseconds.div_ceil(1000)),
    });
    if template.timeout_ms.is_some_and(|milliseconds| milliseconds % 1000 != 0) {
        notes.push("`timeout_ms` is rounded up to whole seconds".into());
    }
    if let Some(output) = &template.output {
        let stats = &output["stats"];
        entry["output"] = json!({
            "format": output["format"], "result_ptr": output["result_ptr"], "ok_from": output["ok_from"],
            "usage_ptr": stats["usage_ptr"], "model_ptr": stats["model_ptr"], "num_turns_ptr": stats["num_turns_ptr"],
        });
        if output["ok_from"].as_str().is_some_and(|source| source != "exit_code") {
            notes.push("success needs exit status 0 as well as `ok_from`".into());
        }
    }
    if template.stream_mode.is_some() {
        (entry["dialect"], entry["rules"]) = (json!("mapped"), stream_rules());
        notes.push("`artifact` events, and chunks that name a file, arrive as `raw_vendor_event`".into());
    }
    entry
}

/// mlua-swarm's own events.
fn stream_rules() -> Value {
    let last = |ok: bool, kind: &str, pointer: &str| {
        let when = json!({"/type": "final", "/ok": ok, "/content/kind": kind});
        json!({"when": when, "emit": if ok { "finished" } else { "failed" }, "with": {"text": pointer}})
    };
    json!([
        {"when": {"/type": "progress"}, "emit": "note", "with": {"text": "/stage"}},
        {"when": {"/type": "partial", "/chunk/kind": "inline"}, "emit": "text", "with": {"text": "/chunk/value"}},
        last(true, "inline", "/content/value"),
        last(true, "file_ref", "/content"),
        last(false, "inline", "/content/value"),
        last(false, "file_ref", "/content"),
    ])
}
