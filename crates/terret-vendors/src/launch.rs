//! From a job to a command line, an environment and private files.

use std::path::{Path, PathBuf};

use serde_json::json;
use terret_protocol::{Refusal, limits};

use crate::{Capability, Environment, Job, McpFormat, Placeholder, Template, View, adapter, catalog, mcp, profile};

/// One start of a CLI.
#[derive(Clone, Debug)]
pub struct Launch {
    pub argv: Vec<String>,
    pub env: Environment,
    pub cwd: PathBuf,
    /// All the input of a CLI whose dialect does not talk to it. In a terminal, the first prompt to paste.
    pub stdin: String,
    /// Goes before the first message, where instructions have no other way in.
    pub preamble: String,
    /// Absolute paths inside the job's private directory.
    pub files: Vec<(PathBuf, Content)>,
    /// What the user should know about this run.
    pub notes: Vec<String>,
    /// The CLI was given the request's schema, so the prompt need not carry it.
    pub takes_schema: bool,
    private_dir: PathBuf,
    view: View,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Content {
    Text(String),
    /// A copy of this file.
    Copy(PathBuf),
    /// A symbolic link to this file.
    Link(PathBuf),
    /// A symbolic link to `target`, which is the CLI's name for `folder`. That is made if it is missing.
    LinkToFolder {
        folder: PathBuf,
        target: PathBuf,
    },
}

impl Launch {
    /// Where the CLI finds a private file or folder.
    pub(crate) fn path(&self, relative: impl AsRef<Path>) -> String {
        self.view.inside(&self.private_dir.join(relative)).to_string_lossy().into_owned()
    }

    /// Adds a private file, and returns its path.
    pub(crate) fn file(&mut self, relative: impl AsRef<Path>, text: impl ToString) -> String {
        self.add(&relative, Content::Text(text.to_string()));
        self.path(relative)
    }

    pub(crate) fn add(&mut self, relative: impl AsRef<Path>, content: Content) {
        self.files.push((self.private_dir.join(relative), content));
    }

    pub(crate) fn link(&mut self, relative: impl AsRef<Path>, target: &Path) {
        self.add(relative, Content::Link(self.view.inside(target)));
    }

    /// Puts the profile's skills in a private folder, and returns its path.
    pub(crate) fn skills(&mut self, job: &Job, folder: &str) -> Result<String, Refusal> {
        for (path, content) in profile::skill_files(&job.request.project)? {
            self.add(Path::new(folder).join(path), content);
        }
        Ok(self.path(folder))
    }

    /// A plugin in the layout that both Claude Code and Copilot read.
    pub(crate) fn skills_plugin(&mut self, job: &Job) -> Result<String, Refusal> {
        self.file("plugin/.claude-plugin/plugin.json", json!({"name": "terret"}));
        self.skills(job, "plugin/skills")?;
        Ok(self.path("plugin"))
    }
}

pub(crate) fn plan(job: &Job, prompt: &str, two_way: bool) -> Result<Launch, Refusal> {
    let (definition, request) = (&*job.definition, &job.request);
    let mut launch = Launch {
        argv: Vec::new(),
        env: job.env.clone(),
        cwd: PathBuf::new(),
        stdin: String::new(),
        preamble: String::new(),
        files: Vec::new(),
        notes: mcp::left_out_notes(job).collect(),
        takes_schema: false,
        private_dir: job.private_dir.clone(),
        view: job.view.clone(),
    };
    if job.view.is_contained() && !job.can(Capability::Skills) && !request.project.skill_dirs.is_empty() {
        launch.skills(job, profile::INLINED_SKILLS)?;
    }
    remove_inherited(job, &mut launch.env);
    let instructions = profile::instructions(job)?;
    let in_template = definition.uses(Placeholder::System) || definition.uses(Placeholder::SystemFile);
    let mut arguments = Vec::new();
    if let Some(adapter) = adapter::of(definition) {
        arguments = (adapter.prepare)(job, if in_template { "" } else { &instructions }, &mut launch)?;
    } else if !in_template && !instructions.is_empty() {
        launch.preamble = format!("{instructions}\n\n");
    }
    let mut prompt = [&launch.preamble, prompt].concat();
    if let Some(schema) = request.schema.as_ref().filter(|_| !launch.takes_schema) {
        prompt += &schema_instruction(schema);
    }
    job.check_prompt(&prompt)?;
    let carries_prompt = definition.uses(Placeholder::Prompt) || definition.uses(Placeholder::PromptFile);
    if two_way && (carries_prompt || definition.stdin.is_some()) {
        let message = format!("the `{}` dialect sends the prompt itself", definition.dialect_name());
        return Err(
            Refusal::new("vendor", message).hint("take `stdin` and the prompt's placeholder out of the definition")
        );
    }
    let is_pasted = job.is_interactive() && !carries_prompt && !prompt.is_empty();
    if is_pasted && definition.interactive.as_ref().is_none_or(|interactive| interactive.ready.is_none()) {
        let message = format!("Terret cannot tell when {} is ready for a first prompt or instructions", job.vendor());
        return Err(
            Refusal::new("prompt", message).hint("type it yourself, or set `interactive.ready` in the definition")
        );
    }
    if !two_way && !carries_prompt && !prompt.is_empty() && !is_pasted {
        return Err(Refusal::new("prompt", format!("the template of {} has no place for it", job.vendor()))
            .hint("add `stdin = \"{prompt}\"` to its definition"));
    }

    let prompt_file = definition.uses(Placeholder::PromptFile).then(|| launch.file("prompt.md", &prompt));
    let system = Some(instructions).filter(|text| !text.is_empty());
    let system_file = system.as_ref().filter(|_| definition.uses(Placeholder::SystemFile));
    let system_file = system_file.map(|text| launch.file("system.md", text));
    let tools = Some(job.tools.spelled_out().join(",")).filter(|tools| !tools.is_empty());
    let workdir = job.workdir_inside();
    let attempt = request.attempt.unwrap_or(1).to_string();
    let task_id = request.task_id.as_deref().unwrap_or(&job.run_id.0);
    let value = |placeholder| match placeholder {
        Placeholder::Prompt => Some(prompt.as_str()).filter(|prompt| !prompt.is_empty()),
        Placeholder::PromptFile => prompt_file.as_deref(),
        Placeholder::System => system.as_deref(),
        Placeholder::SystemFile => system_file.as_deref(),
        Placeholder::Model => request.model.as_deref(),
        Placeholder::ToolsCsv => tools.as_deref(),
        Placeholder::WorkDir => workdir.to_str(),
        Placeholder::TaskId => Some(task_id),
        Placeholder::Attempt => Some(attempt.as_str()),
        Placeholder::Effort => request.effort.as_deref(),
        Placeholder::Session => job.session.as_deref(),
        Placeholder::Mcp | Placeholder::Args => None,
    };
    let or_empty = |placeholder| Some(value(placeholder).unwrap_or_default());

    arguments.extend_from_slice(&request.vendor_args);
    if job.session.is_some() {
        arguments.extend(definition.resume_args.iter().flatten().filter_map(|argument| argument.render(value)));
    }
    let mcp_arguments = wire_mcp(job, &mut launch)?;
    let list = |placeholder| if placeholder == Placeholder::Mcp { &mcp_arguments[..] } else { &arguments[..] };
    launch.argv = Template::render_argv(&definition.argv, value, list);
    for placeholder in [Placeholder::Mcp, Placeholder::Args].into_iter().filter(|list| !definition.uses(*list)) {
        launch.argv.extend_from_slice(list(placeholder));
    }
    if let (Some(first), Some(program)) = (launch.argv.first_mut(), &definition.program) {
        first.clone_from(program);
    }
    launch.stdin = definition.stdin.as_ref().and_then(|stdin| stdin.render(or_empty)).unwrap_or_default();
    launch.stdin.extend(is_pasted.then_some(prompt.as_str()));
    let cwd = definition.cwd.as_ref().and_then(|cwd| cwd.render(or_empty));
    launch.cwd = cwd.map_or_else(|| job.workdir().to_owned(), |cwd| job.view.outside(&workdir.join(cwd)));
    for (name, template) in definition.env.iter().filter(|(name, _)| !request.env.contains_key(*name)) {
        template.render(value).into_iter().for_each(|text| {
            launch.env.set(name, if template.to_string().starts_with('~') { job.env.expand_home(&text) } else { text })
        });
    }
    launch.env.set("PWD", job.view.inside(&launch.cwd).to_string_lossy());
    launch.env.set("TERRET_RUN_ID", &job.run_id.0);
    launch.env.set("TERRET_TASK_ID", task_id);
    launch.env.set("TERRET_ATTEMPT", &attempt);
    check_sizes(&launch)?;
    Ok(launch)
}

impl Launch {
    /// A message as a two-way dialect should send it. Only the first one takes the preamble.
    pub fn message(&mut self, job: &Job, text: &str) -> String {
        let schema = job.request.schema.as_ref().filter(|_| !self.takes_schema);
        std::mem::take(&mut self.preamble) + text + &schema.map(schema_instruction).unwrap_or_default()
    }
}

fn schema_instruction(schema: &serde_json::Value) -> String {
    format!("\n\nYour final reply must be one JSON value and nothing else. It must satisfy this JSON Schema:\n{schema}")
}

/// Terret may run beneath any agent, so every built-in's marks go, whichever vendor starts.
fn remove_inherited(job: &Job, env: &mut Environment) {
    let definition = &job.definition;
    let keys =
        definition.key_names().iter().filter(|_| definition.use_keys == Some(false) && job.request.rehearse.is_none());
    let own = definition.unset.iter().flatten().chain(keys).map(String::as_str);
    for name in own.chain(catalog::NESTING_VARIABLES).filter(|name| !job.request.env.contains_key(*name)) {
        env.remove(name);
    }
}

fn wire_mcp(job: &Job, launch: &mut Launch) -> Result<Vec<String>, Refusal> {
    let Some(wiring) = job.definition.mcp.as_ref().filter(|_| mcp::servers(job).next().is_some()) else {
        return Ok(Vec::new());
    };
    let path = match wiring.format {
        McpFormat::ClaudeJson => launch.file("mcp.json", json!({"mcpServers": mcp::table(job, mcp::claude_entry)})),
        McpFormat::CodexToml => {
            let text = toml::to_string(&json!({"mcp_servers": mcp::table(job, mcp::codex_entry)}));
            launch.file("mcp.toml", text.map_err(|error| Refusal::new("project.toolsets", error.to_string()))?)
        }
    };
    Ok(vec![wiring.flag.clone(), format!("{}{path}", wiring.prefix)])
}

fn check_sizes(launch: &Launch) -> Result<(), Refusal> {
    let variables = launch.env.changes().iter().filter_map(|(name, value)| Some((name.len() + 1, value.as_ref()?)));
    for (overhead, text) in launch.argv.iter().map(|argument| (0, argument)).chain(variables) {
        let fault = match (overhead + text.len()) as u64 {
            _ if text.contains('\0') => "holds a NUL byte, which the system cannot pass".to_owned(),
            size if size > limits::ARGUMENT_BYTES => {
                format!("has {size} bytes, and the system passes at most {}", limits::ARGUMENT_BYTES)
            }
            _ => continue,
        };
        return Err(Refusal::new("", format!("an argument or variable of the CLI {fault}"))
            .hint("a template can carry long text by `stdin`, `{prompt_file}` or `{system_file}`"));
    }
    Ok(())
}
