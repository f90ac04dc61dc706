//! `terret mcp`.

use std::path::PathBuf;

use clap::Args;
use terret::{
    Harness,
    mcp::{Grant, Tools},
};
use tokio::signal::unix::{SignalKind, signal};

use crate::{
    failure::Failure,
    run_args::{AccessFlag, BudgetArgs, tool_list},
};

/// The most that the client may ask for.
#[derive(Args)]
pub struct McpArgs {
    /// Runs work in this directory or below it
    #[arg(short = 'C', value_name = "DIR", default_value = ".")]
    directory: PathBuf,
    /// The highest access level that a run may have
    #[arg(long, value_enum, default_value = "edit")]
    access: AccessFlag,
    /// Kinds of tool that a run may use unasked
    #[arg(long, value_name = "TOOL,...")]
    allow: Vec<String>,
    /// Rehearse every run with this script
    #[arg(long, value_name = "SCRIPT")]
    rehearse: Option<PathBuf>,
    #[command(flatten)]
    budget: BudgetArgs,
}

pub async fn serve(harness: Harness, args: McpArgs) -> Result<(), Failure> {
    let McpArgs { directory, access, allow, rehearse, budget } = args;
    let (access, allow, budget) = (access.into(), tool_list(&allow), budget.over(Default::default()));
    let grant = Grant { access, allow, directory: Some(directory), budget, rehearse, ..Grant::default() };
    grant.check()?;
    let tools = Tools::new(harness, grant);
    let (mut terminated, mut interrupted) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let outcome = tokio::select! {
        outcome = tools.clone().serve_stdio() => outcome,
        _ = terminated.recv() => Ok(()),
        _ = interrupted.recv() => Ok(()),
    };
    tools.close().await;
    Ok(outcome?)
}
