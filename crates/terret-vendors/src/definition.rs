//! A vendor as data. Built-in and user vendors have the same shape.

use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use terret_protocol::{Refusal, ToolKind, is_default};

use crate::{Capability, Emit, Placeholder, Rule, Template, rule::check_pointer};

/// How to run one CLI. An entry with a built-in's name overrides that built-in field by field.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Definition {
    /// A built-in vendor to start from.
    #[serde(skip_serializing_if = "is_default")]
    pub extends: Option<String>,
    /// The name that people know it by.
    #[serde(skip_serializing_if = "is_default")]
    pub title: Option<String>,
    /// The command line. No shell reads it.
    #[serde(skip_serializing_if = "is_default")]
    pub argv: Vec<Template>,
    /// Replaces the first word of `argv` and of `interactive.argv`.
    #[serde(skip_serializing_if = "is_default")]
    pub program: Option<String>,
    /// Arguments that continue the conversation `{session}`. They go at the end of `{args}`.
    #[serde(skip_serializing_if = "is_default")]
    pub resume_args: Option<Vec<Template>>,
    /// What the CLI reads. Without it, input ends at once.
    #[serde(skip_serializing_if = "is_default")]
    pub stdin: Option<Template>,
    /// Variables to set. One whose placeholder has no value is left out.
    #[serde(skip_serializing_if = "is_default")]
    pub env: BTreeMap<String, Template>,
    /// Variables to remove, such as those that tell a CLI that it runs beneath another agent.
    #[serde(skip_serializing_if = "is_default")]
    pub unset: Option<Vec<String>>,
    /// The directory to run in, relative to the working directory, which is the default.
    #[serde(skip_serializing_if = "is_default")]
    pub cwd: Option<Template>,
    /// How to read the CLI: `plain` (the default), `mapped`, `acp`, a built-in's dialect or a registered one.
    #[serde(skip_serializing_if = "is_default")]
    pub dialect: Option<String>,
    /// How stdout is cut into frames. The default is `ndjson_lines`, but `plain` reads stdout whole.
    #[serde(skip_serializing_if = "is_default")]
    pub stream_mode: Option<StreamMode>,
    /// Where the `plain` dialect finds the answer.
    #[serde(skip_serializing_if = "is_default")]
    pub output: Option<OutputSpec>,
    /// How the `mapped` dialect turns frames into events.
    #[serde(skip_serializing_if = "is_default")]
    pub rules: Vec<Rule>,
    /// How MCP servers reach the CLI.
    #[serde(skip_serializing_if = "is_default")]
    pub mcp: Option<McpWiring>,
    /// The CLI's own terminal interface.
    #[serde(skip_serializing_if = "is_default")]
    pub interactive: Option<Interactive>,
    /// The wall-clock limit, in seconds, of a request that names none.
    #[serde(skip_serializing_if = "is_default")]
    pub timeout: Option<u64>,
    /// The longest prompt that the CLI takes whole, in bytes.
    #[serde(skip_serializing_if = "is_default")]
    pub max_prompt_bytes: Option<u64>,
    /// The longest prompt that the CLI takes whole, in characters.
    #[serde(skip_serializing_if = "is_default")]
    pub max_prompt_chars: Option<u64>,
    /// Variables that hold the vendor's keys. Their values are masked in all that is stored.
    #[serde(skip_serializing_if = "is_default")]
    pub keys: Option<Vec<String>>,
    /// False removes `keys` from the CLI's environment, so that a subscription login pays.
    #[serde(skip_serializing_if = "is_default")]
    pub use_keys: Option<bool>,
    /// Variables besides `keys` that go into a container, where this machine has them.
    #[serde(skip_serializing_if = "is_default")]
    pub pass_env: Option<Vec<String>>,
    /// The image of a request that names none. The default is the one that `terret image build` makes.
    #[serde(skip_serializing_if = "is_default")]
    pub image: Option<String>,
    /// The CLI's tools, by kind.
    #[serde(skip_serializing_if = "is_default")]
    pub tools: BTreeMap<ToolKind, Vec<String>>,
    /// How the CLI names an MCP server's tools.
    #[serde(skip_serializing_if = "is_default")]
    pub mcp_naming: Option<McpNaming>,
    /// What the CLI can do, beyond what its template and dialect show.
    #[serde(skip_serializing_if = "is_default")]
    pub capabilities: Option<Vec<Capability>>,
    /// The built-in code that turns a profile and a policy into this CLI's flags and files.
    #[serde(skip_serializing_if = "is_default")]
    pub adapter: Option<String>,
    /// Flag and directory names that the adapter uses.
    #[serde(skip_serializing_if = "is_default")]
    pub names: BTreeMap<String, String>,
    /// The npm package, at the version that Terret is tested with.
    #[serde(skip_serializing_if = "is_default")]
    pub package: Option<String>,
    /// How to install a CLI that is not on npm.
    #[serde(skip_serializing_if = "is_default")]
    pub install: Option<String>,
    /// How to sign in.
    #[serde(skip_serializing_if = "is_default")]
    pub login: Option<String>,
    /// How to point the CLI at a scripted model.
    #[serde(skip_serializing_if = "is_default")]
    pub rehearsal: Option<Rehearsal>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum StreamMode {
    /// One JSON value a line.
    NdjsonLines,
    /// The `data:` of each server-sent event.
    SseEvents,
    /// A 4-byte big-endian length, then that many bytes.
    LengthPrefixed,
}

/// Where the answer is in a CLI's output. With a `stream_mode`, the output is its last frame.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct OutputSpec {
    /// The default is JSON if stdout parses, and text otherwise. Any pointer implies JSON.
    #[serde(skip_serializing_if = "is_default")]
    pub format: Option<OutputFormat>,
    /// A JSON pointer to the answer.
    #[serde(skip_serializing_if = "is_default")]
    pub result_ptr: Option<String>,
    /// What must hold for success, besides exit status 0.
    #[serde(skip_serializing_if = "is_default")]
    pub ok_from: Option<OkFrom>,
    /// An object with `input_tokens` or `prompt_tokens`, and `output_tokens` or `completion_tokens`.
    #[serde(skip_serializing_if = "is_default")]
    pub usage_ptr: Option<String>,
    /// The cost in US dollars.
    #[serde(skip_serializing_if = "is_default")]
    pub cost_ptr: Option<String>,
    /// The cost of the whole conversation so far, for a CLI that counts earlier runs too.
    #[serde(skip_serializing_if = "is_default")]
    pub total_cost_ptr: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub model_ptr: Option<String>,
    /// The id that `resume_args` takes.
    #[serde(skip_serializing_if = "is_default")]
    pub session_ptr: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub num_turns_ptr: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum OutputFormat {
    Json,
    Text,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected \"exit_code\", a JSON pointer, or a table of pointers and values")]
pub enum OkFrom {
    /// `exit_code`, or a pointer to a value that must be `true`.
    Pointer(String),
    /// Pointers, each with the value that it must have.
    Values(BTreeMap<String, Value>),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct McpWiring {
    /// The option that takes the generated file.
    pub flag: String,
    pub format: McpFormat,
    /// Text before the file's path, such as `@`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub prefix: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum McpFormat {
    ClaudeJson,
    CodexToml,
}

/// A tool's name is the prefix, the server, the separator and the tool.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct McpNaming {
    #[serde(default)]
    pub prefix: String,
    pub separator: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Interactive {
    #[serde(skip_serializing_if = "is_default")]
    pub argv: Vec<Template>,
    /// Arguments that continue the conversation `{session}`.
    #[serde(skip_serializing_if = "is_default")]
    pub resume_args: Option<Vec<Template>>,
    /// An extended regular expression for a line that shows the input box. A first prompt is pasted only then.
    #[serde(skip_serializing_if = "is_default")]
    pub ready: Option<String>,
    /// One for a line that shows a dialog, during which nothing is typed.
    #[serde(skip_serializing_if = "is_default")]
    pub dialog: Option<String>,
}

/// In `env` and `files`, `{url}` is the scripted model's address and `{model}` the model, of which `{provider}` and
/// `{model_name}` are the parts around its first `/`. `{work_dir}` is the working directory as a JSON string. Other
/// braces are text.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Rehearsal {
    pub env: BTreeMap<String, String>,
    /// Files for the throwaway home, by relative path.
    pub files: BTreeMap<String, String>,
    /// Further files for a terminal session, which spare it the dialogs of a first start.
    #[serde(skip_serializing_if = "is_default")]
    pub terminal_files: BTreeMap<String, String>,
    /// The model of a request that names none.
    #[serde(skip_serializing_if = "is_default")]
    pub model: Option<String>,
}

impl OutputSpec {
    /// Every pointer, with the key that it was given under.
    pub(crate) fn pointers(&self) -> Vec<(&'static str, &str)> {
        let named = [
            ("result_ptr", &self.result_ptr),
            ("usage_ptr", &self.usage_ptr),
            ("cost_ptr", &self.cost_ptr),
            ("total_cost_ptr", &self.total_cost_ptr),
            ("model_ptr", &self.model_ptr),
            ("session_ptr", &self.session_ptr),
            ("num_turns_ptr", &self.num_turns_ptr),
        ];
        let named = named.into_iter().filter_map(|(key, pointer)| Some((key, pointer.as_deref()?)));
        named.chain(self.conditions().into_iter().map(|(pointer, _)| ("ok_from", pointer))).collect()
    }

    pub(crate) fn conditions(&self) -> Vec<(&str, &Value)> {
        match &self.ok_from {
            Some(OkFrom::Pointer(pointer)) if pointer != "exit_code" => vec![(pointer, &Value::Bool(true))],
            Some(OkFrom::Values(values)) => values.iter().map(|(pointer, value)| (pointer.as_str(), value)).collect(),
            _ => Vec::new(),
        }
    }
}

impl Definition {
    pub fn dialect_name(&self) -> &str {
        self.dialect.as_deref().unwrap_or(if self.rules.is_empty() { "plain" } else { "mapped" })
    }

    /// `None` means that stdout is text, and not frames.
    pub fn framing(&self) -> Option<StreamMode> {
        self.stream_mode.or((self.dialect_name() != "plain").then_some(StreamMode::NdjsonLines))
    }

    pub fn program_name(&self) -> String {
        self.program.clone().or_else(|| self.argv.first().map(Template::to_string)).unwrap_or_default()
    }

    pub fn install_command(&self) -> Option<String> {
        let unpinned = |package: &String| package.rsplit_once('@').map(|(name, _)| format!("npm install -g {name}"));
        self.install.clone().or_else(|| self.package.as_ref().and_then(unpinned))
    }

    pub fn key_names(&self) -> &[String] {
        self.keys.as_deref().unwrap_or_default()
    }

    /// The templates of a headless run.
    pub(crate) fn templates(&self) -> impl Iterator<Item = &Template> {
        self.argv.iter().chain(self.resume_args.iter().flatten()).chain(self.single_templates())
    }

    fn single_templates(&self) -> impl Iterator<Item = &Template> {
        self.stdin.iter().chain(self.env.values()).chain(&self.cwd)
    }

    pub fn uses(&self, placeholder: Placeholder) -> bool {
        self.templates().any(|template| template.uses(placeholder))
    }

    /// What it declares, and what its template and dialect show.
    pub fn abilities(&self) -> BTreeSet<Capability> {
        use Capability::*;
        let output = self.output.clone().unwrap_or_default();
        let emits = |emit: Emit| self.rules.iter().any(|rule| rule.emit == emit);
        let maps = |field: &str| self.rules.iter().any(|rule| rule.with.contains_key(field));
        let shown = [
            (Model, self.uses(Placeholder::Model)),
            (Effort, self.uses(Placeholder::Effort)),
            (AllowedTools, self.uses(Placeholder::ToolsCsv)),
            (Resume, self.resume_args.is_some()),
            (Mcp, self.mcp.is_some()),
            (Rehearsal, self.rehearsal.is_some()),
            (Usage, output.usage_ptr.is_some() || emits(Emit::Usage) || emits(Emit::TotalUsage)),
            (Turns, emits(Emit::Usage)),
            (Cost, output.cost_ptr.is_some() || output.total_cost_ptr.is_some() || maps("cost_usd")),
            (Deltas, emits(Emit::Text)),
            (Retries, emits(Emit::Retry)),
            (Denials, maps("denied")),
        ];
        let spoken: &[Capability] = match self.dialect_name() {
            "claude" => &[Allow, Ask, Live, Deltas, Retries, Denials, ExitCodes, Usage, Turns, Cost],
            "codex" => &[Allow, Ask, Live, Deltas, Retries, Denials, ExitCodes, Usage, Turns, Model, Effort, Resume],
            "acp" => &[Allow, Ask, Live, Deltas, Denials, Resume, Mcp],
            "copilot" => &[Deltas, Retries, Denials, ExitCodes],
            "antigravity" => &[Live, Deltas, Retries, Denials, ExitCodes, Usage, Turns],
            _ => &[],
        };
        let shown = shown.into_iter().filter_map(|(capability, shown)| shown.then_some(capability));
        shown.chain(spoken.iter().chain(self.capabilities.iter().flatten()).copied()).collect()
    }

    /// The same vendor with its terminal interface as its command.
    pub fn for_terminal(&self) -> Option<Self> {
        use Capability::*;
        let Interactive { argv, resume_args, .. } = self.interactive.clone()?;
        let by_adapter = |able: &Capability| {
            let settings =
                [Access, Trust, Allow, AllowedTools, ToolPatterns, Model, Effort, Mcp, Skills, MaxTokensPerCall];
            self.adapter.is_some() && settings.contains(able)
        };
        let capabilities = Some(self.abilities().into_iter().filter(by_adapter).collect());
        let (stdin, dialect, output, rules, timeout) = Default::default();
        Some(Self { argv, resume_args, capabilities, stdin, dialect, output, rules, timeout, ..self.clone() })
    }

    /// Finds the faults that no single field shows.
    pub(crate) fn check(&self) -> Result<(), Refusal> {
        let refuse = |field: &str, message: &str| Err(Refusal::new(field, message));
        let Some(program) = self.argv.first() else { return refuse("argv", "a vendor needs a command line") };
        if program.placeholders().any(|placeholder| placeholder != Placeholder::WorkDir) {
            return refuse("argv", "the program's name may hold no placeholder but `{work_dir}`");
        }
        if self.single_templates().flat_map(Template::placeholders).any(Placeholder::is_list) {
            return refuse("", "`{mcp}` and `{args}` are lists, so they belong in `argv`");
        }
        if self.uses(Placeholder::System) && self.uses(Placeholder::SystemFile) {
            return refuse("", "with both `{system}` and `{system_file}` the model would get the instructions twice");
        }
        if self.uses(Placeholder::Mcp) && self.mcp.is_none() {
            return refuse("mcp", "`{mcp}` needs `mcp = { flag = \"...\", format = \"claude_json\" }`");
        }
        if self.resume_args.as_ref().is_some_and(|args| !args.iter().any(|arg| arg.uses(Placeholder::Session))) {
            return refuse("resume_args", "they must name `{session}`");
        }
        if let Some(name) = self.env.keys().find(|name| !crate::Environment::is_name(name)) {
            return refuse("env", &format!("`{name}` is not the name of a variable"));
        }
        if self.interactive.as_ref().is_some_and(|interactive| interactive.argv.is_empty()) {
            return refuse("interactive.argv", "it needs a command line");
        }
        if self.timeout == Some(0) {
            return refuse("timeout", "it must be at least 1 second");
        }
        if self.adapter.is_none() && self.capabilities.iter().flatten().any(|known| *known == Capability::Access) {
            return refuse("capabilities", "a template has no access levels: its command decides");
        }
        match (self.dialect_name(), self.rules.is_empty()) {
            ("mapped", true) => return refuse("rules", "the `mapped` dialect needs at least one rule"),
            ("mapped", false) | (_, true) => {}
            (_, false) => return refuse("rules", "only the `mapped` dialect reads them"),
        }
        if let Some(output) = &self.output {
            if self.dialect_name() != "plain" {
                return refuse("output", "only the `plain` dialect reads it");
            }
            if output.format == Some(OutputFormat::Text) && !output.pointers().is_empty() {
                return refuse("output.format", "text has no JSON pointers");
            }
            for (key, pointer) in output.pointers() {
                check_pointer(pointer).map_err(|message| Refusal::new(format!("output.{key}"), message))?;
            }
        }
        self.rules.iter().enumerate().try_for_each(|(index, rule)| {
            rule.check().map_err(|refusal| Refusal { field: format!("rules[{index}].{}", refusal.field), ..refusal })
        })
    }

    /// What works but is unwise.
    pub fn warnings(&self) -> Vec<&'static str> {
        let in_argv = |placeholder| self.argv.iter().any(|argument| argument.uses(placeholder));
        let is_script = |pair: &[Template]| {
            let program = self.program_name();
            let is_shell = ["sh", "bash", "zsh", "dash"].contains(&program.rsplit('/').next().unwrap_or_default());
            let is_command = pair[0].to_string().starts_with('-') && pair[0].to_string().ends_with('c');
            is_shell && is_command && pair[1].placeholders().next().is_some()
        };
        let is_near_miss = |template: &Template| {
            let source = template.to_string();
            let braced = source.match_indices('{').filter(|(at, _)| !source[..*at].ends_with(['$', '{']));
            let words = braced.filter_map(|(at, _)| Some(source[at + 1..].split_once('}')?.0));
            let is_near = |word: &str| {
                Placeholder::ALL
                    .iter()
                    .any(|(_, name)| word != *name && word.trim().to_lowercase().replace('-', "_") == *name)
            };
            words.into_iter().any(is_near)
        };
        let found = [
            (
                self.templates().any(is_near_miss),
                "some braces look like a placeholder but stay text; its name has only lower-case letters and `_`",
            ),
            (
                in_argv(Placeholder::Prompt),
                "`{prompt}` in argv shows the prompt to other users of the machine and limits it to 128 KiB; \
                 prefer `stdin` or `{prompt_file}`",
            ),
            (
                in_argv(Placeholder::System),
                "`{system}` in argv limits the instructions to 128 KiB; prefer `{system_file}`",
            ),
            (
                self.argv.windows(2).any(is_script),
                "a placeholder inside a shell script is run as code; pass it as a further argument and read \"$1\"",
            ),
        ];
        found.into_iter().filter_map(|(found, warning)| found.then_some(warning)).collect()
    }
}
