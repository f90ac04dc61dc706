//! The dialect of the vendor that `VENDOR` names. An input has the form of a recording: a channel and a text a line.
#![no_main]

use std::{collections::BTreeMap, sync::LazyLock};

use terret_protocol::{Answer, Request, RunId, document};
use terret_vendors::{
    Catalog, Environment, Job,
    dialect::{Action, Delivery, Output},
};

const PLAIN: &str = "argv = ['tool']\nstdin = '{prompt}'\noutput = { result_ptr = '/result', usage_ptr = '/usage' }";

static SETTING: LazyLock<(Catalog, Job)> = LazyLock::new(|| {
    let vendor = std::env::var("VENDOR").expect("VENDOR names the vendor");
    let plain = [("plain".to_owned(), document::from_toml(PLAIN).unwrap())];
    let catalog = Catalog::new(&plain.into(), BTreeMap::new()).unwrap();
    let (definition, request) = (catalog.get(&vendor).unwrap(), Request::new(&vendor, "/absent", "Go."));
    let job = Job::new(RunId("cli-run-1".into()), definition, request, Environment::default(), "/absent".into());
    (catalog, job.unwrap())
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let (catalog, job) = &*SETTING;
    let (mut dialect, out) = (catalog.prepare(job, "Go.").unwrap().1, &mut Output::new(job.request.vendor.clone()));
    dialect.start(out);
    if dialect.is_two_way() {
        dialect.send("Go.", out);
    }
    for line in input.split(|byte| *byte == b'\n') {
        let mut parts = line.splitn(2, |byte| *byte == b' ');
        let (channel, text) = (parts.next().unwrap_or_default(), parts.next().unwrap_or_default());
        match channel {
            b"out" => dialect.frame(text, out),
            b"err" => dialect.stderr(&String::from_utf8_lossy(text), out),
            b"file" => dialect.receive(Delivery::File(&[text, b"\n"].concat()), out),
            b"feed" => dialect.receive(Delivery::Feed(text), out),
            b"response" => dialect.receive(Delivery::Response(Some(text).filter(|text| !text.is_empty())), out),
            b"timer" => dialect.receive(Delivery::Timer, out),
            b"interrupt" => drop(dialect.interrupt(out)),
            b"send" if dialect.is_two_way() => dialect.send("More.", out),
            b"close" => dialect.close(out),
            _ => {}
        }
        for action in out.take() {
            match action {
                Action::Ask(question) if text.len() % 2 == 0 => dialect.answer(&question, &Answer::allow(), out),
                Action::Ask(question) => dialect.answer(&question, &Answer::deny("No."), out),
                // Whatever is stored must be read again.
                Action::Event(event) => {
                    let json = serde_json::to_vec(&event).unwrap();
                    let mut reader = serde_json::Deserializer::from_slice(&json);
                    reader.disable_recursion_limit();
                    let value = reader.into_iter::<terret_protocol::EventBody>().next();
                    value.unwrap().unwrap();
                }
                _ => {}
            }
        }
    }
    dialect.exited(input.len() as i32 % 2, out);
});
