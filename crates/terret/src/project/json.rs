//! Terret's own keys in a JSON file. The syntax tree keeps every other byte, comments too.

use jsonc_parser::{
    ParseOptions,
    cst::{CstInputValue, CstNode, CstObject, CstObjectProp, CstRootNode},
};
use serde_json::Value;
use terret_protocol::Refusal;
use terret_vendors::project::Entry;

use super::owned::OwnedEntry;

/// Removes what was written `before` and is no longer `wanted`, writes the rest, and notes what Terret now owns.
pub(super) fn update(
    text: &str,
    before: &[OwnedEntry],
    wanted: &[Entry],
    owned: &mut Vec<OwnedEntry>,
) -> Result<String, Refusal> {
    if before.is_empty() && wanted.is_empty() {
        return Ok(text.to_owned());
    }
    let root =
        CstRootNode::parse(text, &ParseOptions::default()).map_err(|error| Refusal::new("", error.to_string()))?;
    let top = root.object_value_or_create().ok_or_else(|| Refusal::new("", "it is not a JSON object"))?;
    let places: Vec<OwnedEntry> = wanted.iter().map(OwnedEntry::of).collect();
    for (entry, place) in wanted.iter().zip(&places) {
        let earlier = before.iter().find(|earlier| earlier.has_place_of(place));
        if set(&top, entry, earlier)? || earlier.is_some() {
            owned.push(place.clone());
        }
    }
    for stale in before.iter().filter(|earlier| !places.iter().any(|place| earlier.has_place_of(place))) {
        remove(&top, &stale.keys, stale);
    }
    let new = root.to_string();
    let has_comment = new.contains('/');
    Ok(if top.properties().is_empty() && !has_comment { String::new() } else { new })
}

/// Returns whether it wrote anything.
fn set(top: &CstObject, entry: &Entry, earlier: Option<&OwnedEntry>) -> Result<bool, Refusal> {
    let wrong_type = || Refusal::new(entry.keys.join("."), "something of another type is in its place");
    let (key, parents) = entry.keys.split_last().ok_or_else(wrong_type)?;
    let object = parents
        .iter()
        .try_fold(top.clone(), |object, key| object.object_value_or_create(key))
        .ok_or_else(wrong_type)?;
    if entry.in_list {
        let list = object.array_value_or_create(key).ok_or_else(wrong_type)?;
        let is_new = !list.elements().iter().any(|item| holds(item, entry));
        return Ok(is_new.then(|| list.append(input(&entry.value))).is_some());
    }
    match object.get(key) {
        None => drop(object.append(key, input(&entry.value))),
        Some(property) if property.value().is_some_and(|value| holds(&value, entry)) => return Ok(false),
        Some(property) if earlier.is_some_and(|earlier| earlier.is(value_of(&property))) => {
            property.set_value(input(&entry.value))
        }
        Some(_) => return Err(super::not_ours(entry.keys.join("."))),
    }
    Ok(true)
}

/// A value that someone has changed since is theirs, and stays. A container that this empties goes.
fn remove(object: &CstObject, keys: &[String], entry: &OwnedEntry) {
    let Some((property, inner)) = keys.split_first().and_then(|(key, inner)| Some((object.get(key)?, inner))) else {
        return;
    };
    let is_spent = match (property.object_value(), property.array_value()) {
        (Some(child), _) if !inner.is_empty() => {
            remove(&child, inner, entry);
            child.properties().is_empty()
        }
        (_, Some(list)) if entry.in_list => {
            list.elements().into_iter().filter(|item| entry.is(item.to_serde_value())).for_each(CstNode::remove);
            list.elements().is_empty()
        }
        _ => entry.is(value_of(&property)),
    };
    if is_spent {
        property.remove();
    }
}

fn value_of(property: &CstObjectProp) -> Option<Value> {
    property.value()?.to_serde_value()
}

fn holds(node: &CstNode, entry: &Entry) -> bool {
    node.to_serde_value().as_ref() == Some(&entry.value)
}

fn input(value: &Value) -> CstInputValue {
    match value {
        Value::Null => CstInputValue::Null,
        Value::Bool(truth) => CstInputValue::Bool(*truth),
        Value::Number(number) => CstInputValue::Number(number.to_string()),
        Value::String(text) => CstInputValue::String(text.clone()),
        Value::Array(items) => CstInputValue::Array(items.iter().map(input).collect()),
        Value::Object(object) => {
            CstInputValue::Object(object.iter().map(|(key, value)| (key.clone(), input(value))).collect())
        }
    }
}
