//! One real agent hands a task to another, through its run's own MCP server.

use std::{io::Write, net::TcpStream};

use serde_json::Value;

use crate::support::*;

on_each!(hands_a_task_to_codex);

const WAIT: &str = "call = { server = 'terret', tool = 'wait_run', input = {} }";

fn start(fields: &str) -> String {
    format!("call = {{ server = 'terret', tool = 'start_run', input = {{ prompt = 'child-task', {fields} }} }}")
}

/// A script for the parent, with a table for its children.
fn family_script(world: &World, parent: &str, child: &str) -> String {
    let steps = |lines: &str| std::fs::read_to_string(world.script(lines)).unwrap();
    let text = format!("{}\n[child]\n{}", steps(parent), steps(child));
    world.file("family.toml", text)
}

fn run_family(world: &World, vendor: &str, parent: &str, child: &str, flags: &[&str]) -> Finished {
    let script = family_script(world, parent, child);
    world.run(&[&[vendor, "Go.", "--delegate", "--timeout", "3m", "--rehearse", &script], flags].concat())
}

fn children(world: &World, parent: &Finished) -> Vec<Value> {
    let runs = world.terret(&["runs", "-o", "json"]).json();
    runs.as_array().unwrap().iter().filter(|run| run["metadata"]["parent_run_id"] == *parent.id).cloned().collect()
}

fn hands_a_task_to_codex(vendor: &str) {
    let world = World::new();
    // A child must not wait for the slot that its parent holds.
    world.configure("max_concurrent_runs = 1");
    let parent = format!("{}\n{WAIT}\nsay = 'Handed over.'", start("vendor = 'codex'"));
    let child = "write = { path = 'by-child.txt', content = 'x' }\nsay = 'child-answer'";
    let run = run_family(&world, vendor, &parent, child, &[]).completed("Handed over.");
    assert!(world.read("by-child.txt").is_some() && world.requests(&run.id).contains("child-answer"), "{run}");
    let [child] = &children(&world, &run)[..] else { panic!("{run}") };
    assert!(child["vendor"] == "codex" && child["rehearsed"] == true && child["finish_reason"] == "completed");
    assert_eq!(run.tokens(), super::tokens_of(vendor, 3), "each token is counted in the run that spent it");
}

#[test]
fn a_child_gets_no_more_than_its_parent_has() {
    let world = World::new();
    world.sh("ln -s .. way-out").ok();
    let refused = [
        ("vendor = 'codex', access = 'edit'", "at most `read_only`"),
        ("vendor = 'codex', allow = ['web']", "not granted"),
        ("vendor = 'codex', workdir = 'way-out'", "must be inside"),
        ("vendor = 'codex', workdir = '.git'", "hidden folder"),
        ("vendor = 'codex-exec'", "no access levels"),
        ("vendor = 'codex', trust = true", "trust"),
        ("vendor = 'codex', env = { A = 'b' }", "env"),
        ("vendor = 'codex', vendor_args = ['--yolo']", "vendor_args"),
    ];
    let attempts: String = refused.iter().map(|(fields, _)| start(fields) + "\n").collect();
    let parent = format!("{attempts}{}\n{WAIT}\nsay = 'Done.'", start("vendor = 'codex'"));
    let child = "write = { path = 'by-child.txt', content = 'x' }\nsay = 'Tried.'";
    let run = run_family(&world, "claude", &parent, child, &["--access", "read-only"]).completed("Done.");
    for (call, (_, words)) in run.calls().iter().zip(refused) {
        assert!(call["error"].as_str().is_some_and(|error| error.contains(words)), "{call}");
    }
    let [child] = &children(&world, &run)[..] else { panic!("{run}") };
    assert!(world.read("by-child.txt").is_none() && child["denied_tools"][0]["tool_kind"] == "edit");
}

#[test]
fn children_spend_their_parents_budget() {
    let world = World::new();
    let parent = format!("{0}\n{0}\n{WAIT}\n{WAIT}\nsay = 'Too late.'", start("vendor = 'codex'"));
    let run = run_family(&world, "claude", &parent, "run = 'sleep 1', repeat = true", &["--max-tokens", "2000"])
        .failed(3, "budget", "2000");
    let children = children(&world, &run);
    let calls: u64 = children.iter().map(|child| child["usage"]["input_tokens"].as_u64().unwrap() / 100).sum();
    assert!(children.len() == 2 && children.iter().all(|child| child["status"] == "finished"));
    // 190 tokens a call, and at most one more call in each of the three runs.
    assert!((11..=13).contains(&(calls + run.tokens()[0] / 100)), "{calls} calls: {run}");
}

#[test]
fn a_child_is_cancelled_with_its_parent_whose_token_is_its_own() {
    let (world, seconds) = (World::new(), unique_seconds());
    let script =
        family_script(&world, &format!("{}\n{WAIT}", start("vendor = 'claude'")), &format!("run = 'sleep {seconds}'"));
    let mut running =
        world.spawn(&["run", "claude", "Go.", "-o", "json", "--delegate", "--allow", "shell", "--rehearse", &script]);
    eventually("the child's command", || is_running(&seconds).then_some(()));

    let wiring = world.private_files().into_iter().find(|path| path.ends_with("mcp.json")).unwrap();
    let server =
        serde_json::from_slice::<Value>(&std::fs::read(wiring).unwrap()).unwrap()["mcpServers"]["terret"].clone();
    let knock = format!(
        "import urllib.request as r; r.urlopen(r.Request({}, b'{{}}', {{'Authorization': 'Bearer other'}}))",
        server["url"]
    );
    let knock = || Ran::from(world.program("python3").args(["-c", &knock]).output().unwrap()).stderr;
    assert!(knock().contains("401"));

    let descriptors = format!("/proc/{}/fd", running.child().id());
    let open = || std::fs::read_dir(&descriptors).unwrap().count() as u64;
    let (before, address) = (open(), server["url"].as_str().unwrap().split('/').nth(2).unwrap());
    let mut crowd: Vec<_> = (0..150).map(|_| TcpStream::connect(address).unwrap()).collect();
    crowd[0].write_all(b"GET /mcp HTTP/1.0\r\n\r\n").unwrap();
    assert!(std::io::read_to_string(&crowd[0]).unwrap().contains("401"));
    assert!(open() <= before + terret::limits::DELEGATION_CONNECTIONS + 8);

    running.signal(rustix::process::Signal::INT);
    let run = world.finished(running.wait()).cancelled();
    assert!(children(&world, &run)[0]["finish_reason"] == "cancelled" && !is_running(&seconds));
    assert!(
        knock().contains("refused") && !world.store_holds(&server["headers"]["Authorization"].as_str().unwrap()[7..])
    );
}

#[test]
fn depth_is_limited() {
    let world = World::new();
    let steps = std::fs::read_to_string(
        world.script(&format!("{}\n{WAIT}\nsay = 'Done.'", start("vendor = 'claude', delegate = true"))),
    )
    .unwrap();
    let script = world.file(
        "deep.toml",
        ["", "[child]", "[child.child]", "[child.child.child]"].map(|table| format!("{table}\n{steps}\n")).concat(),
    );
    world.run(&["claude", "Go.", "--delegate", "--timeout", "3m", "--rehearse", &script]).completed("Done.");
    let runs = world.terret(&["runs", "-o", "json"]).json();
    assert_eq!(runs.as_array().unwrap().len(), 3);
    assert!(world.terret(&["logs", runs[0]["run_id"].as_str().unwrap()]).ok().contains("only 3 times"));
}

#[test]
fn children_share_their_parents_money_and_secrets() {
    let mut world = World::new();
    world.env.insert("LIVE".into(), "passed-by-name".into());
    let parent = format!("{0}\n{0}\n{0}\nrun = 'sleep 0.1', repeat = true", start("vendor = 'claude'"));
    let flags = ["--max-cost", "0.06", "--env", "LIVE", "--allow", "shell"];
    let run = run_family(&world, "claude", &parent, "run = 'echo passed-by-name', repeat = true", &flags)
        .failed(3, "budget", "");
    let cost = |result: &Value| result["usage"]["cost_usd"].as_f64().unwrap_or(0.0);
    let spent = cost(&run.result) + children(&world, &run).iter().map(cost).sum::<f64>();
    // A call costs about $0.001, and each of the four runs may pass its share by one.
    assert!(spent > cost(&run.result) && spent < 0.065, "{spent}");
    assert!(!world.store_holds("passed-by-name"));
}
