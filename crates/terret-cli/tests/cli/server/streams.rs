//! The two streams of server-sent events.

use serde_json::{Value, json};

use super::{client::*, task, until_file};
use crate::faults::{claude_like, plain};

const ALL: &str = "/api/cli/runs/events";

fn id_of(run: &str) -> &str {
    run.rsplit('/').next().unwrap()
}

#[test]
fn a_runs_stream_is_live_and_ends_with_the_run() {
    let world = claude_like(&format!(r"say 'one\n\ndata: x\r'; {}; say two; finish two", until_file("go")));
    let served = Served::start(&world);
    let run = served.start_run(&task(&world, "Go."));
    let mut stream = served.get(&format!("{run}/events")).stream();
    let early = stream.through("assistant_text_delta");
    assert_eq!(early.last().unwrap()["text"], "one\n\ndata: x\r");
    assert_eq!(served.get(&format!("{run}/events?follow=false")).stream().rest(), early);
    world.put("go", "");
    let events = [early, stream.rest()].concat();
    assert_eq!(events, world.events(id_of(&run)));
    assert_eq!(served.get(&format!("{run}/events?after=2")).stream().rest(), events[2..]);
    assert_eq!(served.get(&format!("{run}/events?after={}", u64::MAX)).stream().count(), 0);
    served.get(&format!("{run}/events?after=1-1")).problem(400, "after", "not an id of this stream");
    served.send("GET", ALL, &[("Last-Event-ID", "7")], ()).problem(400, "Last-Event-ID", "not an id of this stream");
    served.get("/api/cli/runs/nothing/events").problem(404, "", "run not found");
}

#[test]
fn w1_a_client_that_reconnects_after_each_event_gets_each_once() {
    // Written at once, so that most cuts fall inside a stored batch.
    let world = claude_like("seq 12 | sed 's/^/chatter /'; finish done");
    let served = Served::start(&world);
    let runs = [(); 3].map(|()| served.start_run(&task(&world, "Go.")));
    runs.iter().for_each(|run| assert_eq!(served.result(run)["final_text"], "done"));
    let one_by_one = |path: &str| {
        let first_after = |id: &str| {
            served.send("GET", &format!("{path}?after=0&follow=false"), &[("Last-Event-ID", id)], ()).stream().next()
        };
        std::iter::successors(first_after(""), |(id, _)| first_after(id)).map(|(_, event)| event).collect::<Vec<_>>()
    };
    let all = one_by_one(ALL);
    for run in &runs {
        let stored = world.events(id_of(run));
        assert!(stored.len() >= 14);
        assert_eq!(one_by_one(&format!("{run}/events")), stored);
        assert_eq!(Vec::from_iter(all.iter().filter(|event| event["run_id"] == id_of(run)).cloned()), stored);
    }
}

#[test]
fn w1_the_stream_of_all_runs_resumes_across_a_restart() {
    let world = plain("cat");
    let served = Served::start(&world);
    let mut stream = served.get(ALL).stream();
    let before = served.start_run(&task(&world, "before"));
    let (last_seen, first) = stream.next().unwrap();
    served.result(&before);
    served.stop().ok();
    let between = world.run(&["child", "between"]);

    let served = Served::start(&world);
    let mut stream = served.send("GET", ALL, &[("Last-Event-ID", &last_seen)], ()).stream();
    assert_eq!([vec![first], stream.through("run_finished")].concat(), world.events(id_of(&before)));
    assert_eq!(stream.through("run_finished"), between.events);
}

#[test]
fn w1_a_stalled_reader_loses_nothing_and_costs_no_memory() {
    const MEBIBYTES: usize = 64;
    let world = claude_like(&format!(
        r#"yes "$(say "$(printf %16384s '' | tr ' ' x)"; echo '{{"type":"system","subtype":"api_retry"}}')" | head -n {}
        finish done"#,
        MEBIBYTES * 128
    ));
    let mut served = Served::start(&world);
    let mut stalled = served.get(ALL).stream();
    let run = served.start_run(&task(&world, "Go."));
    assert_eq!(served.get(&format!("{run}?wait=true&brief=true")).json(200)["finish_reason"], "completed");
    let held = served.resident_kibibytes();
    assert!(held < MEBIBYTES as u64 * 1024 / 2, "the server holds {held} KiB");

    let events = stalled.through("run_finished");
    assert!((1..).zip(&events).all(|(seq, event)| event["seq"] == seq));
    assert_eq!(events.iter().filter_map(|event| event["text"].as_str()).map(str::len).sum::<usize>(), MEBIBYTES << 20);
}

#[test]
fn runs_of_another_process_show_up_live_for_every_client() {
    let world = plain(&format!("{}; cat", until_file("go")));
    world.put("go", "");
    world.run(&["child", "Too early for the stream."]);
    std::fs::remove_file(world.work.join("go")).unwrap();
    let served = Served::start(&world);
    let mut streams = [(); 4].map(|()| served.get(ALL).stream());
    let elsewhere = world.spawn(&["run", "child", "Elsewhere.", "--output", "json"]);
    let firsts: Vec<Value> = streams.iter_mut().map(|stream| stream.next().unwrap().1).collect();
    let run = run_path(firsts[0]["run_id"].as_str().unwrap());
    let of_run = served.get(&format!("{run}/events")).stream();
    let listed = &served.listed("limit=1")[0];
    assert_eq!((&listed["title"], &listed["ended_at"]), (&json!("Elsewhere."), &Value::Null));

    world.put("go", "");
    let finished = world.finished(elsewhere.wait()).completed("Elsewhere.");
    for (first, mut stream) in firsts.into_iter().zip(streams) {
        assert_eq!([vec![first], stream.through("run_finished")].concat(), finished.events);
    }
    assert_eq!(of_run.rest(), finished.events);
}

#[test]
fn an_idle_stream_gets_a_comment() {
    let world = plain("");
    assert_eq!(Served::start(&world).get(ALL).stream().0.next().unwrap().unwrap(), ":");
}
