//! `tidegate schema` and the manual's reference say what the config's reader does.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::project::{configs_in_docs, files_under, read};
use crate::support::*;

/// Like no real key, so that the error lists all that are known in its place.
const STRANGER: &str = "qqqqqqqq";

fn schema() -> Value {
    serde_json::from_slice(&Folder::new().tidegate(&["schema"]).stdout).unwrap()
}

/// `place` gives a whole config with a value in this schema's place. Returns the number of sections compared.
fn compare(schema: &Value, place: &dyn Fn(Value) -> Value) -> usize {
    if schema["additionalProperties"].is_object() {
        return compare(&schema["additionalProperties"], &|value| place(json!({"a": value})));
    }
    let Some(properties) = schema["properties"].as_object() else { return 0 };
    let mut config = place(json!({STRANGER: 1}));
    // Without it, the keys of a queue are not looked at.
    config["state_dir"] = "state".into();
    let errors = output_of(&mut Folder::new().write("tidegate.yaml", config.to_string()).command(BINARY, &["check"]));
    let listed = errors.split_once(&format!("{STRANGER}: unknown key; expected one of "));
    let listed = listed.unwrap_or_else(|| panic!("{config} has no such section: {errors}")).1;
    let known: BTreeSet<String> = listed.lines().next().unwrap().split(", ").map(str::to_owned).collect();
    let described: BTreeSet<String> = properties.keys().cloned().collect();
    assert_eq!(described, known, "the schema (left) and the reader differ at {}", place(json!("HERE")));
    let within = properties.iter().map(|(key, schema)| compare(schema, &|value| place(json!({key: value}))));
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

#[test]
fn the_reference_is_up_to_date() {
    const MARKER: &str = "<!-- The rest of this page is generated from the types in src/config. -->\n\n";
    let page = read("docs/reference.md");
    let expected = [page.split_once(MARKER).unwrap().0, MARKER, &tidegate::config::reference::markdown()].concat();
    if std::env::var_os("UPDATE_REFERENCE").is_some() {
        return std::fs::write(format!("{ROOT}/docs/reference.md"), expected).unwrap();
    }
    assert!(page == expected, "docs/reference.md is out of date; run `UPDATE_REFERENCE=1 cargo test the_reference`");
    let undocumented: Vec<&str> = page.lines().filter(|line| line.ends_with("|  |")).collect();
    assert!(undocumented.is_empty(), "these keys need a doc comment: {undocumented:?}");
}

#[test]
fn the_reference_lists_the_fields_of_the_real_access_log() {
    fn field_names(line: &Value) -> Vec<String> {
        let names = |object: &Value| object.as_object().unwrap().keys().cloned().collect::<Vec<_>>();
        let of_limit = names(&line["limits"]["per-client"]).into_iter().map(|name| format!("limits.NAME.{name}"));
        names(line).into_iter().chain(of_limit).collect()
    }
    // This upstream never answers, so the line also has an `error`.
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let gateway = start(&format!(
        "access_log: access.log
rate_limits: {{per-client: {{rate: 9/s, key: ip}}}}
routes: {{users: {{upstream: 'http://{}', timeout: 50ms, rate_limits: per-client}}}}",
        silent.local_addr().unwrap()
    ));
    assert_eq!(gateway.statuses(1, "/", &[]), [504]);
    let real = field_names(&crate::access_log::lines(&gateway, 1)[0]);

    let page = read("docs/reference.md");
    let section = page.split("\n## ").find(|section| section.starts_with("The access log")).unwrap();
    let sample = section.lines().find(|line| line.starts_with('{')).unwrap();
    assert_eq!(field_names(&serde_json::from_str(sample).unwrap()), real);
    let mut listed = Vec::new();
    for (name, meaning) in section.lines().filter_map(|line| line.strip_prefix("| `")?.split_once('`')) {
        if real.iter().any(|field| field == name) || !meaning.contains("Absent") {
            listed.push(name);
        }
    }
    assert_eq!(listed, real);
}
