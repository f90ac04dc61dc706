//! Reads the parts of a request as strictly as Terret reads a file, and fails with a [`Problem`].

use std::{fmt::Display, str::FromStr, time::Duration};

use axum::{
    body::{BodyDataStream, HttpBody},
    extract::{FromRequest, FromRequestParts, Request},
    http::{HeaderMap, StatusCode, header, request::Parts},
};
use futures_util::StreamExt;
use serde::{
    Deserialize, Deserializer,
    de::{DeserializeOwned, Error, IgnoredAny},
};
use serde_json::{Map, Value};
use terret::{Refusal, document, limits};
use tokio::time::timeout;

use crate::problem::{Problem, Reply};

const ARRIVAL: Duration = Duration::from_secs(limits::ARRIVAL_SECONDS);

/// A body that is a JSON object.
pub struct Body<T>(pub T);

impl<T: DeserializeOwned, S: Sync> FromRequest<S> for Body<T> {
    type Rejection = Problem;

    async fn from_request(request: Request, _: &S) -> Reply<Self> {
        let media_type = text_header(request.headers(), header::CONTENT_TYPE.as_str())?.unwrap_or_default();
        if !media_type.split(';').next().unwrap_or_default().trim().eq_ignore_ascii_case("application/json") {
            let refusal = Refusal::new("Content-Type", "it must be application/json");
            return Err(Problem::refusal(StatusCode::UNSUPPORTED_MEDIA_TYPE, refusal));
        }
        let late = format!("the body did not arrive in {} seconds, which is the limit", limits::ARRIVAL_SECONDS);
        let bytes = timeout(ARRIVAL, read(request.into_body())).await;
        decode(&bytes.map_err(|_| Problem::new(StatusCode::REQUEST_TIMEOUT, late))??).map(Self)
    }
}

async fn read(body: axum::body::Body) -> Reply<Vec<u8>> {
    let (announced, mut chunks, mut bytes) = (body.size_hint().lower(), body.into_data_stream(), Vec::new());
    while announced.max(bytes.len() as u64) <= limits::BODY_BYTES {
        let Some(chunk) = chunks.next().await else { return Ok(bytes) };
        bytes.extend_from_slice(&chunk.map_err(|error| Refusal::new("", format!("the body broke off: {error}")))?);
    }
    discard(chunks);
    let message = format!("the body is larger than {} bytes, which is the limit", limits::BODY_BYTES);
    Err(Problem::new(StatusCode::PAYLOAD_TOO_LARGE, message))
}

/// Most clients read no reply until they have sent everything, and would see only a broken pipe.
fn discard(chunks: BodyDataStream) {
    tokio::spawn(timeout(ARRIVAL, chunks.all(|chunk| std::future::ready(chunk.is_ok()))));
}

fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Reply<T> {
    let not_json = |error: &dyn Display| Problem::from(Refusal::new("", format!("the body is not JSON: {error}")));
    let text = document::without_bom(str::from_utf8(bytes).map_err(|error| not_json(&error))?);
    // Serde would also take an array as a struct's fields in order.
    let is_object = text.trim_start().starts_with('{');
    let decoded =
        if is_object { document::from_json(text) } else { Err(Refusal::new("", "the body must be an object")) };
    decoded.map_err(|refusal| match serde_json::from_str::<IgnoredAny>(text) {
        Ok(_) => Problem::refusal(StatusCode::UNPROCESSABLE_ENTITY, refusal),
        Err(error) => not_json(&error),
    })
}

/// The query string. Its values are text, so a field of another type is decoded with [`parsed`].
pub struct Query<T>(pub T);

impl<T: DeserializeOwned, S: Sync> FromRequestParts<S> for Query<T> {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Reply<Self> {
        let mut fields = Map::new();
        for (name, value) in form_urlencoded::parse(parts.uri.query().unwrap_or_default().as_bytes()) {
            if fields.insert(name.to_string(), value.into()).is_some() {
                return Err(Refusal::new(name, "it is given twice").into());
            }
        }
        Ok(Self(document::from_value(Value::Object(fields))?))
    }
}

pub fn parsed<'de, D: Deserializer<'de>, T: FromStr<Err: Display>>(deserializer: D) -> Result<T, D::Error> {
    String::deserialize(deserializer)?.parse().map_err(D::Error::custom)
}

/// The parameters in a route's path.
pub struct Path<T>(pub T);

impl<T: DeserializeOwned + Send, S: Send + Sync> FromRequestParts<S> for Path<T> {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Reply<Self> {
        let path = axum::extract::Path::from_request_parts(parts, state).await;
        path.map(|path| Self(path.0)).map_err(|rejection| Problem::new(rejection.status(), rejection.body_text()))
    }
}

/// An empty header counts as absent.
pub fn text_header<'a>(headers: &'a HeaderMap, name: &str) -> Reply<Option<&'a str>> {
    let text = headers.get(name).map(|value| value.to_str()).transpose();
    Ok(text.map_err(|_| Refusal::new(name, "it must be printable ASCII"))?.filter(|text| !text.is_empty()))
}
