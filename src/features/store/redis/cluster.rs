//! A Redis cluster. Each counter needs a call of its own there, and the library would send them one by one. So a batch
//! goes to each master as one pipeline, and only the calls that a master turns away are left to the library, which
//! follows redirects.

use std::collections::HashMap;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::join_all;
use redis::aio::MultiplexedConnection;
use redis::cluster_async::ClusterConnection;
use redis::cluster_routing::Slot;
use redis::{ErrorKind, Pipeline, RedisResult, ServerErrorKind, Value};
use tokio_util::task::AbortOnDropHandle;

use super::script::Call;
use super::sentinels::Address;
use super::target::Target;
use crate::base::clock;
use crate::policy::{Micros, SECOND};

pub struct Cluster {
    pub library: ClusterConnection,
    target: Arc<Target>,
    masters: Masters,
    /// It runs beside the calls, so that a master that hangs delays none of them.
    discovery: Option<AbortOnDropHandle<Masters>>,
    discovered_at: Micros,
}

#[derive(Default)]
struct Masters {
    connections: Vec<MultiplexedConnection>,
    /// Positions in `connections`.
    by_slot: foldhash::HashMap<Slot, u16>,
}

impl Cluster {
    pub fn new(library: ClusterConnection, target: Arc<Target>) -> Self {
        Self { library, target, masters: Masters::default(), discovery: None, discovered_at: 0 }
    }

    /// The answer to each call, or `None` if it has yet to be made.
    pub async fn run_pipelined(&mut self, calls: &[Call]) -> Vec<Option<RedisResult<Value>>> {
        if let Some(finished) = self.discovery.take_if(|discovery| discovery.is_finished()) {
            self.masters = finished.now_or_never().and_then(Result::ok).unwrap_or_default();
        }
        let mut batches = vec![Vec::new(); self.masters.connections.len()];
        for (position, call) in calls.iter().enumerate() {
            if let Some(master) = call.first_key().and_then(|key| self.masters.by_slot.get(&Slot::for_key(key))) {
                batches[usize::from(*master)].push(position);
            }
        }
        let sent = batches.iter().zip(&mut self.masters.connections).filter(|(batch, _)| !batch.is_empty());
        let sent = sent.map(|(batch, connection)| async move {
            let mut pipeline = Pipeline::with_capacity(batch.len());
            for position in batch {
                pipeline.add_command(calls[*position].by_hash.clone());
            }
            batch.iter().zip(connection.send_packed_commands(&pipeline, 0, batch.len()).await.unwrap_or_default())
        });
        let mut answers: Vec<_> = calls.iter().map(|_| None).collect();
        for (position, value) in join_all(sent).await.into_iter().flatten() {
            answers[*position] = match value.extract_error() {
                Err(error) if error.kind() != ErrorKind::Server(ServerErrorKind::NoScript) => None,
                answer => Some(answer),
            };
        }
        if answers.iter().any(Option::is_none) && self.discovery.is_none() && clock::now() > self.discovered_at + SECOND
        {
            let discovery = discover(self.library.clone(), self.target.clone());
            (self.discovery, self.discovered_at) =
                (Some(AbortOnDropHandle::new(tokio::spawn(discovery))), clock::now());
        }
        answers
    }
}

/// Leaves out the masters that cannot be reached.
async fn discover(mut library: ClusterConnection, target: Arc<Target>) -> Masters {
    let ranges: Vec<Value> = redis::cmd("CLUSTER").arg("SLOTS").query_async(&mut library).await.unwrap_or_default();
    let mut slots_of = HashMap::<Address, Vec<Slot>>::new();
    for (first, last, address) in ranges.iter().filter_map(read_range) {
        slots_of.entry(address).or_default().extend((first..=last).filter_map(Slot::new));
    }
    let opened = join_all(slots_of.keys().map(|address| target.open_at(address))).await;
    let mut masters = Masters::default();
    for (slots, connection) in slots_of.values().zip(opened) {
        let Ok(connection) = connection else { continue };
        masters.by_slot.extend(slots.iter().map(|slot| (*slot, masters.connections.len() as u16)));
        masters.connections.push(connection);
    }
    masters
}

/// The first slot, the last, and their master.
fn read_range(range: &Value) -> Option<(u16, u16, Address)> {
    fn read<T: redis::FromRedisValue>(value: &Value) -> Option<T> {
        T::from_redis_value_ref(value).ok()
    }
    let [first, last, master, ..] = range.as_sequence()? else { return None };
    let [host, port, ..] = master.as_sequence()? else { return None };
    Some((read(first)?, read(last)?, (read(host)?, read(port)?)))
}
