//! `terret run`.

use std::{
    io::{self, IsTerminal, Write, stdout},
    time::Duration,
};

use rustix::{
    event::{PollFd, PollFlags, poll},
    io::retry_on_intr,
};
use terret::{Approvals, EventBody, FinishReason, Harness, Mode, Plan, Request, Run, RunResult, vendors::Capability};
use tokio::signal::unix::{Signal, SignalKind, signal};

use super::keyboard::{self, Keyboard};
use crate::{
    args::Output,
    failure::{Failure, Outcome},
    render::{
        print_answer, print_json, print_line, printable, say, summary,
        transcript::{Purpose, Transcript},
    },
    run_args::RunArgs,
    status,
};

pub async fn run(harness: &Harness, args: &RunArgs) -> Outcome {
    let in_own_words = |error| args.in_own_words(error);
    let mut request = args.to_request(harness, Mode::Headless)?;
    if args.approvals.is_none()
        && args.request.is_none()
        && args.output == Output::Text
        && keyboard::is_attended()
        && can_ask(harness, &request).await
    {
        request.approvals = Approvals::Ask;
    }
    if args.dry_run {
        show_plan(&harness.dry_run(request).map_err(in_own_words)?, args.output)?;
        return Ok(status::COMPLETED);
    }
    let was_warned = warn_of_unread_input();
    let result = watch(harness, request, args.output).await.map_err(|failure| match failure {
        Failure::Library(error) => Failure::Library(in_own_words(error)),
        other => other,
    })?;
    let _ = was_warned || warn_of_unread_input();
    Ok(exit_status(result.finish_reason))
}

/// Beside a prompt, stdin is left alone, as a loop in a shell needs. Whoever piped something in expects otherwise.
fn warn_of_unread_input() -> bool {
    let is_waiting = !io::stdin().is_terminal() && rustix::io::ioctl_fionread(io::stdin()).is_ok_and(|bytes| bytes > 0);
    if is_waiting {
        say("note: what is on stdin is not part of the prompt; to send it, give no prompt or \"-\"");
    }
    is_waiting
}

pub fn exit_status(reason: Option<FinishReason>) -> u8 {
    match reason {
        Some(FinishReason::Completed) => status::COMPLETED,
        Some(FinishReason::BudgetExhausted) => status::BUDGET_EXHAUSTED,
        Some(FinishReason::Cancelled) => status::CANCELLED,
        _ => status::FAILED,
    }
}

/// Starts a run, shows it, and returns only when it has ended, whatever happens to the output.
pub async fn watch(harness: &Harness, request: Request, output: Output) -> Result<RunResult, Failure> {
    let signals = stop_signals()?;
    // The CLI has a session of its own, so it would work on with nobody to keep its limits.
    let mut suspended = signal(SignalKind::from_raw(rustix::process::Signal::TSTP.as_raw()))?;
    tokio::spawn(async move {
        while suspended.recv().await.is_some() {
            say("\nA run cannot be suspended. Ctrl-C cancels it.");
        }
    });
    let handle = harness.start(request).await?;
    let run = Run::clone(&handle);
    tokio::spawn(cancel_on_signal(run.clone(), signals));
    tokio::spawn(cancel_when_unread(run.clone()));
    let request = run.request()?;
    if request.conversation {
        say(format!(
            "conversation {0} is open: `terret send {0} TEXT` adds to it, and `terret close {0}` ends it",
            run.id().short()
        ));
    }
    let mut transcript = Transcript::new(Purpose::Live, run.id(), &run.summary()?.workdir);
    transcript.shows_text &= output == Output::Text;
    let shown = match output {
        Output::Events => copy_events(&run).await,
        _ => follow(&run, &request, &mut transcript, output).await,
    };
    drop(handle);
    run.finished().await?;
    let _ = transcript.end_line();
    let result = if output == Output::Json { run.state()? } else { run.summary()? };
    let printed = print_result(&result, &request, output, transcript.shows_text);
    say(summary::colour(&result).for_stderr().apply_to(summary::headline(&result)));
    let definition = harness.catalog().get(result.vendor.as_str()).ok();
    summary::advice(&result, &request, definition.as_deref()).into_iter().for_each(say);
    match shown.and(printed.map_err(Failure::from)) {
        Err(Failure::Output(error)) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        Err(Failure::Library(error)) if result.error.is_none() => Err(error.into()),
        _ => Ok(result),
    }
}

async fn copy_events(run: &Run) -> Result<(), Failure> {
    let mut events = run.events();
    while let Some(batch) = events.next_batch().await? {
        stdout().write_all(&batch.ndjson)?;
    }
    Ok(())
}

async fn follow(run: &Run, request: &Request, transcript: &mut Transcript, output: Output) -> Result<(), Failure> {
    let mut events = run.events();
    let mut keyboard = Keyboard::new(run.clone(), request);
    let mut ticks = tokio::time::interval(Duration::from_millis(100));
    ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Skip);
    loop {
        keyboard.prompt(transcript)?;
        tokio::select! {
            batch = events.next_batch() => {
                let Some(batch) = batch? else { return Ok(()) };
                for cue in transcript.show(&batch)? {
                    if let EventBody::TurnFinished { text: Some(text), .. } = &cue
                        && request.conversation && output == Output::Text && !transcript.shows_text
                    {
                        print_answer(text)?;
                    }
                    keyboard.notice(cue);
                }
            }
            line = keyboard.line() => keyboard.obey(line).await,
            _ = ticks.tick(), if transcript.spins() => transcript.spin()?,
        }
    }
}

fn print_result(result: &RunResult, request: &Request, output: Output, text_was_shown: bool) -> io::Result<()> {
    match (output, &result.structured_output) {
        (Output::Json, _) => print_json(result),
        (Output::Events, _) => Ok(()),
        _ if request.conversation => Ok(()),
        (_, Some(answer)) if request.schema.is_some() => print_answer(&answer.to_string()),
        // Whoever gave a schema will parse stdout, so nothing that fails it goes there.
        _ if request.schema.is_some() || text_was_shown => Ok(()),
        _ => print_answer(&result.final_text),
    }
}

/// The first signal stops the run in good order, and the second skips the waiting.
async fn cancel_on_signal(run: Run, mut signals: Vec<Signal>) {
    let mut was_signalled = false;
    loop {
        tokio::select! {
            () = any(&mut signals) => {
                was_signalled = true;
                let _ = run.cancel().await;
            }
            _ = run.finished(), if was_signalled => break,
        }
    }
    // The run is stored. If the main thread is still here, it is stuck on a reader that does not read.
    tokio::time::sleep(Duration::from_secs(2)).await;
    std::process::exit(status::CANCELLED.into());
}

/// A pipe reports an error once its reader has gone, even while nothing is written to it.
async fn cancel_when_unread(run: Run) {
    let (closed, has_closed) = tokio::sync::oneshot::channel();
    std::thread::spawn(move || {
        let pipe = stdout();
        let mut watched = [PollFd::new(&pipe, PollFlags::empty())];
        if !pipe.is_terminal()
            && retry_on_intr(|| poll(&mut watched, None)).is_ok()
            && watched[0].revents() != PollFlags::NVAL
        {
            let _ = closed.send(());
        }
    });
    if has_closed.await.is_ok() {
        let _ = run.cancel().await;
    }
}

async fn can_ask(harness: &Harness, request: &Request) -> bool {
    let earlier = match &request.resume {
        Some(name) => harness.find(name).await.and_then(|run| run.request()).ok(),
        None => None,
    };
    let vendor = &earlier.as_ref().unwrap_or(request).vendor;
    harness.catalog().get(vendor.as_str()).is_ok_and(|definition| definition.abilities().contains(&Capability::Ask))
}

pub fn show_plan(plan: &Plan, output: Output) -> io::Result<()> {
    if output != Output::Text {
        return print_json(plan);
    }
    let quote = |word: &String| match word.split_once('=') {
        Some((option, value)) if option.starts_with("--") => {
            format!("{option}={}", shlex::try_quote(value).unwrap_or_default())
        }
        _ => shlex::try_quote(word).unwrap_or_default().into_owned(),
    };
    let mut rows = vec![
        ("command", plan.argv.iter().map(quote).collect::<Vec<_>>().join(" ")),
        ("directory", plan.cwd.display().to_string()),
        ("sets", plan.env.join(" ")),
        ("removes", plan.unset.join(" ")),
    ];
    rows.extend(plan.files.iter().map(|file| ("file", file.display().to_string())));
    rows.extend(plan.notes.iter().map(|note| ("note", note.clone())));
    rows.iter()
        .filter(|(_, text)| !text.is_empty())
        .try_for_each(|(label, text)| print_line(format!("{label:<10} {}", printable(text))))
}

pub fn stop_signals() -> io::Result<Vec<Signal>> {
    let hangup = (!keyboard::ignores_hangup()).then(SignalKind::hangup);
    [SignalKind::interrupt(), SignalKind::terminate()].into_iter().chain(hangup).map(signal).collect()
}

pub async fn any(signals: &mut [Signal]) {
    futures_util::future::select_all(signals.iter_mut().map(|signal| Box::pin(signal.recv()))).await;
}
