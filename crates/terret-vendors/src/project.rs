//! A profile as the files that a vendor reads from a repository.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use serde_json::{Value, json};
use terret_protocol::{McpServer, Profile, Refusal, Request};

use crate::{Content, Definition, ToolPolicy, adapter::antigravity, mcp, profile, variables_in};

/// Paths are relative to the repository.
#[derive(Debug, Default)]
pub struct Projection {
    /// A Markdown file, and the text of Terret's block in it.
    pub instructions: (PathBuf, String),
    /// A new instructions file hides this one, so it must be brought in.
    pub hidden_instructions: Option<&'static str>,
    /// Brings that in, for a vendor whose instructions cannot import a file.
    pub importing_entry: Option<Entry>,
    /// A TOML file, and the text of Terret's block in it.
    pub toml: Option<(PathBuf, String)>,
    pub skills_dir: PathBuf,
    pub files: Vec<(PathBuf, Content)>,
    /// The JSON files that `entries` may be in.
    pub json_files: Vec<PathBuf>,
    pub entries: Vec<Entry>,
    /// Where Terret lists what it owns.
    pub manifest: PathBuf,
    /// That of the vendor which reads some of the same files.
    pub neighbours_manifest: Option<PathBuf>,
    /// What the vendor's files cannot express.
    pub notes: Vec<String>,
}

/// One value in a JSON file.
#[derive(Clone, Debug, PartialEq)]
pub struct Entry {
    pub file: PathBuf,
    pub keys: Vec<String>,
    pub value: Value,
    /// The keys lead to a list, of which the value is one item.
    pub in_list: bool,
}

pub fn projection(definition: &Definition, profile: &Profile) -> Result<Projection, Refusal> {
    profile::check(profile)?;
    mcp::check(profile)?;
    let name = |key| antigravity::name(definition, key);
    let adapter = definition.adapter.as_deref().unwrap_or_default();
    let (instructions, folder, skills) = match adapter {
        "claude" => ("CLAUDE.md", ".claude", ".claude/skills".into()),
        "codex" => ("AGENTS.md", ".codex", ".agents/skills".into()),
        "gemini" => ("GEMINI.md", ".gemini", ".gemini/skills".into()),
        "copilot" => (".github/copilot-instructions.md", ".github", ".github/skills".into()),
        "opencode" => ("AGENTS.md", ".opencode", ".opencode/skills".into()),
        "antigravity" => {
            (name("instructions_file"), name("agents_dir"), Path::new(name("agents_dir")).join(name("skills_dir")))
        }
        _ => return Err(Refusal::new("vendor", "Terret does not know which files this vendor reads")),
    };
    let skill = |(path, content): (PathBuf, Content)| (skills.join(path), content);
    let neighbour = match adapter {
        "claude" => Some(".github"),
        "copilot" => Some(".claude"),
        "codex" => Some(".agents"),
        "antigravity" => Some(".codex"),
        _ => None,
    };
    let manifest_in = |folder: &str| Path::new(folder).join("terret-owned.json");
    let mut projection = Projection {
        instructions: (instructions.into(), profile::standing_text(profile)),
        files: profile::skill_files(profile)?.into_iter().map(skill).collect(),
        manifest: manifest_in(folder),
        neighbours_manifest: neighbour.map(manifest_in),
        skills_dir: skills.clone(),
        ..Projection::default()
    };
    match adapter {
        "codex" => projection.toml = Some((".codex/config.toml".into(), codex_servers(profile)?)),
        "gemini" => projection.add_servers(".gemini/settings.json", "mcpServers", profile, gemini_server)?,
        "opencode" => projection.add_servers("opencode.json", "mcp", profile, opencode_server)?,
        "antigravity" => projection.add_servers(
            &format!("{folder}/{}", name("mcp_file")),
            "mcpServers",
            profile,
            antigravity_server,
        )?,
        _ => projection.add_servers(".mcp.json", "mcpServers", profile, |server| Ok(mcp::claude_entry(server)))?,
    }
    projection.hidden_instructions = matches!(adapter, "claude" | "gemini").then_some("AGENTS.md");
    if adapter == "opencode" {
        let (file, keys) = ("opencode.json".into(), vec!["instructions".into()]);
        projection.importing_entry = Some(Entry { file, keys, value: json!("CLAUDE.md"), in_list: true });
        projection.hidden_instructions = Some("CLAUDE.md");
    }
    if adapter == "claude" {
        projection.add_claude_settings(definition, profile)?;
    } else if profile.policy != Default::default()
        || profile.toolsets.iter().any(|toolset| !toolset.tool_names.is_empty())
    {
        projection.notes.push(
            "The profile's policy and `tool_names` are not written: only `terret run --profile` enforces them.".into(),
        );
    }
    Ok(projection)
}

impl Projection {
    fn add(&mut self, file: &str, keys: &[&str], value: Value, in_list: bool) {
        self.entries.push(Entry {
            file: file.into(),
            keys: keys.iter().map(|key| key.to_string()).collect(),
            value,
            in_list,
        });
    }

    fn add_servers(
        &mut self,
        file: &str,
        table: &str,
        profile: &Profile,
        entry: impl Fn(&McpServer) -> Result<Value, Refusal>,
    ) -> Result<(), Refusal> {
        self.json_files.push(file.into());
        profile
            .mcp_servers()
            .try_for_each(|server| entry(server).map(|value| self.add(file, &[table, &server.name], value, false)))
    }

    fn add_claude_settings(&mut self, definition: &Definition, profile: &Profile) -> Result<(), Refusal> {
        const FILE: &str = ".claude/settings.local.json";
        self.json_files.push(FILE.into());
        let request = Request { project: profile.clone(), ..Request::default() };
        let (tools, policy) = (ToolPolicy::new(definition, &request, &definition.abilities())?, &profile.policy);
        let removed = tools.known().filter(|(name, kind)| !tools.keeps(name, *kind) && *name != "Skill");
        let lists: [(&[&str], Vec<String>); 4] = [
            (&["permissions", "allow"], tools.spelled_out()),
            (&["permissions", "deny"], removed.map(|(name, _)| name.to_owned()).collect()),
            (&["enabledMcpjsonServers"], profile.mcp_servers().map(|server| server.name.clone()).collect()),
            (&["availableModels"], policy.allowed_models.clone()),
        ];
        for (keys, items) in lists {
            items.into_iter().for_each(|item| self.add(FILE, keys, json!(item), true));
        }
        if policy.auto_approve_unrestricted {
            self.add(FILE, &["permissions", "defaultMode"], json!("acceptEdits"), false);
        }
        if let Some(tokens) = policy.max_tokens_per_call {
            self.add(FILE, &["env", "CLAUDE_CODE_MAX_OUTPUT_TOKENS"], json!(tokens.to_string()), false);
        }
        Ok(())
    }
}

/// The variable, if the value is nothing but one.
fn sole_variable(value: &str) -> Option<&str> {
    variables_in(value).next().filter(|name| value.len() == name.len() + 3)
}

fn cannot_name(server: &McpServer, key: &str) -> Refusal {
    Refusal::new(
        "toolsets.mcp_servers",
        format!("this vendor's file cannot take `{key}` of `{}` from a variable in that way", server.name),
    )
    .hint("a secret is never written out; in `env`, write NAME = \"${NAME}\"")
}

fn codex_servers(profile: &Profile) -> Result<String, Refusal> {
    let mut servers = BTreeMap::new();
    for server in profile.mcp_servers() {
        let mut written = server.clone();
        written.env.retain(|_, value| variables_in(value).next().is_none());
        written.headers.retain(|_, value| variables_in(value).next().is_none());
        let mut entry = mcp::codex_entry(&written);
        let mut forwarded = Vec::new();
        for (key, value) in server.env.iter().filter(|(key, _)| !written.env.contains_key(*key)) {
            forwarded.push(sole_variable(value).filter(|name| name == key).ok_or_else(|| cannot_name(server, key))?);
            entry["env_vars"] = json!(forwarded);
        }
        for (key, value) in server.headers.iter().filter(|(key, _)| !written.headers.contains_key(*key)) {
            match value.strip_prefix("Bearer ").and_then(sole_variable) {
                Some(name) if key.eq_ignore_ascii_case("authorization") => entry["bearer_token_env_var"] = json!(name),
                _ => {
                    entry["env_http_headers"][key] =
                        json!(sole_variable(value).ok_or_else(|| cannot_name(server, key))?)
                }
            }
        }
        servers.insert(&server.name, entry);
    }
    if servers.is_empty() {
        return Ok(String::new());
    }
    toml::to_string(&json!({"mcp_servers": servers})).map_err(|error| Refusal::new("toolsets", error.to_string()))
}

fn gemini_server(server: &McpServer) -> Result<Value, Refusal> {
    Ok(match &server.url {
        Some(url) => json!({"httpUrl": url, "headers": server.headers}),
        None => json!({"command": server.command, "args": server.args, "env": server.env}),
    })
}

pub(crate) fn opencode_server(server: &McpServer) -> Result<Value, Refusal> {
    let named = |values: &BTreeMap<String, String>| -> BTreeMap<String, String> {
        values
            .iter()
            .map(|(key, value)| (key.clone(), mcp::substitute(value, |name| format!("{{env:{name}}}"))))
            .collect()
    };
    let command: Vec<&String> = server.command.iter().chain(&server.args).collect();
    Ok(match &server.url {
        Some(url) => json!({"type": "remote", "url": url, "headers": named(&server.headers)}),
        None => json!({"type": "local", "command": command, "environment": named(&server.env)}),
    })
}

/// Its file expands no variables, but its servers inherit the environment.
fn antigravity_server(server: &McpServer) -> Result<Value, Refusal> {
    let mut written = server.clone();
    written.env.retain(|key, value| sole_variable(value) != Some(key));
    match written.env.iter().chain(&written.headers).find(|(_, value)| variables_in(value).next().is_some()) {
        Some((key, _)) => Err(cannot_name(server, key)),
        None => Ok(antigravity::server_entry(&written)),
    }
}
