//! What the Gateway API's conformance suite does not try: the other ways to keep Gateways apart, several replicas,
//! resources that are wrong, and the rest of the product. The scenarios share one API server, with the standard CRDs.

mod traffic_policy;

use std::net::{SocketAddr, TcpListener, TcpStream};
use std::process::Command;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::manual::block;
use crate::support::*;

const PAGE: &str = "docs/gateway-api.md";
/// It is only written into EndpointSlices. Nothing connects to it.
const OWN_POD: &str = "192.0.2.7:8080";
const POOL: &str = "
    kubernetes: {gateway_class: pool, gateway_addresses: [127.77.0.1, 127.77.0.2], hosts: {bank.test: [shop]}}
    routes: {own: {prefix: /own, respond: {body: file}}}";

struct Scene {
    cluster: KubeCluster,
    shop: Upstream,
    blog: Upstream,
}

fn get(address: SocketAddr, at: &str) -> Message {
    let (host, path) = at.split_at(at.find('/').unwrap());
    Wire::to(address).send(&format!("GET {path}"), &[&format!("Host: {host}")], b"")
}

#[track_caller]
fn await_answer(address: SocketAddr, at: &str, text: &str) {
    eventually(&format!("{at} answers {text}"), || {
        TcpStream::connect(address).is_ok() && get(address, at).text() == text
    });
}

fn resource(kind: &str, name: &str, spec: Value) -> Value {
    let (namespace, name) = name.split_once('/').unwrap();
    let (version, metadata) = ("gateway.networking.k8s.io/v1", json!({"namespace": namespace, "name": name}));
    json!({"apiVersion": version, "kind": kind, "metadata": metadata, "spec": spec})
}

fn class(name: &str) -> Value {
    resource("GatewayClass", &format!("/{name}"), json!({"controllerName": format!("tidegate/{name}")}))
}

fn gateway(name: &str, class: &str, ports: &[u16]) -> Value {
    let allowed = json!({"namespaces": {"from": "All"}});
    let listener =
        |port| json!({"name": format!("p{port}"), "protocol": "HTTP", "port": port, "allowedRoutes": allowed});
    resource(
        "Gateway",
        name,
        json!({"gatewayClassName": class, "listeners": ports.iter().map(listener).collect::<Value>()}),
    )
}

fn route(name: &str, parent: &str, host: &str, rules: Value) -> Value {
    let (namespace, parent) = parent.split_once('/').unwrap();
    resource(
        "HTTPRoute",
        name,
        json!({"parentRefs": [{"namespace": namespace, "name": parent}], "hostnames": [host], "rules": rules}),
    )
}

/// Sends a path prefix to the Service `web`.
fn rule(prefix: &str) -> Value {
    json!({"matches": [{"path": {"value": prefix}}], "backendRefs": [{"name": "web", "port": 80}]})
}

impl Scene {
    fn start() -> Self {
        let (cluster, shop, blog) = (KubeCluster::start(), Upstream::named("shop"), Upstream::named("blog"));
        let mut download = Command::new(program("go"));
        download.args([
            "-C",
            &format!("{ROOT}/tests/conformance"),
            "mod",
            "download",
            "-json",
            "sigs.k8s.io/gateway-api",
        ]);
        let module: Value = serde_json::from_slice(&download.output().unwrap().stdout).unwrap();
        let crds = format!("--filename={}/config/crd/standard", module["Dir"].as_str().unwrap());
        cluster.kubectl(&["apply", "--server-side", &crds]);
        cluster.kubectl(&["wait", "--for=condition=Established", "--timeout=120s", "crd", "--all"]);
        // A cluster with older CRDs has none for this kind.
        cluster.kubectl(&["delete", "crd", "listenersets.gateway.networking.k8s.io"]);
        cluster.folder.write("gateway.conf", cluster.folder.read("admin.conf"));
        for (namespace, name, pod) in [
            ("shop", "web", shop.address),
            ("blog", "web", blog.address),
            ("tidegate", "tidegate", OWN_POD.parse().unwrap()),
        ] {
            let (metadata, ports) =
                (json!({"namespace": namespace, "name": name}), json!([{"name": "http", "port": 80}]));
            cluster.apply(&[
                json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}}),
                json!({"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": {"ports": ports}}),
            ]);
            cluster.set_pods(namespace, name, &[(pod, true)]);
        }
        Self { cluster, shop, blog }
    }

    /// `object` is `KIND/NAMESPACE/NAME`. It is null if there is none.
    fn read(&self, object: &str) -> Value {
        let [kind, namespace, name] = object.split('/').collect::<Vec<_>>()[..] else { panic!("{object}") };
        let output = self.cluster.try_kubectl(&["get", kind, name, "--namespace", namespace, "--output=json"]);
        serde_json::from_slice(&output.stdout).unwrap_or_default()
    }

    /// Returns the object once its status holds `text`.
    #[track_caller]
    fn await_status(&self, object: &str, text: &str) -> Value {
        eventually(&format!("{object} shows {text}"), || self.read(object)["status"].to_string().contains(text));
        self.read(object)
    }

    /// Where the Service of a Gateway in `namespace` leads.
    fn pod_port(&self, namespace: &str) -> SocketAddr {
        let slice = format!("endpointslice/{namespace}/public-tidegate");
        eventually("the EndpointSlice is made", || !self.read(&slice).is_null());
        ([127, 0, 0, 1], self.read(&slice)["ports"][0]["port"].as_u64().unwrap() as u16).into()
    }
}

#[test]
#[ignore = "needs Go and Kubernetes: run scripts/test"]
fn gateways_and_routes_are_served() {
    let scene = Scene::start();
    let first = each_gateway_gets_a_service_and_ports_of_its_own(&scene);
    one_replica_writes_status_and_the_next_keeps_the_ports(&scene, first);
    a_shared_port_stays_with_the_gateway_that_had_it(&scene);
    let (tidegate, address) = an_address_cannot_be_taken_and_the_pool_can_run_out(&scene);
    a_broken_rule_answers_500_and_harms_no_other(&scene, address);
    prefixes_are_replaced_as_the_api_says(&scene, address);
    hosts_and_services_of_other_namespaces_cannot_be_used(&scene, address);
    status_and_pods_rebuild_no_route(&scene, &tidegate, address);
    a_reload_and_a_take_over_keep_the_gateways(&scene, tidegate, address);
}

#[test]
fn the_keys_that_need_each_other_are_checked() {
    for (keys, error) in [
        ("namespaces: [a]", "write `ingress_class`, `gateway_class` or both"),
        ("ingress_class: a, gateway_addresses: [10.0.0.1]", "this needs `gateway_class`"),
        ("gateway_class: a, gateway_proxy_protocol: true", "in `trusted_proxies`"),
        ("gateway_class: a, gateway_services: LoadBalancer", "this needs `publish_service`"),
        ("gateway_class: a, gateway_services: LoadBalancer, gateway_addresses: [10.0.0.1]", "only ClusterIP"),
    ] {
        let output = Folder::new().write("tidegate.yaml", format!("kubernetes: {{{keys}}}")).tidegate(&["check"]);
        assert!(String::from_utf8_lossy(&output.stderr).contains(error), "{keys}: {output:?}");
    }
}

fn each_gateway_gets_a_service_and_ports_of_its_own(scene: &Scene) -> Gateway {
    let (cluster, tidegate) = (&scene.cluster, scene.cluster.gateway(&block(PAGE, "Start", "yaml")));
    cluster.folder.write("start.yaml", block(PAGE, "Start", "yml"));
    cluster.kubectl(&["apply", "--filename=start.yaml"]);
    cluster.apply(&[
        gateway("blog/public", "tidegate", &[80]),
        route("blog/web", "blog/public", "shop.example.com", json!([rule("/")])),
    ]);
    await_answer(scene.pod_port("shop"), "shop.example.com/", "shop");
    await_answer(scene.pod_port("blog"), "shop.example.com/", "blog");
    assert_eq!(scene.read("endpointslice/shop/public-tidegate")["endpoints"][0]["addresses"], json!(["192.0.2.7"]));
    let service = scene.read("service/shop/public-tidegate");
    assert_eq!((&service["spec"]["type"], &service["spec"]["ports"][0]["port"]), (&json!("LoadBalancer"), &json!(80)));

    scene.await_status("gateway/shop/public", "AddressNotAssigned");
    let balancer = r#"--patch={"status": {"loadBalancer": {"ingress": [{"hostname": "lb.example.com"}]}}}"#;
    cluster.kubectl(&["patch", "service", "public-tidegate", "--namespace=shop", "--subresource=status", balancer]);
    let status = &scene.await_status("gateway/shop/public", "lb.example.com")["status"];
    assert!(!status.to_string().contains(r#""False""#), "{status}");

    let (metadata, ports) = (json!({"namespace": "blog", "name": "taken-tidegate"}), json!([{"port": 5432}]));
    let database = json!({"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": {"ports": ports}});
    cluster.apply(&[database, gateway("blog/taken", "tidegate", &[80])]);
    scene.await_status("gateway/blog/taken", "does not belong to this Gateway");
    assert_eq!(scene.read("service/blog/taken-tidegate")["spec"]["type"], "ClusterIP");
    tidegate
}

/// On one machine the second replica cannot open the ports, so the two disagree on every Gateway's status.
fn one_replica_writes_status_and_the_next_keeps_the_ports(scene: &Scene, mut first: Gateway) {
    let (port, before) = (scene.pod_port("shop"), scene.await_status("gateway/shop/public", r#""attachedRoutes":1"#));
    let holder = || scene.read("lease/default/tidegate-tidegate")["spec"]["holderIdentity"].clone();
    let (first_holder, second) = (holder(), scene.cluster.gateway(&block(PAGE, "Start", "yaml")));
    eventually("the second replica has read the cluster", || second.status()["ready"] == true);
    pause(1_000);
    assert_eq!(scene.read("gateway/shop/public")["metadata"]["resourceVersion"], before["metadata"]["resourceVersion"]);

    // The other controller's entry must outlast all that follows.
    let foreign = json!({"parentRef": {"name": "theirs"}, "controllerName": "example.com/other", "conditions": before["status"]["conditions"]});
    let patch = format!("--patch={}", json!([{"op": "add", "path": "/status/parents/0", "value": foreign}]));
    scene.cluster.kubectl(&[
        "patch",
        "httproute",
        "web",
        "--namespace=blog",
        "--subresource=status",
        "--type=json",
        &patch,
    ]);
    first.signal(Signal::TERM);
    first.process.wait();
    eventually("the second replica leads", || holder().is_string() && holder() != first_holder);
    await_answer(port, "shop.example.com/", "shop");
    scene.cluster.apply(&[route("blog/web", "blog/theirs", "shop.example.com", json!([rule("/")]))]);
    eventually("the route's old parent is gone", || scene.read("httproute/blog/web")["status"]["parents"][1].is_null());
    assert_eq!(scene.read("httproute/blog/web")["status"]["parents"][0]["controllerName"], "example.com/other");
    assert_eq!(get(scene.pod_port("blog"), "shop.example.com/").status, 404);
}

fn a_shared_port_stays_with_the_gateway_that_had_it(scene: &Scene) {
    let (config, busy) = ("kubernetes: {gateway_class: shared}", TcpListener::bind("127.0.0.1:0").unwrap());
    let (busy_address, port, tidegate) = (busy.local_addr().unwrap(), free_port(), scene.cluster.gateway(config));
    let address = SocketAddr::from(([127, 0, 0, 1], port));
    scene.cluster.apply(&[
        class("shared"),
        gateway("blog/older", "shared", &[busy_address.port()]),
        gateway("shop/younger", "shared", &[port]),
        route("blog/shared", "blog/older", "a.test", json!([rule("/")])),
        route("shop/shared", "shop/younger", "a.test", json!([rule("/")])),
    ]);
    scene.await_status("gateway/blog/older", "Address already in use");
    drop(busy);
    // A process that another test is starting may hold the socket for a moment, and would reset a connection to it.
    eventually("the gateway has the port", || !scene.read("gateway/blog/older").to_string().contains("already in use"));
    await_answer(busy_address, "a.test/", "blog");

    scene.await_status("gateway/shop/younger", "PodPorts");
    scene.cluster.apply(&[gateway("blog/older", "shared", &[port])]);
    scene.await_status("gateway/blog/older", "another Gateway has this port");
    assert_eq!(get(address, "a.test/").text(), "shop");
    eventually("the port that no Gateway has is closed", || TcpStream::connect(busy_address).is_err());
    drop(tidegate);
    let restarted = scene.cluster.gateway(config);
    await_answer(address, "a.test/", "shop");
    scene.cluster.kubectl(&["delete", "gateway", "younger", "--namespace=shop"]);
    await_answer(address, "a.test/", "blog");

    restarted.reload("kubernetes: {gateway_class: shared, gateway_proxy_protocol: true}\ntrusted_proxies: [127.0.0.1]");
    let request = "PROXY TCP4 192.0.2.9 127.0.0.1 5 80\r\nGET / HTTP/1.1\r\nHost: a.test\r\n\r\n";
    eventually("the PROXY protocol is read", || {
        Wire::to(address).write(request).message().is_ok_and(|answer| answer.status == 200)
    });
    assert_eq!(scene.blog.last().header("x-forwarded-for"), Some("192.0.2.9"));
}

fn an_address_cannot_be_taken_and_the_pool_can_run_out(scene: &Scene) -> (Gateway, SocketAddr) {
    let (tidegate, port) = (scene.cluster.gateway(POOL), free_port());
    scene.cluster.apply(&[class("pool"), gateway("blog/first", "pool", &[port])]);
    scene.await_status("gateway/blog/first", "127.77.0.1");
    scene.cluster.apply(&[gateway("shop/main", "pool", &[port]), gateway("shop/third", "pool", &[port])]);
    scene.await_status("gateway/shop/main", "127.77.0.2");
    scene.await_status("gateway/shop/third", "all of `gateway_addresses` are in use");

    let mut greedy = gateway("blog/first", "pool", &[port]);
    greedy["spec"]["addresses"] = json!([{"value": "127.77.0.2"}]);
    scene.cluster.apply(&[greedy, route("shop/all", "shop/main", "a.test", json!([rule("/")]))]);
    scene.await_status("gateway/blog/first", "AddressNotUsable");
    scene.await_status("gateway/shop/third", "127.77.0.1");
    let address = SocketAddr::from(([127, 77, 0, 2], port));
    await_answer(address, "a.test/own", "shop");
    assert_eq!(get(address, "b.test/own").status, 404, "the file's routes are not served on a Gateway");
    assert_eq!(
        get(tidegate.address, "a.test/").status,
        404,
        "a Gateway's routes are not served on the file's listener"
    );
    (tidegate, address)
}

fn a_broken_rule_answers_500_and_harms_no_other(scene: &Scene, address: SocketAddr) {
    let (mut guarded, mut broken, mut by_regex, mut half) = (rule("/admin"), rule("/"), rule("/"), rule("/half"));
    guarded["filters"] =
        json!([{"type": "ExtensionRef", "extensionRef": {"group": "x.test", "kind": "Auth", "name": "a"}}]);
    broken["matches"][0]["path"] = json!({"type": "RegularExpression", "value": "/a)|(.*"});
    by_regex["matches"][0]["path"] = json!({"type": "RegularExpression", "value": "/items/[0-9]+"});
    half["backendRefs"] =
        json!([{"name": "web", "port": 80}, {"name": "web", "port": 80}, {"name": "gone", "port": 80, "weight": 2}]);
    let mut exact = rule("/items/1");
    exact["matches"][0]["path"]["type"] = "Exact".into();
    let mut literal = rule("/v1/*:get");
    let (path, headers) = (
        json!({"type": "ReplaceFullPath", "replaceFullPath": "/{host} x"}),
        json!([{"name": "X-Text", "value": "${HOME} {host}"}]),
    );
    literal["filters"] = json!([
        {"type": "URLRewrite", "urlRewrite": {"path": path}},
        {"type": "RequestHeaderModifier", "requestHeaderModifier": {"set": headers}},
    ]);
    scene.cluster.apply(&[
        route("blog/mixed", "shop/main", "a.test", json!([guarded, broken, by_regex, half])),
        route("shop/literal", "shop/main", "a.test", json!([literal, exact])),
    ]);
    let status = scene.await_status("httproute/blog/mixed", "PartiallyInvalid")["status"].to_string();
    assert!(status.contains("Dropped Rule 0: the filter ExtensionRef is not supported; 1: "), "{status}");
    assert_eq!(get(address, "a.test/admin/x").status, 500);
    for (path, text) in [("/items/7", "blog"), ("/items/7/x", "shop"), ("/x/items/7", "shop"), ("/ADMIN", "shop")] {
        assert_eq!(get(address, &format!("a.test{path}")).text(), text, "{path}");
    }
    let statuses: Vec<u16> = (0..400).map(|_| get(address, "a.test/half").status).collect();
    assert!((140..260).contains(&count(&statuses, 500)) && count(&statuses, 500) + count(&statuses, 200) == 400);

    scene.await_status("httproute/shop/literal", "Accepted");
    assert_eq!(get(address, "a.test/items/1").text(), "shop", "an exact path beats a regular expression");
    get(address, "a.test/v1/*:get?q=1");
    assert_eq!(scene.shop.last().first_line, "GET /%7Bhost%7D%20x?q=1 HTTP/1.1");
    assert_eq!(scene.shop.last().header("x-text"), Some("${HOME} {host}"));
}

fn prefixes_are_replaced_as_the_api_says(scene: &Scene, address: SocketAddr) {
    let replacing = |(prefix, new): (&str, &str)| {
        let (mut rule, path) = (rule(prefix), json!({"type": "ReplacePrefixMatch", "replacePrefixMatch": new}));
        rule["filters"] = json!([{"type": "URLRewrite", "urlRewrite": {"path": path}}]);
        rule
    };
    let rules = [("/a", "/"), ("/b/", ""), ("/c", "/x/"), ("/", "/y")].map(replacing);
    scene.cluster.apply(&[route("shop/prefixes", "shop/main", "prefix.test", json!(rules))]);
    await_answer(address, "prefix.test/", "shop");
    for (sent, expected) in [
        ("/a/1", "/1"),
        ("/a", "/"),
        ("/b/1/", "/1/"),
        ("/b", "/"),
        ("/c/1?q", "/x/1?q"),
        ("/c/", "/x/"),
        ("/ab", "/y/ab"),
    ] {
        get(address, &format!("Prefix.Test:8080{sent}"));
        assert_eq!(scene.shop.last().first_line, format!("GET {expected} HTTP/1.1"), "{sent}");
    }
}

fn hosts_and_services_of_other_namespaces_cannot_be_used(scene: &Scene, address: SocketAddr) {
    let mut borrowing = rule("/");
    borrowing["backendRefs"][0]["namespace"] = "shop".into();
    scene.cluster.apply(&[
        route("shop/bank", "shop/main", "bank.test", json!([rule("/login")])),
        route("blog/wide", "shop/main", "*.test", json!([rule("/wide")])),
        route("blog/bank", "shop/main", "bank.test", json!([rule("/login")])),
        route("blog/borrow", "shop/main", "borrow.test", json!([borrowing])),
    ]);
    scene.await_status("httproute/blog/bank", "gives these hosts to other namespaces");
    await_answer(address, "bank.test/login", "shop");
    await_answer(address, "other.test/wide", "blog");
    assert_eq!(get(address, "bank.test/wide").status, 404, "a wildcard does not reach another namespace's host");
    scene.await_status("httproute/blog/borrow", "RefNotPermitted");
    assert_eq!(get(address, "borrow.test/").status, 500);
    let from = json!([{"group": "gateway.networking.k8s.io", "kind": "HTTPRoute", "namespace": "blog"}]);
    scene.cluster.apply(&[resource(
        "ReferenceGrant",
        "shop/blog",
        json!({"from": from, "to": [{"group": "", "kind": "Service"}]}),
    )]);
    await_answer(address, "borrow.test/", "shop");
    scene.cluster.kubectl(&["delete", "referencegrant", "blog", "--namespace=shop"]);
    eventually("the grant is withdrawn", || get(address, "borrow.test/").status == 500);
}

fn status_and_pods_rebuild_no_route(scene: &Scene, tidegate: &Gateway, address: SocketAddr) {
    let (generation, newer) = (tidegate.status()["config"]["generation"].clone(), Upstream::named("newer"));
    scene.cluster.kubectl(&["annotate", "httproute,gateway", "--all", "--namespace=shop", "note=x"]);
    scene.cluster.set_pods("shop", "web", &[(newer.address, true)]);
    await_answer(address, "a.test/", "newer");
    scene.cluster.set_pods("shop", "web", &[(newer.address, false)]);
    eventually("a Service with no ready pod answers 503", || get(address, "a.test/").status == 503);
    scene.cluster.set_pods("shop", "web", &[(scene.shop.address, true)]);
    await_answer(address, "a.test/", "shop");
    assert_eq!(tidegate.status()["config"]["generation"], generation);
}

fn a_reload_and_a_take_over_keep_the_gateways(scene: &Scene, mut old: Gateway, address: SocketAddr) {
    let mut open = Wire::to(address);
    assert_eq!(open.send("GET /", &["Host: a.test"], b"").status, 200);
    old.reload(&format!("{POOL}\n    defaults: {{deny: 127.0.0.0/8}}"));
    assert_eq!(open.send("GET /", &["Host: a.test"], b"").status, 403, "the file's defaults apply at once");
    old.reload(POOL);

    let new = std::thread::scope(|scope| {
        let mut command = old.folder.command(BINARY, &["run", "--take-over"]);
        scene.cluster.sign_in(&mut command);
        let folder = &old.folder;
        let taking_over = scope.spawn(move || folder.launch(command));
        while !taking_over.is_finished() {
            assert_eq!(get(address, "a.test/").text(), "shop");
        }
        taking_over.join().unwrap()
    });
    old.process.wait();
    assert_eq!(get(address, "a.test/").text(), "shop");
    new.reload("routes: {own: {respond: {}}}");
    eventually("the Gateways' ports close with `gateway_class`", || TcpStream::connect(address).is_err());
}
