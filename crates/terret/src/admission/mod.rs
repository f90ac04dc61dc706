//! Turns a request into a job, or refuses it before anything starts.

mod checks;
mod isolation;
mod resume;
mod secrets;

use std::{collections::BTreeSet, path::PathBuf, sync::Arc};

use terret_isolation::{Files, Isolator};
use terret_protocol::{Mode, Refusal, Request, RunId, RunResult, Timestamp};
use terret_vendors::{Capability, Job, Launch};

pub(crate) use self::{checks::check_numbers, secrets::command_environment};
use crate::{
    Result,
    enclosure::{Contained, Enclosure},
    harness::Shared,
    home::Home,
    mask::Mask,
    mcp,
    rehearsal::Rehearsal,
    store::{Carry, NewRun, Rehearsed, Summary},
    worktree::Worktree,
};

pub(crate) struct Admitted {
    pub job: Job,
    pub isolator: Arc<dyn Isolator>,
    pub rehearsal: Option<Rehearsal>,
    pub validator: Option<jsonschema::Validator>,
    pub mask: Mask,
    /// The state that the run starts from.
    pub carry: Carry,
    pub enclosure: Option<Arc<Enclosure>>,
    /// What the user should know about the run's place.
    pub note: Option<String>,
    /// How the CLI would start now. A run plans again when its turn comes.
    pub launch: Launch,
}

impl Admitted {
    /// The row to store, and the result so far.
    pub fn record(
        &self,
        home: &Home,
        owner: &str,
        once: Option<String>,
        batch: Option<(String, u32)>,
    ) -> Result<(NewRun, RunResult)> {
        let Self { job, rehearsal, mask, carry, .. } = self;
        let request = &job.request;
        let mut title = request.prompt.trim_start().lines().next().unwrap_or_default().to_owned();
        let mut metadata = request.metadata.clone();
        mask.text(&mut title);
        metadata.values_mut().for_each(|value| mask.value(value));
        let mut result = RunResult {
            run_id: job.run_id.clone(),
            vendor: request.vendor.clone(),
            started_at: Timestamp::now(),
            model: request.model.clone(),
            vendor_session_id: job.session.clone(),
            rehearsed: rehearsal.is_some(),
            workdir: carry.worktree.as_ref().map_or_else(|| request.workdir.clone(), |worktree| worktree.workdir(home)),
            title: title.chars().take(terret_protocol::limits::TITLE_CHARACTERS as usize).collect(),
            batch_id: batch.clone().map(|(id, _)| id),
            task_id: request.task_id.clone(),
            metadata,
            ..RunResult::default()
        };
        let new_run = NewRun {
            id: job.run_id.clone(),
            mode: request.mode,
            vendor: job.vendor().to_owned(),
            isolation: request.isolation.clone().unwrap_or_default().name().to_owned(),
            started_at: result.started_at,
            owner: owner.to_owned(),
            summary: Summary::new(&mut result, carry)?,
            request: secrets::stored_request(request, mask)?,
            once,
            batch,
        };
        Ok((new_run, result))
    }
}

pub(crate) fn admit(shared: &Shared, request: Request) -> Result<Admitted> {
    let admitted = plan(shared, request)?;
    if admitted.job.request.isolation.as_ref().is_none_or(|isolation| isolation.name() == "local") {
        locate(&admitted.job, &admitted.launch)?;
    }
    Ok(admitted)
}

/// All of admission but the search for the program, which a dry run does not need.
pub(crate) fn plan(shared: &Shared, mut request: Request) -> Result<Admitted> {
    let prefix = if request.mode == Mode::Interactive { RunId::SESSION_PREFIX } else { RunId::RUN_PREFIX };
    let run_id = RunId(format!("{prefix}{}", uuid::Uuid::new_v4()));
    let script = request.rehearse.clone();
    let earlier = resume::inherit(shared, &mut request)?;
    let isolator = isolation::choose(shared, &mut request, earlier.isolation.as_deref())?;
    let is_contained = isolator.files() != Files::Same;
    checks::normalise(&mut request)?;
    let mut definition = shared.catalog.get(request.vendor.as_str())?;
    let mut private_dir = shared.home.private(&shared.owner, &run_id);
    if run_id.is_session() {
        let lacking = || Refusal::new("vendor", format!("{} has no `interactive` command", request.vendor));
        definition = Arc::new(definition.for_terminal().ok_or_else(lacking)?);
        private_dir = shared.home.pane(&run_id).join("private");
    }
    request.budget.wall_clock = request.budget.wall_clock.or(definition.timeout);

    if request.delegate {
        mcp::wire(&mut request)?;
    }

    if is_contained {
        isolation::check_image(&request, &mut definition)?;
    }
    let fresh = || request.worktree.then(|| Worktree::plan(shared, run_id.clone(), &request.workdir));
    let worktree = earlier.carry.worktree.map(Ok).or_else(fresh).transpose()?;
    let mut rehearsal = None;
    if request.rehearse.is_some() {
        let progress = match earlier.carry.rehearsed {
            Some(progress) if script.is_none() => progress,
            Some(progress) => Rehearsed { position: 0, ..progress },
            None => Rehearsed { first_run: run_id.clone(), position: 0 },
        };
        rehearsal = Some(Rehearsal::load(&shared.home, script.as_deref(), progress)?);
        if request.project.policy.allowed_models.is_empty() && definition.abilities().contains(&Capability::Model) {
            request.model = request.model.or_else(|| definition.rehearsal.as_ref()?.model.clone());
        }
    }
    // A rehearsal has another home.
    if let Some(program) = definition.program.clone().filter(|program| program.starts_with('~')) {
        Arc::make_mut(&mut definition).program = Some(shared.env.expand_home(&program));
    }
    let inherited = match &rehearsal {
        _ if is_contained => {
            let named = definition.key_names().iter().chain(definition.pass_env.iter().flatten());
            crate::enclosure::environment(&shared.env, named.filter(|_| rehearsal.is_none()))
        }
        Some(rehearsal) => rehearsal.environment(&shared.env),
        None => shared.env.clone(),
    };
    let env = secrets::environment(&shared.env, inherited, &request)?;
    let validator = checks::validator(&request)?;
    let mut job = Job::new(run_id, definition, request, env, private_dir)?;
    (job.usage_before, job.instructions_changed) = (earlier.carry.usage, earlier.instructions_changed);
    let secret_names: BTreeSet<String> = secrets::named_in(&job.request).chain(earlier.carry.secret_names).collect();
    let carry = Carry {
        usage: job.usage_before,
        rehearsed: rehearsal.as_ref().map(|rehearsal| rehearsal.progress.clone()),
        secret_names: Vec::from_iter(secret_names),
        worktree,
        contained: earlier
            .carry
            .contained
            .or_else(|| is_contained.then(|| Contained { first_run: job.run_id.clone() })),
        terminal: None,
    };
    let enclosure = Enclosure::of(shared, &job.run_id, &job.request, &carry).map(Arc::new);
    let note = enclosure.as_ref().map(|enclosure| enclosure.check(shared)).transpose()?.flatten();
    job.view = enclosure.as_ref().map(|enclosure| enclosure.view()).unwrap_or_default();
    if let Some(rehearsal) = &rehearsal {
        rehearsal.point(&mut job, "http://127.0.0.1");
    }
    check_money_budget(shared, &job)?;
    let (launch, dialect) = shared.catalog.prepare(&job, &job.request.prompt)?;
    // A template's command may be the whole task.
    let needs_prompt = dialect.is_two_way() || (job.definition.adapter.is_some() && !job.run_id.is_session());
    if needs_prompt && job.request.prompt.trim().is_empty() && !job.request.conversation {
        return Err(Refusal::new("prompt", "it is empty").hint("give the task, or set `conversation`").into());
    }
    let is_yet_to_be_made = is_contained && carry.worktree.is_some();
    if !(launch.cwd.is_dir() || is_yet_to_be_made) {
        return Err(Refusal::new("cwd", format!("{} is not a directory", launch.cwd.display())).into());
    }
    let mask = secrets::mask(&shared.env, &job, &launch, &carry.secret_names);
    Ok(Admitted { job, isolator, rehearsal, validator, mask, carry, enclosure, note, launch })
}

/// The path of the launch's program on this machine.
pub(crate) fn locate(job: &Job, launch: &Launch) -> Result<PathBuf, Refusal> {
    let program = launch.argv.first().map_or("", String::as_str);
    which::which_in(program, launch.env.get("PATH"), &launch.cwd).map_err(|_| {
        let elsewhere = format!("or set `program` under [vendors.{}] in the configuration", job.vendor());
        let install =
            job.definition.install_command().map_or("install it".into(), |command| format!("to install it: {command}"));
        Refusal::new("vendor", format!("`{program}` is not installed, or is not on PATH"))
            .hint(format!("{install}; {elsewhere}"))
    })
}

fn check_money_budget(shared: &Shared, job: &Job) -> Result<(), Refusal> {
    let (request, vendor) = (&job.request, job.vendor());
    let is_priced = request.model.as_ref().is_some_and(|model| shared.prices.contains_key(model));
    if request.budget.max_money_micro_usd.is_none()
        || job.can(Capability::Cost)
        || (is_priced && job.can(Capability::Usage))
    {
        return Ok(());
    }
    let (fault, hint) = match &request.model {
        _ if !job.can(Capability::Usage) => ("neither cost nor tokens".into(), "limit the time instead".to_owned()),
        Some(model) => (
            format!("no cost, and `{model}` has no price"),
            format!("add [prices.{model:?}] with `input` and `output` to the configuration, or limit tokens instead"),
        ),
        None => {
            ("no cost".into(), "name a model that has a price in the configuration, or limit tokens instead".into())
        }
    };
    Err(Refusal::new("budget.max_money_micro_usd", format!("{vendor} reports {fault}")).hint(hint))
}
