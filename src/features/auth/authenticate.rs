//! The filters for a route's `auth` and `require`.

use std::sync::Arc;

use http::header::{AUTHORIZATION, SET_COOKIE, WWW_AUTHENTICATE};
use http::{HeaderMap, HeaderValue, Method as HttpMethod, StatusCode};

use super::address_rules;
use super::credentials::CredentialPlaces;
use super::providers::forward::{AuthService, Decision};
use super::providers::jwt::Verifier;
use super::providers::{Method, Provider, Reason, api_keys};
use super::refusal::{refuse, refuse_with};
use crate::config::auth::Access;
use crate::config::keys::KeyPart;
use crate::features::headers::forwarded;
use crate::features::phases::{Components, Exchange, Filtering, Flow, RequestFilter, ResponseFilter, Role};
use crate::http::request_body::RequestBody;
use crate::http::routing::identity::{Caller, Identity};
use crate::http::routing::{Request, keys};
use crate::http::{Cause, Response};

pub struct Authenticate {
    providers: Vec<Arc<Provider>>,
    access: Access,
    credentials: CredentialPlaces,
}

/// What the providers have said so far about one request.
struct Progress {
    caller: Box<Caller>,
    /// Why the request is refused. It is `None` once a provider has admitted it.
    reason: Option<Reason>,
    service_answer: Option<Box<Response>>,
    /// The index of the provider whose turn it is.
    next: usize,
    /// The providers that might pass the token once they have fetched their keys again.
    may_have_newer_keys: Vec<(Arc<Provider>, Arc<Verifier>)>,
}

fn providers_of(access: &Access, components: &Components) -> Vec<Arc<Provider>> {
    access.providers.iter().map(|name| components.auth[name].clone()).collect()
}

impl Authenticate {
    pub fn new(access: &Access, key_parts: &[&KeyPart], components: &Components) -> Option<Self> {
        let providers = providers_of(access, components);
        let credentials = CredentialPlaces::new(&providers, key_parts);
        (!providers.is_empty()).then(|| Self { providers, access: access.clone(), credentials })
    }

    /// Asks the providers in turn, and stops at one that has to be waited for.
    fn ask_at_once(&self, request: &mut Request, progress: &mut Progress) {
        while let Some(provider) = self.providers.get(progress.next) {
            match &provider.method {
                // A token is checked even after an API key has passed, so that the upstream can get it.
                Method::Jwt(verifier) if progress.reason.is_some() || request.claims.is_none() => {
                    match verifier.identify(request) {
                        Err(reason) if verifier.may_have_newer_keys(reason) => {
                            progress.may_have_newer_keys.push((provider.clone(), verifier.clone()));
                        }
                        verdict => self.weigh(provider, verdict, request, progress),
                    }
                }
                Method::Jwt(_) => {}
                _ if progress.reason.is_none() => {}
                Method::ApiKeys(keys) => self.weigh(provider, api_keys::verify(keys, request), request, progress),
                Method::Basic(_) | Method::Forward(_) => return,
            }
            progress.next += 1;
        }
    }

    async fn ask_the_rest(&self, request: &mut Request, mut progress: Progress) -> Flow {
        while let Some(provider) = self.providers.get(progress.next) {
            let verdict = match &provider.method {
                Method::Basic(basic) => basic.verify(request).await,
                Method::Forward(service) => Box::pin(ask_service(service, request, &mut progress)).await,
                Method::ApiKeys(_) | Method::Jwt(_) => unreachable!("these are asked at once"),
            };
            self.weigh(provider, verdict, request, &mut progress);
            progress.next += 1;
            self.ask_at_once(request, &mut progress);
        }
        // This comes last, so that one issuer's tokens never wait for another issuer's keys.
        for (provider, verifier) in std::mem::take(&mut progress.may_have_newer_keys) {
            if request.claims.is_none() {
                verifier.catch_up().await;
                self.weigh(&provider, verifier.identify(request), request, &mut progress);
            }
        }
        self.conclude(request, progress)
    }

    fn weigh(
        &self,
        provider: &Provider,
        verdict: Result<Identity, Reason>,
        request: &mut Request,
        progress: &mut Progress,
    ) {
        if let (Method::Jwt(_), Ok(Identity::Named { attributes, .. })) = (&provider.method, &verdict) {
            request.claims = Some(attributes.clone());
        }
        let Some(so_far) = progress.reason else { return };
        progress.reason = match verdict {
            Ok(identity) => {
                let is_met = self.access.requirements.iter().all(|requirement| identity.meets(requirement));
                if !is_met {
                    progress.caller.headers.clear();
                }
                (progress.caller.identity, progress.caller.provider) = (Some(identity), Some(provider.name.clone()));
                (!is_met).then_some(Reason::RequirementUnmet)
            }
            Err(reason) => Some(likelier_reason(so_far, reason)),
        };
    }

    fn conclude(&self, request: &mut Request, progress: Progress) -> Flow {
        let Progress { mut caller, reason, service_answer, .. } = progress;
        if let Some(reason) = reason.filter(|reason| !admits_without_identity(&self.access, *reason)) {
            request.caller = Some(caller);
            return match service_answer.filter(|_| reason == Reason::RefusedByService) {
                Some(answer) => refuse_with(request, reason, Ok(*answer)),
                None => refuse(request, reason),
            };
        }
        caller.withheld = self.credentials.clear(request);
        for provider in &self.providers {
            if let Method::Forward(service) = &provider.method {
                // The upstream takes these for the service's word, even where the service has left them out.
                let has_token = request.claims.is_some();
                for name in service.config.headers.iter().filter(|name| !(has_token && *name == AUTHORIZATION)) {
                    keys::remove_header(&mut request.headers, name);
                }
            }
        }
        if !caller.headers.is_empty() {
            // Keys such as `header:X-User` read them here.
            request.headers.extend(caller.headers.clone());
        }
        request.caller = Some(caller);
        Flow::Continue(())
    }
}

async fn ask_service(service: &AuthService, request: &Request, progress: &mut Progress) -> Result<Identity, Reason> {
    let mut headers = HeaderMap::new();
    forwarded::add_headers(request, &mut headers);
    forwarded::adapt_to_role(Role::Part, &HttpMethod::GET, &mut headers);
    match service.ask(request, headers).await? {
        Decision::Admitted(identity, headers, cookies) => {
            (progress.caller.headers, progress.caller.cookies) = (headers, cookies);
            Ok(identity)
        }
        Decision::Refused(answer) => {
            progress.service_answer.get_or_insert(Box::new(answer));
            Err(Reason::RefusedByService)
        }
    }
}

/// Whether `none` lets a request in that every provider has turned down. A wrong credential is refused all the same.
pub fn admits_without_identity(access: &Access, reason: Reason) -> bool {
    access.admits_anonymous && matches!(reason, Reason::NoCredential | Reason::RefusedByService)
}

/// When several providers refuse, the reason is that of the one that the credential was most likely meant for.
pub fn likelier_reason(earlier: Reason, later: Reason) -> Reason {
    if weight(later) > weight(earlier) { later } else { earlier }
}

fn weight(reason: Reason) -> u8 {
    match (reason, reason.cause()) {
        (Reason::NoCredential, _) => 0,
        (Reason::RefusedByService, _) => 1,
        // These may only mean that the credential is for another provider.
        (Reason::MalformedCredential, _) => 2,
        (Reason::UnknownKey | Reason::UnknownUser, _) => 3,
        (Reason::WrongIssuer | Reason::UnknownSigningKey, _) => 4,
        (_, Cause::AuthUnavailable) => 6,
        (_, Cause::Forbidden) => 7,
        _ => 5,
    }
}

impl RequestFilter for Authenticate {
    fn on_request<'a>(&'a self, request: &'a mut Request, _: &'a RequestBody) -> Filtering<'a> {
        if request.has_several_authorizations() {
            return Filtering::Done(refuse(request, Reason::AmbiguousCredential));
        }
        let reason = (!address_rules::is_exempt(&self.access, request)).then_some(Reason::NoCredential);
        let mut progress =
            Progress { caller: Box::default(), reason, service_answer: None, next: 0, may_have_newer_keys: Vec::new() };
        self.ask_at_once(request, &mut progress);
        if progress.next == self.providers.len() && progress.may_have_newer_keys.is_empty() {
            return Filtering::Done(self.conclude(request, progress));
        }
        Filtering::wait(self.ask_the_rest(request, progress))
    }
}

/// Adds `WWW-Authenticate` to a 401, and passes on the cookies that an auth service has renewed.
pub struct AuthHeaders {
    challenges: Vec<HeaderValue>,
}

impl AuthHeaders {
    pub fn new(access: &Access, components: &Components) -> Option<Self> {
        let challenges = providers_of(access, components).iter().map(|provider| provider.challenge.clone()).collect();
        (!access.providers.is_empty()).then_some(Self { challenges })
    }
}

impl ResponseFilter for AuthHeaders {
    fn on_response(&self, exchange: &Exchange, response: &mut Response) {
        let Some(caller) = &exchange.request.caller else { return };
        for cookie in &caller.cookies {
            response.headers_mut().append(SET_COOKIE, cookie.clone());
        }
        let is_unauthorized = caller.refusal.is_some() && response.status() == StatusCode::UNAUTHORIZED;
        if is_unauthorized && !response.headers().contains_key(WWW_AUTHENTICATE) {
            for challenge in &self.challenges {
                response.headers_mut().append(WWW_AUTHENTICATE, challenge.clone());
            }
        }
    }
}
