//! Stores that earlier versions wrote. `scripts/keep-store` adds one; none is ever changed once it is released.

use std::fs;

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

#[test]
fn every_kept_store_opens_whole_and_takes_new_runs() {
    let format_of = |world: &World| {
        let store = rusqlite::Connection::open(world.root.join("state/store.sqlite")).unwrap();
        store.pragma_query_value(None, "user_version", |row| row.get::<_, i32>(0)).unwrap()
    };
    let newest = plain("cat");
    newest.run(&["child", "Go."]);
    for format in 1..=format_of(&newest) {
        let (kept, world) = (fixture(&format!("stores/format-{format}")), plain("cat"));
        world.sh(&format!("cp -r '{kept}/state' ..")).ok();
        // Each file is named after the command that printed it.
        let answers = snapshot(format!("{kept}/answers").as_ref());
        assert!(answers.len() > 10, "{kept}");
        for (path, then) in answers {
            let command: Vec<&str> = path.file_name().unwrap().to_str().unwrap().split(' ').collect();
            let now = world.terret(&command);
            if command[0] == "show" {
                assert!(holds(&now.json(), &serde_json::from_slice(&then).unwrap()), "{command:?}: {now:?}");
            } else {
                assert_eq!(now.ok(), fs::read_to_string(&path).unwrap(), "{command:?}");
            }
        }
        world.run(&["child", "new"]).completed("new");
        assert_eq!(format_of(&world), format_of(&newest));
    }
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
