//! A store is never the reason for an outage.

use std::io::{Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use rustix::process::Signal;

use crate::stores::{fleet, sharing};
use crate::support::*;

const AMPLE: &str = "rate: 1000000/h";

fn is_up(gateway: &Gateway) -> bool {
    gateway.status()["stores"]["main"]["up"] == true
}

/// Every request sent while `faults` runs must get a 200.
fn under_load(gateway: &Gateway, faults: impl FnOnce()) {
    struct Stop<'a>(&'a AtomicBool);
    impl Drop for Stop<'_> {
        fn drop(&mut self) {
            self.0.store(true, SeqCst);
        }
    }
    let is_over = AtomicBool::new(false);
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| {
                while !is_over.load(SeqCst) {
                    assert_eq!(gateway.statuses(5, "/", &[]), [200; 5]);
                    pause(5);
                }
            });
        }
        let _stop = Stop(&is_over);
        faults();
    });
}

fn await_counting_on(redis: &Redis) {
    let value = || redis.cli("eval return(redis.sha1hex(redis.call('get',redis.call('keys','*:limit:*')[1]))) 0");
    let before = value();
    eventually("the counter moves", || Some(value()).is_some_and(|now| now.len() == 40 && now != before));
}

#[test]
#[ignore = "needs Redis: run scripts/test"]
fn no_request_fails_while_redis_is_flushed_stopped_and_killed() {
    let mut redis = Redis::start();
    let gateway = start(&sharing(&format!("{}, timeout: 1s", redis.store()), AMPLE));
    under_load(&gateway, || {
        await_counting_on(&redis);
        for command in ["script flush", "client kill type normal"] {
            redis.cli(command);
            await_counting_on(&redis);
        }
        assert_eq!(gateway.metric("store_failures_total", &[]), 0.0);

        redis.process.signal(Signal::STOP);
        eventually("the stall is noticed", || !is_up(&gateway));
        // Were each of these to wait for the store, the test would run out of patience.
        assert_eq!(gateway.statuses(200, "/", &[]), [200; 200]);
        assert_eq!(gateway.metric("store_up", &[]), 0.0);
        redis.process.signal(Signal::CONT);
        eventually("sharing resumes", || is_up(&gateway));

        redis.process.kill();
        eventually("the crash is noticed", || !is_up(&gateway));
        redis.restart();
        await_counting_on(&redis);
    });
    let events = gateway.admin("GET /api/events", "").text();
    assert!(events.contains("no answer within 1000 ms") && events.matches("store main is up").count() == 2, "{events}");
}

#[test]
#[ignore = "needs Redis: run scripts/test"]
fn a_sentinel_failover_is_followed() {
    let mut servers = Sentinel::start();
    let gateway = start(&sharing(&servers.store(), AMPLE));
    under_load(&gateway, || {
        await_counting_on(&servers.master);
        eventually("the failover starts", || servers.sentinel.cli("sentinel failover shop") == "OK");
        eventually("the replica takes over", || servers.replica.cli("role").starts_with("master"));
        await_counting_on(&servers.replica);
        servers.master.process.kill();
        await_counting_on(&servers.replica);
    });
}

#[test]
#[ignore = "needs Redis: run scripts/test"]
fn a_counter_moves_with_its_cluster_slot() {
    let cluster = Cluster::start();
    let gateway = start(&sharing(&cluster.store(), &format!("{AMPLE}, on_store_failure: deny")));
    assert_eq!(gateway.get("/").status, 200);
    let holder = cluster.0.iter().position(|node| !node.cli("keys *:limit:*").is_empty()).unwrap();
    let (from, to) = (&cluster.0[holder], &cluster.0[(holder + 1) % 3]);
    under_load(&gateway, || {
        let key = from.cli("keys *:limit:*");
        let (slot, from_id, to_id) =
            (from.cli(&format!("cluster keyslot {key}")), from.cli("cluster myid"), to.cli("cluster myid"));
        to.cli(&format!("cluster setslot {slot} importing {from_id}"));
        from.cli(&format!("cluster setslot {slot} migrating {to_id}"));
        assert_eq!(from.cli(&format!("migrate 127.0.0.1 {} {key} 0 5000", to.port)), "OK");
        assert_eq!(gateway.statuses(20, "/", &[]), [200; 20]);
        for node in [to, from] {
            assert_eq!(node.cli(&format!("cluster setslot {slot} node {to_id}")), "OK");
        }
        await_counting_on(to);
    });
}

#[test]
#[ignore = "needs Consul and Redis: run scripts/test"]
fn without_their_store_gateways_divide_the_rate_among_themselves() {
    let (mut redis, mut consul) = (Redis::start(), Consul::start());
    for (store, server) in [(redis.store(), &mut redis.process), (consul.store(), &mut consul.process)] {
        let gateways = fleet(&sharing(&store, "rate: 30/h, burst: 33"));
        assert!(gateways.iter().all(|gateway| gateway.get("/").status == 200));
        server.kill();
        // They last heard of 32, 31 and 30 left.
        assert_eq!(gateways.each_ref().map(|gateway| gateway.passes("/", &[])), [11, 11, 10]);
    }
}

#[test]
#[ignore = "needs Redis: run scripts/test"]
fn a_store_that_is_absent_at_start_is_used_once_it_comes() {
    let mut redis = Redis::start();
    redis.process.kill();
    let with = |policy| start(&sharing(&redis.store(), &format!("rate: 5/h, on_store_failure: {policy}")));
    let gateways = ["local", "allow", "deny"].map(with);
    assert_eq!(gateways.each_ref().map(|gateway| gateway.passes("/", &[])), [1, 30, 0]);
    let denied = gateways[2].get("/");
    assert_eq!((denied.status, denied.header("retry-after")), (503, Some("1")));
    redis.restart();
    eventually("all find it", || gateways.iter().all(is_up));
    assert_eq!(gateways.each_ref().map(|gateway| gateway.passes("/", &[])), [4, 0, 0]);
}

const QUOTA: &str = "rate: 20/366d, key: query:k";

fn remaining(gateway: &Gateway, key: &str) -> Option<u64> {
    gateway.admin(&format!("GET /api/rate_limits/shared/counter?key={key}"), "").json()["remaining"].as_u64()
}

#[test]
#[ignore = "needs Consul and Redis: run scripts/test"]
fn a_stall_starts_from_what_was_known_and_its_use_is_written_back() {
    let (redis, consul) = (Redis::start(), Consul::start());
    for (store, server) in [(redis.store(), &redis.process), (consul.store(), &consul.process)] {
        let config = sharing(&format!("{store}, timeout: 2s"), QUOTA);
        let gateway = start(&config);
        assert_eq!(gateway.passes("/?k=spent", &[]), 20);
        for key in ["eager", "idle"] {
            assert_eq!(gateway.statuses(5, &format!("/?k={key}"), &[]), [200; 5]);
        }
        gateway.reload(&config);

        server.signal(Signal::STOP);
        eventually("the stall is noticed", || !is_up(&gateway));
        assert_eq!([gateway.passes("/?k=spent", &[]), gateway.passes("/?k=eager", &[])], [0, 15]);
        assert_eq!(gateway.statuses(3, "/?k=idle", &[]), [200; 3]);
        assert!(gateway.get("/?k=idle").header("ratelimit").unwrap().contains(";r=11;"));
        assert_eq!(gateway.passes("/?k=new", &[]), 1);

        server.signal(Signal::CONT);
        eventually("sharing resumes", || is_up(&gateway));
        assert_eq!(gateway.passes("/?k=eager", &[]), 0);
        let written_back = || [remaining(&gateway, "idle"), remaining(&gateway, "new")] == [Some(11), Some(19)];
        eventually("the store is told of keys that do not come back", written_back);
    }
}

#[test]
fn restarts_in_an_outage_hand_out_no_new_quota() {
    let config = sharing(&format!("redis: 'redis://127.0.0.1:{}'", free_port()), QUOTA);
    assert_eq!([0; 3].map(|_| start(&config).passes("/?k=a", &[])), [1; 3]);
}

#[test]
#[ignore = "needs Redis: run scripts/test"]
fn an_evicted_quota_is_put_back_and_a_reset_one_is_not() {
    let redis = Redis::with("--maxmemory 100mb --maxmemory-policy volatile-lru");
    let [gateway, other, _] = fleet(&sharing(&redis.store(), QUOTA));
    gateway.await_log("maxmemory-policy is volatile-lru");
    assert_eq!(gateway.statuses(15, "/?k=a", &[]), [200; 15]);
    redis.cli("config set maxmemory 1");
    eventually("it is evicted", || redis.cli("keys *:limit:*").is_empty());
    redis.cli("config set maxmemory 100mb");
    eventually("all are on the store", || is_up(&gateway) && is_up(&other));
    assert_eq!(gateway.passes("/?k=a", &[]), 5);
    gateway.await_log("has lost quota counters");

    other.admin("DELETE /api/rate_limits/shared/counter?key=a", "");
    let life: u64 = redis.cli(&format!("ttl {}", redis.cli("keys *:limit:*"))).parse().unwrap();
    assert!(life > 10 && remaining(&gateway, "a") == Some(20), "{life}");
}

#[test]
#[ignore = "needs Consul and Redis: run scripts/test"]
fn a_reset_through_one_gateway_holds_on_all_when_the_store_then_fails_or_loses_it() {
    let (redis, consul) = (Redis::start(), Consul::start());
    let flush_redis = || _ = redis.cli("flushall");
    let flush_consul = || _ = consul.call("DELETE /v1/kv/tidegate?recurse", "");
    let stores: [(_, _, &(dyn Fn() + Sync)); 2] =
        [(redis.store(), &redis.process, &flush_redis), (consul.store(), &consul.process, &flush_consul)];
    together(2, |index| {
        let (store, server, lose_data) = &stores[index];
        let [gateway, other, _third] = fleet(&sharing(&format!("{store}, timeout: 2s"), QUOTA));
        for key in ["stalled", "lost", "never-reset"] {
            assert_eq!(gateway.passes(&format!("/?k={key}"), &[]), 20);
        }
        for key in ["stalled", "lost", "used-again"] {
            other.admin(&format!("DELETE /api/rate_limits/shared/counter?key={key}"), "");
        }
        assert_eq!(gateway.statuses(15, "/?k=used-again", &[]), [200; 15]);
        // Nothing shows when a gateway has heard of a reset, which takes two seconds at most.
        pause(4_000);

        server.signal(Signal::STOP);
        eventually("the stall is noticed", || !is_up(&gateway) && !is_up(&other));
        assert_eq!([&gateway, &other].map(|each| each.passes("/?k=stalled", &[])), [6, 6], "a third of the limit");
        server.signal(Signal::CONT);
        eventually("sharing resumes", || is_up(&gateway));

        lose_data();
        let passes = |key| gateway.passes(&format!("/?k={key}"), &[]);
        assert_eq!(["lost", "used-again", "never-reset"].map(passes), [20, 5, 0]);
    });
}

#[test]
#[ignore = "needs Consul: run scripts/test"]
fn a_quota_that_consul_has_lost_is_put_back() {
    let consul = Consul::start();
    let gateway = start(&sharing(&consul.store(), QUOTA));
    assert_eq!(gateway.statuses(15, "/?k=a", &[]), [200; 15]);
    consul.call("DELETE /v1/kv/tidegate?recurse", "");
    assert_eq!(gateway.passes("/?k=a", &[]), 5);
}

/// Passes connections on to `server`, and holds back each of its answers for `milliseconds`.
fn far_away(server: SocketAddr, milliseconds: u64) -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    let relay = |mut from: TcpStream, mut to: TcpStream, delay| {
        std::thread::spawn(move || {
            let mut bytes = vec![0; 1 << 16];
            while let Ok(length @ 1..) = from.read(&mut bytes) {
                pause(delay);
                _ = to.write_all(&bytes[..length]);
            }
            _ = to.shutdown(Shutdown::Both);
        })
    };
    std::thread::spawn(move || {
        for client in listener.incoming().map_while(Result::ok) {
            let Ok(server) = TcpStream::connect(server) else { return };
            relay(client.try_clone().unwrap(), server.try_clone().unwrap(), 0);
            relay(server, client, milliseconds);
        }
    });
    address
}

#[test]
#[ignore = "needs Consul and Redis: run scripts/test"]
fn a_store_whose_round_trip_takes_most_of_the_timeout_is_up_from_the_first_request() {
    let (redis, consul) = (Redis::start(), Consul::start());
    let stores = [
        format!("redis: 'redis://{}/1'", far_away(([127, 0, 0, 1], redis.port).into(), 1_100)),
        format!("consul: 'http://{}'", far_away(consul.address, 1_100)),
    ];
    together(2, |index| {
        let gateway =
            start(&sharing(&format!("{}, timeout: 2s", stores[index]), &format!("{AMPLE}, on_store_failure: deny")));
        assert_eq!(gateway.statuses(2, "/", &[]), [200; 2]);
        assert_eq!(gateway.metric("store_failures_total", &[]), 0.0);
    });
}

#[test]
#[ignore = "needs Redis: run scripts/test"]
fn a_sentinel_that_is_outvoted_or_names_a_replica_is_not_followed() {
    let (servers, stray) = (Sentinel::start(), Redis::start());
    let watching = |server: &Redis| {
        let folder = Folder::new();
        folder.write("sentinel.conf", format!("sentinel monitor shop 127.0.0.1 {} 9\n", server.port));
        Redis::launch(folder, free_port(), "sentinel.conf --sentinel --port PORT")
    };
    let demoted = Redis::with(&format!("--replicaof 127.0.0.1 {} --replica-read-only no", free_port()));
    let (of_stray, of_demoted, second) = (watching(&stray), watching(&demoted), watching(&servers.master));
    for sentinels in [vec![&of_stray, &servers.sentinel, &second], vec![&of_demoted, &servers.sentinel]] {
        let urls: Vec<String> = sentinels.iter().map(|sentinel| sentinel.url()).collect();
        let store = format!("redis_sentinel: {{master: shop, sentinels: {urls:?}}}, prefix: of-{}", urls.len());
        assert_eq!(start(&sharing(&store, "rate: 3/h, on_store_failure: deny")).passes("/", &[]), 3);
    }
    let counters = [&servers.master, &stray, &demoted].map(|server| server.cli("keys *:limit:*").lines().count());
    assert_eq!(counters, [2, 0, 0]);
}

#[test]
#[ignore = "needs Redis: run scripts/test"]
fn a_frozen_replica_does_not_keep_a_cluster_from_loading_its_scripts() {
    let cluster = Cluster::start();
    let replica = Redis::with(&format!("--cluster-enabled yes --cluster-port {}", free_port()));
    let master = &cluster.0[0];
    master.cli("config set repl-diskless-sync-delay 0");
    let (id, ports) = (master.cli("cluster myid"), [replica.port, master.port]);
    master.cli(&format!(
        "--cluster add-node 127.0.0.1:{} 127.0.0.1:{} --cluster-slave --cluster-master-id {id}",
        ports[0], ports[1]
    ));
    eventually("all list the replica", || {
        cluster.0.iter().all(|node| node.cli("cluster slots").lines().any(|line| line == replica.port.to_string()))
    });
    let config = sharing(&cluster.store(), &format!("{AMPLE}, on_store_failure: deny"));
    let gateway = start(&(config + "workers: 1\n"));
    assert_eq!(gateway.get("/").status, 200);
    replica.process.signal(Signal::STOP);
    for node in &cluster.0 {
        node.cli("script flush");
    }
    assert_eq!(gateway.statuses(5, "/", &[]), [200; 5]);
}

#[test]
#[ignore = "needs Redis: run scripts/test"]
fn a_cluster_node_that_is_named_as_a_single_server_is_pointed_out() {
    let cluster = Cluster::start();
    let gateway = start(&sharing(&cluster.0[0].store(), &format!("{AMPLE}, key: query:k")));
    for key in 0..30 {
        gateway.get(&format!("/?k={key}"));
    }
    gateway.await_log("list it under `redis_cluster`");
}

#[test]
#[ignore = "needs Consul and faketime: run scripts/test"]
fn gateways_on_consul_keep_one_time_whatever_their_own_clocks_say() {
    let consul = Consul::start();
    // Each gateway has an agent of its own, whose `Date` is as wrong as its host's clock.
    let with_clock = |hours_ahead: u64| {
        let server = consul.address;
        let agent = Upstream::answering(move |request| {
            let line = request.first_line.trim_end_matches(" HTTP/1.1");
            let answer = Wire::to(server).send(line, &[], request.text().as_bytes());
            let date = std::time::SystemTime::now() + std::time::Duration::from_secs(3_600 * hours_ahead);
            response(answer.status, &[&format!("Date: {}", httpdate::fmt_http_date(date))], answer.text())
        });
        let folder = Folder::new();
        folder.write("tidegate.yaml", completed(&sharing(&format!("consul: '{agent}'"), "rate: 10/h")));
        let mut command = folder.command(BINARY, &["run"]);
        let preload = output_of(&mut folder.command(program("faketime"), &["-f", "+0", "printenv", "LD_PRELOAD"]));
        command.env("LD_PRELOAD", preload.trim()).env("FAKETIME", format!("+{hours_ahead}h"));
        command.env("FAKETIME_DONT_FAKE_MONOTONIC", "1");
        (folder.launch(command), agent)
    };
    let (first, _first_agent) = with_clock(0);
    assert_eq!(first.passes("/", &[]), 10);
    let (ahead, _second_agent) = with_clock(2);
    assert_eq!(ahead.passes("/", &[]), 0);
    eventually("they see each other", || {
        [&first, &ahead].iter().all(|gateway| gateway.status()["stores"]["main"]["gateways"] == 2)
    });
}
