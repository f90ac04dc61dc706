//! Batches, comparisons and patches.

use serde_json::json;

use super::client::{Served, run_path};
use crate::worktrees::busy_repository;

#[test]
fn a_comparisons_patch_is_read_and_applied() {
    let world = busy_repository();
    let server = Served::start(&world);
    let comparison =
        json!({"contenders": ["sh"], "repeat": 2, "request": {"prompt": "echo $$ > made", "workdir": world.work}});
    let id = server.post("/api/cli/comparisons", &comparison).json(202)["batch_id"].as_str().unwrap().to_owned();
    let state = server.get(&format!("/api/cli/batches/{id}?wait=true")).json(200);
    assert_eq!((&state["finished"], &state["completed"]), (&json!(true), &json!(2)));
    let [winner, other] = [0, 1].map(|index| run_path(state["runs"][index].as_str().unwrap()));
    assert!(server.get(&format!("{winner}/diff")).text(200).contains("+++ b/made"));
    assert_eq!(server.poke(&format!("{winner}/apply")).json(200)["applied"], true);
    assert!(world.read("made").is_some() && server.poke(&format!("{other}/apply")).text(409).contains("made"));
}

#[test]
fn a_batch_is_checked_first_and_can_be_cancelled() {
    let world = busy_repository();
    let server = Served::start(&world);
    let task = json!({"vendor": "sh", "prompt": "echo > begun; sleep 600", "workdir": world.work});
    server.post("/api/cli/batches", &json!({"tasks": [task, {"vendor": "sh"}]})).problem(
        400,
        "tasks[1].workdir",
        "missing",
    );
    let started = server.post("/api/cli/batches", &json!({"tasks": [task, task], "concurrency": 1})).json(202);
    let path = format!("/api/cli/batches/{}", started["batch_id"].as_str().unwrap());
    world.await_file("begun");
    server.poke(&format!("{path}/cancel")).text(202);
    let state = server.get(&format!("{path}?wait=true")).json(200);
    assert_eq!((&state["cancelled"], &state["failed"], &state["runs"][1]), (&json!(true), &json!(1), &json!(null)));
    server.get("/api/cli/batches/unknown").text(404);
}
