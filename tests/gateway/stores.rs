//! Limits that several gateways share.

use std::time::{Duration, Instant};

use crate::support::*;

/// `store` and `limit` are the insides of their maps. The timeout is long, since a busy machine is no outage.
pub fn sharing(store: &str, limit: &str) -> String {
    let timeout = if store.contains("timeout") { "" } else { ", timeout: 10s" };
    format!(
        "stores: {{main: {{{store}{timeout}}}}}\nrate_limits: {{shared: {{store: main, {limit}}}}}\n\
         routes: {{all: {{respond: {{}}, rate_limits: shared}}}}\n"
    )
}

pub fn fleet(config: &str) -> [Gateway; 3] {
    let gateways = [start(config), start(config), start(config)];
    eventually("the gateways see each other", || {
        gateways.iter().all(|each| each.status()["stores"]["main"]["gateways"] == 3)
    });
    gateways
}

fn exactly_the_limit_passes(store: &str, more: &str) {
    for algorithm in ["token_bucket", "fixed_window", "sliding_window"] {
        let limit = format!("rate: 1000/366d, algorithm: {algorithm}, key: header:X-Api-Key{more}");
        let (gateways, key) =
            (fleet(&sharing(&format!("{store}, prefix: {algorithm}"), &limit)), "X-Api-Key: {a}/../?b");
        let statuses = together(200, |index| gateways[index % 3].statuses(50, "/", &[key])).concat();
        assert_eq!((count(&statuses, 200), count(&statuses, 429)), (1_000, 9_000), "{algorithm}");
    }
}

#[test]
#[ignore = "needs Redis: run scripts/test"]
fn exactly_the_limit_passes_on_redis_and_a_flood_stays_away_from_it() {
    let redis = Redis::start();
    exactly_the_limit_passes(&redis.store(), "");
    assert!(redis.script_calls() < 4_000, "{}", redis.script_calls());
    for key in redis.cli("keys *").lines() {
        assert!(key.contains("_window:v1:") || key.starts_with("token_bucket:v1:"), "{key}");
        assert!(!key.contains(['{', '/', '?']) && redis.cli(&format!("pttl {key}")) != "-1", "{key}");
    }
}

#[test]
#[ignore = "needs Redis: run scripts/test"]
fn exactly_the_limit_passes_on_a_cluster_and_shards_spread_over_it() {
    let cluster = Cluster::start();
    exactly_the_limit_passes(&cluster.store(), ", shards: 7");
    assert!(cluster.0.iter().all(|node| node.cli("keys *:limit:*").lines().count() > 1));
}

#[test]
#[ignore = "needs Redis: run scripts/test"]
fn exactly_the_limit_passes_behind_sentinels() {
    let sentinel = Sentinel::start();
    exactly_the_limit_passes(&sentinel.store(), "");
}

#[test]
#[ignore = "needs Consul: run scripts/test"]
fn exactly_the_limit_passes_on_consul() {
    let consul = Consul::start();
    exactly_the_limit_passes(&consul.store(), "");
}

#[test]
#[ignore = "needs Consul and Redis: run scripts/test"]
fn all_or_none_holds_across_memory_and_stores_and_refunds_reach_them() {
    let (redis, cluster, consul) = (Redis::start(), Cluster::start(), Consul::start());
    for store in [redis.store(), cluster.store(), consul.store()] {
        let upstream = Upstream::named("app");
        let gateway = start(&format!(
            "
            stores: {{main: {{{store}, timeout: 10s}}}}
            rate_limits:
              a-wide: {{rate: 12/h, store: main}}
              local: {{rate: 10/h}}
              narrow: {{rate: 2/h, store: main, tiers: {{by: header:X-Plan, rates: {{pro: 4/h}}}}}}
              failures: {{rate: 2/h, store: main, count_statuses: 401}}
              trial: {{rate: 1/h, store: main, shadow: true}}
            routes:
              all: {{prefix: /all, respond: {{}}, rate_limits: [a-wide, local, narrow, trial]}}
              two: {{prefix: /two, respond: {{}}, rate_limits: [a-wide, local]}}
              one: {{prefix: /one, respond: {{}}, rate_limits: a-wide, cost: 2}}
              login: {{prefix: /login, upstream: '{upstream}', rate_limits: failures}}
            "
        ));
        assert_eq!(gateway.get("/all").header("ratelimit").unwrap().matches(";r=").count(), 3);
        assert_eq!([gateway.passes("/all", &[]), gateway.passes("/all", &["X-Plan: pro"])], [1, 4]);
        assert_eq!([gateway.passes("/two", &[]), gateway.passes("/one", &[])], [4, 1]);
        assert_eq!(gateway.metric("rate_limit_decisions_total", &["limit=trial", "decision=allowed"]), 1.0);
        assert_eq!(gateway.passes("/login", &[]), 30);
        assert_eq!(gateway.statuses(3, "/login", &["X-Status: 401"]), [401, 401, 429]);
        let wait: u64 = gateway.get("/login").header("retry-after").unwrap().parse().unwrap();
        assert!((1_700..=1_800).contains(&wait), "{wait}");
    }
}

#[test]
#[ignore = "needs Redis: run scripts/test"]
fn a_leaky_bucket_spaces_the_requests_of_all_gateways() {
    let redis = Redis::start();
    let gateways = fleet(&sharing(&redis.store(), "algorithm: leaky_bucket, rate: 1/s, burst: 3"));
    let started = Instant::now();
    let statuses = together(12, |index| gateways[index % 3].get("/").status);
    assert!(count(&statuses, 200) == 3 && started.elapsed() >= Duration::from_secs(2), "{statuses:?}");
}

#[test]
#[ignore = "needs Consul and Redis: run scripts/test"]
fn prefetch_stays_under_the_limit_and_close_to_it_when_traffic_is_uneven() {
    let (redis, consul) = (Redis::start(), Consul::start());
    for store in [redis.store(), consul.store()] {
        let gateways = fleet(&sharing(&store, "rate: 200/s, prefetch: true"));
        let started = Instant::now();
        // Twenty clients at twenty requests a second, eighteen of them on one gateway.
        let statuses = together(20, |client| {
            let mut wire = gateways[client.saturating_sub(17)].connect();
            let request = |number: u64| {
                pause((number * 50 + client as u64 * 2).saturating_sub(started.elapsed().as_millis() as u64));
                wire.get("/").status
            };
            (0..120).map(request).collect::<Vec<_>>()
        });
        let (passed, allowed) =
            (count(&statuses.concat(), 200) as f64, 200.0 + 200.0 * started.elapsed().as_secs_f64());
        assert!(passed <= allowed && passed >= 0.95 * (200.0 + 200.0 * 6.0), "{passed} of {allowed} on {store}");
    }
}

#[test]
#[ignore = "needs Redis: run scripts/test"]
fn prefetch_saves_calls_and_strands_no_token() {
    let redis = Redis::start();
    let [first, second, _] = fleet(&sharing(&redis.store(), "rate: 6000/366d, prefetch: true, key: header:X-Api-Key"));
    let remaining = |gateway: &Gateway, key| {
        gateway.get_with("/", &[key]).header("ratelimit").unwrap().split(';').nth(1).unwrap().to_owned()
    };
    assert_eq!([remaining(&first, "X-Api-Key: rare"), remaining(&second, "X-Api-Key: rare")], ["r=5999", "r=5998"]);

    assert_eq!(count(&first.statuses(4_000, "/", &[]), 200), 4_000);
    assert!(first.metric("store_call_duration_seconds_count", &[]) < 400.0);
    let mut passed = 4_000;
    eventually("what was leased and not used comes back", || {
        passed += count(&second.statuses(500, "/", &[]), 200);
        passed >= 6_000
    });
    pause(1_200);
    assert_eq!(passed + first.passes("/", &[]) + second.passes("/", &[]), 6_000);
}

#[test]
#[ignore = "needs Redis: run scripts/test"]
fn a_changed_rate_refills_nobody_and_counters_outlast_the_gateway() {
    let redis = Redis::start();
    let gateway = start(&sharing(&redis.store(), "rate: 5/h"));
    assert_eq!(gateway.passes("/", &[]), 5);
    gateway.reload(&sharing(&redis.store(), "rate: 8/h, algorithm: sliding_window"));
    assert_eq!(gateway.passes("/", &[]), 3);
    assert_eq!(start(&sharing(&redis.store(), "rate: 8/h, algorithm: sliding_window")).passes("/", &[]), 0);
}

#[test]
#[ignore = "needs Redis: run scripts/test"]
fn redis_is_reached_with_tls_and_an_acl_user_whose_password_never_shows() {
    let folder = Folder::new();
    let authority = Authority::new(&folder, "ca");
    for name in ["server", "client"] {
        authority.issue(name, &["127.0.0.1"]);
    }
    let arguments = "--port 0 --tls-port PORT --tls-cert-file server.pem --tls-key-file server.key \
        --tls-ca-cert-file ca.pem --user default off --user gate on >s3cret ~tidegate:* +@scripting +time +mget +set +@hash +pexpire";
    let redis = Redis::launch(folder.clone(), free_port(), arguments);
    let config = |user: &str, more: &str| {
        let tls = "tls: {ca: ca.pem, cert: client.pem, key: client.key}";
        sharing(
            &format!("redis: 'rediss://{user}127.0.0.1:{}', {tls}{more}", redis.port),
            "rate: 3/h, on_store_failure: deny",
        )
    };
    assert_eq!(folder.start(&config("gate:s3cret@", "")).statuses(2, "/", &[]), [200, 200]);
    assert_eq!(folder.start(&config("", ", username: gate, password: s3cret")).statuses(2, "/", &[]), [200, 429]);
    let refused = folder.start(&config("gate:wr0ng@", ""));
    assert_eq!(refused.get("/").status, 503);
    refused.await_log("store main is down");
    assert!(!(refused.log() + &refused.status().to_string()).contains("wr0ng"));
}

#[test]
#[ignore = "needs Consul: run scripts/test"]
fn consul_takes_a_token_and_its_expired_keys_are_swept() {
    let acl =
        format!(r#"acl {{ enabled = true, default_policy = "deny", tokens {{ master = "{}" }} }}"#, Consul::ROOT_TOKEN);
    let consul = Consul::with(&format!("primary_datacenter = \"dc1\"\n{acl}"));
    let limit = "rate: 2/s, key: header:X-Api-Key, on_store_failure: deny";
    assert_eq!(start(&sharing(&consul.store(), limit)).get("/").status, 503);
    let gateway = start(&sharing(&format!("{}, token: {}", consul.store(), Consul::ROOT_TOKEN), limit));
    assert_eq!(together(100, |index| gateway.get_with("/", &[&format!("X-Api-Key: ../k{index}")]).status), [200; 100]);
    let counters =
        || consul.keys().iter().filter(|key| key.starts_with("tidegate/v1/") && key.ends_with("/limit:shared")).count();
    assert!(counters() > 50);
    eventually("the keys are swept", || counters() == 0);
}
