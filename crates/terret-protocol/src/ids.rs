use std::{borrow::Cow, fmt};

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

/// Names a run (`cli-run-<uuid>`) or a terminal session (`cli-sess-<uuid>`).
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct RunId(pub String);

impl RunId {
    pub const RUN_PREFIX: &str = "cli-run-";
    pub const SESSION_PREFIX: &str = "cli-sess-";

    pub fn is_session(&self) -> bool {
        self.0.starts_with(Self::SESSION_PREFIX)
    }

    /// The id without its fixed prefix.
    pub fn random_part(&self) -> &str {
        self.0.strip_prefix(Self::RUN_PREFIX).or_else(|| self.0.strip_prefix(Self::SESSION_PREFIX)).unwrap_or(&self.0)
    }

    /// Enough of the id for a person to name the run by.
    pub fn short(&self) -> &str {
        let random = self.random_part();
        random.get(..8).unwrap_or(random)
    }
}

impl fmt::Display for RunId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

/// A vendor's name. Results and events repeat the form that the request used.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged, deny_unknown_fields, expecting = "expected a vendor's name, such as \"claude\"")]
pub enum VendorName {
    Plain(String),
    /// The form that atomr's clients use for a vendor outside its fixed list.
    Other {
        other: String,
    },
}

impl VendorName {
    pub fn as_str(&self) -> &str {
        match self {
            Self::Plain(name) | Self::Other { other: name } => name,
        }
    }
}

impl Default for VendorName {
    fn default() -> Self {
        Self::Plain(String::new())
    }
}

impl From<&str> for VendorName {
    fn from(name: &str) -> Self {
        Self::Plain(name.to_owned())
    }
}

impl fmt::Display for VendorName {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(self.as_str())
    }
}

impl JsonSchema for VendorName {
    fn schema_name() -> Cow<'static, str> {
        "VendorName".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "description": "A vendor's name. Results and events repeat the form that the request used.",
            "anyOf": [
                { "type": "string" },
                {
                    "type": "object",
                    "properties": { "other": { "type": "string" } },
                    "required": ["other"],
                    "additionalProperties": false
                }
            ]
        })
    }
}
