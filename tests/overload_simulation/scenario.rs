//! The vocabulary for describing a load test: phases, service times, clients.

use fastrand::Rng;
use tidegate::policy::concurrency::{Limit, Priority, Settings};
use tidegate::policy::{MILLISECOND, Micros, SECOND};

use crate::rate_limit::RateLimit;

#[derive(Clone, Copy, Debug)]
pub struct Phase {
    pub name: &'static str,
    pub length: Micros,
    /// Poisson arrivals per second.
    pub rate: f64,
    /// On each server, for each unit of its weight.
    pub workers: u32,
    pub service: Micros,
    /// The share of requests that fail at once, without reaching a worker.
    pub failing: f64,
    /// How many servers are sick, counted from the first, and how.
    pub sick: Option<(usize, Sickness)>,
}

#[derive(Clone, Copy, Debug)]
pub enum Sickness {
    Hung,
    /// It sends response heads, and nothing after them.
    HungAfterHead,
    TimesSlower(f64),
    /// This share of its requests fails at once.
    Failing(f64),
    /// It is left with one worker.
    OneWorker,
}

impl Phase {
    pub const fn new(name: &'static str, seconds: u64, rate: f64, workers: u32, service_ms: u64) -> Self {
        Self {
            name,
            length: seconds * SECOND,
            rate,
            workers,
            service: service_ms * MILLISECOND,
            failing: 0.0,
            sick: None,
        }
    }

    pub fn lasting(self, seconds: u64) -> Self {
        Self { length: seconds * SECOND, ..self }
    }

    /// How many requests the workers can finish during the phase.
    pub fn capacity(&self) -> f64 {
        f64::from(self.workers) * self.length as f64 / self.service as f64
    }
}

pub const HEALTHY: Phase = Phase::new("healthy", 5, 350.0, 10, 20);
pub const SURGE: Phase = Phase::new("surge", 6, 1_500.0, 10, 20);
pub const SCALED_OUT: Phase = Phase::new("scaled out", 5, 1_500.0, 40, 20);
pub const BROWNOUT: Phase = Phase::new("brownout", 6, 350.0, 2, 20);
pub const SLOWDOWN: Phase = Phase::new("slowdown", 6, 350.0, 10, 100);
pub const RECOVERY: Phase = Phase::new("recovery", 5, 350.0, 10, 20);
pub const STANDARD: [Phase; 6] = [HEALTHY, SURGE, SCALED_OUT, BROWNOUT, SLOWDOWN, RECOVERY];

/// How service times scatter around the phase's mean.
#[derive(Clone, Copy, Debug)]
pub enum Work {
    /// Uniform, from half to one and a half times the mean.
    Even,
    Exponential,
    /// With σ = 1: the slowest percent takes ten times the median.
    LogNormal,
    /// One request in ten goes to a route that is forty times slower.
    FastAndSlow,
}

impl Work {
    /// A multiple of the mean service time.
    pub fn draw(self, random: &mut Rng) -> f64 {
        match self {
            Self::Even => 0.5 + random.f64(),
            Self::Exponential => exponential(random),
            Self::LogNormal => (normal(random) - 0.5).exp(),
            Self::FastAndSlow => Self::Even.draw(random) * if random.f64() < 0.1 { 40.0 } else { 1.0 } / 4.9,
        }
    }
}

pub fn exponential(random: &mut Rng) -> f64 {
    -(1.0 - random.f64()).ln()
}

pub fn normal(random: &mut Rng) -> f64 {
    (2.0 * exponential(random)).sqrt() * (std::f64::consts::TAU * random.f64()).cos()
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Style {
    Plain,
    /// The head comes at once, and the body when the work is done.
    Stream,
    /// A model's answer. Its first token comes about this long after it has got a worker, and the service time follows.
    Tokens(Micros),
    /// It takes no worker, and is answered after about this long.
    LongPoll(Micros),
    /// It takes no worker, and lasts until its client leaves.
    IdleStream,
}

/// A part of the traffic that is counted separately.
#[derive(Clone, Copy, Debug)]
pub struct Group {
    pub share: f64,
    pub priority: Priority,
    /// How many distinct callers the group's requests come from.
    pub callers: u64,
    /// When its clients hang up, if not at the scenario's deadline.
    pub leaves_after: Option<Micros>,
    /// When an answer is still good, if not until the scenario's deadline.
    pub deadline: Option<Micros>,
    /// A `*` stands for a name that differs from one request to the next.
    pub path: &'static str,
    /// Multiples of the phase's service time: in the first phase, and afterwards.
    pub costs: [f64; 2],
    pub first_phase: usize,
    pub style: Style,
    /// How often a client sends a request again that was shed, failed or took too long.
    pub retries: u32,
}

impl Group {
    pub const fn new(share: f64, priority: Priority) -> Self {
        Self {
            share,
            priority,
            callers: 1,
            leaves_after: None,
            deadline: None,
            path: "/",
            costs: [1.0; 2],
            first_phase: 0,
            style: Style::Plain,
            retries: 0,
        }
    }
}

#[derive(Clone)]
pub struct Scenario {
    pub phases: Vec<Phase>,
    pub work: Work,
    /// All requests advance together on the workers, instead of queueing for one.
    pub processor_sharing: bool,
    pub gateways: usize,
    /// One for each server.
    pub weights: Vec<u32>,
    pub detects_outliers: bool,
    /// An answer is good if it comes within this time.
    pub deadline: Micros,
    pub groups: Vec<Group>,
    pub settings: Settings,
    /// For a scenario whose scores scatter so widely that the mean of two seeds says little.
    pub fewest_seeds: u64,
    pub rate_limit: Option<RateLimit>,
}

impl Scenario {
    /// One gateway with default settings. Group 0 is the critical tenth of the traffic.
    pub fn of(phases: &[Phase]) -> Self {
        Self {
            phases: phases.to_vec(),
            work: Work::Even,
            processor_sharing: false,
            gateways: 1,
            weights: vec![1],
            detects_outliers: true,
            deadline: 250 * MILLISECOND,
            groups: vec![Group::new(0.1, Priority::Critical), Group::new(0.9, Priority::Normal)],
            settings: Settings::default(),
            fewest_seeds: 0,
            rate_limit: None,
        }
    }

    pub fn without_limit(self) -> Self {
        Self { settings: Settings { limit: Limit::Fixed(u32::MAX), ..self.settings }, ..self }
    }

    pub fn unprotected(self) -> Self {
        Self { detects_outliers: false, ..self.without_limit() }
    }

    pub fn with(self, work: Work) -> Self {
        Self { work, ..self }
    }

    /// The same load on a service that is `factor` times slower, with all other times stretched alike.
    pub fn stretched(mut self, factor: f64) -> Self {
        let stretch = |time: Micros| (time as f64 * factor) as Micros;
        for phase in &mut self.phases {
            (phase.length, phase.service) = (stretch(phase.length), stretch(phase.service));
            phase.rate /= factor;
        }
        Self { deadline: stretch(self.deadline), ..self }
    }
}
