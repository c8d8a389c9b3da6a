use std::collections::HashMap;
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU16, AtomicUsize, Ordering::SeqCst};

use parking_lot::Mutex;

use super::{Message, Wire, eventually};

/// An HTTP/1.1 server with a thread for each connection. Dropping it cuts them all, as a crash would.
pub struct Upstream {
    pub address: SocketAddr,
    state: Arc<State>,
}

#[derive(Default)]
struct State {
    requests: Mutex<Vec<Message>>,
    /// Those that are open, by number.
    connections: Mutex<HashMap<usize, TcpStream>>,
    status: AtomicU16,
    is_held: AtomicBool,
    is_stopped: AtomicBool,
    accepted: AtomicUsize,
}

pub fn response(status: u16, headers: &[&str], body: impl AsRef<[u8]>) -> Vec<u8> {
    let headers: String = headers.iter().map(|header| format!("{header}\r\n")).collect();
    [
        format!("HTTP/1.1 {status} X\r\nContent-Length: {}\r\n{headers}\r\n", body.as_ref().len()).as_bytes(),
        body.as_ref(),
    ]
    .concat()
}

impl Upstream {
    /// Answers `name` with its status, which is 200 until set. A request can ask for others with `X-Status`, and for
    /// a delay in milliseconds with `X-Delay`.
    pub fn named(name: &'static str) -> Self {
        Self::named_at("127.0.0.1:0".parse().unwrap(), name)
    }

    pub fn named_at(address: SocketAddr, name: &'static str) -> Self {
        Self::serving(address, move |request, status| {
            super::pause(request.header("x-delay").map_or(0, |delay| delay.parse().unwrap()));
            response(request.header("x-status").map_or(status, |status| status.parse().unwrap()), &[], name)
        })
    }

    /// `answer` gives the bytes of each response. A status that has been set takes its place.
    pub fn answering(answer: impl Fn(&Message) -> Vec<u8> + Send + Sync + 'static) -> Self {
        Self::serving("127.0.0.1:0".parse().unwrap(), move |request, status| {
            if status == 200 { answer(request) } else { response(status, &[], "") }
        })
    }

    /// `script` has each connection to itself, and is told its number.
    pub fn scripted(script: impl Fn(&mut Wire, usize) + Send + Sync + 'static) -> Self {
        Self::scripted_at("127.0.0.1:0".parse().unwrap(), script)
    }

    pub fn scripted_at(address: SocketAddr, script: impl Fn(&mut Wire, usize) + Send + Sync + 'static) -> Self {
        Self::listening(address, move |wire, number, _| script(wire, number))
    }

    fn serving(address: SocketAddr, answer: impl Fn(&Message, u16) -> Vec<u8> + Send + Sync + 'static) -> Self {
        Self::listening(address, move |wire, _, state| {
            wire.0.get_ref().set_read_timeout(None).unwrap();
            while let Ok(request) = wire.message() {
                state.requests.lock().push(request.clone());
                while state.is_held.load(SeqCst) && !state.is_stopped.load(SeqCst) {
                    super::pause(2);
                }
                _ = wire.try_write(answer(&request, state.status.load(SeqCst)));
            }
        })
    }

    fn listening(address: SocketAddr, serve: impl Fn(&mut Wire, usize, &State) + Send + Sync + 'static) -> Self {
        let (listener, serve) = (TcpListener::bind(address).unwrap(), Arc::new(serve));
        socket2::SockRef::from(&listener).listen(4096).unwrap();
        let upstream = Self {
            address: listener.local_addr().unwrap(),
            state: Arc::new(State { status: 200.into(), ..State::default() }),
        };
        let state = upstream.state.clone();
        std::thread::spawn(move || {
            for stream in listener.incoming().map_while(Result::ok) {
                let mut connections = state.connections.lock();
                if state.is_stopped.load(SeqCst) {
                    return;
                }
                let (number, serve, state) = (state.accepted.fetch_add(1, SeqCst), serve.clone(), state.clone());
                connections.insert(number, stream.try_clone().unwrap());
                std::thread::spawn(move || {
                    let mut wire = Wire::on(stream);
                    serve(&mut wire, number, &state);
                    _ = wire.0.get_ref().shutdown(Shutdown::Both);
                    state.connections.lock().remove(&number);
                });
            }
        });
        upstream
    }

    pub fn set_status(&self, status: u16) {
        self.state.status.store(status, SeqCst);
    }

    /// While held, it takes requests and answers none.
    pub fn hold(&self, is_held: bool) {
        self.state.is_held.store(is_held, SeqCst);
    }

    pub fn requests(&self) -> Vec<Message> {
        self.state.requests.lock().clone()
    }

    pub fn hits(&self) -> usize {
        self.state.requests.lock().len()
    }

    #[track_caller]
    pub fn await_hits(&self, count: usize) {
        eventually("the upstream gets its requests", || self.hits() >= count);
    }

    #[track_caller]
    pub fn last(&self) -> Message {
        self.state.requests.lock().last().cloned().expect("the upstream was not called")
    }

    pub fn connections(&self) -> usize {
        self.state.accepted.load(SeqCst)
    }
}

impl Drop for Upstream {
    fn drop(&mut self) {
        self.state.is_stopped.store(true, SeqCst);
        // Each attempt wakes the accepting thread, until it has closed the port.
        eventually("the upstream stops", || TcpStream::connect(self.address).is_err());
        self.state.connections.lock().drain().for_each(|(_, stream)| _ = stream.shutdown(Shutdown::Both));
    }
}

impl std::fmt::Display for Upstream {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(out, "http://{}", self.address)
    }
}
