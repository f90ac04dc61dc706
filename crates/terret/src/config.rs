//! The user's configuration. None is ever read from a working directory.

use std::{collections::BTreeMap, num::NonZeroU32, path::Path};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use terret_protocol::{Refusal, Usage, document, is_default};
use terret_vendors::Definition;

use crate::files;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    /// Runs at once in one process. Further runs wait in a queue.
    #[serde(skip_serializing_if = "is_default")]
    pub max_concurrent_runs: Option<NonZeroU32>,
    /// New vendors, and changes to built-in ones.
    #[serde(skip_serializing_if = "is_default")]
    pub vendors: BTreeMap<String, Definition>,
    /// Prices by model, for vendors that report tokens but no cost.
    #[serde(skip_serializing_if = "is_default")]
    pub prices: BTreeMap<String, Price>,
}

/// US dollars for a million tokens.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Price {
    pub input: f64,
    pub output: f64,
    /// The default is the price of input.
    #[serde(default, skip_serializing_if = "is_default")]
    pub cache_read: Option<f64>,
    /// The default is the price of input.
    #[serde(default, skip_serializing_if = "is_default")]
    pub cache_write: Option<f64>,
}

impl Price {
    fn rates(&self) -> [f64; 4] {
        [self.input, self.output, self.cache_read.unwrap_or(self.input), self.cache_write.unwrap_or(self.input)]
    }

    pub(crate) fn of(&self, usage: &Usage) -> f64 {
        let tokens = [usage.input_tokens, usage.output_tokens, usage.cache_read_tokens, usage.cache_write_tokens];
        tokens.into_iter().zip(self.rates()).map(|(tokens, rate)| tokens as f64 * rate).sum::<f64>() / 1e6
    }
}

impl Config {
    /// Reads TOML or JSON.
    pub fn parse(text: &str) -> Result<Self, Refusal> {
        document::from_json_or_toml(text)
    }

    pub fn load(path: &Path) -> Result<Self, Refusal> {
        Self::parse(&files::read(path)?).map_err(|refusal| refusal.within(path.display()))
    }

    pub(crate) fn check_prices(&self) -> Result<(), Refusal> {
        let is_wrong = |price: &Price| price.rates().iter().any(|rate| !rate.is_finite() || *rate < 0.0);
        match self.prices.iter().find(|(_, price)| is_wrong(price)) {
            Some((model, _)) => Err(Refusal::new(format!("prices.{model}"), "a price must be a number of at least 0")),
            None => Ok(()),
        }
    }
}
