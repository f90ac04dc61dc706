//! `terret apply` loses nothing of the user's, and gives them what the agent left.

use std::os::unix::fs::MetadataExt;

use crate::support::*;
use crate::worktrees::{busy_repository, in_worktree};

#[test]
fn a_conflict_says_where_and_changes_nothing() {
    let world = busy_repository();
    let run = in_worktree(&world, "sed -i 20s/.*/theirs/ numbers; echo x > added", &[]);
    world.sh("sed -i 20s/.*/mine/ numbers").ok();
    let (before, ran) = (world.work_files(), world.terret(&["apply", &run.id]));
    assert!(
        ran.status == Some(1) && ran.stderr.contains("numbers has changed in the same place, near line 17"),
        "{ran:?}"
    );
    assert!(world.work_files() == before);
    world.sh("sed -i '20s/.*/20/; 18s/.*/nearby/' numbers").ok();
    world.terret(&["apply", &run.id]).ok();
    assert!(world.read("numbers").unwrap().contains("nearby\n19\ntheirs\n"));
}

#[test]
fn a_write_that_fails_is_undone() {
    let cases = [
        ("rm -r sub; echo x > sub", "echo x > sub/build", "sub: Directory not empty"),
        ("mkdir -p new/deep; echo x | tee new/deep/file sub/new", "chmod 555 sub", "sub/new: Permission denied"),
        ("echo x > sub/build; git add -f sub/build", "echo mine > sub/build", "sub/build: a file that git ignores"),
    ];
    for (script, obstacle, words) in cases {
        let world = busy_repository();
        let run = in_worktree(&world, &format!("{script}; rm doomed; echo 32 >> numbers; echo x >> 'ün tracked'"), &[]);
        world.sh(&format!("sed -i 1s/1/mine/ numbers; {obstacle}")).ok();
        let listing = || (world.work_files(), world.sh("find . | sort").ok());
        let (before, ran) = (listing(), world.terret_without_privilege(&format!("apply {}", run.id)));
        assert!(
            ran.status == Some(1) && ran.stderr.contains("nothing was changed") && ran.stderr.contains(words),
            "{ran:?}"
        );
        assert!(listing() == before);
        world.sh("chmod 755 sub; rm -f sub/build").ok();
        world.terret(&["apply", &run.id]).ok();
        assert!(world.read("numbers").is_some_and(|text| text.starts_with("mine\n") && text.ends_with("32\n")));
    }
}

#[test]
fn files_keep_their_permissions_and_can_trade_places_with_folders() {
    let world = busy_repository();
    world.sh("chmod 600 numbers old-name; chmod 640 staged").ok();
    let script = "echo 32 >> numbers; mv old-name new-name; chmod +x staged; rm -r sub doomed; ln -s numbers sub; mkdir doomed; echo x > doomed/file";
    world.terret(&["apply", &in_worktree(&world, script, &[]).id]).ok();
    let modes = ["numbers", "new-name", "staged"].map(|name| world.work.join(name).metadata().unwrap().mode() & 0o777);
    assert_eq!(modes, [0o600, 0o600, 0o750]);
    assert!(world.work.join("sub").is_symlink() && world.read("doomed/file").is_some());
}

#[test]
fn line_endings_stay_as_the_agent_and_the_user_have_them() {
    for rule in
        ["git config core.autocrlf input", "git config core.autocrlf true", "echo '* text=auto' > .gitattributes"]
    {
        let world = busy_repository();
        world.sh(&format!(r"{rule}; printf 'a\r\n' > sheet; seq 9 | sed 's/$/\r/' > both")).ok();
        let script = r"printf 'b\r\n' | tee -a sheet both > new.csv; echo true > new.sh; echo 32 >> numbers";
        let run = in_worktree(&world, script, &[]);
        world.sh("sed -i 1s/1/one/ both numbers").ok();
        world.terret(&["apply", &run.id]).ok();
        let [sheet, csv, sh, both, numbers] =
            ["sheet", "new.csv", "new.sh", "both", "numbers"].map(|name| world.read(name).unwrap());
        assert_eq!([sheet, csv, sh], ["a\r\nb\r\n", "b\r\n", "true\n"], "{rule}");
        assert!(both.starts_with("one\r\n") && both.ends_with("9\r\nb\r\n"), "{rule}: {both:?}");
        assert!(numbers.starts_with("one\n") && numbers.ends_with("31\n32\n"), "{rule}: {numbers:?}");
    }
}

#[test]
fn what_git_does_not_see_of_a_file_stays_in_it() {
    let world = busy_repository();
    let rules =
        "echo 'numbers filter=local\nold-name text' > .gitattributes; git config filter.local.clean 'sed /LOCAL/d'";
    world.sh(&format!(r"{rules}; printf 'x\r\n' >> old-name")).ok();
    let run = in_worktree(&world, "sed -i 20s/.*/theirs/ numbers old-name", &[]);
    world.sh("sed -i '1i LOCAL' numbers; sed -i 1s/.*/mine/ old-name").ok();
    let [numbers, mixed] = ["numbers", "old-name"].map(|name| world.read(name).unwrap());
    world.terret(&["apply", &run.id]).ok();
    assert_eq!(world.read("numbers").unwrap(), numbers.replace("\n20\n", "\ntheirs\n"));
    assert_eq!(world.read("old-name").unwrap(), mixed.replace("\n119\n", "\ntheirs\n"));
}

#[test]
fn files_outside_a_sparse_checkout_are_merged_like_any_other() {
    let world = busy_repository();
    world.sh("git sparse-checkout set elsewhere; test ! -e sub").ok();
    let scripts = ["rm sub/inner", "echo last >> sub/inner; echo x > sub/new", "sed -i '1i first' sub/inner"];
    let [deleting, last, first] = scripts.map(|script| in_worktree(&world, script, &[]).id);
    assert!(world.terret(&["apply", &deleting]).stderr.contains("sub/inner: it is not checked out"));
    [last, first].iter().for_each(|run| drop(world.terret(&["apply", run]).ok()));
    assert_eq!(world.terret(&["apply", &deleting]).status, Some(1));
    assert_eq!(world.read("sub/inner").unwrap(), "first\nx\nlast\n");
}

#[test]
fn an_undone_patch_is_applied_whole_or_not_at_all() {
    let world = busy_repository();
    make_resumable(&world);
    world.sh("git add -A").ok();
    let first = in_worktree(&world, "sed -i 5s/.*/one/ numbers; echo one > new", &[]).id;
    let second = world.run(&["--resume", &first, "sed -i 25s/.*/two/ numbers; echo two >> new"]).id;
    let (apply, undo) = (|run| world.terret(&["apply", run]), "git checkout -q .; git clean -fq");
    apply(&first).ok();
    world.sh(&format!("{undo}; sed -i 6s/.*/mine/ numbers")).ok();
    for run in [&first, &second] {
        assert!(apply(run).stderr.contains("numbers has changed in the same place") && world.read("new").is_none());
    }
    for runs in [&[&second][..], &[&first, &second]] {
        world.sh(undo).ok();
        runs.iter().for_each(|run| assert_eq!(apply(run).ok(), "new\nnumbers\n"));
        assert_eq!(world.sh("grep -h '[a-z]' numbers new").ok(), "one\ntwo\none\ntwo\n");
    }
    assert_eq!(apply(&second).ok(), "");
}

#[test]
fn each_turn_of_a_conversation_can_be_applied() {
    let world = busy_repository();
    make_resumable(&world);
    let first = "echo one | tee -a numbers new taken-back undone edited sub/build > /dev/null; git add -f sub/build; mv old-name new-name; seq 9 > moved";
    let first = in_worktree(&world, first, &[]).completed("ran");
    (0..2).for_each(|_| drop(world.terret(&["apply", &first.id]).ok()));
    world.sh("mv moved elsewhere; rm undone; echo mine >> edited; sed -i 1s/1/mine/ numbers").ok();

    let second =
        world.run(&["--resume", &first.id, "echo two | tee -a numbers new sub/build > /dev/null; rm taken-back"]);
    world.terret(&["apply", &second.id]).ok();
    let held = ["new", "sub/build", "undone", "edited", "taken-back", "old-name"]
        .map(|name| world.read(name).unwrap_or_default());
    assert_eq!(held, ["one\ntwo\n", "one\ntwo\n", "one\n", "one\nmine\n", "", ""]);
    assert!(world.read("numbers").is_some_and(|text| text.starts_with("mine\n") && text.ends_with("31\none\ntwo\n")));

    assert_eq!(world.read("moved"), None);
    assert_eq!(world.terret(&["prune", "--all", "--dry-run", "-o", "json"]).json()["kept"], serde_json::json!([]));

    let third = world.run(&["--resume", &first.id, "echo theirs >> edited"]);
    assert!(world.terret(&["apply", &third.id]).stderr.contains("edited has changed in the same place"));
}

/// The first turn, the user's edit once it is applied, and the words in `numbers` after the second turn is.
#[test]
fn edits_between_turns_are_kept_and_named_where_they_replace_work() {
    let cases = [
        ("sed -i 5s/.*/ten/ numbers", "sed -i s/ten/twenty/ numbers", "twenty", true),
        ("sed -i 5aten numbers", "sed -i s/ten/twenty/ numbers", "twenty", true),
        (
            "sed -i '5s/.*/good/; 15s/.*/bad/; 25s/.*/worse/' numbers",
            "sed -i 's/bad/15/; s/worse/25/' numbers",
            "good",
            true,
        ),
        (r"sed -i '5afix\ndebug\ndebug\ndebug' numbers", "sed -i /debug/d numbers", "fix", true),
        (r"printf 'a\0' > numbers", r"printf 'mine\n\0' > numbers", "mine", true),
        ("sed -i 5aone numbers", "rm numbers", "", true),
        ("sed -i 5aone numbers", "sed -i 20amine numbers", "one mine", false),
        ("sed -i 5aone numbers", "sed -i '/one/d; 20aone' numbers", "one", true),
        ("rm numbers", "echo mine > numbers", "mine", true),
        ("chmod +x numbers", "chmod -x numbers; echo mine >> numbers", "mine", true),
        ("mv numbers moved", "sed -i 5amine moved", "", false),
        ("sed -i 5s/.*/one/ numbers", "sed -i 's/one/5/; 20amine' numbers", "one mine", false),
    ];
    for (work, edit, words, is_named) in cases {
        let world = busy_repository();
        make_resumable(&world);
        let first = in_worktree(&world, work, &[]).id;
        world.terret(&["apply", &first]).ok();
        world.sh(edit).ok();
        let ran = world.terret(&["apply", &world.run(&["--resume", &first, "echo two > other"]).id]);
        assert_eq!(ran.stderr.contains("run's work, in: "), is_named, "{edit}: {ran:?}");
        assert_eq!(world.sh("echo $(grep -as '[a-z]' numbers)").ok().trim(), words, "{edit}");
        assert_eq!(world.read("other").unwrap(), "two\n");
    }
}

#[test]
fn a_file_put_back_to_any_earlier_turn_gets_the_later_ones_again() {
    let world = busy_repository();
    make_resumable(&world);
    let first = in_worktree(&world, "sed -i 3,5s/.*/one/ numbers; echo one > dropped", &[]).id;
    world.terret(&["apply", &first]).ok();
    world.sh("git add -A").ok();
    for script in ["sed -i '25s/.*/two/; 3s/.*/3/' numbers; rm dropped; mv old-name new-name", "echo three > new"] {
        let run = world.run(&["--resume", &first, script]).id;
        world.terret(&["apply", &run]).ok();
        let applied = world.work_files();
        world.sh("git checkout -q .; git clean -fq").ok();
        world.terret(&["apply", &run]).ok();
        assert!(world.work_files() == applied, "{script}");
    }
}

#[test]
fn a_file_put_back_with_the_users_earlier_edit_gets_the_work_again() {
    let world = busy_repository();
    let run = in_worktree(&world, "sed -i 5aone numbers", &[]).id;
    world.sh("sed -i 20amine numbers; git add -A").ok();
    for between in ["true", "git checkout -q .", "true"] {
        world.terret(&["apply", &run]).ok();
        assert_eq!(world.sh(&format!("grep '[a-z]' numbers; {between}")).ok(), "one\nmine\n");
    }
}

#[test]
fn what_has_moved_since_is_named() {
    let world = busy_repository();
    let run = in_worktree(&world, "echo 32 >> numbers", &[]).id;
    world.sh("mv numbers elsewhere").ok();
    assert!(world.terret(&["apply", &run]).stderr.contains("numbers is missing: it was moved"));
    world.sh("mkdir ../gone; cp -r .git elsewhere ../gone").ok();
    let run = in_worktree(&world, "echo x > new", &["-C", "../gone"]).id;
    world.sh("mv ../gone ../moved").ok();
    assert!(world.terret(&["apply", &run]).stderr.contains("| git apply"));
}

#[test]
fn a_copy_that_a_later_turn_needs_is_not_reported_as_pruned() {
    let world = busy_repository();
    make_resumable(&world);
    let first = in_worktree(&world, "true", &[]).id;
    let later = world.spawn(&["run", "--resume", &first, "until [ -e ~/go ]; do sleep 0.01; done"]);
    world.await_run(|run| run["status"] == "running");
    assert_eq!(world.terret(&["prune", "--all", "--worktrees", "-o", "json"]).json()["runs"], serde_json::json!([]));
    world.sh("touch ~/go").ok();
    later.wait().ok();
}

fn make_resumable(world: &World) {
    world.configure(
        "[vendors.sh]\nargv = ['sh', '-s', '{args}']\nresume_args = ['{session}']\nstdin = '{prompt}; cat ~/../answer'
         output = { format = 'json', result_ptr = '/text', session_ptr = '/id' }",
    );
    world.file("answer", r#"{"id": "one", "text": "ran"}"#);
}
