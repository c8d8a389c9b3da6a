//! Counts over time, in a bounded number of steps that grow longer as the log goes on.

use crate::policy::{DAY, HOUR, MINUTE, Micros, SECOND};

/// Each is a multiple of the one before, so that steps merge exactly. Past the last they double.
const STEPS: [Micros; 10] =
    [SECOND, 5 * SECOND, 10 * SECOND, 30 * SECOND, MINUTE, 5 * MINUTE, 30 * MINUTE, HOUR, 6 * HOUR, DAY];

pub struct Timeline<const N: usize> {
    pub start: Micros,
    pub step: Micros,
    pub counts: Vec<[u64; N]>,
    max_steps: usize,
}

impl<const N: usize> Timeline<N> {
    pub fn new(max_steps: usize) -> Self {
        Self::with_step(SECOND, max_steps)
    }

    pub fn with_step(step: Micros, max_steps: usize) -> Self {
        Self { start: 0, step, counts: Vec::new(), max_steps }
    }

    /// The counts of the step that holds `time`, which never goes backwards.
    pub fn at(&mut self, time: Micros) -> &mut [u64; N] {
        if time >= self.start + self.counts.len() as u64 * self.step {
            self.extend_to(time);
        }
        let last = self.counts.len() - 1;
        &mut self.counts[last]
    }

    fn extend_to(&mut self, time: Micros) {
        if self.counts.is_empty() {
            self.start = time - time % self.step;
        }
        while (time - self.start) / self.step >= self.max_steps as u64 {
            self.coarsen();
        }
        self.counts.resize(((time - self.start) / self.step) as usize + 1, [0; N]);
    }

    pub fn coarsen(&mut self) {
        let longer = STEPS.into_iter().find(|step| *step > self.step && step % self.step == 0);
        let step = longer.unwrap_or(2 * self.step);
        let start = self.start - self.start % step;
        let mut merged = Vec::new();
        for (time, counts) in self.times().zip(&self.counts) {
            let index = ((time - start) / step) as usize;
            merged.resize(index + 1, [0; N]);
            merged[index].iter_mut().zip(counts).for_each(|(sum, count)| *sum += count);
        }
        (self.start, self.step, self.counts) = (start, step, merged);
    }

    pub fn times(&self) -> impl Iterator<Item = Micros> + use<N> {
        let (start, step) = (self.start, self.step);
        (0..self.counts.len() as u64).map(move |index| start + index * step)
    }
}
