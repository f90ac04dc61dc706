//! Terminal sessions, through the library and the command line.

use std::future::Future;

use serde_json::{Value, json};
use terret::{Access, FinishReason, Harness, Request, Session};

use crate::{support::*, terminal::Terminal};

/// Runs the test with a harness in the world's own environment, and stops its sessions however it ends.
fn with_harness<F: Future<Output = ()>>(world: &World, test: impl FnOnce(Harness) -> F) {
    let _stops = StopsSessions(world);
    let harness = Harness::builder().environment(&world.env).open().unwrap();
    let keeper = harness.clone();
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        tokio::spawn(async move { keeper.keep_sessions().await });
        test(harness).await;
    });
}

pub struct StopsSessions<'a>(pub &'a World);

impl Drop for StopsSessions<'_> {
    fn drop(&mut self) {
        let sessions: Value =
            serde_json::from_str(&self.0.terret(&["session", "list", "-o", "json"]).stdout).unwrap_or_default();
        for session in sessions.as_array().into_iter().flatten() {
            self.0.terret(&["session", "stop", session["id"].as_str().unwrap()]);
        }
    }
}

async fn await_screen(session: &Session, text: &str) -> String {
    for _ in 0..900 {
        let screen = session.screen().await.unwrap();
        if screen.contains(text) {
            return screen;
        }
        tokio::time::sleep(std::time::Duration::from_millis(100)).await;
    }
    panic!("no `{text}` on:\n{}", session.screen().await.unwrap());
}

/// A world whose vendor `tui` is this shell script.
fn with_tui(script: &str) -> World {
    let world = World::new();
    let path = world.file("tui.sh", script);
    let interactive = format!("{{ argv = ['sh', '{path}', 'a b;'], ready = 'READY', dialog = 'Do you trust' }}");
    world.configure(&format!("[vendors.tui]\nargv = ['false']\ninteractive = {interactive}"));
    world
}

fn rehearsed(world: &World, vendor: &str, steps: &str, prompt: &str) -> Request {
    Request { rehearse: Some(world.script(steps).into()), ..Request::new(vendor, &world.work, prompt) }
}

mod first_prompt_profile_and_access {
    macro_rules! on {
        ($($vendor:ident),+) => { $(#[test] fn $vendor() { super::first_prompt_profile_and_access(stringify!($vendor)) })+ };
    }
    on!(claude, codex, gemini, opencode, copilot);
}

fn first_prompt_profile_and_access(vendor: &str) {
    let world = &World::new();
    let steps = "run = 'python3 -c \"open(\\\"made\\\", \\\"w\\\")\"'\nsay = 'All done here.'";
    let mut request = rehearsed(world, vendor, steps, "/first-prompt\nwith a second line");
    request.project = serde_json::from_value(json!({
        "persona": {"identity": "persona-words"},
        "skills": [{"id": "one", "name": "skill-words", "instruction_fragment": "Do it."}],
    }))
    .unwrap();
    with_harness(world, async |harness| {
        for access in [Access::ReadOnly, Access::Full] {
            let session = harness.start_session(Request { access: Some(access), ..request.clone() }).await.unwrap();
            await_screen(&session, "All done here.").await;
            let requests = world.requests(&session.id().0);
            assert!(
                ["/first-prompt\\nwith a second line", "persona-words", "skill-words"]
                    .iter()
                    .all(|words| requests.contains(words))
            );
            assert_eq!(world.read("made").is_some(), access == Access::Full);
            session.stop().await.unwrap();
            assert_eq!(session.run().summary().unwrap().finish_reason, Some(FinishReason::Cancelled));
        }
    });
    assert_eq!(world.work_files().len(), 1);
}

#[test]
fn a_headless_conversation_is_taken_over_and_handed_back() {
    for vendor in ["claude", "codex"] {
        let world = &World::new();
        let steps = "say = 'Headless reply.'\nsay = 'Looking.', run = 'echo tool-words; exit 3'\nsay = 'Typed reply.'\nsay = 'Back again.'";
        let first = world.rehearse(vendor, steps, &["--allow", "shell"]).completed("Headless reply.");
        with_harness(world, async |harness| {
            let request =
                Request { resume: Some(first.id.clone()), prompt: "typed-prompt".into(), ..Request::default() };
            let session = harness.start_session(request).await.unwrap();
            assert!(await_screen(&session, "Typed reply.").await.contains("Headless reply."));
            let id = &session.id().0;
            world.terret(&["run", "--resume", &first.id, "Meanwhile."]).refused(&["still working"]);
            eventually("its usage", || {
                (world.terret(&["show", id, "-o", "json"]).json()["usage"]["input_tokens"] == 200).then_some(())
            });
            eventually("its text", || world.terret(&["logs", id]).ok().contains("Typed reply.").then_some(()));
            session.stop().await.unwrap();

            let stored = world.finished(world.terret(&["show", id, "-o", "json"]));
            assert_eq!(stored.joined("assistant_text_delta", "text"), "Looking.Typed reply.");
            assert_eq!((&stored.result["final_text"], stored.tokens()), (&json!("Typed reply."), [200, 40, 60, 80]));
            let call = &stored.calls()[0];
            assert!(call["tool_kind"] == "shell" && call["input"].to_string().contains("tool-words"), "{stored}");
            assert!(call["error"].as_str().unwrap().contains("Exit code 3"), "{stored}");
            world.run(&["--resume", id, "Go on."]).completed("Back again.");
        });
    }
}

#[test]
fn two_new_sessions_in_one_directory_each_get_their_own_events() {
    for vendor in ["claude", "codex"] {
        let world = &World::new();
        with_harness(world, async |harness| {
            let mut sessions = Vec::new();
            for reply in ["North.", "South."] {
                sessions.push((
                    reply,
                    harness
                        .start_session(rehearsed(
                            world,
                            vendor,
                            &format!("say = '{reply}', repeat = true"),
                            "1. Loading C:\\",
                        ))
                        .await
                        .unwrap(),
                ));
            }
            for (reply, session) in sessions {
                await_screen(&session, reply).await;
                eventually("its text", || world.terret(&["logs", &session.id().0]).ok().contains(reply).then_some(()));
                session.stop().await.unwrap();
                let result = session.run().summary().unwrap();
                assert_eq!(result.final_text, reply);
                let again =
                    Request { resume: Some(session.id().0.clone()), prompt: "2. More.".into(), ..Request::default() };
                let again = harness.start_session(again).await.unwrap();
                await_screen(&again, "More.").await;
                eventually("its text", || world.terret(&["logs", &again.id().0]).ok().contains(reply).then_some(()));
                again.stop().await.unwrap();
                world.run(&["--resume", &session.id().0, "Go on."]).completed(reply);
            }
        });
    }
}

#[test]
fn a_first_prompt_waits_out_a_trust_dialog() {
    let world = &World::new();
    let seen = json!({"hasCompletedOnboarding": true, "customApiKeyResponses": {"approved": ["rehearsal-key"]}});
    world.configure(
        &json!({"vendors": {"claude": {"rehearsal": {"terminal_files": {".claude.json": seen.to_string()}}}}})
            .to_string(),
    );
    with_harness(world, async |harness| {
        let session =
            harness.start_session(rehearsed(world, "claude", "say = 'Got it all.'", "first-prompt")).await.unwrap();
        let dialog = await_screen(&session, "trust this folder").await;
        tokio::time::sleep(std::time::Duration::from_secs(3)).await;
        assert_eq!(session.screen().await.unwrap(), dialog);
        session.send_keys(b"\x1b[B").await.unwrap();
        await_screen(&session, "❯ Yes").await;
        session.send_keys(b"\r").await.unwrap();
        await_screen(&session, "Got it all.").await;
        assert!(world.requests(&session.id().0).contains("first-prompt"));
    });
}

#[test]
fn w5_glyphs_survive_without_a_locale_and_a_large_paste_is_one_paste() {
    let mut world = with_tui(r#"stty raw -echo; printf '\033[?2004h┌─é─┐ <%s> READY' "$1"; cat > typed"#);
    world.env.remove("LANG");
    let (world, text) = (&world, "line of text ✓\n".repeat(6000));
    with_harness(world, async |harness| {
        let session = harness.start_session(Request::new("tui", &world.work, "first")).await.unwrap();
        await_screen(&session, "┌─é─┐ <a b;>").await;
        eventually("the first prompt", || world.read("typed").filter(|typed| typed.ends_with('\r')));
        session.paste(&format!("{text}\x1b[201~end"), true).await.unwrap();
        session.send_keys(b"\x00\x03;\xc3\xa9").await.unwrap();
        let expected = format!(
            "\x1b[200~first\x1b[201~\r\x1b[200~{}\u{fffd}[201~end\x1b[201~\r\0\x03;é",
            text.replace('\n', "\r")
        );
        assert!(eventually("the keys", || world.read("typed").filter(|typed| typed.ends_with('é'))) == expected);
    });
}

#[test]
fn w4_each_client_gets_the_true_screen_and_types_nothing_by_itself() {
    let world = &with_tui(
        "stty raw -echo; trap 'stty size' WINCH; printf 'early-words\\r\\n'; cat > typed < /dev/tty & while :; do wait; done",
    );
    with_harness(world, async |harness| {
        let session = harness.start_session(Request::new("tui", &world.work, "")).await.unwrap();
        await_screen(&session, "early-words").await;
        session.resize(90, 20).await.unwrap();
        await_screen(&session, "20 90").await;
        for (columns, rows) in [(80, 24), (140, 50)] {
            let (mut attachment, mut seen) = (session.attach(columns, rows).await.unwrap(), Vec::new());
            while !String::from_utf8_lossy(&seen).contains("early-words") {
                let mut buffer = [0; 4096];
                let count = attachment.read(&mut buffer).await.unwrap();
                assert_ne!(count, 0);
                seen.extend(&buffer[..count]);
            }
            await_screen(&session, &format!("{rows} {columns}")).await;
        }
        session.attach(80, 24).await.unwrap().input().resize(0, 5).await.unwrap_err();
        session.send_keys(b"x").await.unwrap();
        assert_eq!(eventually("the key", || world.read("typed").filter(|typed| !typed.is_empty())), "x");
        let cast = String::from_utf8(session.recording().await.unwrap()).unwrap();
        assert!(cast.contains(r#""r","90x20"]"#), "{cast}");
    });
}

#[test]
fn w6_a_program_that_exits_at_once_leaves_its_status_screen_and_recording() {
    let mut world = with_tui("echo \"it broke with $MY_TOKEN\"; exit 7");
    world.env.insert("MY_TOKEN".into(), "some-secret-1234".into());
    let _stops = StopsSessions(&world);
    let id = world.terret(&["session", "start", "tui", "never typed"]).ok().trim().to_owned();
    world.terret(&["logs", &id, "--follow"]).ok();
    let stored = world.finished(world.terret(&["show", &id, "-o", "json"]));
    assert!(stored.result["exit_code"] == 7 && stored.notes().contains("first prompt was not typed"), "{stored}");
    assert_eq!(world.terret(&["session", "screen", &id]).ok(), "it broke with [masked]\n");
    let cast: Vec<Value> = world
        .terret(&["session", "recording", &id])
        .ok()
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect();
    let shown: String =
        cast[1..].iter().filter(|entry| entry[1] == "o").map(|entry| entry[2].as_str().unwrap()).collect();
    assert_eq!((&cast[0]["version"], shown.as_str()), (&json!(2), "it broke with [masked]\r\n"));
    let kept = || snapshot(&world.root.join("state/sessions"));
    assert!(!kept().values().any(|bytes| String::from_utf8_lossy(bytes).contains("some-secret")));
    world.terret(&["session", "stop", &id]).ok();
    world.terret(&["prune", "--all"]).ok();
    assert!(kept().is_empty());
}

#[test]
fn w6_a_session_ends_whole_however_tmux_fares() {
    for (signal, reason) in [("KILL", "process_error"), ("STOP", "cancelled"), ("CONT", "cancelled")] {
        let seconds = unique_seconds();
        let script = format!(
            "trap '' HUP TERM; setsid sleep {seconds} & echo last-words; cut -d' ' -f4 /proc/$PPID/stat > tmux; sleep {seconds}"
        );
        let world = with_tui(&script);
        let _stops = StopsSessions(&world);
        let id = world.terret(&["session", "start", "tui"]).ok().trim().to_owned();
        eventually("the recorder", || {
            world.terret(&["session", "recording", &id]).ok().contains("last-words").then_some(())
        });
        world.sh(&format!("kill -{signal} {}; sleep 0.2", world.await_file("tmux"))).ok();
        world.terret(&["session", "stop", &id]).ok();
        assert!(!is_running(&seconds));
        assert_eq!(world.terret(&["session", "screen", &id]).ok(), "last-words\n");
        assert_eq!(world.finished(world.terret(&["show", &id, "-o", "json"])).result["finish_reason"], reason);
    }
}

#[test]
fn limits_hold_and_what_cannot_be_enforced_is_refused() {
    let world = with_tui("sleep 600");
    let _stops = StopsSessions(&world);
    world.terret(&["session", "start", "claude", "--max-tokens", "5"]).refused(&["--max-tokens", "terminal session"]);
    world.terret(&["session", "start", "codex-exec"]).refused(&["no `interactive` command"]);
    world.terret(&["session", "start", "antigravity", "Go.", "--dry-run"]).refused(&["interactive.ready"]);
    let timed = world.terret(&["session", "start", "tui", "--timeout", "1"]).ok();
    assert!(world.terret(&["logs", timed.trim(), "--follow"]).ok().contains("budget exhausted"));
    (0..16).for_each(|_| drop(world.terret(&["session", "start", "tui"]).ok()));
    world.terret(&["session", "start", "tui"]).refused(&["16 sessions"]);
}

#[test]
fn a_person_attaches_detaches_and_comes_back() {
    let world = with_tui("echo hello-there; read -r line; echo \"got $line\"; read -r line; echo goodbye");
    let _stops = StopsSessions(&world);
    let again = r#"read -r go; terret session attach $(terret session list | sed -n '2s/ .*//p')"#;
    let terminal = Terminal::run(&world, &format!("terret session start tui; {again}"));
    terminal.await_text("hello-there");
    terminal.tmux("send-keys typed Enter");
    terminal.await_text("got typed");
    terminal.tmux("send-keys C-]");
    assert!(!terminal.await_text("Detached.").contains("got typed"));
    terminal.tmux("send-keys Enter");
    terminal.await_text("got typed");
    terminal.tmux("send-keys Enter");
    assert!(terminal.await_text("exit status 0").contains("goodbye\ncompleted in"));
}

#[test]
fn a_session_that_ends_unwatched_leaves_nothing_running() {
    let seconds = unique_seconds();
    let world = with_tui(&format!("setsid sleep {seconds} & until [ -e go ]; do sleep 0.05; done"));
    let _stops = StopsSessions(&world);
    world.terret(&["session", "start", "tui"]).ok();
    eventually("its child", || is_running(&seconds).then_some(()));
    world.put("go", "");
    eventually("the sweep", || (!is_running(&seconds)).then_some(()));
}
