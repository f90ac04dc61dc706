//! A profile's MCP servers, in the forms that CLIs read.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Map, Value, json};
use terret_protocol::{McpServer, Profile, Refusal};

use crate::{Environment, Job, job::is_identifier};

/// The name of the server through which a run delegates.
pub const DELEGATION_SERVER: &str = "terret";

pub(crate) fn check(profile: &Profile) -> Result<(), Refusal> {
    let mut names = BTreeSet::new();
    let naming = format!(
        "its name takes up to {} letters, digits, `-` and single `_`",
        terret_protocol::limits::IDENTIFIER_BYTES
    );
    for server in profile.mcp_servers() {
        let is_web = |url: &String| url.starts_with("http://") || url.starts_with("https://");
        let fault = match (&server.command, &server.url) {
            _ if !is_identifier(&server.name) || server.name.contains("__") => &naming,
            _ if !names.insert(&server.name) => "two servers have this name",
            (Some(_), Some(_)) | (None, None) => "it needs either `command` or `url`",
            (Some(_), None) if !server.headers.is_empty() => "`headers` go with `url`",
            (None, Some(_)) if !server.args.is_empty() || !server.env.is_empty() => {
                "`args` and `env` go with `command`"
            }
            (None, Some(url)) if !is_web(url) => "its `url` must begin with http:// or https://",
            _ if server
                .command
                .iter()
                .chain(&server.url)
                .chain(&server.args)
                .any(|text| variables_in(text).next().is_some()) =>
            {
                "`${NAME}` goes only in `env` and `headers`, which other users of the machine cannot see"
            }
            _ => continue,
        };
        return Err(Refusal::new("project.toolsets.mcp_servers", format!("{:?}: {fault}", server.name)));
    }
    Ok(())
}

/// The names in each `${NAME}` of a value.
pub fn variables_in(value: &str) -> impl Iterator<Item = &str> {
    value.split("${").skip(1).filter_map(|rest| Some(rest.split_once('}')?.0)).filter(|name| is_identifier(name))
}

/// Replaces each `${NAME}`, in one pass.
pub(crate) fn substitute(value: &str, replacement: impl Fn(&str) -> String) -> String {
    let mut parts = value.split("${");
    let start = parts.next().unwrap_or_default().to_owned();
    parts.fold(start, |text, part| match part.split_once('}').filter(|(name, _)| is_identifier(name)) {
        Some((name, after)) => text + &replacement(name) + after,
        None => text + "${" + part,
    })
}

/// The servers that the run may use, as the profile gives them.
pub(crate) fn servers(job: &Job) -> impl Iterator<Item = &McpServer> {
    job.request.project.mcp_servers().filter(|server| !is_left_out(job, server))
}

pub(crate) fn left_out_notes(job: &Job) -> impl Iterator<Item = String> {
    let left_out = job.request.project.mcp_servers().filter(|server| is_left_out(job, server));
    left_out.map(|server| {
        format!("The MCP server `{}` is not started: `allowed_tools` has none of its tools.", server.name)
    })
}

fn is_left_out(job: &Job, server: &McpServer) -> bool {
    job.tools.remaining_of(&server.name).is_some_and(|tools| tools.is_empty())
}

/// With the secrets filled in, for a pipe or a private file.
pub(crate) fn resolved(server: &McpServer, env: &Environment) -> McpServer {
    let fill = |values: &BTreeMap<String, String>| {
        let value_of = |name: &str| env.get(name).unwrap_or_default().to_owned();
        values.iter().map(|(key, value)| (key.clone(), substitute(value, value_of))).collect()
    };
    McpServer { env: fill(&server.env), headers: fill(&server.headers), ..server.clone() }
}

pub(crate) fn claude_entry(server: &McpServer) -> Value {
    match &server.url {
        Some(url) => json!({"type": "http", "url": url, "headers": server.headers}),
        None => json!({"type": "stdio", "command": server.command, "args": server.args, "env": server.env}),
    }
}

pub(crate) fn codex_entry(server: &McpServer) -> Value {
    match &server.url {
        Some(url) => json!({"url": url, "http_headers": server.headers}),
        None => json!({"command": server.command, "args": server.args, "env": server.env}),
    }
}

/// The run's servers by name, with their secrets.
pub(crate) fn table(job: &Job, entry: impl Fn(&McpServer) -> Value) -> Map<String, Value> {
    servers(job).map(|server| (server.name.clone(), entry(&resolved(server, &job.env)))).collect()
}
