//! `terret session`.

use std::io::{self, IsTerminal, Read, Write, stdin, stdout};

use clap::{Args, Subcommand};
use rustix::termios::{OptionalActions, Termios, tcgetattr, tcsetattr};
use terret::{Attachment, Harness, Mode, Refusal, Session, SessionInfo};
use tokio::signal::unix::{SignalKind, signal};

use super::{history::age, keyboard, run};
use crate::{
    args::Listing,
    failure::{Failure, Outcome},
    render::{one_line, print_json, print_line, print_table, printable, say, summary},
    run_args::RunArgs,
    status,
};

/// Ctrl-], as in telnet.
const DETACH_KEY: u8 = 0x1d;
/// Undoes what a tmux client sets: the other screen, mouse and focus reports, bracketed paste, a hidden cursor.
const RESET: &str =
    "\x1b[0m\x1b[r\x1b[?1049l\x1b[?1000l\x1b[?1002l\x1b[?1003l\x1b[?1006l\x1b[?1004l\x1b[?2004l\x1b[?1l\x1b>\x1b[?25h";
const HEADLESS_FLAGS: [&str; 14] = [
    "schema",
    "delegate",
    "worktree",
    "setup",
    "verify",
    "max_attempts",
    "conversation",
    "approvals",
    "approval_timeout",
    "fail_on_denied",
    "idle_timeout",
    "max_tokens",
    "max_cost",
    "max_turns",
];

#[derive(Subcommand)]
pub enum Command {
    /// Start a vendor's own interface, and attach to it if this is a terminal
    #[command(mut_args = |flag: clap::Arg| {
        let is_hidden = flag.is_hide_set() || HEADLESS_FLAGS.contains(&flag.get_id().as_str());
        let help = (flag.get_id() == "prompt").then_some("A first prompt, or \"-\" to read stdin");
        help.into_iter().fold(flag.hide(is_hidden), |flag, help| flag.help(help))
    })]
    Start {
        #[command(flatten)]
        request: Box<RunArgs>,
        /// Print the session's id, and do not attach
        #[arg(short, long)]
        detach: bool,
    },
    /// List the sessions, oldest first
    List(Listing),
    /// Use a session in this terminal; Ctrl-] detaches
    Attach(Name),
    /// Print a session's screen, or its last one
    Screen(Name),
    /// Print a session's recording, as asciicast
    Recording(Name),
    /// End a session and all that it started
    Stop(Name),
}

#[derive(Args)]
pub struct Name {
    /// A session's id, or any unique start of its random part
    id: String,
}

pub async fn dispatch(harness: &Harness, command: Command) -> Outcome {
    match command {
        Command::Start { request, detach } => return start(harness, &request, detach).await,
        Command::Attach(name) => return attach(harness, &harness.session(&name.id).await?).await,
        Command::List(format) => list(&harness.sessions().await?, format)?,
        Command::Screen(name) => print_line(printable(harness.session(&name.id).await?.screen().await?.trim_end()))?,
        Command::Recording(name) => stdout().write_all(&harness.session(&name.id).await?.recording().await?)?,
        Command::Stop(name) => harness.session(&name.id).await?.stop().await?,
    }
    Ok(status::COMPLETED)
}

async fn start(harness: &Harness, args: &RunArgs, detach: bool) -> Outcome {
    let request = args.to_request(harness, Mode::Interactive)?;
    if args.dry_run {
        run::show_plan(&harness.dry_run(request).map_err(|error| args.in_own_words(error))?, args.output)?;
        return Ok(status::COMPLETED);
    }
    let session = harness.start_session(request).await.map_err(|error| args.in_own_words(error))?;
    if args.rehearse.is_some() && (detach || !is_on_terminal()) {
        say("note: the scripted model answers only while a Terret is attached to the session, or `terret serve` runs");
    }
    match args.output {
        crate::args::Output::Text if !detach && is_on_terminal() => return attach(harness, &session).await,
        crate::args::Output::Text => print_line(session.id())?,
        _ => print_json(&session.info().await?)?,
    }
    Ok(status::COMPLETED)
}

fn list(sessions: &[SessionInfo], format: Listing) -> io::Result<()> {
    if format.is_json() {
        return print_json(&sessions);
    }
    let row = |session: &SessionInfo| {
        let state = match (session.closed, session.exit_code) {
            (false, _) => "open".into(),
            (true, Some(code)) => format!("exited {code}"),
            (true, None) => "ended".into(),
        };
        let directory = one_line(&session.workdir.to_string_lossy(), 80);
        vec![session.id.short().to_owned(), state, one_line(&session.vendor, 24), age(session.started_at), directory]
    };
    let heading = ["SESSION", "STATUS", "VENDOR", "STARTED", "DIRECTORY"].map(String::from).to_vec();
    print_table(&std::iter::once(heading).chain(sessions.iter().map(row)).collect::<Vec<_>>())
}

fn is_on_terminal() -> bool {
    keyboard::is_attended() && stdout().is_terminal()
}

async fn attach(harness: &Harness, session: &Session) -> Outcome {
    if !is_on_terminal() {
        return Err(Refusal::new("", "attaching needs a terminal")
            .hint("`terret session screen` prints the screen")
            .into());
    }
    let (rows, columns) = console::Term::stdout().size();
    let attachment = session.attach(columns, rows).await?;
    tokio::select! {
        outcome = relay(attachment) => outcome?,
        () = harness.keep_sessions() => {}
    }
    if !session.info().await?.closed {
        print!("{RESET}");
        stdout().flush()?;
        say(format!("Detached. `terret session attach {}` returns to it.", session.id().short()));
        return Ok(status::COMPLETED);
    }
    let result = session.run().summary()?;
    say(summary::headline(&result));
    result.error.iter().for_each(|error| say(printable(&error.message)));
    Ok(run::exit_status(result.finish_reason))
}

/// Returns when the person detaches or the session ends.
async fn relay(mut attachment: Attachment) -> Result<(), Failure> {
    let _raw = RawMode::enter()?;
    let (input, (sender, mut keys)) = (attachment.input(), tokio::sync::mpsc::channel::<Vec<u8>>(4));
    std::thread::spawn(move || {
        let mut buffer = [0; 4096];
        while let Ok(count @ 1..) = stdin().read(&mut buffer)
            && buffer[..count] != [DETACH_KEY]
            && sender.blocking_send(buffer[..count].to_vec()).is_ok()
        {}
    });
    let (mut resized, mut terminated) = (signal(SignalKind::window_change())?, signal(SignalKind::terminate())?);
    let typing = async {
        loop {
            // A failure means that the session has ended, which the other side is about to show.
            let _ = tokio::select! {
                typed = keys.recv() => match typed {
                    Some(typed) => input.write(&typed).await,
                    None => break,
                },
                _ = resized.recv() => {
                    let (rows, columns) = console::Term::stdout().size();
                    input.resize(columns, rows).await
                }
                _ = terminated.recv() => break,
            };
        }
    };
    let showing = async {
        let mut buffer = vec![0; 32 * 1024];
        while let count @ 1.. = attachment.read(&mut buffer).await? {
            stdout().write_all(&buffer[..count]).and_then(|()| stdout().flush())?;
        }
        Ok(())
    };
    tokio::select! {
        () = typing => Ok(()),
        outcome = showing => outcome,
    }
}

/// The terminal's settings come back when this is dropped.
struct RawMode(Termios);

impl RawMode {
    fn enter() -> io::Result<Self> {
        let original = tcgetattr(stdin())?;
        let mut raw = original.clone();
        raw.make_raw();
        tcsetattr(stdin(), OptionalActions::Now, &raw)?;
        Ok(Self(original))
    }
}

impl Drop for RawMode {
    fn drop(&mut self) {
        let _ = tcsetattr(stdin(), OptionalActions::Flush, &self.0);
    }
}
