//! Whether a CLI's own structured output takes a schema. One that it would reject goes into the prompt instead.

use std::collections::BTreeSet;

use serde_json::Value;

const EVERYWHERE: [&str; 13] = [
    "type",
    "properties",
    "required",
    "additionalProperties",
    "items",
    "enum",
    "const",
    "anyOf",
    "$ref",
    "$defs",
    "title",
    "description",
    "pattern",
];
const CLAUDE_TOO: [&str; 9] =
    ["minimum", "maximum", "minLength", "maxLength", "minItems", "maxItems", "uniqueItems", "default", "examples"];

/// Claude Code makes the schema a tool's input, and fails at a keyword or a draft that it does not know.
pub(super) fn for_claude(schema: &Value) -> Option<Value> {
    native(schema, &|part| keys(part).all(|key| EVERYWHERE.contains(&key) || CLAUDE_TOO.contains(&key)))
}

/// Codex sends a schema as strict, and the API refuses one with optional properties or open objects.
pub(super) fn for_codex(schema: &Value) -> Option<Value> {
    native(schema, &|part| {
        let required: BTreeSet<&str> = listed(part, "required").filter_map(Value::as_str).collect();
        let is_object = part["type"] == "object" || listed(part, "type").any(|kind| kind == "object");
        let is_closed =
            part["additionalProperties"] == false && keys(&part["properties"]).all(|name| required.contains(name));
        let is_typed = keys(part).any(|key| ["type", "anyOf", "$ref"].contains(&key));
        keys(part).all(|key| EVERYWHERE.contains(&key)) && is_typed && (!is_object || is_closed)
    })
}

fn native(schema: &Value, suits: &dyn Fn(&Value) -> bool) -> Option<Value> {
    let mut bare = schema.clone();
    bare.as_object_mut()?.shift_remove("$schema");
    (bare["type"] == "object" && holds_throughout(&bare, suits)).then_some(bare)
}

fn holds_throughout(schema: &Value, suits: &dyn Fn(&Value) -> bool) -> bool {
    let members =
        ["properties", "$defs"].into_iter().filter_map(|key| schema[key].as_object()).flat_map(|named| named.values());
    let single = ["items", "additionalProperties"]
        .into_iter()
        .filter_map(|key| schema.get(key))
        .filter(|child| !child.is_boolean());
    schema.is_object()
        && suits(schema)
        && members.chain(single).chain(listed(schema, "anyOf")).all(|child| holds_throughout(child, suits))
}

fn keys(value: &Value) -> impl Iterator<Item = &str> {
    value.as_object().into_iter().flat_map(|object| object.keys().map(String::as_str))
}

fn listed<'a>(schema: &'a Value, key: &str) -> impl Iterator<Item = &'a Value> {
    schema[key].as_array().into_iter().flatten()
}
