//! Turns a rule's references to Services into upstreams.

use std::sync::Arc;

use http::{HeaderMap, StatusCode};

use super::filters;
use super::listeners::Parent;
use super::references;
use super::resources::{BackendRef, Reference, RequestMirror};
use super::routes::Context;
use super::status::{Failure, Outcome, fail};
use super::traffic_policies::Overlay;
use super::watch::Key;
use crate::config::KNOWN_METHODS;
use crate::config::breakers::Breaker;
use crate::config::header_edits::HeaderEdits;
use crate::config::messages::FixedAnswer;
use crate::config::routes::Target;
use crate::config::routes::release::{Mirror, Side};
use crate::config::tls::ClientTls;
use crate::config::upstreams::{Protocol, Retries, Upstream};
use crate::providers::kubernetes::endpoints::{Pods, speaks_h2c};
use crate::providers::kubernetes::watch::Id;

const MAX_MIRRORED_IN_FLIGHT: u32 = 256;

/// An upstream, and the Service port whose pods are its servers.
#[derive(PartialEq)]
pub struct Backend {
    pub upstream: Arc<Upstream>,
    pub service: Id,
    pub port: u16,
    pub uses_tls: bool,
    pub breaker: Option<Arc<Breaker>>,
}

/// Collects the backends of one route resource on one Gateway.
pub struct Backends<'a> {
    context: &'a Context<'a>,
    route: &'a Key,
    parent: &'a Parent,
    pub overlay: Overlay<'a>,
    /// By the upstream's name.
    pub found: Vec<(String, Backend)>,
    /// Those that the route may use, whether or not they exist.
    pub services: Vec<Id>,
    /// The first reference that is not valid.
    pub resolved: Outcome,
}

pub fn answer(status: StatusCode) -> Target {
    Target::Respond(FixedAnswer { status, headers: HeaderMap::new(), body: Default::default() })
}

impl<'a> Backends<'a> {
    pub fn new(context: &'a Context<'a>, route: &'a Key, parent: &'a Parent, overlay: Overlay<'a>) -> Self {
        Self { context, route, parent, overlay, found: Vec::new(), services: Vec::new(), resolved: Ok(()) }
    }

    pub fn note(&mut self, outcome: Outcome) {
        if self.resolved.is_ok() {
            self.resolved = outcome;
        }
    }

    /// Where a rule's requests go. The share of a backend that is not valid is answered with `if_invalid`. `rule` is the
    /// start of the names of upstreams that only this rule uses.
    pub fn target(
        &mut self,
        list: &[BackendRef],
        retries: Option<&Retries>,
        rule: &str,
        if_invalid: StatusCode,
    ) -> Result<Target, String> {
        let (mut sides, mut invalid_weight) = (Vec::<Side>::new(), 0);
        for (index, backend) in list.iter().enumerate() {
            let mut upstream = self.context.blank.upstream.clone();
            for filter in &backend.filters {
                filters::apply_to_backend(filter, &mut upstream)?;
            }
            if let Some(retries) = retries {
                upstream.retries = retries.clone();
            }
            let weight = backend.weight.unwrap_or(1);
            let Some(name) = self.add(&backend.reference, upstream, &format!("{rule}_backend{index}")) else {
                invalid_weight += weight;
                continue;
            };
            match sides.iter_mut().find(|side| side.target.upstream() == Some(&name)) {
                Some(side) => side.weight += weight,
                None => sides.push(Side { target: Target::Upstream { name, path: None }, weight }),
            }
        }
        sides.push(Side { target: answer(if_invalid), weight: invalid_weight });
        sides.retain(|side| side.weight > 0);
        if sides.len() > 1 {
            return Ok(Target::Split(sides));
        }
        Ok(sides.pop().map_or_else(|| answer(if_invalid), |side| side.target))
    }

    /// The copies have the rule's `edits`. A mirror whose backend is not valid is left out.
    pub fn mirror(&mut self, filter: &RequestMirror, edits: &HeaderEdits, own_name: &str) -> Option<Mirror> {
        let upstream = Upstream { request_headers: edits.clone(), ..self.context.blank.upstream.clone() };
        let of_fraction =
            filter.fraction.as_ref().map(|part| 100.0 * part.numerator / part.denominator.unwrap_or(100.0));
        Some(Mirror {
            target: Target::Upstream { name: self.add(&filter.backend_ref, upstream, own_name)?, path: None },
            percent: filter.percent.or(of_fraction).unwrap_or(100.0),
            methods: KNOWN_METHODS.iter().filter_map(|name| name.parse().ok()).collect(),
            max_in_flight: MAX_MIRRORED_IN_FLIGHT,
        })
    }

    /// For a Service in a TrafficPolicy's own namespace, which needs no grant. The policy reports what is wrong with it.
    pub fn fallback(&mut self, service: Id, port: u16) -> Option<String> {
        let backend = self.resolve_service(service, port, self.context.blank.upstream.clone()).ok()?;
        self.insert(backend, None)
    }

    /// Returns the upstream's name. Routes share one upstream for each Service port, unless they change its settings.
    fn add(&mut self, to: &Reference, upstream: Upstream, own_name: &str) -> Option<String> {
        let is_shared = upstream == self.context.blank.upstream;
        let backend = self.resolve(to, upstream).map_err(|failure| self.note(Err(failure))).ok()?;
        self.insert(backend, (!is_shared).then_some(own_name))
    }

    fn insert(&mut self, mut backend: Backend, own_name: Option<&str>) -> Option<String> {
        let Backend { service: (namespace, service), port, .. } = &backend;
        let mut name = own_name.map_or_else(|| format!("Service_{namespace}_{service}_{port}"), str::to_owned);
        let has_retries = backend.upstream.retries != self.context.blank.upstream.retries;
        name += &self.overlay.apply_to_backend(&mut backend, has_retries)?;
        if backend.uses_tls && self.parent.backend_tls != Some(ClientTls::default()) {
            // Its connections carry this Gateway's certificate.
            name += &format!("_{}_{}", self.parent.gateway.0, self.parent.gateway.1);
        }
        self.found.push((name.clone(), backend));
        Some(name)
    }

    fn resolve(&mut self, to: &Reference, upstream: Upstream) -> Result<Backend, Failure> {
        if !to.is_core("Service") {
            return fail("InvalidKind", format!("{} {}: a backend must be a Service", to.kind, to.name));
        }
        let id = references::permitted(self.context.cluster, self.route, to)?;
        self.resolve_service(id, to.port.unwrap_or_default(), upstream)
    }

    fn resolve_service(&mut self, id: Id, port: u16, mut upstream: Upstream) -> Result<Backend, Failure> {
        self.services.push(id.clone());
        let listed = Pods::port(self.context.cluster, &id, &port.to_string())
            .or_else(|why| fail("BackendNotFound", format!("{}:{port}: {why}", id.1)))?;
        if speaks_h2c(&listed) {
            upstream.protocol = Protocol::Http2;
        }
        let policy = self.context.tls_policies.of_port(&id, listed.name.as_ref());
        match (policy, &self.parent.backend_tls) {
            (None, _) => {}
            (Some(Some(tls)), Some(of_gateway)) => {
                (upstream.tls, upstream.keeps_host) = (tls.presenting_as(of_gateway), true)
            }
            (Some(None), _) => {
                return fail("UnsupportedProtocol", format!("the BackendTLSPolicy of {} is not valid", id.1));
            }
            (_, None) => return fail("UnsupportedProtocol", "the Gateway's `clientCertificateRef` is not valid"),
        }
        Ok(Backend { upstream: Arc::new(upstream), service: id, port, uses_tls: policy.is_some(), breaker: None })
    }
}
