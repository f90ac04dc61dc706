//! Steering runs over HTTP.

use serde_json::json;

use super::{client::*, task, with};
use crate::{faults::plain, support::*};

#[test]
fn a_run_is_cancelled_whichever_process_owns_it() {
    let seconds = unique_seconds();
    let world = plain(&format!("exec sleep {seconds}"));
    let served = Served::start(&world);
    let elsewhere = world.spawn(&["run", "child", "Go.", "--output", "json"]);
    let theirs = run_path(&world.await_run(|run| run["status"] == "running"));
    for run in [served.start_run(&task(&world, "Go.")), theirs] {
        served.post(&format!("{run}/messages"), &json!({ "text": "More." })).problem(409, "", "cannot continue");
        served.poke(&format!("{run}/cancel")).text(202);
        assert_eq!(served.result(&run)["finish_reason"], "cancelled");
        served.poke(&format!("{run}/cancel")).text(202);
        served.poke(&format!("{run}/interrupt")).problem(409, "", "finished");
    }
    world.finished(elsewhere.wait()).cancelled();
    assert!(!is_running(&seconds));
}

#[test]
fn a_conversation_with_the_real_claude_is_approved_interrupted_and_closed() {
    let (world, seconds) = (World::new(), unique_seconds());
    let steps = format!(
        "run = 'python3 -c \"open(\\\"../made\\\", \\\"w\\\")\"'\nsay = 'Made.'\n\
         run = 'python3 -c \"import time, sys; time.sleep(600)\" {seconds}'\nsay = 'Last.'"
    );
    let settings =
        json!({ "vendor": "claude", "conversation": true, "approvals": "ask", "rehearse": world.script(&steps) });
    let served = Served::start(&world);
    let run = served.start_run(&with(task(&world, "Make it."), settings));
    let mut events = served.get(&format!("{run}/events")).stream();
    let mut next = |kind| events.through(kind).pop().unwrap();
    let answer = |id: &str, decision| served.post(&format!("{run}/approvals/{id}"), &json!({ "decision": decision }));
    let say = |text| served.post(&format!("{run}/messages"), &json!({ "text": text }));

    let question = next("approval_requested")["approval_id"].as_str().unwrap().to_owned();
    answer("99", "allow").problem(404, "", "no question `99`");
    answer(&question, "alow").problem(422, "decision", "did you mean `allow`?");
    assert!(!world.root.join("made").exists());
    answer(&question, "allow_for_run").text(204);
    assert_eq!(next("turn_finished")["text"], "Made.");
    assert!(world.root.join("made").exists());

    say(" ").problem(400, "text", "empty");
    assert_eq!(say("Wait.").json(202)["turn"], 2);
    eventually("the command to start", || is_running(&seconds).then_some(()));
    served.poke(&format!("{run}/interrupt")).text(202);
    assert_eq!(next("turn_finished")["interrupted"], true);

    assert_eq!(say("Finish.").json(202)["turn"], 3);
    served.poke(&format!("{run}/close")).text(202);
    let result = served.result(&run);
    assert_eq!((&result["finish_reason"], &result["final_text"]), (&json!("completed"), &json!("Last.")));
    assert_eq!(result["tool_calls"].as_array().unwrap().len(), 2);
    assert_eq!(served.listed(""), [result]);
}
