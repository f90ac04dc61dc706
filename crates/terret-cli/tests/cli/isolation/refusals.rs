//! What is settled before any engine is asked.

use super::*;

#[test]
fn no_engine_is_an_error_and_never_a_run_on_this_machine() {
    let mut world = world_on("local");
    world.env.insert("DOCKER_HOST".into(), format!("unix://{}/absent.sock", world.root.display()));
    world.run(&["sh", "touch ran", "--isolation", "docker"]).failed(
        1,
        "isolation",
        "no Docker engine answers at unix://",
    );
    let port = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let clusters = format!("clusters: [{{name: c, cluster: {{server: 'http://127.0.0.1:{port}'}}}}]");
    world.file(
        "home/.kube/config",
        format!("{clusters}\ncurrent-context: a\ncontexts: [{{name: a, context: {{cluster: c}}}}]"),
    );
    // A secret must not mask the word that says where the run is.
    world.env.insert("ORCHESTRATOR".into(), "kubernetes".into());
    let run = world.run(&["sh", "touch ran", "--isolation", "kubernetes", "--env", "ORCHESTRATOR"]);
    world.terret(&["show", &run.failed(1, "isolation", "the cluster does not answer").id]).ok();
    assert_eq!(world.read("ran"), None);
    world.terret(&["run", "sh", "true", "--isolation", "kubernetes", "--context", "b"]).refused(&["--context", "`b`"]);
    world.terret(&["session", "start", "sh", "--isolation", "kubernetes"]).refused(&["cannot run in a Pod"]);
}

#[test]
fn settings_that_cannot_take_effect_are_refused() {
    let world = world_on("local");
    let home = world.root.display().to_string();
    let cases: [(&[&str], &[&str]); 12] = [
        (&["--image", "x"], &["--image", "needs --isolation docker or kubernetes"]),
        (&["--isolation", "docker", "--namespace", "x"], &["--namespace", "needs --isolation kubernetes"]),
        (&["--isolation", "docker", "--image", "a b"], &["--image", "not the name"]),
        (&["--isolation", "docker", "--memory", "512"], &["512m or 4g"]),
        (&["--isolation", "docker", "--cpus", "0"], &["--cpus"]),
        (&["--isolation", "docker", "--mount", "absent:/data"], &["--mount", "absent"]),
        (&["--isolation", "docker", "--mount", ".:data"], &["--mount", "absolute"]),
        (&["--isolation", "docker", "--mount", ".:/workspace"], &["--mount", "Terret itself"]),
        (&["--isolation", "docker", "--env", "A-B=1"], &["--env", "A-B"]),
        (&["--isolation", "docker", "--delegate"], &["--delegate"]),
        (&["--isolation", "docker", "-C", &home], &["Terret's own state"]),
        (&["--isolation", "kubernetes", "--processes", "99"], &["--processes", "podPidsLimit"]),
    ];
    for (flags, words) in cases {
        world.terret(&[&["run", "claude", "Go."], flags].concat()).refused(words);
    }
    world.configure("[vendors.bare]\nargv = ['true']");
    world.terret(&["run", "bare", "", "--isolation", "docker"]).refused(&["--image", "no image"]);
    world.terret(&["image", "build", "bare"]).refused(&["package"]);
    world.terret(&["image", "build", "claude", "--dry-run", "--base", "a\nRUN b"]).refused(&["base"]);
}

#[test]
fn a_plan_names_no_path_of_this_machine_and_follows_no_link_out() {
    let world = world_on("local");
    let profile = world.file("profile.toml", "project_memory = 'Remember.'");
    for vendor in ["claude", "codex", "gemini", "opencode", "copilot", "antigravity"] {
        let flags = ["--isolation", "docker", "--worktree", "--profile", &profile, "--dry-run", "-o", "json"];
        let plan = world.terret(&[&["run", vendor, "Go."], &flags[..]].concat()).json();
        assert!(plan["cwd"] == "/workspace" && !plan["argv"].to_string().contains("/var/tmp"), "{plan}");
        assert!(world.terret(&["image", "build", vendor, "--dry-run"]).ok().contains("tmux"));
    }
    // Gemini's context file is written only if there is something to put in it.
    let has_context = |flags: &[&str]| {
        let plan = world.terret(&[&["run", "gemini", "Go.", "--dry-run", "-o", "json"], flags].concat()).json();
        plan["files"].to_string().contains("GEMINI.md")
    };
    std::os::unix::fs::symlink(world.file("secret", "A secret."), world.work.join("AGENTS.md")).unwrap();
    assert!(has_context(&[]) && !has_context(&["--isolation", "docker"]));
    world.put("GEMINI.md", "From above.");
    world.put("sub/file", "");
    assert!(!has_context(&["-C", "sub"]) && has_context(&["-C", "sub", "--isolation", "docker"]));
}
