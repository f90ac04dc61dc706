//! Many runs from one request: a batch of tasks, or one task on several agents.

mod packing;
mod task;

use std::{
    collections::{HashMap, HashSet},
    sync::{Arc, Mutex},
    time::Duration,
};

use futures_util::StreamExt;
use terret_protocol::{BatchRequest, BatchState, Budget, Comparison, ErrorKind, Refusal, Request, RunError, limits};
use tokio::{
    sync::{mpsc, watch},
    time::Instant,
};

use self::packing::{Packed, Packer};
use crate::{
    Error, Harness, Result, Run, admission,
    harness::digest,
    home::{Scratch, create_private_dir},
    lock, owner,
};

const CONCURRENCY: u32 = 4;

/// A batch at work. Dropping the handle cancels it.
#[must_use = "dropping the handle cancels the batch"]
pub struct BatchHandle {
    /// Keeps `prune` from its runs until the caller has seen the end.
    mark: Mutex<Option<Scratch>>,
    batch: Arc<Progress>,
    ended: tokio::sync::Mutex<mpsc::UnboundedReceiver<usize>>,
}

/// What a batch's tasks share.
struct Progress {
    id: String,
    harness: Harness,
    budget: Budget,
    state: watch::Sender<BatchState>,
    /// True once live runs must stop too.
    halted: watch::Sender<bool>,
    /// By vendor: when a task may start again after a rate limit, and how long the next pause is.
    pauses: Mutex<HashMap<String, (Instant, Duration)>>,
}

impl Harness {
    /// Checks every task, and only then starts any. A refusal's field begins with `tasks[INDEX]`.
    pub async fn batch(&self, BatchRequest { tasks, name, concurrency, budget }: BatchRequest) -> Result<BatchHandle> {
        self.batch_of(tasks.into_iter().map(Ok), name, concurrency, budget).await
    }

    /// Like [`batch`](Self::batch), for tasks that are made one by one, so that they are never all in memory decoded.
    pub async fn batch_of(
        &self,
        tasks: impl ExactSizeIterator<Item = Result<Request, Refusal>>,
        name: Option<String>,
        concurrency: Option<u32>,
        budget: Budget,
    ) -> Result<BatchHandle> {
        check_counts(tasks.len() as u64, concurrency)?;
        if budget.max_turns.is_some() {
            return Err(Refusal::new("budget.max_turns", "only a task can have it").into());
        }
        admission::check_numbers(&Request { budget, ..Request::default() })?;
        let name = name.unwrap_or_else(|| uuid::Uuid::new_v4().to_string());
        let batch = Arc::new(Progress {
            id: format!("cli-batch-{}", uuid::Uuid::from_u128(digest(&name))),
            harness: self.clone(),
            budget,
            state: watch::Sender::new(BatchState { runs: vec![None; tasks.len()], ..BatchState::default() }),
            halted: watch::Sender::new(false),
            pauses: Mutex::default(),
        });
        self.look_around().await;
        owner::be_present(&self.shared)?;
        let mark = Scratch(self.shared.home.batches_of(&self.shared.owner).join(format!(
            "{}.{}",
            batch.id,
            uuid::Uuid::new_v4()
        )));
        create_private_dir(&mark.0)?;
        let (mut packer, mut conversations) = (Packer::new(&name)?, HashSet::new());
        let mut packed = Vec::with_capacity(tasks.len());
        for (index, task) in tasks.enumerate() {
            let task = task?;
            batch.check(&task, &mut conversations).map_err(|error| match error {
                Error::Refused(refusal) => {
                    Refusal { field: format!("tasks[{index}].{}", refusal.field), ..refusal }.into()
                }
                other => other,
            })?;
            let task = packer.pack(&task)?;
            batch.recall(task.key)?;
            packed.push(task);
            tokio::task::consume_budget().await;
        }
        let (sender, ended) = mpsc::unbounded_channel();
        tokio::spawn(batch.clone().work(packed, concurrency.unwrap_or(CONCURRENCY), sender));
        Ok(BatchHandle { batch, ended: ended.into(), mark: Mutex::new(Some(mark)) })
    }

    /// Makes a named batch's next start run these tasks anew. Their earlier runs stay in the store.
    pub async fn forget_batch(&self, name: &str, tasks: impl Iterator<Item = Result<Request, Refusal>>) -> Result<()> {
        let mut packer = Packer::new(name)?;
        let keys = tasks.map(|task| Ok(packer.pack(&task?)?.key)).collect::<Result<Vec<_>>>()?;
        let forget = move |connection: &rusqlite::Connection| {
            let mut release =
                connection.prepare("UPDATE requests SET once = NULL WHERE once >= ?1 AND once < ?1 || '~'")?;
            Ok(keys.iter().try_for_each(|key| release.execute([format!("{key:032x}")]).map(drop))?)
        };
        self.shared.store.writer.transact(forget).await
    }

    /// Its tasks are in the order of the contenders, with each one's tries together.
    pub async fn compare(
        &self,
        Comparison { contenders, request, repeat, concurrency }: Comparison,
    ) -> Result<BatchHandle> {
        let repeat = repeat.unwrap_or(1);
        let count = contenders.len() as u64 * u64::from(repeat);
        check_counts(count, concurrency).map_err(|refusal| Refusal { field: "contenders".into(), ..refusal })?;
        if !request.vendor.as_str().is_empty() || request.resume.is_some() || request.resume_session.is_some() {
            return Err(
                Refusal::new("request", "it takes no vendor and resumes nothing: the contenders say who runs").into()
            );
        }
        let task = |index: usize| {
            let contender = contenders[index / repeat as usize].trim();
            let (vendor, model) =
                contender.split_once('/').map_or((contender, None), |(vendor, model)| (vendor, Some(model)));
            let model = model.map(str::to_owned).or(request.model.clone());
            let mut task = Request { vendor: vendor.into(), model, worktree: true, ..request.clone() };
            task.metadata.insert("contender".into(), contender.into());
            Ok(task)
        };
        let concurrency = concurrency.unwrap_or(count.min(limits::QUEUED_RUNS) as u32);
        self.batch_of((0..count as usize).map(task), None, Some(concurrency), Budget::default()).await
    }
}

fn check_counts(tasks: u64, concurrency: Option<u32>) -> Result<(), Refusal> {
    if !(1..=limits::BATCH_TASKS).contains(&tasks) {
        return Err(Refusal::new(
            "tasks",
            format!("there must be 1 to {} runs, and there are {tasks}", limits::BATCH_TASKS),
        ));
    }
    match concurrency.map(u64::from) {
        Some(count) if !(1..=limits::QUEUED_RUNS).contains(&count) => {
            Err(Refusal::new("concurrency", format!("it must be from 1 to {}", limits::QUEUED_RUNS)))
        }
        _ => Ok(()),
    }
}

impl Progress {
    fn check(&self, task: &Request, conversations: &mut HashSet<String>) -> Result<()> {
        if task.conversation || task.mode != terret_protocol::Mode::Headless {
            return Err(Refusal::new("conversation", "a batch's tasks are headless, and end by themselves").into());
        }
        let admitted = admission::admit(&self.harness.shared, self.bounded(task.clone()))?;
        if admitted.job.session.is_some_and(|session| !conversations.insert(session)) {
            return Err(Refusal::new("resume", "an earlier task continues the same conversation").into());
        }
        Ok(())
    }

    async fn work(self: Arc<Self>, tasks: Vec<Packed>, concurrency: u32, ended: mpsc::UnboundedSender<usize>) {
        let tasks = futures_util::stream::iter(tasks.into_iter().enumerate());
        let all = tasks.for_each_concurrent(concurrency as usize, |(index, Packed { json, key })| {
            let (batch, ended) = (&self, &ended);
            async move {
                let finish = async { batch.finish_task(index, serde_json::from_str(&json)?, key).await };
                match Box::pin(finish).await {
                    Ok(Some(completed)) => {
                        batch.state.send_modify(|state| {
                            *if completed { &mut state.completed } else { &mut state.failed } += 1
                        });
                        let _ = ended.send(index);
                    }
                    Ok(None) => {}
                    Err(error) => batch.stop(
                        RunError::new(ErrorKind::Spawn, format!("task {} cannot start: {error}", index + 1)),
                        false,
                    ),
                }
            }
        });
        let clock = async {
            if let Some(seconds) = self.budget.wall_clock {
                tokio::time::sleep(Duration::from_secs(seconds)).await;
                self.stop(RunError::new(ErrorKind::Timeout, "the batch's time limit passed"), true);
            }
            std::future::pending().await
        };
        tokio::select! {
            () = all => {}
            () = clock => {}
        }
        self.state.send_modify(|state| state.finished = true);
    }

    /// Starts no further task. The first cause stands.
    fn stop(&self, cause: RunError, live_runs_too: bool) {
        self.state.send_if_modified(|state| state.stopped.is_none() && state.stopped.replace(cause).is_none());
        self.halted.send_if_modified(|halted| live_runs_too && !std::mem::replace(halted, true));
    }
}

impl BatchHandle {
    /// The `batch_id` of its runs. Each start under one name has the same.
    pub fn id(&self) -> &str {
        &self.batch.id
    }

    /// The next task to end, by its index, with its run. Tasks that an earlier start finished come too.
    /// Dropping the future loses nothing.
    pub async fn next(&self) -> Result<Option<(usize, Run)>> {
        let Some(index) = self.ended.lock().await.recv().await else {
            lock(&self.mark).take();
            return Ok(None);
        };
        let id = self.batch.state.borrow().runs[index].clone().unwrap_or_default();
        Ok(Some((index, self.batch.harness.reach(self.batch.harness.shared.store.find(&id.0)?))))
    }

    /// Reads the state in place, which for a large batch is cheaper than a copy.
    pub fn inspect<T>(&self, look: impl FnOnce(&BatchState) -> T) -> T {
        look(&self.batch.state.borrow())
    }

    /// Waits for the end.
    pub async fn finished(&self) -> BatchState {
        let _ = self.batch.state.subscribe().wait_for(|state| state.finished).await;
        lock(&self.mark).take();
        self.inspect(BatchState::clone)
    }

    /// Cancels the live runs, and starts no more.
    pub fn cancel(&self) {
        self.batch.state.send_modify(|state| state.cancelled |= !state.finished);
        self.batch.halted.send_replace(true);
    }
}

impl Drop for BatchHandle {
    fn drop(&mut self) {
        self.cancel();
    }
}

impl Progress {
    /// Doubles the pause with each new limit, and only once for all the runs that meet the same one.
    fn back_off(&self, vendor: &str, at_least: Duration) {
        let (mut pauses, now) = (lock(&self.pauses), Instant::now());
        let (until, length) = pauses.entry(vendor.to_owned()).or_insert((now, Duration::from_secs(1)));
        if *until <= now {
            *length = (*length * 2).min(Duration::from_secs(60));
            *until = now + at_least.clamp(*length, Duration::from_secs(3600));
        }
    }
}
