//! What a person sees, on a real terminal that tmux provides.

use crate::{faults::plain, support::*};

pub struct Terminal<'a>(&'a World);

impl<'a> Terminal<'a> {
    pub fn run(world: &'a World, command: &str) -> Self {
        let script = world.file("terminal.sh", format!("{command}\necho \"exit status $?\"; sleep 600"));
        let terminal = Self(world);
        terminal.tmux(&format!("new-session -d -x 120 -y 50 sh {script}"));
        terminal
    }

    pub fn tmux(&self, command: &str) -> String {
        self.0.sh(&format!("tmux -u -f /dev/null -S {}/tmux {command}", self.0.root.display())).stdout
    }

    pub fn await_text(&self, text: &str) -> String {
        eventually(text, || Some(self.tmux("capture-pane -p -J")).filter(|screen| screen.contains(text)))
    }
}

impl Drop for Terminal<'_> {
    fn drop(&mut self) {
        self.tmux("kill-server");
    }
}

#[test]
fn a_run_shows_text_tools_a_spinner_and_its_questions() {
    let world = World::new();
    let steps = "say = 'First words.', run = 'python3 -c 1; until [ -e go ]; do sleep 0.1; done'\nrun = 'python3 -c 2'\nsay = 'Last words.'";
    let terminal = Terminal::run(&world, &format!("terret run claude Go. --rehearse {}", world.script(steps)));
    terminal.await_text("Allow Bash?");
    terminal.tmux("send-keys y Enter");
    terminal.await_text("s · 190 tokens");
    world.put("go", "");
    terminal.await_text("command: python3 -c 2\n  timeout: 600000\nAllow Bash?");
    terminal.tmux("send-keys 'n not now' Enter");
    let screen = terminal.await_text("exit status 0");
    for line in [
        "First words.\n→ Bash python3 -c 1;",
        "denied: not now\nLast words.\ncompleted in ",
        "--allow shell",
        "resume: terret run claude --resume",
    ] {
        assert!(screen.contains(line), "no `{line}` in:\n{screen}");
    }
    assert!(screen.matches("Last words.").count() == 1 && !screen.contains("190 tokens"), "{screen}");
}

#[test]
fn a_conversation_reads_typed_messages() {
    let world = World::new();
    let terminal = Terminal::run(
        &world,
        &format!("terret run claude --conversation --rehearse {}", world.script("say = 'One.'\nsay = 'Two.'")),
    );
    terminal.await_text(">");
    terminal.tmux("send-keys hello Enter");
    terminal.await_text("One.\n>");
    terminal.tmux("send-keys C-z");
    terminal.await_text("cannot be suspended");
    terminal.tmux("send-keys two Enter lines Enter");
    terminal.await_text("Two.\n>");
    terminal.tmux("send-keys C-d");
    assert!(terminal.await_text("exit status 0").contains("380 tokens"));
}

#[test]
fn w3_terminal_escapes_are_shown_as_text() {
    let world = plain(r"printf 'kept\033[2J\033]0;title\007\rover'; printf '\033]0;title\007oops' >&2; exit 1");
    let id = r#"$(terret runs | sed -n '2s/ .*//p')"#;
    let terminal = Terminal::run(
        &world,
        &format!("terret run child \"$(printf '\\033[2J')\"; terret logs {id}; terret show {id}; terret runs"),
    );
    assert_eq!(terminal.await_text("exit status").matches("kept␛[2J␛]0;title␇␍over").count(), 3);
    assert_ne!(terminal.tmux("display -p '#{pane_title}'").trim(), "title");
}

#[test]
fn the_demo_offers_the_web_interface_with_its_run() {
    let world = World::new();
    let terminal = Terminal::run(&world, "trap : INT; terret demo");
    terminal.await_text("Open this run in the web interface now?");
    terminal.tmux("send-keys Enter");
    let screen = terminal.await_text("#token=");
    let link = screen.lines().find(|line| line.contains("#token=")).unwrap();
    assert!(link.contains(&format!("/runs/{}#", world.await_run(|_| true))), "{link}");
    assert_eq!(ureq::get(link).call().unwrap().status(), 200);
    terminal.tmux("send-keys C-c");
    terminal.await_text("exit status 0");
}
