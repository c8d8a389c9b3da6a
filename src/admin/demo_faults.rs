//! The faults that the dashboard's buttons inject in the demo. Outside the demo, these API paths do not exist.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use axum::routing::post;
use axum::{Json, Router};
use serde_json::Value;

use crate::base::clock;
use crate::policy::{Micros, SECOND};

const LENGTH: Micros = 30 * SECOND;

#[derive(Default)]
pub struct DemoFaults {
    pub surge: DemoFault,
    pub slowdown: DemoFault,
    pub outage: DemoFault,
}

#[derive(Clone, Default)]
pub struct DemoFault {
    until: Arc<AtomicU64>,
}

impl DemoFault {
    /// Starting a fault that is already on never shortens it.
    pub fn start(&self, length: Micros) {
        self.until.fetch_max(clock::now() + length, Relaxed);
    }

    pub fn is_on(&self) -> bool {
        self.seconds_left() > 0
    }

    fn seconds_left(&self) -> u64 {
        self.until.load(Relaxed).saturating_sub(clock::now()).div_ceil(SECOND)
    }
}

impl DemoFaults {
    fn named(&self) -> [(&'static str, &DemoFault); 3] {
        [("surge", &self.surge), ("slowdown", &self.slowdown), ("outage", &self.outage)]
    }

    pub(super) fn status(&self) -> Value {
        self.named().into_iter().map(|(name, demo_fault)| (name, demo_fault.seconds_left())).collect()
    }

    /// POST starts one, and DELETE ends it.
    pub(super) fn router<S: Clone + Send + Sync + 'static>(self: &Arc<Self>) -> Router<S> {
        self.named().into_iter().fold(Router::new(), |router, (name, demo_fault)| {
            let lasting = |length| {
                let (all, demo_fault) = (self.clone(), demo_fault.clone());
                async move || {
                    demo_fault.until.store(clock::now() + length, Relaxed);
                    Json(all.status())
                }
            };
            router.route(&format!("/demo/{name}"), post(lasting(LENGTH)).delete(lasting(0)))
        })
    }
}
