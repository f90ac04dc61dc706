//! Catalogues, jobs and seeded property runs.

use std::collections::BTreeMap;

use proptest::test_runner::{Config, RngSeed};
use serde::Deserialize;
use serde_json::{Value, json};
use terret_protocol::{Refusal, RunId, document};
use terret_vendors::{Catalog, Content, Definition, Environment, Job, Launch};

pub const PRIVATE_DIR: &str = "/private";

/// The same cases on every run, and no files left behind.
pub fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(0x7e44e7), failure_persistence: None, ..Config::default() }
}

/// The built-ins, with the entries of this configuration file.
pub fn catalog(config: &str) -> Result<Catalog, Refusal> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct File {
        #[serde(default)]
        vendors: BTreeMap<String, Definition>,
    }
    Catalog::new(&document::from_toml::<File>(config)?.vendors, BTreeMap::new())
}

/// `fields` are the request's. The directories that it does not name do not exist, so nothing real is read.
pub fn job(catalog: &Catalog, vendor: &str, fields: &Value) -> Result<Job, Refusal> {
    let mut request = json!({"vendor": vendor, "workdir": "/absent/project", "prompt": "Go."});
    for (name, value) in fields.as_object().into_iter().flatten() {
        request[name] = value.clone();
    }
    let env = Environment::new([("HOME", request["env"]["HOME"].as_str().unwrap_or("/absent/home"))]);
    Job::new(RunId("cli-run-1".into()), catalog.get(vendor)?, document::from_value(request)?, env, PRIVATE_DIR.into())
}

pub fn launch(config: &str, vendor: &str, fields: Value) -> Result<Launch, Refusal> {
    let catalog = catalog(config)?;
    let job = job(&catalog, vendor, &fields)?;
    Ok(catalog.prepare(&job, &job.request.prompt)?.0)
}

pub fn private_text<'a>(launch: &'a Launch, relative: &str) -> &'a str {
    match launch.files.iter().find(|(path, _)| path.strip_prefix(PRIVATE_DIR) == Ok(relative.as_ref())) {
        Some((_, Content::Text(text))) => text,
        _ => panic!("no text file {relative} in {:?}", launch.files),
    }
}

pub fn private_json(launch: &Launch, relative: &str) -> Value {
    serde_json::from_str(private_text(launch, relative)).unwrap()
}

/// Cuts bytes into reads of these sizes, over and over.
pub fn reads<'a>(mut bytes: &'a [u8], sizes: &[usize]) -> Vec<&'a [u8]> {
    let next = |size: &usize| bytes.split_off(..bytes.len().min(*size)).filter(|read| !read.is_empty());
    sizes.iter().cycle().map_while(next).collect()
}
