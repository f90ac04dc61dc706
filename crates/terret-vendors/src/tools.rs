//! Which tools exist for an agent, and which of them run unasked.

use std::collections::{BTreeMap, BTreeSet};

use terret_protocol::{Access, Refusal, Request, ToolKind};

use crate::{Capability, Definition, McpNaming};

/// One entry of `allow` or `allowed_tools`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum ToolRef {
    Kind(ToolKind),
    Mcp {
        server: String,
        tool: Option<String>,
    },
    /// The vendor's own name, perhaps with a pattern in brackets.
    Name(String),
}

/// What the request alone says about a vendor's question.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    Allow,
    Deny(String),
    /// Only a person could allow it.
    Open,
}

#[derive(Clone, Debug)]
pub struct ToolPolicy {
    access: Option<Access>,
    /// What `allow` and the toolsets name.
    explicit: Vec<ToolRef>,
    /// Those, and what `allowed_tools` names.
    approved: Vec<ToolRef>,
    /// If given, no other tool exists.
    only: Option<Vec<ToolRef>>,
    known: BTreeMap<ToolKind, Vec<String>>,
    naming: McpNaming,
    servers: Vec<String>,
}

impl ToolPolicy {
    pub(crate) fn new(
        definition: &Definition,
        request: &Request,
        abilities: &BTreeSet<Capability>,
    ) -> Result<Self, Refusal> {
        let portable = || McpNaming { prefix: "mcp__".into(), separator: "__".into() };
        let mut policy = Self {
            access: request.access,
            explicit: Vec::new(),
            approved: Vec::new(),
            only: None,
            known: definition.tools.clone(),
            naming: definition.mcp_naming.clone().unwrap_or_else(portable),
            servers: request.project.mcp_servers().map(|server| server.name.clone()).collect(),
        };
        let takes_patterns = abilities.contains(&Capability::ToolPatterns);
        let parse = |field: &str, entries: &[String]| -> Result<Vec<ToolRef>, Refusal> {
            entries.iter().map(|entry| policy.parse(field, entry.trim(), takes_patterns)).collect()
        };
        let allow = parse("allow", &request.allow)?;
        let own = parse("allowed_tools", &request.allowed_tools)?;
        let profile = parse("project.policy.allowed_tools", &request.project.policy.allowed_tools)?;
        let mut from_toolsets = Vec::new();
        for toolset in &request.project.toolsets {
            for name in &toolset.tool_names {
                // A toolset may name its servers' tools bare.
                let of_server = |server: &terret_protocol::McpServer| ToolRef::Mcp {
                    server: server.name.clone(),
                    tool: Some(name.clone()),
                };
                match policy.parse("project.toolsets.tool_names", name, takes_patterns) {
                    Ok(entry) => from_toolsets.push(entry),
                    Err(refusal) if toolset.mcp_servers.is_empty() || !crate::job::is_identifier(name) => {
                        return Err(refusal);
                    }
                    Err(_) => from_toolsets.extend(toolset.mcp_servers.iter().map(of_server)),
                }
            }
        }
        let outside = |entries: &[ToolRef], bound: &[ToolRef]| {
            entries
                .iter()
                .position(|entry| !bound.is_empty() && !bound.iter().any(|wider| policy.includes(wider, entry)))
        };
        if let Some(index) = outside(&own, &profile) {
            let message = format!("`{}` is not among the profile's `allowed_tools`", request.allowed_tools[index]);
            return Err(Refusal::new("allowed_tools", message).hint("a request can only narrow its profile"));
        }
        let mut only = if own.is_empty() { profile } else { own };
        if let Some(index) = outside(&allow, &only) {
            let message = format!("`{}` is removed by `allowed_tools`", request.allow[index]);
            return Err(Refusal::new("allow", message).hint("name it in `allowed_tools`, which also approves it"));
        }
        if let Some(index) = allow.iter().position(|entry| policy.changes_under_read_only(policy.kind_of_ref(entry))) {
            let message = format!("`{}` can change things, and the access level is read_only", request.allow[index]);
            return Err(Refusal::new("allow", message).hint("use the access level `edit`"));
        }
        let delegation = request.delegate.then(|| ToolRef::Mcp { server: crate::DELEGATION_SERVER.into(), tool: None });
        only.extend(delegation.clone().filter(|_| !only.is_empty()));
        policy.explicit = [allow, from_toolsets, Vec::from_iter(delegation)].concat();
        policy.approved = [&policy.explicit[..], &only].concat();
        policy.only = (!only.is_empty()).then_some(only);
        Ok(policy)
    }

    pub fn kind_of(&self, name: &str) -> ToolKind {
        match self.known.iter().find(|(_, names)| names.iter().any(|known| known == name)) {
            Some((kind, _)) => *kind,
            None if self.split_mcp(name).is_some() => ToolKind::Mcp,
            None => ToolKind::Other,
        }
    }

    pub fn verdict(&self, name: &str, kind: ToolKind) -> Verdict {
        let is_whole = |entry: &&ToolRef| !matches!(entry, ToolRef::Name(rule) if rule.contains('('));
        let is_in = |entries: &[ToolRef]| entries.iter().filter(is_whole).any(|entry| self.names(entry, name, kind));
        // A CLI asks about these only outside the working directory, and narrowing the tools must not open that.
        let is_confined = matches!(kind, ToolKind::Read | ToolKind::Search | ToolKind::Edit);
        match self.barred(name, kind) {
            Some(reason) => Verdict::Deny(reason.into()),
            None if self.only.as_deref().is_some_and(|only| !is_in(only)) => {
                Verdict::Deny("The call matches no pattern of the run's allowed_tools.".into())
            }
            None if self.access == Some(Access::Full)
                || is_in(if is_confined { &self.explicit } else { &self.approved }) =>
            {
                Verdict::Allow
            }
            None => Verdict::Open,
        }
    }

    /// Why nobody can approve this tool, if that is so.
    pub(crate) fn barred(&self, name: &str, kind: ToolKind) -> Option<&'static str> {
        if !self.keeps(name, kind) {
            return Some("This tool is not in the run's allowed_tools.");
        }
        self.changes_under_read_only(kind).then_some("The run's access level is read_only.")
    }

    /// Why the CLI was not given this tool of its own, if it was not.
    pub(crate) fn withheld(&self, name: &str) -> Option<String> {
        let is_withheld = self.known().any(|(known, _)| known == name) && !self.remaining().contains(&name);
        let reason = self.barred(name, self.kind_of(name));
        reason.or(is_withheld.then_some("The run's access level is read_only.")).map(str::to_owned)
    }

    /// `allowed_tools` leaves this tool in.
    pub(crate) fn keeps(&self, name: &str, kind: ToolKind) -> bool {
        self.only.as_ref().is_none_or(|only| only.iter().any(|entry| self.names(entry, name, kind)))
    }

    pub(crate) fn is_restricted(&self) -> bool {
        self.only.is_some()
    }

    pub(crate) fn approved(&self) -> &[ToolRef] {
        &self.approved
    }

    pub(crate) fn approves(&self, name: &str) -> bool {
        self.verdict(name, self.kind_of(name)) == Verdict::Allow
    }

    /// The vendor's own tools, with their kinds.
    pub(crate) fn known(&self) -> impl Iterator<Item = (&str, ToolKind)> {
        self.known.iter().flat_map(|(kind, names)| names.iter().map(|name| (name.as_str(), *kind)))
    }

    /// The vendor's own tools that remain. Under `read_only` those are the ones that look, and any that is approved.
    pub(crate) fn remaining(&self) -> Vec<&str> {
        let remains = |(name, kind): &(&str, ToolKind)| {
            let looks = matches!(kind, ToolKind::Read | ToolKind::Search);
            self.barred(name, *kind).is_none()
                && (self.access != Some(Access::ReadOnly) || looks || self.approves(name))
        };
        self.known().filter(remains).map(|(name, _)| name).collect()
    }

    /// The tools of a server that `allowed_tools` leaves. `None` means all.
    pub(crate) fn remaining_of(&self, server: &str) -> Option<Vec<&str>> {
        let mut tools = Vec::new();
        for entry in self.only.as_ref()? {
            match entry {
                ToolRef::Kind(ToolKind::Mcp) => return None,
                ToolRef::Mcp { server: named, tool } if named == server => tools.push(tool.as_deref()?),
                _ => {}
            }
        }
        Some(tools)
    }

    /// The request names this server, or all servers.
    pub(crate) fn names_server(&self, server: &str) -> bool {
        self.approved.iter().any(|entry| match entry {
            ToolRef::Mcp { server: named, .. } => named == server,
            other => *other == ToolRef::Kind(ToolKind::Mcp),
        })
    }

    pub(crate) fn mcp_name(&self, server: &str, tool: &str) -> String {
        format!("{}{server}{}{tool}", self.naming.prefix, self.naming.separator)
    }

    /// The approved tools in the vendor's own words, for `{tools_csv}`.
    pub(crate) fn spelled_out(&self) -> Vec<String> {
        let spell = |entry: &ToolRef| match entry {
            ToolRef::Kind(kind) => self.known.get(kind).cloned().unwrap_or_else(|| vec![kind.name().to_owned()]),
            ToolRef::Mcp { server, tool } => vec![self.mcp_name(server, tool.as_deref().unwrap_or("*"))],
            ToolRef::Name(name) => vec![name.clone()],
        };
        let mut seen = BTreeSet::new();
        self.approved.iter().flat_map(spell).filter(|name| seen.insert(name.clone())).collect()
    }

    fn changes_under_read_only(&self, kind: ToolKind) -> bool {
        self.access == Some(Access::ReadOnly) && matches!(kind, ToolKind::Edit | ToolKind::Shell)
    }

    fn names(&self, entry: &ToolRef, name: &str, kind: ToolKind) -> bool {
        match entry {
            ToolRef::Kind(named) => *named == kind,
            ToolRef::Name(rule) => without_pattern(rule) == name,
            ToolRef::Mcp { server, tool: Some(tool) } => self.mcp_name(server, tool) == name,
            ToolRef::Mcp { server, tool: None } => self.split_mcp(name).map_or_else(
                || name.starts_with(&self.mcp_name(server, "")) && self.kind_of(name) == ToolKind::Other,
                |(named, _)| named == server,
            ),
        }
    }

    fn includes(&self, wider: &ToolRef, entry: &ToolRef) -> bool {
        match (wider, entry) {
            (ToolRef::Kind(kind), _) => *kind == self.kind_of_ref(entry),
            (ToolRef::Name(name), ToolRef::Name(rule)) => name == rule || name == without_pattern(rule),
            (ToolRef::Mcp { server, tool: None }, ToolRef::Mcp { server: other, .. }) => server == other,
            _ => wider == entry,
        }
    }

    pub(crate) fn kind_of_ref(&self, entry: &ToolRef) -> ToolKind {
        match entry {
            ToolRef::Kind(kind) => *kind,
            ToolRef::Mcp { .. } => ToolKind::Mcp,
            ToolRef::Name(rule) => self.kind_of(without_pattern(rule)),
        }
    }

    /// The longest server name wins, since a name may hold the separator.
    fn split_mcp<'a>(&self, name: &'a str) -> Option<(&'a str, &'a str)> {
        let McpNaming { prefix, separator } = &self.naming;
        let rest = name.strip_prefix(prefix)?;
        let split =
            |server: &String| Some((rest.get(..server.len())?, rest.strip_prefix(server)?.strip_prefix(separator)?));
        let of_profile = self.servers.iter().filter_map(split).max_by_key(|(server, _)| server.len());
        of_profile.or_else(|| rest.split_once(separator).filter(|_| !prefix.is_empty()))
    }

    fn parse(&self, field: &str, entry: &str, takes_patterns: bool) -> Result<ToolRef, Refusal> {
        if entry.is_empty() || entry.starts_with('-') || entry.contains(char::is_control) {
            return Err(Refusal::new(field, format!("{entry:?} is not the name of a tool")));
        }
        if let Some(kind) = ToolKind::from_name(entry) {
            return Ok(ToolRef::Kind(kind));
        }
        let name = if takes_patterns && entry.ends_with(')') { without_pattern(entry) } else { entry };
        // An empty list means no restriction, so "no tools" needs a word.
        if entry == "none" || self.known().any(|(known, _)| known == name) {
            return Ok(ToolRef::Name(entry.to_owned()));
        }
        let portable = entry.strip_prefix("mcp__").map(|rest| rest.split_once("__").unwrap_or((rest, "*")));
        let is_plain = |part: &str| crate::job::is_identifier(&part.replace('.', "_"));
        match portable.or_else(|| self.split_mcp(entry)) {
            Some((server, tool)) if is_plain(server) && (tool == "*" || is_plain(tool)) => {
                Ok(ToolRef::Mcp { server: server.to_owned(), tool: (tool != "*").then(|| tool.to_owned()) })
            }
            _ if self.known.is_empty() => Ok(ToolRef::Name(entry.to_owned())),
            _ => {
                let known = ToolKind::ALL.map(ToolKind::name).into_iter().chain(self.known().map(|(name, _)| name));
                Err(Refusal::new(field, format!("`{entry}` is neither a kind of tool nor one of this vendor's tools"))
                    .suggest(entry, known))
            }
        }
    }
}

fn without_pattern(rule: &str) -> &str {
    rule.split_once('(').map_or(rule, |(name, _)| name)
}
