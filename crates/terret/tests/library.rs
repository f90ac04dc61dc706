//! The library as a host program uses it.

use std::time::Duration;

use tempfile::TempDir;
use terret::{
    Answer, Approvals, Config, Error, EventBody, FinishReason, Harness, Position, Request, RunFilter, Status,
};

/// `shell` runs its prompt. `asker` asks one question in Claude Code's words, and replies with the answer it got.
const CONFIG: &str = r#"
max_concurrent_runs = 2

[vendors.shell]
argv = ["sh"]
stdin = "{prompt}"

[vendors.asker]
dialect = "claude"
argv = ["sh", "-c", '''
while read -r message; do
  echo '{"type":"control_request","request_id":"q","request":{"subtype":"can_use_tool","tool_name":"Bash","tool_use_id":"t"}}'
  read -r answer
  case $answer in *allow*) word=allowed;; *) word=denied;; esac
  echo '{"type":"result","result":"'$word'","usage":{"input_tokens":5}}'
done''']
"#;

fn open(home: &TempDir) -> Harness {
    let builder = Harness::builder().home(home.path().join("state")).environment([("PATH", "/usr/bin:/bin")]);
    builder.config(Config::parse(CONFIG).unwrap()).open().unwrap()
}

fn shell(home: &TempDir, script: &str) -> Request {
    Request::new("shell", home.path(), script)
}

async fn await_text(run: &terret::Run) -> String {
    let mut events = std::pin::pin!(run.events().into_stream());
    loop {
        if let EventBody::AssistantTextDelta { text } =
            futures_util::StreamExt::next(&mut events).await.unwrap().unwrap().body
        {
            return text;
        }
    }
}

fn is_alive(pid: &str) -> bool {
    std::fs::read(format!("/proc/{pid}/cmdline")).is_ok_and(|command| !command.is_empty())
}

#[tokio::test]
async fn runs_past_the_bound_wait_their_turn() {
    let home = TempDir::new().unwrap();
    let harness = open(&home);
    let mut runs = Vec::new();
    for _ in 0..4 {
        runs.push(harness.start(shell(&home, "echo begun; until [ -e go ]; do sleep 0.01; done")).await.unwrap());
    }
    await_text(&runs[0]).await;
    await_text(&runs[1]).await;
    let statuses: Vec<Status> = runs.iter().map(|run| run.summary().unwrap().status).collect();
    assert_eq!(statuses, [Status::Running, Status::Running, Status::Queued, Status::Queued]);

    runs[2].cancel().await.unwrap();
    assert_eq!(runs[2].result().await.unwrap().finish_reason, Some(FinishReason::Cancelled));
    assert_eq!(runs[2].events().next_batch().await.unwrap().unwrap().lines().count(), 2, "a first and a last event");
    std::fs::write(home.path().join("go"), "").unwrap();
    assert!(runs[3].result().await.unwrap().completed());
    assert!(runs[3].summary().unwrap().started_at > runs[2].summary().unwrap().ended_at.unwrap(), "waiting is no work");
}

#[tokio::test]
async fn one_stream_carries_every_run_of_every_harness_and_resumes_anywhere() {
    let home = TempDir::new().unwrap();
    let (watcher, other) = (open(&home), open(&home));
    other.run(shell(&home, "echo before")).await.unwrap();
    let mut events = watcher.events().unwrap();
    let reader = tokio::spawn(async move {
        let mut seen = Vec::new();
        while seen
            .iter()
            .filter(|(_, event): &&(Position, terret::Event)| matches!(event.body, EventBody::RunFinished { .. }))
            .count()
            < 3
        {
            let batch = events.next_batch().await.unwrap().unwrap();
            seen.extend(
                batch
                    .events()
                    .map(Result::unwrap)
                    .map(|event| (Position { batch: batch.position, seq: event.seq }, event)),
            );
        }
        seen
    });
    let script = "echo a; echo b >&2; echo c >&2; sleep 0.1; echo d";
    let mut ids = vec![watcher.run(shell(&home, script)).await.unwrap().run_id];
    for _ in 0..2 {
        ids.push(other.run(shell(&home, script)).await.unwrap().run_id);
    }
    let seen = tokio::time::timeout(Duration::from_secs(60), reader).await.unwrap().unwrap();
    for id in ids {
        let seqs: Vec<u64> = seen.iter().filter(|(_, event)| event.run_id == id).map(|(_, event)| event.seq).collect();
        assert!(seqs.len() >= 6 && seqs.iter().copied().eq(1..=seqs.len() as u64));
    }
    for pair in seen.windows(2) {
        assert_eq!(watcher.events_after(pair[0].0).next().await.unwrap().as_ref(), Some(&pair[1].1));
    }
}

#[tokio::test]
async fn l5_dropping_the_handle_cancels_and_detaching_does_not() {
    let home = TempDir::new().unwrap();
    let harness = open(&home);
    let handle = harness.start(shell(&home, "echo $$; sleep 600")).await.unwrap();
    let (run, pid) = (terret::Run::clone(&handle), await_text(&handle).await);
    drop(handle);
    assert_eq!(run.result().await.unwrap().finish_reason, Some(FinishReason::Cancelled));
    assert!(!is_alive(&pid));
    let detached = harness.start(shell(&home, "sleep 0.2; echo done")).await.unwrap().detach();
    assert_eq!(detached.result().await.unwrap().final_text, "done");
}

#[test]
fn l5_a_runtime_that_ends_in_mid_run_stores_it_as_cancelled() {
    let home = TempDir::new().unwrap();
    let runtime = || tokio::runtime::Runtime::new().unwrap();
    let pid = runtime().block_on(async {
        await_text(&open(&home).start(shell(&home, "echo $$; sleep 600")).await.unwrap().detach()).await
    });
    let runs = runtime().block_on(async { open(&home).runs(&RunFilter::default()).await.unwrap() });
    assert_eq!(runs[0].finish_reason, Some(FinishReason::Cancelled));
    let has_gone = |_: &u32| {
        std::thread::sleep(Duration::from_millis(10));
        !is_alive(&pid)
    };
    assert!((0..3000).any(|tick| has_gone(&tick)));
}

#[tokio::test]
async fn a_conversation_takes_messages_and_answers() {
    let home = TempDir::new().unwrap();
    let request = Request { conversation: true, approvals: Approvals::Ask, ..Request::new("asker", home.path(), "") };
    let run = open(&home).start(request).await.unwrap();
    let mut events = run.events();
    for (answer, reply) in [(Answer::deny("no"), "denied"), (Answer::allow_for_run(), "allowed")] {
        let sent = run.send("Go.").await.unwrap();
        while !matches!(events.next().await.unwrap().unwrap().body, EventBody::ApprovalRequested { .. }) {}
        run.answer(None, answer).await.unwrap();
        let turn = run.turn(sent).await.unwrap();
        assert_eq!((turn.text.as_str(), turn.usage.input_tokens), (reply, 5));
    }
    assert_eq!(run.ask("Unasked now.").await.unwrap().text, "allowed");
    assert!(matches!(run.interrupt().await, Err(Error::Conflict(_))));
    run.close().await.unwrap();
    let result = run.result().await.unwrap();
    assert!(result.completed() && result.usage.input_tokens == 15);
}

#[tokio::test]
async fn a_key_starts_one_run_however_often_it_is_given() {
    let home = TempDir::new().unwrap();
    let (one, other) = (open(&home), open(&home));
    let request = || shell(&home, "echo ran");
    let (first, second) = tokio::join!(one.start_once("k", request()), other.start_once("k", request()));
    assert_eq!(first.unwrap().result().await.unwrap(), second.unwrap().result().await.unwrap());
    assert!(matches!(one.start_once("k", shell(&home, "echo other")).await, Err(Error::Conflict(_))));
    assert_eq!(one.runs(&RunFilter::default()).await.unwrap().len(), 1);
}

#[tokio::test]
async fn shutting_down_cancels_all_and_takes_no_more() {
    let home = TempDir::new().unwrap();
    let harness = open(&home);
    for _ in 0..3 {
        harness.start(shell(&home, "sleep 600")).await.unwrap().detach();
    }
    harness.shut_down().await;
    let cancelled = RunFilter { state: Some("cancelled".into()), ..RunFilter::default() };
    assert_eq!(harness.runs(&cancelled).await.unwrap().len(), 3);
    assert!(matches!(harness.start(shell(&home, "true")).await, Err(Error::Busy(_))));
}

#[tokio::test]
async fn a_slow_reader_of_a_pruned_run_gets_an_error_and_no_short_stream() {
    let home = TempDir::new().unwrap();
    let harness = open(&home);
    let run = harness.start(shell(&home, "echo text")).await.unwrap();
    let mut events = run.events();
    run.result().await.unwrap();
    assert_eq!(harness.prune(terret::Pruning::default()).await.unwrap().runs, [run.id().clone()]);
    assert!(matches!(events.next().await, Err(Error::NotFound(_))));
}
