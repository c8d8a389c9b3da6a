//! The Ingress controller, against a real API server and under the shipped RBAC. An API server is slow to start, so
//! the scenarios share one.

mod nginx;

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::support::*;

const CONFIG: &str = "
    listen: [127.0.0.1:0, {address: 127.0.0.1:0, tls: kubernetes}]
    kubernetes: {ingress_class: tidegate, publish_service: tidegate/tidegate, hosts: {shared.test: [shop, blog]}}
    upstreams: {private: 'http://127.0.0.1:1'}
    rate_limits: {three: {rate: 3/h}}
    routes:
      own: {host: own.test, respond: {body: file}}
      ping: {prefix: /ping, respond: {body: file}}";

/// Sends `at`, a host and a path prefix, to the namespace's Service `web`.
fn ingress(name: &str, at: &str, annotations: Value) -> Value {
    let ((namespace, name), (host, path)) = (name.split_once('/').unwrap(), at.split_at(at.find('/').unwrap()));
    let backend = json!({"service": {"name": "web", "port": {"number": 80}}});
    let rule = json!({"host": host, "http": {"paths": [{"path": path, "pathType": "Prefix", "backend": backend}]}});
    json!({
        "apiVersion": "networking.k8s.io/v1",
        "kind": "Ingress",
        "metadata": {"namespace": namespace, "name": name, "annotations": annotations},
        "spec": {"ingressClassName": "tidegate", "rules": [rule]},
    })
}

struct Scene {
    cluster: KubeCluster,
    gateway: Gateway,
    shop: Upstream,
    _blog: Upstream,
}

impl Scene {
    /// The namespaces `shop` and `blog` each have a Service `web`, whose pod answers with the namespace's name.
    fn start(config: &str) -> Self {
        let (cluster, shop, blog) = (KubeCluster::start(), Upstream::named("shop"), Upstream::named("blog"));
        cluster.install_controller();
        let namespace = |name| json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}});
        cluster.apply(&[namespace("shop"), namespace("blog"), service("shop", "web"), service("blog", "web")]);
        cluster.set_pods("shop", "web", &[(shop.address, true)]);
        cluster.set_pods("blog", "web", &[(blog.address, true)]);
        Self { gateway: cluster.gateway(config), cluster, shop, _blog: blog }
    }

    fn get(&self, at: &str) -> Message {
        self.send("GET", at, &[], b"")
    }

    fn send(&self, method: &str, at: &str, headers: &[&str], body: &[u8]) -> Message {
        let (host, path) = at.split_at(at.find('/').unwrap());
        self.gateway.send(&format!("{method} {path}"), &[&[&*format!("Host: {host}")], headers].concat(), body)
    }

    #[track_caller]
    fn await_answer(&self, at: &str, text: &str) {
        eventually(&format!("{at} answers {text}"), || self.get(at).text() == text);
    }

    #[track_caller]
    fn await_problem(&self, ingress: &str, text: &str) {
        eventually(text, || self.gateway.status()["kubernetes"]["ingresses"][ingress].to_string().contains(text));
    }

    /// Goes up each time that the routes are built.
    fn generation(&self) -> u64 {
        self.gateway.status()["config"]["generation"].as_u64().unwrap()
    }

    fn statuses(&self, at: &str, times: usize) -> Vec<u16> {
        (0..times).map(|_| self.get(at).status).collect()
    }
}

#[test]
#[ignore = "needs curl and Kubernetes: run scripts/test"]
fn ingresses_become_routes() {
    let scene = Scene::start(CONFIG);
    traffic_follows_ingresses_and_pods(&scene);
    wildcards_and_endpoints_mean_what_the_api_says(&scene);
    a_change_of_pods_rebuilds_no_route(&scene);
    annotations_set_limits_breakers_and_fallbacks(&scene);
    a_bad_ingress_is_reported_and_harms_no_other(&scene);
    a_closed_path_is_served_by_no_other_ingress(&scene);
    nothing_is_taken_from_the_file_or_another_namespace(&scene);
    secrets_become_certificates(&scene);
    the_load_balancers_address_is_published(&scene);
    assert!(!scene.gateway.log().contains("forbidden"), "the RBAC rules are enough");
    the_last_routes_outlast_the_api_server(scene);
}

fn traffic_follows_ingresses_and_pods(scene: &Scene) {
    let (cluster, mut foreign, mut exact) = (
        &scene.cluster,
        ingress("shop/foreign", "foreign.test/", json!({})),
        ingress("shop/exact", "shop.test/exact", json!({})),
    );
    foreign["spec"]["ingressClassName"] = "another".into();
    exact["spec"]["rules"][0]["http"]["paths"][0]["pathType"] = "Exact".into();
    cluster.apply(&[foreign, exact, ingress("shop/main", "shop.test/api", json!({}))]);
    scene.await_answer("shop.test/api/x", "shop");
    assert_eq!(scene.shop.last().header("host"), Some("shop.test"));
    assert_eq!(scene.get("shop.test/exact").status, 200);
    for at in ["shop.test/apix", "shop.test/API", "shop.test/exact/", "foreign.test/"] {
        assert_eq!(scene.get(at).status, 404, "{at}");
    }
    cluster.apply(&[ingress("shop/main", "shop.test/", json!({}))]);
    scene.await_answer("shop.test/apix", "shop");

    let newer = Upstream::named("newer");
    cluster.set_pods("shop", "web", &[(scene.shop.address, false), (newer.address, true)]);
    eventually("only the ready pod is used", || (0..4).all(|_| scene.get("shop.test/").text() == "newer"));
    cluster.set_pods("shop", "web", &[(scene.shop.address, true), (newer.address, false)]);
    eventually("and back", || (0..4).all(|_| scene.get("shop.test/").text() == "shop"));

    cluster.kubectl(&["delete", "ingress", "main", "--namespace=shop"]);
    eventually("it is gone", || scene.get("shop.test/").status == 404);
}

/// Sends the Ingress's path to the Service `name`.
fn with_backend(mut ingress: Value, name: &str) -> Value {
    ingress["spec"]["rules"][0]["http"]["paths"][0]["backend"]["service"]["name"] = name.into();
    ingress
}

fn wildcards_and_endpoints_mean_what_the_api_says(scene: &Scene) {
    let (cluster, leaving) = (&scene.cluster, Upstream::named("leaving"));
    // Another gateway stands in for a pod that speaks HTTP/2, and names the version in `Via`.
    let http2_pod = start(&format!("routes: {{all: {{upstream: '{leaving}'}}}}"));
    let mut h2c = service("shop", "h2c");
    h2c["spec"]["ports"][0]["appProtocol"] = "kubernetes.io/h2c".into();
    cluster.set_pods("shop", "h2c", &[(http2_pod.address, true)]);
    cluster.apply(&[
        h2c,
        service("shop", "empty"),
        with_backend(ingress("shop/h2c", "h2c.test/", json!({})), "h2c"),
        with_backend(ingress("shop/empty", "empty.test/", json!({})), "empty"),
        ingress("shop/wild", "*.wild.test/", json!({})),
    ]);
    scene.await_answer("A.wild.test:80/", "shop");
    assert_eq!(["a.b.wild.test/", "wild.test/"].map(|at| scene.get(at).status), [404, 404]);
    scene.await_answer("h2c.test/", "leaving");
    assert_eq!(leaving.last().all("via"), ["1.1 tidegate", "2 tidegate"]);

    let answer = scene.get("empty.test/");
    assert_eq!((answer.status, answer.header("proxy-status")), (503, Some("tidegate; error=destination_unavailable")));
    cluster.set_pod("shop", "empty", 0, leaving.address, json!({"ready": false, "terminating": true}));
    scene.await_answer("empty.test/", "leaving");
    cluster.set_pod(
        "shop",
        "empty",
        0,
        leaving.address,
        json!({"ready": false, "serving": false, "terminating": true}),
    );
    eventually("it has stopped serving", || scene.get("empty.test/").status == 503);
}

fn a_change_of_pods_rebuilds_no_route(scene: &Scene) {
    let (cluster, before) = (&scene.cluster, scene.generation());
    let [staying, sick, joining] = ["staying", "sick", "joining"].map(Upstream::named);
    sick.set_status(500);
    // Only the first round of health checks falls within the test.
    let checked = json!({"tidegate/health-check": "{path: /health, interval: 1h, unhealthy_after: 1}"});
    let object = with_backend(ingress("shop/pool", "pool.test/", checked), "pool");
    cluster.set_pods("shop", "pool", &[(staying.address, true), (sick.address, true)]);
    cluster.apply(&[service("shop", "pool")]);
    cluster.apply(&[object]);
    scene.gateway.await_log(&format!("{} fails its health check", sick.address));
    // Each worker has its own pool, so the same client connection is used throughout.
    let mut wire = scene.gateway.connect();
    let mut answers = || (0..6).map(|_| wire.send("GET /", &["Host: pool.test"], b"").text()).collect::<BTreeSet<_>>();
    let only = |names: &[&str]| names.iter().map(|name| name.to_string()).collect::<BTreeSet<_>>();
    assert_eq!(answers(), only(&["staying"]));
    let (generation, connections) = (scene.generation(), staying.connections());
    assert!(generation > before);

    cluster.set_pods("shop", "pool", &[(staying.address, true), (sick.address, true), (joining.address, true)]);
    eventually("the new pod is used", || answers() == only(&["staying", "joining"]));
    assert_eq!((scene.generation(), staying.connections(), sick.hits()), (generation, connections, 1));

    assert_eq!(scene.gateway.admin("PUT /api/rate_limits/three", r#"{"rate": "3/h"}"#).status, 200);
    assert!(scene.generation() > generation);
    assert_eq!(answers(), only(&["staying", "joining"]), "a later snapshot has the latest pods");
    assert_eq!(scene.gateway.admin("DELETE /api/rate_limits/three", "").status, 200);
}

fn annotations_set_limits_breakers_and_fallbacks(scene: &Scene) {
    let nginx = |name: &str| format!("nginx.ingress.kubernetes.io/limit-{name}");
    let guards = json!({
        "tidegate/circuit-breaker": "{failure_threshold: 2}",
        "tidegate/fallback": "- upstream: spare:http\n- respond: {body: '${HOME}'}",
    });
    scene.cluster.apply(&[
        service("shop", "spare"),
        ingress("shop/named", "named.test/", json!({"tidegate/rate-limits": "three"})),
        ingress(
            "shop/inline",
            "inline.test/api",
            json!({"tidegate/rate-limit": "2/h", "tidegate/strip-prefix": "true"}),
        ),
        ingress("shop/rpm", "rpm.test/", json!({nginx("rpm"): "1"})),
        ingress("shop/twice", "twice.test/", json!({nginx("rpm"): "1", nginx("burst-multiplier"): "2"})),
        ingress("shop/exempt", "exempt.test/", json!({nginx("rpm"): "1", nginx("whitelist"): "10.0.0.0/8, 127.0.0.1"})),
        ingress("shop/rps", "rps.test/", json!({nginx("rps"): "7"})),
        ingress("shop/guarded", "guarded.test/", guards),
    ]);
    scene.await_answer("guarded.test/", "shop");
    assert_eq!(scene.statuses("named.test/", 4), [200, 200, 200, 429]);
    assert_eq!(scene.statuses("inline.test/api/x", 3), [200, 200, 429]);
    assert_eq!(scene.shop.last().first_line, "GET /x HTTP/1.1");
    assert_eq!(scene.statuses("rpm.test/", 7), [200, 200, 200, 200, 200, 200, 503]);
    assert_eq!(scene.statuses("twice.test/", 4), [200, 200, 200, 503]);
    assert_eq!(scene.statuses("exempt.test/", 8), [200; 8]);
    assert!(scene.get("rps.test/").header("ratelimit").unwrap().contains(";r=35;"));

    scene.shop.set_status(500);
    let before = scene.shop.hits();
    assert!((0..4).all(|_| scene.get("guarded.test/").text() == "${HOME}"));
    assert_eq!(scene.shop.hits(), before + 2);
    scene.shop.set_status(200);
    let spare = Upstream::named("spare");
    scene.cluster.set_pods("shop", "spare", &[(spare.address, true)]);
    scene.await_answer("guarded.test/", "spare");

    scene.gateway.reload(&CONFIG.replace("body: file", "body: 'file'"));
    assert_eq!(scene.get("inline.test/api").status, 429, "routes and counters outlast other changes and a reload");
}

fn a_bad_ingress_is_reported_and_harms_no_other(scene: &Scene) {
    let bad = [
        ("tidegate/rate-limit", "fast", "tidegate/rate-limit.rate: `fast`"),
        ("tidegate/rate-limts", "three", "did you mean `rate-limits`?"),
        ("tidegate/rate-limits", "thre", "did you mean `three`?"),
        ("tidegate/fallback", "[", "not valid YAML"),
        ("tidegate/fallback", "respond: {file: tidegate.yaml}", "cannot name files"),
        ("tidegate/fallback", "upstream: private", "SERVICE:PORT"),
        ("tidegate/fallback", "upstream: http://127.0.0.1:1", "SERVICE:PORT"),
        ("tidegate/fallback", "queue: {}", "only in the gateway's file"),
        ("nginx.ingress.kubernetes.io/server-snippet", "deny all;", "not served without it"),
    ];
    let name = |number| format!("shop/bad-{number}");
    let mut objects: Vec<Value> = (0..)
        .zip(bad)
        .map(|(number, (key, value, _))| ingress(&name(number), &format!("shop.test/{number}"), json!({key: value})))
        .collect();
    objects.push(ingress("shop/main", "shop.test/", json!({})));
    scene.cluster.apply(&objects);
    scene.await_answer("shop.test/", "shop");
    for (number, (.., problem)) in (0..).zip(bad) {
        scene.await_problem(&name(number), problem);
        assert_eq!(scene.get(&format!("shop.test/{number}")).status, 503);
    }
    assert_eq!(scene.gateway.metric("ingresses", &["state=troubled"]), bad.len() as f64);
    eventually("its author is told", || scene.cluster.kubectl(&["events", "--namespace=shop"]).contains("`fast`"));

    scene.cluster.apply(&[ingress("shop/inline", "inline.test/api", json!({"tidegate/rate-limit": "2/"}))]);
    scene.await_problem("shop/inline", "its last good annotations stay");
    assert_eq!(scene.get("inline.test/api").status, 429);
}

fn a_closed_path_is_served_by_no_other_ingress(scene: &Scene) {
    let nginx = |name: &str, value: &str| json!({format!("nginx.ingress.kubernetes.io/{name}"): value});
    let inside = || nginx("configuration-snippet", "deny all;");
    let closed = [
        ("/admin/.*", inside(), "/Admin/users"),
        ("/v[0-9]+/internal", inside(), "/v12/internal/x"),
        ("/secret", inside(), "/secret.json"),
        ("/hidden/(?!open)", inside(), "/hidden/x"),
        ("/login/.*", nginx("limit-rps", "1"), "/login/now"),
        ("/moved", nginx("permanent-redirect", "https://new.test/$arg_to"), "/moved"),
        ("/legacy", json!({"ingress.kubernetes.io/auth-type": "basic"}), "/legacy"),
    ];
    let mut objects = vec![
        ingress("shop/open", "closed.test/", json!({})),
        ingress("shop/longer", "closed.test/secret/public", json!({})),
        ingress("shop/small", "closed.test/small", nginx("proxy-body-size", "1k")),
        ingress("shop/canary", "canary.test/", nginx("canary", "True")),
    ];
    for (number, (path, annotations, _)) in closed.iter().enumerate() {
        let mut object = ingress(&format!("shop/closed-{number}"), &format!("closed.test{path}"), annotations.clone());
        object["spec"]["rules"][0]["http"]["paths"][0]["pathType"] = "ImplementationSpecific".into();
        objects.push(object);
    }
    scene.cluster.apply(&objects);
    scene.await_problem(&format!("shop/closed-{}", closed.len() - 1), "503");
    scene.await_problem("shop/canary", "is ignored");
    for (.., asked) in closed {
        assert_eq!(scene.get(&format!("closed.test{asked}")).status, 503, "{asked}");
    }
    for open in ["/", "/v12/public", "/videos", "/secret/public/x", "/administrators"] {
        assert_eq!(scene.get(&format!("closed.test{open}")).status, 200, "{open}");
    }
    assert_eq!(scene.get("canary.test/").status, 404);
    assert_eq!(scene.gateway.send("POST /small", &["Host: closed.test"], &[0; 2_000]).status, 413);
}

fn nothing_is_taken_from_the_file_or_another_namespace(scene: &Scene) {
    scene
        .cluster
        .apply(&[ingress("blog/old", "blog.test/", json!({})), ingress("blog/shared", "shared.test/blog", json!({}))]);
    scene.await_answer("shared.test/blog", "blog");
    scene.cluster.apply(&[ingress("shop/young", "young.test/", json!({}))]);
    scene.await_answer("young.test/", "shop");
    let grabs = [
        ("blog/old", "young.test/login", "another namespace"),
        ("blog/own", "own.test/x", "the gateway's file"),
        ("blog/ping", "/ping/x", "the gateway's file"),
        ("shop/under", "shared.test/blog/x", "another namespace"),
        ("default/outsider", "shared.test/x", "`kubernetes.hosts`"),
    ];
    let mut objects = grabs.map(|(name, at, _)| ingress(name, at, json!({}))).to_vec();
    objects.push(ingress("shop/beside", "shared.test/shop", json!({})));
    scene.cluster.apply(&objects);
    scene.await_answer("shared.test/shop", "shop");
    for (name, _, problem) in &grabs {
        scene.await_problem(name, problem);
    }
    let answers =
        ["young.test/login", "own.test/x", "any.test/ping/x", "shared.test/blog/x"].map(|at| scene.get(at).text());
    assert_eq!(answers, ["shop", "file", "file", "blog"]);
}

fn secrets_become_certificates(scene: &Scene) {
    let (folder, port) = (&scene.cluster.folder, scene.gateway.listeners[1].port());
    let secret = |namespace: &str, authority: &str| {
        Authority::new(folder, authority).issue("leaf", &["shop.test"]);
        let data = json!({"tls.crt": folder.read("leaf.pem"), "tls.key": folder.read("leaf.key")});
        let metadata = json!({"namespace": namespace, "name": "tls"});
        json!({"apiVersion": "v1", "kind": "Secret", "type": "kubernetes.io/tls", "metadata": metadata, "stringData": data})
    };
    let with_tls = |name, at| {
        let mut ingress = ingress(name, at, json!({}));
        ingress["spec"]["tls"] = json!([{"hosts": ["shop.test"], "secretName": "tls"}]);
        ingress
    };
    let is_signed_by = |authority: &str| {
        let (resolve, url) = (format!("shop.test:{port}:127.0.0.1"), format!("https://shop.test:{port}/"));
        let options = ["-s", "--noproxy", "*", "--cacert", &format!("{authority}.pem"), "--resolve", &resolve, &url];
        output_of(&mut folder.command(program("curl"), &options)) == "shop"
    };
    scene.cluster.apply(&[
        secret("blog", "thief"),
        with_tls("blog/old", "blog.test/"),
        with_tls("shop/main", "shop.test/"),
    ]);
    scene.await_problem("shop/main", "no such Secret");
    assert!(!is_signed_by("thief"));
    let mut generations = Vec::new();
    for authority in ["first", "renewed"] {
        scene.cluster.apply(&[secret("shop", authority)]);
        eventually("the certificate is served", || is_signed_by(authority));
        eventually("no problem is left", || {
            scene.gateway.status()["kubernetes"]["ingresses"]["shop/main"] == json!([])
        });
        generations.push(scene.generation());
    }
    assert_eq!(generations[0], generations[1], "a renewed certificate rebuilds no route");
    let mut broken = secret("shop", "broken");
    broken["stringData"]["tls.key"] = "nonsense".into();
    scene.cluster.apply(&[broken]);
    scene.await_problem("shop/main", "tls.key holds no unencrypted private key");
    assert!(is_signed_by("renewed"));
    assert!(!scene.gateway.folder.path("tidegate-state/rules.json").exists());
}

fn the_load_balancers_address_is_published(scene: &Scene) {
    let status = r#"--patch={"status": {"loadBalancer": {"ingress": [{"hostname": "balancer.test"}]}}}"#;
    scene.cluster.kubectl(&["patch", "service/tidegate", "--namespace=tidegate", "--subresource=status", status]);
    let external = r#"--patch={"spec": {"externalIPs": ["192.0.2.7"]}}"#;
    scene.cluster.kubectl(&["patch", "service/tidegate", "--namespace=tidegate", external]);
    let sample = format!("--filename={ROOT}/examples/kubernetes/ingress/sample-ingress.yaml");
    scene.cluster.kubectl(&["apply", "--namespace=shop", &sample]);
    eventually("the status has it", || {
        scene.cluster.kubectl(&["get", "ingress/shop", "--namespace=shop"]).contains("192.0.2.7,balancer.test")
    });
}

fn the_last_routes_outlast_the_api_server(mut scene: Scene) {
    scene.cluster.stop_api_server();
    eventually("it is noticed", || scene.gateway.metric("rule_source_up", &["source=kubernetes"]) == 0.0);
    scene.gateway.reload(CONFIG);
    assert_eq!((scene.get("young.test/").text(), scene.gateway.admin("GET /readyz", "").status), ("shop".into(), 200));

    let shipped = std::fs::read_to_string(format!("{ROOT}/examples/kubernetes/ingress/tidegate.yaml")).unwrap();
    let rules = &shipped[shipped.find("kubernetes:").unwrap()..];
    let late = scene.cluster.gateway(&rules.replace("kubernetes:", "kubernetes:\n  namespaces: shop"));
    late.await_log("cannot watch");
    assert_eq!(late.admin("GET /readyz", "").status, 503);

    scene.cluster.start_api_server();
    eventually("the late one is ready", || late.admin("GET /readyz", "").status == 200);
    assert_eq!(
        ["young.test", "blog.test"].map(|host| late.get_with("/", &[&format!("Host: {host}")]).status),
        [200, 404]
    );
    assert_eq!(late.get_with("/", &["Host: shop.example.com"]).json(), json!({"products": []}));
    scene.cluster.apply(&[ingress("shop/after", "after.test/", json!({}))]);
    scene.await_answer("after.test/", "shop");
    eventually("all is well", || scene.gateway.metric("rule_source_up", &["source=kubernetes"]) == 1.0);
}
