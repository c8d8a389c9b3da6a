//! Drives the real concurrency gate and rate tuner through simulated overload, in simulated time.
//!
//! Scores print as mean / worst seed; `OVERLOAD_SEEDS` sets the number of seeds:
//! `OVERLOAD_SEEDS=50 cargo test --release --test overload_simulation -- --nocapture --test-threads 1`

#![allow(clippy::unwrap_used)]

mod closed_loop;
mod gateway;
mod healthy;
mod model_server;
mod open_loop;
mod overloaded;
mod partial;
mod random;
mod rate_limit;
mod scenario;
mod score;
mod sharing;
mod tally;
mod tuned_rate;
mod upstream;
