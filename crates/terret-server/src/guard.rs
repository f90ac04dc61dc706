//! Who gets in. Whoever does can run commands as the user.

use std::{net::IpAddr, sync::Arc, time::Instant};

use axum::{
    Extension,
    extract::{Request, State},
    http::{HeaderMap, HeaderName, HeaderValue, StatusCode, header, uri::Authority},
    middleware::Next,
    response::{IntoResponse, Response},
};
use terret::{Refusal, limits};

use crate::{App, AppState, connections::Connection, problem::Problem};

/// The terminal writes style elements of its own. They can fetch nothing, since images and fonts must be the server's.
const POLICY: &str = "default-src 'none'; script-src 'self'; connect-src 'self'; img-src 'self'; \
                      style-src 'self' 'unsafe-inline'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
                      require-trusted-types-for 'script'";

const SAFETY_HEADERS: [(HeaderName, &str); 4] = [
    (header::CONTENT_SECURITY_POLICY, POLICY),
    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    (header::REFERRER_POLICY, "no-referrer"),
    (header::CACHE_CONTROL, "no-store"),
];

/// What a route asks of its caller.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Credential {
    Nothing,
    Token,
    TokenOrTicket,
}

/// The names that the server answers to. Any other may be a stranger's, made to resolve to this machine.
pub struct Hosts(Vec<String>);

impl Hosts {
    pub fn new(mut names: Vec<String>) -> Result<Self, Refusal> {
        let is_bare = |name: &str| !name.contains('*') && name.parse::<Authority>().is_ok_and(|it| it.host() == name);
        if let Some(name) = names.iter().find(|name| !is_bare(name)) {
            return Err(Refusal::new("--allow-host", format!("`{name}` is not the name of a host"))
                .hint("give it with no scheme, port or wildcard"));
        }
        names.push("localhost".into());
        Ok(Self(names))
    }

    /// The port is not compared, because a tunnel or a container changes it.
    fn include(&self, host: &str, connection: &Connection) -> bool {
        let Ok(authority) = host.parse::<Authority>() else { return false };
        let (name, is_own) = (authority.host(), |ip: IpAddr| ip.is_loopback() || Some(ip) == connection.local_ip);
        name.trim_matches(['[', ']']).parse().is_ok_and(is_own)
            || self.0.iter().any(|known| known.eq_ignore_ascii_case(name))
    }
}

/// Wraps everything that the server answers.
pub async fn keep_to_own_site(
    State(app): AppState,
    Extension(connection): Extension<Connection>,
    request: Request,
    next: Next,
) -> Response {
    let mut response = match check_site(&app.hosts, &connection, request.headers()) {
        _ if head_bytes(&request) > limits::HEAD_BYTES => {
            let message = format!("the address and headers are longer than the limit of {} bytes", limits::HEAD_BYTES);
            Problem::new(StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE, message).into_response()
        }
        Ok(()) => next.run(request).await,
        Err(refusal) => Problem::refusal(StatusCode::FORBIDDEN, refusal).into_response(),
    };
    response.headers_mut().extend(SAFETY_HEADERS.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}

/// hyper's own limit is only approximate.
fn head_bytes(request: &Request) -> u64 {
    let address = request.uri().path_and_query().map_or(0, |address| address.as_str().len());
    request.headers().iter().fold(address, |sum, (name, value)| sum + name.as_str().len() + value.len()) as u64
}

fn check_site(hosts: &Hosts, connection: &Connection, headers: &HeaderMap) -> Result<(), Refusal> {
    let host = headers.get(header::HOST).and_then(|host| host.to_str().ok()).unwrap_or_default();
    if !hosts.include(host, connection) {
        return Err(Refusal::new("Host", "the server does not answer to that name")
            .hint("use localhost, or start the server with --allow-host NAME"));
    }
    // Here the port does count: another one on this machine is another program's page.
    let is_own = |origin: &HeaderValue| {
        let site = ["http://", "https://"].iter().find_map(|scheme| origin.as_bytes().strip_prefix(scheme.as_bytes()));
        site.is_some_and(|site| site.eq_ignore_ascii_case(host.as_bytes()))
    };
    if !headers.get_all(header::ORIGIN).iter().all(is_own) {
        return Err(Refusal::new("Origin", "only the server's own page may call it from a browser"));
    }
    Ok(())
}

/// Wraps one route, and so runs before its body is read.
pub async fn demand(State((app, wanted)): State<(Arc<App>, Credential)>, request: Request, next: Next) -> Response {
    match check_credential(&app, wanted, &request) {
        Ok(()) => next.run(request).await,
        Err(refusal) => ([(header::WWW_AUTHENTICATE, "Bearer")], Problem::refusal(StatusCode::UNAUTHORIZED, refusal))
            .into_response(),
    }
}

fn check_credential(app: &App, wanted: Credential, request: &Request) -> Result<(), Refusal> {
    let has_token = bearer(request.headers()).is_some_and(|given| app.token.matches(given));
    let has_ticket = || {
        let mut query = form_urlencoded::parse(request.uri().query().unwrap_or_default().as_bytes());
        query.find(|(name, _)| name == "ticket").is_some_and(|(_, given)| app.tickets.redeem(&given, Instant::now()))
    };
    match wanted {
        Credential::Token if !has_token => Err(Refusal::new("Authorization", "the token is missing or wrong")
            .hint("send `Authorization: Bearer TOKEN`, with TERRET_TOKEN or the token in the link that was printed")),
        Credential::TokenOrTicket if !has_token && !has_ticket() => {
            Err(Refusal::new("ticket", "it is missing, used or expired, and there is no valid token")
                .hint("get one from POST /api/tickets, or send `Authorization: Bearer TOKEN`"))
        }
        _ => Ok(()),
    }
}

fn bearer(headers: &HeaderMap) -> Option<&str> {
    let (scheme, token) = headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| token.trim_start())
}
