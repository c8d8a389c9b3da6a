//! The keys that tokens are checked against, and the tokens that have passed. A new set has an empty cache, so
//! a withdrawn key stops working at once.

use std::hash::BuildHasher;
use std::sync::Arc;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use jsonwebtoken::dangerous::insecure_decode_claims;
use jsonwebtoken::jwk::{Jwk, PublicKeyUse};
use jsonwebtoken::{Algorithm, AlgorithmFamily, DecodingKey, Validation};
use quick_cache::Weighter;
use quick_cache::sync::Cache;
use serde::de::IgnoredAny;
use serde_json::Value;

use super::{Reason, claims};
use crate::config::jwt::{self as config, Keys};

const CACHE_BYTES: u64 = 64 << 20;

#[derive(Clone)]
struct Key {
    id: Option<String>,
    algorithm: Option<Algorithm>,
    key: DecodingKey,
}

pub struct Verified {
    pub claims: Arc<Value>,
    pub consumer: Option<String>,
    /// In seconds since 1970.
    pub expires: Option<f64>,
    token: Box<[u8]>,
}

#[derive(Clone)]
struct ByMemory;

impl Weighter<u64, Arc<Verified>> for ByMemory {
    fn weight(&self, _: &u64, verified: &Arc<Verified>) -> u64 {
        200 + 5 * verified.token.len() as u64
    }
}

#[derive(Clone)]
enum Trust {
    Keys(Vec<Key>),
    NotFetchedYet,
    AnySignature,
}

pub struct KeySet {
    trust: Trust,
    /// Its seed is random. A guess is then never compared with a real token, so its timing tells nothing about one.
    hasher: foldhash::quality::RandomState,
    verified: Cache<u64, Arc<Verified>, ByMemory>,
}

impl KeySet {
    fn new(trust: Trust) -> Self {
        Self { trust, hasher: Default::default(), verified: Cache::with_weighter(10_000, CACHE_BYTES, ByMemory) }
    }

    pub fn accepting_any_signature() -> Self {
        Self::new(Trust::AnySignature)
    }

    pub fn without_verdicts(&self) -> Self {
        Self::new(self.trust.clone())
    }

    pub fn is_empty(&self) -> bool {
        matches!(&self.trust, Trust::Keys(keys) if keys.is_empty())
    }

    pub fn has_keys(&self) -> bool {
        matches!(&self.trust, Trust::Keys(keys) if !keys.is_empty())
    }

    pub fn has_unnamed_key(&self) -> bool {
        matches!(&self.trust, Trust::Keys(keys) if keys.iter().any(|key| key.id.is_none()))
    }

    pub fn from_config(keys: &Keys) -> Self {
        let keys: Vec<DecodingKey> = match keys {
            Keys::Secrets(secrets) => {
                secrets.iter().filter_map(|secret| DecodingKey::from_secret(secret.0.as_bytes()).ok()).collect()
            }
            Keys::Public(pems) => pems.iter().filter_map(|pem| config::public_key(pem)).collect(),
            Keys::Jwks { .. } => return Self::new(Trust::NotFetchedYet),
        };
        Self::new(Trust::Keys(keys.into_iter().map(|key| Key { id: None, algorithm: None, key }).collect()))
    }

    /// The signing keys of a JWKS document; `None` if it is not one. HMAC secrets are skipped, since anyone can read them.
    pub fn from_jwks(document: &[u8]) -> Option<Self> {
        let read = |value: &Value| {
            let jwk: Jwk = serde_json::from_value(with_plain_modulus(value.clone())).ok()?;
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
        Some(Self::new(Trust::Keys(keys)))
    }

    pub fn verify(&self, token: &[u8], config: &config::Jwt) -> Result<Arc<Verified>, Reason> {
        let hash = self.hasher.hash_one(token);
        // The issuer writes wall-clock times, so the wall clock judges them.
        let now = jsonwebtoken::get_current_timestamp() as f64;
        let verified = match self.verified.get(&hash).filter(|verified| *verified.token == *token) {
            Some(verified) => verified,
            None => {
                let claims: Value = insecure_decode_claims(token).map_err(|_| Reason::MalformedCredential)?;
                claims::check_parties(&claims, config)?;
                self.check_signature(token)?;
                let verified = Arc::new(Verified {
                    expires: claims::expiry(&claims, now)?,
                    consumer: claims::consumer(&claims, config),
                    claims: Arc::new(claims),
                    token: token.into(),
                });
                self.verified.insert(hash, verified.clone());
                verified
            }
        };
        if verified.expires.is_some_and(|expires| now >= expires) { Err(Reason::ExpiredToken) } else { Ok(verified) }
    }

    fn check_signature(&self, token: &[u8]) -> Result<(), Reason> {
        let header = jsonwebtoken::decode_header(token).map_err(|_| Reason::MalformedCredential)?;
        let keys = match &self.trust {
            Trust::Keys(keys) => keys,
            Trust::NotFetchedYet => return Err(Reason::NoSigningKeys),
            Trust::AnySignature => return Ok(()),
        };
        let mut signature_only = Validation::new(header.alg);
        (signature_only.validate_exp, signature_only.validate_aud) = (false, false);
        signature_only.required_spec_claims.clear();
        let mut reason = Reason::UnknownSigningKey;
        for key in keys.iter().filter(|key| key.id.is_none() || header.kid.is_none() || key.id == header.kid) {
            // The key decides the kind of algorithm, never the token: a public key must not serve as an HMAC secret.
            let fits = key.key.family() == header.alg.family() && key.algorithm.is_none_or(|only| only == header.alg);
            if fits && jsonwebtoken::decode::<IgnoredAny>(token, &key.key, &signature_only).is_ok() {
                return Ok(());
            }
            // A token that names no key may be signed with one that we have not fetched yet.
            if key.id.is_none() || header.kid.is_some() {
                reason =
                    if fits || reason == Reason::BadSignature { Reason::BadSignature } else { Reason::WrongAlgorithm };
            }
        }
        Err(reason)
    }
}

/// Some issuers write an RSA key's modulus with padding or a leading zero. RFC 7518 forbids both, and so does the library.
fn with_plain_modulus(mut jwk: Value) -> Value {
    let modulus = jwk["n"].as_str().and_then(|text| BASE64_URL_SAFE_NO_PAD.decode(text.trim_end_matches('=')).ok());
    if let Some(modulus) = modulus {
        jwk["n"] = BASE64_URL_SAFE_NO_PAD.encode(modulus.strip_prefix(&[0]).unwrap_or(&modulus)).into();
    }
    jwk
}
