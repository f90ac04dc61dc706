//! Writes the OpenAPI 3.1 document for a table of routes.

use std::collections::BTreeSet;

use axum::http::StatusCode;
use schemars::{Schema, SchemaGenerator, generate::SchemaSettings, transform::RecursiveTransform};
use serde_json::{Map, Value, json};

use crate::{
    guard::Credential,
    problem::Problem,
    route::{Content, Route, Shape},
};

/// Each failure's name among the document's responses, and its meaning.
const FAILURES: [(u16, &str, &str); 12] = [
    (400, "Refused", "The request is malformed, or cannot be carried out. Nothing was started"),
    (401, "Unauthorized", "The token or ticket is missing or wrong"),
    (403, "Foreign", "`Host` or `Origin` is not the server's own"),
    (404, "NotFound", "Nothing has that id"),
    (408, "TooSlow", "The body did not arrive in time"),
    (409, "Conflict", "It is not in a state to do that, or the key was used for another request"),
    (413, "TooLarge", "The body is past the limit"),
    (415, "NotJson", "`Content-Type` is not application/json"),
    (422, "WrongField", "A field is wrong, unknown or missing"),
    (429, "Busy", "Too much is waiting already"),
    (500, "Failed", "The store or the system failed"),
    (503, "Full", "Too many connections are open"),
];

/// A field with a default is optional in what the server takes, and still always there in what it gives.
struct Schemas {
    taken: SchemaGenerator,
    given: SchemaGenerator,
}

pub fn document(routes: &[Route]) -> Value {
    let settings = SchemaSettings::draft2020_12().with(|it| it.definitions_path = "/components/schemas".into());
    let settings = settings.with_transform(RecursiveTransform(spell_out_extension));
    let mut schemas =
        Schemas { taken: settings.clone().into_generator(), given: settings.for_serialize().into_generator() };
    let mut paths = json!({});
    for route in routes {
        paths[route.path][route.method.as_str().to_lowercase()] = operation(route, &mut schemas);
    }
    let problem = json!({ "application/json": { "schema": schemas.given.subschema_for::<Problem>() } });
    let failures =
        FAILURES.map(|(_, name, meaning)| (name.to_owned(), json!({ "description": meaning, "content": problem })));
    // For a type on both sides, the looser schema is true of both.
    let mut definitions = schemas.given.take_definitions(true);
    definitions.extend(schemas.taken.take_definitions(true));
    definitions.sort_keys();
    json!({
        "openapi": "3.1.0",
        "info": { "title": "Terret", "version": env!("CARGO_PKG_VERSION"), "description": env!("CARGO_PKG_DESCRIPTION") },
        "paths": paths,
        "components": {
            "schemas": definitions,
            "responses": Map::from_iter(failures),
            "securitySchemes": {
                "token": { "type": "http", "scheme": "bearer" },
                "ticket": { "type": "apiKey", "in": "query", "name": "ticket" },
            },
        },
    })
}

fn operation(route: &Route, schemas: &mut Schemas) -> Value {
    let security = match route.credential {
        Credential::Nothing => json!([]),
        Credential::Token => json!([{ "token": [] }]),
        Credential::TokenOrTicket => json!([{ "token": [] }, { "ticket": [] }]),
    };
    let mut operation = json!({ "operationId": route.name, "summary": route.summary, "security": security });
    let parameters = parameters(route, &mut schemas.taken);
    if !parameters.is_empty() {
        operation["parameters"] = parameters.into();
    }
    if let Some(shape) = route.body {
        let content = json!({ "application/json": { "schema": shape(&mut schemas.taken) } });
        operation["requestBody"] = json!({ "required": true, "content": content });
    }
    let (status, content) = &route.success;
    operation["responses"][status.as_str()] = success(*status, content, schemas);
    let failures = failures(route);
    for (status, name, _) in FAILURES.iter().filter(|(status, ..)| failures.contains(status)) {
        operation["responses"][status.to_string()] = json!({ "$ref": format!("#/components/responses/{name}") });
    }
    operation
}

fn parameters(route: &Route, generator: &mut SchemaGenerator) -> Vec<Value> {
    let in_path = route.path.split('/').filter_map(|segment| segment.strip_circumfix('{', '}'));
    let in_path = in_path.map(
        |name| json!({ "name": name, "in": "path", "required": true, "schema": { "type": "string", "minLength": 1 } }),
    );
    let in_headers = route.headers.iter().map(
        |(name, meaning)| json!({ "name": name, "in": "header", "description": meaning, "schema": { "type": "string" } }),
    );
    let in_query = route.query.map(|shape| query_parameters(shape, generator)).unwrap_or_default();
    in_path.chain(in_query).chain(in_headers).collect()
}

fn query_parameters(shape: Shape, generator: &mut SchemaGenerator) -> Vec<Value> {
    let Some(Value::Object(fields)) = shape(generator).remove("properties") else { return Vec::new() };
    let parameter = |(name, mut schema): (String, Value)| {
        let meaning = schema.as_object_mut().and_then(|schema| schema.shift_remove("description"));
        json!({ "name": name, "in": "query", "description": meaning.unwrap_or(json!("")), "schema": schema })
    };
    fields.into_iter().map(parameter).collect()
}

fn success(status: StatusCode, content: &Content, schemas: &mut Schemas) -> Value {
    let mut response = json!({ "description": status.canonical_reason() });
    let (media_type, schema) = match content {
        Content::Empty => return response,
        Content::Json(shape) => ("application/json", json!(shape(&mut schemas.given))),
        Content::Accepted(shape) => ("application/json", json!(shape(&mut schemas.taken))),
        Content::Text(media_type) => (*media_type, json!({ "type": "string" })),
        Content::Events(shape) => {
            let data = shape(&mut schemas.given);
            let data = json!({ "type": "string", "contentMediaType": "application/json", "contentSchema": data });
            let fields = json!({ "event": { "type": "string" }, "data": data, "id": { "type": "string" } });
            ("text/event-stream", json!({ "description": "Each event.", "type": "object", "properties": fields }))
        }
    };
    response["content"][media_type] = json!({ "schema": schema });
    response
}

fn failures(route: &Route) -> BTreeSet<u16> {
    let implied: [(bool, &[u16]); 5] = [
        (true, &[403, 503]),
        (route.credential != Credential::Nothing, &[401, 500]),
        (route.path.contains('{'), &[400, 404]),
        (route.query.is_some() || !route.headers.is_empty(), &[400]),
        (route.body.is_some(), &[400, 408, 413, 415, 422]),
    ];
    let implied = implied.into_iter().filter(|(applies, _)| *applies).flat_map(|(_, statuses)| statuses).copied();
    implied.chain(route.failures.iter().map(StatusCode::as_u16)).collect()
}

/// Generators of clients drop the properties that stand beside a `$ref`.
fn spell_out_extension(schema: &mut Schema) {
    if schema.get("properties").is_some()
        && let Some(base) = schema.remove("$ref")
    {
        schema.insert("allOf".into(), json!([{ "$ref": base }]));
    }
}
