//! Finds out who the caller is.

mod body_fields;
mod claims;
pub mod jwt;

pub use body_fields::BodyFields;
pub use claims::TokenClaims;
