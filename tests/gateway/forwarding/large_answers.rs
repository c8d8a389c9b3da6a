//! Large answers to quick clients, which Linux passes from socket to socket through a pipe.

use crate::support::*;

const MEGABYTE: usize = 1 << 20;

/// For `/ROUTE/SEED/LENGTH`.
fn body_for(path: &str) -> Vec<u8> {
    let numbers: Vec<usize> = path.split('/').filter_map(|part| part.parse().ok()).collect();
    let mut block = [0; 4099];
    fastrand::Rng::with_seed(numbers[0] as u64).fill(&mut block);
    let mut body = block.repeat(numbers[1].div_ceil(block.len()));
    body.truncate(numbers[1]);
    body
}

/// `X-Cut` leaves out the end of the answer, and `X-Extra` adds to it.
fn file_server() -> Upstream {
    Upstream::scripted(|wire, _| {
        while let Ok(request) = wire.message() {
            let mut answer = response(200, &[], body_for(request.first_line.split(' ').nth(1).unwrap()));
            if let Some(cut) = request.header("x-cut") {
                _ = wire.try_write(&answer[..answer.len() - cut.parse::<usize>().unwrap()]);
                return;
            }
            answer.extend(request.header("x-extra").map(|text| response(200, &[], text)).unwrap_or_default());
            _ = wire.try_write(answer);
        }
    })
}

#[track_caller]
fn download(wire: &mut Wire, path: &str, headers: &[&str]) {
    assert!(wire.send(&format!("GET {path}"), headers, b"").body == body_for(path), "{path}");
}

/// A connection on which the client has proved to be quick.
fn quick_client(gateway: &Gateway) -> Wire {
    let mut wire = gateway.connect();
    download(&mut wire, &format!("/plain/0/{}", 4 * MEGABYTE), &[]);
    wire
}

fn open_pipes(gateway: &Gateway) -> usize {
    let files = std::fs::read_dir(format!("/proc/{}/fd", gateway.process.0.id())).unwrap();
    let targets = files.filter_map(|file| std::fs::read_link(file.ok()?.path()).ok());
    targets.filter(|target| target.to_string_lossy().starts_with("pipe:")).count() / 2
}

#[test]
fn every_client_gets_its_own_bytes_also_after_a_pause_and_when_pipes_run_out() {
    let upstream = file_server();
    let gateway = in_front_of(&upstream, "");
    together(48, |client| {
        let mut wire = quick_client(&gateway);
        for length in [MEGABYTE + 1, 20_000, 0, 16 << 10, 300_000] {
            download(&mut wire, &format!("/plain/{client}/{length}"), &[]);
        }
        let paths = [8 * MEGABYTE, MEGABYTE].map(|length| format!("/plain/{client}/{length}"));
        for path in &paths {
            wire.begin(&format!("GET {path}"), &[], b"");
        }
        pause(500);
        for path in &paths {
            assert!(wire.message().unwrap().body == body_for(path), "{path}");
        }
    });
}

#[test]
fn copies_are_made_from_the_real_bytes() {
    let upstream = file_server();
    let gateway = start(&format!(
        "
        routes:
          plain: {{prefix: /plain, upstream: '{upstream}'}}
          cached: {{prefix: /cached, upstream: '{upstream}', cache: 1h}}
          stale: {{prefix: /stale, upstream: '{upstream}', fallback: [stale: 1h]}}
        "
    ));
    let mut wire = quick_client(&gateway);
    download(&mut wire, "/cached/1/900000", &[]);
    download(&mut wire, "/stale/2/900000", &[]);
    drop(upstream);
    download(&mut wire, "/cached/1/900000", &[]);
    download(&mut wire, "/stale/2/900000", &[]);
}

#[test]
fn an_answer_that_is_too_short_or_too_long_is_not_taken_for_another() {
    let upstream = file_server();
    let gateway = in_front_of(&upstream, "");
    let mut wire = quick_client(&gateway);
    download(&mut wire, "/plain/1/900000", &["X-Extra: smuggled"]);
    download(&mut wire, "/plain/2/900000", &[]);

    wire.begin("GET /plain/3/900000", &["X-Cut: 100000"], b"").head().unwrap();
    assert!(wire.bytes(800_000).unwrap() == body_for("/plain/3/800000"));
    assert_eq!(wire.until_closed(), "");
}

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "needs Linux")]
fn the_pipe_of_a_client_that_leaves_is_closed_and_its_bytes_reach_nobody() {
    let upstream = file_server();
    let gateway = in_front_of(&upstream, "");
    let before = open_pipes(&gateway);
    let mut stalled: Vec<_> = (0..12).map(|_| quick_client(&gateway)).collect();
    for wire in &mut stalled {
        wire.begin(&format!("GET /plain/1/{}", 30 * MEGABYTE), &[], b"").head().unwrap();
        wire.bytes(2 * MEGABYTE).unwrap();
    }
    eventually("the stalled transfers hold pipes", || open_pipes(&gateway) >= before + 8);
    drop(stalled);
    eventually("only a few spare pipes are left", || open_pipes(&gateway) <= before + 4);
    download(&mut quick_client(&gateway), "/plain/2/900000", &[]);
}
