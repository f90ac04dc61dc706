use super::{GO, claude_like, plain};
use crate::support::*;

#[test]
fn p1_a_20_mib_line_arrives_whole() {
    let run =
        claude_like(r#"printf %s "$open"; head -c 20971520 /dev/zero | tr '\0' a; echo "$close"; finish done"#).run(GO);
    assert!(run.completed("done").joined("assistant_text_delta", "text") == "a".repeat(20 << 20));
}

#[test]
fn p2_a_line_past_the_limit_is_skipped_in_bounded_memory() {
    let world = claude_like(
        "head -c 300000000 /dev/zero | tr '\\0' a; echo; say after; grep VmHWM /proc/$PPID/status > peak; finish done",
    );
    let run = world.run(GO).completed("done");
    assert!(run.notes().contains("limit of 64 MiB") && run.joined("assistant_text_delta", "text") == "after", "{run}");
    let peak_kib: u64 = world.read("peak").unwrap().split_whitespace().nth(1).unwrap().parse().unwrap();
    assert!(peak_kib < 160 << 10, "{peak_kib} KiB");
}

#[test]
fn p3_text_survives_any_cutting_and_bad_bytes_cost_only_themselves() {
    let trickle = r#"python3 -c '
import os, sys, time
for byte in sys.stdin.buffer.read():
    os.write(1, bytes([byte])); time.sleep(0.0005)'"#;
    let text = "é✓😀\u{2028}x\u{2029}";
    let run = claude_like(&format!(
        "{{ say '{text}'; say \"a$(printf '\\377')b\"; say 'c\\ud83dd'; finish ''; }} | {trickle}"
    ))
    .run(GO);
    run.completed(&format!("{text}a\u{fffd}bc\u{fffd}d"));
    plain(&format!("printf '{text}\\nb\\377c' | {trickle}")).run(GO).completed(&format!("{text}\nb\u{fffd}c"));
}

#[test]
fn p4_chatter_becomes_notes() {
    let run = claude_like(r#"echo 'Welcome!'; echo; printf '%s\r\n' "$(say one)"; printf %s "$(finish one)""#)
        .run(GO)
        .completed("one");
    assert_eq!(
        (run.notes().as_str(), run.joined("assistant_text_delta", "text").as_str()),
        ("parse error: Welcome!", "one")
    );
}

#[test]
fn p5_a_child_that_writes_first_or_never_reads_does_not_deadlock() {
    let prompt = vec![b'p'; 1 << 20];
    let world = plain("head -c 262144 /dev/zero | tr '\\0' a; echo; wc -c");
    assert!(world.terret_with_stdin(&["run", "child"], &prompt).ok() == format!("{}\n1048576\n", "a".repeat(262_144)));
    assert_eq!(plain("echo unread").terret_with_stdin(&["run", "child"], &prompt).ok(), "unread\n");
    assert_eq!(claude_like("finish unread").terret_with_stdin(&["run", "child"], &prompt).ok(), "unread\n");
}

#[test]
fn p6_a_flood_of_stderr_is_bounded_and_its_tail_explains_the_failure() {
    for flood in ["yes 'some noise on stderr' | head -c 10485760", "head -c 10485760 /dev/zero | tr '\\0' x"] {
        let run = plain(&format!("{{ {flood}; echo; echo the real cause; }} >&2; exit 7")).run(GO).failed(
            1,
            "crashed",
            "the real cause",
        );
        assert!(
            run.notes().len() < 64 << 10 && run.notes().contains("left out") && run.notes().contains("the real cause")
        );
        assert_eq!(run.result["exit_code"], 7);
    }
}

#[test]
fn p7_a_child_gets_the_end_of_its_input_and_never_terrets_own() {
    let world = World::with_child("env = { TASK = '{prompt}' }", "echo \"read [$(cat)]\"");
    let mut running = Background(Some(
        world.program(TERRET).args(["run", "child", "Go."]).stdin(std::process::Stdio::piped()).spawn().unwrap(),
    ));
    let mut held_open = running.child().stdin.take().unwrap();
    let _ = std::io::Write::write_all(&mut held_open, b"meant for terret\n");
    assert_eq!(running.wait().ok(), "read []\n");
    claude_like("finish done; cat > /dev/null; echo ended > ended").run(GO).completed("done");
}

#[test]
fn p8_a_prompt_past_a_limit_is_refused_before_the_start() {
    let world = World::new();
    for (vendor, size, limit) in
        [("codex", 1_048_577, "1048576"), ("antigravity", 191_987, "191986"), ("claude", 17 << 20, "16777216")]
    {
        world.terret_with_stdin(&["run", vendor], &vec![b'a'; size]).refused(&["prompt", limit]);
    }
    assert_eq!(world.terret(&["runs", "--output", "json"]).json(), serde_json::json!([]));
}
