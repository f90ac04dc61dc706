//! The web interface, at any path that is not a route. It holds no data, so it needs no token.

use axum::{
    http::{Method, StatusCode, Uri, header},
    response::{IntoResponse, Response},
};

use crate::problem::Problem;

/// Each file of the bundle, by its path. `build.rs` writes the list.
const FILES: &[(&str, &[u8])] = include!(concat!(env!("OUT_DIR"), "/files.rs"));

pub async fn serve(method: Method, uri: Uri) -> Response {
    let folder = uri.path().split('/').nth(1);
    if folder == Some("api") || !matches!(method, Method::GET | Method::HEAD) {
        return Problem::new(StatusCode::NOT_FOUND, "no such route; /api/openapi.json lists them").into_response();
    }
    let wanted = if folder == Some("assets") { &uri.path()[1..] } else { "index.html" };
    let Some((path, bytes)) = FILES.iter().find(|(path, _)| *path == wanted) else {
        return Problem::new(StatusCode::NOT_FOUND, "no such file; reload the page").into_response();
    };
    let media_type = match path.rsplit('.').next() {
        Some("html") => "text/html; charset=utf-8",
        Some("js") => "text/javascript; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/plain; charset=utf-8",
    };
    ([(header::CONTENT_TYPE, media_type)], *bytes).into_response()
}
