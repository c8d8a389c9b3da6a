//! Verifies JSON Web Tokens, so that their claims can pick a key or a tier. The gateway authenticates nobody: a
//! request whose token does not verify goes on, and is known by its address.

mod jwks;
mod key_set;

use std::sync::Arc;

use arc_swap::ArcSwap;
use http::header::AUTHORIZATION;
use serde_json::Value;

use crate::config::jwt::{self as config, Keys};
use crate::http::routing::{Request, keys};
use jwks::Jwks;
use key_set::{KeySet, Rejection};

pub struct Verifier {
    config: config::Jwt,
    keys: Arc<ArcSwap<KeySet>>,
    jwks: Option<Jwks>,
}

impl Verifier {
    /// Call this on a local runtime.
    pub fn start(
        config: &config::Jwt,
        dns_servers: &[std::net::SocketAddr],
        previous: Option<&Arc<Self>>,
    ) -> Arc<Self> {
        if let Some(same) = previous.filter(|previous| previous.config == *config) {
            return same.clone();
        }
        let keys = Arc::new(ArcSwap::from_pointee(KeySet::from_config(&config.keys)));
        let jwks = match &config.keys {
            Keys::Jwks { server, path, refresh } => {
                Some(Jwks::follow(server, path, *refresh, dns_servers, keys.clone()))
            }
            Keys::Secrets(_) | Keys::Public(_) => None,
        };
        Arc::new(Self { config: config.clone(), keys, jwks })
    }

    /// `None` if the request has no token, and null if it has one that does not verify.
    pub async fn claims(&self, request: &Request) -> Option<Arc<Value>> {
        let has_token = || {
            request.headers.contains_key(AUTHORIZATION)
                || self.config.cookie.as_ref().is_some_and(|name| keys::has_cookie(request, name))
        };
        self.verified_claims(request).await.or_else(|| has_token().then(Arc::default))
    }

    async fn verified_claims(&self, request: &Request) -> Option<Arc<Value>> {
        let token = self.token(request)?;
        let verified = self.keys.load().verify(token, &self.config);
        match (verified, &self.jwks) {
            (Err(Rejection::UnknownKey), Some(jwks)) => {
                jwks.catch_up().await;
                self.keys.load().verify(token, &self.config).ok()
            }
            (verified, _) => verified.ok(),
        }
    }

    fn token<'a>(&self, request: &'a Request) -> Option<&'a [u8]> {
        let bearer = request.headers.get(AUTHORIZATION).and_then(|value| crate::http::headers::bearer_token(value));
        bearer.or_else(|| keys::cookie(request, self.config.cookie.as_ref()?))
    }
}
