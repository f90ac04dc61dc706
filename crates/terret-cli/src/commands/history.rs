//! The commands that read or trim the store.

use std::io::{Write, stdout};

use terret::{Harness, Pruning, RunFilter, RunResult, Timestamp};

use crate::{
    args::{Listing, Output, PruneArgs, RunsArgs},
    failure::Failure,
    render::{
        cost, count, duration, one_line, plural, print_json, print_line, print_table, printable, say, subject, summary,
        transcript::{Purpose, Transcript},
    },
};

pub async fn runs(harness: &Harness, args: RunsArgs) -> Result<(), Failure> {
    let RunsArgs { limit, before, vendor, status, format } = args;
    let results = harness.runs(&RunFilter { limit, before, vendor, state: status, ..RunFilter::default() }).await?;
    if format.is_json() {
        // They are not loaded for a listing, and an empty value would say that there are none.
        let brief = |result: &RunResult| {
            let mut brief = serde_json::json!(result);
            brief
                .as_object_mut()
                .into_iter()
                .for_each(|fields| fields.retain(|key, _| key != "tool_calls" && key != "final_text"));
            brief
        };
        return Ok(print_json(&results.iter().map(brief).collect::<Vec<_>>())?);
    }
    if results.is_empty() {
        say("No runs match. `terret demo` makes one without an account.");
        return Ok(());
    }
    let row = |result: &RunResult| {
        vec![
            result.run_id.short().to_owned(),
            summary::colour(result).apply_to(summary::state(result)).to_string(),
            one_line(result.vendor.as_str(), 24),
            age(result.started_at),
            duration(summary::elapsed(result)),
            count(result.usage.total_tokens()),
            summary::paid(result),
            one_line(&result.title, 50),
        ]
    };
    let heading = ["RUN", "STATUS", "VENDOR", "STARTED", "TIME", "TOKENS", "COST", "PROMPT"].map(String::from).to_vec();
    Ok(print_table(&std::iter::once(heading).chain(results.iter().map(row)).collect::<Vec<_>>())?)
}

pub fn age(time: Timestamp) -> String {
    match Timestamp::now().duration_since(time).as_secs().max(0) {
        seconds @ 0..60 => format!("{seconds}s ago"),
        seconds @ 60..3600 => format!("{}m ago", seconds / 60),
        seconds @ 3600..86_400 => format!("{}h ago", seconds / 3600),
        seconds => format!("{}d ago", seconds / 86_400),
    }
}

pub async fn show(harness: &Harness, name: &str, format: Listing) -> Result<(), Failure> {
    let run = harness.find(name).await?;
    let result = run.state()?;
    if format.is_json() {
        return Ok(print_json(&result)?);
    }
    let usage = &result.usage;
    let tokens = format!(
        "{} input, {} output, {} cache read, {} cache write",
        usage.input_tokens, usage.output_tokens, usage.cache_read_tokens, usage.cache_write_tokens
    );
    let mut rows = vec![
        ("run", Some(result.run_id.to_string())),
        ("status", Some(summary::state(&result))),
        ("vendor", Some(format!("{} {}", result.vendor, result.vendor_version.as_deref().unwrap_or_default()))),
        ("model", result.model.clone()),
        ("session", result.vendor_session_id.clone()),
        ("directory", Some(result.workdir.display().to_string())),
        ("prompt", Some(result.title.clone())),
        ("started", Some(format!("{:.0} ({})", result.started_at, age(result.started_at)))),
        ("time", Some(duration(summary::elapsed(&result)))),
        ("tokens", Some(tokens)),
        (
            "cost",
            Some(if result.rehearsed {
                "none: the model was scripted".into()
            } else {
                cost(usage).unwrap_or("unknown".into())
            }),
        ),
        ("paid by", result.paid_by.clone().filter(|_| !result.rehearsed)),
    ];
    for call in &result.tool_calls {
        let outcome = call.error.as_ref().map(|error| format!(" [{}]", one_line(error, 60))).unwrap_or_default();
        rows.push(("tool", Some(format!("{} {}{outcome}", call.name, one_line(&subject(&call.input), 100)))));
    }
    rows.extend(
        result
            .pending_approvals
            .iter()
            .map(|id| ("waiting", Some(format!("terret approve {} {id}", run.id().short())))),
    );
    for (label, text) in rows.into_iter().filter_map(|(label, text)| Some((label, text?))) {
        print_line(format!("{label:<10} {}", one_line(&text, 4000)))?;
    }
    let definition = harness.catalog().get(result.vendor.as_str()).ok();
    summary::advice(&result, &run.request()?, definition.as_deref()).into_iter().try_for_each(print_line)?;
    let answer = result.structured_output.as_ref().map_or(result.final_text, |answer| answer.to_string());
    if !answer.is_empty() {
        print_line(format!("\n{}", printable(answer.trim_end())))?;
    }
    Ok(())
}

pub async fn logs(harness: &Harness, name: &str, follow: bool, after: u64, output: Output) -> Result<(), Failure> {
    let run = harness.find(name).await?;
    let mut events = if follow { run.events_after(after) } else { run.events_after(after).so_far() };
    let mut transcript = match output {
        Output::Text => Some(Transcript::new(Purpose::Log, run.id(), &run.summary()?.workdir)),
        _ => None,
    };
    let mut opening = "[\n";
    while let Some(batch) = events.next_batch().await? {
        match &mut transcript {
            Some(transcript) => drop(transcript.show(&batch)?),
            None if output == Output::Events => stdout().write_all(&batch.ndjson)?,
            None => {
                let items = batch.lines().flat_map(|line| [std::mem::replace(&mut opening, ",\n").as_bytes(), line]);
                stdout().write_all(&items.collect::<Vec<_>>().concat())?;
            }
        }
    }
    if let Some(transcript) = &mut transcript {
        transcript.end_line()?;
        let result = run.summary()?;
        print_line(summary::colour(&result).apply_to(summary::headline(&result)))?;
        result.error.iter().try_for_each(|error| print_line(printable(&error.message)))?;
    } else if output == Output::Json {
        print_line(if opening == ",\n" { "\n]" } else { "[]" })?;
    }
    Ok(())
}

pub async fn prune(harness: &Harness, args: &PruneArgs) -> Result<(), Failure> {
    let PruneArgs { unapplied, worktrees, dry_run, .. } = *args;
    let older_than = if args.all { 0 } else { args.older_than.as_secs() };
    let pruned = harness.prune(Pruning { older_than, unapplied, worktrees_only: worktrees, dry_run }).await?;
    if args.format.is_json() {
        return Ok(print_json(&pruned)?);
    }
    pruned.runs.iter().try_for_each(print_line)?;
    let (verb, what) =
        (if dry_run { "Would remove" } else { "Removed" }, if worktrees { "the worktrees of " } else { "" });
    let scope = if args.all { "" } else { " (--older-than or --all takes newer ones)" };
    say(format!("{verb} {what}{}{scope}.", plural(pruned.runs.len(), "finished run")));
    if !pruned.kept.is_empty() {
        let kept: Vec<&str> = pruned.kept.iter().map(terret::RunId::short).collect();
        say(format!("Kept, because their work was never applied (--unapplied removes them): {}", kept.join(" ")));
    }
    Ok(())
}
