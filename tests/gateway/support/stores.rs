use std::net::{SocketAddr, TcpStream};

use serde_json::Value;

use super::{Folder, Message, Process, Wire, eventually, free_port, output_of, program};

pub struct Redis {
    pub port: u16,
    pub process: Process,
    arguments: Vec<String>,
    folder: Folder,
}

fn await_port(port: u16) {
    eventually("the server listens", || TcpStream::connect(("127.0.0.1", port)).is_ok());
}

impl Redis {
    pub fn start() -> Self {
        Self::with("")
    }

    pub fn with(arguments: &str) -> Self {
        Self::launch(Folder::new(), free_port(), &format!("--port PORT {arguments}"))
    }

    /// `PORT` in `arguments` stands for `port`.
    pub fn launch(folder: Folder, port: u16, arguments: &str) -> Self {
        let arguments = arguments.replace("PORT", &port.to_string()) + " --bind 127.0.0.1";
        let arguments: Vec<String> = arguments.split_whitespace().map(str::to_owned).collect();
        let process = Process::quiet(folder.command(program("redis-server"), &[]).args(&arguments));
        await_port(port);
        Self { port, process, arguments, folder }
    }

    pub fn restart(&mut self) {
        self.process.kill();
        self.process = Process::quiet(self.folder.command(program("redis-server"), &[]).args(&self.arguments));
        await_port(self.port);
    }

    pub fn cli(&self, command: &str) -> String {
        let mut cli = self.folder.command(program("redis-cli"), &["-p", &self.port.to_string()]);
        output_of(cli.args(command.split_whitespace())).trim().to_owned()
    }

    pub fn script_calls(&self) -> u64 {
        let statistics = self.cli("info commandstats");
        statistics.split("cmdstat_evalsha:calls=").nth(1).unwrap().split(',').next().unwrap().parse().unwrap()
    }

    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port)
    }

    pub fn store(&self) -> String {
        format!("redis: '{}'", self.url())
    }
}

pub struct Cluster(pub [Redis; 3]);

impl Cluster {
    pub fn start() -> Self {
        let node = || Redis::with(&format!("--cluster-enabled yes --cluster-port {}", free_port()));
        let nodes = [node(), node(), node()];
        let addresses = nodes.each_ref().map(|node| format!("127.0.0.1:{}", node.port));
        nodes[0].cli(&format!("--cluster create {} --cluster-yes", addresses.join(" ")));
        eventually("the cluster forms", || nodes.iter().all(|node| node.cli("cluster info").contains("state:ok")));
        Self(nodes)
    }

    pub fn store(&self) -> String {
        format!("redis_cluster: ['{}', '{}']", self.0[0].url(), self.0[1].url())
    }
}

pub struct Sentinel {
    pub sentinel: Redis,
    pub master: Redis,
    pub replica: Redis,
}

impl Sentinel {
    pub fn start() -> Self {
        let master = Redis::with("--repl-diskless-sync-delay 0");
        let replica = Redis::with(&format!("--replicaof 127.0.0.1 {}", master.port));
        eventually("the replica follows", || replica.cli("info replication").contains("master_link_status:up"));
        let (folder, watch) = (Folder::new(), format!("sentinel monitor shop 127.0.0.1 {} 1\n", master.port));
        folder.write("sentinel.conf", watch + "sentinel down-after-milliseconds shop 2000\n");
        let sentinel = Redis::launch(folder, free_port(), "sentinel.conf --sentinel --port PORT");
        Self { sentinel, master, replica }
    }

    /// The first sentinel is one that is down.
    pub fn store(&self) -> String {
        format!(
            "redis_sentinel: {{master: shop, sentinels: ['redis://127.0.0.1:{}', '{}']}}",
            free_port(),
            self.sentinel.url()
        )
    }
}

pub struct Consul {
    pub address: SocketAddr,
    pub dns: SocketAddr,
    pub process: Process,
    _folder: Folder,
}

impl Consul {
    pub const ROOT_TOKEN: &str = "root-token";

    pub fn start() -> Self {
        Self::with("")
    }

    /// `settings` is in HCL.
    pub fn with(settings: &str) -> Self {
        let (folder, port, dns_port) = (Folder::new(), free_port(), free_port());
        let ports = format!(
            "ports {{ http = {port}, server = {}, serf_lan = {}, serf_wan = -1, dns = {dns_port}, grpc = -1 }}",
            free_port(),
            free_port()
        );
        folder.write("consul.hcl", format!("{ports}\ndisable_update_check = true\nlog_level = \"err\"\n{settings}"));
        let arguments = ["agent", "-dev", "-bind", "127.0.0.1", "-config-file", "consul.hcl"];
        let process = Process::quiet(&mut folder.command(program("consul"), &arguments));
        await_port(port);
        let [address, dns] = [port, dns_port].map(|port| ([127, 0, 0, 1], port).into());
        let consul = Self { address, dns, process, _folder: folder };
        eventually("Consul has a leader", || consul.call("PUT /v1/kv/ready", "yes").status == 200);
        consul
    }

    pub fn call(&self, line: &str, body: &str) -> Message {
        Wire::to(self.address).send(line, &[&format!("X-Consul-Token: {}", Self::ROOT_TOKEN)], body.as_bytes())
    }

    pub fn keys(&self) -> Vec<String> {
        let keys: Value = self.call("GET /v1/kv/?keys", "").json();
        keys.as_array().unwrap().iter().map(|key| key.as_str().unwrap().to_owned()).collect()
    }

    pub fn store(&self) -> String {
        format!("consul: 'http://{}'", self.address)
    }
}
