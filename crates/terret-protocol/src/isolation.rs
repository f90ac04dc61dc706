use std::{collections::BTreeMap, path::PathBuf};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

/// Where a CLI runs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "kind", rename_all = "snake_case", deny_unknown_fields)]
pub enum Isolation {
    // Braces, because serde lets a unit variant swallow unknown keys.
    Local {},
    Docker(Docker),
    Kubernetes(Kubernetes),
    /// An isolator that the host program registered.
    Custom {
        name: String,
        #[serde(default)]
        options: Map<String, Value>,
    },
}

impl Isolation {
    /// The name that its isolator is registered under.
    pub fn name(&self) -> &str {
        match self {
            Self::Local {} => "local",
            Self::Docker(_) => "docker",
            Self::Kubernetes(_) => "kubernetes",
            Self::Custom { name, .. } => name,
        }
    }
}

impl Default for Isolation {
    fn default() -> Self {
        Self::Local {}
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Docker {
    /// The default is the image that `terret image build` makes for the vendor.
    pub image: Option<String>,
    /// The engine's address. The default is `DOCKER_HOST`, or the first of the usual sockets.
    pub host: Option<String>,
    pub mounts: Vec<Mount>,
    pub env: BTreeMap<String, String>,
    /// A Docker network mode. The default is `bridge`.
    pub network: Option<String>,
    pub resources: Resources,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Mount {
    pub host_path: PathBuf,
    pub container_path: PathBuf,
    #[serde(default)]
    pub read_only: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Kubernetes {
    /// The default is the image that `terret image build` makes for the vendor.
    pub image: Option<String>,
    /// The default is the kubeconfig's current context.
    pub context: Option<String>,
    /// The default is the namespace of the context.
    pub namespace: Option<String>,
    pub node_selector: BTreeMap<String, String>,
    pub resources: Resources,
    /// Seconds that the Pod may take to find a node and start.
    pub start_timeout: Option<u64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Resources {
    pub cpus: Option<f64>,
    pub memory_mib: Option<u32>,
    /// Processes and threads together. Docker only.
    pub processes: Option<u32>,
}

/// Such a name is safe in an engine's address and in a line of a Dockerfile.
pub fn is_image_name(text: &str) -> bool {
    text.starts_with(|first: char| first.is_ascii_alphanumeric())
        && text.len() as u64 <= crate::limits::NAME_BYTES
        && !text.contains("..")
        && text.chars().all(|letter| letter.is_ascii_alphanumeric() || "._-/:@".contains(letter))
}
