//! TrafficPolicy, with the committed CRD on a real API server.

use jsonwebtoken::{EncodingKey, Header};

use super::*;

const CRD: &str = "charts/tidegate/crds/trafficpolicies.yaml";
const PAGE: &str = "docs/traffic-policy.md";
const CONFIG: &str = "
    kubernetes: {gateway_class: pool, gateway_addresses: [127.78.0.1], ingress_class: tidegate}
    rate_limits: {two: {rate: 2/h}}";

struct Site {
    scene: Scene,
    tidegate: Gateway,
    /// The two listeners of the Gateway `shop/public`.
    listeners: [SocketAddr; 2],
}

/// `target` is `KIND/NAME`, or `KIND/NAME/SECTION`.
fn policy(name: &str, target: &str, mut spec: Value) -> Value {
    let mut parts = target.split('/');
    spec["targetRefs"] = json!([{"kind": parts.next(), "name": parts.next()}]);
    if let Some(section) = parts.next() {
        spec["targetRefs"][0]["sectionName"] = section.into();
    }
    let mut object = resource("TrafficPolicy", name, spec);
    object["apiVersion"] = "tidegate.dev/v1alpha1".into();
    object
}

/// Serves the host `NAME.test`, with a rule for `/` and one for each of `sections`.
fn site(name: &str, sections: &[&str]) -> Value {
    let named = sections.iter().map(|section| {
        let mut named = rule(&format!("/{section}"));
        named["name"] = (*section).into();
        named
    });
    let host = format!("{}.test", name.split_once('/').unwrap().1);
    route(name, "shop/public", &host, std::iter::once(rule("/")).chain(named).collect())
}

impl Site {
    fn send(&self, at: &str, headers: &[&str]) -> Message {
        let (host, path) = at.split_at(at.find('/').unwrap());
        Wire::to(self.listeners[0]).send(&format!("GET {path}"), &[&[&*format!("Host: {host}")], headers].concat(), b"")
    }

    fn statuses<const N: usize>(&self, places: [&str; N]) -> [u16; N] {
        places.map(|at| self.send(at, &[]).status)
    }

    /// Applies the objects, and waits until each route and policy has a status for its new version.
    fn apply(&self, objects: &[Value]) {
        self.scene.cluster.apply(objects);
        for object in objects.iter().filter(|object| object["kind"] == "TrafficPolicy" || object["kind"] == "HTTPRoute")
        {
            let [kind, namespace, name] =
                [&object["kind"], &object["metadata"]["namespace"], &object["metadata"]["name"]]
                    .map(|text| text.as_str().unwrap());
            eventually(&format!("{kind} {name} has its status"), || {
                let now = self.scene.read(&format!("{kind}/{namespace}/{name}"));
                now["status"]
                    .to_string()
                    .contains(&format!(r#""observedGeneration":{}"#, now["metadata"]["generation"]))
            });
        }
    }

    fn apply_page(&self, heading: &str) {
        self.scene.cluster.folder.write("page.yaml", block(PAGE, heading, "yml"));
        self.scene.cluster.kubectl(&["apply", "--warnings-as-errors", "--filename=page.yaml"]);
    }

    fn clear_policies(&self) {
        self.scene.cluster.kubectl(&["delete", "trafficpolicies", "--all", "--all-namespaces"]);
        eventually("they are gone", || !self.tidegate.status().to_string().contains("TrafficPolicy_"));
    }

    #[track_caller]
    fn await_status(&self, policy: &str, text: &str) {
        self.scene.await_status(&format!("trafficpolicy/{policy}"), text);
    }
}

#[test]
fn the_committed_crd_is_current() {
    let generated = String::from_utf8(Folder::new().tidegate(&["schema", "--crd"]).stdout).unwrap();
    assert!(crate::project::read(CRD) == generated, "run `cargo run -- schema --crd > {CRD}`");
}

#[test]
#[ignore = "needs Go and Kubernetes: run scripts/test"]
fn policies_protect_their_targets() {
    let scene = Scene::start();
    scene.cluster.kubectl(&["apply", "--warnings-as-errors", &format!("--filename={ROOT}/{CRD}")]);
    scene.cluster.kubectl(&["wait", "--for=condition=Established", "--timeout=120s", "crd", "--all"]);
    let ports = [free_port(), free_port()];
    scene.cluster.apply(&[class("pool"), gateway("shop/public", "pool", &ports), site("blog/blog", &[])]);
    let listeners = ports.map(|port| SocketAddr::from(([127, 78, 0, 1], port)));
    let site = Site { tidegate: scene.cluster.gateway(CONFIG), scene, listeners };
    await_answer(listeners[0], "blog.test/", "blog");

    the_manuals_examples_work(&site);
    routes_share_a_services_concurrency_by_priority(&site);
    limits_add_up_and_outlast_other_changes(&site);
    only_its_owner_replaces_a_required_auth(&site);
    a_fallback_stays_in_the_policys_namespace(&site);
    a_mistake_closes_only_what_it_should_protect(&site);
    a_reload_reads_the_policies_again(&site);
}

fn the_manuals_examples_work(at: &Site) {
    at.apply(&[site("shop/shop", &["checkout", "offers"]), site("shop/partners", &[])]);
    at.apply_page("Shed by priority");
    at.apply_page("Require a key");
    at.await_status("shop/partners", r#""status":"True","type":"Accepted""#);
    let key = ["X-Api-Key: example-key-for-acme"];
    assert!(at.send("partners.test/", &key).header("ratelimit").unwrap().contains("r=999"));
    assert_eq!(at.scene.shop.last().header("tidegate-consumer"), Some("acme"));
    assert_eq!(at.statuses(["partners.test/", "shop.test/"]), [401, 200]);
    let kubectl = |arguments: &[&str]| at.scene.cluster.kubectl(arguments);
    assert!(kubectl(&["get", "trafficpolicy/web", "--namespace=shop"]).contains("True"));
    assert!(kubectl(&["explain", "trafficpolicy.spec.rate_limits.burst"]).contains("arrive together"));

    kubectl(&[
        "patch",
        "secret/partners",
        "--namespace=shop",
        r#"--patch={"stringData": {"keys.csv": "key,consumer"}}"#,
    ]);
    eventually("the key is revoked", || at.send("partners.test/", &key).status == 401);

    let failing = ["X-Status: 500"];
    assert_eq!(at.send("shop.test/offers", &failing).json(), json!({"offers": []}));
    at.scene.shop.set_status(500);
    eventually("the Service's breaker opens", || at.statuses(["shop.test/", "shop.test/checkout"]) == [503, 503]);
    at.scene.shop.set_status(200);
    assert_eq!(at.statuses(["blog.test/"]), [200]);
    at.clear_policies();
    eventually("the breaker has gone with its policy", || at.statuses(["shop.test/"]) == [200]);
}

fn routes_share_a_services_concurrency_by_priority(at: &Site) {
    at.apply(&[
        policy(
            "shop/all",
            "Gateway/public",
            json!({"concurrency": {"limit": 1, "max_wait": "25s"}, "priority": "low"}),
        ),
        policy("shop/first", "HTTPRoute/shop/checkout", json!({"priority": "critical"})),
    ]);
    let (pod, hits) = (&at.scene.shop, at.scene.shop.hits());
    let begin = |host: &str, path: &str| {
        let mut wire = Wire::to(at.listeners[0]);
        wire.begin(&format!("GET {path}"), &[&format!("Host: {host}")], b"");
        wire
    };
    pod.hold(true);
    let mut wires = vec![begin("shop.test", "/held")];
    pod.await_hits(hits + 1);
    for (host, path) in [("partners.test", "/low"), ("shop.test", "/checkout")] {
        wires.push(begin(host, path));
        eventually("it waits", || at.tidegate.metric("concurrency_waiting", &[]) == (wires.len() - 1) as f64);
    }
    assert_eq!(at.statuses(["blog.test/"]), [200], "each Service has its own limit");
    pod.hold(false);
    assert!(wires.iter_mut().all(|wire| wire.message().unwrap().status == 200));
    let order: Vec<String> = pod.requests()[hits..].iter().map(|request| request.first_line.clone()).collect();
    assert_eq!(order, ["/held", "/checkout", "/low"].map(|path| format!("GET {path} HTTP/1.1")));
    at.clear_policies();
}

fn limits_add_up_and_outlast_other_changes(at: &Site) {
    let inner = format!("Gateway/public/p{}", at.listeners[1].port());
    at.apply(&[
        policy("shop/all", "Gateway/public", json!({"rate_limits": {"rate": "4/h"}, "allow": "127.0.0.0/8"})),
        policy("shop/inner", &inner, json!({"deny": "127.0.0.0/8", "rate_limits": []})),
        policy("blog/own", "HTTPRoute/blog", json!({"rate_limits": ["two"], "allow": "0.0.0.0/0"})),
    ]);
    assert_eq!(get(at.listeners[1], "shop.test/").status, 403);
    assert_eq!(at.statuses(["blog.test/", "blog.test/", "blog.test/", "shop.test/"]), [200, 200, 429, 200]);
    let generation = || at.tidegate.status()["config"]["generation"].clone();
    let before = generation();
    at.scene.cluster.kubectl(&["label", "trafficpolicy/all", "--namespace=shop", "team=edge"]);
    at.scene.cluster.apply(&[secret("shop", "unrelated", json!({"auth": ""}))]);
    pause(300);
    assert_eq!(generation(), before);

    at.apply(&[policy("shop/all", "Gateway/public", json!({"rate_limits": {"rate": "4/h"}, "compress": true}))]);
    assert_eq!(at.statuses(["partners.test/", "shop.test/"]), [200, 429]);
    let way_round = json!({"fallback_when": ["rate_limited"], "fallback": {"upstream": "web:80"}});
    at.apply(&[
        policy("blog/own", "HTTPRoute/blog", way_round.clone()),
        policy("shop/own", "HTTPRoute/shop", way_round),
    ]);
    assert_eq!(at.statuses(["blog.test/", "shop.test/"]), [429, 200], "only the limit's owner may let a request past");
    at.apply(&[policy("shop/all", "Gateway/public", json!({"allow": "10.0.0.0/8"}))]);
    assert_eq!(at.statuses(["blog.test/"]), [403], "a route cannot widen its Gateway's networks");
    at.clear_policies();
}

fn only_its_owner_replaces_a_required_auth(at: &Site) {
    let bearer = |scope: &str| {
        let (claims, key) =
            (json!({"sub": "ann", "scope": scope, "exp": 1_u64 << 40}), EncodingKey::from_secret(&[b'k'; 32]));
        format!("Authorization: Bearer {}", jsonwebtoken::encode(&Header::default(), &claims, &key.unwrap()).unwrap())
    };
    at.apply(&[
        secret("shop", "signing", json!({"jwt-secret": "k".repeat(32) + "\n", "auth": "ann:{PLAIN}one\nbroken"})),
        policy("shop/all", "Gateway/public", json!({"auth": {"jwt": {"secret": "signing"}}})),
        policy("shop/open", "HTTPRoute/shop/offers", json!({"auth": "none"})),
        policy("shop/staff", "HTTPRoute/shop/checkout", json!({"auth": {"basic": {"secret": "signing"}}})),
        policy("blog/own", "HTTPRoute/blog", json!({"require": {"scope": "write"}})),
    ]);
    at.await_status("shop/staff", "Secret signing: line 2");
    eventually("the Secret is read", || {
        at.statuses(["shop.test/", "shop.test/offers", "blog.test/"]) == [401, 200, 401]
    });
    assert_eq!(["read", "read write"].map(|scope| at.send("blog.test/", &[&bearer(scope)]).status), [403, 200]);
    assert_eq!([bearer(""), basic("ann:one")].map(|sent| at.send("shop.test/checkout", &[&sent]).status), [401, 200]);

    let mut mixed = site("shop/mixed", &[]);
    mixed["spec"]["rules"][0]["backendRefs"] = json!([{"name": "web", "port": 80}, {"name": "assets", "port": 80}]);
    at.apply(&[service("shop", "assets"), mixed, policy("shop/assets", "Service/assets", json!({"auth": "none"}))]);
    at.scene.await_status("httproute/shop/mixed", "TrafficPolicy shop/assets cannot replace");
    at.scene.cluster.kubectl(&["delete", "httproute/mixed", "--namespace=shop"]);

    at.apply(&[policy("blog/own", "HTTPRoute/blog", json!({"auth": "none"}))]);
    at.await_status("blog/own", "Conflicted");
    at.scene.await_status("httproute/blog/blog", "TrafficPolicy blog/own cannot replace");
    assert_eq!(at.send("blog.test/", &[&bearer("")]).status, 503);

    at.scene.cluster.kubectl(&["delete", "secret/signing", "--namespace=shop"]);
    at.await_status("shop/all", "no Secret signing");
    assert_eq!(at.send("shop.test/", &[&bearer("")]).status, 503);
    at.clear_policies();
    eventually("all is open again", || at.statuses(["blog.test/", "shop.test/"]) == [200, 200]);
}

fn a_fallback_stays_in_the_policys_namespace(at: &Site) {
    let (cluster, spare) = (&at.scene.cluster, Upstream::answering(|_| response(200, &[], "spare")));
    let steps = json!([{"upstream": "spare:80"}, {"respond": {"body": "${HOME}"}}]);
    at.apply(&[policy("shop/all", "Gateway/public", json!({"fallback": steps}))]);
    at.await_status("shop/all", "BackendNotFound");
    assert_eq!(at.send("blog.test/", &["X-Status: 500"]).text(), "${HOME}");
    cluster.set_pods("shop", "spare", &[(spare.address, true)]);
    cluster.apply(&[service("shop", "spare")]);
    eventually("the spare answers", || at.send("blog.test/", &["X-Status: 500"]).text() == "spare");
    at.clear_policies();
}

fn a_mistake_closes_only_what_it_should_protect(at: &Site) {
    let metadata = json!({"namespace": "blog", "name": "web", "annotations": {"tidegate/rate-limit": "9/s"}});
    let backend = json!({"service": {"name": "web", "port": {"number": 80}}});
    let ingress = json!({
        "apiVersion": "networking.k8s.io/v1", "kind": "Ingress", "metadata": metadata,
        "spec": {"ingressClassName": "tidegate", "defaultBackend": backend},
    });
    at.apply(&[
        ingress,
        secret("blog", "foreign", json!({"auth": "ann:{PLAIN}one"})),
        secret("shop", "database", json!({"password": "hunter2", "jwt-secret": " "})),
        policy("blog/own", "HTTPRoute/blog", json!({"rate_limits": {"rate": "99/s"}})),
    ]);
    let tiers =
        json!({"rate": "1/s", "key": "ip", "tiers": {"by": "ip", "rates": {"a": "2/s"}, "file": "tidegate.yaml"}});
    for (keys, problem) in [
        (json!({"rate_limits": {"rate": "fast"}}), "rate_limits.rate: `fast`"),
        (json!({"rate_limits": {"rate": "${HOME}"}}), "`${HOME}`"),
        (json!({"rate_limits": tiers}), "cannot name files"),
        (json!({"rate_limits": "blog_web"}), "no rate limit has this name"),
        (json!({"rate_limits": "TrafficPolicy_blog_own_limit0"}), "no rate limit has this name"),
        (json!({"auht": "none"}), "did you mean `auth`?"),
        (json!({"auth": null}), "this has no value"),
        (json!({"allow": []}), "this has no value"),
        (json!({"require": {"scope": "a"}}), "needs an `auth`"),
        (json!({"auth": {"basic": {"secret": "foreign"}}}), "no Secret foreign"),
        (json!({"auth": {"basic": {"secret": "blog/foreign"}}}), "a name in Kubernetes"),
        (json!({"auth": {"api_keys": {"secret": "database"}}}), "no entry `keys.csv`"),
        (json!({"auth": {"jwt": {"secret": "database"}}}), "not empty"),
        (json!({"auth": {"jwt": {"public_key": "tidegate.yaml"}}}), "cannot name files"),
    ] {
        at.apply(&[policy("shop/bad", "HTTPRoute/shop/checkout", keys)]);
        at.await_status("shop/bad", problem);
        assert_eq!(at.statuses(["shop.test/checkout", "shop.test/", "blog.test/"]), [503, 200, 200], "{problem}");
    }
    let nested = (0..200).fold(json!(1), |inner, _| json!({"a": inner}));
    at.scene.cluster.apply(&[policy("shop/bad", "HTTPRoute/shop/offers", json!({"require": nested}))]);
    let status = ["get", "trafficpolicy/bad", "--namespace=shop", "--output=jsonpath={.status}"];
    eventually("deep nesting is refused", || at.scene.cluster.kubectl(&status).contains("require: recursion limit"));
    assert_eq!(at.statuses(["shop.test/offers", "shop.test/checkout"]), [503, 200]);
    at.scene.cluster.kubectl(&["delete", "trafficpolicy/bad", "--namespace=shop"]);
    for (key, value, problem) in [
        ("priority", json!("urgent"), "unknown choice"),
        ("retries", json!(2), "not a route"),
        ("fallback", json!({"respond": {"file": "tidegate.yaml"}}), "cannot name files"),
        ("fallback", json!({"upstream": "http://127.0.0.1:1"}), "SERVICE:PORT"),
        ("fallback", json!({"queue": {}}), "only in the gateway's file"),
    ] {
        at.apply(&[policy("shop/bad", "HTTPRoute/shop/checkout", json!({key: value, "deny": "0.0.0.0/0"}))]);
        at.await_status("shop/bad", problem);
        assert_eq!(at.statuses(["shop.test/checkout"]), [403], "{problem}");
    }
    at.apply(&[policy("shop/bad", "Service/web/http", json!({"concurrency": 0}))]);
    assert_eq!(at.statuses(["shop.test/", "partners.test/", "blog.test/"]), [503, 503, 200]);
    for target in ["HTTPRoute/blog", "HTTPRoute/shop/chekout"] {
        at.apply(&[policy("shop/bad", target, json!({"deny": "0.0.0.0/0"}))]);
        at.await_status("shop/bad", "TargetNotFound");
        assert_eq!(at.statuses(["shop.test/checkout", "blog.test/"]), [200, 200]);
    }
    at.scene.cluster.folder.write("pod.json", policy("shop/pod", "Pod/web", json!({})).to_string());
    assert!(!at.scene.cluster.try_kubectl(&["create", "--filename=pod.json"]).status.success());
    at.clear_policies();
}

fn a_reload_reads_the_policies_again(at: &Site) {
    at.apply(&[policy("shop/named", "Service/web", json!({"rate_limits": "two"}))]);
    assert_eq!(at.statuses(["shop.test/"]), [429]);
    at.tidegate.reload(&CONFIG.replace("two: {", "renamed: {"));
    assert_eq!(at.statuses(["shop.test/", "blog.test/"]), [503, 200]);
    at.await_status("shop/named", "no rate limit has this name");
    at.tidegate.reload(CONFIG);
    assert_eq!(at.statuses(["shop.test/", "partners.test/", "shop.test/"]), [200, 200, 429]);
}
