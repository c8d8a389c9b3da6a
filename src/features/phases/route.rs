//! What filters and stages know about the route that they serve.

use std::sync::Arc;

use crate::config::routes as config;
use crate::features::fallback::flag::Flag;
use crate::telemetry::route_metrics::RouteMetrics;

#[derive(Clone)]
pub struct RouteInfo {
    pub config: Arc<config::Route>,
    pub metrics: Arc<RouteMetrics>,
    /// A hash of the route's name, with a key that clients cannot know.
    pub hash: u64,
    /// Every flag that is on or can turn itself on. Upstreams are told which of them are on.
    pub live_flags: Arc<[Arc<Flag>]>,
}

impl RouteInfo {
    pub fn name(&self) -> &str {
        self.metrics.route()
    }
}
