//! What every vendor must do the same way.

use std::collections::BTreeSet;

use terret::vendors::Capability::*;

use super::{can, shell, tokens_of};
use crate::support::*;

on_each!(text: claude, codex, gemini, opencode, copilot, codex_exec);
on_each!(tool: claude, codex, gemini, opencode, copilot, codex_exec);
on_each!(failing_tool: claude, codex, gemini, opencode, copilot, codex_exec);
on_each!(retry: claude, codex, gemini, opencode, copilot, codex_exec);
on_each!(auth_failure: claude, codex, gemini, opencode, copilot, codex_exec);
on_each!(m3_m8_resume: claude, codex, gemini, opencode, copilot, codex_exec);
on_each!(m8_unknown_session: claude, codex, gemini, opencode, copilot, codex_exec);
on_each!(cancel_in_mid_tool: claude, codex, gemini, opencode, copilot, codex_exec);
on_each!(m6_denied_tool, p8_large_prompt, p8_prompt_like_a_command);
on_each!(m4_retry_restarts_text: claude, codex);
on_each!(m9_sub_agent: claude, opencode, copilot);
on_each!(model_and_effort: claude, codex);

fn text(vendor: &str) {
    let run = World::new()
        .rehearse(vendor, r#"think = "Weighing it.", say = "Héllo, wörld ✓""#, &[])
        .completed("Héllo, wörld ✓");
    assert_eq!(run.joined("assistant_text_delta", "text"), "Héllo, wörld ✓");
    assert_eq!(run.joined("reasoning_delta", "text"), "Weighing it.");
    assert_eq!(run.tokens(), tokens_of(vendor, 1));
    assert_eq!(run.result["usage"]["cost_usd"].is_null(), vendor != "claude", "an unknown cost is null, never zero");
    assert!(run.result["vendor_session_id"].is_string() && run.result["model"].is_string(), "{}", run.result);
    assert_eq!(run.result["vendor_version"].is_string(), vendor != "codex-exec");
}

fn tool(vendor: &str) {
    let world = World::new();
    let steps = r#"
        say = "Writing.", write = { path = "new.txt", content = "fresh\n" }
        run = "cat new.txt > copy.txt && echo copied-it"
        say = "Done.""#;
    let run = world.rehearse(vendor, steps, shell(vendor)).completed("Done.");
    assert_eq!(world.read("copy.txt").as_deref(), Some("fresh\n"));
    let [write, command] = &run.calls()[..] else { panic!("{run}") };
    assert_eq!((&write["tool_kind"], &command["tool_kind"]), (&"edit".into(), &"shell".into()));
    assert!(
        write["input"].to_string().contains("new.txt") && command["input"].to_string().contains("copy.txt"),
        "{run}"
    );
    assert!(command["output"].to_string().contains("copied-it") && command["error"].is_null(), "{run}");
    assert_eq!(run.joined("assistant_text_delta", "text"), "Writing.Done.");
    assert_eq!(run.tokens(), tokens_of(vendor, 3));
    assert_eq!(world.private_files(), Vec::<std::path::PathBuf>::new());
}

fn failing_tool(vendor: &str) {
    let run = World::new()
        .rehearse(vendor, "run = 'echo oops >&2; exit 3'\nsay = 'It failed.'", shell(vendor))
        .completed("It failed.");
    let error = run.calls()[0]["error"].as_str();
    assert_eq!(error.is_some_and(|error| error.contains("Exit code 3")), can(vendor, ExitCodes), "{run}");
    assert_eq!(run.denied_kinds(), Vec::<&str>::new());
}

fn m6_denied_tool(vendor: &str) {
    let world = World::new();
    let steps = "run = 'python3 -c \"open(\\\"../outside\\\", \\\"w\\\")\"'\nsay = 'I was stopped.'";
    let run = world.rehearse(vendor, steps, &[]).completed("I was stopped.");
    assert!(!world.root.join("outside").exists());
    assert_eq!(run.denied_kinds(), ["shell"], "{run}");
    assert!(run.ran.stderr.contains("--allow shell"), "{run}");
    world.rehearse(vendor, steps, &["--fail-on-denied"]).failed(1, "denied", "was denied");
}

fn retry(vendor: &str) {
    let run = World::new().rehearse(vendor, "fail = 503\nsay = 'Recovered.'", &[]).completed("Recovered.");
    assert_eq!(
        run.of("api_retry").iter().map(|retry| retry["attempt"].as_u64()).collect::<Vec<_>>(),
        [Some(1)],
        "{run}"
    );
    assert_eq!(run.tokens(), tokens_of(vendor, 1));
}

fn m4_retry_restarts_text(vendor: &str) {
    World::new()
        .rehearse(vendor, "say = 'An abandoned attempt at a reply', cut = true\nsay = 'Whole.'", &[])
        .completed("Whole.");
}

fn auth_failure(vendor: &str) {
    let run = World::new().rehearse(vendor, "fail = 401, repeat = true", &[]).failed(1, "auth", "");
    assert_eq!((&run.result["final_text"], run.tokens()), (&"".into(), [0; 4]));
}

fn m3_m8_resume(vendor: &str) {
    let world = World::new();
    let steps = "say = 'First reply.'\nwrite = { path = 'later.txt', content = 'x' }\nsay = 'Second reply.'\nsay = 'Third reply.'";
    let first = world.rehearse(vendor, steps, &[]).completed("First reply.");
    let second = world.run(&[vendor, "--resume", &first.id[8..16], "Go on."]).completed("Second reply.");
    assert_eq!(second.joined("assistant_text_delta", "text"), "Second reply.");
    assert_eq!(second.tokens(), tokens_of(vendor, 2));
    assert_eq!(second.result["vendor_session_id"], first.result["vendor_session_id"]);
    assert!(world.read("later.txt").is_some(), "a resume keeps the access level");

    let third = world.run(&["--resume", &first.id, "Once more."]).completed("Third reply.");
    assert_eq!((third.tokens(), third.calls().len()), (tokens_of(vendor, 1), 0));
    let cents = |run: &Finished| run.result["usage"]["cost_usd"].as_f64().map(|cost| (cost * 1e8).round());
    assert_eq!(cents(&third), cents(&first));
    let requests = world.requests(&first.id);
    assert!(
        requests
            .lines()
            .any(|request| ["First reply.", "Second reply.", "Once more."].iter().all(|text| request.contains(text)))
    );
}

fn m8_unknown_session(vendor: &str) {
    let world = World::new();
    let request = world.file("request.json", r#"{"resume_session": "11111111-2222-4333-8444-555555555555"}"#);
    let run = world.rehearse(vendor, "say = 'A new conversation.'", &["--request", &request]).failed(1, "resume", "");
    assert_eq!(run.result["final_text"], "");
}

fn cancel_in_mid_tool(vendor: &str) {
    let (world, seconds) = (World::new(), unique_seconds());
    let script = world.script(&format!("run = 'echo begun > begun; sleep {seconds}'\nsay = 'Too late.'"));
    let running =
        world.spawn(&[&["run", vendor, "Go.", "--output", "json", "--rehearse", &script], shell(vendor)].concat());
    world.await_file("begun");
    eventually("the tool", || is_running(&seconds).then_some(()));
    let id = world.await_run(|_| true);
    // Codex announces a command only after it has run for a moment.
    eventually("the call", || {
        world.terret(&["logs", &id, "-o", "events"]).ok().contains("tool_call_started").then_some(())
    });
    world.terret(&["cancel", &id]).ok();
    assert!(!is_running(&seconds));
    let run = world.finished(running.wait()).cancelled();
    assert!(run.calls()[0]["error"].is_string() && run.denied_kinds().is_empty(), "{run}");
    assert_eq!(world.read("begun").as_deref(), Some("begun\n"));
}

fn reaches_model(vendor: &str, prompt: &str) -> String {
    let world = World::new();
    world.file("elsewhere.txt", "private-words");
    let prompt = prompt.replace("ROOT", world.root.to_str().unwrap());
    let arguments = ["run", vendor, "--output", "json", "--rehearse", &world.script("say = 'Got it.'")];
    let run = world.finished(world.terret_with_stdin(&arguments, prompt.as_bytes())).completed("Got it.");
    let requests = world.requests(&run.id);
    assert!(requests.contains(&prompt));
    requests
}

fn p8_large_prompt(vendor: &str) {
    let size = if matches!(vendor, "claude" | "codex") { 1_000_000 } else { 100_000 };
    reaches_model(vendor, &format!("--help {}end", "word ".repeat(size / 5)));
}

fn p8_prompt_like_a_command(vendor: &str) {
    let command = match vendor {
        "opencode" => "/init",
        "gemini" => "/help",
        _ => "/usage",
    };
    let requests = reaches_model(vendor, &format!("{command} and @ROOT/elsewhere.txt too"));
    assert!(!requests.contains("private-words"), "a mention must not read a file past the permissions");
}

fn m9_sub_agent(vendor: &str) {
    let world = World::new();
    let steps = "delegate = { prompt = 'Help me.', step = [{ run = 'python3 -c \"open(\\\"made\\\", \\\"w\\\")\"' }, { say = 'Sub-agent done.' }] }\nsay = 'Main done.'";
    let run = world.rehearse(vendor, steps, shell(vendor)).completed("Main done.");
    assert!(world.read("made").is_some());
    assert_eq!(run.joined("assistant_text_delta", "text"), "Main done.");
    assert_eq!(run.tokens(), tokens_of(vendor, 4));

    std::fs::remove_file(world.work.join("made")).unwrap();
    let run = world.rehearse(vendor, steps, &[]).completed("Main done.");
    assert_eq!(
        (world.read("made"), run.denied_kinds()),
        (None, vec!["shell"]),
        "a sub-agent has no more access: {run}"
    );
}

fn model_and_effort(vendor: &str) {
    let (world, model) = (World::new(), if vendor == "claude" { "claude-sonnet-4-6" } else { "gpt-6-sol" });
    let run = world.rehearse(vendor, "say = 'Hi.'", &["--model", model, "--effort", "low"]).completed("Hi.");
    assert_eq!(run.result["model"], model);
    let requests = world.requests(&run.id);
    assert!(requests.contains(&format!(r#""model":"{model}""#)) && requests.contains(r#""effort":"low""#));
}

#[test]
fn all_of_the_first_ten_event_kinds_appear() {
    for vendor in ["claude", "codex"] {
        let world = World::new();
        world.put(".mcp.json", "{}");
        world.put(".codex/config.toml", "");
        let run = world.rehearse(vendor, "fail = 503\nrun = 'ls'\nsay = 'Done.'", &[]).completed("Done.");
        let kinds: BTreeSet<&str> = run.events.iter().map(|event| event["kind"].as_str().unwrap()).collect();
        let wanted = "run_started system_init assistant_text_delta tool_call_started tool_call_finished api_retry usage \
                      run_finished raw_vendor_event note";
        assert_eq!(wanted.split(' ').filter(|kind| !kinds.contains(kind)).collect::<Vec<_>>(), Vec::<&str>::new());
    }
}

#[test]
fn piped_stdout_is_the_final_text_alone() {
    let world = World::new();
    let script = world.script("say = 'Looking.', run = 'ls'\nsay = 'The answer.'");
    assert_eq!(world.terret(&["run", "claude", "Go.", "--rehearse", &script]).ok(), "The answer.\n");
}

#[test]
fn the_demo_mends_its_project() {
    let ran = World::new().terret(&["demo"]);
    assert!(ran.stderr.contains("The model is scripted") && ran.stderr.contains("tests now pass"), "{ran:?}");
    ran.ok();
}
