//! Verifies a peer's certificate as rustls does, and also accepts one that is itself among the trusted ones.
//!
//! `openssl req -x509` marks a self-signed certificate as an authority's, and rustls takes no such certificate for a
//! peer's own.

use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::server::{ParsedCertificate, VerifierBuilderError, WebPkiClientVerifier};
use rustls::{CertificateError, DigitallySignedStruct, DistinguishedName, Error, RootCertStore, SignatureScheme};

use super::PROVIDER;

#[derive(Clone, Debug)]
pub(super) struct Trusted {
    certificates: Vec<CertificateDer<'static>>,
    roots: Arc<RootCertStore>,
    accepts_any_server: bool,
    /// If there are any, a server must have one of these in place of the name that it was asked for.
    pub subject_names: Vec<SubjectName>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum SubjectName {
    /// It may start with `*.`.
    Host(String),
    Uri(String),
}

impl SubjectName {
    fn is_in(&self, certificate: &CertificateDer<'_>) -> bool {
        let Ok(parsed) = webpki::EndEntityCert::try_from(certificate) else { return false };
        match self {
            Self::Uri(uri) => parsed.valid_uri_names().any(|name| name == uri),
            Self::Host(host) => match (host.strip_prefix("*."), ServerName::try_from(host.as_str())) {
                (Some(domain), _) => parsed
                    .valid_dns_names()
                    .any(|name| name.split_once('.').is_some_and(|(_, rest)| rest.eq_ignore_ascii_case(domain))),
                (None, name) => name.is_ok_and(|name| parsed.verify_is_valid_for_subject_name(&name).is_ok()),
            },
        }
    }
}

#[derive(Debug)]
pub(super) struct TrustedClients {
    trusted: Trusted,
    standard: Arc<dyn ClientCertVerifier>,
    /// A client must still prove that it has the certificate's key.
    pub admits_any: bool,
}

impl Trusted {
    pub fn new(certificates: Vec<CertificateDer<'static>>) -> Self {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(certificates.iter().cloned());
        Self { certificates, roots: Arc::new(roots), accepts_any_server: false, subject_names: Vec::new() }
    }

    pub fn anyone() -> Self {
        Self { accepts_any_server: true, ..Self::new(Vec::new()) }
    }

    pub fn for_clients(self, is_optional: bool) -> Result<TrustedClients, VerifierBuilderError> {
        let builder = WebPkiClientVerifier::builder_with_provider(self.roots.clone(), PROVIDER.clone());
        let builder = if is_optional { builder.allow_unauthenticated() } else { builder };
        Ok(TrustedClients { standard: builder.build()?, trusted: self, admits_any: false })
    }

    /// Passes the chain's result on, unless its only fault is that a trusted certificate was presented itself.
    fn or_listed(&self, presented: &CertificateDer<'_>, chain: Result<(), Error>) -> Result<(), Error> {
        match chain {
            // webpki looks at the dates first, so they hold when this is the error.
            Err(Error::InvalidCertificate(CertificateError::Other(other)))
                if matches!(other.0.downcast_ref(), Some(webpki::Error::CaUsedAsEndEntity)) =>
            {
                let is_listed = self.certificates.iter().any(|listed| listed == presented);
                if is_listed { Ok(()) } else { Err(CertificateError::UnknownIssuer.into()) }
            }
            chain => chain,
        }
    }
}

impl ServerCertVerifier for Trusted {
    fn verify_server_cert(
        &self,
        presented: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if self.accepts_any_server {
            return Ok(ServerCertVerified::assertion());
        }
        let (parsed, algorithms) =
            (ParsedCertificate::try_from(presented)?, PROVIDER.signature_verification_algorithms);
        let chain = verify_server_cert_signed_by_trust_anchor(&parsed, &self.roots, intermediates, now, algorithms.all);
        self.or_listed(presented, chain)?;
        if self.subject_names.is_empty() {
            verify_server_name(&parsed, name)?;
        } else if !self.subject_names.iter().any(|name| name.is_in(presented)) {
            return Err(CertificateError::NotValidForName.into());
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(message, certificate, signature, &PROVIDER.signature_verification_algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(message, certificate, signature, &PROVIDER.signature_verification_algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        PROVIDER.signature_verification_algorithms.supported_schemes()
    }
}

impl ClientCertVerifier for TrustedClients {
    fn verify_client_cert(
        &self,
        presented: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        if !self.admits_any {
            let chain = self.standard.verify_client_cert(presented, intermediates, now);
            self.trusted.or_listed(presented, chain.map(drop))?;
        }
        Ok(ClientCertVerified::assertion())
    }

    fn client_auth_mandatory(&self) -> bool {
        self.standard.client_auth_mandatory()
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        self.standard.root_hint_subjects()
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.standard.verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.standard.verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.standard.supported_verify_schemes()
    }
}
