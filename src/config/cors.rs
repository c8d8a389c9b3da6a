//! A route's `cors`.

use http::{HeaderName, Method};

use super::syntax::{As, Deserialize, Field, JsonSchema, Schema, SchemaGenerator, Section, Syntax, schema};
use super::values::DurationOrZero;
use crate::policy::Micros;

/// # CORS
///
/// The gateway answers preflight requests itself, and does not count them against any limit. It adds the CORS headers
/// to its own errors too, so that a page can read a 429.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
pub struct Cors {
    /// The origins that may call this route, such as `https://shop.example.com`, `https://*.example.com` or `"*"`.
    #[serde(with = "As::<Origins>")]
    pub origins: Vec<AllowedOrigin>,
    /// The methods that they may use. By default, all that the route serves.
    #[serde(with = "As::<Vec<Method>>")]
    pub methods: Vec<Method>,
    /// The request headers that they may send. By default, or with `"*"`, all that they ask for.
    #[serde(with = "As::<Vec<HeaderName>>")]
    pub headers: Vec<HeaderName>,
    /// The response headers that a page may read, besides the gateway's own such as `Retry-After`.
    #[serde(with = "As::<Vec<HeaderName>>")]
    pub expose: Vec<HeaderName>,
    /// Allows cookies and other credentials. It cannot be combined with the origin `"*"`.
    #[serde(with = "As::<bool>")]
    #[schemars(extend("default" = false))]
    pub credentials: bool,
    /// How long a browser may cache the answer to a preflight request.
    #[serde(with = "As::<DurationOrZero>")]
    #[schemars(extend("default" = "10m"))]
    pub max_age: Micros,
}

impl Section for Cors {
    type Value = Self;

    fn validate(mut self, field: &Field) -> Option<Self::Value> {
        if self.credentials && self.origins.contains(&AllowedOrigin::Any) {
            let message = "with the origin \"*\" this would let every site act as your users; list the origins";
            field.child("credentials")?.report(message);
        }
        if self.headers.iter().any(|name| name == "*") {
            self.headers.clear();
        }
        Some(self)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum AllowedOrigin {
    Any,
    Exact(String),
    /// `https://*.example.com`, as the text on either side of the star.
    Subdomains(String, String),
    /// Like `Subdomains`, but the star stands for one label. Only Ingresses set it.
    OneLabel(String, String),
}

/// Unlike other lists, this one must be written.
struct Origins;

impl Syntax for Origins {
    type Value = Vec<AllowedOrigin>;

    fn read(field: &Field) -> Option<Self::Value> {
        Some(field.items().iter().filter_map(|item| item.parse(AllowedOrigin::parse)).collect())
    }

    fn schema(_: &mut SchemaGenerator) -> Schema {
        schema::list(schema::scalar("origin"))
    }
}

impl AllowedOrigin {
    pub fn parse(text: &str) -> Result<Self, &'static str> {
        let origin = text.trim_end_matches('/').to_ascii_lowercase();
        let Some((scheme, host)) = origin.split_once("://").filter(|(_, host)| !host.is_empty() && !host.contains('/'))
        else {
            return (origin == "*").then_some(Self::Any).ok_or("expected an origin such as https://shop.example.com");
        };
        // Browsers leave the default port out.
        let host = host.strip_suffix(if scheme == "https" { ":443" } else { ":80" }).unwrap_or(host);
        match host.strip_prefix("*.") {
            Some(domain) if !domain.contains('*') => Ok(Self::Subdomains(format!("{scheme}://"), format!(".{domain}"))),
            _ if host.contains('*') => Err("a star stands for subdomains only, as in https://*.example.com"),
            _ => Ok(Self::Exact(format!("{scheme}://{host}"))),
        }
    }
}
