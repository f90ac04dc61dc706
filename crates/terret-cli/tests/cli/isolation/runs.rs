//! What holds for a run in any container.

use rustix::process::Signal;

use super::*;
use crate::worktrees::{IGNORED_WORK, MOVE_IGNORED, with_ignored_files};

everywhere!(only_named_variables_and_no_privileges: on_docker, on_podman, on_kubernetes);
everywhere!(s7_a_cancel_keeps_the_work_and_leaves_nothing: on_docker, on_podman, on_kubernetes);
everywhere!(l6_a_killed_terret_leaves_nothing_running: on_docker, on_podman, on_kubernetes);
everywhere!(a_kill_for_memory_is_reported: on_docker, on_podman, on_kubernetes);
everywhere!(a_patch_holds_every_kind_of_change: on_docker, on_kubernetes);
everywhere!(a_file_is_not_lost_by_taking_an_ignored_name: on_docker, on_kubernetes);
everywhere!(files_and_folders_can_trade_places: on_docker, on_kubernetes);
everywhere!(a_missing_local_image_names_the_command: on_docker, on_kubernetes);

fn changed(finished: &Finished) -> Vec<&str> {
    let files = finished.result["changes"]["files"].as_array().unwrap_or_else(|| panic!("{finished}"));
    files.iter().map(|file| file["path"].as_str().unwrap()).collect()
}

fn only_named_variables_and_no_privileges(place: &str) {
    let mut world = world_on(place);
    let variables = [("SH_KEY", "the-vendors-key"), ("SH_URL", "url"), ("NAMED", "passed-by-name"), ("STRAY", "stray")];
    world.env.extend(variables.map(|(name, value)| (name.into(), value.into())));
    let script = r#"echo "$PWD ${#SH_KEY} $SH_URL ${#NAMED} $GIVEN ${STRAY-none} ${TERRET_HOME-none}"
        grep -E 'CapEff|CapBnd|NoNewPrivs' /proc/self/status | tr -d '\t\n'; ls /var/run/secrets 2>/dev/null; exit 0"#;
    let flags =
        ["--env", "NAMED", "--env", "GIVEN=given", "--verify", r#"test "${SH_KEY-none} $GIVEN" = "none given""#];
    let nothing = "0".repeat(16);
    run_on(&world, place, script, &flags)
        .completed(&format!("/workspace 15 url 14 given none none\nCapEff:{nothing}CapBnd:{nothing}NoNewPrivs:1"));
    assert_eq!(world.private_files(), Vec::<std::path::PathBuf>::new());
}

fn s7_a_cancel_keeps_the_work_and_leaves_nothing(place: &str) {
    let world = world_on(place);
    let (terret, id, seconds) = start_on(&world, place, "trap '' TERM; echo work > made", &["--worktree"]);
    assert_ne!(leftovers(place, &id), "");
    world.terret(&["cancel", &id]).ok();
    assert_eq!(changed(&world.finished(terret.wait()).cancelled()), ["made"]);
    assert_eq!((leftovers(place, &id).as_str(), is_running(&seconds)), ("", false));
}

fn l6_a_killed_terret_leaves_nothing_running(place: &str) {
    let world = world_on(place);
    let (mut terret, id, seconds) = start_on(&world, place, "echo work > made", &["--worktree"]);
    terret.signal(Signal::KILL);
    eventually("the agent to stop with no Terret alive", || (!is_running(&seconds)).then_some(()));
    if place != "kubernetes" {
        eventually("the container to go", || leftovers(place, &id).is_empty().then_some(()));
    }
    let result = world.terret(&["show", &id, "-o", "json"]).json();
    assert_eq!(result["error"]["message"], "the Terret process that owned the run died");
    assert_eq!((result["changes"]["files"][0]["path"].as_str(), leftovers(place, &id).as_str()), (Some("made"), ""));
}

fn a_kill_for_memory_is_reported(place: &str) {
    let world = world_on(place);
    let script = "echo work > made; head -c 1000000000 /dev/zero | tail -n 1 > /dev/null";
    let finished =
        run_on(&world, place, script, &["--memory", "64m", "--worktree"]).failed(1, "out_of_memory", "--memory");
    assert_eq!(changed(&finished), ["made"]);
    run_on(&world, place, "kill -9 $$", &["--memory", "64m"]).failed(1, "crashed", "");
}

fn a_patch_holds_every_kind_of_change(place: &str) {
    let world = world_on(place);
    for (name, content) in [("gone", "x"), (".gitignore", "*.log\n"), ("kept.log", "x"), ("sub/-odd\n näme", "x")] {
        world.put(name, content);
    }
    world.sh("git add -f . && git commit -qm second && echo uncommitted > draft && echo x > private.log").ok();
    let script = r#"test "$PWD $(git log -1 --format=%s) $(git status --short) $(cat ../ready.log)" = "/workspace/sub second ?? ../draft
?? ../prepared 1" && test ! -e ../private.log || exit
        printf '\0\377' > binary; chmod +x binary; ln -s /etc/passwd link; rm ../gone; echo y >> ../kept.log; echo y > new.log
        for name in ./-odd*; do echo y >> "$name"; done; git init -q nested; echo x > nested/file; git commit -qam mine; sleep 600"#;
    let flags = ["-C", "sub", "--worktree", "--timeout", "40s", "--setup", "echo 1 > ../ready.log; touch ../prepared"];
    let finished = run_on(&world, place, script, &flags).failed(3, "timeout", "");
    assert_eq!(
        changed(&finished),
        ["gone", "kept.log", "sub/-odd\n näme", "sub/binary", "sub/link", "sub/nested/file"]
    );
    assert_eq!(world.read("gone").as_deref(), Some("x"));
    world.terret(&["apply", &finished.id]).ok();
    world.sh("test -x sub/binary && test ! -e gone && test $(readlink sub/link) = /etc/passwd").ok();
    assert_eq!(std::fs::read(world.work.join("sub/binary")).unwrap(), b"\0\xff");
}

fn a_file_is_not_lost_by_taking_an_ignored_name(place: &str) {
    let world = world_on(place);
    with_ignored_files(&world);
    assert_eq!(changed(&run_on(&world, place, MOVE_IGNORED, &["--worktree"])), IGNORED_WORK);
}

fn files_and_folders_can_trade_places(place: &str) {
    let world = world_on(place);
    ["linked/file", "flattened/file", "deepened"].into_iter().for_each(|name| world.put(name, name));
    let script = "mv linked moved; ln -s moved linked; rm -r flattened deepened made; echo > flattened; mkdir deepened;
        echo > deepened/file; echo x > closed; chmod 0 closed; git checkout -q notes.txt;
        mkdir shut ~/shut; echo x | tee shut/file > ~/shut/file; chmod 400 shut ~/shut; echo ran";
    let finished = run_on(&world, place, script, &["--worktree", "--setup", "echo by-setup | tee made > notes.txt"]);
    let expected = [
        "closed",
        "deepened",
        "deepened/file",
        "flattened",
        "flattened/file",
        "linked",
        "made",
        "moved/file",
        "notes.txt",
        "shut/file",
    ];
    assert_eq!(changed(&finished.completed("ran")), expected);
}

fn a_missing_local_image_names_the_command(place: &str) {
    let world = world_on(place);
    world.configure("[vendors.sh]\nargv = ['sh', '-c', '{prompt}']\npackage = '@example/never-built@1.2.3'");
    run_on(&world, place, "touch ran", &[]).failed(
        1,
        "isolation",
        "localhost/terret-never-built:1.2.3; build it with `terret image build sh`",
    );
    assert_eq!(world.read("ran"), None);
}
