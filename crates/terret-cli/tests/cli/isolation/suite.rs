//! What every isolator must do, through its trait.

use std::{future::Future, path::Path, sync::Arc};

use terret::{
    Isolation, RunId,
    isolation::{Command, Docker, Exit, Files, Image, Isolator, Kubernetes, Local, Place, Process, Share, Site},
};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::*;

everywhere!(pipes_and_statuses, ending_takes_the_whole_tree, clean_up_needs_only_the_site, files_and_ports);

struct Fixture {
    isolator: Arc<dyn Isolator>,
    site: Site,
    place: Box<dyn Place>,
    cwd: std::path::PathBuf,
}

fn with_place<F: Future<Output = ()>>(name: &str, test: impl FnOnce(Arc<Fixture>) -> F) {
    let world = world_on(name);
    let variable = |name: &str| world.env.get(name).map(String::as_str);
    let (isolator, mut isolation): (Arc<dyn Isolator>, _) = match kind(name) {
        "local" => (Arc::new(Local::new(world.root.join("scratch"))), Isolation::Local {}),
        "docker" => (Arc::new(Docker::new(variable)), Isolation::Docker(Default::default())),
        _ => (Arc::new(Kubernetes::new(variable)), Isolation::Kubernetes(Default::default())),
    };
    isolator.check(&mut isolation).unwrap();
    let site = Site {
        run_id: RunId(format!("cli-run-{}", unique_seconds().replace('.', "-"))),
        isolation,
        default_image: Some(Image { name: SMALL.into(), build_command: String::new() }),
        shares: vec![Share { host: world.work.clone(), inside: "/work".into(), read_only: false, is_work_tree: true }],
        ..Site::default()
    };
    let (id, cwd) =
        (site.run_id.0.clone(), if isolator.files() == Files::Same { world.work.clone() } else { "/work".into() });
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let place = isolator.enter(&site).await.unwrap();
        place.open(&drop).await.unwrap();
        let fixture = Arc::new(Fixture { isolator, site, place, cwd });
        test(fixture.clone()).await;
        fixture.place.sweep().await.unwrap();
        fixture.place.leave().await.unwrap();
    });
    assert_eq!(leftovers(name, &id), "");
}

impl Fixture {
    fn command(&self, script: &str, arguments: &[&str]) -> Command {
        let argv = ["sh", "-c", script, "sh"].iter().chain(arguments).map(|word| word.to_string()).collect();
        let env = [("PATH", "/usr/local/bin:/usr/bin:/bin"), ("ODD", "a 'b'\n$c \\ é")];
        let env = env.into_iter().map(|(name, value)| (name.into(), value.into())).collect();
        Command { argv, env, cwd: self.cwd.clone() }
    }

    async fn spawn(&self, script: &str, arguments: &[&str]) -> Process {
        self.place.spawn(&self.command(script, arguments)).await.unwrap()
    }

    async fn run(&self, script: &str, arguments: &[&str], input: &[u8]) -> (Exit, Vec<u8>, String) {
        let Process { mut stdin, mut stdout, mut stderr, mut child } = self.spawn(script, arguments).await;
        let (mut out, mut errors) = (Vec::new(), String::new());
        let write = async move { drop(stdin.write_all(input).await) };
        let (_, read, _) = tokio::join!(write, stdout.read_to_end(&mut out), stderr.read_to_string(&mut errors));
        read.unwrap();
        let exit = child.wait().await.unwrap();
        self.place.sweep().await.unwrap();
        (exit, out, errors)
    }
}

fn pipes_and_statuses(name: &str) {
    with_place(name, async |fixture| {
        let bytes: Vec<u8> = (0..8_u32 << 20).map(|number| (number.wrapping_mul(2_654_435_761) >> 13) as u8).collect();
        // It writes more than any buffer holds before it reads.
        let (exit, out, errors) = fixture.run("head -c 16000000 /dev/zero; cat; echo é >&2", &[], &bytes).await;
        assert_eq!((exit, errors.as_str()), (Exit::Code(0), "é\n"));
        assert!(out.len() == 16_000_000 + bytes.len() && out.ends_with(&bytes), "{} bytes", out.len());

        let words = ["", "two\nlines", "it's $(x) \"é\" \\"];
        let (exit, out, errors) = fixture.run(r#"printf '%s|' "$ODD" "$@"; exit 7"#, &words, b"").await;
        assert_eq!((exit, errors.as_str()), (Exit::Code(7), ""));
        assert_eq!(String::from_utf8(out).unwrap(), format!("a 'b'\n$c \\ é|{}|", words.join("|")));

        assert_eq!(fixture.run("kill -9 $$", &[], b"").await, (Exit::Signal(9), vec![], String::new()));
        assert_eq!(fixture.run("echo unread", &[], &bytes[..1 << 20]).await.1, b"unread\n");
    });
}

fn descendants() -> (String, [String; 3]) {
    let seconds = [unique_seconds(), unique_seconds(), unique_seconds()];
    let [deaf, own_session, orphan] = &seconds;
    (format!("(trap '' TERM; exec sleep {deaf}) & setsid sleep {own_session} & (sleep {orphan} &); wait"), seconds)
}

fn await_all(seconds: &[String], running: bool) {
    eventually("the descendants", || seconds.iter().all(|word| is_running(word) == running).then_some(()));
}

fn ending_takes_the_whole_tree(name: &str) {
    with_place(name, async |fixture| {
        let (script, seconds) = descendants();
        let mut process = fixture.spawn(&script, &[]).await;
        await_all(&seconds, true);
        process.child.terminate().await.unwrap();
        assert_ne!(process.child.wait().await.unwrap().code(), 0);
        fixture.place.sweep().await.unwrap();
        await_all(&seconds, false);

        // One that ignores the request, and one that leaves a descendant on its output.
        let (script, seconds) = descendants();
        let mut process = fixture.spawn(&format!("trap '' TERM; {script}"), &[]).await;
        await_all(&seconds, true);
        process.child.terminate().await.unwrap();
        fixture.place.sweep().await.unwrap();
        await_all(&seconds, false);
        let seconds = [unique_seconds()];
        let mut process = fixture.spawn(&format!("sleep {} & exit 3", seconds[0]), &[]).await;
        assert_eq!(process.child.wait().await.unwrap(), Exit::Code(3));
        fixture.place.sweep().await.unwrap();
        await_all(&seconds, false);
    });
}

fn clean_up_needs_only_the_site(name: &str) {
    with_place(name, async |fixture| {
        let (script, seconds) = descendants();
        // As by a process that has gone since.
        let other = fixture.isolator.enter(&Site { lasting: true, ..fixture.site.clone() }).await.unwrap();
        let _process = other.spawn(&fixture.command(&script, &[])).await.unwrap();
        drop(other);
        await_all(&seconds, true);
        for _ in 0..2 {
            fixture.isolator.clean_up(&fixture.site).await.unwrap();
        }
        assert_eq!(leftovers(name, &fixture.site.run_id.0), "");
        await_all(&seconds, false);
    });
}

fn files_and_ports(name: &str) {
    with_place(name, async |fixture| {
        let Fixture { place, site, cwd, .. } = &*fixture;
        fixture.run("echo new >> notes.txt", &[], b"").await;
        assert_eq!(place.read_file(&cwd.join("notes.txt"), 2).await.unwrap(), b"d\nnew\n");
        assert!(place.read_file(Path::new("/no/such/file"), 0).await.is_err());
        place.bring_back().await.unwrap();
        assert_eq!(std::fs::read(site.shares[0].host.join("notes.txt")).unwrap(), b"old\nnew\n");

        // Out through the exposed port, having come in by the other way.
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let exposure = place.expose(listener.local_addr().unwrap().port(), 0).await.unwrap();
        fixture.run("true", &[], b"").await;
        let (mut near, sent) = (place.connect(exposure.port).await.unwrap(), vec![0xfe; 1 << 20]);
        let echo = tokio::spawn(async move {
            let (mut far, mut all) = (listener.accept().await.unwrap().0, vec![0; 1 << 20]);
            far.read_exact(&mut all).await.unwrap();
            far.write_all(&all).await.unwrap();
        });
        near.write_all(&sent).await.unwrap();
        let mut echoed = Vec::new();
        near.read_to_end(&mut echoed).await.unwrap();
        assert!(echoed == sent && echo.await.is_ok(), "{} bytes", echoed.len());
    });
}
