//! Basic auth and `auth-url`.

use http::Method;
use serde_json::json;

use super::{ALLOW_LISTS, Nginx, about};
use crate::config::auth::{AuthUrl, Basic, Forward};
use crate::config::nginx_text::{Piece, Text};
use crate::config::provider;
use crate::providers::kubernetes::credentials::Credentials;
use crate::providers::kubernetes::watch::Cluster;

pub const NAMES: [&str; 12] = [
    "auth-always-set-cookie",
    "auth-method",
    "auth-realm",
    "auth-request-redirect",
    "auth-response-headers",
    "auth-secret",
    "auth-secret-type",
    "auth-signin",
    "auth-signin-redirect-param",
    "auth-type",
    "auth-url",
    "satisfy",
];
/// ingress-nginx leaves nginx's own `proxy_read_timeout` for the auth service.
const SERVICE_TIMEOUT: &str = "60s";

/// If both are set, a caller needs either one.
#[derive(Default)]
pub struct Auth {
    pub passwords: Option<PasswordSecret>,
    pub service: Option<Service>,
    /// Clients in the allowed source ranges need no credential, and others may pass with one.
    pub exempts_allowed: bool,
}

pub struct PasswordSecret {
    /// `NAME` or `NAMESPACE/NAME`.
    name: String,
    is_map: bool,
    realm: String,
}

pub struct Service {
    /// The scheme, host and port, in which `$host` may stand for the host of the Ingress's rule.
    origin: Text,
    headers: Vec<String>,
    settings: AuthUrl,
}

impl Auth {
    pub fn is_set(&self) -> bool {
        self.passwords.is_some() || self.service.is_some()
    }
}

impl PasswordSecret {
    /// Also returns a warning, if some rows cannot be used.
    pub fn read(
        &self,
        namespace: &str,
        credentials: &mut Credentials,
        cluster: &Cluster,
    ) -> Result<(Basic, Option<String>), String> {
        let explain = |why| about("auth-secret", why);
        let name = match self.name.split_once('/') {
            None => &self.name,
            Some((own, name)) if own == namespace => name,
            Some(_) => return Err(explain("the Secret must be in the Ingress's own namespace".to_owned())),
        };
        let id = (namespace.to_owned(), name.to_owned());
        let rows = if self.is_map { credentials.password_map(id, cluster) } else { credentials.passwords(id, cluster) };
        let (file, mistake) = rows.map_err(explain)?;
        Ok((Basic { file, realm: Some(self.realm.clone()) }, mistake.map(explain)))
    }
}

impl Service {
    pub fn depends_on_host(&self) -> bool {
        self.origin.as_literal().is_none()
    }

    pub fn for_host(&self, host: &str) -> Result<Box<Forward>, String> {
        let pieces = self.origin.pieces().iter();
        let url: String = pieces.map(|piece| if let Piece::Literal(text) = piece { text } else { host }).collect();
        let keys = json!({"url": url, "headers": self.headers, "timeout": SERVICE_TIMEOUT});
        let mut forward = provider::forward_auth(&keys).map_err(|why| about("auth-url", why))?;
        forward.auth_url = Some(self.settings.clone());
        Ok(forward)
    }
}

impl Nginx<'_> {
    pub(super) fn auth(&self) -> Result<Auth, String> {
        let needs_any = self.get("satisfy") == Some("any");
        let exempts_allowed = needs_any && ALLOW_LISTS.iter().any(|name| self.get(name).is_some());
        let auth = Auth { passwords: self.passwords()?, service: self.service()?, exempts_allowed };
        let name = if auth.service.is_some() { "auth-url" } else { "auth-type" };
        if auth.is_set() && self.has_default_auth {
            return Err(about(name, "it cannot replace the `auth` under `defaults` in the gateway's file"));
        }
        if auth.passwords.is_some() && auth.service.is_some() && !needs_any {
            return Err(about(name, "it can be combined with basic auth only under `satisfy: any`"));
        }
        Ok(auth)
    }

    fn passwords(&self) -> Result<Option<PasswordSecret>, String> {
        let name = match (self.get("auth-type"), self.get("auth-secret")) {
            (None, None) => return Ok(None),
            (Some("basic"), Some(name)) => name.to_owned(),
            (Some("basic"), None) => return Err(about("auth-type", "it needs `auth-secret`")),
            _ => return Err(about("auth-type", "only `basic` is supported")),
        };
        let is_map = match self.get("auth-secret-type") {
            None | Some("auth-file") => false,
            Some("auth-map") => true,
            Some(_) => return Err(about("auth-secret-type", "expected auth-file or auth-map")),
        };
        let realm = self.get("auth-realm").unwrap_or_default().replace(char::is_control, " ");
        Ok(Some(PasswordSecret { name, is_map, realm }))
    }

    fn service(&self) -> Result<Option<Service>, String> {
        let Some(url) = self.get("auth-url") else { return Ok(None) };
        let host_start = url.find("://").map_or(0, |scheme_end| scheme_end + 3);
        let (origin, target) =
            url.split_at(url[host_start..].find(['/', '?']).map_or(url.len(), |end| host_start + end));
        let slash = if target.starts_with('/') { "" } else { "/" };
        let method = self.get("auth-method").map_or(Ok(Method::GET), str::parse);
        let return_to = self.get("auth-request-redirect").unwrap_or("$request_uri");
        let sign_in = self.get("auth-signin").map(|url| self.with_way_back(url));
        let service = Service {
            origin: text("auth-url", origin, &["host", "http_host"])?,
            headers: self.list("auth-response-headers").into_iter().flatten().map(str::to_owned).collect(),
            settings: AuthUrl {
                method: method.map_err(|_| about("auth-method", "expected a method such as POST"))?,
                target: text("auth-url", &format!("{slash}{target}"), &AuthUrl::VARIABLES)?,
                return_to: text("auth-request-redirect", return_to, &AuthUrl::VARIABLES)?,
                sign_in: sign_in.map(|url| text("auth-signin", &url, &AuthUrl::VARIABLES)).transpose()?,
            },
        };
        service.for_host("localhost")?;
        Ok(Some(service))
    }

    /// Adds the page that the client asked for, unless the URL has that parameter already.
    fn with_way_back(&self, url: &str) -> String {
        let parameter = self.get("auth-signin-redirect-param").unwrap_or("rd");
        let query = url.split_once('?').map(|(_, query)| query);
        let mut pairs = form_urlencoded::parse(query.unwrap_or_default().as_bytes());
        if pairs.any(|(name, value)| name == parameter && !value.is_empty()) {
            return url.to_owned();
        }
        format!("{url}{}{parameter}=$scheme://$http_host$escaped_request_uri", if query.is_some() { '&' } else { '?' })
    }
}

fn text(annotation: &str, written: &str, known: &[&str]) -> Result<Text, String> {
    if !written.bytes().all(|byte| byte.is_ascii_graphic()) {
        return Err(about(annotation, "it must be ASCII text without spaces"));
    }
    let text = Text::parse(&written.replace("$pass_access_scheme", "$scheme").replace("$best_http_host", "$http_host"));
    for piece in text.pieces() {
        if let Piece::Variable(name) = piece
            && !known.contains(&name.as_str())
        {
            return Err(about(annotation, format_args!("${name} is not supported here; use ${}", known.join(", $"))));
        }
    }
    Ok(text)
}
