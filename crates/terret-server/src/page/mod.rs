//! What a browser gets at any path that is not a route. It holds no data, so it needs no token.

use axum::{
    http::{Method, StatusCode, Uri, header},
    response::{Html, IntoResponse, Response},
};

use crate::problem::Problem;

pub async fn serve(method: Method, uri: Uri) -> Response {
    let is_api = uri.path().split('/').nth(1) == Some("api");
    if is_api || !matches!(method, Method::GET | Method::HEAD) {
        return Problem::new(StatusCode::NOT_FOUND, "no such route; /api/openapi.json lists them").into_response();
    }
    match uri.path() {
        "/page.js" => {
            ([(header::CONTENT_TYPE, "text/javascript; charset=utf-8")], include_str!("page.js")).into_response()
        }
        _ => Html(include_str!("index.html")).into_response(),
    }
}
