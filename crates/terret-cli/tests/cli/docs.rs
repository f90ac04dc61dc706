//! Keeps the manual true. `UPDATE_DOCS=1 scripts/test docs` rewrites its generated parts.

use std::{collections::BTreeSet, fs};

use serde_json::json;
use terret::{
    Config, limits,
    vendors::{Capability, Catalog},
    wire_name,
};

use crate::support::*;

fn page(name: &str) -> String {
    fs::read_to_string(repository_root().join("docs").join(name)).unwrap_or_default()
}

#[track_caller]
pub fn assert_current(name: &str, wanted: &str) {
    if std::env::var_os("UPDATE_DOCS").is_some() {
        fs::write(repository_root().join("docs").join(name), wanted).unwrap();
    }
    assert!(page(name) == wanted, "docs/{name} is stale: run UPDATE_DOCS=1 scripts/test docs");
}

#[track_caller]
fn assert_table_current(name: &str, rows: impl Iterator<Item = Vec<String>>) {
    let mut rows: Vec<Vec<String>> = rows.collect();
    rows.insert(1, vec!["---".into(); rows[0].len()]);
    let table: String = rows.iter().map(|row| format!("| {} |\n", row.join(" | "))).collect();
    let page = page(name);
    let (before, rest) = page.split_once("<!-- generated -->\n").unwrap();
    let (_, after) = rest.split_once("<!-- end -->").unwrap();
    assert_current(name, &format!("{before}<!-- generated -->\n{table}<!-- end -->{after}"));
}

fn built_ins() -> Catalog {
    Catalog::new(&Default::default(), Default::default()).unwrap()
}

#[test]
fn the_table_of_capabilities_is_current() {
    let catalog = built_ins();
    let vendors = || catalog.names().into_iter().map(|name| catalog.get(name).unwrap());
    let row = |label: String, cells: Vec<String>| [vec![label], cells].concat();
    let version = |package: Option<&String>| {
        package.map_or("never run", |package| package.rsplit_once('@').unwrap().1).to_owned()
    };
    let top = [
        row(String::new(), catalog.names().into_iter().map(|name| format!("`{name}`")).collect()),
        row("Tested with".into(), vendors().map(|vendor| version(vendor.package.as_ref())).collect()),
    ];
    let rows = Capability::ALL.iter().map(|(capability, meaning)| {
        let cells =
            vendors().map(|vendor| if vendor.abilities().contains(capability) { "yes" } else { "-" }.to_owned());
        row(format!("{meaning} (`{}`)", wire_name(capability)), cells.collect())
    });
    assert_table_current("vendors.md", top.into_iter().chain(rows));
}

#[test]
fn the_table_of_limits_is_current() {
    let rows = limits::TABLE.iter().map(|(value, unit, meaning)| {
        let scales: &[(u64, &str)] = match *unit {
            "bytes" => &[(1 << 30, "GiB"), (1 << 20, "MiB"), (1 << 10, "KiB")],
            "seconds" => &[(86_400, "days"), (3600, "hours"), (60, "minutes")],
            _ => &[],
        };
        let is_round = |(scale, unit): &(u64, &str)| value % scale == 0 && (value > scale || unit.ends_with('B'));
        let (scale, unit) = scales.iter().copied().find(is_round).unwrap_or((1, unit));
        vec![meaning.to_string(), format!("{} {unit}", value / scale)]
    });
    let catalog = built_ins();
    let prompts = catalog.names().into_iter().filter_map(|name| {
        let vendor = catalog.get(name).unwrap();
        let (limit, unit) =
            vendor.max_prompt_bytes.zip(Some("bytes")).or(vendor.max_prompt_chars.zip(Some("characters")))?;
        Some(vec![format!("A prompt for `{name}`"), format!("{limit} {unit}")])
    });
    assert_table_current("limits.md", std::iter::once(vec!["What".into(), "Limit".into()]).chain(rows).chain(prompts));
}

#[test]
fn the_configuration_schema_is_current() {
    assert_current("config.schema.json", &World::new().terret(&["schema", "config"]).ok());
}

fn toml_examples(name: &str) -> Vec<String> {
    page(name).split("```toml\n").skip(1).map(|rest| rest.split_once("```").unwrap().0.to_owned()).collect()
}

#[test]
fn every_example_in_the_guide_to_adding_a_cli_runs() {
    let mut dialects = BTreeSet::new();
    for example in toml_examples("adding-a-cli.md") {
        let mut config = Config::parse(&example).unwrap();
        let (name, definition) = config.vendors.iter_mut().next().unwrap();
        let (name, program) = (name.clone(), definition.program_name());
        dialects.insert(definition.dialect_name().to_owned());
        let world = World::new();
        if program == "agy" {
            definition.program = Some(fixture("agy"));
            world.configure(&json!(config).to_string());
            world.run(&[&name, "Hello."]).completed("You said: Hello.");
            continue;
        }
        if !example.contains("rehearsal") {
            definition.rehearsal = built_ins().get(&program).unwrap().rehearsal.clone();
        }
        world.configure(&json!(config).to_string());
        let run =
            world.rehearse(&name, "say = 'Looking.', read = '.git/HEAD'\nsay = 'Hello.'", &[]).completed("Hello.");
        if example.contains("usage") {
            assert_eq!(run.tokens()[0], 200, "{name}");
        }
    }
    assert_eq!(Vec::from_iter(dialects), ["acp", "antigravity", "claude", "codex", "copilot", "mapped", "plain"]);
}

#[test]
fn the_other_examples_are_accepted() {
    let mut world = World::new();
    world.env.insert("TRACKER_TOKEN".into(), "some-token".into());
    world.file("home/.kube/config", "current-context: a\ncontexts: [{name: a}]");
    world.file("skills/release-notes/SKILL.md", "Write them.");
    for (name, flag) in [
        ("profiles.md", "--profile"),
        ("rehearsal.md", "--rehearse"),
        ("running.md", "--request"),
        ("docker.md", "--request"),
        ("kubernetes.md", "--request"),
        ("configuration.md", "--config"),
    ] {
        let examples = toml_examples(name);
        assert!(!examples.is_empty(), "{name}");
        for example in examples {
            world.terret(&["run", "claude", "Go.", "--dry-run", flag, &world.file("example.toml", example)]).ok();
        }
    }
}
