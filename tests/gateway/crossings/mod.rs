//! Every way to an answer, crossed with every guard and every secret.
//!
//! A row is a `match` on [`Way`] with no wildcard, so a new way does not compile until each row has a cell for it.
//! `coverage` fails until a new config key or refusal cause names its way or its row.
#![deny(clippy::wildcard_enum_match_arm, clippy::match_wildcard_for_single_variants)]

mod coverage;
mod fixture;
mod guards;
mod secrets;
mod servers;

use std::panic::{AssertUnwindSafe, catch_unwind};

use parking_lot::Mutex;

use crate::support::*;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Way {
    Main,
    /// The second side of a split. A canary's side is built in the same way.
    Side,
    Retry,
    Hedge,
    WebSocket,
    /// A route with `respond`.
    Fixed,
    Part,
    FallbackUpstream,
    /// A fallback step with `respond`.
    FallbackFixed,
    Stale,
    /// A fresh copy.
    Cached,
    Queued,
    LimitService,
}

const WAYS: [Way; 13] = [
    Way::Main,
    Way::Side,
    Way::Retry,
    Way::Hedge,
    Way::WebSocket,
    Way::Fixed,
    Way::Part,
    Way::FallbackUpstream,
    Way::FallbackFixed,
    Way::Stale,
    Way::Cached,
    Way::Queued,
    Way::LimitService,
];

/// What became of a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Outcome {
    /// Its answer came by the way under test.
    Served,
    Refused(u16),
    /// The way was not taken: the client got the main target's own answer, good or bad.
    Skipped,
    /// It is on the queue, and is not being delivered.
    Held,
}

/// Checks the cells a few at a time, and names all that fail.
fn check_all<T: Send>(cells: Vec<(String, T)>, check: impl Fn(T) + Sync) {
    let (cells, failed) = (Mutex::new(cells), Mutex::new(Vec::new()));
    let take = || cells.lock().pop();
    together(4, |_| {
        while let Some((name, cell)) = take() {
            if let Err(panic) = catch_unwind(AssertUnwindSafe(|| check(cell))) {
                failed.lock().push(format!("{name}: {}", panic.downcast_ref::<String>().map_or("", String::as_str)));
            }
        }
    });
    let failed = failed.into_inner();
    assert!(failed.is_empty(), "{} cells failed:\n{}", failed.len(), failed.join("\n"));
}
