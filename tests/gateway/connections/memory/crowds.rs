//! Clients and servers that stop reading or sending half-way.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use rustls::pki_types::{CertificateDer, pem::PemObject};
use socket2::{Domain, SockRef, Socket, Type};

use crate::support::*;

pub const MEGABYTE: usize = 1_000_000;
static SPACES: [u8; MEGABYTE] = [b' '; MEGABYTE];

/// An upstream whose answer depends on the last part of the path.
pub struct Service {
    pub upstream: Upstream,
    /// Moves while any bytes do.
    traffic: Arc<AtomicUsize>,
}

impl Service {
    pub fn new() -> Self {
        let traffic = Arc::new(AtomicUsize::new(0));
        let counter = traffic.clone();
        let upstream = Upstream::scripted(move |wire, _| {
            SockRef::from(wire.0.get_ref()).set_send_buffer_size(32 << 10).unwrap();
            while Self::answer(wire, &counter).is_ok() {}
        });
        Self { upstream, traffic }
    }

    fn answer(wire: &mut Wire, traffic: &AtomicUsize) -> std::io::Result<()> {
        let request = wire.head()?;
        traffic.fetch_add(1, SeqCst);
        let json = format!("200 OK\r\nContent-Type: application/json\r\nContent-Length: {}", MEGABYTE + 1);
        let (head, megabytes) = match request.first_line.split(' ').nth(1).unwrap().rsplit('/').next().unwrap() {
            "ok" => return wire.try_write(response(200, &[], "ok")),
            "large" => return wire.try_write(response(200, &[], SPACES.as_slice())),
            "endless" => ("200 OK", usize::MAX),
            "tunnel" => ("101 Switching Protocols\r\nConnection: upgrade\r\nUpgrade: websocket", usize::MAX),
            "unfinished" => (&*json, 1),
            "unread" => {
                std::thread::sleep(3 * PATIENCE);
                return Err(std::io::ErrorKind::TimedOut.into());
            }
            _ => ("", 0),
        };
        if !head.is_empty() {
            wire.try_write(format!("HTTP/1.1 {head}\r\n\r\n"))?;
        }
        for piece in std::iter::repeat_n(&SPACES, megabytes).flat_map(|spaces| spaces.chunks(20_000)) {
            wire.try_write(piece)?;
            traffic.fetch_add(1, SeqCst);
        }
        loop {
            wire.0.read_exact(&mut [0; 20_000])?;
            traffic.fetch_add(1, SeqCst);
        }
    }

    pub fn await_standstill(&self) {
        eventually("nothing moves", || {
            let before = self.traffic.load(SeqCst);
            pause(500);
            self.traffic.load(SeqCst) == before
        });
    }
}

/// A connection with the small buffers and packets of a poor network.
fn narrow(gateway: &Gateway) -> TcpStream {
    let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
    socket.set_recv_buffer_size(4096).unwrap();
    socket.set_tcp_mss(1400).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    socket.connect(&gateway.address.into()).unwrap();
    socket.into()
}

/// Sends `head`, and then `filler` spaces for as long as the gateway takes them.
pub fn stalled(gateway: &Gateway, head: impl AsRef<[u8]>, filler: usize) -> TcpStream {
    let mut stream = narrow(gateway);
    _ = stream.write_all(head.as_ref()).and_then(|()| stream.write_all(&SPACES[..filler]));
    stream
}

pub fn reader(gateway: &Gateway, path: &str) -> TcpStream {
    stalled(gateway, format!("GET {path} HTTP/1.1\r\nHost: a\r\n\r\n"), 0)
}

pub fn tunnel(gateway: &Gateway) -> TcpStream {
    stalled(gateway, "GET /tunnel HTTP/1.1\r\nHost: a\r\nConnection: upgrade\r\nUpgrade: websocket\r\n\r\n", 0)
}

/// Sends all of a body but its last byte.
pub fn uploader(gateway: &Gateway, path: &str) -> TcpStream {
    let headers = format!("Host: a\r\nContent-Type: application/json\r\nContent-Length: {}", MEGABYTE + 1);
    stalled(gateway, format!("PUT {path} HTTP/1.1\r\n{headers}\r\n\r\n"), MEGABYTE)
}

/// The gateway's certificate must come from `ca.pem` in its folder.
pub fn tls_reader(gateway: &Gateway) -> TcpStream {
    let mut roots = rustls::RootCertStore::empty();
    roots.add(CertificateDer::from_pem_file(gateway.folder.path("ca.pem")).unwrap()).unwrap();
    let builder = rustls::ClientConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into());
    let config =
        builder.with_safe_default_protocol_versions().unwrap().with_root_certificates(roots).with_no_client_auth();
    let client = rustls::ClientConnection::new(config.into(), "localhost".try_into().unwrap()).unwrap();
    let mut stream = rustls::StreamOwned::new(client, narrow(gateway));
    stream.write_all(b"GET /endless HTTP/1.1\r\nHost: a\r\n\r\n").unwrap();
    stream.flush().unwrap();
    stream.sock
}

fn frame(kind: u8, flags: u8, stream: u32, payload: &[u8]) -> Vec<u8> {
    [&(payload.len() as u32).to_be_bytes()[1..], &[kind, flags], &stream.to_be_bytes(), payload].concat()
}

const DATA: u8 = 0;
const HEADERS: u8 = 1;
const SETTINGS: u8 = 4;
const END_STREAM: u8 = 1;
const END_HEADERS: u8 = 4;

/// The start of an HTTP/2 connection with requests on streams 1, 3, 5 and so on. `method` is an index of HPACK's table.
fn http2_requests(method: u8, path: &str, flags: u8, count: u32) -> Vec<u8> {
    let headers = [&[0x80 | method, 0x86, 4, path.len() as u8], path.as_bytes(), &[1, 1, b'a']].concat();
    let mut bytes = [&b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"[..], &frame(SETTINGS, 0, 0, &[])].concat();
    bytes.extend((0..count).flat_map(|index| frame(HEADERS, flags, 2 * index + 1, &headers)));
    bytes
}

pub fn http2_readers(gateway: &Gateway, streams: u32) -> TcpStream {
    stalled(gateway, http2_requests(2, "/endless", END_HEADERS | END_STREAM, streams), 0)
}

/// Fills the window of one stream, whose upstream reads nothing.
pub fn http2_uploader(gateway: &Gateway) -> TcpStream {
    let mut stream = stalled(gateway, http2_requests(3, "/unread", END_HEADERS, 1), 0);
    // The windows are large once the gateway's settings have come and been acknowledged.
    _ = stream.read(&mut [0; 100]);
    let mut bytes = frame(SETTINGS, 1, 0, &[]);
    for piece in SPACES.chunks(16_000) {
        bytes.extend(frame(DATA, 0, 1, piece));
    }
    _ = stream.write_all(&bytes);
    stream
}
