//! Reports on each Ingress. Its problems go to the log and to Kubernetes events, and the address of `publish_service`
//! goes into its status.

use std::sync::Arc;

use k8s_openapi::api::core::v1::Service;
use k8s_openapi::api::networking::v1::Ingress;
use kube::api::{Patch, PatchParams};
use kube::runtime::events::{Event, EventType, Recorder, Reporter};
use kube::{Api, Client, Resource};
use serde_json::{Value, json};

use super::watch::{Cluster, Id, id_of};
use crate::base::clock;
use crate::config::kubernetes::Watched;
use crate::policy::{Micros, SECOND};
use crate::providers::ingresses::{Problems, SOURCE};
use crate::runtime::Gateway;
use crate::telemetry::events::{self, Kind};
use crate::telemetry::logging::Throttle;

/// The API server's limit on an event's text.
const MAX_NOTE_BYTES: usize = 1024;
const CALL_TIMEOUT: Micros = 5 * SECOND;
/// How soon a load balancer's new address is noticed.
const POLL_INTERVAL: Micros = 10 * SECOND;

pub async fn report(gateway: &Gateway, cluster: &Cluster, client: Client, watched: &Watched) {
    let instance = Some(rustix::system::uname().nodename().to_string_lossy().into_owned());
    let recorder = Recorder::new(client.clone(), Reporter { controller: "tidegate".to_owned(), instance });
    let (mut changes, mut told) = (gateway.changes.subscribe(), None::<Arc<Problems>>);
    loop {
        clock::within(POLL_INTERVAL, changes.changed()).await;
        let Some(problems) = gateway.snapshot.load().loaded.ingresses.as_ref().map(|now| now.problems.clone()) else {
            continue;
        };
        let before = told.replace(problems.clone()).unwrap_or_else(|| {
            events::notice(Kind::RuleSource, SOURCE, format!("the cluster is read: {} Ingresses", problems.len()));
            Arc::default()
        });
        let (ingresses, mut warnings) = (cluster.ingresses(), Vec::new());
        for ingress in &ingresses {
            let (namespace, name) = id_of(&**ingress);
            let name = format!("{namespace}/{name}");
            let Some(now) = problems.get(&name).filter(|now| before.get(&name) != Some(now)) else { continue };
            if now.is_empty() {
                events::notice(Kind::RuleSource, &name, format!("Ingress {name} is served"));
            } else {
                events::trouble(Kind::RuleSource, &name, format!("Ingress {name}: {}", now.join("; ")));
                warnings.push((ingress.object_ref(&()), warning(now.join("; "))));
            }
        }
        for (ingress, event) in &warnings {
            call("write an event", recorder.publish(event, ingress)).await;
        }
        if let Some(service) = &watched.publish_service {
            publish_address(&client, service, &ingresses).await;
        }
    }
}

fn warning(mut note: String) -> Event {
    note.truncate(note.floor_char_boundary(MAX_NOTE_BYTES));
    let (reason, action) = ("NotServedAsWritten".to_owned(), "Sync".to_owned());
    Event { type_: EventType::Warning, reason, note: Some(note), action, secondary: None }
}

async fn publish_address(client: &Client, (namespace, name): &Id, ingresses: &[Arc<Ingress>]) -> Option<()> {
    let service =
        call("read `publish_service`", Api::<Service>::namespaced(client.clone(), namespace).get(name)).await?;
    let balancers = service.status.and_then(|status| status.load_balancer?.ingress).unwrap_or_default();
    let external: Vec<_> = service.spec.into_iter().flat_map(|spec| spec.external_ips).flatten().map(Some).collect();
    let mut wanted: Vec<_> = balancers.iter().map(|balancer| (&balancer.ip, &balancer.hostname)).collect();
    wanted.extend(external.iter().filter(|ip| balancers.iter().all(|own| own.ip != **ip)).map(|ip| (ip, &None)));
    let addresses: Value = wanted.iter().map(|(ip, hostname)| json!({"ip": ip, "hostname": hostname})).collect();
    let patch = Patch::Merge(json!({"status": {"loadBalancer": {"ingress": addresses}}}));
    for ingress in ingresses {
        let shown =
            ingress.status.iter().filter_map(|status| status.load_balancer.as_ref()?.ingress.as_ref()).flatten();
        if !shown.map(|balancer| (&balancer.ip, &balancer.hostname)).eq(wanted.iter().copied()) {
            let (namespace, name) = id_of(&**ingress);
            let api = Api::<Ingress>::namespaced(client.clone(), &namespace);
            call("write an Ingress's status", api.patch_status(&name, &PatchParams::default(), &patch)).await;
        }
    }
    Some(())
}

pub async fn call<T>(what: &str, request: impl Future<Output = kube::Result<T>>) -> Option<T> {
    static WARNINGS: Throttle = Throttle::new();
    let why = match clock::within(CALL_TIMEOUT, request).await {
        Some(Ok(answer)) => return Some(answer),
        Some(Err(error)) => anyhow::Error::new(error).root_cause().to_string(),
        None => "the API server does not answer".to_owned(),
    };
    if WARNINGS.is_due() {
        tracing::warn!("kubernetes: cannot {what}: {why}");
    }
    None
}
