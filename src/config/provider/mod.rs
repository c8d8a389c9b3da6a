//! How a provider, such as the Ingress controller, adds routes and upstreams to a loaded config.
//!
//! The provider builds typed values, and hands them to [`Config::add`] as [`Resources`]. It can start from the defaults,
//! with `Route::to` and `Upstream::of`, or from settings that users wrote, with [`Template::read`].

mod template;

use std::collections::BTreeMap;

pub use template::{ANNOTATIONS, AnnotationNames, OWN_ANNOTATIONS, Template, TemplateKeys};

use super::breakers::Breaker;
use super::limits::Limit;
use super::provenance::{Position, Provenance};
use super::routes::{self, Route};
use super::upstreams::Upstream;
use super::{Config, Problem};

/// Everything that one object, such as an Ingress, adds to the config.
#[derive(Clone, Default)]
pub struct Resources {
    pub routes: BTreeMap<String, Route>,
    pub upstreams: BTreeMap<String, Upstream>,
    pub rate_limits: BTreeMap<String, Limit>,
    pub circuit_breakers: BTreeMap<String, Breaker>,
}

impl Config {
    /// Adds all of the resources, or none if there is a problem. They cannot replace what is already there, and their
    /// routes get the rate limits under `defaults`. The provider decides which route gets which host and path.
    pub fn add(&mut self, mut resources: Resources, provenance: &Provenance) -> Result<(), Vec<Problem>> {
        for route in resources.routes.values_mut() {
            let missing = self.defaults.rate_limits.iter().filter(|name| !route.rate_limits.contains(name));
            route.rate_limits = missing.chain(&route.rate_limits).cloned().collect();
        }
        let problems = resources.problems(self, &Position::whole(provenance.clone()));
        if !problems.is_empty() {
            return Err(problems);
        }
        self.provenance.routes.extend(resources.routes.keys().map(|name| (name.clone(), provenance.clone())));
        self.provenance.upstreams.extend(resources.upstreams.keys().map(|name| (name.clone(), provenance.clone())));
        self.routes.extend(resources.routes);
        self.upstreams.extend(resources.upstreams);
        self.rate_limits.extend(resources.rate_limits);
        self.circuit_breakers.extend(resources.circuit_breakers);
        Ok(())
    }
}

impl Resources {
    fn problems(&self, config: &Config, position: &Position) -> Vec<Problem> {
        let mut problems = Vec::new();
        let mut report = |section: &str, name: &str, messages: Vec<String>| {
            for message in messages {
                problems.push(Problem::at_key(position, &format!("{section}.{name}"), message));
            }
        };
        for (section, names) in [
            ("routes", in_both(&self.routes, &config.routes)),
            ("upstreams", in_both(&self.upstreams, &config.upstreams)),
            ("rate_limits", in_both(&self.rate_limits, &config.rate_limits)),
            ("circuit_breakers", in_both(&self.circuit_breakers, &config.circuit_breakers)),
        ] {
            for name in names {
                report(section, name, vec!["this name is already in use".to_owned()]);
            }
        }
        let upstream = |name: &String| self.upstreams.get(name).or(config.upstreams.get(name));
        let limit = |name: &String| self.rate_limits.get(name).or(config.rate_limits.get(name));
        let breaker = |name: &String| self.circuit_breakers.get(name).or(config.circuit_breakers.get(name));
        for (name, route) in &self.routes {
            let flags = route.degrade_on.iter().chain(route.parts.iter().flat_map(|part| &part.degrade_on));
            let messages = [
                undefined("upstream", route.upstreams(), upstream),
                undefined("rate limit", &route.rate_limits, limit),
                undefined("circuit breaker", &route.circuit_breaker, breaker),
                undefined("in-flight limit", &route.in_flight_limits, |name| config.in_flight_limits.get(name)),
                undefined("flag", flags, |name| config.flags.get(name)),
                routes::excessive_costs(route, upstream, limit),
                Vec::from_iter(route.queue().map(|_| template::NO_QUEUE.to_owned())),
            ];
            report("routes", name, messages.concat());
        }
        for (name, upstream) in &self.upstreams {
            report("upstreams", name, undefined("rate limit", &upstream.rate_limits, limit));
        }
        problems
    }
}

fn in_both<'a, T>(new: &'a BTreeMap<String, T>, existing: &BTreeMap<String, T>) -> Vec<&'a String> {
    new.keys().filter(|name| existing.contains_key(*name)).collect()
}

/// A message for each of `names` that `find` does not know.
fn undefined<'a, T>(
    what: &str,
    names: impl IntoIterator<Item = &'a String>,
    find: impl Fn(&String) -> Option<T>,
) -> Vec<String> {
    let unknown = names.into_iter().filter(|name| find(name).is_none());
    unknown.map(|name| format!("`{name}`: no {what} has this name")).collect()
}
