//! The real CLIs, in the images that the shipped Dockerfiles make.

use super::*;
use crate::{sessions::StopsSessions, terminal::Terminal};

macro_rules! with_each {
    ($scenario:ident: $($test:ident),+) => {
        mod $scenario {
            $(#[test] fn $test() {
                let (vendor, place) = stringify!($test).split_once("_on_").unwrap();
                super::$scenario(vendor, place)
            })+
        }
    };
}

with_each!(
    edits_and_resumes: claude_on_docker, codex_on_docker, gemini_on_docker, opencode_on_docker, copilot_on_docker,
    claude_on_kubernetes, codex_on_kubernetes
);
with_each!(access_levels_keep_their_meaning: claude_on_docker, codex_on_docker);
with_each!(a_terminal_session: claude_on_docker, codex_on_docker);

fn edits_and_resumes(vendor: &str, place: &str) {
    let (world, image) = (world_on(place), image_of(vendor, place));
    world.put("AGENTS.md", "repository-words");
    let profile = world.file("profile.toml", "project_memory = 'profile-words'");
    let steps = "read = 'notes.txt'\nedit = { path = 'notes.txt', old = 'old', new = 'new' }\nsay = 'Edited.'\nsay = 'Remembered.'";
    let kinds = |run: &Finished| {
        run.calls().iter().map(|call| (call["tool_kind"].clone(), call["error"].clone())).collect::<Vec<_>>()
    };
    let local = world.rehearse(vendor, steps, &["--worktree"]).completed("Edited.");

    let first = world
        .rehearse(vendor, steps, &["--isolation", place, "--image", &image, "--profile", &profile])
        .completed("Edited.");
    assert_eq!((kinds(&first), first.tokens()), (kinds(&local), local.tokens()), "{first}");
    let second = world.run(&["--resume", &first.id, "And now?"]).completed("Remembered.");
    let requests = world.requests(&first.id);
    let last = requests.lines().rfind(|request| request.contains("And now?")).unwrap();
    for words in ["Do the task.", "Edited.", "repository-words", "profile-words", "/workspace"] {
        assert!(last.contains(words), "the model was not sent `{words}`");
    }
    if place == "kubernetes" {
        assert_eq!(world.read("notes.txt").unwrap(), "old\n");
        world.terret(&["apply", &second.id]).ok();
    }
    assert_eq!(world.read("notes.txt").unwrap(), "new\n");
    assert_eq!(leftovers(place, &first.id) + &leftovers(place, &second.id), "");
    world.terret(&["run", "--resume", &first.id, "Here?", "--isolation", "local"]).refused(&["where it ran"]);
    world.terret(&["prune", "--older-than", "0s", "--unapplied"]).ok();
    assert!(snapshot(&world.root.join("state/containers")).is_empty());
}

fn access_levels_keep_their_meaning(vendor: &str, place: &str) {
    let image = image_of(vendor, place);
    let steps = r#"
        read = 'notes.txt'
        write = { path = 'edited', content = 'x' }
        write = { path = '/home/agent/outside', content = 'x' }
        run = "node -e 'require(\"fs\").writeFileSync(\"commanded\", \"\")'"
        say = 'Done.'"#;
    let cases: [(&[&str], [bool; 3]); 5] = [
        (&["--access", "read-only"], [false, false, false]),
        (&["--access", "read-only", "--verify", "true"], [false, false, false]),
        (&[], [true, false, false]),
        (&["--allow", "shell"], [true, false, true]),
        (&["--access", "full"], [true, true, true]),
    ];
    for (flags, expected) in cases {
        let world = world_on(place);
        let run = world
            .rehearse(vendor, steps, &[&["--isolation", place, "--image", &image], flags].concat())
            .completed("Done.");
        let paths =
            [world.work.join("edited"), world.rehearsal(&run.id).join("home/outside"), world.work.join("commanded")];
        assert_eq!(paths.map(|path| path.exists()), expected, "{flags:?} {run}");
        assert_eq!(run.denied_kinds().len(), expected.iter().filter(|done| !**done).count(), "{flags:?} {run}");
        assert!(run.calls()[0]["output"].to_string().contains("old"), "{flags:?} {run}");
    }
}

fn a_terminal_session(vendor: &str, place: &str) {
    let (world, image) = (world_on(place), image_of(vendor, place));
    let _stops = StopsSessions(&world);
    let script = world.script(
        "run = \"node -e 'require(\\\"fs\\\").writeFileSync(\\\"made\\\", \\\"\\\")'\"\nsay = 'All done here.'",
    );
    let terminal = Terminal::run(
        &world,
        &format!("terret session start {vendor} Go. --isolation {place} --image {image} --rehearse {script}"),
    );
    if vendor == "codex" {
        terminal.await_text("Open restricted");
        let is_open = || !terminal.tmux("capture-pane -p").contains("Open restricted");
        eventually("the dialog to go", || {
            is_open().then_some(()).or_else(|| (terminal.tmux("send-keys Enter"), None).1)
        });
    }
    terminal.await_text("1. Yes");
    assert_eq!(world.read("made"), None);
    eventually("the approval to be taken", || (terminal.tmux("send-keys Enter"), world.read("made")).1);
    terminal.await_text("All done here.");
    let id = world.terret(&["session", "list", "-o", "json"]).json()[0]["id"].as_str().unwrap().to_owned();
    eventually("its events", || world.events(&id).iter().any(|event| event["text"] == "All done here.").then_some(()));
    world.terret(&["session", "stop", &id]).ok();
    assert_eq!(leftovers(place, &id), "");
}
