//! Sends a request straight to the fallbacks while one of the route's flags is on.

use std::sync::Arc;

use crate::features::fallback::flag::Flag;
use crate::features::phases::{Exchange, Stage};
use crate::http::{Answer, Cause};

pub struct Degrade<S> {
    flags: Vec<Arc<Flag>>,
    next: S,
}

impl<S> Degrade<S> {
    pub fn new(flags: Vec<Arc<Flag>>, next: S) -> Self {
        Self { flags, next }
    }
}

impl<S: Stage> Stage for Degrade<S> {
    async fn call<'a>(&'a self, exchange: &mut Exchange<'a>) -> Answer {
        if let Some(flag) = self.flags.iter().find(|flag| exchange.is_flagged(flag)) {
            exchange.recorder().note("tidegate.flag", &flag.name);
            return Err(Cause::Degraded.into());
        }
        self.next.call(exchange).await
    }
}
