//! Worktrees, patches and verification.

use serde_json::json;

use crate::support::*;

pub const COMMIT: &str = "git -c user.name=Test -c user.email=test@example.com commit -q";

/// The vendor `sh` runs its prompt. The repository has history, a stash, and staged, unstaged and untracked changes.
pub fn busy_repository() -> World {
    let world = World::new();
    world.configure("[vendors.sh]\nargv = ['sh']\nstdin = '{prompt}; echo ran'");
    world.sh(&format!(
        "mkdir sub; seq 30 > numbers; seq 100 130 > old-name; echo x > doomed; echo x > sub/inner; echo build > .gitignore
         git add . && {COMMIT} -m first; echo stashed > doomed; git -c user.name=T -c user.email=t@example.com stash -q
         echo staged > staged; git add staged; echo 31 >> numbers; echo untracked > 'ün tracked'; echo x > build"
    ))
    .ok();
    world
}

pub fn in_worktree(world: &World, script: &str, flags: &[&str]) -> Finished {
    world.run(&[&["sh", script, "--worktree"], flags].concat())
}

pub fn paths(run: &Finished) -> Vec<&str> {
    run.result["changes"]["files"].as_array().unwrap().iter().map(|file| file["path"].as_str().unwrap()).collect()
}

#[test]
fn every_kind_of_change_is_carried_and_git_itself_is_never_touched() {
    let world = busy_repository();
    let status = world.sh("git status --porcelain -uall | cut -c4- | sort").ok();
    let (git, files) = (snapshot(&world.work.join(".git")), world.work_files());
    let script = format!(
        "git status --porcelain -uall | cut -c4- | sort; git log --format=%s; test ! -e build
         rm doomed; mv old-name new-name; printf '\\0\\1\\377' > binary; chmod +x sub/inner; ln -s numbers link; git add -A; {COMMIT} -m own
         git checkout -q -b other; echo 32 >> numbers; git init -q nested; echo nested > nested/file; echo x > build"
    );
    let run = in_worktree(&world, &script, &[]).completed(&format!("{status}first\nran"));
    assert_eq!(paths(&run), ["binary", "doomed", "link", "nested/file", "new-name", "numbers", "sub/inner"]);
    let changes = &run.result["changes"];
    assert_eq!(
        (&changes["files"][0]["lines_added"], &changes["files"][4]["renamed_from"]),
        (&json!(null), &json!("old-name"))
    );
    assert_eq!((&changes["lines_added"], &changes["lines_removed"]), (&json!(3), &json!(1)));
    assert!(world.work_files() == files && world.terret(&["diff", &run.id]).ok().contains(" 31\n+32\n"));

    world.sh("sed -i 1s/1/one/ numbers").ok();
    world.terret(&["apply", &run.id]).ok();
    world.sh("test ! -e doomed -a ! -e old-name -a -x sub/inner -a -L link -a -f nested/file && printf '\\0\\1\\377' | cmp - binary").ok();
    assert!(world.read("numbers").is_some_and(|text| text.starts_with("one\n") && text.ends_with("31\n32\n")));
    assert!(snapshot(&world.work.join(".git")) == git);
    assert_eq!(world.terret(&["show", &run.id, "-o", "json"]).json()["changes"]["applied"], true);
}

/// Run in a repository that [`with_ignored_files`] has prepared, it leaves [`IGNORED_WORK`].
pub const MOVE_IGNORED: &str = "git mv a.lock b.lock; echo more >> b.lock; mv c.lock 'd\n.lock'; mv draft draft.lock
    echo forced > forced.lock; git add -f forced.lock; sleep 1.1; cp logo logo.lock; rm logo; echo junk > junk.lock";
pub const IGNORED_WORK: [&str; 5] = ["b.lock", "d\n.lock", "draft.lock", "forced.lock", "logo"];

pub fn with_ignored_files(world: &World) {
    let files = "echo '*.lock' > .gitignore; seq 50 > a.lock; echo c > c.lock; echo logo > logo; git add -f . ";
    world.sh(&format!("{files}; {COMMIT} -m ignored; echo only-copy > draft")).ok();
}

#[test]
fn a_file_is_not_lost_by_taking_an_ignored_name() {
    let world = busy_repository();
    with_ignored_files(&world);
    let run = in_worktree(&world, MOVE_IGNORED, &[]).completed("ran");
    assert_eq!(paths(&run), IGNORED_WORK);
    world.terret(&["apply", &run.id]).ok();
    assert_eq!((world.read("draft.lock").as_deref(), world.read("a.lock")), (Some("only-copy\n"), None));
    assert!(world.read("b.lock").unwrap().ends_with("50\nmore\n"));
    assert_eq!(paths(&in_worktree(&world, "rm .git/index; mkfifo .git/index; touch made", &[])), ["made"]);
    let huge = "dd bs=1 count=0 seek=500G of=.git/index 2> /dev/null; touch made";
    assert_eq!(paths(&in_worktree(&world, huge, &[])), ["made"]);
}

#[test]
fn no_other_ignored_file_enters_a_patch() {
    let world = busy_repository();
    let prepare = "printf '.env\n.venv\n' > .gitignore; echo KEY= | tee example > .env; touch empty; git add -f .";
    world.sh(&format!("{prepare}; {COMMIT} -m second; git rm -q --cached .env")).ok();
    let changed = |script: &str, setup: &str| paths(&in_worktree(&world, script, &["--setup", setup])).join(" ");
    assert_eq!(changed("echo secret >> .env; touch made", "mv example .env"), "made");
    let cache = "mkdir .venv; touch .venv/empty; cp example .venv/old; touch -d 2020-01-01 .venv/old";
    assert_eq!(changed("rm empty example", cache), "empty example");

    let script = "mkdir -p .venv; echo secret > .venv/key; git add -f .venv/key";
    world.sh("git config --global core.splitIndex true").ok();
    assert_eq!(paths(&in_worktree(&world, script, &[])), [".venv/key"]);
}

#[test]
fn the_patch_is_taken_however_the_run_ends() {
    let world = busy_repository();
    assert_eq!(
        paths(&in_worktree(&world, "echo x > made; rm -rf .git; exit 1", &[]).failed(1, "crashed", "")),
        ["made"]
    );
    for signal in [rustix::process::Signal::INT, rustix::process::Signal::KILL] {
        let script = format!("echo x > made; echo > '{}/ready'; sleep 600", world.work.display());
        let mut running = world.spawn(&["run", "sh", &script, "--worktree"]);
        world.await_file("ready");
        running.signal(signal);
        let id = world.await_run(|run| run["status"] == "finished");
        assert!(world.terret(&["diff", &id]).ok().contains("+++ b/made"));
        world.sh("rm ready").ok();
    }
}

#[test]
fn sixteen_start_at_once_in_one_repository() {
    let world = busy_repository();
    let start = |number| world.spawn(&["run", "sh", &format!("echo x > file-{number}"), "--worktree", "-o", "json"]);
    for (number, running) in (0..16).map(start).collect::<Vec<_>>().into_iter().enumerate() {
        assert_eq!(paths(&world.finished(running.wait()).completed("ran")), [format!("file-{number}")]);
    }
}

#[test]
fn unusual_places_work_or_are_refused() {
    let mut world = busy_repository();
    let below = in_worktree(&world, "cat inner; echo x > made", &["-C", "sub"]).completed("x\nran");
    assert_eq!(paths(&below), ["sub/made"]);
    world.sh("git init -q ../empty; git init -q ../unborn; echo x > ../unborn/file; git worktree add -q ../linked; mkdir ../plain; rm build; mkdir build").ok();
    for place in ["empty", "unborn", "linked"] {
        let run = in_worktree(&world, "echo x > made", &["-C", &format!("../{place}")]).completed("ran");
        world.terret(&["apply", &run.id]).ok();
        assert!(paths(&run) == ["made"] && world.root.join(place).join("made").exists());
    }
    world
        .terret(&["run", "sh", "true", "--worktree", "-C", "../plain"])
        .refused(&["--worktree", "not in a git repository"]);
    in_worktree(&world, "true", &["-C", "build"]).failed(1, "isolation", "git ignores build");
    assert!(world.terret(&["diff", &world.run(&["sh", "true"]).id]).stderr.contains("not in a worktree"));
    world.env.insert("TERRET_HOME".into(), world.work.join("state-inside").display().to_string());
    in_worktree(&world, "test ! -e state-inside || exit", &[]).completed("ran");
}

#[test]
fn what_the_set_up_makes_is_not_in_the_patch() {
    let world = busy_repository();
    assert_eq!(
        paths(&in_worktree(&world, "cp prepared copy", &["--setup", "echo x > prepared"]).completed("ran")),
        ["copy"]
    );
    in_worktree(&world, "true", &["--setup", "echo no luck; exit 4"]).failed(1, "isolation", "no luck");
}

#[test]
fn a_failed_check_goes_back_to_the_agent_until_its_attempts_run_out() {
    let mut world =
        World::with_child("stdin = '{attempt} {prompt}'", "cat >> heard; echo >> heard; echo x >> tries; echo ran");
    world.env.insert("OPENAI_API_KEY".into(), "some-vendors-key".into());
    let check = r#"echo "key [$OPENAI_API_KEY] try $TERRET_ATTEMPT"; test $(wc -l < tries) = 3"#;
    let run = world.run(&["child", "The task.", "--verify", check, "--max-attempts", "2"]).failed(
        1,
        "verify",
        "key [] try 2",
    );
    assert_eq!(
        run.result["verification"],
        json!({"passed": false, "attempts": 2, "exit_code": 1, "output": "key [] try 2"})
    );
    assert!(
        world
            .read("heard")
            .is_some_and(|heard| heard.starts_with("1 The task.\n2 The task.") && heard.contains("key [] try 1"))
    );
    world.sh("rm tries").ok();
    assert_eq!(
        world.run(&["child", "Go.", "--verify", check, "--max-attempts", "5"]).completed("ran").result["verification"]
            ["attempts"],
        3
    );
}

#[test]
fn a_check_stays_within_the_runs_limits_and_leaves_nothing_running() {
    let (world, seconds) = (busy_repository(), unique_seconds());
    world.run(&["sh", "true", "--verify", &format!("sleep {seconds} &")]).completed("ran");
    world
        .run(&["sh", "true", "--verify", &format!("sleep {seconds}"), "--idle-timeout", "2"])
        .failed(3, "idle", "silent");
    world.run(&["sh", "true", "--verify", "yes", "--timeout", "2"]).failed(3, "timeout", "2s");
    assert!(!is_running(&seconds));
}

#[test]
fn a_real_agent_mends_its_work_and_a_resume_goes_on_in_the_same_worktree() {
    for vendor in ["claude", "codex"] {
        let world = busy_repository();
        let write = |name: &str| format!("write = {{ path = '{name}', content = 'x' }}\nsay = 'Wrote {name}.'\n");
        let flags = ["--worktree", "--verify", "cat right", "--max-attempts", "2"];
        let first =
            world.rehearse(vendor, &["wrong", "right", "later"].map(write).concat(), &flags).completed("Wrote right.");
        assert!(first.tokens()[0] == 400 && world.requests(&first.id).contains("cat: right: No such file"));
        world.terret(&["apply", &first.id]).ok();
        let second = world.run(&["--resume", &first.id, "More."]).completed("Wrote later.");
        assert_eq!((paths(&second), world.read("later")), (vec!["later", "right", "wrong"], None));
        world.terret(&["apply", &second.id]).ok();
        assert!(world.read("later").is_some());
    }
}

#[test]
fn the_copy_has_hidden_edits_and_the_true_line_endings() {
    for rule in
        ["git config core.autocrlf input", "git config core.autocrlf true", "echo '* text=auto' > .gitattributes"]
    {
        let world = busy_repository();
        let hide = "git update-index --skip-worktree doomed; git update-index --assume-unchanged sub/inner";
        world.sh(&format!("{rule}; printf 'a\\r\\nb\\n' > mixed; {hide}; echo local | tee -a doomed sub/inner")).ok();
        let compare = format!("diff -r -x .git -x build . '{}'", world.work.display());
        assert!(paths(&in_worktree(&world, &compare, &[]).completed("ran")).is_empty());
    }
}

#[test]
fn a_hooks_variables_do_not_lead_git_out_of_the_copy() {
    let mut world = busy_repository();
    let git = snapshot(&world.work.join(".git"));
    for (name, path) in [("GIT_DIR", ".git"), ("GIT_INDEX_FILE", ".git/index")] {
        world.env.insert(name.into(), world.work.join(path).display().to_string());
    }
    let commit = |name: &str| format!("echo x > {name}; git add {name}; {COMMIT} -m {name}");
    in_worktree(&world, &commit("made"), &["--setup", &commit("prepared")]).completed("ran");
    assert!(snapshot(&world.work.join(".git")) == git);
}

#[test]
fn a_kill_during_the_set_up_leaves_an_empty_patch() {
    let world = busy_repository();
    let setup = format!("echo x > prepared; echo > '{}/ready'; sleep 600", world.work.display());
    let mut running = world.spawn(&["run", "sh", "true", "--worktree", "--setup", &setup]);
    world.await_file("ready");
    running.signal(rustix::process::Signal::KILL);
    assert_eq!(world.terret(&["diff", &world.await_run(|run| run["status"] == "finished")]).ok(), "");
}

#[test]
fn a_secret_in_a_files_name_is_masked_in_the_result() {
    let mut world = busy_repository();
    world.env.insert("DEPLOY_TOKEN".into(), "tok-0123456789".into());
    world.put("was-tok-0123456789", "old\n");
    let run = in_worktree(&world, "echo x > $DEPLOY_TOKEN; mv was-$DEPLOY_TOKEN zed", &[]).completed("ran");
    assert_eq!(paths(&run), ["[masked]", "zed"]);
    assert_eq!(run.result["changes"]["files"][1]["renamed_from"], "was-[masked]");
    world.terret(&["apply", &run.id]).ok();
    assert_eq!(world.read("tok-0123456789").unwrap(), "x\n");
}
