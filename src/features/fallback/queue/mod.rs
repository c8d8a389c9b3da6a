//! Writes that were accepted for later delivery. They are kept on disk under `state_dir`, so memory use does not grow
//! with the backlog.

mod checkpoint;
mod damage;
mod database;
pub mod expedite;
mod frame;
mod hand_over;
mod keys;
pub mod marks;
mod migration;
mod order;
pub mod peers;
mod record;
pub mod relay;
mod room;
mod salvage;
mod tables;

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use anyhow::Result;
use futures_util::future::Either;
use parking_lot::RwLock;
use redb::ReadableTable;
use serde_json::json;
use sha2::{Digest, Sha256};
use siphasher::sip::SipHasher13;
use tokio::sync::Notify;

pub use record::{Destination, QueuedRequest, Receipt, Record, State};

use crate::base::clock;
use crate::base::random;
use crate::config::degradation as config;
use crate::http::routing::Request;
use crate::net::rpc;
use crate::policy::Micros;
use database::Database;
use expedite::Expedited;
use hand_over::QueueCall;
use peers::Peers;
use relay::Shown;
use tables::{COUNTS, DEAD, PAYLOADS, RECORDS, Tables, WAITING};

/// The states of a request that is on the queue.
pub const OPEN: &[State] = &[State::Waiting, State::Sending];

/// What a request's `Location` starts with; the rest is its ticket.
pub const LOCATION: &str = "/.tidegate/queue/";

pub struct Queue {
    /// The prefix of this queue's tickets, which distinguishes them from those of other gateways.
    pub id: String,
    /// Notified when there is something new to deliver.
    pub arrivals: Notify,
    /// Notified when a request has left the queue.
    pub departures: Notify,
    /// Notified while a live write waits for a queued one, so that the queued one is retried without a pause.
    pub urgency: Notify,
    pub expedited: Expedited,
    pub peers: Peers,
    database: Database,
    /// Hides a request's number in its ticket. Otherwise callers could count each other's requests.
    mask: SipHasher13,
    /// What `id` and `mask` are made from.
    pub identity: [u64; 2],
    /// Write-locked while the database is passed to another process.
    switching: RwLock<()>,
    /// The process that has the database now.
    successor: OnceLock<Arc<rpc::Client>>,
}

/// A request that is offered to the queue.
pub struct Offer<'a> {
    pub route: &'a str,
    pub request: &'a Request,
    pub payload: QueuedRequest,
    pub destination: Destination,
    pub arrived: Micros,
}

#[derive(Clone, Copy, Default, serde::Serialize)]
pub struct Depth {
    pub waiting: u64,
    pub dead: u64,
}

impl Queue {
    pub fn exists_in(folder: &Path) -> bool {
        folder.join(database::FILE).exists() || folder.join(keys::FOLDER).exists()
    }

    pub fn open(folder: &Path) -> Result<Arc<Self>> {
        let (database, identity) = Database::open(folder, |tables, disk| {
            // A crash may have come between a delivery and the erasing of its key.
            for done in tables.done.iter()?.rev().take(4096) {
                disk.keys.erase(done?.0.value().1);
            }
            tables.identity()
        })?;
        Ok(Self::new(database, identity))
    }

    /// The queue that another process still has open. It cannot be used until [`Self::take_over`].
    pub fn standby(folder: &Path, identity: [u64; 2]) -> Result<Arc<Self>> {
        Ok(Self::new(Database::released(folder)?, identity))
    }

    fn new(database: Database, identity: [u64; 2]) -> Arc<Self> {
        let [id, mask] = identity;
        let (id, mask) = (format!("{:08x}", id as u32), SipHasher13::new_with_keys(mask, 1));
        let [arrivals, departures, urgency] = [(); 3].map(|()| Notify::new());
        let (expedited, peers, switching, successor) = Default::default();
        Arc::new(Self {
            id,
            arrivals,
            departures,
            urgency,
            expedited,
            peers,
            database,
            mask,
            identity,
            switching,
            successor,
        })
    }

    pub fn folder(&self) -> &Path {
        &self.database.disk.folder
    }

    /// The request's ticket, once it is on disk; `None` if there is no room for it.
    pub async fn accept(&self, offer: Offer<'_>, rules: &config::Queue) -> Option<String> {
        let Offer { route, request, payload, destination, arrived } = offer;
        let (secret, most, payload) = (random::bytes::<16>(), rules.max_requests, payload.encode());
        let record = Record {
            route: route.to_owned(),
            method: request.method.to_string(),
            path: request.target.path().to_owned(),
            accepted: arrived,
            max_age: rules.max_age,
            retried: None,
            state: State::Waiting,
            reason: None,
            result: None,
            proof: proof_of(&secret),
            destination,
            waited: 0,
            is_overtaken: false,
        };
        let number = self.store(record, payload, most).await?;
        self.arrivals.notify_one();
        Some(format!("{}{}{:016x}", self.id, hex::encode(secret), number ^ self.mask.hash(&secret)))
    }

    /// The request's number, once it is on disk; `None` if there is no room for it.
    fn store(&self, mut record: Record, payload: Vec<u8>, most: u64) -> impl Future<Output = Option<u64>> + use<> {
        let _switching = self.switching.read();
        if let Some(successor) = self.successor.get() {
            let stored = successor.call_async(QueueCall::Store { record: Box::new(record), most }.into_frame(payload));
            return Either::Left(async { stored.await? });
        }
        let stored = self.database.change(move |tables, disk| {
            let (waiting, dead) = tables.counts(&record.route)?;
            if waiting + dead >= most || !room::fits_payload(payload.len(), tables, disk) {
                return Ok(None);
            }
            let number = tables.setting("last", 0)? + 1;
            tables.meta.insert("last", number)?;
            let arrived = std::mem::replace(&mut record.accepted, clock::now());
            record.waited = record.accepted.saturating_sub(arrived);
            tables.put_payload(number, &disk.keys.seal(number, payload)?)?;
            tables.put(number, &record, None).map(|()| Some(number))
        });
        Either::Right(async { stored.await? })
    }

    pub fn look_up(&self, ticket: &str) -> Result<Option<Shown>> {
        let call = || QueueCall::LookUp { ticket: ticket.to_owned() };
        let here = || self.look_up_here(ticket).map_err(|why| why.to_string());
        self.here_or_at_successor(call, here).map_err(anyhow::Error::msg)
    }

    fn look_up_here(&self, ticket: &str) -> Result<Option<Shown>> {
        let mut bytes = [0; 24];
        let is_own =
            ticket.strip_prefix(&self.id).is_some_and(|digits| hex::decode_to_slice(digits, &mut bytes).is_ok());
        let Some((secret, masked)) = bytes.split_last_chunk().filter(|_| is_own) else { return Ok(None) };
        let record = self.record(u64::from_be_bytes(*masked) ^ self.mask.hash(secret))?;
        // The record of a lost request has no proof. It reveals only that the request is lost.
        Ok(record.filter(|record| record.proof.is_empty() || record.proof == proof_of(secret)).map(Record::show))
    }

    /// `None` if it is not waiting.
    pub fn waiting_record(&self, route: &str, number: u64) -> Result<Option<Record>> {
        self.database.read(|tables| match tables.open_table(WAITING)?.get((route, number))? {
            Some(_) => tables::listed_record(&tables.open_table(RECORDS)?, number).map(Some),
            None => Ok(None),
        })
    }

    pub fn record(&self, number: u64) -> Result<Option<Record>> {
        self.database.read(|tables| tables::record(&tables.open_table(RECORDS)?, number))
    }

    /// `None` if the request or its key is permanently lost.
    pub fn payload(&self, number: u64) -> Result<Option<QueuedRequest>> {
        let stored = self
            .database
            .read(|tables| Ok(tables.open_table(PAYLOADS)?.get(number)?.map(|bytes| bytes.value().to_vec())))?;
        let sealed = stored.as_deref().and_then(|stored| frame::payload(stored, number));
        match sealed.map(|sealed| self.database.disk.keys.open(number, sealed)).transpose() {
            Err(error)
                if matches!(error.kind(), ErrorKind::InvalidData | ErrorKind::NotFound | ErrorKind::UnexpectedEof) =>
            {
                Ok(None)
            }
            opened => Ok(opened?.and_then(|bytes| QueuedRequest::decode(&bytes))),
        }
    }

    pub fn key_file(&self, number: u64) -> PathBuf {
        self.database.disk.keys.file_of(number)
    }

    /// The route's oldest waiting request for which `is_wanted` returns true.
    pub fn first_waiting(&self, route: &str, is_wanted: impl Fn(u64) -> bool) -> Result<Option<u64>> {
        self.database.read(|tables| {
            let waiting = tables.open_table(WAITING)?;
            let mut numbers =
                waiting.range((route, 0)..=(route, u64::MAX))?.map(|entry| entry.map(|(key, _)| key.value().1));
            Ok(numbers.find(|number| number.as_ref().ok().is_none_or(|number| is_wanted(*number))).transpose()?)
        })
    }

    pub fn depths(&self) -> Result<BTreeMap<String, Depth>> {
        self.database.read(|tables| {
            let depth = |(waiting, dead)| Depth { waiting, dead };
            let counts = tables.open_table(COUNTS)?;
            counts
                .iter()?
                .map(|entry| Ok(entry.map(|(route, counts)| (route.value().to_owned(), depth(counts.value())))?))
                .collect()
        })
    }

    pub fn dead_letters(&self, after: u64, most: usize) -> Result<Vec<(u64, Record)>> {
        self.database.read(|tables| {
            let (dead, records) = (tables.open_table(DEAD)?, tables.open_table(RECORDS)?);
            let with_record = |number| Ok((number, tables::listed_record(&records, number)?));
            dead.range(after.saturating_add(1)..)?.take(most).map(|entry| with_record(entry?.0.value())).collect()
        })
    }

    /// Edits the record if its state is one of `from`, and returns whether it did. `None` if the disk failed.
    pub fn update<F>(&self, number: u64, from: &'static [State], edit: F) -> impl Future<Output = Option<bool>> + use<F>
    where
        F: FnOnce(&mut Record) + Send + 'static,
    {
        self.database.change(move |tables, _| {
            let Some(mut record) = take(tables, number, from)? else { return Ok(false) };
            let before = record.state;
            edit(&mut record);
            tables.put(number, &record, Some(before)).map(|()| true)
        })
    }

    /// Takes a waiting request off the queue. `None` if the disk failed.
    pub async fn settle(
        &self,
        number: u64,
        state: State,
        reason: Option<String>,
        receipt: Option<Receipt>,
    ) -> Option<()> {
        let settling = self.database.change(move |tables, disk| {
            let Some(record) = take(tables, number, OPEN)? else { return Ok(()) };
            if state == State::Delivered {
                tables.overtake_earlier(number, &record.marks())?;
            }
            let result = receipt.map(|receipt| room::fit_result(receipt, tables, disk)).transpose()?;
            let before = record.state;
            tables.put(number, &Record { state, reason, result, ..record }, Some(before))
        });
        settling.await?;
        self.departures.notify_waiters();
        Some(())
    }
}

/// Removes the record if its state is one of `from`, so that the caller can store a changed version.
fn take(tables: &mut Tables, number: u64, from: &[State]) -> Result<Option<Record>> {
    let record = tables::record(&tables.records, number)?.filter(|record| from.contains(&record.state));
    if let Some(record) = &record {
        tables.take_record(number, record)?;
    }
    Ok(record)
}

impl Record {
    fn show(self) -> Shown {
        let state = match self.state {
            State::Waiting | State::Sending => "queued",
            State::Delivered => "delivered",
            State::Dead | State::Dropped => "failed",
        };
        let head =
            json!({"state": state, "accepted": clock::timestamp(self.accepted), "reason": self.reason}).to_string();
        // Inserted as text, so that numbers stay exactly as the upstream wrote them.
        let result = self.result.as_ref().map_or("null", |result| result.get());
        Shown { json: format!("{},\"result\":{result}}}\n", &head[..head.len() - 1]), route: self.route }
    }
}

fn proof_of(secret: &[u8]) -> String {
    hex::encode(&Sha256::digest(secret)[..16])
}

/// The ID of the queue that issued a ticket, or `None` if the text is not a ticket.
pub fn issuer_of(ticket: &str) -> Option<&str> {
    ticket.get(..8).filter(|_| ticket.len() == 56 && ticket.bytes().all(|byte| byte.is_ascii_hexdigit()))
}
