//! A route's `redirect`.

use http::StatusCode;

use crate::config::syntax::{As, Deserialize, Field, JsonSchema, Section, Syntax};
use crate::config::template::{Piece, Template};

#[derive(Clone, Debug)]
pub struct Redirect {
    pub to: UrlTemplate,
    pub status: StatusCode,
    pub keeps_query: bool,
}

#[derive(Clone, Debug)]
pub struct UrlTemplate {
    /// The scheme, host and port. `None` for a path on the same site.
    pub origin: Option<Template>,
    /// The path, query and fragment.
    pub rest: Template,
}

/// # Redirect
///
/// You can write just the target in place of the map.
#[derive(Deserialize, JsonSchema)]
pub(super) struct RedirectKeys {
    /// A path or a URL, such as `/new/{rest}` or `https://{host}{path}`.
    #[serde(with = "As::<UrlTemplate>")]
    to: UrlTemplate,
    /// 301, 302, 303, 307 or 308. With the last two, the client keeps its method and body.
    #[serde(with = "As::<RedirectStatus>")]
    #[schemars(extend("default" = 308))]
    status: StatusCode,
    /// Adds the request's query to the target, unless the target already has `{query}` or `{uri}`.
    #[serde(with = "As::<bool>")]
    #[schemars(extend("default" = true))]
    keep_query: bool,
}

impl Section for RedirectKeys {
    type Value = Redirect;
    const SHORT_FOR: Option<&str> = Some("to");

    fn validate(self, _: &Field) -> Option<Self::Value> {
        Some(Redirect { to: self.to, status: self.status, keeps_query: self.keep_query })
    }
}

struct RedirectStatus;

impl Syntax for RedirectStatus {
    type Value = StatusCode;
    const NAME: &str = "status";

    fn read(field: &Field) -> Option<Self::Value> {
        field.parse(|text| {
            let status =
                text.parse::<StatusCode>().ok().filter(|status| matches!(status.as_u16(), 301..=303 | 307 | 308));
            status.ok_or("expected 301, 302, 303, 307 or 308")
        })
    }
}

impl Syntax for UrlTemplate {
    type Value = Self;
    const NAME: &str = "path or URL template";

    fn read(field: &Field) -> Option<Self> {
        field.parse(Self::parse)
    }
}

impl UrlTemplate {
    pub fn parse(text: &str) -> Result<Self, &'static str> {
        let is_scheme = |scheme: &str| {
            scheme == "{scheme}"
                || (!scheme.is_empty() && scheme.chars().all(|c| c.is_ascii_alphanumeric() || "+-.".contains(c)))
        };
        let Some((scheme, after)) = text.split_once("://").filter(|(scheme, _)| is_scheme(scheme)) else {
            if !text.starts_with(['/', '{']) || text.starts_with("//") || text.starts_with("{host}") {
                return Err("expected a path such as /new/{rest}, or a URL such as https://example.com{path}");
            }
            return Ok(Self { origin: None, rest: Template::parse_after_host(text)? });
        };
        let (authority, rest) = after.split_at(authority_length(after));
        check_authority(authority)?;
        let origin = Template::parse(&format!("{scheme}://{authority}"))?;
        Ok(Self { origin: Some(origin), rest: Template::parse_after_host(rest)? })
    }
}

/// A variable belongs to the host only where it cannot change the domain. Any other starts the path.
fn authority_length(text: &str) -> usize {
    for (index, sign) in text.match_indices(['/', '?', '#', '{']) {
        let Some((name, after)) = text[index + 1..].split_once('}').filter(|_| sign == "{") else { return index };
        let starts_label = index == 0 || text[..index].ends_with(['.', '-']);
        if !(starts_label && (matches!(name, "host" | "authority") || after.starts_with(['.', '-']))) {
            return index;
        }
    }
    text.len()
}

fn check_authority(authority: &str) -> Result<(), &'static str> {
    let mut sample = String::new();
    for piece in Template::parse(authority)?.0 {
        sample += if let Piece::Text(text) = &piece { text } else { "x" };
    }
    let parsed = sample.parse::<http::uri::Authority>().ok().filter(|_| !sample.ends_with(['.', '-', ':']));
    match parsed {
        Some(parsed) if parsed.as_str() == parsed.host() || parsed.port().is_some() => Ok(()),
        _ => {
            Err("expected a host such as example.com, {host} or {name}.example.com; a request cannot choose the domain")
        }
    }
}
