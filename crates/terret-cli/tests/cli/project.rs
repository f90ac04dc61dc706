//! `terret project`.

use serde_json::json;

use crate::support::*;

fn profile(world: &World, memory: &str, name: &str) -> String {
    let profile = json!({
        "project_memory": memory,
        "skills": [{"id": name, "name": "A skill", "instruction_fragment": "Do it."}],
        "toolsets": [{"id": "t", "tool_names": ["read"], "mcp_servers": [{"name": name, "command": "serve", "env": {"K": "${K}"}}]}],
    });
    world.file("profile.json", profile.to_string())
}

const OWN: [(&str, &str); 6] = [
    ("CLAUDE.md", "\u{feff}# Ours\r\n\r\nNo final newline"),
    ("AGENTS.md", "# Ours\n"),
    (".mcp.json", "{\n\t\"mcpServers\": {\n\t\t\"ours\":   {\"command\": \"x\"} // why\n\t}\n}\n"),
    (".claude/settings.local.json", "{\r\n  \"permissions\": {\"allow\": [\"Read\"]},\r\n  \"n\": 1.50\r\n}"),
    (".codex/config.toml", "# ours\nmodel   = 'x'\n"),
    (".agents/mcp_config.json", "{\n  \"other\": true\n}\n"),
];

#[test]
fn it_is_idempotent_and_takes_back_exactly_what_it_wrote() {
    let expected = [
        ("claude", ["CLAUDE.md", ".mcp.json", ".claude/skills/second/SKILL.md"]),
        ("codex", ["AGENTS.md", ".codex/config.toml", ".agents/skills/second/SKILL.md"]),
        ("antigravity", ["AGENTS.md", ".agents/mcp_config.json", ".agents/skills/second/SKILL.md"]),
    ];
    for (vendor, files) in expected {
        let world = World::new();
        OWN.iter().for_each(|(name, text)| world.put(name, text));
        let original = world.work_files();
        let project = |profile: &str| world.terret(&["project", vendor, "--profile", profile]).ok();
        world.terret(&["project", vendor, "--profile", &profile(&world, "first", "first"), "--dry-run"]).ok();
        assert!(world.work_files() == original);

        project(&profile(&world, "first", "first"));
        project(&profile(&world, "second", "second"));
        let written = world.work_files();
        assert!(files.iter().all(|file| world.read(file).unwrap().contains("second")));
        assert!(!written.values().any(|bytes| String::from_utf8_lossy(bytes).contains("first")));
        assert_eq!(project(&profile(&world, "second", "second")), "");
        assert!(world.work_files() == written);

        project(&world.file("empty.toml", ""));
        OWN.iter().for_each(|(name, text)| assert_eq!(world.read(name).as_deref(), Some(*text)));
        assert!(world.work_files() == original);
    }
}

#[test]
fn a_file_that_it_made_goes_again_whatever_it_held() {
    let world = World::new();
    let remote = json!({"toolsets": [{"id": "t", "mcp_servers": [{"name": "a", "url": "http://127.0.0.1:9/*"}]}]});
    for (profile, is_there) in [(remote, true), (json!({}), false)] {
        world.terret(&["project", "claude", "--profile", &world.file("profile.json", profile.to_string())]).ok();
        assert_eq!(world.read(".mcp.json").is_some(), is_there);
    }
}

#[test]
fn a_conflict_changes_nothing() {
    let conflicts = [
        ("claude", ".mcp.json", r#"{"mcpServers": {"lab": {"command": "theirs"}}}"#),
        ("claude", ".mcp.json", "{ broken"),
        ("claude", ".claude/skills/lab/SKILL.md", "theirs"),
        ("claude", "CLAUDE.md", "<!-- terret:begin -->\nnever closed"),
        ("codex", ".codex/config.toml", "[mcp_servers.lab]\ncommand = 'theirs'"),
    ];
    for (vendor, file, text) in conflicts {
        let world = World::new();
        world.put(file, text);
        world.terret(&["project", vendor, "--profile", &profile(&world, "x", "lab")]).refused(&[file]);
        assert_eq!((world.work_files().len(), world.read(file).as_deref()), (1, Some(text)));
    }
}

#[test]
fn a_repository_cannot_steer_it_to_other_files() {
    let world = World::new();
    let outside = world.file("outside.md", "theirs");
    world.put("source.rs", "theirs");
    let digest = uuid::Uuid::new_v5(&uuid::Uuid::NAMESPACE_OID, b"theirs").simple().to_string();
    world.put(
        ".claude/terret-owned.json",
        json!({"files": {"source.rs": digest, ".claude/skills/../../source.rs": digest, &outside: digest}}).to_string(),
    );
    world.terret(&["project", "claude", "--profile", &profile(&world, "", "lab")]).ok();
    assert!(world.read("source.rs").is_some());
    world.sh(&format!("ln -sf {outside} CLAUDE.md")).ok();
    world
        .terret(&["project", "claude", "--profile", &profile(&world, "x", "lab")])
        .refused(&["CLAUDE.md", "leads out"]);
    assert_eq!(std::fs::read_to_string(outside).unwrap(), "theirs");
}

#[test]
fn what_was_edited_since_is_neither_overwritten_nor_removed() {
    let edits = [
        (".claude/skills/lab/SKILL.md", "$ a mine"),
        (".mcp.json", "s/serve\"/mine\"/"),
        ("CLAUDE.md", "s/^memory$/mine/"),
    ];
    for (file, edit) in edits {
        let world = World::new();
        let project = |profile: &str| world.terret(&["project", "claude", "--profile", profile]);
        project(&profile(&world, "memory", "lab")).ok();
        world.sh(&format!("sed -i '{edit}' {file}")).ok();
        project(&profile(&world, "memory", "lab")).refused(&[file]);
        project(&world.file("empty.toml", ""));
        assert!(world.read(file).unwrap().contains("mine"), "{file}");
    }
}

#[test]
fn what_was_added_around_its_block_changes_nothing() {
    let world = World::new();
    world.put("AGENTS.md", "Never push.\n");
    let project = |vendor, name| world.terret(&["project", vendor, "--profile", &profile(&world, name, name)]).ok();
    project("claude", "first");
    world.sh("echo mine >> CLAUDE.md").ok();
    project("claude", "second");
    assert!(world.read("CLAUDE.md").unwrap().contains("\n@AGENTS.md\n"));

    project("codex", "first");
    world.sh("CODEX_HOME=$PWD/.codex codex mcp add mine -- my-server").ok();
    project("codex", "second");
    let config = world.read(".codex/config.toml").unwrap();
    assert!(config.contains("my-server") && config.contains("second") && !config.contains("first"), "{config}");
}

#[test]
fn a_secret_is_written_nowhere_but_where_it_was_asked_for() {
    let world = World::new();
    world.sh("mkdir ../lab; cd ../lab; echo Text. > SKILL.md; echo KEY=1 > .env; chmod 600 .env; touch run").ok();
    let server = json!({"name": "a", "url": "http://127.0.0.1:9/", "headers": {"Authorization": "Bearer written-out"}});
    let profile = json!({"skill_dirs": ["lab"], "toolsets": [{"id": "t", "mcp_servers": [server]}]});
    let project =
        || world.terret(&["project", "claude", "--profile", &world.file("profile.json", profile.to_string())]).ok();
    project();
    assert_eq!(world.sh("grep -rl written-out .; stat -c %a .claude/skills/lab/.env").ok(), "./.mcp.json\n600\n");
    world.sh("chmod +x ../lab/run").ok();
    project();
    world.sh("test -x .claude/skills/lab/run").ok();
}

#[test]
fn a_failed_removal_can_be_repeated_and_leaves_links_and_originals_whole() {
    let world = World::new();
    world.sh("mkdir -p .agents/skills .claude; ln -s ../.agents/skills .claude/skills; touch AGENTS.md; ln -s AGENTS.md CLAUDE.md").ok();
    let (original, empty) = (world.sh("find . | sort").ok(), world.file("empty.toml", ""));
    let project = |profile: &str| world.terret(&["project", "claude", "--profile", profile]).ok();
    project(&profile(&world, "memory", "lab"));
    let written = world.work_files();
    world.sh("chmod 555 .").ok();
    assert!(
        world
            .terret_without_privilege(&format!("project claude --profile {empty}"))
            .stderr
            .contains("Permission denied")
    );
    assert!(world.work_files() == written);
    world.sh("chmod 755 .").ok();
    project(&empty);
    assert_eq!(world.sh("find . | sort").ok(), original);

    project(&profile(&world, "memory", "lab"));
    project(&world.file("own.json", json!({"skill_dirs": [world.work.join(".claude/skills/lab")]}).to_string()));
    project(&empty);
    assert!(world.read(".claude/skills/lab/SKILL.md").is_some());
}

#[test]
fn comments_and_empty_parts_of_the_users_json_stay() {
    let originals =
        ["{\n  \"mcp\": {\n    // \"mine\": off for now\n  }\n}\n", "{\"mcp\": {}}\n", "{}", "{\n  // mine\n}\n"];
    for original in originals {
        let world = World::new();
        world.put("opencode.json", original);
        let project = |profile: &str| world.terret(&["project", "opencode", "--profile", profile]);
        ["first", "second"].iter().for_each(|name| drop(project(&profile(&world, name, name)).ok()));
        project(&world.file("empty.toml", "")).ok();
        let without_spacing = |text: &str| String::from_iter(text.split_whitespace());
        assert_eq!(without_spacing(&world.read("opencode.json").unwrap()), without_spacing(original));

        project(&profile(&world, "first", "first")).ok();
        world.sh(r#"sed -i 's|"type"|/* mine */ &|' opencode.json"#).ok();
        project(&profile(&world, "second", "second")).refused(&["opencode.json", "comment"]);
    }
}

#[test]
fn what_two_vendors_read_changes_in_any_order_and_goes_with_the_last() {
    let pairs = [("claude", "copilot", ".mcp.json"), ("codex", "antigravity", ".agents/skills/lab/SKILL.md")];
    for (one, other, file) in pairs {
        let world = World::new();
        let project = |vendor, profile: &str| world.terret(&["project", vendor, "--profile", profile]).ok();
        let first = profile(&world, "memory", "lab");
        [one, other].iter().for_each(|vendor| drop(project(vendor, &first)));
        world.sh(&format!("sed -i 's/Do it/Changed/; s/serve\"/Changed\"/' {first}")).ok();
        [other, one].iter().for_each(|vendor| drop(project(vendor, &first)));
        let empty = world.file("empty.toml", "");
        project(one, &empty);
        assert!(world.read(file).unwrap().contains("Changed"));
        project(other, &empty);
        assert!(world.work_files().is_empty());
    }
}

#[test]
fn settings_after_its_block_are_neither_orphaned_nor_given_to_another_server() {
    for (addition, words) in [("enabled = false", "edited"), ("[mcp_servers.lab.tools.x]", "mcp_servers.lab")] {
        let world = World::new();
        world.put(".codex/config.toml", "[mcp_servers.mine]\ncommand = 'x'\n");
        let project = |profile: &str| world.terret(&["project", "codex", "--profile", profile]);
        project(&profile(&world, "memory", "lab")).ok();
        world.sh(&format!("echo '{addition}' >> .codex/config.toml")).ok();
        project(&profile(&world, "changed", "lab")).ok();
        project(&world.file("empty.toml", "")).refused(&["config.toml", words]);
    }
}
