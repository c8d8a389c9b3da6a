//! Keeps each request in the class that fits it, and slow classes from starving quick ones.
//!
//! In a queue, requests finish roughly in the order in which they came. So a request that is far older than the ones that
//! are being answered is not queueing: it is slow by itself. That shows long before it ends.

use super::{Gate, Outcome, Pass};
use crate::policy::concurrency::baseline::NEGLIGIBLE;
use crate::policy::concurrency::class::Answered;
use crate::policy::concurrency::classifier::{CLASSES, Flow, LAST_CLASS, Prediction};
use crate::policy::concurrency::patience::bearable_wait;
use crate::policy::concurrency::places::Place;
use crate::policy::concurrency::queue::Priority;
use crate::policy::concurrency::throttle::{Harm, Load};
use crate::policy::{Micros, SECOND};

/// A request that is this many times older than its class's latency belongs in the next class.
const SLOWER: f64 = 4.5;
/// One that is this many times older is moved there even if other requests like it are quick.
const FAR_SLOWER: f64 = 100.0;
/// One that takes at most this many times a quicker class's latency belongs in that class.
const ALIKE: f64 = 2.5;
/// If a new gate has had no answer after this long, its requests are taken for long polls.
const FIRST_ANSWER: Micros = SECOND;
/// How far a class that has fallen silent may exceed its limit, to find out whether other endpoints still work.
const TEST_PLACES: u32 = 8;
const LONGEST_TEST_PAUSE: Micros = SECOND;
/// A client that leaves later than this has ended a long poll or a stream, and has not given up on an answer.
const LONGEST_GIVING_UP: Micros = 5 * SECOND;
/// How many places are looked at, where looking at all of them would cost too much.
const SAMPLE: usize = 64;

impl<W> Gate<W> {
    /// The response has begun, and the upstream goes on working.
    pub fn start_stream(&mut self, pass: Pass) {
        let is_adaptive = self.is_adaptive();
        let place = self.places.get(pass.0);
        place.is_streaming = true;
        if is_adaptive && place.is_unknown && place.class.is_some() {
            self.places.move_to(pass.0, LAST_CLASS);
        }
    }

    /// The client has left, and the upstream goes on working.
    pub fn leave(&mut self, now: Micros, pass: Pass) {
        let place = self.places.get(pass.0);
        place.client_left = true;
        let (Some(index), waited) = (place.class, now.saturating_sub(place.admitted_at)) else { return };
        if place.is_streaming && place.is_unknown {
            return;
        }
        // Leaving means nothing if other clients wait longer, or if answers usually take this long.
        let oldest_waiting = self.places.oldest_first(index).take(SAMPLE).find(|(_, other)| !other.client_left);
        let others_wait_longer =
            oldest_waiting.is_some_and(|(_, other)| now.saturating_sub(other.admitted_at) > waited + waited / 2);
        if others_wait_longer || waited > LONGEST_GIVING_UP || (waited as f64) < ALIKE * self.classes[0].gauge.usual() {
            return;
        }
        let is_delayed = self.delay(now, index).is_some();
        let class = &mut self.classes[index];
        class.given_up += 1;
        if is_delayed {
            class.distressed_until = now.saturating_add(waited);
        }
        if index > 0 && class.is_futile() && !class.gauge.has_answers() {
            class.throttle.hold(self.places.in_class(index));
        }
    }

    pub(super) fn predict(&self, flow: &Flow) -> Prediction {
        let prediction = self.classifier.predict(flow);
        // With no answer to compare with, an unknown endpoint gets the cautious first limit.
        let is_new = !self.classes[0].gauge.has_answers() && self.places.in_class(LAST_CLASS) == 0;
        if !self.is_adaptive() || is_new { Prediction { class: 0, ..prediction } } else { prediction }
    }

    /// Learns from a request that has ended. Gives the class whose measurements it belongs to, if any.
    pub(super) fn classify(&mut self, now: Micros, slot: usize, counted_in: usize, outcome: Outcome) -> Option<usize> {
        let place = self.places.get(slot);
        let (flow, latency) = (place.flow, now.saturating_sub(place.admitted_at));
        let (is_unknown, is_straggler, has_moved) = (place.is_unknown, place.is_straggler, place.has_moved);
        if outcome != Outcome::Answered {
            return Some(counted_in).filter(|_| !has_moved);
        }
        let fits = |index: &usize| {
            let gauge = &self.classes[*index].gauge;
            let longest = gauge.usual() * if is_unknown && *index == 0 { SLOWER } else { ALIKE };
            latency as f64 <= longest || (is_unknown && !gauge.has_answers())
        };
        let index = (0..counted_in).find(fits).unwrap_or(counted_in);
        // One long request among quick ones must not set the pace of the class that it was moved to.
        if has_moved && !is_unknown && self.classifier.predict(&flow).class != counted_in {
            return None;
        }
        let cost = self.classifier.note_answer(now, &flow, index, latency, is_straggler);
        // One answer may have been lucky, so the pace is that of requests like it.
        let answered = Answered { flow, admitted_at: now - latency, pace: (latency.max(cost) as f64).max(NEGLIGIBLE) };
        // When the quickest endpoint stalls, it is slower ones that overtake it.
        for class in &mut self.classes[..=counted_in] {
            if class.newest_answered.is_none_or(|newest| newest.admitted_at <= answered.admitted_at) {
                class.newest_answered = Some(answered);
            }
        }
        if index != counted_in && !self.classes[index].gauge.has_answers() {
            if index > 0 {
                let throttle = self.classes[counted_in].throttle;
                self.classes[index].throttle.take_over_from(throttle, self.places.in_class(index));
            }
            // The class's first limit has to hold the requests that will now come to it.
            self.classes[index].controller.raise_to(2 * self.places.in_class(counted_in));
        }
        Some(index).filter(|_| index == counted_in || is_unknown)
    }

    /// Finds the requests that newer ones have left far behind.
    fn find_stragglers(&mut self, now: Micros, index: usize) {
        let Some(Answered { flow: overtaker, admitted_at: newest_answered, pace }) =
            self.classes[index].newest_answered
        else {
            return;
        };
        // When slow requests take every worker the answers stop, so being overtaken a little has to be enough.
        let admitted_before = now.saturating_sub((SLOWER * pace) as Micros).min(newest_answered);
        let is_calm = !self.classes[index].gauge.is_unusually_slow();
        let mut has_a_flow_moved = false;
        while let Some(slot) = self.oldest_before(index, admitted_before) {
            self.places.mark_straggler(slot, index);
            let place = self.places.get(slot);
            has_a_flow_moved |= self.classifier.note_straggler(now, &place.flow, index, &overtaker, is_calm);
            self.follow_flow(slot, index);
        }
        if has_a_flow_moved {
            if !self.classes[index].controller.is_open() {
                self.classes[index].gauge.lower_usual(pace);
            }
            let places = self.places.stragglers_oldest_first(index).chain(self.places.oldest_first(index));
            for slot in places.map(|(slot, _)| slot).collect::<Vec<_>>() {
                self.follow_flow(slot, index);
            }
        }
        loop {
            let oldest = self.places.stragglers_oldest_first(index).next();
            let is_far_slower =
                |place: &Place| newest_answered.saturating_sub(place.admitted_at) as f64 > FAR_SLOWER * pace;
            let Some((slot, _)) = oldest.filter(|(_, place)| is_far_slower(place)) else { return };
            self.places.move_to(slot, index + 1);
        }
    }

    /// Moves a request if others like it are now known to be slow.
    fn follow_flow(&mut self, slot: usize, index: usize) {
        let prediction = self.classifier.predict(&self.places.get(slot).flow);
        if prediction.class > index {
            self.places.get(slot).is_unknown = prediction.cost.is_none();
            self.places.move_to(slot, prediction.class);
        }
    }

    fn oldest_before(&self, index: usize, time: Micros) -> Option<usize> {
        let (slot, place) = self.places.oldest_first(index).next()?;
        (place.admitted_at < time).then_some(slot)
    }

    /// A class can fill up with stuck requests before any other has overtaken them. Then a few more are let in, to find out
    /// whether the upstream still answers: at once from other endpoints and callers, and otherwise ever more seldom.
    pub(super) fn may_test_a_silent_class(&self, now: Micros, index: usize, flow: &Flow) -> bool {
        let (class, places, limit) = (&self.classes[index], self.places.in_class(index), self.limit_of(index));
        let Some((_, oldest)) = self.places.oldest_first(index).next() else { return false };
        let silence = now.saturating_sub(class.gauge.last_answer().max(oldest.admitted_at));
        let is_full = places >= limit && self.places.len() < self.settings.limit.most();
        if !self.is_adaptive() || !is_full || (silence as f64) < ALIKE * class.gauge.usual() {
            return false;
        }
        let held = || self.places.oldest_first(index).take(SAMPLE).map(|(_, place)| &place.flow);
        let is_other_endpoint = || held().all(|held| held.endpoint != flow.endpoint);
        let is_other_caller = || self.places.callers(index) == 1 && held().all(|held| held.caller != flow.caller);
        let pause = ((ALIKE * class.gauge.current()) as Micros).max((silence / 8).min(LONGEST_TEST_PAUSE));
        let is_due = class.gauge.has_answers() && now >= class.last_admission + pause;
        is_due || (places - limit < TEST_PLACES && (is_other_endpoint() || is_other_caller()))
    }

    /// A request is never held back for the sake of less important ones, unless its answer would come too late anyway.
    pub(super) fn is_throttled(&self, now: Micros, index: usize, priority: Priority) -> bool {
        let class = &self.classes[index];
        let protects_its_equals = || {
            self.classes[..index].iter().enumerate().any(|(quicker_index, quicker)| {
                // Clients that are stuck behind the slow class send nothing new meanwhile.
                let until =
                    self.places.oldest_first(quicker_index).next().map_or(now, |(_, oldest)| oldest.admitted_at);
                let memory = SECOND.max((SLOWER * quicker.gauge.usual()) as Micros);
                quicker.last_arrivals[..=priority as usize].iter().any(|last| *last > 0 && until < last + memory)
            })
        };
        class.throttle.cap().is_some_and(|cap| self.places.in_class(index) >= cap)
            && (class.is_futile() || protects_its_equals())
    }

    /// Brings the classes and their throttles up to date.
    pub(super) fn review(&mut self, now: Micros) {
        if !self.is_adaptive() {
            return;
        }
        self.slots.review(now);
        if !self.classes[0].gauge.has_answers() {
            while let Some(slot) = self.oldest_before(0, now.saturating_sub(FIRST_ANSWER))
                && self.classes[0].given_up == 0
            {
                self.places.move_to(slot, LAST_CLASS);
            }
        }
        let quick_latency = self.classes[0].gauge.usual();
        for index in 1..CLASSES {
            if self.places.in_class(index - 1) > 0 {
                self.find_stragglers(now, index - 1);
            }
            let places = self.places.in_class(index);
            if places == 0 && self.classes[index].throttle.cap().is_none() {
                continue;
            }
            let harms = (0..index).filter_map(|quicker| self.harm(now, quicker, index));
            let harm = harms.min_by(|a, b| b.is_severe.cmp(&a.is_severe).then(a.share.total_cmp(&b.share)));
            let is_capped = self.classes[index].throttle.cap().is_some();
            let quicker_work = (0..index).filter(|_| is_capped).map(|quicker| self.work_in(now, quicker)).sum();
            let class = &mut self.classes[index];
            let latency = class.gauge.has_answers().then(|| class.gauge.usual());
            class.throttle.review(
                now,
                Load {
                    places,
                    quicker_work,
                    latency,
                    is_futile: class.is_futile(),
                    is_hopeless: class.is_hopeless(now),
                },
                harm,
                quick_latency,
            );
            if harm.is_some() {
                class.controller.reopen(places);
            }
        }
    }

    /// The least latency in a class, if its requests are being held up inside the upstream.
    fn delay(&self, now: Micros, index: usize) -> Option<f64> {
        let (gauge, (_, oldest)) = (&self.classes[index].gauge, self.places.oldest_first(index).next()?);
        let places = self.places.in_class(index) - self.places.stragglers(index);
        Some(gauge.least_latency(now, places, oldest.admitted_at)).filter(|latency| gauge.is_delayed(*latency))
    }

    /// Whether slower requests may be why an answer of this class took `latency`. If not, the service has slowed down.
    pub(super) fn may_be_crowded_out(&self, now: Micros, index: usize, latency: Micros) -> bool {
        let class = &self.classes[index];
        let is_held_up = latency > bearable_wait(class.gauge.usual());
        // Idle streams never finish, so without distress only requests that are known to be work count.
        let is_suspect =
            |slower: &usize| class.is_distressed(now) || (is_held_up && self.classes[*slower].gauge.has_answers());
        let slower_places: u32 =
            (index + 1..CLASSES).filter(is_suspect).map(|slower| self.places.in_class(slower)).sum();
        slower_places > self.places.in_class(index)
    }

    /// By Little's law, how many of a class's places are being worked on rather than queueing.
    fn work_in(&self, now: Micros, index: usize) -> f64 {
        let gauge = &self.classes[index].gauge;
        let latency = gauge.current().max(self.delay(now, index).unwrap_or(0.0));
        f64::from(self.places.in_class(index)) * (gauge.usual() / latency).min(1.0)
    }

    fn harm(&self, now: Micros, quicker: usize, slower: usize) -> Option<Harm> {
        let (class, places, delay) = (&self.classes[quicker], self.places.in_class(quicker), self.delay(now, quicker));
        let is_severe = class.is_distressed(now) || delay > Some(bearable_wait(class.gauge.usual()) as f64);
        // Requests that wait for the slower class's workers would not be overtaken by it.
        let oldest = self.places.oldest_first(quicker).next().map_or(0, |(_, oldest)| oldest.admitted_at);
        let slow = &self.classes[slower];
        let is_overtaken =
            slow.gauge.is_steady() && slow.newest_answered.is_some_and(|newest| newest.admitted_at > oldest);
        if places == 0 || is_overtaken || (class.is_futile() && quicker > 0) || !(is_severe || delay.is_some()) {
            return None;
        }
        let callers = |index: usize| self.places.callers(index).max(self.classes[index].queue.callers()).max(1) as f64;
        let weight = (callers(slower) / callers(quicker)).min(1.0);
        Some(Harm {
            is_severe,
            share: weight * self.work_in(now, quicker),
            share_if_usual: weight * f64::from(places) / 2.0,
        })
    }
}
