//! Translates one HTTPRoute or GRPCRoute. The result depends on no other route, so it is cached, and a mistake in one
//! cannot affect another. A rule that is not valid answers with an error: its requests must not fall through to a rule
//! that lacks its filters.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::{Value, json};

use super::attachment::{self, Attachment};
use super::backend_tls::TlsPolicies;
use super::backends::{self, Backend, Backends};
use super::filters;
use super::listeners::{Parent, Parents};
use super::matches::RouteMatch;
use super::resources::{Reference, RouteResource, RouteSpec, Rule, Spec, UrlChange};
use super::status::{Condition, Failure, Outcome, Update, conditions_json, fail};
use super::traffic_policies::{Closure, Overlay, TrafficPolicies};
use super::watch::{Key, key_of};
use crate::config::kubernetes::Kubernetes;
use crate::config::provider::Template;
use crate::config::routes::{Route, Seniority, Target};
use crate::providers::kubernetes::watch::{Cluster, Id};

pub struct Context<'a> {
    pub cluster: &'a Cluster,
    pub settings: &'a Kubernetes,
    /// A route with the file's `defaults`, and an upstream with no settings.
    pub blank: &'a Template,
    pub parents: &'a Parents,
    pub tls_policies: &'a TlsPolicies,
    pub traffic_policies: &'a TrafficPolicies,
}

#[derive(Default)]
pub struct Translated {
    /// The UID and the generation of the resource.
    pub version: (Option<String>, Option<i64>),
    pub routes: Vec<(String, Arc<Route>)>,
    /// By the upstream's name.
    pub backends: Vec<(String, Arc<Backend>)>,
    /// The Services that it names, whether or not they exist.
    pub services: Vec<Id>,
    /// The full names of the listeners that it is attached to.
    pub listeners: Vec<String>,
    pub gateways: Vec<Id>,
    /// Why TrafficPolicies have closed some of its rules.
    pub closures: Vec<Closure>,
    /// The conditions for each of this controller's parents, by its place in `parentRefs`.
    parents: Vec<(usize, Box<[Condition]>)>,
}

/// A route's parents on one Gateway: the Gateway itself and its ListenerSets.
struct OnGateway<'a> {
    parent: &'a Parent,
    attachments: Vec<Attachment<'a>>,
    outcomes: Vec<(usize, Outcome)>,
}

/// One match of a rule, before it has hosts and listeners.
struct Draft<'a> {
    name: String,
    route: Route,
    redirect: Option<&'a UrlChange>,
}

pub fn version_of<M: Default>(resource: &RouteResource<M>) -> (Option<String>, Option<i64>) {
    (resource.metadata.uid.clone(), resource.metadata.generation)
}

/// `None` if the route names none of this controller's parents.
pub fn translate<M: RouteMatch>(resource: &RouteResource<M>, context: &Context) -> Option<Translated>
where
    RouteSpec<M>: Spec,
{
    let key = key_of(resource);
    let mut translated = Translated { version: version_of(resource), ..Translated::default() };
    let mut copies = BTreeMap::new();
    for (gateway, OnGateway { parent, attachments, outcomes }) in attach(resource, &key, context) {
        let (mut resolved, mut invalid_rules, mut closures) = (Ok(()), Vec::new(), Vec::new());
        for (listener, attachments) in context.traffic_policies.group(gateway, attachments) {
            let overlay = Overlay { policies: context.traffic_policies, cluster: context.cluster, gateway, listener };
            let mut backends = Backends::new(context, &key, parent, overlay);
            let drafts;
            (drafts, invalid_rules) = draft_rules(resource, &key, context, &mut backends, &mut closures);
            resolved = backends.resolved;
            translated.services.append(&mut backends.services);
            if attachments.is_empty() {
                closures.clear();
                continue;
            }
            for draft in drafts {
                for route in place(&draft, &attachments) {
                    let copy = copies.entry(draft.name.clone()).and_modify(|copy| *copy += 1).or_insert(1);
                    let name = if *copy == 1 { draft.name.clone() } else { format!("{}_copy{copy}", draft.name) };
                    translated.routes.push((name, Arc::new(route)));
                }
            }
            translated.backends.extend(backends.found.into_iter().map(|(name, backend)| (name, Arc::new(backend))));
            translated.listeners.extend(attachments.iter().map(|each| each.listener.full_name.clone()));
            if !translated.gateways.contains(gateway) {
                translated.gateways.push(gateway.clone());
            }
        }
        for (place, attached) in outcomes {
            let mut conditions = conditions(attached, &resolved, &invalid_rules, resource.spec.rules.len());
            conditions.extend(closures.first().map(Closure::condition));
            translated.parents.push((place, conditions.into()));
        }
        translated.closures.append(&mut closures);
    }
    (!translated.parents.is_empty()).then(|| translated.shrunk())
}

fn attach<'a, M: Default>(
    resource: &RouteResource<M>,
    key: &Key,
    context: &Context<'a>,
) -> BTreeMap<&'a Id, OnGateway<'a>> {
    let mut by_gateway = BTreeMap::new();
    for (place, reference) in resource.spec.parent_refs.iter().enumerate() {
        let Some(parent) = attachment::parent_key(reference, &key.1.0).and_then(|key| context.parents.get(&key)) else {
            continue;
        };
        let OnGateway { attachments, outcomes, .. } = by_gateway.entry(&parent.gateway).or_insert_with(|| OnGateway {
            parent,
            attachments: Vec::new(),
            outcomes: Vec::new(),
        });
        let attached = attachment::attach(key, &resource.spec.hostnames, reference, &parent.sections, context);
        let add = |found: Vec<Attachment<'a>>| {
            for new in found {
                if attachments.iter().all(|known| known.listener.full_name != new.listener.full_name) {
                    attachments.push(new);
                }
            }
        };
        outcomes.push((place, attached.map(add)));
    }
    by_gateway
}

/// Also returns what is wrong with each rule that is not valid.
fn draft_rules<'a, M: RouteMatch>(
    resource: &'a RouteResource<M>,
    key @ (kind, (namespace, name)): &Key,
    context: &Context,
    backends: &mut Backends,
    closures: &mut Vec<Closure>,
) -> (Vec<Draft<'a>>, Vec<String>) {
    let created = resource.metadata.creation_timestamp.as_ref().map_or(0, |time| time.0.as_second());
    let full_name: Arc<str> = format!("{namespace}/{name}").into();
    let (rules, any_request) = (&resource.spec.rules, [M::default()]);
    let (mut drafts, mut invalid_rules, overlay) = (Vec::new(), Vec::new(), backends.overlay);
    for (index, rule) in rules.iter().enumerate() {
        let is_distinct = |name: &&String| {
            !name.starts_with(|first: char| first.is_ascii_digit())
                && rules.iter().filter(|other| other.name == rule.name).count() == 1
        };
        let label = rule.name.as_ref().filter(is_distinct).map_or_else(|| index.to_string(), String::clone);
        // Kubernetes names have no capitals and no underscores, so no other resource can make this name.
        let rule_name = format!("{kind}_{namespace}_{name}_{label}");
        let mut base = context.blank.route.clone();
        base.conditions.seniority = Some(Seniority { created, resource: full_name.clone(), rule: index });
        let (mut problem, mut redirect) =
            (None, rule.filters.iter().find_map(|filter| filter.request_redirect.as_deref()));
        let mut served = serve(rule, &rule_name, base.clone(), context, backends).unwrap_or_else(|why| {
            (problem, redirect) = (Some(why), None);
            Route { target: backends::answer(M::IF_INVALID), ..base }
        });
        if problem.is_none()
            && let Err(closure) = overlay.apply_to_rule(&mut served, key, rule, backends)
        {
            closures.push(closure);
            redirect = None;
        }
        let matches = if rule.matches.is_empty() { &any_request[..] } else { &rule.matches };
        for (number, each) in matches.iter().enumerate() {
            let mut route = served.clone();
            let name = if number == 0 { rule_name.clone() } else { format!("{rule_name}_match{number}") };
            match each.apply(&mut route) {
                Ok(()) => drafts.push(Draft { name, route, redirect }),
                Err(why) => problem = problem.or(Some(why)),
            }
        }
        invalid_rules.extend(problem.map(|why| format!("{label}: {why}")));
    }
    (drafts, invalid_rules)
}

/// Gives `route` the filters and the target of a rule.
fn serve<M: RouteMatch>(
    rule: &Rule<M>,
    name: &str,
    mut route: Route,
    context: &Context,
    backends: &mut Backends,
) -> Result<Route, String> {
    if rule.session_persistence.is_some() {
        return Err("`sessionPersistence` is not supported".to_owned());
    }
    for filter in &rule.filters {
        if filter.r#type == "ExtensionRef" {
            backends.note(fail("InvalidKind", "Tidegate has no filters for `extensionRef` to name"));
        }
        filters::apply(filter, &mut route)?;
    }
    let retries =
        filters::apply_timing(rule.timeouts.as_deref(), rule.retry.as_deref(), &mut route, &context.blank.upstream)?;
    route.target = match &rule.backend_refs[..] {
        [] => backends::answer(M::IF_NO_BACKEND),
        list => backends.target(list, retries.as_ref(), name, M::IF_INVALID)?,
    };
    for (index, filter) in rule.filters.iter().filter_map(|filter| filter.request_mirror.as_ref()).enumerate() {
        route.release.mirrors.extend(backends.mirror(filter, &route.request_headers, &format!("{name}_mirror{index}")));
    }
    Ok(route)
}

/// Listeners share a route if it has the same hosts on them, and redirects to the same place.
fn place(draft: &Draft, attachments: &[Attachment]) -> Vec<Route> {
    let mut routes = BTreeMap::new();
    for Attachment { listener, hosts, closed_hosts } in attachments {
        let origin = draft.redirect.map(|redirect| filters::redirect_origin(redirect, listener));
        let route = routes.entry((hosts, origin)).or_insert_with(|| {
            let redirect = draft.redirect.map(|redirect| Target::Redirect(filters::redirect(redirect, listener)));
            let mut route = draft.route.clone();
            route.conditions.closed_hosts = closed_hosts[..].into();
            Route { hosts: hosts.clone(), target: redirect.unwrap_or(route.target), ..route }
        });
        route.conditions.listeners.push(listener.full_name.clone());
    }
    routes.into_values().collect()
}

fn conditions(attached: Outcome, resolved: &Outcome, invalid_rules: &[String], rules: usize) -> Vec<Condition> {
    // The API prescribes how this message starts.
    let problem = (!invalid_rules.is_empty())
        .then(|| Failure { reason: "UnsupportedValue", message: format!("Dropped Rule {}", invalid_rules.join("; ")) });
    let accepted = attached.and(problem.clone().filter(|_| invalid_rules.len() == rules).map_or(Ok(()), Err));
    let mut conditions = vec![Condition::of("Accepted", &accepted), Condition::of("ResolvedRefs", resolved)];
    conditions
        .extend(problem.filter(|_| accepted.is_ok()).map(|problem| Condition::despite("PartiallyInvalid", problem)));
    conditions
}

impl Translated {
    /// There may be thousands, and most lists hold one item.
    fn shrunk(mut self) -> Self {
        self.routes.shrink_to_fit();
        self.backends.shrink_to_fit();
        self.services.shrink_to_fit();
        self.listeners.shrink_to_fit();
        self.gateways.shrink_to_fit();
        self.parents.shrink_to_fit();
        self
    }
}

/// With no translation, this removes the controller's entries from the route's status.
pub fn update<M: Default>(
    resource: &RouteResource<M>,
    translated: Option<&Translated>,
    controller: &str,
) -> Option<Update>
where
    RouteSpec<M>: Spec,
{
    if translated.is_some_and(|translated| translated.version != version_of(resource)) {
        return None;
    }
    let entry = |(place, conditions): &(usize, Box<[Condition]>)| {
        json!({
            "parentRef": parent_json(&resource.spec.parent_refs[*place]),
            "controllerName": controller,
            "conditions": conditions_json(conditions, resource),
        })
    };
    let parents: Value = translated.iter().flat_map(|translated| &translated.parents).map(entry).collect();
    Update::of(resource, json!({"parents": parents}), controller)
}

fn parent_json(Reference { group, kind, namespace, name, section_name, port }: &Reference) -> Value {
    let mut parent = json!({"group": group, "kind": kind, "namespace": namespace, "name": name, "sectionName": section_name, "port": port});
    if let Some(fields) = parent.as_object_mut() {
        fields.retain(|_, value| !value.is_null());
    }
    parent
}
