//! The checks that compare a route with the other routes, and with its limits.

use std::collections::HashMap;
use std::sync::Arc;

use super::{Route, Target};
use crate::config::limits::Limit;
use crate::config::plan;
use crate::config::root::Config;
use crate::config::syntax::Field;
use crate::config::upstreams::Upstream;

/// Gives each route what it takes from the rest of the file, and then checks it.
pub fn complete(config: &mut Config, file: &Field) {
    let written = file.entries_of("routes");
    let mut claimed = HashMap::new();
    for (order, (name, field)) in (1..).zip(&written) {
        let Some(route) = config.routes.get_mut(name).map(Arc::make_mut) else { continue };
        route.access.inherit(&config.defaults.access, field);
        route.rate_limits.splice(0..0, config.defaults.rate_limits.iter().cloned());
        route.conditions.order = order;
        if let Some(matching) = &mut route.matching {
            matching.order = order;
        } else {
            for host in each_or_any(&route.hosts) {
                for method in each_or_any(&route.methods) {
                    for listener in each_or_any(&route.conditions.listeners) {
                        let shapes = (route.pattern.shape(route.strict), route.conditions.shape());
                        let requests = (host.clone(), method.clone(), listener, shapes);
                        if let Some(other) =
                            claimed.insert(requests, field.path()).filter(|other| *other != field.path())
                        {
                            field.report(format_args!("matches the same requests as `{other}`"));
                        }
                    }
                }
            }
        }
        if route.queue().is_some() && matches!(route.target, Target::Respond(_) | Target::Redirect(_)) {
            field.report("a queue needs an `upstream` to deliver to");
        }
        super::release::check(route, field, |name| config.upstreams.get(name).map(Arc::as_ref));
        let upstream = |name: &String| config.upstreams.get(name).map(Arc::as_ref);
        for message in excessive_costs(route, upstream, |name| config.rate_limits.get(name).map(Arc::as_ref)) {
            field.report(message);
        }
    }
    let has_other_work = ["include", "rules_from", "kubernetes", "rate_limit_service"].iter().any(|key| file.has(key));
    if written.is_empty() && !has_other_work && file.child("routes").is_none_or(|routes| routes.is_map()) {
        file.report("there are no `routes`, so nothing would be served");
    }
}

/// Each of `items`, or `None` alone for "any".
fn each_or_any<T: Clone>(items: &[T]) -> Vec<Option<T>> {
    if items.is_empty() { vec![None] } else { items.iter().cloned().map(Some).collect() }
}

/// A message for each limit that could never admit the route's `cost`.
pub fn excessive_costs<'a>(
    route: &'a Route,
    upstream_named: impl Fn(&String) -> Option<&'a Upstream>,
    limit_named: impl Fn(&str) -> Option<&'a Limit>,
) -> Vec<String> {
    let mut messages = Vec::new();
    for name in plan::rate_limits_of(route, route.upstreams().filter_map(upstream_named)) {
        if let Some(most) = limit_named(name).map(Limit::capacity).filter(|most| *most < route.cost) {
            messages.push(format!("a `cost` of {} could never pass `{name}`, which admits {most} at once", route.cost));
        }
    }
    messages
}
