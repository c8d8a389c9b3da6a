//! `buffer_request`.

use crate::support::*;

fn chunked(body: &[u8]) -> Vec<u8> {
    let chunks = body.chunks(50_000).chain([&[][..]]);
    chunks.flat_map(|chunk| [format!("{:x}\r\n", chunk.len()).as_bytes(), chunk, b"\r\n"].concat()).collect()
}

#[test]
fn a_slow_upload_holds_no_place_at_the_upstream() {
    let upstream = Upstream::named("a");
    let gateway = start(&format!("routes: {{all: {{upstream: '{upstream}', buffer_request: true, concurrency: 1}}}}"));
    let mut slow = gateway.connect();
    assert_eq!(
        slow.begin("POST /slow", &["Content-Length: 4", "Expect: 100-continue"], b"").head().unwrap().status,
        100
    );
    slow.write("ab");
    assert_eq!((gateway.get("/").status, upstream.connections()), (200, 1));
    assert_eq!(slow.write("cd").message().unwrap().status, 200);
    assert_eq!((upstream.last().text(), upstream.last().header("expect")), ("abcd".to_owned(), None));
}

#[test]
fn a_body_of_any_size_gets_a_length_and_can_be_sent_again() {
    let (failing, spare) = (Upstream::named("failing"), Upstream::named("spare"));
    failing.set_status(503);
    let gateway = start(&format!(
        "routes: {{all: {{upstream: '{failing}', buffer_request: true, fallback: {{upstream: '{spare}'}}}}}}"
    ));
    for size in [0, 10, 1 << 20, (1 << 20) + 1, 5_000_000] {
        let body: Vec<u8> = (0..size).map(|index| (index % 251) as u8).collect();
        for (headers, on_wire) in [(&["Transfer-Encoding: chunked"][..], chunked(&body)), (&[], body.clone())] {
            assert_eq!(gateway.send("PUT /", headers, &on_wire).text(), "spare", "{size} {headers:?}");
            for got in [failing.last(), spare.last()] {
                assert!(got.header("transfer-encoding").is_none() && got.body == body, "{size} {headers:?}");
            }
        }
    }
    let left: Vec<_> = std::fs::read_dir(gateway.folder.path("tidegate-state")).unwrap().flatten().collect();
    assert!(left.iter().all(|file| file.metadata().unwrap().len() < 1 << 20));
}

#[test]
fn a_body_that_is_refused_broken_off_or_cannot_be_kept_never_reaches_the_upstream() {
    let (upstream, folder) = (Upstream::named("a"), Folder::new());
    let gateway = folder.start(&format!(
        "
        state_dir: state
        rate_limits: {{once: {{rate: 1/day}}}}
        routes:
          all: {{upstream: '{upstream}', buffer_request: true}}
          small: {{path: /small, upstream: '{upstream}', buffer_request: true, max_body_size: 2MB, rate_limits: once}}"
    ));
    let large = vec![b'x'; 2_000_001];
    assert_eq!(gateway.send("POST /small", &["Transfer-Encoding: chunked"], &chunked(&large)).status, 413);
    assert_eq!(gateway.send("POST /small", &["Content-Length: 9", "Expect: 100-continue"], b"").status, 429);
    assert_eq!(gateway.send("POST /", &["Content-Length: 1073741825"], b"").status, 413);
    gateway.connect().begin("POST /", &["Content-Length: 3000000"], &large).finish();
    eventually("the broken upload ends", || gateway.metric("requests_total", &["route=all"]) == 2.0);

    std::fs::remove_dir_all(folder.path("state")).unwrap();
    folder.write("state", "not a folder");
    assert_eq!(gateway.send("POST /", &["Content-Length: 3000000"], b"").status, 503);
    gateway.await_log("cannot buffer a request's body");
    assert_eq!(upstream.connections(), 0);
}
