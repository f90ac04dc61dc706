//! Accepts connections, counts them, and closes them.

use std::{net::IpAddr, pin::pin, sync::Arc, time::Duration};

use axum::{Router, http::StatusCode, response::IntoResponse, serve::Listener};
use hyper::{
    Request,
    body::Incoming,
    server::conn::http1,
    service::{Service, service_fn},
};
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use terret::limits;
use tokio::{
    net::{TcpListener, TcpStream},
    sync::{OwnedSemaphorePermit, Semaphore},
};

use crate::{App, problem::Problem, routes};

/// A client that is past the limit has this long to ask and be told so.
const REFUSAL_DEADLINE: Duration = Duration::from_secs(1);

/// An extension of every request. A WebSocket keeps it, and so still counts as a connection.
#[derive(Clone)]
pub struct Connection {
    /// The address by which the client reached this machine.
    pub local_ip: Option<IpAddr>,
    _place: Arc<OwnedSemaphorePermit>,
}

pub struct Connections {
    app: Arc<App>,
    router: Router,
    places: Arc<Semaphore>,
}

impl Connections {
    pub fn new(app: Arc<App>) -> Self {
        Self { router: routes::router(&app), app, places: Arc::new(Semaphore::new(limits::CONNECTIONS as usize)) }
    }

    /// Never ends.
    pub async fn accept_from(&self, mut listener: TcpListener) {
        loop {
            let (socket, _) = Listener::accept(&mut listener).await;
            match self.places.clone().try_acquire_owned() {
                Ok(place) => tokio::spawn(serve(self.app.clone(), self.router.clone(), socket, place)),
                Err(_) => tokio::spawn(turn_away(socket)),
            };
        }
    }

    pub async fn closed(&self) {
        let _ = self.places.acquire_many(limits::CONNECTIONS as u32).await;
    }
}

fn http() -> http1::Builder {
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new())
        .header_read_timeout(Duration::from_secs(limits::ARRIVAL_SECONDS))
        .max_headers(limits::HEADERS as usize)
        // This also bounds what is queued for a reader that has stalled.
        .max_buf_size(limits::HEAD_BYTES as usize);
    http
}

async fn serve(app: Arc<App>, router: Router, socket: TcpStream, place: OwnedSemaphorePermit) {
    // An event or an echoed key must not wait for more to fill its packet.
    let _ = socket.set_nodelay(true);
    let local_ip = socket.local_addr().ok().map(|address| address.ip().to_canonical());
    let (connection, router) = (Connection { local_ip, _place: Arc::new(place) }, TowerToHyperService::new(router));
    let service = service_fn(move |mut request: Request<Incoming>| {
        request.extensions_mut().insert(connection.clone());
        let (is_reading, connection, answer) = (request.method().is_safe(), connection.clone(), router.call(request));
        async move {
            if is_reading {
                return answer.await;
            }
            // A task, so that a client that hangs up leaves no change half made. A shutdown waits for it too.
            let changing = tokio::spawn(async move { (answer.await, connection).0 });
            let failed =
                |_| Ok(Problem::new(StatusCode::INTERNAL_SERVER_ERROR, "the handler panicked").into_response());
            changing.await.unwrap_or_else(failed)
        }
    });
    let mut exchange = pin!(http().serve_connection(TokioIo::new(socket), service).with_upgrades());
    tokio::select! {
        _ = &mut exchange => return,
        () = app.closing() => exchange.as_mut().graceful_shutdown(),
    }
    let _ = exchange.await;
}

async fn turn_away(socket: TcpStream) {
    let service = service_fn(|_| async {
        let message = format!("{} connections are already open, which is the limit", limits::CONNECTIONS);
        Ok::<_, !>(Problem::new(StatusCode::SERVICE_UNAVAILABLE, message).into_response())
    });
    let exchange = http().keep_alive(false).serve_connection(TokioIo::new(socket), service);
    let _ = tokio::time::timeout(REFUSAL_DEADLINE, exchange).await;
}
