//! Takes API keys and passwords out of a request once it is authenticated, so that no upstream, fallback, mirror,
//! redirect or stored copy can get them.

use std::sync::Arc;

use http::header::AUTHORIZATION;

use super::providers::{Method, Provider};
use crate::config::auth::KeySource;
use crate::config::keys::KeyPart;
use crate::http::headers;
use crate::http::routing::{Request, keys};

#[derive(Default)]
pub struct CredentialPlaces {
    /// The headers and query parameters that hold API keys.
    fields: Vec<KeyPart>,
    /// The schemes of `Authorization` that the route's providers check.
    schemes: Vec<&'static str>,
    /// The places that the route's keys read, as a limit with `key: header:X-Api-Key` does.
    read_by_keys: Vec<KeyPart>,
}

impl CredentialPlaces {
    pub fn new(providers: &[Arc<Provider>], key_parts: &[&KeyPart]) -> Self {
        let mut places = Self::default();
        for provider in providers {
            match &provider.method {
                Method::ApiKeys(keys) => {
                    for source in &keys.from {
                        match source {
                            KeySource::Bearer => places.schemes.push("bearer"),
                            KeySource::Field(part) => places.fields.push(part.clone()),
                        }
                    }
                }
                Method::Jwt(_) => places.schemes.push("bearer"),
                Method::Basic(_) => places.schemes.push("basic"),
                Method::Forward(_) => {}
            }
        }
        let all = places.fields.iter().cloned().chain([KeyPart::Header(AUTHORIZATION)]);
        places.read_by_keys = all.filter(|part| key_parts.contains(&part)).collect();
        places
    }

    /// Returns the values that the route's keys still need.
    ///
    /// A token stays only if it was verified, since an upstream may assume that of any token which reaches it.
    pub fn clear(&self, request: &mut Request) -> Vec<(String, Vec<u8>)> {
        let value = |part: &KeyPart| Some((part.to_string(), keys::field(request, part).into_value()?.into_owned()));
        let withheld = self.read_by_keys.iter().filter_map(value).collect();
        // A look through the names costs less than hashing this one.
        let has_authorization = request.headers.keys().any(|name| name == AUTHORIZATION);
        for field in &self.fields {
            // Some clients send their key as a bearer token too.
            if has_authorization
                && let Some(bearer) = request.headers.get(AUTHORIZATION).and_then(headers::bearer_token)
                && keys::field(request, field).into_value().as_deref() == Some(bearer)
            {
                request.headers.remove(AUTHORIZATION);
            }
            keys::remove_field(request, field);
        }
        let is_checked = |scheme: &&str| {
            let is_verified_token = *scheme == "bearer" && request.claims.is_some();
            let sent = || request.headers.get(AUTHORIZATION);
            !is_verified_token && sent().is_some_and(|sent| headers::credentials(sent, scheme).is_some())
        };
        if self.schemes.iter().any(is_checked) {
            request.headers.remove(AUTHORIZATION);
        }
        withheld
    }
}
