//! One start of a CLI: its pipes, its dialect, and the sequence that ends it.
//!
//! The exit, the end of the output and the vendor's last event are separate facts, and each has a deadline.

use std::{future::pending, io, time::Duration};

use terret_isolation::{Child, Exit, Place, Process, Reader, Writer};
use terret_protocol::limits::FRAME_BYTES;
use terret_vendors::{
    Dialect, Frame, Framer, Job, Launch,
    dialect::{Action, Delivery, Output},
};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    time::{Instant, timeout},
};

use super::{
    http::{Sent, Subscription, fetch},
    stderr::Stderr,
};
use crate::mask::Mask;

/// For a CLI to exit by itself, and again after a signal.
const GRACE: Duration = Duration::from_secs(2);
/// For the output to end after the exit, and again after the sweep. A descendant may hold the pipe for ever.
const LINGER: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Phase {
    Running,
    Closing,
    Signalled,
    Exited,
    Swept,
    Gone,
}

pub(super) struct Cli {
    pub dialect: Box<dyn Dialect>,
    pub output: Output,
    pub launch: Launch,
    pub stderr: Stderr,
    pub exit: Option<Exit>,
    /// Why its place was lost, if that is how it ended.
    pub loss: Option<String>,
    /// Terret has signalled it, so its exit status says nothing about its work.
    pub was_stopped: bool,
    pub has_printed: bool,
    pub last_heard: Instant,
    child: Box<dyn Child>,
    input: Input,
    stdout_pipe: Option<Reader>,
    stderr_pipe: Option<Reader>,
    stderr_buffer: Vec<u8>,
    framer: Framer,
    feed: Option<Subscription>,
    timer: Option<Instant>,
    phase: Phase,
    phase_ends: Option<Instant>,
}

/// Bytes on their way to the CLI. They are written while its output is read, so neither side can block the other.
struct Input {
    pipe: Option<Writer>,
    bytes: Vec<u8>,
    written: usize,
    closing: bool,
}

impl Input {
    async fn write_some(&mut self) {
        let (Some(pipe), true) = (&mut self.pipe, self.written < self.bytes.len() || self.closing) else {
            return pending().await;
        };
        if self.written == self.bytes.len() {
            let _ = pipe.shutdown().await;
            self.pipe = None;
            return;
        }
        match pipe.write(&self.bytes[self.written..]).await {
            Ok(count) if count > 0 => self.written += count,
            // A CLI need not read its input.
            _ => (self.pipe, self.written) = (None, self.bytes.len()),
        }
        if self.written == self.bytes.len() {
            (self.bytes, self.written) = (Vec::new(), 0);
        }
    }
}

impl Cli {
    pub fn new(process: Process, mut launch: Launch, mut dialect: Box<dyn Dialect>, job: &Job, mask: Mask) -> Self {
        let bytes = std::mem::take(&mut launch.stdin).into_bytes();
        let input = Input { pipe: Some(process.stdin), bytes, written: 0, closing: !dialect.is_two_way() };
        let mut output = Output::new(job.request.vendor.clone());
        dialect.start(&mut output);
        Self {
            dialect,
            output,
            launch,
            stderr: Stderr::new(mask),
            exit: None,
            loss: None,
            was_stopped: false,
            has_printed: false,
            last_heard: Instant::now(),
            child: process.child,
            input,
            stdout_pipe: Some(process.stdout),
            stderr_pipe: Some(process.stderr),
            stderr_buffer: Vec::with_capacity(256),
            framer: Framer::new(job.definition.framing()),
            feed: None,
            timer: None,
            phase: Phase::Running,
            phase_ends: None,
        }
    }

    pub fn is_gone(&self) -> bool {
        self.phase == Phase::Gone
    }

    /// It has not been told to end, and has not ended.
    pub fn is_running(&self) -> bool {
        self.phase == Phase::Running
    }

    pub fn takes_messages(&self) -> bool {
        self.is_running() && self.dialect.is_two_way()
    }

    /// When [`settle`](Self::settle) next has something to do.
    pub fn deadline(&self) -> Option<Instant> {
        self.timer.into_iter().chain(self.phase_ends).min()
    }

    /// Waits for one piece of I/O and gives it to the dialect. Dropping the future loses nothing.
    pub async fn advance(&mut self) {
        let feed = async {
            match &mut self.feed {
                Some(feed) => feed.events.recv().await,
                None => pending().await,
            }
        };
        tokio::select! {
            is_open = read(&mut self.stdout_pipe, self.framer.buffer()) => self.take_stdout(is_open),
            is_open = read(&mut self.stderr_pipe, &mut self.stderr_buffer) => self.take_stderr(is_open),
            () = self.input.write_some() => {}
            exit = self.child.wait(), if self.exit.is_none() => {
                self.loss = exit.as_ref().err().map(ToString::to_string);
                self.exit = Some(exit.unwrap_or(Exit::Code(-1)));
                self.enter(Phase::Exited, LINGER);
            }
            event = feed => self.take_feed(event),
        }
    }

    fn take_feed(&mut self, event: Option<Sent>) {
        match event {
            Some(Sent::Whole(data)) => self.dialect.receive(Delivery::Feed(&data), &mut self.output),
            Some(Sent::TooLong) => note_too_long(&mut self.output),
            None => {
                self.feed = None;
                self.dialect.receive(Delivery::FeedEnded, &mut self.output);
            }
        }
    }

    fn take_stdout(&mut self, is_open: bool) {
        let (dialect, out) = (&mut self.dialect, &mut self.output);
        let each = |frame: Frame<'_>| match frame {
            Frame::Whole(frame) => dialect.frame(frame, out),
            Frame::TooLong => note_too_long(out),
            Frame::CutShort => out.note("The output ended inside a frame."),
        };
        if is_open {
            (self.has_printed, self.last_heard) = (true, Instant::now());
            self.framer.drain(each);
        } else {
            self.framer.finish(each);
            self.stdout_pipe = None;
            if self.dialect.is_two_way() {
                self.close();
            }
        }
    }

    fn take_stderr(&mut self, is_open: bool) {
        self.last_heard = Instant::now();
        self.stderr.push(&self.stderr_buffer, &mut *self.dialect, &mut self.output);
        let wanted = (2 * self.stderr_buffer.len()).min(32 * 1024);
        self.stderr_buffer.clear();
        self.stderr_buffer.reserve(wanted);
        if !is_open {
            self.stderr.finish(&mut *self.dialect, &mut self.output);
            self.stderr_pipe = None;
        }
    }

    /// Does an action that concerns only the CLI, or gives it back.
    pub async fn perform(&mut self, action: Action, place: &dyn Place) -> Option<Action> {
        match action {
            Action::Write(bytes) if self.input.pipe.is_some() && !self.input.closing => self.input.bytes.extend(bytes),
            Action::Write(_) => {}
            Action::CloseStdin => self.input.closing = true,
            Action::Terminate => self.terminate().await,
            Action::Timer(delay) => self.timer = Some(Instant::now() + delay),
            Action::Subscribe(endpoint) => {
                self.feed = Some(Subscription::open(place.connect(endpoint.port).await, endpoint))
            }
            Action::Fetch(endpoint, body) => {
                let response = fetch(place.connect(endpoint.port).await, endpoint, body).await;
                self.dialect.receive(Delivery::Response(response.as_deref()), &mut self.output);
            }
            Action::ReadFile { path, offset } => {
                let bytes = place.read_file(&path, offset).await.unwrap_or_default();
                self.dialect.receive(Delivery::File(&bytes), &mut self.output);
            }
            other => return Some(other),
        }
        None
    }

    /// Asks it to end its turn. False if it cannot be asked.
    pub fn interrupt(&mut self) -> bool {
        self.child.note_descendants();
        self.is_running() && self.dialect.interrupt(&mut self.output)
    }

    /// Lets it exit by itself, for a while.
    pub fn close(&mut self) {
        if self.is_running() {
            self.child.note_descendants();
            self.dialect.close(&mut self.output);
            self.enter(Phase::Closing, GRACE);
        }
        self.limit_time();
    }

    /// It has begun a further turn while closing, and may finish that first.
    pub fn give_time(&mut self) {
        self.phase_ends.take_if(|_| self.phase == Phase::Closing);
    }

    pub fn limit_time(&mut self) {
        if self.phase == Phase::Closing {
            self.phase_ends.get_or_insert(Instant::now() + GRACE);
        }
    }

    pub async fn terminate(&mut self) {
        if self.phase < Phase::Signalled {
            self.was_stopped = true;
            let delay = if self.child.terminate().await.is_ok() { GRACE } else { Duration::ZERO };
            self.enter(Phase::Signalled, delay);
        }
    }

    /// Skips all waiting.
    pub fn kill(&mut self) {
        if self.phase < Phase::Swept {
            self.was_stopped |= self.exit.is_none();
            (self.phase, self.phase_ends) = (self.phase.max(Phase::Signalled), Some(Instant::now()));
        }
    }

    /// Takes the next step of ending that is due. An error means that something may still be running.
    pub async fn settle(&mut self, place: &dyn Place) -> io::Result<()> {
        let now = Instant::now();
        if self.timer.take_if(|timer| *timer <= now).is_some() {
            self.dialect.receive(Delivery::Timer, &mut self.output);
        }
        let is_due = self.phase_ends.is_some_and(|end| end <= now);
        let mut swept = Ok(());
        match self.phase {
            Phase::Closing if is_due => self.terminate().await,
            Phase::Signalled | Phase::Exited if is_due || self.is_drained() => {
                swept = place.sweep().await;
                self.enter(Phase::Swept, LINGER);
            }
            Phase::Swept if is_due => self.abandon_pipes().await,
            _ => {}
        }
        if self.phase == Phase::Swept && self.is_drained() {
            (self.phase, self.phase_ends, self.timer, self.feed) = (Phase::Gone, None, None, None);
            self.dialect.exited(self.exit.map_or(-1, Exit::code), &mut self.output);
        }
        swept
    }

    /// Something that the sweep could not find holds a pipe. What the CLI itself wrote is at most one pipe's worth.
    async fn abandon_pipes(&mut self) {
        for _ in 0..128 {
            if self.is_drained() || timeout(Duration::from_millis(5), self.advance()).await.is_err() {
                break;
            }
        }
        if self.stdout_pipe.is_some() {
            self.take_stdout(false);
        }
        if self.stderr_pipe.is_some() {
            self.take_stderr(false);
        }
        self.exit.get_or_insert(Exit::Code(-1));
    }

    fn is_drained(&self) -> bool {
        self.exit.is_some() && self.stdout_pipe.is_none() && self.stderr_pipe.is_none()
    }

    /// Phases only go forwards.
    fn enter(&mut self, phase: Phase, length: Duration) {
        if phase > self.phase {
            (self.phase, self.phase_ends) = (phase, Some(Instant::now() + length));
        }
    }
}

/// Appends one read. Returns whether the pipe is still open, and never returns once it has closed.
async fn read(pipe: &mut Option<Reader>, buffer: &mut Vec<u8>) -> bool {
    match pipe {
        Some(pipe) => pipe.read_buf(buffer).await.is_ok_and(|count| count > 0),
        None => pending().await,
    }
}

fn note_too_long(out: &mut Output) {
    out.note(format!("A frame of output is past the limit of {} MiB, and is skipped.", FRAME_BYTES >> 20));
}
