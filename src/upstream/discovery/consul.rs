//! A service's healthy instances in Consul's catalog.

use std::net::SocketAddr;

use http::StatusCode;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;

use super::Instance;
use crate::config::upstreams::ConsulService;
use crate::upstream::consul::{BlockingQuery, Client, describe};

pub(super) struct Catalog(BlockingQuery);

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct ServiceEntry {
    node: Node,
    service: Service,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Node {
    address: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Service {
    /// Empty if the service is at its node's address.
    #[serde(default)]
    address: String,
    #[serde(default)]
    port: u16,
    weights: Option<Weights>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Weights {
    passing: u32,
}

impl Catalog {
    pub fn new(upstream: &str, config: &ConsulService, dns_servers: &[SocketAddr]) -> Self {
        let mut query = form_urlencoded::Serializer::new(String::new());
        query.append_pair("passing", "true");
        query.extend_pairs(config.tags.iter().map(|tag| ("tag", tag)));
        query.extend_pairs(config.datacenter.iter().map(|datacenter| ("dc", datacenter)));
        let service = utf8_percent_encode(&config.service, const { &NON_ALPHANUMERIC.remove(b'-').remove(b'_') });
        let target = format!("/v1/health/service/{service}?{}", query.finish());
        Self(BlockingQuery::new(Client::new(upstream, &config.agent, dns_servers), target))
    }

    /// Returns when the instances change, or after about `seconds`.
    pub async fn next(&mut self, seconds: u64) -> Result<Vec<Instance>, String> {
        let response = self.0.next(seconds).await?;
        if response.status() != StatusCode::OK {
            return Err(describe(&response));
        }
        let entries: Vec<ServiceEntry> = serde_json::from_slice(response.body())
            .map_err(|_| "the answer is not Consul's list of a service's instances")?;
        // Consul does not refuse a token that lacks permission. It leaves out what the token may not see.
        let is_filtered = response.headers().get("x-consul-results-filtered-by-acls").is_some_and(|it| it == "true");
        if entries.is_empty() && is_filtered {
            return Err("the token may not read the service or its nodes".to_owned());
        }
        let instance = |ServiceEntry { node, service }| Instance {
            host: if service.address.is_empty() { node.address } else { service.address },
            port: service.port,
            weight: service.weights.map_or(1, |weights| weights.passing),
            is_standby: false,
            addresses: Vec::new(),
        };
        Ok(entries.into_iter().map(instance).collect())
    }
}
