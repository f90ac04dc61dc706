//! Reads the command templates of layover and mlua-swarm as vendor definitions.

mod layover;
mod swarm;

use std::collections::BTreeMap;

use serde_json::{Value, json};
use terret_protocol::{Refusal, document};

use crate::{Catalog, Definition, catalog::built_in};

#[derive(Debug, Default)]
pub struct Imported {
    pub vendors: BTreeMap<String, Definition>,
    /// What was changed, or could not be carried over.
    pub notes: Vec<String>,
}

/// Reads a `layover.toml` or an mlua-swarm blueprint, telling them apart by their keys.
pub fn import(text: &str) -> Result<Imported, Refusal> {
    let source: Value = document::from_json_or_toml(text)?;
    let mut imported = Imported::default();
    match (source["runners"].as_object(), source["subprocesses"].as_array()) {
        (Some(runners), _) if !runners.is_empty() => layover::read(&source, &mut imported)?,
        (_, Some(templates)) if !templates.is_empty() => swarm::read(&source, &mut imported)?,
        _ => return Err(Refusal::new("", "it has neither layover's `runners` nor mlua-swarm's `subprocesses`")),
    }
    Ok(imported)
}

impl Imported {
    /// Entries for the configuration file.
    pub fn to_toml(&self) -> Result<String, Refusal> {
        toml::to_string(&json!({"vendors": self.vendors})).map_err(|error| Refusal::new("", error.to_string()))
    }

    /// Keeps a definition if Terret would accept it, and otherwise says why not.
    fn add(&mut self, origin: &str, name: &str, entry: Value) {
        let plain = |letter: char| if letter.is_ascii_alphanumeric() || letter == '_' { letter } else { '-' };
        let mut own_name: String = name.chars().map(plain).collect();
        // Under a built-in's name the entry would be merged with that built-in.
        while built_in(&own_name).is_some() || self.vendors.contains_key(&own_name) || own_name.starts_with('-') {
            own_name = format!("{origin}-{own_name}");
        }
        let checked = document::from_value::<Definition>(entry).and_then(|definition| {
            Catalog::new(&BTreeMap::from([(own_name.clone(), definition.clone())]), BTreeMap::new()).map(|_| definition)
        });
        match checked {
            Ok(definition) => {
                self.notes.extend((own_name != name).then(|| format!("{name}: it is called `{own_name}` here")));
                self.notes.extend(definition.warnings().into_iter().map(|warning| format!("{name}: {warning}")));
                self.vendors.insert(own_name, definition);
            }
            Err(refusal) => self.notes.push(format!("{name}: not carried over: {refusal}")),
        }
    }

    fn name_the_rest(&mut self, place: &str, table: &Value, carried: &[&str]) {
        for key in
            table.as_object().into_iter().flat_map(|table| table.keys()).filter(|key| !carried.contains(&key.as_str()))
        {
            let way_out = match key.as_str() {
                "agents" => "; give an agent's model, instructions and MCP servers in a request or profile",
                _ => "",
            };
            self.notes.push(format!("{place}`{key}` is not carried over{way_out}"));
        }
    }
}
