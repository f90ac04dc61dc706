//! The listener, and the way from a request to its answer.

use std::{
    fs::File,
    io::{self, Write},
    net::{Ipv4Addr, SocketAddr},
    path::PathBuf,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use axum::{
    Router,
    body::Bytes,
    extract::{DefaultBodyLimit, State},
    http::{HeaderMap, Uri},
    response::Response,
    serve::Listener,
};
use hyper::server::conn::http1;
use hyper_util::{rt::TokioIo, service::TowerToHyperService};
use serde_json::{Value, json};
use terret_protocol::limits::MODEL_REQUEST_BYTES;
use tokio::{
    net::TcpListener,
    task::{JoinHandle, JoinSet},
};

use crate::{
    Ledger, Script, Tokens,
    api::{self, Api},
    delivery::{self, deliver},
    playback::Playback,
    reply::Reply,
    request::Request,
    script::{Action, Fault},
    side, tools,
};

const NO_MORE_STEPS: &str = "The rehearsal script has no more steps.";

/// What a server needs to know about its run.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// The CLI's working directory, against which the script's relative paths resolve.
    pub workdir: PathBuf,
    /// Calls of the main conversation already answered, so that a resumed run goes on in the script.
    pub position: u64,
    /// The port to listen on. 0 takes a free one.
    pub port: u16,
    /// A file to which one JSON line, `{path, body}`, is appended before each request is answered.
    pub request_log: Option<PathBuf>,
}

/// A running server. Dropping it closes the listener and every connection.
pub struct Server {
    address: SocketAddr,
    shared: Arc<Shared>,
    task: JoinHandle<()>,
}

struct Shared {
    workdir: PathBuf,
    usage: Tokens,
    log: Option<Mutex<File>>,
    playback: Mutex<Playback>,
    ledger: Mutex<Ledger>,
}

impl Server {
    /// Listens on 127.0.0.1.
    pub async fn start(script: Script, options: Options) -> io::Result<Server> {
        let log = options.request_log.map(|path| File::options().create(true).append(true).open(path)).transpose()?;
        let shared = Arc::new(Shared {
            workdir: options.workdir,
            usage: script.usage,
            log: log.map(Mutex::new),
            playback: Mutex::new(Playback::new(script.steps, options.position)),
            ledger: Mutex::default(),
        });
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, options.port)).await?;
        let address = listener.local_addr()?;
        let router = Router::new()
            .fallback(answer)
            .layer(DefaultBodyLimit::max(MODEL_REQUEST_BYTES as usize))
            .with_state(shared.clone());
        Ok(Server { address, shared, task: tokio::spawn(serve(listener, router)) })
    }

    /// `http://127.0.0.1:PORT`, with no trailing slash.
    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    pub fn port(&self) -> u16 {
        self.address.port()
    }

    pub fn ledger(&self) -> Ledger {
        let position = lock(&self.shared.playback).main_position();
        Ledger { position, ..*lock(&self.shared.ledger) }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.task.abort();
    }
}

/// Owns its connections, so that they end with it; `axum::serve` would detach them.
async fn serve(mut listener: TcpListener, router: Router) {
    let mut connections = JoinSet::new();
    loop {
        let (socket, _) = Listener::accept(&mut listener).await;
        while connections.try_join_next().is_some() {}
        if socket.set_nodelay(true).is_ok() {
            let service = TowerToHyperService::new(router.clone());
            connections.spawn(http1::Builder::new().serve_connection(TokioIo::new(socket), service));
        }
    }
}

async fn answer(State(shared): State<Arc<Shared>>, uri: Uri, headers: HeaderMap, bytes: Bytes) -> Response {
    let path = uri.path();
    let body = serde_json::from_slice(&bytes).unwrap_or_else(|_| json!(String::from_utf8_lossy(&bytes)));
    let api = Api::at(path);
    let refuse = |status, message: &str| delivery::json(status, api.unwrap_or(Api::Anthropic).error(status, message));
    if let Err(error) = shared.log(&uri, &body) {
        return refuse(500, &format!("The rehearsal cannot write its request log: {error}"));
    }
    if let Some(count) = api::token_count(path, shared.usage) {
        return delivery::json(200, count);
    }
    let Some(api) = api else { return refuse(404, &format!("The rehearsal serves nothing at {path}.")) };
    if !body.is_object() {
        return refuse(400, "The request body is not a JSON object.");
    }
    let request = Request { api, path, headers: &headers, body: &body };
    if let Some(reply) = side::reply(&request).or_else(|| tools::keep_waiting(&request)) {
        return deliver(&request, reply, None, || ());
    }
    match shared.play(&request) {
        Ok((reply, fault)) => {
            let usage = api.reportable(shared.usage);
            deliver(&request, Reply { usage, ..reply }, fault, move || lock(&shared.ledger).record(usage))
        }
        Err(reason) => refuse(400, reason),
    }
}

impl Shared {
    fn log(&self, uri: &Uri, body: &Value) -> io::Result<()> {
        let Some(log) = &self.log else { return Ok(()) };
        let path = json!(uri.to_string());
        lock(log).write_all(format!("{{\"path\":{path},\"body\":{body}}}\n").as_bytes())
    }

    /// Takes the next step of the request's conversation.
    fn play(&self, request: &Request) -> Result<(Reply, Option<Fault>), &'static str> {
        let cue = lock(&self.playback).advance(request);
        let Some(step) = cue.steps.at(cue.position) else { return Ok((Reply::text(NO_MORE_STEPS), None)) };
        let texts = step.say.iter().cloned().collect();
        let mut reply = Reply { thought: step.think.clone(), texts, ..Reply::default() };
        match &step.action {
            Some(Action::Answer(answer)) if request.offered(tools::STRUCTURED_OUTPUT).is_none() => {
                reply.texts.push(answer.to_string());
            }
            Some(action) => {
                let call = tools::call(action, request, &self.workdir)?;
                if let Action::Delegate { prompt, steps } = action {
                    lock(&self.playback).delegate(&cue, &call.id, prompt, steps);
                }
                reply.call = Some(call);
            }
            None => {}
        }
        Ok((reply, step.fault))
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
