//! What a projection wrote, so that it can be changed or taken away and nothing else is.
//!
//! It holds digests and no values, which may be secrets. What no longer has its digest is the user's.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};
use serde_json::Value;
use terret_vendors::project::Entry;

use crate::harness::digest;

/// What two vendors both read, either may change, and it goes when neither has it any more.
pub(super) struct Claims {
    pub before: Owned,
    pub neighbours: Owned,
    pub now: Owned,
}

#[derive(Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Owned {
    pub files: BTreeMap<PathBuf, String>,
    pub entries: Vec<OwnedEntry>,
    /// The user's own objects and lists that were empty before Terret wrote in them, by file and keys.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub found_empty: BTreeSet<(PathBuf, Vec<String>)>,
}

impl Owned {
    pub fn has(&self, path: &Path, bytes: &[u8]) -> bool {
        self.files.get(path) == Some(&of_file(bytes))
    }
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct OwnedEntry {
    pub file: PathBuf,
    pub keys: Vec<String>,
    pub in_list: bool,
    digest: String,
}

impl OwnedEntry {
    pub fn of(Entry { file, keys, value, in_list }: &Entry) -> Self {
        Self { file: file.clone(), keys: keys.clone(), in_list: *in_list, digest: of_value(value.clone()) }
    }

    pub fn is(&self, value: Option<Value>) -> bool {
        value.is_some_and(|value| of_value(value) == self.digest)
    }

    pub fn has_place_of(&self, other: &Self) -> bool {
        self.keys == other.keys && (!self.in_list || self.digest == other.digest)
    }
}

/// Git may have changed the line endings.
pub(super) fn of_file(bytes: &[u8]) -> String {
    format!("{:032x}", digest(Vec::from_iter(bytes.iter().copied().filter(|byte| *byte != b'\r'))))
}

fn of_value(mut value: Value) -> String {
    value.sort_all_objects();
    format!("{:032x}", digest(value.to_string()))
}
