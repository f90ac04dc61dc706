//! `terret prune`, and what can stand in the way of a clean-up.

use serde_json::json;

use crate::{
    support::*,
    worktrees::{COMMIT, busy_repository, in_worktree},
};

#[test]
fn prune_keeps_work_that_was_never_applied_and_a_patch_outlives_its_worktree() {
    let world = busy_repository();
    let (idle, busy) = (in_worktree(&world, "true", &[]), in_worktree(&world, "echo 32 >> numbers", &[]));
    let prune = |flags: &[&str]| world.terret(&[&["prune", "--all", "-o", "json"], flags].concat()).json();
    assert_eq!(prune(&[]), json!({"runs": [idle.id], "kept": [busy.id]}));
    assert_eq!(prune(&["--unapplied", "--dry-run"])["runs"], json!([busy.id]));
    assert_eq!(prune(&["--worktrees"])["runs"], json!([busy.id]));
    assert!(!world.root.join(format!("state/worktrees/{}/tree", busy.id)).exists());
    // So near that only a merge will do, which needs the uncommitted file that the run began with.
    world.sh("sed -i s/^29$/mine/ numbers").ok();
    world.terret(&["apply", &busy.id]).ok();
    assert!(world.read("numbers").unwrap().ends_with("32\n"));
    assert_eq!(prune(&[])["runs"], json!([busy.id]));
    assert!(!world.root.join(format!("state/patches/{}.patch", busy.id)).exists());
    assert!(snapshot(&world.root.join("state/worktrees")).is_empty());
}

#[test]
fn work_that_is_only_in_the_agents_git_is_named_and_kept() {
    let world = busy_repository();
    let side = format!("git checkout -qb side; echo x > made; git add made; {COMMIT} -m side made");
    let stash = "echo x >> doomed; git -c user.name=T -c user.email=t@example.com stash -q -- doomed";
    let cases = [
        (format!("{side}; git checkout -q -"), "refs/heads/side"),
        (format!("{side}; git checkout -q -; git pack-refs --all"), "refs/heads/side"),
        (format!("{side}; git tag v1; git checkout -q -; git branch -qD side"), "refs/tags/v1"),
        (stash.to_owned(), "refs/stash"),
        ("git worktree add -q ../side; echo x > ../side/made".to_owned(), "worktrees/side"),
    ];
    let kept = cases.map(|(script, name)| {
        let run = in_worktree(&world, &script, &[]).completed("ran");
        assert!(run.result["changes"]["files"] == json!([]) && run.notes().ends_with(name), "{run}");
        run.id
    });
    let plain = in_worktree(&world, &format!("git branch unused; {side}"), &[]).completed("ran");
    world.terret(&["apply", &plain.id]).ok();
    let prune = |flag| world.terret(&["prune", "--all", "-o", "json", flag]).json();
    for flag in ["--dry-run", "--worktrees"] {
        assert_eq!(prune(flag), json!({"runs": [plain.id], "kept": kept}));
    }
    assert_eq!(prune("--unapplied")["kept"], json!([]));
}

#[test]
fn work_done_by_hand_in_the_copy_is_kept() {
    let world = busy_repository();
    let then = |script: &str| {
        let run = in_worktree(&world, "true", &[]).completed("ran");
        world.sh(&format!("cd {}/state/worktrees/{}/tree/* && {script}", world.root.display(), run.id)).ok();
        run.id
    };
    let kept = ["echo mine >> numbers", "echo mine > sub/new", "git init -q nested; echo mine > nested/file"].map(then);
    let going = ["touch numbers", "rm numbers", "echo ignored > build"].map(then);
    for flag in ["--dry-run", "--worktrees"] {
        assert_eq!(world.terret(&["prune", "--all", "-o", "json", flag]).json(), json!({"runs": going, "kept": kept}));
    }
}

#[test]
fn folders_that_cannot_be_written_are_removed() {
    let world = busy_repository();
    in_worktree(
        &world,
        "mkdir -p sub/build/a/b; touch sub/build/a/b/file; chmod 0 sub/build/a/b; chmod 555 sub/build/a",
        &[],
    );
    world.terret_without_privilege("prune --all").ok();
    assert!(snapshot(&world.root.join("state/worktrees")).is_empty());
}

#[test]
fn a_run_that_cannot_be_closed_holds_up_no_other() {
    let world = busy_repository();
    let broken = world.run(&["sh", "true"]).id;
    let other = world.run(&["sh", "true"]).id;
    let damage = "UPDATE runs SET owner = 'gone', state = 'running'; UPDATE requests SET request = '{' WHERE run = 1";
    rusqlite::Connection::open(world.root.join("state/store.sqlite")).unwrap().execute_batch(damage).unwrap();
    let new = world.run(&["sh", "true"]).completed("ran").id;
    assert_eq!(world.terret(&["prune", "--all", "-o", "json"]).json()["runs"], json!([other, new]));
    assert!(world.terret(&["cancel", &broken]).stderr.contains("cannot be decoded"));
}

#[test]
fn a_live_batch_keeps_its_runs() {
    let world = busy_repository();
    let tasks = ["true", "echo > ready; until [ -e go ]; do sleep 0.05; done"]
        .map(|prompt| json!({"vendor": "sh", "prompt": prompt}).to_string());
    let batch = world.spawn(&["batch", &world.file("tasks.jsonl", tasks.join("\n")), "-j", "1"]);
    world.await_file("ready");
    let pruned = || world.terret(&["prune", "--all", "-o", "json"]).json()["runs"].as_array().unwrap().len();
    assert_eq!(pruned(), 0);
    world.put("go", "");
    assert_eq!((batch.wait().ok().lines().count(), pruned()), (2, 2));
}
