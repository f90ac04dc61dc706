//! Batches and comparisons.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::{support::*, worktrees::busy_repository};

/// The vendor `sh` runs its prompt, and reports 100 tokens.
fn shell_world() -> World {
    let world = World::new();
    let stdin = r#"{prompt}; echo '{"answer": "ran", "usage": {"input_tokens": 100}}'"#;
    let output = json!({"result_ptr": "/answer", "usage_ptr": "/usage"});
    world.configure(&json!({"vendors": {"sh": {"argv": ["sh"], "stdin": stdin, "output": output}}}).to_string());
    world
}

fn tasks(world: &World, prompts: impl IntoIterator<Item = String>) -> String {
    world.file(
        "tasks.jsonl",
        prompts.into_iter().map(|prompt| format!("{}\n", json!({"prompt": prompt}))).collect::<String>(),
    )
}

fn results(ran: &Ran) -> Vec<Value> {
    ran.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[test]
fn three_real_clis_are_compared_and_a_winner_is_applied() {
    let world = busy_repository();
    // One script serves all three, so the command looks at which vendor's variables it was given.
    let script = world.script(
        r#"run = 'if [ -n "$OPENCODE" ]; then echo wrong; else echo right; fi > answer'
        say = 'Done.'"#,
    );
    let flags = ["--verify", "grep right answer", "--allow", "shell", "--rehearse", &script];
    let table = world.terret(&[&["compare", "claude,codex,opencode/some/model", "Answer."], &flags[..]].concat()).ok();
    let rows: Vec<Vec<&str>> = table
        .lines()
        .skip(1)
        .map(|row| row.split("  ").map(str::trim).filter(|cell| !cell.is_empty()).collect())
        .collect();
    let told: Vec<[&str; 4]> = rows.iter().map(|row| [row[0], row[1], row[3], row[5]]).collect();
    let expected = [
        ["claude", "yes", "380", "+1 -0"],
        ["codex", "yes", "380", "+1 -0"],
        ["opencode/some/model", "no (verify)", "300", "+1 -0"],
    ];
    assert_eq!((told, world.read("answer")), (expected.to_vec(), None), "{table}");
    world.sh(rows[1][6]).ok();
    assert_eq!(world.read("answer").as_deref(), Some("right\n"));
}

#[test]
fn a_comparison_repeats_and_names_the_contender_at_fault() {
    let world = busy_repository();
    let ran = world.terret(&["compare", "sh", "echo $$ > pid", "--repeat", "3", "--verify", "false", "-o", "json"]);
    let directories: BTreeSet<String> =
        ran.json().as_array().unwrap().iter().map(|result| result["workdir"].to_string()).collect();
    assert_eq!((ran.status, directories.len()), (Some(1), 3));
    world.terret(&["compare", "sh,cluade", "Go."]).refused(&["cluade: vendor", "did you mean `claude`"]);
}

#[test]
fn a_batch_killed_half_way_ends_with_one_result_for_each_task() {
    let world = shell_world();
    let file = tasks(&world, (1..=1000).map(|number| format!("echo {number} >> started")));
    let command = format!("exec terret batch {file} -j 8 --vendor sh > results");
    let mut first = Background(Some(world.program("sh").args(["-c", &command]).spawn().unwrap()));
    eventually("half of the tasks", || world.read("results").filter(|results| results.lines().count() >= 500));
    first.signal(rustix::process::Signal::KILL);
    assert_eq!(first.wait().status, None);
    let finished: Vec<Value> =
        world.read("results").unwrap().lines().filter_map(|line| serde_json::from_str(line).ok()).collect();

    let ran = world.terret(&["batch", &file, "-j", "8", "--vendor", "sh"]);
    let mut all = results(&ran);
    all.sort_by_key(|result| result["line"].as_u64());
    assert!(all.iter().map(|result| result["line"].as_u64().unwrap()).eq(1..=1000) && finished.len() < 1000);
    assert!(ran.status == Some(0) && all.iter().all(|result| result["final_text"] == "ran"));
    let started = world.read("started").unwrap();
    for result in finished {
        let line = result["line"].as_u64().unwrap();
        assert!(
            all[line as usize - 1] == result
                && started.lines().filter(|number| *number == line.to_string()).count() == 1
        );
    }
    assert_eq!(
        world.terret(&["runs", "--status", "completed", "-n", "5000", "-o", "json"]).json().as_array().unwrap().len(),
        1000
    );
}

#[test]
fn lines_take_defaults_from_flags_and_are_all_checked_first() {
    let world = shell_world();
    world.put("sub/file", "");
    let good = r#"{"prompt": "echo x >> ran"}"#;
    let faults = [
        ("{\"promt\": \"x\"}", "did you mean `prompt`"),
        ("{oops", "column"),
        ("{\"vendor\": \"nope\"}", "no vendor"),
        ("{\"workdir\": \"absent\"}", "absent"),
    ];
    for (line, words) in faults {
        let file = world.file("tasks.jsonl", format!("{good}\n\n{line}\n"));
        world.terret(&["batch", &file, "--vendor", "sh"]).refused(&["tasks.jsonl: line 3", words]);
    }
    assert_eq!(world.read("ran"), None);

    let file = world.file(
        "tasks.jsonl",
        format!("\u{feff}{good}\r\n{good}\r\n{}", r#"{"prompt": "echo $WORD > ran; exit 1", "workdir": "sub"}"#),
    );
    for (flag, times) in [("-j1", 2), ("-j2", 2), ("--fresh", 4)] {
        let ran = world.terret(&["batch", &file, "--vendor", "sh", "--env", "WORD=given", flag]);
        assert!(
            ran.status == Some(1) && results(&ran).len() == 3 && ran.stderr.contains("2 completed, 1 failed"),
            "{ran:?}"
        );
        assert_eq!(
            (world.read("ran").unwrap().lines().count(), world.read("sub/ran").as_deref()),
            (times, Some("given\n"))
        );
    }
}

#[test]
fn the_budget_covers_the_whole_batch_and_its_earlier_starts() {
    let world = shell_world();
    let file = tasks(&world, (1..=10).map(|number| format!("echo {number} >> started")));
    for (tokens, status, started) in [("250", 3, 3), ("250", 3, 3), ("5000", 0, 11)] {
        let ran = world.terret(&["batch", &file, "-j1", "--vendor", "sh", "--total-tokens", tokens]);
        assert_eq!((ran.status, world.read("started").unwrap().lines().count()), (Some(status), started), "{ran:?}");
    }
    let slow = tasks(&world, ["sleep 600", "sleep 601"].map(String::from));
    let ran = world.terret(&["batch", &slow, "-j1", "--vendor", "sh", "--total-time", "1"]);
    assert!(ran.status == Some(3) && ran.stderr.contains("1 not run"), "{ran:?}");
}

#[test]
fn a_rate_limit_is_waited_out_and_a_rejected_key_stops_the_batch() {
    let world = shell_world();
    let fails_once =
        |status: u32| format!("test -e met-{status} || {{ touch met-{status}; echo 'HTTP {status}' >&2; exit 1; }}");
    let file = tasks(&world, [fails_once(429), fails_once(401), "touch last".into()]);
    let ran = world.terret(&["batch", &file, "-j1", "--vendor", "sh"]);
    let kinds: Vec<Value> = results(&ran).iter().map(|result| result["error"]["kind"].clone()).collect();
    assert_eq!((ran.status, kinds, world.read("last")), (Some(1), vec![json!(null), json!("auth")], None));
    let runs = world.terret(&["runs", "-o", "json"]).json();
    let time = |value: &Value| value.as_str().unwrap().parse::<terret::Timestamp>().unwrap();
    assert!(time(&runs[1]["started_at"]).duration_since(time(&runs[2]["ended_at"])).as_secs() >= 1, "it backs off");
    assert_eq!(results(&world.terret(&["batch", &file, "-j1", "--vendor", "sh"])).len(), 3);
    assert!(world.read("last").is_some());
}

#[test]
fn a_signal_cancels_the_live_runs_and_starts_no_more() {
    let (world, seconds) = (shell_world(), unique_seconds());
    let file = tasks(&world, (0..5).map(|_| format!("echo >> started; sleep {seconds}")));
    let mut running = world.spawn(&["batch", &file, "-j2", "--vendor", "sh"]);
    eventually("two tasks", || world.read("started").filter(|started| started.len() == 2));
    running.signal(rustix::process::Signal::INT);
    let ran = running.wait();
    assert_eq!((ran.status, results(&ran).len(), is_running(&seconds)), (Some(130), 2, false));
}

#[test]
fn a_rehearsed_batch_claims_no_cost() {
    let world = World::new();
    let (script, tasks) = (world.script("say = 'Done.'"), world.file("tasks.jsonl", r#"{"prompt": "Go."}"#));
    let ran = world.terret(&["batch", &tasks, "--vendor", "claude", "--rehearse", &script]);
    assert!(ran.stderr.trim_end().ends_with("0 not run · 190 tokens"), "{ran:?}");
}

#[test]
fn the_configurations_bound_holds_unless_jobs_are_given() {
    let world = busy_repository();
    world.configure("max_concurrent_runs = 1\n[vendors.sh]\nargv = ['sh']\nstdin = '{prompt}'");
    let alone = tasks(&world, (0..3).map(|_| "mkdir busy && sleep 0.1 && rmdir busy && echo alone".into()));
    world.terret(&["batch", &alone, "--vendor", "sh"]).ok();
    let meet = "mkdir -p ~/met; touch ~/met/$$; until [ $(ls ~/met | wc -l) = 2 ]; do sleep 0.01; done; echo met";
    let both = world.terret(&["compare", "sh,sh", meet, "-j", "2", "--timeout", "1m", "-o", "json"]).json();
    assert!(both.as_array().unwrap().iter().all(|result| result["finish_reason"] == "completed"), "{both}");
}
