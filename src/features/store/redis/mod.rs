//! Redis as a store: one server, a cluster, or a master that sentinels name. All the work is done by scripts.

mod cluster;
mod packing;
mod script;
mod sentinels;
mod target;

use std::sync::{Arc, LazyLock};

use futures_util::future::{join_all, try_join_all};
use redis::{ErrorKind, FromRedisValue, RedisError, RedisResult, ServerErrorKind};
use tokio_util::task::AbortOnDropHandle;

use super::request::{FORMAT, Group, SharedEntry, SharedMap, StoreReply, StoreRequest};
use super::session::{Failure, ROUND_TRIPS_TO_CONNECT, in_time};
use crate::config::stores as config;
use crate::policy::{MILLISECOND, Micros};
use cluster::SlotMap;
use script::{Call, Script};
use target::{Connection, Target};

static DECIDE: LazyLock<Script> = LazyLock::new(|| {
    Script::new(concat!(
        include_str!("bucket.lua"),
        include_str!("fixed_window.lua"),
        include_str!("sliding_window.lua"),
        include_str!("decide.lua"),
    ))
});
static BOARD: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("board.lua")));
static WRITE_TABLE: LazyLock<Script> = LazyLock::new(|| {
    Script::new("redis.call('HSET', KEYS[1], unpack(ARGV, 2)) return redis.call('PEXPIRE', KEYS[1], ARGV[1])")
});
static SCAN_TABLE: LazyLock<Script> =
    LazyLock::new(|| Script::new("return redis.call('HSCAN', KEYS[1], ARGV[1], 'COUNT', ARGV[2])"));
/// Few enough that Redis is not blocked for long.
const TABLE_ROWS_AT_ONCE: usize = 500;
/// This is a script so that it goes to only one node of a cluster. It returns nothing if `INFO` is not allowed.
static MEMORY_INFO: LazyLock<Script> =
    LazyLock::new(|| Script::new("local info = redis.pcall('INFO', 'memory') return info.err and '' or info"));

pub struct Session {
    target: Arc<Target>,
    prefix: String,
    slots: SlotMap,
    /// Each call takes the connection out, so that a cancelled call closes it.
    connection: Option<Connection>,
    /// Connecting continues after the call that started it is cancelled, because it may take longer than a call's
    /// timeout.
    connecting: Option<AbortOnDropHandle<RedisResult<Connection>>>,
}

impl Clone for Session {
    fn clone(&self) -> Self {
        Self::unconnected(self.target.clone(), self.prefix.clone())
    }
}

impl Session {
    pub fn new(config: &config::Redis, prefix: &str, timeout: Micros) -> Self {
        Self::unconnected(Arc::new(Target::new(config, timeout)), format!("{prefix}:{FORMAT}"))
    }

    fn unconnected(target: Arc<Target>, prefix: String) -> Self {
        Self { target, prefix, slots: SlotMap::default(), connection: None, connecting: None }
    }

    pub async fn decide(&mut self, groups: &[Group], now: Option<Micros>) -> Result<Vec<StoreReply>, Failure> {
        if self.target.is_cluster() {
            return self.decide_on_cluster(groups.iter().flatten(), now).await;
        }
        let keys: Vec<_> = groups.iter().flatten().map(|request| self.key_of(request)).collect();
        let requests = groups.iter().flat_map(|group| (0..).zip(group).map(|(index, request)| (request, index > 0)));
        let packed = self.run::<Vec<u8>>(&[DECIDE.call(&keys, packing::arguments(requests, now))]).await?;
        Ok(packed.iter().flat_map(|packed| packing::replies(packed)).collect())
    }

    fn key_of(&self, request: &StoreRequest) -> String {
        let mut key = String::with_capacity(self.prefix.len() + request.limit.len() + 40);
        key.extend([&self.prefix, ":limit:", &request.limit, ":"]);
        request.counter.write_hex(&mut key);
        key
    }

    pub async fn shared_map(&mut self, name: &str, entries: &[SharedEntry<'_>]) -> Result<SharedMap, Failure> {
        let entries: Vec<_> = entries
            .iter()
            .map(|entry| (entry.name, entry.value, entry.ttl.div_ceil(MILLISECOND), entry.is_claim))
            .collect();
        let call = BOARD.call(&[format!("{}:board:{name}", self.prefix)], entries);
        Ok(self.run::<SharedMap>(&[call]).await?.pop().unwrap_or_default())
    }

    pub async fn write_table(&mut self, name: &str, rows: &[(String, Vec<u8>)], ttl: Micros) -> Result<(), Failure> {
        for rows in rows.chunks(TABLE_ROWS_AT_ONCE) {
            self.run::<u8>(&[WRITE_TABLE.call(&self.table_key(name), (ttl / MILLISECOND, rows))]).await?;
        }
        Ok(())
    }

    pub async fn read_table(&mut self, name: &str) -> Result<SharedMap, Failure> {
        let (mut table, mut cursor) = (SharedMap::new(), "0".to_owned());
        loop {
            let call = SCAN_TABLE.call(&self.table_key(name), (cursor, TABLE_ROWS_AT_ONCE));
            let (next, rows) = self.run::<(String, SharedMap)>(&[call]).await?.pop().ok_or("no reply")?;
            table.extend(rows);
            if next == "0" {
                return Ok(table);
            }
            cursor = next;
        }
    }

    fn table_key(&self, name: &str) -> [String; 1] {
        [format!("{}:table:{name}", self.prefix)]
    }

    pub async fn eviction_policy(&mut self) -> Result<Option<String>, Failure> {
        let call = MEMORY_INFO.call(&[format!("{}:info", self.prefix)], None::<u8>);
        let info = self.run::<String>(&[call]).await?.pop().unwrap_or_default();
        let field = |name: &str| info.lines().find_map(|line| line.strip_prefix(name));
        let evicts = |policy: &&str| *policy != "noeviction" && field("maxmemory:") != Some("0");
        Ok(field("maxmemory_policy:").filter(evicts).map(str::to_owned))
    }

    pub async fn follow_master(&self) {
        self.target.follow_master().await;
    }

    async fn run<T: FromRedisValue>(&mut self, calls: &[Call]) -> Result<Vec<T>, Failure> {
        let was_connected = self.connection.is_some() || self.connecting.is_some();
        let mut result = self.try_to_run(calls).await?;
        // Try again if the server restarted, closed an idle connection or became a replica. That may charge twice,
        // which never lets too much through.
        let is_outdated =
            |error: &RedisError| error.is_io_error() || error.kind() == ErrorKind::Server(ServerErrorKind::ReadOnly);
        if was_connected && result.as_ref().is_err_and(is_outdated) {
            result = self.try_to_run(calls).await?;
        }
        result.map_err(|error| match error.code() {
            Some("MOVED" | "ASK" | "CROSSSLOT" | "CLUSTERDOWN") if !self.target.is_cluster() => {
                format!("this server is a node of a cluster, so list it under `redis_cluster` ({error})")
            }
            _ => error.to_string(),
        })
    }

    /// The outer error is a timeout, after which nothing is tried again.
    async fn try_to_run<T: FromRedisValue>(&mut self, calls: &[Call]) -> Result<RedisResult<Vec<T>>, Failure> {
        let timeout = self.target.timeout;
        let connection = match in_time(ROUND_TRIPS_TO_CONNECT * timeout, self.take_connection()).await? {
            Ok(connection) => connection,
            Err(error) => return Ok(Err(error)),
        };
        let answers = in_time(timeout, join_all(calls.iter().map(|call| connection.run(call)))).await?;
        let complete = async |(call, answer): (&Call, RedisResult<T>)| match answer {
            Err(error) if script::is_missing(&error) => connection.run(&call.with_code()).await,
            answer => answer,
        };
        let results = in_time(timeout, try_join_all(calls.iter().zip(answers).map(&complete))).await?;
        self.connection = results.is_ok().then_some(connection);
        Ok(results)
    }

    async fn take_connection(&mut self) -> RedisResult<Connection> {
        if let Some(connection) = self.connection.take().filter(|connection| self.target.is_current(connection)) {
            return Ok(connection);
        }
        let connect = || AbortOnDropHandle::new(tokio::spawn(self.target.clone().connect()));
        let connected = self.connecting.get_or_insert_with(connect).await;
        self.connecting = None;
        connected.map_err(std::io::Error::other)?
    }
}
