//! The parts of a request that a key can be made of.

use std::fmt;

use http::HeaderName;

use super::problem::hint;
use super::syntax::{Field, Syntax};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum KeyPart {
    Ip,
    Route,
    Method,
    Host,
    Header(HeaderName),
    Query(String),
    Cookie(String),
    Param(String),
    Jwt(String),
    Consumer,
    /// A column of the key file, a claim of the token or a header of the auth service.
    ConsumerAttribute(String),
    Json(String),
    Form(String),
}

impl KeyPart {
    pub fn is_in_body(&self) -> bool {
        matches!(self, Self::Json(_) | Self::Form(_))
    }

    pub fn is_in_token(&self) -> bool {
        matches!(self, Self::Jwt(_))
    }
}

/// As the file writes it.
impl fmt::Display for KeyPart {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Ip => out.write_str("ip"),
            Self::Route => out.write_str("route"),
            Self::Method => out.write_str("method"),
            Self::Host => out.write_str("host"),
            Self::Header(name) => write!(out, "header:{name}"),
            Self::Query(name) => write!(out, "query:{name}"),
            Self::Cookie(name) => write!(out, "cookie:{name}"),
            Self::Param(name) => write!(out, "param:{name}"),
            Self::Jwt(claim) => write!(out, "jwt:{claim}"),
            Self::Consumer => out.write_str("consumer"),
            Self::ConsumerAttribute(name) => write!(out, "consumer:{name}"),
            Self::Json(field) => write!(out, "json:{field}"),
            Self::Form(field) => write!(out, "form:{field}"),
        }
    }
}

impl Syntax for KeyPart {
    type Value = Self;
    const NAME: &str = "[request key](#request-keys)";

    fn read(field: &Field) -> Option<Self> {
        const KINDS: [&str; 12] =
            ["ip", "route", "method", "host", "header", "query", "cookie", "param", "jwt", "consumer", "json", "form"];
        if let Some(entry) = field.node.entries().last() {
            return field.error(format_args!("write it without a space, as `{}:NAME`", entry.key));
        }
        field.parse(|text| {
            let (kind, name) = text.split_once(':').unwrap_or((text, ""));
            let (kind, name) = (kind.trim().to_ascii_lowercase(), name.trim().to_owned());
            Ok(match (&*kind, name.is_empty()) {
                ("ip", true) => Self::Ip,
                ("route", true) => Self::Route,
                ("method", true) => Self::Method,
                ("host", true) => Self::Host,
                ("header", false) => Self::Header(name.parse().map_err(|_| "not a header name")?),
                ("query", false) => Self::Query(name),
                ("cookie", false) => Self::Cookie(name),
                ("param", false) => Self::Param(name),
                ("jwt", false) if !field.scope().has_jwt => {
                    return Err("this needs a top-level `jwt` section, or a `jwt` provider under `auth`".to_owned());
                }
                ("jwt", false) => Self::Jwt(name),
                ("consumer", is_bare) => {
                    if field.scope().auth.is_empty() {
                        field.warn("there is no `auth`, so the gateway's own requests have no consumer");
                    }
                    if is_bare { Self::Consumer } else { Self::ConsumerAttribute(name) }
                }
                ("json", false) => Self::Json(name),
                ("form", false) => Self::Form(name),
                (kind, true) if KINDS.contains(&kind) => return Err(format!("add a name, as in `{kind}:NAME`")),
                (kind, false) if KINDS.contains(&kind) => return Err(format!("`{kind}` takes no name")),
                (kind, _) => return Err(format!("unknown kind of key; {}", hint(kind, &KINDS))),
            })
        })
    }
}
