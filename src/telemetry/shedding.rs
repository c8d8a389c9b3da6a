//! Counts the requests that something sheds, and reports when that lasts, whose they are, and when it is over.

use std::fmt;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;
use prometheus::IntCounter;

use crate::policy::concurrency::Priority;
use crate::policy::{Micros, SECOND};
use crate::telemetry::events::{self, Kind};

/// Shedding with no longer pause than this is one spell.
const LONGEST_PAUSE: Micros = 3 * SECOND;
/// A spell is reported once it has lasted this long, and as over after this much calm.
const LASTING: Micros = 5 * SECOND;
const MOST_CULPRITS: usize = 8;

/// Whose requests are held back, so that the others are served.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Culprit {
    SlowEndpoint(String),
    CostlyCaller(String),
    BusyCaller(String),
}

struct Blamed {
    culprit: Culprit,
    latest: Micros,
    is_reported: bool,
}

pub struct Shedding {
    subject: String,
    counts: [IntCounter; Priority::ALL.len()],
    spell_began: AtomicU64,
    latest: AtomicU64,
    is_reported: AtomicBool,
    blamed: Mutex<Vec<Blamed>>,
}

impl Shedding {
    pub fn new(subject: String, counts: [IntCounter; Priority::ALL.len()]) -> Self {
        Self {
            subject,
            counts,
            spell_began: 0.into(),
            latest: 0.into(),
            is_reported: false.into(),
            blamed: Mutex::default(),
        }
    }

    pub fn note(&self, priority: Priority, now: Micros) {
        self.counts[priority as usize].inc();
        if now > self.latest.fetch_max(now, Relaxed) + LONGEST_PAUSE {
            self.spell_began.store(now, Relaxed);
        }
    }

    pub fn blame(&self, culprit: Culprit, now: Micros) {
        let mut blamed = self.blamed.lock();
        if let Some(known) = blamed.iter_mut().find(|known| known.culprit == culprit) {
            known.latest = now;
        } else if blamed.len() < MOST_CULPRITS {
            blamed.push(Blamed { culprit, latest: now, is_reported: false });
        }
    }

    pub fn culprits(&self) -> Vec<Culprit> {
        self.blamed.lock().iter().filter(|blamed| blamed.is_reported).map(|blamed| blamed.culprit.clone()).collect()
    }

    pub fn counts(&self) -> [u64; Priority::ALL.len()] {
        self.counts.each_ref().map(IntCounter::get)
    }

    /// When a request was last shed; 0 if never.
    pub fn latest(&self) -> Micros {
        self.latest.load(Relaxed)
    }

    /// What is shedding, such as `upstream catalog`.
    pub fn subject(&self) -> &str {
        &self.subject
    }

    pub fn is_lasting(&self) -> bool {
        self.is_reported.load(Relaxed)
    }

    pub fn report(&self, now: Micros) {
        let has_culprit = self.report_culprits(now);
        let is_lasting = self.latest() >= self.spell_began.load(Relaxed) + LASTING;
        if now >= self.latest() + LASTING {
            if self.is_reported.swap(false, Relaxed) {
                events::notice(Kind::Shedding, &self.subject, format!("{} no longer sheds requests", self.subject));
            }
        } else if is_lasting && !self.is_reported.swap(true, Relaxed) && !has_culprit {
            events::trouble(
                Kind::Shedding,
                &self.subject,
                format!("{} is overloaded and sheds requests", self.subject),
            );
        }
    }

    /// Gives whether any is being reported. A short wait that ends in an answer is not worth a report.
    fn report_culprits(&self, now: Micros) -> bool {
        let (mut blamed, subject) = (self.blamed.lock(), &self.subject);
        for over in blamed.extract_if(.., |blamed| now >= blamed.latest + LASTING).filter(|over| over.is_reported) {
            events::notice(Kind::Shedding, subject, format!("{subject}: {} is no longer held back", over.culprit));
        }
        let is_current = |time: Micros| now < time + SECOND;
        for new in
            blamed.iter_mut().filter(|new| !new.is_reported && is_current(new.latest) && is_current(self.latest()))
        {
            new.is_reported = true;
            let (culprit, reason) = (&new.culprit, new.culprit.reason());
            let message = format!("{subject}: {culprit} {reason}; its requests are shed so that the others are served");
            events::trouble(Kind::Shedding, subject, message);
        }
        blamed.iter().any(|blamed| blamed.is_reported)
    }
}

impl Culprit {
    /// `endpoint` or `caller`, and its name.
    pub fn kind_and_name(&self) -> (&'static str, &str) {
        match self {
            Self::SlowEndpoint(name) => ("endpoint", name),
            Self::CostlyCaller(name) | Self::BusyCaller(name) => ("caller", name),
        }
    }

    pub fn reason(&self) -> &'static str {
        match self {
            Self::SlowEndpoint(_) => "is slow and holds up quicker endpoints",
            Self::CostlyCaller(_) => "sends slow requests that hold up other callers",
            Self::BusyCaller(_) => "asks for more than its share",
        }
    }
}

impl fmt::Display for Culprit {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (kind, name) = self.kind_and_name();
        write!(out, "{kind} {name}")
    }
}
