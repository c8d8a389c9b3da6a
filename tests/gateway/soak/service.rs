//! The service behind the soaked gateways. It echoes what it was asked, unless it is told to misbehave.

use std::collections::HashSet;
use std::io::BufRead;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::support::*;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Mood {
    #[default]
    Well,
    Failing,
    Hanging,
    Resetting,
    Garbling,
    BreakingOff,
}

/// The first two servers run the stable version, and this one the next.
pub const NEXT_VERSION: usize = 2;

#[derive(Default)]
pub struct Service {
    /// One for each server.
    pub moods: Mutex<[Mood; 3]>,
    pub orders: Mutex<HashSet<String>>,
}

/// What a request must be answered with.
pub fn echo(path: &str, user: &str) -> String {
    let user = if path.starts_with("/catalog") { "everyone" } else { user };
    // The queue keeps each order's answer for a day.
    let usual = if path.starts_with("/orders") { 1 } else { 1 + path.len() % 7 * 300 };
    let repeats = if path.starts_with("/downloads") { 20_000 } else { usual };
    format!("{path} for {user};").repeat(repeats)
}

/// A model's answer that names its caller.
fn completion(request: &Message, user: &str) -> Vec<u8> {
    let call: Value = serde_json::from_slice(&request.body).unwrap();
    let usage = json!({"prompt_tokens": INPUT_TOKENS, "completion_tokens": call["tokens"]});
    let text = format!("for {user};");
    if call["stream"] != true {
        return response(200, &[], json!({"choices": [{"message": {"content": text}}], "usage": usage}).to_string());
    }
    let events = format!("{}data: {}\n\n", chat_event(&text), json!({"choices": [], "usage": usage}));
    let head = "HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n";
    format!("{head}{:x}\r\n{events}\r\n0\r\n\r\n", events.len()).into_bytes()
}

fn answer_to(request: &Message, server: usize) -> Option<Vec<u8>> {
    let path = request.first_line.split(' ').nth(1)?;
    let user = request.header("tidegate-consumer").or(request.header("x-user"))?;
    if path.starts_with("/chat") {
        return Some(completion(request, user));
    }
    let mut headers = vec![if server == NEXT_VERSION { "X-Version: next" } else { "X-Version: stable" }];
    headers.extend(path.starts_with("/catalog").then_some("Cache-Control: public"));
    Some(response(200, &headers, echo(path, user)))
}

impl Service {
    pub fn listen(self: &Arc<Self>, addresses: [SocketAddr; 3]) -> Vec<Upstream> {
        let listen = |(server, address)| {
            let service = self.clone();
            Upstream::scripted_at(address, move |wire, _| while service.serve(wire, server).is_some() {})
        };
        addresses.into_iter().enumerate().map(listen).collect()
    }

    fn serve(&self, wire: &mut Wire, server: usize) -> Option<()> {
        if wire.0.fill_buf().ok()?.starts_with(b"GET /socket") {
            let head = wire.0.buffer().to_vec();
            let mut socket = tungstenite::accept(Rewound(std::io::Cursor::new(head), wire.0.get_ref())).ok()?;
            loop {
                let frame = socket.read().ok()?;
                socket.send(frame).ok()?;
            }
        }
        let request = wire.message().ok()?;
        let (answer, is_order) = (answer_to(&request, server)?, request.first_line.starts_with("POST /orders"));
        let mood = self.moods.lock()[server];
        match mood {
            Mood::Well => self.orders.lock().extend(is_order.then(|| request.text())),
            Mood::Failing => return wire.try_write(response(500, &[], "")).ok(),
            Mood::Hanging => pause(1_500),
            Mood::Resetting => {
                return socket2::SockRef::from(wire.0.get_ref()).set_linger(Some(Duration::ZERO)).ok().and(None);
            }
            Mood::Garbling => return wire.try_write(b"\x00\xffHTTP/9 nonsense\r\n\r\n").ok().and(None),
            Mood::BreakingOff if !is_order => {
                return wire.try_write(&answer[..answer.len() - 3]).ok().and(None);
            }
            Mood::BreakingOff => return None,
        }
        (mood == Mood::Well).then(|| wire.try_write(answer).ok())?
    }
}

/// A stream whose first bytes have been read already.
struct Rewound<'a>(std::io::Cursor<Vec<u8>>, &'a std::net::TcpStream);

impl std::io::Read for Rewound<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        (&mut self.0).chain(self.1).read(buffer)
    }
}

impl std::io::Write for Rewound<'_> {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.1.write(bytes)
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}
