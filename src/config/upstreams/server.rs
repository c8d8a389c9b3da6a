//! The entries of an upstream's `servers`.

use std::fmt;
use std::os::unix::net::SocketAddr;

use http::uri::Authority;

use super::Origin;
use crate::config::syntax::{As, Deserialize, Field, JsonSchema, NeedsOne, Section, Syntax};
use crate::config::values::Whole;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Server {
    pub origin: Origin,
    /// What is put before each request's path. It is empty, or starts with a slash and does not end with one.
    pub base_path: String,
    pub weight: u32,
}

impl Server {
    pub fn at(origin: Origin) -> Self {
        Self { origin, base_path: String::new(), weight: 1 }
    }
}

/// As the file writes its URL.
impl fmt::Display for Server {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}{}", self.origin, self.base_path)
    }
}

/// # Server
///
/// You can write just the URL in place of the map.
#[derive(Deserialize, JsonSchema)]
pub(super) struct ServerKeys {
    /// Such as `http://10.0.0.1:8000` or `unix:/run/app.sock`. A path in an HTTP URL is put before each request's own.
    /// The URL cannot have a query, a user or a password.
    #[serde(with = "As::<ServerUrl>")]
    url: Server,
    /// This server's share of the requests, relative to the others.
    #[serde(with = "As::<Whole<u32, 1, 1_000>>")]
    #[schemars(extend("default" = 1))]
    weight: u32,
}

impl Section for ServerKeys {
    type Value = Server;
    const SHORT_FOR: Option<&str> = Some("url");

    fn validate(self, _: &Field) -> Option<Self::Value> {
        Some(Server { weight: self.weight, ..self.url })
    }
}

impl NeedsOne for ServerKeys {
    const IF_EMPTY: &str = "at least one server is needed";
}

pub(super) struct ServerUrl;

impl Syntax for ServerUrl {
    type Value = Server;
    const NAME: &str = "URL";

    fn read(field: &Field) -> Option<Server> {
        let text = field.text()?;
        let Some(path) = text.trim().strip_prefix("unix:") else { return field.parse_secret(parse_http) };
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

fn parse_http(url: &str) -> Result<Server, &'static str> {
    let (origin, path) = Origin::of_url(url)?;
    if url.contains(['?', '#']) {
        return Err("a server's URL has no query or fragment");
    }
    if path.path().split('/').any(|segment| matches!(segment, "." | "..")) {
        return Err("write the path without . and .. segments");
    }
    Ok(Server { base_path: path.path().trim_end_matches('/').to_owned(), ..Server::at(origin) })
}
