//! Outlier detection: takes a server out of rotation when it hangs, slows down or fails while its peers do not, and
//! probes it back in.
//!
//! A request is *bad* if it fails, or is late for its endpoint. Lateness is known while the request is still in flight,
//! so a hung server is found in a few usual latencies, without any timeout.

mod server;
mod usual;

use smallvec::SmallVec;

pub use server::{Ejection, Symptom};
pub use usual::Phase;

use super::endpoint::{ByHash, Endpoint};
use super::{MILLISECOND, Micros, SECOND};
use server::Server;
use usual::Usual;

/// A server is compared with at most this many others.
const MOST_PEERS: usize = 32;
/// At least one server in this many must be doing well. Otherwise it is the service that is sick.
const HEALTHY_ONE_IN: usize = 4;
/// How much longer a probe waits for a request that can be risked.
const WAIT_FOR_A_SAFE_PROBE: Micros = SECOND;
/// The servers in rotation are short of capacity once they are this many times slower than before the ejection.
const STRAINED: f64 = 1.8;
const SWAMPED: f64 = 4.0;
const FIRST_CHECK: Micros = 25 * MILLISECOND;
const NEGLIGIBLE: f64 = (10 * MILLISECOND) as f64;

/// One request on one server.
#[derive(Clone, Copy, Debug)]
pub struct Try {
    server: u64,
    endpoint: Endpoint,
    sent_at: Micros,
    phase: Phase,
    late_after: Option<Micros>,
    is_late: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Answered,
    /// The answer came, but its client had left.
    AnsweredTooLate,
    Failed,
    TimedOut,
    /// The client left, or another server answered first.
    Cancelled,
    /// It says nothing about the server: a 4xx, or a slow client.
    Excused,
}

/// What matters about a request when it is an ejected server's turn.
#[derive(Clone, Copy, Debug, Default)]
pub struct Candidate {
    /// It is critical, or cannot be repeated.
    pub is_precious: bool,
    /// A concurrency limit keeps the healthy servers from being swamped.
    pub is_limited: bool,
    /// It had to wait at that limit.
    pub has_waited: bool,
}

#[derive(Debug, Default)]
pub struct Detector {
    servers: ByHash<Server>,
    ejected: usize,
    usual: Usual,
    /// The mean log latency of the servers in rotation: over the last few answers, and while none was ejected.
    recent_latency: f64,
    normal_latency: Option<f64>,
}

impl Try {
    /// When [`Detector::check`] is next due. Once it is late, or while nobody knows when it would be, ever more seldom.
    pub fn next_check(&self, now: Micros) -> Micros {
        let late_at = self.late_after.filter(|_| !self.is_late).map(|after| self.sent_at + after);
        late_at.unwrap_or_else(|| now + (now.saturating_sub(self.sent_at) / 2).max(FIRST_CHECK))
    }

    pub fn late_after(&self) -> Option<Micros> {
        self.late_after
    }

    pub fn is_late(&self) -> bool {
        self.is_late
    }

    pub fn sent_at(&self) -> Micros {
        self.sent_at
    }
}

impl Detector {
    /// Takes each server's id and weight. Servers that stay keep their records.
    pub fn set_servers(&mut self, servers: impl Iterator<Item = (u64, u32)>) {
        let mut old = std::mem::take(&mut self.servers);
        for (id, weight) in servers {
            let server = self.servers.entry(id).or_insert_with(|| old.remove(&id).unwrap_or_default());
            server.weight = weight;
        }
        self.ejected = self.servers.values().filter(|server| server.ejection.is_some()).count();
    }

    pub fn ejection(&self, server: u64) -> Option<Ejection> {
        self.servers.get(&server)?.ejection
    }

    /// Whether a server may take its turn. An ejected one takes probes, and what the others have no room for.
    pub fn admits(&mut self, now: Micros, id: u64, candidate: Candidate) -> bool {
        let Some(server) = self.servers.get_mut(&id).filter(|server| server.ejection.is_some()) else { return true };
        if server.claim_probe(now, if candidate.is_precious { WAIT_FOR_A_SAFE_PROBE } else { 0 }) {
            return true;
        }
        let slowness = self.normal_latency.map_or(1.0, |normal| (self.recent_latency - normal).exp());
        // Without a limit, the others would take the whole load and fail too. Losing this server's share is less bad.
        if slowness > SWAMPED && !candidate.is_limited {
            return true;
        }
        let server = &self.servers[&id];
        if !server.is_useful() {
            return false;
        }
        let peers = self.peers_of(id);
        let load = |server: &Server| f64::from(server.in_flight) / f64::from(server.weight);
        let is_short = candidate.has_waited || slowness > STRAINED || peers.iter().all(|peer| peer.is_mostly_bad());
        is_short && peers.iter().any(|peer| load(server) < load(peer))
    }

    /// Every try goes to [`Self::end`] exactly once.
    pub fn start(&mut self, now: Micros, server: u64, endpoint: Endpoint) -> Try {
        if let Some(server) = self.servers.get_mut(&server) {
            server.in_flight += 1;
        }
        self.usual.note_request(&endpoint);
        let late_after = self.usual.late_after(&endpoint, Phase::Head);
        Try { server, endpoint, sent_at: now, phase: Phase::Head, late_after, is_late: false }
    }

    /// Looks at a try that is still in flight.
    pub fn check(&mut self, now: Micros, tried: &mut Try) {
        if tried.is_late {
            return;
        }
        tried.late_after = self.usual.late_after(&tried.endpoint, tried.phase);
        if tried.late_after.is_some_and(|after| now >= tried.sent_at + after) {
            tried.is_late = true;
            if self.ejection(tried.server).is_none() {
                self.usual.note_late(&tried.endpoint);
            }
            self.note_bad(now, tried, Symptom::Silent);
        }
    }

    /// The head has come, and the server goes on working.
    pub fn start_stream(&mut self, now: Micros, tried: &mut Try) {
        let is_ejected = self.ejection(tried.server).is_some();
        if !is_ejected {
            self.usual.record(&tried.endpoint, [Some(now.saturating_sub(tried.sent_at)), None], tried.is_late);
        }
        (tried.phase, tried.late_after) = (Phase::Work, self.usual.late_after(&tried.endpoint, Phase::Work));
        // A stream that may never end is judged by its head.
        if !tried.is_late && tried.late_after.is_none() {
            self.note_good(now, tried);
        }
    }

    /// The client has left, and the server goes on working.
    pub fn leave(&mut self, tried: &Try) {
        if let Some(server) = self.servers.get_mut(&tried.server).filter(|_| tried.is_late) {
            server.note_end(true);
        }
    }

    pub fn end(&mut self, now: Micros, mut tried: Try, ending: Ending) {
        let Some(server) = self.servers.get_mut(&tried.server) else { return };
        server.in_flight = server.in_flight.saturating_sub(1);
        let latency = now.saturating_sub(tried.sent_at);
        let is_over_half = tried.late_after.is_some_and(|late_after| 2 * latency > late_after);
        if ending == Ending::Excused || (ending == Ending::Cancelled && !is_over_half) {
            // A probe that showed nothing is made again.
            if let Some(ejection) = server.ejection.as_mut().filter(|_| !tried.is_late) {
                ejection.next_probe = ejection.next_probe.min(now);
            }
            return;
        }
        server.note_end(ending != Ending::Answered);
        let is_answered = matches!(ending, Ending::Answered | Ending::AnsweredTooLate);
        // A late try may yet be answered or fail, so only its end changes the symptom.
        match &mut server.ejection {
            Some(ejection) if is_answered && tried.is_late => ejection.symptom = Symptom::Slow,
            Some(ejection) if ending == Ending::Failed => ejection.symptom = Symptom::Failing,
            Some(ejection) if !is_answered && ejection.symptom == Symptom::Failing => {
                ejection.symptom = Symptom::Silent
            }
            None if is_answered => self.learn(&tried, latency),
            _ => {}
        }
        if std::mem::replace(&mut tried.is_late, true) {
            return;
        }
        match ending {
            Ending::Failed => self.note_bad(now, &tried, Symptom::Failing),
            Ending::TimedOut | Ending::Cancelled => self.note_bad(now, &tried, Symptom::Silent),
            _ => self.note_good(now, &tried),
        }
    }

    /// Whether another server is likely to answer sooner. If the endpoint or most of the servers are in trouble, a second
    /// request would only add to it.
    pub fn would_hedge_help(&self, tried: &Try) -> bool {
        let peers = self.peers_of(tried.server);
        let are_peers_sick = 2 * peers.iter().filter(|peer| peer.is_mostly_bad()).count() > peers.len();
        self.ejection(tried.server).is_some() || !(are_peers_sick || self.usual.has_stalled(&tried.endpoint))
    }

    fn learn(&mut self, tried: &Try, latency: Micros) {
        let head = Some(latency).filter(|_| tried.phase == Phase::Head);
        self.usual.record(&tried.endpoint, [head, Some(latency)], tried.is_late);
        let latency = (latency as f64).max(NEGLIGIBLE).ln();
        let normal = self.normal_latency.get_or_insert_with(|| {
            self.recent_latency = latency;
            latency
        });
        self.recent_latency += (latency - self.recent_latency) / 12.0;
        if self.ejected == 0 {
            *normal += (latency - *normal) / 256.0;
        }
    }

    fn note_good(&mut self, now: Micros, tried: &Try) {
        let Some(server) = self.servers.get_mut(&tried.server) else { return };
        let was_ejected = server.ejection.is_some();
        server.note_good(now, tried.sent_at);
        self.ejected -= usize::from(was_ejected && server.ejection.is_none());
    }

    #[cold]
    fn note_bad(&mut self, now: Micros, tried: &Try, symptom: Symptom) {
        // The best of the peers set the standard, since several servers may be sick at once.
        let mut shares: SmallVec<[f32; MOST_PEERS]> =
            self.peers_of(tried.server).iter().map(|peer| peer.bad_share()).collect();
        shares.sort_by(f32::total_cmp);
        let standard = shares.get(shares.len() / HEALTHY_ONE_IN).copied().unwrap_or(1.0);
        let Some(server) = self.servers.get_mut(&tried.server) else { return };
        if !server.note_bad(now, tried.sent_at, standard) {
            return;
        }
        let since = server.suspect_since;
        let is_well = |peer: &&Server| peer.ejection.is_none() && peer.last_good >= since && !peer.is_mostly_bad();
        let well = self.servers.iter().filter(|(id, peer)| **id != tried.server && is_well(peer)).count();
        let (servers, ejected) = (self.servers.len(), self.ejected);
        let Some(server) = self.servers.get_mut(&tried.server) else { return };
        // If few servers are well, it is the service that is sick. But one that serves nobody is no loss.
        let are_peers_well = well * HEALTHY_ONE_IN >= servers || (well > 0 && !server.is_useful());
        // A burst can make many servers late at once, so taking out most of them needs the strongest evidence.
        if are_peers_well && (2 * (ejected + 1) <= servers || server.is_surely_sick()) {
            server.eject(now, symptom);
            self.ejected += 1;
        }
    }

    /// Other servers that are in rotation.
    fn peers_of(&self, id: u64) -> SmallVec<[&Server; MOST_PEERS]> {
        let others = self.servers.iter().filter(|(other, peer)| **other != id && peer.ejection.is_none());
        others.map(|(_, peer)| peer).take(MOST_PEERS).collect()
    }
}

#[cfg(test)]
mod tests;
