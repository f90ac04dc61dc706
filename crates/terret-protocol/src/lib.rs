//! The shapes that cross Terret's boundaries: one request, one event stream, one result.
//!
//! Requests are strict, so that a misspelt limit is never silently dropped. This crate does no I/O.

mod batch;
pub mod document;
mod event;
mod ids;
mod isolation;
pub mod limits;
mod profile;
mod refusal;
mod request;
mod result;

pub use batch::{BatchRequest, BatchState, Comparison};
pub use event::{Answer, Decision, Event, EventBody, McpServerStatus, ToolInfo, ToolKind};
pub use ids::{RunId, VendorName};
pub use isolation::{Docker, Isolation, Kubernetes, Mount, Resources, is_image_name};
pub use jiff::Timestamp;
pub use profile::{McpServer, Persona, Policy, Profile, Skill, Toolset};
pub use refusal::{Refusal, nearest};
pub use request::{Access, Approvals, Budget, Mode, Request};
pub use result::{
    Changes, DeniedTool, ErrorKind, FileChange, FinishReason, RunError, RunResult, Status, ToolCall, Usage,
    Verification,
};

/// For `#[schemars(with)]`: schemars describes only the timestamps of jiff 0.2.
#[derive(schemars::JsonSchema)]
#[schemars(inline, description = "", extend("format" = "date-time"))]
pub struct TimestampSchema(pub String);

/// For `skip_serializing_if`: stored requests and printed definitions show only what was set.
pub fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// The name that a unit variant has on the wire, such as `read_only`.
pub fn wire_name(variant: impl serde::Serialize) -> String {
    match serde_json::to_value(variant) {
        Ok(serde_json::Value::String(name)) => name,
        _ => String::new(),
    }
}
