//! Turns single answers, which are noisy, into rounds that are steady enough to act on.
//!
//! Noisier latency makes longer rounds, but never so long that a change of capacity goes unseen.

use crate::policy::Micros;

const FEWEST_ANSWERS: f64 = 10.0;
/// The error in a round's latency that is good enough.
const WANTED_ERROR: f64 = 0.15;
/// How many answers the noise estimate remembers.
const NOISE_MEMORY: f64 = 64.0;
const LATE_SHARE: f64 = 0.4;
/// How much of `longest_stay` is left after each further answer that finds its client.
const STAY_DECAY: f64 = 0.995;

#[derive(Clone, Copy, Debug)]
pub(super) struct Sample {
    pub latency: Micros,
    /// Unanswered requests when this one was admitted, itself included.
    pub load: u32,
    pub client_left: bool,
    pub timed_out: bool,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Round {
    /// The geometric mean, which a few slow routes or a long tail barely move.
    pub latency: f64,
    pub mean_latency: f64,
    pub load: f64,
    pub peak_load: f64,
    /// The standard deviation of one answer's log latency.
    pub noise: f64,
    /// The standard error of the log of `latency`.
    pub error: f64,
    /// Many answers took longer than clients wait.
    pub late: bool,
    /// Many answers found their clients gone, though other clients may wait longer.
    pub abandoned: bool,
    pub mostly_timeouts: bool,
}

impl Round {
    /// Answers per microsecond, by Little's law.
    pub fn throughput(&self) -> f64 {
        self.load / self.latency
    }
}

/// When a round ends.
#[derive(Clone, Copy, Debug)]
pub(super) enum Length {
    Answers(u32),
    /// Once it is precise, or the requests in flight have been replaced `turnovers` times. It also spans one latency,
    /// taken as at most `expected`, so that it cannot consist of one batch.
    Precise {
        turnovers: f64,
        expected: f64,
    },
}

#[derive(Debug, Default)]
struct Sums {
    started: Micros,
    count: f64,
    latency: f64,
    log_latency: f64,
    load: f64,
    peak_load: u32,
    late: f64,
    abandoned: f64,
    timeouts: f64,
}

#[derive(Debug, Default)]
pub(super) struct Meter {
    sums: Sums,
    previous_log_latency: Option<f64>,
    variance: f64,
    differences: f64,
    /// The longest latency that a client has lately sat through.
    longest_stay: f64,
}

impl Meter {
    pub fn record(&mut self, now: Micros, sample: Sample, length: Length) -> Option<Round> {
        let latency = sample.latency.max(1) as f64;
        let log_latency = latency.ln();
        self.track_noise(log_latency);
        let late = self.is_late(latency, sample);

        let sums = &mut self.sums;
        if sums.count == 0.0 {
            sums.started = now;
        }
        sums.count += 1.0;
        sums.latency += latency;
        sums.log_latency += log_latency;
        sums.load += f64::from(sample.load);
        sums.peak_load = sums.peak_load.max(sample.load);
        sums.late += f64::from(late);
        sums.abandoned += f64::from(sample.client_left);
        sums.timeouts += f64::from(sample.timed_out);
        self.is_complete(now, length).then(|| self.finish())
    }

    /// Compares neighbours instead of using a mean, so that a shift in latency is not mistaken for noise.
    fn track_noise(&mut self, log_latency: f64) {
        if let Some(previous) = self.previous_log_latency.replace(log_latency) {
            self.differences = (self.differences + 1.0).min(NOISE_MEMORY);
            let difference = log_latency - previous;
            self.variance += (difference * difference / 2.0 - self.variance) / self.differences;
        }
    }

    /// Leaving counts only at a latency that others do not sit through, so hanging up early cannot lower the limit.
    fn is_late(&mut self, latency: f64, sample: Sample) -> bool {
        if sample.client_left || sample.timed_out {
            return latency > self.longest_stay;
        }
        self.longest_stay = latency.max(self.longest_stay * STAY_DECAY);
        false
    }

    fn is_complete(&self, now: Micros, length: Length) -> bool {
        let Sums { started, count, latency, load, .. } = self.sums;
        match length {
            Length::Answers(answers) => count >= f64::from(answers),
            Length::Precise { turnovers, expected } => {
                count >= FEWEST_ANSWERS
                    && now.saturating_sub(started) as f64 >= expected.min(latency / count)
                    && count >= (self.variance / (WANTED_ERROR * WANTED_ERROR)).min(turnovers * load / count)
            }
        }
    }

    fn finish(&mut self) -> Round {
        let sums = std::mem::take(&mut self.sums);
        Round {
            latency: (sums.log_latency / sums.count).exp(),
            mean_latency: sums.latency / sums.count,
            load: sums.load / sums.count,
            peak_load: f64::from(sums.peak_load),
            noise: self.variance.sqrt(),
            error: (self.variance / sums.count).sqrt(),
            late: sums.late > LATE_SHARE * sums.count,
            abandoned: sums.abandoned > LATE_SHARE * sums.count,
            mostly_timeouts: 2.0 * sums.timeouts > sums.count,
        }
    }
}
