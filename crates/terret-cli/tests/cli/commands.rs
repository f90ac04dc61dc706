//! The commands around a run, and what is refused.

use serde_json::{Value, json};

use crate::{faults::plain, support::*};

#[test]
fn events_on_stdout_are_the_stored_bytes() {
    let world = plain("cat");
    let printed = world.terret_with_stdin(&["run", "child", "-", "--output", "events"], b"from stdin").ok();
    let id = world.await_run(|_| true);
    assert_eq!(world.terret(&["logs", &id[8..12], "--output", "events"]).ok(), printed);
    assert_eq!(world.terret(&["logs", &id, "--output", "json"]).json(), json!(world.events(&id)));
    assert_eq!(world.terret(&["logs", &id, "--after", "2", "--output", "json"]).json(), json!(world.events(&id)[2..]));
    assert!(world.terret(&["logs", &id]).ok().starts_with("from stdin\ncompleted in "));
    assert!(world.terret(&["show", &id]).ok().ends_with("\nfrom stdin\n"));
}

#[test]
fn a_run_of_another_process_can_be_followed_even_under_a_long_home() {
    let mut world = plain("echo one; until [ -e go ]; do sleep 0.05; done; echo two; sleep 600");
    world.env.insert("TERRET_HOME".into(), format!("{}/{}", world.root.display(), "long".repeat(40)));
    let running = world.spawn(&["run", "child", "Go.", "--output", "events"]);
    let id = world.await_run(|run| run["status"] == "running");
    let follower = Background(Some(
        world.program("sh").args(["-c", &format!("exec terret logs {id} -f -o events > followed")]).spawn().unwrap(),
    ));
    let await_text = |text: &str| eventually(text, || world.read("followed").filter(|seen| seen.contains(text)));
    await_text("one");
    world.put("go", "");
    await_text("two");
    assert_eq!(world.terret(&["show", &id, "-o", "json"]).json()["finish_reason"], Value::Null);
    world.terret(&["cancel", &id]).ok();
    follower.wait().ok();
    assert_eq!(world.read("followed").unwrap(), running.wait().stdout);
    world.terret(&["cancel", &id]).ok();
}

#[test]
fn runs_are_listed_filtered_and_pruned() {
    let world = plain(r#"case $(cat) in fail) exit 1;; wait) sleep 600;; esac; echo private-answer"#);
    let ids = ["one", "fail", "three"].map(|prompt| world.run(&["child", prompt]).id);
    let _live = world.spawn(&["run", "child", "wait"]);
    world.await_run(|run| run["title"] == "wait" && run["status"] == "running");
    let titles = |flags: &[&str]| {
        let runs = world.terret(&[&["runs", "--output", "json"], flags].concat()).json();
        runs.as_array().unwrap().iter().map(|run| run["title"].as_str().unwrap()).collect::<Vec<_>>().join(" ")
    };
    assert_eq!(titles(&[]), "wait three fail one");
    assert_eq!(titles(&["--status", "completed"]), "three one");
    assert_eq!(titles(&["--status", "finished", "-n", "2"]), "three fail");
    assert_eq!(titles(&["--before", &ids[2], "--vendor", "child"]), "fail one");
    assert_eq!(world.terret(&["runs"]).ok().lines().count(), 5);

    assert_eq!(world.terret(&["prune", "-o", "json"]).json()["runs"], json!([]));
    assert_eq!(world.terret(&["prune", "--all", "--dry-run", "-o", "json"]).json()["runs"], json!(ids));
    assert!(world.store_holds("private-answer"));
    assert_eq!(world.terret(&["prune", "--all", "-o", "json"]).json()["runs"], json!(ids));
    assert_eq!((titles(&[]).as_str(), world.store_holds("private-answer")), ("wait", false));
    world.terret(&["show", &ids[0]]).refused(&["no run matches"]);
}

#[test]
fn a_rehearsal_home_stays_until_its_last_run_is_pruned() {
    let world = World::new();
    let run = world.rehearse("claude", "say = 'Hi.'", &[]).completed("Hi.");
    world.terret(&["prune"]).ok();
    assert!(world.rehearsal(&run.id).exists());
    world.terret(&["prune", "--all"]).ok();
    assert!(!world.rehearsal(&run.id).exists());
}

#[test]
fn state_is_private() {
    let world = World::with_child(
        "env = { FILE = '{prompt_file}' }",
        r#"stat -c %a "$TERRET_HOME" "$TERRET_HOME/store.sqlite" "$FILE""#,
    );
    world.run(&["child", "Go."]).completed("700\n600\n600");
}

#[test]
fn a_dry_run_shows_the_launch_and_starts_nothing() {
    let world = World::new();
    let flags = [
        "--model",
        "m",
        "--system",
        "secret-instructions",
        "--env",
        "NAME=secret-value",
        "--dry-run",
        "-o",
        "json",
        "--",
        "--extra",
    ];
    let ran = world.terret(&[&["run", "claude", "secret-prompt"], &flags[..]].concat());
    let has = |list: &str, word: &str| {
        ran.json()[list].as_array().unwrap().iter().any(|item| item.as_str().unwrap().ends_with(word))
    };
    assert!(
        has("argv", "--model=m") && has("argv", "--extra") && has("env", "NAME") && has("files", "instructions.md")
    );
    assert!(!ran.stdout.contains("secret-") && world.private_files().is_empty());
    assert_eq!(world.terret(&["runs", "-o", "json"]).json(), json!([]));
}

#[test]
fn bad_requests_are_refused_by_name_with_a_way_out() {
    let world = plain("echo ran");
    let request = |json: Value| world.file(&format!("{}.json", json.to_string().len()), json.to_string());
    let (misspelt, nested) = (request(json!({"budgt": {}})), request(json!({"budget": {"max_token": 1}})));
    let (schema, script) =
        (world.file("schema.json", r#"{"type": "nothing"}"#), world.file("bad.toml", "[[step]]\nsai = 'x'"));
    let cases: [(&[&str], &[&str]); 20] = [
        (&["cluade", "Go."], &["did you mean `claude`"]),
        (&["antigravity", "Go."], &["`agy` is not installed", "antigravity.google"]),
        (&["claude", " "], &["prompt", "empty"]),
        (&["claude", "Go.", "-C", "missing"], &["-C", "missing"]),
        (&["claude", "Go.", "--request", &misspelt], &["budgt", "did you mean `budget`", "line 1"]),
        (&["claude", "Go.", "--request", &nested], &["did you mean `max_tokens`"]),
        (&["claude", "Go.", "--request", "absent.json"], &["absent.json", "cannot be read"]),
        (&["claude", "Go.", "--request", "/dev/zero"], &["longer than the limit"]),
        (&["claude", "Go.", "--allow", "shel"], &["--allow", "did you mean `shell`"]),
        (&["claude", "Go.", "--access", "read-only", "--allow", "shell"], &["read_only"]),
        (&["claude", "Go.", "--allowed-tools", "read", "--allow", "web"], &["removed by `allowed_tools`"]),
        (&["claude", "Go.", "--max-tokens", "0"], &["--max-tokens", "at least 1"]),
        (&["claude", "Go.", "--timeout", "1500ms"], &["whole seconds"]),
        (&["claude", "Go.", "--env", "UNSET"], &["`UNSET` is not set"]),
        (&["claude", "Go.", "--schema", &schema], &["--schema"]),
        (&["claude", "Go.", "--rehearse", &script], &["bad.toml", "step 1", "sai"]),
        (&["claude", "Go.", "--resume", "abcd"], &["no run matches"]),
        (&["claude", "Go.", "--isolation", "kubernetes"], &["--isolation", "no kubeconfig"]),
        (&["child", "Go.", "--access", "edit"], &["--access", "no access levels"]),
        (&["child", "Go.", "--max-tokens", "5"], &["does not report tokens"]),
    ];
    for (arguments, words) in cases {
        world.terret(&[&["run"], arguments].concat()).refused(words);
    }
    assert_eq!(world.terret(&["runs", "-o", "json"]).json(), json!([]));
}

#[test]
fn files_as_people_save_them_read_like_clean_ones() {
    let world = World::new();
    let saved = |text: &str| format!("\u{feff}{}", text.replace('\n', "\r\n"));
    world.configure(&saved("[vendors.echo]\nargv = ['cat']\nstdin = '''\n{system}\n{prompt}'''\n"));
    let profile = world.file("profile.toml", saved("project_memory = '''\na\nb'''\n"));
    let as_json = world.file(
        "request.json",
        saved("{\n\"vendor\": \"echo\",\n\"prompt\": \"x\\ny\", \"metadata\": {\"team\": 1}\n}\n"),
    );
    let as_toml = world.file("request.toml", saved("vendor = 'echo'\nprompt = '''\nx\ny'''\nmetadata.team = 1\n"));
    for request in [as_json, as_toml] {
        let run =
            world.run(&["--request", &request, "--profile", &profile]).completed("# Project memory\n\na\nb\nx\ny");
        assert_eq!(run.result["metadata"], json!({"team": 1}));
    }
}

#[test]
fn vendors_says_what_is_installed_and_how_to_get_the_rest() {
    let world = plain("");
    let vendors = world.terret(&["vendors", "--output", "json"]).json();
    for vendor in vendors.as_array().unwrap() {
        assert_eq!(
            (&vendor["version"], vendor["installed"] == true),
            (&vendor["tested_version"], vendor["name"] != "antigravity")
        );
    }
    let table = world.terret(&["vendors"]).ok();
    assert!(table.contains("no access levels") && table.contains("To install:"), "{table}");
}

#[test]
fn completions_name_the_commands() {
    assert!(World::new().terret(&["completions", "bash"]).ok().contains("--idle-timeout"));
}

#[test]
fn a_broken_configuration_does_not_keep_a_run_from_being_stopped() {
    let world = plain("sleep 600");
    let running = world.spawn(&["run", "child", "Go."]);
    let id = world.await_run(|run| run["status"] == "running");
    world.configure("oops");
    world.terret(&["cancel", &id]).ok();
    assert_eq!(running.wait().status, Some(130));
}

#[test]
fn input_beside_a_prompt_is_not_dropped_in_silence() {
    let ran = plain("cat").terret_with_stdin(&["run", "child", "the prompt"], b"a diff");
    assert!(ran.stderr.contains("stdin is not part of the prompt") && ran.stdout == "the prompt\n", "{ran:?}");
}

#[test]
fn a_value_of_the_wrong_type_is_explained_in_plain_words() {
    let world = World::new();
    for (field, words) in [("project", "a table"), ("isolation", "a table"), ("idle_timeout", "a whole number")] {
        let request = world.file("request.toml", format!("{field} = 'text'"));
        world.terret(&["run", "claude", "Go.", "--request", &request, "--dry-run"]).refused(&[field, words]);
    }
}
