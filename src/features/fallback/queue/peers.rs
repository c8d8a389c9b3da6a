//! The marks of the writes that wait on the fleet's other gateways.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use arc_swap::ArcSwapOption;
use bytes::Buf;
use tokio::sync::watch;

use super::marks::Marks;
use crate::base::clock;
use crate::policy::{MINUTE, Micros, SECOND};

pub const MAX_SHARED_MARKS: usize = 4096;
/// After a gateway has been silent for this long, its writes no longer block others.
pub const SUMMARY_LIFE: Micros = 5 * MINUTE;
/// One round may be under way, the next publishes the change, and the other gateways read it within two more.
const ROUNDS_TO_SPREAD: u64 = 4;

/// For each mark, the wall clock time at which the oldest write with that mark was accepted.
#[derive(Default, PartialEq)]
pub struct Summary(pub BTreeMap<u64, Micros>);

#[derive(Default)]
pub struct Peers {
    /// The latest summary from the other gateways, and when it was received.
    heard: ArcSwapOption<(Summary, Micros)>,
    rounds: watch::Sender<u64>,
    are_listening: AtomicBool,
}

impl Summary {
    pub fn encode(&self) -> Vec<u8> {
        self.0.iter().flat_map(|(mark, accepted)| [mark.to_be_bytes(), accepted.to_be_bytes()]).flatten().collect()
    }

    pub fn add_encoded(&mut self, mut bytes: &[u8]) {
        while let (Ok(mark), Ok(accepted)) = (bytes.try_get_u64(), bytes.try_get_u64()) {
            let oldest = self.0.entry(mark).or_insert(accepted);
            *oldest = accepted.min(*oldest);
        }
    }
}

impl Peers {
    pub fn have_no_marks(&self) -> bool {
        self.heard.load().is_none()
    }

    /// Whether a write that arrived at that time must wait for one that another gateway accepted before.
    pub fn hold_up(&self, marks: &Marks, arrived: Micros) -> bool {
        let heard = self.heard.load();
        let Some((summary, _)) = heard.as_deref().filter(|(_, at)| clock::now() < at + SUMMARY_LIFE) else {
            return false;
        };
        marks.awaited.iter().any(|mark| summary.0.get(mark).is_some_and(|accepted| *accepted < arrived))
    }

    /// Records the result of one round of syncing with the store.
    pub fn hear(&self, summary: Summary, are_listening: bool) {
        self.heard.store((!summary.0.is_empty()).then(|| Arc::new((summary, clock::now()))));
        self.are_listening.store(are_listening, Relaxed);
        self.rounds.send_modify(|rounds| *rounds += 1);
    }

    /// Waits until the other gateways know of what was just queued. If the store is down, only the first call waits.
    pub async fn spread(&self) {
        if self.are_listening.load(Relaxed) {
            let mut rounds = self.rounds.subscribe();
            let enough = *rounds.borrow() + ROUNDS_TO_SPREAD;
            if clock::within(2 * SECOND, rounds.wait_for(|rounds| *rounds >= enough)).await.is_none() {
                self.are_listening.store(false, Relaxed);
            }
        }
    }
}
