//! `terret demo`: a real CLI and its real tools mend a small project, under a scripted model.

use std::{
    fs,
    path::Path,
    process::{Command, Stdio},
};

use terret::{
    Config, Error, Harness, Refusal, Request, Timestamp,
    vendors::{Capability, Definition},
};

use super::{
    keyboard::is_attended,
    run::{any, exit_status, stop_signals, watch},
    serve::{ServeArgs, serve},
};
use crate::{
    args::Output,
    failure::{Failure, Outcome},
    render::say,
    status,
};

const TASK: &str = "Make the failing test pass.";
const FILES: [(&str, &str); 3] = [
    ("project/stats.py", include_str!("../../demo/stats.py")),
    ("project/test_stats.py", include_str!("../../demo/test_stats.py")),
    ("script.toml", include_str!("../../demo/script.toml")),
];

pub async fn demo(harness: &Harness, vendor: Option<String>) -> Outcome {
    let suits = |definition: &Definition| {
        [Capability::Rehearsal, Capability::Allow].iter().all(|needed| definition.abilities().contains(needed))
    };
    let is_ready = |name: &&str| {
        harness.catalog().get(name).is_ok_and(|definition| suits(&definition) && harness.program(&definition).is_some())
    };
    let names = harness.catalog().names();
    let vendor = vendor.unwrap_or_else(|| names.iter().copied().find(is_ready).unwrap_or(names[0]).to_owned());
    let definition = harness.catalog().get(&vendor)?;
    if !suits(&definition) {
        return Err(Refusal::new("vendor", format!("the demo cannot run on {vendor}"))
            .hint("try `terret demo claude`")
            .into());
    }
    let harness = match harness.program(&definition) {
        Some(_) => harness.clone(),
        None => with_fetched(harness, &vendor, &definition)?,
    };

    let directory = harness.home().join("demo").join(Timestamp::now().strftime("%Y%m%d-%H%M%S%.3f").to_string());
    let project = directory.join("project");
    let write_all = fs::create_dir_all(&project)
        .and_then(|()| FILES.iter().try_for_each(|(name, text)| fs::write(directory.join(name), text)));
    write_all.map_err(|error| Error::Io(format!("cannot write {}: {error}", directory.display())))?;
    let title = definition.title.as_deref().unwrap_or(&vendor);
    say(format!(
        "This is the real {title}, with its real tools. The model is scripted: no account is used and nothing is paid."
    ));
    say(format!("Project: {}\nTask: {TASK}\n", project.display()));

    let rehearse = Some(directory.join("script.toml"));
    let request = Request { rehearse, allow: vec!["shell".into()], ..Request::new(&vendor, &project, TASK) };
    let result = watch(&harness, request, Output::Text).await?;
    if !result.completed() {
        return Ok(exit_status(result.finish_reason));
    }
    // The script would claim success whatever happened.
    if !quietly(
        Command::new("python3").args(["-B", "-m", "unittest", "-q"]).current_dir(&project).stderr(Stdio::null()),
    ) {
        say(format!(
            "\nThe project's tests still fail. The demo needs python3; `terret logs {}` shows more.",
            result.run_id.short()
        ));
        return Ok(status::FAILED);
    }
    say(format!("\nThe project's tests now pass. Next:\n  terret show {}", result.run_id.short()));
    say(format!("  terret run {vendor} --allow shell \"your task\"    (your own account and repository)"));
    say("  terret serve    (the web interface, with this run in it)");
    if is_attended() && agrees("\nOpen this run in the web interface now? [Y/n] ").await {
        say("Ctrl-C stops it.");
        serve(harness, ServeArgs::on_free_port(), &format!("/runs/{}", result.run_id)).await?;
    }
    Ok(status::COMPLETED)
}

/// The run's handlers for Ctrl-C and the like outlast it, so those must count as a no.
async fn agrees(question: &str) -> bool {
    eprint!("{question}");
    let (sender, answer) = tokio::sync::oneshot::channel();
    std::thread::spawn(|| sender.send(std::io::stdin().lines().next()));
    let Ok(mut signals) = stop_signals() else { return false };
    tokio::select! {
        line = answer => matches!(line, Ok(Some(Ok(line))) if ["", "y", "yes"].contains(&&*line.trim().to_lowercase())),
        () = any(&mut signals) => false,
    }
}

/// A harness whose vendor is the pinned CLI, installed in Terret's own directory.
fn with_fetched(harness: &Harness, vendor: &str, definition: &Definition) -> Result<Harness, Failure> {
    let (Some(package), Some(command)) = (&definition.package, definition.argv.first()) else {
        return Err(Refusal::new("vendor", format!("{vendor} is not installed")).into());
    };
    let prefix = harness.home().join("clis").join(package.replace('/', "-"));
    let program = prefix.join("node_modules/.bin").join(command.to_string());
    if !program.exists() {
        say(format!("Fetching {package} from npm into {}", prefix.display()));
        fetch(package, &prefix)?;
    }
    let fetched = Definition { program: Some(program.to_string_lossy().into_owned()), ..definition.clone() };
    let config = Config { vendors: [(vendor.to_owned(), fetched)].into(), ..Config::default() };
    Ok(Harness::builder().home(harness.home()).config(config).open()?)
}

fn fetch(package: &str, prefix: &Path) -> Result<(), Error> {
    if quietly(
        Command::new("npm")
            .args(["install", "--no-audit", "--no-fund", "--loglevel=error", "--prefix"])
            .arg(prefix)
            .arg(package),
    ) {
        return Ok(());
    }
    let _ = fs::remove_dir_all(prefix);
    Err(Error::Io(format!("`npm install {package}` failed; the demo needs Node.js and npm, or an installed CLI")))
}

fn quietly(command: &mut Command) -> bool {
    command.stdin(Stdio::null()).stdout(Stdio::null()).status().is_ok_and(|status| status.success())
}
