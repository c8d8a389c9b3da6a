//! Turns certificate and key files into rustls configurations, for listeners and for upstreams.

pub mod acme;
mod client;
mod inspect;
mod server;
mod trust;

use std::sync::{Arc, LazyLock};

use rustls::crypto::{CryptoProvider, aws_lc_rs};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::CertifiedKey;

pub use client::ClientTls;
pub(super) use client::ClientTlsKeys;
pub use inspect::{covers, validity};
pub(super) use server::ServerTlsKeys;
pub use server::{ClientValidation, IngressCertificates, provided_server};
pub use trust::SubjectName;

use super::files::text_of;
use super::syntax::{Field, Syntax};

static PROVIDER: LazyLock<Arc<CryptoProvider>> = LazyLock::new(|| Arc::new(aws_lc_rs::default_provider()));
const HAS_DEFAULT_VERSIONS: &str = "the default provider supports the default protocol versions";

pub(super) struct CertificateFile;

impl Syntax for CertificateFile {
    type Value = Vec<CertificateDer<'static>>;
    const NAME: &str = "file path";

    fn read(field: &Field) -> Option<Self::Value> {
        field.ok_or_report(parse_certificates(&field.file()?).map_err(|why| format!("the file {why}")))
    }
}

pub(super) struct PrivateKeyFile;

impl Syntax for PrivateKeyFile {
    type Value = PrivateKeyDer<'static>;
    const NAME: &str = "file path";

    fn read(field: &Field) -> Option<Self::Value> {
        field.ok_or_report(parse_key(&field.file()?).map_err(|why| format!("the file {why}")))
    }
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
