//! Findings about what callers' credentials are checked against.

use super::{Facts, Finding, Severity};
use crate::features::auth::providers::Method;
use crate::features::auth::providers::jwt::Verifier;
use crate::policy::breaker::State;

pub(super) fn providers(Facts { snapshot, now, .. }: &Facts) -> Vec<Finding> {
    let components = &snapshot.components;
    let mut found: Vec<_> = components.verifier.iter().filter_map(|verifier| signing_keys("jwt", verifier)).collect();
    for (name, provider) in &components.auth {
        match &provider.method {
            Method::Jwt(verifier) => found.extend(signing_keys(name, verifier)),
            Method::Forward(service) if service.breaker.state(*now) != State::Closed => {
                let title = format!("The auth service of {name} is failing");
                let detail = "Callers who need it get a 503.".to_owned();
                found.push(Finding::new("auth", name, Severity::Failed, title, detail));
            }
            _ => {}
        }
    }
    found
}

fn signing_keys(name: &str, verifier: &Verifier) -> Option<Finding> {
    let (severity, detail) = if verifier.has_keys() {
        (Severity::Degraded, "The keys that were fetched last stay in use, but a token with a newer key is refused.")
    } else {
        (Severity::Failed, "There is no key yet, so every token is refused.")
    };
    let title = format!("The signing keys of {name} cannot be fetched");
    verifier.is_failing_to_fetch().then(|| Finding::new("auth", name, severity, title, detail.to_owned()))
}
