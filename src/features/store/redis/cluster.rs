//! Decisions on a Redis Cluster, where the keys that a script declares must share a slot.
//!
//! A script that declares no keys may use all that its node holds, so a batch takes one call for each node. Such a call
//! is never redirected. It fails before it writes anything if a key has moved or is moving, and some hosted services
//! refuse it altogether. Then each key gets a call of its own, which declares it.

use foldhash::{HashMap, HashMapExt};
use redis::cluster_routing::{Route, Slot, SlotAddr};
use redis::{FromRedisValue, Value};

use super::script::Call;
use super::{DECIDE, Session, packing};
use crate::base::clock;
use crate::features::store::request::{StoreReply, StoreRequest};
use crate::features::store::session::Failure;
use crate::policy::{Micros, SECOND};

/// How long each key gets a call of its own, after a call for a whole node has failed.
const PAUSE: Micros = SECOND;

/// Which slots share a node.
#[derive(Default)]
pub struct SlotMap {
    /// Nodes are numbered from 0. It is empty while the layout is not known.
    node_of: HashMap<Slot, u16>,
    nodes: usize,
    next_query: Micros,
}

/// A request, with its place in the batch.
struct Entry<'a> {
    place: usize,
    key: String,
    request: &'a StoreRequest,
}

impl SlotMap {
    /// Reads the reply to `CLUSTER SLOTS`. Each range is its first slot, its last, its master, and then its replicas.
    fn from_reply(ranges: &[Vec<Value>]) -> Option<Self> {
        let (mut masters, mut node_of) = (Vec::new(), HashMap::new());
        for range in ranges {
            let [first, last, master, ..] = &range[..] else { return None };
            let node = masters.iter().position(|known| *known == master).unwrap_or(masters.len());
            if node == masters.len() {
                masters.push(master);
            }
            for slot in u16::from_redis_value_ref(first).ok()?..=u16::from_redis_value_ref(last).ok()? {
                node_of.insert(Slot::new(slot)?, node as u16);
            }
        }
        Some(Self { node_of, nodes: masters.len(), next_query: 0 })
    }

    fn unknown() -> Self {
        Self { next_query: clock::now() + PAUSE, ..Self::default() }
    }
}

impl Session {
    pub(super) async fn decide_on_cluster(
        &mut self,
        requests: impl Iterator<Item = &StoreRequest>,
        now: Option<Micros>,
    ) -> Result<Vec<StoreReply>, Failure> {
        let entry = |(place, request)| Entry { place, key: self.key_of(request), request };
        let mut entries: Vec<_> = requests.enumerate().map(entry).collect();
        let mut replies = vec![StoreReply::default(); entries.len()];
        if entries.iter().any(|entry| entry.key != entries[0].key) {
            entries = self.decide_by_node(entries, now, &mut replies).await?;
        }
        if !entries.is_empty() {
            self.decide_by_key(entries, now, &mut replies).await?;
        }
        Ok(replies)
    }

    /// Returns the entries that are still undecided.
    async fn decide_by_node<'a>(
        &mut self,
        entries: Vec<Entry<'a>>,
        now: Option<Micros>,
        replies: &mut [StoreReply],
    ) -> Result<Vec<Entry<'a>>, Failure> {
        if self.slots.nodes == 0 && clock::now() >= self.slots.next_query {
            // This batch needs that node anyway, while any other might hang.
            let query = Call::plain(redis::cmd("CLUSTER").arg("SLOTS").clone()).attempted_on(node_of(&entries));
            let ranges = self.run::<Option<Vec<Vec<Value>>>>(&[query]).await?.pop().flatten().unwrap_or_default();
            self.slots = SlotMap::from_reply(&ranges).filter(|map| map.nodes > 0).unwrap_or_else(SlotMap::unknown);
        }
        if self.slots.nodes == 0 {
            return Ok(entries);
        }
        let mut by_node: Vec<Vec<Entry>> = std::iter::repeat_with(Vec::new).take(self.slots.nodes).collect();
        for entry in entries {
            // A slot that had no master is tried on the first node, where it fails like one that has moved.
            let node = self.slots.node_of.get(&Slot::for_key(&entry.key)).copied().unwrap_or(0);
            by_node[usize::from(node)].push(entry);
        }
        by_node.retain(|entries| !entries.is_empty());
        let call_for = |entries: &Vec<Entry>| {
            DECIDE.call(&[] as &[&str], (arguments(entries, now), keys(entries))).attempted_on(node_of(entries))
        };
        let calls: Vec<_> = by_node.iter().map(call_for).collect();
        let mut undecided = Vec::new();
        for (entries, packed) in by_node.into_iter().zip(self.run::<Option<Vec<u8>>>(&calls).await?) {
            match packed {
                Some(packed) => fill_in(replies, &entries, &packed),
                None => undecided.extend(entries),
            }
        }
        if !undecided.is_empty() {
            self.slots = SlotMap::unknown();
        }
        Ok(undecided)
    }

    async fn decide_by_key(
        &mut self,
        mut entries: Vec<Entry<'_>>,
        now: Option<Micros>,
        replies: &mut [StoreReply],
    ) -> Result<(), Failure> {
        // The sort is stable, so the requests for one key keep their order.
        entries.sort_by(|one, other| one.key.cmp(&other.key));
        let by_key = entries.chunk_by(|one, other| one.key == other.key);
        let calls: Vec<_> = by_key.clone().map(|same| DECIDE.call(&keys(same), arguments(same, now))).collect();
        for (entries, packed) in by_key.zip(self.run::<Vec<u8>>(&calls).await?) {
            fill_in(replies, entries, &packed);
        }
        Ok(())
    }
}

fn node_of(entries: &[Entry]) -> Route {
    Route::with_key(&entries[0].key, SlotAddr::Master)
}

fn keys<'a>(entries: &'a [Entry]) -> Vec<&'a str> {
    entries.iter().map(|entry| entry.key.as_str()).collect()
}

/// A group may span nodes, so each request is judged on its own.
fn arguments(entries: &[Entry], now: Option<Micros>) -> (Vec<u8>, String) {
    packing::arguments(entries.iter().map(|entry| (entry.request, false)), now)
}

fn fill_in(replies: &mut [StoreReply], entries: &[Entry], packed: &[u8]) {
    for (entry, reply) in entries.iter().zip(packing::replies(packed)) {
        replies[entry.place] = reply;
    }
}
