//! Envoy's `ShouldRateLimit`.

use std::sync::Arc;

use bytes::Bytes;
use smallvec::SmallVec;

use super::messages::{self, Descriptor, OK, OVER_LIMIT, Pair, RateLimit, Status};
use super::{Charges, Decider, descriptor, exceeds_capacity};
use crate::base::clock;
use crate::features::rate_limit::{Charge, Limit};
use crate::http::headers;
use crate::policy::rate::{Period, Rate};
use crate::policy::{DAY, HOUR, MINUTE, SECOND};

/// Larger than any limit, but small enough that sums do not overflow.
const MAX_HITS: u64 = u32::MAX as u64;

impl<'a> Decider<'a> {
    pub(super) async fn decide(self, question: &messages::Request) -> messages::Response {
        let mut owed = Charges::default();
        // Each descriptor's number, with the position of a charge that it made and its hits.
        let mut made = SmallVec::<[(usize, usize, u64); 4]>::new();
        // The positions of the charges whose hits are their descriptor's own.
        let mut usage = SmallVec::<[usize; 4]>::new();
        let mut refunds = Charges::default();
        for (number, descriptor) in question.descriptors.iter().enumerate() {
            let hits = descriptor.hits_addend.unwrap_or(question.hits_addend.max(1).into()).min(MAX_HITS);
            for limit in self.limits_of(&question.domain, descriptor) {
                let Some((charge, key)) = descriptor::charge(limit, &descriptor.entries, hits.max(1)) else { continue };
                if !descriptor.is_negative_hits {
                    let index = owed.add(charge, key);
                    made.push((number, index, hits));
                    usage.extend((descriptor.hits_addend > Some(0) && !usage.contains(&index)).then_some(index));
                } else if hits > 0 {
                    refunds.add(charge, key);
                }
            }
        }
        for refund in &refunds.charges {
            Box::pin(refund.refund_latest(clock::now())).await;
        }
        let outcome = owed.settle().await;
        // Envoy reports what a response used as a descriptor's own hits, and does not say that it is too late to refuse.
        let usage = || usage.iter().map(|index| (*index, &owed.charges[*index]));
        if usage().any(|(_, charge)| is_over(charge) || (charge.is_judged() && !charge.verdict.admitted)) {
            for (index, charge) in usage().filter(|(_, charge)| !charge.is_paid()) {
                // These hits may also be the cost of a request that is now refused. Its retries must not pile up a debt.
                let is_use =
                    charge.limit.config.counts.is_some() || Box::pin(charge.has_anything_left(clock::now())).await;
                if is_use {
                    Box::pin(charge.overdraw(charge.cost, clock::now())).await;
                    owed.record_use(index);
                }
            }
        }
        // A descriptor whose own `hits_addend` is 0 only asks whether anything is left.
        for (index, charge) in owed.charges.iter_mut().enumerate() {
            if made.iter().all(|(_, other, hits)| *other != index || *hits == 0) {
                charge.refund(clock::now());
            }
        }
        owed.record_paid_use();
        let status = |number| {
            let own = made.iter().filter(|(other, ..)| *other == number).map(|(_, index, _)| &owed.charges[*index]);
            let tightest =
                own.filter(|charge| charge.is_enforced()).min_by_key(|charge| (!is_over(charge), charge.remaining()));
            tightest.map_or(Status { code: OK, ..Status::default() }, status_of)
        };
        let standing = self.limit_headers(&owed, outcome);
        let pairs = standing.iter().map(|(name, value)| Pair {
            key: Bytes::copy_from_slice(name.as_ref()),
            value: Bytes::copy_from_slice(value.as_bytes()),
        });
        let answer = messages::Response {
            overall_code: if outcome.is_ok() { OK } else { OVER_LIMIT },
            statuses: (0..question.descriptors.len()).map(status).collect(),
            response_headers_to_add: pairs.collect(),
        };
        headers::recycle(standing);
        answer
    }

    /// Those that its entries name, or else the one that the domain names.
    fn limits_of(self, domain: &[u8], descriptor: &Descriptor) -> SmallVec<[&'a Limit; 2]> {
        let find = |name: &[u8]| self.components.limits.get(str::from_utf8(name).ok()?).map(Arc::as_ref);
        let mut limits: SmallVec<_> = descriptor.entries.iter().map(descriptor::label).filter_map(find).collect();
        if limits.is_empty() {
            limits.extend(find(domain));
        }
        if limits.is_empty() {
            warn_of_unnamed_limit(domain, descriptor);
        }
        limits
    }
}

fn is_over(charge: &Charge) -> bool {
    charge.stops_request() || exceeds_capacity(charge)
}

fn status_of(charge: &Charge) -> Status {
    let (requests, unit) = per_unit(charge.tier.rule.rate);
    let narrow = |count: u64| count.try_into().unwrap_or(u32::MAX);
    Status {
        code: if is_over(charge) { OVER_LIMIT } else { OK },
        current_limit: (charge.is_judged() || is_over(charge)).then(|| RateLimit {
            requests_per_unit: narrow(requests),
            unit,
            name: charge.limit.name.clone(),
        }),
        limit_remaining: narrow(charge.remaining()),
        duration_until_reset: Some(messages::Duration { seconds: charge.verdict.reset.div_ceil(SECOND) }),
    }
}

/// The rate in the shortest of Envoy's units that holds its period.
fn per_unit(rate: Rate) -> (u64, i32) {
    const MONTH: i32 = 5;
    const YEAR: i32 = 6;
    let units = [(SECOND, 1), (MINUTE, 2), (HOUR, 3), (DAY, 4), (Period::Month.length(), MONTH)];
    let (length, unit) =
        units.into_iter().find(|(length, _)| *length >= rate.period.length()).unwrap_or((366 * DAY, YEAR));
    (rate.count_in(length), unit)
}

fn warn_of_unnamed_limit(domain: &[u8], descriptor: &Descriptor) {
    static ONCE: std::sync::Once = std::sync::Once::new();
    ONCE.call_once(|| {
        let labels = descriptor.entries.iter().map(descriptor::label);
        let names: Vec<_> = labels.chain([domain]).map(String::from_utf8_lossy).collect();
        tracing::warn!("a descriptor is not limited, because no rate limit has one of its names: {names:?}");
    });
}
