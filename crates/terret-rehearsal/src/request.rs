//! A model call, read the same way whichever API carries it.

use axum::http::HeaderMap;
use serde_json::Value;

use crate::api::Api;

pub(crate) struct Request<'a> {
    pub api: Api,
    pub path: &'a str,
    pub headers: &'a HeaderMap,
    pub body: &'a Value,
}

/// A tool that a request offers.
pub(crate) struct Offered<'a> {
    pub name: &'a str,
    pub namespace: Option<&'a str>,
}

impl<'a> Request<'a> {
    pub fn header(&self, name: &str) -> Option<&'a str> {
        self.headers.get(name)?.to_str().ok()
    }

    pub fn model(&self) -> &'a str {
        let in_path = || Some(self.path.rsplit_once('/')?.1.split_once(':')?.0);
        self.body["model"].as_str().or_else(in_path).unwrap_or("scripted")
    }

    pub fn streams(&self) -> bool {
        self.body["stream"] == true || self.path.ends_with(":streamGenerateContent")
    }

    pub fn messages(&self) -> &'a [Value] {
        items(match self.api {
            Api::Anthropic | Api::Chat => &self.body["messages"],
            Api::Responses => &self.body["input"],
            Api::Gemini => &self.body["contents"],
        })
    }

    /// The system prompt's texts, on the APIs that more than one CLI speaks.
    pub fn system(&self) -> impl Iterator<Item = &'a str> {
        let message = self.messages().first().filter(|message| message["role"] == "system");
        texts(message.map_or(&self.body["system"], |message| &message["content"]))
    }

    /// The texts of each user message.
    pub fn user_messages(&self) -> impl DoubleEndedIterator<Item = impl Iterator<Item = &'a str>> {
        self.messages().iter().filter(|message| message["role"] == "user").map(|message| texts(&message["content"]))
    }

    /// The ids of the tool calls made so far, on the APIs whose CLIs can delegate.
    pub fn call_ids(&self) -> impl Iterator<Item = &'a str> {
        let parts = |message: &'a Value| items(&message["content"]).iter().chain(items(&message["tool_calls"]));
        self.messages().iter().flat_map(parts).filter_map(|part| part["id"].as_str())
    }

    pub fn tools(&self) -> impl Iterator<Item = Offered<'a>> {
        // Codex lists the tools of its newer models among the input items.
        let holders = std::iter::once(self.body).chain(self.messages());
        holders.flat_map(|holder| items(&holder["tools"])).flat_map(|entry| {
            let (namespace, group) = match entry.get("tools").or(entry.get("functionDeclarations")) {
                Some(group) => (entry["name"].as_str(), items(group)),
                None => (None, std::slice::from_ref(entry)),
            };
            let names = group.iter().filter_map(|tool| tool.get("function").unwrap_or(tool)["name"].as_str());
            names.map(move |name| Offered { name, namespace })
        })
    }

    pub fn offered(&self, name: &str) -> Option<Offered<'a>> {
        self.tools().find(|tool| tool.name == name)
    }
}

fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

/// The texts of content that is either a string or a list of blocks.
pub(crate) fn texts(content: &Value) -> impl Iterator<Item = &str> {
    content.as_str().into_iter().chain(items(content).iter().filter_map(|block| block["text"].as_str()))
}
