//! Terret's own keys in a JSON file. The syntax tree keeps every other byte, comments too.

use std::{collections::BTreeSet, path::Path};

use jsonc_parser::{
    ParseOptions,
    cst::{CstInputValue, CstNode, CstObject, CstObjectProp, CstRootNode},
};
use serde_json::{Value, json};
use terret_protocol::Refusal;
use terret_vendors::project::Entry;

use super::owned::{Claims, OwnedEntry};

/// Removes what was written before and is no longer `wanted`, writes the rest, and notes what Terret now owns.
pub(super) fn update(
    text: &str,
    file: &Path,
    wanted: &[&Entry],
    Claims { before, neighbours, now }: &mut Claims,
) -> Result<String, Refusal> {
    let [own, shared] = [&*before, &*neighbours].map(|owned| owned.entries.iter().filter(|entry| entry.file == file));
    if wanted.is_empty() && own.clone().next().is_none() {
        return Ok(text.to_owned());
    }
    let root =
        CstRootNode::parse(text, &ParseOptions::default()).map_err(|error| Refusal::new("", error.to_string()))?;
    let earlier_finds = before.found_empty.union(&neighbours.found_empty).filter(|(place, _)| place == file);
    let mut users: BTreeSet<&[String]> = earlier_finds.map(|(_, keys)| &keys[..]).collect();
    let (old, old_comments) = (root.to_serde_value(), comments(root.children()));
    users.extend(old.iter().flat_map(|old| wanted.iter().filter_map(|entry| empty_part(old, entry))));

    let top = root.object_value_or_create().ok_or_else(|| Refusal::new("", "it is not a JSON object"))?;
    let places: Vec<OwnedEntry> = wanted.iter().map(|entry| OwnedEntry::of(entry)).collect();
    for (entry, place) in wanted.iter().zip(&places) {
        let earlier = Vec::from_iter(own.clone().chain(shared.clone()).filter(|earlier| earlier.has_place_of(place)));
        if set(&top, entry, &earlier)? || !earlier.is_empty() {
            now.entries.push(place.clone());
            let around = users.iter().filter(|keys| place.keys.starts_with(keys));
            now.found_empty.extend(around.map(|keys| (file.to_owned(), keys.to_vec())));
        }
    }
    let stale = own.filter(|earlier| !places.iter().any(|place| earlier.has_place_of(place)));
    stale.filter(|entry| !neighbours.entries.contains(entry)).for_each(|entry| remove(&top, entry, 0, &users));
    if comments(root.children()) < old_comments {
        let refusal = Refusal::new("", "it has a comment in or beside an entry of Terret's that must change");
        return Err(refusal.hint("move the comment away from it"));
    }
    let is_spent = top.properties().is_empty() && old_comments == 0 && !users.contains(&[][..]);
    Ok(if is_spent { String::new() } else { root.to_string() })
}

/// The keys of the empty object or list that the entry would go into.
fn empty_part<'a>(mut value: &Value, entry: &'a Entry) -> Option<&'a [String]> {
    for depth in 0..entry.keys.len() + usize::from(entry.in_list) {
        if *value == json!({}) || *value == json!([]) {
            return Some(&entry.keys[..depth]);
        }
        value = value.get(entry.keys.get(depth)?)?;
    }
    None
}

fn comments(nodes: Vec<CstNode>) -> usize {
    nodes.iter().map(|node| usize::from(node.is_comment()) + comments(node.children())).sum()
}

/// Returns whether it wrote anything.
fn set(top: &CstObject, entry: &Entry, earlier: &[&OwnedEntry]) -> Result<bool, Refusal> {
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
        Some(property) if earlier.iter().any(|earlier| earlier.is(value_of(&property))) => {
            property.set_value(input(&entry.value))
        }
        Some(_) => return Err(super::not_ours(entry.keys.join("."))),
    }
    Ok(true)
}

/// A value that someone has changed since is theirs, and stays. A container that this empties goes, if Terret made it.
fn remove(object: &CstObject, entry: &OwnedEntry, depth: usize, users: &BTreeSet<&[String]>) {
    let Some(property) = entry.keys.get(depth).and_then(|key| object.get(key)) else { return };
    let may_go = || !users.contains(&entry.keys[..=depth]) && comments(property.children()) == 0;
    let is_spent = match (property.object_value(), property.array_value()) {
        (Some(child), _) if depth + 1 < entry.keys.len() => {
            remove(&child, entry, depth + 1, users);
            child.properties().is_empty() && may_go()
        }
        (_, Some(list)) if entry.in_list => {
            list.elements().into_iter().filter(|item| entry.is(item.to_serde_value())).for_each(CstNode::remove);
            list.elements().is_empty() && may_go()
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
