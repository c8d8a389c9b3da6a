//! Verifies JSON Web Tokens, for auth providers and for the top-level `jwt`.

mod claims;
mod jwks;
mod key_set;

use std::sync::Arc;

use arc_swap::ArcSwap;
use http::header::AUTHORIZATION;
use serde_json::Value;

use super::Reason;
use crate::config::jwt::{self as config, Keys};
use crate::http::routing::identity::Identity;
use crate::http::routing::{Request, keys};
use jwks::Jwks;
use key_set::{KeySet, Verified};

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
        // The issuer may be down just now, so the keys that were fetched from it are kept.
        let kept = previous.filter(|previous| previous.config.keys == config.keys);
        let keys = kept.map_or_else(|| KeySet::from_config(&config.keys), |kept| kept.keys.load().without_verdicts());
        let keys = Arc::new(ArcSwap::from_pointee(keys));
        let jwks = match &config.keys {
            Keys::Jwks { server, path, refresh } => {
                Some(Jwks::follow(server, path, *refresh, dns_servers, keys.clone()))
            }
            Keys::Secrets(_) | Keys::Public(_) => None,
        };
        Arc::new(Self { config: config.clone(), keys, jwks })
    }

    /// For `explain`, which opens no socket. If the keys would have to be fetched, any signature is accepted.
    pub fn offline(config: &config::Jwt) -> Self {
        let keys = match config.keys {
            Keys::Jwks { .. } => KeySet::accepting_any_signature(),
            Keys::Secrets(_) | Keys::Public(_) => KeySet::from_config(&config.keys),
        };
        Self { config: config.clone(), keys: Arc::new(ArcSwap::from_pointee(keys)), jwks: None }
    }

    /// Whose token it is, for an auth provider. Unlike the top-level `jwt`, a provider requires an expiry.
    pub fn identify(&self, request: &Request) -> Result<Identity, Reason> {
        let verified = self.verify(request)?;
        verified.expires.ok_or(Reason::NoExpiry)?;
        Ok(Identity::Named { consumer: verified.consumer.clone(), attributes: verified.claims.clone() })
    }

    /// For the top-level `jwt`. `None` if the request has no token, and null if it has one that does not verify.
    pub async fn claims(&self, request: &Request) -> Option<Arc<Value>> {
        let mut verified = self.verify(request);
        if let Err(reason) = verified
            && self.may_have_newer_keys(reason)
        {
            self.catch_up().await;
            verified = self.verify(request);
        }
        let has_token = || {
            request.headers.contains_key(AUTHORIZATION)
                || self.config.cookie.as_ref().is_some_and(|name| keys::has_cookie(request, name))
        };
        verified.ok().map(|verified| verified.claims.clone()).or_else(|| has_token().then(Arc::default))
    }

    /// Whether a token that was refused for `reason` could pass after [`Self::catch_up`].
    pub fn may_have_newer_keys(&self, reason: Reason) -> bool {
        // An issuer that gives its keys no names may have replaced one.
        self.jwks.is_some()
            && match reason {
                Reason::BadSignature | Reason::WrongAlgorithm => self.keys.load().has_unnamed_key(),
                _ => matches!(reason, Reason::UnknownSigningKey | Reason::NoSigningKeys),
            }
    }

    pub fn has_keys(&self) -> bool {
        self.keys.load().has_keys()
    }

    pub fn is_failing_to_fetch(&self) -> bool {
        self.jwks.as_ref().is_some_and(Jwks::is_failing)
    }

    pub async fn catch_up(&self) {
        if let Some(jwks) = &self.jwks {
            Box::pin(jwks.catch_up()).await;
        }
    }

    fn verify(&self, request: &Request) -> Result<Arc<Verified>, Reason> {
        let bearer = request.headers.get(AUTHORIZATION).and_then(|value| crate::http::headers::bearer_token(value));
        let token = bearer.or_else(|| keys::cookie(request, self.config.cookie.as_ref()?));
        self.keys.load().verify(token.ok_or(Reason::NoCredential)?, &self.config)
    }
}
