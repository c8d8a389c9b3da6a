//! Every algorithm on every store, on a clock that the tests turn, against the naive model and the memory store.

#[path = "../policies/cases.rs"]
mod cases;
#[path = "../policies/model.rs"]
mod model;

use std::cell::{Cell, RefCell};
use std::sync::Arc;
use std::sync::atomic::AtomicIsize;

use base64::prelude::{BASE64_STANDARD, Engine};
use cases::{START, any_traffic, overdraft, seeded};
use model::Model;
use proptest::prelude::*;
use proptest::test_runner::TestRunner;
use tidegate::config::Source;
use tidegate::features::store::Session;
use tidegate::features::store::memory::{Allowance, Demand, KeyHash, Table};
use tidegate::features::store::request::{Action, Fingerprint, Group, StoreReply, StoreRequest};
use tidegate::policy::limiter::{Algorithm, Rule, Verdict};
use tidegate::policy::{DAY, HOUR, Micros, SECOND};
use tokio::runtime::{Builder, LocalOptions, LocalRuntime};

use crate::support::*;

const TAKE: Action = Action::Take { most: 0 };

struct Subject {
    session: RefCell<Session>,
    runtime: LocalRuntime,
    counters: Cell<u64>,
}

impl Subject {
    fn on(store: &str) -> Self {
        let text = format!("stores: {{main: {{{store}, timeout: 20s}}}}\nroutes: {{all: {{respond: {{}}}}}}");
        let (config, _) = Source::generated("", "".into(), text).load(&mut Default::default()).unwrap();
        let runtime = Builder::new_current_thread().enable_all().build_local(LocalOptions::default()).unwrap();
        let session = runtime.block_on(async { Session::new("main", &config.stores["main"], &[]) });
        Self { session: session.into(), runtime, counters: 0.into() }
    }

    fn new_counter(&self) -> Fingerprint {
        Fingerprint::of(&[&self.counters.replace(self.counters.get() + 1).to_le_bytes()])
    }

    fn decide(&self, groups: &[Group], now: Micros) -> Vec<StoreReply> {
        self.runtime.block_on(self.session.borrow_mut().decide(groups, Some(now))).unwrap()
    }

    fn one(&self, counter: Fingerprint, rule: Rule, now: Micros, cost: u64, action: Action) -> StoreReply {
        self.decide(&[[ask(counter, rule, cost, action)].into()], now)[0]
    }
}

fn ask(counter: Fingerprint, rule: Rule, cost: u64, action: Action) -> StoreRequest {
    let action = if action == TAKE { Action::Take { most: cost } } else { action };
    StoreRequest { limit: "test".into(), counter, rule, cost, action, used_if_lost: 0 }
}

fn rule(algorithm: Algorithm, rate: &str) -> Rule {
    Rule { algorithm, rate: rate.parse().unwrap(), burst: None, max_wait: None }
}

fn table(rule: Rule) -> Table {
    Table::new(rule, false, Allowance::new(Arc::new(AtomicIsize::new(1 << 30))))
}

fn in_memory(table: &Table, now: Micros, cost: u64) -> Verdict {
    let mut seen = Verdict::default();
    table.admit(KeyHash(0), now, cost, |verdict| std::mem::replace(&mut seen, verdict) == Verdict::default());
    seen
}

fn conforms(store: &str, cases: u32) {
    let subject = Subject::on(store);
    let agrees_with_the_model = |(rule, arrivals): (Rule, Vec<(Micros, u64)>)| {
        let (counter, memory, mut model) = (subject.new_counter(), table(rule), Model::new(rule));
        for crowd in arrivals.chunk_by(|a, b| a.0 == b.0) {
            let groups: Vec<Group> = crowd.iter().map(|(_, cost)| [ask(counter, rule, *cost, TAKE)].into()).collect();
            for (&(now, cost), StoreReply { verdict, .. }) in crowd.iter().zip(subject.decide(&groups, crowd[0].0)) {
                prop_assert_eq!(verdict.admitted.then_some(verdict.wait), model.ask(now, cost), "at {}", now - START);
                prop_assert_eq!(verdict, in_memory(&memory, now, cost));
            }
        }
        Ok(())
    };
    TestRunner::new(seeded(cases)).run(&any_traffic(), agrees_with_the_model).unwrap();

    let refunds_as_memory_does = |(rule, arrivals): (Rule, Vec<(Micros, u64)>)| {
        let (counter, memory, mut paid) = (subject.new_counter(), table(rule), Vec::new());
        for (index, (now, cost)) in arrivals.into_iter().take(40).enumerate() {
            let verdict = subject.one(counter, rule, now, cost, TAKE).verdict;
            prop_assert_eq!(verdict, in_memory(&memory, now, cost));
            paid.extend(verdict.admitted.then_some((now + verdict.wait, cost)));
            if index % 3 == 2 && !paid.is_empty() {
                let (turn, cost) = paid.swap_remove(index % paid.len());
                subject.one(counter, rule, now, cost, Action::Refund { turn });
                memory.refund(KeyHash(0), now, turn, cost);
            }
            if index % 7 == 6 {
                subject.one(counter, rule, now, cost + 1, Action::RefundLatest);
                memory.refund_latest(KeyHash(0), now, cost + 1);
            }
        }
        Ok(())
    };
    TestRunner::new(seeded(cases / 2)).run(&any_traffic(), refunds_as_memory_does).unwrap();

    let overdraws_as_the_model_does = |(rule, arrivals): (Rule, Vec<(Micros, u64)>)| {
        let (counter, mut model) = (subject.new_counter(), Model::new(rule));
        for (index, (now, cost)) in arrivals.into_iter().take(40).enumerate() {
            let verdict = subject.one(counter, rule, now, cost, TAKE).verdict;
            prop_assert_eq!(verdict.admitted.then_some(verdict.wait), model.ask(now, cost), "at {}", now - START);
            if let (true, extra @ 1..) = (verdict.admitted, overdraft(&rule, index, cost)) {
                subject.one(counter, rule, now, extra, Action::Overdraw);
                model.overdraw(now, extra);
            }
        }
        Ok(())
    };
    TestRunner::new(seeded(cases / 2)).run(&any_traffic(), overdraws_as_the_model_does).unwrap();

    let settles_estimates_as_memory_does = |(rule, arrivals): (Rule, Vec<(Micros, u64)>)| {
        let (counter, memory) = (subject.new_counter(), table(rule));
        for (index, (now, cost)) in arrivals.into_iter().take(30).enumerate() {
            let (cost, mut expected) = (cost.min(rule.capacity()), Verdict::default());
            memory.decide(KeyHash(0), now, Demand::Estimate(cost), |verdict| {
                expected = verdict;
                true
            });
            prop_assert_eq!(subject.one(counter, rule, now, cost, Action::TakeOnCredit).verdict, expected);
            match overdraft(&rule, index, cost) {
                _ if !expected.admitted => {}
                0 => {
                    subject.one(counter, rule, now, cost / 2, Action::Refund { turn: now + expected.wait });
                    memory.refund(KeyHash(0), now, now + expected.wait, cost / 2);
                }
                extra => {
                    subject.one(counter, rule, now, extra, Action::Overdraw);
                    memory.overdraw(KeyHash(0), now, extra);
                }
            }
        }
        Ok(())
    };
    TestRunner::new(seeded(cases / 2)).run(&any_traffic(), settles_estimates_as_memory_does).unwrap();

    follows_memory_through_months_long_logs_and_changes_of_rule(&subject);
    leases_and_resets(&subject);
}

fn follows_memory_through_months_long_logs_and_changes_of_rule(subject: &Subject) {
    let mut random = fastrand::Rng::with_seed(4);
    let monthly = rule(Algorithm::FixedWindow, "3/month");
    let mut changing = Algorithm::ALL
        .map(|algorithm| Rule { burst: algorithm.is_bucket().then_some(6), ..rule(algorithm, "9/min") })
        .to_vec();
    changing.push(rule(Algorithm::SlidingWindow, "4/10s"));
    for (rules, longest_gap, highest_cost) in [
        (vec![monthly], 12 * DAY, 1),
        (vec![rule(Algorithm::SlidingWindow, "1500/min")], SECOND, 60),
        (changing, 9 * SECOND, 2),
    ] {
        let (counter, memory, mut now) = (subject.new_counter(), table(rules[0]), START);
        for step in 0..200 {
            now += random.u64(..longest_gap);
            let (rule, cost) = (rules[random.usize(..rules.len())], random.u64(1..=highest_cost));
            memory.set_rule(rule, now);
            assert_eq!(subject.one(counter, rule, now, cost, TAKE).verdict, in_memory(&memory, now, cost), "{rule:?}");
            if step % 50 == 25 {
                subject.one(counter, rule, now, 4 * rule.capacity(), Action::Overdraw);
                memory.overdraw(KeyHash(0), now, 4 * rule.capacity());
            }
        }
    }
}

fn leases_and_resets(subject: &Subject) {
    for algorithm in Algorithm::ALL {
        let (counter, rule) =
            (subject.new_counter(), Rule { burst: algorithm.is_bucket().then_some(10), ..rule(algorithm, "10/h") });
        let take = |most| subject.one(counter, rule, START, 1, Action::Take { most }).taken;
        assert_eq!([take(7), subject.one(counter, rule, START, 1, Action::Peek).taken, take(7), take(7)], [7, 0, 3, 0]);
        subject.one(counter, rule, START, 1, Action::Reset);
        assert_eq!(take(70), 10);
    }
}

#[test]
#[ignore = "needs Redis: run scripts/test"]
fn a_redis_server_conforms() {
    let redis = Redis::start();
    conforms(&redis.store(), 300);
}

#[test]
#[ignore = "needs Redis: run scripts/test"]
fn a_redis_cluster_conforms() {
    let cluster = Cluster::start();
    conforms(&cluster.store(), 40);
}

/// Asks twice for each of 60 counters in one batch, and checks that each was charged `before` times until now.
fn charge_batch(subject: &Subject, before: u64) {
    let rule = rule(Algorithm::FixedWindow, "1000/h");
    let ask = |index: u8| [ask(Fingerprint::of(&[&[index % 60]]), rule, 1, TAKE)].into();
    let replies = subject.decide(&(0..120).map(ask).collect::<Vec<_>>(), START);
    let remaining: Vec<_> = replies.iter().map(|reply| reply.verdict.remaining).collect();
    assert_eq!(remaining, [[999 - before; 60], [998 - before; 60]].concat());
}

#[test]
#[ignore = "needs Redis: run scripts/test"]
fn a_batch_takes_one_script_for_each_node_and_stays_exact_while_a_slot_moves() {
    let cluster = Cluster::start();
    for node in &cluster.0 {
        // What the manual says that a user needs.
        let rights = "+@scripting +time +mget +set +@hash +pexpire +select +cluster +asking";
        assert_eq!(node.cli(&format!("acl setuser gateway on >secret ~tidegate:* {rights}")), "OK");
    }
    let subject = Subject::on(&format!("{}, username: gateway, password: secret", cluster.store()));
    let mut charges = (0..).step_by(2);
    let mut scripts_for_batch = || {
        let scripts = || cluster.0.iter().map(Redis::script_calls).sum::<u64>();
        let before = charges.next().unwrap();
        let scripts_before = if before == 0 { 0 } else { scripts() };
        charge_batch(&subject, before);
        scripts() - scripts_before
    };
    assert_eq!([scripts_for_batch(), scripts_for_batch()], [3, 3]);

    let [from, to, _] = &cluster.0;
    let key = from.cli("randomkey");
    let slot = from.cli(&format!("cluster keyslot {key}"));
    let [from_id, to_id] = [from, to].map(|node| node.cli("cluster myid"));
    assert_eq!(to.cli(&format!("cluster setslot {slot} importing {from_id}")), "OK");
    assert_eq!(from.cli(&format!("cluster setslot {slot} migrating {to_id}")), "OK");
    assert_eq!(scripts_for_batch(), 3);
    for key in from.cli(&format!("cluster getkeysinslot {slot} 100")).lines() {
        assert_eq!(from.cli(&format!("migrate 127.0.0.1 {} {key} 0 5000", to.port)), "OK");
    }
    assert!(scripts_for_batch() > 3);
    for node in [to, from] {
        assert_eq!(node.cli(&format!("cluster setslot {slot} node {to_id}")), "OK");
    }
    eventually("batches are whole again", || {
        pause(100);
        scripts_for_batch() == 3
    });
}

#[test]
#[ignore = "needs Redis: run scripts/test"]
fn a_sentinel_master_conforms() {
    let sentinel = Sentinel::start();
    conforms(&sentinel.store(), 40);
}

#[test]
#[ignore = "needs Consul: run scripts/test"]
fn consul_conforms() {
    let consul = Consul::start();
    conforms(&consul.store(), 40);
}

#[test]
#[ignore = "needs Consul and Redis: run scripts/test"]
fn a_clock_that_is_set_back_neither_refills_a_counter_nor_locks_it() {
    let (redis, consul) = (Redis::start(), Consul::start());
    for subject in [Subject::on(&redis.store()), Subject::on(&consul.store())] {
        for algorithm in [Algorithm::TokenBucket, Algorithm::FixedWindow, Algorithm::SlidingWindow] {
            let (counter, rule) = (subject.new_counter(), rule(algorithm, "1/s"));
            let times = [START, START - HOUR, START - HOUR + SECOND];
            assert_eq!(times.map(|now| subject.one(counter, rule, now, 1, TAKE).taken), [1, 0, 1]);
        }
    }
}

/// These bytes are format v1. A release that cannot read them needs a migration.
#[test]
#[ignore = "needs Consul and Redis: run scripts/test"]
fn counters_stored_in_format_v1_still_open() {
    let (redis, consul) = (Redis::start(), Consul::start());
    let (rule, counter) = (rule(Algorithm::TokenBucket, "10/h"), Fingerprint::of(&[b"test", b"", b""]));
    let name = "5e24f8de4e99c6c0bc4dbca48127d453";
    let packed = format!("struct.pack('<Bdddddd',1,1,360e6,10,0,{START},7*360e6)");
    redis.cli(&format!("eval redis.call('set','tidegate:v1:limit:test:{name}',{packed}) 0"));
    let json = format!(
        r#"{{"algorithm":"token_bucket","count":10,"period_us":3600000000,"burst":null,"max_wait_us":null,"at":{START},"used":{{"units":[7.0,{START}]}}}}"#
    );
    let write = format!(
        r#"[{{"KV":{{"Verb":"set","Key":"tidegate/v1/{name}/limit:test","Value":"{}"}}}}]"#,
        BASE64_STANDARD.encode(json)
    );
    assert_eq!(consul.call("PUT /v1/txn", &write).status, 200);
    for store in [redis.store(), consul.store()] {
        assert_eq!(Subject::on(&store).one(counter, rule, START, 1, TAKE).verdict.remaining, 2);
    }
}

/// `stored/format-1/config.yaml` says how these values were made. Each is copied to the key of this file's own limit.
#[test]
#[ignore = "needs Consul and Redis: run scripts/test"]
fn counters_of_each_algorithm_in_format_v1_keep_what_was_used() {
    let (redis, consul) = (Redis::start(), Consul::start());
    let subjects = [("Redis", Subject::on(&redis.store())), ("Consul", Subject::on(&consul.store()))];
    let (counter, name) = (Fingerprint::of(&[b"test", b"", b""]), "5e24f8de4e99c6c0bc4dbca48127d453");
    for (algorithm, label, burst, left) in [
        (Algorithm::TokenBucket, "token_bucket", Some(10), 7),
        (Algorithm::LeakyBucket, "leaky_bucket", Some(1), 0),
        (Algorithm::FixedWindow, "fixed_window", None, 7),
        (Algorithm::SlidingWindow, "sliding_window", None, 7),
    ] {
        let line_in = |file: &str| {
            let text = crate::project::read(format!("tests/gateway/stored/format-1/{file}"));
            text.lines().find(|line| line.contains(label)).unwrap().to_owned()
        };
        let bytes = hex::decode(line_in("redis.txt").split_once(' ').unwrap().1).unwrap();
        let escaped: String = bytes.iter().map(|byte| format!("\\{byte:03}")).collect();
        redis.cli(&format!("eval redis.call('set','tidegate:v1:limit:test:{name}','{escaped}') 0"));
        let pair: serde_json::Value = serde_json::from_str(&line_in("consul.jsonl")).unwrap();
        let value = String::from_utf8(BASE64_STANDARD.decode(pair["Value"].as_str().unwrap()).unwrap()).unwrap();
        assert_eq!(consul.call(&format!("PUT /v1/kv/tidegate/v1/{name}/limit:test"), &value).status, 200);

        let written_at = serde_json::from_str::<serde_json::Value>(&value).unwrap()["at"].as_u64().unwrap();
        let rule = Rule { burst, ..rule(algorithm, "10/day") };
        for (store, subject) in &subjects {
            let reply = subject.one(counter, rule, written_at + 60 * SECOND, 1, Action::Take { most: 10 });
            assert_eq!(reply.taken, left, "{label} on {store}");
        }
    }
}
