//! What the listeners serve for ACME: the certificates that were issued, and the answers to an authority's challenges.
//!
//! Both change without a reload and must outlast one, so there is one set for the whole process.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use parking_lot::RwLock;
use rcgen::{CertificateParams, CustomExtension, KeyPair};
use rustls::pki_types::PrivatePkcs8KeyDer;
use rustls::server::ClientHello;
use rustls::sign::CertifiedKey;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::PROVIDER;

/// The protocol that an authority asks for in a TLS-ALPN-01 challenge (RFC 8737).
pub(super) const CHALLENGE_PROTOCOL: &[u8] = b"acme-tls/1";

/// By host.
pub static CERTIFICATES: LazyLock<RwLock<HashMap<String, Arc<CertifiedKey>>>> = LazyLock::new(RwLock::default);
static ANSWERS: RwLock<Vec<Arc<Answer>>> = RwLock::new(Vec::new());

/// How an authority checks that the gateway controls a host. The gateways of a fleet exchange it in this form.
#[derive(Clone, Serialize, Deserialize)]
pub struct Challenge {
    pub kind: ChallengeKind,
    pub host: String,
    pub token: String,
    pub key_authorization: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ChallengeKind {
    #[serde(rename = "http-01")]
    Http,
    #[serde(rename = "tls-alpn-01")]
    TlsAlpn,
}

struct Answer {
    challenge: Challenge,
    /// Only for TLS-ALPN-01.
    certificate: Option<Arc<CertifiedKey>>,
}

/// The listeners answer a challenge until this is dropped.
pub struct Answering(Arc<Answer>);

impl Challenge {
    pub fn start_answering(self) -> anyhow::Result<Answering> {
        let certificate = (self.kind == ChallengeKind::TlsAlpn).then(|| self.certificate()).transpose()?;
        let answer = Arc::new(Answer { challenge: self, certificate });
        ANSWERS.write().push(answer.clone());
        Ok(Answering(answer))
    }

    fn certificate(&self) -> anyhow::Result<Arc<CertifiedKey>> {
        let (mut params, key) = (CertificateParams::new([self.host.clone()])?, KeyPair::generate()?);
        params.custom_extensions.push(CustomExtension::new_acme_identifier(&Sha256::digest(&self.key_authorization)));
        let chain = vec![params.self_signed(&key)?.into()];
        // `pair_up` would parse the certificate, and refuse its critical extension.
        let key = PROVIDER.key_provider.load_private_key(PrivatePkcs8KeyDer::from(key.serialize_der()).into())?;
        Ok(Arc::new(CertifiedKey::new(chain, key)))
    }
}

impl Answering {
    pub fn challenge(&self) -> &Challenge {
        &self.0.challenge
    }
}

impl Drop for Answering {
    fn drop(&mut self) {
        ANSWERS.write().retain(|answer| !Arc::ptr_eq(answer, &self.0));
    }
}

/// The answer to the HTTP-01 challenge with this token, while it is open.
pub fn key_authorization(token: &str) -> Option<String> {
    let answers = ANSWERS.read();
    let answer = answers.iter().find(|answer| answer.challenge.token == token)?;
    Some(answer.challenge.key_authorization.clone())
}

pub(super) fn is_challenge(hello: &ClientHello<'_>) -> bool {
    hello.alpn().is_some_and(|offered| offered.eq([CHALLENGE_PROTOCOL]))
}

/// The answer to the latest TLS-ALPN-01 challenge for this host, while it is open.
pub(super) fn challenge_certificate(host: &str) -> Option<Arc<CertifiedKey>> {
    let answers = ANSWERS.read();
    answers.iter().rev().filter(|answer| answer.challenge.host == host).find_map(|answer| answer.certificate.clone())
}
