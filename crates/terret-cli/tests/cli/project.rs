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
    world.put(
        ".claude/terret-owned.json",
        json!({"files": ["source.rs", ".claude/skills/../../source.rs", outside]}).to_string(),
    );
    world.terret(&["project", "claude", "--profile", &profile(&world, "", "lab")]).ok();
    assert!(world.read("source.rs").is_some());
    world.sh(&format!("ln -sf {outside} CLAUDE.md")).ok();
    world
        .terret(&["project", "claude", "--profile", &profile(&world, "x", "lab")])
        .refused(&["CLAUDE.md", "leads out"]);
    assert_eq!(std::fs::read_to_string(outside).unwrap(), "theirs");
}
