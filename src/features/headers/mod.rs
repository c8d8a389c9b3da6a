//! The headers that the gateway adds, removes and passes on, in both directions.

mod edits;
mod forwarded;
mod request;
pub mod request_id;

pub use edits::EditResponseHeaders;
pub use request::headers_for;
