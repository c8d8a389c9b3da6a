//! Consul KV as a store. A batch's counters are read in one transaction, updated here, and written back with
//! check-and-set in another. If another gateway wrote first, the batch starts again.

mod account;
mod agent;
mod shared_clock;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::Value;

pub use agent::Agent;

use super::GATEWAY_ID;
use super::request::{Action, FORMAT, Fingerprint, Group, SharedEntry, SharedMap, StoreReply, StoreRequest};
use super::session::{Failure, ROUND_TRIPS_TO_CONNECT, in_time};
use crate::base::clock;
use crate::policy::limiter::Algorithm;
use crate::policy::{HOUR, MILLISECOND, Micros, SECOND, retry};
use account::Account;
use agent::{KvPair, MAX_OPERATIONS, check_and_set};
use shared_clock::{SharedClock, Stamp};

#[derive(Clone)]
pub struct Session {
    agent: Arc<Agent>,
    clock: Arc<Mutex<SharedClock>>,
    prefix: String,
    timeout: Micros,
    /// False at first and after a failure, when a call may have to connect.
    is_connected: bool,
    next_to_sweep: u8,
}

impl Session {
    pub fn new(agent: Agent, prefix: &str, timeout: Micros) -> Self {
        Self {
            agent: Arc::new(agent),
            clock: Arc::default(),
            prefix: format!("{prefix}/{FORMAT}/"),
            timeout,
            is_connected: false,
            next_to_sweep: fastrand::u8(..),
        }
    }

    /// The fingerprint comes first, so that a sixteenth of all keys can be listed by a prefix.
    fn key(&self, fingerprint: Fingerprint, kind: &str, name: &str) -> String {
        let mut key = self.prefix.clone();
        fingerprint.write_hex(&mut key);
        key.extend(["/", kind, ":", name]);
        key
    }

    pub async fn decide(&mut self, mut groups: &[Group], now: Option<Micros>) -> Result<Vec<StoreReply>, Failure> {
        let mut replies = Vec::new();
        while !groups.is_empty() {
            let (keys, count) = self.keys_of_one_transaction(groups);
            let decide = |entries: &[KvPair], time| decide(&groups[..count], &keys, entries, now, time);
            replies.extend(self.update(&keys.values().collect::<Vec<_>>(), decide).await?);
            groups = &groups[count..];
        }
        Ok(replies)
    }

    /// The keys of as many of `groups` as fit in one transaction, and how many that is.
    fn keys_of_one_transaction(&self, groups: &[Group]) -> (HashMap<Fingerprint, String>, usize) {
        // A full sliding window takes 30 kB, and a transaction may hold 512 kB.
        let weight = |request: &StoreRequest| if request.rule.algorithm == Algorithm::SlidingWindow { 4 } else { 1 };
        let (mut keys, mut total) = (HashMap::new(), 0);
        for (count, group) in groups.iter().enumerate() {
            let new: Vec<&StoreRequest> = group.iter().filter(|request| !keys.contains_key(&request.counter)).collect();
            total += new.iter().copied().map(weight).sum::<usize>();
            if total > MAX_OPERATIONS && count > 0 {
                return (keys, count);
            }
            keys.extend(
                new.iter().map(|request| (request.counter, self.key(request.counter, "limit", &request.limit))),
            );
        }
        (keys, groups.len())
    }

    pub async fn shared_map(&mut self, name: &str, entries: &[SharedEntry<'_>]) -> Result<SharedMap, Failure> {
        let folder = self.key(Fingerprint::of(&[name.as_bytes()]), "board", name) + "/";
        let mut map = SharedMap::new();
        for entries in entries.chunks(MAX_OPERATIONS).chain(entries.is_empty().then_some(entries)) {
            map = self.update(&[&folder], |pairs, time| merge_entries(&folder, entries, pairs, time)).await?;
        }
        Ok(map)
    }

    pub async fn write_table(&mut self, name: &str, rows: &[(String, Vec<u8>)]) -> Result<(), Failure> {
        let folder = self.table_folder(name);
        for rows in rows.chunks(MAX_OPERATIONS) {
            self.write(
                &rows.iter().map(|(row, value)| agent::set(&format!("{folder}{row}"), value)).collect::<Vec<_>>(),
            )
            .await?;
        }
        Ok(())
    }

    pub async fn read_table(&mut self, name: &str) -> Result<SharedMap, Failure> {
        let pairs = self.agent.read([&*self.table_folder(name)].into_iter()).await?;
        Ok(pairs.iter().map(|pair| (pair.key.clone(), pair.value())).collect())
    }

    pub async fn delete_tables(&mut self, names: &[String]) -> Result<(), Failure> {
        for names in names.chunks(MAX_OPERATIONS) {
            self.write(&names.iter().map(|name| agent::delete_tree(&self.table_folder(name))).collect::<Vec<_>>())
                .await?;
        }
        Ok(())
    }

    /// It starts with no hex digit, so the sweeps do not read it.
    fn table_folder(&self, name: &str) -> String {
        format!("{}table/{name}/", self.prefix)
    }

    /// `work` is given what is stored and the shared time.
    async fn update<T>(
        &mut self,
        prefixes: &[&String],
        work: impl Fn(&[KvPair], Micros) -> (T, Vec<Value>),
    ) -> Result<T, Failure> {
        self.await_clock().await?;
        let mut first_lost_at = None;
        for lost in 0.. {
            let (result, writes) = work(&self.read(prefixes).await?, self.now());
            if self.write(&writes).await? {
                return Ok(result);
            }
            if clock::now() > *first_lost_at.get_or_insert_with(clock::now) + self.timeout {
                break;
            }
            // The backoff stays short, so that a gateway that keeps losing the race is not starved.
            clock::sleep(retry::backoff(MILLISECOND, lost % 3, fastrand::f64())).await;
        }
        Err("every check-and-set was lost".to_owned())
    }

    async fn read(&mut self, prefixes: &[&String]) -> Result<Vec<KvPair>, Failure> {
        let round_trips = if std::mem::take(&mut self.is_connected) { 1 } else { ROUND_TRIPS_TO_CONNECT / 2 };
        let reading = self.agent.read(prefixes.iter().map(|prefix| prefix.as_str()));
        let entries = in_time(round_trips * self.timeout, reading).await??;
        self.is_connected = true;
        Ok(entries)
    }

    async fn write(&mut self, writes: &[Value]) -> Result<bool, Failure> {
        let result = in_time(self.timeout, self.agent.write(writes)).await.flatten();
        self.is_connected = result.is_ok();
        result
    }

    fn now(&self) -> Micros {
        self.clock.lock().time_at(clock::now())
    }

    async fn await_clock(&mut self) -> Result<(), Failure> {
        for round in 0.. {
            if self.clock.lock().is_set() {
                break;
            }
            clock::sleep(round.min(1) * 100 * MILLISECOND).await;
            self.keep_time().await?;
        }
        Ok(())
    }

    /// Follows the shared clock, or writes it if this gateway is its keeper.
    pub async fn keep_time(&mut self) -> Result<(), Failure> {
        let (key, asked) = (self.key(Fingerprint::of(&[b"clock"]), "clock", "shared"), clock::now());
        let entry = self.read(&[&key]).await?.into_iter().find(|entry| entry.key == key);
        let stamp = entry.as_ref().and_then(|entry| serde_json::from_slice::<Stamp>(&entry.value()).ok());
        if let Some(stamp) = stamp.filter(|stamp| stamp.keeper != *GATEWAY_ID)
            && self.clock.lock().follow(stamp, asked, clock::now())
        {
            return Ok(());
        }
        let now = clock::now();
        let stamp = Stamp { keeper: GATEWAY_ID.clone(), time: clock::wall_time(now) };
        let value = serde_json::to_vec(&stamp).unwrap_or_default();
        if self.write(&[check_and_set(&key, entry.as_ref(), &value, stamp.time + HOUR)]).await? {
            self.clock.lock().become_keeper(&stamp, now);
        }
        Ok(())
    }

    /// Deletes the expired keys in one sixteenth of the key space.
    pub async fn sweep(&mut self) -> Result<(), Failure> {
        self.await_clock().await?;
        self.next_to_sweep = self.next_to_sweep.wrapping_add(1);
        let entries = self.agent.read([&*format!("{}{:x}", self.prefix, self.next_to_sweep % 16)].into_iter()).await?;
        let now = self.now();
        let deletions: Vec<Value> =
            entries.iter().filter(|entry| entry.has_expired(now)).map(KvPair::deletion).collect();
        for deletions in deletions.chunks(MAX_OPERATIONS) {
            self.agent.write(deletions).await?;
        }
        Ok(())
    }
}

fn decide(
    groups: &[Group],
    keys: &HashMap<Fingerprint, String>,
    entries: &[KvPair],
    given_time: Option<Micros>,
    real_time: Micros,
) -> (Vec<StoreReply>, Vec<Value>) {
    let (now, grace) = given_time.map_or((real_time, SECOND), |time| (time, HOUR));
    let entry_of = |counter: &Fingerprint| entries.iter().find(|entry| entry.key == keys[counter]);
    let (mut accounts, mut replies) = (HashMap::<Fingerprint, Account>::new(), Vec::<StoreReply>::new());
    for group in groups {
        let (first, mut is_admitted) = (replies.len(), true);
        for request in group {
            let account = accounts.entry(request.counter).or_insert_with(|| {
                let stored = entry_of(&request.counter).and_then(|entry| Account::decode(&entry.value(), now));
                stored.unwrap_or_else(|| Account::new(request.rule, request.used_if_lost, now))
            });
            account.put_under(request.rule);
            match request.action {
                Action::Refund { turn } => {
                    account.tally.refund(account.now, turn, request.cost);
                    account.is_changed = true;
                }
                Action::RefundLatest => {
                    account.tally.refund_latest(account.now, request.cost);
                    account.is_changed = true;
                }
                Action::Overdraw => {
                    account.tally.overdraw(account.now, request.cost);
                    account.is_changed = true;
                }
                Action::Reset => account.reset(),
                _ => {}
            }
            let verdict = match request.action {
                Action::TakeOnCredit => account.tally.judge(account.now, 1).after_estimate(request.cost),
                Action::Overdraw => account.tally.judge(account.now, 1),
                _ => account.tally.judge(account.now, request.cost),
            };
            is_admitted &= verdict.admitted || !matches!(request.action, Action::Take { .. } | Action::TakeOnCredit);
            replies.push(StoreReply { verdict, taken: 0, at: account.now, was_restored: account.was_restored });
        }
        for (request, reply) in group.iter().zip(&mut replies[first..]).filter(|(_, reply)| reply.verdict.admitted) {
            let Some(account) = accounts.get_mut(&request.counter).filter(|_| is_admitted) else { continue };
            match request.action {
                Action::Take { most } | Action::TakeIfFree { most } => {
                    reply.taken = most.min(request.cost + reply.verdict.remaining);
                    account.tally.charge(account.now, reply.verdict.wait, reply.taken);
                }
                Action::TakeOnCredit => {
                    reply.taken = request.cost;
                    account.tally.charge_on_credit(account.now, reply.verdict.wait, reply.taken);
                }
                _ => continue,
            }
            account.is_changed = true;
        }
    }
    let write = |(counter, account): (Fingerprint, Account)| {
        let expires = real_time + account.life() + grace;
        check_and_set(&keys[&counter], entry_of(&counter), &account.encode(), expires)
    };
    (replies, accounts.into_iter().filter(|(_, account)| account.is_changed).map(write).collect())
}

fn merge_entries(folder: &str, entries: &[SharedEntry], pairs: &[KvPair], now: Micros) -> (SharedMap, Vec<Value>) {
    let stored: BTreeMap<&str, &KvPair> =
        pairs.iter().filter_map(|pair| Some((pair.key.strip_prefix(folder)?, pair))).collect();
    let live = stored.iter().filter(|(_, entry)| !entry.has_expired(now));
    let mut map: SharedMap = live.map(|(name, entry)| ((*name).to_owned(), entry.value())).collect();
    let mut writes = Vec::new();
    for SharedEntry { name, value, ttl, is_claim } in entries {
        if !is_claim || map.get(*name).is_none_or(|holder| holder == value) {
            writes.push(check_and_set(&format!("{folder}{name}"), stored.get(name).copied(), value, now + ttl));
            map.insert((*name).to_owned(), value.to_vec());
        }
    }
    (map, writes)
}
