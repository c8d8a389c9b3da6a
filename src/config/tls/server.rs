//! A listener's `tls`, `client_ca` and `client_cert`.

use std::collections::HashMap;
use std::sync::Arc;

use arc_swap::ArcSwap;
use rustls::ServerConfig;
use rustls::crypto::aws_lc_rs;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::danger::ClientCertVerifier;
use rustls::server::{ClientHello, ResolvesServerCert, ServerSessionMemoryCache, WebPkiClientVerifier};
use rustls::sign::CertifiedKey;

use super::trust::Trusted;
use super::{CertificateFile, HAS_DEFAULT_VERSIONS, PROVIDER, PrivateKeyFile, acme, covers, pair_up};
use crate::config::acme::AcmeListener;
use crate::config::pattern::covering;
use crate::config::syntax::{
    As, Choice, Deserialize, Field, JsonSchema, NeedsOne, NonEmpty, OneOf, Schema, SchemaGenerator, Section, Syntax,
    schema,
};

#[derive(Deserialize, JsonSchema)]
pub(in crate::config) struct ServerTlsKeys {
    /// Turns on TLS 1.2 and 1.3 with these certificates. A client gets the first one that covers the name it asks for.
    /// `kubernetes` adds the certificates from the Ingresses' Secrets, and `acme` gets one for each host that a route
    /// names. Both are tried after those from files. If none covers the name, the first from a file is used.
    #[serde(with = "As::<Option<NonEmpty<Certificate>>>")]
    tls: Option<Vec<Certificate>>,
    /// A PEM file of the authorities that sign client certificates. It may also hold clients' own self-signed
    /// certificates. Upstreams get the client's certificate in the `Client-Cert` header (RFC 9440).
    #[serde(with = "As::<Option<CertificateFile>>")]
    client_ca: Option<Vec<CertificateDer<'static>>>,
    /// Whether a client must present a certificate. It needs `client_ca`.
    #[serde(with = "As::<OneOf<ClientCertificate>>")]
    #[schemars(extend("default" = "required"))]
    client_cert: ClientCertificate,
}

impl Section for ServerTlsKeys {
    type Value = Option<Arc<ServerConfig>>;

    fn validate(self, field: &Field) -> Option<Self::Value> {
        if !field.has("tls") {
            field.forbid(&["client_ca", "client_cert"], "this needs `tls`");
        } else if !field.has("client_ca") {
            field.forbid(&["client_cert"], "this needs `client_ca`");
        }
        Some(self.into_rustls(field))
    }
}

impl ServerTlsKeys {
    fn into_rustls(self, listener: &Field) -> Option<Arc<ServerConfig>> {
        let mut by_name = ByName { own: Vec::new(), of_ingresses: None, uses_acme: false };
        for certificate in self.tls? {
            match certificate {
                Certificate::Files(key) => by_name.own.push(key),
                Certificate::Ingresses(all) => by_name.of_ingresses = Some(all),
                Certificate::Acme => by_name.uses_acme = true,
            }
        }
        let uses_acme = by_name.uses_acme;
        if uses_acme {
            let name = listener.child("name").and_then(|name| name.string()).unwrap_or_default().trim().to_owned();
            listener.scope().acme_listeners.borrow_mut().push(AcmeListener { name, certificates: by_name.own.clone() });
        }
        let verifier = match self.client_ca {
            None => WebPkiClientVerifier::no_client_auth(),
            Some(roots) => {
                let verifier = Trusted::new(roots).for_clients(self.client_cert == ClientCertificate::Optional);
                Arc::new(listener.child("client_ca")?.ok_or_report(verifier)?)
            }
        };
        let mut config = listener.ok_or_report(server_config(Arc::new(by_name), verifier))?;
        if uses_acme {
            config.alpn_protocols.push(acme::CHALLENGE_PROTOCOL.to_vec());
        }
        Some(Arc::new(config))
    }
}

fn server_config(
    certificates: Arc<dyn ResolvesServerCert>,
    verifier: Arc<dyn ClientCertVerifier>,
) -> Result<ServerConfig, rustls::Error> {
    let builder = ServerConfig::builder_with_provider(PROVIDER.clone()).with_safe_default_protocol_versions();
    let mut config =
        builder.expect(HAS_DEFAULT_VERSIONS).with_client_cert_verifier(verifier).with_cert_resolver(certificates);
    config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
    config.session_storage = ServerSessionMemoryCache::new(0);
    config.ticketer = aws_lc_rs::Ticketer::new()?;
    Ok(config)
}

/// How a provider's listener checks the certificates of its clients.
#[derive(Clone, PartialEq, Hash)]
pub struct ClientValidation {
    pub roots: Vec<CertificateDer<'static>>,
    /// If not, a client may present any certificate or none, and the upstream must judge it.
    pub is_enforced: bool,
}

/// TLS for a listener that a provider defines.
pub fn provided_server(
    certificates: Arc<dyn ResolvesServerCert>,
    clients: Option<&ClientValidation>,
) -> anyhow::Result<Arc<ServerConfig>> {
    let verifier = match clients {
        None => WebPkiClientVerifier::no_client_auth(),
        Some(ClientValidation { roots, is_enforced }) => {
            let mut verifier = Trusted::new(roots.clone()).for_clients(!is_enforced)?;
            verifier.admits_any = !is_enforced;
            Arc::new(verifier)
        }
    };
    Ok(Arc::new(server_config(certificates, verifier)?))
}

#[derive(Clone, Copy, PartialEq)]
enum ClientCertificate {
    Required,
    Optional,
}

impl Choice for ClientCertificate {
    fn choices() -> Vec<(&'static str, Self)> {
        vec![("required", Self::Required), ("optional", Self::Optional)]
    }
}

enum Certificate {
    Files(Arc<CertifiedKey>),
    Ingresses(Arc<IngressCertificates>),
    Acme,
}

impl Syntax for Certificate {
    type Value = Self;

    fn read(field: &Field) -> Option<Self> {
        if field.is_map() {
            return field.read::<CertificateKeys>().map(Self::Files);
        }
        let scope = field.scope();
        match &*field.text()? {
            "acme" if scope.has_acme => Some(Self::Acme),
            "kubernetes" if scope.has_kubernetes => {
                scope.uses_ingress_certificates.set(true);
                Some(Self::Ingresses(scope.ingress_certificates.clone()))
            }
            section @ ("acme" | "kubernetes") => field.error(format_args!("this needs a top-level `{section}`")),
            _ => field.error("expected `acme`, `kubernetes` or `{cert: FILE, key: FILE}`"),
        }
    }

    fn schema(generator: &mut SchemaGenerator) -> Schema {
        schema::or_scalar(CertificateKeys::schema(generator), "`acme` or `kubernetes`")
    }
}

impl NeedsOne for Certificate {
    const IF_EMPTY: &str = "no certificate is given";
}

/// # Certificate
#[derive(Deserialize, JsonSchema)]
pub(super) struct CertificateKeys {
    /// A PEM file with the certificate, followed by any intermediate certificates.
    #[serde(with = "As::<CertificateFile>")]
    cert: Vec<CertificateDer<'static>>,
    /// A PEM file with the unencrypted private key.
    #[serde(with = "As::<PrivateKeyFile>")]
    key: PrivateKeyDer<'static>,
}

impl Section for CertificateKeys {
    type Value = Arc<CertifiedKey>;

    fn validate(self, field: &Field) -> Option<Self::Value> {
        field.ok_or_report(pair_up(self.cert, self.key))
    }
}

/// The certificates of Ingresses by host, where a leading dot stands for `*.`. They change without a reload.
#[derive(Debug, Default)]
pub struct IngressCertificates(ArcSwap<HashMap<String, Arc<CertifiedKey>>>);

impl IngressCertificates {
    pub fn replace(&self, by_host: HashMap<String, Arc<CertifiedKey>>) {
        self.0.store(Arc::new(by_host));
    }

    fn find(&self, host: &str) -> Option<Arc<CertifiedKey>> {
        let by_host = self.0.load();
        covering(host).find_map(|name| by_host.get(name)).cloned()
    }
}

/// Picks the file's first certificate that covers the requested name. Failing that it picks an Ingress's, then one
/// from ACME, and then the file's first.
#[derive(Debug)]
struct ByName {
    own: Vec<Arc<CertifiedKey>>,
    of_ingresses: Option<Arc<IngressCertificates>>,
    uses_acme: bool,
}

impl ResolvesServerCert for ByName {
    fn resolve(&self, hello: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        let has_choice = self.own.len() > 1 || self.of_ingresses.is_some() || self.uses_acme;
        let Some(host) = hello.server_name().filter(|_| has_choice) else { return self.own.first().cloned() };
        if self.uses_acme && acme::is_challenge(&hello) {
            return acme::challenge_certificate(host);
        }
        let fits =
            |key: &&Arc<CertifiedKey>| covers(key, host) && key.key.choose_scheme(hello.signature_schemes()).is_some();
        let of_ingress = || self.of_ingresses.as_ref()?.find(host);
        let of_acme = || self.uses_acme.then(|| acme::CERTIFICATES.read().get(host).cloned())?;
        self.own.iter().find(fits).cloned().or_else(of_ingress).or_else(of_acme).or_else(|| self.own.first().cloned())
    }
}
