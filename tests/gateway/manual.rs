//! The manual is true: the tutorial and the recipes do what their text says, and every link leads somewhere.

use std::path::Path;
use std::time::{Duration, Instant};

use regex_lite::Regex;
use rustix::process::Signal;
use serde_json::json;

use crate::project::{files_under, read};
use crate::support::*;

const TUTORIAL: &str = "docs/tutorial.md";
const RECIPES: &str = "docs/recipes.md";
const PRODUCTS: &str = r#"{"products": ["tea", "coffee"]}"#;

/// The first code block in `language` under a heading.
pub fn block(page: &str, heading: &str, language: &str) -> String {
    let page = read(page);
    let section = page.split("\n## ").find(|section| section.starts_with(heading)).unwrap();
    section.split(&format!("```{language}\n")).nth(1).unwrap().split("```").next().unwrap().to_owned()
}

/// The config under a heading, moved to this machine: its URLs become `servers`, in the order of their first use.
pub fn config(page: &str, heading: &str, servers: &[&dyn std::fmt::Display]) -> String {
    let config = block(page, heading, "yaml");
    let config = Regex::new(r"(0\.0\.0\.0|127\.0\.0\.1):(8080|8443|9901)").unwrap().replace_all(&config, "127.0.0.1:0");
    let mut urls = Vec::new();
    let config = Regex::new(r"\w+://[\w.:]+").unwrap().replace_all(&config, |url: &regex_lite::Captures<'_>| {
        if !urls.contains(&url[0].to_owned()) {
            urls.push(url[0].to_owned());
        }
        servers[urls.iter().position(|known| *known == url[0]).unwrap()].to_string()
    });
    // The test plays the load balancer.
    config.replace("10.0.0.0/24", "127.0.0.1/32").replace("/var/lib/tidegate", "state")
}

#[track_caller]
fn assert_tutorial_shows(output: &str) {
    assert!(!output.is_empty() && read(TUTORIAL).contains(output), "the tutorial does not show:\n{output}");
}

#[test]
fn the_tutorial_shows_what_really_happens() {
    let shop = Upstream::named(PRODUCTS);
    let (address, url) = (shop.address, shop.to_string());
    let step = |heading| config(TUTORIAL, heading, &[&url]);
    let gateway = start(&step("2."));
    let tidegate = |arguments: &[&str]| output_of(&mut gateway.folder.command(BINARY, arguments));
    assert_tutorial_shows(&tidegate(&["check"]));
    assert_eq!(gateway.get("/products.json").text(), PRODUCTS);

    gateway.rewrite(&step("3."));
    gateway.await_log("config reloaded");
    assert_eq!(gateway.statuses(6, "/products.json", &[]), [200, 200, 200, 200, 200, 429]);
    let refusal = gateway.get("/products.json");
    assert_tutorial_shows(&refusal.text());
    assert_tutorial_shows(&format!("ratelimit-policy: {}\n", refusal.header("ratelimit-policy").unwrap()));
    assert!((1..=12).contains(&refusal.header("retry-after").unwrap().parse::<u32>().unwrap()));

    gateway.rewrite(&step("3.").replace("[per-client]", "[per-cleint]"));
    gateway.await_log("config not reloaded");
    assert_tutorial_shows(&tidegate(&["check"]));

    gateway.reload(&step("5."));
    assert_tutorial_shows(&tidegate(&["explain", "GET", "/products.json"]));
    // The reader takes longer over this step than the emptied bucket needs to earn a request at its new rate.
    pause(50);
    assert_eq!(gateway.get("/products.json").text(), PRODUCTS);

    drop(shop);
    let stale = gateway.get("/products.json");
    assert_eq!((stale.status, stale.header("tidegate-fallback"), &*stale.text()), (200, Some("stale"), PRODUCTS));
    assert_eq!(gateway.statuses(4, "/orders", &[]), [502, 502, 503, 503]);
    eventually("every request is counted", || gateway.metric("requests_total", &[]) == 14.0);
    for line in gateway.admin("GET /metrics", "").text().lines() {
        if line.starts_with("tidegate_requests_total") {
            assert_tutorial_shows(&format!("{line}\n"));
        }
    }

    let _shop = Upstream::named_at(address, PRODUCTS);
    assert_eq!(gateway.admin("POST /api/circuit_breakers/shop/reset", "").status, 200);
    let fresh = gateway.get("/products.json");
    assert_eq!((fresh.status, fresh.header("tidegate-fallback")), (200, None));
}

fn baseline(first: &Upstream, second: &Upstream) -> Gateway {
    let folder = Folder::new();
    folder.write("tidegate.yaml", completed(&config(RECIPES, "A production baseline", &[first, second])));
    let mut command = folder.command(BINARY, &["run"]);
    command.env("ADMIN_TOKEN", "the-token").stdout(std::process::Stdio::null());
    folder.launch(command)
}

#[test]
fn the_baseline_limits_each_client_and_its_bodies() {
    let (first, second) = (Upstream::named("first"), Upstream::named("second"));
    let gateway = baseline(&first, &second);
    let from = |client: &str| gateway.get_with("/", &[&format!("X-Forwarded-For: {client}")]);
    assert_eq!(gateway.statuses(100, "/", &["X-Forwarded-For: 203.0.113.1"]), [200; 100]);
    eventually("the client is refused", || gateway.statuses(50, "/", &["X-Forwarded-For: 203.0.113.1"]).contains(&429));
    assert!(from("203.0.113.2").header("ratelimit").unwrap().contains("r=99"));
    assert_eq!(gateway.send("POST /", &["Content-Length: 10000001"], b"").status, 413);
}

#[test]
fn the_baseline_hides_one_failing_server_and_opens_the_breaker_for_two() {
    let (first, second) = (Upstream::named("first"), Upstream::named("second"));
    let gateway = baseline(&first, &second);
    first.set_status(500);
    assert_eq!(gateway.statuses(6, "/", &[]), [200; 6]);
    second.set_status(500);
    eventually("the breaker opens", || gateway.get("/").status == 503);
    assert!(gateway.metric("requests_total", &["outcome=proxied", "status=500"]) > 0.0);
    gateway.await_log("circuit breaker app is open");
}

#[test]
fn the_baseline_guards_its_admin_api_and_drains() {
    let (first, second) = (Upstream::named("first"), Upstream::named("second"));
    let mut gateway = baseline(&first, &second);
    let statuses = ["GET /metrics", "GET /readyz", "GET /api/status"].map(|line| gateway.admin(line, "").status);
    assert_eq!(statuses, [200, 200, 401]);
    assert_eq!(Wire::to(gateway.admin).send("GET /api/status", &["Authorization: Bearer the-token"], b"").status, 200);

    gateway.signal(Signal::TERM);
    eventually("it is no longer ready", || gateway.admin("GET /readyz", "").status == 503);
    assert_eq!(gateway.get("/").status, 200);
    assert!(gateway.process.wait().success());
}

#[test]
fn the_https_recipe_serves_each_host_with_its_certificate_and_renews_it() {
    let (folder, shop, api) = (Folder::new(), Upstream::named("shop"), Upstream::named("api"));
    let authority = Authority::new(&folder, "ca");
    authority.issue("shop", &["shop.example.com"]);
    authority.issue("api", &["api.example.com"]);
    let gateway = folder.start(&config(RECIPES, "Serve HTTPS", &[&shop, &api]));
    // A second gateway is the TLS client.
    let client = |host: &str, ca: &str| {
        let tls = format!("{{ca: '{}', server_name: {host}}}", folder.path(ca).display());
        let upstream = format!("{{servers: 'https://{}', host: {host}, tls: {tls}}}", gateway.address);
        in_front_of("tls", &format!("upstreams: {{tls: {upstream}}}"))
    };
    assert_eq!(client("shop.example.com", "ca.pem").get("/").text(), "shop");
    assert_eq!(client("api.example.com", "ca.pem").get("/").text(), "api");
    assert_eq!(api.last().header("x-forwarded-proto"), Some("https"));

    Authority::new(&folder, "next-ca").issue("shop", &["shop.example.com"]);
    let renewed = client("shop.example.com", "next-ca.pem");
    eventually("the new certificate is served", || renewed.get("/").text() == "shop");
}

#[test]
fn the_plans_recipe_gives_each_key_its_rate() {
    let (folder, api, heading) = (Folder::new(), Upstream::named("api"), "Give each API key");
    let keys = block(RECIPES, heading, "csv");
    let gateway = folder.write("api-keys.csv", &keys).start(&config(RECIPES, heading, &[&api]));
    let policy = |key: &str| gateway.get_with("/", &[&format!("X-Api-Key: {key}")]).all("ratelimit-policy").join(", ");
    assert!(policy("k-ann").contains(r#""per-key";q=600;"#));
    assert!(policy("k-bob").contains(r#""per-key";q=60;"#));
    let internal = policy("k-billing");
    assert!(!internal.contains("per-key") && internal.contains("per-address"), "{internal}");

    folder.write("api-keys.csv", keys + "k-bob,pro\n");
    eventually("the new plan applies", || policy("k-bob").contains(r#""per-key";q=600;"#));
}

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "needs Linux")]
fn the_login_recipe_counts_failures_for_each_account() {
    let app = Upstream::named("app");
    let gateway = start(&config(RECIPES, "Slow down password guessing", &[&app]));
    let login = |host: u8, path: &str, email: &str, status: u16| {
        let (headers, body) =
            (["Content-Type: application/json", &format!("X-Status: {status}")], json!({"email": email}));
        wire_from(host, gateway.address).send(&format!("POST {path}"), &headers, body.to_string().as_bytes()).status
    };
    for status in [200, 200, 200, 200, 200, 200, 401, 401, 401, 401, 401] {
        assert_eq!(login(1, "/login", "ann@example.com", status), status);
    }
    assert_eq!(login(2, "/login", "ann@example.com", 200), 429);
    assert_eq!(login(1, "/LOGIN/", "Ann@Example.com", 401), 429);
    assert_eq!(login(1, "/login", "bob@example.com", 200), 200);
}

#[test]
fn the_shadow_recipe_reports_and_refuses_nothing() {
    let app = Upstream::named("app");
    let config = config(RECIPES, "Try a limit", &[&app]);
    let gateway = start(&config);
    assert_eq!(gateway.passes("/", &[]), 30);
    assert!(gateway.metric("rate_limit_decisions_total", &["decision=shadow_refused"]) > 0.0);
    eventually("the log shows it", || gateway.folder.read("access.log").contains("shadow_refused"));

    gateway.reload(&config.replace(", shadow: true", ""));
    assert!(gateway.passes("/", &[]) < 30);
}

#[test]
#[ignore = "needs Redis: run scripts/test"]
fn the_redis_recipe_keeps_one_count_for_all_gateways() {
    let (mut redis, api) = (Redis::start(), Upstream::named("api"));
    // On a busy machine, the usual timeout could make a gateway count by itself.
    let store = format!("{}, timeout: 10s", redis.url());
    let config = config(RECIPES, "Share a limit", &[&store, &api]);
    let left = |gateway: &Gateway| gateway.get_with("/", &["X-Api-Key: k"]).header("ratelimit").unwrap().to_owned();
    let (first, second) = (start(&config), start(&config));
    assert!(left(&first).contains("r=999;"));
    assert!(left(&second).contains("r=998;"));
    drop(first);
    let restarted = start(&config);
    assert!(left(&restarted).contains("r=997;"));

    assert_eq!(second.admin("PUT /api/rate_limits/daily-quota", r#"{"rate": "2000/day"}"#).status, 200);
    eventually("the change spreads", || restarted.status()["rate_limits"]["daily-quota"]["overridden"] == true);
    redis.process.kill();
    assert_eq!(second.get_with("/", &["X-Api-Key: k"]).status, 200);
}

#[test]
fn the_network_recipe_keeps_outsiders_from_the_path() {
    let app = Upstream::named("app");
    let config = config(RECIPES, "Allow a path", &[&app]);
    let gateway = start(&config);
    let status = |client: &str, path| gateway.get_with(path, &[&format!("X-Forwarded-For: {client}")]).status;
    assert_eq!(status("192.168.1.1", "/admin/users"), 200);
    assert_eq!(
        ["/admin/users", "/%61dmin", "/", "/ADMIN"].map(|path| status("203.0.113.1", path)),
        [403, 403, 200, 200]
    );

    gateway.reload(&config.replace("starts_with: /admin", "regex: '(?i)^/admin'"));
    assert_eq!([status("192.168.1.1", "/ADMIN"), status("203.0.113.1", "/ADMIN")], [200, 403]);
}

#[test]
fn the_slow_service_recipe_sheds_only_that_service() {
    let (shop, reports) = (Upstream::named("shop"), Upstream::named("reports"));
    let gateway = start(&config(RECIPES, "Contain a slow service", &[&shop, &reports]));
    reports.hold(true);
    let mut waiting: Vec<Wire> = (0..10).map(|_| gateway.connect()).collect();
    for wire in &mut waiting {
        wire.begin("GET /reports", &[], b"");
    }
    reports.await_hits(10);
    assert_eq!((gateway.get("/reports").status, gateway.get("/").status, reports.hits()), (503, 200, 10));
}

#[test]
fn the_third_party_recipe_paces_calls_and_adds_the_key() {
    let provider = Upstream::named("provider");
    let gateway = start(&config(RECIPES, "Stay within", &[&provider]));
    let began = Instant::now();
    let statuses = together(80, |_| gateway.get("/payments/charges").status);
    let passed = count(&statuses, 200);
    assert!((20..80).contains(&passed) && passed + count(&statuses, 429) == 80, "{statuses:?}");
    assert!(began.elapsed() >= Duration::from_millis(100) * (passed as u32 - 1));
    let call = provider.last();
    assert_eq!((&*call.first_line, call.header("authorization")), ("GET /charges HTTP/1.1", Some("Bearer test-key")));
}

#[test]
fn the_outage_recipe_serves_products_and_delivers_orders_later() {
    let shop = Upstream::named(PRODUCTS);
    let address = shop.address;
    let gateway = start(&config(RECIPES, "Keep a shop open", &[&shop]));
    gateway.get("/products");
    drop(shop);
    assert_eq!(gateway.get("/products").text(), PRODUCTS);
    assert_eq!(gateway.get_with("/products", &["Cookie: user=bob"]).json(), json!({"products": []}));
    let accepted = ["first", "second"].map(|order| gateway.send("POST /orders", &[], order.as_bytes()));
    assert_eq!((accepted[1].status, accepted[1].json()), (202, json!({"status": "pending"})));

    let shop = Upstream::named_at(address, "thanks");
    let location = accepted[1].header("location").unwrap();
    eventually("the orders are delivered", || gateway.get(location).json()["state"] == "delivered");
    assert_eq!(shop.requests().iter().map(Message::text).collect::<Vec<_>>(), ["first", "second"]);
}

#[test]
fn the_quota_recipe_counts_on_after_a_restart() {
    let api = Upstream::named("api");
    let config = config(RECIPES, "Keep a monthly quota", &[&api]);
    let left = |gateway: &Gateway| gateway.get_with("/", &["X-Api-Key: k"]).header("ratelimit").unwrap().to_owned();
    let gateway = start(&config);
    assert!(left(&gateway).contains("r=49999;"));
    assert!(left(&crate::quotas::stop(gateway).start(&config)).contains("r=49998;"));
}

#[test]
fn the_upgrade_recipe_lets_a_request_finish_in_the_old_process() {
    let (app, heading) = (Upstream::named("app"), "Upgrade the gateway");
    let mut old = start(&config(RECIPES, heading, &[&app]));
    app.hold(true);
    let mut waiting = old.connect();
    waiting.begin("GET /", &[], b"");
    app.await_hits(1);
    let command = block(RECIPES, heading, "sh");
    let new = old.folder.launch(old.folder.command(BINARY, &command.split_whitespace().skip(1).collect::<Vec<_>>()));
    app.hold(false);
    assert_eq!(waiting.message().unwrap().text(), "app");
    assert!(old.process.wait().success());
    assert_eq!((new.address, new.get("/").status), (old.address, 200));
}

/// A page without its code blocks.
fn prose(page: &Path) -> String {
    read(page).split("```").step_by(2).collect()
}

/// The anchors that GitHub gives a page's headings.
fn anchors(page: &Path) -> Vec<String> {
    let anchor = |heading: &str| {
        let title = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        title.chars().filter(|letter| letter.is_alphanumeric() || "-_".contains(*letter)).collect()
    };
    prose(page).lines().filter(|line| line.starts_with('#')).map(anchor).collect()
}

#[test]
fn every_link_and_anchor_in_the_docs_resolves() {
    let mut pages = [files_under("docs", "md"), files_under("examples", "md")].concat();
    pages.extend(["README.md", "CHANGELOG.md"].map(|name| Path::new(ROOT).join(name)));
    let link = Regex::new(r"\]\(([^)#\s]*)(?:#([^)\s]*))?\)").unwrap();
    let (mut checked, mut broken) = (0, Vec::new());
    for page in &pages {
        for found in link.captures_iter(&prose(page)).filter(|found| !found[1].contains("://")) {
            let target = if found[1].is_empty() { page.clone() } else { page.parent().unwrap().join(&found[1]) };
            let has_anchor = |anchor: regex_lite::Match<'_>| anchors(&target).iter().any(|own| own == anchor.as_str());
            if !target.exists() || !found.get(2).is_none_or(has_anchor) {
                broken.push(format!("{}: {}", page.display(), &found[0]));
            }
            checked += 1;
        }
    }
    assert!(checked > 100 && broken.is_empty(), "{checked} links, of which these are broken: {broken:#?}");
}
