//! Suggests for each breaker the thresholds that `auto` would have learned from the logged answers.

use std::sync::Arc;

use crate::config::Config;
use crate::policy::Micros;
use crate::policy::auto_thresholds::AutoThresholds;
use crate::tools::analysis::input::Record;
use crate::tools::analysis::rules::Rules;
use crate::upstream::breaker::{self, Breaker};

pub struct Thresholds {
    pub breaker: String,
    pub error_rate: f64,
    /// `None` if the logs have no response times.
    pub response_time: Option<Micros>,
}

impl Thresholds {
    pub fn apply(&self, config: &mut Config) {
        if let Some(breaker) = config.circuit_breakers.get_mut(&self.breaker).map(Arc::make_mut) {
            breaker.settings.error_rate_threshold = Some(self.error_rate);
            breaker.learns_error_rate = false;
            breaker.learns_response_time &= self.response_time.is_none();
            breaker.response_time_threshold = self.response_time.or(breaker.response_time_threshold);
        }
    }
}

pub struct Answers {
    learners: Vec<Learner>,
    of_route: Vec<Option<usize>>,
}

struct Learner {
    breaker: Breaker,
    normal: AutoThresholds,
    has_latencies: bool,
}

impl Answers {
    pub fn new(rules: &Rules) -> Self {
        let configs = &rules.config.circuit_breakers;
        let learner = |(name, config): (&String, &Arc<_>)| Learner {
            breaker: Breaker::new(name, config, None),
            normal: AutoThresholds::default(),
            has_latencies: false,
        };
        let of_route = rules.routes.iter().map(|plan| {
            let wanted = plan.main.upstream()?.breaker_name;
            configs.keys().position(|name| name == wanted)
        });
        Self { learners: configs.iter().map(learner).collect(), of_route: of_route.collect() }
    }

    pub fn add(&mut self, route: usize, record: &Record) {
        // The time of a delayed request is mostly its wait.
        let Some(learner) =
            self.of_route[route].filter(|_| !record.was_delayed()).map(|index| &mut self.learners[index])
        else {
            return;
        };
        let has_failed = match record.reply.answer() {
            Ok(response) => breaker::is_failure(Some(&learner.breaker), &response),
            Err(refusal) if refusal.cause.blames_upstream() => true,
            Err(_) => return,
        };
        learner.has_latencies |= record.latency.is_some();
        learner.normal.record(record.time, record.latency.unwrap_or(0), has_failed);
    }

    pub fn thresholds(self, notes: &mut Vec<String>) -> Vec<Thresholds> {
        let (learned, others): (Vec<_>, Vec<_>) = self.learners.into_iter().partition(|it| it.normal.is_learned());
        notes.extend(others.iter().map(|Learner { breaker, .. }| {
            format!(
                "No thresholds are suggested for breaker `{}`: the logs hold too few of its normal answers.",
                breaker.name
            )
        }));
        let rounded = |Learner { breaker, normal, has_latencies }| Thresholds {
            breaker: breaker.name.to_string(),
            error_rate: (normal.thresholds().error_rate * 100.0).round() / 100.0,
            response_time: has_latencies.then(|| to_two_digits(normal.thresholds().response_time)),
        };
        learned.into_iter().map(rounded).collect()
    }
}

fn to_two_digits(length: Micros) -> Micros {
    length.next_multiple_of(10u64.pow(length.ilog10() - 1))
}
