//! `tidegate schema` says what the config's reader does.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::project::{configs_in_docs, files_under, read};
use crate::support::*;

/// Like no real key, so that the error lists all that are known in its place.
const STRANGER: &str = "qqqqqqqq";

fn schema() -> Value {
    serde_json::from_slice(&Folder::new().tidegate(&["schema"]).stdout).unwrap()
}

/// `place` gives a whole config with a value in this schema's place. A section whose keys depend on each other has
/// one of each kind as its `examples`. Gives the number of sections compared.
fn compare(schema: &Value, place: &dyn Fn(Value) -> Value) -> usize {
    if schema["additionalProperties"].is_object() {
        return compare(&schema["additionalProperties"], &|value| place(json!({"a": value})));
    }
    let Some(properties) = schema["properties"].as_object() else { return 0 };
    let kinds = schema["examples"].as_array().cloned().unwrap_or(vec![json!({})]);
    let with = |kind: &Value, key: &str, value| {
        let mut section = kind.clone();
        section[key] = value;
        place(section)
    };
    let mut known = BTreeSet::new();
    for config in kinds.iter().map(|kind| with(kind, STRANGER, json!(1))) {
        let errors =
            output_of(&mut Folder::new().write("tidegate.yaml", config.to_string()).command(BINARY, &["check"]));
        let listed = errors.split_once(&format!("{STRANGER}: unknown key; expected one of "));
        let listed = listed.unwrap_or_else(|| panic!("{config} has no such section: {errors}")).1;
        known.extend(listed.lines().next().unwrap().split(", ").map(str::to_owned));
    }
    let described: BTreeSet<String> = properties.keys().cloned().collect();
    assert_eq!(described, known, "src/config/schema.yaml (left) and the reader differ at {}", place(json!("HERE")));
    let within = properties.iter().map(|(key, schema)| {
        let kind = kinds.iter().find(|kind| kind.get(key).is_some()).unwrap_or(&kinds[0]);
        compare(schema, &|value| with(kind, key, value))
    });
    1 + within.sum::<usize>()
}

#[test]
fn the_schema_has_exactly_the_keys_that_the_reader_knows() {
    assert!(compare(&schema(), &|config| config) > 40);
}

#[test]
#[ignore = "needs Python: run scripts/test"]
fn the_schema_accepts_every_shipped_config_and_refuses_slips() {
    let files = ["config", "examples"].into_iter().flat_map(|folder| files_under(folder, "yaml")).map(read);
    let texts = files.filter(|text| ["\nroutes:", "\nkubernetes:"].iter().any(|key| text.contains(key)));
    let texts = texts.filter(|text| !text.contains("apiVersion:")).chain(configs_in_docs());
    let mut cases: Vec<(String, bool)> = texts.map(|text| (text, true)).collect();
    assert!(cases.len() > 15);
    let slips = ["routs: {}", "routes: {a: {fallback: [{stael: 1m}]}}", "workers: [1]", "drain_delay: {}", "flags: 3"];
    cases.extend(slips.map(|text| (text.to_owned(), false)));

    let as_json = |text: &str| {
        let mut config: serde_yaml::Value = serde_yaml::from_str(text).unwrap();
        config.apply_merge().unwrap();
        serde_json::to_value(config).unwrap()
    };
    let configs: Value = cases.iter().map(|(text, _)| as_json(text)).collect();
    let folder = Folder::new();
    folder.write("schema.json", schema().to_string()).write("configs.json", configs.to_string());
    let script = format!("{ROOT}/tests/gateway/support/schema_check.py");
    let verdicts = output_of(&mut folder.command(program("python"), &[&script, "schema.json", "configs.json"]));
    assert_eq!(verdicts.lines().count(), cases.len(), "{verdicts}");
    for (verdict, (text, is_valid)) in verdicts.lines().zip(cases) {
        assert_eq!(verdict == "[]", is_valid, "{verdict}\n{text}");
    }
}
