//! The live form of each entry under `auth`. A provider reads one kind of credential, and says whose it is.

pub mod api_keys;
mod auth_url;
pub mod basic;
pub mod forward;
pub mod jwt;
pub mod password_hashes;
mod reason;

use std::net::SocketAddr;
use std::sync::Arc;

use http::HeaderValue;

pub use reason::Reason;

use crate::config::auth as config;
use basic::BasicAuth;
use forward::AuthService;
use jwt::Verifier;

pub struct Provider {
    pub name: Arc<str>,
    pub method: Method,
    /// Its `WWW-Authenticate` header.
    pub challenge: HeaderValue,
}

pub enum Method {
    ApiKeys(config::ApiKeys),
    Jwt(Arc<Verifier>),
    Forward(Arc<AuthService>),
    Basic(BasicAuth),
}

impl Provider {
    /// Call this on a local runtime.
    pub fn start(name: &str, config: &config::Provider, dns_servers: &[SocketAddr], previous: Option<&Self>) -> Self {
        let previous = previous.map(|previous| &previous.method);
        let method = match config {
            config::Provider::ApiKeys(keys) => Method::ApiKeys(keys.clone()),
            config::Provider::Jwt(jwt) => {
                let previous = if let Some(Method::Jwt(verifier)) = previous { Some(verifier) } else { None };
                Method::Jwt(Verifier::start(jwt, dns_servers, previous))
            }
            config::Provider::Forward(forward) => Method::Forward(match previous {
                Some(Method::Forward(service)) if service.serves(forward, dns_servers) => service.clone(),
                _ => Arc::new(AuthService::start(name, forward, dns_servers)),
            }),
            config::Provider::Basic(basic) => Method::Basic(BasicAuth(basic.file.clone())),
        };
        Self { name: name.into(), method, challenge: challenge(name, config) }
    }
}

fn challenge(name: &str, config: &config::Provider) -> HeaderValue {
    let text = match config {
        config::Provider::Basic(basic) => {
            let realm = basic.realm.as_deref().unwrap_or(name).replace('\\', r"\\").replace('"', r#"\""#);
            format!(r#"Basic realm="{realm}", charset="UTF-8""#)
        }
        config::Provider::ApiKeys(keys) if !keys.from.contains(&config::KeySource::Bearer) => {
            format!(r#"ApiKey realm="{name}""#)
        }
        _ => format!(r#"Bearer realm="{name}""#),
    };
    text.try_into().expect("names and realms are valid in a header")
}
