//! One server's record: the evidence against it while it is in rotation, and its probes while it is out.

use crate::policy::{MILLISECOND, Micros, SECOND};

/// The log of the likelihood ratio at which a server is taken out. Three bad requests reach it if the peers have none.
const EVIDENCE_TO_EJECT: f32 = 8.5;
/// Healthy servers are taken to have at least this share of bad requests, and sick ones at least the other.
const HEALTHY_BAD_SHARE: f32 = 0.01;
const SICK_BAD_SHARE: f32 = 0.2;
const RECENT: f32 = 1.0 / 12.0;
const LASTING: f32 = 1.0 / 128.0;
const FIRST_PAUSE: Micros = 50 * MILLISECOND;
const LONGEST_PAUSE: Micros = 3 * SECOND;
const GOOD_PROBES: u32 = 3;
/// A server that is taken out again within this time needs twice the probes, up to `MOST_RELAPSES` times over.
const RELAPSE: Micros = 10 * SECOND;
const MOST_RELAPSES: u32 = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Symptom {
    Failing,
    /// Its requests are late, and it has answered none of the late ones.
    Silent,
    Slow,
}

impl Symptom {
    pub fn name(self) -> &'static str {
        match self {
            Self::Failing => "failing",
            Self::Silent => "not_answering",
            Self::Slow => "slow",
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Ejection {
    pub since: Micros,
    pub symptom: Symptom,
    /// A probe has been bad too, so this is more than a hiccup.
    pub is_confirmed: bool,
    pub(super) next_probe: Micros,
    pause: Micros,
    good_probes: u32,
}

#[derive(Debug, Default)]
pub(super) struct Server {
    pub weight: u32,
    pub in_flight: u32,
    pub ejection: Option<Ejection>,
    /// When its newest good request was sent.
    pub last_good: Micros,
    /// When the first request of the evidence against it was sent.
    pub suspect_since: Micros,
    /// The recent share of its requests that gave their client nothing.
    wasted: f32,
    recent_bad: f32,
    lasting_bad: f32,
    /// A cumulative sum of the evidence that it is worse than its peers, and what a good request takes off it.
    evidence: f32,
    credit: f32,
    returned_at: Option<Micros>,
    relapses: u32,
}

impl Server {
    pub fn bad_share(&self) -> f32 {
        self.recent_bad.max(self.lasting_bad)
    }

    pub fn is_surely_sick(&self) -> bool {
        self.evidence >= 1.9 * EVIDENCE_TO_EJECT
    }

    pub fn is_mostly_bad(&self) -> bool {
        self.recent_bad > 0.5
    }

    /// Whether a request has a better chance here than in being shed.
    pub fn is_useful(&self) -> bool {
        self.wasted < 0.9
    }

    pub fn note_end(&mut self, is_wasted: bool) {
        self.wasted += (f32::from(is_wasted) - self.wasted) * RECENT;
    }

    pub fn note_good(&mut self, now: Micros, sent_at: Micros) {
        self.note_share(false);
        self.last_good = self.last_good.max(sent_at);
        self.evidence = (self.evidence - self.credit).max(0.0);
        let Some(ejection) = self.ejection.as_mut().filter(|ejection| sent_at >= ejection.since) else { return };
        ejection.good_probes += 1;
        ejection.next_probe = now;
        if ejection.good_probes >= GOOD_PROBES << self.relapses {
            (self.ejection, self.returned_at) = (None, Some(now));
            (self.evidence, self.recent_bad, self.lasting_bad, self.wasted) = (0.0, 0.0, 0.0, 0.0);
        }
    }

    /// Gives whether the evidence is now enough to take it out.
    pub fn note_bad(&mut self, now: Micros, sent_at: Micros, peers_bad_share: f32) -> bool {
        self.note_share(true);
        if let Some(ejection) = &mut self.ejection {
            if sent_at >= ejection.since {
                ejection.pause = (2 * ejection.pause).min(LONGEST_PAUSE);
                (ejection.good_probes, ejection.next_probe, ejection.is_confirmed) = (0, now + ejection.pause, true);
            }
            return false;
        }
        if self.evidence == 0.0 {
            self.suspect_since = sent_at;
        }
        let healthy = peers_bad_share.clamp(HEALTHY_BAD_SHARE, 0.9);
        let sick = (3.0 * healthy).clamp(SICK_BAD_SHARE, 0.95);
        self.credit = ((1.0 - healthy) / (1.0 - sick)).ln();
        self.evidence = (self.evidence + (sick / healthy).ln()).min(2.0 * EVIDENCE_TO_EJECT);
        self.evidence >= EVIDENCE_TO_EJECT
    }

    pub fn eject(&mut self, now: Micros, symptom: Symptom) {
        let is_relapse = self.returned_at.is_some_and(|returned_at| now < returned_at + RELAPSE);
        self.relapses = if is_relapse { (self.relapses + 1).min(MOST_RELAPSES) } else { 0 };
        let pause = FIRST_PAUSE << self.relapses;
        self.ejection =
            Some(Ejection { since: now, symptom, is_confirmed: false, next_probe: now + pause, pause, good_probes: 0 });
    }

    /// Takes the right to send a probe, if one is due.
    pub fn claim_probe(&mut self, now: Micros, not_before: Micros) -> bool {
        let Some(ejection) = self.ejection.as_mut().filter(|ejection| now >= ejection.next_probe + not_before) else {
            return false;
        };
        // The probe's verdict sets the real time. This one holds if its client leaves first.
        ejection.next_probe = now + LONGEST_PAUSE;
        true
    }

    fn note_share(&mut self, is_bad: bool) {
        self.recent_bad += (f32::from(is_bad) - self.recent_bad) * RECENT;
        self.lasting_bad += (f32::from(is_bad) - self.lasting_bad) * LASTING;
    }
}
