//! Upstreams by name.

use std::net::{Ipv4Addr, SocketAddr, UdpSocket};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};

use hickory_proto::op::{self, ResponseCode};
use hickory_proto::rr::rdata::SRV;
use hickory_proto::rr::{RData, Record, RecordType};
use parking_lot::Mutex;

use crate::support::*;

pub enum Reply {
    /// For IPv4; the name has no IPv6 address.
    Addresses(Vec<Ipv4Addr>),
    Services(Vec<SRV>),
    Error(ResponseCode),
    Silence,
}

pub fn loopback() -> Reply {
    Reply::Addresses(vec![Ipv4Addr::LOCALHOST])
}

/// `reply` is given a query's first label and its type.
pub fn name_server(reply: impl Fn(&str, RecordType) -> Reply + Send + 'static) -> SocketAddr {
    let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
    let address = socket.local_addr().unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    std::thread::spawn(move || {
        let mut packet = [0; 1500];
        while let Ok((length, asker)) = socket.recv_from(&mut packet) {
            let mut answer = op::Message::from_vec(&packet[..length]).unwrap().into_response();
            let query = answer.queries[0].clone();
            match reply(query.name().to_ascii().split('.').next().unwrap(), query.query_type()) {
                Reply::Addresses(addresses) => {
                    for ip in addresses.into_iter().filter(|_| query.query_type() == RecordType::A) {
                        answer.add_answer(Record::from_rdata(query.name().clone(), 1, RData::A(ip.into())));
                    }
                }
                Reply::Services(records) => {
                    for record in records {
                        answer.add_answer(Record::from_rdata(query.name().clone(), 1, RData::SRV(record)));
                    }
                }
                Reply::Error(code) => answer.metadata.response_code = code,
                Reply::Silence => continue,
            }
            socket.send_to(&answer.to_vec().unwrap(), asker).unwrap();
        }
    });
    address
}

#[test]
fn a_name_is_followed_and_one_that_is_missing_stops_no_other_route() {
    let (addresses, port) = (Arc::new(Mutex::new(Vec::new())), free_port());
    let known = addresses.clone();
    let server = name_server(move |_, _| match known.lock().clone() {
        none if none.is_empty() => Reply::Error(ResponseCode::NXDomain),
        some => Reply::Addresses(some),
    });
    let ips = [Ipv4Addr::new(127, 0, 0, 2), Ipv4Addr::new(127, 0, 0, 3)];
    let _upstreams =
        [Upstream::named_at((ips[0], port).into(), "old"), Upstream::named_at((ips[1], port).into(), "new")];
    let local = Upstream::named("local");
    let gateway = start(&format!(
        "
        dns_servers: {server}
        routes:
          named: {{upstream: 'http://users.service.example.net:{port}'}}
          local: {{prefix: /local, upstream: 'http://localhost:{}'}}",
        local.address.port()
    ));
    assert_eq!(gateway.statuses(4, "/local", &[]), [200; 4]);
    assert_eq!(gateway.get("/").header("proxy-status"), Some("tidegate; error=dns_error"));

    let two = || [gateway.get("/").text(), gateway.get("/").text()];
    *addresses.lock() = ips.to_vec();
    eventually("both addresses serve", || two().concat() == "oldnew" || two().concat() == "newold");
    addresses.lock().remove(0);
    eventually("the old address is dropped", || two() == ["new", "new"]);
}

#[test]
fn a_name_that_is_gone_loses_its_address_after_ten_seconds_and_one_in_an_outage_keeps_it() {
    let (upstream, is_broken) = (Upstream::named("a"), Arc::new(AtomicBool::new(false)));
    let has_broken = is_broken.clone();
    let server = name_server(move |name, _| match name {
        _ if !has_broken.load(SeqCst) => loopback(),
        "gone" => Reply::Error(ResponseCode::NXDomain),
        "empty" => Reply::Addresses(Vec::new()),
        "failing" => Reply::Error(ResponseCode::ServFail),
        "refused" => Reply::Error(ResponseCode::Refused),
        _ => Reply::Silence,
    });
    let (names, port) = (["gone", "empty", "failing", "refused", "silent"], upstream.address.port());
    let routes = names.map(|name| format!("{name}: {{path: /{name}, upstream: 'http://{name}.example.net:{port}'}}"));
    let gateway = start(&format!("dns_servers: {server}\nroutes: {{{}}}", routes.join(", ")));
    let statuses = || names.map(|name| gateway.get(&format!("/{name}")).status);
    assert_eq!(statuses(), [200; 5]);

    let broken_at = Instant::now();
    is_broken.store(true, SeqCst);
    eventually("an address is dropped", || statuses() != [200; 5]);
    assert!(broken_at.elapsed() >= Duration::from_secs(10));
    gateway.await_log("silent.example.net: the name does not resolve");
    eventually("only the missing names lose theirs", || statuses() == [502, 502, 200, 200, 200]);
    gateway.await_log("gone.example.net: the name is gone");
    is_broken.store(false, SeqCst);
    eventually("the names are back", || statuses() == [200; 5]);
}

#[test]
fn the_first_request_waits_neither_for_ipv6_nor_for_another_name() {
    let upstream = Upstream::named("a");
    let server =
        name_server(|name, kind| if name == "app" && kind == RecordType::A { loopback() } else { Reply::Silence });
    // An unanswered query is given up only after this timeout.
    let gateway = start(&format!(
        "
        dns_servers: {server}
        upstreams: {{app: {{servers: ['http://silent.example.net:{0}', 'http://app.example.net:{0}'], timeout: 10s}}}}
        routes: {{all: {{upstream: app}}}}",
        upstream.address.port()
    ));
    assert_eq!(gateway.get("/").status, 200);
}

#[test]
fn names_with_underscores_work_for_upstreams_tls_stores_key_sets_and_webhooks() {
    let (folder, server, nobody) = (Folder::new(), name_server(|_, _| loopback()), Nobody::new());
    Authority::new(&folder, "ca").issue("api", &["shop_api"]);
    let secure =
        folder.start("listen: {address: 127.0.0.1:0, tls: {cert: api.pem, key: api.key}}\nroutes: {a: {respond: {}}}");
    let [plain, consul, keys, hook] = ["plain", "consul", "keys", "hook"].map(Upstream::named);
    let url = |name: &str, upstream: &Upstream| format!("'http://{name}:{}'", upstream.address.port());
    // In the same folder, the first gateway would load this config too.
    let gateway = Folder::new().write("ca.pem", folder.read("ca.pem")).start(&format!(
        "
        dns_servers: {server}
        stores: {{main: {{consul: {}}}}}
        jwt: {{jwks_url: {}}}
        alerts: [webhook: {}]
        rate_limits: {{shared: {{rate: 9/s, store: main}}}}
        circuit_breakers: {{down: {{failure_threshold: 1}}}}
        upstreams: {{secure: {{servers: 'https://shop_api:{}', tls: {{ca: ca.pem}}}}, down: '{nobody}'}}
        routes:
          plain: {{path: /plain, upstream: {}, rate_limits: shared}}
          secure: {{path: /secure, upstream: secure}}
          down: {{path: /down, upstream: down}}",
        url("shop_consul", &consul),
        url("shop_id.my_net", &keys),
        url("shop_chat_1", &hook),
        secure.address.port(),
        url("shop_web", &plain),
    ));
    assert_eq!(["/plain", "/secure", "/down"].map(|path| gateway.get(path).status), [200, 200, 502]);
    for called in [consul, keys, hook] {
        called.await_hits(1);
    }
}

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "needs Linux")]
fn many_unanswered_names_take_few_open_files_and_another_name_is_still_followed() {
    let (folder, upstream, queries) = (Folder::new(), Upstream::named("a"), Arc::new(AtomicUsize::new(0)));
    let unanswered = queries.clone();
    let server = name_server(move |name, _| match name {
        "late" if unanswered.load(SeqCst) > 400 => loopback(),
        "late" => Reply::Error(ResponseCode::NXDomain),
        _ => {
            unanswered.fetch_add(1, SeqCst);
            Reply::Silence
        }
    });
    let silent: Vec<String> = (0..150).map(|number| format!("'http://s{number}.example.net'")).collect();
    let config = format!(
        "
        dns_servers: {server}
        upstreams: {{silent: [{}]}}
        routes: {{silent: {{path: /silent, upstream: silent}}, late: {{upstream: 'http://late.example.net:{}'}}}}",
        silent.join(", "),
        upstream.address.port()
    );
    folder.write("tidegate.yaml", completed(&config));
    let gateway = folder.launch(folder.command("sh", &["-c", "ulimit -n 4096; exec \"$0\" run", BINARY]));
    eventually("the other name resolves", || {
        let open_files = std::fs::read_dir(format!("/proc/{}/fd", gateway.process.0.id())).unwrap().count();
        assert!(open_files < 4096 / 8, "{open_files}");
        gateway.get("/").status == 200
    });
}
