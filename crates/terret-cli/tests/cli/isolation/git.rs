//! Git works in a container, and nothing that an agent leaves makes this machine's git run a program.

use super::*;

everywhere!(commits_branches_and_stashes_come_home: on_docker, on_podman);
everywhere!(nothing_can_be_planted: on_docker, on_podman);
everywhere!(a_branch_that_moved_is_not_overwritten: on_docker);
everywhere!(a_linked_worktree_works: on_docker);
everywhere!(a_new_repository_is_defused: on_docker);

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
    assert!(world.finished(terret.wait()).notes().contains("refs/heads/main moved"));
    assert_eq!(world.sh("git log -1 --format=%s; git log -1 --format=%s --glob=refs/terret").ok(), "users\nagents\n");
}

fn a_linked_worktree_works(place: &str) {
    let world = world_on(place);
    world.sh("git worktree add -q ../linked").ok();
    run_on(&world, place, "git commit -qm there --allow-empty; git log --format=%s", &["-C", "../linked"])
        .completed("there\nfirst");
    assert_eq!(world.sh("git log -1 --format=%s linked; git -C ../linked status -sb").ok(), "there\n## linked\n");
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
