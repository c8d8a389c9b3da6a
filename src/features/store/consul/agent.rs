//! Consul's key-value API.

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use http::{Method, Response, StatusCode};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::features::store::session::Failure;
use crate::policy::{MILLISECOND, Micros, SECOND};
use crate::upstream::consul::{Client, describe};

/// Consul's limit for one transaction.
pub(super) const MAX_OPERATIONS: usize = 64;
const TIMEOUT: Micros = 30 * SECOND;

pub struct Agent(pub Client);

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(super) struct KvPair {
    pub key: String,
    value: Option<String>,
    /// Consul's keys do not expire, so this holds the time in milliseconds after which the key may be deleted.
    flags: u64,
    pub modify_index: u64,
}

impl KvPair {
    pub fn value(&self) -> Vec<u8> {
        self.value.as_ref().and_then(|value| BASE64_STANDARD.decode(value).ok()).unwrap_or_default()
    }

    pub fn has_expired(&self, now: Micros) -> bool {
        self.flags <= now / MILLISECOND
    }

    pub fn deletion(&self) -> Value {
        json!({"KV": {"Verb": "delete-cas", "Key": self.key, "Index": self.modify_index}})
    }
}

/// A write that succeeds only if the key has not changed since `read`. `None` means that the key did not exist.
pub(super) fn check_and_set(key: &str, read: Option<&KvPair>, value: &[u8], expires: Micros) -> Value {
    let (index, flags) = (read.map_or(0, |entry| entry.modify_index), expires.div_ceil(MILLISECOND));
    json!({"KV": {"Verb": "cas", "Key": key, "Index": index, "Value": BASE64_STANDARD.encode(value), "Flags": flags}})
}

pub(super) fn set(key: &str, value: &[u8]) -> Value {
    json!({"KV": {"Verb": "set", "Key": key, "Value": BASE64_STANDARD.encode(value)}})
}

pub(super) fn delete_tree(prefix: &str) -> Value {
    json!({"KV": {"Verb": "delete-tree", "Key": prefix}})
}

impl Agent {
    /// A consistent read of every key that starts with one of `prefixes`.
    pub(super) async fn read(&self, prefixes: impl Iterator<Item = &str>) -> Result<Vec<KvPair>, Failure> {
        #[derive(Deserialize)]
        struct TransactionResult {
            #[serde(rename = "Results")]
            results: Option<Vec<Found>>,
        }
        #[derive(Deserialize)]
        struct Found {
            #[serde(rename = "KV")]
            entry: KvPair,
        }
        // Unlike `get`, this does not fail the transaction when a key is missing.
        let reads: Vec<Value> = prefixes.map(|prefix| json!({"KV": {"Verb": "get-tree", "Key": prefix}})).collect();
        let response = self.transact(&reads).await?;
        let outcome =
            serde_json::from_slice::<TransactionResult>(response.body()).ok().filter(|_| response.status() == 200);
        let found = outcome.ok_or_else(|| describe(&response))?.results.unwrap_or_default();
        Ok(found.into_iter().map(|found| found.entry).collect())
    }

    /// Makes all of `writes` or none. Returns false if a key has changed since it was read.
    pub(super) async fn write(&self, writes: &[Value]) -> Result<bool, Failure> {
        if writes.is_empty() {
            return Ok(true);
        }
        let response = self.transact(writes).await?;
        // A lost check-and-set and a missing permission have the same status.
        let is_stale = String::from_utf8_lossy(response.body()).contains("index is stale");
        match response.status() {
            StatusCode::OK => Ok(true),
            StatusCode::CONFLICT if is_stale => Ok(false),
            _ => Err(describe(&response)),
        }
    }

    async fn transact(&self, operations: &[Value]) -> Result<Response<Bytes>, Failure> {
        self.0.call(Method::PUT, "/v1/txn", serde_json::to_vec(operations).unwrap_or_default(), TIMEOUT).await
    }
}
