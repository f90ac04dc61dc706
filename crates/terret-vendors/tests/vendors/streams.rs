//! Properties of every dialect, over all the recordings.

use std::sync::LazyLock;

use proptest::{collection::vec, prelude::*, sample::Index};
use serde_json::{Value, json};

use crate::{antigravity::all_streams, by_hand, replay::Recording, scenarios::all_recordings, support::seeded};

static ALL: LazyLock<Vec<Recording>> = LazyLock::new(|| [all_recordings(), all_streams(), by_hand::all()].concat());

/// What a field may become. `None` removes it.
fn strange_values() -> Vec<Option<Value>> {
    let values = json!([null, true, "", "é", [], [null], {}, {"": {}}, -1, 0.5, u64::MAX, i64::MIN, 1e308, -1e308]);
    values.as_array().unwrap().iter().cloned().map(Some).chain([None]).collect()
}

/// Follows `path` down as far as the value goes, and changes what is there.
fn mutate(value: &mut Value, path: &[Index], new: &Option<Value>) {
    let [step, rest @ ..] = path else { return *value = new.clone().unwrap_or_default() };
    match value {
        Value::Object(object) if !object.is_empty() => {
            let key = object.keys().nth(step.index(object.len())).unwrap().clone();
            if new.is_none() && (rest.is_empty() || !object[&key].is_object()) {
                object.shift_remove(&key);
            } else {
                mutate(&mut object[&key], rest, new);
            }
        }
        Value::Array(items) if !items.is_empty() => mutate(step.get_mut(items), rest, new),
        _ => mutate(value, &[], new),
    }
}

fn replace_numbers(value: &mut Value, new: &Value) {
    match value {
        Value::Number(_) => value.clone_from(new),
        Value::Array(items) => items.iter_mut().for_each(|item| replace_numbers(item, new)),
        Value::Object(object) => {
            // These identify things, and with others it would be another conversation.
            let counts =
                object.iter_mut().filter(|(key, _)| !["id", "step_index", "protocolVersion"].contains(&key.as_str()));
            counts.for_each(|(_, field)| replace_numbers(field, new));
        }
        _ => {}
    }
}

fn is_from_cli(channel: &str) -> bool {
    matches!(channel, "out" | "feed" | "file")
}

fn change_line(text: &mut String, change: impl FnOnce(&mut Value)) {
    let mut frame = serde_json::from_str(text).unwrap();
    change(&mut frame);
    *text = frame.to_string();
}

#[test]
fn p3_one_byte_at_a_time_gives_the_same_outcome() {
    for recording in ALL.iter() {
        assert_eq!(recording.play_in_reads(&[1]), recording.play(), "{recording}");
    }
}

#[test]
fn m1_huge_and_negative_numbers_leave_the_text_unharmed() {
    for recording in ALL.iter() {
        let wanted = recording.play().facts.text;
        for number in [json!(u64::MAX), json!(i64::MIN), json!(1e308)] {
            let mut edited = recording.clone();
            for (_, text) in edited.lines.iter_mut().filter(|(channel, _)| is_from_cli(channel)) {
                change_line(text, |frame| replace_numbers(frame, &number));
            }
            assert_eq!(edited.play().facts.text, wanted, "{recording} with {number}");
        }
    }
}

proptest! {
    #![proptest_config(seeded(256))]

    #[test]
    fn p3_how_bytes_are_cut_into_reads_changes_nothing(which: Index, sizes in vec(1..700_usize, 1..8)) {
        let recording = which.get(&ALL);
        prop_assert_eq!(recording.play_in_reads(&sizes), recording.play(), "{}", recording);
    }
}

proptest! {
    #![proptest_config(seeded(1000))]

    #[test]
    fn m1_no_dialect_panics_or_loses_its_place_on_mutated_frames(
        which: Index,
        changes in vec((any::<Index>(), vec(any::<Index>(), 1..6), any::<Index>()), 1..24),
    ) {
        let (mut recording, values) = (which.get(&ALL).clone(), strange_values());
        let mut lines: Vec<_> = recording.lines.iter_mut().filter(|(channel, _)| is_from_cli(channel)).collect();
        prop_assume!(!lines.is_empty());
        for (line, path, value) in changes {
            change_line(&mut line.get_mut(&mut lines).1, |frame| mutate(frame, &path, value.get(&values)));
        }
        let last = json!({"type": "last", "event": "last", "method": "last"});
        recording.lines.insert(recording.lines.len() - 1, ("out".into(), last.to_string()));
        let outcome = recording.play();
        prop_assert_eq!(outcome.raw.last(), Some(&last), "{}", recording);
    }
}
