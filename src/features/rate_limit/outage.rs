//! A shared limit while its store is down, and when it is back.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use futures_util::future::join_all;

use super::charge::{Charge, Progress};
use super::shared::{Counter, Shared};
use crate::base::clock;
use crate::config::limits::OnStoreFailure;
use crate::features::store::memory::Table;
use crate::policy::Micros;
use crate::policy::limiter::outage::Outage;
use crate::policy::limiter::{Rule, Verdict};

/// Few enough for one of Consul's transactions, so that requests do not wait long behind them.
const WRITTEN_BACK_AT_ONCE: usize = 64;

/// Applies `on_store_failure`. Under `local`, a charge within the key's share goes on to the counters in memory.
pub(super) fn fall_back(charge: &mut Charge, now: Micros) {
    let Some(shared) = &charge.tier.shared else { return };
    if shared.config.on_failure != OnStoreFailure::Local {
        charge.progress = Progress::Unchecked { is_denied: shared.config.on_failure == OnStoreFailure::Deny };
        return;
    }
    let outage = Outage { began: shared.store.down_since().unwrap_or(now), gateways: shared.store.gateways() };
    charge.limit.adjust(now, |shares| shares.gateways = outage.gateways);
    let rule = charge.limit.in_force(charge.tier);
    match shared.standings.spend((charge.key, charge.fingerprint), &rule, outage, [charge.needed(), charge.cost], now) {
        Ok(left) => {
            (charge.progress, charge.outage_share) = (Progress::ForMemory, Some(left.try_into().unwrap_or(u32::MAX)));
        }
        Err(wait) => (charge.progress, charge.verdict) = (Progress::Judged, Verdict::refused(wait)),
    }
}

/// Tells the store of the key's use in an outage, before it decides on more.
pub(super) async fn write_back_for(charge: &Charge<'_>) {
    if let Some(shared) = charge.tier.shared.as_ref().filter(|shared| shared.standings.has_debtors()) {
        write_back(shared.counter_of(charge), &charge.tier.table).await;
    }
}

/// Does the same for all keys, in the background. Call this on a local runtime.
pub(super) fn write_back_all(shared: &Arc<Shared>, table: &Arc<Table>, rule: Rule) {
    if !shared.standings.has_debtors() || !shared.store.is_up() || shared.is_writing_back.swap(true, Relaxed) {
        return;
    }
    let (shared, table) = (shared.clone(), table.clone());
    tokio::task::spawn_local(async move {
        for stripe in shared.standings.debtors() {
            for debtors in stripe.chunks(WRITTEN_BACK_AT_ONCE).take_while(|_| shared.store.is_up()) {
                let counters = debtors.iter().map(|(key, fingerprint)| shared.counter(*key, *fingerprint, rule));
                join_all(counters.map(|counter| write_back(counter, &table))).await;
            }
        }
        shared.is_writing_back.store(false, Relaxed);
    });
}

async fn write_back(counter: Counter, table: &Table) {
    let unreported = counter.shared.standings.take_unreported(counter.key, u64::MAX);
    if unreported > 0 {
        // The counter in memory knows how much of that has drained since, or lies in a window that is over.
        let left = table.peek(counter.key, clock::now()).left_before(1);
        let still_counts = unreported.min(table.capacity().saturating_sub(left));
        if !counter.shared.is_metered {
            return counter.take_up_to(still_counts).await;
        }
        let not_told = counter.overdraw(if left == 0 { unreported } else { still_counts }).await;
        if not_told > 0 {
            counter.owe(not_told);
        }
    }
}
