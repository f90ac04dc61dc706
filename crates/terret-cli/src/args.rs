//! The command line.

use std::{path::PathBuf, time::Duration};

use clap::{Args, Parser, Subcommand, ValueEnum};

use crate::run_args::RunArgs;

const EXIT_STATUS: &str =
    "Exit status: 0 completed, 1 failed, 2 refused before it started, 3 budget exhausted, 130 cancelled.";

/// Run any coding-agent CLI behind one request, one event stream and one result.
#[derive(Parser)]
#[command(name = "terret", version, after_help = EXIT_STATUS, max_term_width = 110)]
pub struct Cli {
    /// The configuration file [default: $TERRET_CONFIG, or terret/config.toml in the config directory]
    #[arg(long, global = true, value_name = "FILE", display_order = 900)]
    pub config: Option<PathBuf>,
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Run an agent on a task
    #[command(after_help = EXIT_STATUS)]
    Run(Box<RunArgs>),
    /// List runs, newest first
    Runs(RunsArgs),
    /// Show a run's result
    Show {
        #[command(flatten)]
        run: RunName,
        #[command(flatten)]
        format: Listing,
    },
    /// Show a run's events
    Logs {
        #[command(flatten)]
        run: RunName,
        /// Go on until the run ends
        #[arg(short, long)]
        follow: bool,
        /// Start after the event with this number
        #[arg(long, value_name = "SEQ", default_value_t = 0)]
        after: u64,
        #[arg(short, long, value_enum, default_value_t)]
        output: Output,
    },
    /// Stop a run, and wait until it has ended
    Cancel(RunName),
    /// Allow a tool call that a run is asking about
    Approve {
        #[command(flatten)]
        question: QuestionName,
        /// Also allow later calls of this tool in this run
        #[arg(long)]
        for_run: bool,
    },
    /// Deny a tool call that a run is asking about
    Deny {
        #[command(flatten)]
        question: QuestionName,
        /// Why; the model is told where the vendor can carry it
        #[arg(long)]
        reason: Option<String>,
    },
    /// Send a live run a further message, and print the reply
    Send {
        #[command(flatten)]
        run: RunName,
        /// The message, or "-" to read stdin
        #[arg(allow_hyphen_values = true)]
        text: String,
        /// Queue the message and return at once
        #[arg(long)]
        no_wait: bool,
        #[command(flatten)]
        format: Listing,
    },
    /// End a run's current turn; a conversation stays open
    Interrupt(RunName),
    /// End a conversation once its messages have been answered
    Close(RunName),
    /// Use a vendor's own terminal interface, in a session that outlives the terminal
    #[command(subcommand)]
    Session(crate::commands::session::Command),
    /// Show the patch of a run that worked in a worktree
    Diff(RunName),
    /// Bring that patch into your own files, all or nothing
    Apply(RunName),
    /// Run a file of tasks, several at once
    Batch(Box<crate::commands::many::BatchArgs>),
    /// Give one task to several agents, each in a worktree of its own
    Compare(Box<crate::commands::many::CompareArgs>),
    /// Remove old runs
    Prune(PruneArgs),
    /// List the vendors: whether each is installed, and what it can enforce
    Vendors(Listing),
    /// Check the configuration
    Check {
        /// The file to check, in place of the usual one
        file: Option<PathBuf>,
    },
    /// Print vendor entries for a layover.toml or an mlua-swarm blueprint
    Import { file: PathBuf },
    /// Write a profile into a repository, as the vendor's own files
    Project(ProjectArgs),
    /// Make the image in which a vendor's CLI runs under Docker or Kubernetes
    #[command(subcommand)]
    Image(crate::commands::image::Command),
    /// Serve MCP on stdio, so that an agent can hand tasks to others
    Mcp(crate::commands::mcp::McpArgs),
    /// Offer runs and terminal sessions over HTTP
    Serve(crate::commands::serve::ServeArgs),
    /// Print a JSON Schema
    Schema { of: Shape },
    /// Watch a real CLI mend a small project under a scripted model; needs no account
    Demo {
        /// The CLI to use [default: one that is installed, or else Claude Code, fetched from npm]
        vendor: Option<String>,
    },
    /// Print shell completions
    Completions { shell: clap_complete::Shell },
}

#[derive(Args)]
pub struct RunName {
    /// A run's id, or any unique start of its random part
    pub run: String,
}

#[derive(Args)]
pub struct QuestionName {
    #[command(flatten)]
    pub run: RunName,
    /// Which question, if several are open
    pub approval: Option<String>,
}

#[derive(Args)]
pub struct RunsArgs {
    /// How many to list
    #[arg(short = 'n', long, default_value_t = 20)]
    pub limit: u32,
    /// Only runs older than this one
    #[arg(long, value_name = "RUN")]
    pub before: Option<String>,
    /// Only this vendor's runs
    #[arg(long)]
    pub vendor: Option<String>,
    /// Only runs with this status or finish reason
    #[arg(long, value_parser = terret::RunFilter::STATES)]
    pub status: Option<String>,
    #[command(flatten)]
    pub format: Listing,
}

#[derive(Args)]
pub struct PruneArgs {
    /// Remove finished runs that began at least this long ago
    #[arg(long, value_name = "AGE", default_value = "30d", value_parser = humantime::parse_duration)]
    pub older_than: Duration,
    /// Remove all finished runs
    #[arg(long, conflicts_with = "older_than")]
    pub all: bool,
    /// Also remove work that was never applied
    #[arg(long)]
    pub unapplied: bool,
    /// Remove only the worktrees, and keep the runs and their patches
    #[arg(long)]
    pub worktrees: bool,
    /// Only say what would be removed
    #[arg(long)]
    pub dry_run: bool,
    #[command(flatten)]
    pub format: Listing,
}

#[derive(Args)]
pub struct ProjectArgs {
    pub vendor: String,
    /// The profile, in TOML or JSON
    #[arg(long, value_name = "FILE")]
    pub profile: PathBuf,
    /// The repository
    #[arg(short = 'C', value_name = "DIR", default_value = ".")]
    pub directory: PathBuf,
    /// Only say what would change
    #[arg(long)]
    pub dry_run: bool,
    #[command(flatten)]
    pub format: Listing,
}

#[derive(Args, Clone, Copy)]
pub struct Listing {
    #[arg(short, long, value_enum, default_value_t)]
    output: Format,
}

impl Listing {
    pub fn is_json(self) -> bool {
        self.output == Format::Json
    }
}

#[derive(Clone, Copy, Default, PartialEq, ValueEnum)]
enum Format {
    #[default]
    Text,
    Json,
}

#[derive(Clone, Copy, Default, PartialEq, ValueEnum)]
pub enum Output {
    #[default]
    Text,
    Json,
    Events,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Shape {
    Config,
    Profile,
    Request,
    Event,
    Result,
}
