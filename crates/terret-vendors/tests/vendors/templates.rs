//! Placeholders, and the command lines that they make.

use proptest::{collection::vec, option, prelude::*, sample::select};
use serde_json::{Value, json};
use terret_vendors::{Placeholder, Template};

use crate::support::{launch, seeded};

/// Text that is rich in braces and in the names of placeholders.
const TRICKY: &str = r#"(\{|\}|\{\{|\}\}|\{model\}|\{prompt\}|\{args\}|\{nope\}|model|[a-zA-Z_ "$é]){0,12}"#;

fn argv(template: &[&str], fields: Value) -> Vec<String> {
    let config = format!("[vendors.tool]\nargv = {}\nstdin = '{{prompt}}'", json!(template));
    launch(&config, "tool", fields).unwrap().argv
}

proptest! {
    #![proptest_config(seeded(512))]

    #[test]
    fn escaped_text_renders_as_itself(text in TRICKY) {
        prop_assert_eq!(Template::parse(&Template::escape(&text)).unwrap().render(|_| None), Some(text));
    }

    #[test]
    fn a_value_is_never_scanned(around in TRICKY, prompt in TRICKY, model in TRICKY) {
        let source = format!("{0} {{prompt}}{{model}} {0}", Template::escape(&around));
        let value = |placeholder| Some(if placeholder == Placeholder::Prompt { &*prompt } else { &*model });
        let rendered = Template::parse(&source).unwrap().render(value);
        prop_assert_eq!(rendered, Some(format!("{around} {prompt}{model} {around}")));
    }

    #[test]
    fn a_template_prints_as_its_source_or_is_refused_by_name(source in TRICKY) {
        match Template::parse(&source) {
            Ok(template) => prop_assert_eq!(template.to_string(), source),
            Err(refusal) => prop_assert!(source.contains(refusal.message.split('`').nth(1).unwrap())),
        }
    }

    #[test]
    fn an_option_without_a_value_goes_whole_and_takes_nothing_else(
        groups in vec(select(vec![
            "--verbose", "run", "-", "--model {model}", "--model={model}", "-c effort={effort}", "-p {model}:{prompt}",
        ]), 0..6),
        model in option::of("[a-z]{1,4}"),
        effort in option::of("[a-z]{1,4}"),
    ) {
        let last = ["--model {model}", "--effort {effort}"];
        let groups: Vec<&str> = ["tool"].into_iter().chain(groups).chain(last).collect();
        let template: Vec<&str> = groups.iter().flat_map(|group| group.split(' ')).collect();
        let lacks = |group: &str, word: &str, value: &Option<String>| group.contains(word) && value.is_none();
        let stays = |group: &&str| {
            group.contains("{prompt}") || !(lacks(group, "{model}", &model) || lacks(group, "{effort}", &effort))
        };
        let fill = |word: &str| {
            let word = word.replace("{model}", model.as_deref().unwrap_or_default()).replace("{prompt}", "Go.");
            word.replace("{effort}", effort.as_deref().unwrap_or_default())
        };
        let wanted: Vec<String> = groups.into_iter().filter(stays).flat_map(|group| group.split(' ')).map(fill).collect();
        let rendered = argv(&template, json!({"model": model, "effort": effort}));
        prop_assert!(!rendered.contains(&String::new()));
        prop_assert_eq!(rendered, wanted);
    }
}

#[test]
fn command_lines() {
    let cases: [(&[&str], Value, &[&str]); 7] = [
        (&["tool", "{prompt}"], json!({"prompt": "--help"}), &["tool", " --help"]),
        (&["tool", "--", "{prompt}"], json!({"prompt": "--help"}), &["tool", "--", "--help"]),
        (&["tool", "--", "{model}", "-", "{effort}"], json!({}), &["tool", "--", "-"]),
        (&["tool", "-5", "{model}"], json!({}), &["tool", "-5"]),
        (&["tool", "{args}", "-"], json!({"vendor_args": ["-x", "{model}"]}), &["tool", "-x", "{model}", "-"]),
        (&["tool", "-"], json!({"vendor_args": ["-x"]}), &["tool", "-", "-x"]),
        (&["tool", r#"{"a":{"id":"{task_id}"}}"#], json!({"task_id": "7"}), &["tool", r#"{"a":{"id":"7"}}"#]),
    ];
    for (template, fields, wanted) in cases {
        assert_eq!(argv(template, fields), wanted, "{template:?}");
    }
}

#[test]
fn a_slip_in_a_placeholder_is_refused() {
    assert_eq!(Template::parse("{modle}").unwrap_err().hint.as_deref(), Some("did you mean `model`?"));
    assert!(Template::parse("--extra={args}").unwrap_err().message.contains("whole argument"));
}
