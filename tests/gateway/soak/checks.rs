//! What must hold at the end of the soak. Each check prints its figures.

use std::time::Duration;

use super::LOAD;
use super::callers::USERS;
use super::clients::{Seen, UNANSWERED};
use super::rig::{HOST, LASTING, QUOTA, REQUESTS_PER_SECOND, Rig, TOKENS_PER_SECOND, UPGRADED};
use crate::support::*;

pub fn every_feature_was_used(rig: &Rig, seen: &Seen) {
    for (route, _) in LOAD.into_iter().chain([("socket", 0)]) {
        let mut statuses = std::collections::BTreeMap::<u16, u64>::new();
        for ((_, _, status), count) in seen.answers.lock().iter().filter(|((_, other, _), _)| *other == route) {
            *statuses.entry(*status).or_default() += count;
        }
        println!("{route}: {statuses:?}");
        let expected: &[u16] = match route {
            "socket" => &[101],
            "orders" => &[202, 503],
            "account" => &[200, 401],
            "limited" | "chat" | "quota" => &[200, 429],
            _ => &[200],
        };
        assert!(expected.iter().all(|status| statuses.contains_key(status)), "{route}");
    }
    let lasting = &rig.gateways[LASTING];
    let hits =
        ["route=account", "route=catalog"].map(|route| lasting.metric("cache_requests_total", &[route, "result=hit"]));
    let (ejections, rollbacks) =
        (lasting.metric("upstream_ejections_total", &[]), rig.times_logged("rolled itself back"));
    println!("{hits:?} private and public cache hits, {ejections} ejections, {rollbacks} rollbacks logged");
    assert!(hits.iter().all(|hits| *hits > 0.0) && ejections > 0.0 && rollbacks > 0);
    let sides: std::collections::HashSet<_> = seen.sides.lock().values().cloned().collect();
    assert_eq!(sides.len(), 2, "a side of the split had no user");
}

pub fn metrics_agree_with_clients(rig: &Rig, seen: &Seen) {
    let counted = |labels: &[&str]| rig.gateways[LASTING].metric("requests_total", labels) as u64;
    for (route, _) in LOAD {
        let label = format!("route={route}");
        assert_eq!(counted(&[&label]), seen.count(&[LASTING], route, |_| true), "{route}");
        for ((gateway, other, status), count) in seen.answers.lock().iter() {
            if (*gateway, *other) == (LASTING, route) && *status != UNANSWERED {
                assert!(counted(&[&label, &format!("status={status}")]) >= *count, "{route} {status}");
            }
        }
    }
}

pub fn limits_held(rig: &Rig, seen: &Seen, seconds: f64) {
    // Each time that a gateway loses the store, it starts on its half of a burst.
    let outages = rig.times_logged("store main is down");
    let allowed_seconds = seconds + 1.0 + outages as f64 / 2.0;
    let admitted = seen.count(&[LASTING, UPGRADED], "limited", |status| status != 429) as f64;
    let tokens = seen.tokens.lock().values().map(|tokens| tokens.certain).sum::<u64>() as f64;
    let [most_admitted, most_tokens] = [REQUESTS_PER_SECOND, TOKENS_PER_SECOND].map(|rate| rate * allowed_seconds);
    println!(
        "over {outages} store outages, the shared limits passed {admitted} of at most {most_admitted:.0} requests, \
         and {tokens} of at most {most_tokens:.0} tokens"
    );
    assert!(outages > 0 && admitted <= most_admitted && tokens <= most_tokens);
    for gateway in [LASTING, UPGRADED] {
        assert_eq!(seen.count(&[gateway], "quota", |status| status != 429), QUOTA, "the quota of gateway {gateway}");
    }
}

pub fn no_write_was_lost(rig: &Rig, seen: &Seen) {
    let mut dead_letters = 0;
    eventually("the queues empty", || {
        let before = dead_letters;
        let is_empty = rig.metric("queue_depth", &[]) == 0.0;
        for gateway in &rig.gateways {
            for letter in gateway.admin("GET /api/queue/dead_letters", "").json().as_array().unwrap() {
                gateway.admin(&format!("POST /api/queue/dead_letters/{}/retry?overwrite=true", letter["id"]), "");
                dead_letters += 1;
            }
        }
        is_empty && dead_letters == before
    });
    let (accepted, delivered) = (seen.accepted_orders.lock(), rig.service.orders.lock());
    let lost = accepted.iter().filter(|order| !delivered.contains(*order)).count();
    println!("{} orders accepted, {dead_letters} dead letters retried, {lost} lost", accepted.len());
    assert_eq!(lost, 0);
}

pub fn usage_is_what_callers_got(rig: &Rig, seen: &Seen) {
    // The clock has jumped, so some of it is on other days.
    let today = jiff::tz::Offset::UTC.to_datetime(jiff::Timestamp::now()).date();
    let [from, to] = [-2, 3].map(|days| today + jiff::Span::new().days(days));
    let billed = || {
        let report = rig.gateways[LASTING].admin(&format!("GET /api/usage?from={from}&to={to}"), "").json();
        let mut billed = [0; USERS as usize];
        for row in report["usage"].as_array().into_iter().flatten() {
            billed[row["caller"].as_str().unwrap().parse::<usize>().unwrap()] += row["used"].as_u64().unwrap();
        }
        billed
    };
    let tokens = seen.tokens.lock();
    let of_user = |user: usize| tokens.get(&user.to_string()).copied().unwrap_or_default();
    eventually("all usage is in the report", || {
        billed().iter().enumerate().all(|(user, used)| *used >= of_user(user).certain)
    });
    let billed = billed();
    let [certain, possible] =
        [tokens.values().map(|each| each.certain).sum::<u64>(), tokens.values().map(|each| each.possible).sum()];
    println!(
        "{} tokens billed: {certain} in whole answers, and up to {possible} in broken ones",
        billed.iter().sum::<u64>()
    );
    for (user, used) in billed.into_iter().enumerate() {
        assert!(used <= of_user(user).certain + of_user(user).possible, "user {user} is billed too much");
    }
}

pub fn certificates_were_renewed(rig: &Rig, seen: &Seen, seconds: f64) {
    /// A third of this outlasts a few failed orders and their growing waits.
    const LONG_LIFETIME: u64 = 600;
    for gateway in &rig.gateways {
        rig.pebble.await_certificate(gateway, HOST);
    }
    let (served, lapses, orders) = (
        seen.certificates.lock().len(),
        seen.count(&[LASTING, UPGRADED], "tls", |status| status == UNANSWERED),
        rig.pebble.orders(),
    );
    println!(
        "{served} certificates of {} s served, from {orders} orders; {lapses} failed handshakes",
        rig.certificate_seconds
    );
    assert!(served > 1 && (lapses == 0 || rig.certificate_seconds < LONG_LIFETIME));
    // While the store is down each gateway orders alone, and a clock that jumps ahead makes a certificate due.
    let (renewals, rounds) = (1.5 * seconds / rig.certificate_seconds as f64, rig.take_overs as f64 / 2.0);
    assert!(orders as f64 <= 2.0 * (renewals + 2.0 * rounds + 2.0));
}

pub fn nothing_leaked(rig: &Rig, footprints: &[[(u64, usize); 2]], length: Duration) {
    eventually("nothing is left in flight", || {
        rig.metric("concurrency_in_flight", &[]) + rig.metric("connections", &[]) == 0.0
    });
    for index in [LASTING, UPGRADED] {
        let quarters: Vec<_> = footprints
            .chunks(footprints.len().div_ceil(4))
            .map(|quarter| {
                quarter.iter().map(|both| both[index]).fold((0, 0), |most, now| (most.0.max(now.0), most.1.max(now.1)))
            })
            .collect();
        println!("gateway {index}: the most kB and open files in each quarter: {quarters:?}");
        // Caches fill for minutes, so a short run shows only a gross leak. `leaks` finds the small ones.
        // The upgraded gateway's are always filling, so its peaks scatter as widely in a long run.
        let is_settled = index == LASTING && length >= Duration::from_secs(1_800);
        let allowed_kilobytes = if is_settled { quarters[1].0 / 10 } else { 40_000 };
        assert!(quarters[3].0 < quarters[1].0 + allowed_kilobytes && quarters[3].1 < quarters[1].1 + 25);
    }
}
