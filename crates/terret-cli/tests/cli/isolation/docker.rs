//! What only Docker has.

use std::os::unix::{
    fs::{MetadataExt, chown},
    process::CommandExt,
};

use super::*;
use crate::{sessions::StopsSessions, terminal::Terminal};

#[test]
fn s7_files_are_the_users_on_docker() {
    let world = world_on("docker");
    let (mut user, mut command) = (rustix::process::getuid().as_raw(), world.program(TERRET));
    if user == 0 {
        // The group of the test engine's socket.
        user = 23456;
        command = world.program(world.root.join("terret").to_str().unwrap());
        std::fs::copy(TERRET, world.root.join("terret")).unwrap();
        world.sh(&format!("chown -R {user} ..")).ok();
        chown(&world.root, Some(user), None).unwrap();
        command.uid(user).gid(user);
    }
    let script = "mkdir folder && touch folder/made && git add . && git commit -qm made && tmux -V &&
        git init -q hidden && git -C hidden config core.fsmonitor planted && chmod 111 hidden/.git hidden";
    Ran::from(command.args(["run", "sh", script, "--isolation", "docker"]).output().unwrap()).ok();
    assert_eq!(world.work.join("folder/made").metadata().unwrap().uid(), user);
    // Only to an ordinary user can a mode hide a repository.
    assert!(world.work.join("hidden/.git/HEAD").exists() && !world.work.join("hidden/.git/config").exists());
    assert_eq!(world.sh(&format!("find .. ! -user {user}")).ok(), "");
}

#[test]
fn mounts_variables_network_and_limits_on_docker() {
    let world = world_on("docker");
    world.file("data/given", "data");
    world.file("login.json", "login");
    let isolation = serde_json::json!({
        "kind": "docker", "network": "none", "env": {"SET": "set"}, "resources": {"cpus": 0.5, "processes": 32},
        "mounts": [
            {"host_path": "data", "container_path": "/data", "read_only": true},
            {"host_path": "login.json", "container_path": "/home/agent/.tool/login.json"},
        ],
    });
    let request = world.file("request.json", serde_json::json!({"isolation": isolation}).to_string());
    let script = r#"exec 2> /dev/null; echo $SET $(cat /data/given ~/.tool/login.json) $(ls /sys/class/net); touch /data/more || echo read-only
        echo renewed > ~/.tool/login.json; cat /sys/fs/cgroup/cpu.max /sys/fs/cgroup/cpu/cpu.cfs_quota_us | cut -d' ' -f1
        (for _ in $(seq 64); do sleep 600 & done) || echo limited"#;
    run_on(&world, "docker", script, &["--request", &request]).completed("set datalogin lo\nread-only\n50000\nlimited");
    assert_eq!(world.read("../login.json").unwrap(), "renewed\n");
}

#[test]
fn a_container_that_is_removed_from_outside_on_docker() {
    let world = world_on("docker");
    let (terret, id, _) = start_on(&world, "docker", "true", &[]);
    docker("docker", &format!("rm --force {}", leftovers("docker", &id)));
    world.finished(terret.wait()).failed(1, "isolation", "something outside Terret stopped the container");
}

#[test]
fn a_missing_image_is_pulled_on_docker() {
    let (world, port) = (world_on("docker"), 20_000 + std::process::id() % 10_000);
    let script = std::fs::read_to_string(fixture("registry.js")).unwrap();
    let (registry, id, _) = start_on(
        &world,
        "docker",
        &format!("node -e \"$SCRIPT\" {port}"),
        &["--network", "host", "--env", &format!("SCRIPT={script}")],
    );
    let image = format!("127.0.0.1:{port}/pulled");
    let notes = run_on(&world, "docker", "echo ran", &["--image", &image]).completed("ran").notes();
    docker("docker", &format!("rmi {image}"));
    assert!(
        notes.starts_with(&format!("Pulling {image}"))
            && notes.contains(" MB")
            && notes.ends_with(&format!("Pulled {image}")),
        "{notes}"
    );
    run_on(&world, "docker", "echo ran", &["--image", &format!("127.0.0.1:{port}/absent:1")]).failed(
        1,
        "isolation",
        "docker pull",
    );
    world.terret(&["cancel", &id]).ok();
    registry.wait();
}

everywhere!(a_session_outlives_terret_and_its_container_goes_with_it: on_docker, on_podman);

fn a_session_outlives_terret_and_its_container_goes_with_it(place: &str) {
    let mut world = world_on(place);
    world.env.insert("OTHER_TOKEN".into(), "a-secret-of-this-machine".into());
    let _stops = StopsSessions(&world);
    let victim = world.file("victim", "untouched");
    let script = format!(
        r#"grep -r a-secret-of-this-m[a]chine /terret; for name in stopped screen.txt recording.cast; do ln -s {victim} /terret/run/$name; done
        echo "ready in $PWD"; read -r line; echo "got $line at $(stty size)"; read -r line; exit 3"#
    );
    let start = || {
        let started =
            world.terret(&["session", "start", "sh", &script, "--isolation", "docker", "--detach", "-o", "json"]);
        started.json()["id"].as_str().unwrap().to_owned()
    };
    let id = start();
    if place == "podman" {
        // A Terret that would use another engine still finds it.
        let mut elsewhere = world.program(TERRET);
        elsewhere.env("DOCKER_HOST", variable("DOCKER_HOST")).args(["session", "list", "-o", "json"]);
        assert_eq!(Ran::from(elsewhere.output().unwrap()).json()[0]["closed"], false);
    }
    let terminal = Terminal::run(&world, &format!("terret session attach {id}"));
    assert!(terminal.await_text("ready in /workspace").starts_with("ready"));
    terminal.tmux("send-keys C-p C-q é Enter");
    terminal.await_text("é at 50 120");
    drop(terminal);
    let container = leftovers(place, &id);
    docker(place, &format!("exec {container} tmux -S /terret/run/tmux.sock send-keys Enter"));
    eventually("the container to go with no Terret alive", || leftovers(place, &id).is_empty().then_some(()));
    assert_eq!(world.terret(&["show", &id, "-o", "json"]).json()["exit_code"], 3);

    let id = start();
    eventually("the links", || world.terret(&["session", "screen", &id]).ok().contains("ready").then_some(()));
    world.terret(&["session", "stop", &id]).ok();
    assert!(world.terret(&["session", "screen", &id]).ok().contains("ready"));
    assert_eq!((leftovers(place, &id).as_str(), world.read("../victim").unwrap().as_str()), ("", "untouched"));
}
