//! Finds the Redis server that holds the data, and connects to it.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use parking_lot::Mutex;
use redis::aio::MultiplexedConnection;
use redis::cluster::ClusterClientBuilder;
use redis::cluster_async::ClusterConnection;
use redis::cluster_routing::{RoutingInfo, SingleNodeRoutingInfo};
use redis::io::tcp::TcpSettings;
use redis::{
    AsyncConnectionConfig, Client, ClientTlsConfig, ConnectionAddr, ConnectionInfo, ErrorKind, FromRedisValue,
    IntoConnectionInfo, RedisError, RedisResult, TlsCertificates, Value,
};

use super::script::{self, Call};
use super::sentinels::{self, Address, MasterReport};
use crate::config::stores::{self as config, Layout};
use crate::features::store::session::ROUND_TRIPS_TO_CONNECT;
use crate::policy::{MILLISECOND, Micros, SECOND};

const CONNECT_TIMEOUT: Micros = 2 * SECOND;
/// A sentinel gets at least this long for each step, before the others decide without it.
const SENTINEL_TIMEOUT: Micros = 300 * MILLISECOND;

pub struct Target {
    config: config::Redis,
    pub timeout: Micros,
    /// What the sentinels last said.
    master: Mutex<Option<MasterReport>>,
}

pub enum Connection {
    /// With the address that the sentinels gave, if they did.
    Server(MultiplexedConnection, Option<Address>),
    Cluster(ClusterConnection),
}

impl Connection {
    pub async fn run<T: FromRedisValue>(&self, Call { command, attempted_on, .. }: &Call) -> RedisResult<T> {
        match (self, attempted_on) {
            (Self::Server(connection, _), _) => command.query_async(&mut connection.clone()).await,
            (Self::Cluster(connection), None) => command.query_async(&mut connection.clone()).await,
            (Self::Cluster(connection), Some(node)) => {
                let routing = RoutingInfo::SingleNode(SingleNodeRoutingInfo::SpecificNode(*node));
                let reply = connection.clone().route_command(command.clone(), routing).await;
                let reply = match reply.and_then(Value::extract_error) {
                    // Only an error that the server sent has a code.
                    Err(error) if error.code().is_some() && !script::is_missing(&error) => Value::Nil,
                    reply => reply?,
                };
                Ok(T::from_redis_value(reply)?)
            }
        }
    }
}

impl Target {
    pub fn new(config: &config::Redis, timeout: Micros) -> Self {
        // The redis crate builds its TLS settings from the process's default provider.
        _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
        Self { config: config.clone(), timeout, master: Mutex::default() }
    }

    pub fn is_cluster(&self) -> bool {
        self.config.layout == Layout::Cluster
    }

    /// False once the sentinels name another master: the old one goes on taking writes for a while.
    pub fn is_current(&self, connection: &Connection) -> bool {
        !matches!(connection, Connection::Server(_, Some(address)) if !self.is_master(address))
    }

    pub async fn connect(self: Arc<Self>) -> RedisResult<Connection> {
        let servers = self.servers()?.into_iter().map(|server| self.with_credentials(server));
        let (mut servers, patience): (Vec<ConnectionInfo>, _) = (servers.collect(), self.patience());
        match &self.config.layout {
            Layout::Single => Ok(Connection::Server(self.open(servers.swap_remove(0), patience).await?, None)),
            Layout::Sentinel { master: name } => self.connect_to_master(name).await,
            Layout::Cluster => {
                let mut cluster = ClusterClientBuilder::new(servers).tcp_settings(tcp_settings());
                cluster = cluster.connection_timeout(patience).response_timeout(patience);
                cluster = cluster.min_retry_wait(2).max_retry_wait(20);
                cluster = self.certificates().into_iter().fold(cluster, ClusterClientBuilder::certs);
                Ok(Connection::Cluster(cluster.build()?.get_async_connection().await?))
            }
        }
    }

    /// Switches to a new master if the sentinels name one. While no sentinel answers, the last master stays in use.
    pub async fn follow_master(&self) {
        let Layout::Sentinel { master: name } = &self.config.layout else { return };
        for candidate in self.ask_sentinels(name).await.unwrap_or_default() {
            if self.is_master(&candidate.address) {
                *self.master.lock() = Some(candidate);
                return;
            }
            if !matches!(self.adopt(candidate).await, Ok(None)) {
                return;
            }
        }
    }

    fn is_master(&self, address: &Address) -> bool {
        self.master.lock().as_ref().is_some_and(|master| master.address == *address)
    }

    async fn connect_to_master(&self, name: &str) -> RedisResult<Connection> {
        let last = self.master.lock().clone();
        if let Some(last) = last {
            if let Ok(Some(connection)) = self.open_master(&last.address).await {
                return Ok(connection);
            }
            // The server is gone or demoted, so any sentinel's answer may replace it.
            if let Some(master) = self.master.lock().as_mut().filter(|master| **master == last) {
                master.epoch = 0;
            }
        }
        for candidate in self.ask_sentinels(name).await? {
            if let Some(connection) = self.adopt(candidate).await? {
                return Ok(connection);
            }
        }
        Err((ErrorKind::Client, "the sentinels name no server that is a master", name.to_owned()).into())
    }

    /// Makes `candidate` the master, unless that server says that it is not one.
    async fn adopt(&self, candidate: MasterReport) -> RedisResult<Option<Connection>> {
        let connection = self.open_master(&candidate.address).await?;
        if connection.is_some() {
            *self.master.lock() = Some(candidate);
        }
        Ok(connection)
    }

    async fn open_master(&self, address: &Address) -> RedisResult<Option<Connection>> {
        let (server, (host, port)) = (self.with_credentials(self.servers()?.swap_remove(0)), address.clone());
        let place = match server.addr() {
            ConnectionAddr::TcpTls { .. } => ConnectionAddr::TcpTls { host, port, insecure: false, tls_params: None },
            _ => ConnectionAddr::Tcp(host, port),
        };
        let mut connection = self.open(server.set_addr(place), self.patience()).await?;
        let may_be_master = sentinels::may_be_master(&mut connection).await?;
        Ok(may_be_master.then(|| Connection::Server(connection, Some(address.clone()))))
    }

    /// The masters that the sentinels name, the most likely first.
    async fn ask_sentinels(&self, name: &str) -> RedisResult<Vec<MasterReport>> {
        let patience = Duration::from_micros((4 * self.timeout).clamp(SENTINEL_TIMEOUT, self.timeout.max(SECOND)));
        let ask = |sentinel: ConnectionInfo| async move {
            let settings = sentinel.redis_settings().clone().set_db(0);
            sentinels::ask(&mut self.open(sentinel.set_redis_settings(settings), patience).await?, name).await
        };
        let mut failure = RedisError::from((ErrorKind::Client, "no sentinel knows the master", name.to_owned()));
        let mut reports = Vec::new();
        for answer in join_all(self.servers()?.into_iter().map(ask)).await {
            match answer {
                Ok(report) => reports.extend(report),
                Err(error) => failure = error,
            }
        }
        if reports.is_empty() {
            return Err(failure);
        }
        Ok(sentinels::ranked(&reports, self.config.urls.len(), self.master.lock().as_ref()))
    }

    fn patience(&self) -> Duration {
        Duration::from_micros((ROUND_TRIPS_TO_CONNECT * self.timeout).max(CONNECT_TIMEOUT))
    }

    fn servers(&self) -> RedisResult<Vec<ConnectionInfo>> {
        self.config.urls.iter().map(|url| url.0.as_str().into_connection_info()).collect()
    }

    fn with_credentials(&self, server: ConnectionInfo) -> ConnectionInfo {
        let mut settings = server.redis_settings().clone();
        if matches!(self.config.layout, Layout::Sentinel { .. }) {
            settings = redis::RedisConnectionInfo::default().set_db(settings.db());
        }
        settings = self.config.username.iter().fold(settings, |settings, name| settings.set_username(name));
        settings = self.config.password.iter().fold(settings, |settings, password| settings.set_password(&password.0));
        server.set_redis_settings(settings)
    }

    fn certificates(&self) -> Option<TlsCertificates> {
        let pems = self.config.tls.clone()?;
        let client_tls = pems.identity.map(|(client_cert, client_key)| ClientTlsConfig { client_cert, client_key });
        Some(TlsCertificates { client_tls, root_cert: pems.ca })
    }

    async fn open(&self, server: ConnectionInfo, patience: Duration) -> RedisResult<MultiplexedConnection> {
        let server = server.set_tcp_settings(tcp_settings());
        let client = match self.certificates() {
            Some(certificates) => Client::build_with_tls(server, certificates)?,
            None => Client::open(server)?,
        };
        let timeouts =
            AsyncConnectionConfig::new().set_connection_timeout(Some(patience)).set_response_timeout(Some(patience));
        client.get_multiplexed_async_connection_with_config(&timeouts).await
    }
}

fn tcp_settings() -> TcpSettings {
    TcpSettings::default().set_nodelay(true)
}
