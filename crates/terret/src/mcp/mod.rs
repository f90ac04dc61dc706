//! Terret as an MCP server, so that any agent can hand a task to any other.
//!
//! It is part of the library because a run that delegates serves it itself, whatever program hosts that run.

mod delegation;
mod grant;
mod tools;

use std::sync::Arc;

use rmcp::{
    ServiceExt,
    transport::async_rw::AsyncRwTransport,
    transport::streamable_http_server::{
        StreamableHttpServerConfig, StreamableHttpService, session::never::NeverSessionManager,
    },
};
use terret_protocol::limits;

pub(crate) use self::delegation::{Delegation, Lineage, unwire, wire};
pub use self::{grant::Grant, tools::Tools};
use crate::{Error, Result};

impl Tools {
    /// Serves on stdin and stdout until the client leaves.
    pub async fn serve_stdio(self) -> Result<()> {
        let failed = |error: &dyn std::fmt::Display| Error::Io(format!("the MCP connection failed: {error}"));
        let transport = AsyncRwTransport::new(tokio::io::stdin(), tokio::io::stdout())
            .with_max_line_length(limits::MCP_MESSAGE_BYTES as usize);
        let service = self.serve(transport).await.map_err(|error| failed(&error))?;
        service.waiting().await.map(drop).map_err(|error| failed(&error))
    }

    /// Streamable HTTP, as a Tower service. It checks neither a token nor `Host`: whoever mounts it must.
    pub fn into_http(self) -> StreamableHttpService<Self, NeverSessionManager> {
        let config = StreamableHttpServerConfig::default()
            .with_legacy_session_mode(false)
            .with_max_request_body_bytes(limits::MCP_MESSAGE_BYTES as usize)
            .disable_allowed_hosts();
        StreamableHttpService::new(move || Ok(self.clone()), Arc::default(), config)
    }
}
