//! The real CLIs' recordings, checked against what their scripts told the model to do.

use std::{collections::BTreeMap, fs, sync::LazyLock};

use serde::Deserialize;
use serde_json::{Map, Value};
use terret_protocol::{ErrorKind, ToolKind, Usage};

use crate::replay::{Ending, Facts, Recording, State, recordings_dir};

/// What the scripted model reports for each reply.
const TOKENS: [u64; 4] = [100, 20, 30, 40];

static SCENARIOS: LazyLock<BTreeMap<String, Scenario>> =
    LazyLock::new(|| toml::from_str(include_str!("../recordings/scenarios.toml")).unwrap());

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Scenario {
    vendors: Vec<String>,
    script: String,
    request: Map<String, Value>,
    resumes: bool,
    denied: bool,
    error: Option<ErrorKind>,
}

impl Scenario {
    /// The steps that the recorded run plays.
    fn steps(&self) -> Vec<Value> {
        let script: Value = toml::from_str(&self.script).unwrap();
        script["step"].as_array().unwrap()[usize::from(self.resumes)..].to_vec()
    }
}

pub fn recording(vendor: &str, name: &str) -> Recording {
    let mut recording = Recording::load(vendor, name);
    let Some(scenario) = SCENARIOS.get(name).filter(|_| vendor != "antigravity") else { return recording };
    for (field, value) in scenario.request.iter().filter(|(field, _)| vendor != "codex-exec" || *field != "allow") {
        recording.request[field] = value.clone();
    }
    if vendor == "opencode" {
        // A rehearsal names its model, and OpenCode is told of it in a request.
        recording.request["model"] = "rehearsal/model".into();
    }
    if scenario.resumes {
        let [input_tokens, output_tokens, cache_read_tokens, cache_write_tokens] = tokens(vendor, 1);
        recording.usage_before =
            Usage { input_tokens, output_tokens, cache_read_tokens, cache_write_tokens, ..Usage::default() };
    }
    recording
}

/// One scenario, on each vendor that it names.
pub fn recordings(name: &str) -> Vec<Recording> {
    SCENARIOS[name].vendors.iter().map(|vendor| recording(vendor, name)).collect()
}

pub fn all_recordings() -> Vec<Recording> {
    SCENARIOS.keys().flat_map(|name| recordings(name)).collect()
}

/// Two of the model's APIs have no count of cache writes.
fn tokens(vendor: &str, replies: u64) -> [u64; 4] {
    let [input, output, read, written] = TOKENS.map(|count| count * replies);
    [input, output, read, if matches!(vendor, "gemini" | "opencode") { 0 } else { written }]
}

fn expected(Recording { vendor, name, .. }: &Recording) -> Facts {
    let scenario = &SCENARIOS[name];
    if let Some(kind) = scenario.error {
        return Facts { ending: Ending::Failed(kind), ..Facts::default() };
    }
    let (mut facts, mut replies) = (Facts { ending: Ending::Completed, ..Facts::default() }, 0);
    for step in scenario.steps() {
        if step["fail"].is_number() || step["cut"] == true {
            facts.retries += 1;
            continue;
        }
        replies += 1 + step["delegate"]["step"].as_array().map_or(0, Vec::len) as u64;
        facts.reasoning += step["think"].as_str().unwrap_or_default();
        if let Some(said) = step["say"].as_str() {
            facts.text += said;
            facts.final_text = said.to_owned();
        }
        let state = match step["run"].as_str() {
            _ if scenario.denied => State::Denied,
            // Gemini CLI's stream does not reveal a command's exit status.
            Some(command) if command.ends_with("exit 3") && vendor != "gemini" => State::Failed,
            _ => State::Done,
        };
        use ToolKind::*;
        let kinds = [("write", Edit), ("run", Shell), ("call", Shell), ("delegate", Agent)];
        facts.calls.extend(kinds.iter().filter(|(key, _)| step.get(key).is_some()).map(|(_, kind)| (*kind, state)));
    }
    Facts { tokens: tokens(vendor, replies), ..facts }
}

/// The recording, edited or not, must give the facts of its script.
#[track_caller]
pub fn verify(recording: &Recording) {
    let mut outcome = recording.play();
    let wanted = expected(recording);
    // What was streamed before a reply broke off cannot be taken back.
    if let Some(cut) = SCENARIOS[&recording.name].steps().iter().find(|step| step["cut"] == true) {
        let abandoned = outcome.facts.text.strip_suffix(&wanted.text).unwrap_or(&outcome.facts.text);
        assert!(cut["say"].as_str().unwrap().starts_with(abandoned), "{recording}: {abandoned}");
        outcome.facts.text.drain(..abandoned.len());
    }
    // How often a CLI tries before it gives up is its own affair.
    if wanted.ending == Ending::Failed(ErrorKind::Auth) {
        outcome.facts.retries = 0;
    }
    assert_eq!(outcome.facts, wanted, "{recording}");
    assert_eq!((outcome.turns.len(), outcome.stray_calls), (1, vec![]), "{recording}");
}

#[test]
fn every_recording_gives_the_facts_of_its_script() {
    all_recordings().iter().for_each(verify);
}

#[test]
fn tool_calls_carry_their_input_and_output() {
    for recording in recordings("tool") {
        let outcome = recording.play();
        let [write, command] = &outcome.calls[..] else { panic!("{recording}: {:?}", outcome.calls) };
        assert!(write.input.to_string().contains("new.txt"), "{recording}: {write:?}");
        assert!(command.input.to_string().contains("cat new.txt"), "{recording}: {command:?}");
        assert!(command.output.to_string().contains("fresh words"), "{recording}: {command:?}");
    }
}

#[test]
fn only_a_priced_model_has_a_cost() {
    for recording in recordings("text") {
        let cost = recording.play().usage.cost_usd;
        assert_eq!(cost.map(|cost| cost > 0.0), (recording.vendor == "claude").then_some(true), "{recording}");
    }
}

/// Otherwise the recorded replies would answer requests that are no longer made.
#[test]
fn each_dialect_asks_and_answers_as_it_did_when_recorded() {
    let gist = |message: &Value| {
        let pointers = ["/type", "/method", "/id", "/result", "/response/request_id", "/response/response/behavior"];
        pointers.map(|pointer| message.pointer(pointer).cloned())
    };
    for recording in all_recordings().iter().filter(|recording| !matches!(&*recording.vendor, "copilot" | "codex-exec"))
    {
        let recorded = recording.lines.iter().filter(|(channel, _)| channel == "in");
        let recorded: Vec<_> = recorded.map(|(_, text)| gist(&serde_json::from_str(text).unwrap())).collect();
        let written: Vec<_> = recording.play().written.iter().map(gist).collect();
        assert_eq!(written, recorded, "{recording}: if the change is meant, run scripts/record");
    }
}

#[test]
fn no_recording_lacks_a_scenario() {
    for vendor in &SCENARIOS["text"].vendors {
        for file in fs::read_dir(recordings_dir().join(vendor)).unwrap() {
            let path = file.unwrap().path();
            let scenario = SCENARIOS.get(path.file_stem().unwrap().to_str().unwrap());
            assert!(scenario.is_some_and(|scenario| scenario.vendors.contains(vendor)), "{}", path.display());
        }
    }
}
