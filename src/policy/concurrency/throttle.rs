//! Caps the places of a slow class for the sake of quicker ones.
//!
//! The gateway cannot see whether slow requests hold workers, as a stalled endpoint does, or nothing at all, as long
//! polls do. So there is no cap until a quicker class is held up. While that delay is mild, the slow class may grow only
//! slowly. While it is severe, the class gets no new place until it is down to its share. Afterwards the cap rises, with
//! care near the number of places that did the harm, and is lifted once the class no longer needs it.

use crate::policy::{Micros, SECOND};

/// The time over which the class's usual number of places is averaged.
const MEMORY: f64 = (5 * SECOND) as f64;
/// The cap rises by one step in this many of the quickest class's latencies. It speeds up after `SLOW_STEPS` calm steps.
const LATENCIES_PER_STEP: f64 = 8.0;
const LONGEST_USUAL_STEP: f64 = (SECOND / 4) as f64;
const SLOW_STEPS: f64 = 3.0;
/// A step is one place, or this share of all the places in use if that is more.
const STEP_SHARE: f64 = 1.0 / 16.0;
/// Above this share of the places that did harm, a step takes as long as it would take to undo: one slow request.
const SAFE_SHARE: f64 = 0.6;
const LONGEST_CAREFUL_STEP: f64 = SECOND as f64;

/// What the quicker classes are going through.
#[derive(Clone, Copy, Debug)]
pub(super) struct Harm {
    /// Their requests are shed, given up on, or delayed for longer than they would be allowed to wait.
    pub is_severe: bool,
    /// The places that the slow class may fairly keep.
    pub share: f64,
    /// The places that it may keep if it has always held them, since then it is the quicker class that has changed.
    pub share_if_usual: f64,
}

/// The slow class as it is now.
#[derive(Clone, Copy, Debug)]
pub(super) struct Load {
    pub places: u32,
    /// The places that the quicker classes keep busy.
    pub quicker_work: f64,
    /// `None` if it is not known yet.
    pub latency: Option<f64>,
    /// Its clients give up before their answers come.
    pub is_futile: bool,
    /// That has gone on for long, and answers do come, so one place is enough to notice a recovery.
    pub is_hopeless: bool,
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Throttle {
    cap: Option<f64>,
    /// The places that the class held when the last severe harm began.
    harmful: Option<f64>,
    is_severe: bool,
    calm_steps: f64,
    usual_places: f64,
    reviewed_at: Micros,
}

impl Throttle {
    pub fn cap(&self) -> Option<u32> {
        self.cap.map(|cap| cap as u32)
    }

    /// Whether it has lately held the class back for the sake of a quicker one.
    pub fn is_active(&self) -> bool {
        self.cap.is_some() && self.calm_steps < SLOW_STEPS
    }

    /// Requests that `other` has been holding back now come to this class, and must not all be let in at once.
    pub fn take_over_from(&mut self, other: Self, places: u32) {
        if other.is_active() && !self.is_active() {
            *self = Self { cap: Some(f64::from(places.max(1))), usual_places: self.usual_places, ..other };
        }
    }

    /// Stops the class from growing, without taking anything from it.
    pub fn hold(&mut self, places: u32) {
        (self.cap, self.calm_steps) = (Some(self.cap.unwrap_or(f64::INFINITY).min(places.into())), 0.0);
    }

    /// `quick_latency` is the usual latency of the quickest class.
    pub fn review(&mut self, now: Micros, load: Load, harm: Option<Harm>, quick_latency: f64) {
        let places = f64::from(load.places);
        let elapsed = now.saturating_sub(std::mem::replace(&mut self.reviewed_at, now)) as f64;
        if self.cap.is_none() {
            self.usual_places += (places - self.usual_places) * (elapsed / MEMORY).min(1.0);
        }
        let was_severe = std::mem::replace(&mut self.is_severe, harm.is_some_and(|harm| harm.is_severe));
        if self.is_severe && !was_severe {
            self.harmful = Some(places);
        }

        let cap = self.cap.unwrap_or(places);
        let is_careful = load.is_futile || self.harmful.is_some_and(|harmful| cap > SAFE_SHARE * harmful);
        let careful_step = load.latency.unwrap_or(f64::INFINITY).min(LONGEST_CAREFUL_STEP);
        let usual_step = (LATENCIES_PER_STEP * quick_latency).min(LONGEST_USUAL_STEP).max(2.0 * quick_latency);
        let steps = elapsed / usual_step.max(if is_careful { careful_step } else { 0.0 });
        self.calm_steps = if harm.is_some() { 0.0 } else { self.calm_steps + steps };
        let risen = cap
            + steps
                * (1.0 + (self.calm_steps / SLOW_STEPS).powi(3))
                * ((cap + load.quicker_work) * STEP_SHARE).max(1.0);
        let usual = self.usual_places + self.usual_places.sqrt();
        self.cap = match harm {
            None if load.is_hopeless => self.cap.map(|cap| cap.min(places).max(1.0)),
            None if risen > 4.0 * places + 32.0 => None,
            None => self.cap.map(|_| risen),
            Some(_) if load.is_futile => Some(cap.min(places).max(1.0)),
            Some(harm) if harm.is_severe || is_careful => {
                Some(cap.min(places).max(harm.share).max(usual.min(harm.share_if_usual)).max(1.0))
            }
            Some(harm) => Some(risen.min(places + 1.0).max(harm.share).max(usual).max(1.0)),
        };
        self.harmful.take_if(|_| self.cap.is_none());
    }
}
