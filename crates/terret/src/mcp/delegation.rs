//! A run's own MCP server: one port and one token, which go with the run.

use std::{io, path::PathBuf};

use axum::{
    Router,
    extract::Request as HttpRequest,
    http::{StatusCode, header::AUTHORIZATION},
    middleware::{self, Next},
    response::IntoResponse,
    serve::Listener,
};
use futures_util::{StreamExt, stream};
use hyper::server::conn::http1;
use hyper_util::{rt::TokioIo, service::TowerToHyperService};
use subtle::ConstantTimeEq;
use terret_protocol::{Budget, McpServer, Refusal, Request, RunId, Toolset, limits};
use terret_vendors::{DELEGATION_SERVER, Job};
use tokio::net::TcpListener;

use super::{Grant, Tools};
use crate::{Harness, control::Link, owner::Background};

const HEADER: &str = "Authorization";

/// Where a child run stands.
#[derive(Clone)]
pub(crate) struct Lineage {
    pub parent_id: RunId,
    pub parent: Link,
    /// The parent's secrets are its children's too.
    pub mask: crate::mask::Mask,
    /// 1 for the child of a run that a person or a program started.
    pub depth: u64,
}

/// Adds the server to the profile. Its address is filled in when the run starts.
pub(crate) fn wire(request: &mut Request) -> Result<(), Refusal> {
    if request.project.mcp_servers().any(|server| server.name == DELEGATION_SERVER) {
        return Err(Refusal::new(
            "delegate",
            format!("the profile has an MCP server called `{DELEGATION_SERVER}` already"),
        ));
    }
    let token = format!("Bearer {}", uuid::Uuid::new_v4().simple());
    let url = Some("http://127.0.0.1/mcp".into());
    let server = McpServer {
        name: DELEGATION_SERVER.into(),
        url,
        headers: [(HEADER.into(), token)].into(),
        ..McpServer::default()
    };
    request.project.toolsets.push(Toolset {
        id: DELEGATION_SERVER.into(),
        tool_names: Vec::new(),
        mcp_servers: vec![server],
    });
    Ok(())
}

/// The request as it was before [`wire`].
pub(crate) fn unwire(mut request: Request) -> Request {
    request.project.toolsets.pop();
    request
}

pub(crate) struct Delegation {
    tools: Tools,
    _server: Background,
}

impl Delegation {
    /// `rehearse` is the script for a rehearsed run's children, which must not reach a paid model either.
    pub async fn open(
        harness: Harness,
        job: &mut Job,
        lineage: Lineage,
        rehearse: Option<PathBuf>,
    ) -> io::Result<Self> {
        let tools = Tools::for_client(harness, Grant { rehearse, ..Grant::within(&job.request) }, Some(lineage));
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let wired = job.request.project.toolsets.last_mut().and_then(|toolset| toolset.mcp_servers.first_mut());
        let wired = wired.ok_or_else(|| io::Error::other("the run has no server to delegate by"))?;
        wired.url = Some(format!("http://{}/mcp", listener.local_addr()?));
        let token = wired.headers.get(HEADER).cloned().unwrap_or_default();
        let guard = middleware::from_fn(move |request: HttpRequest, next: Next| {
            let is_own = request
                .headers()
                .get(AUTHORIZATION)
                .is_some_and(|given| given.as_bytes().ct_eq(token.as_bytes()).into());
            async move { if is_own { next.run(request).await } else { StatusCode::UNAUTHORIZED.into_response() } }
        });
        let router = Router::new().route_service("/mcp", tools.clone().into_http()).route_layer(guard);
        Ok(Self { tools, _server: Background(tokio::spawn(serve(listener, router))) })
    }

    /// What is left of the run's budget, which bounds each new child.
    pub fn set_budget(&self, left: Budget) {
        self.tools.set_budget(left);
    }

    pub async fn close(self) {
        self.tools.close().await;
    }
}

/// In one task, so that every connection ends with the run.
async fn serve(listener: TcpListener, router: Router) {
    let sockets =
        stream::unfold(listener, |mut listener| async { Some((Listener::accept(&mut listener).await.0, listener)) });
    let answer = |socket| {
        let exchange =
            http1::Builder::new().serve_connection(TokioIo::new(socket), TowerToHyperService::new(router.clone()));
        async { drop(exchange.await) }
    };
    sockets.for_each_concurrent(limits::DELEGATION_CONNECTIONS as usize, answer).await;
}
