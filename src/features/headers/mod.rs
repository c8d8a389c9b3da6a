//! The headers that the gateway adds, removes and passes on, in both directions.

mod cookies;
mod edits;
pub mod forwarded;
mod prefix;
mod request;
pub mod request_id;
mod values;

pub use cookies::EditCookies;
pub use edits::{EditResponseHeaders, EditSuccessHeaders};
pub use prefix::forwarded_prefix;
pub use request::headers_for;
pub use values::request_values;
