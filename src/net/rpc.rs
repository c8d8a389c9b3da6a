//! Calls from one process to another over a Unix socket. Any thread can call, and replies may come in any order.
//!
//! Two releases speak this with each other during a take-over, so the frame's layout must not change.

use std::collections::HashMap;
use std::io::{self, BufReader, IoSlice, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::net::Shutdown;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use bytes::Buf;
use parking_lot::Mutex;
use rustix::io::{FdFlags, fcntl_setfd};
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage, SendFlags,
};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::oneshot;

/// A peer that keeps a thread waiting for longer than this counts as dead.
const TIMEOUT: Duration = Duration::from_secs(5);
const MAX_FRAME_BYTES: usize = 256 << 20;
const HEAD_BYTES: usize = 17;

/// Which part of the other process a call is for.
#[derive(Clone, Copy)]
pub enum Service {
    Gateway = 0,
    Counters = 1,
    Queue = 2,
}

/// A message in JSON, and bytes that go with it.
pub struct Frame {
    /// A reply has the ID of its call.
    pub id: u64,
    pub service: Service,
    json: Vec<u8>,
    pub attachment: Vec<u8>,
}

impl Frame {
    pub fn new(service: Service, message: &impl Serialize, attachment: Vec<u8>) -> Self {
        Self { id: 0, service, json: serde_json::to_vec(message).unwrap_or_default(), attachment }
    }

    pub fn of(service: Service, message: &impl Serialize) -> Self {
        Self::new(service, message, Vec::new())
    }

    pub fn message<T: DeserializeOwned>(&self) -> io::Result<T> {
        Ok(serde_json::from_slice(&self.json)?)
    }

    pub fn write_to(&self, mut stream: impl Write) -> io::Result<()> {
        let [json_length, attachment_length] =
            [&self.json, &self.attachment].map(|part| (part.len() as u32).to_be_bytes());
        let head = [&self.id.to_be_bytes()[..], &[self.service as u8], &json_length, &attachment_length].concat();
        stream.write_all(&[&head[..], &self.json, &self.attachment].concat())
    }

    pub fn read_from(mut stream: impl Read) -> io::Result<Self> {
        let mut head = [0; HEAD_BYTES];
        stream.read_exact(&mut head)?;
        let mut fields = &head[..];
        let (id, number) = (fields.get_u64(), fields.get_u8());
        let (json_length, attachment_length) = (fields.get_u32() as usize, fields.get_u32() as usize);
        let service = [Service::Gateway, Service::Counters, Service::Queue].get(usize::from(number)).copied();
        let Some(service) = service.filter(|_| json_length + attachment_length <= MAX_FRAME_BYTES) else {
            return Err(io::ErrorKind::InvalidData.into());
        };
        let (mut json, mut attachment) = (vec![0; json_length], vec![0; attachment_length]);
        stream.read_exact(&mut json)?;
        stream.read_exact(&mut attachment)?;
        Ok(Self { id, service, json, attachment })
    }
}

type OnReply = Box<dyn FnOnce(Frame) + Send>;

/// The calling end. Once a call has failed, all later ones fail at once.
pub struct Client {
    stream: UnixStream,
    writing: Mutex<()>,
    last_id: AtomicU64,
    /// By the call's ID. `None` once the connection is closed.
    waiting: Mutex<Option<HashMap<u64, OnReply>>>,
}

impl Client {
    pub fn start(stream: UnixStream) -> io::Result<Arc<Self>> {
        stream.set_read_timeout(None)?;
        stream.set_write_timeout(Some(TIMEOUT))?;
        let waiting = Mutex::new(Some(HashMap::new()));
        let client = Arc::new(Self { stream, writing: Mutex::default(), last_id: 0.into(), waiting });
        let reader = client.clone();
        std::thread::Builder::new().name("replies".to_owned()).spawn(move || reader.read_replies())?;
        Ok(client)
    }

    /// Sends a message that has no reply.
    pub fn send(&self, frame: &Frame) -> io::Result<()> {
        let _writing = self.writing.lock();
        frame.write_to(&self.stream).inspect_err(|_| self.close())
    }

    /// Blocks the thread until the reply has come.
    pub fn call<T: DeserializeOwned>(&self, frame: Frame) -> io::Result<T> {
        let (reply_to, reply) = mpsc::sync_channel(1);
        self.begin(frame, Box::new(move |frame| _ = reply_to.send(frame)));
        match reply.recv_timeout(TIMEOUT) {
            Ok(frame) => frame.message(),
            Err(mpsc::RecvTimeoutError::Disconnected) => Err(io::ErrorKind::UnexpectedEof.into()),
            Err(mpsc::RecvTimeoutError::Timeout) => {
                self.close();
                Err(io::ErrorKind::TimedOut.into())
            }
        }
    }

    /// The call is sent at once, and has no time limit. The result is `None` if it failed.
    pub fn call_async<T: DeserializeOwned>(&self, frame: Frame) -> impl Future<Output = Option<T>> + use<T> {
        let (reply_to, reply) = oneshot::channel();
        self.begin(frame, Box::new(move |frame| _ = reply_to.send(frame)));
        async { reply.await.ok()?.message().ok() }
    }

    pub fn close(&self) {
        _ = self.stream.shutdown(Shutdown::Both);
        self.waiting.lock().take();
    }

    fn begin(&self, mut frame: Frame, on_reply: OnReply) {
        frame.id = self.last_id.fetch_add(1, Relaxed) + 1;
        if let Some(waiting) = &mut *self.waiting.lock() {
            waiting.insert(frame.id, on_reply);
        }
        _ = self.send(&frame);
    }

    fn read_replies(&self) {
        let mut stream = BufReader::new(&self.stream);
        while let Ok(frame) = Frame::read_from(&mut stream) {
            let on_reply = self.waiting.lock().as_mut().and_then(|waiting| waiting.remove(&frame.id));
            if let Some(on_reply) = on_reply {
                on_reply(frame);
            }
        }
        self.close();
    }
}

/// The answering end, which threads share.
#[derive(Clone)]
pub struct Replies(Arc<Mutex<UnixStream>>);

impl Replies {
    pub fn on(stream: &UnixStream) -> io::Result<Self> {
        stream.set_write_timeout(Some(TIMEOUT))?;
        Ok(Self(Arc::new(Mutex::new(stream.try_clone()?))))
    }

    /// If the reply cannot be sent, the connection is closed, so that the caller does not wait for it.
    pub fn send(&self, id: u64, message: &impl Serialize) {
        let stream = self.0.lock();
        if (Frame { id, ..Frame::of(Service::Gateway, message) }).write_to(&*stream).is_err() {
            _ = stream.shutdown(Shutdown::Both);
        }
    }
}

/// Whether the error means that the other process has closed the connection.
pub fn is_hang_up(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::UnexpectedEof | io::ErrorKind::BrokenPipe | io::ErrorKind::ConnectionReset)
}

/// Gives the other process a copy of an open file or socket.
pub fn send_descriptor(stream: &UnixStream, descriptor: BorrowedFd) -> io::Result<()> {
    let (descriptors, mut space) = ([descriptor], [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))]);
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(&descriptors));
    rustix::io::retry_on_intr(|| {
        rustix::net::sendmsg(stream, &[IoSlice::new(&[0])], &mut control, SendFlags::empty())
    })?;
    Ok(())
}

pub fn receive_descriptor(stream: &UnixStream) -> io::Result<OwnedFd> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    rustix::io::retry_on_intr(|| {
        rustix::net::recvmsg(stream, &mut [IoSliceMut::new(&mut [0])], &mut control, RecvFlags::empty())
    })?;
    let descriptor = match control.drain().next() {
        Some(RecvAncillaryMessage::ScmRights(mut descriptors)) => descriptors.next(),
        _ => None,
    };
    let descriptor =
        descriptor.ok_or_else(|| io::Error::other("a socket did not arrive; is the limit on open files too low?"))?;
    // A child process that inherited a listening socket would keep its port open.
    fcntl_setfd(&descriptor, FdFlags::CLOEXEC)?;
    Ok(descriptor)
}
