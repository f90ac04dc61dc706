//! Sends a reply over HTTP, with the step's fault if it has one.

use std::io;

use axum::{
    body::Body,
    http::{StatusCode, header::CONTENT_TYPE},
    response::{IntoResponse, Response},
};
use futures_util::{StreamExt, stream};
use serde_json::Value;

use crate::{api::Wire, reply::Reply, request::Request, script::Fault};

const JSON: &str = "application/json";

pub(crate) fn json(status: u16, value: Value) -> Response {
    let status = StatusCode::from_u16(status).expect("scripts hold only valid statuses");
    (status, [(CONTENT_TYPE, JSON)], value.to_string()).into_response()
}

/// `on_completion` runs just before the reply's end goes out, and never if the reply breaks off.
pub(crate) fn deliver(
    request: &Request,
    mut reply: Reply,
    fault: Option<Fault>,
    on_completion: impl FnOnce() + Send + 'static,
) -> Response {
    let body = match fault {
        None => {
            on_completion();
            Body::from(Wire::encode(request, &reply, false).text)
        }
        Some(Fault::Fail(status)) => {
            let message = format!("The rehearsal script fails this call with status {status}.");
            return json(status, request.api.error(status, &message));
        }
        Some(Fault::Cut) => {
            for text in &mut reply.texts {
                text.truncate(text.ceil_char_boundary(text.len() / 2));
            }
            in_two_parts(Wire::encode(request, &reply, true), |_| async {
                // What is buffered is flushed only while the body is pending.
                tokio::task::yield_now().await;
                Err(io::ErrorKind::ConnectionAborted.into())
            })
        }
        Some(Fault::Stall(duration)) => in_two_parts(Wire::encode(request, &reply, true), move |rest| async move {
            tokio::time::sleep(duration).await;
            on_completion();
            Ok(rest)
        }),
    };
    ([(CONTENT_TYPE, if request.streams() { "text/event-stream" } else { JSON })], body).into_response()
}

/// Sends what is spoken, then whatever `finish` makes of the rest.
fn in_two_parts<F>(mut wire: Wire, finish: impl FnOnce(String) -> F) -> Body
where
    F: Future<Output = io::Result<String>> + Send + 'static,
{
    let rest = wire.text.split_off(wire.spoken);
    Body::from_stream(stream::iter([Ok(wire.text)]).chain(stream::once(finish(rest))))
}
