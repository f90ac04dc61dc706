//! Which variables a CLI gets, and which values must never be stored.

use terret_protocol::{Isolation, Refusal, Request};
use terret_vendors::{Environment, Job, Launch, variables_in};

use crate::{
    Result,
    mask::{Mask, is_secret_name},
    worktree::git::REDIRECTS,
};

/// It lets its holder start any run, so no agent gets it.
const SERVER_TOKEN: &str = "TERRET_TOKEN";

/// Adds to `env` what the request sets, and what it names of the host's.
pub(super) fn environment(host: &Environment, mut env: Environment, request: &Request) -> Result<Environment, Refusal> {
    env.remove(SERVER_TOKEN);
    // Git sets these for its hooks and aliases, and they would lead the agent's git out of the copy.
    REDIRECTS.iter().filter(|_| request.worktree).for_each(|name| env.remove(name));
    let from_host = |field: &str, name: &str| match host.get(name) {
        _ if name == SERVER_TOKEN => Err(Refusal::new(field, format!("{SERVER_TOKEN} is never passed to an agent"))),
        Some(value) => Ok(value.to_owned()),
        None => Err(Refusal::new(field, format!("the variable `{name}` is not set"))),
    };
    isolation_variables(request).for_each(|(name, value)| env.set(name, value));
    for (name, value) in &request.env {
        if !Environment::is_name(name) {
            return Err(Refusal::new("env", format!("{name:?} is not the name of a variable")));
        }
        env.set(name, value.clone().map_or_else(|| from_host("env", name), Ok)?);
    }
    for name in server_values(request)
        .flat_map(|(_, value)| variables_in(value))
        .filter(|name| !request.env.contains_key(*name))
    {
        let value = from_host("project.toolsets.mcp_servers", name)?;
        if env.get(name) != Some(&value) {
            env.set(name, value);
        }
    }
    Ok(env)
}

pub(super) fn isolation_variables(request: &Request) -> impl Iterator<Item = (&String, &String)> {
    let docker = if let Some(Isolation::Docker(docker)) = &request.isolation { Some(docker) } else { None };
    docker.into_iter().flat_map(|docker| &docker.env)
}

/// For the user's own commands, which run what the agent wrote and so get no vendor's key.
pub(crate) fn command_environment(shared: &crate::harness::Shared, job: &Job) -> Result<Environment, Refusal> {
    let inherited =
        if job.view.is_contained() { crate::enclosure::environment(&shared.env, []) } else { shared.env.clone() };
    let mut env = environment(&shared.env, inherited, &job.request)?;
    for name in shared.catalog.names() {
        shared.catalog.get(name)?.key_names().iter().for_each(|key| env.remove(key));
    }
    env.set("PWD", job.workdir_inside().to_string_lossy());
    env.set("TERRET_RUN_ID", &job.run_id.0);
    env.set("TERRET_ATTEMPT", job.request.attempt.unwrap_or(1).to_string());
    Ok(env)
}

pub(super) fn mask(host: &Environment, job: &Job, launch: &Launch, by_name: &[String]) -> Mask {
    let request = &job.request;
    let is_named = |name: &str| job.definition.key_names().iter().chain(by_name).any(|named| named == name);
    // A development password such as `postgres` is also a word, which masking would take out of every answer.
    let is_word = |value: &str| value.len() < 16 && value.bytes().all(|byte| byte.is_ascii_lowercase());
    // A variable such as `SSH_KEY` often holds only the path of a secret.
    let is_path =
        |value: &str| value.starts_with('/') && value.split(':').any(|path| std::path::Path::new(path).exists());
    let variables =
        launch.env.iter().chain(host.iter()).filter_map(|(name, value)| Some((name.to_str()?, value.to_str()?)));
    let in_url = |text| secrets_in_url(text).filter(|secret| !is_word(secret) && variables_in(secret).next().is_none());
    let of_variables = variables.flat_map(|(name, value)| {
        let is_secret = (is_named(name) || (is_secret_name(name) && !is_word(value))) && !is_path(value);
        is_secret.then_some(value).into_iter().chain(in_url(value))
    });
    let addresses = request.project.mcp_servers().flat_map(|server| server.url.iter().chain(&server.args));
    let of_servers = addresses.chain(server_values(request).map(|(_, value)| value)).flat_map(|text| in_url(text));
    let written_out =
        server_values(request).filter(|(name, value)| is_secret_name(name) && variables_in(value).next().is_none());
    // `Bearer TOKEN` holds a secret that can also appear alone.
    let written_out = written_out.flat_map(|(_, value)| [value.as_str(), value.rsplit(' ').next().unwrap_or_default()]);
    Mask::new(of_variables.chain(of_servers).chain(written_out))
}

/// The variables that the request passes by name, which makes them secrets.
pub(super) fn named_in(request: &Request) -> impl Iterator<Item = String> {
    let passed = request.env.iter().filter(|(_, value)| value.is_none()).map(|(name, _)| name.as_str());
    passed.chain(server_values(request).flat_map(|(_, value)| variables_in(value))).map(str::to_owned)
}

/// Its password, a token that stands in for the user's name, and the parameters that have a secret's name.
fn secrets_in_url(text: &str) -> impl Iterator<Item = &str> {
    let (scheme, rest) = text.split_once("://").unwrap_or_default();
    let authority = rest.split('/').next().unwrap_or_default();
    // People leave a slash in a password unescaped, so only a port tells that there is none.
    let is_cut =
        authority.rsplit_once(':').is_some_and(|(_, end)| !end.contains(['@', ']']) && end.parse::<u16>().is_err());
    let user = if is_cut { rest } else { authority }.rsplit_once('@').map(|(user, _)| user);
    let password = user.and_then(|user| user.split_once(':')).map(|(_, password)| password);
    let token =
        user.and_then(|user| user.split(':').next()).filter(|name| scheme.ends_with("https") && name.len() >= 20);
    let parameters = rest.split(['?', '&', ';']).skip(1).filter_map(|parameter| parameter.split_once('='));
    password.into_iter().chain(token).chain(parameters.filter(|(name, _)| is_secret_name(name)).map(|(_, value)| value))
}

/// The request as JSON, with variables by name alone and every known secret masked.
pub(crate) fn stored_request(request: &Request, mask: &Mask) -> Result<String> {
    let unwired = request.delegate.then(|| crate::mcp::unwire(request.clone()));
    let mut stored = serde_json::to_value(unwired.as_ref().unwrap_or(request))?;
    let Some(fields) = stored.as_object_mut() else { return Ok(stored.to_string()) };
    for (field, value) in fields {
        match (field.as_str(), value.as_object_mut()) {
            ("env", Some(variables)) => variables.values_mut().for_each(|value| *value = serde_json::Value::Null),
            ("prompt" | "system" | "vendor_args" | "metadata" | "schema" | "verify" | "setup", _) => mask.value(value),
            ("project", _) => mask.strings(value),
            // The rest says where the run is, which its clean-up must be able to read.
            ("isolation", Some(place)) => {
                place
                    .iter_mut()
                    .filter(|(key, _)| matches!(key.as_str(), "env" | "options"))
                    .for_each(|(_, value)| mask.strings(value));
            }
            _ => {}
        }
    }
    Ok(stored.to_string())
}

fn server_values(request: &Request) -> impl Iterator<Item = (&String, &String)> {
    request.project.mcp_servers().flat_map(|server| server.env.iter().chain(&server.headers))
}
