//! Finds out who the caller is, and refuses those who may not call.

pub mod address_rules;
mod authenticate;
mod body_fields;
mod claims;
mod credentials;
pub mod providers;
mod refusal;
mod reserved_headers;

pub use address_rules::AddressRules;
pub use authenticate::{AuthHeaders, Authenticate, admits_without_identity, likelier_reason};
pub use body_fields::BodyFields;
pub use claims::TokenClaims;
pub use refusal::{GuessingLimit, Refusals};
pub use reserved_headers::ReservedHeaders;
