//! Starts a command on Linux without copying this process.
//!
//! The standard library forks for a child that needs its own session or limits. That takes time in proportion to the
//! host's memory, and a Python host may have gigabytes.

#![allow(unsafe_code)]

use std::{
    ffi::{CString, OsStr, c_char, c_int, c_void},
    io,
    mem::MaybeUninit,
    os::{
        fd::{AsRawFd, OwnedFd, RawFd},
        unix::{ffi::OsStrExt, process::ExitStatusExt},
    },
    process::ExitStatus,
    ptr::{null, null_mut},
    time::Duration,
};

use rustix::process::{Pid, PidfdFlags, Resource, Rlimit, WaitOptions, pidfd_open, waitpid};
use tokio::io::{Interest, unix::AsyncFd};

use crate::Command;

/// `execvpe` also copies the arguments' addresses there, for a script that names no interpreter.
const STACK_BYTES: usize = 64 * 1024;
/// What `execvp` searches when there is no `PATH`.
const DEFAULT_PATH: &str = "/bin:/usr/bin";
/// For a kernel that has no descriptors for processes.
const LOOK_EVERY: Duration = Duration::from_millis(10);

/// All that the child needs, made beforehand since it may not allocate.
struct Plan<'a> {
    program: CString,
    argv: &'a [*const c_char],
    env: &'a [*const c_char],
    cwd: CString,
    stdio: [RawFd; 3],
    file_limit: Rlimit,
    /// Why it did not get as far as its program.
    errno: c_int,
}

/// Dropping it leaves the process running.
pub(super) struct Started {
    pid: Pid,
    exited: Option<AsyncFd<OwnedFd>>,
    status: Option<ExitStatus>,
}

pub(super) fn start(command: &Command, stdio: [OwnedFd; 3], file_limit: Rlimit) -> io::Result<Started> {
    let text = |text: &OsStr| CString::new(text.as_bytes());
    let path = command.env.get(OsStr::new("PATH")).map_or(DEFAULT_PATH.as_ref(), |path| path.as_os_str());
    let program = match command.argv[0].as_str() {
        name if name.contains('/') => name.into(),
        name => which::which_in(name, Some(path), &command.cwd).map_err(|_| rustix::io::Errno::NOENT)?,
    };
    let argv = command.argv.iter().map(|word| text(word.as_ref())).collect::<Result<Vec<_>, _>>()?;
    let pairs = command.env.iter().map(|(name, value)| text(&[name.as_os_str(), value].join("=".as_ref() as &OsStr)));
    let env = pairs.collect::<Result<Vec<_>, _>>()?;
    let addresses = |texts: &[CString]| texts.iter().map(|text| text.as_ptr()).chain([null()]).collect::<Vec<_>>();
    // A host that has closed its own stdin may have been given that number for one of these.
    let lift = |end: OwnedFd| if end.as_raw_fd() > 2 { Ok(end) } else { rustix::io::fcntl_dupfd_cloexec(end, 3) };
    let [stdin, stdout, stderr] = stdio.map(lift);
    let stdio = [stdin?, stdout?, stderr?];
    let mut plan = Plan {
        program: text(program.as_os_str())?,
        argv: &addresses(&argv),
        env: &addresses(&env),
        cwd: text(command.cwd.as_os_str())?,
        stdio: stdio.each_ref().map(AsRawFd::as_raw_fd),
        file_limit,
        errno: 0,
    };
    let pid = clone(&mut plan)?;
    if plan.errno != 0 {
        let _ = waitpid(Some(pid), WaitOptions::empty());
        return Err(io::Error::from_raw_os_error(plan.errno));
    }
    // SAFETY: it owns the descriptor, which so stays open and the same.
    let watch = |process: OwnedFd| unsafe { AsyncFd::register_with_interest(process, Interest::READABLE) }.ok();
    Ok(Started { pid, exited: pidfd_open(pid, PidfdFlags::empty()).ok().and_then(watch), status: None })
}

/// Returns once the child has become its program, or has failed to.
fn clone(plan: &mut Plan) -> io::Result<Pid> {
    let mut stack = Vec::<u128>::with_capacity(STACK_BYTES / size_of::<u128>() + plan.argv.len());
    let top = stack.spare_capacity_mut().as_mut_ptr_range().end;
    let (mut all, mut before) = (MaybeUninit::uninit(), MaybeUninit::uninit());
    // SAFETY: this thread sleeps for as long as the child shares its memory, so the plan and the stack outlive their
    // use. Signals are blocked meanwhile, so that no handler of the host's runs in the child.
    let (pid, error) = unsafe {
        libc::sigfillset(all.as_mut_ptr());
        libc::pthread_sigmask(libc::SIG_SETMASK, all.as_ptr(), before.as_mut_ptr());
        let flags = libc::CLONE_VM | libc::CLONE_VFORK | libc::SIGCHLD;
        let outcome = (libc::clone(child, top.cast(), flags, (&raw mut *plan).cast()), io::Error::last_os_error());
        libc::pthread_sigmask(libc::SIG_SETMASK, before.as_ptr(), null_mut());
        outcome
    };
    Pid::from_raw(pid.max(0)).ok_or(error)
}

extern "C" fn child(plan: *mut c_void) -> c_int {
    // SAFETY: it is the plan that `clone` passed, which nothing else touches now.
    let plan = unsafe { &mut *plan.cast::<Plan>() };
    plan.errno = become_program(plan).raw_os_error().unwrap_or(libc::EINVAL);
    127
}

/// It makes only system calls: the memory, and every lock in it, is still the parent's.
fn become_program(plan: &Plan) -> io::Error {
    let prepared = rustix::process::setsid()
        .and_then(|_| rustix::process::setrlimit(Resource::Nofile, plan.file_limit))
        .and_then(|()| rustix::process::chdir(plan.cwd.as_c_str()));
    if let Err(error) = prepared {
        return error.into();
    }
    // SAFETY: each pointer is to a local or into the plan, whose lists end with a null.
    unsafe {
        if plan.stdio.into_iter().zip(0..).any(|(from, to)| libc::dup2(from, to) < 0) {
            return io::Error::last_os_error();
        }
        for signal in 1..=libc::SIGRTMAX() {
            let mut action = MaybeUninit::<libc::sigaction>::zeroed();
            libc::sigaction(signal, null(), action.as_mut_ptr());
            // Rust and Python ignore SIGPIPE for themselves alone.
            if signal == libc::SIGPIPE || ![libc::SIG_DFL, libc::SIG_IGN].contains(&action.assume_init().sa_sigaction) {
                libc::signal(signal, libc::SIG_DFL);
            }
        }
        let mut none = MaybeUninit::uninit();
        libc::sigemptyset(none.as_mut_ptr());
        libc::sigprocmask(libc::SIG_SETMASK, none.as_ptr(), null_mut());
        libc::execvpe(plan.program.as_ptr(), plan.argv.as_ptr(), plan.env.as_ptr());
    }
    io::Error::last_os_error()
}

impl Started {
    /// `None` once it has been reaped.
    pub fn id(&self) -> Option<u32> {
        self.status.is_none().then(|| self.pid.as_raw_pid().unsigned_abs())
    }

    /// Dropping the future loses nothing.
    pub async fn wait(&mut self) -> io::Result<ExitStatus> {
        loop {
            match (self.status, &self.exited) {
                (Some(status), _) => return Ok(status),
                (None, Some(exited)) => exited.readable().await?.clear_ready(),
                (None, None) => tokio::time::sleep(LOOK_EVERY).await,
            }
            self.status = reap(self.pid, WaitOptions::NOHANG)?;
        }
    }
}

impl Drop for Started {
    fn drop(&mut self) {
        let pid = self.pid;
        if self.status.is_none() && matches!(reap(pid, WaitOptions::NOHANG), Ok(None)) {
            let _ = std::thread::Builder::new().spawn(move || reap(pid, WaitOptions::empty()));
        }
    }
}

fn reap(pid: Pid, options: WaitOptions) -> io::Result<Option<ExitStatus>> {
    let reaped = rustix::io::retry_on_intr(|| waitpid(Some(pid), options))?;
    Ok(reaped.map(|(_, status)| ExitStatus::from_raw(status.as_raw())))
}
