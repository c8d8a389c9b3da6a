//! Pebble, the test authority of Let's Encrypt, with a name server that keeps it on this machine.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::process::Stdio;
use std::sync::Arc;

use hickory_proto::op;
use hickory_proto::rr::{RData, Record, RecordType};
use parking_lot::Mutex;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, ClientConnection, RootCertStore};
use serde_json::json;

use crate::support::*;

pub const NINETY_DAYS: u64 = 90 * 86_400;

pub struct Pebble {
    /// Where it looks for the answers to its challenges, in place of the ports 80 and 443.
    pub http_port: u16,
    pub tls_port: u16,
    port: u16,
    management_port: u16,
    name_server: SocketAddr,
    folder: Folder,
    process: Option<Process>,
    log: Arc<Mutex<String>>,
}

impl Pebble {
    /// Its certificates are valid for `seconds`.
    pub fn start(seconds: u64) -> Self {
        let [http_port, tls_port, port, management_port] = [(); 4].map(|()| free_port());
        let folder = Folder::new();
        Authority::new(&folder, "ca").issue("pebble", &["localhost"]);
        let settings = json!({"pebble": {
            "listenAddress": format!("127.0.0.1:{port}"),
            "managementListenAddress": format!("127.0.0.1:{management_port}"),
            "certificate": "pebble.pem",
            "privateKey": "pebble.key",
            "httpPort": http_port,
            "tlsPort": tls_port,
            "keyAlgorithm": "ecdsa",
            "domainBlocklist": ["blocked.test"],
            "profiles": {"default": {"description": "", "validityPeriod": seconds}},
        }});
        folder.write("pebble.json", settings.to_string());
        let (name_server, log) = (name_server(), Arc::default());
        let mut pebble = Self { http_port, tls_port, port, management_port, name_server, folder, process: None, log };
        pebble.run();
        pebble
    }

    /// Each run has a new root certificate, and knows no account.
    pub fn run(&mut self) {
        let arguments = ["-strict", "-config", "pebble.json", "-dnsserver", &self.name_server.to_string()];
        let mut command = self.folder.command(program("pebble"), &arguments);
        command.envs([("PEBBLE_VA_NOSLEEP", "1"), ("PEBBLE_WFE_NONCEREJECT", "0"), ("PEBBLE_AUTHZREUSE", "0")]);
        let mut process = Process::spawn(command.stdout(Stdio::piped()).stderr(Stdio::null()));
        self.log = collect(process.0.stdout.take().unwrap());
        self.process = Some(process);
        let url = format!("https://localhost:{}/roots/0", self.management_port);
        let arguments = ["-sf", "--noproxy", "*", "--cacert", "ca.pem", "-o", "root.pem", &url];
        eventually("Pebble starts", || {
            TcpStream::connect(("127.0.0.1", self.port)).is_ok()
                && self.folder.command(program("curl"), &arguments).status().unwrap().success()
        });
    }

    pub fn stop(&mut self) {
        self.process = None;
    }

    /// The `acme` line of a config, with `more` keys.
    pub fn acme(&self, more: &str) -> String {
        let (port, ca) = (self.port, self.folder.path("ca.pem"));
        format!(
            "acme: {{directory: 'https://localhost:{port}/dir', ca: '{}', accept_terms: true, {more}}}",
            ca.display()
        )
    }

    /// The `listen` line of a gateway that gets its challenges. The TLS listener is the second.
    pub fn listen(&self) -> String {
        listen_on(self.http_port, self.tls_port)
    }

    pub fn root_file(&self) -> String {
        self.folder.path("root.pem").display().to_string()
    }

    pub fn orders(&self) -> usize {
        self.times_logged("Added order")
    }

    pub fn times_logged(&self, text: &str) -> usize {
        self.log.lock().matches(text).count()
    }

    /// The certificate that the gateway's last listener serves for `host`, if it is a valid one from this Pebble.
    pub fn certificate_of(&self, gateway: &Gateway, host: &str) -> Option<Vec<u8>> {
        self.certificate_at(*gateway.listeners.last().unwrap(), host)
    }

    pub fn certificate_at(&self, address: SocketAddr, host: &str) -> Option<Vec<u8>> {
        let mut roots = RootCertStore::empty();
        roots.add(CertificateDer::from_pem_file(self.root_file()).unwrap()).unwrap();
        let config = ClientConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into());
        let config = config.with_safe_default_protocol_versions().unwrap().with_root_certificates(roots);
        let name = host.to_owned().try_into().unwrap();
        let mut client = ClientConnection::new(config.with_no_client_auth().into(), name).unwrap();
        client.complete_io(&mut TcpStream::connect(address).unwrap()).ok()?;
        Some(client.peer_certificates()?[0].to_vec())
    }

    #[track_caller]
    pub fn await_certificate(&self, gateway: &Gateway, host: &str) -> Vec<u8> {
        let mut certificate = None;
        eventually(&format!("{host} has a certificate"), || {
            certificate = self.certificate_of(gateway, host);
            certificate.is_some()
        });
        certificate.unwrap()
    }
}

pub fn listen_on(http_port: u16, tls_port: u16) -> String {
    format!(
        "listen: [{{address: 127.0.0.1:{http_port}, redirect_to_https: true}}, {{address: 127.0.0.1:{tls_port}, tls: acme}}]"
    )
}

/// Says that every name is 127.0.0.1. Pebble asks over TCP.
fn name_server() -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    std::thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            _ = answer_query(stream);
        }
    });
    address
}

fn answer_query(mut stream: TcpStream) -> std::io::Result<()> {
    let mut length = [0; 2];
    stream.read_exact(&mut length)?;
    let mut packet = vec![0; u16::from_be_bytes(length).into()];
    stream.read_exact(&mut packet)?;
    let mut answer = op::Message::from_vec(&packet).unwrap().into_response();
    let query = answer.queries[0].clone();
    if query.query_type() == RecordType::A {
        answer.add_answer(Record::from_rdata(query.name().clone(), 1, RData::A(Ipv4Addr::LOCALHOST.into())));
    }
    let packet = answer.to_vec().unwrap();
    stream.write_all(&[&(packet.len() as u16).to_be_bytes()[..], &packet].concat())
}
