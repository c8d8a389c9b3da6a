//! Steady traffic, where a small leak is not hidden by caches that are still filling.

use super::footprint;
use crate::support::*;

const PATHS: [(&str, u16); 6] =
    [("/proxied", 200), ("/limited", 429), ("/stale", 200), ("/down", 502), ("/fallback", 200), ("/missing", 404)];
const CONNECTIONS_PER_ROUND: usize = 300;
const REQUESTS_PER_ROUND: usize = CONNECTIONS_PER_ROUND * PATHS.len();
const ROUNDS_COMPARED: usize = 4;
const MOST_BYTES_PER_REQUEST: usize = 32;

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "needs Linux")]
fn the_same_requests_over_and_over_take_no_more_memory_or_files() {
    let (upstream, nobody) = (Upstream::named("a"), Nobody::new());
    let gateway = start(&format!(
        "
        workers: 1
        access_log: /dev/null
        upstreams: {{app: {{servers: '{upstream}', concurrency: adaptive}}, down: {{servers: '{nobody}'}}}}
        rate_limits: {{spent: {{rate: 1/h, key: ip}}}}
        routes:
          proxied: {{path: /proxied, upstream: app}}
          limited: {{path: /limited, upstream: app, rate_limits: spent}}
          stale: {{path: /stale, upstream: app, fallback: [stale: 1m]}}
          down: {{path: /down, upstream: down}}
          fallback: {{path: /fallback, upstream: down, fallback: [upstream: app]}}"
    ));
    assert_eq!(gateway.get("/limited").status, 200);
    let allowed_kilobytes = (ROUNDS_COMPARED * REQUESTS_PER_ROUND * MOST_BYTES_PER_REQUEST / 1024) as u64;
    // A leak grows in every stretch of rounds, and the allocator's own growth ends.
    let mut footprints = Vec::new();
    for _ in 0..4 * ROUNDS_COMPARED {
        for _ in 0..CONNECTIONS_PER_ROUND {
            let mut wire = gateway.connect();
            assert_eq!(PATHS.map(|(path, _)| (path, wire.get(path).status)), PATHS);
        }
        footprints.push(footprint(&gateway));
        if let Some(stretch) = footprints.last_chunk::<{ ROUNDS_COMPARED + 1 }>() {
            let memory = stretch.map(|(kilobytes, _)| kilobytes);
            let spread = memory.iter().max().unwrap() - memory.iter().min().unwrap();
            if spread <= allowed_kilobytes && stretch[ROUNDS_COMPARED].1 <= stretch[0].1 + 2 {
                return;
            }
        }
    }
    panic!("kilobytes and open files after each round: {footprints:?}");
}
