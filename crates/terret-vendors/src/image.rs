//! The image that runs a vendor's CLI in a container.

use terret_protocol::{Refusal, is_image_name};

use crate::Definition;

/// How to build a vendor's image.
#[derive(Clone, Debug)]
pub struct Recipe {
    /// It holds the CLI's version, so that a Terret which was tested with another never takes it up.
    pub tag: String,
    /// The base, with git and tmux, and then the CLI.
    dockerfile: String,
}

impl Recipe {
    pub fn of(definition: &Definition) -> Option<Self> {
        let (name, version, steps) = match definition.package.as_deref() {
            Some(package) => {
                let (name, version) =
                    package.rsplit_once('@').filter(|_| is_image_name(package.trim_start_matches('@')))?;
                let steps = include_str!("../images/npm.Dockerfile");
                (name.rsplit('/').next()?, version, steps.replace("ARG PACKAGE", &format!("ARG PACKAGE={package}")))
            }
            None if definition.adapter.as_deref() == Some("antigravity") => {
                ("antigravity", "latest", include_str!("../images/antigravity.Dockerfile").to_owned())
            }
            None => return None,
        };
        let dockerfile = [include_str!("../images/tools.Dockerfile"), &steps].concat();
        Some(Self { tag: format!("localhost/terret-{name}:{version}"), dockerfile })
    }

    pub fn dockerfile(&self, base: Option<&str>) -> Result<String, Refusal> {
        match (base, self.dockerfile.split_once('\n')) {
            (Some(base), _) if !is_image_name(base) => Err(Refusal::new("base", "it is not the name of an image")),
            (Some(base), Some((_, rest))) => Ok(format!("ARG BASE={base}\n{rest}")),
            _ => Ok(self.dockerfile.clone()),
        }
    }
}
