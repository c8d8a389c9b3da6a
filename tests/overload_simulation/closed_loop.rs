//! A benchmark's traffic: a quick upstream, and a fixed set of clients that send again as soon as they are answered.
//!
//! One thread handles every event in turn, so most of the latency that the gate sees is the gateway's own backlog, and
//! grows with the load exactly as a queue in the upstream would.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use fastrand::Rng;
use tidegate::policy::concurrency::{Admission, Arrival, Gate, Outcome, Pass, Settings, Ticket, Turn};
use tidegate::policy::{MILLISECOND, Micros, SECOND};

use crate::scenario::normal;

const LENGTH: Micros = SECOND;
const RECOVERY_TIME: Micros = 500 * MILLISECOND;

#[derive(Clone, Copy)]
pub struct Benchmark {
    pub clients: usize,
    pub median_latency: Micros,
    pub cost_per_event: Micros,
    /// The process freezes for this long as the first answers come. Shedding is counted from half a second after.
    pub freeze: Option<Micros>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Event {
    Send,
    Answer,
}

/// The share of requests that are shed.
pub fn run(benchmark: Benchmark, seed: u64) -> f64 {
    let mut random = Rng::with_seed(seed);
    let mut gate = Gate::new(Settings::default());
    let mut events: BinaryHeap<_> = (0..benchmark.clients).map(|client| Reverse((0, Event::Send, client))).collect();
    let mut passes: Vec<Option<Pass>> = vec![None; benchmark.clients];
    let mut timers: BinaryHeap<Reverse<(Micros, usize)>> = BinaryHeap::new();
    let mut tickets: Vec<Ticket> = Vec::new();
    let (mut now, mut sent, mut shed) = (0, 0.0, 0.0);
    let mut freeze = benchmark.freeze;
    let counted_from = freeze.map_or(0, |freeze| freeze + RECOVERY_TIME);

    while now < counted_from + LENGTH {
        let Reverse((ready, event, client)) = events.pop().unwrap();
        // About every 20,000 events, the thread loses its core for up to 30 ms.
        let pause = if random.u32(..20_000) == 0 { random.u64(..30 * MILLISECOND) } else { 0 };
        now = now.max(ready) + benchmark.cost_per_event + pause;
        if sent > 1.1 * benchmark.clients as f64 {
            now += freeze.take().unwrap_or(0);
        }
        let (mut admitted, mut refused) = (Vec::new(), Vec::new());
        match event {
            Event::Send => {
                sent += 1.0;
                match gate.arrive(now, Arrival::default(), || client) {
                    Admission::Admitted(pass) => admitted.push((client, pass)),
                    Admission::Queued { ticket, deadline, displaced } => {
                        timers.push(Reverse((deadline, tickets.len())));
                        tickets.push(ticket);
                        refused.extend(displaced);
                    }
                    Admission::Refused => refused.push(client),
                }
            }
            Event::Answer => {
                let pass = passes[client].take().unwrap();
                gate.answer(now, pass, Outcome::Answered);
                gate.release(pass);
                events.push(Reverse((now, Event::Send, client)));
            }
        }
        while let Some(&Reverse((deadline, ticket))) = timers.peek()
            && deadline <= now
        {
            timers.pop();
            refused.extend(gate.cancel(now, tickets[ticket]));
        }
        while let Some(turn) = gate.next_turn(now) {
            match turn {
                Turn::Admitted(client, pass) => admitted.push((client, pass)),
                Turn::Expired(client) => refused.push(client),
            }
        }
        for (client, pass) in admitted {
            passes[client] = Some(pass);
            let latency = benchmark.median_latency as f64 * normal(&mut random).exp();
            events.push(Reverse((now + latency as Micros, Event::Answer, client)));
        }
        for client in refused {
            shed += f64::from(now >= counted_from);
            events.push(Reverse((now, Event::Send, client)));
        }
    }
    shed / sent
}
