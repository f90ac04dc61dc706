//! A worktree run's patch.

use axum::{
    Json,
    body::Body,
    http::{StatusCode, header},
    response::IntoResponse,
};
use terret::{Changes, Error};
use tokio_util::io::ReaderStream;

use super::NamedRun;
use crate::{
    problem::Reply,
    route::{Content, Route},
};

const PATCH: &str = "text/x-diff";

pub fn routes() -> Vec<Route> {
    vec![
        Route::get("/api/cli/runs/{id}/diff", diff)
            .named("get_diff", "Give the patch of a run that worked in a worktree")
            .gives(StatusCode::OK, Content::Text(PATCH))
            .may_fail(&[StatusCode::CONFLICT]),
        Route::post("/api/cli/runs/{id}/apply", apply)
            .named("apply_patch", "Bring that patch into the user's tree, all or nothing")
            .gives_json::<Changes>()
            .may_fail(&[StatusCode::CONFLICT]),
    ]
}

async fn diff(NamedRun(run): NamedRun) -> Reply<impl IntoResponse> {
    let patch = tokio::fs::File::open(run.patch_file()?)
        .await
        .map_err(|error| Error::Io(format!("cannot read the patch: {error}")))?;
    let patch = Body::from_stream(ReaderStream::with_capacity(patch, 256 * 1024));
    Ok(([(header::CONTENT_TYPE, PATCH), (header::X_CONTENT_TYPE_OPTIONS, "nosniff")], patch))
}

async fn apply(NamedRun(run): NamedRun) -> Reply<Json<Changes>> {
    Ok(Json(run.apply().await?))
}
