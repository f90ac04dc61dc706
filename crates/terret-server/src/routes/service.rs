//! The server itself, and the vendors that it offers.

use std::time::Instant;

use axum::{Json, extract::State, http::StatusCode};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use terret::{VendorInfo, limits};

use crate::{
    AppState,
    extract::{Query, parsed},
    guard::Credential,
    openapi,
    problem::Reply,
    route::{Content, Route},
};

pub fn routes() -> Vec<Route> {
    vec![
        Route::get("/healthz", async || "ok")
            .named("check_health", "Answer `ok`")
            .wants(Credential::Nothing)
            .gives(StatusCode::OK, Content::Text("text/plain")),
        Route::get("/api/openapi.json", describe)
            .named("describe_api", "Give this document")
            .gives_json::<Map<String, Value>>(),
        Route::post("/api/tickets", issue_ticket)
            .named("issue_ticket", "Issue a ticket that opens one WebSocket")
            .gives(StatusCode::CREATED, Content::json::<Ticket>()),
        Route::get("/api/cli/vendors", list_vendors)
            .named("list_vendors", "Name the vendors, installed or not")
            .gives_json::<VendorNames>(),
        Route::get("/api/cli/vendors/details", inspect_vendors)
            .named("inspect_vendors", "Say of each vendor whether it is installed, and what it can enforce")
            .query::<Depth>()
            .gives_json::<VendorDetails>(),
    ]
}

async fn describe() -> Json<Value> {
    Json(openapi::document(&super::table()))
}

#[derive(Serialize, JsonSchema)]
struct Ticket {
    /// For the WebSocket's address, as `?ticket=`. It works once.
    ticket: String,
    /// Seconds.
    expires_in: u64,
}

async fn issue_ticket(State(app): AppState) -> (StatusCode, Json<Ticket>) {
    let ticket = Ticket { ticket: app.tickets.issue(Instant::now()), expires_in: limits::TICKET_SECONDS };
    (StatusCode::CREATED, Json(ticket))
}

#[derive(Serialize, JsonSchema)]
struct VendorNames {
    vendors: Vec<String>,
}

async fn list_vendors(State(app): AppState) -> Json<VendorNames> {
    Json(VendorNames { vendors: app.harness.catalog().names().into_iter().map(str::to_owned).collect() })
}

#[derive(Serialize, JsonSchema)]
struct VendorDetails {
    vendors: Vec<VendorInfo>,
    /// The server's own, from which a request's relative paths start.
    directory: String,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct Depth {
    /// Leave `version` null, which is much quicker.
    #[serde(deserialize_with = "parsed")]
    brief: bool,
}

async fn inspect_vendors(State(app): AppState, Query(Depth { brief }): Query<Depth>) -> Reply<Json<VendorDetails>> {
    let vendors = if brief { app.harness.vendors_without_versions()? } else { app.harness.vendors().await? };
    Ok(Json(VendorDetails { vendors, directory: std::env::current_dir().unwrap_or_default().display().to_string() }))
}
