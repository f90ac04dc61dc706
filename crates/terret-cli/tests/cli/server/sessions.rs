//! Terminal sessions, over REST and the WebSocket.

use serde_json::{Value, json};
use terret::limits;

use super::{client::*, socket::Ending, task, until_file, with};
use crate::{sessions::StopsSessions, support::*};

const SESSIONS: &str = "/api/cli/sessions";
/// Shows its size when that changes, and writes every key into the file `typed`.
const TYPEWRITER: &str = r"stty raw -echo; trap 'echo size-$(stty size | tr \  x)' WINCH; printf '\033[?2004hearly-words\r\n'
    tee typed < /dev/tty & while :; do wait; done";

/// A world whose vendor `child` has this shell script for its terminal interface.
pub fn with_interface(script: &str) -> World {
    let world = World::new();
    let path = world.file("interface.sh", script);
    world.configure(&format!("[vendors.child]\nargv = ['false']\ninteractive = {{ argv = ['sh', '{path}'] }}"));
    world
}

/// Returns the session's path.
#[track_caller]
fn start(served: &Served, request: &Value) -> String {
    format!("{SESSIONS}/{}", served.post(SESSIONS, request).json(202)["session_id"].as_str().unwrap())
}

fn await_screen(served: &Served, session: &str, text: &str) -> String {
    eventually(text, || Some(served.get(&format!("{session}/screen")).text(200)).filter(|screen| screen.contains(text)))
}

fn await_typed(world: &World, last: char) -> String {
    eventually("the keys", || world.read("typed").filter(|typed| typed.ends_with(last)))
}

fn exited(code: Value) -> Ending {
    Ending { notices: vec![json!({ "kind": "exited", "code": code })], code: 1000, reason: String::new() }
}

#[test]
fn a_session_is_started_driven_and_stopped_without_attaching() {
    let world = with_interface(TYPEWRITER);
    let (_stops, served) = (StopsSessions(&world), Served::start(&world));
    let mut all = served.get("/api/cli/runs/events").stream();
    let started = served.post(SESSIONS, &with(task(&world, ""), json!({ "mode": "headless" }))).json(202);
    let id = started["session_id"].as_str().unwrap();
    let session = format!("{SESSIONS}/{id}");
    let info = served.get(&session).json(200);
    assert!(id.starts_with("cli-sess-") && info["tmux_session"].is_string() && info["started_at"].is_string());
    assert_eq!((&info["id"], &info["vendor"], &info["closed"]), (&json!(id), &json!("child"), &json!(false)));
    assert_eq!(started, with(info.clone(), json!({ "session_id": id })));
    assert_eq!(served.get(SESSIONS).json(200), json!({ "sessions": [info] }));
    assert_eq!((served.listed("").len(), served.listed("mode=interactive").len()), (0, 1));

    await_screen(&served, &session, "early-words");
    let post = |route: &str, body| served.post(&format!("{session}/{route}"), &body);
    post("resize", json!({ "cols": 0, "rows": 20 })).problem(400, "size", "not 0 by 20");
    post("resize", json!({ "cols": 90, "rows": 20 })).text(204);
    await_screen(&served, &session, "size-20x90");
    post("paste", json!({ "text": "one\ntwo", "submit": true })).text(204);
    post("keys", json!({ "keys": "\u{3}é" })).text(204);
    assert_eq!(await_typed(&world, 'é'), "\x1b[200~one\rtwo\x1b[201~\r\x03é");

    (0..2).for_each(|_| assert_eq!(served.send("DELETE", &session, &[], ()).text(204), ""));
    assert_eq!(served.get(&session).json(200)["closed"], true);
    assert_eq!(all.through("run_finished"), served.get(&format!("{}/events", run_path(id))).stream().rest());
    post("paste", json!({ "text": "late" })).problem(409, "", "ended");
    let recording = served.get(&format!("{session}/recording"));
    assert_eq!(recording.header("content-disposition"), format!("attachment; filename=\"{id}.cast\""));
    let cast = recording.text(200);
    assert_eq!(serde_json::from_str::<Value>(cast.lines().next().unwrap()).unwrap()["version"], 2);
    assert!(cast.contains("early-words"));
}

#[test]
fn sessions_fail_as_atomrs_clients_expect() {
    let world = with_interface("sleep 600");
    let (_stops, served) = (StopsSessions(&world), Served::start(&world));
    let changed = |change| served.post(SESSIONS, &with(task(&world, ""), change));
    changed(json!({ "workdir": world.root.join("absent") })).problem(400, "workdir", "absent");
    changed(json!({ "vendor": "cursor" })).problem(400, "vendor", "cursor");
    served.post(SESSIONS, &json!({ "workdir": world.work })).problem(422, "vendor", "missing");
    let unknown = format!("{SESSIONS}/nothing");
    served.send("DELETE", &unknown, &[], ()).problem(404, "", "session not found");
    let ending = served.attach(&unknown, "").await_close();
    assert_eq!(ending, Ending { notices: vec![], code: 1011, reason: "session not found".into() });

    let sessions: Vec<String> = (0..limits::SESSIONS).map(|_| start(&served, &task(&world, ""))).collect();
    assert!(changed(json!({})).text(400).contains(&format!("{} sessions", limits::SESSIONS)));
    let listed = served.get(SESSIONS).json(200)["sessions"].as_array().unwrap().clone();
    assert_eq!(Vec::from_iter(listed.iter().map(|it| format!("{SESSIONS}/{}", it["id"].as_str().unwrap()))), sessions);
    served.get(&format!("{}/io", sessions[0])).problem(400, "", "upgrade");
    assert!(served.attach(&sessions[0], "cols=1").await_close().reason.contains("not 1 by 32"));
}

#[test]
fn w2_the_websocket_wants_the_token_or_a_fresh_ticket_from_its_own_origin() {
    let world = with_interface(TYPEWRITER);
    let (_stops, served) = (StopsSessions(&world), Served::start(&world));
    let io = start(&served, &task(&world, "")) + "/io";
    let refusal = |path: &str, headers: &[_]| served.try_socket(path, headers).err();
    let ticketed = format!("{io}?ticket={}", served.poke("/api/tickets").json(201)["ticket"].as_str().unwrap());
    assert_eq!(refusal(&io, &[]), Some(401));
    assert_eq!(refusal(&format!("{io}?ticket="), &[]), Some(401));
    assert_eq!(refusal(&format!("{io}?ticket={}", served.token), &[]), Some(401));
    let (bearer, own) = (served.bearer(), format!("http://{}", served.address));
    for foreign in
        [("origin", "https://elsewhere.example"), ("origin", "http://127.0.0.1:1"), ("host", "elsewhere.example")]
    {
        assert_eq!(refusal(&ticketed, &[foreign]), Some(403));
        assert_eq!(refusal(&io, &[foreign, ("authorization", &bearer)]), Some(403));
    }
    served.try_socket(&ticketed, &[("origin", &own)]).unwrap().await_text("early-words");
    assert_eq!(refusal(&ticketed, &[("origin", &own)]), Some(401));
}

#[test]
fn several_clients_see_and_type_and_one_leaves_alone() {
    let world = with_interface(TYPEWRITER);
    let (_stops, served) = (StopsSessions(&world), Served::start(&world));
    let session = start(&served, &task(&world, ""));
    await_screen(&served, &session, "early-words");
    let mut clients = [(); 3].map(|()| served.attach(&session, ""));
    for (typist, word) in ["north", "south", "west"].into_iter().enumerate() {
        clients[typist].type_keys(word);
        clients[typist].await_text(word);
    }
    clients[0].type_keys("✓");
    clients.iter_mut().for_each(|client| drop(client.await_text("northsouthwest✓")));

    let [mut leaving, vanishing, mut staying] = clients;
    leaving.say("not json");
    leaving.say(json!({ "kind": "unknown" }));
    leaving.say(json!({ "kind": "resize", "cols": 0, "rows": 0 }));
    leaving.type_keys("!");
    leaving.say(json!({ "kind": "detach" }));
    assert_eq!(leaving.await_close(), Ending { notices: vec![], code: 1000, reason: String::new() });
    await_typed(&world, '!');
    drop(vanishing);
    staying.type_keys("$");
    assert_eq!(await_typed(&world, '$'), "northsouthwest✓!$");
    served.send("DELETE", &session, &[], ()).text(204);
    assert_eq!(staying.await_close(), exited(Value::Null));
}

#[test]
fn w4_the_true_screen_comes_at_another_size_and_after_a_restart() {
    let world = with_interface(TYPEWRITER);
    let (_stops, served) = (StopsSessions(&world), Served::start(&world));
    let session = start(&served, &task(&world, ""));
    await_screen(&served, &session, "early-words");
    let mut client = served.attach(&session, "");
    client.say(json!({ "kind": "resize", "cols": 80, "rows": 24 }));
    assert!(client.await_text("size-24x80").contains("early-words"));
    served.stop().ok();
    assert_eq!(client.await_close(), Ending { notices: vec![], code: 1001, reason: "the server is stopping".into() });

    for (query, size) in [("cols=140&rows=50", "size-50x140"), ("cols=60&rows=15", "size-15x60")] {
        // Dropping this server kills it.
        let served = Served::start(&world);
        assert_eq!(served.get(SESSIONS).json(200)["sessions"][0]["closed"], false);
        assert!(served.attach(&session, query).await_text(size).contains("early-words"));
    }
    let served = Served::start(&world);
    let mut client = served.attach(&session, "");
    client.type_keys("x\r$");
    client.say(json!({ "kind": "detach" }));
    assert_eq!(await_typed(&world, '$'), "x\r$");
}

#[test]
fn w5_glyphs_survive_and_a_large_paste_arrives_whole() {
    let mut world = with_interface(r"stty raw -echo; printf '\033[?2004h┌─é─┐'; cat > typed");
    world.env.remove("LANG");
    let (_stops, served) = (StopsSessions(&world), Served::start(&world));
    let mut client = served.attach(&start(&served, &task(&world, "")), "");
    client.await_text("┌─é─┐");
    let keys = format!("\x1b[200~{}\x1b[201~\r$", "line of text ✓\r".repeat(6000));
    client.type_keys(&keys);
    assert!(await_typed(&world, '$') == keys);
}

#[test]
fn a_message_past_the_limit_closes_only_its_client() {
    let world = with_interface(TYPEWRITER);
    let (_stops, served) = (StopsSessions(&world), Served::start(&world));
    let session = start(&served, &task(&world, ""));
    let [mut excessive, mut modest] = [(); 2].map(|()| served.attach(&session, ""));
    modest.await_text("early-words");
    excessive.announce_keys(limits::BODY_BYTES + 1);
    assert!(excessive.await_close().reason.contains("too long"));
    modest.type_keys("$");
    assert_eq!(await_typed(&world, '$'), "$");
}

#[test]
fn a_client_that_does_not_read_holds_up_nobody_and_catches_up() {
    let world = with_interface(&format!("echo waiting; {}; seq 1000000; echo ✓; sleep 600", until_file("go")));
    let (_stops, served) = (StopsSessions(&world), Served::start(&world));
    let session = start(&served, &task(&world, ""));
    let [mut stalled, mut reading] = [(); 2].map(|()| served.attach(&session, ""));
    stalled.await_text("waiting");
    world.put("go", "");
    assert!(reading.await_text("✓").contains("1000000"));
    assert!(stalled.await_text("✓").contains("1000000"));
}

#[test]
fn w6_a_program_that_exits_at_once_shows_its_status_and_last_screen() {
    let world = with_interface("echo it-broke; exit 7");
    let (_stops, served) = (StopsSessions(&world), Served::start(&world));
    let session = start(&served, &task(&world, ""));
    for _ in ["as it ends", "afterwards"] {
        let mut client = served.attach(&session, "");
        client.say(json!({ "kind": "resize", "cols": 80, "rows": 24 }));
        assert_eq!(client.await_close(), exited(json!(7)));
        assert_eq!(client.screen().trim_end(), "it-broke");
    }
    assert_eq!(served.get(&session).json(200)["exit_code"], 7);
    served.send("DELETE", &session, &[], ()).text(204);
}

#[test]
fn w6_a_killed_tmux_ends_the_session_for_its_clients() {
    let seconds = unique_seconds();
    let world = with_interface(&format!("echo last-words; cut -d' ' -f4 /proc/$PPID/stat > tmux; sleep {seconds}"));
    let (_stops, served) = (StopsSessions(&world), Served::start(&world));
    let session = start(&served, &task(&world, ""));
    let mut client = served.attach(&session, "");
    client.await_text("last-words");
    eventually("the recorder", || served.get(&format!("{session}/recording")).text(200).find("last-words"));
    world.sh(&format!("kill -KILL {}", world.await_file("tmux"))).ok();
    assert_eq!(client.await_close(), exited(Value::Null));
    assert_eq!(client.screen().trim_end(), "last-words");
    served.send("DELETE", &session, &[], ()).text(204);
    assert!(!is_running(&seconds));
}

fn a_real_interface_outlives_the_server(vendor: &str) {
    let world = World::new();
    let (_stops, served) = (StopsSessions(&world), Served::start(&world));
    let script = world.script("say = 'Aardvark.'\nsay = 'Bittern.'\nsay = 'Capybara.'");
    let session = start(&served, &with(task(&world, "first-prompt"), json!({ "vendor": vendor, "rehearse": script })));
    let id = session.rsplit('/').next().unwrap();
    let converse = |served: &Served, earlier: &str, prompt: &str, reply: &str| {
        let mut client = served.attach(&session, "cols=100&rows=60");
        client.await_text(earlier);
        client.type_keys(prompt);
        client.await_text(prompt);
        // An Enter that comes straight after other keys is taken for part of a paste.
        std::thread::sleep(std::time::Duration::from_millis(500));
        client.type_keys("\r");
        client.await_text(reply);
        assert!(world.requests(id).contains(prompt));
    };
    converse(&served, "Aardvark.", "typed-before", "Bittern.");
    served.stop().ok();

    let served = Served::start(&world);
    assert_eq!(served.get(SESSIONS).json(200)["sessions"][0]["id"], id);
    converse(&served, "Bittern.", "typed-after", "Capybara.");
    let events = served.get(&format!("{}/events", run_path(id))).stream();
    let texts =
        events.filter_map(|(_, event)| (event["kind"] == "assistant_text_delta").then(|| event["text"].clone()));
    assert_eq!(Vec::from_iter(texts.take(3)), ["Aardvark.", "Bittern.", "Capybara."]);
    served.send("DELETE", &session, &[], ()).text(204);
}

#[test]
fn the_real_claude_outlives_the_server() {
    a_real_interface_outlives_the_server("claude");
}

#[test]
fn the_real_codex_outlives_the_server() {
    a_real_interface_outlives_the_server("codex");
}
