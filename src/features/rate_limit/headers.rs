//! The response filter that tells a client how much is left of each limit that is enforced on it.

use http::{HeaderMap, HeaderName};

use crate::config::RateLimitHeaders;
use crate::features::phases::{Exchange, ResponseFilter};
use crate::features::rate_limit::Charge;
use crate::http::{Response, headers};
use crate::policy::SECOND;

static POLICY: HeaderName = HeaderName::from_static("ratelimit-policy");
static STANDING: HeaderName = HeaderName::from_static("ratelimit");
static X_LIMIT: HeaderName = HeaderName::from_static("x-ratelimit-limit");
static X_REMAINING: HeaderName = HeaderName::from_static("x-ratelimit-remaining");
static X_RESET: HeaderName = HeaderName::from_static("x-ratelimit-reset");

pub struct LimitHeaders(pub RateLimitHeaders);

impl ResponseFilter for LimitHeaders {
    fn on_response(&self, exchange: &Exchange, response: &mut Response) {
        add(self.0, &exchange.charges, response.headers_mut());
    }
}

pub fn add(style: RateLimitHeaders, charges: &[Charge], out: &mut HeaderMap) {
    let enforced = || charges.iter().filter(|charge| charge.is_enforced() && charge.is_judged());
    match style {
        RateLimitHeaders::Off => {}
        RateLimitHeaders::XRateLimit => {
            // This style has room for one limit: the one that is nearest to refusing, or refuses longest.
            let nearness = |charge: &&Charge| {
                (charge.verdict.admitted, charge.remaining(), std::cmp::Reverse(charge.verdict.reset))
            };
            if let Some(charge) = enforced().min_by_key(nearness) {
                out.insert(&X_LIMIT, headers::number(charge.tier.rule.rate.count));
                out.insert(&X_REMAINING, headers::number(charge.remaining()));
                out.insert(&X_RESET, headers::number(reset_seconds(charge)));
            }
        }
        RateLimitHeaders::Ietf => {
            let policy = match (enforced().next(), enforced().count()) {
                (None, _) => return,
                (Some(only), 1) => only.tier.policy.clone(),
                _ => list(enforced(), |charge, text| text.extend_from_slice(charge.tier.policy.as_bytes())),
            };
            // Appended, so that an upstream's own limits stay in the list.
            out.append(&POLICY, policy);
            out.append(&STANDING, list(enforced(), write_standing));
        }
    }
}

fn list<'a, 'b: 'a>(
    charges: impl Iterator<Item = &'a Charge<'b>>,
    item: impl Fn(&Charge, &mut bytes::BytesMut),
) -> http::HeaderValue {
    headers::value(|text| {
        for charge in charges {
            if !text.is_empty() {
                text.extend_from_slice(b", ");
            }
            item(charge, text);
        }
    })
}

fn write_standing(charge: &Charge, text: &mut bytes::BytesMut) {
    text.extend_from_slice(b"\"");
    text.extend_from_slice(charge.limit.name.as_bytes());
    text.extend_from_slice(b"\";r=");
    headers::put_number(text, charge.remaining());
    text.extend_from_slice(b";t=");
    headers::put_number(text, reset_seconds(charge));
}

fn reset_seconds(charge: &Charge) -> u64 {
    charge.verdict.reset.div_ceil(SECOND)
}
