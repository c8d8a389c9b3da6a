//! Calls a Lua script. If a server does not have the script, its source is sent to that server alone. `SCRIPT LOAD` is
//! avoided because it goes to every node of a cluster, and waits for those that are stuck.

use redis::cluster_routing::Route;
use redis::{Cmd, ErrorKind, RedisError, ServerErrorKind, ToRedisArgs};

pub struct Script {
    code: &'static str,
    hash: String,
}

pub struct Call {
    /// Empty if the command is not a script.
    code: &'static str,
    pub command: Cmd,
    /// The call goes to this node of a cluster, and gives nil if the node refuses it.
    pub attempted_on: Option<Route>,
}

impl Script {
    pub fn new(code: &'static str) -> Self {
        Self { code, hash: redis::Script::new(code).get_hash().to_owned() }
    }

    pub fn call(&self, keys: &[impl ToRedisArgs], arguments: impl ToRedisArgs) -> Call {
        let mut command = redis::cmd("EVALSHA");
        command.arg(&self.hash).arg(keys.len()).arg(keys).arg(arguments);
        Call { code: self.code, ..Call::plain(command) }
    }
}

impl Call {
    pub fn plain(command: Cmd) -> Self {
        Self { code: "", command, attempted_on: None }
    }

    pub fn attempted_on(self, node: Route) -> Self {
        Self { attempted_on: Some(node), ..self }
    }

    pub fn with_code(&self) -> Self {
        let mut whole = redis::cmd("EVAL");
        whole.arg(self.code);
        for argument in self.command.args_iter().skip(2) {
            if let redis::Arg::Simple(bytes) = argument {
                whole.arg(bytes);
            }
        }
        Self { command: whole, ..*self }
    }
}

pub fn is_missing(error: &RedisError) -> bool {
    error.kind() == ErrorKind::Server(ServerErrorKind::NoScript)
}
