//! The request to explain, from the command line.

use std::net::IpAddr;
use std::rc::Rc;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use futures_util::FutureExt;
use http::header::{AUTHORIZATION, HOST};
use http::{HeaderName, HeaderValue, Method, Uri, Version};

use crate::config::Config;
use crate::config::jwt::Keys;
use crate::config::keys::KeyPart;
use crate::config::listeners::Listener;
use crate::features::auth::providers::jwt::Verifier;
use crate::http::headers::bearer_token;
use crate::http::routing::{Peer, Request, keys};

#[derive(clap::Args)]
pub struct Question {
    /// Such as GET
    #[arg(value_parser = |text: &str| text.to_ascii_uppercase().parse::<Method>())]
    method: Method,
    /// A URL, or a path alone
    url: String,
    /// A header, as 'Name: value'; may be repeated
    #[arg(short = 'H', long = "header", value_name = "HEADER")]
    headers: Vec<String>,
    /// The body, for keys and limits that read it
    #[arg(short, long, value_name = "BODY")]
    pub data: Option<String>,
    /// The address that the connection comes from
    #[arg(long, value_name = "ADDRESS", default_value = "192.0.2.1")]
    ip: IpAddr,
    /// The name of the listener that it comes to [default: the one that fits the URL's port or scheme]
    #[arg(long, value_name = "NAME")]
    listener: Option<String>,
}

impl Question {
    /// Errors quote neither the URL nor a header, which may hold credentials.
    pub fn request(&self, config: &Config, parts: &[KeyPart], notes: &mut Vec<String>) -> Result<Request> {
        let has_scheme = self.url.split(['/', '?']).next().is_some_and(|start| start.ends_with(':'));
        let url =
            if self.url.starts_with('/') || has_scheme { self.url.clone() } else { format!("http://{}", self.url) };
        let url: Uri = url.parse().context("expected a URL such as https://example.com/users/42, or a path")?;
        let (mut head, ()) = http::Request::new(()).into_parts();
        for (number, header) in (1..).zip(&self.headers) {
            let parsed = header.split_once(':').and_then(|(name, value)| {
                Some((name.trim().parse::<HeaderName>().ok()?, HeaderValue::from_bytes(value.trim().as_bytes()).ok()?))
            });
            let Some((name, value)) = parsed else { bail!("header {number} is not of the form 'Name: value'") };
            head.headers.append(name, value);
        }
        // As with curl, a Host header takes the place of the URL's host.
        if let Some(host) = url.host() {
            let port = url.port().map(|port| format!(":{port}")).unwrap_or_default();
            head.headers.entry(HOST).or_insert(format!("{host}{port}").parse()?);
        }
        let target = format!("{}?{}", url.path(), url.query().unwrap_or_default());
        (head.method, head.uri, head.version) = (self.method.clone(), target.parse()?, Version::HTTP_10);
        let https = url.scheme_str() == Some("https");
        let listener = self.listener(config, https, url.port_u16())?;
        let peer = Peer {
            listener: listener.map(|listener| listener.name.clone()),
            redirect_port: listener.and_then(|listener| listener.redirect_port),
            ..Peer::new(self.ip, https, None)
        };
        let mut request = Request::new(head, Rc::new(peer), &config.trusted_proxies);
        request.body_fields = keys::body_fields(&request, self.data.as_deref().unwrap_or_default().as_bytes(), parts);
        request.claims = claims(&request, config, notes);
        Ok(request)
    }

    fn listener<'a>(&self, config: &'a Config, https: bool, port: Option<u16>) -> Result<Option<&'a Listener>> {
        let mut listeners = config.listeners.iter().filter(|listener| !listener.decides);
        if let Some(name) = &self.listener {
            let named = listeners.find(|listener| *listener.name == **name);
            return Ok(Some(named.with_context(|| format!("no listener is named `{name}`"))?));
        }
        let port = port.unwrap_or(if https { 443 } else { 80 });
        Ok(listeners.min_by_key(|listener| (listener.address.port() != port, listener.tls.is_some() != https)))
    }
}

fn claims(request: &Request, config: &Config, notes: &mut Vec<String>) -> Option<Arc<serde_json::Value>> {
    let jwt = config.jwt.as_ref()?;
    let token = request.headers.get(AUTHORIZATION).and_then(bearer_token);
    token.or_else(|| keys::cookie(request, jwt.cookie.as_ref()?))?;
    if matches!(jwt.keys, Keys::Jwks { .. }) {
        notes.push("The keys at `jwks_url` are not fetched, so the token is read without being verified.".to_owned());
    }
    let claims = Verifier::offline(jwt).claims(request).now_or_never().flatten();
    let claims = claims.unwrap_or_default();
    notes.extend(claims.is_null().then(|| "The token is not valid, so its claims are not read.".to_owned()));
    Some(claims)
}
