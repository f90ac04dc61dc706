//! Starting, reading and listing runs.

use serde_json::{Value, json};
use terret::limits;

use super::{client::*, task, until_file, with};
use crate::{faults::plain, support::*};

const RUNS: &str = "/api/cli/runs";

#[test]
fn the_request_of_atomrs_page_runs_and_can_be_fetched() {
    let world = plain(&format!("{}; cat", until_file("go")));
    let served = Served::start(&world);
    let constants = json!({
        "vendor": { "other": "child" }, "mode": "headless", "model": null, "allowed_tools": [], "project": {},
        "isolation": { "kind": "local" }, "budget": {}, "metadata": {},
    });
    let started = served.post(RUNS, &with(task(&world, "Grüße <b>"), constants));
    let run = started.header("location").to_owned();
    let id = started.json(202)["run_id"].as_str().unwrap().to_owned();
    assert_eq!(run, run_path(&id));
    assert_eq!(served.get(&run).json(200)["ended_at"], Value::Null);

    world.put("go", "");
    let result = served.result(&run);
    assert_eq!((&result["final_text"], &result["vendor"]), (&json!("Grüße <b>"), &json!({ "other": "child" })));
    assert_eq!(result, world.terret(&["show", &id, "--output", "json"]).json());
    assert_eq!(served.get(&run_path(&id["cli-run-".len()..][..8])).json(200), result);
    assert_eq!(served.get(RUNS).json(200), json!({ "runs": [result], "next": null }));
    assert_eq!(served.get(&format!("{run}/request")).json(200)["prompt"], "Grüße <b>");
    assert_eq!(served.get(&run_path("nothing")).json(404), json!({ "error": "run not found" }));
}

#[test]
fn a_request_that_cannot_run_is_refused_with_its_cause() {
    let world = plain("cat");
    let served = Served::start(&world);
    let changed = |change| served.post(RUNS, &with(task(&world, "Go."), change));
    changed(json!({ "budgte": {} })).problem(422, "budgte", "did you mean `budget`?");
    changed(json!({ "budget": { "wall_clock": 1.5 } })).problem(422, "budget.wall_clock", "1.5");
    changed(json!({ "vendor": "clade" })).problem(400, "vendor", "did you mean `claude`?");
    changed(json!({ "workdir": world.root.join("absent") })).problem(400, "workdir", "absent");
    changed(json!({ "mode": "interactive" })).problem(400, "mode", "");
    served.post(RUNS, &json!({ "vendor": "child" })).problem(422, "workdir", "missing");
    served.post(RUNS, &json!(["child", world.work])).problem(422, "", "must be an object");
    served.send("POST", RUNS, &[JSON], "{\"vendor\":").problem(400, "", "not JSON");
    served.send("POST", RUNS, &[JSON], b"{\"prompt\":\"\xff\"}").problem(400, "", "utf-8");
    served.send("POST", RUNS, &[], task(&world, "Go.").to_string()).problem(415, "Content-Type", "application/json");
    let deep = format!(r#"{{"schema":{}{}}}"#, "[".repeat(100_000), "]".repeat(100_000));
    assert!(served.send("POST", RUNS, &[JSON], deep).text(422).contains("more than 127 levels"));
    assert_eq!(served.listed(""), [] as [Value; 0]);
}

#[test]
fn a_body_may_reach_the_limit_and_not_pass_it() {
    let world = plain("wc -c");
    let served = Served::start(&world);
    let room = limits::BODY_BYTES as usize - task(&world, "").to_string().len();
    let run = served.start_run(&task(&world, &"x".repeat(room)));
    assert_eq!(served.result(&run)["final_text"].as_str().unwrap().trim(), room.to_string());
    for excess in [1, 20 << 20] {
        let body = task(&world, &"x".repeat(room + excess)).to_string();
        served.send("POST", RUNS, &[JSON], &body).problem(413, "", "limit");
        let chunked = ureq::SendBody::from_owned_reader(std::io::Cursor::new(body));
        served.send("POST", RUNS, &[JSON], chunked).problem(413, "", "limit");
    }
}

#[test]
fn a_key_starts_one_run_however_often_it_is_sent() {
    let world = plain("cat");
    let post = |served: &Served, key, prompt| {
        served.send("POST", RUNS, &[JSON, ("Idempotency-Key", key)], task(&world, prompt).to_string())
    };
    let served = Served::start(&world);
    let replies = std::thread::scope(|scope| {
        [(); 6].map(|()| scope.spawn(|| post(&served, "one", "Go.").json(202))).map(|thread| thread.join().unwrap())
    });
    assert!(replies.iter().all(|reply| *reply == replies[0]), "{replies:?}");
    post(&served, "one", "Something else.").problem(409, "", "another request");
    assert_ne!(post(&served, "two", "Go.").json(202), replies[0]);
    served.stop().ok();

    let served = Served::start(&world);
    assert_eq!(post(&served, "one", "Go.").json(202), replies[0]);
    assert_eq!(served.listed("").len(), 2);
}

#[test]
fn the_list_pages_and_filters_and_old_runs_are_pruned() {
    let world = plain(r#"read -r word; echo "$word"; [ "$word" != c ]"#);
    let served = Served::start(&world);
    let results = ["a", "b", "c", "d"].map(|prompt| served.result(&served.start_run(&task(&world, prompt))));
    let titles =
        |query: &str| served.listed(query).iter().map(|run| run["title"].as_str().unwrap()).collect::<String>();
    assert_eq!(titles(""), "dcba");
    for form in ["limit=2", "limit=2&brief=true"] {
        let next = served.get(&format!("{RUNS}?{form}")).json(200)["next"].as_str().unwrap().to_owned();
        assert_eq!([titles(form), titles(&format!("{form}&before={next}"))], ["dc", "ba"]);
        assert_eq!(served.get(&format!("{RUNS}?{form}&before={next}")).json(200)["next"], Value::Null);
    }
    assert_eq!(served.listed("")[0], results[3]);
    assert_eq!(served.listed("brief=true")[0], with(results[3].clone(), json!({ "final_text": "" })));
    assert_eq!(["status=process_error", "status=completed&vendor=child", "vendor=codex"].map(titles), ["c", "dba", ""]);

    let list = |query: &str| served.get(&format!("{RUNS}?{query}"));
    list("limit=0").problem(400, "limit", "from 1 to");
    list("limit=many").problem(400, "limit", "invalid digit");
    list("limit=1&limit=2").problem(400, "limit", "twice");
    list("status=runing").problem(400, "status", "did you mean `running`?");
    list("vendr=child").problem(400, "vendr", "did you mean `vendor`?");

    let prune = |body| served.post("/api/cli/prune", &body).json(200)["runs"].as_array().unwrap().len();
    assert_eq!([json!({ "older_than": 3600 }), json!({ "older_than": 0, "dry_run": true })].map(prune), [0, 4]);
    assert_eq!((titles(""), prune(json!({ "older_than": 0 })), titles("")), ("dcba".into(), 4, String::new()));
}

#[test]
fn vendors_and_plans_start_nothing() {
    let mut world = World::new();
    world.configure("[vendors.child]\nargv = ['/bin/cat']\nstdin = '{prompt}'");
    world.env.insert("PATH".into(), world.root.join("nothing").display().to_string());
    let served = Served::start(&world);
    let names = served.get("/api/cli/vendors").json(200)["vendors"].as_array().unwrap().clone();
    assert!(["claude", "codex", "antigravity", "child"].iter().all(|name| names.contains(&json!(name))), "{names:?}");
    let details = served.get("/api/cli/vendors/details").json(200);
    assert_eq!(details["vendors"], world.terret(&["vendors", "--output", "json"]).json());
    assert_eq!(served.post("/api/cli/plans", &task(&world, "Go.")).json(200)["argv"], json!(["/bin/cat"]));
    served.post(RUNS, &with(task(&world, "Go."), json!({ "vendor": "claude" }))).problem(400, "vendor", "npm install");
    assert_eq!(served.listed("").len(), 0);
}

#[test]
fn other_paths_give_the_page_and_other_methods_an_error() {
    let world = World::new();
    let served = Served::start(&world);
    let open = |path: &str| served.send_bare("GET", path, &[], ());
    assert_eq!(open("/healthz").text(200), "ok");
    assert!(open("/").header("content-security-policy").starts_with("default-src 'none'; script-src 'self';"));
    let page = open("/runs/anything").text(200);
    let script = page.split('"').find(|word| word.starts_with("/assets/") && word.ends_with(".js")).unwrap();
    assert!(open(script).header("content-type").starts_with("text/javascript"));
    open("/assets/absent.js").problem(404, "", "reload");
    served.get("/api/cli/nothing").problem(404, "", "/api/openapi.json");
    served.get("/api/cli/runs/%ff").problem(400, "", "UTF-8");
    let wrong = served.send("DELETE", RUNS, &[], ());
    assert!(["GET", "POST"].iter().all(|method| wrong.header("allow").contains(method)));
    wrong.problem(405, "", "DELETE");
}
