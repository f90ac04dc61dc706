//! A [`Harness`] over HTTP: REST, server-sent events and terminal WebSockets, behind a bearer token.
//!
//! ```no_run
//! use terret_server::{Options, Server, Token};
//!
//! # async fn serve() -> terret::Result<()> {
//! let options = Options { address: ([127, 0, 0, 1], 7300).into(), token: Token::generate(), allowed_hosts: vec![] };
//! let server = Server::bind(terret::Harness::open()?, options).await?;
//! println!("{}", server.sign_in_link("/"));
//! server.serve_until(tokio::signal::ctrl_c()).await.finish().await;
//! # Ok(()) }
//! ```

mod connections;
mod credentials;
mod extract;
mod guard;
mod openapi;
mod page;
mod problem;
mod route;
mod routes;

use std::{
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
    sync::Arc,
    time::Duration,
};

use terret::{Error, Harness, Result, limits};
use tokio::{net::TcpListener, sync::watch, task::JoinSet};

pub use crate::credentials::Token;
use crate::{connections::Connections, credentials::Tickets, guard::Hosts};

pub struct Options {
    pub address: SocketAddr,
    pub token: Token,
    /// Names that may be in `Host`, beside `localhost` and the server's own addresses.
    pub allowed_hosts: Vec<String>,
}

/// What every handler shares.
struct App {
    harness: Harness,
    token: Token,
    tickets: Tickets,
    batches: routes::batches::Batches,
    hosts: Hosts,
    is_closing: watch::Sender<bool>,
}

type AppState = axum::extract::State<Arc<App>>;

impl App {
    /// Ends once the server is stopping and the last events of its runs are stored.
    async fn closing(&self) {
        let _ = self.is_closing.subscribe().wait_for(|is_closing| *is_closing).await;
    }
}

/// A server that has its port.
pub struct Server {
    app: Arc<App>,
    listener: TcpListener,
    address: SocketAddr,
}

impl Server {
    pub async fn bind(harness: Harness, Options { address, token, allowed_hosts }: Options) -> Result<Self> {
        let hosts = Hosts::new(allowed_hosts)?;
        let failed = |error| Error::Io(format!("cannot listen on {address}: {error}"));
        let listener = TcpListener::bind(address).await.map_err(failed)?;
        let address = listener.local_addr().map_err(failed)?;
        let app = App {
            harness,
            token,
            tickets: Tickets::default(),
            batches: Default::default(),
            hosts,
            is_closing: watch::Sender::new(false),
        };
        Ok(Self { app: Arc::new(app), listener, address })
    }

    /// Where a client on this machine finds the server, with no trailing slash.
    pub fn url(&self) -> String {
        let mut address = self.address;
        if address.ip().is_unspecified() {
            address.set_ip(if address.is_ipv4() { Ipv4Addr::LOCALHOST.into() } else { Ipv6Addr::LOCALHOST.into() });
        }
        format!("http://{address}")
    }

    /// To a path of the web interface, such as `/`. The token is in the fragment, which a browser sends to nobody.
    pub fn sign_in_link(&self, path: &str) -> String {
        format!("{}{path}#token={}", self.url(), self.app.token.for_link())
    }

    /// Answers requests until `stop` ends, and then gives up the port.
    pub async fn serve_until(self, stop: impl Future) -> Stopping {
        let Self { app, listener, .. } = self;
        let connections = Connections::new(app.clone());
        let harness = app.harness.clone();
        let mut background = JoinSet::new();
        background.spawn(async move { harness.keep_sessions().await });
        tokio::select! {
            () = connections.accept_from(listener) => {}
            _ = stop => {}
        }
        Stopping { app, connections, _background: background }
    }
}

/// A server that takes no more connections.
#[must_use = "its runs and connections go on until `finish` is awaited"]
pub struct Stopping {
    app: Arc<App>,
    connections: Connections,
    /// Dropping the set ends its task.
    _background: JoinSet<()>,
}

impl Stopping {
    /// Cancels the harness's runs, and closes each stream after their last events. Terminal sessions live on.
    pub async fn finish(self) {
        let in_order = async {
            self.app.batches.cancel_all();
            self.app.harness.shut_down().await;
            // A look stores what is new in each session, such as the place in a script that the next server plays on.
            let _ = self.app.harness.sessions().await;
            self.app.is_closing.send_replace(true);
            self.connections.closed().await;
        };
        let _ = tokio::time::timeout(Duration::from_secs(limits::SHUTDOWN_SECONDS), in_order).await;
    }
}
