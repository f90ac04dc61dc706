use serde_json::json;

use super::{GO, plain};
use crate::support::*;

#[test]
fn s1_a_kill_leaves_the_repositorys_own_files_as_they_were() {
    for vendor in ["claude", "codex"] {
        let world = World::new();
        ["CLAUDE.md", "AGENTS.md"].iter().for_each(|file| world.put(file, "own-words\r\n"));
        world.put(".mcp.json", "{}");
        let before = world.work_files();
        let (script, profile) =
            (world.script("say = 'Thinking', stall = '1h'"), world.file("profile.toml", "project_memory = 'x'"));
        let mut running = world.spawn(&["run", vendor, "Go.", "--rehearse", &script, "--profile", &profile]);
        let id = world.await_run(|run| run["vendor_session_id"].is_string());
        eventually("the model call", || world.requests(&id).contains("own-words").then_some(()));
        running.signal(rustix::process::Signal::KILL);
        world.await_run(|run| run["finish_reason"] == "interrupted");
        assert!(world.work_files() == before);
    }
}

#[test]
fn s3_a_child_starts_clean_and_in_the_right_directory() {
    let mut world = plain(
        r#"echo "[$CLAUDECODE$CODEX_THREAD_ID$TERRET_TOKEN] $KEPT $(tr '\0' '\n' < /proc/$$/environ | grep ^PWD=) $(pwd -P)""#,
    );
    let inherited = ["CLAUDECODE", "CODEX_THREAD_ID", "TERRET_TOKEN", "PWD", "KEPT"];
    world.env.extend(inherited.map(|name| (name.to_owned(), "/x".to_owned())));
    world.put("sub/file", "");
    let directory = world.work.join("sub");
    world.run(&[GO, &["-C", "sub"]].concat()).completed(&format!("[] /x PWD={0} {0}", directory.display()));
    world.terret(&["run", "child", "Go.", "--env", "TERRET_TOKEN"]).refused(&["never passed"]);
}

#[test]
fn s4_names_are_never_read_as_flags_or_paths() {
    let world = World::new();
    for bad in ["--help", "../x", "/etc/passwd", "a\nb"] {
        let skill = json!({"skills": [{"id": bad, "name": "n", "instruction_fragment": "f"}]});
        let server = json!({"toolsets": [{"id": "t", "mcp_servers": [{"name": bad, "command": "true"}]}]});
        let fields = [
            ("model", json!(bad)),
            ("effort", json!(bad)),
            ("resume_session", json!(bad)),
            ("resume", json!(bad)),
            ("allow", json!([bad])),
            ("project", skill),
            ("project", server),
        ];
        for (field, value) in fields {
            let request = world.file("request.json", json!({field: value}).to_string());
            world.terret(&["run", "claude", "Go.", "--request", &request, "--dry-run"]).refused(&[field]);
        }
    }
}

#[test]
fn a_child_has_its_own_session_and_none_of_terrets_signals_limits_or_files() {
    let world = World::new();
    let facts = r#"test "$(ps -o sid= -p $$)" -eq $$ && ulimit -n && ls /proc/self/fd
        (yes; echo "yes ended with $?" > ended) | true; cat ended; exec grep SigBlk /proc/self/status"#;
    // With no interpreter named, which a shell would run all the same.
    let program = world.file("bin/facts", facts);
    world.sh(&format!("chmod +x '{program}'")).ok();
    world.configure(&format!(
        "[vendors.child]\nargv = ['facts']\nstdin = '{{prompt}}'\nenv.PATH = '{}/bin:/usr/bin:/bin'",
        world.root.display()
    ));
    let ran = world.sh(&format!("ulimit -S -n 300; '{}' run child Go.", env!("CARGO_BIN_EXE_terret"))).ok();
    let files = world.sh("ls /proc/self/fd").ok();
    assert_eq!(ran, format!("300\n{files}yes ended with 141\nSigBlk:\t0000000000000000\n"));
}

#[test]
fn secrets_in_urls_are_masked_and_the_rest_of_them_is_not() {
    let urls = [
        ("postgres://app:Secret-one@db:5432/x", "postgres://app:[masked]@db:5432/x"),
        ("postgres://app:Secret/two@db/x", "postgres://app:[masked]@db/x"),
        (
            "postgres://db/x?user=application&password=Secret-three",
            "postgres://db/x?user=application&password=[masked]",
        ),
        ("https://Secret-four-0123456789@host/x.git", "https://[masked]@host/x.git"),
        ("https://host:8443/packages/@scope/x", "https://host:8443/packages/@scope/x"),
    ];
    let mut world = plain("echo $ADDRESS");
    for (url, shown) in urls {
        world.env.insert("ADDRESS".into(), url.into());
        world.run(GO).completed(shown);
    }
    let server = json!({"name": "db", "command": "true", "args": [urls[1].0], "env": {"DATABASE_URL": urls[0].0}});
    let profile = world.file("profile.json", json!({"toolsets": [{"id": "t", "mcp_servers": [server]}]}).to_string());
    world.rehearse("claude", "say = 'Done.'", &["--profile", &profile]).completed("Done.");
    assert!(!world.store_holds("Secret-") && !world.store_holds("Secret/"));
}
