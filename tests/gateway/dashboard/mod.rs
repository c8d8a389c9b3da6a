//! The dashboard, in Chromium. Every test also fails on an exception or a breach of the page's security policy.

mod changes;
mod controls;
mod findings;
mod releases;

use serde_json::json;

use crate::support::*;

const SHOP: &str = "
flags: {lite: {when: {cpu_above: 100%}}}
rate_limits: {per-user: {rate: 10/day, algorithm: token_bucket, key: header:User}}
routes:
  home: {respond: {}, degrade_on: lite, fallback: [respond: {body: lite}]}
  search: {path: /search, respond: {}, rate_limits: per-user}
";

fn dashboard(gateway: &Gateway) -> Page {
    Page::open(&format!("http://{}/", gateway.admin))
}

fn labelled(label: &str) -> String {
    format!("[aria-label={}]", json!(label))
}

#[track_caller]
fn click(page: &mut Page, label: &str) {
    page.on(&labelled(label), ".click()");
}

/// Confirms the dialog, and waits until the gateway has answered.
#[track_caller]
fn confirm(page: &mut Page) {
    page.await_true("document.querySelector('dialog').open && !apply.disabled");
    page.on("#apply", ".click()");
    page.await_true("!document.querySelector('dialog').open");
}

fn await_refreshes(page: &mut Page) {
    page.run("performance.clearResourceTimings()");
    let polls = "performance.getEntriesByType('resource').filter((call) => call.name.includes('api/status')).length";
    page.await_true(&format!("{polls} > 1"));
}

#[test]
#[ignore = "needs Chromium: run scripts/test"]
fn the_token_is_asked_for_and_a_lost_gateway_is_reported() {
    let mut gateway = start(&format!("admin: {{listen: 127.0.0.1:0, token: sesame}}{SHOP}"));
    let mut page = dashboard(&gateway);
    page.fill("#token", "barley");
    page.press("Enter");
    page.await_text("#sign-in", "That is not the token");
    assert_eq!(page.run("document.body.textContent.includes('per-user')"), false);
    page.fill("#token", "sesame");
    page.press("Enter");
    click(&mut page, "Turn on…: lite");
    confirm(&mut page);
    eventually("the change is made", || gateway.get("/").text() == "lite");

    gateway.process.kill();
    page.await_text("#alarm", "The gateway cannot be reached");
    let _back =
        start(&format!("admin: {{listen: '{}', token: sesame}}\nroutes: {{anew: {{respond: {{}}}}}}", gateway.admin));
    page.await_text("#routes", "anew");
    page.await_true("events.innerText.split('gateway started').length == 3");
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
    assert_eq!(gateway.admin("GET /api/events", "").json().as_array().unwrap().len(), 1, "only the start");
}

#[test]
#[ignore = "needs Chromium: run scripts/test"]
fn of_ten_thousand_routes_trouble_outranks_traffic_and_the_search_finds_the_rest() {
    let broken = Upstream::named("");
    broken.set_status(500);
    let routes: String =
        (0..10_000).map(|number| format!("\n  route-{number}: {{path: /{number}, respond: {{}}}}")).collect();
    let gateway = start(&format!(
        "upstreams: {{billing: '{broken}'}}\nroutes:{routes}\n  zz-last: {{path: '/invoices/{{id}}', upstream: billing}}"
    ));
    let (mut page, mut wire) = (dashboard(&gateway), gateway.connect());
    gateway.get("/invoices/7");
    eventually("the one failure leads", || {
        for number in (7_000..7_080).cycle().take(240) {
            wire.get(&format!("/{number}"));
        }
        page.on("#routes", ".innerText.includes('route-70')") == true
            && page.on("#routes tbody button", ".innerText") == "zz-last"
    });
    page.await_text("#routes tbody tr", "upstream error (500)");
    page.await_text("#findings", "Route zz-last fail");
    page.await_text("#routes", "9,961 more routes");
    assert!(gateway.admin("GET /api/status?most=40", "").body.len() < 40_000);

    for (search, route) in
        [("ROUTE-4321", "route-4321"), ("billing", "zz-last"), ("/4322", "route-4322"), ("/invoices/7", "zz-last")]
    {
        page.fill("#find", search);
        page.await_true(&format!(
            "[...document.querySelectorAll('#routes .link')].map((link) => link.innerText) == '{route}'"
        ));
    }
    page.on("#routes tbody button", ".click()");
    page.await_text("#traffic", "Route zz-last");
    page.fill("#find", "no such thing");
    page.await_text("#routes", "No route matches");
    page.await_text("#events", "No event matches");
    page.await_text("#findings", "Route zz-last fail");
}

#[test]
#[ignore = "needs Chromium: run scripts/test"]
fn a_hidden_tab_keeps_its_title_true() {
    let upstream = Upstream::named("app");
    let mut gateway = in_front_of(&upstream, "");
    let mut page = dashboard(&gateway);
    eventually("all is well", || {
        gateway.get("/").status == 200 && page.run("document.title.startsWith('Every')") == true
    });
    page.send("Target.createTarget", json!({"url": "about:blank"}));
    page.await_true("document.hidden");
    upstream.set_status(500);
    eventually("it fails", || {
        gateway.get("/").status == 500 && page.run("document.title.includes('% failed')") == true
    });
    gateway.process.kill();
    page.await_true("document.hidden && document.title.startsWith('No answer')");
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
    page.on("#slowdown", ".click()");
    demo.await_text("The service is back");
    page.await_text("#outage", "Start the outage");
    page.on("#outage", ".click()");
    for text in ["The queue of checkout holds", "Upstream users is failing", "of checkout get a 202"] {
        page.await_text("#findings", text);
    }
    page.await_text("#upstreams", "every try fails");
    assert_eq!(Wire::to(demo.admin).send("POST /api/demo/surge", &["Host: rebound.test"], b"").status, 403);

    let gateway = start(SHOP);
    assert!(gateway.status().get("demo").is_none() && gateway.admin("POST /api/demo/surge", "").status >= 400);
}

#[test]
#[ignore = "needs Chromium: run scripts/test"]
fn a_limit_says_what_it_counts_and_its_usage_can_be_downloaded() {
    let model = model();
    let gateway = start(&format!(
        "
        state_dir: state
        rate_limits: {{tokens: {{rate: 1000/day, key: ip, counts: llm_tokens, usage: true}}}}
        routes: {{chat: {{upstream: '{model}', rate_limits: tokens}}}}"
    ));
    assert_eq!(gateway.send("POST /v1/chat/completions", &[], br#"{"tokens": 32}"#).status, 200);
    let (mut page, downloads) = (dashboard(&gateway), Folder::new());
    page.send("Browser.setDownloadBehavior", json!({"behavior": "allow", "downloadPath": downloads.path("")}));
    page.await_text("#limits", "counts model tokens");
    click(&mut page, "Download CSV: tokens");
    eventually("it is saved", || downloads.read("usage-tokens.csv").contains(",127.0.0.1,1,42,"));
}
