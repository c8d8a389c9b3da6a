//! Chooses the server for one attempt: the balancer's favourite among those that are fit, and when none is fit,
//! its favourite all the same, since a guess is better than a certain failure. A drained server is never chosen.

use std::sync::atomic::Ordering::Relaxed;

use smallvec::SmallVec;

use super::server::InFlight;
use super::{Member, Members, Upstream};
use crate::config::upstreams::Balance;
use crate::policy::outlier::Candidate;
use crate::policy::{Micros, balance};
use crate::upstream::breaker::{Breaker, Pass};

/// The servers that one request has been to.
#[derive(Clone, Default)]
pub(super) struct Tried {
    pub(super) unreachable: SmallVec<[u64; 2]>,
    pub(super) used: SmallVec<[u64; 2]>,
}

impl Tried {
    pub(super) fn contains(&self, server: u64) -> bool {
        self.used.contains(&server) || self.unreachable.contains(&server)
    }
}

pub(super) struct Choice {
    pub server: InFlight,
    /// From a breaker with `scope: server`.
    pub pass: Option<Pass>,
    pub is_only_server: bool,
    pub detects_outliers: bool,
}

/// What a server must offer to be chosen; each is tried only if no server meets the one before.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Standard {
    Ideal,
    FitAndUntried,
    Fit,
    Untried,
    Reachable,
}

impl Upstream {
    pub(super) fn choose(
        &self,
        affinity: u64,
        breaker: Option<&Breaker>,
        tried: &Tried,
        candidate: &dyn Fn() -> Candidate,
        now: Micros,
    ) -> Option<Choice> {
        use Standard::*;
        let members = self.members.load();
        let is_only_server = members.list.len() == 1;
        for standard in [Ideal, FitAndUntried, Fit, Untried, Reachable] {
            let consider = |member: &Member| {
                let id = member.server.id;
                if member.server.is_drained() {
                    return None;
                }
                if tried.unreachable.contains(&id) || (tried.used.contains(&id) && !matches!(standard, Fit | Reachable))
                {
                    return None;
                }
                let pass = if standard <= Fit {
                    self.check_fitness(member, standard == Ideal, breaker, candidate, now)?
                } else {
                    None
                };
                Some(Choice {
                    server: InFlight::on(&member.server),
                    pass,
                    is_only_server,
                    detects_outliers: members.detects_outliers,
                })
            };
            let choice = if is_only_server {
                consider(&members.list[0])
            } else {
                self.first_in_order(&members, affinity, consider)
            };
            if choice.is_some() {
                return choice;
            }
        }
        None
    }

    pub(super) fn has_untried_server(&self, tried: &Tried) -> bool {
        self.members
            .load()
            .list
            .iter()
            .any(|member| !member.is_standby && member.server.takes_requests() && !tried.contains(member.server.id))
    }

    fn check_fitness(
        &self,
        member: &Member,
        must_be_ideal: bool,
        breaker: Option<&Breaker>,
        candidate: &dyn Fn() -> Candidate,
        now: Micros,
    ) -> Option<Option<Pass>> {
        let circuit = breaker.map(|breaker| member.server.circuit(breaker, &self.name));
        let is_warming = self.config.slow_start.is_some_and(|length| {
            let returned_at = member.server.returned_at().max(circuit.as_ref().map_or(0, |circuit| circuit.since()));
            fastrand::f64() >= balance::slow_start_share(now.saturating_sub(returned_at), length)
        });
        if (must_be_ideal && (member.is_standby || is_warming)) || !member.server.claim_turn(now) {
            return None;
        }
        if member.server.is_ejected() && !self.outliers.as_ref()?.admits(&member.server, candidate(), now) {
            return None;
        }
        circuit.map(|circuit| circuit.admit(now, "", "")).transpose().ok()
    }

    fn first_in_order(
        &self,
        members: &Members,
        affinity: u64,
        consider: impl Fn(&Member) -> Option<Choice>,
    ) -> Option<Choice> {
        let Members { list, schedule, .. } = members;
        let rank: &dyn Fn(&Member) -> f64 = match self.config.balance {
            Balance::RoundRobin => {
                // A skipped turn is used up, so that the next server in line does not get it on top of its own.
                let next_turn = |_| &list[schedule[self.turn.fetch_add(1, Relaxed) % schedule.len()] as usize];
                return (0..schedule.len()).map(next_turn).chain(list).find_map(consider);
            }
            // The random fraction breaks ties, in proportion to weight among idle servers.
            Balance::LeastLoaded => &|member| {
                let idle_rank = balance::distance(fastrand::u64(..), 0, member.weight) * 1e-6;
                f64::from(member.server.in_flight()) / f64::from(member.weight) + idle_rank
            },
            Balance::ConsistentHash(_) => {
                &|member| balance::distance(affinity, member.server.fingerprint, member.weight)
            }
        };
        let mut ranked: SmallVec<[(f64, &Member); 16]> = list.iter().map(|member| (rank(member), member)).collect();
        loop {
            let best = (0..ranked.len()).min_by(|a, b| ranked[*a].0.total_cmp(&ranked[*b].0))?;
            if let Some(choice) = consider(ranked.swap_remove(best).1) {
                return Some(choice);
            }
        }
    }
}
