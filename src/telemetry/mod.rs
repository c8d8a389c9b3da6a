//! What the gateway tells its operators: metrics, events and logs. None of it can hold up a request.

pub mod access_log;
pub mod events;
pub mod exposition;
pub mod histogram;
mod json_line;
pub mod key_hash;
mod line_writer;
pub mod logging;
pub mod metrics;
pub mod reasons;
pub mod route_metrics;
pub mod shedding;
pub mod trace_context;
pub mod traffic;
