//! `jwt`: how tokens are verified.

use http::uri::PathAndQuery;
use jsonwebtoken::DecodingKey;

use super::files::text_of;
use super::syntax::{As, Deserialize, Field, JsonSchema, Section, Syntax};
use super::tls::{ClientTls, ClientTlsKeys};
use super::upstreams::{Origin, Upstream, Url};
use super::values::{Duration, Secret};
use crate::policy::Micros;

#[derive(Clone, PartialEq)]
pub struct Jwt {
    pub keys: Keys,
    pub issuers: Vec<String>,
    pub audiences: Vec<String>,
    /// Where the token is when there is no `Authorization` header.
    pub cookie: Option<String>,
    /// The claim that names the consumer.
    pub consumer: Option<String>,
}

#[derive(Clone, PartialEq)]
pub enum Keys {
    Secrets(Vec<Secret>),
    /// In PEM form.
    Public(Vec<String>),
    Jwks {
        server: Box<Upstream>,
        path: PathAndQuery,
        refresh: Micros,
    },
}

pub fn public_key(pem: &str) -> Option<DecodingKey> {
    let readers = [DecodingKey::from_rsa_pem, DecodingKey::from_ec_pem, DecodingKey::from_ed_pem];
    readers.iter().find_map(|read| read(pem.as_bytes()).ok()).filter(|_| !pem.contains("PRIVATE KEY"))
}

/// # JWT
///
/// Write one of `jwks_url`, `secret` and `public_key`. These keys are the same under `auth` and at the top level. The
/// top-level `jwt` only picks request keys and tiers: a request whose token does not verify is still served, and is
/// counted by its address.
#[derive(Deserialize, JsonSchema)]
pub(super) struct JwtKeys {
    /// The URL of the JSON Web Key Set that verifies tokens.
    #[serde(with = "As::<Option<Url>>")]
    jwks_url: Option<(Origin, PathAndQuery)>,
    /// How often the key set is fetched. It is fetched sooner when a token names a key that is not in it.
    #[serde(with = "As::<Duration>")]
    #[schemars(extend("default" = "5m"))]
    jwks_refresh: Micros,
    /// TLS settings for `jwks_url`.
    #[serde(with = "As::<ClientTlsKeys>")]
    #[schemars(extend("default" = {}))]
    tls: ClientTls,
    /// Shared secrets that verify tokens.
    #[serde(with = "As::<Vec<Secret>>")]
    secret: Vec<Secret>,
    /// RSA, EC or Ed25519 public keys that verify tokens.
    #[serde(with = "As::<Vec<PublicKey>>")]
    public_key: Vec<String>,
    /// If set, a token's `iss` claim must be one of these.
    #[serde(with = "As::<Vec<String>>")]
    issuer: Vec<String>,
    /// If set, a token's `aud` claim must include one of these. A token with no `aud` is judged by its `client_id`.
    #[serde(with = "As::<Vec<String>>")]
    audience: Vec<String>,
    /// The cookie that holds the token when a request has no `Authorization` header.
    #[serde(with = "As::<Option<String>>")]
    cookie: Option<String>,
    /// Under `auth`, the claim that names the consumer. By default it is `sub`, or else `client_id` or `azp`.
    #[serde(with = "As::<Option<String>>")]
    consumer: Option<String>,
}

impl Section for JwtKeys {
    type Value = Jwt;

    fn validate(self, field: &Field) -> Option<Self::Value> {
        let keys = match field.required_one_of(&["jwks_url", "secret", "public_key"])?.0 {
            "secret" => Keys::Secrets(self.secret),
            "public_key" => Keys::Public(self.public_key),
            _ => {
                let (origin, path) = self.jwks_url?;
                let server = Box::new(Upstream { tls: self.tls, ..Upstream::at(origin) });
                Keys::Jwks { server, path, refresh: self.jwks_refresh }
            }
        };
        Some(Jwt { keys, issuers: self.issuer, audiences: self.audience, cookie: self.cookie, consumer: self.consumer })
    }
}

pub(super) struct PublicKey;

impl Syntax for PublicKey {
    type Value = String;
    const NAME: &str = "PEM text or a file path";

    fn read(field: &Field) -> Option<Self::Value> {
        let text = field.string()?;
        let pem = if text.contains("-----BEGIN") { text } else { text_of(&field.file()?).into_owned() };
        public_key(&pem).map(|_| pem).or_else(|| field.error("expected an RSA, EC or Ed25519 public key in PEM form"))
    }
}
