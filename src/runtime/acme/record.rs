//! All that is known about one host's certificate. It has the same form in `state_dir` and in a fleet's store.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::sign::CertifiedKey;
use serde::{Deserialize, Serialize};

use crate::base::state;
use crate::config::tls::acme::{CERTIFICATES, ChallengeKind};
use crate::config::tls::{pair_up, parse_certificates, parse_key, validity};
use crate::policy::Micros;
use crate::policy::renewal::{Backoff, Dates};

pub const FORMAT: u32 = 1;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Record {
    pub certificate: Option<Certificate>,
    /// Set if the last order failed.
    pub failure: Option<Failure>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Failure {
    pub reason: String,
    pub backoff: Backoff,
    /// The kind of challenge to use in the next order.
    pub next_challenge: ChallengeKind,
}

/// A certificate as it is stored. The chain and the key are in PEM form.
#[derive(Clone, Serialize, Deserialize)]
pub struct Issued {
    pub chain: String,
    pub key: String,
    pub obtained_at: Micros,
    /// The kind of challenge that worked.
    pub challenge: ChallengeKind,
}

/// A certificate that is ready to be served.
#[derive(Clone, Serialize, Deserialize)]
#[serde(try_from = "Issued", into = "Issued")]
pub struct Certificate {
    pub issued: Issued,
    pub key: Arc<CertifiedKey>,
    pub dates: Dates,
}

impl TryFrom<Issued> for Certificate {
    type Error = String;

    fn try_from(issued: Issued) -> Result<Self, String> {
        let key = pair_up(parse_certificates(issued.chain.as_bytes())?, parse_key(issued.key.as_bytes())?)?;
        let (not_before, not_after) = validity(&key).ok_or("its dates cannot be read")?;
        Ok(Self { dates: Dates { not_before, not_after, obtained_at: issued.obtained_at }, key, issued })
    }
}

impl From<Certificate> for Issued {
    fn from(certificate: Certificate) -> Self {
        certificate.issued
    }
}

impl Record {
    /// A file that cannot be used counts as missing, since a new certificate can be ordered.
    pub fn load(folder: &Path, host: &str) -> Self {
        state::load(&path(folder, host), FORMAT).inspect_err(|why| tracing::warn!("{why:#}")).unwrap_or_default()
    }

    pub async fn save(&self, folder: &Path, host: &str) -> std::io::Result<()> {
        state::save(path(folder, host), FORMAT, self).await
    }

    /// Gives the certificate to the listeners. Without one, they keep any that they have from an earlier authority.
    pub fn serve(&self, host: &str) {
        if let Some(certificate) = &self.certificate {
            CERTIFICATES.write().insert(host.to_owned(), certificate.key.clone());
        }
    }

    pub fn dates(&self) -> Option<Dates> {
        self.certificate.as_ref().map(|certificate| certificate.dates)
    }

    pub fn backoff(&self) -> Option<Backoff> {
        self.failure.as_ref().map(|failure| failure.backoff)
    }

    pub fn next_challenge(&self) -> ChallengeKind {
        match (&self.failure, &self.certificate) {
            (Some(failure), _) => failure.next_challenge,
            (None, Some(certificate)) => certificate.issued.challenge,
            (None, None) => ChallengeKind::Http,
        }
    }

    /// The later certificate wins, so a gateway that has failed can never take a certificate from the others.
    /// Failures are compared by their number first, because the gateways' clocks may differ.
    pub fn is_newer_than(&self, other: &Self) -> bool {
        let age =
            |record: &Self| (record.dates(), record.backoff().map(|backoff| (backoff.failures, backoff.failed_at)));
        age(self) > age(other)
    }
}

fn path(folder: &Path, host: &str) -> PathBuf {
    folder.join("hosts").join(format!("{host}.json"))
}
