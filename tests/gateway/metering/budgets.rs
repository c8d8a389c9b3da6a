//! What a budget admits.

use super::*;

#[test]
fn a_cap_must_fit_but_a_guess_never_locks_a_caller_out() {
    let model = model();
    for algorithm in ["token_bucket", "fixed_window", "sliding_window"] {
        let gateway =
            start(&config(&model, &format!("rate: 300/366d, algorithm: {algorithm}, counts: llm_tokens"), ""));
        for (call, status, left) in [
            (json!({"max_tokens": 100_000, "tokens": 10}), 200, 280),
            (json!({"max_tokens": 100_000, "tokens": 10}), 200, 260),
            (json!({"tokens": 200}), 200, 50),
            (json!({"max_tokens": 100, "tokens": 1}), 429, 50),
            (json!({"tokens": 10}), 200, 30),
            (json!({"tokens": 100}), 200, 0),
            (json!({"tokens": 1}), 429, 0),
        ] {
            assert_eq!(chat(&gateway, call.clone(), &[]).status, status, "{algorithm}: {call}");
            assert_left(&gateway, left);
        }
    }
}

#[test]
fn with_no_cap_the_reservation_is_learned_and_holds_back_a_crowd() {
    let model = model();
    let gateway = start(&config(&model, "rate: 11000/366d, counts: llm_tokens", ""));
    chat(&gateway, json!({"tokens": 1990}), &[]);
    assert_left(&gateway, 9_000);
    model.hold(true);
    let crowd: Vec<Wire> = (0..20)
        .map(|_| {
            let mut wire = gateway.connect();
            wire.begin(CHAT, &[], br#"{"tokens": 1990}"#);
            wire
        })
        .collect();
    eventually("all are decided", || gateway.metric("rate_limit_decisions_total", &[]) == 21.0);
    model.await_hits(6);
    assert_eq!(gateway.metric("rate_limit_decisions_total", &["decision=refused"]), 15.0);
    drop(crowd);
}

#[test]
fn a_tier_has_its_own_budget_and_an_unlimited_one_is_still_counted() {
    let model = model();
    let limit =
        "rate: 100/366d, counts: llm_tokens, tiers: {by: 'header:X-Plan', rates: {pro: 1000/366d, own: unlimited}}";
    let gateway = start(&config(&model, limit, ""));
    let passes = |plan: &str| {
        let statuses = (0..12).map(|_| chat(&gateway, json!({"max_tokens": 90}), &[&format!("X-Plan: {plan}")]).status);
        count(&statuses.collect::<Vec<_>>(), 200)
    };
    assert_eq!(["free", "pro", "own"].map(passes), [1, 10, 12]);
    eventually("all are counted", || settled(&gateway) == 2_300);
}

/// Has `clients` call three gateways until each has been refused for a while, and returns the share of the budget spent.
fn spent_by_a_crowd(store: &str, options: &str, clients: usize) -> f64 {
    const BUDGET: u64 = 40_000;
    let model = model();
    let limit = format!("rate: {BUDGET}/366d, counts: llm_tokens, store: main, {options}");
    // On a busy machine the workers run late, and then shed every request that is not critical.
    let config = config(&model, &limit, "priority: critical")
        + &format!("stores: {{main: {{{store}, prefix: p{}, timeout: 20s}}}}", fastrand::u32(..));
    let gateways = [start(&config), start(&config), start(&config)];
    let spent = together(clients, |client| {
        let (mut random, mut spent, mut refusals) = (fastrand::Rng::with_seed(client as u64), 0, 0);
        while refusals < 4 {
            let output = random.u64(20..=200);
            let call = json!({"max_tokens": 200, "tokens": output, "stream": client % 2 == 0});
            let answer = chat(&gateways[client % 3], call, &[]);
            match answer.status {
                200 => (spent, refusals) = (spent + INPUT_TOKENS + output, 0),
                status => {
                    assert_eq!(status, 429, "{}", answer.text());
                    refusals += 1;
                    pause(random.u64(300..700));
                }
            }
        }
        spent
    });
    let spent: u64 = spent.iter().sum();
    eventually("every token is settled", || gateways.iter().map(settled).sum::<u64>() == spent);
    spent as f64 / BUDGET as f64
}

#[test]
#[ignore = "needs Redis: run scripts/test"]
fn two_hundred_clients_on_three_gateways_spend_nearly_all_of_a_budget_and_no_more() {
    let redis = Redis::start();
    for options in ["", "prefetch: true", "algorithm: token_bucket, shards: 2", "algorithm: sliding_window"] {
        let share = spent_by_a_crowd(&redis.store(), options, 200);
        eprintln!("{options}: {share}");
        assert!((0.95..=1.0).contains(&share), "{options}: {share}");
    }
}

#[test]
#[ignore = "needs Consul: run scripts/test"]
fn a_budget_in_consul_holds_too() {
    let consul = Consul::start();
    let share = spent_by_a_crowd(&consul.store(), "", 30);
    assert!((0.95..=1.0).contains(&share), "{share}");
}

#[test]
#[ignore = "needs Redis: run scripts/test"]
fn what_is_settled_while_the_store_is_down_reaches_it_afterwards() {
    let (redis, model) = (Redis::start(), model());
    let limit = "rate: 10000/366d, counts: llm_tokens, store: main";
    let gateway =
        start(&(config(&model, limit, "") + &format!("stores: {{main: {{{}, timeout: 1s}}}}", redis.store())));
    chat(&gateway, json!({"max_tokens": 90}), &[]);
    assert_left(&gateway, 9_900);
    redis.process.signal(rustix::process::Signal::STOP);
    eventually("the store is down", || gateway.metric("store_up", &[]) == 0.0);
    for call in [json!({"max_tokens": 500, "tokens": 90}), json!({"max_tokens": 10, "tokens": 990})] {
        assert_eq!(chat(&gateway, call, &[]).status, 200);
    }
    redis.process.signal(rustix::process::Signal::CONT);
    eventually("the store is up", || gateway.metric("store_up", &[]) == 1.0);
    assert_left(&gateway, 8_800);
}
