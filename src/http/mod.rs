//! HTTP as the gateway sees it: requests, bodies, headers, refusals and routing.

pub mod activity;
pub mod body;
pub mod claims;
pub mod client;
pub mod content;
pub mod grpc;
pub mod headers;
pub mod load_report;
pub mod refusal;
pub mod request_body;
pub mod routing;
pub mod source;
mod spool;

pub use body::Body;
pub use refusal::{Cause, Refusal};

pub type Response = http::Response<Body>;

/// What every stage returns.
pub type Answer = Result<Response, Refusal>;
