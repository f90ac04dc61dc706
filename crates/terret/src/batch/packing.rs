//! Tasks as they wait for their turn. As JSON they take a tenth of the memory.

use std::collections::HashMap;

use terret_protocol::{Refusal, Request, limits::BATCH_BYTES};

use crate::{
    Result,
    harness::{canonical, digest},
};

pub(super) struct Packed {
    pub json: Box<str>,
    /// By what the task asks and not by its place, so that tasks can be added to a batch or moved in it.
    pub key: u128,
}

pub(super) struct Packer {
    /// The batch's, as JSON.
    name: String,
    occurrences: HashMap<u128, u32>,
    bytes: u64,
}

impl Packer {
    pub fn new(name: &str) -> Result<Self> {
        Ok(Self { name: serde_json::to_string(name)?, occurrences: HashMap::new(), bytes: 0 })
    }

    pub fn pack(&mut self, task: &Request) -> Result<Packed> {
        let json = serde_json::to_string(task)?;
        self.bytes += json.len() as u64;
        if self.bytes > BATCH_BYTES {
            return Err(Refusal::new("tasks", format!("together they pass the limit of {BATCH_BYTES} bytes")).into());
        }
        let content = digest(format!("[{},{}]", self.name, canonical(task)?));
        let occurrence = self.occurrences.entry(content).and_modify(|count| *count += 1).or_insert(0);
        Ok(Packed { key: digest(format!("{content} {occurrence}")), json: json.into() })
    }
}
