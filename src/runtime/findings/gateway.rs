//! Findings about the gateway itself: its config, its stores and its fleet.

use super::words::some_of;
use super::{Facts, Finding, Severity};
use crate::base::clock;
use crate::providers::ingresses;
use crate::runtime::Phase;
use crate::runtime::acme::{self, CertificateStatus};

pub(super) fn config(Facts { gateway, snapshot, .. }: &Facts) -> Vec<Finding> {
    let mut found = Vec::new();
    if let Some(error) = gateway.last_reload.lock().as_ref().and_then(|reload| reload.errors.first()) {
        let title = "The config was not reloaded, and the old rules stay in force".to_owned();
        let finding = Finding::new("reload", "config", Severity::Failed, title, error.clone());
        found.push(finding.alerting("TidegateReloadFailed", true));
    }
    for (name, error) in gateway.source_errors.lock().iter() {
        if snapshot.config.rules_from.iter().any(|source| source.name == *name) {
            let title = format!("Rule source {name} is not used");
            let finding = Finding::new("rule_source", name, Severity::Failed, title, error.clone());
            found.push(finding.alerting("TidegateReloadFailed", true));
        } else if name == ingresses::SOURCE && snapshot.config.kubernetes.is_some() {
            let title = "Changes in Kubernetes are not followed".to_owned();
            found.push(Finding::new("rule_source", name, Severity::Failed, title, error.clone()));
        }
    }
    found
}

pub(super) fn stores(facts: &Facts) -> Vec<Finding> {
    let mut found = Vec::new();
    for (name, store) in &facts.snapshot.components.stores {
        if let Some(why) = store.failure() {
            let finding = Finding::new("store", name, Severity::Failed, format!("Store {name} is down"), why);
            found.push(finding.alerting("TidegateStoreDown", true));
        }
    }
    found
}

pub(super) fn certificates(facts: &Facts) -> Vec<Finding> {
    let mut found = Vec::new();
    for (host, CertificateStatus { expires_at, next_order_at, error }) in facts.gateway.certificates() {
        let Some(error) = error else { continue };
        let (severity, effect) = match expires_at.filter(|time| *time > clock::wall_time(facts.now)) {
            Some(time) => (Severity::Degraded, format!("The one in use expires at {}.", acme::date(time))),
            None => (Severity::Failed, "It has no valid one, so HTTPS fails.".to_owned()),
        };
        let title = format!("No certificate can be obtained for {host}");
        let detail = format!("{effect} The next try is at {}. The last error: {error}", acme::date(next_order_at));
        let finding = Finding::new("certificate", &host, severity, title, detail);
        found.push(finding.alerting("TidegateCertificateFailed", true));
    }
    found
}

pub(super) fn ingresses(facts: &Facts) -> Vec<Finding> {
    let all = facts.snapshot.loaded.ingresses.iter().flat_map(|ingresses| ingresses.problems.iter());
    let finding = |(name, problems): (&String, &Vec<String>)| {
        let title = format!("Ingress {name} is not served as written");
        Finding::new("ingress", name, Severity::Degraded, title, some_of(problems))
    };
    all.filter(|(_, problems)| !problems.is_empty()).map(finding).collect()
}

pub(super) fn fleet(Facts { gateway, snapshot, .. }: &Facts) -> Vec<Finding> {
    let fleet = gateway.fleet.lock();
    let others = fleet.members.iter().filter(|member| member.config_version != snapshot.version);
    let names: Vec<_> = others.map(|member| &member.name).collect();
    if names.is_empty() || snapshot.config.fleet.is_none() {
        return Vec::new();
    }
    let detail = format!("These gateways have another config than this one: {}.", some_of(&names));
    vec![Finding::new("fleet", "fleet", Severity::Degraded, "The fleet's configs differ".to_owned(), detail)]
}

pub(super) fn draining(facts: &Facts) -> Vec<Finding> {
    if *facts.gateway.phase.borrow() == Phase::Serving {
        return Vec::new();
    }
    let (title, detail) = ("This gateway is draining", "It finishes the requests that it has, and then stops.");
    vec![Finding::new("draining", "gateway", Severity::Degraded, title.to_owned(), detail.to_owned())]
}
