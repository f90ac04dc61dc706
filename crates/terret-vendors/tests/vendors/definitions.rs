//! The built-in definitions, and the checks on a user's own.

use std::{collections::BTreeMap, fs, path::Path};

use serde_json::json;
use terret_protocol::document;
use terret_vendors::{Catalog, Definition};

use crate::support::{catalog, launch};

fn built_ins() -> Vec<(String, Definition)> {
    let catalog = catalog("").unwrap();
    catalog.names().into_iter().map(|name| (name.to_owned(), (*catalog.get(name).unwrap()).clone())).collect()
}

#[test]
fn every_built_in_file_is_in_the_catalogue() {
    let files = fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("builtin")).unwrap();
    let read = |path: &Path| {
        let name = path.file_stem().unwrap().to_str().unwrap().to_owned();
        (name, document::from_toml(&fs::read_to_string(path).unwrap()).unwrap())
    };
    let on_disk: BTreeMap<String, Definition> = files.map(|file| read(&file.unwrap().path())).collect();
    assert_eq!(on_disk, built_ins().into_iter().collect());
}

#[test]
fn every_built_in_passes_the_checks_on_a_users_entry() {
    for (name, definition) in built_ins() {
        let catalog = Catalog::new(&BTreeMap::from([(name.clone(), definition.clone())]), BTreeMap::new());
        assert_eq!(*catalog.unwrap().get(&name).unwrap(), definition);
        assert_eq!(definition.warnings(), [""; 0], "{name}");
    }
}

#[test]
fn every_built_in_survives_toml_and_json() {
    for (_, definition) in built_ins() {
        assert_eq!(document::from_toml(&toml::to_string(&definition).unwrap()).as_ref(), Ok(&definition));
        assert_eq!(document::from_json(&serde_json::to_string(&definition).unwrap()), Ok(definition));
    }
}

#[test]
fn no_built_in_puts_the_prompt_or_the_instructions_in_argv() {
    for (name, _) in built_ins() {
        let launch = launch("", &name, json!({"prompt": "private task", "system": "private rules"})).unwrap();
        assert!(launch.argv.iter().all(|word| !word.is_empty() && !word.contains("private ")), "{:?}", launch.argv);
    }
}

#[test]
fn an_entry_overrides_a_built_in_field_by_field() {
    let config =
        "vendors.claude = { program = '/opt/claude', env = { EXTRA = '1' } }\nvendors.alias.extends = 'claude'";
    let (plain, catalog) = (catalog("").unwrap().get("claude").unwrap(), catalog(config).unwrap());
    let changed = catalog.get("claude").unwrap();
    assert_eq!((&changed.argv, changed.env.len()), (&plain.argv, plain.env.len() + 1));
    assert_eq!(launch(config, "claude", json!({})).unwrap().argv[0], "/opt/claude");
    assert_eq!(launch(config, "alias", json!({})).unwrap().argv[0], "/opt/claude");
}

#[test]
fn a_faulty_entry_is_refused_with_its_field_and_the_way_out() {
    let cases = [
        ("agrv = []", "agrv", "did you mean `argv`?"),
        ("stdin = '{promt}'", "stdin", "did you mean `prompt`?"),
        ("extends = 'clade'", "extends", "did you mean `claude`?"),
        ("dialect = 'maped'", "dialect", "did you mean `mapped`?"),
        ("dialect = 'mapped'", "rules", "at least one rule"),
        ("resume_args = ['--continue']", "resume_args", "{session}"),
        ("timeout = 0", "timeout", "at least 1"),
        ("capabilities = ['access']", "capabilities", "no access levels"),
        ("output.result_ptr = 'answer'", "output.result_ptr", "begins with `/`"),
        ("rules = [{ emit = 'text' }]", "rules[0].with", "needs the field `text`"),
        ("rules = [{ emit = 'text', with.txt = '/t' }]", "rules[0].with", "did you mean `text`?"),
        ("rules = [{ emit = 'ignore', when.type = 'x' }]", "rules[0].when", "begins with `/`"),
        ("rules = [{ emit = 'ignore', unless.type = 'x' }]", "rules[0].unless", "begins with `/`"),
        ("rules = [{ emit = 'tool_finished', with = { id = '/i', kind = 'shel' } }]", "rules[0].with.kind", "`shell`"),
    ];
    for (line, field, words) in cases {
        let refusal = catalog(&format!("[vendors.tool]\nargv = ['tool']\n{line}")).err().expect(line);
        assert_eq!(refusal.field, format!("vendors.tool.{field}"));
        assert!(refusal.to_string().contains(words), "{refusal}");
    }
}
