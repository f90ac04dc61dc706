//! What the local isolator knows of the operating system. `vfork` is the rest.

use std::{
    io,
    os::{fd::OwnedFd, unix::process::ExitStatusExt},
    process::ExitStatus,
    sync::LazyLock,
};

use rustix::process::{Pid, Resource, Rlimit, Signal, getrlimit, setrlimit};
pub(super) use table::{has_variable, processes_since, start_time};

#[cfg(not(target_os = "linux"))]
pub(super) use tokio::process::Child as Started;

#[cfg(target_os = "linux")]
pub(super) use super::vfork::Started;
#[cfg(target_os = "linux")]
use super::vfork::start;
use crate::{Command, Exit};

/// Each run takes four descriptors, so the usual soft limit of 1,024 would cap a server at about 250 runs.
static INHERITED_FILE_LIMIT: LazyLock<Rlimit> = LazyLock::new(|| {
    let inherited = getrlimit(Resource::Nofile);
    // macOS refuses more than this, whatever its hard limit says.
    let wanted = inherited.maximum.unwrap_or(10_240).min(65_536);
    if inherited.current.is_some_and(|current| current < wanted) {
        let _ = setrlimit(Resource::Nofile, Rlimit { current: Some(wanted), ..inherited });
    }
    inherited
});

/// With no controlling terminal, so that it can neither read the user's keys nor get their Ctrl-C.
pub(super) fn start_in_new_session(command: &Command, stdio: [OwnedFd; 3]) -> io::Result<Started> {
    if command.argv.is_empty() {
        return Err(io::Error::other("the command is empty"));
    }
    start(command, stdio, *INHERITED_FILE_LIMIT)
}

#[cfg(not(target_os = "linux"))]
#[allow(unsafe_code)]
fn start(command: &Command, [stdin, stdout, stderr]: [OwnedFd; 3], file_limit: Rlimit) -> io::Result<Started> {
    let mut builder = tokio::process::Command::new(&command.argv[0]);
    builder.args(&command.argv[1..]).env_clear().envs(&command.env).current_dir(&command.cwd);
    // SAFETY: both calls are plain system calls, which take no lock and allocate nothing.
    unsafe {
        builder.pre_exec(move || {
            rustix::process::setsid()?;
            Ok(setrlimit(Resource::Nofile, file_limit)?)
        });
    }
    builder.stdin(stdin).stdout(stdout).stderr(stderr).spawn()
}

pub(super) fn exit(status: ExitStatus) -> Exit {
    status.code().map_or_else(|| Exit::Signal(status.signal().unwrap_or(0)), Exit::Code)
}

pub(super) fn terminate_group(leader: u32) {
    let _ = pid(leader).map(|leader| rustix::process::kill_process_group(leader, Signal::TERM));
}

pub(super) fn kill(process: u32) {
    let _ = pid(process).map(|process| rustix::process::kill_process(process, Signal::KILL));
}

fn pid(number: u32) -> Option<Pid> {
    Pid::from_raw(number.try_into().ok()?)
}

/// A living process.
pub(super) struct Listed {
    pub pid: u32,
    pub parent: u32,
    pub session: u32,
    /// In the system's own unit, good only for comparing.
    pub started: u64,
}

#[cfg(target_os = "linux")]
mod table {
    use std::{
        collections::BTreeMap,
        fs::{self, File},
        io::{self, Read},
        os::unix::fs::DirEntryExt,
        sync::Mutex,
    };

    use super::Listed;
    use crate::local::family::lock;

    /// Start times by id and inode, so that a machine's old processes are read once and not after every run.
    static START_TIMES: Mutex<BTreeMap<(u32, u64), u64>> = Mutex::new(BTreeMap::new());

    pub fn processes_since(born: u64, skip: impl Fn(u32) -> bool) -> io::Result<Vec<Listed>> {
        let mut start_times = lock(&START_TIMES);
        let mut seen = Vec::new();
        let mut young = Vec::new();
        for entry in fs::read_dir("/proc")?.flatten() {
            let Some(pid) = entry.file_name().to_str().and_then(|name| name.parse().ok()) else { continue };
            let key = (pid, entry.ino());
            if let Some(started) = start_times.get(&key).filter(|started| **started < born) {
                seen.push((key, *started));
            } else if let Some((process, alive)) = (!skip(pid)).then(|| stat(pid)).flatten() {
                seen.push((key, process.started));
                young.extend((alive && process.started >= born).then_some(process));
            }
        }
        *start_times = seen.into_iter().collect();
        Ok(young)
    }

    pub fn start_time(pid: u32) -> Option<u64> {
        stat(pid).map(|(process, _)| process.started)
    }

    pub fn has_variable(pid: u32, name: &str) -> bool {
        let variables = fs::read(format!("/proc/{pid}/environ")).unwrap_or_default();
        variables.split(|byte| *byte == 0).any(|pair| pair.strip_prefix(name.as_bytes()) == Some(b"=1"))
    }

    fn stat(pid: u32) -> Option<(Listed, bool)> {
        let mut buffer = [0; 1024];
        let length = File::open(format!("/proc/{pid}/stat")).ok()?.read(&mut buffer).ok()?;
        // The program's name comes first, in brackets, and may hold anything.
        let after_name = buffer[..length].rsplit(|byte| *byte == b')').next()?;
        let fields: Vec<&str> = str::from_utf8(after_name).ok()?.split_ascii_whitespace().take(20).collect();
        let [state, parent, _, session, .., threads, _, started] = fields[..] else { return None };
        let process = Listed {
            pid,
            parent: parent.parse().ok()?,
            session: session.parse().ok()?,
            started: started.parse().ok()?,
        };
        // A process whose first thread has ended shows as a zombie while its other threads work on.
        Some((process, !matches!(state, "Z" | "X") || threads != "1"))
    }
}

#[cfg(not(target_os = "linux"))]
mod table {
    use std::{
        hash::{DefaultHasher, Hash, Hasher},
        io,
        process::Command,
    };

    use super::Listed;

    /// Start times are only told apart here, not ordered, so every process is listed.
    pub fn processes_since(_born: u64, skip: impl Fn(u32) -> bool) -> io::Result<Vec<Listed>> {
        Ok(list(&["-ax"])?.into_iter().filter(|process| !skip(process.pid)).collect())
    }

    pub fn start_time(pid: u32) -> Option<u64> {
        list(&["-p", &pid.to_string()]).ok()?.first().map(|process| process.started)
    }

    pub fn has_variable(pid: u32, name: &str) -> bool {
        use std::{sync::Mutex, time::Instant};
        // One listing serves a whole search, since each costs a process.
        static LISTING: Mutex<Option<(Instant, String)>> = Mutex::new(None);
        let mut listing = crate::local::family::lock(&LISTING);
        listing.take_if(|(taken, _)| taken.elapsed().as_millis() > 20);
        let (_, text) = listing.get_or_insert_with(|| {
            let text = ps(&["-axEww", "-o", "pid=,command="]).unwrap_or_default();
            (Instant::now(), text)
        });
        let (start, pair) = (format!("{pid} "), format!(" {name}=1"));
        text.lines().any(|line| line.trim_start().starts_with(&start) && line.contains(&pair))
    }

    fn list(selection: &[&str]) -> io::Result<Vec<Listed>> {
        let parse = |line: &str| {
            let fields: Vec<&str> = line.split_ascii_whitespace().collect();
            let [pid, parent, state, ref started @ ..] = fields[..] else { return None };
            let pid = pid.parse().ok().filter(|_| !state.starts_with('Z'))?;
            let session = rustix::process::getsid(Some(super::pid(pid)?)).ok()?.as_raw_pid().unsigned_abs();
            let mut hasher = DefaultHasher::new();
            started.hash(&mut hasher);
            Some(Listed { pid, parent: parent.parse().ok()?, session, started: hasher.finish() })
        };
        Ok(ps(&[selection, &["-o", "pid=,ppid=,state=,lstart="]].concat())?.lines().filter_map(parse).collect())
    }

    fn ps(arguments: &[&str]) -> io::Result<String> {
        Ok(String::from_utf8_lossy_owned(Command::new("/bin/ps").args(arguments).output()?.stdout))
    }
}
