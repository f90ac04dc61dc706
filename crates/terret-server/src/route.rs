//! One description of a route, from which both the router and the OpenAPI document are made.

use std::sync::Arc;

use axum::{
    handler::Handler,
    http::{Method, StatusCode},
    routing::{self, MethodRouter},
};
use schemars::{JsonSchema, Schema, SchemaGenerator};

use crate::{App, guard::Credential};

/// A function, so that no schema is built until the document is asked for.
pub type Shape = fn(&mut SchemaGenerator) -> Schema;

pub enum Content {
    Empty,
    Json(Shape),
    /// JSON in the shape in which Terret accepts it, where defaults may be left out.
    Accepted(Shape),
    /// Text of this media type.
    Text(&'static str),
    /// Server-sent events, whose data has this shape.
    Events(Shape),
}

impl Content {
    pub fn json<T: JsonSchema>() -> Self {
        Self::Json(SchemaGenerator::subschema_for::<T>)
    }
}

pub struct Route {
    pub method: Method,
    pub path: &'static str,
    pub handler: MethodRouter<Arc<App>>,
    /// The operation's name in generated clients.
    pub name: &'static str,
    pub summary: &'static str,
    pub credential: Credential,
    pub query: Option<Shape>,
    /// Names and meanings.
    pub headers: Vec<(&'static str, &'static str)>,
    pub body: Option<Shape>,
    pub success: (StatusCode, Content),
    /// Those that do not follow from the rest of the description.
    pub failures: &'static [StatusCode],
}

impl Route {
    pub fn get<T: 'static>(path: &'static str, handler: impl Handler<T, Arc<App>>) -> Self {
        Self::new(Method::GET, path, routing::get(handler))
    }

    pub fn post<T: 'static>(path: &'static str, handler: impl Handler<T, Arc<App>>) -> Self {
        Self::new(Method::POST, path, routing::post(handler))
    }

    pub fn delete<T: 'static>(path: &'static str, handler: impl Handler<T, Arc<App>>) -> Self {
        Self::new(Method::DELETE, path, routing::delete(handler))
    }

    /// A route wants the token unless it says otherwise.
    fn new(method: Method, path: &'static str, handler: MethodRouter<Arc<App>>) -> Self {
        Self {
            method,
            path,
            handler,
            name: "",
            summary: "",
            credential: Credential::Token,
            query: None,
            headers: Vec::new(),
            body: None,
            success: (StatusCode::NO_CONTENT, Content::Empty),
            failures: &[],
        }
    }

    pub fn named(self, name: &'static str, summary: &'static str) -> Self {
        Self { name, summary, ..self }
    }

    pub fn wants(self, credential: Credential) -> Self {
        Self { credential, ..self }
    }

    pub fn query<T: JsonSchema>(self) -> Self {
        Self { query: Some(T::json_schema), ..self }
    }

    pub fn header(mut self, name: &'static str, meaning: &'static str) -> Self {
        self.headers.push((name, meaning));
        self
    }

    pub fn body<T: JsonSchema>(self) -> Self {
        Self { body: Some(SchemaGenerator::subschema_for::<T>), ..self }
    }

    pub fn gives(self, status: StatusCode, content: Content) -> Self {
        Self { success: (status, content), ..self }
    }

    pub fn gives_json<T: JsonSchema>(self) -> Self {
        self.gives(StatusCode::OK, Content::json::<T>())
    }

    pub fn may_fail(self, failures: &'static [StatusCode]) -> Self {
        Self { failures, ..self }
    }
}
