//! A throwaway world for one test: its own home, store, repository and environment.

use std::{
    collections::BTreeMap,
    fs,
    io::Write,
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    sync::LazyLock,
    time::{Duration, Instant},
};

use serde_json::{Value, json};
use tempfile::TempDir;

pub const TERRET: &str = env!("CARGO_BIN_EXE_terret");

pub fn repository_root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).unwrap().to_owned()
}

pub fn fixture(name: &str) -> String {
    format!("{}/tests/fixtures/{name}", env!("CARGO_MANIFEST_DIR"))
}

/// The pinned CLIs, then only the tools that tests need, so that no CLI of this machine can be picked up.
static PATH: LazyLock<String> = LazyLock::new(|| {
    let clis = repository_root().join("target/clis/node_modules/.bin");
    assert!(clis.join("claude").exists(), "the pinned CLIs are missing: run scripts/test, which installs them");
    let tools = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap().keep();
    // Version managers put shims on PATH that need the user's home.
    for (name, arguments) in
        [("python3", ["-c", "import sys; print(sys.executable)"]), ("node", ["-p", "process.execPath"])]
    {
        let real = Command::new(name).args(arguments).output().unwrap().stdout;
        std::os::unix::fs::symlink(String::from_utf8(real).unwrap().trim(), tools.join(name)).unwrap();
    }
    let tmux = String::from_utf8(Command::new("sh").args(["-c", "command -v tmux"]).output().unwrap().stdout).unwrap();
    std::os::unix::fs::symlink(tmux.trim(), tools.join("tmux")).expect("the tests need tmux");
    std::os::unix::fs::symlink(TERRET, tools.join("terret")).unwrap();
    format!("{}:{}:/usr/bin:/bin", clis.display(), tools.display())
});

pub struct World {
    pub root: PathBuf,
    /// A git repository, and the directory that commands start in.
    pub work: PathBuf,
    pub env: BTreeMap<String, String>,
    _directory: TempDir,
}

impl World {
    pub fn new() -> Self {
        // Outside this checkout, whose own files a CLI would read, and outside /tmp, where sandboxes allow writes.
        let directory = tempfile::Builder::new().prefix("terret-").tempdir_in("/var/tmp").unwrap();
        let root = directory.path().canonicalize().unwrap();
        let at = |name: &str| root.join(name).display().to_string();
        let env = [
            ("PATH", PATH.clone()),
            ("LANG", "C.UTF-8".into()),
            ("HOME", at("home")),
            ("TERRET_HOME", at("state")),
            ("TERRET_CONFIG", at("config.toml")),
            ("TERRET_REHEARSAL_CACHE", format!("{}/rehearsal-cache", env!("CARGO_TARGET_TMPDIR"))),
        ];
        let env = env.into_iter().map(|(name, value)| (name.to_owned(), value)).collect();
        let world = Self { work: root.join("wörk dir"), root, env, _directory: directory };
        fs::create_dir_all(&world.work).unwrap();
        fs::create_dir_all(world.root.join("home")).unwrap();
        world.configure("");
        world.sh("git init -q .").ok();
        world
    }

    /// A world whose vendor `child` is this shell script. `settings` are further lines of its definition.
    pub fn with_child(settings: &str, script: &str) -> Self {
        let world = Self::new();
        let path = world.file("child.sh", script);
        world.configure(&format!("[vendors.child]\nargv = ['sh', '{path}']\n{settings}"));
        world
    }

    pub fn configure(&self, toml: &str) {
        self.file("config.toml", toml);
    }

    /// Writes a file outside the repository, and returns its path.
    pub fn file(&self, name: &str, content: impl AsRef<[u8]>) -> String {
        let path = self.root.join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        path.display().to_string()
    }

    /// Writes a file in the repository.
    pub fn put(&self, name: &str, content: impl AsRef<[u8]>) {
        self.file(self.work.join(name).to_str().unwrap(), content);
    }

    pub fn read(&self, name: &str) -> Option<String> {
        fs::read_to_string(self.work.join(name)).ok()
    }

    pub fn program(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.env_clear().envs(&self.env).current_dir(&self.work);
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    pub fn sh(&self, script: &str) -> Ran {
        Ran::from(self.program("sh").args(["-c", script]).output().unwrap())
    }

    pub fn terret(&self, arguments: &[&str]) -> Ran {
        self.spawn(arguments).wait()
    }

    /// What goes before a command. Root would write wherever it likes.
    pub fn without_privilege() -> &'static str {
        if rustix::process::geteuid().is_root() { "setpriv --bounding-set=-dac_override,-dac_read_search" } else { "" }
    }

    pub fn terret_without_privilege(&self, arguments: &str) -> Ran {
        self.sh(&format!("{} terret {arguments}", Self::without_privilege()))
    }

    pub fn spawn(&self, arguments: &[&str]) -> Background {
        Background(Some(self.program(TERRET).args(arguments).spawn().unwrap()))
    }

    pub fn terret_with_stdin(&self, arguments: &[&str], input: &[u8]) -> Ran {
        let mut child = self.program(TERRET).args(arguments).stdin(Stdio::piped()).spawn().unwrap();
        let _ = child.stdin.take().unwrap().write_all(input);
        Background(Some(child)).wait()
    }

    /// `terret run`, with its result and events.
    pub fn run(&self, arguments: &[&str]) -> Finished {
        self.finished(self.terret(&[&["run", "--output", "json"], arguments].concat()))
    }

    /// Runs a real CLI against a script that has these steps.
    pub fn rehearse(&self, vendor: &str, steps: &str, flags: &[&str]) -> Finished {
        self.run(&[&[vendor, "Do the task.", "--timeout", "3m", "--rehearse", &self.script(steps)], flags].concat())
    }

    /// `steps` holds one step a line, as the inside of an inline table.
    pub fn script(&self, steps: &str) -> String {
        let steps: String =
            steps.lines().filter(|line| !line.trim().is_empty()).map(|line| format!("{{ {line} }},\n")).collect();
        self.file("script.toml", format!("step = [\n{steps}]"))
    }

    /// Also checks what holds for every run, however it ends.
    pub fn finished(&self, ran: Ran) -> Finished {
        let result = ran.json();
        let id = result["run_id"].as_str().unwrap().to_owned();
        let events = self.events(&id);
        let finished = Finished { id, result, events, ran };
        assert_eq!(finished.events[0]["kind"], "run_started");
        assert_eq!(finished.events.last().unwrap()["reason"], finished.result["finish_reason"]);
        assert_eq!((finished.of("run_started").len(), finished.of("run_finished").len()), (1, 1));
        assert_eq!(finished.of("tool_call_started").len(), finished.of("tool_call_finished").len(), "{finished}");
        assert!((1..).zip(&finished.events).all(|(seq, event)| event["seq"] == seq && event["run_id"] == *finished.id));
        assert_eq!(self.terret(&["show", &finished.id, "--output", "json"]).json(), finished.result);
        finished
    }

    pub fn events(&self, run: &str) -> Vec<Value> {
        self.terret(&["logs", run, "--output", "events"])
            .ok()
            .lines()
            .map(|line| serde_json::from_str(line).unwrap())
            .collect()
    }

    /// Waits until the newest run satisfies the test, and returns its id.
    pub fn await_run(&self, test: impl Fn(&Value) -> bool) -> String {
        let newest = || self.terret(&["runs", "--output", "json"]).json()[0].clone();
        eventually("the run to get there", || Some(newest()).filter(|run| !run.is_null() && test(run)))["run_id"]
            .as_str()
            .unwrap()
            .to_owned()
    }

    /// Waits for a file in the repository to hold a whole line.
    pub fn await_file(&self, name: &str) -> String {
        eventually(name, || self.read(name).filter(|text| text.ends_with('\n'))).trim().to_owned()
    }

    pub fn rehearsal(&self, first_run: &str) -> PathBuf {
        self.root.join("state/rehearsals").join(first_run)
    }

    /// All that the scripted model was sent, one request a line.
    pub fn requests(&self, first_run: &str) -> String {
        fs::read_to_string(self.rehearsal(first_run).join("requests.jsonl")).unwrap()
    }

    /// Whether the text is anywhere in the bytes of the database.
    pub fn store_holds(&self, text: &str) -> bool {
        let files =
            ["store.sqlite", "store.sqlite-wal"].map(|name| fs::read(self.root.join("state").join(name)).unwrap());
        files.iter().any(|bytes| String::from_utf8_lossy(bytes).contains(text))
    }

    pub fn private_files(&self) -> Vec<PathBuf> {
        snapshot(&self.root.join("state/live")).into_keys().collect()
    }

    /// The repository's files, less git's own.
    pub fn work_files(&self) -> BTreeMap<PathBuf, Vec<u8>> {
        snapshot(&self.work).into_iter().filter(|(path, _)| !path.starts_with(self.work.join(".git"))).collect()
    }
}

pub fn snapshot(directory: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let paths = fs::read_dir(directory).into_iter().flatten().map(|entry| entry.unwrap().path());
    paths
        .flat_map(|path| {
            if path.is_dir() { snapshot(&path) } else { [(path.clone(), fs::read(path).unwrap_or_default())].into() }
        })
        .collect()
}

/// The deadline only keeps a broken test from hanging.
pub fn eventually<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let began = Instant::now();
    loop {
        if let Some(found) = probe() {
            return found;
        }
        assert!(began.elapsed() < Duration::from_secs(120), "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(50));
    }
}

/// Whether a live process has this word as an argument. It sees into sandboxes, whose ids mean nothing here.
pub fn is_running(word: &str) -> bool {
    let commands = fs::read_dir("/proc").unwrap().filter_map(|entry| fs::read(entry.ok()?.path().join("cmdline")).ok());
    commands.into_iter().any(|command| command.split(|byte| *byte == 0).any(|argument| argument == word.as_bytes()))
}

/// A number of seconds for `sleep` that no other test uses.
pub fn unique_seconds() -> String {
    static NEXT: std::sync::atomic::AtomicU32 = std::sync::atomic::AtomicU32::new(0);
    format!("600.{}{:03}", std::process::id(), NEXT.fetch_add(1, std::sync::atomic::Ordering::Relaxed))
}

/// A started command, which is killed if the test ends first.
pub struct Background(pub Option<Child>);

impl Background {
    pub fn wait(mut self) -> Ran {
        Ran::from(self.0.take().unwrap().wait_with_output().unwrap())
    }

    pub fn child(&mut self) -> &mut Child {
        self.0.as_mut().unwrap()
    }

    pub fn signal(&mut self, signal: rustix::process::Signal) {
        rustix::process::kill_process(rustix::process::Pid::from_child(self.child()), signal).unwrap();
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        if let Some(child) = &mut self.0 {
            let _ = child.kill().and_then(|()| child.wait());
        }
    }
}

#[derive(Debug)]
pub struct Ran {
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl From<std::process::Output> for Ran {
    fn from(output: std::process::Output) -> Self {
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self { status: output.status.code(), stdout: text(output.stdout), stderr: text(output.stderr) }
    }
}

impl Ran {
    #[track_caller]
    pub fn ok(self) -> String {
        assert_eq!(self.status, Some(0), "{}", self.stderr);
        self.stdout
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}: {self:?}"))
    }

    /// Exit status 2, with all these words in the message.
    #[track_caller]
    pub fn refused(self, words: &[&str]) {
        assert_eq!((self.status, self.stdout.as_str()), (Some(2), ""), "{}", self.stderr);
        words.iter().for_each(|word| assert!(self.stderr.contains(word), "no `{word}` in: {}", self.stderr));
    }
}

pub struct Finished {
    pub id: String,
    pub result: Value,
    pub events: Vec<Value>,
    pub ran: Ran,
}

impl Finished {
    pub fn of(&self, kind: &str) -> Vec<&Value> {
        self.events.iter().filter(|event| event["kind"] == kind).collect()
    }

    /// One field of every event of a kind, joined.
    pub fn joined(&self, kind: &str, field: &str) -> String {
        self.of(kind).iter().map(|event| event[field].as_str().unwrap()).collect()
    }

    pub fn notes(&self) -> String {
        self.joined("note", "message")
    }

    pub fn calls(&self) -> &Vec<Value> {
        self.result["tool_calls"].as_array().unwrap()
    }

    pub fn denied_kinds(&self) -> Vec<&str> {
        self.result["denied_tools"].as_array().unwrap().iter().map(|tool| tool["tool_kind"].as_str().unwrap()).collect()
    }

    pub fn tokens(&self) -> [u64; 4] {
        ["input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens"]
            .map(|key| self.result["usage"][key].as_u64().unwrap())
    }

    #[track_caller]
    pub fn completed(self, final_text: &str) -> Self {
        let outcome = (self.ran.status, &self.result["finish_reason"], &self.result["final_text"]);
        assert!(outcome == (Some(0), &json!("completed"), &json!(final_text)), "{self}");
        self
    }

    #[track_caller]
    pub fn failed(self, status: i32, kind: &str, words: &str) -> Self {
        let error = &self.result["error"];
        assert!(
            self.ran.status == Some(status)
                && error["kind"] == kind
                && error["message"].as_str().unwrap().contains(words),
            "{self}"
        );
        self
    }

    #[track_caller]
    pub fn cancelled(self) -> Self {
        assert!(self.ran.status == Some(130) && self.result["finish_reason"] == "cancelled", "{self}");
        self
    }
}

impl std::fmt::Display for Finished {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let told = self.events.iter().filter(|event| event["kind"] != "raw_vendor_event");
        told.take(60).try_for_each(|event| writeln!(formatter, "{:.330}", event.to_string()))?;
        write!(formatter, "{:.1500}", self.ran.stderr)
    }
}
