//! Charges a request to all of its limits or to none.
//!
//! Every counter in memory is locked and judged before any is charged, so among those a refused request never holds,
//! even for an instant, what another could have used. Stores are asked afterwards, and only if nothing has refused;
//! if one of them refuses, everything is given back.

use std::sync::Arc;

use super::charge::{Charge, Payment, Progress};
use super::outage::{fall_back, write_back_for};
use crate::base::clock;
use crate::features::store::Store;
use crate::http::{Cause, Refusal};
use crate::policy::Micros;

/// Decides `charges`, which are in the order of their limits' names and have no store. `Ok` is the time to wait for
/// a turn, `Err` the time after which every limit would admit the request.
pub fn settle(charges: &mut [Charge], now: Micros) -> Result<Micros, Micros> {
    settle_here(charges, now);
    conclude(charges, now).map_err(|refusal| refusal.retry_after.unwrap_or(0))
}

/// Decides what needs no round trip. If that is not all, it returns false, and [`settle_on_stores`] does the rest.
pub fn settle_here(charges: &mut [Charge], now: Micros) -> bool {
    for charge in charges.iter_mut() {
        charge.limit.follow_warm_up(now);
        if let Some(shared) = &charge.tier.shared {
            if shared.store.is_up() { shared.judge_from_notes(charge, now) } else { fall_back(charge, now) }
        }
    }
    judge_in_memory(charges, !charges.iter().any(Charge::stops_request), now);
    next_store(charges).is_none()
}

pub async fn settle_on_stores(charges: &mut [Charge<'_>]) {
    for charge in charges.iter().filter(|charge| store_for(charge).is_some()) {
        write_back_for(charge).await;
    }
    while let Some(store) = next_store(charges) {
        let is_asked = |charge: &Charge| store_for(charge).is_some_and(|own| Arc::ptr_eq(own, store));
        let asks: crate::features::store::request::Group = charges
            .iter()
            .filter(|charge| is_asked(charge))
            .filter_map(|charge| charge.tier.shared.as_ref()?.ask_for(charge))
            .collect();
        let asked_at = clock::now();
        let replies = store.ask(asks).await;
        let now = clock::now();
        for (index, charge) in charges.iter_mut().filter(|charge| is_asked(charge)).enumerate() {
            match (replies.as_ref().and_then(|replies| replies.get(index)), &charge.tier.shared) {
                (Some(reply), Some(shared)) => shared.take_reply(charge, *reply, [asked_at, now]),
                _ => fall_back(charge, now),
            }
        }
        judge_in_memory(charges, !charges.iter().any(Charge::stops_request), now);
    }
}

/// Counts the decisions, and gives the time to wait for a turn.
pub fn conclude(charges: &mut [Charge], now: Micros) -> Result<Micros, Refusal> {
    let admitted = !charges.iter().any(Charge::stops_request);
    let (mut wait, mut is_limited) = (0, false);
    for charge in charges {
        if charge.is_judged() && (admitted || !charge.verdict.admitted) {
            charge.limit.decisions[charge.decision() as usize].inc();
            wait = wait.max(if charge.is_enforced() { charge.verdict.wait } else { 0 });
            is_limited |= charge.stops_request();
        }
        if !admitted || (charge.outage_share.is_some() && !charge.is_paid()) {
            charge.refund(now);
        }
    }
    match (admitted, is_limited) {
        (true, _) => Ok(wait),
        (false, true) => Err(Refusal { cause: Cause::RateLimited, retry_after: Some(wait) }),
        (false, false) => Err(Cause::StoreDown.into()),
    }
}

fn store_for<'a>(charge: &Charge<'a>) -> Option<&'a Arc<Store>> {
    let shared = charge.tier.shared.as_ref().filter(|_| matches!(charge.progress, Progress::ForStore { .. }));
    shared.map(|shared| &shared.store)
}

fn next_store<'a>(charges: &[Charge<'a>]) -> Option<&'a Arc<Store>> {
    charges.iter().find_map(store_for).filter(|_| !charges.iter().any(Charge::stops_request))
}

fn judge_in_memory(charges: &mut [Charge], admitted_so_far: bool, now: Micros) -> bool {
    let Some((charge, rest)) = charges.split_first_mut() else { return admitted_so_far };
    if charge.progress != Progress::ForMemory {
        return judge_in_memory(rest, admitted_so_far, now);
    }
    let mut admitted = false;
    charge.tier.table.decide(charge.key, now, charge.demand(), |verdict| {
        admitted = judge_in_memory(rest, admitted_so_far && (verdict.admitted || !charge.is_enforced()), now);
        (charge.verdict, charge.progress) = (verdict, Progress::Judged);
        if admitted && verdict.admitted {
            charge.payment = Payment::InMemory { turn: now + verdict.wait };
        }
        admitted
    });
    admitted
}
