//! What the scenarios are built from: the real binary, upstreams that do as they are told, and clients that send
//! exactly the bytes they are given. Every port is picked at run time.

mod certificates;
mod client;
mod clock;
mod demo;
mod gateway;
mod kubernetes;
mod linux;
mod model;
mod page;
mod programs;
mod proxies;
mod stores;
mod upstream;

use std::time::{Duration, Instant};

pub use certificates::*;
pub use client::*;
pub use clock::*;
pub use demo::*;
pub use gateway::*;
pub use kubernetes::*;
pub use model::*;
pub use page::*;
pub use programs::*;
pub use proxies::*;
pub use stores::*;
pub use upstream::*;

/// Only a broken test waits this long.
pub const PATIENCE: Duration = Duration::from_secs(30);

#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < PATIENCE, "never happened: {what}");
        pause(10);
    }
}

pub fn pause(milliseconds: u64) {
    std::thread::sleep(Duration::from_millis(milliseconds));
}

/// Runs `work` on `count` threads at once.
pub fn together<T: Send>(count: usize, work: impl Fn(usize) -> T + Sync) -> Vec<T> {
    let (start, work) = (std::sync::Barrier::new(count), &work);
    std::thread::scope(|scope| {
        let start = &start;
        let run = |index| {
            scope.spawn(move || {
                start.wait();
                work(index)
            })
        };
        (0..count).map(run).collect::<Vec<_>>().into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}

pub fn count<T: PartialEq>(items: &[T], wanted: T) -> usize {
    items.iter().filter(|item| **item == wanted).count()
}
