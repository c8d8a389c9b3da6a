//! Predicts the latency class of a request, and its cost, from earlier requests to its endpoint and from its caller.

use crate::policy::Micros;
use crate::policy::endpoint::{Endpoint, Table, mix};

/// Class 0 holds the quickest requests. Each further class holds requests that are several times slower.
pub(super) const CLASSES: usize = 5;
/// It also holds the endpoints that have never finished a request, which may be long polls or idle streams.
pub(super) const LAST_CLASS: usize = CLASSES - 1;

/// A level speaks for itself after this many requests. Until then it follows the level above.
const ENOUGH: u8 = 3;
/// A level moves up after this many stragglers in a row, if it has also missed its usual turn among the answers
/// several times over.
const STREAK_TO_MOVE_UP: u8 = 3;
const MISSED_TURNS: f32 = 3.5;
const RARE_GAP: f32 = 4.0;
/// Otherwise it moves up when this share of its requests are stragglers.
const SHARE_TO_MOVE_UP: f32 = 0.7;
const SHARE_SMOOTHING: f32 = 1.0 / 24.0;
const STREAK_TO_MOVE_DOWN: u8 = 8;
const COST_SMOOTHING: f32 = 1.0 / 8.0;

/// An endpoint and a caller.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Flow {
    pub endpoint: Endpoint,
    pub caller: u64,
}

impl Flow {
    fn levels(&self) -> impl Iterator<Item = u64> {
        self.endpoint.levels().iter().copied().chain([mix(self.endpoint.id(), self.caller)])
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Prediction {
    pub class: usize,
    /// How long it will hold its place. `None` if no request to its endpoint has ever finished.
    pub cost: Option<Micros>,
    /// The broadest of its levels whose requests are all this slow. The one after its endpoint's is its caller's.
    pub level: usize,
}

#[derive(Debug, Default)]
struct Level {
    class: usize,
    requests: u8,
    observations: u8,
    slower_streak: u8,
    quicker_streak: u8,
    slower_share: f32,
    cost: Option<f32>,
    observed_at: Micros,
    /// Its last answer, and the usual distance between two of them, counted in answers of all levels.
    last_answer: u64,
    answer_gap: f32,
    moved_up_at: Micros,
}

#[derive(Debug, Default)]
pub(super) struct Classifier {
    levels: Table<Level>,
    answers: u64,
}

impl Classifier {
    pub fn note_request(&mut self, flow: &Flow) {
        for level in flow.endpoint.levels() {
            let level = self.levels.entry(*level);
            level.requests = level.requests.saturating_add(1);
        }
    }

    pub fn predict(&self, flow: &Flow) -> Prediction {
        const UNKNOWN: Prediction = Prediction { class: LAST_CLASS, cost: None, level: 0 };
        let (mut prediction, mut moved_up_at) = (UNKNOWN, 0);
        for (depth, key) in flow.levels().enumerate() {
            let Some(level) = self.levels.get(key) else { break };
            if level.cost.is_none() && (depth == 0 || level.requests > ENOUGH) {
                return Prediction { level: depth, ..UNKNOWN };
            }
            // When a whole prefix stalls, the paths below it need not each find that out.
            let is_current = level.observed_at >= moved_up_at;
            let is_established = level.observations >= ENOUGH || level.requests > ENOUGH;
            if depth == 0 || (is_established && is_current) {
                let broadest = if level.class == prediction.class { prediction.level } else { depth };
                let cost = level.cost.map(|cost| cost as Micros).or(prediction.cost);
                prediction = Prediction { class: level.class, cost, level: broadest };
                moved_up_at = moved_up_at.max(level.moved_up_at);
            }
        }
        prediction
    }

    /// Learns from a request of `class` that one of `overtaker` has left far behind. Gives whether a level moved up.
    ///
    /// While everything slows down, only the shortest jobs are answered and all others straggle. So the share of stragglers
    /// counts only if the class `is_calm`.
    pub fn note_straggler(&mut self, now: Micros, flow: &Flow, class: usize, overtaker: &Flow, is_calm: bool) -> bool {
        let answers = self.answers;
        let (mut has_moved_up, mut own_levels, mut other_levels) = (false, flow.levels(), overtaker.levels());
        self.observe(now, flow, class, |level| {
            // Nothing is slower than itself.
            let is_shared = own_levels.next() == other_levels.next();
            if level.class > class {
                return;
            }
            level.quicker_streak = 0;
            level.slower_streak = level.slower_streak.saturating_add(1);
            level.slower_share += (1.0 - level.slower_share) * SHARE_SMOOTHING;
            // A rare endpoint can take every worker before it has missed many turns, so for it one turn is enough.
            let is_rare = is_calm && level.answer_gap >= RARE_GAP;
            let turns = if is_rare { 1.0 } else { MISSED_TURNS };
            let is_silent = (answers - level.last_answer) as f32 > turns * level.answer_gap.max(1.0);
            let has_stalled = level.slower_streak >= STREAK_TO_MOVE_UP && is_silent;
            if !is_shared && (has_stalled || (is_calm && level.slower_share > SHARE_TO_MOVE_UP)) {
                level.move_to(level.class + 1);
                (level.moved_up_at, has_moved_up) = (now, true);
            }
        });
        has_moved_up
    }

    /// Learns from an answer that belonged in `class`. Gives how long requests like it take.
    pub fn note_answer(
        &mut self,
        now: Micros,
        flow: &Flow,
        class: usize,
        latency: Micros,
        was_straggler: bool,
    ) -> Micros {
        self.answers += u64::from(!was_straggler);
        let (mut typical, answers) = (latency, self.answers);
        self.observe(now, flow, class, |level| {
            let is_first = level.cost.is_none();
            let cost = level.cost.get_or_insert(latency as f32);
            *cost += (latency as f32 - *cost) * COST_SMOOTHING;
            if level.observations >= ENOUGH {
                typical = *cost as Micros;
            }
            if was_straggler {
                return;
            }
            if level.last_answer > 0 {
                level.answer_gap += ((answers - level.last_answer) as f32 - level.answer_gap) * COST_SMOOTHING;
            }
            (level.last_answer, level.slower_streak) = (answers, 0);
            level.slower_share -= level.slower_share * SHARE_SMOOTHING;
            level.quicker_streak = if class < level.class { level.quicker_streak + 1 } else { 0 };
            if is_first || level.quicker_streak >= STREAK_TO_MOVE_DOWN {
                level.move_to(class);
            }
        });
        typical
    }

    /// A level that is new starts in `class`, and one from before its prefix stalled starts in the prefix's class.
    fn observe(&mut self, now: Micros, flow: &Flow, class: usize, mut learn: impl FnMut(&mut Level)) {
        let (mut stalled_at, mut stalled_class) = (0, 0);
        for key in flow.levels() {
            let level = self.levels.entry(key);
            if level.observed_at < stalled_at && stalled_class > level.class {
                level.move_to(stalled_class);
            } else if level.observations == 0 {
                level.move_to(class);
            }
            learn(level);
            (level.observed_at, level.observations) = (now, level.observations.saturating_add(1));
            if level.moved_up_at > stalled_at {
                (stalled_at, stalled_class) = (level.moved_up_at, level.class);
            }
        }
    }
}

impl Level {
    fn move_to(&mut self, class: usize) {
        (self.class, self.slower_streak, self.quicker_streak, self.slower_share) = (class, 0, 0, 0.0);
    }
}
