//! The table of routes. Each module describes its own, beside their handlers.

pub mod batches;
mod controls;
mod events;
mod history;
mod overview;
mod patches;
mod service;
mod sessions;
mod socket;
mod start;
mod terminal;

use std::{sync::Arc, time::Duration};

use axum::{
    Router,
    extract::FromRequestParts,
    http::{Method, StatusCode, request::Parts},
    middleware::from_fn_with_state,
};
use serde::Deserialize;
use terret::{
    Access, Run,
    mcp::{Grant, Tools},
};

use crate::{
    App,
    extract::Path,
    guard, page,
    problem::{Problem, Reply},
    route::Route,
};

/// A quiet stream is written to this often, which keeps proxies from closing it and shows when its client has gone.
const HEARTBEAT: Duration = Duration::from_secs(15);

fn table() -> Vec<Route> {
    [
        service::routes,
        start::routes,
        history::routes,
        events::routes,
        overview::routes,
        controls::routes,
        patches::routes,
        batches::routes,
        sessions::routes,
        terminal::routes,
    ]
    .into_iter()
    .flat_map(|routes| routes())
    .collect()
}

pub fn router(app: &Arc<App>) -> Router {
    let add = |router: Router<Arc<App>>, route: Route| {
        let demand = from_fn_with_state((app.clone(), route.credential), guard::demand);
        router.route(route.path, route.handler.route_layer(demand))
    };
    // Whoever has the token can start any run by the other routes, so nothing is gained by granting less here.
    let tools = Tools::new(app.harness.clone(), Grant { access: Access::Full, ..Grant::default() });
    let mcp = Router::new().route_service("/mcp", tools.into_http());
    let mcp = mcp.route_layer(from_fn_with_state((app.clone(), guard::Credential::Token), guard::demand));
    table()
        .into_iter()
        .fold(mcp, add)
        .method_not_allowed_fallback(wrong_method)
        .fallback(page::serve)
        .layer(from_fn_with_state(app.clone(), guard::keep_to_own_site))
        .with_state(app.clone())
}

async fn wrong_method(method: Method) -> Problem {
    Problem::new(StatusCode::METHOD_NOT_ALLOWED, format!("this route does not take {method}"))
}

/// The `{id}` in a path: a whole id, or any unique start of its random part.
#[derive(Deserialize)]
struct Id {
    id: String,
}

/// The run that the path names.
struct NamedRun(Run);

impl FromRequestParts<Arc<App>> for NamedRun {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, app: &Arc<App>) -> Reply<Self> {
        let Path(Id { id }) = Path::from_request_parts(parts, app).await?;
        app.harness.find(&id).await.map(Self).map_err(|error| Problem::of_finding("run", error))
    }
}
