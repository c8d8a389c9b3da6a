//! Active health checks: a GET to each server at an interval, where a 2xx or 3xx passes.

use std::collections::HashMap;
use std::sync::Weak;

use futures_util::future::join_all;
use http::{Method, Uri};

use super::fetch::add_user_agent;
use super::{Outgoing, Upstream};
use crate::base::clock;
use crate::config::upstreams::HealthCheck;
use crate::http::request_body::RequestBody;
use crate::telemetry::events::{self, Kind};

pub(super) async fn watch(upstream: Weak<Upstream>, check: HealthCheck) {
    let (target, upload) = (Uri::from(check.path.clone()), RequestBody::default());
    let request = Outgoing::own(&Method::GET, &target, &add_user_agent, &upload);
    // For each server, the checks in a row that disagree with its standing.
    let mut streaks = HashMap::new();
    while let Some(upstream) = upstream.upgrade() {
        let next_round = clock::now() + check.interval;
        let servers = upstream.servers();
        let results = join_all(servers.iter().map(|server| upstream.probe(server, &request, check.timeout))).await;
        let earlier = std::mem::take(&mut streaks);
        for (server, result) in servers.iter().zip(results) {
            let passed = result.is_ok_and(|status| status.is_success() || status.is_redirection());
            if passed == server.is_healthy() {
                continue;
            }
            let streak = earlier.get(&server.id).unwrap_or(&0) + 1;
            if streak < if passed { check.healthy_after } else { check.unhealthy_after } {
                streaks.insert(server.id, streak);
                continue;
            }
            server.set_healthy(passed);
            let subject = format!("{} at {}", upstream.name, server.address);
            match result {
                _ if passed => events::notice(Kind::Server, &subject, format!("upstream {subject} is healthy again")),
                Ok(status) => events::trouble(
                    Kind::Server,
                    &subject,
                    format!("upstream {subject} fails its health check: {status}"),
                ),
                Err(cause) => events::trouble(
                    Kind::Server,
                    &subject,
                    format!("upstream {subject} fails its health check: {cause}"),
                ),
            }
        }
        drop(upstream);
        clock::sleep_until(next_round).await;
    }
}
