//! The checks on a token's claims.

use serde_json::Value;

use super::Reason;
use crate::config::jwt::Jwt;
use crate::http::routing::identity::{Attribute, claim};

/// An issuer's clock may be this many seconds ahead. Expiry gets no such grace.
const NOT_BEFORE_LEEWAY: f64 = 60.0;

/// Whether the token is meant for us. This is checked before the signature, so that another issuer's token does not
/// make us fetch our own issuer's keys.
pub fn check_parties(claims: &Value, config: &Jwt) -> Result<(), Reason> {
    let is_among = |value: &Value, accepted: &[String]| {
        accepted.is_empty() || Attribute::Json(value).items().any(|item| accepted.iter().any(|one| *one == item))
    };
    // Amazon Cognito's access tokens name their application in `client_id`, and have no `aud`.
    let audience = claims.get("aud").unwrap_or(&claims["client_id"]);
    if !claims.is_object() {
        Err(Reason::MalformedCredential)
    } else if !is_among(&claims["iss"], &config.issuers) {
        Err(Reason::WrongIssuer)
    } else if !is_among(audience, &config.audiences) {
        Err(Reason::WrongAudience)
    } else {
        Ok(())
    }
}

/// When the token expires, if it says. Times are in seconds since 1970.
pub fn expiry(claims: &Value, now: f64) -> Result<Option<f64>, Reason> {
    let time = |name| claims.get(name).map(|time| time.as_f64().ok_or(Reason::MalformedCredential)).transpose();
    if time("nbf")?.is_some_and(|not_before| not_before > now + NOT_BEFORE_LEEWAY) {
        return Err(Reason::TokenNotYetValid);
    }
    time("exp")
}

pub fn consumer(claims: &Value, config: &Jwt) -> Option<String> {
    let named = |name: &str| {
        let value = claim(claims, name).filter(|value| !value.is_array())?;
        Attribute::Json(value).items().next().filter(|name| !name.is_empty()).map(String::from)
    };
    match &config.consumer {
        Some(name) => named(name),
        // A token that an application gets for itself may have no subject.
        None => ["sub", "client_id", "azp"].into_iter().find_map(named),
    }
}
