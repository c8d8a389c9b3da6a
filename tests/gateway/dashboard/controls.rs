//! Changes that are made from the page.

use serde_json::json;

use super::{SHOP, await_refreshes, click, confirm, dashboard, labelled};
use crate::queue::{order, queueing};
use crate::support::*;

fn overrides_made(gateway: &Gateway) -> usize {
    gateway.admin("GET /api/events", "").text().matches(r#""kind":"override""#).count()
}

#[test]
#[ignore = "needs Chromium: run scripts/test"]
fn a_flag_is_changed_and_a_chart_is_read_by_keyboard_and_the_focus_stays() {
    let gateway = start(SHOP);
    let mut page = dashboard(&gateway);
    eventually("requests pass", || {
        gateway.get("/").text().is_empty() && page.on("h1", ".innerText") == "Every request passes"
    });
    page.on(".plot", ".focus()");
    eventually("a value is read out", || {
        page.press("ArrowLeft");
        page.on(".plot", ".ariaValueText").as_str().unwrap().contains("failed 0")
    });

    page.on(&labelled("Turn on…: lite"), ".focus()");
    page.press("Enter");
    page.await_text("#confirm-plan", "in use → ignored");
    page.choose("[name=ttl]", "15m");
    page.fill("[name=percent]", "99.99");
    await_refreshes(&mut page);
    page.await_text("#confirm-plan", "on for 99.99% of callers");
    assert_eq!(overrides_made(&gateway), 0);
    page.press("Enter");
    page.await_text("#flags", "Its trigger is ignored");
    assert_eq!(page.run("document.activeElement.ariaLabel"), "Turn off…: lite");
    assert!(gateway.status()["flags"]["lite"]["override"]["until"].is_string());
    eventually("they degrade", || gateway.get("/").text() == "lite" && page.on("h1", ".innerText") == "100% degraded");
    page.await_text("#findings", "Clients get a fixed answer");

    page.press("Enter");
    page.await_text("#confirm-plan", "ignored → in use");
    confirm(&mut page);
    let flag = gateway.status()["flags"]["lite"]["override"]["change"]["flag"].clone();
    assert_eq!(flag, json!({"enabled": null, "percent": 99.99}));

    page.on(&format!("#findings {}", labelled("Remove…: lite")), ".focus()");
    page.press("Enter");
    confirm(&mut page);
    page.await_true("!document.querySelector('.override') && document.activeElement.id == 'findings'");

    page.run("document.body.remove(), location.reload()");
    click(&mut page, "Change…: per-user");
    assert_eq!(page.on("[name=ttl]", ".value"), "15m");
}

#[test]
#[ignore = "needs Chromium: run scripts/test"]
fn a_double_click_changes_a_rate_once_and_html_in_a_key_stays_text() {
    let gateway = start(SHOP);
    let (mut page, rate) = (dashboard(&gateway), || gateway.status()["rate_limits"]["per-user"]["rate"].clone());
    let (key, raise) = ("User: <img src=x onerror=alert(1)><b>", labelled("Raise…: per-user"));
    eventually("the dialog opens", || {
        gateway.passes("/search", &[key]);
        if page.run(&format!("document.querySelector({}) != null", json!(raise))) == true {
            page.double_click(&raise);
        }
        page.run("document.querySelector('dialog').open") == true
    });
    page.await_text("#confirm-plan", "10/day → 20/day");
    assert_eq!(page.run("document.querySelectorAll('main img, .callers b').length"), 0);
    page.await_true("!apply.disabled");
    page.double_click("#apply");
    page.await_text("#limits", "the config says 10/day");
    assert_eq!((rate(), overrides_made(&gateway)), (json!("20/day"), 1));
    page.on("#notices button", ".click()");
    eventually("it is undone", || rate() == "10/day");

    click(&mut page, "Change…: per-user");
    page.fill("[name=rate]", "fast");
    page.await_text("#confirm-plan", "write a rate like");
    page.fill("[name=rate]", "7/day");
    page.await_text("#confirm-plan", "10/day → 7/day");
    gateway.admin("PUT /api/rate_limits/per-user", r#"{"rate": "3/day", "burst": 2}"#);
    page.await_true("!apply.disabled");
    page.on("#apply", ".click()");
    page.await_text("#confirm-error", "changed in the meantime");
    page.await_text("#confirm-plan", "3/day → 7/day");
    confirm(&mut page);
    assert_eq!((rate(), &gateway.status()["rate_limits"]["per-user"]["burst"]), (json!("7/day"), &json!(2)));

    page.on(".callers button", ".click()");
    confirm(&mut page);
    assert_eq!(gateway.passes("/search", &[key]), 2);
}

#[test]
#[ignore = "needs Chromium: run scripts/test"]
fn on_a_phone_everything_fits_and_neither_scrolling_nor_a_double_tap_changes_anything() {
    let gateway = start(&format!("{SHOP}circuit_breakers: {{a-breaker-with-a-long-name: {{}}}}"));
    let mut page = dashboard(&gateway);
    page.use_phone();
    eventually("it refuses", || {
        gateway.passes("/search", &[]) == 0 && page.on("#routes", ".innerText.includes('429')") == true
    });
    let cut_off = "[...document.querySelectorAll('main :is(h2, h3, td, button)')].filter((each) => {
        const { right, height } = each.getBoundingClientRect();
        return right > 360 || (each.matches('h2, h3') && height > 70);
    }).map((each) => each.innerText)";
    assert_eq!(page.run(cut_off), json!([]));

    for panel in ["#limits", "#flags", "#breakers"] {
        page.touch(&format!("{panel} button"), &[20.0, 60.0, 120.0]);
    }
    assert_eq!(page.run("document.querySelector('dialog').open"), false);
    eventually("the dialog opens", || {
        page.touch("#flags button", &[]);
        page.run("document.querySelector('dialog').open") == true
    });
    // The second tap of a double tap comes just after the dialog has opened, and may land on Apply.
    let tap_twice = "new Promise((done) => {
        cancel.click();
        new MutationObserver(() => done(apply.click())).observe(document.querySelector('dialog'), {attributes: true});
        flags.querySelector('button').click();
    })";
    page.run(tap_twice);
    page.await_true("!apply.disabled");
    assert_eq!(overrides_made(&gateway), 0);
    page.touch("#apply", &[]);
    eventually("a tap confirms it", || gateway.get("/").text() == "lite");
}

#[test]
#[ignore = "needs Chromium: run scripts/test"]
fn every_dead_letter_can_be_reached_and_none_is_lost_to_a_double_click() {
    let upstream = Upstream::named("out of stock");
    let gateway = start(&queueing(&upstream, true, "", ""));
    let dead = || gateway.status()["queue"]["orders"]["dead"].clone();
    upstream.set_status(409);
    for number in 1..=23 {
        order(&gateway, &[], &number.to_string());
    }
    let mut page = dashboard(&gateway);
    page.await_text("#queue", "23 dead letters");
    page.await_text(".letters pre", "409 out of stock");
    for first in ["#11 ", "#21 "] {
        page.on("#queue .segments :last-child", ".click()");
        page.await_text(".letters li", first);
    }
    gateway.admin("DELETE /api/queue/dead_letters/21", "");
    page.await_text(".letters li", "#22 ");

    upstream.set_status(200);
    page.double_click(&labelled("Drop…: request 22"));
    page.await_true("!apply.disabled");
    page.double_click("#apply");
    page.on("#notices button", ".click()");
    page.double_click(&labelled("Retry…: request 23"));
    confirm(&mut page);
    click(&mut page, "Drop…: request 22");
    page.await_text("#confirm-plan", "erased for good");
    page.on("#cancel", ".click()");
    upstream.await_hits(24);
    assert_eq!((dead(), upstream.hits(), upstream.last().text()), (json!(21), 24, "23".to_owned()));

    page.fill("#queue input", "#2");
    page.await_true("document.querySelectorAll('.letters li').length == 3");
    click(&mut page, "Drop…: request 20");
    confirm(&mut page);
    click(&mut page, "Retry all…: dead letters");
    confirm(&mut page);
    upstream.await_hits(26);
    assert_eq!((dead(), upstream.last().text()), (json!(18), "22".to_owned()));
}

#[test]
#[ignore = "needs Chromium and Redis: run scripts/test"]
fn in_a_fleet_a_change_and_its_undoing_reach_every_gateway_and_a_stale_undo_is_refused() {
    let (mut redis, upstream) = (Redis::start(), Upstream::named("app"));
    let config = format!(
        "stores: {{main: {{{}, timeout: 5s}}}}\nfleet: {{store: main}}\ncircuit_breakers: {{app: {{}}}}\n\
         upstreams: {{app: '{upstream}'}}\nrate_limits: {{api: {{rate: 900/s, store: main}}}}\nroutes: {{all: {{upstream: app}}}}",
        redis.store()
    );
    let (gateway, other) = (start(&config), start(&format!("{config} # edited")));
    let mut page = dashboard(&gateway);
    page.await_text("#findings", "The fleet's configs differ");
    page.await_text("#fleet", other.status()["config"]["version"].as_str().unwrap());

    click(&mut page, "Hold…: app");
    page.await_text("#confirm-plan", "all 2 gateways");
    confirm(&mut page);
    eventually("the breaker opens everywhere", || other.get("/").status == 503);
    page.on("#notices button", ".click()");
    eventually("it closes everywhere", || other.get("/").status == 200);

    let rate = |gateway: &Gateway| gateway.status()["rate_limits"]["api"]["rate"].clone();
    click(&mut page, "Change…: api");
    page.fill("[name=rate]", "5/s");
    confirm(&mut page);
    eventually("the rate is shared", || rate(&other) == "5/s");
    other.admin("PATCH /api/rate_limits/api", r#"{"rate": "6/s"}"#);
    page.await_text("#limits", "6/s");
    page.on("#notices button", ".click()");
    page.await_text("#notices", "changed in the meantime");
    assert_eq!(rate(&gateway), "6/s");

    redis.process.kill();
    gateway.rewrite(&config.replace("upstream: app", "upstraem: app"));
    page.await_text("#findings", "Store main is down");
    page.await_text("#config", "upstraem");
}
