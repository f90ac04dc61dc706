//! Views across many runs.

use serde_json::json;

use super::{client::*, task, until_file};
use crate::faults::claude_like;

#[test]
fn updates_want_a_credential_and_report_queued_runs_and_their_messages_keep_order() {
    let mut world = claude_like(&format!("{}; finish One.; read -r _; finish Two.", until_file("go")));
    let config = world.read("../config.toml").unwrap();
    world.configure(&format!("max_concurrent_runs = 1\n{config}"));
    world.env.insert("SOME_TOKEN".into(), "a-secret-of-some-length".into());
    let served = Served::start(&world);
    assert_eq!(served.try_socket("/api/cli/updates", &[]).err(), Some(401));
    let mut socket = served.try_socket("/api/cli/updates", &[("authorization", &served.bearer())]).unwrap();
    let mut await_update = |title: &str, status: &str| {
        while !socket.next_json().as_array().unwrap().iter().any(|run| run["title"] == title && run["status"] == status)
        {
        }
    };
    served.start_run(&task(&world, "first"));
    await_update("first", "running");
    let waiting = served.start_run(&task(&world, "second"));
    await_update("second", "queued");
    served.post(&format!("{waiting}/messages"), &json!({"text": "use a-secret-of-some-length"})).json(202);
    world.put("go", "");
    await_update("second", "finished");
    let events = world.events(waiting.rsplit('/').next().unwrap());
    assert_eq!((&events[0]["kind"], &events[1]["kind"]), (&json!("run_started"), &json!("message_queued")));
    assert!(events[1]["turn"] == 2 && !world.store_holds("a-secret-of-some-length"), "{}", events[1]);
}

#[test]
fn search_takes_text_as_text_and_a_day_is_the_readers() {
    let world = crate::faults::plain("cat");
    for prompt in ["100% done", "one\nit's Two", "1000 done"] {
        world.run(&["child", prompt]);
    }
    let served = Served::start(&world);
    let found = |search: &str| {
        let runs = served.get(&format!("/api/cli/runs?brief=true&search={search}")).json(200)["runs"].take();
        runs.as_array().unwrap().iter().map(|run| run["title"].as_str().unwrap().to_owned()).collect::<Vec<_>>()
    };
    assert_eq!([found("0%25"), found("IT'S+two"), found("1_0")], [vec!["100% done"], vec!["one"], vec![]]);
    let day =
        |offset: i32| served.get(&format!("/api/cli/usage?days=2&utc_offset={offset}")).json(200)["usage"][0].take();
    let (east, west) = (day(720), day(-720));
    assert!(east["day"].as_str() > west["day"].as_str() && east["usage"]["cost_usd"].is_null(), "{east} {west}");
    served.get("/api/cli/usage?days=0").problem(400, "days", "from 1");
}
