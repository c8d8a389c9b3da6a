//! How a request would be authenticated. No socket is opened, so no key set is fetched and no auth service is asked.

use super::Explanation;
use crate::config::Config;
use crate::config::auth::{Access, KeySource, Provider};
use crate::config::jwt::Keys;
use crate::features::auth::address_rules;
use crate::features::auth::providers::jwt::Verifier;
use crate::features::auth::providers::{Reason, api_keys, basic};
use crate::features::auth::{admits_without_identity, likelier_reason};
use crate::http::routing::identity::Identity;
use crate::http::routing::{Request, masking};

impl Explanation {
    /// Adds a line for each check, and gives `request` its identity. False if the request is refused.
    pub(super) fn access(&mut self, config: &Config, access: &Access, request: &mut Request) -> bool {
        let verdict = self.address(access, request).and_then(|()| self.providers(config, access, request));
        if let Err(reason) = verdict {
            self.refusal(reason.cause());
        }
        verdict.is_ok()
    }

    fn address(&mut self, access: &Access, request: &Request) -> Result<(), Reason> {
        let verdict = address_rules::check(access, request);
        if access.checks_address() {
            self.line("address", verdict.map_or_else(Reason::name, |()| "allowed"));
        }
        verdict
    }

    fn providers(&mut self, config: &Config, access: &Access, request: &mut Request) -> Result<(), Reason> {
        if access.providers.is_empty() {
            return Ok(());
        }
        if request.has_several_authorizations() {
            self.line("auth", "the request has more than one Authorization header");
            return Err(Reason::AmbiguousCredential);
        }
        let (mut reason, mut may_pass) = (Reason::NoCredential, false);
        for name in &access.providers {
            let provider = &config.auth[name];
            let line = format!("{name}: {}", describe(provider));
            match self.verify(provider, request) {
                None => {
                    may_pass = true;
                    self.line("auth", line);
                }
                Some(Err(refused)) => {
                    reason = likelier_reason(reason, refused);
                    self.line("auth", format!("{line}; {}", refused.name()));
                }
                Some(Ok(identity)) => {
                    let consumer = identity.consumer().map_or("with no name".to_owned(), masking::cut);
                    self.line("auth", format!("{line}; consumer {consumer}"));
                    if self.requirements(access, &identity) {
                        request.caller.get_or_insert_default().identity = Some(identity);
                        return Ok(());
                    }
                    reason = Reason::RequirementUnmet;
                }
            }
        }
        if may_pass || admits_without_identity(access, reason) { Ok(()) } else { Err(reason) }
    }

    /// `None` if only the provider's service can tell.
    fn verify(&mut self, provider: &Provider, request: &mut Request) -> Option<Result<Identity, Reason>> {
        Some(match provider {
            Provider::ApiKeys(keys) => api_keys::verify(keys, request),
            Provider::Basic(config) => basic::verify_on_this_thread(&config.file.current(), request),
            Provider::Forward(_) => return None,
            Provider::Jwt(jwt) => {
                let verdict = Verifier::offline(jwt).identify(request);
                if let Ok(Identity::Named { attributes, .. }) = &verdict {
                    request.claims = Some(attributes.clone());
                    if matches!(jwt.keys, Keys::Jwks { .. }) {
                        self.notes.push(
                            "The keys at `jwks_url` are not fetched, so the token's signature is not checked."
                                .to_owned(),
                        );
                    }
                }
                verdict
            }
        })
    }

    fn requirements(&mut self, access: &Access, identity: &Identity) -> bool {
        for requirement @ (name, values) in &access.requirements {
            let verdict = if identity.meets(requirement) { "met" } else { "not met" };
            self.line("require", format!("{name} has {}: {verdict}", values.join(" or ")));
        }
        access.requirements.iter().all(|requirement| identity.meets(requirement))
    }
}

fn describe(provider: &Provider) -> String {
    match provider {
        Provider::ApiKeys(keys) => {
            let place = |source: &KeySource| match source {
                KeySource::Bearer => "bearer".to_owned(),
                KeySource::Field(part) => part.to_string(),
            };
            format!("an API key from {}", keys.from.iter().map(place).collect::<Vec<_>>().join(" or "))
        }
        Provider::Jwt(_) => "a token".to_owned(),
        Provider::Basic(_) => "a user name and password".to_owned(),
        Provider::Forward(forward) => {
            format!("the gateway would ask {}{}", forward.server.servers[0].origin, forward.path.path())
        }
    }
}
