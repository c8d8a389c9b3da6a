//! TLS Secrets → certificates. A Secret that turns bad leaves its last good certificate in use.

use std::collections::HashMap;
use std::sync::Arc;

use k8s_openapi::api::core::v1::Secret;
use k8s_openapi::api::networking::v1::Ingress;
use rustls::sign::CertifiedKey;

use super::watch::{Cluster, Id};
use crate::config::pattern::{covering, parse_host};
use crate::config::tls;

/// Parsed once for each version of a Secret.
#[derive(Default)]
pub struct Certificates(HashMap<Id, Parsed>);

#[derive(Default)]
pub struct Parsed {
    version: Option<String>,
    pub key: Option<Arc<CertifiedKey>>,
    pub problem: Option<String>,
}

/// The name of the Secret that the Ingress gives for one of its hosts.
pub fn secret_for<'a>(ingress: &'a Ingress, host: &str) -> Option<&'a String> {
    let entries = || ingress.spec.iter().flat_map(|spec| spec.tls.iter().flatten());
    let lists = |hosts: &[String], name: &str| hosts.iter().any(|each| parse_host(each).is_ok_and(|each| each == name));
    let listed = covering(host)
        .find_map(|name| entries().find(|tls| tls.hosts.as_ref().is_some_and(|hosts| lists(hosts, name))));
    listed.or_else(|| entries().find(|tls| tls.hosts.as_ref().is_none_or(Vec::is_empty)))?.secret_name.as_ref()
}

impl Certificates {
    pub fn get(&mut self, id: &Id, cluster: &Cluster) -> &Parsed {
        let parsed = self.0.entry(id.clone()).or_default();
        match cluster.secrets.get(id) {
            None => {
                let problem = Some("there is no such Secret of type kubernetes.io/tls".to_owned());
                *parsed = Parsed { problem, ..Parsed::default() };
            }
            Some(secret) if secret.metadata.resource_version != parsed.version => {
                parsed.version.clone_from(&secret.metadata.resource_version);
                parsed.problem = parse(&secret).map(|key| parsed.key = Some(key)).err();
            }
            Some(_) => {}
        }
        parsed
    }

    pub fn retain(&mut self, is_used: impl Fn(&Id) -> bool) {
        self.0.retain(|id, _| is_used(id));
    }
}

fn parse(secret: &Secret) -> Result<Arc<CertifiedKey>, String> {
    let entry = |name| secret.data.as_ref().and_then(|data| data.get(name)).map_or(&[][..], |bytes| &bytes.0);
    let chain = tls::parse_certificates(entry("tls.crt")).map_err(|why| format!("tls.crt {why}"))?;
    tls::pair_up(chain, tls::parse_key(entry("tls.key")).map_err(|why| format!("tls.key {why}"))?)
}
