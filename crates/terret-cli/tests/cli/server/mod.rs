//! `terret serve`, over real sockets.

mod batches;
mod client;
mod controls;
mod guard;
mod lifetime;
mod openapi;
mod overview;
mod runs;
mod sessions;
mod socket;
mod streams;

use serde_json::{Value, json};

use crate::support::World;

/// A request for the stand-in vendor.
fn task(world: &World, prompt: &str) -> Value {
    json!({ "vendor": "child", "workdir": world.work, "prompt": prompt })
}

fn with(mut request: Value, more: Value) -> Value {
    request.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    request
}

#[test]
fn mcp_wants_the_token_and_a_stream_says_where_it_begins() {
    let world = crate::faults::plain("cat");
    let server = client::Served::start(&world);
    server.send_bare("POST", "/mcp", &[("Content-Type", "application/json")], "{}").text(401);
    let start = server.get("/api/cli/runs/events").header("first-event-after").to_owned();
    let id = server.start_run(&task(&world, "hi"));
    let first =
        &server.send("GET", "/api/cli/runs/events", &[("Last-Event-ID", &start)], ()).stream().through("run_started")
            [0];
    assert!(id.ends_with(first["run_id"].as_str().unwrap()));
}

/// Shell that waits until the test puts this file in the repository.
fn until_file(name: &str) -> String {
    format!("until [ -e {name} ]; do sleep 0.02; done")
}
