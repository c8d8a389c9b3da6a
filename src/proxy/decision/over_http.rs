//! The decision endpoint. Limits and cost are named in the URL alone, which a front proxy's clients cannot change.

use std::net::IpAddr;
use std::rc::Rc;
use std::sync::Arc;

use bytes::Bytes;
use http::header::{CACHE_CONTROL, CONTENT_TYPE, HOST, TRANSFER_ENCODING};
use http::request::Parts;
use http::{HeaderValue, StatusCode, Version};

use super::messages::Pair;
use super::{Charges, Decider, descriptor};
use crate::config::keys::KeyPart;
use crate::config::pattern::{Ending, Pattern};
use crate::features::rate_limit::Limit;
use crate::http::Response;
use crate::http::headers::{self, X_FORWARDED_FOR};
use crate::http::routing::keys::{Key, Routed};
use crate::http::routing::{Peer, Request, client};

static ANY_PATH: Pattern = Pattern { segments: Vec::new(), ending: Ending::Prefix };

/// What is wrong with a call.
type BadRequest = (StatusCode, &'static str);

const NO_ENDPOINT: BadRequest =
    (StatusCode::NOT_FOUND, "Ask /check/LIMIT, /auth-request/LIMIT/… or /forward-auth/LIMIT.");
const NO_LIMIT: BadRequest = (StatusCode::NOT_FOUND, "No rate limit has one of the names in this path.");
const BAD_COST: BadRequest = (StatusCode::BAD_REQUEST, "The cost is a whole number from 1 up.");
const NOT_FROM_NGINX: BadRequest =
    (StatusCode::BAD_REQUEST, "Ask /auth-request/LIMIT/$remote_addr/$request_method/$host$request_uri.");
const NOT_FROM_TRAEFIK: BadRequest = (
    StatusCode::BAD_REQUEST,
    "Send a valid X-Forwarded-For, X-Forwarded-Method, X-Forwarded-Host and X-Forwarded-Uri.",
);
const AMBIGUOUS_PATH: BadRequest = (
    StatusCode::BAD_REQUEST,
    "The limit counts by route or parameter, and this path can be read in more than one way.",
);

impl<'a> Decider<'a> {
    pub(super) async fn answer_http(self, head: Parts) -> Response {
        let mut response = self.decide_http(head).await.unwrap_or_else(|(status, detail)| {
            let problem =
                serde_json::json!({"title": status.canonical_reason(), "status": status.as_u16(), "detail": detail});
            with_problem(Response::default(), status, format!("{problem}\n").into())
        });
        response.headers_mut().insert(CACHE_CONTROL, const { HeaderValue::from_static("no-store") });
        response
    }

    async fn decide_http(self, head: Parts) -> Result<Response, BadRequest> {
        // Read as sent: dot segments in a client's own path must not lead to another endpoint.
        let target = head.uri.clone();
        let mut pieces = target.path().split('/').skip(1);
        let (endpoint, names) = pieces.next().zip(pieces.next()).ok_or(NO_ENDPOINT)?;
        let limits = names.split(',').map(|name| self.components.limits.get(name).map(Arc::as_ref));
        let mut limits: Vec<&Limit> = limits.collect::<Option<_>>().ok_or(NO_LIMIT)?;
        limits.sort_by_key(|limit| &limit.name);
        let query = target.query().unwrap_or_default();
        let mut owed = match (endpoint, pieces.next()) {
            ("check", None) => charges_for_values(&limits, query)?,
            ("auth-request", _) => self.charges_for(&limits, self.of_nginx(head).ok_or(NOT_FROM_NGINX)?, 1).await?,
            ("forward-auth", None) => {
                self.charges_for(&limits, self.of_traefik(head).ok_or(NOT_FROM_TRAEFIK)?, cost_in(query)?).await?
            }
            _ => return Err(NO_ENDPOINT),
        };
        let outcome = owed.settle().await;
        owed.record_paid_use();
        let mut response = Response::default();
        *response.headers_mut() = self.limit_headers(&owed, outcome);
        Ok(match outcome.map_err(|refusal| refusal.cause.facts()) {
            Ok(()) => response,
            // nginx takes any other refusal for a fault, and drops the connection after one with a body.
            Err(_) if endpoint == "auth-request" => {
                *response.status_mut() = StatusCode::FORBIDDEN;
                response
            }
            Err(facts) => with_problem(response, facts.status, facts.problem_json.into()),
        })
    }

    /// nginx passes on every header that it is not told to replace, so none of them says who the client is.
    fn of_nginx(self, head: Parts) -> Option<Request> {
        let target = head.uri.path_and_query()?.clone();
        let mut pieces = target.as_str().splitn(7, '/').skip(3);
        let (address, method, host) = (client::parse(pieces.next()?.as_bytes())?, pieces.next()?, pieces.next()?);
        self.original(head, address, method.as_bytes(), host.as_bytes(), format!("/{}", pieces.next()?).as_bytes())
    }

    /// Traefik puts the address that it saw last in `X-Forwarded-For`.
    fn of_traefik(self, mut head: Parts) -> Option<Request> {
        let mut chain: Vec<_> = headers::items(&head.headers, &X_FORWARDED_FOR).collect();
        let address = client::parse(chain.pop()?)?;
        let earlier = HeaderValue::from_bytes(&chain.join(&b',')).ok().filter(|earlier| !earlier.is_empty());
        head.headers.remove(&X_FORWARDED_FOR);
        head.headers.extend(earlier.map(|earlier| (X_FORWARDED_FOR.clone(), earlier)));
        let [method, host, target] =
            ["x-forwarded-method", "x-forwarded-host", "x-forwarded-uri"].map(|name| head.headers.remove(name));
        self.original(head, address, method?.as_bytes(), host?.as_bytes(), target?.as_bytes())
    }

    /// The request that the front proxy got from `address`, as if the gateway had got it.
    fn original(self, mut head: Parts, address: IpAddr, method: &[u8], host: &[u8], target: &[u8]) -> Option<Request> {
        (head.method, head.uri, head.version) = (method.try_into().ok()?, target.try_into().ok()?, Version::HTTP_11);
        head.headers.insert(HOST, host.try_into().ok()?);
        head.headers.remove(TRANSFER_ENCODING);
        let request = Request::new(head, Rc::new(Peer::new(address, false, None)), &self.config.trusted_proxies);
        request.defect.is_none().then_some(request)
    }

    async fn charges_for(
        self,
        limits: &[&'a Limit],
        mut request: Request,
        cost: u64,
    ) -> Result<Charges<'a>, BadRequest> {
        let parts = || limits.iter().flat_map(|limit| limit.config.parts());
        let reads_route = parts().any(|part| matches!(part, KeyPart::Route | KeyPart::Param(_)));
        if reads_route && self.frontend.has_ambiguous_path(&request) {
            return Err(AMBIGUOUS_PATH);
        }
        let reads_token = parts().any(|part| part.is_in_token());
        if let Some(verifier) = self.components.verifier.as_ref().filter(|_| reads_token) {
            request.claims = verifier.claims(&request).await;
        }
        let route = self.frontend.route_for(&request);
        let (route_name, pattern) = route.map_or(("", &ANY_PATH), |route| (route.name(), &route.config.pattern));
        let (routed, mut owed) = (Routed { request: &request, route_name, pattern }, Charges::default());
        for charge in limits.iter().filter_map(|limit| limit.charge_for(routed, cost)) {
            let mut key = Key::new();
            routed.write_key(&charge.limit.config.key, &mut key);
            owed.add(charge, key);
        }
        Ok(owed)
    }
}

/// The query's fields are read as a descriptor's entries are.
fn charges_for_values<'a>(limits: &[&'a Limit], query: &str) -> Result<Charges<'a>, BadRequest> {
    let fields = form_urlencoded::parse(query.as_bytes()).filter(|(name, _)| name != "cost");
    let entries: Vec<_> =
        fields.map(|(name, value)| Pair { key: name.into_owned().into(), value: value.into_owned().into() }).collect();
    let (cost, mut owed) = (cost_in(query)?, Charges::default());
    for (charge, key) in limits.iter().filter_map(|limit| descriptor::charge(limit, &entries, cost)) {
        owed.add(charge, key);
    }
    Ok(owed)
}

fn cost_in(query: &str) -> Result<u64, BadRequest> {
    let written = form_urlencoded::parse(query.as_bytes()).find(|(name, _)| name == "cost");
    written.map_or(Some(1), |(_, cost)| cost.parse().ok().filter(|cost| *cost > 0)).ok_or(BAD_COST)
}

fn with_problem(mut response: Response, status: StatusCode, problem: Bytes) -> Response {
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, const { HeaderValue::from_static("application/problem+json") });
    response.map(|_| problem.into())
}
