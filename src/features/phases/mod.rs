//! The three ways in which a feature can take part in a request: as a request filter, as a stage of the guard stack,
//! or as a response filter. `proxy/` decides their order.

mod cache_use;
mod components;
mod exchange;
mod route;

use std::ops::ControlFlow;

use futures_util::future::LocalBoxFuture;

pub use cache_use::{CacheResult, CacheUse, Validators};
pub use components::{Changes, Components};
pub use exchange::{Exchange, Redelivery, Role};
pub use route::RouteInfo;

use crate::http::request_body::RequestBody;
use crate::http::routing::Request;
use crate::http::{Answer, Response};

/// Runs once for each request, before any limit, fallback or upstream. It may change the request, name its caller or
/// answer it.
pub trait RequestFilter: Send + Sync {
    fn on_request<'a>(&'a self, request: &'a mut Request, body: &'a RequestBody) -> Filtering<'a>;

    /// A queued request passed the filters when it was accepted, so it cannot be refused now. This restores what
    /// `on_request` had found out about it.
    fn on_redelivery(&self, _request: &mut Request, _body: &[u8]) {}

    /// This much of the body is kept in memory, so that it can be read here and still be sent on.
    fn body_bytes_needed(&self) -> usize {
        0
    }
}

/// `Continue` passes the request on. `Break` answers it, and skips the later request filters and the guard stack.
pub type Flow = ControlFlow<Answer>;

/// What a request filter returns. One that can decide at once allocates nothing.
pub enum Filtering<'a> {
    Done(Flow),
    Waiting(LocalBoxFuture<'a, Flow>),
}

impl<'a> Filtering<'a> {
    pub fn wait(decision: impl Future<Output = Flow> + 'a) -> Self {
        Self::Waiting(Box::pin(decision))
    }
}

/// One layer of the guard stack. It is like a tower service, except that it borrows the request. So a stage can call
/// the next one twice, and the whole stack is one future with no allocation between stages.
///
/// A stage that its route does not use passes the request straight on.
pub trait Stage {
    fn call<'a>(&'a self, exchange: &mut Exchange<'a>) -> impl Future<Output = Answer>;
}

/// Runs on each response of its route, including the gateway's own refusals. It may change the head and wrap the body.
pub trait ResponseFilter: Send + Sync {
    fn on_response(&self, exchange: &Exchange, response: &mut Response);
}
