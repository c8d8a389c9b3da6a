//! Certificates and keys → rustls configurations, for listeners and for upstreams.

mod trust;

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use arc_swap::ArcSwap;
use rustls::client::verify_server_name;
use rustls::crypto::{CryptoProvider, aws_lc_rs};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::server::{
    ClientHello, ParsedCertificate, ResolvesServerCert, ServerSessionMemoryCache, WebPkiClientVerifier,
};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ClientConfig, ServerConfig};

use super::files::text_of;
use super::pattern::covering;
use super::reader::{Field, Section};
use trust::Trusted;

static PROVIDER: LazyLock<Arc<CryptoProvider>> = LazyLock::new(|| Arc::new(aws_lc_rs::default_provider()));
const HAS_DEFAULT_VERSIONS: &str = "the default provider supports the default protocol versions";

/// How to reach an `https` server.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ClientTls {
    /// Empty for the system's roots.
    roots: Vec<CertificateDer<'static>>,
    identity: Option<Identity>,
    pub server_name: Option<ServerName<'static>>,
}

#[derive(Clone, Debug)]
struct Identity(Arc<CertifiedKey>);

impl PartialEq for Identity {
    fn eq(&self, other: &Self) -> bool {
        self.0.cert == other.0.cert
    }
}

impl ClientTls {
    pub fn to_rustls(&self, protocols: &[&[u8]]) -> Arc<ClientConfig> {
        static SYSTEM_ROOTS: LazyLock<Arc<Trusted>> =
            LazyLock::new(|| Arc::new(Trusted::new(rustls_native_certs::load_native_certs().certs)));
        let roots =
            if self.roots.is_empty() { SYSTEM_ROOTS.clone() } else { Arc::new(Trusted::new(self.roots.clone())) };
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

pub(super) fn read_client(tls: &Section) -> Option<ClientTls> {
    let has_identity = tls.field("cert").or(tls.field("key")).is_some();
    let server_name = |text: &str| ServerName::try_from(text.to_owned()).map_err(|_| "not a host name");
    Some(ClientTls {
        roots: tls.optional("ca", certificates).unwrap_or_default(),
        identity: has_identity.then(|| certified_key(tls)).flatten().map(Identity),
        server_name: tls.optional("server_name", |name| name.parse(server_name)),
    })
}

/// Reads a listener's `tls`, `client_ca` and `client_cert`.
pub(super) fn read_server(
    listener: &Section,
    of_ingresses: Option<&Arc<IngressCertificates>>,
) -> Option<Arc<ServerConfig>> {
    let (client_ca, client_cert) = (listener.field("client_ca"), listener.field("client_cert"));
    let Some(tls) = listener.field("tls") else { return client_ca.or(client_cert)?.error("this needs `tls`") };
    let mut by_name = ByName { own: Vec::new(), of_ingresses: None };
    for item in tls.items() {
        match (!item.is_map() && item.text().is_some_and(|text| text == "kubernetes"), of_ingresses) {
            (false, _) => by_name.own.extend(item.section(certified_key)),
            (true, None) => _ = item.error::<()>("this needs a top-level `kubernetes`"),
            (true, some) => by_name.of_ingresses = some.cloned(),
        }
    }
    let verifier = match (client_ca, client_cert) {
        (None, None) => WebPkiClientVerifier::no_client_auth(),
        (None, Some(field)) => return field.error("this needs `client_ca`"),
        (Some(ca), mode) => {
            let is_optional = mode.and_then(|mode| mode.choice(&[("required", false), ("optional", true)]));
            let verifier = Trusted::new(certificates(&ca)?).for_clients(is_optional == Some(true));
            Arc::new(verifier.map_or_else(|why| ca.error(why), Some)?)
        }
    };
    if tls.items().is_empty() {
        return tls.error("no certificate is given");
    }
    let builder = ServerConfig::builder_with_provider(PROVIDER.clone()).with_safe_default_protocol_versions();
    let mut config =
        builder.expect(HAS_DEFAULT_VERSIONS).with_client_cert_verifier(verifier).with_cert_resolver(Arc::new(by_name));
    config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
    config.session_storage = ServerSessionMemoryCache::new(0);
    config.ticketer = aws_lc_rs::Ticketer::new().map_or_else(|why| tls.error(why), Some)?;
    Some(Arc::new(config))
}

/// By host, where a leading dot stands for `*.`. They change without a reload.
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

/// The file's first certificate that is valid for the name asked for, or else an Ingress's, or else the file's first.
#[derive(Debug)]
struct ByName {
    own: Vec<Arc<CertifiedKey>>,
    of_ingresses: Option<Arc<IngressCertificates>>,
}

impl ResolvesServerCert for ByName {
    fn resolve(&self, hello: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        let has_choice = self.own.len() > 1 || self.of_ingresses.is_some();
        let name = hello.server_name().and_then(|name| ServerName::try_from(name).ok()).filter(|_| has_choice);
        let covers =
            |key: &CertifiedKey, name| verify_server_name(&ParsedCertificate::try_from(key.end_entity_cert()?)?, name);
        let fits = |key: &&Arc<CertifiedKey>| {
            name.as_ref().is_some_and(|name| covers(key, name).is_ok())
                && key.key.choose_scheme(hello.signature_schemes()).is_some()
        };
        let of_ingress = || self.of_ingresses.as_ref()?.find(hello.server_name()?);
        self.own.iter().find(fits).cloned().or_else(of_ingress).or_else(|| self.own.first().cloned())
    }
}

fn certificates(field: &Field) -> Option<Vec<CertificateDer<'static>>> {
    parse_certificates(&field.file()?).map_or_else(|why| field.error(format_args!("the file {why}")), Some)
}

fn certified_key(pair: &Section) -> Option<Arc<CertifiedKey>> {
    let chain = pair.required("cert", certificates);
    let key = pair.required("key", |field| {
        parse_key(&field.file()?).map_or_else(|why| field.error(format_args!("the file {why}")), Some)
    });
    pair_up(chain?, key?).map_or_else(|why| pair.field.error(why), Some)
}

pub fn parse_certificates(pem: &[u8]) -> Result<Vec<CertificateDer<'static>>, &'static str> {
    let chain = CertificateDer::pem_slice_iter(text_of(pem).as_bytes()).collect::<Result<Vec<_>, _>>();
    chain.ok().filter(|chain| !chain.is_empty()).ok_or("holds no complete certificate in PEM form")
}

pub fn parse_key(pem: &[u8]) -> Result<PrivateKeyDer<'static>, &'static str> {
    PrivateKeyDer::from_pem_slice(text_of(pem).as_bytes()).map_err(|_| "holds no unencrypted private key in PEM form")
}

pub fn pair_up(chain: Vec<CertificateDer<'static>>, key: PrivateKeyDer<'static>) -> Result<Arc<CertifiedKey>, String> {
    CertifiedKey::from_der(chain, key, &PROVIDER).map(Arc::new).map_err(|why| match why {
        rustls::Error::InconsistentKeys(_) => "the key does not belong to the first certificate".to_owned(),
        why => format!("the certificate or key cannot be used: {why}"),
    })
}
