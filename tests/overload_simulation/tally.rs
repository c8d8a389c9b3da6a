//! What became of the requests of a run.

use tidegate::policy::Micros;

#[derive(Clone, Copy, Default)]
pub struct Tally {
    pub offered: f64,
    /// Answered within the deadline.
    pub good: f64,
    /// Never sent to the upstream.
    pub shed: f64,
}

pub struct Tallies {
    /// By phase of arrival, then by group.
    pub counts: Vec<Vec<Tally>>,
    /// By phase of arrival, the time from each stream's arrival to its first token.
    pub first_tokens: Vec<Vec<Micros>>,
}

impl Tallies {
    pub fn of(&self, phase: usize, group: usize) -> Tally {
        self.counts[phase][group]
    }

    pub fn phase(&self, phase: usize) -> Tally {
        sum(self.counts[phase].iter())
    }

    pub fn group(&self, group: usize) -> Tally {
        sum(self.counts.iter().map(|groups| &groups[group]))
    }
}

fn sum<'a>(tallies: impl Iterator<Item = &'a Tally>) -> Tally {
    tallies.fold(Tally::default(), |a, b| Tally {
        offered: a.offered + b.offered,
        good: a.good + b.good,
        shed: a.shed + b.shed,
    })
}
