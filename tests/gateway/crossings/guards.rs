//! Each guard against each way. A cell first sees a request served, then trips the guard and asks again.

use super::Outcome::{Held, Refused, Served, Skipped};
use super::Way::*;
use super::fixture::{Fixture, PRO_KEY, Request};
use super::{Outcome, WAYS, Way, check_all};
use crate::support::*;
use Cell::*;

pub struct Guard {
    pub name: &'static str,
    settings: &'static str,
    /// Brings the gateway or the request to where the guard must act.
    trip: fn(&Fixture, &mut Request),
    cell: fn(Way) -> Cell,
}

#[derive(Clone, Copy)]
enum Cell {
    /// The outcome, with nothing sent to the way's upstream.
    Stops(Outcome),
    /// The outcome, though the way's upstream may have been asked by then, and why.
    StopsLate(Outcome, &'static str),
    /// The request is served all the same, and why.
    Passes(&'static str),
}

const NO_UPSTREAM: Cell = Passes("the answer needs nothing of the guarded upstream");
const ONLY_LIMITS: Cell = Passes("the service judges only the rate limits that it is asked about");
const STANDS_IN: Cell = Passes("a fallback is there to answer when the main target may not");
const PART_GOES_FIRST: &str = "a part is fetched beside the main request";

pub const GUARDS: &[Guard] = &[
    Guard {
        name: "route rate limit",
        settings: "{rate_limits: {limit: {rate: 5/h}}, routes: {guarded: {rate_limits: limit}, fixed: {rate_limits: limit}}}",
        trip: use_up_limit,
        cell: shared_rate_limit,
    },
    Guard {
        name: "default rate limit",
        settings: "{rate_limits: {limit: {rate: 5/h}}, defaults: {rate_limits: limit}}",
        trip: use_up_limit,
        cell: shared_rate_limit,
    },
    Guard {
        name: "caller's rate limit",
        settings: "{rate_limits: {limit: {rate: 5/h, key: ip}}, defaults: {rate_limits: limit}}",
        trip: use_up_limit,
        cell: callers_rate_limit,
    },
    Guard {
        name: "rate limit behind a flag",
        settings: "
            rate_limits: {limit: {rate: 5/h, key: ip}}
            flags: {flag: {}}
            routes: {guarded: {rate_limits: limit, degrade_on: flag}, fixed: {rate_limits: limit}}",
        trip: |fixture, request| {
            use_up_limit(fixture, request);
            turn_flag_on(fixture, request);
        },
        cell: |way| match way {
            Main | Side | Retry | Hedge | WebSocket | Cached | Fixed | Part | FallbackUpstream => Stops(Refused(503)),
            FallbackFixed | Stale => Passes("a degraded request is charged only if it costs an upstream something"),
            Queued => Stops(Refused(429)),
            LimitService => Stops(Refused(403)),
        },
    },
    Guard {
        name: "upstream rate limit",
        settings: "
            rate_limits: {limit: {rate: 5/h}}
            upstreams: {target: {rate_limits: limit}}
            routes: {fixed: {rate_limits: limit}}",
        trip: use_up_limit,
        cell: |way| match way {
            Main | Side | Retry | Hedge | WebSocket | Stale => Stops(Refused(429)),
            Part | FallbackUpstream => Stops(Skipped),
            Fixed | FallbackFixed | Cached => NO_UPSTREAM,
            Queued => Stops(Held),
            LimitService => Stops(Refused(403)),
        },
    },
    Guard {
        name: "store down",
        settings: "
            stores: {down: {redis: 'redis://NOBODY'}}
            rate_limits: {limit: {key: header:X-Key, skip_missing_key: true, store: down, on_store_failure: deny}}
            defaults: {rate_limits: limit}",
        trip: |_, request| request.headers.push("X-Key: a"),
        cell: |way| match way {
            Main | Side | Retry | Hedge | WebSocket | Cached | Fixed | Part | FallbackUpstream | FallbackFixed | Stale | Queued => {
                Stops(Refused(503))
            }
            LimitService => Stops(Refused(403)),
        },
    },
    Guard {
        name: "in-flight limit",
        settings: "
            in_flight_limits: {one: {limit: 1, key: ip}}
            routes: {guarded: {in_flight_limits: one}, direct: {in_flight_limits: one}}",
        trip: |fixture, _| fixture.occupy("/direct"),
        cell: |way| match way {
            Main | Side | Retry | Hedge | WebSocket | Cached | Fixed | Part | FallbackUpstream | FallbackFixed | Stale => {
                Stops(Refused(429))
            }
            Queued => Stops(Held),
            LimitService => ONLY_LIMITS,
        },
    },
    Guard {
        name: "in-flight limit behind a flag",
        settings: "
            in_flight_limits: {one: {limit: 1, key: ip}}
            flags: {flag: {}}
            routes: {guarded: {in_flight_limits: one, degrade_on: flag}, direct: {in_flight_limits: one}}",
        trip: |fixture, request| {
            fixture.occupy("/direct");
            turn_flag_on(fixture, request);
        },
        cell: |way| match way {
            Main | Side | Retry | Hedge | WebSocket | Cached | Fixed | Part | FallbackUpstream => Stops(Refused(503)),
            FallbackFixed | Stale => STANDS_IN,
            Queued => Stops(Held),
            LimitService => ONLY_LIMITS,
        },
    },
    Guard {
        name: "route concurrency",
        settings: "routes: {guarded: {concurrency: 1}}",
        trip: |fixture, _| fixture.occupy("/guarded/other"),
        cell: |way| match way {
            Main | Side | Retry | Hedge | WebSocket => Stops(Refused(503)),
            Part => StopsLate(Refused(503), PART_GOES_FIRST),
            Fixed | Cached => NO_UPSTREAM,
            FallbackUpstream | FallbackFixed | Stale => STANDS_IN,
            Queued => Stops(Held),
            LimitService => ONLY_LIMITS,
        },
    },
    Guard {
        name: "upstream concurrency",
        settings: "upstreams: {target: {concurrency: 1}}",
        trip: |fixture, _| fixture.occupy("/direct"),
        cell: upstream_unavailable,
    },
    Guard {
        name: "route breaker",
        settings: "{circuit_breakers: {own: {}}, routes: {guarded: {circuit_breaker: own}}}",
        trip: |fixture, _| set(fixture, "circuit_breakers/own", r#"{"state": "open"}"#),
        cell: |way| match way {
            Main | Side | Retry | Hedge | WebSocket | Part => Stops(Refused(503)),
            Fixed | Cached => NO_UPSTREAM,
            FallbackUpstream | FallbackFixed | Stale => STANDS_IN,
            Queued => Stops(Held),
            LimitService => ONLY_LIMITS,
        },
    },
    Guard {
        name: "upstream breaker",
        settings: "circuit_breakers: {target: {}}",
        trip: |fixture, _| set(fixture, "circuit_breakers/target", r#"{"state": "open"}"#),
        cell: upstream_unavailable,
    },
    Guard {
        name: "flag",
        settings: "{flags: {flag: {}}, routes: {guarded: {degrade_on: flag}}}",
        trip: turn_flag_on,
        cell: |way| match way {
            Main | Side | Retry | Hedge | WebSocket | Cached | Fixed | Part => Stops(Refused(503)),
            FallbackUpstream | FallbackFixed | Stale => STANDS_IN,
            Queued => Stops(Held),
            LimitService => ONLY_LIMITS,
        },
    },
    Guard {
        name: "API key",
        settings: "{auth: {keys: {api_keys: keys.csv}}, routes: {guarded: {auth: keys}}}",
        trip: |_, request| request.headers.retain(|line| *line != PRO_KEY),
        cell: |way| before_any_way(way, 401),
    },
    Guard {
        name: "required column",
        settings: "{auth: {keys: {api_keys: keys.csv}}, routes: {guarded: {auth: keys, require: {tier: pro}}}}",
        trip: |fixture, _| {
            fixture.gateway.folder.write("keys.csv", "key,consumer,tier\nthe-key,ann,free\n");
            assert_eq!(fixture.gateway.admin("POST /api/reload", "").status, 200);
        },
        cell: |way| before_any_way(way, 403),
    },
    Guard {
        name: "auth service down",
        settings: "
            auth: {keys: {api_keys: keys.csv}, sso: {forward: 'http://NOBODY'}}
            routes: {guarded: {auth: [keys, sso]}}",
        trip: |_, request| request.headers.retain(|line| *line != PRO_KEY),
        cell: |way| before_any_way(way, 503),
    },
    Guard {
        name: "allowed networks",
        settings: "routes: {guarded: {allow: 127.0.0.0/8, deny: 127.0.0.2}}",
        trip: |_, request| request.client = 2,
        cell: |way| before_any_way(way, 403),
    },
    Guard {
        name: "listed clients",
        settings: ONLY_FIRST_CLIENT,
        trip: |_, request| request.client = 2,
        cell: |way| before_any_way(way, 410),
    },
    Guard {
        name: "listed clients behind an untrusted proxy",
        settings: ONLY_FIRST_CLIENT,
        trip: |_, request| request.headers.push("X-Forwarded-For: 192.0.2.1"),
        cell: |way| before_any_way(way, 403),
    },
    Guard {
        name: "methods",
        settings: "routes: {guarded: {methods: [GET, PUT]}, rest: null}",
        trip: |_, request| request.method = "DELETE",
        cell: |way| before_any_way(way, 405),
    },
    Guard {
        name: "host",
        settings: "routes: {guarded: {host: localhost}, rest: null}",
        trip: |_, request| request.headers.push("Host: other.test"),
        cell: |way| before_any_way(way, 404),
    },
    Guard {
        name: "body size",
        settings: SMALL_BODIES,
        trip: |_, request| request.body = b"123456789".into(),
        cell: |way| before_any_way(way, 413),
    },
    Guard {
        name: "chunked body size",
        settings: SMALL_BODIES,
        trip: |_, request| {
            request.headers.push("Transfer-Encoding: chunked");
            request.body = b"9\r\n123456789\r\n0\r\n\r\n".into();
        },
        cell: |way| match way {
            Main | Side | Retry | Hedge | WebSocket | Cached | FallbackUpstream | FallbackFixed | Stale | Queued => Stops(Refused(413)),
            Part => StopsLate(Refused(413), PART_GOES_FIRST),
            Fixed => Passes("the body is never read"),
            LimitService => ONLY_LIMITS,
        },
    },
    Guard {
        name: "path readings",
        settings: "routes: {guarded: {rate_limits: limit}, rest: {respond: null, upstream: target}}",
        trip: |_, request| request.path = "/guarded%2Fa",
        cell: ambiguous_path,
    },
    Guard {
        name: "hidden dot segments",
        settings: "{}",
        trip: |_, request| request.path = "/guarded/..%2Fdirect",
        cell: ambiguous_path,
    },
    Guard {
        name: "order of writes",
        settings: "
            flags: {flag: {enabled: true}}
            routes:
              queueing: {prefix: /queueing, replace_prefix: /guarded, upstream: target, degrade_on: flag, fallback: [queue: {}]}",
        trip: |fixture, request| {
            assert_eq!(fixture.gateway.send("PUT /queueing/a", &[], b"").status, 202);
            request.method = "PUT";
        },
        cell: |way| match way {
            Main | Side | Retry | Hedge | WebSocket | Cached | Stale => Stops(Refused(503)),
            FallbackUpstream => Stops(Skipped),
            Part => Passes("a part is fetched with a GET"),
            Fixed | FallbackFixed => NO_UPSTREAM,
            Queued => Stops(Held),
            LimitService => ONLY_LIMITS,
        },
    },
];

const ONLY_FIRST_CLIENT: &str = "routes: {guarded: {prefix: null, match: {starts_with: /guarded, clients: 127.0.0.1}}}";
const SMALL_BODIES: &str = "routes: {guarded: {max_body_size: 8}}";

fn shared_rate_limit(way: Way) -> Cell {
    if way == Queued { Stops(Held) } else { callers_rate_limit(way) }
}

fn callers_rate_limit(way: Way) -> Cell {
    match way {
        Main | Side | Retry | Hedge | WebSocket | Cached | Fixed | Part | FallbackUpstream | FallbackFixed | Stale
        | Queued => Stops(Refused(429)),
        LimitService => Stops(Refused(403)),
    }
}

fn upstream_unavailable(way: Way) -> Cell {
    match way {
        Main | Side | Retry | Hedge | WebSocket => Stops(Refused(503)),
        Part | FallbackUpstream => Stops(Skipped),
        Fixed | FallbackFixed | Cached => NO_UPSTREAM,
        Stale => STANDS_IN,
        Queued => Stops(Held),
        LimitService => ONLY_LIMITS,
    }
}

fn before_any_way(way: Way, status: u16) -> Cell {
    match way {
        Main | Side | Retry | Hedge | WebSocket | Cached | Fixed | Part | FallbackUpstream | FallbackFixed | Stale
        | Queued => Stops(Refused(status)),
        LimitService => ONLY_LIMITS,
    }
}

/// The service is asked about a limit by route, which needs the path too.
fn ambiguous_path(way: Way) -> Cell {
    if way == LimitService { Stops(Refused(400)) } else { before_any_way(way, 400) }
}

fn use_up_limit(fixture: &Fixture, _: &mut Request) {
    assert_eq!(fixture.gateway.statuses(6, "/fixed", &[]).last(), Some(&429));
}

fn turn_flag_on(fixture: &Fixture, _: &mut Request) {
    set(fixture, "flags/flag", r#"{"enabled": true}"#);
}

fn set(fixture: &Fixture, what: &str, json: &str) {
    assert_eq!(fixture.gateway.admin(&format!("PUT /api/{what}"), json).status, 200);
}

fn check(guard: &Guard, way: Way) {
    let nobody = Nobody::new();
    let settings = guard.settings.replace("NOBODY", &nobody.address().to_string());
    let cell = (guard.cell)(way);
    let expected = match cell {
        Stops(outcome) | StopsLate(outcome, _) => outcome,
        Passes(_) => Served,
    };
    let fixture = Fixture::start(way, &settings);
    let mut request = fixture.request();
    fixture.keep_copy(&request);
    fixture.expect(&fixture.send(&request), Served);
    fixture.hang_up();

    (guard.trip)(&fixture, &mut request);
    let answer = fixture.send(&request);
    fixture.expect(&answer, expected);
    if matches!(cell, Stops(_)) {
        assert_eq!(fixture.received(&answer).len(), 0, "the upstream was asked");
    }
}

#[test]
fn every_guard_meets_every_way() {
    let mut cells = Vec::new();
    for guard in GUARDS {
        for way in WAYS {
            let note = match (guard.cell)(way) {
                Stops(_) => "it must be stopped",
                StopsLate(_, why) | Passes(why) => why,
            };
            cells.push((format!("{} and {way:?} ({note})", guard.name), (guard, way)));
        }
    }
    check_all(cells, |(guard, way)| check(guard, way));
}
