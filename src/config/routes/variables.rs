//! Checks that each `{name}` in a template stands for something.

use regex_lite::Regex;

use crate::config::matching::RegexText;
use crate::config::pattern::Pattern;
use crate::config::syntax::Field;
use crate::config::template::{REQUEST_VARIABLES, Template};

pub(super) fn check_route(route: &Field, pattern: &Pattern) {
    let items_of = |key| route.child(key).map(|list| list.items()).unwrap_or_default();
    let parts = route.entries_of("parts").into_iter().map(|(_, part)| part);
    let mut templates: Vec<Field> =
        items_of("fallback").into_iter().chain(parts).filter_map(|section| section.child("path")).collect();
    for section in ["redirect", "rewrite"].into_iter().filter_map(|key| route.child(key)) {
        templates.extend(if section.is_map() { section.child("to") } else { Some(section) });
    }
    for rule in items_of("rewrite_location") {
        templates.extend(["from", "to"].into_iter().filter_map(|key| rule.child(key)));
    }
    templates.extend(header_templates(route, "request_headers"));
    templates.extend(header_templates(route, "response_headers"));
    templates.extend(header_templates(route, "success_headers"));
    if templates.is_empty() {
        return;
    }

    let mut names: Vec<String> = pattern.params().map(|(_, name)| name.to_owned()).collect();
    let regex =
        route.child("match").and_then(|conditions| conditions.child("regex")?.items().first()?.read::<RegexText>());
    for (number, name) in regex.iter().flat_map(Regex::capture_names).enumerate().skip(1) {
        names.push(number.to_string());
        names.extend(name.map(str::to_owned));
    }
    for template in &templates {
        check(template, &names, "the route's path has no");
    }
}

/// An upstream serves many routes, so it cannot use their parameters.
pub(in crate::config) fn check_upstream(upstream: &Field) {
    for template in header_templates(upstream, "request_headers") {
        check(&template, &[], "an upstream has no");
    }
}

fn header_templates(section: &Field, key: &str) -> Vec<Field> {
    let Some(edits) = section.child(key) else { return Vec::new() };
    let values =
        ["set", "add"].into_iter().flat_map(|key| edits.entries_of(key)).flat_map(|(_, values)| values.items());
    values.filter_map(|value| value.child("template")).collect()
}

fn check(field: &Field, own_names: &[String], complaint: &str) {
    // A template that cannot be read has been reported by its own key.
    let Some(template) = field.text().and_then(|text| Template::parse(&text).ok()) else { return };
    let known: Vec<&str> = own_names.iter().map(String::as_str).chain(REQUEST_VARIABLES).collect();
    for name in template.variables().filter(|name| !known.contains(name)) {
        field.report(format_args!("{complaint} {{{name}}}; you can use {{{}}}", known.join("}, {")));
    }
}
