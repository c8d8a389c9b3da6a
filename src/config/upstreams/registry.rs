//! The registries that list an upstream's servers.

use std::fmt;

use http::HeaderValue;

use super::Origin;
use crate::config::stores::Consul;
use crate::config::syntax::{As, Deserialize, Field, JsonSchema, Section, Syntax};
use crate::config::tls::{ClientTls, ClientTlsKeys};

#[derive(Clone, Debug, PartialEq)]
pub struct Registry {
    pub query: RegistryQuery,
    /// Its servers are reached over TLS.
    pub https: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum RegistryQuery {
    Consul(Box<ConsulService>),
    Srv(String),
}

#[derive(Clone, Debug, PartialEq)]
pub struct ConsulService {
    pub agent: Consul,
    pub service: String,
    pub tags: Vec<String>,
    pub datacenter: Option<String>,
}

/// What is asked for. It leaves out the agent, so the last servers still apply if the agent moves.
impl fmt::Display for RegistryQuery {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Srv(name) => write!(out, "SRV record {name}"),
            Self::Consul(consul) => {
                write!(out, "Consul service {}", consul.service)?;
                if !consul.tags.is_empty() {
                    write!(out, " tagged {}", consul.tags.join(" and "))?;
                }
                consul.datacenter.as_ref().map_or(Ok(()), |datacenter| write!(out, " in {datacenter}"))
            }
        }
    }
}

/// # Consul service
///
/// The service's instances that pass all their health checks, each with its own port and weight.
#[derive(Deserialize, JsonSchema)]
pub(super) struct ConsulServiceKeys {
    /// The URL of a Consul agent, such as `http://127.0.0.1:8500`.
    #[serde(with = "As::<Origin>")]
    url: Origin,
    /// The service's name in the catalog.
    #[serde(with = "As::<String>")]
    service: String,
    /// Takes only the instances that have all of these tags.
    #[serde(with = "As::<Vec<String>>")]
    tags: Vec<String>,
    /// The datacenter to ask. By default it is the agent's own.
    #[serde(with = "As::<Option<String>>")]
    datacenter: Option<String>,
    /// The Consul ACL token. It needs `service:read` and `node:read`.
    #[serde(with = "As::<Option<HeaderValue>>")]
    token: Option<HeaderValue>,
    /// TLS settings for an `https://` URL.
    #[serde(with = "As::<ClientTlsKeys>")]
    #[schemars(extend("default" = {}))]
    tls: ClientTls,
}

impl Section for ConsulServiceKeys {
    type Value = RegistryQuery;

    fn validate(self, field: &Field) -> Option<Self::Value> {
        let Self { url, service, tags, datacenter, token, tls } = self;
        if service.is_empty() {
            return field.child("service")?.error("must not be empty");
        }
        Some(RegistryQuery::Consul(Box::new(ConsulService {
            agent: Consul::new(url, tls, token),
            service,
            tags,
            datacenter,
        })))
    }
}

pub(super) struct SrvName;

impl Syntax for SrvName {
    type Value = RegistryQuery;
    const NAME: &str = "DNS name";

    fn read(field: &Field) -> Option<Self::Value> {
        field.parse(|name| {
            let is_label = |label: &str| {
                (1..64).contains(&label.len()) && label.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c))
            };
            if name.len() > 254 || !name.strip_suffix('.').unwrap_or(name).split('.').all(is_label) {
                return Err("expected a name such as _http._tcp.search.internal, with no scheme or port");
            }
            Ok(RegistryQuery::Srv(name.to_owned()))
        })
    }
}
