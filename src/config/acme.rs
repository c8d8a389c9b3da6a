//! `acme`, and which hosts get a certificate through it.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::sync::Arc;

use rustls::pki_types::CertificateDer;
use rustls::sign::CertifiedKey;

use super::root::Config;
use super::routes::Route;
use super::scope::StoreName;
use super::syntax::{As, Deserialize, Field, JsonSchema, Section, Syntax};
use super::tls::{CertificateFile, ClientTls, covers};
use super::upstreams::Origin;

const MAX_HOSTS: usize = 1_000;

#[derive(Clone, PartialEq)]
pub struct Acme {
    pub email: Option<String>,
    pub directory: String,
    pub tls: ClientTls,
    pub store: Option<String>,
}

/// A listener that has `tls: acme`.
pub struct AcmeListener {
    /// Empty if it has none.
    pub name: String,
    /// Its certificates from files.
    pub certificates: Vec<Arc<CertifiedKey>>,
}

/// # ACME
///
/// Listeners with `tls: acme` get a certificate from this authority for each host that a route names. The gateway
/// renews the certificates, and keeps them in `state_dir`.
#[derive(Deserialize, JsonSchema)]
pub(super) struct AcmeKeys {
    /// Must be `true`. It says that you agree to the authority's terms of service.
    #[serde(with = "As::<bool>")]
    accept_terms: bool,
    /// An address at which the authority can reach you.
    #[serde(with = "As::<Option<Email>>")]
    email: Option<String>,
    /// The authority's directory URL. The default is that of Let's Encrypt.
    #[serde(with = "As::<DirectoryUrl>")]
    #[schemars(extend("default" = "https://acme-v02.api.letsencrypt.org/directory"))]
    directory: String,
    /// A PEM file of the certificates to trust when connecting to a private authority. By default the system's root
    /// certificates are trusted.
    #[serde(with = "As::<Option<CertificateFile>>")]
    ca: Option<Vec<CertificateDer<'static>>>,
    /// The store through which several gateways share their certificates, with the private keys. The default is the
    /// `fleet`'s store, if there is one.
    #[serde(with = "As::<Option<StoreName>>")]
    store: Option<String>,
}

impl Section for AcmeKeys {
    type Value = Acme;

    fn validate(self, field: &Field) -> Option<Self::Value> {
        if !self.accept_terms {
            return field.child("accept_terms")?.error("the authority issues nothing unless you accept its terms");
        }
        let tls = ClientTls::trusting(self.ca.unwrap_or_default());
        Some(Acme { email: self.email, directory: self.directory, tls, store: self.store })
    }
}

pub(super) struct Email;

impl Syntax for Email {
    type Value = String;
    const NAME: &str = "email address";

    fn read(field: &Field) -> Option<String> {
        field.parse(|text| {
            let has_both_parts = text.split_once('@').is_some_and(|(user, host)| !user.is_empty() && !host.is_empty());
            if has_both_parts && !text.contains([' ', ',', ':']) {
                Ok(text.to_owned())
            } else {
                Err("expected one address, such as ops@example.com")
            }
        })
    }
}

pub(super) struct DirectoryUrl;

impl Syntax for DirectoryUrl {
    type Value = String;
    const NAME: &str = "URL";

    fn read(field: &Field) -> Option<String> {
        field.parse_secret(|url| match Origin::of_url(url)? {
            (origin, _) if origin.https => Ok(url.to_owned()),
            _ => Err("an ACME directory's URL must start with https://"),
        })
    }
}

/// Gives `acme` what it takes from the rest of the file: the fleet's store, and the routes' hosts.
pub(super) fn complete(config: &mut Config, file: &Field) {
    let Some((acme, section)) = config.acme.as_mut().zip(file.child("acme")) else { return };
    if acme.store.is_none() {
        acme.store = config.fleet.as_ref().map(|fleet| fleet.store.clone());
    }
    config.acme_hosts = hosts_to_order(config, file);
    if file.scope().acme_listeners.borrow().is_empty() {
        section.warn("no listener has `tls: acme`, so no certificate is ordered");
    } else if config.acme_hosts.is_empty() {
        section.warn("no route has a `host` that needs a certificate, so none is ordered");
    } else if config.acme_hosts.len() > MAX_HOSTS {
        section.report(format_args!("the routes name {} hosts, and the most is {MAX_HOSTS}", config.acme_hosts.len()));
    }
}

fn hosts_to_order(config: &Config, file: &Field) -> BTreeSet<String> {
    let (listeners, mut hosts) = (file.scope().acme_listeners.borrow(), BTreeSet::new());
    for (name, field) in file.entries_of("routes") {
        let Some((route, written)) = config.routes.get(&name).zip(field.child("host")) else { continue };
        for host in &route.hosts {
            if listeners.iter().filter(|listener| listener.serves(route)).all(|listener| listener.has_file_for(host)) {
                continue;
            }
            match why_not_orderable(host) {
                Some(why) => written.warn(format_args!("`acme` gets no certificate for {why}")),
                None => _ = hosts.insert(host.clone()),
            }
        }
    }
    hosts
}

impl AcmeListener {
    fn serves(&self, route: &Route) -> bool {
        route.conditions.listeners.is_empty() || route.conditions.listeners.contains(&self.name)
    }

    fn has_file_for(&self, host: &str) -> bool {
        let example = if host.starts_with('.') { format!("any-name{host}") } else { host.to_owned() };
        self.certificates.iter().any(|certificate| covers(certificate, &example))
    }
}

fn why_not_orderable(host: &str) -> Option<String> {
    let is_label = |label: &str| (1..=63).contains(&label.len()) && !label.contains('_');
    if host.starts_with('.') {
        Some(format!("*{host}, which is a wildcard; name each host, or give the listener a certificate file"))
    } else if host.starts_with('[') || host.parse::<IpAddr>().is_ok() {
        Some(format!("{host}, which is an IP address"))
    } else if host == "localhost" || host.len() > 253 || !host.split('.').all(is_label) {
        Some(format!("{host}, which is not a name that an authority can check"))
    } else {
        None
    }
}
