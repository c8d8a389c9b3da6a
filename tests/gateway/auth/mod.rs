//! Who may call: API keys, tokens, passwords, auth services and addresses.

mod addresses;
mod admin_tls;
mod basic;
mod forward;
mod identity;
mod jwt;
mod key_files;
mod keys;
mod openid;

use serde_json::Value;

use crate::support::*;

const KEYS: &str =
    "key,consumer,tier,expires\nann-1,ann,pro,\nann-2,ann,pro,\nbo-1,bo,free,\nold-1,cy,free,2020-01-01\n";
const ANN: &str = "X-Api-Key: ann-1";
const BO: &str = "X-Api-Key: bo-1";

/// A gateway with the provider `keys`, an access log, and `config`.
fn with_keys(config: &str) -> Gateway {
    let config = format!("{}auth: {{keys: {{api_keys: keys.csv}}}}\naccess_log: access.log\n", completed(config));
    Folder::new().write("keys.csv", KEYS).start(&config)
}

/// The access log, once it has `count` lines.
fn logged(gateway: &Gateway, count: usize) -> Vec<Value> {
    eventually("the requests are logged", || gateway.folder.read("access.log").lines().count() >= count);
    gateway.folder.read("access.log").lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn refusals(gateway: &Gateway, reason: &str) -> f64 {
    gateway.metric("auth_refusals_total", &[&format!("reason={reason}")])
}

/// What a client can see of a refusal, apart from the values that differ each time.
fn appearance(answer: &Message) -> (u16, Vec<(String, String)>, String) {
    let steady = answer.headers.iter().filter(|(name, _)| !matches!(&**name, "date" | "x-request-id"));
    (answer.status, steady.cloned().collect(), answer.text())
}

fn tidegate(folder: &Folder, arguments: &[&str]) -> String {
    output_of(&mut folder.command(BINARY, arguments))
}
