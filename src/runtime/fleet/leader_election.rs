//! Elects one gateway to do a job for the whole fleet: probing an upstream that was down, or tuning a rate. A gateway
//! asks for a job's lock only if it has traffic for that job.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::TICK;
use super::locks::Locks;
use crate::base::clock;
use crate::policy::breaker::State;
use crate::runtime::Gateway;
use crate::upstream::breaker::Circuit;

pub async fn contend(gateway: &Gateway, mut locks: Locks) {
    let mut probing: BTreeMap<String, Arc<Circuit>> = BTreeMap::new();
    loop {
        let (snapshot, now) = (gateway.snapshot.load_full(), clock::now());
        let recovered: Vec<String> =
            probing.extract_if(.., |_, circuit| circuit.state(now) == State::Closed).map(|(name, _)| name).collect();
        locks.open_to_all(&recovered).await;
        // After a failed probe the lock is kept while the breaker is open, so the fleet probes only once per timeout.
        probing.retain(|_, circuit| circuit.state(now) == State::Open || now < circuit.since() + 10 * TICK);
        let breakers = snapshot.components.breakers.values().filter(|breaker| breaker.config.settings.single_probe);
        for circuit in breakers
            .flat_map(|breaker| breaker.circuits())
            .filter(|circuit| circuit.take_wish_to_probe() && circuit.state(now) != State::Closed)
        {
            probing.insert(format!("probe:{}:{}", circuit.breaker, circuit.guarded), circuit);
        }
        let tuning = gateway.fleet.lock().busy_limits.clone();

        let names: Vec<String> =
            probing.keys().cloned().chain(tuning.iter().map(|limit| format!("tune:{limit}"))).collect();
        let won = locks.claim(&names).await;
        probing.retain(|name, circuit| won.get(name).map(|until| circuit.grant_probing(*until)).is_some());
        gateway.fleet.lock().led_limits =
            tuning.into_iter().filter(|limit| won.contains_key(&format!("tune:{limit}"))).collect();
        // The jitter keeps gateways that split one vote from splitting the next one too.
        clock::sleep(TICK / 2 + fastrand::u64(..TICK)).await;
    }
}
