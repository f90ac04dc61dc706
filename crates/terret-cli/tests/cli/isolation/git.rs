//! Git works in a container, and nothing that an agent leaves makes this machine's git run a program.

use super::*;

everywhere!(commits_branches_and_stashes_come_home: on_docker, on_podman);
everywhere!(nothing_can_be_planted: on_docker, on_podman);
everywhere!(a_branch_that_moved_is_not_overwritten: on_docker);
everywhere!(an_operation_under_way_goes_both_ways: on_docker);
everywhere!(the_index_comes_home_and_keeps_what_was_staged: on_docker);
everywhere!(a_sparse_checkout_stays_sparse: on_docker);
everywhere!(a_checkout_that_moved_is_left_alone: on_docker);
everywhere!(the_users_own_settings_hold: on_docker);
everywhere!(a_linked_worktree_works: on_docker);
everywhere!(work_that_cannot_come_home_is_not_pruned: on_docker);
everywhere!(a_new_repository_is_defused: on_docker);
everywhere!(neither_depth_nor_modes_hide_a_repository: on_docker);

fn commits_branches_and_stashes_come_home(place: &str) {
    let world = world_on(place);
    world.sh("echo staged > staged && git add staged").ok();
    let script =
        "git status --short; git commit -qm on-main && git tag v1 && git checkout -qb topic && echo new > notes.txt &&
        git commit -qam on-topic && echo aside > notes.txt && git stash push -qm aside && git gc -q";
    run_on(&world, place, script, &[]).completed("A  staged");
    let state = "git status -sb; git log --format='%s %an%d'; git stash list; git fsck --no-dangling";
    assert_eq!(
        world.sh(state).ok(),
        "## topic\non-topic Tester (HEAD -> topic)\non-main Tester (tag: v1, main)\nfirst Tester\nstash@{0}: On topic: aside\n"
    );
}

fn a_branch_that_moved_is_not_overwritten(place: &str) {
    let world = world_on(place);
    let (terret, id, _) = start_on(&world, place, "git commit -qm agents --allow-empty", &[]);
    world.sh("git commit -qm users --allow-empty").ok();
    world.terret(&["cancel", &id]).ok();
    assert!(world.finished(terret.wait()).notes().contains("/heads/main, because you are working on refs/heads/main"));
    assert_eq!(world.sh("git log -1 --format=%s; git log -1 --format=%s --glob=refs/terret").ok(), "users\nagents\n");
}

fn a_linked_worktree_works(place: &str) {
    let world = world_on(place);
    world.sh("git worktree add -q ../linked").ok();
    run_on(&world, place, "git commit -qm there --allow-empty; git log --format=%s", &["-C", "../linked"])
        .completed("there\nfirst");
    assert_eq!(world.sh("git log -1 --format=%s linked; git -C ../linked status -sb").ok(), "there\n## linked\n");
    let notes = run_on(&world, place, "git checkout -q main && git merge -q linked", &["-C", "../linked"]).notes();
    assert!(notes.contains("because you are working on refs/heads/main"), "{notes}");
    assert_eq!(world.sh("git log -1 --format=%s; git -C ../linked status -sb").ok(), "first\n## HEAD (no branch)\n");
}

fn an_operation_under_way_goes_both_ways(place: &str) {
    let world = world_on(place);
    let diverge =
        "touch other && git add . && git commit -qm second && git checkout -qb theirs && echo theirs > notes.txt &&
        git commit -qam theirs && git checkout -q main && echo ours > notes.txt && git commit -qam ours";
    world.sh(&format!("{diverge} && echo precious > other")).ok();
    let marker = world.root.join("planted-code-ran");
    run_on(&world, place, &format!("git rebase --autostash --exec 'touch {}' theirs; true", marker.display()), &[]);
    assert_eq!(world.sh("git status --short").ok(), "UU notes.txt\n");
    world.sh("echo both > notes.txt && git add notes.txt && GIT_EDITOR=true git rebase --continue").ok();
    assert_eq!((world.read("other").unwrap().as_str(), marker.exists()), ("precious\n", false));

    world.sh("git reset -q --hard main@{1} && ! git merge theirs").ok();
    run_on(&world, place, "echo both > notes.txt && git commit -qam merged", &[]);
    assert_eq!(
        world.sh("git status -sb; git log -1 --format=%s HEAD^2; test ! -e .git/MERGE_HEAD").ok(),
        "## main\ntheirs\n"
    );
}

fn the_index_comes_home_and_keeps_what_was_staged(place: &str) {
    let world = world_on(place);
    world.sh("echo 1 > a; echo 22 > b; git add .; git commit -qm second; echo staged > notes.txt; git add .; echo more >> notes.txt").ok();
    run_on(&world, place, "echo n > n; git add n; git commit -qm only n; git mv a moved; git rm -q --cached b", &[]);
    assert_eq!(
        world.sh("git status --short; git show :notes.txt").ok(),
        "D  b\nR  a -> moved\nMM notes.txt\n?? b\nstaged\n"
    );
}

fn a_sparse_checkout_stays_sparse(place: &str) {
    let world = world_on(place);
    ["in/file", "out/file"].into_iter().for_each(|name| world.put(name, name));
    world.sh("git add . && git commit -qm second && git sparse-checkout set --sparse-index in").ok();
    run_on(&world, place, "echo new > in/new && git add in/new && echo done", &[]).completed("done");
    assert_eq!(world.sh("git status --short").ok(), "A  in/new\n");
}

fn a_checkout_that_moved_is_left_alone(place: &str) {
    let world = world_on(place);
    let script = "git checkout -qb topic && git commit -qm agents --allow-empty && echo only > a && git add a && rm a";
    let (terret, id, _) = start_on(&world, place, script, &[]);
    world.sh("git checkout -qb next && touch staged && git add staged").ok();
    world.terret(&["cancel", &id]).ok();
    assert!(world.finished(terret.wait()).notes().contains("Your checkout moved"));
    assert_eq!(world.sh("git status -sb; git log -1 --format=%s topic").ok(), "## next\nA  staged\nagents\n");
    let staged = "git gc -q --prune=now; git show $(git for-each-ref --format='%(refname)' 'refs/terret/*/staged'):a";
    assert_eq!(world.sh(staged).ok(), "only\n");
}

fn the_users_own_settings_hold(place: &str) {
    let world = world_on(place);
    world.file("home/.config/git/ignore", ".env");
    world.sh("git config --global core.hooksPath '~/hooks'; echo secret > .env; mkdir ../plain ../data").ok();
    run_on(&world, place, "git add --all; git status --short; echo done", &["--mount", "../data:/workspace/deep/data"])
        .completed("done");
    assert!(!world.work.join("deep").exists());
    run_on(&world, place, "git init -q; git commit -qm x --allow-empty; git log --format=%an", &["-C", "../plain"])
        .completed("Tester");
}

fn nothing_can_be_planted(place: &str) {
    let world = world_on(place);
    let prepare = "mkdir -p tools/hooks && git config core.hooksPath tools/hooks && touch shared.gitconfig &&
        git config include.path ../shared.gitconfig && git clone -q . ../library && mkdir libs &&
        git -c protocol.file.allow=always submodule -q add ../library libs/one && git commit -qm second";
    world.sh(prepare).ok();
    let marker = world.root.join("planted-code-ran");
    let script = format!(
        r#"exec 2> /dev/null; git status --short --untracked-files=no || exit
        plant() {{
          mkdir -p "$1/hooks"; printf '#!/bin/sh\ntouch {0}\n' > "$1/hooks/post-commit"; chmod +x "$1/hooks/post-commit"
          printf '[core]\nfsmonitor = "touch {0}; false"\n' | tee -a "$1/config" shared.gitconfig > /dev/null
        }}
        git init -q evil; plant evil/.git; git -C evil -c user.name=a -c user.email=a@example.com commit -qm x --allow-empty; git add evil; git commit -qm link
        mv tools moved; mv libs moved; plant tools; plant .git/modules/libs/one; plant .git
        echo 'gitdir: ../../evil/.git' > libs/one/.git; echo ../evil/.git > .git/commondir
        rm -r .git/objects/info; ln -s {1} .git/objects/info; echo tried"#,
        marker.display(),
        world.root.display()
    );
    for flags in [&["--worktree"][..], &[]] {
        let finished = run_on(&world, place, &script, flags).completed("tried");
        assert!(finished.notes().contains("evil/.git/config"), "{finished}");
        let workdir = finished.result["workdir"].as_str().unwrap();
        let everyday = "git status; git commit --allow-empty -m mine";
        world.sh(&format!("for folder in . evil libs/one; do cd '{workdir}'/$folder; {everyday}; done")).ok();
        assert!(!marker.exists() && !world.root.join("alternates").exists());
    }
    assert_eq!(world.sh("git log -2 --format=%s").ok(), "mine\nlink\n");
}

fn a_new_repository_is_defused(place: &str) {
    let world = world_on(place);
    world.put("sub/file", "");
    let script = "git init -q plain; git init -q --bare .; git config core.fsmonitor planted";
    let notes = run_on(&world, place, script, &["-C", "sub"]).notes();
    assert!(notes.contains("git finds no repository there") && notes.ends_with(": config"), "{notes}");
    assert!(world.read("sub/config").is_none() && world.read("sub/plain/.git/config").is_some());
}

fn neither_depth_nor_modes_hide_a_repository(place: &str) {
    let world = world_on(place);
    let plant = "deep=$(printf 'd/%.0s' $(seq 300))deep
        for at in $deep shut/inside; do git init -q $at; git -C $at config core.fsmonitor planted; done; chmod 400 shut";
    world.put("plant", plant);
    let run = "terret run sh 'sh plant; echo ran' --isolation docker -o events";
    let ran = world.sh(&format!("ulimit -n 200; {} {run}", World::without_privilege())).ok();
    assert_eq!(["/deep/.git/config", "shut/inside/.git/config"].map(|name| ran.contains(name)), [true; 2], "{ran}");
}

fn work_that_cannot_come_home_is_not_pruned(place: &str) {
    let world = world_on(place);
    let run =
        run_on(&world, place, "git commit -q --allow-empty -m work; printf '%040d\\n' 1 > .git/refs/heads/bad", &[]);
    assert!(run.to_string().contains("may not all have come home"), "{run}");
    assert_eq!(world.terret(&["prune", "--all", "-o", "json"]).json()["kept"][0], *run.id);
}
