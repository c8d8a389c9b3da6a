//! Writes the tuned limits and breakers whole, as the file has them, so that they can be pasted over the old ones.

use serde_yaml::{Mapping, Value};

use super::search::Choice;
use super::thresholds::Thresholds;
use crate::config::limits::Limit;
use crate::config::{Config, Source};
use crate::http::routing::masking::may_be_credential;
use crate::policy::limiter::Rule;
use crate::tools::analysis::replay::Findings;
use crate::tools::analysis::report::{counted, length, number, share};

pub fn write(
    source: &Source,
    config: &Config,
    summary: &str,
    choices: &[Choice],
    thresholds: &[Thresholds],
    findings: &Findings,
) -> String {
    // The loaded config has environment variables expanded, which must not be printed.
    let files = source.as_written();
    let mut text = String::new();
    if !choices.is_empty() {
        text += &format!("# {summary}\nrate_limits:\n");
    }
    for (index, (name, limit)) in config.rate_limits.iter().enumerate() {
        let choices: Vec<&Choice> = choices.iter().filter(|choice| choice.limit == index).collect();
        let mut written = section(&files, "rate_limits", name);
        let mut comments: Vec<String> = choices.iter().map(|choice| comment(choice)).collect();
        comments.extend(written.get("auto_tune").map(|_| "Keep the rate within the bounds of `auto_tune`.".to_owned()));
        set_rules(&mut written, limit, &choices, &mut comments);
        text += &entry(name, &comments, written);
    }
    if !thresholds.is_empty() {
        text += "circuit_breakers:\n";
        for name in config.circuit_breakers.keys() {
            let mut written = section(&files, "circuit_breakers", name);
            let suggested = thresholds.iter().find(|suggested| suggested.breaker == *name);
            let comments = suggested.map(|suggested| set_thresholds(&mut written, suggested, findings));
            text += &entry(name, comments.as_slice(), written);
        }
    }
    text
}

fn section(files: &[serde_json::Value], key: &str, name: &str) -> Mapping {
    let written = files.iter().find_map(|file| serde_yaml::to_value(file[key].get(name)?).ok());
    written.and_then(|written| written.as_mapping().cloned()).unwrap_or_default()
}

fn as_text(value: &Value) -> String {
    serde_yaml::to_string(value).unwrap_or_default()
}

fn entry(name: &str, comments: &[String], section: Mapping) -> String {
    let body = as_text(&Value::Mapping([(name.into(), section.into())].into_iter().collect()));
    let lines = comments.iter().map(|comment| format!("# {comment}")).chain(body.lines().map(str::to_owned));
    lines.map(|line| format!("  {line}\n")).collect()
}

fn set_rules(written: &mut Mapping, limit: &Limit, choices: &[&Choice], comments: &mut Vec<String>) {
    let mut choices = choices.iter();
    choices.next().inspect(|own| set_rule(written, own));
    let rates = written.get_mut("tiers").and_then(|tiers| tiers.get_mut("rates")?.as_mapping_mut());
    let Some((rates, tiers)) = rates.zip(limit.tiers.as_ref()) else { return };
    let names_are_secret = tiers.file.is_none() && may_be_credential(&tiers.by);
    for (index, ((name, mut rate), (_, rule))) in std::mem::take(rates).into_iter().zip(&tiers.rules).enumerate() {
        if let Some(choice) = rule.and_then(|_| choices.next()).filter(|choice| choice.requests > 0) {
            let mut tier = Mapping::new();
            set_rule(&mut tier, choice);
            rate = tier.into();
        }
        let is_hidden = names_are_secret && !name.as_str().is_some_and(|name| name.starts_with("${"));
        rates.insert(if is_hidden { format!("#{}", index + 1).into() } else { name }, rate);
    }
    if names_are_secret {
        comments.push("Its tiers are named by credentials, shown here by position: put them back.".to_owned());
    }
}

fn set_rule(written: &mut Mapping, choice: &Choice) {
    if choice.requests > 0 {
        written.insert("rate".into(), choice.after.rate.to_string().into());
        written.extend(choice.after.burst.map(|burst| ("burst".into(), burst.into())));
    }
}

fn comment(choice: &Choice) -> String {
    let whose = choice.label.as_ref().map(|label| format!("Tier {}: ", label.escape_debug())).unwrap_or_default();
    if choice.requests == 0 {
        return format!("{whose}Unchanged, since no request meets it.");
    }
    let (refused, requests) = (number(choice.refused), counted(choice.requests, "request"));
    let caution = if choice.is_tight { "" } else { " A lower rate does no worse: the log is too short to bound it." };
    format!(
        "{whose}Was {}. Refuses {refused} of {requests} ({}).{caution}",
        described(&choice.before),
        share(choice.refused, choice.requests)
    )
}

fn described(rule: &Rule) -> String {
    if rule.algorithm.is_bucket() { format!("{}, burst {}", rule.rate, rule.capacity()) } else { rule.rate.to_string() }
}

fn set_thresholds(written: &mut Mapping, suggested: &Thresholds, findings: &Findings) -> String {
    written.insert("error_rate_threshold".into(), suggested.error_rate.into());
    written.extend(suggested.response_time.map(|time| ("response_time_threshold".into(), length(time).into())));
    let opened = counted(findings.circuit_breakers[&suggested.breaker].opened, "time");
    format!("Learned from its normal answers. With these it opens {opened} in the logs.")
}
