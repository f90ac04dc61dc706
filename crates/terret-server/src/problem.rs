//! The one shape of every error.

use axum::{
    Json,
    http::{StatusCode, header},
    response::{IntoResponse, Response},
};
use schemars::JsonSchema;
use serde::Serialize;
use terret::{Error, Refusal};

pub type Reply<T> = Result<T, Problem>;

/// Why a request failed.
#[derive(Debug, Serialize, JsonSchema)]
pub struct Problem {
    #[serde(skip)]
    status: StatusCode,
    error: String,
    /// The field, parameter or header at fault, such as `budget.max_tokens`.
    #[serde(skip_serializing_if = "Option::is_none")]
    field: Option<String>,
    /// The way out.
    #[serde(skip_serializing_if = "Option::is_none")]
    hint: Option<String>,
}

impl Problem {
    pub fn new(status: StatusCode, error: impl Into<String>) -> Self {
        Self { status, error: error.into(), field: None, hint: None }
    }

    pub fn refusal(status: StatusCode, refusal: Refusal) -> Self {
        let error = refusal.fault();
        Self { status, error, field: Some(refusal.field).filter(|field| !field.is_empty()), hint: refusal.hint }
    }

    /// For a look-up by id, where atomr's clients know the wording.
    pub fn of_finding(what: &str, error: Error) -> Self {
        match error {
            Error::NotFound(_) => Self::new(StatusCode::NOT_FOUND, format!("{what} not found")),
            error => error.into(),
        }
    }

    pub fn message(&self) -> &str {
        &self.error
    }
}

impl From<Refusal> for Problem {
    fn from(refusal: Refusal) -> Self {
        Self::refusal(StatusCode::BAD_REQUEST, refusal)
    }
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        let status = match error {
            Error::Refused(refusal) => return refusal.into(),
            Error::NotFound(_) => StatusCode::NOT_FOUND,
            Error::Conflict(_) => StatusCode::CONFLICT,
            Error::Busy(_) => StatusCode::TOO_MANY_REQUESTS,
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        };
        Self::new(status, error.to_string())
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let will_pass = matches!(self.status, StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE);
        (self.status, will_pass.then_some([(header::RETRY_AFTER, "1")]), Json(self)).into_response()
    }
}
