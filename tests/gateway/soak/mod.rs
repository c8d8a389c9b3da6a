//! Two gateways with most features on, under mixed load, while one fault follows another. `SOAK_SECONDS` says for how
//! long, and `SOAK_BINARY` names the program. Every fault comes at least once.

mod callers;
mod checks;
mod clients;
mod faults;
mod leaks;
mod rig;
mod service;

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread::Scope;
use std::time::{Duration, Instant};

use crate::support::*;
use clients::{Client, Seen};
use faults::FAULTS;
use rig::Rig;

/// Milliseconds that a fault lasts, and then the calm after it.
const FAULT_LENGTH: u64 = 1_500;

/// Each HTTP/1 client's route, and its pause between requests in milliseconds.
const LOAD: [(&str, u64); 10] = [
    ("pages", 50),
    ("limited", 100),
    ("orders", 100),
    ("account", 60),
    ("catalog", 100),
    ("split", 150),
    ("canary", 60),
    ("chat", 150),
    ("quota", 500),
    ("downloads", 300),
];

/// Kilobytes of memory, and open files.
fn footprint(gateway: &Gateway) -> (u64, usize) {
    (
        gateway.process.kilobytes("RssAnon"),
        std::fs::read_dir(format!("/proc/{}/fd", gateway.process.0.id())).unwrap().count(),
    )
}

/// Ends the run when its thread ends, so that a failure does not wait for the hour to pass.
struct EndsRun<'a>(&'a AtomicBool);

impl Drop for EndsRun<'_> {
    fn drop(&mut self) {
        self.0.store(true, SeqCst);
    }
}

fn spawn_client<'a: 's, 's>(scope: &'s Scope<'s, '_>, client: Client<'a>, work: impl FnOnce(Client<'a>) + Send + 's) {
    scope.spawn(move || {
        let _ends = EndsRun(&client.seen.is_over);
        work(client);
    });
}

#[test]
#[ignore = "needs faketime, Redis, Pebble and curl: run scripts/test"]
fn nothing_is_lost_mixed_up_or_leaked_while_faults_follow_each_other() {
    let length = Duration::from_secs(std::env::var("SOAK_SECONDS").map_or(30, |seconds| seconds.parse().unwrap()));
    let (mut rig, seen) = (Rig::start(length), Seen::default());
    let (started, mut footprints, pebble) = (Instant::now(), Vec::new(), rig.pebble.clone());
    std::thread::scope(|scope| {
        let _ends = EndsRun(&seen.is_over);
        for (index, gateway) in rig.gateways.iter().enumerate() {
            let (client, pebble) = (Client { seen: &seen, gateway: index, address: gateway.address }, &pebble);
            let tls_address = *gateway.listeners.last().unwrap();
            spawn_client(scope, client, move |client| client.tls(pebble, tls_address));
            for (route, every) in LOAD {
                spawn_client(scope, client, move |client| client.http1(route, every));
            }
            for work in [Client::http2, Client::websocket, Client::vanishing] {
                spawn_client(scope, client, work);
            }
        }
        while (started.elapsed() < length || footprints.len() < FAULTS.len()) && !seen.is_over.load(SeqCst) {
            let fault = FAULTS[footprints.len() % FAULTS.len()];
            // Each fault comes alone in the first round, and later with another under it.
            let other =
                fastrand::choice(FAULTS).filter(|other| footprints.len() >= FAULTS.len() && fault.allows(*other));
            for is_on in [true, false] {
                for fault in other.into_iter().chain([fault]) {
                    fault.switch(&mut rig, is_on);
                }
                pause(FAULT_LENGTH);
            }
            footprints.push(rig.gateways.each_ref().map(footprint));
        }
    });
    let seconds = started.elapsed().as_secs_f64();
    println!("{} faults in {seconds:.0} s, with {} take-overs", footprints.len(), rig.take_overs);
    checks::every_feature_was_used(&rig, &seen);
    checks::metrics_agree_with_clients(&rig, &seen);
    checks::limits_held(&rig, &seen, seconds);
    checks::no_write_was_lost(&rig, &seen);
    checks::usage_is_what_callers_got(&rig, &seen);
    checks::certificates_were_renewed(&rig, &seen, seconds);
    checks::nothing_leaked(&rig, &footprints, length);
}
