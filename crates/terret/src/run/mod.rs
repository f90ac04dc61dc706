//! One task owns each run, and alone decides the order of its events.
//!
//! `turns` says what happens, in order. It waits by calling `step`, which is the only place where I/O, controls and
//! deadlines meet.

mod approvals;
mod budget;
mod cli;
mod controls;
mod http;
mod journal;
mod place;
mod schema;
mod stderr;
mod step;
mod turns;
mod workspace;

use std::{collections::VecDeque, net::TcpListener, sync::Arc};

use terret_isolation::{Isolator, Place};
use terret_protocol::{ErrorKind, EventBody, FinishReason, RunError, Timestamp};
use terret_vendors::{Job, dialect::TurnEnd};
use tokio::{
    sync::{OwnedSemaphorePermit, mpsc},
    time::Instant,
};

use self::{approvals::Gate, budget::Spending, cli::Cli, journal::Journal};
use crate::{
    Harness, Result, Run, RunHandle,
    admission::Admitted,
    control::{Envelope, Link},
    enclosure::Enclosure,
    harness::{Origin, Shared},
    home::{Scratch, write_private_file},
    lock,
    mcp::{Delegation, Lineage},
    rehearsal::{Rehearsal, ScriptedModel},
    store::insert_run,
};

/// Why a run ends before it has completed.
#[derive(Clone, Debug)]
enum Stop {
    Cancelled,
    Failed(RunError),
}

impl Stop {
    fn failed(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self::Failed(RunError::new(kind, message))
    }
}

struct Driver {
    shared: Arc<Shared>,
    job: Job,
    isolator: Arc<dyn Isolator>,
    rehearsal: Option<Rehearsal>,
    scripted_model: Option<ScriptedModel>,
    validator: Option<jsonschema::Validator>,
    controls: mpsc::UnboundedReceiver<Envelope>,
    cli: Option<Box<Cli>>,
    place: Option<Arc<dyn Place>>,
    enclosure: Option<Arc<Enclosure>>,
    /// Events that wait for `run_started`, which must be the first.
    opening: Vec<EventBody>,
    private_dir: Option<Scratch>,
    lineage: Option<Lineage>,
    delegation: Option<Delegation>,
    gate: Gate,
    spending: Spending,
    /// Messages that wait for their turn.
    inbox: VecDeque<String>,
    messages_accepted: u64,
    /// It waits for more messages when the inbox is empty.
    stays_open: bool,
    /// It has passed the point at which it could take another message.
    is_ending: bool,
    in_turn: bool,
    /// Set while an interrupt is under way: when the CLI is signalled instead.
    interrupt_ends: Option<Instant>,
    was_interrupted: bool,
    turn_end: Option<TurnEnd>,
    stop: Option<Stop>,
    /// Silence is counted from here, or from the CLI's last output.
    idle_from: Instant,
    // Last, so that the outcome is published only when all the above is gone.
    journal: Journal,
}

/// Stores a run and gives it its task.
pub(crate) async fn start(
    shared: Arc<Shared>,
    admitted: Admitted,
    Origin { once, lineage, batch }: Origin,
    place: OwnedSemaphorePermit,
) -> Result<RunHandle> {
    let (new_run, result) = admitted.record(&shared.home, &shared.owner, once, batch)?;
    let Admitted { mut job, isolator, rehearsal, validator, mask, carry, enclosure, note, .. } = admitted;
    let key = shared.store.writer.transact(move |connection| insert_run(connection, &new_run)).await?;

    let journal = Journal::new(shared.clone(), key, result, carry, mask);
    let (sender, controls) = mpsc::unbounded_channel();
    let link = Link { controls: sender, progress: journal.progress() };
    lock(&shared.live).insert(job.run_id.clone(), link.clone());
    if shared.places.is_closed() {
        link.cancel();
    }
    let handle = RunHandle::new(Run::new(shared.clone(), key, Some(link), job.run_id.clone()));
    let (prompt, stays_open) = (std::mem::take(&mut job.request.prompt), job.request.conversation);
    let inbox: VecDeque<String> =
        Some(prompt).filter(|prompt| !stays_open || !prompt.trim().is_empty()).into_iter().collect();
    let driver = Box::new(Driver {
        lineage,
        delegation: None,
        gate: Gate::default(),
        spending: Spending::default(),
        messages_accepted: inbox.len() as u64,
        shared,
        job,
        isolator,
        rehearsal,
        scripted_model: None,
        validator,
        controls,
        cli: None,
        place: None,
        enclosure,
        opening: Vec::from_iter(note.map(EventBody::note)),
        private_dir: None,
        inbox,
        stays_open,
        is_ending: false,
        in_turn: false,
        interrupt_ends: None,
        was_interrupted: false,
        turn_end: None,
        stop: None,
        idle_from: Instant::now(),
        journal,
    });
    tokio::spawn(driver.drive(place));
    Ok(handle)
}

impl Driver {
    async fn drive(mut self: Box<Self>, _place_in_queue: OwnedSemaphorePermit) {
        let slot = self.wait_for_slot().await;
        // Boxed, so that a run in the queue does not hold the memory of one that works.
        let mut outcome = match &slot {
            Ok(_) => Box::pin(self.work()).await,
            Err(stop) => Err(stop.clone()),
        };
        self.is_ending = true;
        outcome = outcome.and(Box::pin(self.leave()).await);
        outcome = outcome.and(Box::pin(self.keep_patch()).await);
        if let (Ok(()), Some(denied)) = (&outcome, self.journal.result().denied_tools.first())
            && self.job.request.fail_on_denied
        {
            outcome = Err(Stop::failed(ErrorKind::Denied, format!("`{}` was denied: {}", denied.name, denied.reason)));
        }
        let (reason, error) = match outcome {
            Ok(()) => (FinishReason::Completed, None),
            Err(Stop::Cancelled) => (FinishReason::Cancelled, None),
            Err(Stop::Failed(error)) => (error.kind.finish_reason(), Some(error)),
        };
        let journal = { *self }.journal;
        journal.finish(reason, error).await;
    }

    async fn wait_for_slot(&mut self) -> Result<Option<OwnedSemaphorePermit>, Stop> {
        // Its parent holds a slot, and waits for it.
        if self.lineage.is_some() {
            return Ok(None);
        }
        let mut slot = std::pin::pin!(self.shared.slots.clone().acquire_owned());
        loop {
            tokio::select! {
                biased;
                Some(envelope) = self.controls.recv() => self.obey(envelope),
                slot = &mut slot => return slot.map(Some).map_err(|_| Stop::Cancelled),
            }
            self.check()?;
        }
    }

    async fn work(&mut self) -> Result<(), Stop> {
        let request = &self.job.request;
        self.spending.start_clock(request.budget.wall_clock);
        let (vendor, model) = (request.vendor.clone(), request.model.clone());
        self.journal.edit().started_at = Timestamp::now();
        self.journal.record(EventBody::RunStarted { vendor, model, session_id: self.job.session.clone() });
        std::mem::take(&mut self.opening).into_iter().for_each(|event| self.journal.record(event));
        self.journal.flush().await;
        let is_new_worktree = self.enter_worktree().await?;
        self.enter_place().await?;
        self.set_up(is_new_worktree).await?;
        self.start_rehearsal().await?;
        if self.job.request.delegate {
            self.open_delegation()
                .await
                .map_err(|error| Stop::failed(ErrorKind::Spawn, format!("cannot serve MCP: {error}")))?;
        }
        self.converse().await
    }

    async fn open_delegation(&mut self) -> std::io::Result<()> {
        let parent_id = self.job.run_id.clone();
        let parent = self.shared.link(&parent_id).ok_or_else(|| std::io::Error::other("the run has gone"))?;
        let lineage = Lineage {
            parent_id,
            parent,
            mask: self.journal.mask.clone(),
            depth: self.lineage.as_ref().map_or(0, |own| own.depth) + 1,
        };
        let script = self.rehearsal.as_ref().map(Rehearsal::child_script).transpose().map_err(std::io::Error::other)?;
        self.delegation =
            Some(Delegation::open(Harness { shared: self.shared.clone() }, &mut self.job, lineage, script).await?);
        self.share_budget();
        Ok(())
    }

    /// Starts the CLI. Any earlier one is gone, and its conversation is resumed.
    async fn launch(&mut self, prompt: &str) -> Result<(), Stop> {
        let cannot_start =
            |cause: &dyn std::fmt::Display| Stop::failed(ErrorKind::Spawn, format!("the CLI cannot start: {cause}"));
        let is_first = self.cli.is_none();
        if !is_first {
            let result = self.journal.result();
            let session = result.vendor_session_id.clone().filter(|_| self.job.can(terret_vendors::Capability::Resume));
            (self.job.session, self.job.spent, self.job.instructions_changed) = (session, result.usage, false);
            self.job.usage_before = self.journal.carry.usage;
        }
        if self.job.needs_port() {
            let address = TcpListener::bind("127.0.0.1:0").and_then(|listener| listener.local_addr());
            self.job.spare_port = address.map_err(|error| cannot_start(&error))?.port();
        }
        let (mut launch, dialect) =
            self.shared.catalog.prepare(&self.job, prompt).map_err(|refusal| cannot_start(&refusal))?;
        let has_files = !launch.files.is_empty();
        for (path, content) in std::mem::take(&mut launch.files) {
            self.private_dir.get_or_insert_with(|| Scratch(self.job.private_dir.clone()));
            write_private_file(&path, &content).map_err(|error| cannot_start(&error))?;
        }
        launch.notes.drain(..).filter(|_| is_first).for_each(|note| self.journal.note(note));
        let (place, command) =
            (self.place()?, self.command(std::mem::take(&mut launch.argv), &launch.env, &launch.cwd));
        if has_files {
            place.send(&self.job.private_dir).await.map_err(|error| cannot_start(&error))?;
        }
        let process =
            place.spawn(&command).await.map_err(|error| cannot_start(&format!("{}: {error}", command.argv[0])))?;
        self.cli = Some(Box::new(Cli::new(process, launch, dialect, &self.job, self.journal.mask.clone())));
        self.digest().await;
        Ok(())
    }

    /// Ends the CLI and its child runs, side by side.
    async fn end_all(&mut self) {
        let children = futures_util::future::OptionFuture::from(self.delegation.take().map(Delegation::close));
        tokio::join!(children, self.end_cli());
    }
}
