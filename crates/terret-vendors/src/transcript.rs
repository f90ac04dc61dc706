//! A terminal interface prints no events, but Claude Code and Codex keep a session file that can be read as it grows.

use std::{
    fs::{self, File},
    io::{BufRead, BufReader, Read, Seek, SeekFrom},
    path::{Path, PathBuf},
    time::SystemTime,
};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use terret_protocol::{ToolKind, Usage, limits};

use crate::{
    Job, adapter,
    catalog::built_in,
    dialect::{
        Action, Fact, Output,
        json::{Lenient, first_text, parse},
    },
};

/// How many of Codex's newest files are searched for a new session's.
const RECENT_FILES: usize = 64;

/// How far a session's file has been read. It is stored, since any Terret process may read on.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Transcript {
    format: String,
    root: PathBuf,
    /// The end of the file's name or, where the CLI chooses that, a text inside the file.
    sign: Sign,
    since: SystemTime,
    path: Option<PathBuf>,
    offset: u64,
    /// Tells a new report of usage from a repeated one.
    last_report: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Sign {
    Name(String),
    Text(String),
}

impl Transcript {
    /// Starts after whatever a resumed conversation holds already.
    pub fn of(job: &Job) -> Option<Self> {
        let format = job.definition.adapter.clone()?;
        let named = |session: &String| Sign::Name(format!("{session}.jsonl"));
        let (root, fresh) = match format.as_str() {
            "claude" => (job.directory("CLAUDE_CONFIG_DIR", ".claude").join("projects"), named(&job.new_session)),
            "codex" => (adapter::codex::home(job).join("sessions"), Sign::Text(job.run_id.0.clone())),
            _ => return None,
        };
        let sign = job.session.as_ref().map_or(fresh, named);
        let since = SystemTime::now();
        let mut transcript = Self { format, root, sign, since, path: None, offset: 0, last_report: String::new() };
        if job.session.is_some() {
            while transcript.read(&mut Output::new(job.request.vendor.clone())) {}
        }
        Some(transcript)
    }

    /// Reads some of the whole lines that are new. Returns whether there were any.
    pub fn read(&mut self, out: &mut Output) -> bool {
        self.path = self.path.take().or_else(|| self.locate());
        let Some(mut file) = self.path.as_ref().and_then(|path| File::open(path).ok()) else { return false };
        let start = file.seek(SeekFrom::Start(self.offset)).unwrap_or(self.offset);
        let (mut reader, mut line) = (BufReader::new(file), Vec::new());
        while self.offset - start < 1 << 20
            && (&mut reader).take(limits::FRAME_BYTES).read_until(b'\n', &mut line).is_ok()
        {
            if !line.ends_with(b"\n") && (line.len() as u64) < limits::FRAME_BYTES {
                break;
            }
            self.offset += line.len() as u64;
            match parse(&std::mem::take(&mut line)) {
                Some(record) if self.format == "claude" => self.claude(&record, out),
                Some(record) => self.codex(&record, out),
                None => out.note("parse error: a line of the CLI's session file is skipped"),
            }
        }
        self.offset > start
    }

    fn locate(&self) -> Option<PathBuf> {
        let walk = walkdir::WalkDir::new(&self.root).max_depth(if self.format == "claude" { 2 } else { 4 });
        let newest_first = walk.sort_by(|one, other| other.file_name().cmp(one.file_name())).into_iter().flatten();
        let mut files = newest_first.filter(|entry| entry.file_type().is_file()).map(walkdir::DirEntry::into_path);
        let holds = |path: &Path, text: &str| {
            let is_new = fs::metadata(path).and_then(|file| file.modified()).is_ok_and(|time| time >= self.since);
            // Only among its instructions, since another session's tools may print the text too.
            let is_instruction = |line: &String| line.contains(r#""role":"developer""#) && line.contains(text);
            is_new
                && File::open(path).is_ok_and(|file| {
                    BufReader::new(file).lines().map_while(Result::ok).take(16).any(|line| is_instruction(&line))
                })
        };
        match &self.sign {
            Sign::Name(end) => files.find(|path| path.to_string_lossy().ends_with(end)),
            Sign::Text(text) => files.take(RECENT_FILES).find(|path| holds(path, text)),
        }
    }

    fn kind_of(&self, name: &str) -> ToolKind {
        let tools = built_in(&self.format).map(|definition| definition.tools.clone()).unwrap_or_default();
        let known = tools.into_iter().find(|(_, names)| names.iter().any(|known| known == name));
        known.map_or(if name.starts_with("mcp__") { ToolKind::Mcp } else { ToolKind::Other }, |(kind, _)| kind)
    }

    fn is_new_report(&mut self, report: &Value) -> bool {
        std::mem::replace(&mut self.last_report, report.to_string()) != self.last_report
    }

    fn claude(&mut self, record: &Value, out: &mut Output) {
        let (message, usage) = (&record["message"], &record["message"]["usage"]);
        let is_reply =
            record["type"] == "assistant" && message["model"] != "<synthetic>" && record["isSidechain"] != true;
        if is_reply && self.is_new_report(&message["id"]) {
            out.push(Action::NewReply);
            out.learn(Fact::Session, &record["sessionId"]);
            out.learn(Fact::Version, &record["version"]);
            out.learn(Fact::Model, &message["model"]);
            out.usage(Usage {
                input_tokens: usage["input_tokens"].count(),
                output_tokens: usage["output_tokens"].count(),
                cache_read_tokens: usage["cache_read_input_tokens"].count(),
                cache_write_tokens: usage["cache_creation_input_tokens"].count(),
                ..Usage::default()
            });
        }
        for block in message["content"].items() {
            match block["type"].text() {
                "text" if is_reply => out.text(block["text"].text()),
                "text" if record["type"] == "assistant" => out.note(block["text"].text()),
                "thinking" if is_reply => out.reasoning(block["thinking"].text()),
                "tool_use" => {
                    let name = block["name"].text();
                    out.tool_started(block["id"].text(), name, self.kind_of(name), block["input"].clone());
                }
                "tool_result" if record["permissionDecision"]["decision"] == "reject" => {
                    out.tool_denied(block["tool_use_id"].text(), block["content"].readable());
                }
                "tool_result" => {
                    let error = (block["is_error"] == true).then(|| first_text([&block["content"]], "the tool failed"));
                    out.tool_finished(block["tool_use_id"].text(), block["content"].clone(), error);
                }
                _ => {}
            }
        }
    }

    fn codex(&mut self, record: &Value, out: &mut Output) {
        let payload = &record["payload"];
        match (record["type"].text(), payload["type"].text()) {
            ("session_meta", _) => {
                out.learn(Fact::Session, &payload["id"]);
                out.learn(Fact::Version, &payload["cli_version"]);
            }
            ("turn_context", _) => out.learn(Fact::Model, &payload["model"]),
            ("event_msg", "item_completed") => self.codex_item(&payload["item"], out),
            ("event_msg", "token_count")
                if payload["info"].is_object() && self.is_new_report(&payload["info"]["total_token_usage"]) =>
            {
                let count = |key: &str| payload["info"]["last_token_usage"][key].count();
                out.usage(Usage::from_prompt(
                    count("input_tokens"),
                    count("output_tokens"),
                    count("cached_input_tokens"),
                    count("cache_write_input_tokens"),
                ));
            }
            _ => {}
        }
    }

    fn codex_item(&self, item: &Value, out: &mut Output) {
        let (name, input) = match item["type"].text() {
            "AgentMessage" => {
                out.push(Action::NewReply);
                return out.text(&item["content"].readable());
            }
            "Reasoning" => return item["summary_text"].items().iter().for_each(|part| out.reasoning(part.text())),
            "CommandExecution" => {
                ("shell".into(), json!({"command": item["command"].items().last().unwrap_or(&item["command"])}))
            }
            "FileChange" => ("apply_patch".into(), json!({"changes": item["changes"]})),
            "WebSearch" => ("web_search".into(), json!({"query": item["query"]})),
            "McpToolCall" => {
                (format!("mcp__{}__{}", item["server"].text(), item["tool"].text()), item["arguments"].clone())
            }
            _ => return,
        };
        let (id, output) =
            (item["id"].text(), item.get("aggregated_output").unwrap_or(&item["result"]["content"]).clone());
        out.tool_started(id, &name, self.kind_of(&name), input);
        match (item["status"].text(), item["exit_code"].as_i64()) {
            ("declined", _) => out.tool_denied(id, "It was declined."),
            (_, Some(code)) if code != 0 => out.tool_finished(id, output, Some(format!("Exit code {code}"))),
            (status, _) => out.tool_finished(
                id,
                output,
                (status == "failed").then(|| first_text([&item["error"]["message"]], "the tool failed")),
            ),
        }
    }
}
