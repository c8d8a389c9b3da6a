//! Turns a rule's filters, timeouts and retries into settings of a route and its upstreams.

use http::header::{ACCEPT, HOST};
use http::{HeaderName, HeaderValue, Method, StatusCode};

use super::listeners::Section;
use super::matches::header_name;
use super::resources::{CorsFilter, Filter, Header, HeaderModifier, Retry, Timeouts, UrlChange};
use crate::config::cors::{AllowedOrigin, Cors};
use crate::config::header_edits::HeaderEdits;
use crate::config::messages::is_framing;
use crate::config::routes::{Redirect, Rewrite, Route, UrlTemplate};
use crate::config::template::{Piece, Template, escape_path};
use crate::config::upstreams::{Retries, Upstream};
use crate::config::{Statuses, parse_duration_or_zero};
use crate::policy::{DAY, Micros, SECOND};

/// What a timeout of zero stands for.
const NO_TIMEOUT: Micros = 365 * DAY;
const MAX_RETRIES: i64 = 10;

/// A redirect's URL and a mirror's backend are left to the caller.
pub fn apply(filter: &Filter, route: &mut Route) -> Result<(), String> {
    if let Some(modifier) = &filter.request_header_modifier {
        edit_headers(modifier, &mut route.request_headers)?;
    } else if let Some(modifier) = &filter.response_header_modifier {
        edit_headers(modifier, &mut route.response_headers)?;
    } else if let Some(rewrite) = &filter.url_rewrite {
        set_host(rewrite, &mut route.request_headers)?;
        route.replace_prefix = new_prefix(rewrite)?;
        route.rewrite = full_path(rewrite)?.map(|to| Rewrite { to, keeps_query: true });
    } else if let Some(redirect) = &filter.request_redirect {
        route.replace_prefix = new_prefix(redirect)?;
        full_path(redirect)?;
    } else if let Some(filter) = &filter.cors {
        route.cors = Some(cors(filter)?.into());
    } else if filter.request_mirror.is_none() {
        return Err(format!("the filter {} is not supported", filter.r#type));
    }
    Ok(())
}

pub fn apply_to_backend(filter: &Filter, upstream: &mut Upstream) -> Result<(), String> {
    let changes_path =
        |rewrite: &UrlChange| rewrite.path.replace_full_path.is_some() || rewrite.path.replace_prefix_match.is_some();
    match (&filter.request_header_modifier, &filter.url_rewrite) {
        (Some(modifier), _) => edit_headers(modifier, &mut upstream.request_headers),
        (_, Some(rewrite)) if !changes_path(rewrite) => set_host(rewrite, &mut upstream.request_headers),
        _ => Err("a backend's own filters can change only the request's headers and its hostname".to_owned()),
    }
}

fn edit_headers(modifier: &HeaderModifier, edits: &mut HeaderEdits) -> Result<(), String> {
    let editable = |name: &str, is_set: bool| {
        let name = header_name(name)?;
        if is_framing(&name) || (name == HOST && !is_set) {
            return Err(format!("the header {name} cannot be changed in this way"));
        }
        Ok(name)
    };
    // The value is not quoted, since it may be a secret.
    let value = |Header { name, value }: &Header| {
        HeaderValue::try_from(value).map_err(|_| format!("the value of {name} is not valid"))
    };
    // Of several for the same name, the first counts.
    for header in modifier.set.iter().rev() {
        edits.set(editable(&header.name, true)?, value(header)?);
    }
    for header in &modifier.add {
        edits.add(editable(&header.name, false)?, value(header)?);
    }
    for name in &modifier.remove {
        edits.remove(editable(name, false)?);
    }
    Ok(())
}

fn set_host(rewrite: &UrlChange, edits: &mut HeaderEdits) -> Result<(), String> {
    if let Some(host) = &rewrite.hostname {
        edits.set(HOST, host.parse().map_err(|_| format!("{host} is not a host name"))?);
    }
    Ok(())
}

fn new_path(path: &str) -> Result<String, String> {
    if path.split('/').any(|segment| matches!(segment, "." | "..")) {
        return Err(format!("the path {path} has a dot segment"));
    }
    Ok(format!("/{}", escape_path(path.trim_start_matches('/'))))
}

fn new_prefix(change: &UrlChange) -> Result<Option<String>, String> {
    change.path.replace_prefix_match.as_deref().map(|prefix| new_path(prefix.trim_end_matches('/'))).transpose()
}

fn full_path(change: &UrlChange) -> Result<Option<Template>, String> {
    change.path.replace_full_path.as_deref().map(|path| Ok(Template(vec![Piece::Text(new_path(path)?)]))).transpose()
}

/// The scheme and the port of a redirect's URL. What the filter leaves out is taken from the listener.
pub fn redirect_origin<'a>(redirect: &'a UrlChange, listener: &Section) -> (&'a str, Option<u16>) {
    let scheme = redirect.scheme.as_deref().unwrap_or(if listener.is_https { "https" } else { "http" });
    let port = redirect.port.or(redirect.scheme.is_none().then_some(listener.port));
    (scheme, port.filter(|port| !matches!((scheme, port), ("http", 80) | ("https", 443))))
}

pub fn redirect(redirect: &UrlChange, listener: &Section) -> Redirect {
    let variable = |name: &str| Piece::Variable(name.to_owned());
    let (scheme, port) = redirect_origin(redirect, listener);
    let mut origin = vec![
        Piece::Text(format!("{scheme}://")),
        redirect.hostname.clone().map_or_else(|| variable("host"), Piece::Text),
    ];
    origin.extend(port.map(|port| Piece::Text(format!(":{port}"))));
    let rest = full_path(redirect).ok().flatten().unwrap_or_else(|| Template(vec![variable("path")]));
    let status = redirect.status_code.and_then(|code| StatusCode::from_u16(code).ok()).unwrap_or(StatusCode::FOUND);
    Redirect { to: UrlTemplate { origin: Some(Template(origin)), rest }, status, keeps_query: true }
}

fn cors(filter: &CorsFilter) -> Result<Cors, String> {
    let origin = |text: &String| match text.strip_suffix("://*") {
        Some(scheme) => Ok(AllowedOrigin::Subdomains(format!("{scheme}://"), String::new())),
        None => AllowedOrigin::parse(text).map_err(|why| format!("{text}: {why}")),
    };
    let names = |list: &[String]| list.iter().map(|name| header_name(name)).collect::<Result<Vec<HeaderName>, _>>();
    let has_star = |list: &[String]| list.iter().any(|item| item == "*");
    // In a route's `cors` an empty list allows all. Here it allows only what browsers send without asking.
    let methods = match &filter.allow_methods[..] {
        [] => vec![Method::GET, Method::HEAD, Method::POST],
        list if has_star(list) => Vec::new(),
        list => list.iter().filter_map(|method| method.parse().ok()).collect(),
    };
    let headers = match &filter.allow_headers[..] {
        [] => vec![ACCEPT],
        list if has_star(list) => Vec::new(),
        list => names(list)?,
    };
    Ok(Cors {
        origins: filter.allow_origins.iter().map(origin).collect::<Result<_, _>>()?,
        methods,
        headers,
        expose: names(&filter.expose_headers)?,
        credentials: filter.allow_credentials,
        max_age: filter.max_age.saturating_mul(SECOND),
    })
}

fn duration(text: &Option<String>) -> Result<Option<Micros>, String> {
    text.as_deref().map(|text| parse_duration_or_zero(text).map_err(|why| format!("{text}: {why}"))).transpose()
}

/// Sets the route's timeout, and returns the retries of its upstreams if the rule has any. `usual` is an upstream with
/// the default settings.
pub fn apply_timing(
    timeouts: Option<&Timeouts>,
    retry: Option<&Retry>,
    route: &mut Route,
    usual: &Upstream,
) -> Result<Option<Retries>, String> {
    let timeout = |text| Ok::<_, String>(duration(text)?.map(|time| if time == 0 { NO_TIMEOUT } else { time }));
    let (whole, each) = match timeouts {
        Some(timeouts) => (timeout(&timeouts.request)?, timeout(&timeouts.backend_request)?),
        None => (None, None),
    };
    let Some(retry) = retry else {
        route.timeout = whole.into_iter().chain(each).min();
        return Ok(None);
    };
    let count = retry.attempts.unwrap_or(1).clamp(0, MAX_RETRIES) as u32;
    // A pause is between half of its base and all of it, and the API gives the least pause.
    let backoff = duration(&retry.backoff)?.map_or(usual.retries.backoff, |least| 2 * least.min(DAY));
    let of_all_tries = each.map(|each| (each + (backoff << count.min(5))) * u64::from(count + 1));
    route.timeout = whole.or(of_all_tries.map(|time| time.min(NO_TIMEOUT)));
    Ok(Some(Retries {
        count,
        backoff,
        // The API promises each request its retries.
        budget: f64::from(count),
        // Without this, a slow request would also be sent to a second pod.
        per_try_timeout: Some(each.unwrap_or(NO_TIMEOUT)),
        statuses: Some(Statuses::of(&retry.codes)),
    }))
}
