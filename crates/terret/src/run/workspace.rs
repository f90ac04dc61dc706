//! What happens around the agent: its worktree, the set-up command before it, and the check after it.

use std::{collections::VecDeque, time::Duration};

use terret_isolation::Exit;
use terret_protocol::{ErrorKind, Verification, limits};
use tokio::{io::AsyncReadExt, time::Instant};

use super::{Driver, Stop};

/// For the output to end after the exit. A descendant may hold the pipe for ever.
const LINGER: Duration = Duration::from_millis(200);

impl Driver {
    /// Moves the job into its worktree. Returns whether that is new.
    pub(super) async fn enter_worktree(&mut self) -> Result<bool, Stop> {
        let (shared, Some(worktree)) = (self.shared.clone(), self.journal.carry.worktree.clone()) else {
            return Ok(false);
        };
        self.job.request.workdir = worktree.workdir(&shared.home);
        let is_new = worktree.first_run == self.job.run_id;
        if is_new {
            let note =
                self.attend(worktree.create(&shared, self.job.request.setup.is_some())).await?.map_err(cannot_make)?;
            note.into_iter().for_each(|note| self.journal.note(note));
        }
        Ok(is_new)
    }

    pub(super) async fn set_up(&mut self, is_new_worktree: bool) -> Result<(), Stop> {
        let (Some(script), Some(worktree)) = (self.job.request.setup.clone(), self.journal.carry.worktree.clone())
        else {
            return Ok(());
        };
        let outcome = self.shell(&script).await;
        if is_new_worktree {
            self.collect_files().await?;
            worktree.start_from_here(&self.shared).await.map_err(cannot_make)?;
        }
        match outcome? {
            (0, _) => Ok(()),
            (status, output) => Err(Stop::failed(
                ErrorKind::Isolation,
                format!("the set-up command exited with status {status}:\n{output}"),
            )),
        }
    }

    /// An agent's work is kept however the run ends.
    pub(super) async fn keep_patch(&mut self) -> Result<(), Stop> {
        let Some(worktree) = self.journal.carry.worktree.clone() else { return Ok(()) };
        let contained = self.journal.carry.contained.as_ref();
        match worktree.capture(&self.shared, &self.job.run_id, contained, &self.journal.mask).await {
            Ok(changes) => self.journal.edit().changes = changes,
            Err(error) => {
                let message = format!(
                    "No patch could be taken, so the work is only in {}: {error}",
                    self.job.workdir().display()
                );
                self.journal.note(&message);
                return Err(Stop::failed(ErrorKind::Isolation, message));
            }
        }
        let aside = worktree.note_on_work_aside(&self.shared.home, self.journal.carry.contained.as_ref());
        aside.into_iter().for_each(|note| self.journal.note(note));
        Ok(())
    }

    /// Runs the check. Returns what to tell the agent if that failed and it has another try.
    pub(super) async fn verify(&mut self, attempts: u32) -> Result<Option<String>, Stop> {
        let Some(script) = self.job.request.verify.clone() else { return Ok(None) };
        // Nothing of the agent's may still be changing what is checked.
        self.end_cli().await;
        self.journal.note(format!("Verifying: {script}"));
        let (exit_code, output) = self.shell(&script).await?;
        let report = format!("`{script}` exited with status {exit_code}:\n{output}");
        self.journal.edit().verification = Some(Verification { passed: exit_code == 0, attempts, exit_code, output });
        if exit_code == 0 {
            self.journal.note("Verification passed.");
            return Ok(None);
        }
        self.journal.note(format!("Verification failed: {report}"));
        if attempts >= self.job.request.max_attempts.unwrap_or(1) {
            return Err(Stop::failed(ErrorKind::Verify, report));
        }
        self.job.request.attempt = Some(self.job.request.attempt.unwrap_or(1).saturating_add(1));
        Ok(Some(format!("Your work does not pass its check yet. Put that right.\n\n{report}")))
    }

    /// Runs one of the user's commands in the run's place, with no vendor's key. Returns its status and masked tail.
    async fn shell(&mut self, script: &str) -> Result<(i32, String), Stop> {
        let cannot_run =
            |cause: &dyn std::fmt::Display| Stop::failed(ErrorKind::Spawn, format!("`{script}` cannot run: {cause}"));
        let env =
            crate::admission::command_environment(&self.shared, &self.job).map_err(|refusal| cannot_run(&refusal))?;
        let argv = ["/bin/sh", "-c", &format!("exec 2>&1\n{script}")].map(str::to_owned).to_vec();
        let command = self.command(argv, &env, self.job.workdir());
        let process = self.place()?.spawn(&command).await.map_err(|error| cannot_run(&error))?;
        drop(process.stdin);
        let (mut child, mut stdout, idle) = (process.child, process.stdout, self.idle_limit());
        let collect = async {
            let (mut tail, mut buffer, mut exit, mut is_open) = (VecDeque::<u8>::new(), vec![0; 16 * 1024], None, true);
            let mut deadline = Instant::now() + idle;
            while (is_open || exit.is_none()) && (exit.is_none() || Instant::now() < deadline) {
                tokio::select! {
                    biased;
                    count = stdout.read(&mut buffer), if is_open => {
                        let count = count.unwrap_or(0);
                        tail.extend(&buffer[..count]);
                        tail.drain(..tail.len().saturating_sub(2 * limits::CHECK_OUTPUT_BYTES as usize));
                        (is_open, deadline) = (count > 0, if exit.is_none() { Instant::now() + idle } else { deadline });
                    }
                    status = child.wait(), if exit.is_none() => {
                        (exit, deadline) = (Some(status), Instant::now() + LINGER);
                    }
                    () = tokio::time::sleep_until(deadline) => break,
                }
            }
            (exit, tail)
        };
        let collected = self.attend(collect).await;
        if let Some(Err(error)) =
            futures_util::future::OptionFuture::from(self.place.as_ref().map(|place| place.sweep())).await
        {
            self.journal.note(format!("Not everything that the command started could be ended: {error}"));
        }
        let (exit, tail) = collected?;
        let silence =
            || Stop::failed(ErrorKind::Idle, format!("`{script}` was silent for {}", humantime::format_duration(idle)));
        // Masked before it is cut, so that the cut splits no secret.
        let mut output = anstream::adapter::strip_str(&String::from_utf8_lossy(&Vec::from(tail))).to_string();
        self.journal.mask.text(&mut output);
        output.drain(..output.ceil_char_boundary(output.len().saturating_sub(limits::CHECK_OUTPUT_BYTES as usize)));
        let exit = exit.ok_or_else(silence)?.map_err(|lost| Stop::failed(ErrorKind::Isolation, lost.to_string()))?;
        output.extend((exit == Exit::OutOfMemory).then(|| format!("\nThe command {exit}.")));
        Ok((exit.code(), output.trim_end().to_owned()))
    }

    /// Waits for other work while no CLI runs, and still heeds controls and the time limit.
    pub(super) async fn attend<T>(&mut self, work: impl Future<Output = T>) -> Result<T, Stop> {
        let mut work = std::pin::pin!(work);
        loop {
            self.journal.flush().await;
            self.check()?;
            let deadline = self.spending.deadline;
            tokio::select! {
                biased;
                Some(envelope) = self.controls.recv() => self.obey(envelope),
                () = tokio::time::sleep_until(deadline.unwrap_or_else(Instant::now)), if deadline.is_some() => self.run_out_of_time(),
                value = &mut work => return Ok(value),
            }
        }
    }
}

fn cannot_make(error: crate::Error) -> Stop {
    Stop::failed(ErrorKind::Isolation, format!("the worktree cannot be made: {error}"))
}
