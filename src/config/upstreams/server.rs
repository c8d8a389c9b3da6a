//! The entries of an upstream's `servers`.

use std::fmt;
use std::os::unix::net::SocketAddr;

use http::uri::Authority;

use super::Origin;
use super::registry::{ConsulServiceKeys, Registry, RegistryQuery, SrvName};
use crate::config::syntax::{
    As, Choice, Deserialize, Field, JsonSchema, NeedsOne, NonEmpty, OneOf, Schema, SchemaGenerator, Section, Syntax,
};
use crate::config::values::Whole;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Server {
    pub origin: Origin,
    /// What is put before each request's path. It is empty, or starts with a slash and does not end with one.
    pub base_path: String,
    /// The URL was written with `${…}`, so its path may hold a token, as a webhook's does.
    pub has_secret_path: bool,
    pub weight: u32,
}

impl Server {
    /// An `http://` or `https://` URL, with or without a base path.
    pub fn of_url(url: &str) -> Result<Self, &'static str> {
        let (origin, path) = Origin::of_url(url)?;
        if url.contains(['?', '#']) {
            return Err("a server's URL has no query or fragment");
        }
        if path.path().split('/').any(|segment| matches!(segment, "." | "..")) {
            return Err("write the path without . and .. segments");
        }
        Ok(Self { base_path: path.path().trim_end_matches('/').to_owned(), ..Self::at(origin) })
    }

    pub fn at(origin: Origin) -> Self {
        Self { origin, base_path: String::new(), has_secret_path: false, weight: 1 }
    }

    pub fn shown_path(&self) -> &str {
        if self.has_secret_path { "/..." } else { &self.base_path }
    }
}

/// Its URL, without any secret.
impl fmt::Display for Server {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}{}", self.origin, self.shown_path())
    }
}

pub(super) enum Entry {
    Server(Server),
    Registry(Registry),
}

/// # Server
///
/// Write one of `url`, `consul` and `srv`. You can write just the URL in place of the map.
#[derive(Deserialize, JsonSchema)]
pub(super) struct ServerKeys {
    /// Such as `http://10.0.0.1:8000` or `unix:/run/app.sock`. A path in an HTTP URL is put before each request's own.
    /// The URL cannot have a query, a user or a password.
    #[serde(with = "As::<Option<ServerUrl>>")]
    url: Option<Server>,
    /// With `url`: this server's share of the requests, relative to the others.
    #[serde(with = "As::<Whole<u32, 1, 1_000>>")]
    #[schemars(extend("default" = 1))]
    weight: u32,
    /// Stands for the healthy instances of a service in Consul's catalog.
    #[serde(with = "As::<Option<ConsulServiceKeys>>")]
    consul: Option<RegistryQuery>,
    /// Stands for the targets of this name's SRV records, such as `_http._tcp.search.internal`.
    #[serde(with = "As::<Option<SrvName>>")]
    srv: Option<RegistryQuery>,
    /// With `consul` or `srv`: how the servers that are found are reached.
    #[serde(with = "As::<OneOf<Scheme>>")]
    #[schemars(extend("default" = "http"))]
    scheme: Scheme,
}

impl Section for ServerKeys {
    type Value = Entry;
    const SHORT_FOR: Option<&str> = Some("url");

    fn validate(self, field: &Field) -> Option<Self::Value> {
        let is_short = !field.is_map() && !field.node.is_null();
        if is_short || field.required_one_of(&["url", "consul", "srv"])?.0 == "url" {
            field.forbid(&["scheme"], "the `url` already has a scheme");
            return Some(Entry::Server(Server { weight: self.weight, ..self.url? }));
        }
        field.forbid(&["weight"], "the registry gives each server its weight");
        Some(Entry::Registry(Registry { query: self.consul.or(self.srv)?, https: self.scheme == Scheme::Https }))
    }
}

impl NeedsOne for ServerKeys {
    const IF_EMPTY: &str = "at least one server is needed";
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Scheme {
    Http,
    Https,
}

impl Choice for Scheme {
    fn choices() -> Vec<(&'static str, Self)> {
        vec![("http", Self::Http), ("https", Self::Https)]
    }
}

/// The entries of `servers` that are URLs.
pub(super) struct ListedServers;

impl Syntax for ListedServers {
    type Value = Vec<Server>;

    fn read(field: &Field) -> Option<Self::Value> {
        let entries = field.read::<NonEmpty<ServerKeys>>()?.into_iter();
        Some(entries.filter_map(|entry| if let Entry::Server(server) = entry { Some(server) } else { None }).collect())
    }

    fn schema(generator: &mut SchemaGenerator) -> Schema {
        NonEmpty::<ServerKeys>::schema(generator)
    }
}

/// The other entries of `servers`.
pub(super) fn registries(servers: &Field) -> Vec<Registry> {
    let mut registries = Vec::new();
    for item in servers.items().iter().filter(|item| item.is_map() && !item.has("url")) {
        match item.read::<ServerKeys>() {
            Some(Entry::Registry(registry)) if registries.contains(&registry) => item.report("this is listed twice"),
            Some(Entry::Registry(registry)) => registries.push(registry),
            _ => {}
        }
    }
    registries
}

pub(super) struct ServerUrl;

impl Syntax for ServerUrl {
    type Value = Server;
    const NAME: &str = "URL";

    fn read(field: &Field) -> Option<Server> {
        let text = field.text()?;
        let Some(path) = text.trim().strip_prefix("unix:") else {
            let server = field.parse_secret(Server::of_url)?;
            return Some(Server { has_secret_path: field.is_expanded() && !server.base_path.is_empty(), ..server });
        };
        // A socket such as Docker's gives control of the machine.
        if !field.node.position.provenance.is_trusted() {
            return field.error("rules from a source cannot name Unix sockets");
        }
        // `unix:///run/app.sock` is a common spelling too.
        let path = path.strip_prefix("//").unwrap_or(path);
        if path.is_empty() {
            return field.error("expected the socket's path, as in unix:/run/app.sock");
        }
        let path = field.folder().join(path);
        if let Err(why) = SocketAddr::from_pathname(&path) {
            return field
                .error(format_args!("this cannot be a socket's path, which has about 100 bytes at most: {why}"));
        }
        let authority = Authority::from_static("localhost");
        Some(Server::at(Origin { https: false, authority, socket: Some(path.into()) }))
    }
}
