//! The OpenAPI document is current, and true of the server.

use serde_json::json;

use super::{client::*, sessions::with_interface};
use crate::{docs::assert_current, faults::claude_like, support::*};

#[test]
fn the_document_in_docs_is_current() {
    let world = World::new();
    let document = Served::start(&world).get("/api/openapi.json").json(200);
    assert_current("openapi.json", &format!("{document:#}\n"));
}

/// The server has no vendor on its PATH, so no generated request can start anything.
fn run_schemathesis(mut world: World, settings: &str, flags: &[&str]) -> String {
    let program = repository_root().join("target/schemathesis/bin/schemathesis");
    assert!(program.exists(), "schemathesis is missing: run scripts/test, which installs it");
    world.configure("");
    world.env.insert("PATH".into(), world.root.join("nothing").display().to_string());
    let served = Served::start(&world);
    let checks = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance,\
                  response_headers_conformance,negative_data_rejection,unsupported_method,ignored_auth";
    let mut command = world.program(program.to_str().unwrap());
    command.args(["--config-file", &world.file("schemathesis.toml", settings), "run"]);
    command.arg(format!("http://{}/api/openapi.json", served.address));
    command.args(["--header", &format!("Authorization: {}", served.bearer()), "--checks", checks]);
    command.args(["--max-examples", "25", "--generation-deterministic", "--suppress-health-check", "all"]);
    let ran = Ran::from(command.args(flags).output().unwrap());
    assert_eq!(ran.status, Some(0), "{}{}", ran.stdout, ran.stderr);
    assert_eq!(served.stop().status, Some(0));
    ran.stdout
}

/// Generated ids name nothing, so these operations are given a real one.
fn run_schemathesis_on(world: World, id: &str, collection: &str) {
    let paths = format!(r"^/api/cli/{collection}/\{{id\}}");
    let flags = ["--include-path-regex", &paths, "--include-operation-id", &format!("list_{collection}")];
    let report = run_schemathesis(world, &format!("[parameters]\n'path.id' = '{id}'"), &flags);
    assert!(!report.contains("Missing test data"), "{report}");
}

#[test]
fn schemathesis_finds_no_fault() {
    // That stream never ends.
    run_schemathesis(World::new(), "", &["--exclude-operation-id", "follow_all_runs"]);
}

#[test]
fn schemathesis_finds_no_fault_in_a_stored_run() {
    let call = json!({ "type": "tool_use", "id": "1", "name": "Bash", "input": { "command": "ls" } });
    let message = json!({ "type": "assistant", "message": { "id": "m", "content": [call] } });
    let world = claude_like(&format!("say Looking.; echo '{message}'; echo chatter; finish Done."));
    let run = world.run(&["child", "Go."]).completed("Done.");
    assert_eq!(run.calls().len(), 1);
    run_schemathesis_on(world, &run.id, "runs");
}

#[test]
fn schemathesis_finds_no_fault_in_an_ended_session() {
    let world = with_interface("echo Goodbye.");
    let id = world.terret(&["session", "start", "child"]).ok().trim().to_owned();
    world.terret(&["logs", &id, "--follow"]).ok();
    run_schemathesis_on(world, &id, "sessions");
}
