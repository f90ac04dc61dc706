//! Vendors that are only data.

use serde_json::json;

use crate::support::*;

/// A vendor that prints its arguments and then its input.
fn echoing(arguments: &str, settings: &str) -> World {
    let world = World::new();
    let script = world.file("echo.sh", r#"printf '<%s>' "$@"; cat"#);
    world.configure(&format!("[vendors.echo]\nargv = ['sh', '{script}', {arguments}]\n{settings}"));
    world
}

#[test]
fn values_are_never_scanned_again_or_given_to_a_shell() {
    let world = echoing("'--model', '{model}', '--effort={effort}', '{{model}}', '{args}', '--task', '{prompt}'", "");
    let prompt = "{model} $(touch hacked) `id` \"; *";
    world.run(&["echo", prompt]).completed(&format!("<{{model}}><--task><{prompt}>"));
    world
        .run(&["echo", "x", "--model", "{prompt}", "--effort", "high", "--", "a b"])
        .completed("<--model><{prompt}><--effort=high><{model}><a b><--task><x>");
    assert!(world.work_files().is_empty());
    assert!(world.terret(&["check"]).stderr.contains("`{prompt}` in argv"));
    world.terret_with_stdin(&["run", "echo"], &[b'a'; 200_000]).refused(&["131071", "{prompt_file}"]);
}

#[test]
fn instructions_arrive_exactly_one_way() {
    let flags = ["echo", "task", "--system", "rules"];
    echoing("'-'", "stdin = '{prompt}'").run(&flags).completed("<->rules\n\ntask");
    echoing("'-s', '{system}'", "stdin = '{prompt}'").run(&flags).completed("<-s><rules>task");
    let files = "env = { A = '{system_file}', B = '{prompt_file}' }";
    World::with_child(files, r#"cat "$A"; echo; cat "$B""#)
        .run(&["child", "task", "--system", "rules"])
        .completed("rules\ntask");
}

#[test]
fn the_child_knows_its_run_task_and_attempt() {
    let world = World::with_child(
        "stdin = '{task_id} {attempt} {prompt}'\ncwd = '{work_dir}/..'",
        r#"echo "$(cat) $TERRET_TASK_ID $TERRET_ATTEMPT $PWD"; echo $TERRET_RUN_ID >&2"#,
    );
    let request = world.file("request.toml", "task_id = 'T-7'\nattempt = 3");
    let run = world.run(&["child", "Go.", "--request", &request]);
    assert!(
        run.result["final_text"].as_str().unwrap().starts_with("T-7 3 Go. T-7 3 /") && run.notes().contains(&run.id),
        "{run}"
    );
}

#[test]
fn mcp_servers_become_a_flag_and_a_file() {
    let servers =
        json!({"toolsets": [{"id": "t", "mcp_servers": [{"name": "lab", "command": "serve", "args": ["a b"]}]}]});
    for (format, expected) in [
        ("claude_json", r#"{"mcpServers":{"lab":{"type":"stdio","command":"serve","args":["a b"]"#),
        ("codex_toml", "[mcp_servers.lab]\ncommand = \"serve\""),
    ] {
        let wiring = format!("stdin = '{{prompt}}'\nmcp = {{ flag = '--servers', format = '{format}', prefix = '@' }}");
        let world = World::with_child(&wiring, r#"echo "$# $1"; [ $# = 0 ] || cat "${2#@}""#);
        let printed =
            world.terret(&["run", "child", "Go.", "--profile", &world.file("profile.json", servers.to_string())]).ok();
        assert!(printed.starts_with(&format!("2 --servers\n{expected}")), "{printed}");
        world.run(&["child", "Go."]).completed("0 ");
    }
}

#[test]
fn what_a_template_cannot_carry_is_refused() {
    let world = echoing("'x'", "");
    let profile = world.file("profile.toml", "[[toolsets]]\nid = 't'\nmcp_servers = [{ name = 'lab', command = 'x' }]");
    world.terret(&["run", "echo", "Go."]).refused(&["prompt", "no place"]);
    world.terret(&["run", "echo", "Go.", "--model", "m"]).refused(&["--model"]);
    world.terret(&["run", "echo", "Go.", "--allowed-tools", "read"]).refused(&["--allowed-tools"]);
    world.terret(&["run", "echo", "Go.", "--profile", &profile]).refused(&["takes no MCP servers"]);
    echoing("'{tools_csv}'", "stdin = '{prompt}'").run(&["echo", "!", "--allowed-tools", "A,B"]).completed("<A,B>!");
}

#[test]
fn output_is_json_if_it_parses_and_pointers_pick_from_it() {
    let answer =
        r#"{"ok": false, "state": "fine", "answer": "42", "usage": {"prompt_tokens": 7, "completion_tokens": 2}}"#;
    let with = |output: &str, script: &str| {
        World::with_child(&format!("stdin = '{{prompt}}'\noutput = {{ {output} }}"), script).run(&["child", "Go."])
    };
    let prints = format!("echo '{answer}'");
    assert_eq!(with("", &prints).result["structured_output"]["answer"], "42");
    with("", "echo '{ not json'").completed("{ not json");
    with("format = 'text'", &prints).completed(answer);
    let run =
        with("result_ptr = '/answer', usage_ptr = '/usage', ok_from = { '/state' = 'fine' }", &prints).completed("42");
    assert_eq!(run.tokens(), [7, 2, 0, 0]);
    with("ok_from = '/ok'", &prints).failed(1, "model", "`/ok` is false");
    with("result_ptr = '/missing'", &prints).failed(1, "bad_output", "/missing");
    with("result_ptr = '/answer'", "echo prose").failed(1, "bad_output", "not the JSON");
    with("result_ptr = '/answer'", &format!("{prints}; exit 1")).failed(1, "crashed", "status 1");
}

#[test]
fn each_framing_feeds_the_rules() {
    let streams = [
        ("ndjson_lines", r#"printf '{"t":"a"}\n{"t":"b"}'"#),
        ("sse_events", r#"printf 'event: x\ndata: {"t":\ndata: "a"}\n\n: hi\ndata: {"t":"b"}\n\ndata: [DONE]\n\n'"#),
        ("length_prefixed", r#"printf '\0\0\0\11{"t":"a"}\0\0\0\11{"t":"b"}'"#),
    ];
    for (mode, script) in streams {
        let settings = format!(
            "stdin = '{{prompt}}'\nstream_mode = '{mode}'\nrules = [{{ emit = 'text', with = {{ text = '/t' }} }}]"
        );
        World::with_child(&settings, script).run(&["child", "Go."]).completed("ab");
    }
}

#[test]
fn a_vendor_that_cannot_resume_is_reminded_of_its_task_for_the_repair() {
    let world = World::with_child(
        "stdin = '{prompt}'",
        r#"if grep -c 'Count them.\|You answered' | grep -q 2; then echo 3; else echo three; fi"#,
    );
    let schema = world.file("schema.json", r#"{"type": "integer"}"#);
    assert_eq!(world.terret(&["run", "child", "Count them.", "--schema", &schema]).ok(), "3\n");
}

#[test]
fn check_names_the_file_the_line_and_the_nearest_name() {
    let world = World::new();
    let cases: [(&str, &[&str]); 6] = [
        ("[vendors.x]\n\nargv = ['x', '{modle}']", &["config.toml", "line 3", "did you mean `model`"]),
        ("[vendors.x]\nargv = ['x']\nstdn = ''", &["line 3", "did you mean `stdin`"]),
        ("[vendors.x]\nargv = ['x']\ndialect = 'apc'", &["vendors.x.dialect", "acp"]),
        ("[vendors.x]\nargv = ['x', '{mcp}']", &["vendors.x.mcp"]),
        ("[vendors.cluade]\nprogram = 'x'", &["did you mean to override `claude`"]),
        ("[prices.m]\ninput = -1\noutput = 1", &["prices.m"]),
    ];
    for (config, words) in cases {
        world.configure(config);
        world.terret(&["check"]).refused(words);
    }
}

#[test]
fn an_imported_runner_runs() {
    let world = World::new();
    let layover =
        world.file("layover.toml", "[runners.reader]\ncommand = ['cat', '{prompt}']\n[agents.a]\nrunner = 'reader'");
    let ran = world.terret(&["import", &layover]);
    assert!(ran.stderr.contains("`agents` is not carried over"), "{ran:?}");
    world.configure(&ran.ok());
    world.run(&["reader", "the task"]).completed("the task");
}

#[test]
fn antigravity_runs_through_a_stand_in() {
    let mut world = World::new();
    let agy = world.file("bin/my-agy", std::fs::read(fixture("agy")).unwrap());
    world.sh(&format!("chmod +x {agy}")).ok();
    world.configure(&format!(
        "[vendors.antigravity]\nprogram = '{agy}'\nnames.skip_permissions_flag = '--anything-goes'"
    ));
    world.env.insert("ARGUMENTS".into(), world.work.join("arguments").display().to_string());
    let first = world.run(&["antigravity", "Hello.", "--access", "full"]).completed("You said: Hello.");
    assert!(world.read("arguments").unwrap().contains("--anything-goes"));
    let second = world.run(&["--resume", &first.id, "Again."]).completed("You said: Again.");
    assert!(second.tokens() == first.tokens() && world.read("arguments").unwrap().contains("--conversation c-1"));
    let unknown = world.file("request.toml", "resume_session = 'other'");
    world.run(&["antigravity", "Hello.", "--request", &unknown]).failed(1, "resume", "other");
}

#[test]
fn a_tilde_is_the_home_and_a_near_placeholder_is_pointed_out() {
    let world = World::with_child("stdin = '{prompt}'\nenv = { DIR = '~/x', NEAR = '{System-File}' }", "echo $DIR");
    world.run(&["child", "Go."]).completed(&format!("{}/home/x", world.root.display()));
    assert!(world.terret(&["check"]).stderr.contains("look like a placeholder"));
}
