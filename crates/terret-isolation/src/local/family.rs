//! Finds a run's processes by session, by descent and by marker, since each alone can be escaped.

use std::{
    collections::{BTreeSet, HashSet},
    io,
    sync::{Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

use super::unix::{self, Listed};

const KILL_DEADLINE: Duration = Duration::from_secs(5);

/// The commands that this process has started for any run. A search need not look into the other runs'.
static ALL_ROOTS: Mutex<BTreeSet<u32>> = Mutex::new(BTreeSet::new());

pub(super) struct Family {
    marker: String,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// Each leads a session of its own.
    roots: Vec<u32>,
    /// No member is older than this. `None` while nothing has been started.
    born: Option<u64>,
    /// Members seen earlier. The start time tells a member from a stranger that has been given its id.
    known: HashSet<(u32, u64)>,
}

impl Family {
    pub fn new(marker: String) -> Self {
        Self { marker, state: Mutex::default() }
    }

    /// The processes of a run that another process started, of which only the marker is known.
    pub fn orphaned(marker: String) -> Self {
        Self { marker, state: Mutex::new(State { born: Some(0), ..State::default() }) }
    }

    pub fn marker(&self) -> &str {
        &self.marker
    }

    pub fn add_root(&self, pid: u32) {
        let started = unix::start_time(pid);
        let mut state = lock(&self.state);
        state.roots.push(pid);
        state.born.get_or_insert(started.unwrap_or(0));
        state.known.extend(started.map(|started| (pid, started)));
        lock(&ALL_ROOTS).insert(pid);
    }

    pub fn has_roots(&self) -> bool {
        !lock(&self.state).roots.is_empty()
    }

    pub fn take_roots(&self) -> Vec<u32> {
        let roots = std::mem::take(&mut *lock(&self.state)).roots;
        let mut all = lock(&ALL_ROOTS);
        for root in &roots {
            all.remove(root);
        }
        roots
    }

    /// The members that are alive now.
    pub fn find(&self) -> io::Result<Vec<u32>> {
        let mut state = lock(&self.state);
        let Some(born) = state.born else { return Ok(Vec::new()) };
        let is_foreign = |pid: u32| !state.roots.contains(&pid) && lock(&ALL_ROOTS).contains(&pid);
        let mut others = unix::processes_since(born, is_foreign)?;
        others.retain(|process| process.pid != std::process::id() && !is_foreign(process.session));
        let is_known = |process: &Listed| state.known.contains(&(process.pid, process.started));
        // The id of a root whose session has emptied can be given to a stranger, who may lead a session too.
        let reused = |root: &u32| others.iter().any(|process| process.pid == *root && !is_known(process));
        let sessions: Vec<u32> = state.roots.iter().copied().filter(|root| !reused(root)).collect();
        let mut members: Vec<Listed> = others
            .extract_if(.., |process| {
                is_known(process)
                    || sessions.contains(&process.session)
                    || unix::has_variable(process.pid, &self.marker)
            })
            .collect();
        let mut next = 0;
        while let Some(parent) = members.get(next).map(|member| member.pid) {
            members.extend(others.extract_if(.., |process| process.parent == parent));
            next += 1;
        }
        state.known.extend(members.iter().map(|member| (member.pid, member.started)));
        Ok(members.into_iter().map(|member| member.pid).collect())
    }

    /// Returns the members that it killed.
    pub fn kill_once(&self) -> io::Result<Vec<u32>> {
        let members = self.find()?;
        members.iter().copied().for_each(unix::kill);
        Ok(members)
    }

    /// Kills until none is left, because a member may fork between the search and the signal.
    pub async fn kill_all(&self) -> io::Result<()> {
        let began = Instant::now();
        loop {
            let members = self.kill_once()?;
            if members.is_empty() {
                return Ok(());
            }
            if began.elapsed() > KILL_DEADLINE {
                return Err(io::Error::other(format!("these processes survived SIGKILL: {members:?}")));
            }
            tokio::time::sleep((began.elapsed() / 4).max(Duration::from_millis(1))).await;
        }
    }
}

pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
