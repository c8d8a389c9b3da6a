//! A named rate limit at work: its tiers, their counters and its metrics. Counters outlive reloads.

mod callers;
mod charge;
mod hand_over;
pub mod headers;
mod in_flight;
mod lease_cache;
mod outage;
mod reservation;
mod scaling;
mod settle;
mod shared;
pub mod stages;
mod standings;
mod tuning;

use std::borrow::Cow;
use std::sync::Arc;
use std::sync::atomic::{AtomicIsize, AtomicU64};

use parking_lot::Mutex;
use prometheus::IntCounter;

pub use charge::{Charge, Decision};
pub use in_flight::InFlightLimit;
pub use reservation::Reservation;
pub use settle::{conclude, settle, settle_here, settle_on_stores};

use crate::config::limits as config;
use crate::features::store::Store;
use crate::features::store::memory::{Allowance, Table};
use crate::features::store::request::Fingerprint;
use crate::features::usage::Recorder;
use crate::http::routing::client::Standing;
use crate::http::routing::keys::{Key, Routed};
use crate::http::routing::masking::may_be_credential;
use crate::http::routing::selector;
use crate::policy::Micros;
use crate::policy::limiter::Rule;
use crate::policy::warm_up::WarmUp;
use crate::telemetry::metrics::METRICS;
use shared::Shared;
use standings::Standings;
use tuning::Tuning;

pub struct Limit {
    pub name: String,
    pub config: config::Limit,
    base: Tier,
    /// In the order of `tiers.rates`; `None` is unlimited.
    tiers: Vec<Option<Tier>>,
    tier_by_value: foldhash::HashMap<Vec<u8>, usize>,
    allowance: Arc<Allowance>,
    warm_up: Option<Arc<Mutex<WarmUp>>>,
    shares: Arc<Mutex<Shares>>,
    scaler: Arc<Mutex<scaling::Scaler>>,
    tuning: Option<Arc<Tuning>>,
    most_refused: Arc<callers::MostRefused>,
    /// 0 until there has been one.
    usual_answer: Arc<AtomicU64>,
    /// Only a limit that has `counts` has this.
    settled: Option<IntCounter>,
    pub usage: Option<Arc<Recorder>>,
    decisions: [IntCounter; Decision::ALL.len()],
}

/// What a limit's rates are multiplied by at the moment.
#[derive(Clone, Copy, PartialEq)]
struct Shares {
    warm_up: f64,
    load: f64,
    tuned: f64,
    /// The counters in memory stand in for a store that is down, and then take one gateway's part of the rate.
    gateways: usize,
}

impl Shares {
    const WHOLE: Self = Self { warm_up: 1.0, load: 1.0, tuned: 1.0, gateways: 1 };

    fn product(&self) -> f64 {
        self.warm_up * self.load * self.tuned
    }
}

/// One rule and its counters. A key is counted apart in each tier.
pub struct Tier {
    name: Option<String>,
    /// What logs call it: its name, unless that is a credential.
    pub label: Option<String>,
    pub rule: Rule,
    /// Its item in the `RateLimit-Policy` header.
    pub policy: http::HeaderValue,
    table: Arc<Table>,
    shared: Option<Arc<Shared>>,
}

impl Tier {
    fn fingerprint(&self, limit: &str, key: &[u8]) -> Fingerprint {
        Fingerprint::of(&[limit.as_bytes(), self.name.as_deref().unwrap_or_default().as_bytes(), key])
    }
}

impl Limit {
    /// `bytes_left` is the room that all limits share for their keys. Without `store`, it counts in memory.
    pub fn new(
        name: &str,
        config: &config::Limit,
        previous: Option<&Self>,
        store: Option<&Arc<Store>>,
        bytes_left: &Arc<AtomicIsize>,
        now: Micros,
    ) -> Self {
        let previous = previous.filter(|previous| previous.config.key == config.key);
        let allowance =
            previous.map_or_else(|| Allowance::new(bytes_left.clone()), |previous| previous.allowance.clone());
        allowance.set_max_keys(config.max_keys);
        let tier = |tier_name: Option<&String>, label: Option<String>, rule: Rule| {
            let kept = previous.and_then(|previous| previous.all_tiers().find(|tier| tier.name.as_ref() == tier_name));
            let table = kept.map_or_else(
                || Arc::new(Table::new(rule, !config.key.is_empty(), allowance.clone())),
                |tier| tier.table.clone(),
            );
            let shared = config.sharing.as_ref().zip(store).map(|(sharing, store)| {
                let earlier = kept.and_then(|tier| tier.shared.as_ref());
                let standings = earlier
                    .filter(|earlier| earlier.store.config.prefix == store.config.prefix)
                    .map_or_else(|| Arc::new(Standings::new(allowance.clone())), |earlier| earlier.standings.clone());
                Shared::new(name, config.counts.is_some(), &rule, sharing, store, standings)
            });
            Tier { name: tier_name.cloned(), label, rule, policy: policy_item(name, &rule), table, shared }
        };
        let rules = config.tiers.as_ref().map(|tiers| &tiers.rules[..]).unwrap_or_default();
        let label = |index| config.tiers.as_ref().map(|tiers| tier_label(tiers, index));
        let warm_up = config.warm_up.map(|length| {
            let kept = previous.and_then(|previous| previous.warm_up.clone());
            kept.inspect(|warm_up| warm_up.lock().set_length(length))
                .unwrap_or_else(|| Arc::new(Mutex::new(WarmUp::new(length))))
        });
        let limit = Self {
            name: name.to_owned(),
            config: config.clone(),
            base: tier(None, None, config.rule),
            tiers: (0..)
                .zip(rules)
                .map(|(index, (name, rule))| Some(tier(Some(name), label(index), (*rule)?)))
                .collect(),
            tier_by_value: (0..).zip(rules).map(|(index, (name, _))| (name.clone().into_bytes(), index)).collect(),
            tuning: config.auto_tune.map(|settings| {
                let kept =
                    previous.and_then(|previous| previous.tuning.clone()).filter(|kept| kept.settings == settings);
                kept.unwrap_or_else(|| Arc::new(Tuning::new(settings, config.rule.rate.per_second(), now)))
            }),
            most_refused: previous.map(|previous| previous.most_refused.clone()).unwrap_or_default(),
            scaler: previous.map(|previous| previous.scaler.clone()).unwrap_or_default(),
            shares: previous.map_or_else(|| Arc::new(Mutex::new(Shares::WHOLE)), |previous| previous.shares.clone()),
            usual_answer: previous
                .filter(|previous| previous.config.counts == config.counts)
                .map(|previous| previous.usual_answer.clone())
                .unwrap_or_default(),
            settled: config.counts.as_ref().map(|_| METRICS.limit_cost.with_label_values(&[name])),
            usage: config.usage.then(|| Recorder::of(name)),
            warm_up,
            decisions: Decision::ALL
                .map(|decision| METRICS.limit_decisions.with_label_values(&[name, decision.name()])),
            allowance,
        };
        let mut shares = limit.shares.lock();
        *shares = Shares {
            warm_up: if config.warm_up.is_some() { shares.warm_up } else { 1.0 },
            load: if config.scale_with_load.is_some() { shares.load } else { 1.0 },
            tuned: limit.tuned_share(),
            gateways: store.map_or(1, |store| store.gateways()),
        };
        limit.retune(&shares, now);
        drop(shares);
        limit
    }

    /// What a request owes this limit; `None` if the limit does not apply to its caller.
    pub fn charge_for(&self, routed: Routed, cost: u64) -> Option<Charge<'_>> {
        let client = routed.request.client;
        if client.standing == Standing::Own && self.config.exempt.contains(client.address) {
            return None;
        }
        if !self.applies_to(routed) {
            return None;
        }
        let tier = self.tier(self.tier_value(routed).as_deref())?;
        let mut key = Key::new();
        routed.write_key(&self.config.key, &mut key);
        Some(Charge::new(self, tier, &key, cost))
    }

    /// False if `applies_to` or `skip_missing_key` leaves the request out.
    pub fn applies_to(&self, routed: Routed) -> bool {
        self.config.applies_to.as_ref().is_none_or(|selector| selector::selects(selector, routed.request))
            && !(self.config.skip_missing_key && routed.lacks_all(&self.config.key))
    }

    /// The request's `tiers.by`. Of a list, such as a user's groups, it is the item whose tier comes first in `rates`.
    pub fn tier_value<'a>(&self, routed: Routed<'a>) -> Option<Cow<'a, [u8]>> {
        let by = &self.config.tiers.as_ref()?.by;
        routed.value(by).or_else(|| {
            let best = routed
                .attribute(by)?
                .items()
                .filter_map(|item| Some((self.tier_index(Some(item.as_bytes()))?, item)))
                .min()?;
            Some(best.1.into_owned().into_bytes().into())
        })
    }

    /// The tier of a request whose `tiers.by` is `value`; `None` if it is unlimited.
    pub fn tier(&self, value: Option<&[u8]>) -> Option<&Tier> {
        self.tier_index(value).map_or(Some(&self.base), |index| self.tiers[index].as_ref())
    }

    /// What logs call that tier, also if it is unlimited; `None` for the base rate.
    pub fn tier_label(&self, value: Option<&[u8]>) -> Option<String> {
        Some(tier_label(self.config.tiers.as_ref()?, self.tier_index(value)?))
    }

    fn tier_index(&self, value: Option<&[u8]>) -> Option<usize> {
        let (value, tiers) = value.zip(self.config.tiers.as_ref())?;
        match &tiers.file {
            Some(file) => file.tier_of(value),
            None => self.tier_by_value.get(value).copied(),
        }
    }

    pub fn decisions(&self) -> impl Iterator<Item = (Decision, u64)> {
        Decision::ALL.into_iter().zip(self.decisions.iter().map(IntCounter::get))
    }

    pub fn keys(&self) -> usize {
        self.allowance.keys()
    }

    /// Frees idle keys, and tells a store that is back what was used without it.
    pub fn sweep(&self, now: Micros) {
        for tier in self.all_tiers() {
            tier.table.sweep(now);
            if let Some(shared) = &tier.shared {
                shared.notes.sweep(now);
                shared.standings.note_resets(&shared.store.recent_resets());
                shared.standings.sweep(now);
                outage::write_back_all(shared, &tier.table, self.in_force(tier));
            }
        }
        self.most_refused.sweep(now);
        let overflowed = self.allowance.take_overflowed();
        if overflowed > 0 {
            METRICS.limit_overflows.with_label_values(&[&self.name]).inc_by(overflowed);
        }
    }

    pub fn all_tiers(&self) -> impl Iterator<Item = &Tier> {
        std::iter::once(&self.base).chain(self.tiers.iter().flatten())
    }

    /// The tier's rule as it holds at the moment, for all gateways together.
    pub fn in_force(&self, tier: &Tier) -> Rule {
        tier.rule.scaled(self.factor())
    }

    /// What its rates are multiplied by at the moment.
    pub fn factor(&self) -> f64 {
        self.shares.lock().product()
    }

    fn follow_warm_up(&self, now: Micros) {
        if let Some(warm_up) = &self.warm_up {
            self.adjust(now, |shares| shares.warm_up = warm_up.lock().share(now));
        }
    }

    fn adjust(&self, now: Micros, change: impl FnOnce(&mut Shares)) {
        let mut shares = self.shares.lock();
        let before = *shares;
        change(&mut shares);
        if *shares != before {
            self.retune(&shares, now);
        }
    }

    fn retune(&self, shares: &Shares, now: Micros) {
        let share = shares.product() / shares.gateways as f64;
        self.all_tiers().for_each(|tier| tier.table.set_rule(tier.rule.scaled(share), now));
    }
}

/// What logs and the admin API call a tier.
pub fn tier_label(tiers: &config::Tiers, index: usize) -> String {
    let names_are_secret = tiers.file.is_none() && may_be_credential(&tiers.by);
    if names_are_secret { format!("#{}", index + 1) } else { tiers.rules[index].0.clone() }
}

fn policy_item(name: &str, rule: &Rule) -> http::HeaderValue {
    // The header counts in whole seconds.
    let seconds = rule.rate.period.length().div_ceil(crate::policy::SECOND);
    let item = format!("\"{name}\";q={};w={seconds}", rule.rate.count_in(seconds * crate::policy::SECOND));
    item.parse().expect("a limit's name is plain ASCII")
}
