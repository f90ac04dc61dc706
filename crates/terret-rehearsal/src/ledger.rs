//! What a server has answered, to compare with what the CLI reports.

/// A server's running totals.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Ledger {
    /// Calls of the main conversation answered so far, failed ones and those of earlier runs included.
    pub position: u64,
    /// Scripted replies that this server has sent to their end, those to sub-agents included.
    pub replies: u64,
    /// The sum of what those replies reported.
    pub usage: Tokens,
}

/// Token counts: `input` excludes both cache counts, and `output` includes reasoning.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tokens {
    pub input: u64,
    pub output: u64,
    pub cache_read: u64,
    pub cache_write: u64,
}

impl Ledger {
    pub(crate) fn record(&mut self, usage: Tokens) {
        self.replies += 1;
        self.usage.input += usage.input;
        self.usage.output += usage.output;
        self.usage.cache_read += usage.cache_read;
        self.usage.cache_write += usage.cache_write;
    }
}

impl Tokens {
    /// The input count of the APIs that include cached tokens in it.
    pub(crate) fn prompt(self) -> u64 {
        self.input + self.cache_read + self.cache_write
    }

    /// The share of the output that is reported as reasoning.
    pub(crate) fn reasoning(self) -> u64 {
        self.output.min(5)
    }
}
