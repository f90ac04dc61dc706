//! Starting and stopping the server, and its limits.

use std::{io::Write, net::TcpStream};

use serde_json::json;
use terret::limits;

use super::{client::*, task};
use crate::{faults::plain, support::*};

#[test]
fn sigterm_cancels_runs_and_ends_streams_after_their_last_events() {
    let seconds = unique_seconds();
    let world = plain(&format!("trap '' TERM INT; echo > started; sleep {seconds}"));
    let config = std::fs::read_to_string(&world.env["TERRET_CONFIG"]).unwrap();
    world.configure(&format!("max_concurrent_runs = 1\n{config}"));
    let served = Served::start(&world);
    let all = served.get("/api/cli/runs/events").stream();
    let [running, queued] = [(); 2].map(|()| served.start_run(&task(&world, "Go.")));
    let one = served.get(&format!("{running}/events")).stream();
    world.await_file("started");
    assert_eq!(served.get(&queued).json(200)["status"], "queued");
    let _idle = TcpStream::connect(&served.address).unwrap();

    served.stop().ok();
    assert_eq!(one.rest().pop().unwrap()["reason"], "cancelled");
    assert_eq!(all.filter(|(_, event)| event["reason"] == "cancelled").count(), 2);
    assert!(!is_running(&seconds));
    assert_eq!(world.private_files(), [] as [std::path::PathBuf; 0]);
}

#[test]
fn sigterm_spares_other_processes_runs_and_outwaits_no_client() {
    let world = plain(&format!("exec sleep {}", unique_seconds()));
    let served = Served::start(&world);
    let mut unfinished = TcpStream::connect(&served.address).unwrap();
    unfinished.write_all(b"GET /healthz HTTP/1.1\r\n").unwrap();
    let elsewhere = world.spawn(&["run", "child", "Go.", "--output", "json"]);
    let id = world.await_run(|run| run["status"] == "running");
    let stream = served.get(&format!("{}/events", run_path(&id))).stream();
    served.stop().ok();
    assert!(stream.rest().iter().all(|event| event["kind"] != "run_finished"));
    assert_eq!(world.terret(&["show", &id, "--output", "json"]).json()["status"], json!("running"));
    world.terret(&["cancel", &id]).ok();
    world.finished(elsewhere.wait()).cancelled();
}

#[test]
fn a_port_in_use_is_named() {
    let world = World::new();
    let served = Served::start(&world);
    let second = world.terret(&["serve", "--port", served.address.split_once(':').unwrap().1]);
    assert_eq!(second.status, Some(1));
    assert!(second.stderr.contains(&format!("cannot listen on {}", served.address)), "{second:?}");
}

#[test]
fn a_connection_past_the_limit_is_told_so() {
    let world = World::new();
    let served = Served::start(&world);
    let mut streams: Vec<Stream> =
        (0..limits::CONNECTIONS).map(|_| served.get("/api/cli/runs/events").stream()).collect();
    let refused = served.get("/healthz");
    assert_eq!(refused.header("retry-after"), "1");
    refused.problem(503, "", "limit");
    streams.pop();
    eventually("a place to be free", || (served.get("/healthz").0.status() == 200).then_some(()));
}
