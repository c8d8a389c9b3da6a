//! Upstreams on Unix sockets.

use std::net::TcpStream;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixListener;

use crate::support::*;

/// Answers one request on each connection, as Gunicorn's sync workers do, with `name` and the request's body.
fn serve(listener: UnixListener, name: &'static str) {
    std::thread::spawn(move || {
        for stream in listener.incoming().map_while(Result::ok) {
            let mut wire = Wire(std::io::BufReader::new(TcpStream::from(OwnedFd::from(stream))));
            if let Ok(request) = wire.message() {
                wire.write(response(200, &["Connection: close"], [name.as_bytes(), &request.body].concat()));
            }
        }
    });
}

#[test]
fn a_socket_serves_once_it_exists_and_one_that_is_missing_is_passed_over() {
    let folder = Folder::new();
    serve(UnixListener::bind(folder.path("a.sock")).unwrap(), "a");
    let gateway = folder.start(&format!(
        "
        upstreams: {{app: ['unix:{}', 'unix:b.sock']}}
        routes: {{app: {{upstream: app}}, late: {{prefix: /late, upstream: 'unix:b.sock'}}}}",
        folder.path("a.sock").display()
    ));
    assert_eq!((gateway.statuses(4, "/", &[]), gateway.get("/late").status), (vec![200; 4], 502));
    let server = &gateway.status()["upstreams"]["app"]["servers"][1];
    assert_eq!((&server["address"], &server["down_because"]), (&"unix:b.sock".into(), &"unreachable".into()));

    serve(UnixListener::bind(folder.path("b.sock")).unwrap(), "b");
    let large = vec![b'x'; 3 << 20];
    assert!(gateway.send("POST /late", &[], &large).body == [b"b", &large[..]].concat());
    eventually("both serve", || gateway.get("/").text() == "b");
}

#[test]
fn requests_wait_while_a_sockets_backlog_is_full() {
    let folder = Folder::new();
    let listener = UnixListener::bind(folder.path("app.sock")).unwrap();
    socket2::SockRef::from(&listener).listen(1).unwrap();
    let gateway = folder.start("routes: {app: {upstream: 'unix:app.sock'}}");
    let mut clients: Vec<Wire> = (0..10).map(|_| gateway.connect()).collect();
    for client in &mut clients {
        client.begin("GET /", &[], b"");
    }
    eventually("all wait", || gateway.status()["upstreams"]["unix:app.sock"]["servers"][0]["in_flight"] == 10);
    serve(listener, "app");
    assert!(clients.iter_mut().all(|client| client.message().unwrap().text() == "app"));
}
