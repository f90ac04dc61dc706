//! The run's place, from its making to its removal.

use terret_isolation::{Command, Place};
use terret_protocol::ErrorKind;
use terret_vendors::Environment;
use tokio::sync::mpsc;

use super::{Driver, Stop};
use crate::{enclosure, home::Scratch};

impl Driver {
    pub(super) async fn enter_place(&mut self) -> Result<(), Stop> {
        let (shared, isolator) = (self.shared.clone(), self.isolator.clone());
        let mut shares = Vec::new();
        if let Some(enclosure) = self.enclosure.clone() {
            self.private_dir = Some(Scratch(self.job.private_dir.clone()));
            shares = self.attend(enclosure.open(&shared)).await?.map_err(failed)?;
        }
        let site = enclosure::site_of_job(&self.job, shares);
        let place: std::sync::Arc<dyn Place> = self.attend(isolator.enter(&site)).await?.map_err(failed)?.into();
        self.place = Some(place.clone());
        let (sender, mut lines) = mpsc::unbounded_channel();
        let progress = move |line| drop(sender.send(line));
        let mut opening = place.open(&progress);
        loop {
            let next = async {
                tokio::select! {
                    biased;
                    Some(line) = lines.recv() => Err(line),
                    opened = &mut opening => Ok(opened),
                }
            };
            match self.attend(next).await? {
                Ok(opened) => return opened.map_err(failed),
                Err(line) => self.journal.note(line),
            }
        }
    }

    pub(super) fn place(&self) -> Result<&dyn Place, Stop> {
        self.place.as_deref().ok_or(Stop::Cancelled)
    }

    /// `cwd` is a path of this machine.
    pub(super) fn command(&self, argv: Vec<String>, env: &Environment, cwd: &std::path::Path) -> Command {
        let env = env.iter().map(|(name, value)| (name.to_owned(), value.to_owned())).collect();
        Command { argv, env, cwd: self.job.view.inside(cwd) }
    }

    /// Starts the scripted model, where the CLI can reach it.
    pub(super) async fn start_rehearsal(&mut self) -> Result<(), Stop> {
        let (Some(rehearsal), Some(place)) = (&self.rehearsal, &self.place) else { return Ok(()) };
        let model = rehearsal.start(&mut self.job, &**place).await;
        self.scripted_model = Some(model.map_err(|error| Stop::failed(ErrorKind::Spawn, error.to_string()))?);
        Ok(())
    }

    /// Gets the files as the place has them now, in a state that this machine's git can be run on.
    pub(super) async fn collect_files(&mut self) -> Result<(), Stop> {
        let (Some(place), Some(enclosure)) = (self.place.clone(), self.enclosure.clone()) else { return Ok(()) };
        place.bring_back().await.map_err(not_brought_back)?;
        enclosure.defuse(&self.shared).await.map_err(failed)?.into_iter().for_each(|note| self.journal.note(note));
        Ok(())
    }

    /// Ends all that the run started, and removes the run's place and files. It fails if work was left behind.
    pub(super) async fn leave(&mut self) -> Result<(), Stop> {
        self.end_all().await;
        self.scripted_model = None;
        let mut kept = Ok(());
        if let Some(place) = self.place.take() {
            kept = place.bring_back().await.map_err(not_brought_back);
            if let Err(error) = place.leave().await {
                self.journal.note(format!("The run's place could not be removed: {error}"));
            }
        }
        if let Some(enclosure) = self.enclosure.take() {
            match enclosure.close(&self.shared).await {
                Ok(notes) => notes.into_iter().for_each(|note| self.journal.note(note)),
                Err(error) => kept = Err(failed(error)),
            }
        }
        self.private_dir = None;
        if let Err(Stop::Failed(error)) = &kept {
            self.journal.note(format!("Not all of the work was kept: {}", error.message));
        }
        kept
    }
}

fn failed(cause: impl std::fmt::Display) -> Stop {
    Stop::failed(ErrorKind::Isolation, cause.to_string())
}

fn not_brought_back(error: std::io::Error) -> Stop {
    failed(format!("the files could not be brought back: {error}"))
}
