//! Canaries, mirrors, drained servers and the cache, on the page.

use super::findings::await_finding;
use super::{click, confirm, dashboard};
use crate::support::*;

#[test]
#[ignore = "needs Chromium: run scripts/test"]
fn a_canary_is_paused_and_promoted_but_not_after_it_has_rolled_itself_back() {
    let (stable, new) = (Upstream::named("stable"), Upstream::named("new"));
    let gateway = start(&format!(
        "upstreams: {{v1: '{stable}', v2: '{new}'}}\n\
         routes: {{shop: {{upstream: v1, canary: {{upstream: v2, steps: [50%], every: 1h}}}}}}"
    ));
    let (mut page, state) = (dashboard(&gateway), || gateway.status()["routes"]["shop"]["canary"]["state"].clone());
    click(&mut page, "Pause…: shop");
    confirm(&mut page);
    assert_eq!(state(), "paused");
    page.on("#notices button", ".click()");
    page.await_text("#releases", "canary running");

    click(&mut page, "Promote…: shop");
    page.await_text("#confirm-plan", "50% → 100%");
    new.set_status(500);
    await_finding(&gateway, "canary_rolled_back", &["TidegateCanaryRolledBack"], || _ = gateway.passes("/", &[]));
    confirm(&mut page);
    page.await_text("#notices", "changed in the meantime");
    page.await_text("#findings", "Canary v2 of route shop rolled itself back");
    page.await_text("#releases table", "500: 100%");
    assert_eq!(state(), "rolled_back");

    new.set_status(200);
    click(&mut page, "Start again…: shop");
    confirm(&mut page);
    click(&mut page, "Promote…: shop");
    confirm(&mut page);
    eventually("it is promoted", || state() == "promoted");
    page.await_text("#releases", "canary promoted");
    click(&mut page, "Roll back…: shop");
    confirm(&mut page);
    assert_eq!(gateway.get("/").text(), "stable");
}

#[test]
#[ignore = "needs Chromium: run scripts/test"]
fn under_a_proxys_path_a_mirror_and_cache_hits_are_shown_and_a_server_is_drained() {
    let (real, copy) = (Upstream::named("real"), Upstream::named("copy"));
    copy.set_status(500);
    let gateway = start(&format!(
        "
        admin: {{listen: 127.0.0.1:0, token: sesame}}
        upstreams: {{copy: '{copy}'}}
        routes:
          shop: {{upstream: '{real}', mirror: {{upstream: copy, percent: 100}}}}
          cached: {{path: /cached, upstream: '{real}', cache: 1h}}
        "
    ));
    let proxy = start(&format!(
        "upstreams: {{admin: {{servers: 'http://{}'}}}}\n\
         routes: {{ops: {{prefix: /ops, strip_prefix: true, upstream: admin}}}}",
        gateway.admin
    ));
    let mut page = Page::open(&proxy.url("/ops/"));
    page.fill("#token", "sesame");
    page.press("Enter");
    eventually("hits are shown, and the mirror's failure is no fault", || {
        gateway.passes("/", &[]);
        gateway.passes("/cached", &[]);
        page.on("#routes", ".innerText.includes('from the cache')") == true
            && page.on("#findings", ".innerText.includes('No client depends on it')") == true
            && page.on(".verdict.passed h1", ".innerText") == "Every request passes"
    });
    page.await_text("#releases", "500: 100%");
    page.await_text("#releases", "200: 100%");

    // This upstream's name is a URL, with slashes.
    click(&mut page, &format!("Drain…: {}", real.address));
    page.await_text("#confirm-plan", "No working server is left");
    confirm(&mut page);
    page.await_text("#upstreams", "safe to stop");
    assert_eq!([gateway.get("/").status, gateway.get("/cached").status], [503, 200]);
    click(&mut page, "Empty the cache…: all routes");
    confirm(&mut page);
    assert_eq!(gateway.get("/cached").status, 503);
    page.on("#findings [aria-label^=Remove]", ".click()");
    confirm(&mut page);
    assert_eq!(gateway.get("/").status, 200);
}
