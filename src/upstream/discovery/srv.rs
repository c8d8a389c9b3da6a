//! The targets of a name's SRV records (RFC 2782).

use std::net::SocketAddr;
use std::time::Instant;

use hickory_resolver::lookup::Lookup;
use hickory_resolver::proto::rr::RData;
use hickory_resolver::proto::rr::rdata::SRV;

use super::Instance;
use crate::base::clock;
use crate::policy::Micros;
use crate::upstream::dns::{self, Failure, LATEST, Resolver, SOONEST};

pub(super) struct Records {
    name: String,
    name_servers: Vec<SocketAddr>,
    due: Micros,
    is_slow: bool,
}

impl Records {
    pub fn new(name: &str, name_servers: &[SocketAddr]) -> Self {
        Self { name: name.to_owned(), name_servers: name_servers.to_vec(), due: 0, is_slow: false }
    }

    /// Looks the name up again once its last records have expired.
    pub async fn next(&mut self) -> Result<Vec<Instance>, String> {
        clock::sleep_until(self.due).await;
        let look_up = async || Resolver::current(&self.name_servers)?.look_up_srv(&self.name).await;
        let result = dns::slots::run(look_up, &mut self.is_slow).await;
        let time_left = |lookup: &Lookup| clock::micros(lookup.valid_until().saturating_duration_since(Instant::now()));
        self.due = clock::now() + result.as_ref().map_or(0, time_left).clamp(SOONEST, LATEST);
        match result {
            Ok(lookup) => Ok(instances(&lookup)),
            Err(Failure::NoSuchName) => Ok(Vec::new()),
            Err(Failure::NoAnswer(why)) => Err(why),
        }
    }
}

fn instances(lookup: &Lookup) -> Vec<Instance> {
    let mut records: Vec<&SRV> = Vec::new();
    for record in lookup.answers() {
        // The target `.` says that the service is not offered.
        if let RData::SRV(srv) = &record.data
            && !srv.target.is_root()
        {
            records.push(srv);
        }
    }
    let best_priority = records.iter().map(|srv| srv.priority).min();
    let instance = |srv: &SRV| {
        let sent_along = lookup.additionals().iter().filter(|record| record.name == srv.target);
        Instance {
            host: srv.target.to_ascii(),
            port: srv.port,
            weight: srv.weight.into(),
            is_standby: Some(srv.priority) != best_priority,
            addresses: sent_along.filter_map(|record| record.data.ip_addr()).collect(),
        }
    };
    records.into_iter().map(instance).collect()
}
