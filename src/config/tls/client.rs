//! The `tls` of an upstream, a store or any other server that the gateway connects to.

use std::sync::{Arc, LazyLock};

use rustls::ClientConfig;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::sign::{CertifiedKey, SingleCertAndKey};

use super::trust::{SubjectName, Trusted};
use super::{CertificateFile, HAS_DEFAULT_VERSIONS, PROVIDER, PrivateKeyFile, pair_up};
use crate::config::syntax::{As, Deserialize, Field, JsonSchema, Section, Syntax};

/// How to reach an `https` server.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ClientTls {
    /// Empty for the system's roots.
    roots: Vec<CertificateDer<'static>>,
    identity: Option<Identity>,
    pub server_name: Option<ServerName<'static>>,
    is_unverified: bool,
    /// If there are any, the server's certificate must have one of these, and need not have `server_name`.
    pub subject_names: Vec<SubjectName>,
}

#[derive(Clone, Debug)]
struct Identity(Arc<CertifiedKey>);

impl PartialEq for Identity {
    fn eq(&self, other: &Self) -> bool {
        self.0.cert == other.0.cert
    }
}

impl ClientTls {
    /// With no `roots`, the system's are trusted.
    pub fn trusting(roots: Vec<CertificateDer<'static>>) -> Self {
        Self { roots, ..Self::default() }
    }

    /// Accepts any certificate, as ingress-nginx does from a pod. No key of the config file leads here.
    pub fn unverified() -> Self {
        Self { is_unverified: true, ..Self::default() }
    }

    pub fn present(&mut self, certificate: Arc<CertifiedKey>) {
        self.identity = Some(Identity(certificate));
    }

    /// These settings, with the client certificate of `other`.
    pub fn presenting_as(&self, other: &Self) -> Self {
        Self { identity: other.identity.clone(), ..self.clone() }
    }

    pub fn to_rustls(&self, protocols: &[&[u8]]) -> Arc<ClientConfig> {
        static SYSTEM_ROOTS: LazyLock<Arc<Trusted>> =
            LazyLock::new(|| Arc::new(Trusted::new(rustls_native_certs::load_native_certs().certs)));
        let mut roots = if self.is_unverified {
            Arc::new(Trusted::anyone())
        } else if self.roots.is_empty() {
            SYSTEM_ROOTS.clone()
        } else {
            Arc::new(Trusted::new(self.roots.clone()))
        };
        if !self.subject_names.is_empty() {
            Arc::make_mut(&mut roots).subject_names.clone_from(&self.subject_names);
        }
        let builder = ClientConfig::builder_with_provider(PROVIDER.clone()).with_safe_default_protocol_versions();
        let builder = builder.expect(HAS_DEFAULT_VERSIONS).dangerous().with_custom_certificate_verifier(roots);
        let mut config = match &self.identity {
            Some(Identity(key)) => builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(key.clone()))),
            None => builder.with_no_client_auth(),
        };
        config.alpn_protocols = protocols.iter().map(|protocol| protocol.to_vec()).collect();
        Arc::new(config)
    }
}

/// # TLS to a server
///
/// The name and the dates in the server's certificate are always checked.
#[derive(Deserialize, JsonSchema)]
pub(in crate::config) struct ClientTlsKeys {
    /// A PEM file of the certificate authorities to trust, or the server's own self-signed certificate. By default the
    /// system's root certificates are trusted.
    #[serde(with = "As::<Option<CertificateFile>>")]
    ca: Option<Vec<CertificateDer<'static>>>,
    /// A PEM file with the client certificate that the gateway presents. It needs `key`.
    #[serde(with = "As::<Option<CertificateFile>>")]
    cert: Option<Vec<CertificateDer<'static>>>,
    /// A PEM file with the unencrypted private key of `cert`.
    #[serde(with = "As::<Option<PrivateKeyFile>>")]
    key: Option<PrivateKeyDer<'static>>,
    /// The name to ask for and to expect in the certificate, instead of the host in the URL. Redis does not support
    /// this.
    #[serde(with = "As::<Option<TlsName>>")]
    server_name: Option<ServerName<'static>>,
}

impl Section for ClientTlsKeys {
    type Value = ClientTls;

    fn validate(self, field: &Field) -> Option<Self::Value> {
        field.all_or_none_of(&["cert", "key"]);
        let identity = self.cert.zip(self.key).and_then(|(chain, key)| field.ok_or_report(pair_up(chain, key)));
        Some(ClientTls {
            roots: self.ca.unwrap_or_default(),
            identity: identity.map(Identity),
            server_name: self.server_name,
            is_unverified: false,
            subject_names: Vec::new(),
        })
    }
}

pub(in crate::config) struct TlsName;

impl Syntax for TlsName {
    type Value = ServerName<'static>;
    const NAME: &str = "host";

    fn read(field: &Field) -> Option<Self::Value> {
        field.parse(|text| ServerName::try_from(text.to_owned()).map_err(|_| "not a host name"))
    }
}
