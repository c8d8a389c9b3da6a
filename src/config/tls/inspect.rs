//! What a certificate says about itself.

use std::time::Duration;

use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::pki_types::{ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::sign::CertifiedKey;
use rustls::{CertificateError, Error, RootCertStore};

use crate::policy::{Micros, SECOND};

fn parsed(key: &CertifiedKey) -> Option<ParsedCertificate<'_>> {
    ParsedCertificate::try_from(key.end_entity_cert().ok()?).ok()
}

pub fn covers(key: &CertifiedKey, host: &str) -> bool {
    let both = parsed(key).zip(ServerName::try_from(host).ok());
    both.is_some_and(|(certificate, name)| verify_server_name(&certificate, &name).is_ok())
}

/// When the certificate begins and ends. rustls tells these dates only in its errors, so this asks it to verify the
/// certificate at the earliest and at the latest time.
pub fn validity(key: &CertifiedKey) -> Option<(Micros, Micros)> {
    let certificate = parsed(key)?;
    let nearest_date = |seconds| {
        let time = UnixTime::since_unix_epoch(Duration::from_secs(seconds));
        match verify_server_cert_signed_by_trust_anchor(&certificate, &RootCertStore::empty(), &[], time, &[]) {
            Err(Error::InvalidCertificate(
                CertificateError::NotValidYetContext { not_before: date, .. }
                | CertificateError::ExpiredContext { not_after: date, .. },
            )) => Some(date.as_secs() * SECOND),
            _ => None,
        }
    };
    nearest_date(0).zip(nearest_date(u64::MAX))
}
