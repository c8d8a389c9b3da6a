//! Ingresses that were written for ingress-nginx, served with the config of the manual's recipe.

use super::*;

const MORE_CONFIG: &str = "  hosts: {shared.test: [shop, blog]}
trusted_proxies: [127.0.0.1]
defaults: {allow: [127.0.0.0/8, 10.0.0.0/8]}
routes: {ping: {prefix: /ping, respond: {body: file}}}
";

/// An Ingress with one `ImplementationSpecific` path. The annotations are written without their prefix.
fn written(name: &str, at: &str, annotations: &[(&str, &str)]) -> Value {
    let prefixed = annotations.iter().map(|(key, value)| (format!("nginx.ingress.kubernetes.io/{key}"), *value));
    let mut object = of_type("ImplementationSpecific", ingress(name, at, prefixed.collect()));
    object["spec"]["ingressClassName"] = "nginx".into();
    object
}

fn of_type(path_type: &str, mut ingress: Value) -> Value {
    ingress["spec"]["rules"][0]["http"]["paths"][0]["pathType"] = path_type.into();
    ingress
}

impl Scene {
    /// Applies the objects, and waits until the gateway has seen the last, which is an Ingress.
    fn serve(&self, objects: &[Value]) {
        self.cluster.apply(objects);
        let last = &objects.last().unwrap()["metadata"];
        let name = format!("{}/{}", last["namespace"].as_str().unwrap(), last["name"].as_str().unwrap());
        eventually(&name, || self.gateway.status()["kubernetes"]["ingresses"][&name].is_array());
    }

    /// The path and query that the pod of `shop` is sent.
    #[track_caller]
    fn forwarded(&self, at: &str) -> String {
        assert_eq!(self.get(at).text(), "shop", "{at}");
        self.shop.last().first_line.split(' ').nth(1).unwrap().to_owned()
    }

    fn redirect(&self, at: &str) -> String {
        let answer = self.get(at);
        format!("{} {}", answer.status, answer.header("location").unwrap_or_default())
    }
}

#[test]
#[ignore = "needs curl and Kubernetes: run scripts/test"]
fn ingresses_of_ingress_nginx_keep_their_meaning() {
    let scene = Scene::start(&(crate::manual::config("docs/ingress-nginx.md", "The steps", &[]) + MORE_CONFIG));
    hosts_with_tls_redirect_to_https(&scene);
    paths_are_rewritten(&scene);
    one_regex_turns_all_paths_of_its_host_into_regexes(&scene);
    a_regex_takes_nothing_from_the_file_or_another_namespace(&scene);
    redirects_answer_in_place_of_the_pods(&scene);
    bodies_and_waits_are_limited(&scene);
    pods_are_reached_over_tls_and_http2(&scene);
    cors_has_its_defaults(&scene);
    canaries_go_by_header_then_cookie_then_weight(&scene);
    source_ranges_narrow_the_files(&scene);
    basic_auth_follows_its_secret(&scene);
    an_auth_service_decides(&scene);
    secrets_need_not_be_readable(&scene);
}

fn hosts_with_tls_redirect_to_https(scene: &Scene) {
    let folder = &scene.cluster.folder;
    Authority::new(folder, "ca").issue("leaf", &["tls.test"]);
    let mut pair =
        secret("shop", "tls", json!({"tls.crt": folder.read("leaf.pem"), "tls.key": folder.read("leaf.key")}));
    pair["type"] = "kubernetes.io/tls".into();
    let mut main = written("shop/tls", "tls.test/", &[]);
    main["spec"]["tls"] = json!([{"hosts": ["tls.test"], "secretName": "tls"}]);
    let solver = [("force-ssl-redirect", "true"), ("auth-url", "http://127.0.0.1:1")];
    scene.serve(&[
        pair,
        main,
        written("shop/tls-beside", "tls.test/beside", &[]),
        written("shop/tls-off", "tls.test/plain", &[("ssl-redirect", "false")]),
        written("shop/solver", "tls.test/.well-known/acme-challenge/token", &solver),
        written("shop/no-tls", "no-tls.test/", &[("ssl-redirect", "true")]),
        written("shop/forced", "forced.test/", &[("force-ssl-redirect", "true")]),
    ]);
    assert_eq!(scene.redirect("tls.test:8080/a/?b=%20"), "308 https://tls.test/a/?b=%20");
    assert_eq!(scene.redirect("tls.test/beside"), "308 https://tls.test/beside");
    assert_eq!(scene.redirect("forced.test/"), "308 https://forced.test/");
    for at in ["tls.test/plain", "tls.test/.well-known/acme-challenge/token", "no-tls.test/"] {
        let answer = scene.get(at);
        assert_eq!((answer.status, answer.header("strict-transport-security")), (200, None), "{at}");
    }
    let through_balancer = ["X-Forwarded-Proto: https", "X-Forwarded-For: 10.1.1.1"];
    assert_eq!(scene.send("GET", "forced.test/", &through_balancer, b"").status, 200);
    let sent = scene.shop.last();
    assert_eq!(["x-real-ip", "x-scheme"].map(|name| sent.all(name).concat()), ["10.1.1.1", "https"]);

    let to_listener = format!("--connect-to tls.test:443:{}", scene.gateway.listeners[1]);
    let url = format!("http://tls.test:{}/", scene.gateway.address.port());
    let line = format!("-siL --noproxy * --cacert ca.pem {to_listener} --connect-to ::127.0.0.1: {url}");
    eventually("curl follows the redirect", || {
        let output = output_of(&mut folder.command(program("curl"), &line.split(' ').collect::<Vec<_>>()));
        output.ends_with("shop") && output.contains("strict-transport-security: max-age=31536000; includeSubDomains")
    });
}

fn paths_are_rewritten(scene: &Scene) {
    let strip = [("use-regex", "true"), ("rewrite-target", "/$2"), ("x-forwarded-prefix", "/app")];
    scene.serve(&[
        written("shop/strip", "rewrite.test/app(/|$)(.*)", &strip),
        written("shop/whole", "rewrite.test/whole", &[("rewrite-target", "/")]),
        written("shop/query", "rewrite.test/user/([0-9]+)", &[("rewrite-target", "/show?id=$1")]),
        written("shop/bare", "rewrite.test/bare(/.*)", &[("rewrite-target", "$1?")]),
        written("shop/same", "rewrite.test/same", &[("rewrite-target", "/same")]),
        written("shop/away", "rewrite.test/away/(.*)", &[("rewrite-target", "https://new.test/$1")]),
        written("shop/variable", "rewrite.test/variable", &[("rewrite-target", "/$cookie_id")]),
    ]);
    assert_eq!(scene.forwarded("rewrite.test/app"), "/");
    assert_eq!(scene.shop.last().header("x-forwarded-prefix"), Some("/app"));
    for (asked, sent) in [
        ("/APP/a/b?c=1", "/a/b?c=1"),
        ("/app/a%20b%3Fc%0dX", "/a%20b%3Fc%0DX"),
        ("/wholesale/x", "/"),
        ("/user/12/x?tab=2", "/show?id=12&tab=2"),
        ("/bare/x?drop=1", "/x"),
        ("/same/x", "/same/x"),
    ] {
        assert_eq!(scene.forwarded(&format!("rewrite.test{asked}")), sent);
    }
    assert_eq!(scene.redirect("rewrite.test/away/x?y=1"), "302 https://new.test/x?y=1");
    assert_eq!(["/apple", "/variable"].map(|path| scene.get(&format!("rewrite.test{path}")).status), [404, 503]);
}

fn one_regex_turns_all_paths_of_its_host_into_regexes(scene: &Scene) {
    let inside = [("allowlist-source-range", "10.0.0.0/8")];
    scene.serve(&[
        written("shop/mixed-root", "mixed.test/", &[]),
        written("shop/mixed-text", "mixed.test/admin", &inside),
        of_type("Prefix", written("shop/mixed-open", "mixed.test/admin/open", &[])),
        of_type("Exact", written("shop/mixed-exact", "mixed.test/exact", &inside)),
        written("shop/mixed-snippet", "mixed.test/snippet", &[("configuration-snippet", "deny all;")]),
    ]);
    let paths = ["/admin.json", "/ADMIN", "/admin/open/x", "/admin/opening", "/exact", "/exact/x", "/snippet", "/x"];
    let statuses = || paths.map(|path| scene.get(&format!("mixed.test{path}")).status);
    assert_eq!(statuses(), [403, 200, 200, 403, 403, 200, 503, 200]);
    scene.serve(&[
        written("shop/mixed-look", "mixed.test/look/(?!open)", &[inside[0], ("use-regex", "true")]),
        written("shop/mixed-regex", "mixed.test/v[0-9]+/", &[("use-regex", "true")]),
    ]);
    assert_eq!(statuses(), [403, 403, 200, 200, 403, 403, 503, 200]);
    assert_eq!(scene.get("mixed.test/look/x").status, 503);
    scene.await_problem("shop/mixed-look", "lookaround");

    // `/api/` is as long as `/(.*)` and is tried before it, and `/api` after it.
    scene.serve(&[
        written("shop/rest", "rest.test/(.*)", &[("rewrite-target", "/$1"), ("proxy-read-timeout", "99999999999")]),
        of_type("Prefix", written("shop/rest-api", "rest.test/api", &inside)),
    ]);
    assert_eq!(["/api/x", "/api-docs"].map(|path| scene.get(&format!("rest.test{path}")).status), [403, 200]);
}

fn a_regex_takes_nothing_from_the_file_or_another_namespace(scene: &Scene) {
    let strip = [("rewrite-target", "/$2")];
    scene.serve(&[written("blog/shared", "shared.test/blog(/|$)(.*)", &strip)]);
    scene.serve(&[
        written("shop/shared", "shared.test/shop(/|$)(.*)", &strip),
        written("shop/wider", "shared.test/nothing/at/all|/blog/.*|/free|/young", &[("use-regex", "true")]),
        written("shop/under", "shared.test/blog/admin/(.*)", &strip),
        written("shop/hostless", "/p(.)(.*)", &strip),
    ]);
    let answers = ["/blog/admin/x", "/shop/x", "/free"].map(|path| scene.get(&format!("shared.test{path}")).text());
    assert_eq!(answers, ["blog", "shop", "shop"]);
    scene.await_problem("shop/under", "another namespace");
    scene.serve(&[of_type("Prefix", written("blog/younger", "shared.test/young", &[]))]);
    assert_eq!(scene.get("shared.test/young").text(), "blog");
    assert_eq!(
        ["/ping", "/PING/x", "/pong"].map(|path| scene.get(&format!("any.test{path}")).text()),
        ["file", "file", "shop"]
    );
}

fn redirects_answer_in_place_of_the_pods(scene: &Scene) {
    let kept = [("permanent-redirect", "https://new.test$request_uri"), ("permanent-redirect-code", "308")];
    let both = [("permanent-redirect", "https://new.test"), ("temporal-redirect", "https://soon.test/x")];
    let rooted = [("app-root", "/app"), ("from-to-www-redirect", "true"), ("upstream-vhost", "inner.test")];
    scene.serve(&[
        with_backend(written("shop/moved", "moved.test/", &both[..1]), "gone"),
        written("shop/moved-kept", "moved.test/kept", &kept),
        written("shop/moved-both", "moved.test/both", &both),
        written("shop/root", "www.root.test/", &rooted),
    ]);
    for (at, answer) in [
        ("moved.test/a?b=1", "301 https://new.test/"),
        ("moved.test/kept/a?b=1", "308 https://new.test/kept/a?b=1"),
        ("moved.test/both", "302 https://soon.test/x"),
        ("www.root.test/", "302 http://www.root.test/app"),
        ("root.test/a?b=1", "308 http://www.root.test/a?b=1"),
        ("www.root.test/app", "200 "),
    ] {
        assert_eq!(scene.redirect(at), answer);
    }
    assert_eq!(scene.shop.last().header("host"), Some("inner.test"));
}

fn bodies_and_waits_are_limited(scene: &Scene) {
    let pod = Upstream::answering(|_| response(200, &["Set-Cookie: id=1; Path=/inner/x"], ""));
    scene.cluster.set_pods("shop", "cookies", &[(pod.address, true)]);
    scene.serve(&[
        service("shop", "cookies"),
        with_backend(written("shop/cookies", "size.test/cookies", &[("proxy-cookie-path", "/inner/ /")]), "cookies"),
        written("shop/usual", "size.test/", &[]),
        written("shop/any-size", "size.test/any", &[("proxy-body-size", "0"), ("proxy-read-timeout", "1s")]),
        written("shop/hasty", "size.test/hasty", &[("proxy-body-size", "2M"), ("proxy-read-timeout", "1")]),
    ]);
    let post = |path: &str, bytes: usize| scene.send("POST", &format!("size.test{path}"), &[], &vec![0; bytes]).status;
    assert_eq!([post("/", 1 << 20), post("/any", 3 << 20)], [200, 200]);
    for (path, bytes) in [("/", (1 << 20) + 1), ("/hasty", (2 << 20) + 1)] {
        assert_eq!(
            scene.send("POST", &format!("size.test{path}"), &[&format!("Content-Length: {bytes}")], b"").status,
            413
        );
    }
    assert_eq!(scene.send("GET", "size.test/any", &["X-Delay: 1200"], b"").status, 200);
    scene.await_problem("shop/any-size", "expected a number of seconds");
    assert_eq!(scene.send("GET", "size.test/hasty", &["X-Delay: 20000"], b"").status, 504);
    assert_eq!(scene.get("size.test/cookies").header("set-cookie"), Some("id=1; Path=/x"));
}

fn pods_are_reached_over_tls_and_http2(scene: &Scene) {
    let (folder, behind) = (Folder::new(), Upstream::named("behind"));
    Authority::new(&folder, "ca").issue("pod", &["another.name"]);
    let listen = "[{address: 127.0.0.1:0, tls: {cert: pod.pem, key: pod.key}}, 127.0.0.1:0]";
    let pod = folder.start(&format!("listen: {listen}\nroutes: {{all: {{upstream: '{behind}'}}}}"));
    let mut objects = vec![service("shop", "secure"), service("shop", "clear")];
    scene.cluster.set_pods("shop", "secure", &[(pod.listeners[0], true)]);
    scene.cluster.set_pods("shop", "clear", &[(pod.listeners[1], true)]);
    let cases = [("https", "secure", "1.1"), ("grpcs", "secure", "2"), ("grpc", "clear", "2")];
    for (protocol, backend, _) in cases {
        let object =
            written(&format!("shop/{protocol}"), &format!("{protocol}.test/"), &[("backend-protocol", protocol)]);
        objects.push(with_backend(object, backend));
    }
    objects.push(written(
        "shop/verified",
        "verified.test/",
        &[("backend-protocol", "HTTPS"), ("proxy-ssl-verify", "on")],
    ));
    scene.serve(&objects);
    for (protocol, _, version) in cases {
        scene.await_answer(&format!("{protocol}.test/"), "behind");
        assert_eq!(behind.last().all("via")[1], format!("{version} tidegate"));
        assert_eq!(behind.last().header("host"), Some(&*format!("{protocol}.test")));
    }
    assert_eq!(scene.get("verified.test/").status, 503);
}

fn cors_has_its_defaults(scene: &Scene) {
    let listed = [
        ("enable-cors", "true"),
        ("cors-allow-origin", "https://a.test, https://*.b.test, nonsense"),
        ("cors-allow-methods", "PUT"),
        ("cors-expose-headers", "X-Total"),
        ("auth-url", "http://127.0.0.1:1"),
    ];
    scene.serve(&[
        written("shop/cors", "cors.test/", &listed[..1]),
        written("shop/listed", "cors.test/listed", &listed),
    ]);
    let preflight = |path: &str, origin: &str, method: &str| {
        let headers = [&*format!("Origin: {origin}"), &format!("Access-Control-Request-Method: {method}")];
        let answer = scene.send("OPTIONS", &format!("cors.test{path}"), &headers, b"");
        assert_eq!(answer.status, 204);
        ["allow-origin", "allow-credentials", "max-age", "allow-headers"]
            .map(|name| answer.all(&format!("access-control-{name}")).join(", "))
    };
    let [origin, credentials, max_age, headers] = preflight("/", "https://any.test", "DELETE");
    assert_eq!([origin, credentials, max_age], ["*", "", "1728000"]);
    assert!(headers.contains("authorization") && headers.contains("content-type"));
    assert_eq!(preflight("/listed", "https://x.b.test", "PUT")[..2], ["https://x.b.test", "true"]);
    for (origin, method) in
        [("https://x.y.b.test", "PUT"), ("https://a.test.evil", "PUT"), ("https://a.test", "DELETE")]
    {
        assert_eq!(preflight("/listed", origin, method)[0], "", "{origin} {method}");
    }
    let answer = scene.send("GET", "cors.test/listed", &["Origin: https://a.test"], b"");
    assert!(answer.all("access-control-expose-headers").contains(&"x-total"));
    scene.await_problem("shop/listed", "`nonsense`");
}

fn canaries_go_by_header_then_cookie_then_weight(scene: &Scene) {
    let next = Upstream::named("next");
    scene.cluster.set_pods("shop", "next", &[(next.address, true)]);
    let canary = |name: &str, at: &str, rules: &[(&str, &str)]| {
        with_backend(written(name, at, &[&[("canary", "true")], rules].concat()), "next")
    };
    let by_all = [("canary-by-header", "X-Next"), ("canary-by-cookie", "next"), ("canary-weight", "100")];
    let by_pattern = [by_all[0], by_all[1], ("canary-by-header-pattern", "^beta-[0-9]$")];
    scene.serve(&[
        service("shop", "next"),
        canary("shop/all-next", "all.test/", &by_all),
        written("shop/all", "all.test/", &[("denylist-source-range", "10.0.0.0/8")]),
        written("shop/pattern", "pattern.test/app/(.*)", &[("rewrite-target", "/$1")]),
        canary("shop/pattern-next", "pattern.test/app/(.*)", &by_pattern),
        written("shop/half", "half.test/", &[]),
        canary("shop/half-next", "half.test/", &[("canary-weight", "100"), ("canary-weight-total", "1000")]),
        canary("blog/thief", "half.test/", &by_all),
    ]);
    for (at, headers, side) in [
        ("all.test/", &[][..], "next"),
        ("all.test/", &["X-Next: never", "Cookie: next=always"], "shop"),
        ("all.test/", &["X-Next: always", "Cookie: next=never"], "next"),
        ("all.test/", &["X-Next: other", "Cookie: a=1; next=never"], "shop"),
        ("all.test/", &["Cookie: not-next=never"], "next"),
        ("pattern.test/app/x", &["X-Next: always"], "shop"),
        ("pattern.test/app/x", &["Cookie: next=always"], "next"),
        ("pattern.test/app/x", &["X-Next: beta-1", "Cookie: next=never"], "next"),
    ] {
        assert_eq!(scene.send("GET", at, headers, b"").text(), side, "{at} {headers:?}");
    }
    assert_eq!(next.last().first_line, "GET /x HTTP/1.1");
    assert_eq!(scene.send("GET", "all.test/", &["X-Next: always", "X-Forwarded-For: 10.1.1.1"], b"").status, 403);
    // 50 are expected, and these bounds are over five standard deviations away.
    let taken = (0..500).filter(|_| scene.get("half.test/").text() == "next").count();
    assert!((14..=90).contains(&taken), "{taken}");
    scene.await_problem("blog/thief", "no Ingress in this namespace");

    scene.cluster.set_pods("shop", "next", &[(next.address, false)]);
    scene.await_answer("all.test/", "shop");
    scene.cluster.set_pods("shop", "next", &[(next.address, true)]);
    scene.await_answer("all.test/", "next");
}

fn source_ranges_narrow_the_files(scene: &Scene) {
    let ranges = [("whitelist-source-range", "10.1.0.0/16, 192.0.2.1"), ("denylist-source-range", "10.1.1.1")];
    scene.serve(&[
        written("shop/ranges", "ranges.test/", &ranges),
        written("shop/later", "ranges.test/later", &[]),
        written("shop/blank", "ranges.test/blank", &[("whitelist-source-range", "")]),
    ]);
    let from = |client: &str| scene.send("GET", "ranges.test/", &[&format!("X-Forwarded-For: {client}")], b"").status;
    assert_eq!(["10.1.2.3", "10.1.1.1", "10.2.0.1", "192.0.2.1"].map(from), [200, 403, 403, 403]);
    assert_eq!(["/later", "/blank"].map(|path| scene.get(&format!("ranges.test{path}")).status), [200, 503]);

    scene.cluster.apply(&[written("shop/later", "ranges.test/later", &[ranges[0], ("limit-rps", "many")])]);
    scene.await_problem("shop/later", "its last good annotations stay");
    assert_eq!(scene.get("ranges.test/later").status, 403, "another mistake holds back no restriction");
    scene.cluster.apply(&[written("shop/later", "ranges.test/later", &[("whitelist-source-range", "10.1/16")])]);
    scene.await_problem("shop/later", "whitelist-source-range[0]: `10.1/16`");
    assert_eq!(scene.get("ranges.test/later").status, 503);
}

fn basic_auth_follows_its_secret(scene: &Scene) {
    let guarded = |name: &str, secret, kind| {
        let rules =
            [("auth-type", "basic"), ("auth-secret", secret), ("auth-secret-type", kind), ("auth-realm", "Staff")];
        written(&format!("shop/{name}"), &format!("basic.test/{name}"), &rules)
    };
    scene.serve(&[
        secret("shop", "users", json!({"auth": "ann:{PLAIN}one\nold:abJnggxhB/yWI\n"})),
        secret("shop", "map", json!({"bob": "{PLAIN}two"})),
        secret("blog", "foreign", json!({"auth": "ann:{PLAIN}one"})),
        guarded("file", "users", "auth-file"),
        guarded("map", "shop/map", "auth-map"),
        guarded("foreign", "blog/foreign", "auth-file"),
    ]);
    let status = |path: &str, user: &str| scene.send("GET", &format!("basic.test{path}"), &[&basic(user)], b"").status;
    eventually("the Secrets are read", || [status("/file", "ann:one"), status("/map", "bob:two")] == [200, 200]);
    assert_eq!(scene.shop.last().header("authorization"), None);
    assert_eq!(
        [status("/file", "ann:two"), status("/file", "bob:two"), status("/foreign", "ann:one")],
        [401, 401, 503]
    );
    assert!(scene.get("basic.test/file").header("www-authenticate").unwrap().starts_with(r#"Basic realm="Staff""#));
    let either = [
        ("auth-type", "basic"),
        ("auth-secret", "users"),
        ("allowlist-source-range", "10.1.0.0/16"),
        ("satisfy", "any"),
    ];
    scene.serve(&[
        written("shop/either", "basic.test/either", &either),
        written("shop/both", "basic.test/both", &either[..3]),
    ]);
    for (client, user, statuses) in [
        ("10.1.0.1", "nobody:", [200, 401]),
        ("10.1.0.1", "ann:one", [200, 200]),
        ("10.2.0.1", "ann:one", [200, 403]),
        ("10.2.0.1", "nobody:", [401, 403]),
        ("192.0.2.1", "ann:one", [403, 403]),
    ] {
        let headers = [&*format!("X-Forwarded-For: {client}"), &basic(user)];
        let ask = |at| scene.send("GET", at, &headers, b"").status;
        assert_eq!(["basic.test/either", "basic.test/both"].map(ask), statuses, "{client} {user}");
    }
    scene.await_problem("shop/file", "line 2: the hash is not");

    scene.cluster.apply(&[secret("shop", "users", json!({"auth": "ann:{PLAIN}renewed"}))]);
    eventually("the old password is refused", || status("/file", "ann:one") == 401);
    assert_eq!(status("/file", "ann:renewed"), 200);
    scene.cluster.kubectl(&["delete", "secret", "users", "--namespace=shop"]);
    eventually("it is closed", || status("/file", "ann:renewed") == 503);
    assert!(!(scene.gateway.log() + &scene.gateway.status().to_string()).contains("PLAIN"));
}

fn an_auth_service_decides(scene: &Scene) {
    let service = Upstream::answering(|request| match request.header("cookie").unwrap_or_default() {
        "as=ann" => response(202, &["X-User: ann", "Set-Cookie: renewed=1"], ""),
        "as=nobody" => response(200, &[], ""),
        "as=banned" => response(403, &[], "private"),
        "as=lost" => response(404, &[], "private"),
        _ => response(401, &["WWW-Authenticate: Negotiate"], "private"),
    });
    let (url, on_host) = (format!("{service}?app=1"), format!("http://$host:{}/auth", service.address.port()));
    let sign_in = ("auth-signin", "https://$host/oauth2/start?rd=$escaped_request_uri");
    scene.serve(&[
        written(
            "shop/sso",
            "sso.test/",
            &[("auth-url", &url), ("auth-response-headers", "X-User"), ("auth-method", "POST")],
        ),
        written("shop/sso-back", "sso.test/back", &[("auth-url", &url), ("auth-signin", "https://id.test/?app=1")]),
        written("shop/sso-host", "localhost/", &[("auth-url", &on_host), sign_in]),
        written("shop/sso-wild", "*.sso.test/", &[("auth-url", &on_host)]),
    ]);
    let ask = |user: &str| scene.send("GET", "sso.test/a?b=1", &[&format!("Cookie: as={user}"), "X-User: root"], b"");
    assert_eq!(ask("ann").header("set-cookie"), Some("renewed=1"));
    assert_eq!(scene.shop.last().all("x-user"), ["ann"]);
    let asked = service.last();
    assert_eq!(asked.first_line, "POST /?app=1 HTTP/1.1");
    assert_eq!(
        ["x-original-url", "x-original-method", "x-auth-request-redirect"].map(|name| asked.all(name).concat()),
        ["http://sso.test/a?b=1", "GET", "/a?b=1"]
    );
    assert_eq!((ask("nobody").status, scene.shop.last().header("x-user")), (200, None));
    assert_eq!(ask("").all("www-authenticate"), ["Negotiate"]);
    for (user, status) in [("", 401), ("banned", 403), ("lost", 503)] {
        let answer = ask(user);
        assert_eq!((answer.status, answer.text().contains("private")), (status, false));
    }
    assert_eq!(
        scene.redirect("sso.test/back?a=1&b"),
        "302 https://id.test/?app=1&rd=http://sso.test%2Fback%3Fa%3D1%26b"
    );
    assert_eq!(scene.redirect("localhost/x"), "302 https://localhost/oauth2/start?rd=%2Fx");
    assert_eq!(scene.get("any.sso.test/").status, 503);

    assert_eq!(scene.send("GET", "no-tls.test/", &["X-User: own"], b"").status, 200);
    assert_eq!(scene.shop.last().header("x-user"), Some("own"), "one Ingress cannot strip another's headers");
}

fn secrets_need_not_be_readable(scene: &Scene) {
    let rules = &serde_json::from_str::<Value>(&scene.cluster.kubectl(&["get", "clusterrole/tidegate", "-ojson"]))
        .unwrap()["rules"];
    let place = rules.as_array().unwrap().iter().position(|rule| rule["resources"] == json!(["secrets"])).unwrap();
    let patch = format!(r#"--patch=[{{"op": "remove", "path": "/rules/{place}"}}]"#);
    scene.cluster.kubectl(&["patch", "clusterrole/tidegate", "--type=json", &patch]);
    let gateway = scene.cluster.gateway("kubernetes: {ingress_class: nginx}");
    eventually("it is ready", || gateway.admin("GET /readyz", "").status == 200);
    assert_eq!(gateway.get_with("/map", &["Host: basic.test", &basic("bob:two")]).status, 503);
    assert_eq!(gateway.send("POST /", &["Host: size.test"], &vec![0; 2 << 20]).status, 200, "without `nginx_defaults`");
}
