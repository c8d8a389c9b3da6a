//! The status of a Gateway and of its ListenerSets.

use std::collections::HashMap;
use std::net::IpAddr;

use serde_json::{Value, json};

use super::listeners::{Listener, ResolvedGateway};
use super::placement::Placement;
use super::resources::{Custom, GROUP};
use super::status::{Condition, Failure, Outcome, Update, conditions_json, fail};
use super::watch::key_of;

const NOT_VALID: &str = "ListenersNotValid";

/// `attached` is the number of routes on each listener, by its full name.
pub fn updates(
    gateway: &ResolvedGateway,
    placement: &Placement,
    attached: &HashMap<String, usize>,
    controller: &str,
) -> Vec<Update> {
    let (mut updates, mut attached_sets) = (Vec::new(), 0);
    for (set, allowed) in &gateway.sets {
        let key = key_of(set);
        let listeners: Vec<_> = gateway.listeners_of(&key).collect();
        let valid = allowed.clone().and(any_of(&listeners, |listener| &listener.programmed, NOT_VALID));
        attached_sets += usize::from(valid.is_ok());
        let conditions = [accepted(&valid, &listeners), Condition::of("Programmed", &valid)];
        let status = json!({
            "conditions": conditions_json(&conditions, set),
            "listeners": listeners.iter().map(|listener| listener_json(listener, attached, set)).collect::<Value>(),
        });
        updates.extend(Update::of(set, status, controller));
    }

    let (object, key) = (&gateway.object, key_of(&gateway.object));
    let (own, all): (Vec<_>, Vec<_>) = (gateway.listeners_of(&key).collect(), gateway.listeners.iter().collect());
    let valid = gateway.valid.clone().and(any_of(&all, |listener| &listener.accepted, NOT_VALID));
    let programmed = valid
        .clone()
        .or_else(|failure| fail("Invalid", failure.message))
        .and(placement.problem.clone().map_or(Ok(()), Err))
        .and(any_of(&all, |listener| &listener.programmed, "Invalid"));
    let unresolved = own.iter().find(|listener| listener.resolved.is_err());
    let resolved = gateway.backend_tls.clone().and(unresolved.map_or(Ok(()), |listener| {
        fail("ListenersNotResolved", format!("listener {} has a reference that is not valid", listener.section.name))
    }));
    let mut conditions = vec![
        accepted(&valid, &own),
        Condition::of("Programmed", &programmed),
        Condition::of("ResolvedRefs", &resolved),
    ];
    if gateway.has_insecure_validation() {
        let message = "clients with no valid certificate are admitted".to_owned();
        conditions.push(Condition::despite(
            "InsecureFrontendValidationMode",
            Failure { reason: "ConfigurationChanged", message },
        ));
    }
    conditions.extend(placement.record());
    let address = |value: &String| json!({"type": if value.parse::<IpAddr>().is_ok() { "IPAddress" } else { "Hostname" }, "value": value});
    let has_sets = !gateway.sets.is_empty() || !object.spec.allowed_listeners.namespaces.from.is_empty();
    let status = json!({
        "addresses": placement.published.iter().map(address).collect::<Value>(),
        "conditions": conditions_json(&conditions, object),
        "listeners": own.iter().map(|listener| listener_json(listener, attached, object)).collect::<Value>(),
        // An older CRD has no such field.
        "attachedListenerSets": has_sets.then_some(attached_sets),
    });
    updates.extend(Update::of(object, status, controller));
    updates
}

fn any_of(listeners: &[&Listener], outcome: fn(&Listener) -> &Outcome, reason: &'static str) -> Outcome {
    if listeners.iter().any(|listener| outcome(listener).is_ok()) {
        return Ok(());
    }
    fail(reason, "no listener can serve; see the conditions of each")
}

fn accepted(valid: &Outcome, listeners: &[&Listener]) -> Condition {
    let refused: Vec<&str> =
        listeners.iter().filter(|each| each.accepted.is_err()).map(|each| &*each.section.name).collect();
    if valid.is_err() || refused.is_empty() {
        return Condition::of("Accepted", valid);
    }
    let message = format!("these listeners are not accepted: {}", refused.join(", "));
    Condition::despite("Accepted", Failure { reason: NOT_VALID, message })
}

fn listener_json<S>(listener: &Listener, attached: &HashMap<String, usize>, owner: &Custom<S>) -> Value {
    let mut conditions = vec![
        Condition::of("Accepted", &listener.accepted),
        Condition::of("Programmed", &listener.programmed),
        Condition::of("ResolvedRefs", &listener.resolved),
    ];
    conditions.extend(listener.conflict.clone().map(|conflict| Condition::despite("Conflicted", conflict)));
    json!({
        "name": listener.section.name,
        "supportedKinds": listener.section.kinds.iter().map(|kind| json!({"group": GROUP, "kind": kind})).collect::<Value>(),
        "attachedRoutes": attached.get(&listener.section.full_name).unwrap_or(&0),
        "conditions": conditions_json(&conditions, owner),
    })
}
