//! One function for each command.

mod demo;
mod history;
pub mod image;
mod keyboard;
pub mod many;
pub mod mcp;
mod patch;
mod run;
pub mod serve;
pub mod session;
mod setup;
mod steer;

use clap::CommandFactory;
use terret::{Answer, Config, Decision, Harness};

use crate::{
    args::{Cli, Command},
    failure::Outcome,
    status,
};

pub async fn dispatch(Cli { config, command }: Cli) -> Outcome {
    let builder = || config.iter().fold(Harness::builder(), |builder, path| builder.config_file(path));
    // A slip in the configuration must not keep anyone from seeing or stopping a run.
    let store = || builder().open().or_else(|_| Harness::builder().config(Config::default()).open());
    match command {
        Command::Run(args) => return run::run(&builder().open()?, &args).await,
        Command::Demo { vendor } => return demo::demo(&builder().open()?, vendor).await,
        Command::Send { run, text, no_wait, format } => {
            return steer::send(&store()?, &run.run, text, no_wait, format).await;
        }
        Command::Session(command @ session::Command::Start { .. }) => {
            return session::dispatch(&builder().open()?, command).await;
        }
        Command::Session(command) => return session::dispatch(&store()?, command).await,
        Command::Batch(args) => return many::batch(builder(), *args).await,
        Command::Compare(args) => return many::compare(builder(), *args).await,
        Command::Diff(name) => patch::diff(&store()?, &name.run).await?,
        Command::Apply(name) => patch::apply(&store()?, &name.run).await?,
        Command::Runs(args) => history::runs(&store()?, args).await?,
        Command::Show { run, format } => history::show(&store()?, &run.run, format).await?,
        Command::Logs { run, follow, after, output } => {
            history::logs(&store()?, &run.run, follow, after, output).await?
        }
        Command::Prune(args) => history::prune(&store()?, &args).await?,
        Command::Cancel(name) => steer::cancel(&store()?, &name.run).await?,
        Command::Close(name) => steer::close(&store()?, &name.run).await?,
        Command::Interrupt(name) => store()?.find(&name.run).await?.interrupt().await?,
        Command::Approve { question, for_run } => {
            let answer = if for_run { Answer::allow_for_run() } else { Answer::allow() };
            steer::answer(&store()?, question, answer).await?;
        }
        Command::Deny { question, reason } => {
            steer::answer(&store()?, question, Answer { decision: Decision::Deny, reason }).await?
        }
        Command::Vendors(format) => setup::vendors(&builder().open()?, format).await?,
        Command::Check { file } => {
            setup::check(&file.into_iter().fold(builder(), terret::Builder::config_file).open()?)?
        }
        Command::Mcp(args) => mcp::serve(builder().open()?, args).await?,
        Command::Image(command) => image::dispatch(&builder().open()?, command).await?,
        Command::Import { file } => setup::import(&file)?,
        Command::Project(args) => setup::project(&builder().open()?, &args)?,
        Command::Serve(args) => serve::serve(builder().open()?, args, "/").await?,
        Command::Schema { of } => setup::schema(of)?,
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "terret", &mut script);
            std::io::Write::write_all(&mut std::io::stdout(), &script)?;
        }
    }
    Ok(status::COMPLETED)
}
