//! `auth`: the named ways in which callers prove who they are.

mod access;
pub mod credential_file;
pub mod htpasswd;
pub mod key_file;

use std::path::PathBuf;
use std::sync::Arc;

use http::uri::PathAndQuery;
use http::{HeaderName, HeaderValue, Method};

pub use access::{Access, NO_AUTH, Requirement};
pub(super) use access::{AccessKeys, ProviderName, RequiredValue, check_use};
pub use credential_file::{CredentialFile, Credentials};
use htpasswd::Passwords;
use key_file::KeyTable;

use super::breakers::{Breaker, BreakerKeys};
use super::jwt::{Jwt, JwtKeys};
use super::keys::KeyPart;
use super::nginx_text::Text;
use super::syntax::{As, Deserialize, Field, JsonSchema, Located, Section, Syntax};
use super::tls::{ClientTls, ClientTlsKeys};
use super::upstreams::{Origin, Upstream, Url};
use super::values::Duration;
use crate::policy::Micros;

#[derive(Clone)]
pub enum Provider {
    ApiKeys(ApiKeys),
    Jwt(Jwt),
    Forward(Box<Forward>),
    Basic(Basic),
}

#[derive(Clone)]
pub struct ApiKeys {
    pub file: Arc<CredentialFile<KeyTable>>,
    pub from: Vec<KeySource>,
}

/// Where in a request its API key is.
#[derive(Clone, PartialEq, Eq)]
pub enum KeySource {
    Bearer,
    /// A header or a query parameter.
    Field(KeyPart),
}

#[derive(Clone, PartialEq)]
pub struct Forward {
    pub server: Upstream,
    pub path: PathAndQuery,
    pub headers: Vec<HeaderName>,
    pub consumer: Option<HeaderName>,
    pub sign_in: Option<String>,
    pub timeout: Micros,
    pub breaker: Breaker,
    /// Clients cannot send `headers` on any route. A service that a Kubernetes object names has no say over the others.
    pub reserves_headers: bool,
    pub auth_url: Option<AuthUrl>,
}

/// The settings of a service that ingress-nginx's `auth-url` names.
#[derive(Clone, PartialEq)]
pub struct AuthUrl {
    pub method: Method,
    /// The path and query to ask for.
    pub target: Text,
    /// The value of `X-Auth-Request-Redirect`.
    pub return_to: Text,
    pub sign_in: Option<Text>,
}

impl AuthUrl {
    /// The variables that its texts may hold.
    pub const VARIABLES: [&str; 6] =
        ["scheme", "host", "http_host", "request_method", "request_uri", "escaped_request_uri"];
}

#[derive(Clone)]
pub struct Basic {
    pub file: Arc<CredentialFile<Passwords>>,
    pub realm: Option<String>,
}

/// # Auth provider
///
/// Write one of these keys. Routes name the provider in their `auth`.
#[derive(Deserialize, JsonSchema)]
pub(super) struct ProviderKeys {
    /// Callers send an API key from a file.
    #[serde(with = "As::<Option<ApiKeysKeys>>")]
    api_keys: Option<ApiKeys>,
    /// Callers send a JSON Web Token, which must have an `exp` claim.
    #[serde(with = "As::<Option<JwtKeys>>")]
    jwt: Option<Jwt>,
    /// Another service decides. This is like `auth_request` in nginx.
    #[serde(with = "As::<Option<ForwardKeys>>")]
    forward: Option<Box<Forward>>,
    /// Callers send a user name and a password. This is like `auth_basic` in nginx.
    #[serde(with = "As::<Option<BasicKeys>>")]
    basic: Option<Basic>,
}

impl Section for ProviderKeys {
    type Value = Provider;

    fn validate(self, field: &Field) -> Option<Self::Value> {
        match field.required_one_of(&["api_keys", "jwt", "forward", "basic"])? {
            ("api_keys", _) => self.api_keys.map(Provider::ApiKeys),
            ("forward", _) => self.forward.map(Provider::Forward),
            ("basic", _) => self.basic.map(Provider::Basic),
            (_, written) => {
                if written.has("jwks_url") && self.jwt.as_ref().is_some_and(|jwt| jwt.audiences.is_empty()) {
                    written.warn("without an `audience`, tokens that were issued for other applications are accepted");
                }
                self.jwt.map(Provider::Jwt)
            }
        }
    }
}

/// # API keys
///
/// You can write just the file's path in place of the map.
#[derive(Deserialize, JsonSchema)]
pub(super) struct ApiKeysKeys {
    /// A CSV file of up to 1 GiB, with the columns `key` and `consumer`, and optionally `expires` and any others. It is
    /// reloaded when it changes. `tidegate key new` adds a key to it.
    #[serde(with = "As::<Located<PathBuf>>")]
    file: (Field, PathBuf),
    /// Where callers put their key. With a list, they may use any one of the places.
    #[serde(with = "As::<Vec<KeySource>>")]
    #[schemars(extend("default" = "header:X-Api-Key"))]
    from: Vec<KeySource>,
}

impl Section for ApiKeysKeys {
    type Value = ApiKeys;
    const SHORT_FOR: Option<&str> = Some("file");

    fn validate(self, _: &Field) -> Option<Self::Value> {
        Some(ApiKeys { file: CredentialFile::read(&self.file.0)?, from: self.from })
    }
}

impl Syntax for KeySource {
    type Value = Self;
    const NAME: &str = "`header:NAME`, `bearer` or `query:NAME`";

    fn read(field: &Field) -> Option<Self> {
        if !field.is_map() && field.text()?.trim().eq_ignore_ascii_case("bearer") {
            return Some(Self::Bearer);
        }
        match field.read::<KeyPart>()? {
            part @ (KeyPart::Header(_) | KeyPart::Query(_)) => Some(Self::Field(part)),
            _ => field.error(format_args!("expected {}", Self::NAME)),
        }
    }
}

/// # Forward auth
///
/// The service gets a GET with the request's headers. A 2xx lets the request pass, and a 3xx or 4xx is sent to the
/// client. Anything else gives the client a 503. You can write just the URL in place of the map.
#[derive(Deserialize, JsonSchema)]
pub(super) struct ForwardKeys {
    /// The URL to ask.
    #[serde(with = "As::<Url>")]
    url: (Origin, PathAndQuery),
    /// The headers that are copied from the service's answer to the request. Clients cannot send them themselves.
    #[serde(with = "As::<Vec<IdentityHeader>>")]
    headers: Vec<HeaderName>,
    /// The header of the service's answer that names the consumer. By default it is the first of `headers`, apart from
    /// `Authorization` and `Cookie`.
    #[serde(with = "As::<Option<HeaderName>>")]
    consumer: Option<HeaderName>,
    /// Where a browser is redirected when the service answers 401. The page that it asked for is added as the query
    /// parameter `rd`.
    #[serde(with = "As::<Option<SignInUrl>>")]
    sign_in: Option<String>,
    /// How long to wait for the service's answer.
    #[serde(with = "As::<Duration>")]
    #[schemars(extend("default" = "3s"))]
    timeout: Micros,
    /// When to stop asking a service that is failing.
    #[serde(with = "As::<BreakerKeys>")]
    #[schemars(extend("default" = {"window": "10s", "min_requests": 10, "timeout": "5s"}))]
    circuit_breaker: Breaker,
    /// TLS settings for `url`.
    #[serde(with = "As::<ClientTlsKeys>")]
    #[schemars(extend("default" = {}))]
    tls: ClientTls,
}

impl Section for ForwardKeys {
    type Value = Box<Forward>;
    const SHORT_FOR: Option<&str> = Some("url");

    fn validate(self, field: &Field) -> Option<Self::Value> {
        if self.circuit_breaker.settings.single_probe {
            return field.child("circuit_breaker")?.error("`single_probe` is only for the breakers of upstreams");
        }
        let (origin, path) = self.url;
        Some(Box::new(Forward {
            server: Upstream { tls: self.tls, ..Upstream::at(origin) },
            path,
            consumer: self.consumer.or_else(|| self.headers.iter().find(|name| !is_credential(name)).cloned()),
            headers: self.headers,
            sign_in: self.sign_in,
            timeout: self.timeout,
            breaker: self.circuit_breaker,
            reserves_headers: !field.scope().is_of_provider,
            auth_url: None,
        }))
    }
}

/// Clients must be able to send these two, even if an auth service replaces them.
pub fn is_credential(name: &HeaderName) -> bool {
    matches!(name.as_str(), "authorization" | "cookie")
}

struct IdentityHeader;

impl Syntax for IdentityHeader {
    type Value = HeaderName;
    const NAME: &str = HeaderName::NAME;

    fn read(field: &Field) -> Option<Self::Value> {
        let name = field.read::<HeaderName>()?;
        if matches!(name.as_str(), "host" | "content-length" | "transfer-encoding" | "connection" | "upgrade") {
            return field.error("this header belongs to the request itself, so it cannot be copied from an answer");
        }
        Some(name)
    }
}

struct SignInUrl;

impl Syntax for SignInUrl {
    type Value = String;
    const NAME: &str = "URL or path";

    fn read(field: &Field) -> Option<Self::Value> {
        field.parse(|text| {
            if text.starts_with('/') { PathAndQuery::try_from(text).is_ok() } else { Origin::of_url(text).is_ok() }
                .then(|| text.to_owned())
                .ok_or("expected a URL, or a path such as /oauth2/start")
        })
    }
}

/// # Basic auth
///
/// You can write just the file's path in place of the map.
#[derive(Deserialize, JsonSchema)]
pub(super) struct BasicKeys {
    /// An htpasswd file. It is reloaded when it changes.
    #[serde(with = "As::<Located<PathBuf>>")]
    file: (Field, PathBuf),
    /// The name that a browser may show when it asks for the password. By default it is the provider's name.
    #[serde(with = "As::<Option<HeaderValue>>")]
    realm: Option<HeaderValue>,
}

impl Section for BasicKeys {
    type Value = Basic;
    const SHORT_FOR: Option<&str> = Some("file");

    fn validate(self, _: &Field) -> Option<Self::Value> {
        let realm = self.realm.map(|realm| String::from_utf8_lossy(realm.as_bytes()).into_owned());
        Some(Basic { file: CredentialFile::read(&self.file.0)?, realm })
    }
}
