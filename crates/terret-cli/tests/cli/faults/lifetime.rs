use rustix::process::Signal;

use super::{GO, claude_like, plain};
use crate::support::*;

const RUN: &[&str] = &["run", "child", "Go.", "--output", "json"];

#[test]
fn l1_a_child_that_stays_after_its_last_event_is_ended() {
    let seconds = unique_seconds();
    claude_like(&format!("trap '' TERM; finish done; sleep {seconds}")).run(GO).completed("done");
    let rules = "stdin = '{prompt}'\nrules = [{ emit = 'finished', with = { text = '/answer' } }]";
    World::with_child(rules, &format!(r#"echo '{{"answer": "done"}}'; sleep {seconds}"#)).run(GO).completed("done");
    assert!(!is_running(&seconds));
}

#[test]
fn l2_a_grandchild_that_holds_stdout_does_not_hold_the_run() {
    let word = unique_seconds();
    let chatter = format!("sh -c 'while echo more; do sleep 0.01; done' {word}");
    claude_like(&format!("finish done; {chatter} &")).run(GO).completed("done");
    assert!(!is_running(&word));
    // With no marker, session or parent it cannot be found, and only loses its pipe.
    claude_like(&format!("finish done; (env -i setsid {chatter} &)")).run(GO).completed("done");
    eventually("its pipe to break", || (!is_running(&word)).then_some(()));
}

#[test]
fn l3_silence_and_time_each_end_a_run() {
    let seconds = unique_seconds();
    let run = claude_like(&format!("say begun; sleep {seconds}")).run(&["child", "Go.", "--idle-timeout", "2"]).failed(
        3,
        "idle",
        "silent for 2s",
    );
    assert_eq!(
        (&run.result["finish_reason"], &run.result["final_text"]),
        (&"budget_exhausted".into(), &"begun".into())
    );
    plain("while echo busy; do sleep 0.1; done")
        .run(&["child", "Go.", "--idle-timeout", "3", "--timeout", "5s"])
        .failed(3, "timeout", "5s");
    plain("exec yes flood").run(&["child", "Go.", "--timeout", "1"]).failed(3, "timeout", "1s");
    assert!(!is_running(&seconds));
}

/// Descendants that each escape one way of being found.
fn unruly_family(seconds: &str) -> String {
    format!(
        "trap '' TERM
        sleep {seconds} &
        setsid sleep {seconds} &
        (setsid sleep {seconds} &)
        (env -i sleep {seconds} &)
        env -i setsid sleep {seconds} &
        echo begun; sleep 0.3; echo ready > ready; wait"
    )
}

fn bystander(world: &World, seconds: &str) -> Background {
    Background(Some(world.program("sleep").arg(seconds).spawn().unwrap()))
}

#[test]
fn l4_a_cancel_ends_every_descendant_and_nothing_else() {
    let (seconds, others) = (unique_seconds(), unique_seconds());
    let world = plain(&unruly_family(&seconds));
    let running = world.spawn(RUN);
    world.await_file("ready");
    let _bystander = bystander(&world, &others);
    world.terret(&["cancel", &world.await_run(|_| true)]).ok();
    assert_eq!((is_running(&seconds), is_running(&others)), (false, true));
    assert_eq!(world.finished(running.wait()).cancelled().result["final_text"], "begun");
}

#[test]
fn l4_a_nested_run_goes_with_its_parent() {
    let seconds = unique_seconds();
    let world = plain(&format!(
        r#"if [ "$(cat)" = inner ]; then echo ready > ready; sleep {seconds}; else (setsid terret run child inner &); sleep {seconds}; fi"#
    ));
    let mut running = world.spawn(RUN);
    world.await_file("ready");
    running.signal(Signal::INT);
    world.finished(running.wait()).cancelled();
    assert!(!is_running(&seconds));
}

#[test]
fn l5_a_signal_cancels_and_the_run_is_stored() {
    for signal in [Signal::INT, Signal::TERM] {
        let seconds = unique_seconds();
        let world = plain(&format!("echo begun; echo ready > ready; sleep {seconds}"));
        let mut running = world.spawn(RUN);
        world.await_file("ready");
        running.signal(signal);
        world.finished(running.wait()).cancelled();
        assert!(!is_running(&seconds));
    }
}

#[test]
fn l5_a_closed_stdout_cancels_even_a_silent_run() {
    for output in ["text", "events"] {
        let seconds = unique_seconds();
        let world = plain(&format!("echo ready > ready; sleep {seconds}"));
        let mut running = world.spawn(&["run", "child", "Go.", "--output", output]);
        world.await_file("ready");
        drop(running.child().stdout.take());
        assert_eq!(running.wait().status, Some(130));
        world.await_run(|run| run["finish_reason"] == "cancelled");
        assert!(!is_running(&seconds));
    }
}

#[test]
fn l5_a_reader_that_stalls_holds_up_neither_the_run_nor_a_signal() {
    let world = plain("seq 500000");
    let mut running = world.spawn(&["run", "child", "Go.", "--output", "events"]);
    world.await_run(|run| run["finish_reason"] == "completed");
    running.signal(Signal::INT);
    assert_eq!(running.child().wait().unwrap().code(), Some(130));
}

#[test]
fn l6_when_terret_is_killed_its_run_stops_and_is_closed_by_the_next() {
    let (seconds, others) = (unique_seconds(), unique_seconds());
    let world = World::with_child("env = { TASK = '{prompt_file}' }", &unruly_family(&seconds));
    let mut running = world.spawn(RUN);
    world.await_file("ready");
    let _bystander = bystander(&world, &others);
    let id = world.await_run(|_| true);
    let follower = world.spawn(&["logs", &id, "--follow", "--output", "events"]);
    assert!(world.private_files().iter().any(|path| path.ends_with("prompt.md")));
    running.signal(Signal::KILL);

    let followed = follower.wait().ok();
    eventually("the guardian", || (!is_running(&seconds)).then_some(()));
    assert!(is_running(&others) && world.private_files().is_empty());
    let run = world.finished(world.terret(&["show", &id, "--output", "json"]));
    assert_eq!((&run.result["finish_reason"], &run.result["final_text"]), (&"interrupted".into(), &"begun".into()));
    assert_eq!(followed.lines().count(), run.events.len());
}

#[test]
fn l6_the_guardian_acts_with_no_other_terret_around() {
    let seconds = unique_seconds();
    let world = World::with_child("env = { TASK = '{prompt_file}' }", &unruly_family(&seconds));
    let mut running = world.spawn(RUN);
    world.await_file("ready");
    running.signal(Signal::KILL);
    eventually("the guardian", || (!is_running(&seconds) && world.private_files().is_empty()).then_some(()));
}

#[test]
fn l7_exit_0_is_not_success() {
    claude_like("say half").run(GO).failed(1, "crashed", "without finishing its turn");
    claude_like("").run(GO).failed(1, "crashed", "printed nothing");
    claude_like("exec >&-; sleep 600").run(GO).failed(1, "crashed", "closed its output");
    plain("").run(GO).failed(1, "crashed", "no answer");
    assert_eq!(plain("echo half; kill -9 $$").run(GO).failed(1, "crashed", "signal 9").result["exit_code"], -1);
}

#[test]
fn l8_a_store_that_cannot_grow_stops_the_run_and_still_opens() {
    let world = plain(r#"if [ "$(cat)" = flood ]; then exec yes 'some words for the store'; fi; echo kept"#);
    let earlier = world.run(GO).completed("kept");
    let ran = world.sh("trap '' XFSZ; ulimit -f 2000; terret run child flood --output json");
    assert_eq!(
        (ran.status, &ran.json()["finish_reason"], &ran.json()["error"]["kind"]),
        (Some(1), &"stream_error".into(), &"store".into())
    );
    assert_eq!(world.terret(&["show", &earlier.id, "--output", "json"]).json(), earlier.result);
    let events = world.events(ran.json()["run_id"].as_str().unwrap());
    assert!(
        (1..).zip(&events).all(|(seq, event)| event["seq"] == seq) && events.last().unwrap()["kind"] == "run_finished"
    );
}

#[test]
fn a_store_from_a_newer_version_is_refused_untouched() {
    let world = plain("echo hi");
    world.run(GO).completed("hi");
    let path = world.root.join("state/store.sqlite");
    rusqlite::Connection::open(&path).unwrap().pragma_update(None, "user_version", 99).unwrap();
    let before = std::fs::read(&path).unwrap();
    let ran = world.terret(&["run", "child", "Go."]);
    assert!(ran.status == Some(1) && ran.stderr.contains("format 99"), "{ran:?}");
    assert!(std::fs::read(&path).unwrap() == before);
}

#[test]
fn eight_processes_share_a_new_store() {
    let world = plain("seq 20000");
    let expected: String = (1..=20_000).map(|number| format!("{number}\n")).collect();
    for running in [(); 8].map(|()| world.spawn(RUN)) {
        world.finished(running.wait()).completed(expected.trim_end());
    }
}
