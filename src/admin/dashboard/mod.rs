//! The dashboard's files. They hold no data, so they need no token; the page asks `/api` like any other client.

use axum::Router;
use axum::response::Response;
use axum::routing::get;
use http::HeaderValue;
use http::header::CONTENT_TYPE;

macro_rules! files {
    ($($name:literal)*) => { [$(($name, include_str!($name))),*] };
}

const FILES: &[(&str, &str)] = &files! {
    "index.html" "icon.svg" "page.css" "controls.css" "charts.css"
    "api.js" "chart.js" "confirm.js" "dom.js" "findings.js" "forecast.js" "gateway.js" "limits.js" "main.js"
    "notices.js" "outcomes.js" "overrides.js" "queue.js" "releases.js" "state.js" "summary.js" "switches.js"
    "traffic.js" "upstreams.js" "widgets.js" "words.js"
};

const BROWSER_RULES: [(&str, &str); 4] = [
    (
        "content-security-policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
         base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'",
    ),
    ("cross-origin-resource-policy", "same-origin"),
    ("x-content-type-options", "nosniff"),
    ("cache-control", "no-store"),
];

pub fn router<S: Clone + Send + Sync + 'static>() -> Router<S> {
    FILES.iter().fold(Router::new(), |router, &(name, text)| {
        let path = if name == "index.html" { "/".to_owned() } else { format!("/dashboard/{name}") };
        let kind = format!("{}; charset=utf-8", mime_guess::from_path(name).first_or_text_plain());
        router.route(&path, get(([(CONTENT_TYPE, kind)], text)))
    })
}

/// For every answer of the admin port: no other page may frame or embed it, and no cache may keep it.
pub async fn restrict_browsers(mut response: Response) -> Response {
    for (name, value) in BROWSER_RULES {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}
