//! `stores`. Their URLs may hold passwords, so no message quotes one.

use http::HeaderValue;
use redis::{ConnectionAddr, ConnectionInfo, IntoConnectionInfo};

use super::files::text_of;
use super::syntax::{As, Deserialize, Field, JsonSchema, NeedsOne, NonEmpty, Plain, Section, Syntax};
use super::tls::{ClientTls, ClientTlsKeys};
use super::upstreams::{Origin, Upstream};
use super::values::{Duration, Secret};
use crate::policy::{MILLISECOND, Micros, SECOND};

#[derive(Clone, PartialEq)]
pub struct Store {
    pub server: Server,
    pub timeout: Micros,
    pub prefix: String,
}

#[derive(Clone, PartialEq)]
pub enum Server {
    Redis(Redis),
    Consul(Box<Consul>),
}

#[derive(Clone, PartialEq)]
pub struct Redis {
    pub layout: Layout,
    /// The server, the cluster's seeds or the sentinels.
    pub urls: Vec<Secret>,
    /// For the servers that hold data; a sentinel's own go in its URL.
    pub username: Option<String>,
    pub password: Option<Secret>,
    pub tls: Option<Pems>,
}

#[derive(Clone, PartialEq)]
pub enum Layout {
    Single,
    Cluster,
    Sentinel { master: String },
}

#[derive(Clone, PartialEq)]
pub struct Pems {
    pub ca: Option<Vec<u8>>,
    /// A certificate and its key.
    pub identity: Option<(Vec<u8>, Vec<u8>)>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Consul {
    pub agent: Upstream,
    pub token: Option<HeaderValue>,
}

impl Server {
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Redis(Redis { layout: Layout::Single, .. }) => "redis",
            Self::Redis(Redis { layout: Layout::Cluster, .. }) => "redis_cluster",
            Self::Redis(Redis { layout: Layout::Sentinel { .. }, .. }) => "redis_sentinel",
            Self::Consul(_) => "consul",
        }
    }
}

impl Consul {
    pub(super) fn new(origin: Origin, tls: ClientTls, mut token: Option<HeaderValue>) -> Self {
        if let Some(token) = &mut token {
            token.set_sensitive(true);
        }
        Self { agent: Upstream { tls, ..Upstream::at(origin) }, token }
    }
}

/// # Store
///
/// Write one of `redis`, `redis_cluster`, `redis_sentinel` and `consul`.
#[derive(Deserialize, JsonSchema)]
pub(super) struct StoreKeys {
    /// The URL of one Redis server, such as `redis://127.0.0.1:6379`. Use `rediss://` for TLS.
    #[serde(with = "As::<Option<RedisUrl>>")]
    redis: Option<RedisUrl>,
    /// The URLs of some nodes of a Redis Cluster.
    #[serde(with = "As::<Option<NonEmpty<RedisUrl>>>")]
    redis_cluster: Option<Vec<RedisUrl>>,
    /// A Redis master that is found through Redis Sentinel.
    #[serde(with = "As::<Option<Plain<SentinelKeys>>>")]
    redis_sentinel: Option<SentinelKeys>,
    /// The URL of a Consul agent, such as `http://127.0.0.1:8500`. Consul is far slower than Redis, so use it for low
    /// rates or with `prefetch`.
    #[serde(with = "As::<Option<Origin>>")]
    consul: Option<Origin>,
    /// The Redis user, unless it is in the URL.
    #[serde(with = "As::<Option<String>>")]
    username: Option<String>,
    /// The Redis password, unless it is in the URL.
    #[serde(with = "As::<Option<Secret>>")]
    password: Option<Secret>,
    /// The Consul ACL token. It needs `key_prefix` write access to `prefix`.
    #[serde(with = "As::<Option<HeaderValue>>")]
    token: Option<HeaderValue>,
    /// TLS settings for `rediss://` or `https://` URLs.
    #[serde(with = "As::<Option<ClientTlsKeys>>")]
    tls: Option<ClientTls>,
    /// How long one round trip may take. Connecting may take six times as long for Redis, and three times for Consul.
    /// The default is `100ms` for Redis and `1s` for Consul.
    #[serde(with = "As::<Option<Duration>>")]
    timeout: Option<Micros>,
    /// The start of every key in the store. Gateways with the same prefix share their data. It is up to 200 ASCII
    /// letters, digits, `-`, `_`, `.`, `:` and `/`.
    #[serde(with = "As::<KeyPrefix>")]
    #[schemars(extend("default" = "tidegate"))]
    prefix: String,
}

/// # Redis Sentinel
#[derive(Deserialize, JsonSchema)]
pub(super) struct SentinelKeys {
    /// The name by which the sentinels know the master.
    #[serde(with = "As::<String>")]
    master: String,
    /// The URLs of the sentinels. If a sentinel needs a user or a password, put it in its URL.
    #[serde(with = "As::<NonEmpty<RedisUrl>>")]
    sentinels: Vec<RedisUrl>,
}

impl Section for StoreKeys {
    type Value = Store;

    fn validate(self, field: &Field) -> Option<Self::Value> {
        let (kind, _) = field.required_one_of(&["redis", "redis_cluster", "redis_sentinel", "consul"])?;
        if kind == "consul" {
            field.forbid(&["username", "password"], "this is for Redis; Consul takes a `token`");
            let server = Server::Consul(Box::new(Consul::new(self.consul?, self.tls.unwrap_or_default(), self.token)));
            return Some(Store { server, timeout: self.timeout.unwrap_or(SECOND), prefix: self.prefix });
        }
        field.forbid(&["token"], "this is for Consul; Redis takes a `password`");
        let tls = self.tls.and_then(|tls| read_pems(&tls, &field.child("tls")?));
        let (layout, urls) = match kind {
            "redis" => (Layout::Single, vec![self.redis?]),
            "redis_cluster" => (Layout::Cluster, self.redis_cluster?),
            _ => self.redis_sentinel.map(|keys| (Layout::Sentinel { master: keys.master }, keys.sentinels))?,
        };
        for url in urls.iter().filter(|url| url.is_plain_tcp && tls.is_some()) {
            url.field.report("`tls` has no effect on redis://; write rediss://");
        }
        let urls = urls.into_iter().map(|url| url.text).collect();
        let server = Server::Redis(Redis { layout, urls, username: self.username, password: self.password, tls });
        Some(Store { server, timeout: self.timeout.unwrap_or(100 * MILLISECOND), prefix: self.prefix })
    }
}

/// The Redis client takes the text of the PEM files, not a rustls configuration.
fn read_pems(tls: &ClientTls, section: &Field) -> Option<Pems> {
    if tls.server_name.is_some() {
        return section.child("server_name")?.error("a Redis server is verified by the name in its URL");
    }
    let pem = |key| Some(text_of(&section.child(key)?.file()?).into_owned().into_bytes());
    Some(Pems { ca: pem("ca"), identity: pem("cert").zip(pem("key")) })
}

/// Braces would select a Redis Cluster slot, and dot segments would lead to another path in Consul.
pub(super) struct KeyPrefix;

impl Syntax for KeyPrefix {
    type Value = String;

    fn read(field: &Field) -> Option<Self::Value> {
        field.parse(|text| {
            let prefix = text.trim_matches([':', '/']);
            let is_plain = prefix.chars().all(|c| c.is_ascii_alphanumeric() || "-_.:/".contains(c));
            let is_valid =
                is_plain && prefix.len() <= 200 && prefix.split('/').all(|part| !matches!(part, "" | "." | ".."));
            is_valid
                .then(|| prefix.to_owned())
                .ok_or("a prefix is up to 200 ASCII letters, digits, `-`, `_`, `.`, `:` and `/`")
        })
    }
}

struct RedisUrl {
    text: Secret,
    is_plain_tcp: bool,
    field: Field,
}

impl Syntax for RedisUrl {
    type Value = Self;
    const NAME: &str = "URL";

    fn read(field: &Field) -> Option<Self> {
        field.parse_secret(|url| match url.into_connection_info().as_ref().map(ConnectionInfo::addr) {
            Err(_) => Err("expected a URL such as redis://127.0.0.1:6379; a password with / or # goes in `password`"),
            Ok(ConnectionAddr::TcpTls { insecure: true, .. }) => {
                Err("certificates are always verified; give `tls: {ca}`")
            }
            Ok(address) => {
                let is_plain_tcp = matches!(address, ConnectionAddr::Tcp(..));
                Ok(Self { text: Secret(url.to_owned()), is_plain_tcp, field: field.clone() })
            }
        })
    }
}

impl NeedsOne for RedisUrl {
    const IF_EMPTY: &str = "at least one URL is needed";
}
