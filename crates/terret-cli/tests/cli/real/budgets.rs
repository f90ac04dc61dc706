//! Budgets, and answers that must satisfy a schema.

use serde_json::json;
use terret::vendors::Capability::*;

use super::{can, tokens_of};
use crate::support::*;

on_each!(tokens_stop_a_loop, turns_stop_a_loop, money_stops_a_loop, schema_is_met, schema_is_repaired_once);

/// Each call takes a moment, as a real model's does, and differs so that no CLI sees a loop.
fn endless() -> String {
    (0..40).map(|round| format!("run = 'sleep 0.5; echo {round} >> rounds'\n")).collect()
}

/// The budget is passed by the third call.
#[track_caller]
fn assert_stopped_in_time(world: &World, run: &Finished) {
    let rounds = world.read("rounds").unwrap_or_default().lines().count();
    assert!((2..=3).contains(&rounds), "{rounds} rounds: {run}");
    assert_eq!(run.result["finish_reason"], "budget_exhausted");
}

fn tokens_stop_a_loop(vendor: &str) {
    let world = World::new();
    let run =
        world.rehearse(vendor, &endless(), &["--allow", "shell", "--max-tokens", "400"]).failed(3, "budget", "400");
    assert_stopped_in_time(&world, &run);
    assert!(run.tokens().iter().sum::<u64>() > 400, "what was spent is reported: {run}");
}

fn turns_stop_a_loop(vendor: &str) {
    let world = World::new();
    let run =
        world.rehearse(vendor, &endless(), &["--allow", "shell", "--max-turns", "2"]).failed(3, "budget", "turns");
    assert_eq!(world.read("rounds").as_deref(), Some("0\n1\n"), "{run}");
    world
        .rehearse(vendor, "run = 'ls'\nsay = 'Just fits.'", &["--allow", "shell", "--max-turns", "2"])
        .completed("Just fits.");
}

fn money_stops_a_loop(vendor: &str) {
    let world = World::new();
    if can(vendor, MoneyBudget) {
        let one_call = world.rehearse(vendor, "say = 'Hi.'", &[]).result["usage"]["cost_usd"].as_f64().unwrap();
        let first = world.rehearse(vendor, &format!("say = 'Hi.'\n{}", endless()), &["--allow", "shell"]);
        let run = world
            .run(&["--resume", &first.id, "Go on.", "--max-cost", &(2.5 * one_call).to_string()])
            .failed(3, "budget", "");
        assert!((run.result["usage"]["cost_usd"].as_f64().unwrap() - 3.0 * one_call).abs() < 1e-9, "{run}");
        return assert_stopped_in_time(&world, &run);
    }
    let flags = ["--allow", "shell", "--max-cost", "0.40"];
    if can(vendor, Cost) {
        world.rehearse(vendor, &endless(), &flags).failed(3, "budget", "has no price");
        let _ = std::fs::remove_file(world.work.join("rounds"));
    } else {
        world
            .terret(&[&["run", vendor, "Go.", "--rehearse", &world.script("say = 'Hi.'")], &flags[..]].concat())
            .refused(&["--max-cost", "[prices."]);
    }
    let models = ["gpt-5.5", "gemini-2.5-pro", "rehearsal/model", "claude-sonnet-4.5"];
    world.configure(&models.map(|model| format!("[prices.'{model}']\ninput = 1000\noutput = 1000\n")).concat());
    let run = world.rehearse(vendor, &endless(), &flags).failed(3, "budget", "$0.4");
    assert_stopped_in_time(&world, &run);
    let usage = &run.result["usage"];
    assert_eq!(usage["cost_estimated"], true);
    assert!((usage["cost_usd"].as_f64().unwrap() - run.tokens().iter().sum::<u64>() as f64 / 1000.0).abs() < 1e-9);
}

fn schema_file(world: &World) -> String {
    let properties = json!({"verdict_count": {"type": "integer"}});
    let schema = json!({"type": "object", "properties": properties, "required": ["verdict_count"], "additionalProperties": false});
    world.file("schema.json", schema.to_string())
}

fn schema_is_met(vendor: &str) {
    let world = World::new();
    let run = world.rehearse(
        vendor,
        "answer = { verdict_count = 3 }",
        &["--schema", &schema_file(&world), "--access", "read-only"],
    );
    assert_eq!((run.ran.status, &run.result["structured_output"]), (Some(0), &json!({"verdict_count": 3})), "{run}");
    let requests = world.requests(&run.id);
    assert!(requests.contains("verdict_count"));
    assert_eq!(requests.contains("must satisfy this JSON Schema"), !can(vendor, Schema));
}

fn schema_is_repaired_once(vendor: &str) {
    let world = World::new();
    // Claude Code reminds the model once by itself.
    let tries = if vendor == "claude" { 2 } else { 1 };
    let steps = format!("say = 'Three.', times = {tries}\nanswer = {{ verdict_count = 3 }}");
    let run = world.rehearse(vendor, &steps, &["--schema", &schema_file(&world)]);
    assert_eq!((run.ran.status, &run.result["structured_output"]), (Some(0), &json!({"verdict_count": 3})), "{run}");
    assert!(run.notes().contains("repair turn"), "{run}");

    let steps = r#"say = '{"verdict_count": "three"}', repeat = true"#;
    let run =
        world.rehearse(vendor, steps, &["--schema", &schema_file(&world)]).failed(1, "bad_output", "/verdict_count");
    assert_eq!((run.tokens(), run.result.get("structured_output")), (tokens_of(vendor, 2 * tries), None));
}

#[test]
fn a_schema_that_a_vendor_would_reject_still_works() {
    let draft = "https://json-schema.org/draft/2020-12/schema";
    let plain = json!({"$schema": draft, "type": "object", "properties": {"n": {"type": "integer", "minimum": 1}}});
    let unusual = json!({"type": "object", "x-note": 1, "properties": {"n": {"prefixItems": [{}]}}});
    for (vendor, schema) in [("claude", &plain), ("claude", &unusual), ("codex", &plain)] {
        let world = World::new();
        let run =
            world.rehearse(vendor, "answer = { n = 3 }", &["--schema", &world.file("schema.json", schema.to_string())]);
        assert_eq!(run.result["structured_output"], json!({"n": 3}), "{run}");
    }
}

#[test]
fn claudes_own_structured_output_gets_one_repair_too() {
    let world = World::new();
    let steps = "answer = { verdict_count = 'three' }, repeat = true";
    let run = world.rehearse("claude", steps, &["--schema", &schema_file(&world)]).failed(1, "bad_output", "");
    assert_eq!(run.tokens(), tokens_of("claude", 2));
}

#[test]
fn claudes_stream_is_metered_without_deltas_and_never_estimated() {
    let world = World::new();
    let argv = [
        "claude",
        "--print",
        "--input-format=stream-json",
        "--output-format=stream-json",
        "--verbose",
        "--allowed-tools=Bash",
    ];
    let prices = json!({"claude-opus-5-6": {"input": 1000, "output": 1000}});
    world.configure(&json!({"vendors": {"claude": {"argv": argv}}, "prices": prices}).to_string());
    let run = world.rehearse("claude", &endless(), &["--max-tokens", "400"]).failed(3, "budget", "400");
    assert_stopped_in_time(&world, &run);
    assert!(run.result["usage"]["cost_usd"].as_f64().unwrap() < 0.01);
}
