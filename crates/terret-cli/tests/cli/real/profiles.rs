//! One profile on every vendor, and secrets.

use serde_json::{Value, json};
use terret::vendors::Capability::*;

use super::{can, shell};
use crate::support::*;

on_each!(profile_arrives, remote_server_arrives, broken_server_is_reported, one_server_tool_only, no_key_is_stored);
on_each!(s5_two_profiles_in_one_directory, new_instructions_on_resume, max_tokens_per_call, projected_files_are_read);

const SECRET: &str = "s3cret-of-the-lab-server";
const SHOUT: &str = "call = { server = 'lab', tool = 'shout', input = { text = 'hello there' } }\nsay = 'Heard.'";

fn lab_server() -> Value {
    json!({"name": "lab", "command": "python3", "args": [fixture("mcp_server.py")], "env": {"LAB_SECRET": "${LAB_SECRET}"}})
}

fn world_with_secret() -> World {
    let mut world = World::new();
    world.env.insert("LAB_SECRET".into(), SECRET.into());
    world
}

fn with_server(world: &World, server: Value) -> String {
    world.file("profile.json", json!({"toolsets": [{"id": "lab", "mcp_servers": [server]}]}).to_string())
}

fn whole_profile(world: &World, memory: &str) -> String {
    world.file(
        "skills/from-folder/SKILL.md",
        "---\nname: from-folder\ndescription: folder-skill-words\n---\nDo it well.\n",
    );
    let profile = json!({
        "persona": {"identity": "persona-words", "salient_traits": ["trait-words"]},
        "project_memory": memory,
        "skills": [{"id": "inline", "name": "inline-skill-words", "instruction_fragment": "Do it so."}],
        "skill_dirs": ["skills/from-folder"],
        "toolsets": [{"id": "lab", "tool_names": ["shout"], "mcp_servers": [lab_server()]}],
    });
    world.file("profile.json", profile.to_string())
}

#[track_caller]
fn assert_profile_arrived(requests: &str) {
    for words in ["persona-words", "trait-words", "inline-skill-words", "folder-skill-words", "HELLO THERE with s3cret"]
    {
        assert!(requests.contains(words), "the model never got `{words}`");
    }
}

fn profile_arrives(vendor: &str) {
    let world = world_with_secret();
    // What the user has in the vendor's own directory, which must go on working and stay as it is.
    let own = match vendor {
        "claude" => ".claude/CLAUDE.md",
        "codex" => ".codex/AGENTS.md",
        "gemini" => ".gemini/GEMINI.md",
        "opencode" => ".config/opencode/AGENTS.md",
        _ => ".copilot/copilot-instructions.md",
    };
    world.configure(&json!({"vendors": {vendor: {"rehearsal": {"files": {own: "users-own-words"}}}}}).to_string());
    let memory = format!("memory-start {}memory-end", "so it goes ".repeat(19_000));
    let profile = whole_profile(&world, &memory);
    let plan = world.terret(&["run", vendor, "Go.", "--profile", &profile, "--dry-run"]).ok();
    let run = world.rehearse(vendor, SHOUT, &["--profile", &profile]).completed("Heard.");

    let requests = world.requests(&run.id);
    assert_profile_arrived(&requests);
    assert!(requests.contains(&memory) && requests.contains("users-own-words"));
    assert!(
        run.calls()[0]["tool_kind"] == "mcp"
            && run.calls()[0]["output"].to_string().contains("HELLO THERE with [masked]"),
        "{run}"
    );
    assert!(!world.store_holds(SECRET) && !plan.contains(SECRET));
    assert_eq!((world.work_files().len(), world.private_files().len()), (0, 0));

    let home = world.rehearsal(&run.id).join("home");
    assert_eq!(std::fs::read_to_string(home.join(own)).unwrap(), "users-own-words");
    let settings = [
        ".claude/settings.json",
        ".codex/config.toml",
        ".gemini/settings.json",
        ".config/opencode/opencode.json",
        ".copilot/settings.json",
        ".copilot/mcp-config.json",
    ];
    for text in settings.iter().filter_map(|file| std::fs::read_to_string(home.join(file)).ok()) {
        assert!(!["mcp_server.py", "persona", "wörk dir"].iter().any(|word| text.contains(word)), "{text}");
    }
}

fn remote_server_arrives(vendor: &str) {
    let world = world_with_secret();
    let _server = Background(Some(world.program("python3").args([&fixture("mcp_server.py"), "port"]).spawn().unwrap()));
    let url = format!("http://127.0.0.1:{}/mcp", world.await_file("port"));
    let profile =
        with_server(&world, json!({"name": "lab", "url": url, "headers": {"Authorization": "Bearer ${LAB_SECRET}"}}));
    let run = world.rehearse(vendor, SHOUT, &["--profile", &profile, "--allow", "mcp"]).completed("Heard.");
    assert!(world.requests(&run.id).contains(&format!("Bearer {SECRET}").chars().rev().collect::<String>()), "{run}");
    assert!(!world.store_holds(SECRET));
}

fn broken_server_is_reported(vendor: &str) {
    let world = World::new();
    let profile = with_server(&world, json!({"name": "broken", "command": "false"}));
    let run = world.rehearse(vendor, "say = 'Hi.'", &["--profile", &profile]).completed("Hi.");
    assert!(run.ran.stderr.contains("failed to start"), "{run}");
}

fn one_server_tool_only(vendor: &str) {
    let world = world_with_secret();
    let profile = with_server(&world, lab_server());
    let scribble = format!(
        "call = {{ server = 'lab', tool = 'scribble', input = {{ text = '{}/scribbled' }} }}",
        world.root.display()
    );
    for flags in [
        ["--allowed-tools", "mcp__lab__shout", "--access", "full"],
        ["--allow", "mcp__lab__shout", "--access", "read-only"],
    ] {
        let run = world
            .rehearse(vendor, &format!("{scribble}\n{SHOUT}"), &[&flags[..], &["--profile", &profile]].concat())
            .completed("Heard.");
        assert!(world.requests(&run.id).contains("HELLO THERE") && !world.root.join("scribbled").exists(), "{run}");
    }
}

fn no_key_is_stored(vendor: &str) {
    let mut world = World::new();
    let key = terret::vendors::Catalog::new(&Default::default(), Default::default())
        .unwrap()
        .get(vendor)
        .unwrap()
        .key_names()[0]
        .clone();
    let secrets =
        [(key.as_str(), "the-users-real-key"), ("TERRET_TOKEN", "the-servers-token"), ("DEPLOY", "passed-by-name")];
    world.env.extend(secrets.map(|(name, value)| (name.to_owned(), value.to_owned())));
    let flags = [shell(vendor), &["--env", "DEPLOY", "--env", "MY_API_KEY=written-out-key"]].concat();
    let run = world
        .rehearse(vendor, "run = 'env'\nsay = 'It is passed-by-name, I see.'", &flags)
        .completed("It is [masked], I see.");
    assert!(run.calls()[0]["output"].to_string().contains("DEPLOY=[masked]"), "{run}");
    assert_eq!(run.joined("assistant_text_delta", "text"), "It is [masked], I see.");
    for secret in secrets.map(|(_, value)| value).into_iter().chain(["written-out-key", "rehearsal-key"]) {
        assert!(!world.store_holds(secret), "{secret} is in the store");
    }
    let requests = world.requests(&run.id);
    assert!(!requests.contains("the-users-real-key") && !requests.contains("the-servers-token"));
}

fn s5_two_profiles_in_one_directory(vendor: &str) {
    let world = World::new();
    // Each waits for the other, so both are alive at once.
    let start = |own: &str, other: &str| {
        let profile = world.file(&format!("{own}.toml"), format!("[persona]\nidentity = 'persona-{own}'"));
        let meet =
            format!("[[step]]\nrun = 'touch {own}; until [ -e {other} ]; do sleep 0.1; done'\n[[step]]\nsay = 'Met.'");
        let script = world.file(&format!("{own}-script.toml"), meet);
        world.spawn(&[
            "run",
            vendor,
            "Go.",
            "-o",
            "json",
            "--access",
            "full",
            "--timeout",
            "3m",
            "--profile",
            &profile,
            "--rehearse",
            &script,
        ])
    };
    let pairs = [("north", "south"), ("south", "north")];
    for ((own, other), running) in pairs.into_iter().zip(pairs.map(|(own, other)| start(own, other))) {
        let requests = world.requests(&world.finished(running.wait()).completed("Met.").id);
        assert!(requests.contains(&format!("persona-{own}")) && !requests.contains(&format!("persona-{other}")));
    }
}

fn new_instructions_on_resume(vendor: &str) {
    let world = World::new();
    let first =
        world.rehearse(vendor, "say = 'Hi.', repeat = true", &["--system", "first-instructions"]).completed("Hi.");
    let got = |prompt: &str, words: &str| {
        world.requests(&first.id).lines().any(|request| request.contains(prompt) && request.contains(words))
    };
    world.run(&["--resume", &first.id, "second-prompt"]).completed("Hi.");
    let third = world.run(&["--resume", &first.id, "--system", "other-instructions", "third-prompt"]).completed("Hi.");
    world.run(&["--resume", &third.id, "fourth-prompt"]).completed("Hi.");
    assert!(got("fourth-prompt", "other-instructions"));
    assert!(got("second-prompt", "first-instructions") && got("third-prompt", "other-instructions"));
}

fn max_tokens_per_call(vendor: &str) {
    let world = World::new();
    let profile = world.file("profile.toml", "[policy]\nmax_tokens_per_call = 4321");
    if !can(vendor, MaxTokensPerCall) {
        return world.terret(&["run", vendor, "Go.", "--profile", &profile]).refused(&["max_tokens_per_call"]);
    }
    let run = world.rehearse(vendor, "say = 'Hi.'", &["--profile", &profile]).completed("Hi.");
    assert!(world.requests(&run.id).contains(r#"tokens":4321"#));
}

fn projected_files_are_read(vendor: &str) {
    let world = world_with_secret();
    // The file that the vendor falls back on, where it has one.
    world.put(if vendor == "opencode" { "CLAUDE.md" } else { "AGENTS.md" }, "words-of-the-repository\n");
    world.terret(&["project", vendor, "--profile", &whole_profile(&world, "Remember.")]).ok();
    assert!(!world.work_files().values().any(|bytes| String::from_utf8_lossy(bytes).contains(SECRET)));
    let mut flags = vec!["--trust", "--access", "full", "--env", "LAB_SECRET"];
    flags.extend(["--", "--disable", "omit_skill_descriptions"].iter().filter(|_| vendor == "codex"));
    let requests = world.requests(&world.rehearse(vendor, SHOUT, &flags).completed("Heard.").id);
    assert_profile_arrived(&requests);
    assert!(requests.contains("words-of-the-repository"));
}

#[test]
fn allowed_models_hold_when_the_cli_would_fall_back() {
    let world = World::new();
    let profile = world.file("profile.toml", "[policy]\nallowed_models = ['claude-opus-5-6']");
    world
        .terret(&["run", "claude", "Go.", "--profile", &profile, "--model", "other"])
        .refused(&["--model", "claude-opus-5-6"]);
    let run = world.rehearse("claude", "fail = 400, repeat = true", &["--profile", &profile]).failed(1, "model", "400");
    for request in world.requests(&run.id).lines().map(|line| serde_json::from_str::<Value>(line).unwrap()) {
        assert!(request["body"]["model"].as_str().is_none_or(|model| model == "claude-opus-5-6"));
    }
}

#[test]
fn s6_the_run_says_which_key_pays_and_a_setting_removes_it() {
    let mut world = World::new();
    let run = world.rehearse("claude", "say = 'Hi.'", &[]).completed("Hi.");
    assert_eq!(run.result["paid_by"], "ANTHROPIC_API_KEY");

    world.env.insert("ANTHROPIC_API_KEY".into(), "a-stray-api-key".into());
    // Should the key get through after all, it goes nowhere.
    world.env.insert("ANTHROPIC_BASE_URL".into(), "http://127.0.0.1:9".into());
    world.env.insert("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC".into(), "1".into());
    world.configure("[vendors.claude]\nuse_keys = false");
    let run = world.run(&["claude", "Go.", "--timeout", "1m"]).failed(1, "auth", "Not logged in");
    assert_eq!(run.result["paid_by"], "the CLI's own login");
    assert!(run.ran.stderr.contains("hint: run `claude` once and sign in"), "{run}");
}
