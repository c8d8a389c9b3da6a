//! The same requests go to real nginx and to the gateway on the imported config, and must fare alike.

mod auth;
mod messages;
mod variables;

use std::net::SocketAddr;

use crate::support::*;

struct Pair {
    nginx: FrontProxy,
    gateway: Gateway,
    /// Each of nginx's addresses, with the gateway's that stands for it.
    listeners: Vec<(SocketAddr, SocketAddr)>,
    upstreams: [Upstream; 2],
    notes: String,
}

/// Each proxy writes these to suit its own connections, or to name itself.
const OWN_HEADERS: [&str; 8] =
    ["connection", "content-length", "date", "expires", "proxy-status", "server", "via", "x-request-id"];

/// Says who it is, and what it was sent. A request can ask for a status with `X-Status`, and for headers with `X-Reply`.
fn echo(name: &'static str) -> Upstream {
    Upstream::answering(move |request| {
        let headers = ["host", "x-tenant"].map(|header| request.header(header).unwrap_or_default());
        let status = request.header("x-status").map_or(200, |status| status.parse().unwrap());
        response(
            status,
            &request.all("x-reply"),
            format!("{name} {} {headers:?}", request.first_line.rsplit_once(' ').unwrap().0),
        )
    })
}

fn sample(name: &str) -> String {
    std::fs::read_to_string(format!("{ROOT}/tests/gateway/configs/nginx/{name}")).unwrap()
}

/// A pair on one `server` block that holds `lines`.
fn server(lines: &str) -> Pair {
    Pair::on(&format!("server {{ listen @LISTEN@; {lines} }}"))
}

/// The headers of `message` as sorted lines, without those in `ignored` and [`OWN_HEADERS`].
fn header_lines(message: &Message, ignored: &[&str]) -> Vec<String> {
    let mut headers: Vec<_> = message.headers.iter().map(|(name, value)| (name.to_lowercase(), value)).collect();
    headers.retain(|(name, _)| !OWN_HEADERS.contains(&&**name) && !ignored.contains(&&**name));
    headers.sort_by_key(|(name, _)| name.clone());
    headers.iter().map(|(name, value)| format!("{name}: {value}")).collect()
}

impl Pair {
    fn on(http: &str) -> Self {
        let (folder, port, upstreams) = (Folder::new(), free_port(), [echo("app"), echo("other")]);
        let [listen, inner] = [port, free_port()].map(|port| format!("127.0.0.1:{port}"));
        let http = format!("absolute_redirect off; {http}").replace("@LISTEN@", &listen).replace("@INNER@", &inner);
        let http = http.replace("@APP@", &upstreams[0].address.to_string());
        std::fs::create_dir(folder.path("snippets")).unwrap();
        folder.write("snippets/hidden.conf", "location ~ /\\. { deny all; }").write("snippets/off.bak", "deny all;");
        folder.write("users", "ann:{PLAIN}secret\n");
        let nginx = FrontProxy::nginx(&folder, port, &http.replace("@OTHER@", &upstreams[1].address.to_string()));
        let output = folder.tidegate(&["import", "nginx", "nginx.conf"]);
        let [yaml, notes] = [output.stdout, output.stderr].map(|text| String::from_utf8(text).unwrap());
        assert!(yaml.contains(&listen), "{yaml}{notes}");
        let written = yaml.lines().filter_map(|line| line.trim().strip_prefix("address: ")?.parse().ok());
        let anywhere = |yaml: String, address| yaml.replace(&format!("address: {address}\n"), "address: 127.0.0.1:0\n");
        let mut gateway = folder.start(&[&listen, &inner].into_iter().fold(yaml.clone(), anywhere));
        let listeners: Vec<(SocketAddr, SocketAddr)> = written.zip(gateway.listeners.clone()).collect();
        gateway.address = listeners.iter().find(|(theirs, _)| *theirs == nginx.address).unwrap().1;
        Self { nginx, gateway, listeners, upstreams, notes }
    }

    fn addresses(&self) -> [SocketAddr; 2] {
        [self.nginx.address, self.gateway.address]
    }

    /// The status on which both agree, for a client at 127.0.0.`from`.
    #[track_caller]
    fn agree(&self, from: u8, line: &str, headers: &[&str], body: &[u8]) -> u16 {
        let [theirs, ours] = self.addresses().map(|address| {
            let answer = wire_from(from, address).send(line, headers, body);
            let place = answer.header("location").map(str::to_owned);
            (answer.status, place, (answer.status == 200).then(|| answer.text()))
        });
        assert_eq!(theirs, ours, "{line} from {from} with {headers:?}\n{}", self.notes);
        ours.0
    }

    /// Checks that the client and the upstream see the same from both, and returns the gateway's answer.
    #[track_caller]
    fn same(&self, line: &str, headers: &[&str]) -> Message {
        let [(theirs, their_request), (ours, our_request)] = self.addresses().map(|address| {
            let before = self.upstreams.each_ref().map(Upstream::hits);
            let answer = Wire::to(address).send(line, headers, b"");
            let called = self.upstreams.iter().zip(before).find(|(upstream, before)| upstream.hits() > *before);
            (answer, called.map(|(upstream, _)| upstream.last()))
        });
        let context = format!("{line} with {headers:?}\n{}", self.notes);
        // The gateway always sends these, and nginx only where its config says so.
        let mut added = vec!["x-forwarded-for", "x-forwarded-host", "x-forwarded-proto"];
        added.retain(|name| their_request.as_ref().is_none_or(|request| request.header(name).is_none()));
        let is_proxied = their_request.is_some();
        let [their_request, our_request] = [their_request, our_request].map(|sent| Some(header_lines(&sent?, &added)));
        assert_eq!(their_request, our_request, "{context}");
        // An upstream's body names it and the path that it got. The proxies' own pages differ.
        let seen = |answer: &Message| {
            let headers = header_lines(answer, if is_proxied { &[] } else { &["content-type"] });
            (answer.status, headers, (is_proxied || answer.status == 200).then(|| answer.text()))
        };
        assert_eq!(seen(&theirs), seen(&ours), "{context}");
        ours
    }

    #[track_caller]
    fn run(&self, times: usize, from: u8, path: &str, headers: &[&str]) -> Vec<u16> {
        (0..times).map(|_| self.agree(from, &format!("GET {path}"), headers, b"")).collect()
    }
}

#[test]
#[ignore = "needs nginx: run scripts/test"]
fn limits_refuse_the_same_requests() {
    let pair = Pair::on(&sample("api.conf"));
    assert_eq!(pair.run(5, 1, "/things?page=2", &[]), [200, 200, 200, 503, 503]);
    assert_eq!(pair.run(3, 1, "/health", &[]), [200; 3]);
    assert_eq!(pair.run(2, 1, "/login?next=/", &[]), [200, 429]);
    assert_eq!(pair.run(1, 2, "/login/", &[]), [200]);
    assert_eq!(pair.run(3, 1, "/v1/a", &["X-Api-Key: a"]), [200, 200, 503]);
    assert_eq!(pair.run(6, 3, "/v1/b", &[]), [200, 200, 200, 200, 200, 503]);
    assert_eq!(pair.run(3, 1, "/betamax", &[]), [200; 3]);
    assert_eq!([8, 9].map(|from| pair.run(3, from, "/partners/x", &[])), [[200, 200, 503], [200; 3]]);
    assert_eq!([1_024, 1_025].map(|length| pair.agree(4, "POST /", &[], &vec![b'x'; length])), [200, 413]);
}

#[test]
#[ignore = "needs nginx: run scripts/test"]
fn limit_conn_refuses_the_same_requests() {
    let pair = Pair::on(&sample("api.conf"));
    let app = &pair.upstreams[0];
    app.hold(true);
    let begin = |from, address| {
        let mut wire = wire_from(from, address);
        wire.begin("GET /download/big", &[], b"");
        wire
    };
    let mut held: Vec<_> = pair.addresses().iter().flat_map(|to| [2, 2, 3].map(|from| begin(from, *to))).collect();
    app.await_hits(6);
    assert_eq!(pair.run(1, 2, "/download/more", &[]), [503]);
    app.hold(false);
    for wire in &mut held {
        assert_eq!(wire.message().unwrap().status, 200);
    }
    assert_eq!(pair.run(3, 2, "/download/more", &[]), [200; 3]);
}

#[test]
#[ignore = "needs nginx: run scripts/test"]
fn a_burst_without_nodelay_waits_and_the_rest_is_refused() {
    for (options, at_once) in [("burst=3", 1), ("burst=3 delay=1", 2)] {
        let pair = Pair::on(&format!(
            "limit_req_zone $remote_addr zone=slow:1m rate=1r/m;
             server {{ listen @LISTEN@; location / {{ limit_req zone=slow {options}; proxy_pass http://@APP@; }} }}"
        ));
        for address in pair.addresses() {
            let (answered, answers) = std::sync::mpsc::channel();
            for answered in vec![answered; 7] {
                let mut wire = Wire::to(address);
                std::thread::spawn(move || wire.begin("GET /", &[], b"").message().map(|it| answered.send(it.status)));
            }
            let mut statuses: Vec<u16> = (0..at_once + 3).map(|_| answers.recv_timeout(PATIENCE).unwrap()).collect();
            pause(200);
            statuses.extend(answers.try_iter());
            assert_eq!((count(&statuses, 200), count(&statuses, 503)), (at_once, 3), "{options} at {address}");
        }
    }
}

#[test]
#[ignore = "needs nginx: run scripts/test"]
fn locations_take_the_same_requests_and_send_the_same_paths() {
    let pair = Pair::on(&sample("site.conf"));
    let starts = "/ /api /apix /API /api/orders /api/orders/ /assets /assets/ /assets/private/ /users/12 /old/ /moved \
                  /admin /admin/ //admin/ /admin%2F /%61dmin/ /admin/help/ /files/ /feed";
    let ends = ["", "7?a=b%20c", "/x.PNG", "r.csv", "/.git/config", "a%20b%3F%25%C3%A9+c", "//x/"];
    let mut statuses = Vec::new();
    for (start, end) in starts.split(' ').flat_map(|start| ends.map(|end| (start, end))) {
        statuses.extend([2, 3, 20].map(|from| pair.agree(from, &format!("GET {start}{end}"), &[], b"")));
    }
    assert!([200, 301, 403, 404].iter().all(|status| count(&statuses, *status) > 10));
    // nginx picks one reading of these, and its upstream may pick another.
    for path in ["/api/..%2Fadmin/", "/admin;x/", "/admin/..%2Fsame/"] {
        assert_eq!(wire_from(20, pair.addresses()[1]).get(path).status, 400, "{path}");
    }
    assert_eq!(["POST /feed", "POST /api"].map(|line| pair.agree(2, line, &[], b"x")), [403, 200]);
}

#[test]
#[ignore = "needs nginx: run scripts/test"]
fn hosts_reach_the_same_servers_and_an_inner_port_stays_inside() {
    let pair = Pair::on(&sample("hosts.conf"));
    let hosts = "shop.example.com www.shop.example.com example.com a.b.example.com main.example.com gone.example.org \
                 status.example.org 127.0.0.1";
    let statuses = hosts
        .split(' ')
        .map(|host| ["GET /cart/1", "GET /status"].map(|line| pair.agree(1, line, &[&format!("Host: {host}")], b"")));
    assert_eq!(
        statuses.filter(|statuses| *statuses != [200, 200]).collect::<Vec<_>>(),
        [[200, 404], [200, 404], [410, 410]]
    );
}

#[test]
#[ignore = "needs nginx: run scripts/test"]
fn a_location_that_loses_an_access_rule_is_closed() {
    let pair = Pair::on(
        r#"server { listen @LISTEN@;
        auth_basic "Staff"; auth_basic_user_file missing;
        location /inherited { proxy_pass http://@APP@; }
        location /open { auth_basic off; proxy_pass http://@APP@;
            location ~ /\.(?!well-known) { deny all; }
            location ~ \.php$ { auth_basic $host; proxy_pass http://@APP@; }
            location /open/asks { auth_request /no; proxy_pass http://@APP@; }
            location /open/if { if ($cookie_token != "s3cret") { return 401; } proxy_pass http://@APP@; }
            location /open/role { auth_request /role; proxy_pass http://@APP@; }
        }
        location = /no { return 401; }
        location = /role { internal; proxy_set_header X-Status 403; proxy_pass http://@OTHER@; }
        }"#,
    );
    assert_eq!(pair.run(1, 1, "/open/page", &[]), [200]);
    for path in "/inherited /open/.env /open/a.php /open/a%2ephp /open/asks /open%2fasks /open/if /open/role".split(' ')
    {
        let [theirs, ours] = pair.addresses().map(|address| Wire::to(address).get(path).status);
        assert!(matches!(theirs, 401 | 403) && ours == 403, "{path}: {theirs} and {ours}");
    }
    for note in [
        "4: `auth_basic`",
        "7: `location`",
        "8: `auth_basic`",
        "9: `auth_request`",
        "10: `if`",
        "14: `proxy_set_header`",
    ] {
        let is_named = |line: &str| line.contains(&format!("nginx.conf:{note}")) && line.contains("is closed");
        assert!(pair.notes.lines().any(is_named), "{note}\n{}", pair.notes);
    }
    assert!(!pair.notes.contains("s3cret"));
}

#[test]
#[ignore = "needs nginx: run scripts/test"]
fn a_client_cannot_pick_its_address_where_nginx_would_not_let_it() {
    for (recursive, status) in [("", 403), ("real_ip_recursive on;", 200)] {
        let pair = Pair::on(&format!(
            "set_real_ip_from 0.0.0.0/0; real_ip_header X-Forwarded-For; {recursive}
             limit_req_zone $remote_addr zone=one:1m rate=1r/m;
             server {{ listen @LISTEN@;
                 location /inside {{ allow 10.0.0.0/8; deny all; proxy_pass http://@APP@; }}
                 location /limited {{ limit_req zone=one; proxy_pass http://@APP@; }} }}"
        ));
        let through = |path, chain: &str| pair.run(1, 1, path, &[&format!("X-Forwarded-For: {chain}")])[0];
        assert_eq!(["10.1.1.1, 8.8.8.8", "10.1.1.1"].map(|chain| through("/inside", chain)), [status, 200]);
        let limited = ["1.1.1.1, 8.8.8.8", "2.2.2.2, 8.8.8.8"].map(|chain| through("/limited", chain));
        assert_eq!(limited, [200, if recursive.is_empty() { 503 } else { 200 }]);
    }
}

#[test]
#[ignore = "needs nginx: run scripts/test"]
fn a_location_that_loses_a_protection_is_closed() {
    let lost = [
        ("proxy_set_body fixed;", 501),
        ("proxy_method POST;", 405),
        ("proxy_cookie_path ~^/(.*) \"/$1; Secure\";", 501),
        ("proxy_cookie_domain example.com $host;", 501),
        ("proxy_cookie_flags session secure;", 501),
        ("add_header Content-Security-Policy \"script-src 'nonce-$request_id'\";", 501),
        ("proxy_set_header Host $hostname;", 501),
        ("try_files $uri =404;", 501),
        ("if ($time_iso8601 ~ ^2) { return 200; }", 403),
        ("if ($http_x_forwarded_for) { return 403; }", 403),
        ("if ($cookie_guest) { proxy_pass http://@OTHER@; }", 403),
        ("set_real_ip_from 127.0.0.2; limit_req zone=one;", 403),
        ("set_real_ip_from 127.0.0.2; real_ip_header X-Forwarded-For; deny 10.0.0.1;", 403),
        ("proxy_pass_request_headers on; proxy_cookie_path off;", 200),
        ("if ($request_method = 'OPTIONS') { return 204; }", 200),
    ];
    let location = |(number, (lines, _))| format!("location /{number}/ {{ {lines} proxy_pass http://@APP@; }}\n");
    let locations: String = lost.into_iter().enumerate().map(location).collect();
    let pair = Pair::on(&format!(
        "limit_req_zone $remote_addr zone=one:1m rate=1r/m; server {{ listen @LISTEN@; {locations} }}"
    ));
    for (number, (lines, status)) in lost.into_iter().enumerate() {
        assert_eq!(pair.gateway.get(&format!("/{number}/")).status, status, "{lines}");
    }
    assert_eq!(
        pair.notes.matches("is closed").count() + pair.notes.matches(" line ").count(),
        lost.len() - 2,
        "{}",
        pair.notes
    );
}

#[test]
#[ignore = "needs nginx: run scripts/test"]
fn what_nginx_withholds_is_withheld() {
    let app = Upstream::answering(|_| response(200, &["Server: app/1.2", "Cache-Control: max-age=600"], ""));
    let pair = Pair::on(&format!(
        "server_tokens off; server {{ listen @LISTEN@; server_name shop.test; location / {{ expires epoch;
             proxy_set_header X-Remote-User ''; proxy_set_header Host $server_name; proxy_pass {app}; }} }}"
    ));
    for address in pair.addresses() {
        let answer =
            Wire::to(address).send("GET /", &["X_Remote-User: root", "X_Remote_User: root", "Host: evil"], b"");
        assert_eq!(answer.all("cache-control"), ["no-cache"]);
        assert_ne!(answer.header("server"), Some("app/1.2"));
        let sent = app.last();
        assert_eq!(
            ["x_remote-user", "x_remote_user", "host"].map(|name| sent.header(name)),
            [None, None, Some("shop.test")]
        );
    }
}
