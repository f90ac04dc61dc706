//! What a run does when it is told something.

use std::time::Duration;

use terret_protocol::{EventBody, Refusal, limits};
use terret_vendors::Capability;
use tokio::time::Instant;

use super::{Driver, Stop};
use crate::control::{Control, Envelope, Rejection, Reply, Sent};

/// For a CLI to end its turn when asked.
const INTERRUPT_GRACE: Duration = Duration::from_secs(2);

impl Driver {
    pub(super) fn obey(&mut self, Envelope { control, reply }: Envelope) {
        let done = Ok(Sent::default());
        let outcome = match control {
            Control::Cancel => {
                // A run that has done its work is not undone by a cancel that comes while its CLI exits.
                let is_done = self.is_ending && !self.in_turn;
                if reply.is_some() && (self.stop.is_some() || is_done) {
                    self.cli.iter_mut().for_each(|cli| cli.kill());
                }
                if !is_done {
                    self.halt(Stop::Cancelled);
                }
                done
            }
            Control::Send(text) => self.queue(text),
            Control::Interrupt if !self.in_turn => Err(Rejection::Conflict("no turn is under way".into())),
            Control::Interrupt => {
                self.was_interrupted = true;
                self.interrupt();
                done
            }
            Control::Charge(usage) => {
                self.charge(usage);
                done
            }
            Control::Close => {
                self.stays_open = false;
                done
            }
            Control::Answer { approval_id, answer } => self.take_answer(approval_id, answer).and(done),
        };
        let _ = reply.map(|reply| reply.send(outcome));
    }

    /// Asks the CLI to end its turn, and signals it if it cannot be asked or does not.
    pub(super) fn interrupt(&mut self) {
        if self.interrupt_ends.is_none() {
            let was_asked = self.cli.as_mut().is_some_and(|cli| cli.interrupt());
            self.interrupt_ends = Some(Instant::now() + if was_asked { INTERRUPT_GRACE } else { Duration::ZERO });
            self.deny_all("The turn was interrupted.");
        }
    }

    fn queue(&mut self, text: String) -> Reply {
        if self.is_ending || self.stop.is_some() || (self.job.request.conversation && !self.stays_open) {
            return Err(Rejection::Conflict("the run is ending; resume it to go on".into()));
        }
        if !self.job.can(Capability::Live) && !self.job.can(Capability::Resume) {
            return Err(Rejection::Conflict(format!("{} cannot continue a conversation", self.job.vendor())));
        }
        if text.trim().is_empty() {
            return Err(Rejection::Refused(Refusal::new("text", "it is empty")));
        }
        self.job.check_prompt(&text).map_err(Rejection::Refused)?;
        if self.inbox.len() as u64 >= limits::QUEUED_MESSAGES {
            return Err(Rejection::Busy(format!(
                "{} messages are already waiting, which is the limit",
                limits::QUEUED_MESSAGES
            )));
        }
        let queued = EventBody::MessageQueued { turn: self.messages_accepted + 1, text: text.clone() };
        if self.journal.tally.seq == 0 {
            self.opening.push(queued)
        } else {
            self.journal.record(queued)
        }
        self.inbox.push_back(text);
        self.messages_accepted += 1;
        Ok(Sent { turn: self.messages_accepted, after_seq: self.journal.tally.seq })
    }
}
