//! Approvals and conversations, steered from another process.

use serde_json::{Value, json};
use terret::vendors::Capability::*;

use super::{can, tokens_of};
use crate::support::*;

on_each!(approve_and_deny, conversation);
on_each!(l3_an_unanswered_question_is_denied: claude, codex);
on_each!(cancel_while_asking: claude, codex, gemini, opencode);

/// Outside the repository, so that even a sandboxing vendor asks.
fn touching(name: &str) -> String {
    format!("run = 'python3 -c \"open(\\\"../{name}\\\", \\\"w\\\")\"', escalate = true\n")
}

fn start(world: &World, vendor: &str, steps: &str, flags: &[&str]) -> Background {
    world.spawn(
        &[&["run", vendor, "--output", "json", "--timeout", "3m", "--rehearse", &world.script(steps)], flags].concat(),
    )
}

fn await_question(world: &World, id: &str) -> String {
    world.await_run(|run| run["pending_approvals"] == json!([id]))
}

fn approve_and_deny(vendor: &str) {
    let world = World::new();
    if !can(vendor, Ask) {
        return world.terret(&["run", vendor, "Go.", "--approvals", "ask"]).refused(&["--approvals", "cannot ask"]);
    }
    let names = ["approved", "denied", "for-run", "unasked"];
    let running =
        start(&world, vendor, &(names.map(touching).concat() + "say = 'Done.'"), &["Go.", "--approvals", "ask"]);
    let id = await_question(&world, "1");
    assert!(!world.root.join("approved").exists());
    world.terret(&["approve", &id]).ok();
    await_question(&world, "2");
    world.terret(&["approve", &id, "1"]).refused(&["no question `1`"]);
    world.terret(&["deny", &id, "--reason", "not-on-a-monday"]).ok();
    await_question(&world, "3");
    world.terret(&["approve", &id, "3", "--for-run"]).ok();

    let run = world.finished(running.wait()).completed("Done.");
    assert_eq!(names.map(|name| world.root.join(name).exists()), [true, false, true, true]);
    assert_eq!(run.joined("approval_resolved", "decision"), "allowdenyallow_for_run");
    assert!(run.of("approval_requested")[0]["input"].to_string().contains("approved"), "{run}");
    assert_eq!(
        (run.denied_kinds(), &run.result["denied_tools"][0]["reason"]),
        (vec!["shell"], &json!("not-on-a-monday"))
    );
    assert_eq!(world.requests(&id).contains("not-on-a-monday"), vendor == "claude");
}

fn l3_an_unanswered_question_is_denied(vendor: &str) {
    let world = World::new();
    let flags = ["--approvals", "ask", "--approval-timeout", "12s", "--idle-timeout", "10s"];
    let run = world.rehearse(vendor, &(touching("made") + "say = 'Done.'"), &flags).completed("Done.");
    assert_eq!(run.result["denied_tools"][0]["reason"], "Nobody answered in time.");
    assert!(!world.root.join("made").exists());
}

fn cancel_while_asking(vendor: &str) {
    let world = World::new();
    let running = start(&world, vendor, &(touching("made") + "stall = '1h'"), &["Go.", "--approvals", "ask"]);
    world.terret(&["cancel", &await_question(&world, "1")]).ok();
    let run = world.finished(running.wait()).cancelled();
    assert_eq!((run.of("approval_resolved").len(), world.root.join("made").exists()), (1, false));
}

fn conversation(vendor: &str) {
    let (world, seconds) = (World::new(), unique_seconds());
    let steps = format!("say = 'One.'\nrun = 'sleep {seconds}'\nsay = 'Three.'");
    let running = start(&world, vendor, &steps, &["--conversation", "--allow", "shell"]);
    let id = world.await_run(|run| run["status"] == "running");
    let tokens = |turn: &Value| {
        ["input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens"]
            .map(|key| turn["usage"][key].as_u64().unwrap())
    };

    let first = world.terret(&["send", &id, "first-message", "--output", "json"]).json();
    assert_eq!((&first["text"], tokens(&first)), (&json!("One."), tokens_of(vendor, 1)));

    let second = world.spawn(&["send", &id, "second-message"]);
    eventually("the tool", || is_running(&seconds).then_some(()));
    world.terret(&["interrupt", &id]).ok();
    assert_eq!(second.wait().status, Some(130));
    eventually("the tool to end", || (!is_running(&seconds)).then_some(()));
    if can(vendor, Resume) {
        world.terret(&["run", "--resume", &id, "Meanwhile."]).refused(&["still working in that conversation"]);
    }

    assert_eq!(world.terret(&["send", &id, "third-message"]).ok(), "Three.\n");
    world.terret(&["close", &id]).ok();
    let run = world.finished(running.wait()).completed("Three.");
    assert_eq!(
        run.of("turn_finished").iter().map(|turn| turn["interrupted"] == true).collect::<Vec<_>>(),
        [false, true, false]
    );
    assert_eq!(run.of("system_init").len(), if can(vendor, Live) { 1 } else { 3 }, "{run}");
    assert!(
        world
            .requests(&id)
            .lines()
            .any(|request| request.contains("first-message") && request.contains("third-message"))
    );
    assert_eq!(world.terret(&["send", &id, "Too late."]).status, Some(1));
}
