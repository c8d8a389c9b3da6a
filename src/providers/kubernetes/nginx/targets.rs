//! Rewrites and redirects.

use std::ops::RangeInclusive;

use http::StatusCode;

use super::{Nginx, about};
use crate::config::nginx_text::{Piece, Text};
use crate::config::routes::{Redirect, Rewrite, UrlTemplate};
use crate::config::template::Template;

pub const NAMES: [&str; 7] = [
    "app-root",
    "from-to-www-redirect",
    "permanent-redirect",
    "permanent-redirect-code",
    "rewrite-target",
    "temporal-redirect",
    "temporal-redirect-code",
];

#[derive(Default)]
pub struct Targets {
    /// With the target as it is written. A path that equals it is not rewritten.
    pub rewrite: Option<(String, Rewrite)>,
    /// It answers in place of the backends.
    pub redirect: Option<Redirect>,
    /// It answers for `/` alone.
    pub app_root: Option<Redirect>,
    pub redirects_www: bool,
}

impl Targets {
    pub fn is_set(&self) -> bool {
        self.rewrite.is_some() || self.redirect.is_some()
    }

    /// The host's name with or without `www.`, and the redirect from there to `host`.
    pub fn www_twin(&self, host: &str) -> Option<(String, Redirect)> {
        if !self.redirects_www || host.is_empty() || host.starts_with('*') {
            return None;
        }
        let twin = host.strip_prefix("www.").map_or_else(|| format!("www.{host}"), str::to_owned);
        Some((twin, redirect(&format!("$scheme://{host}$request_uri"), StatusCode::PERMANENT_REDIRECT).ok()?))
    }
}

impl Nginx<'_> {
    pub(super) fn targets(&self) -> Result<Targets, String> {
        let mut targets = Targets { redirects_www: self.is_on("from-to-www-redirect"), ..Targets::default() };
        targets.app_root = self.lenient("app-root", "a path", |path| {
            path.starts_with('/').then(|| redirect(&format!("$scheme://$http_host{path}"), StatusCode::FOUND).ok())?
        });
        if let Some(written) = self.get("rewrite-target") {
            // A final `?` drops the client's query.
            let (target, keeps_query) = written.strip_suffix('?').map_or((written, true), |target| (target, false));
            let explain = |why| about("rewrite-target", why);
            if ["http://", "https://", "$scheme"].iter().any(|start| target.starts_with(start)) {
                targets.redirect =
                    Some(Redirect { keeps_query, ..redirect(target, StatusCode::FOUND).map_err(explain)? });
            } else {
                let to = template(&Text::parse(target)).and_then(|text| Template::parse_after_host(&text));
                targets.rewrite = Some((written.to_owned(), Rewrite { to: to.map_err(explain)?, keeps_query }));
            }
        }
        // The later one wins.
        for (name, usual, codes) in [
            ("permanent-redirect", StatusCode::MOVED_PERMANENTLY, 300..=308),
            ("temporal-redirect", StatusCode::FOUND, 300..=307),
        ] {
            let Some(url) = self.get(name) else { continue };
            let status = self.status(&format!("{name}-code"), codes).unwrap_or(usual);
            targets.redirect = Some(redirect(url, status).map_err(|why| about(name, why))?);
        }
        Ok(targets)
    }

    fn status(&self, name: &str, codes: RangeInclusive<u16>) -> Option<StatusCode> {
        self.lenient(name, &format!("a status from {} to {}", codes.start(), codes.end()), |text| {
            text.parse::<StatusCode>().ok().filter(|status| codes.contains(&status.as_u16()))
        })
    }
}

/// As with nginx's `return`, the client's query is kept only if the URL asks for it.
fn redirect(url: &str, status: StatusCode) -> Result<Redirect, &'static str> {
    let text = Text::parse(url);
    let before_query = text.before_query();
    let to = UrlTemplate::parse(&template(before_query.as_ref().unwrap_or(&text))?)?;
    Ok(Redirect { to, status, keeps_query: before_query.is_some() })
}

fn template(text: &Text) -> Result<String, &'static str> {
    let with_groups = text.pieces().iter().map(|piece| match piece {
        Piece::Variable(name) if let Ok(group) = name.parse() => Piece::Capture { regex: String::new(), group },
        other => other.clone(),
    });
    let known =
        "it may hold no `{`, and no variables but $1 to $9, $scheme, $host, $http_host, $uri, $args and $request_uri";
    Text::from_iter(with_groups).template(&mut None).ok_or(known)
}
