//! The binary form of the requests and replies of `decide.lua`: bytes, and little-endian doubles that hold whole
//! numbers. A rule's bytes are also stored with each counter, so their layout is part of the stored format.

use crate::features::store::request::{Action, StoreReply, StoreRequest};
use crate::policy::Micros;
use crate::policy::limiter::{Algorithm, Bucket, Rule, SlidingWindow, Verdict};
use crate::policy::rate::Period;

const REQUEST_BYTES: usize = 59;

/// The script's first two arguments. The flag says whether a request is in the same group as the one before it.
pub fn arguments<'a>(
    requests: impl Iterator<Item = (&'a StoreRequest, bool)> + Clone,
    now: Option<Micros>,
) -> (Vec<u8>, String) {
    let mut packed = Vec::with_capacity(requests.clone().count() * REQUEST_BYTES);
    for (request, joins_group) in requests {
        put_request(&mut packed, request, joins_group);
    }
    (packed, now.map(|now| now.to_string()).unwrap_or_default())
}

fn put_request(out: &mut Vec<u8>, request: &StoreRequest, joins_group: bool) {
    let (action, argument) = match request.action {
        Action::Take { most } => (1, most),
        Action::TakeIfFree { most } => (2, most),
        Action::Peek => (3, 0),
        Action::Refund { turn } => (4, turn),
        Action::Reset => (5, 0),
        Action::RefundLatest => (6, 0),
        Action::TakeOnCredit => (7, 0),
        Action::Overdraw => (8, 0),
    };
    put(out, &[joins_group.into(), action], &[request.cost, argument, request.used_if_lost]);
    put_rule(out, &request.rule);
}

fn put_rule(out: &mut Vec<u8>, rule: &Rule) {
    match rule.algorithm {
        Algorithm::TokenBucket | Algorithm::LeakyBucket => {
            let Bucket { ticks_per_micro, ticks_per_token, burst, patience, leaky } = Bucket::new(rule);
            put(out, &[1 + u8::from(leaky)], &[ticks_per_micro, ticks_per_token, burst, patience]);
        }
        Algorithm::FixedWindow => {
            let length = if let Period::Span(length) = rule.rate.period { length } else { 0 };
            put(out, &[3], &[rule.rate.count, length, rule.max_wait.unwrap_or(0), 0]);
        }
        Algorithm::SlidingWindow => {
            let SlidingWindow { count, length, grain, max_wait } = SlidingWindow::new(rule);
            put(out, &[4], &[count, length, max_wait, grain]);
        }
    }
}

fn put(out: &mut Vec<u8>, bytes: &[u8], numbers: &[u64]) {
    out.extend_from_slice(bytes);
    for number in numbers {
        out.extend_from_slice(&(*number as f64).to_le_bytes());
    }
}

pub fn replies(packed: &[u8]) -> impl Iterator<Item = StoreReply> {
    packed.as_chunks::<8>().0.as_chunks::<7>().0.iter().map(|numbers| {
        let [admitted, wait, remaining, reset, taken, at, restored] =
            numbers.map(|number| f64::from_le_bytes(number) as u64);
        StoreReply {
            verdict: Verdict { admitted: admitted == 1, wait, remaining, reset },
            taken,
            at,
            was_restored: restored == 1,
        }
    })
}
