//! Stores that earlier versions wrote. `scripts/keep-store` adds one; none is ever changed once it is released.

use std::{fs, path::Path};

use serde_json::Value;

use crate::{faults::plain, support::*};

/// A later version may say more, and never less.
fn holds(now: &Value, then: &Value) -> bool {
    match (now, then) {
        (Value::Object(now), Value::Object(then)) => {
            then.iter().all(|(key, value)| now.get(key).is_some_and(|now| holds(now, value)))
        }
        (Value::Array(now), Value::Array(then)) => {
            now.len() == then.len() && now.iter().zip(then).all(|(now, then)| holds(now, then))
        }
        _ => now == then,
    }
}

/// It holds absolute paths, so it is unpacked where it was made.
const PLACE: &str = "/var/tmp/terret-kept-store";

fn format_of(store: impl AsRef<Path>) -> i32 {
    let store = rusqlite::Connection::open(store.as_ref().join("state/store.sqlite")).unwrap();
    store.pragma_query_value(None, "user_version", |row| row.get(0)).unwrap()
}

#[test]
fn every_kept_store_opens_whole_and_its_work_goes_on() {
    let newest = plain("cat");
    newest.run(&["child", "Go."]);
    let one_at_a_time = fs::File::create(format!("{PLACE}.lock")).unwrap();
    one_at_a_time.lock().unwrap();
    for format in 1..=format_of(&newest.root) {
        let (kept, mut world) = (fixture(&format!("stores/format-{format}.tar.gz")), World::new());
        world.sh(&format!("rm -rf {PLACE}; mkdir {PLACE} && tar -xzf '{kept}' --no-same-owner -C {PLACE}")).ok();
        world.work = format!("{PLACE}/project").into();
        world.env.extend(
            [("TERRET_HOME", "state"), ("TERRET_CONFIG", "config.toml")]
                .map(|(name, path)| (name.into(), format!("{PLACE}/{path}"))),
        );
        world.env.insert("SERVICE_TOKEN".into(), "another-secret".into());
        says_what_it_said(&world);
        goes_on(&world);
        assert_eq!(format_of(PLACE), format_of(&newest.root));
        fs::remove_dir_all(PLACE).unwrap();
    }
}

/// Each file is named after the command that printed it.
fn says_what_it_said(world: &World) {
    let answers = snapshot(format!("{PLACE}/answers").as_ref());
    assert!(answers.len() > 20);
    for (path, then) in answers {
        let command: Vec<&str> = path.file_name().unwrap().to_str().unwrap().split(' ').collect();
        let now = world.terret(&command);
        if command[0] == "show" {
            assert!(holds(&now.json(), &serde_json::from_slice(&then).unwrap()), "{command:?}: {now:?}");
        } else {
            assert_eq!(now.ok(), fs::read_to_string(&path).unwrap(), "{command:?}");
        }
    }
}

fn goes_on(world: &World) {
    let runs = || world.terret(&["runs", "-o", "json"]).json().as_array().unwrap().clone();
    let before = runs();
    let named = |task: &str| before.iter().find(|run| run["task_id"] == task).unwrap()["run_id"].as_str().unwrap();
    let killed = world.terret(&["show", named("killed"), "-o", "json"]).json();
    assert!(killed["finish_reason"] == "interrupted" && killed["changes"]["files"][0]["path"] == "rescued", "{killed}");
    assert_eq!(world.terret(&["session", "list", "-o", "json"]).json().as_array().unwrap().len(), 2);

    world.terret(&["batch", "../tasks.jsonl"]).ok();
    assert_eq!(runs().len(), before.len(), "a finished task must not be paid for again");

    let resumed = world.run(&["--resume", named("applied"), "write"]).id;
    for run in [&resumed, named("unapplied"), named("contained")] {
        world.terret(&["apply", run]).ok();
    }
    assert_eq!(
        ["written", "made", "boxed"].map(|name| world.read(name).unwrap()),
        ["line\nline\n", "naïve\n", "box\n"]
    );
    assert_eq!(world.run(&["--resume", named("rehearsed"), "text"]).result["rehearsed"], true);

    for vendor in ["claude", "codex"] {
        world.terret(&["project", vendor, "-C", "../projected", "--profile", &world.file("empty.toml", "")]).ok();
    }
    assert_eq!(world.sh("ls -A ../projected").ok(), ".mcp.json\n");

    world.terret(&["prune", "--all", "--unapplied"]).ok();
    let left = world.sh("cd ../state; find worktrees rehearsals containers sessions -mindepth 1").ok();
    assert!(runs().is_empty() && left.is_empty(), "{left}");
}

#[test]
fn the_log_is_moved_into_the_store_under_a_trickle_and_left_short() {
    let log = "\"$TERRET_HOME/store.sqlite-wal\"";
    let script = format!("for n in $(seq 5000); do echo $n; sleep 0.001; done; wc -c < {log} > size");
    let world = crate::faults::plain(&script);
    let lines: Vec<String> = (1..=5000).map(|number| number.to_string()).collect();
    world.run(&["child", "Go."]).completed(&lines.join("\n"));
    let megabytes = |size: String| size.trim().parse::<u64>().unwrap() >> 20;
    assert!(megabytes(world.read("size").unwrap()) < 70);
    assert!(megabytes(world.sh(&format!("wc -c < {log}")).ok()) < 8);
}
