//! BackendTLSPolicy: which Service ports are reached over TLS, and how their certificates are checked.

use std::collections::hash_map::Entry;
use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use rustls::pki_types::ServerName;

use super::references::Certificates;
use super::resources::{BackendTlsPolicy, BackendValidation};
use super::status::{Condition, Failure, Outcome, Update, ancestor_ref, fail};
use super::watch::key_of;
use crate::config::tls::{ClientTls, SubjectName};
use crate::providers::kubernetes::watch::{Cluster, Id, id_of};

#[derive(Default)]
pub struct TlsPolicies {
    /// By Service, and the name of its port if the policy is for one. `None` if the policy is invalid.
    by_target: HashMap<(Id, Option<String>), Option<ClientTls>>,
    policies: Vec<Resolved>,
}

struct Resolved {
    object: Arc<BackendTlsPolicy>,
    accepted: Outcome,
    resolved: Outcome,
}

impl TlsPolicies {
    pub fn resolve(cluster: &Cluster, certificates: &mut Certificates) -> Self {
        let mut all = Self::default();
        for object in cluster.gateway_api.tls_policies.oldest_first() {
            let (validation, namespace) = (&object.spec.validation, id_of(&*object).0);
            let authorities =
                certificates.authorities(cluster, &key_of(&object), &validation.ca_certificate_refs, "InvalidKind");
            let has_roots = match &*validation.well_known_ca_certificates {
                "" => authorities.usable(),
                "System" => Ok(()),
                other => fail("Invalid", format!("the only well-known certificates are `System`, not {other}")),
            };
            let tls = has_roots.and_then(|()| with_names(ClientTls::trusting(authorities.roots), validation));
            let mut accepted = tls.clone().map(drop);
            for target in &object.spec.target_refs {
                let key = (target.id_from(&namespace), target.section_name.clone());
                if !target.is_core("Service") {
                    accepted = accepted.and(fail("Invalid", "a target must be a Service"));
                } else if let Entry::Vacant(entry) = all.by_target.entry(key) {
                    entry.insert(tls.clone().ok());
                } else {
                    accepted = fail("Conflicted", format!("an older policy has the target {}", target.name));
                }
            }
            all.policies.push(Resolved { object, accepted, resolved: authorities.resolved });
        }
        all
    }

    /// `None` for a port without TLS, and `Some(None)` for one whose policy is invalid.
    pub fn of_port(&self, service: &Id, port_name: Option<&String>) -> Option<&Option<ClientTls>> {
        let find = |section: Option<&String>| self.by_target.get(&(service.clone(), section.cloned()));
        find(port_name).or_else(|| find(None))
    }

    /// The Services whose TLS differs in `other`.
    pub fn differences<'a>(&'a self, other: &'a Self) -> impl Iterator<Item = &'a Id> {
        let targets = self.by_target.keys().chain(other.by_target.keys());
        targets.filter(|target| self.by_target.get(target) != other.by_target.get(target)).map(|(service, _)| service)
    }

    /// `gateways_of` finds the Gateways that send requests to a Service.
    pub fn updates(
        &self,
        cluster: &Cluster,
        gateways_of: impl Fn(&Id) -> BTreeSet<Id>,
        controller: &str,
    ) -> Vec<Update> {
        let update = |Resolved { object, accepted, resolved }: &Resolved| {
            let namespace = id_of(&**object).0;
            let targets = object.spec.target_refs.iter();
            let gateways: BTreeSet<Id> = targets.flat_map(|target| gateways_of(&target.id_from(&namespace))).collect();
            let accepted = accepted.clone().and(has_ports(object, cluster));
            let conditions = [Condition::of("Accepted", &accepted), Condition::of("ResolvedRefs", resolved)];
            let ancestor = |gateway: &Id| (ancestor_ref("Gateway", gateway), conditions.to_vec());
            Update::of_policy(object, gateways.iter().map(ancestor).collect(), controller)
        };
        self.policies.iter().filter_map(update).collect()
    }
}

fn with_names(mut tls: ClientTls, validation: &BackendValidation) -> Result<ClientTls, Failure> {
    let name = ServerName::try_from(validation.hostname.clone());
    tls.server_name = Some(name.or_else(|_| fail("Invalid", "`hostname` is not a host name"))?);
    for name in &validation.subject_alt_names {
        tls.subject_names.push(match &*name.r#type {
            "Hostname" => SubjectName::Host(name.hostname.clone()),
            "URI" => SubjectName::Uri(name.uri.clone()),
            other => return fail("Invalid", format!("a name of type {other} cannot be checked")),
        });
    }
    Ok(tls)
}

fn has_ports(policy: &BackendTlsPolicy, cluster: &Cluster) -> Outcome {
    for target in policy.spec.target_refs.iter().filter(|target| target.section_name.is_some()) {
        let service = cluster.services.get(&target.id_from(&id_of(policy).0));
        let mut ports = service.iter().filter_map(|service| service.spec.as_ref()?.ports.as_ref()).flatten();
        if !ports.any(|port| port.name == target.section_name) {
            return fail(
                "TargetNotFound",
                format!("Service {} has no port with the name in `sectionName`", target.name),
            );
        }
    }
    Ok(())
}
