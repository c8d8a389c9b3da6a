//! One tier of a limit on a shared store: what is asked for a charge, and what is made of the reply.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use futures_util::future::join_all;

use super::charge::{Charge, Payment, Progress};
use super::lease_cache::{CachedLease, LeaseCache, Refused};
use super::standings::Standings;
use crate::base::clock;
use crate::config::limits::Sharing;
use crate::features::store::Store;
use crate::features::store::memory::KeyHash;
use crate::features::store::request::{Action, Fingerprint, StoreReply, StoreRequest};
use crate::policy::lease::{self, Grant, Receipt};
use crate::policy::limiter::{Rule, Verdict};
use crate::policy::{Micros, SECOND};

/// A refusal is believed for no longer than this: another gateway may refund or reset the counter.
const LONGEST_BELIEF: Micros = SECOND;

pub struct Shared {
    pub store: Arc<Store>,
    pub config: Sharing,
    pub notes: LeaseCache,
    pub standings: Arc<Standings>,
    pub is_writing_back: AtomicBool,
    /// What was used during an outage is charged in full afterwards, even as a debt.
    pub is_metered: bool,
    limit: Arc<str>,
    /// Of one shard, which bounds a batch.
    capacity: u64,
}

/// One key's counter, under the rule in force.
#[derive(Clone)]
pub struct Counter {
    pub shared: Arc<Shared>,
    pub key: KeyHash,
    fingerprint: Fingerprint,
    rule: Rule,
}

impl Shared {
    pub fn new(
        limit: &str,
        is_metered: bool,
        rule: &Rule,
        config: &Sharing,
        store: &Arc<Store>,
        standings: Arc<Standings>,
    ) -> Arc<Self> {
        let capacity = rule.shard(0, config.shards).capacity();
        Arc::new(Self {
            store: store.clone(),
            config: config.clone(),
            notes: LeaseCache::default(),
            standings,
            is_writing_back: false.into(),
            is_metered,
            limit: limit.into(),
            capacity,
        })
    }

    pub(super) fn first_shard(&self) -> Progress {
        let shards = self.config.shards;
        Progress::ForStore { shard: if shards == 1 { 0 } else { fastrand::u8(..shards) }, untried: shards - 1 }
    }

    pub fn counter_of(self: &Arc<Self>, charge: &Charge) -> Counter {
        self.counter(charge.key, charge.fingerprint, charge.limit.in_force(charge.tier))
    }

    pub fn counter(self: &Arc<Self>, key: KeyHash, fingerprint: Fingerprint, rule: Rule) -> Counter {
        Counter { shared: self.clone(), key, fingerprint, rule }
    }

    /// Settles the charge from a lease or a known refusal, if it can.
    pub fn judge_from_notes(self: &Arc<Self>, charge: &mut Charge, now: Micros) {
        let shard_to_renew = self.notes.with(charge.key, self.config.prefetch, |note| {
            if self.config.prefetch {
                note.lease.note_demand(now, charge.cost);
            }
            if !take_from_lease(note, charge, now) {
                self.pass_over_empty_shards(note, charge, now);
                return None;
            }
            let shard = fastrand::u8(..self.config.shards);
            let is_due = note.lease.is_running_low(self.capacity) && note.refusal(shard, Micros::MAX, now).is_none();
            is_due.then(|| self.start_leasing(note, now)).flatten().map(|batch| (shard, batch))
        });
        if let Some((shard, batch)) = shard_to_renew.flatten() {
            tokio::task::spawn_local(self.counter_of(charge).renew(shard, batch));
        }
    }

    pub fn ask_for(self: &Arc<Self>, charge: &Charge) -> Option<StoreRequest> {
        let Progress::ForStore { shard, .. } = charge.progress else { return None };
        if charge.is_estimate && charge.is_enforced() {
            return Some(self.counter_of(charge).ask(shard, charge.cost, Action::TakeOnCredit));
        }
        let lease = || self.notes.with(charge.key, false, |note| self.start_leasing(note, clock::now())).flatten();
        let most = self.config.prefetch.then(lease).flatten().unwrap_or(0).max(charge.cost);
        let action = if charge.is_enforced() { Action::Take { most } } else { Action::TakeIfFree { most } };
        Some(self.counter_of(charge).ask(shard, charge.cost, action))
    }

    /// `times` are those of the ask and of its reply.
    pub fn take_reply(self: &Arc<Self>, charge: &mut Charge, reply: StoreReply, times: [Micros; 2]) {
        let Progress::ForStore { shard, untried } = charge.progress else { return };
        let counter = self.counter_of(charge);
        let judged = if reply.verdict.admitted { charge.cost } else { charge.needed() };
        // One empty shard says nothing of the others.
        if reply.verdict.admitted || untried == 0 {
            counter.remember(judged, reply, times[0]);
        }
        let is_plain_admission = reply.verdict.admitted && !self.config.prefetch;
        if !is_plain_admission {
            counter.note_reply(shard, judged, reply, times);
        }
        charge.verdict =
            Verdict { remaining: reply.verdict.remaining * u64::from(self.config.shards), ..reply.verdict };
        if reply.taken > 0 {
            charge.payment = Payment::OnStore(receipt_of(shard, &reply));
            charge.progress = Progress::Judged;
        } else if !reply.verdict.admitted {
            charge.progress = self.after(shard, untried);
            self.notes.with(charge.key, false, |note| {
                take_from_lease(note, charge, times[1]) || self.pass_over_empty_shards(note, charge, times[1])
            });
        }
        // Otherwise it was admitted and the rest of its group was not, so it is asked again if they are.
    }

    /// Moves the charge on to a shard that may have room, or refuses it. True if it is refused.
    fn pass_over_empty_shards(&self, note: &CachedLease, charge: &mut Charge, now: Micros) -> bool {
        while let Progress::ForStore { shard, untried } = charge.progress {
            if note.refusal(shard, charge.needed(), now).is_none() {
                return false;
            }
            charge.progress = self.after(shard, untried);
        }
        charge.verdict = note.soonest_retry().map_or(charge.verdict, |time| Verdict::refused(time.saturating_sub(now)));
        true
    }

    fn after(&self, shard: u8, untried: u8) -> Progress {
        let shard = (shard + 1) % self.config.shards;
        untried.checked_sub(1).map_or(Progress::Judged, |untried| Progress::ForStore { shard, untried })
    }

    /// The size of a batch, unless none is needed or one is on its way.
    fn start_leasing(&self, note: &mut CachedLease, now: Micros) -> Option<u64> {
        let batch = note.lease.batch(self.capacity);
        let is_free = note.leasing_since.is_none_or(|since| now >= since + self.store.config.timeout);
        (batch > 1 && is_free).then(|| {
            note.leasing_since = Some(now);
            batch
        })
    }
}

fn take_from_lease(note: &mut CachedLease, charge: &mut Charge, now: Micros) -> bool {
    let Some((verdict, receipt)) = note.lease.take(now, charge.cost) else { return false };
    (charge.verdict, charge.payment, charge.progress) = (verdict, Payment::OnStore(receipt), Progress::Judged);
    true
}

fn receipt_of(shard: u8, reply: &StoreReply) -> Receipt {
    Receipt { turn: reply.at + reply.verdict.wait, shard }
}

impl Counter {
    pub fn refund(&self, receipt: Receipt, tokens: u64) {
        let is_kept = self.shared.notes.with(self.key, false, |note| {
            note.forget_refusals();
            note.lease.give_back(receipt, tokens)
        });
        if is_kept != Some(true) {
            self.shared.standings.note_refund(self.key, tokens);
            self.shared.store.tell(self.ask(receipt.shard, tokens, Action::Refund { turn: receipt.turn }));
        }
    }

    pub async fn refund_latest(&self, tokens: u64) {
        if !self.shared.store.is_up() {
            return;
        }
        self.shared.standings.note_refund(self.key, tokens);
        let asks = self.spread(tokens).map(|(shard, part)| self.ask(shard, part, Action::RefundLatest));
        join_all(asks.map(|request| self.shared.store.ask([request].into()))).await;
        self.shared.notes.with(self.key, false, CachedLease::forget_refusals);
    }

    /// Takes `tokens` whatever is left. Returns how many of them the store could not be told of.
    pub async fn overdraw(&self, tokens: u64) -> u64 {
        if !self.shared.store.is_up() {
            return tokens;
        }
        let asked_at = clock::now();
        let overdraw = async |(shard, part)| {
            let replies = self.shared.store.ask([self.ask(shard, part, Action::Overdraw)].into()).await;
            let Some(reply) = replies.as_ref().and_then(|replies| replies.first()) else { return part };
            self.remember(1, *reply, asked_at);
            0
        };
        join_all(self.spread(tokens).map(overdraw)).await.into_iter().sum()
    }

    /// Keeps `tokens` to tell the store when it is back.
    pub fn owe(&self, tokens: u64) {
        self.shared.standings.owe((self.key, self.fingerprint), &self.rule, tokens, clock::now());
    }

    /// Each shard that gets a part of `tokens`, and that part. Which shards get more is left to chance.
    fn spread(&self, tokens: u64) -> impl Iterator<Item = (u8, u64)> {
        let (shards, first) = (self.shared.config.shards, fastrand::u8(..self.shared.config.shards));
        let part = move |place: u8| tokens.saturating_add((shards - 1 - place).into()) / u64::from(shards);
        (0..shards).map(move |place| ((first + place) % shards, part(place))).filter(|(_, part)| *part > 0)
    }

    /// Takes `tokens`, or what is left if that is less. If the store fails, the rest is owed to it.
    pub async fn take_up_to(&self, mut tokens: u64) {
        for shard in 0..self.shared.config.shards {
            if tokens == 0 {
                break;
            }
            let asked_at = clock::now();
            let Some(reply) = self.ask_alone(shard, Action::TakeIfFree { most: tokens }).await else {
                return self.owe(tokens);
            };
            self.remember(1, reply, asked_at);
            tokens -= reply.taken;
        }
    }

    /// The verdict on a cost of one, with what all shards have left.
    pub async fn peek(&self) -> Option<Verdict> {
        Some(self.on_all_shards(Action::Peek).await?.verdict)
    }

    /// Empties the counter, and then is like [`Self::peek`].
    pub async fn reset(&self) -> Option<Verdict> {
        let (asked_at, standings) = (clock::now(), &self.shared.standings);
        let reply = self.on_all_shards(Action::Reset).await?;
        standings.forget(self.key);
        let verdict = Verdict { remaining: reply.verdict.left_before(1), ..reply.verdict };
        standings.remember((self.key, self.fingerprint), &self.rule, StoreReply { verdict, ..reply }, 1, asked_at);
        self.shared.store.announce_reset(self.fingerprint, reply.at);
        Some(reply.verdict)
    }

    async fn on_all_shards(&self, action: Action) -> Option<StoreReply> {
        let asks =
            (0..self.shared.config.shards).map(|shard| self.shared.store.ask([self.ask(shard, 1, action)].into()));
        let replies = join_all(asks).await.into_iter().collect::<Option<Vec<_>>>()?;
        self.shared.notes.with(self.key, false, CachedLease::forget_refusals);
        let verdicts = replies.iter().flatten().map(|reply| reply.verdict);
        let left: u64 =
            verdicts.filter(|verdict| verdict.admitted && verdict.wait == 0).map(|verdict| verdict.remaining + 1).sum();
        let best = *replies.iter().flatten().min_by_key(|reply| (!reply.verdict.admitted, reply.verdict.wait))?;
        Some(StoreReply { verdict: Verdict { remaining: left.saturating_sub(1), ..best.verdict }, ..best })
    }

    fn ask(&self, shard: u8, cost: u64, action: Action) -> StoreRequest {
        let Shared { limit, config, standings, .. } = &*self.shared;
        // A shard's level is only estimated, and a short limit soon refills anyway.
        let is_restorable = self.rule.rate.is_quota() && config.shards == 1;
        let known = is_restorable.then(|| standings.known(self.key)).flatten();
        StoreRequest {
            limit: limit.clone(),
            counter: self.fingerprint.shard(shard),
            rule: self.rule.shard(shard, config.shards),
            cost,
            action,
            used_if_lost: known.map_or(0, |known| known.to_restore(clock::now())),
        }
    }

    /// With a cost of one.
    async fn ask_alone(&self, shard: u8, action: Action) -> Option<StoreReply> {
        if !self.shared.store.is_up() {
            return None;
        }
        self.shared.store.ask([self.ask(shard, 1, action)].into()).await?.first().copied()
    }

    fn remember(&self, cost: u64, mut reply: StoreReply, asked_at: Micros) {
        let left = reply.verdict.left_before(cost).saturating_sub(reply.taken);
        reply.verdict.remaining = left * u64::from(self.shared.config.shards);
        self.shared.standings.remember((self.key, self.fingerprint), &self.rule, reply, cost, asked_at);
    }

    async fn renew(self, shard: u8, most: u64) {
        let asked_at = clock::now();
        if let Some(reply) = self.ask_alone(shard, Action::Take { most }).await {
            if reply.verdict.admitted {
                self.remember(1, reply, asked_at);
            }
            self.note_reply(shard, 0, reply, [asked_at, clock::now()]);
        }
    }

    /// `cost` is what the asking request needs for itself; 0 for a renewal.
    fn note_reply(self, shard: u8, cost: u64, reply: StoreReply, times @ [asked_at, now]: [Micros; 2]) {
        let (StoreReply { verdict, taken, .. }, config) = (reply, &self.shared.config);
        let receipt = receipt_of(shard, &reply);
        let expires = self.shared.notes.with(self.key, true, |note| {
            note.leasing_since.take_if(|since| *since <= asked_at);
            if !verdict.admitted {
                let rest = if config.prefetch { lease::rest_after_refusal(&self.rule) } else { 0 };
                let believed_until = asked_at + verdict.wait.clamp(rest, LONGEST_BELIEF);
                note.set_refusal(
                    shard,
                    Refused { cost, believed_until, retry_at: believed_until.max(now + verdict.wait) },
                );
            }
            (taken > cost).then(|| {
                let verdict = Verdict { remaining: verdict.remaining * u64::from(config.shards), ..verdict };
                let grant = Grant::new(&self.rule, [taken, cost], verdict, receipt, times);
                let expires = grant.expires;
                note.lease.add(grant);
                expires
            })
        });
        if let Some(expires) = expires.flatten() {
            tokio::task::spawn_local(async move {
                clock::sleep_until(expires).await;
                let unused = self.shared.notes.with(self.key, false, |note| note.lease.end(receipt));
                unused.into_iter().filter(|unused| *unused > 0).for_each(|unused| self.refund(receipt, unused));
            });
        }
    }
}
