//! Calls a Lua script. If a server does not have the script, its source is sent to that server alone. `SCRIPT LOAD` is
//! avoided because it goes to every node of a cluster, and waits for those that are stuck.

use redis::{Cmd, ToRedisArgs};

pub struct Script {
    code: &'static str,
    hash: String,
}

pub struct Call {
    script: &'static Script,
    pub by_hash: Cmd,
}

impl Script {
    pub fn new(code: &'static str) -> Self {
        Self { code, hash: redis::Script::new(code).get_hash().to_owned() }
    }

    pub fn call(&'static self, keys: &[String], arguments: impl ToRedisArgs) -> Call {
        let mut by_hash = redis::cmd("EVALSHA");
        by_hash.arg(&self.hash).arg(keys.len()).arg(keys).arg(arguments);
        Call { script: self, by_hash }
    }
}

impl Call {
    pub fn with_code(&self) -> Cmd {
        let mut whole = redis::cmd("EVAL");
        whole.arg(self.script.code);
        for argument in self.by_hash.args_iter().skip(2) {
            if let redis::Arg::Simple(bytes) = argument {
                whole.arg(bytes);
            }
        }
        whole
    }
}
