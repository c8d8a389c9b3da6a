//! `kubernetes`.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::pattern;
use super::syntax::{As, Deserialize, Field, JsonSchema, Located, Map, Section, Syntax};
use super::tls::IngressCertificates;

#[derive(Clone)]
pub struct Kubernetes {
    pub watched: Watched,
    /// The namespaces that may use a host; a leading dot stands for `*.`.
    pub hosts: BTreeMap<String, Vec<String>>,
    pub nginx_defaults: bool,
    pub certificates: Arc<IngressCertificates>,
}

#[derive(Clone, PartialEq)]
pub struct Watched {
    pub ingress_class: String,
    /// Empty for all.
    pub namespaces: Vec<String>,
    /// Its namespace and name.
    pub publish_service: Option<(String, String)>,
    /// Whether a listener has `tls: kubernetes`, so that Secrets must be watched.
    pub secrets: bool,
}

/// # Kubernetes
///
/// The gateway uses the cluster in `KUBECONFIG` or `~/.kube/config`, or else the one that its pod runs in. Ingresses
/// set their options with [annotations](#ingress-annotations).
#[derive(Deserialize, JsonSchema)]
pub(super) struct KubernetesKeys {
    /// The gateway serves the Ingresses of this class.
    #[serde(with = "As::<ObjectName>")]
    ingress_class: String,
    /// The namespaces to watch. By default, all of them.
    #[serde(with = "As::<Vec<ObjectName>>")]
    namespaces: Vec<String>,
    /// The gateway's own Service. The address of its load balancer is written into the status of each Ingress.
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
        let Self { ingress_class, namespaces, publish_service, .. } = self;
        // `secrets` is set once the listeners have been read.
        let watched = Watched { ingress_class, namespaces, publish_service, secrets: false };
        Some(Kubernetes {
            watched,
            hosts,
            nginx_defaults: self.nginx_defaults,
            certificates: field.scope().ingress_certificates.clone(),
        })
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
