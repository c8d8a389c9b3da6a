//! The dashboard, in Chromium. Every test also fails on an exception or a breach of the page's security policy.

use serde_json::json;

use crate::queue::{order, queueing};
use crate::support::*;

const SHOP: &str = "
flags: {lite: {}}
rate_limits: {per-user: {rate: 10/day, algorithm: token_bucket, key: header:User}}
routes:
  home: {respond: {}, degrade_on: lite, fallback: [respond: {body: lite}]}
  search: {path: /search, respond: {}, rate_limits: per-user}
";
const SWITCH: &str = "[aria-label='Flag lite']";

fn dashboard(gateway: &Gateway) -> Page {
    Page::open(&format!("http://{}/", gateway.admin))
}

fn labelled(label: &str) -> String {
    format!("[aria-label={}]", json!(label))
}

fn await_refreshes(page: &mut Page) {
    let polls = "performance.getEntriesByType('resource').filter((call) => call.name.includes('api/traffic')).length";
    let so_far = page.run(polls);
    page.await_true(&format!("{polls} > {so_far} + 1"));
}

#[test]
#[ignore = "needs Chromium: run scripts/test"]
fn a_flag_is_flipped_by_keyboard_and_the_traffic_changes() {
    let gateway = start(SHOP);
    let mut page = dashboard(&gateway);
    eventually("requests pass", || {
        gateway.get("/").text().is_empty() && page.on("h1", ".innerText") == "Every request passes"
    });
    page.on("#ttl", ".value = '15m'");
    page.on("#ttl", ".dispatchEvent(new Event('change'))");
    page.on(SWITCH, ".focus()");
    await_refreshes(&mut page);
    page.press_enter();
    eventually("they degrade", || gateway.get("/").text() == "lite" && page.on("h1", ".innerText") == "100% degraded");
    page.await_text("#findings", "Route home falls back");
    page.await_text("#flags", "Overridden by 127.0.0.1");
    page.await_text("#events", "flag lite turned on");
    assert!(gateway.status()["flags"]["lite"]["override"]["until"].is_string());
    assert_eq!(page.on(SWITCH, " === document.activeElement"), true);

    page.on(&format!("#findings {}", labelled("Undo: lite")), ".click()");
    eventually("it is undone", || gateway.get("/").text().is_empty());
}

#[test]
#[ignore = "needs Chromium: run scripts/test"]
fn a_rate_is_dragged_or_typed_across_refreshes_and_html_in_a_key_stays_text() {
    let gateway = start(SHOP);
    let (mut page, rate) = (dashboard(&gateway), || gateway.status()["rate_limits"]["per-user"]["rate"].clone());
    let key = "User: <img src=x onerror=alert(1)><b>";
    assert_eq!(gateway.passes("/search", &[key]), 10);
    page.await_text(".callers", &key["User: ".len()..]);
    assert_eq!(page.run("document.querySelectorAll('main img, .callers b').length"), 0);
    page.on(".callers button", ".click()");
    eventually("the caller is let in", || gateway.get_with("/search", &[key]).status == 200);

    let (slider, text_box) = (labelled("Rate of per-user"), "input[name=rate]");
    // A refresh can move the slider between taking aim and pressing.
    eventually("the slider is grabbed", || {
        page.on(&slider, ".scrollIntoView({block: 'center'})");
        page.mouse("mousePressed", &slider, 0.5);
        page.mouse("mouseMoved", &slider, 0.99);
        page.on(&slider, ".ariaValueText") == "100/day"
    });
    await_refreshes(&mut page);
    assert_eq!((page.on(&slider, ".ariaValueText"), rate()), (json!("100/day"), json!("10/day")));
    page.mouse("mouseReleased", &slider, 0.99);
    page.await_text("#limits", "the file says 10/day");
    assert_eq!(rate(), "100/day");

    page.fill(text_box, "fast");
    page.press_enter();
    page.await_text("#notice", "write a rate like");
    page.fill(text_box, "7/min");
    await_refreshes(&mut page);
    page.press_enter();
    eventually("it is set", || rate() == "7/min");
}

#[test]
#[ignore = "needs Chromium: run scripts/test"]
fn the_token_is_asked_for_and_a_lost_gateway_is_reported() {
    let mut gateway = start(&format!("admin: {{listen: 127.0.0.1:0, token: sesame}}{SHOP}"));
    let mut page = dashboard(&gateway);
    page.fill("#token", "barley");
    page.press_enter();
    page.await_text("#sign-in", "That is not the token");
    assert_eq!(page.run("document.body.textContent.includes('per-user')"), false);
    page.fill("#token", "sesame");
    page.press_enter();
    page.on(SWITCH, ".click()");
    eventually("the change is made", || gateway.get("/").text() == "lite");

    gateway.process.kill();
    page.await_text("#alarm", "The gateway cannot be reached");
    let _back =
        start(&format!("admin: {{listen: '{}', token: sesame}}\nroutes: {{anew: {{respond: {{}}}}}}", gateway.admin));
    page.await_text("#routes", "anew");
    assert_eq!(page.run("document.querySelector('#alarm').checkVisibility() && alarm.innerText"), "");
}

#[test]
#[ignore = "needs Chromium: run scripts/test"]
fn a_page_on_another_origin_can_neither_read_nor_change_nor_frame_anything() {
    let (gateway, site) = (start(SHOP), Upstream::answering(|_| response(200, &["Content-Type: text/html"], "<body>")));
    let (mut page, admin) = (Page::open(&site.to_string()), format!("http://{}", gateway.admin));
    let tries = [
        ("api/status", json!({})),
        ("api/status", json!({"mode": "no-cors"})),
        ("metrics", json!({})),
        ("api/flags/lite", json!({"method": "PUT", "body": r#"{"enabled": true}"#})),
        ("api/reload", json!({"method": "POST", "mode": "no-cors"})),
    ];
    for (path, options) in tries {
        let outcome = page.run(&format!("fetch('{admin}/{path}', {options}).then(() => 'answered', () => 'blocked')"));
        assert_eq!(outcome, "blocked", "{path} {options}");
    }
    page.run(&format!(
        "document.body.innerHTML = `<iframe src='{admin}/'></iframe><form method=post action='{admin}/api/reload'>`"
    ));
    eventually("the frame is refused", || {
        page.run("0");
        page.complaints.iter().any(|complaint| complaint.contains("frame-ancestors"))
    });
    page.run("document.forms[0].submit()");
    page.await_text("body", "A page from another origin");
    page.complaints.clear();
    assert_eq!(gateway.admin("GET /api/events", "").json(), json!([]));
}

#[test]
#[ignore = "needs Chromium and Redis: run scripts/test"]
fn trouble_with_the_queue_a_store_the_config_and_the_fleet_is_shown_and_settled() {
    let (mut redis, upstream) = (Redis::start(), Upstream::named("orders"));
    let more = format!(
        "stores: {{main: {{{}, timeout: 5s}}}}\nfleet: {{store: main}}\ncircuit_breakers: {{orders: {{}}}}",
        redis.store()
    );
    let config = queueing(&upstream, true, "", &more);
    let (gateway, other) = (start(&config), start(&format!("{config} # edited")));
    let mut page = dashboard(&gateway);
    page.await_text("#findings", "The fleet's configs differ");
    page.await_text("#fleet", other.status()["config"]["version"].as_str().unwrap());

    upstream.set_status(400);
    for body in ["first", "second"] {
        order(&gateway, &[], body);
    }
    page.await_text("#queue", "2 dead letters");
    upstream.set_status(200);
    for label in ["Retry: Request 1", "Drop: Request 2", "Erase for good: Request 2"] {
        page.on(&labelled(label), ".click()");
    }
    eventually("both are settled", || gateway.status()["queue"]["orders"] == json!({"waiting": 0, "dead": 0}));
    assert_eq!((upstream.hits(), upstream.last().text()), (3, "first".to_owned()));

    page.on("#breakers .segments :nth-child(2)", ".click()");
    eventually("the breaker opens everywhere", || other.get("/").status == 503);
    page.on(&labelled("Close now: orders"), ".click()");
    eventually("it closes", || other.get("/").status == 200);

    redis.process.kill();
    gateway.rewrite(&config.replace("upstream: orders", "upstraem: orders"));
    page.await_text("#findings", "Store main is down");
    page.await_text("#config", "upstraem");
}

#[test]
#[ignore = "needs Chromium: run scripts/test"]
fn of_ten_thousand_routes_the_busy_and_the_sought_are_shown_and_fit_a_phone() {
    let routes: String =
        (0..10_000).map(|number| format!("\n  route-{number}: {{path: /{number}, respond: {{}}}}")).collect();
    let gateway = start(&format!("routes:{routes}"));
    let mut page = dashboard(&gateway);
    eventually("the busy one leads", || {
        gateway.get("/7777").status == 200 && page.on("#routes tbody button", ".innerText") == "route-7777"
    });
    page.await_text("#routes", "9,959 more routes");
    page.fill("#find", "ROUTE-4321");
    page.await_text("#routes", "route-4321");
    page.on("#routes tbody button", ".click()");
    page.await_text("#traffic", "Route route-4321");
    assert!(gateway.admin("GET /api/status?most=40", "").body.len() < 20_000);

    page.send(
        "Emulation.setDeviceMetricsOverride",
        json!({"width": 360, "height": 740, "deviceScaleFactor": 2, "mobile": true}),
    );
    page.await_true("document.documentElement.scrollWidth == 360");
}

#[test]
#[ignore = "needs Chromium: run scripts/test"]
fn the_demos_buttons_make_trouble_and_only_the_demo_has_them() {
    let demo = Demo::start();
    let mut page = Page::open(&format!("http://{}/", demo.admin));
    page.on("#surge", ".click()");
    page.await_text("#findings", "Upstream catalog is overloaded");
    page.await_text("#findings", "Flag no-reviews is on");
    page.on("#surge", ".click()");
    page.await_text("#surge", "Start the surge");
    page.on("#slowdown", ".click()");
    page.await_text("#findings", "Route products falls back");
    demo.await_text("The service is back");
    page.await_text("#outage", "Start the outage");
    page.on("#outage", ".click()");
    page.await_text("#findings", "The queue of checkout holds");
    assert_eq!(Wire::to(demo.admin).send("POST /api/demo/surge", &["Host: rebound.test"], b"").status, 403);

    let gateway = start(SHOP);
    assert!(gateway.status().get("demo").is_none() && gateway.admin("POST /api/demo/surge", "").status >= 400);
}
