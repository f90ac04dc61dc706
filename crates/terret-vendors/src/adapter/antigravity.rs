//! Antigravity. Its flags and folders change often, so each has a name that configuration can override.

use serde_json::{Value, json};
use terret_protocol::{Access, McpServer, Refusal, ToolKind, document, limits};

use crate::{Definition, Job, Launch, mcp, profile, repository, tools::ToolRef};

pub(crate) fn name<'a>(definition: &'a Definition, key: &str) -> &'a str {
    definition.names.get(key).map_or("", String::as_str)
}

pub(crate) fn server_entry(server: &McpServer) -> Value {
    match &server.url {
        Some(url) => json!({"serverUrl": url, "headers": server.headers}),
        None => json!({"command": server.command, "args": server.args, "env": server.env}),
    }
}

pub(super) fn prepare(job: &Job, instructions: &str, launch: &mut Launch) -> Result<Vec<String>, Refusal> {
    let name = |key: &str| name(&job.definition, key).to_owned();
    let folders = [name("agents_dir"), ".agent".into(), "_agents".into(), "_agent".into()];
    let files =
        folders.iter().flat_map(|dir| [name("hooks_file"), name("mcp_file")].map(|file| format!("{dir}/{file}")));
    let found = repository::find(job, &files.collect::<Vec<_>>());
    if !found.is_empty() && !job.is_trusted() {
        return Err(repository::cannot_leave_out(job, &found));
    }

    let mut arguments = vec![name("add_dir_flag"), job.workdir_inside().to_string_lossy().into_owned()];
    let agents_dir = format!("workspace/{}", name("agents_dir"));
    if !instructions.is_empty() {
        launch.file(format!("workspace/{}", name("instructions_file")), instructions);
    }
    if profile::has_skills(&job.request.project) {
        launch.skills(job, &format!("{agents_dir}/{}", name("skills_dir")))?;
    }
    let servers = mcp::table(job, server_entry);
    if !servers.is_empty() {
        launch.file(format!("{agents_dir}/{}", name("mcp_file")), json!({"mcpServers": servers}));
    }
    if !launch.files.is_empty() {
        arguments.extend([name("add_dir_flag"), launch.path("workspace")]);
    }
    match job.access() {
        Access::Full => arguments.push(name("skip_permissions_flag")),
        access => {
            if access == Access::Edit && !job.view.is_contained() {
                launch.notes.push("Antigravity does not confine file edits to the working directory.".into());
            }
            arguments.extend([name("settings_flag"), launch.file("settings.json", settings(job)?)]);
        }
    }
    let schema = job.request.schema.as_ref().map(|schema| launch.file("schema.json", schema));
    launch.takes_schema = schema.is_some();
    arguments.extend(schema.into_iter().flat_map(|path| [name("schema_flag"), path]));
    // Some releases stop after five minutes unless told otherwise. Terret keeps the deadline itself.
    if !job.is_interactive() {
        arguments.extend([name("timeout_flag"), format!("{}s", limits::LONGEST_SECONDS)]);
    }
    Ok(arguments)
}

/// A list given here replaces the user's list of that name, so theirs is carried along.
fn settings(job: &Job) -> Result<Value, Refusal> {
    let path = job.view.outside(&job.env.home().join(name(&job.definition, "user_settings")));
    let user = repository::settings(job, &path)?.map(|text| document::from_json::<Value>(&text)).transpose();
    let user = user.map_err(|refusal| refusal.within(path.display()))?.unwrap_or_default();
    let users_own = |list: &str| user["permissions"][list].as_array().cloned().unwrap_or_default();
    let (mut allow, mut deny) = (users_own("allow"), users_own("deny"));
    if job.is_read_only() {
        allow.clear();
        deny.extend(["write_file(*)", "command(*)", "unsandboxed(*)"].map(Value::from));
    }
    for (tool, rule) in
        [("run_command", "command(*)"), ("read_url_content", "read_url(*)"), ("view_file", "read_file(*)")]
    {
        allow.extend(job.tools.approves(tool).then(|| json!(rule)));
    }
    allow.extend(job.tools.approved().iter().filter_map(|entry| match entry {
        ToolRef::Kind(ToolKind::Mcp) => Some(json!("mcp(*)")),
        ToolRef::Mcp { server, tool } => Some(json!(format!("mcp({server}/{})", tool.as_deref().unwrap_or("*")))),
        _ => None,
    }));
    Ok(json!({"toolPermission": "request-review", "permissions": {"allow": allow, "deny": deny}}))
}
