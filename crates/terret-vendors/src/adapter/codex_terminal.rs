//! Codex's terminal interface takes no settings by pipe. So it gets a private home, which links to all of the user's
//! and adds one layer of configuration.

use std::{fs, path::Path};

use serde_json::{Value, json};
use terret_protocol::{Access, Refusal, document};

use super::codex::{Thread, asks_for_all, home};
use crate::{Content, Job, Launch, profile, repository, tools::ToolRef};

const HOME: &str = "codex-home";
const LAYER: &str = "terret";

pub(super) fn prepare(job: &Job, launch: &mut Launch) -> Result<Vec<String>, Refusal> {
    let users_home = home(job);
    let path = users_home.join("config.toml");
    let user = document::from_toml(&repository::settings(job, &path)?.unwrap_or_default());
    let layer = layer(job, &user.map_err(|refusal| refusal.within(path.display()))?)?;
    let layer = toml::to_string(&layer).map_err(|error| Refusal::new("project", error.to_string()))?;
    launch.file(format!("{HOME}/{LAYER}.config.toml"), layer);

    let names = |dir: &Path| {
        fs::read_dir(dir).into_iter().flatten().flatten().map(|entry| entry.file_name().to_string_lossy().into_owned())
    };
    let mut linked: Vec<String> = names(&users_home).filter(|name| !name.contains(".sqlite")).collect();
    // What Codex makes on first use must land in the user's home too.
    linked.extend(["auth.json", "config.toml", "history.jsonl"].map(String::from));
    linked.extend(names(&users_home.join("skills")).map(|name| format!("skills/{name}")));
    linked.retain(|name| {
        !["skills", "sessions", "tmp"].contains(&name.as_str()) && *name != format!("{LAYER}.config.toml")
    });
    linked.into_iter().for_each(|name| launch.link(Path::new(HOME).join(&name), &users_home.join(name)));
    let folder = users_home.join("sessions");
    launch.add(Path::new(HOME).join("sessions"), Content::LinkToFolder { target: job.view.inside(&folder), folder });
    launch.skills(job, &format!("{HOME}/skills"))?;
    // Codex's index would name the session's file by its path through this home, and then fail to resume it.
    launch.env.set("CODEX_SQLITE_HOME", launch.path(HOME));
    launch.env.set("CODEX_HOME", launch.path(HOME));
    if job.access() == Access::Edit && job.tools.approves("shell") && !job.view.is_contained() {
        launch.notes.push(
            "Commands run unasked inside Codex's sandbox. In a terminal it still asks before it leaves that.".into(),
        );
    }
    Ok(vec!["--profile".into(), LAYER.into()])
}

fn layer(job: &Job, user: &Value) -> Result<Value, Refusal> {
    let mut thread = Thread::new(job)?;
    // With nothing of its own to load, trust gives a repository nothing, and spares the person a dialog.
    thread.trust_level.get_or_insert("trusted");
    // Codex names its session file itself. This line tells which one is ours.
    thread.instructions =
        profile::paragraphs([thread.instructions, format!("This is the Terret session {}.", job.run_id)]);
    let params = thread.params(job, user);
    let mut layer = json!({
        "sandbox_mode": params["sandbox"],
        "approval_policy": if job.access() == Access::Edit && params["sandbox"] != "read-only" { "on-request" } else { "never" },
        "developer_instructions": params["developerInstructions"],
    });
    // The file takes no `untrusted`, but that is the policy of an untrusted project where none is named.
    layer.as_object_mut().filter(|_| asks_for_all(job)).map(|layer| layer.remove("approval_policy"));
    for (key, value) in params["config"].as_object().into_iter().flatten() {
        document::overlay(&mut layer, key.rsplit('.').fold(value.clone(), |inner, part| json!({part: inner})));
    }
    if let Some(effort) = &job.request.effort {
        layer["model_reasoning_effort"] = json!(effort);
    }
    for (name, server) in layer["mcp_servers"].as_object_mut().into_iter().flatten() {
        if job.tools.approves(&job.tools.mcp_name(name, "*")) {
            server["default_tools_approval_mode"] = json!("approve");
        }
        for entry in job.tools.approved() {
            if let ToolRef::Mcp { server: named, tool: Some(tool) } = entry
                && named == name
            {
                server["tools"][tool] = json!({"approval_mode": "approve"});
            }
        }
    }
    Ok(layer)
}
