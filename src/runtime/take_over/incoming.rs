//! The new process's side of a take-over.

use std::io::{self, BufReader, ErrorKind};
use std::net::{SocketAddr, TcpListener};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::{Context, anyhow, bail};
use futures_util::future::join_all;
use prost::Message;
use tokio::sync::mpsc;

use super::Inherited;
use super::messages::{GatewayCall, Hello, Offer, PROTOCOL, Prepared};
use super::state_lock::{self, StateLock};
use crate::base::clock;
use crate::config::listeners as config;
use crate::features::fallback::queue::Queue;
use crate::features::store::memory::{Block, CounterCall, KeyHash};
use crate::net::rpc::{self, Frame, Replies, Service};
use crate::policy::{MILLISECOND, Micros, SECOND};
use crate::runtime::overrides::Overrides;
use crate::runtime::quotas::TablesById;
use crate::runtime::{Gateway, Listener, Listeners};
use crate::telemetry::events::{self, Kind};

/// The running gateway may be busy with another take-over, or still be starting.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(120);
const LOOKUP_TIMEOUT: Micros = 5 * SECOND;
const KUBERNETES_TIMEOUT: Micros = 30 * SECOND;

/// The running gateway, which has offered to be replaced.
pub struct Predecessor {
    stream: UnixStream,
    pid: u32,
    lock: StateLock,
}

pub(super) enum Answer {
    Offer(Predecessor, Box<Inherited>),
    /// The gateway is about to exit, or has only just taken the lock.
    Silence,
}

/// What the thread that answers calls passes to the main thread.
enum Notice {
    Serve,
    Overrides(Overrides),
    Failure(anyhow::Error),
}

pub(super) fn ask(state_dir: &Path, is_forced: bool) -> anyhow::Result<Answer> {
    let stream = match state_lock::connect(state_dir) {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::ConnectionRefused) => {
            return Ok(Answer::Silence);
        }
        Err(error) if error.kind() == ErrorKind::PermissionDenied => bail!("only the same user can take over: {error}"),
        stream => stream?,
    };
    state_lock::check_same_user(&stream)?;
    stream.set_read_timeout(Some(ANSWER_TIMEOUT))?;
    let hello = Hello { protocol: PROTOCOL, pid: std::process::id(), is_forced };
    let answer = match Frame::of(Service::Gateway, &hello).write_to(&stream).and_then(|()| Frame::read_from(&stream)) {
        Err(error) if rpc::is_hang_up(&error) => return Ok(Answer::Silence),
        answer => answer.context("the running gateway does not answer")?,
    };
    let offer = answer.message::<Result<Offer, String>>()?.map_err(anyhow::Error::msg)?;
    KeyHash::adopt_secret(&offer.hash_secret)?;

    let lock = StateLock::shared(state_dir, rpc::receive_descriptor(&stream)?, rpc::receive_descriptor(&stream)?);
    let receive = |configured: SocketAddr| {
        let socket = TcpListener::from(rpc::receive_descriptor(&stream)?);
        let (address, config) = (socket.local_addr()?, config::Listener::plain(configured));
        io::Result::Ok(Listener { socket: Arc::new(socket), address, config })
    };
    let clients: Vec<_> = offer.clients.into_iter().map(receive).collect::<io::Result<_>>()?;
    let listeners = Listeners { inherited: clients.clone(), clients, admin: offer.admin.map(receive).transpose()? };
    let queue = offer.queue_identity.map(|identity| Queue::standby(state_dir, identity)).transpose()?;
    Ok(Answer::Offer(Predecessor { stream, pid: offer.pid, lock }, Box::new(Inherited { listeners, queue })))
}

impl Predecessor {
    /// Returns once this process is to serve. The old one's calls are then answered until it exits.
    pub(super) async fn take_over(self, gateway: &Arc<Gateway>) -> anyhow::Result<StateLock> {
        let Self { stream, pid, lock } = self;
        await_ingresses(gateway).await?;
        await_lookups(gateway).await;
        let (notify, mut notices) = mpsc::unbounded_channel();
        stream.set_read_timeout(None)?;
        let (replies, tables) = (Replies::on(&stream)?, TablesById::default());
        let mut server = Server { gateway: gateway.clone(), replies, notify, tables };
        let runtime = tokio::runtime::Handle::current();
        std::thread::Builder::new().name("predecessor".to_owned()).spawn(move || {
            let _context = runtime.enter();
            _ = server.run(&stream);
        })?;
        match notices.recv().await {
            Some(Notice::Serve) => {}
            Some(Notice::Failure(error)) => return Err(error),
            _ => bail!("process {pid} has broken off; its log says why"),
        }
        lock.set_owner(true);
        events::notice(Kind::Config, "take-over", format!("took over from process {pid}"));

        let gateway = gateway.clone();
        gateway.has_predecessor.store(true, Relaxed);
        tokio::task::spawn_local(async move {
            while let Some(Notice::Overrides(overrides)) = notices.recv().await {
                adopt_overrides(&gateway, overrides).await;
            }
            gateway.has_predecessor.store(false, Relaxed);
        });
        Ok(lock)
    }
}

/// Without its Ingresses, this process would answer 404 where the old one has a route.
async fn await_ingresses(gateway: &Gateway) -> anyhow::Result<()> {
    let loaded = async {
        while gateway.snapshot.load().loaded.awaits_ingresses() {
            clock::sleep(10 * MILLISECOND).await;
        }
    };
    clock::within(KUBERNETES_TIMEOUT, loaded).await.ok_or_else(|| anyhow!("the Kubernetes API server does not answer"))
}

/// The old process can serve in the meantime, so requests need not wait for DNS.
async fn await_lookups(gateway: &Gateway) {
    let snapshot = gateway.snapshot.load_full();
    let lookups = snapshot.components.upstreams.values().map(|upstream| upstream.await_first_lookup());
    clock::within(LOOKUP_TIMEOUT, join_all(lookups)).await;
}

async fn adopt_overrides(gateway: &Gateway, Overrides(theirs): Overrides) {
    let own = gateway.snapshot.load().overrides.clone();
    let news: Vec<_> = theirs.into_iter().filter(|(path, theirs)| theirs.is_later_than(own.0.get(path))).collect();
    if !news.is_empty() {
        gateway.merge_overrides(news).await;
    }
}

/// Answers the old process's calls, in the order in which they were made.
struct Server {
    gateway: Arc<Gateway>,
    replies: Replies,
    notify: mpsc::UnboundedSender<Notice>,
    tables: TablesById,
}

impl Server {
    fn run(&mut self, stream: &UnixStream) -> io::Result<()> {
        Frame::of(Service::Gateway, &Prepared).write_to(stream)?;
        let mut calls = BufReader::new(stream);
        loop {
            let frame = Frame::read_from(&mut calls)?;
            let id = frame.id;
            // The caller of something that this release does not know decides whether it can do without.
            if self.answer(frame).is_err() {
                self.replies.send(id, &());
            }
        }
    }

    fn answer(&mut self, frame: Frame) -> anyhow::Result<()> {
        match frame.service {
            Service::Gateway => self.answer_gateway_call(&frame)?,
            Service::Counters => {
                let call: CounterCall = frame.message()?;
                let table = self.tables.get(&self.gateway, call.table);
                self.replies.send(frame.id, &table.and_then(|table| table.answer(&call)));
            }
            Service::Queue => self.queue()?.answer(frame, &self.replies)?,
        }
        Ok(())
    }

    fn answer_gateway_call(&mut self, frame: &Frame) -> anyhow::Result<()> {
        match frame.message()? {
            GatewayCall::Counters => self.tables.restore(&self.gateway, Block::decode(&frame.attachment[..])?),
            GatewayCall::Learned(learned) => {
                learned.apply_to(&self.gateway.snapshot.load().components);
                self.replies.send(frame.id, &());
            }
            GatewayCall::OpenQueue => {
                let opened = self.queue()?.take_over().context("cannot open the queue");
                self.replies.send(frame.id, &opened.as_ref().map_err(|why| format!("{why:#}")));
                if let Err(error) = opened {
                    _ = self.notify.send(Notice::Failure(error));
                }
            }
            GatewayCall::Serve => {
                _ = self.notify.send(Notice::Serve);
                self.replies.send(frame.id, &());
            }
            GatewayCall::Overrides(overrides) => {
                _ = self.notify.send(Notice::Overrides(overrides));
                self.replies.send(frame.id, &());
            }
        }
        Ok(())
    }

    fn queue(&self) -> anyhow::Result<Arc<Queue>> {
        self.gateway.snapshot.load().components.queue.clone().context("there is no queue")
    }
}
