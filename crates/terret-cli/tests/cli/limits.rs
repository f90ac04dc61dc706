//! Input past a limit is refused by that limit's name, and nothing within one brings Terret down.

use serde_json::{Map, Value, json};

use crate::support::*;

fn world() -> World {
    let world = World::new();
    world.configure("[vendors.sh]\nargv = ['sh']\nstdin = '{prompt}'");
    world
}

fn plan(world: &World, request: impl AsRef<[u8]>) -> Ran {
    world.terret(&["run", "sh", "true", "--dry-run", "--request", &world.file("request", request)])
}

fn nested(levels: usize) -> String {
    "[".repeat(levels) + &"]".repeat(levels)
}

#[test]
fn dotted_keys_and_tables_count_towards_one_depth() {
    let (world, key) = (world(), ["a"; 60].join("."));
    let deep = format!("{}1{}", format!("{{{key}=").repeat(60), "}".repeat(60));
    let words = ["nested more than 72 levels deep at line 2"];
    plan(&world, format!("[metadata]\na = {deep}")).refused(&words);
    world.terret(&["import", &world.file("layover.toml", format!("\na = {deep}"))]).refused(&words);
    let script = world.file("script.toml", format!("[[step]]\nanswer = {deep}"));
    world.terret(&["run", "claude", "Go.", "--rehearse", &script]).refused(&words);
    let wide = format!("a = [{}]\n{key} = '{deep}' # {deep}", "{ b.c = 1.5 }, [0.5],\n".repeat(200));
    plan(&world, format!("[metadata]\nwide.{wide}")).ok();
}

#[test]
fn nesting_is_refused_from_one_level_past_its_limit() {
    let world = world();
    let request = |levels| format!(r#"{{"metadata": {{"a": {}}}}}"#, nested(levels));
    plan(&world, request(64)).ok();
    plan(&world, request(65)).refused(&["metadata", "more than 64 levels"]);
    plan(&world, request(125)).refused(&["metadata", "more than 64 levels"]);
    plan(&world, request(126)).refused(&["metadata: it is nested more than 127 levels"]);
}

#[test]
fn large_parts_of_a_request_are_refused() {
    let world = world();
    let link = |number: usize| (number.to_string(), json!({"$ref": format!("#/$defs/{}", number + 1)}));
    let chain: Map<String, Value> = (0..20_000).map(link).chain([("20000".into(), json!({}))]).collect();
    let skill = |number| json!({"id": format!("s{number}"), "name": "s", "instruction_fragment": "s"});
    let cases = [
        (json!({"schema": {"$ref": "#/$defs/0", "$defs": chain}}), "more than 5000 objects"),
        (json!({"metadata": {"a": "x".repeat(1 << 20)}}), "limit of 1048576 bytes"),
        (json!({"verify": "x".repeat(65_537)}), "at most 65536 bytes"),
        (json!({"project": {"skills": (0..2001).map(skill).collect::<Vec<_>>()}}), "more than 2000 files"),
    ];
    for (request, words) in cases {
        plan(&world, request.to_string()).refused(&[words]);
    }
    plan(&world, json!({"verify": "x".repeat(65_536)}).to_string()).ok();
    let quoting = plan(&world, json!({"k".repeat(1 << 20): 1}).to_string());
    assert!(quoting.stderr.len() < 10_000 && quoting.stderr.contains("unknown key"));
}

#[test]
fn a_batch_cannot_multiply_one_request_past_the_memory() {
    let world = world();
    let prompt = vec![b'x'; 15 << 20];
    let ran = world.terret_with_stdin(&["compare", "sh", "--repeat", "100000"], &prompt);
    ran.refused(&["together they pass the limit of 268435456 bytes"]);
}

#[test]
fn a_huge_or_endless_file_is_not_read() {
    let world = world();
    let profile = world.file("profile.toml", "project_memory = 'Remember.'");
    for make in ["mkfifo", "dd bs=1 count=0 seek=50G 2> /dev/null of=CLAUDE.md; :"] {
        world.sh(&format!("rm -f CLAUDE.md; {make} CLAUDE.md")).ok();
        world.terret(&["project", "claude", "--profile", &profile]).refused(&["CLAUDE.md", "a file of at most"]);
    }
    world.sh("mkdir skill; echo Text. > skill/SKILL.md; mv CLAUDE.md skill/data").ok();
    let profile = world.file("profile.toml", format!("skill_dirs = ['{}/skill']", world.work.display()));
    world.terret(&["run", "claude", "Go.", "--profile", &profile, "--dry-run"]).refused(&["more than 268435456 bytes"]);
}

#[test]
fn a_cli_that_prints_without_end_is_stopped() {
    let world = world();
    let ran = world.sh(&format!(
        "'{}' run sh 'trap \"\" TERM; yes $(printf %010000d 0)' > /dev/null",
        env!("CARGO_BIN_EXE_terret")
    ));
    assert!(ran.status == Some(1) && ran.stderr.contains("the 128 MiB that one reply may have"), "{ran:?}");
}

#[test]
fn values_are_counted_before_they_are_decoded() {
    let (world, zeros) = (world(), "0,".repeat(1_000_000));
    for request in [format!(r#"{{"metadata": {{"a\\": [{zeros}0]}}}}"#), format!("metadata.a = [{zeros}0]")] {
        plan(&world, request).refused(&["more than 1000000 values"]);
    }
    for request in [json!({"system": format!("\"{zeros}{zeros}")}).to_string(), format!("system = '{zeros}{zeros}'")] {
        plan(&world, request).ok();
    }
}

#[test]
fn a_clis_own_settings_are_read_whole_or_refused() {
    let world = world();
    world.sh("mkdir -p ~/.copilot .github/hooks; echo {} > .github/hooks/a.json").ok();
    world.terret(&["run", "copilot", "Go.", "--dry-run"]).ok();
    world.sh("dd bs=1 count=0 seek=50G of=$HOME/.copilot/config.json 2> /dev/null").ok();
    world.terret(&["run", "copilot", "Go.", "--dry-run"]).refused(&["config.json", "at most 33554432 bytes"]);
}

#[test]
fn a_server_that_the_tool_list_leaves_out_is_named() {
    let world = world();
    let profile =
        world.file("profile.toml", "toolsets = [{ id = 't', mcp_servers = [{ name = 'docs', command = 'true' }] }]");
    let plan = |tools| {
        world.terret(&["run", "claude", "Go.", "--profile", &profile, "--dry-run", "--allowed-tools", tools]).ok()
    };
    let note = "The MCP server `docs` is not started";
    assert!(plan("read").contains(note) && !plan("read,mcp").contains(note));
}

#[test]
fn the_deepest_answer_and_an_answer_of_null_are_read_back() {
    let world = world();
    for answer in [nested(127), "null".into()] {
        let script = format!("echo '{answer}'; exit");
        world.terret(&["run", "sh", &script, "--schema", &world.file("schema.json", "{}")]).ok();
        let listed = world.terret(&["runs", "-o", "json"]).ok().replace([' ', '\n'], "");
        assert!(listed.contains(&format!(r#""structured_output":{answer}"#)), "{listed}");
    }
}
