//! Conditions, and how the status that an object should have is merged with the one that it has.

use kube::api::ApiResource;
use serde_json::{Value, json};

use super::resources::{Custom, GROUP, Spec};
use super::watch::{Key, key_of};
use crate::base::clock;
use crate::providers::kubernetes::watch::Id;

/// The start of the controller's name, and of its own types of condition.
pub const DOMAIN: &str = "tidegate/";
/// The most that a policy's status may list.
const MAX_ANCESTORS: usize = 16;
const MAX_MESSAGE_BYTES: usize = 1024;

/// Why a condition is not met. `reason` is one of those that the API defines.
#[derive(Clone, Debug, PartialEq)]
pub struct Failure {
    pub reason: &'static str,
    pub message: String,
}

pub type Outcome = Result<(), Failure>;

pub fn fail<T>(reason: &'static str, message: impl Into<String>) -> Result<T, Failure> {
    Err(Failure { reason, message: message.into() })
}

#[derive(Clone, Debug)]
pub struct Condition {
    pub kind: &'static str,
    pub is_true: bool,
    pub reason: &'static str,
    pub message: String,
}

impl Condition {
    /// A condition that is true when all is well. Its reason is then its own type.
    pub fn of(kind: &'static str, outcome: &Outcome) -> Self {
        match outcome.clone() {
            Ok(()) => Self { kind, is_true: true, reason: kind, message: String::new() },
            Err(Failure { reason, message }) => Self { kind, is_true: false, reason, message },
        }
    }

    /// A condition that is true although something is wrong, or because of it.
    pub fn despite(kind: &'static str, Failure { reason, message }: Failure) -> Self {
        Self { kind, is_true: true, reason, message }
    }
}

pub fn conditions_json<S>(conditions: &[Condition], object: &Custom<S>) -> Value {
    let write = |condition: &Condition| {
        json!({
            "type": condition.kind,
            "status": if condition.is_true { "True" } else { "False" },
            "reason": condition.reason,
            "message": condition.message[..condition.message.floor_char_boundary(MAX_MESSAGE_BYTES)],
            "observedGeneration": object.metadata.generation,
        })
    };
    conditions.iter().map(write).collect()
}

/// A write to one object's status.
pub struct Update {
    pub key: Key,
    pub resource: ApiResource,
    /// A merge patch. The API server refuses it if the object has changed since it was read.
    pub patch: Value,
    /// What is wrong that the status did not show before.
    pub problems: Vec<String>,
}

impl Update {
    /// `None` if the object has this status already. What other controllers have written stays.
    pub fn of<S: Spec>(object: &Custom<S>, mut wanted: Value, controller: &str) -> Option<Self> {
        let shown = object.status();
        merge(&mut wanted, &shown, controller, &clock::timestamp(clock::now()));
        let is_shown =
            |(key, value): (&String, &Value)| shown[key] == *value || (shown[key].is_null() && *value == json!([]));
        if wanted.as_object()?.iter().all(is_shown) {
            return None;
        }
        let (known, mut problems) = (problems_in(&shown), problems_in(&wanted));
        problems.retain(|problem| !known.contains(problem));
        Some(Self {
            problems,
            key: key_of(object),
            resource: ApiResource::erase::<Custom<S>>(&()),
            patch: json!({"metadata": {"resourceVersion": object.metadata.resource_version}, "status": wanted}),
        })
    }

    /// Each of `ancestors` is a reference, with the policy's conditions there.
    pub fn of_policy<S: Spec>(
        object: &Custom<S>,
        ancestors: Vec<(Value, Vec<Condition>)>,
        controller: &str,
    ) -> Option<Self> {
        let entry = |(reference, conditions): (Value, Vec<Condition>)| json!({"ancestorRef": reference, "controllerName": controller, "conditions": conditions_json(&conditions, object)});
        let of_others =
            items(&object.status()["ancestors"]).iter().filter(|each| each["controllerName"] != controller).count();
        let ancestors: Value = ancestors.into_iter().take(MAX_ANCESTORS.saturating_sub(of_others)).map(entry).collect();
        Self::of(object, json!({"ancestors": ancestors}), controller)
    }
}

pub fn ancestor_ref(kind: &str, (namespace, name): &Id) -> Value {
    json!({"group": if kind == "Service" { "" } else { GROUP }, "kind": kind, "namespace": namespace, "name": name})
}

/// The messages of the conditions that report a mistake, at any depth.
fn problems_in(status: &Value) -> Vec<String> {
    let is_mistake = |condition: &&Value| {
        // These two pass by themselves.
        let is_waiting = matches!(condition["reason"].as_str(), Some("Pending" | "AddressNotAssigned"));
        (condition["status"] == "False" && !is_waiting) || condition["type"] == "PartiallyInvalid"
    };
    let own =
        items(&status["conditions"]).iter().filter(is_mistake).filter_map(|condition| condition["message"].as_str());
    let nested = ["listeners", "parents", "ancestors"].iter().flat_map(|key| items(&status[key])).flat_map(problems_in);
    let mut problems: Vec<String> = own.map(|message| message.replace(char::is_control, " ")).chain(nested).collect();
    problems.dedup();
    problems
}

pub fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

fn merge(wanted: &mut Value, shown: &Value, controller: &str, now: &str) {
    for (key, value) in wanted.as_object_mut().into_iter().flatten() {
        let (Some(list), shown) = (value.as_array_mut(), items(&shown[key])) else { continue };
        match key.as_str() {
            "conditions" => merge_conditions(list, shown, now),
            "listeners" | "parents" | "ancestors" => merge_entries(list, shown, controller, now),
            _ => {}
        }
    }
}

fn merge_conditions(wanted: &mut Vec<Value>, shown: &[Value], now: &str) {
    for condition in wanted.iter_mut() {
        let same = shown.iter().find(|old| old["type"] == condition["type"] && old["status"] == condition["status"]);
        condition["lastTransitionTime"] = same.map_or_else(|| now.into(), |old| old["lastTransitionTime"].clone());
    }
    let is_foreign =
        |old: &&Value| old["type"].as_str().is_some_and(|kind| kind.contains('/') && !kind.starts_with(DOMAIN));
    wanted.extend(shown.iter().filter(is_foreign).cloned());
    keep_order(wanted, shown, &["type"]);
}

fn merge_entries(wanted: &mut Vec<Value>, shown: &[Value], controller: &str, now: &str) {
    const IDENTITY: &[&str] = &["name", "parentRef", "ancestorRef", "controllerName"];
    for entry in wanted.iter_mut() {
        let old = position(entry, shown, IDENTITY).map_or(&Value::Null, |index| &shown[index]);
        merge(entry, old, controller, now);
    }
    let is_foreign = |old: &&Value| old["controllerName"].as_str().is_some_and(|name| name != controller);
    wanted.extend(shown.iter().filter(is_foreign).cloned());
    keep_order(wanted, shown, IDENTITY);
}

/// Two controllers that each put their own entries first would rewrite the list for ever.
fn keep_order(wanted: &mut [Value], shown: &[Value], identity: &[&str]) {
    wanted.sort_by_cached_key(|entry| position(entry, shown, identity).unwrap_or(usize::MAX));
}

fn position(entry: &Value, list: &[Value], identity: &[&str]) -> Option<usize> {
    list.iter().position(|other| identity.iter().all(|key| other[key] == entry[key]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_merge_keeps_other_controllers_entries_and_the_times_of_unchanged_conditions() {
        let entry = |controller: &str, conditions: Value| json!({"parentRef": {"name": "a"}, "controllerName": controller, "conditions": conditions});
        let condition =
            |kind: &str, status: &str, time: &str| json!({"type": kind, "status": status, "lastTransitionTime": time});
        let theirs = entry("other/x", json!([condition("Accepted", "False", "then")]));
        let (accepted, custom) = (condition("Accepted", "True", "then"), condition("x.io/Seen", "True", "then"));
        let before = json!([custom, accepted, condition("ResolvedRefs", "False", "then")]);
        let shown = json!({"parents": [theirs, entry("ours/x", before)]});

        let fresh = json!([condition("Accepted", "True", ""), condition("ResolvedRefs", "True", "")]);
        let mut wanted = json!({"parents": [entry("ours/x", fresh)]});
        merge(&mut wanted, &shown, "ours/x", "now");
        let after = json!([custom, accepted, condition("ResolvedRefs", "True", "now")]);
        assert_eq!(wanted, json!({"parents": [theirs, entry("ours/x", after)]}));

        let mut detached = json!({"parents": []});
        merge(&mut detached, &shown, "ours/x", "now");
        assert_eq!(detached, json!({"parents": [theirs]}));
    }
}
