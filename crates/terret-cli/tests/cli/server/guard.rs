//! Who gets in, and where the token goes.

use std::fs;

use serde_json::{Value, json};

use super::{client::*, task, until_file, with};
use crate::{faults::plain, support::*};

/// The method and a path of every operation in the server's own document, but for the health check.
fn guarded_routes(served: &Served) -> Vec<(String, String)> {
    let document = served.get("/api/openapi.json").json(200);
    let paths = document["paths"].as_object().unwrap().iter().filter(|(path, _)| *path != "/healthz");
    let methods = |(path, item): (&String, &Value)| {
        let path = path.replace(['{', '}'], "");
        item.as_object().unwrap().keys().map(|method| (method.to_uppercase(), path.clone())).collect::<Vec<_>>()
    };
    paths.flat_map(methods).collect()
}

#[test]
fn w2_every_route_refuses_a_missing_token_a_foreign_origin_and_a_foreign_host() {
    let world = plain("touch started");
    let served = Served::start(&world);
    let (right, body) = (served.bearer(), task(&world, "Go.").to_string());
    let (longer, cookie) = (format!("{right}0"), format!("token={}", served.token));
    let token = ("Authorization", right.as_str());
    let cases: [(&[(&str, &str)], u16); 11] = [
        (&[], 401),
        (&[("Authorization", "Bearer ")], 401),
        (&[("Authorization", &right[..right.len() - 1])], 401),
        (&[("Authorization", &longer)], 401),
        (&[("Cookie", &cookie)], 401),
        (&[token, ("Origin", "https://elsewhere.example")], 403),
        (&[token, ("Origin", "http://127.0.0.1:1")], 403),
        (&[token, ("Origin", "null")], 403),
        (&[token, ("Host", "elsewhere.example")], 403),
        (&[token, ("Host", "localhost.elsewhere.example")], 403),
        (&[token, ("Host", "elsewhere.example"), ("Origin", "http://elsewhere.example")], 403),
    ];
    let routes = guarded_routes(&served);
    assert!(routes.contains(&("GET".into(), "/api/cli/runs/events".into())), "{routes:?}");
    for ((method, path), (headers, status)) in routes.iter().flat_map(|route| cases.map(|case| (route, case))) {
        let answered = match method.as_str() {
            "POST" => served.send_bare(method, path, &[headers, &[JSON]].concat(), &body),
            _ => served.send_bare(method, path, headers, ()),
        };
        assert_eq!([answered.header("set-cookie"), answered.header("access-control-allow-origin")], ["", ""]);
        assert!(answered.json(status)["field"].is_string(), "{method} {path} {headers:?}");
    }
    served.send_bare("GET", "/", &[("Host", "elsewhere.example")], ()).problem(403, "Host", "--allow-host");
    let ticket = served.poke("/api/tickets").json(201)["ticket"].as_str().unwrap().to_owned();
    served.send_bare("GET", &format!("/api/cli/vendors?ticket={ticket}"), &[], ()).problem(401, "Authorization", "");
    assert_eq!((served.listed("").len(), served.listed("mode=interactive").len(), world.read("started")), (0, 0, None));
}

#[test]
fn the_servers_own_names_are_let_in() {
    let world = World::new();
    let served = Served::start_with(&world, &["--allow-host", "terret.example"]);
    assert!(served.address.starts_with("127.0.0.1:"));
    for (scheme, host) in
        [("http", &*served.address), ("http", "localhost:8080"), ("http", "[::1]:8080"), ("https", "Terret.example")]
    {
        served.send("GET", "/api/cli/runs", &[("Host", host), ("Origin", &format!("{scheme}://{host}"))], ()).json(200);
    }
    world.terret(&["serve", "--allow-host", "https://terret.example"]).refused(&["--allow-host", "no scheme"]);
}

#[test]
fn each_server_makes_its_own_token() {
    let world = World::new();
    let [one, other] = [(); 2].map(|()| Served::start(&world));
    assert_eq!((one.token.len(), &one.link), (64, &format!("http://{}/#token={}", one.address, one.token)));
    one.send_bare("GET", "/api/cli/runs", &[("Authorization", &other.bearer())], ()).problem(401, "Authorization", "");
    let token = one.token.clone();
    assert!(!one.stop().stderr.contains(&token));
}

#[test]
fn a_chosen_token_is_not_printed_stored_or_inherited() {
    const TOKEN: &str = "chosen-token-5f1c9a";
    let mut world = plain(&format!("echo > started; {}; env", until_file("go")));
    world.env.insert("TERRET_TOKEN".into(), "two words".into());
    world.terret(&["serve", "--port", "0"]).refused(&["TERRET_TOKEN", "no spaces"]);
    world.env.insert("TERRET_TOKEN".into(), TOKEN.into());
    let mut served = Served::start(&world);
    let asking = with(task(&world, "Go."), json!({ "env": { "TERRET_TOKEN": null } }));
    served.post("/api/cli/runs", &asking).problem(400, "env", "never passed");

    let run = served.start_run(&task(&world, "Go."));
    world.await_file("started");
    let threads = fs::read_dir(format!("/proc/{}/task", served.process.child().id())).unwrap();
    let children: String =
        threads.flat_map(|thread| fs::read_to_string(thread.unwrap().path().join("children"))).collect();
    assert!(!children.is_empty());
    for child in children.split_whitespace() {
        assert!(!fs::read_to_string(format!("/proc/{child}/environ")).unwrap().contains(TOKEN));
    }
    world.put("go", "");
    assert!(served.result(&run)["final_text"].as_str().unwrap().contains("HOME="));
    assert!(!world.store_holds(TOKEN) && !served.link.contains(TOKEN));
    assert!(!format!("{:?}", served.stop()).contains(TOKEN));
}

#[test]
fn headers_past_their_limit_are_refused() {
    let world = World::new();
    let served = Served::start(&world);
    let with = |bytes| served.send("GET", "/api/cli/vendors", &[("X-Filler", &"x".repeat(bytes))], ());
    with(60_000).json(200);
    with(65_537).text(431);
}
