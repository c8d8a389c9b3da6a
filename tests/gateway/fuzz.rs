//! Seeded mutations of valid input, through each parser that the gateway has of its own. `FUZZ_ROUNDS` runs more.

mod credentials;
mod logs;
mod templates;
mod usage;

use std::net::IpAddr;
use std::rc::Rc;

use fastrand::Rng;
use http::{HeaderMap, HeaderValue};
use tidegate::config::{Config, Format, Layer, Source};
use tidegate::features::store::memory::{Allowance, KeyHash, Table};
use tidegate::http::load_report;
use tidegate::http::routing::{Miss, Peer, Request, Router, client, path, text};
use tidegate::policy::limiter::Verdict;

use crate::support::*;

const SPLINTERS: [&str; 40] = [
    "0",
    "-1",
    "1",
    "2000000000",
    "18446744073709551615",
    "1e308",
    "NaN",
    "366d",
    "1ms",
    "/month",
    "%",
    "%2e",
    "%2F",
    "..",
    "/",
    ";",
    ":",
    ",",
    "=",
    "\"",
    "'",
    "{",
    "}",
    "[",
    "]",
    "{*a}",
    "*a",
    "&a ",
    "<<: ",
    "${",
    "~",
    "\n",
    "\r\n",
    "\t",
    " ",
    "é",
    "\u{feff}",
    "\0",
    "auto",
    "::ffff:",
];

pub fn mutations(samples: &[&str], usual_rounds: usize) -> impl Iterator<Item = String> {
    let rounds = usual_rounds * std::env::var("FUZZ_ROUNDS").map_or(1, |times| times.parse().unwrap());
    let mut random = Rng::with_seed(0xf022);
    (0..rounds).map(move |_| {
        let mut text = random.choice(samples).unwrap().to_string();
        for _ in 0..random.usize(1..4) {
            let start = text.floor_char_boundary(random.usize(..=text.len()));
            // Often a whole word or number, which keeps the rest valid and so reaches the code behind the parser.
            let word = text[start..].find(|letter: char| !letter.is_ascii_alphanumeric()).unwrap_or(0);
            let end = text.floor_char_boundary(start + if random.bool() { word } else { random.usize(..3) });
            let doubled = text[start..end].repeat(random.usize(..4));
            text.replace_range(
                start..end,
                if random.u8(..4) == 0 { &doubled } else { random.choice(SPLINTERS).unwrap() },
            );
        }
        text
    })
}

fn load(folder: &Folder, text: &str, layers: &[Layer]) -> Option<Config> {
    let source = Source::generated("fuzz", folder.path(""), text.to_owned());
    let loaded = source.load_under(layers, &mut Default::default());
    assert!(
        loaded.as_ref().err().is_none_or(|problems| problems.lines().count() > 0),
        "refused with no reason: {text}"
    );
    loaded.ok().map(|(config, _)| config)
}

#[test]
fn a_config_loads_or_is_refused_with_a_reason_and_its_limits_work() {
    let samples = [
        "rate_limits:\n  a: {rate: 5/10s, burst: 7, max_wait: 2s, key: [ip, header:K], exempt: 10.0.0.0/8, count_statuses: 4xx}\n  \
         b: {rate: 9/day, tiers: {by: query:p, rates: {x: 3/h}}}\n  c: {algorithm: leaky_bucket, rate: 3/s, max_wait: 9s}\n  \
         d: {algorithm: sliding_window, rate: 2000/min, scale_with_load: {high: 90%}}\nroutes: {a: {respond: {json: [1]}}}",
        "state_dir: s\nx-a: &a {timeout: 2s}\nupstreams: {u: {<<: *a, servers: 'http://a:1', concurrency: {min: 2}, retries: 2}}\n\
         flags: {f: {percent: 5, when: {shedding: u}}}\ncircuit_breakers: {u: {error_rate_threshold: 0.5}}\nroutes:\n  r:\n    \
         path: /a/{id}\n    host: '*.a.b'\n    upstream: u\n    max_body_size: 1MB\n    cors: {origins: 'https://*.a.b'}\n    \
         parts: {p: {upstream: u, path: '/{id}'}}\n    fallback: [stale: 1m, queue: {max_age: 1h}]",
        "listen: ['[::1]:1', 2]\nstores: {s: {redis: 'redis://u:p@a/1', prefix: a/b}}\nfleet: {store: s}\nalerts: [webhook: 'http://a/b']\n\
         rate_limits: {a: {rate: 9/s, store: s, shards: 3, auto_tune: {min: 1, max: 20/s, latency_target: 1s}}}\n\
         rules_from: [nacos: {url: 'http://a', data_id: '${A:-b}'}]",
    ];
    let (folder, mut loaded) = (Folder::new(), 0);
    for config in mutations(&samples, 6_000).filter_map(|text| load(&folder, &text, &[])) {
        loaded += 1;
        for rule in
            config.rate_limits.values().flat_map(|limit| [1.0, 0.01, 100.0].map(|factor| limit.rule.scaled(factor)))
        {
            let (table, mut first) =
                (Table::new(rule, false, Allowance::new(std::sync::Arc::new(isize::MAX.into()))), Verdict::default());
            table.admit(KeyHash(0), 1 << 50, rule.capacity(), |verdict| {
                std::mem::replace(&mut first, verdict) != verdict
            });
            table.admit(KeyHash(0), 1 << 50, 1, |second| {
                assert!(first.admitted && (!second.admitted || second.wait > 0), "{rule:?}");
                true
            });
        }
    }
    assert!(loaded > 300, "{loaded}");
}

#[test]
fn tier_files_and_sentinels_rules_load_or_are_refused_with_a_reason() {
    let folder = Folder::new();
    let config = "rate_limits: {a: {rate: 1/s, tiers: {by: header:K, file: keys.csv, rates: {pro: 2/s}}}}\nroutes: {a: {respond: {}}}";
    let files = mutations(&["Keys\n\nkey,name,tier\n\"a,1\",Ann,pro\nb,Bo,free\n", "a;pro\nb;pro"], 1_000);
    let loads: Vec<bool> = files.map(|csv| load(folder.write("keys.csv", csv), config, &[]).is_some()).collect();
    assert!(count(&loads, true) > 500 && count(&loads, false) > 10, "{}", count(&loads, true));
    let rules = r#"[{"resource":"a","count":2.5,"grade":1,"controlBehavior":2,"intervalSec":3,"burst":1,"timeWindow":9,"statIntervalMs":5,
        "paramItem":{"parseStrategy":2,"fieldName":"K"}}]"#;
    let formats = [Format::SentinelFlow, Format::SentinelGatewayFlow, Format::SentinelDegrade, Format::Tidegate];
    let samples = [rules];
    let layers = mutations(&samples, 4_000).zip(formats.into_iter().cycle()).map(|(text, format)| Layer {
        name: "n".into(),
        format,
        text,
    });
    assert!(layers.filter_map(|layer| load(&folder, "routes: {a: {respond: {}}}", &[layer])).count() > 100);
}

fn request_for(target: &str) -> Option<Request> {
    let head = http::Request::get(target).header("host", "a").body(()).ok()?.into_parts().0;
    Some(Request::new(head, Rc::new(Peer::new([127, 0, 0, 1].into(), false, None)), &Default::default()))
        .filter(|request| request.defect.is_none())
}

#[test]
fn a_path_that_nginx_serves_from_a_guarded_place_meets_that_route_or_is_refused() {
    let config = load(&Folder::new(), "routes: {a: {prefix: /a/b, respond: {}}, rest: {respond: {}}}", &[]).unwrap();
    let (router, mut random) = (Router::new(config.routes.values()), Rng::with_seed(0xf022));
    let (mut routed, mut refused) = (0, 0);
    for _ in 0..50_000 {
        let mut target = "/".to_owned();
        for _ in 0..random.usize(2..8) {
            target +=
                random.choice(["a", "a", "b", "b", "", ".", "..", "%2e.", "..;", "a;", ";", "\\", "%5C"]).unwrap();
            target += random.choice(["/", "%2F"]).unwrap();
        }
        let request = request_for(&target).unwrap();
        if text::plain(request.target.path()).starts_with(b"/a/b/") {
            match router.find(&request, &request.method) {
                Ok(0) => routed += 1,
                Err(Miss::AmbiguousPath) => refused += 1,
                other => panic!("{target}: {other:?}"),
            }
        }
    }
    assert!(routed > 100 && refused > 100, "{routed} and {refused}");
}

#[test]
fn a_path_keeps_no_dot_segment_and_meets_the_route_of_what_is_sent_on() {
    let config =
        load(&Folder::new(), "routes: {a: {prefix: /admin, respond: {}}, b: {path: '/{x}/{*y}', respond: {}}}", &[])
            .unwrap();
    let router = Router::new(config.routes.values());
    let mut checked = 0;
    for request in mutations(&["/public/../admin/./a;b=c//%2e%2E/d?e=/../f", "http://a/x/%41dmin/"], 50_000)
        .filter_map(|target| request_for(&target))
    {
        let sent = request.target.to_string();
        assert!(
            path::segments(request.target.path()).all(|segment| !matches!(&*path::value_of(segment), b"." | b"..")),
            "{sent}"
        );
        let again = request_for(&sent).unwrap();
        assert!(
            again.target == request.target
                && router.find(&again, &again.method) == router.find(&request, &request.method),
            "{sent}"
        );
        checked += 1;
    }
    assert!(checked > 10_000, "{checked}");
}

#[test]
fn nothing_that_a_client_writes_before_its_proxys_entry_picks_its_address() {
    let config = load(&Folder::new(), "trusted_proxies: 10.0.0.0/8\nroutes: {a: {respond: {}}}", &[]).unwrap();
    let samples = ["1.1.1.1, [2001:db8::1]:443,10.0.0.3:80, unknown"];
    for value in
        mutations(&samples, 20_000).filter_map(|text| HeaderValue::try_from(text + ", 203.0.113.9, 10.0.0.2").ok())
    {
        let headers = HeaderMap::from_iter([(http::HeaderName::from_static("x-forwarded-for"), value)]);
        assert_eq!(
            client::behind([10, 0, 0, 1].into(), &headers, &config.trusted_proxies).address,
            IpAddr::from([203, 0, 113, 9])
        );
    }
}

#[test]
fn a_load_report_is_ignored_or_holds_usable_numbers() {
    let samples = [r#"JSON {"cpu_utilization": 0.5}"#, "TEXT cpu_utilization=0.3, mem_utilization=1"];
    let mut parsed = 0;
    for text in mutations(&samples, 30_000) {
        let Some(load) = HeaderValue::try_from(&text).ok().and_then(|value| load_report::parse(&value)) else {
            continue;
        };
        assert!([load.cpu, load.memory].iter().all(|share| share.is_finite() && *share >= 0.0), "{text}");
        parsed += 1;
    }
    assert!(parsed > 1_000, "{parsed}");
}
