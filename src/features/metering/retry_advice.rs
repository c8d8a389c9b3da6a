//! The response filter that tells a model's client not to wait for a budget that is hours away. Anthropic's client would
//! sleep for the whole `Retry-After`, and its caller would see a hang instead of an error.

use http::header::RETRY_AFTER;
use http::{HeaderName, HeaderValue};

use crate::config::plan::RoutePlan;
use crate::features::phases::{Exchange, ResponseFilter};
use crate::http::Response;

const LONGEST_WAIT_SECONDS: u64 = 60;

/// OpenAI's and Anthropic's clients obey it.
static SHOULD_RETRY: HeaderName = HeaderName::from_static("x-should-retry");

pub struct AdviseAgainstLongWait;

impl AdviseAgainstLongWait {
    pub fn new(plan: &RoutePlan) -> Option<Self> {
        plan.counts_model_tokens.then_some(Self)
    }
}

impl ResponseFilter for AdviseAgainstLongWait {
    fn on_response(&self, _: &Exchange, response: &mut Response) {
        let seconds = response.headers().get(RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse::<u64>().ok());
        if seconds.is_some_and(|seconds| seconds > LONGEST_WAIT_SECONDS) {
            response.headers_mut().entry(&SHOULD_RETRY).or_insert(HeaderValue::from_static("false"));
        }
    }
}
