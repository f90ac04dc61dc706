//! `terret serve`, over real sockets.

mod client;
mod controls;
mod guard;
mod lifetime;
mod openapi;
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

/// Shell that waits until the test puts this file in the repository.
fn until_file(name: &str) -> String {
    format!("until [ -e {name} ]; do sleep 0.02; done")
}
