//! What became of the requests of a run.

#[derive(Clone, Copy, Default)]
pub struct Tally {
    pub offered: f64,
    /// Answered within the deadline.
    pub good: f64,
    /// Never sent to the upstream.
    pub shed: f64,
}

/// Tallies by phase of arrival, then by group.
pub struct Tallies(pub Vec<Vec<Tally>>);

impl Tallies {
    pub fn of(&self, phase: usize, group: usize) -> Tally {
        self.0[phase][group]
    }

    pub fn phase(&self, phase: usize) -> Tally {
        sum(self.0[phase].iter())
    }

    pub fn group(&self, group: usize) -> Tally {
        sum(self.0.iter().map(|groups| &groups[group]))
    }
}

fn sum<'a>(tallies: impl Iterator<Item = &'a Tally>) -> Tally {
    tallies.fold(Tally::default(), |a, b| Tally {
        offered: a.offered + b.offered,
        good: a.good + b.good,
        shed: a.shed + b.shed,
    })
}
