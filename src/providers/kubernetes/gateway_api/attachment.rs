//! Which listeners a route attaches to, and the hosts that it serves on each.

use super::listeners::{Section, host_of};
use super::references;
use super::resources::{GROUP, Reference};
use super::routes::Context;
use super::status::{Failure, fail};
use super::watch::Key;

pub struct Attachment<'a> {
    pub listener: &'a Section,
    /// Empty for any host.
    pub hosts: Vec<String>,
    /// The hosts under its wildcards that belong to other namespaces.
    pub closed_hosts: Vec<String>,
}

/// `None` if the parent is of a kind that has no listeners here.
pub fn parent_key(parent: &Reference, namespace: &str) -> Option<Key> {
    let kind = ["Gateway", "ListenerSet"].into_iter().find(|kind| parent.group == GROUP && parent.kind == *kind)?;
    Some((kind, parent.id_from(namespace)))
}

/// `sections` are the listeners of the object that `parent` names.
pub fn attach<'a>(
    (kind, (namespace, _)): &Key,
    hostnames: &[String],
    parent: &Reference,
    sections: &'a [Section],
    context: &Context,
) -> Result<Vec<Attachment<'a>>, Failure> {
    let is_named = |listener: &&Section| {
        parent.section_name.as_ref().is_none_or(|name| *name == listener.name)
            && parent.port.is_none_or(|port| port == listener.port)
    };
    let mut listeners: Vec<&Section> = sections.iter().filter(is_named).collect();
    if listeners.is_empty() {
        return fail("NoMatchingParent", "the parent has no such listener");
    }
    let own = parent.namespace.as_ref().unwrap_or(namespace);
    listeners.retain(|each| {
        each.kinds.contains(kind) && references::includes(context.cluster, &each.namespaces, own, namespace)
    });
    if listeners.is_empty() {
        return fail("NotAllowedByListeners", format!("no listener allows a {kind} from this namespace"));
    }

    let wanted: Vec<String> =
        if hostnames.is_empty() { vec![String::new()] } else { hostnames.iter().map(|name| host_of(name)).collect() };
    let (mut attachments, mut is_refused) = (Vec::new(), false);
    for listener in listeners {
        let shared = wanted.iter().filter_map(|host| intersection(host, &listener.hostname)).map(str::to_owned);
        let (mut hosts, refused): (Vec<_>, Vec<_>) =
            shared.partition(|host| context.settings.lets_use(namespace, host));
        is_refused |= !refused.is_empty();
        if !hosts.is_empty() {
            hosts.sort();
            hosts.dedup();
            let closed_hosts =
                hosts.iter().flat_map(|host| context.settings.closed_under(namespace, host)).cloned().collect();
            hosts.retain(|host| !host.is_empty());
            attachments.push(Attachment { listener, hosts, closed_hosts });
        }
    }
    match (attachments.is_empty(), is_refused) {
        (false, _) => Ok(attachments),
        (true, true) => fail("NotAllowedByListeners", "`kubernetes.hosts` gives these hosts to other namespaces"),
        (true, false) => fail("NoMatchingListenerHostname", "no listener serves any of these hostnames"),
    }
}

/// The narrower of two hostnames, if the other covers it.
fn intersection<'a>(a: &'a str, b: &'a str) -> Option<&'a str> {
    let covers = |wide: &str, narrow: &str| {
        wide.is_empty() || wide == narrow || (wide.starts_with('.') && narrow.ends_with(wide))
    };
    if covers(a, b) { Some(b) } else { covers(b, a).then_some(a) }
}
