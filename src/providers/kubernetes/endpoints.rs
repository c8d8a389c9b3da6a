//! Finds the addresses of the pods behind a Service's port.

use std::collections::BTreeSet;
use std::fmt;
use std::net::SocketAddr;

use k8s_openapi::api::core::v1::ServicePort;
use k8s_openapi::api::discovery::v1::EndpointConditions;
use k8s_openapi::api::networking::v1::IngressBackend;
use serde_json::Value;

use super::watch::{Cluster, Id};
use crate::config::upstreams::{Origin, Server};

/// A Service in an Ingress's own namespace.
#[derive(Clone, PartialEq)]
pub struct Backend {
    pub service: String,
    /// A name or a number.
    pub port: String,
}

impl Backend {
    pub fn of(backend: &IngressBackend) -> Option<Self> {
        let service = backend.service.as_ref()?;
        let port = service.port.as_ref()?;
        let port = port.number.map(|number| number.to_string()).or(port.name.clone())?;
        Some(Self { service: service.name.clone(), port })
    }

    /// Replaces each `upstream: SERVICE:PORT` in fallback steps by the name of an upstream of `owner`. So a step can go
    /// only to a Service in the owner's namespace.
    pub fn name_in_steps(steps: &mut Value, owner: &str) -> Result<Vec<Self>, &'static str> {
        let steps = if let Value::Array(steps) = steps { &mut steps[..] } else { std::slice::from_mut(steps) };
        let mut backends = Vec::new();
        for upstream in steps.iter_mut().filter_map(|step| step.get_mut("upstream")) {
            let backend = upstream.as_str().and_then(Self::parse);
            let backend = backend.ok_or("write an `upstream` as SERVICE:PORT, of a Service in this namespace")?;
            *upstream = backend.upstream_name(owner).into();
            backends.push(backend);
        }
        Ok(backends)
    }

    fn parse(text: &str) -> Option<Self> {
        let is_name = |name: &str| !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '-');
        let (service, port) = text.split_once(':').filter(|(service, port)| is_name(service) && is_name(port))?;
        Some(Self { service: service.to_owned(), port: port.to_owned() })
    }

    pub fn upstream_name(&self, ingress: &str) -> String {
        format!("{ingress}_{}_{}", self.service, self.port)
    }
}

impl fmt::Display for Backend {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}:{}", self.service, self.port)
    }
}

/// Where an Ingress's upstream gets its servers from.
#[derive(Clone)]
pub struct Supply {
    pub upstream: String,
    pub namespace: String,
    /// The first that has a pod is used.
    pub backends: Vec<Backend>,
    pub uses_tls: bool,
}

impl Supply {
    pub fn servers(&self, pods: &Pods) -> Vec<Server> {
        let of_backend = |Backend { service, port }: &Backend| {
            pods.servers(&(self.namespace.clone(), service.clone()), port).ok().filter(|servers| !servers.is_empty())
        };
        let mut servers = self.backends.iter().find_map(of_backend).unwrap_or_default();
        for server in &mut servers {
            server.origin.https = self.uses_tls;
        }
        servers
    }
}

/// Whether the Service says that this port takes HTTP/2 without TLS.
pub fn speaks_h2c(port: &ServicePort) -> bool {
    port.app_protocol.as_deref() == Some("kubernetes.io/h2c")
}

pub struct Pods<'a> {
    cluster: &'a Cluster,
}

impl<'a> Pods<'a> {
    pub fn of(cluster: &'a Cluster) -> Self {
        Self { cluster }
    }

    pub fn port(cluster: &Cluster, service: &Id, port: &str) -> Result<ServicePort, &'static str> {
        let found = cluster.services.get(service).ok_or("there is no such Service")?;
        let spec = found.spec.as_ref().filter(|spec| spec.type_.as_deref() != Some("ExternalName"));
        let spec = spec.ok_or("an ExternalName Service is not followed, since it can point outside its namespace")?;
        let mut ports = spec.ports.iter().flatten().filter(|each| each.protocol.as_deref().is_none_or(|p| p == "TCP"));
        let wanted = ports.find(|each| each.name.as_deref() == Some(port) || each.port.to_string() == port);
        wanted.cloned().ok_or("the Service has no such port")
    }

    pub fn port_speaks_h2c(&self, service: &Id, port: &str) -> bool {
        Self::port(self.cluster, service, port).is_ok_and(|port| speaks_h2c(&port))
    }

    /// The pods that are ready. If none is, the pods that are still serving while they shut down.
    pub fn servers(&self, service: &Id, port: &str) -> Result<Vec<Server>, &'static str> {
        let port_name = &Self::port(self.cluster, service, port)?.name.unwrap_or_default();
        let with = |holds: fn(&EndpointConditions) -> bool| -> BTreeSet<SocketAddr> {
            self.cluster.slices.addresses(service, port_name, holds).into_iter().collect()
        };
        let mut addresses = with(|conditions| conditions.ready != Some(false));
        if addresses.is_empty() {
            // The API takes an absent `serving` for true. As in kube-proxy, that is no reason to use a pod that is starting.
            addresses = with(|conditions| conditions.serving.unwrap_or(conditions.terminating == Some(true)));
        }
        // A dual-stack Service lists each pod twice.
        if addresses.iter().any(SocketAddr::is_ipv4) {
            addresses.retain(SocketAddr::is_ipv4);
        }
        let server = |address| Ok(Server::at(Origin::of_server(&format!("http://{address}"))?));
        addresses.into_iter().map(server).collect()
    }
}
