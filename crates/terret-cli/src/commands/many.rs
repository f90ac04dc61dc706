//! `terret batch` and `terret compare`.

use std::{
    io::{self, IsTerminal, Write},
    num::NonZeroU32,
    path::{Path, PathBuf},
    time::Duration,
};

use clap::Args;
use indicatif::{ProgressBar, ProgressStyle};
use serde_json::{Value, json};
use terret::{
    BatchHandle, BatchState, Budget, Builder, Comparison, Error, Harness, Refusal, Request, Run, RunResult, document,
    files, limits,
};

use super::run::{exit_status, stop_signals};
use crate::{
    args::Output,
    failure::{Failure, Outcome},
    render::{cost, count, duration, one_line, print_json, print_line, print_table, printable, say, summary},
    run_args::{RunFlags, micro_dollars, read_stdin, seconds},
    status,
};

/// Flags of `run` that make no sense for many runs.
fn hide_single(flag: clap::Arg) -> clap::Arg {
    let is_hidden = flag.is_hide_set() || ["resume", "conversation", "dry_run"].contains(&flag.get_id().as_str());
    flag.hide(is_hidden)
}

#[derive(Args)]
#[command(mut_args = hide_single)]
pub struct BatchArgs {
    /// One request a line, as JSON, or "-" for stdin; the flags give the defaults
    file: PathBuf,
    /// Tasks at once [default: 4, or the configuration's max_concurrent_runs if that is less]
    #[arg(short, long, value_name = "N")]
    jobs: Option<NonZeroU32>,
    /// The vendor of a line that names none
    #[arg(long)]
    vendor: Option<String>,
    /// Run every task, even those that an earlier start of this file finished
    #[arg(long)]
    fresh: bool,
    /// Stop the whole batch after this long
    #[arg(long, value_name = "TIME", value_parser = seconds, help_heading = "Budget")]
    total_time: Option<u64>,
    /// Stop the whole batch at this many tokens
    #[arg(long, value_name = "N", help_heading = "Budget")]
    total_tokens: Option<u64>,
    /// Stop the whole batch at this many US dollars
    #[arg(long, value_name = "USD", value_parser = micro_dollars, help_heading = "Budget")]
    total_cost: Option<u64>,
    #[command(flatten)]
    flags: RunFlags,
}

#[derive(Args)]
#[command(mut_args = hide_single)]
pub struct CompareArgs {
    /// Who takes part, as VENDOR or VENDOR/MODEL, with commas between
    contenders: String,
    /// The task; with none, or "-", stdin is read
    prompt: Option<String>,
    /// Tries for each
    #[arg(long, value_name = "N", default_value = "1")]
    repeat: NonZeroU32,
    /// Runs at once [default: 16, or the configuration's max_concurrent_runs]
    #[arg(short, long, value_name = "N")]
    jobs: Option<NonZeroU32>,
    #[command(flatten)]
    flags: RunFlags,
}

/// `--jobs` wins over the configuration.
fn open(builder: Builder, jobs: Option<NonZeroU32>) -> terret::Result<Harness> {
    jobs.into_iter().fold(builder, Builder::max_concurrent_runs).open()
}

pub async fn batch(builder: Builder, args: BatchArgs) -> Outcome {
    let harness = open(builder, args.jobs)?;
    let mut defaults = args.flags.for_many()?;
    defaults.vendor = args.vendor.as_deref().map_or(defaults.vendor, Into::into);
    // The same line in another directory is another task.
    defaults.workdir = std::path::absolute(&defaults.workdir).unwrap_or(defaults.workdir);
    let is_stdin = args.file == Path::new("-");
    let from_stdin =
        || files::read_limited(io::stdin(), limits::DOCUMENT_BYTES).map_err(|refusal| refusal.within("stdin"));
    let text = if is_stdin { from_stdin()? } else { files::read(&args.file)? };
    let (lines, base) = (task_lines(&args.file, &text)?, json!(defaults));
    let tasks = || lines.iter().map(|line| read_task(&args.file, *line, &base, &defaults.workdir));
    let name = args.file.canonicalize().ok().filter(|_| !is_stdin).map(|path| path.to_string_lossy().into_owned());
    if let Some(name) = name.as_ref().filter(|_| args.fresh) {
        harness.forget_batch(name, tasks()).await?;
    }
    let budget = Budget {
        wall_clock: args.total_time,
        max_tokens: args.total_tokens,
        max_money_micro_usd: args.total_cost,
        max_turns: None,
    };
    let started = harness.batch_of(tasks(), name, args.jobs.map(NonZeroU32::get), budget).await;
    let lines: Vec<usize> = lines.into_iter().map(|(number, _)| number).collect();
    drop(text);
    let handle =
        started.map_err(|error| in_task(error, |index| format!("{}: line {}", args.file.display(), lines[index])))?;
    let (state, is_paid) = follow(&handle, |index, run| {
        let mut result = json!(run.state()?);
        result["line"] = json!(lines[index]);
        Ok(print_line(result)?)
    })
    .await?;
    let unrun = state.runs.len() as u64 - state.completed - state.failed;
    say(format!(
        "{} completed, {} failed{}, {unrun} not run · {}",
        state.completed,
        state.failed,
        if state.cancelled || state.stopped.is_some() { " or cancelled" } else { "" },
        spent(&state, is_paid)
    ));
    state.stopped.iter().for_each(|cause| say(format!("stopped: {}", printable(&cause.message))));
    if (state.stopped.is_some() || state.cancelled) && !is_stdin {
        say("The same command, without --fresh, goes on where this one stopped.");
        if state.stopped.is_some() && args.total_tokens.or(args.total_cost).is_some() {
            say("What it has spent still counts then, so raise a total of tokens or cost that was reached.");
        }
    }
    Ok(status_of(&state, state.completed == state.runs.len() as u64))
}

/// Those that are not blank, each with its number.
fn task_lines<'a>(file: &Path, text: &'a str) -> Result<Vec<(usize, &'a str)>, Refusal> {
    let lines = (1..).zip(document::without_bom(text).lines()).filter(|(_, line)| !line.trim().is_empty());
    let lines: Vec<_> = lines.take(limits::BATCH_TASKS as usize + 1).collect();
    if lines.len() as u64 > limits::BATCH_TASKS {
        return Err(Refusal::new(
            file.display().to_string(),
            format!("it has more than {} tasks", limits::BATCH_TASKS),
        ));
    }
    Ok(lines)
}

/// A line's own fields win over the defaults, table by table.
fn read_task(file: &Path, (number, line): (usize, &str), defaults: &Value, workdir: &Path) -> Result<Request, Refusal> {
    let in_line = |mut refusal: Refusal| {
        refusal.message = refusal.message.replace(" at line 1 column", " at column");
        refusal.within(format!("{}: line {number}", file.display()))
    };
    let mut merged = defaults.clone();
    document::overlay(&mut merged, Value::Object(document::from_json(line).map_err(in_line)?));
    let task: Request = document::from_value(merged).map_err(in_line)?;
    Ok(Request { workdir: workdir.join(&task.workdir).components().collect(), ..task })
}

pub async fn compare(builder: Builder, args: CompareArgs) -> Outcome {
    let harness = open(builder, args.jobs)?;
    let mut request = args.flags.for_many()?;
    match args.prompt {
        Some(prompt) if prompt != "-" => request.prompt = prompt,
        None if !request.prompt.is_empty() => {}
        _ => request.prompt = read_stdin("prompt")?,
    }
    let contenders: Vec<String> = args.contenders.split(',').map(str::to_owned).collect();
    let (repeat, concurrency) = (args.repeat.get(), args.jobs.map(NonZeroU32::get));
    let started = harness
        .compare(Comparison { contenders: contenders.clone(), request, repeat: Some(repeat), concurrency })
        .await;
    let handle = started.map_err(|error| in_task(error, |index| contenders[index / repeat as usize].clone()))?;
    let mut results = std::collections::BTreeMap::new();
    let (state, _) = follow(&handle, |index, run| {
        results.insert(index, if args.flags.output == Output::Text { run.summary()? } else { run.state()? });
        Ok(())
    })
    .await?;
    let results: Vec<RunResult> = results.into_values().collect();
    if args.flags.output == Output::Text {
        let heading =
            ["CONTENDER", "PASSED", "TIME", "TOKENS", "COST", "LINES", "TO APPLY IT"].map(String::from).to_vec();
        print_table(&std::iter::once(heading).chain(results.iter().map(row)).collect::<Vec<_>>())?;
        say("`terret diff RUN` shows a patch, and `terret logs RUN` how it came about.");
    } else {
        print_json(&results)?;
    }
    state.stopped.iter().for_each(|cause| say(format!("stopped: {}", printable(&cause.message))));
    Ok(status_of(&state, state.completed > 0))
}

fn row(result: &RunResult) -> Vec<String> {
    let passed = match (&result.verification, &result.error) {
        (Some(verification), _) if result.completed() && verification.attempts > 1 => {
            format!("yes, on try {}", verification.attempts)
        }
        (Some(_), _) if result.completed() => "yes".into(),
        (_, Some(error)) => format!("no ({})", terret::wire_name(error.kind)),
        _ if result.completed() => "not verified".into(),
        _ => summary::state(result),
    };
    let (changes, run) = (result.changes.clone().unwrap_or_default(), result.run_id.short());
    vec![
        one_line(result.metadata.get("contender").and_then(Value::as_str).unwrap_or_default(), 40),
        summary::colour(result).apply_to(passed).to_string(),
        duration(summary::elapsed(result)),
        count(result.usage.total_tokens()),
        summary::paid(result),
        format!("+{} -{}", changes.lines_added, changes.lines_removed),
        if changes.files.is_empty() { format!("(run {run} changed nothing)") } else { format!("terret apply {run}") },
    ]
}

/// Shows progress and hands over each run as it ends. A signal or a failure of `each` cancels the rest.
/// Also returns whether any run had a real model.
async fn follow(
    handle: &BatchHandle,
    mut each: impl FnMut(usize, Run) -> Result<(), Failure>,
) -> Result<(BatchState, bool), Failure> {
    let style = ProgressStyle::with_template("{bar:30} {pos}/{len} · {elapsed} · {wide_msg}")
        .unwrap_or_else(|_| ProgressStyle::default_bar());
    let bar = ProgressBar::new(handle.inspect(|state| state.runs.len() as u64)).with_style(style);
    let (mut signals, mut ticks, mut failure) =
        (stop_signals()?, tokio::time::interval(Duration::from_millis(200)), None);
    let mut is_paid = false;
    loop {
        tokio::select! {
            ended = handle.next() => {
                let Some((index, run)) = ended? else { break };
                is_paid = is_paid || !run.summary()?.rehearsed;
                let shown = if io::stdout().is_terminal() { bar.suspend(|| each(index, run)) } else { each(index, run) };
                if let Err(error) = shown.and_then(|()| Ok(io::stdout().flush()?)) {
                    failure.get_or_insert(error);
                    handle.cancel();
                }
                bar.inc(1);
            }
            () = super::run::any(&mut signals) => handle.cancel(),
            _ = ticks.tick(), if !bar.is_hidden() => bar.set_message(handle.inspect(|state| format!("{} failed · {}", state.failed, spent(state, is_paid)))),
        }
    }
    bar.finish_and_clear();
    let state = handle.finished().await;
    match failure {
        Some(Failure::Output(error)) if error.kind() == io::ErrorKind::BrokenPipe => Ok((state, is_paid)),
        Some(failure) => Err(failure),
        None => Ok((state, is_paid)),
    }
}

fn spent(state: &BatchState, is_paid: bool) -> String {
    format!(
        "{} tokens{}",
        count(state.usage.total_tokens()),
        cost(&state.usage).filter(|_| is_paid).map(|cost| format!(" · {cost}")).unwrap_or_default()
    )
}

fn status_of(state: &BatchState, succeeded: bool) -> u8 {
    match &state.stopped {
        _ if state.cancelled => status::CANCELLED,
        _ if succeeded => status::COMPLETED,
        Some(cause) => exit_status(Some(cause.kind.finish_reason())),
        None => status::FAILED,
    }
}

/// Says in the user's terms which task a refusal is about.
fn in_task(error: Error, name: impl Fn(usize) -> String) -> Error {
    let Error::Refused(refusal) = error else { return error };
    match refusal
        .field
        .strip_prefix("tasks[")
        .and_then(|rest| rest.split_once("]."))
        .and_then(|(index, field)| Some((index.parse().ok()?, field)))
    {
        Some((index, field)) => Refusal { field: field.to_owned(), ..refusal.clone() }.within(name(index)),
        None => refusal,
    }
    .into()
}
