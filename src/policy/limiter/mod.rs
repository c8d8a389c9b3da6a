//! The four rate limit algorithms. A [`Meter`] holds one rule's arithmetic and a [`Meter::State`] one key's
//! history; where the states are kept is the store's business.

mod bucket;
mod fixed_window;
pub mod outage;
mod sliding_window;

pub use bucket::Bucket;
pub use fixed_window::FixedWindow;
pub use sliding_window::{Log, SlidingWindow};

use super::rate::{MAX_COUNT, Period, Rate};
use super::{DAY, HOUR, Micros, SECOND};

/// A debt is forgiven where it would take longer than this to pay off. That keeps the arithmetic in range.
const LONGEST_DEBT: Micros = 3_660 * DAY;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Algorithm {
    TokenBucket,
    LeakyBucket,
    FixedWindow,
    SlidingWindow,
}

impl Algorithm {
    pub const ALL: [Self; 4] = [Self::TokenBucket, Self::LeakyBucket, Self::FixedWindow, Self::SlidingWindow];

    pub fn name(self) -> &'static str {
        match self {
            Self::TokenBucket => "token_bucket",
            Self::LeakyBucket => "leaky_bucket",
            Self::FixedWindow => "fixed_window",
            Self::SlidingWindow => "sliding_window",
        }
    }

    pub fn is_bucket(self) -> bool {
        matches!(self, Self::TokenBucket | Self::LeakyBucket)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rule {
    pub algorithm: Algorithm,
    pub rate: Rate,
    pub burst: Option<u64>,
    pub max_wait: Option<Micros>,
}

impl Rule {
    /// The most that can be taken at one instant, not counting what a token bucket or a window lets wait.
    pub fn capacity(&self) -> u64 {
        match (self.algorithm, self.burst) {
            (Algorithm::TokenBucket | Algorithm::LeakyBucket, Some(burst)) => burst,
            (Algorithm::LeakyBucket, None) => {
                let queue = self.max_wait.map_or(self.rate.count_in(SECOND), |wait| self.rate.count_in(wait) + 1);
                queue.clamp(1, MAX_COUNT)
            }
            _ => self.rate.count,
        }
    }

    /// About how long a charge can count against its key.
    pub fn longest_memory(&self) -> Micros {
        let fill_time = self.capacity() as f64 / self.rate.per_second() * SECOND as f64;
        fill_time as Micros + self.max_wait.unwrap_or(0)
    }

    /// Whether its counters in memory are saved, so that a restart does not refill them.
    pub fn outlasts_restart(&self) -> bool {
        self.rate.period.length() >= HOUR
    }

    /// The same rule at `factor` times the rate and the burst.
    pub fn scaled(self, factor: f64) -> Self {
        if factor == 1.0 {
            return self;
        }
        let scale = |count: u64| ((count as f64 * factor + 1e-6) as u64).clamp(1, MAX_COUNT);
        let count = scale(self.rate.count);
        // A bucket's period makes up for what rounding the count lost. A window's length is part of its promise.
        let period = if self.algorithm.is_bucket() {
            Period::Span(
                (self.rate.period.length() as f64 * count as f64 / (self.rate.count as f64 * factor)).ceil() as Micros
            )
        } else {
            self.rate.period
        };
        Self { rate: Rate { count, period }, burst: self.burst.map(scale), ..self }
    }

    /// Part `index` of this rule when it is split `count` ways. The parts add up to the whole.
    pub fn shard(self, index: u8, count: u8) -> Self {
        if count == 1 {
            return self;
        }
        let part = |whole: u64| ((whole + u64::from(count - 1 - index)) / u64::from(count)).max(1);
        let burst = self.algorithm.is_bucket().then(|| part(self.capacity()));
        Self { rate: Rate { count: part(self.rate.count), ..self.rate }, burst, ..self }
    }

    /// Runs `user` with this rule's meter.
    pub fn with_meter<U: UsesMeter>(&self, user: U) -> U::Output {
        match self.algorithm {
            Algorithm::TokenBucket | Algorithm::LeakyBucket => user.using(Bucket::new(self)),
            Algorithm::FixedWindow => user.using(FixedWindow::new(self)),
            Algorithm::SlidingWindow => user.using(SlidingWindow::new(self)),
        }
    }
}

/// A closure that is generic over the algorithm.
pub trait UsesMeter {
    type Output;

    fn using<M: Meter>(self, meter: M) -> Self::Output;
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Verdict {
    pub admitted: bool,
    /// If admitted, the time until the request's turn; if not, the time until asking again would succeed.
    pub wait: Micros,
    /// What could still be taken once this request is charged.
    pub remaining: u64,
    /// The time until more can be taken: a bucket is full again, a window ends, a log's oldest entry expires.
    pub reset: Micros,
}

impl Verdict {
    pub fn refused(retry_after: Micros) -> Self {
        Self { admitted: false, wait: retry_after, remaining: 0, reset: retry_after }
    }

    /// This verdict on a cost of one, once `estimate` is taken in its place.
    pub fn after_estimate(self, estimate: u64) -> Self {
        Self { remaining: self.left_before(1).saturating_sub(estimate), ..self }
    }

    /// What could be taken before the `cost` that this verdict is on.
    pub fn left_before(&self, cost: u64) -> u64 {
        if self.admitted { self.remaining + cost } else { 0 }
    }
}

/// What a key has used, in a form that any rule can take over, so that changing a rule refills nobody.
#[derive(Clone, Debug, PartialEq)]
pub enum Usage {
    /// `overdraft` comes on top of `units`. It was taken beyond the rule, so no other rule may forgive it.
    Units {
        units: f64,
        overdraft: f64,
        at: Micros,
    },
    Log(Log),
}

impl Usage {
    pub fn of(units: f64, at: Micros) -> Self {
        Self::Units { units, overdraft: 0.0, at }
    }

    /// The units, the overdraft, and when they begin to count.
    pub fn into_units(self, now: Micros) -> (f64, f64, Micros) {
        match self {
            Self::Units { units, overdraft, at } => (units, overdraft, at.max(now)),
            Self::Log(log) => (log.total() as f64, 0.0, now),
        }
    }
}

/// Deciding and charging are two steps, so that a request can be charged to all of its limits or to none. `now`
/// must never go backwards for one state. A cost above the rule's capacity counts as the capacity.
pub trait Meter: Send + 'static {
    type State: Clone + Send;

    /// The state of a key that has used nothing.
    fn fresh(&self, now: Micros) -> Self::State;

    fn judge(&self, state: &mut Self::State, now: Micros, cost: u64) -> Verdict;

    /// Takes what `judge` has just admitted after `wait`.
    fn charge(&self, state: &mut Self::State, now: Micros, wait: Micros, cost: u64);

    /// Takes an estimate, although `judge` has admitted only a cost of one. A refund undoes it.
    fn charge_on_credit(&self, state: &mut Self::State, now: Micros, wait: Micros, cost: u64) {
        self.charge(state, now, wait, cost);
    }

    /// Takes a cost that has already been incurred, however large. What does not fit is a debt, which the rate pays off
    /// before anything else is admitted.
    fn overdraw(&self, state: &mut Self::State, now: Micros, cost: u64);

    /// Gives back a charge whose turn was `turn`.
    fn refund(&self, state: &mut Self::State, now: Micros, turn: Micros, cost: u64);

    /// Gives back `cost` of the latest charges.
    fn refund_latest(&self, state: &mut Self::State, now: Micros, cost: u64) {
        self.refund(state, now, now, cost);
    }

    /// The time until the state equals a fresh one and can be forgotten.
    fn idle_in(&self, state: &Self::State, now: Micros) -> Micros;

    fn export(&self, state: Self::State, now: Micros) -> Usage;

    fn import(&self, usage: Usage, now: Micros) -> Self::State;

    fn heap_bytes(_state: &Self::State) -> usize {
        0
    }
}
