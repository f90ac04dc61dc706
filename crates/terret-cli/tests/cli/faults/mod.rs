//! Stand-in CLIs that misbehave. The names of the tests begin with the kind of fault: pipes, lifetime, meaning or
//! surroundings.

mod lifetime;
mod meaning;
mod pipes;
mod surroundings;

use crate::support::World;

/// Shell functions that print Claude Code's lines.
const PRELUDE: &str = r#"
open='{"type":"stream_event","event":{"type":"content_block_delta","index":0,"delta":{"type":"text_delta","text":"'
close='"}}}'
say() { printf '%s%s%s\n' "$open" "$1" "$close"; }
finish() { printf '{"type":"result","subtype":"success","is_error":false,"result":"%s"}\n' "$1"; }
"#;

pub fn claude_like(script: &str) -> World {
    World::with_child("dialect = 'claude'", &[PRELUDE, script].concat())
}

pub fn plain(script: &str) -> World {
    World::with_child("stdin = '{prompt}'", script)
}

const GO: &[&str] = &["child", "Go."];
