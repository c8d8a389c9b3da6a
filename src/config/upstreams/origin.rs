//! The URLs of servers.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use http::Uri;
use http::uri::{Authority, PathAndQuery};

use crate::config::syntax::{Field, Syntax};

/// A URL's scheme, host and port.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Origin {
    pub https: bool,
    pub authority: Authority,
    /// A Unix socket to connect to, in place of the host and port.
    pub socket: Option<Arc<Path>>,
}

impl Origin {
    /// Without the brackets of an IPv6 address.
    pub fn host(&self) -> &str {
        self.authority.host().trim_matches(['[', ']'])
    }

    pub fn port(&self) -> u16 {
        self.authority.port_u16().unwrap_or(if self.https { 443 } else { 80 })
    }

    pub fn of_server(url: &str) -> Result<Self, &'static str> {
        match Self::of_url(url)? {
            (origin, path) if path == "/" => Ok(origin),
            _ => Err("this URL cannot have a path"),
        }
    }

    /// Splits a URL. Errors do not quote it, because it may hold a password.
    pub fn of_url(url: &str) -> Result<(Self, PathAndQuery), &'static str> {
        const SHAPE: &str = "expected a URL such as http://10.0.0.1:8000";
        let parts = url.parse::<Uri>().map_err(|_| SHAPE)?.into_parts();
        let https = match parts.scheme.as_ref().map(|scheme| scheme.as_str()) {
            Some("https") => true,
            Some("http") => false,
            _ => return Err("the URL must start with http:// or https://"),
        };
        let authority = parts.authority.filter(|authority| !authority.host().is_empty()).ok_or(SHAPE)?;
        if authority.as_str().contains('@') {
            return Err("the URL cannot hold a user name or password");
        }
        if authority.as_str() != authority.host() && authority.port_u16().is_none_or(|port| port == 0) {
            return Err("the port must be a number from 1 to 65535");
        }
        Ok((Self { https, authority, socket: None }, parts.path_and_query.unwrap_or(PathAndQuery::from_static("/"))))
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(path) = &self.socket {
            return write!(out, "unix:{}", path.display());
        }
        write!(out, "{}://{}", if self.https { "https" } else { "http" }, self.authority)
    }
}

/// A URL without a path.
impl Syntax for Origin {
    type Value = Self;
    const NAME: &str = "URL";

    fn read(field: &Field) -> Option<Self> {
        field.parse_secret(Self::of_server)
    }
}

/// A URL that may have a path.
pub(in crate::config) struct Url;

impl Syntax for Url {
    type Value = (Origin, PathAndQuery);
    const NAME: &str = "URL";

    fn read(field: &Field) -> Option<Self::Value> {
        field.parse_secret(Origin::of_url)
    }
}
