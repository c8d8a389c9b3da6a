//! The keys that tokens are checked against, and the tokens that have passed. A new set has an empty cache, so
//! a withdrawn key stops working at once.

use std::sync::Arc;

use jsonwebtoken::jwk::{Jwk, PublicKeyUse};
use jsonwebtoken::{Algorithm, AlgorithmFamily, DecodingKey, Validation};
use quick_cache::Weighter;
use quick_cache::sync::Cache;
use serde_json::Value;
use sha2::{Digest, Sha256};

use crate::config::jwt::{self as config, Keys};

const CACHE_BYTES: u64 = 64 << 20;
/// An issuer's clock may be this many seconds ahead. Expiry gets no such grace.
const NOT_BEFORE_LEEWAY: f64 = 60.0;

pub enum Rejection {
    UnknownKey,
    Invalid,
}

struct Key {
    id: Option<String>,
    algorithm: Option<Algorithm>,
    key: DecodingKey,
}

#[derive(Clone)]
struct Verified {
    claims: Arc<Value>,
    expires: f64,
    token_length: usize,
}

#[derive(Clone)]
struct ByMemory;

impl Weighter<[u8; 32], Verified> for ByMemory {
    fn weight(&self, _: &[u8; 32], verified: &Verified) -> u64 {
        200 + 4 * verified.token_length as u64
    }
}

pub struct KeySet {
    keys: Vec<Key>,
    verified: Cache<[u8; 32], Verified, ByMemory>,
}

impl KeySet {
    fn new(keys: Vec<Key>) -> Self {
        Self { keys, verified: Cache::with_weighter(10_000, CACHE_BYTES, ByMemory) }
    }

    pub fn from_config(keys: &Keys) -> Self {
        let keys: Vec<DecodingKey> = match keys {
            Keys::Secrets(secrets) => {
                secrets.iter().filter_map(|secret| DecodingKey::from_secret(secret.0.as_bytes()).ok()).collect()
            }
            Keys::Public(pems) => pems.iter().filter_map(|pem| config::public_key(pem)).collect(),
            Keys::Jwks { .. } => Vec::new(),
        };
        Self::new(keys.into_iter().map(|key| Key { id: None, algorithm: None, key }).collect())
    }

    /// The signing keys of a JWKS document; `None` if it has none. HMAC secrets are skipped, since anyone can read them.
    pub fn from_jwks(document: &[u8]) -> Option<Self> {
        let read = |value: &Value| {
            let jwk: Jwk = serde_json::from_value(value.clone()).ok()?;
            let key = DecodingKey::from_jwk(&jwk).ok().filter(|key| key.family() != AlgorithmFamily::Hmac)?;
            let algorithm = value["alg"].as_str().map(str::parse).transpose().ok()?;
            (jwk.common.public_key_use != Some(PublicKeyUse::Encryption)).then_some(Key {
                id: jwk.common.key_id,
                algorithm,
                key,
            })
        };
        let keys: Vec<Key> =
            serde_json::from_slice::<Value>(document).ok()?["keys"].as_array()?.iter().filter_map(read).collect();
        (!keys.is_empty()).then(|| Self::new(keys))
    }

    pub fn verify(&self, token: &[u8], config: &config::Jwt) -> Result<Arc<Value>, Rejection> {
        let digest: [u8; 32] = Sha256::digest(token).into();
        // The issuer writes wall-clock times, so the wall clock judges them.
        let now = jsonwebtoken::get_current_timestamp() as f64;
        let verified = match self.verified.get(&digest) {
            Some(verified) => verified,
            None => {
                let claims = self.check_signature(token, config)?;
                let time = |claim| claims.get(claim).map(|time| time.as_f64().ok_or(Rejection::Invalid)).transpose();
                if time("nbf")?.is_some_and(|not_before| not_before > now + NOT_BEFORE_LEEWAY) {
                    return Err(Rejection::Invalid);
                }
                let expires = time("exp")?.unwrap_or(f64::INFINITY);
                let verified = Verified { claims: Arc::new(claims), expires, token_length: token.len() };
                self.verified.insert(digest, verified.clone());
                verified
            }
        };
        if now < verified.expires { Ok(verified.claims) } else { Err(Rejection::Invalid) }
    }

    fn check_signature(&self, token: &[u8], config: &config::Jwt) -> Result<Value, Rejection> {
        let header = jsonwebtoken::decode_header(token).map_err(|_| Rejection::Invalid)?;
        let mut validation = Validation::new(header.alg);
        (validation.validate_exp, validation.validate_aud) = (false, !config.audiences.is_empty());
        validation.required_spec_claims.clear();
        for (claim, accepted, slot) in
            [("iss", &config.issuers, &mut validation.iss), ("aud", &config.audiences, &mut validation.aud)]
        {
            if !accepted.is_empty() {
                *slot = Some(accepted.iter().cloned().collect());
                validation.required_spec_claims.insert(claim.to_owned());
            }
        }
        let named = self.keys.iter().filter(|key| key.id.is_none() || header.kid.is_none() || key.id == header.kid);
        // The key decides the kind of algorithm, never the token: a public key must not serve as an HMAC secret.
        let mut usable = named.filter(|key| {
            key.key.family() == header.alg.family() && key.algorithm.is_none_or(|only| only == header.alg)
        });
        let decoded = usable.find_map(|key| jsonwebtoken::decode::<Value>(token, &key.key, &validation).ok());
        let is_known = header.kid.is_some() && self.keys.iter().any(|key| key.id == header.kid);
        decoded.map(|token| token.claims).ok_or(if is_known { Rejection::Invalid } else { Rejection::UnknownKey })
    }
}
