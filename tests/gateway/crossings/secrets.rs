//! Each secret against each way: whether the way's upstream gets it, and that nobody else does.

use super::Outcome::{Refused, Served, Skipped};
use super::Way::*;
use super::fixture::Fixture;
use super::servers::INTERNAL_HEADER;
use super::{Outcome, WAYS, Way, check_all};
use crate::project::files_under;
use crate::support::*;
use Cell::*;

pub struct Secret {
    pub name: &'static str,
    /// Header lines, whose values are the secret.
    lines: &'static [&'static str],
    is_from_client: bool,
    cell: fn(Way) -> Cell,
}

#[derive(Clone, Copy, PartialEq)]
enum Cell {
    /// Every try at the way's upstream has it.
    Sent,
    Withheld,
    /// The way calls no upstream, so there is only the search of the answer and the logs.
    NoUpstream,
}

const SETTINGS: &str = "
    access_log: access.log
    rate_limits: {limit: {rate: 9/h, key: [header:Authorization, cookie:session, query:key]}}
    upstreams:
      target: {request_headers: {set: {X-Target-Key: secret-of-target}, remove: X-Not-For-Target}}
      primary: {request_headers: {set: {X-Primary-Key: secret-of-primary}}}
    defaults: {rate_limits: limit}
    routes:
      guarded:
        request_headers: {set: {X-Route-Key: secret-of-route}, remove: X-Not-For-Route}
        response_headers: {remove: X-Internal}";

const PATH: &str = "/guarded/a?key=secret-in-query";

pub const SECRETS: &[Secret] = &[
    Secret {
        name: "route's set header",
        lines: &["X-Route-Key: secret-of-route"],
        is_from_client: false,
        cell: |way| match way {
            Main | Side | Retry | Hedge | WebSocket | Stale | Queued => Sent,
            Part | FallbackUpstream => Withheld,
            Fixed | FallbackFixed | Cached | LimitService => NoUpstream,
        },
    },
    Secret {
        name: "upstream's set header",
        lines: &["X-Target-Key: secret-of-target"],
        is_from_client: false,
        cell: sent,
    },
    Secret {
        name: "another upstream's set header",
        lines: &["X-Primary-Key: secret-of-primary"],
        is_from_client: false,
        cell: withheld,
    },
    Secret {
        name: "client's value for a set header",
        lines: &["X-Route-Key: secret-forged-1", "X-Target-Key: secret-forged-2"],
        is_from_client: true,
        cell: withheld,
    },
    Secret {
        name: "removed header",
        lines: &["X-Not-For-Route: secret-removed-1", "X-Not-For-Target: secret-removed-2"],
        is_from_client: true,
        cell: withheld,
    },
    Secret { name: "removed response header", lines: &[INTERNAL_HEADER], is_from_client: false, cell: withheld },
    Secret {
        name: "client's credentials",
        lines: &["Authorization: Bearer secret-token", "Cookie: session=secret-cookie"],
        is_from_client: true,
        cell: sent,
    },
    Secret {
        name: "credentials for a proxy",
        lines: &["Proxy-Authorization: Basic secret-for-proxy"],
        is_from_client: true,
        cell: withheld,
    },
    Secret {
        name: "forged gateway header",
        lines: &["Tidegate-Flags: secret-flag", "Tidegate_Consumer: secret-consumer", "Client-Cert: :secret-cert:"],
        is_from_client: true,
        cell: withheld,
    },
    Secret {
        name: "forged proxy header",
        lines: &[
            "X-Forwarded-For: 192.0.2.77",
            "X-Forwarded-Host: secret-host.test",
            "X-Forwarded-User: secret-user",
            "X_Forwarded_Proto: secret-scheme",
            "X-Real-IP: 192.0.2.78",
            "Forwarded: for=192.0.2.79",
        ],
        is_from_client: true,
        cell: withheld,
    },
];

fn sent(way: Way) -> Cell {
    match way {
        Main | Side | Retry | Hedge | WebSocket | Part | FallbackUpstream | Stale | Queued => Sent,
        Fixed | FallbackFixed | Cached | LimitService => NoUpstream,
    }
}

fn withheld(way: Way) -> Cell {
    if sent(way) == Sent { Withheld } else { NoUpstream }
}

/// What becomes of a request that signs its connection in.
fn signed_in(way: Way) -> Outcome {
    match way {
        Main | Side | Retry | WebSocket | Fixed | Part | FallbackUpstream | FallbackFixed | LimitService => Served,
        // Another server, a later request and a delivery are not signed in.
        Hedge | Stale | Cached | Queued => Skipped,
    }
}

/// What becomes of a request with other credentials, after the first caller's.
fn stranger(way: Way) -> Outcome {
    match way {
        Main | Side | Retry | Hedge | WebSocket | Fixed | Part | FallbackUpstream | FallbackFixed | Queued
        | LimitService => Served,
        Stale | Cached => Skipped,
    }
}

fn check_secrets(way: Way) {
    let fixture = Fixture::start(way, SETTINGS);
    let mut request = fixture.request();
    request.path = PATH;
    request.headers.extend(SECRETS.iter().filter(|secret| secret.is_from_client).flat_map(|secret| secret.lines));
    fixture.keep_copy(&request);
    let answer = fixture.send(&request);
    fixture.expect(&answer, Served);

    let tries = fixture.received(&answer);
    for secret in SECRETS {
        let cell = (secret.cell)(way);
        assert_eq!(tries.is_empty(), cell == NoUpstream, "{}", secret.name);
        for received in &tries {
            for line in secret.lines {
                let has_it = received.request.headers.iter().any(|(_, value)| value.contains(value_of(line)));
                assert_eq!(has_it, cell == Sent, "{}: {line}", secret.name);
            }
        }
    }
    assert!(!format!("{:?}", fixture.servers.primary.requests()).contains("secret-of-target"));

    let mut other = request.clone();
    other.headers.retain(|line| !line.starts_with("Authorization"));
    other.headers.push("Authorization: Bearer of-a-stranger");
    fixture.expect(&fixture.send(&other), stranger(way));

    // A refusal puts its caller in the status.
    for _ in 0..9 {
        fixture.gateway.send(&format!("GET /fixed{PATH}"), &request.headers, b"");
    }
    let refusal = fixture.send(&request);
    fixture.expect(&refusal, Refused(if way == LimitService { 403 } else { 429 }));

    let mut shown =
        vec![("the answer".to_owned(), whole(&answer.message)), ("a refusal".into(), whole(&refusal.message))];
    if way == Queued {
        shown.push(("the ticket".into(), whole(&fixture.ticket(&answer))));
    }
    shown.extend(operators_view(&fixture.gateway));
    for (place, text) in shown {
        let values = SECRETS.iter().flat_map(|secret| secret.lines).map(|line| value_of(line));
        for value in values.chain(["secret-"]) {
            assert!(!text.contains(value), "{place} shows {value}: {text}");
        }
    }
}

/// All that the gateway shows or stores, by name.
fn operators_view(gateway: &Gateway) -> Vec<(String, String)> {
    gateway.get("/last");
    eventually("the access log is written", || gateway.folder.read("access.log").contains("/last"));
    let mut texts =
        vec![("the log".to_owned(), gateway.log()), ("the access log".into(), gateway.folder.read("access.log"))];
    for path in ["/metrics", "/api/status", "/api/events", "/api/traffic"] {
        let page = gateway.admin(&format!("GET {path}"), "");
        assert_eq!(page.status, 200, "{path}");
        texts.push((path.to_owned(), page.text()));
    }
    for file in files_under(gateway.folder.path(""), "redb") {
        texts.push((file.display().to_string(), String::from_utf8_lossy(&std::fs::read(file).unwrap()).into_owned()));
    }
    texts
}

fn value_of(line: &str) -> &str {
    line.split_once(": ").unwrap().1
}

fn whole(message: &Message) -> String {
    format!("{:?} {}", message.headers, message.text())
}

fn check_sign_in(way: Way) {
    // One worker has one pool, in which a stranger would find the connection.
    let fixture = Fixture::start(way, "workers: 1");
    let mut request = fixture.request();
    request.headers.push("Authorization: NTLM ann");
    fixture.keep_copy(&request);
    let answer = fixture.send(&request);
    fixture.expect(&answer, signed_in(way));
    let private: Vec<_> = fixture.received(&answer).iter().map(|received| received.connection).collect();
    assert_eq!(private.is_empty(), sent(way) == NoUpstream && way != Cached);

    let answer = fixture.send(&fixture.request());
    fixture.expect(&answer, stranger(way));
    assert!(fixture.received(&answer).iter().all(|received| !private.contains(&received.connection)));
}

fn each_way() -> Vec<(String, Way)> {
    WAYS.map(|way| (format!("{way:?}"), way)).into()
}

#[test]
fn every_secret_meets_every_way() {
    check_all(each_way(), check_secrets);
}

#[test]
fn no_way_shares_a_connection_that_has_signed_in() {
    check_all(each_way(), check_sign_in);
}
