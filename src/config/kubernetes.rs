//! `kubernetes`.

use std::collections::BTreeMap;
use std::sync::Arc;

use ipnet::IpNet;

use super::pattern;
use super::syntax::{As, Choice, Deserialize, Field, JsonSchema, Located, Map, OneOf, Section, Syntax};
use super::tls::IngressCertificates;

#[derive(Clone)]
pub struct Kubernetes {
    pub watched: Watched,
    /// The namespaces that may use a host; a leading dot stands for `*.`.
    pub hosts: BTreeMap<String, Vec<String>>,
    pub nginx_defaults: bool,
    pub certificates: Arc<IngressCertificates>,
}

impl Kubernetes {
    /// False if `hosts` gives this host to other namespaces.
    pub fn lets_use(&self, namespace: &str, host: &str) -> bool {
        let owners = pattern::covering(host).find_map(|name| self.hosts.get(name));
        owners.is_none_or(|owners| owners.iter().any(|owner| owner == namespace))
    }

    /// The hosts that `hosts` gives to other namespaces, of those under a wildcard. The empty name covers all.
    pub fn closed_under(&self, namespace: &str, wildcard: &str) -> impl Iterator<Item = &String> {
        let is_under =
            move |host: &&String| wildcard.is_empty() || (wildcard.starts_with('.') && host.ends_with(wildcard));
        self.hosts.keys().filter(is_under).filter(move |host| !self.lets_use(namespace, host))
    }
}

#[derive(Clone, PartialEq)]
pub struct Watched {
    pub ingress_class: Option<String>,
    pub gateway_api: Option<GatewaySettings>,
    /// Empty for all.
    pub namespaces: Vec<String>,
    /// Its namespace and name.
    pub publish_service: Option<(String, String)>,
    /// Whether a listener has `tls: kubernetes`, so that Secrets must be watched.
    pub secrets: bool,
}

#[derive(Clone, PartialEq)]
pub struct GatewaySettings {
    pub class: String,
    pub addresses: Vec<IpNet>,
    pub services: Option<ServiceType>,
    pub proxy_protocol: bool,
    pub publish_service: Option<(String, String)>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum ServiceType {
    LoadBalancer,
    ClusterIp,
}

impl ServiceType {
    pub fn name(self) -> &'static str {
        match self {
            Self::LoadBalancer => "LoadBalancer",
            Self::ClusterIp => "ClusterIP",
        }
    }
}

impl Choice for ServiceType {
    fn choices() -> Vec<(&'static str, Self)> {
        [Self::LoadBalancer, Self::ClusterIp].map(|each| (each.name(), each)).into()
    }
}

/// # Kubernetes
///
/// The gateway uses the cluster in `KUBECONFIG` or `~/.kube/config`, or else the one that its pod runs in. Ingresses
/// set their options with [annotations](#ingress-annotations). Write `ingress_class`, `gateway_class` or both.
#[derive(Deserialize, JsonSchema)]
pub(super) struct KubernetesKeys {
    /// The gateway serves the Ingresses of this class.
    #[serde(with = "As::<Option<ObjectName>>")]
    ingress_class: Option<String>,
    /// The gateway serves the [Gateways](gateway-api.md) of this GatewayClass. The class's `controllerName` must be
    /// `tidegate/` followed by its name.
    #[serde(with = "As::<Option<ObjectName>>")]
    gateway_class: Option<String>,
    /// Addresses and networks that this machine can listen on. Each Gateway gets an address of its own from them.
    #[serde(with = "As::<Vec<IpNet>>")]
    gateway_addresses: Vec<IpNet>,
    /// Makes a Service of this type for each Gateway. It leads to the pods of `publish_service`, or to the Gateway's
    /// address from `gateway_addresses`.
    #[serde(with = "As::<Option<OneOf<ServiceType>>>")]
    gateway_services: Option<ServiceType>,
    /// Like a listener's `proxy_protocol`, for the listeners of all Gateways.
    #[serde(with = "As::<bool>")]
    #[schemars(extend("default" = false))]
    gateway_proxy_protocol: bool,
    /// The namespaces to watch. By default, all of them.
    #[serde(with = "As::<Vec<ObjectName>>")]
    namespaces: Vec<String>,
    /// The gateway's own Service. The address of its load balancer is written into the status of each Ingress, and
    /// of each Gateway that has no address of its own.
    #[serde(with = "As::<Option<ServiceName>>")]
    publish_service: Option<(String, String)>,
    /// For each host, the namespaces that may use it. A host that is not listed belongs to the namespace that used it
    /// first.
    #[serde(with = "As::<Map<Located<Vec<ObjectName>>>>")]
    hosts: Vec<(String, (Field, Vec<String>))>,
    /// Gives every Ingress [the defaults of ingress-nginx](ingress-nginx.md#defaults), such as its limit of 1 MiB on
    /// request bodies.
    #[serde(with = "As::<bool>")]
    #[schemars(extend("default" = false))]
    nginx_defaults: bool,
}

impl Section for KubernetesKeys {
    type Value = Kubernetes;

    fn validate(self, field: &Field) -> Option<Self::Value> {
        if !cfg!(feature = "kubernetes") {
            return field.error("this binary was built without the cargo feature `kubernetes`");
        }
        let mut hosts = BTreeMap::new();
        for (host, (entry, namespaces)) in self.hosts {
            if let Some(host) = entry.ok_or_report(pattern::parse_host(&host)) {
                hosts.insert(host, namespaces);
            }
        }
        check_classes(field, self.gateway_services);
        if self.gateway_proxy_protocol && !field.scope().has_trusted_proxies {
            field.forbid(&["gateway_proxy_protocol"], "list the load balancers that send it in `trusted_proxies`");
        }
        let Self { ingress_class, namespaces, publish_service, .. } = self;
        let gateway_api = self.gateway_class.map(|class| GatewaySettings {
            class,
            addresses: self.gateway_addresses,
            services: self.gateway_services,
            proxy_protocol: self.gateway_proxy_protocol,
            publish_service: publish_service.clone(),
        });
        // `secrets` is set once the listeners have been read.
        let watched = Watched { ingress_class, gateway_api, namespaces, publish_service, secrets: false };
        Some(Kubernetes {
            watched,
            hosts,
            nginx_defaults: self.nginx_defaults,
            certificates: field.scope().ingress_certificates.clone(),
        })
    }
}

fn check_classes(field: &Field, services: Option<ServiceType>) {
    if !field.has("gateway_class") {
        field
            .forbid(&["gateway_addresses", "gateway_services", "gateway_proxy_protocol"], "this needs `gateway_class`");
        if !field.has("ingress_class") {
            field.report("write `ingress_class`, `gateway_class` or both");
        }
    } else if field.has("gateway_addresses") {
        if services == Some(ServiceType::LoadBalancer) {
            field.forbid(&["gateway_services"], "with `gateway_addresses`, only ClusterIP is possible");
        }
    } else if !field.has("publish_service") {
        field.forbid(&["gateway_services"], "this needs `publish_service`, which says where the gateway's pods are");
    }
}

pub(super) struct ObjectName;

impl Syntax for ObjectName {
    type Value = String;
    const NAME: &str = "name";

    fn read(field: &Field) -> Option<Self::Value> {
        field.parse(parse_name)
    }
}

pub(super) struct ServiceName;

impl Syntax for ServiceName {
    type Value = (String, String);
    const NAME: &str = "`NAMESPACE/NAME`";

    fn read(field: &Field) -> Option<Self::Value> {
        field.parse(|text| {
            let (namespace, name) = text.split_once('/').ok_or("expected NAMESPACE/NAME")?;
            Ok::<_, &str>((parse_name(namespace)?, parse_name(name)?))
        })
    }
}

fn parse_name(text: &str) -> Result<String, &'static str> {
    let is_name = !text.is_empty() && text.chars().all(|c| matches!(c, 'a'..='z' | '0'..='9' | '-' | '.'));
    is_name.then(|| text.to_owned()).ok_or("a name in Kubernetes is lower-case letters, digits, `-` and `.`")
}
