//! What only the run loop can get wrong. The dialects' own tests hold the rest of these rows.

use super::{GO, claude_like, plain};
use crate::support::*;

#[test]
fn m1_deep_and_strange_frames_are_stored_and_read_back() {
    let deep = format!("{}1{}", "[".repeat(126), "]".repeat(126));
    let world = claude_like(&format!(r#"echo '{{"type":"novel","deep":{deep}}}'; echo 42; finish done"#));
    assert_eq!(world.terret(&["run", "child", "Go."]).ok(), "done\n");
    let events = world.terret(&["logs", &world.await_run(|_| true), "--output", "events"]).ok();
    assert!(events.contains(&deep) && events.contains(r#""payload":42"#));
}

#[test]
fn m4_an_abandoned_attempt_is_not_the_final_text() {
    let retry = r#"echo '{"type":"system","subtype":"api_retry","attempt":1,"retry_delay_ms":5,"error":"overloaded"}'"#;
    claude_like(&format!("say abandoned; {retry}; say kept; finish ''")).run(GO).completed("kept");
}

#[test]
fn m5_a_failing_exit_overrules_a_last_event_that_claimed_success() {
    let rules = "stdin = '{prompt}'\nrules = [{ emit = 'finished' }]";
    World::with_child(rules, "echo {}; echo 'it broke' >&2; exit 4").run(GO).failed(1, "crashed", "it broke");
    plain("echo 'HTTP 429 from the service' >&2; exit 1").run(GO).failed(1, "rate_limit", "429");
}

#[test]
fn m9_a_further_turn_of_the_clis_own_gives_the_last_reply() {
    let init = r#"echo '{"type":"system","subtype":"init"}'"#;
    let run = claude_like(&format!("{init}; finish first; sleep 0.2; {init}; sleep 3; finish second"))
        .run(GO)
        .completed("second");
    assert_eq!(run.of("system_init").len(), 1);
}

#[test]
fn a_secret_is_masked_wherever_the_deltas_cut_it() {
    let secret = "sk-very-secret-value";
    for size in [1, 2, 3, 5, 19] {
        let text = format!("a sk-v {secret} and sk-very-plain sk-ver");
        let pieces =
            text.as_bytes().chunks(size).map(|piece| format!("say '{}'; sleep 0.01\n", str::from_utf8(piece).unwrap()));
        let mut world = claude_like(&format!("{}echo {secret} >&2; finish ''", pieces.collect::<String>()));
        world.env.insert("SERVICE_TOKEN".into(), secret.into());
        let run = world.run(&["child", &format!("Use {secret}.")]);
        let shown = run.joined("assistant_text_delta", "text");
        // Up to three letters are passed on before it is clear that a secret is coming.
        assert!(
            ["", "s", "sk", "sk-"]
                .iter()
                .any(|start| shown == format!("a sk-v {start}[masked] and sk-very-plain sk-ver")),
            "{shown}"
        );
        assert!(!world.store_holds("secret-value"));
    }
}

#[test]
fn secrets_are_masked_by_the_line_in_addresses_and_after_a_resume_but_words_are_not() {
    let settings =
        "stdin = '{prompt}'\nresume_args = ['{session}']\noutput = { result_ptr = '/said', session_ptr = '/id' }";
    let mut world = World::with_child(
        settings,
        r#"echo "$DEPLOY_KEY" >&2; echo "{\"id\": \"s\", \"said\": \"$NAMED $ADDRESS postgres $MYSQL_PWD $npmToken $MONKEY\"}""#,
    );
    let variables = [
        ("DEPLOY_KEY", "-----BEGIN KEY-----\nfirst-line-of-the-key\nsecond-line-of-the-key"),
        ("NAMED", "passed-by-name"),
        ("ADDRESS", "db://user:hunter2-hunter2@host/x"),
        ("POSTGRES_PASSWORD", "postgres"),
        ("MYSQL_PWD", "of-the-database"),
        ("npmToken", "of-the-registry"),
        ("MONKEY", "of-the-forest"),
    ];
    world.env.extend(variables.map(|(name, value)| (name.to_owned(), value.to_owned())));
    let expected = "[masked] db://user:[masked]@host/x postgres [masked] [masked] of-the-forest";
    let first = world.run(&["child", "Go.", "--env", "NAMED"]).completed(expected);
    world.run(&["--resume", &first.id, "Again."]).completed(expected);
    assert!(!world.store_holds("line-of-the-key"));
}

#[test]
fn m3_m8_plain_output_counts_cost_once_and_notices_a_new_conversation() {
    let settings =
        "stdin = '{prompt}'\nresume_args = ['{session}']\noutput = { total_cost_ptr = '/cost', session_ptr = '/id' }";
    let world = World::with_child(
        settings,
        r#"echo x >> calls; echo "A banner"; echo "{\"id\": \"$(cat)\", \"cost\": $(wc -l < calls), \"n\": 12345678901234567890123}""#,
    );
    let first = world.run(&["child", "same"]).completed(r#"{"id": "same", "cost": 1, "n": 12345678901234567890123}"#);
    assert_eq!(world.run(&["--resume", &first.id, "same"]).result["usage"]["cost_usd"], 1.0);
    world.run(&["--resume", &first.id, "other"]).failed(1, "resume", "new conversation");
}
