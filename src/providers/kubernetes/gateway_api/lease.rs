//! Elects the one replica that writes to the cluster. Replicas can disagree, for example during an upgrade, and would
//! then overwrite each other's status without end.

use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use k8s_openapi::jiff::Timestamp;
use kube::api::PostParams;
use kube::{Api, Client};
use tokio::sync::watch;

use crate::base::clock;
use crate::policy::{Micros, SECOND};
use crate::providers::kubernetes::feedback::call;
use crate::runtime::{Gateway, Phase};

const DURATION_SECONDS: i32 = 15;
const INTERVAL: Micros = 2 * SECOND;

struct Candidate {
    api: Api<Lease>,
    name: String,
    identity: String,
    /// The Lease's version, and since when it has had it. Expiry goes by this clock, since machines' clocks differ.
    seen: (Option<String>, Micros),
}

/// Keeps `leads` up to date while the gateway serves, and then gives the Lease up.
pub async fn campaign(gateway: &Gateway, client: Client, class: &str, leads: &watch::Sender<bool>) {
    let identity = format!("{}_{:08x}", gateway.name(), fastrand::u32(..));
    let mut candidate = Candidate {
        api: Api::default_namespaced(client),
        name: format!("tidegate-{class}"),
        identity,
        seen: (None, 0),
    };
    let mut phase = gateway.phase.subscribe();
    _ = phase.wait_for(|phase| *phase != Phase::Starting).await;
    while *phase.borrow_and_update() == Phase::Serving {
        let has_it = call("take the Lease for writing status", candidate.claim()).await == Some(true);
        leads.send_if_modified(|leads| std::mem::replace(leads, has_it) != has_it);
        clock::within(INTERVAL, phase.changed()).await;
    }
    if leads.send_replace(false) {
        call("give up the Lease", candidate.release()).await;
    }
}

impl Candidate {
    async fn claim(&mut self) -> kube::Result<bool> {
        let found = self.api.get_opt(&self.name).await?;
        let (exists, mut lease) = (found.is_some(), found.unwrap_or_default());
        if lease.metadata.resource_version != self.seen.0 {
            self.seen = (lease.metadata.resource_version.clone(), clock::now());
        }
        let has_expired = clock::now() - self.seen.1 > DURATION_SECONDS as u64 * SECOND;
        if holder(&lease).is_some_and(|holder| *holder != self.identity) && !has_expired {
            return Ok(false);
        }
        lease.metadata.name = Some(self.name.clone());
        lease.spec = Some(LeaseSpec {
            holder_identity: Some(self.identity.clone()),
            lease_duration_seconds: Some(DURATION_SECONDS),
            renew_time: Some(MicroTime(Timestamp::now())),
            ..LeaseSpec::default()
        });
        let options = PostParams::default();
        let written = if exists {
            self.api.replace(&self.name, &options, &lease).await
        } else {
            self.api.create(&options, &lease).await
        };
        match written {
            // Another replica was quicker.
            Err(kube::Error::Api(status)) if status.code == 409 => Ok(false),
            written => written.map(|_| true),
        }
    }

    async fn release(&self) -> kube::Result<()> {
        let lease = self.api.get(&self.name).await?;
        if holder(&lease) == Some(&self.identity) {
            self.api.replace(&self.name, &PostParams::default(), &Lease { spec: None, ..lease }).await?;
        }
        Ok(())
    }
}

fn holder(lease: &Lease) -> Option<&String> {
    lease.spec.as_ref()?.holder_identity.as_ref()
}
