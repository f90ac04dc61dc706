//! From a request to a running tmux server.

use terret_protocol::{Approvals, ErrorKind, EventBody, Mode, Refusal, Request, RunError, limits};
use terret_vendors::{Content, Job, Launch, Transcript};

use super::{FIRST_SIZE, OWNER, Session, Terminal, pasteable, sync, tmux};
use crate::{
    Error, Harness, Result,
    admission::{self, Admitted},
    enclosure::site_of_job,
    home::{create_private_dir, lock_folder, write_private_file},
    store::insert_run,
};

impl Harness {
    /// Starts the vendor's own interface, with the request's profile, access level and first prompt.
    pub async fn start_session(&self, request: Request) -> Result<Session> {
        check(&request)?;
        self.look_around().await;
        let admitted = admission::admit(&self.shared, Request { mode: Mode::Interactive, ..request })?;
        if admitted.enclosure.is_none() {
            tmux::program(&self.shared.env)?;
        }
        if self.shared.store.owned_by(OWNER)?.len() as u64 >= limits::SESSIONS {
            let refusal = Refusal::new("", format!("{} sessions are open, which is the limit", limits::SESSIONS));
            return Err(refusal.hint("stop one; `terret session list` shows them").into());
        }
        // A task, so that a caller who gives up leaves no session half made.
        tokio::spawn(start(self.clone(), admitted)).await.map_err(|error| Error::Io(error.to_string()))?
    }
}

/// In a terminal the CLI puts its questions to the person, and Terret sees too little to stop it in time.
fn check(request: &Request) -> Result<(), Refusal> {
    let budget = &request.budget;
    let headless_only = [
        ("budget.max_tokens", budget.max_tokens.is_some()),
        ("budget.max_money_micro_usd", budget.max_money_micro_usd.is_some()),
        ("budget.max_turns", budget.max_turns.is_some()),
        ("idle_timeout", request.idle_timeout.is_some()),
        ("schema", request.schema.is_some()),
        ("approvals", request.approvals == Approvals::Ask),
        ("fail_on_denied", request.fail_on_denied),
        ("conversation", request.conversation),
        ("delegate", request.delegate),
        ("worktree", request.worktree),
        ("verify", request.verify.is_some()),
    ];
    match headless_only.into_iter().find(|(_, asked)| *asked) {
        Some((field, _)) => {
            Err(Refusal::new(field, "it cannot be enforced in a terminal session")
                .hint("leave it out, or run headless"))
        }
        None => Ok(()),
    }
}

async fn start(harness: Harness, admitted: Admitted) -> Result<Session> {
    let (shared, id) = (&harness.shared, admitted.job.run_id.clone());
    let (new_run, ..) = admitted.record(&shared.home, OWNER, None, None)?;
    let directory = shared.home.session(&id);
    create_private_dir(&directory)?;
    // Until tmux is up, anyone else would take the session for dead.
    let starting = lock_folder(&directory).await?;
    let key = shared.store.writer.transact(move |connection| insert_run(connection, &new_run)).await;
    let key = key.inspect_err(|_| drop(std::fs::remove_dir_all(&directory)))?;
    let session = Session { shared: shared.clone(), key, id, is_contained: admitted.enclosure.is_some() };
    if let Err(error) = session.launch(admitted).await {
        session.close(Some(RunError::new(ErrorKind::Spawn, error.to_string()))).await?;
        return Err(error);
    }
    drop(starting);
    Ok(session)
}

impl Session {
    async fn launch(&self, Admitted { mut job, rehearsal, mask, carry, enclosure, note, .. }: Admitted) -> Result<()> {
        carry.worktree.into_iter().for_each(|worktree| job.request.workdir = worktree.workdir(&self.shared.home));
        let shares = match enclosure {
            Some(enclosure) => enclosure.open(&self.shared).await?,
            None => Vec::new(),
        };
        let (place, notes) =
            (self.enter(&site_of_job(&job, shares)).await?, std::sync::Mutex::new(Vec::from_iter(note)));
        place.open(&|line| crate::lock(&notes).push(line)).await.map_err(|error| Error::Io(error.to_string()))?;
        let mut script_port = None;
        if let Some(rehearsal) = &rehearsal {
            let model = rehearsal.start(&mut job, &*place).await?;
            script_port = Some(model.exposure.port);
            crate::lock(&self.shared.scripted_models).insert(self.id.clone(), model);
        }
        let (mut launch, _) = self.shared.catalog.prepare(&job, &job.request.prompt)?;
        launch.notes.append(&mut crate::lock(&notes));
        self.write_files(&job, &launch, &serde_json::to_string(&mask.secrets())?)?;

        let mut stored = self.shared.store.get(self.key)?;
        stored.carry.terminal = Some(Terminal { transcript: Transcript::of(&job), script_port });
        let (vendor, model) = (job.request.vendor.clone(), job.request.model.clone());
        let started = EventBody::RunStarted { vendor, model, session_id: job.session.clone() };
        self.append(stored, [started].into_iter().chain(launch.notes.drain(..).map(EventBody::note)).collect()).await?;

        let is_utf8 = |locale: &str| locale.to_ascii_lowercase().replace('-', "").contains("utf8");
        let locale = ["LC_ALL", "LC_CTYPE", "LANG"]
            .into_iter()
            .find(|name| launch.env.get(name).is_some_and(|value| !value.is_empty()));
        if !locale.and_then(|name| launch.env.get(name)).is_some_and(is_utf8) {
            launch.env.set(
                locale.unwrap_or("LANG"),
                if cfg!(target_os = "macos") && !self.is_contained { "en_US.UTF-8" } else { "C.UTF-8" },
            );
        }
        launch.env.remove("TMUX");
        launch.env.set("TERRET_SESSION_DIR", self.pane_inside().to_string_lossy());
        launch.env.set("TERRET_TMUX", self.tmux_program()?);
        let numbers = [
            FIRST_SIZE.0.into(),
            FIRST_SIZE.1.into(),
            limits::RECORDING_BYTES,
            job.request.budget.wall_clock.unwrap_or(0),
        ];
        let [columns, rows, recording, seconds] = numbers.map(|number| number.to_string());
        let name = tmux::session_name(&self.id);
        let new_session = ["-f", "tmux.conf", "new-session", "-d", "-s", &name, "-x", &columns, "-y", &rows];
        let marker = if self.is_contained { "contained".into() } else { terret_isolation::marker(&self.id) };
        let pane = ["/bin/sh", "pane.sh", "run", &recording, &seconds, &marker];
        let env = launch.env.iter().map(|(name, value)| (name.to_owned(), value.to_owned())).collect();
        self.execute(&self.command(&[&new_session[..], &pane].concat(), env)?, b"").await.map(drop)
    }

    /// The command goes in a file, because tmux limits its own and reads a trailing `;` as syntax.
    fn write_files(&self, job: &Job, launch: &Launch, secrets: &str) -> Result<()> {
        let quoted = |words: &[String]| {
            shlex::try_join(words.iter().map(String::as_str)).map_err(|error| Refusal::new("", error.to_string()))
        };
        let command = format!(
            "cd {} && exec {}\n",
            quoted(&[job.view.inside(&launch.cwd).to_string_lossy().into_owned()])?,
            quoted(&launch.argv)?
        );
        let screen = job.definition.interactive.clone().unwrap_or_default();
        // An interface runs a line that begins so, and the model would never see it.
        let guard = if launch.stdin.trim_start().starts_with(['/', '!']) { "Task: " } else { "" };
        let own = [
            ("pane.sh", include_str!("pane.sh")),
            ("tmux.conf", include_str!("tmux.conf")),
            ("private/command", &command),
            ("private/prompt", &format!("{guard}{}", pasteable(launch.stdin.trim_end()))),
            ("private/ready", screen.ready.as_deref().unwrap_or_default()),
            ("private/dialog", screen.dialog.as_deref().unwrap_or_default()),
        ];
        write_private_file(&self.file(sync::SECRETS), &Content::Text(secrets.to_owned()))?;
        own.into_iter()
            .try_for_each(|(name, text)| write_private_file(&self.pane_file(name), &Content::Text(text.to_owned())))?;
        launch.files.iter().try_for_each(|(path, content)| write_private_file(path, content))
    }
}
