//! Any text can be escaped into a template that gives it back, and none makes the parser panic.
#![no_main]

use terret_vendors::Template;

libfuzzer_sys::fuzz_target!(|text: &str| {
    if let Ok(template) = Template::parse(text) {
        Template::render_argv(&[template], |_| Some("{prompt}"), |_| &[]);
    }
    assert_eq!(Template::parse(&Template::escape(text)).unwrap().render(|_| None).as_deref(), Some(text));
});
