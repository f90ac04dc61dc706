//! layover's runners. There `{prompt}` is the path of a file, and stdin always carries the text.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Value, json};
use terret_protocol::{Refusal, document};

use super::Imported;
use crate::{Placeholder, Template, catalog::built_in};

#[derive(Deserialize)]
struct File {
    runners: BTreeMap<String, Runner>,
}

#[derive(Deserialize)]
struct Runner {
    #[serde(default)]
    command: Vec<String>,
    cli: Option<String>,
    #[serde(default)]
    args: Vec<String>,
    mcp: Option<Wiring>,
}

#[derive(Deserialize)]
struct Wiring {
    flag: String,
    format: String,
    #[serde(default)]
    prefix: String,
}

pub(super) fn read(source: &Value, imported: &mut Imported) -> Result<(), Refusal> {
    for (name, runner) in document::from_value::<File>(source.clone())?.runners {
        let mut notes = Vec::new();
        let entry = match &runner.cli {
            Some(preset) => from_preset(preset, &runner, &mut notes),
            None => from_command(&runner, &mut notes),
        };
        imported.add("layover", &name, entry);
        imported.notes.extend(notes.into_iter().map(|note| format!("{name}: {note}")));
        imported.name_the_rest(&format!("{name}: "), &source["runners"][&name], &["command", "cli", "args", "mcp"]);
    }
    imported.name_the_rest("", source, &["runners"]);
    imported.notes.push("layover clears a CLI's environment; Terret passes its own on, less a vendor's `unset`".into());
    imported.notes.push("layover's own MCP server, LAYOVER_RUN_TOKEN and LAYOVER_MCP_URL are not carried over".into());
    Ok(())
}

fn from_preset(preset: &str, runner: &Runner, notes: &mut Vec<String>) -> Value {
    notes.push(format!(
        "the preset `{preset}` becomes Terret's built-in, whose permissions come from each request's `access`"
    ));
    let base =
        built_in(preset).map(|base| base.argv.iter().map(Template::to_string).collect::<Vec<_>>()).unwrap_or_default();
    let own = arguments(&runner.args, notes).into_iter().filter(|argument| argument != "{args}" && argument != "{mcp}");
    let argv: Vec<String> = if runner.args.is_empty() { Vec::new() } else { base.into_iter().chain(own).collect() };
    json!({"extends": preset, "argv": argv})
}

fn from_command(runner: &Runner, notes: &mut Vec<String>) -> Value {
    let mut argv = arguments(&[&runner.command[..], &runner.args[..]].concat(), notes);
    if argv.iter().any(|argument| argument.contains("{prompt_file}")) {
        notes.push(
            "as in layover, both the file and stdin carry the prompt; if the file is meant for instructions, write \
             `{system_file}`, and otherwise remove `stdin`"
                .into(),
        );
    }
    let mcp = match &runner.mcp {
        Some(Wiring { flag, format, .. }) if format == "codex_toml" && flag == "-c" => {
            notes.push(
                "`mcp` is not carried over, because Codex's `-c` takes no file; the built-in `codex` takes MCP servers"
                    .into(),
            );
            Value::Null
        }
        Some(Wiring { flag, format, prefix }) => {
            let known = if format == "codex_toml" { "codex_toml" } else { "claude_json" };
            notes.extend(
                (known != format).then(|| format!("the MCP format `{format}` is read as `{known}`, as layover does")),
            );
            json!({"flag": flag, "format": known, "prefix": prefix})
        }
        None => Value::Null,
    };
    argv.retain(|argument| argument != "{mcp}" || !mcp.is_null());
    json!({"argv": argv, "stdin": "{prompt}", "mcp": mcp, "output": {"format": "text"}})
}

fn arguments(source: &[String], notes: &mut Vec<String>) -> Vec<String> {
    let mut argv: Vec<String> = Vec::new();
    for (index, argument) in source.iter().enumerate() {
        let mut lost = None;
        let translated = Template::translate(argument, |word| match word {
            "prompt" => Some("prompt_file"),
            "context" | "name" => {
                lost = Some(word.to_owned());
                None
            }
            "model" | "effort" | "mcp" | "args" => {
                Placeholder::ALL.into_iter().map(|(_, name)| name).find(|name| *name == word)
            }
            _ => {
                notes.push(format!("`{{{word}}}` is no placeholder in layover, and stays text"));
                None
            }
        });
        let Some(word) = lost else {
            argv.push(translated);
            continue;
        };
        notes.push(format!("`{argument}` is left out, as layover does when `{{{word}}}` has no value"));
        let before = source[..index].last().and_then(|before| Template::parse(before).ok());
        if !argument.starts_with('-') && before.is_some_and(|before| before.is_bare_option()) {
            argv.pop();
        }
    }
    argv
}
