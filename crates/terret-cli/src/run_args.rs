//! The flags of `terret run`, and the request that they make.

use std::{
    io::{IsTerminal, stdin},
    path::PathBuf,
};

use clap::{Args, ValueEnum};
use terret::{Access, Approvals, Budget, Error, Harness, Mode, Refusal, Request, files, limits};

use crate::{args::Output, isolation_args::IsolationArgs, render::say};

#[derive(Args, Default)]
pub struct RunArgs {
    /// Which CLI to run; `terret vendors` lists them
    #[arg(required_unless_present_any = ["request", "resume"])]
    pub vendor: Option<String>,
    /// The task; with none, or "-", stdin is read
    pub prompt: Option<String>,
    #[command(flatten)]
    pub flags: RunFlags,
}

/// All that describes a run, but its vendor and prompt.
#[derive(Args, Default)]
pub struct RunFlags {
    /// The directory to work in [default: .]
    #[arg(short = 'C', value_name = "DIR")]
    pub directory: Option<PathBuf>,
    /// The model, in the vendor's words
    #[arg(short, long)]
    pub model: Option<String>,
    /// How hard the model thinks, in the vendor's words
    #[arg(long)]
    pub effort: Option<String>,
    /// Instructions to add to the vendor's own
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    pub system: Option<String>,
    /// Set a variable for the CLI, or pass one on by name
    #[arg(long, value_name = "NAME[=VALUE]")]
    pub env: Vec<String>,
    /// A request in TOML or JSON, which flags override
    #[arg(long, value_name = "FILE")]
    pub request: Option<PathBuf>,
    /// Persona, skills, tool policy and MCP servers, in TOML or JSON
    #[arg(long, value_name = "FILE")]
    pub profile: Option<PathBuf>,
    /// A JSON Schema that the answer must satisfy
    #[arg(long, value_name = "FILE")]
    pub schema: Option<PathBuf>,
    /// Continue the conversation of an earlier run
    #[arg(long, value_name = "RUN")]
    pub resume: Option<String>,
    /// Stay open for further messages, typed here or given with `terret send`
    #[arg(long)]
    pub conversation: bool,
    /// Let the agent start other agents, within its own access and budget
    #[arg(long)]
    pub delegate: bool,
    /// Run the real CLI against this scripted model, at no cost
    #[arg(long, value_name = "SCRIPT")]
    pub rehearse: Option<PathBuf>,
    /// Show what would be started, and start nothing
    #[arg(long)]
    pub dry_run: bool,
    /// The final text, the result as JSON, or one event a line
    #[arg(short, long, value_enum, default_value_t)]
    pub output: Output,

    /// What the agent may do [default: edit]
    #[arg(long, value_enum, help_heading = "Permissions")]
    pub access: Option<AccessFlag>,
    /// Tools that run unasked: read, edit, shell, search, web, mcp, agent, or the vendor's own names
    #[arg(long, value_name = "TOOL,...", help_heading = "Permissions")]
    pub allow: Vec<String>,
    /// Like --allow, and every other tool is removed
    #[arg(long, value_name = "TOOL,...", help_heading = "Permissions")]
    pub allowed_tools: Vec<String>,
    /// Load the repository's own hooks, MCP servers and permission rules
    #[arg(long, help_heading = "Permissions")]
    pub trust: bool,
    /// What happens to a tool that needs approval [default: ask on a terminal, otherwise deny]
    #[arg(long, value_enum, help_heading = "Permissions")]
    pub approvals: Option<ApprovalsFlag>,
    /// Deny a question that is unanswered after this long [default: 10m]
    #[arg(long, value_name = "TIME", value_parser = seconds, help_heading = "Permissions")]
    pub approval_timeout: Option<u64>,
    /// Fail the run if any tool was denied
    #[arg(long, help_heading = "Permissions")]
    pub fail_on_denied: bool,

    #[command(flatten)]
    pub budget: BudgetArgs,
    /// Stop when the CLI is silent for this long [default: 30m]
    #[arg(long, value_name = "TIME", value_parser = seconds, help_heading = "Budget")]
    pub idle_timeout: Option<u64>,

    /// Work in a private copy of the repository, and keep the changes as a patch
    #[arg(long, help_heading = "Worktree and verification")]
    pub worktree: bool,
    /// A shell command that prepares the worktree first
    #[arg(long, value_name = "COMMAND", help_heading = "Worktree and verification")]
    pub setup: Option<String>,
    /// A shell command that must succeed after the agent has finished
    #[arg(long, value_name = "COMMAND", help_heading = "Worktree and verification")]
    pub verify: Option<String>,
    /// Tries at passing --verify, whose output goes back to the agent [default: 1]
    #[arg(long, value_name = "N", help_heading = "Worktree and verification")]
    pub max_attempts: Option<u32>,

    #[command(flatten)]
    pub isolation: IsolationArgs,

    /// Further arguments for the CLI itself
    #[arg(last = true, value_name = "VENDOR_ARGS")]
    pub vendor_args: Vec<String>,
}

#[derive(Args, Default)]
pub struct BudgetArgs {
    /// Stop after this long, such as 10m
    #[arg(long, value_name = "TIME", value_parser = seconds, help_heading = "Budget")]
    pub timeout: Option<u64>,
    /// Stop past this many tokens, cached ones included
    #[arg(long, value_name = "N", help_heading = "Budget")]
    pub max_tokens: Option<u64>,
    /// Stop past this many US dollars
    #[arg(long, value_name = "USD", value_parser = micro_dollars, help_heading = "Budget")]
    pub max_cost: Option<u64>,
    /// Stop past this many replies of the model
    #[arg(long, value_name = "N", help_heading = "Budget")]
    pub max_turns: Option<u64>,
}

impl BudgetArgs {
    /// The flags, and for the rest `base`.
    pub fn over(&self, base: Budget) -> Budget {
        Budget {
            wall_clock: self.timeout.or(base.wall_clock),
            max_tokens: self.max_tokens.or(base.max_tokens),
            max_money_micro_usd: self.max_cost.or(base.max_money_micro_usd),
            max_turns: self.max_turns.or(base.max_turns),
        }
    }
}

impl From<AccessFlag> for Access {
    fn from(flag: AccessFlag) -> Self {
        match flag {
            AccessFlag::ReadOnly => Self::ReadOnly,
            AccessFlag::Edit => Self::Edit,
            AccessFlag::Full => Self::Full,
        }
    }
}

#[derive(Clone, Copy, ValueEnum)]
pub enum AccessFlag {
    #[value(alias = "read_only")]
    ReadOnly,
    Edit,
    Full,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum ApprovalsFlag {
    Ask,
    Deny,
}

impl std::ops::Deref for RunArgs {
    type Target = RunFlags;

    fn deref(&self) -> &RunFlags {
        &self.flags
    }
}

impl RunArgs {
    pub fn to_request(&self, harness: &Harness, mode: Mode) -> Result<Request, Refusal> {
        let mut request = self.request.as_deref().map(files::request).transpose()?.unwrap_or_default();
        let (mut vendor, mut prompt) = (self.vendor.as_deref(), self.prompt.as_deref());
        // Where the vendor is already known, a lone word that names none is the prompt.
        let knows_vendor = self.resume.is_some() || request.resume.is_some() || !request.vendor.as_str().is_empty();
        if knows_vendor && prompt.is_none() && vendor.is_some_and(|word| !harness.catalog().names().contains(&word)) {
            prompt = vendor.take();
        }
        if let Some(vendor) = vendor {
            harness.catalog().get(vendor)?;
            request.vendor = vendor.into();
        }
        self.apply_flags(&mut request)?;
        if mode == Mode::Interactive {
            request.mode = mode;
        }
        match prompt {
            Some(text) if text != "-" => request.prompt = text.to_owned(),
            None if mode == Mode::Interactive || request.conversation || !request.prompt.is_empty() => {}
            _ => request.prompt = read_stdin("prompt")?,
        }
        Ok(request)
    }
}

impl RunFlags {
    /// What the runs of a batch or comparison have in common.
    pub fn for_many(&self) -> Result<Request, Refusal> {
        if self.dry_run || self.resume.is_some() || self.output == Output::Events {
            return Err(Refusal::new("", "--dry-run, --resume and `--output events` are for a single run"));
        }
        let mut request = self.request.as_deref().map(files::request).transpose()?.unwrap_or_default();
        self.apply_flags(&mut request).map(|()| request)
    }

    fn apply_flags(&self, request: &mut Request) -> Result<(), Refusal> {
        fn set<T: Clone>(field: &mut Option<T>, flag: &Option<T>) {
            *field = flag.clone().or(field.take());
        }
        set(&mut request.model, &self.model);
        set(&mut request.effort, &self.effort);
        set(&mut request.system, &self.system);
        set(&mut request.resume, &self.resume);
        set(&mut request.rehearse, &self.rehearse);
        set(&mut request.setup, &self.setup);
        set(&mut request.max_attempts, &self.max_attempts);
        set(&mut request.verify, &self.verify);
        set(&mut request.trust, &self.trust.then_some(true));
        set(&mut request.schema, &self.schema.as_deref().map(files::schema).transpose()?);
        set(&mut request.approval_timeout, &self.approval_timeout);
        set(&mut request.idle_timeout, &self.idle_timeout);
        request.isolation = self.isolation.over(request.isolation.take())?;
        set(&mut request.access, &self.access.map(Access::from));
        request.budget = self.budget.over(request.budget);
        if let Some(flag) = self.approvals {
            request.approvals = if flag == ApprovalsFlag::Ask { Approvals::Ask } else { Approvals::Deny };
        }
        if let Some(path) = &self.profile {
            request.project = files::profile(path)?;
        }
        match &self.directory {
            Some(directory) => request.workdir.clone_from(directory),
            None if request.workdir.is_empty() && request.resume.is_none() => request.workdir = ".".into(),
            None => {}
        }
        let variable = |entry: &String| match entry.split_once('=') {
            Some((name, value)) => (name.to_owned(), Some(value.to_owned())),
            None => (entry.clone(), None),
        };
        request.env.extend(self.env.iter().map(variable));
        request.allow.extend(tool_list(&self.allow));
        if !self.allowed_tools.is_empty() {
            request.allowed_tools = tool_list(&self.allowed_tools);
        }
        request.vendor_args.extend_from_slice(&self.vendor_args);
        request.fail_on_denied |= self.fail_on_denied;
        request.conversation |= self.conversation;
        request.delegate |= self.delegate;
        request.worktree |= self.worktree;
        Ok(())
    }

    /// Names the flag in a refusal, unless the field may have come from a file.
    pub fn in_own_words(&self, error: Error) -> Error {
        let Error::Refused(mut refusal) = error else { return error };
        let renamed = [
            ("workdir", "-C"),
            ("budget.wall_clock", "--timeout"),
            ("budget.max_tokens", "--max-tokens"),
            ("budget.max_money_micro_usd", "--max-cost"),
            ("budget.max_turns", "--max-turns"),
            ("isolation.image", "--image"),
            ("isolation.mounts", "--mount"),
            ("isolation.namespace", "--namespace"),
            ("isolation.context", "--context"),
            ("isolation.resources.cpus", "--cpus"),
            ("isolation.resources.memory_mib", "--memory"),
            ("isolation.resources.processes", "--processes"),
        ];
        let command = <Self as Args>::augment_args(clap::Command::new("run"));
        let same_name = command
            .get_arguments()
            .find(|flag| flag.get_id() == refusal.field.as_str())
            .and_then(|flag| flag.get_long());
        let flag = renamed.iter().find(|(field, _)| *field == refusal.field).map(|(_, flag)| flag.to_string());
        let of_profile = self.profile.as_ref().zip(refusal.field.strip_prefix("project."));
        if let Some((path, field)) = of_profile {
            refusal.field = format!("{}: {field}", path.display());
        } else if let Some(flag) = flag.or(same_name.map(|name| format!("--{name}"))).filter(|_| self.request.is_none())
        {
            refusal.field = flag;
        }
        refusal.into()
    }
}

pub fn read_stdin(what: &str) -> Result<String, Refusal> {
    if stdin().is_terminal() {
        say(format!("Type the {what}, then press Ctrl-D."));
    }
    let text = files::read_limited(stdin().lock(), limits::PROMPT_BYTES)
        .map_err(|refusal| refusal.within(format!("the {what} on stdin")))?;
    Ok(terret::document::without_bom(&text).to_owned())
}

/// Splits at commas, but not inside a pattern such as `Bash(git log --format=%h,%s)`.
pub fn tool_list(flags: &[String]) -> Vec<String> {
    let mut depth = 0_u32;
    let mut is_separator = |letter: char| {
        depth = (depth + u32::from(letter == '(')).saturating_sub(u32::from(letter == ')'));
        letter == ',' && depth == 0
    };
    flags.join(",").split(&mut is_separator).filter(|_| !flags.is_empty()).map(|tool| tool.trim().to_owned()).collect()
}

pub fn seconds(text: &str) -> Result<u64, String> {
    let duration = text.parse().map(std::time::Duration::from_secs).or_else(|_| humantime::parse_duration(text));
    match duration {
        Ok(duration) if duration.subsec_nanos() == 0 => Ok(duration.as_secs()),
        _ => Err("expected whole seconds, such as 90s, 10m or 2h".into()),
    }
}

pub fn micro_dollars(text: &str) -> Result<u64, String> {
    match text.trim_start_matches('$').parse::<f64>() {
        Ok(dollars) if (1e-6..1e12).contains(&dollars) => Ok((dollars * 1e6).round() as u64),
        _ => Err("expected an amount of US dollars above 0, such as 2.50".into()),
    }
}
