//! Works out the master from the answers of several sentinels. A partitioned sentinel keeps naming the old master, so
//! no single answer is trusted.

use std::cmp::Reverse;
use std::collections::HashMap;

use redis::RedisResult;
use redis::aio::MultiplexedConnection;

pub type Address = (String, u16);

/// The master according to one sentinel.
#[derive(Clone, PartialEq, Eq)]
pub struct MasterReport {
    pub address: Address,
    /// Each failover raises it.
    pub epoch: u64,
}

/// `None` if the sentinel does not watch a master of this name.
pub async fn ask(sentinel: &mut MultiplexedConnection, name: &str) -> RedisResult<Option<MasterReport>> {
    // Read the epoch first, so that it is never newer than the address. A sentinel's ACL may forbid this command.
    let details: HashMap<String, String> =
        redis::cmd("SENTINEL").arg("master").arg(name).query_async(sentinel).await.unwrap_or_default();
    let epoch = details.get("config-epoch").and_then(|epoch| epoch.parse().ok()).unwrap_or(0);
    let address: Option<Address> =
        redis::cmd("SENTINEL").arg("get-master-addr-by-name").arg(name).query_async(sentinel).await?;
    Ok(address.map(|address| MasterReport { address, epoch }))
}

/// Sorts the candidates for master by the latest failover, then by how many sentinels name them. A minority of the
/// `listed` sentinels cannot bring back a master older than `last`.
pub fn ranked(reports: &[MasterReport], listed: usize, last: Option<&MasterReport>) -> Vec<MasterReport> {
    let votes = |report: &MasterReport| reports.iter().filter(|other| other.address == report.address).count();
    let is_credible =
        |report: &&MasterReport| 2 * reports.len() > listed || last.is_none_or(|last| report.epoch >= last.epoch);
    let mut ranked: Vec<MasterReport> = reports.iter().filter(is_credible).cloned().collect();
    ranked.sort_by_key(|report| Reverse((report.epoch, votes(report))));
    ranked.dedup();
    ranked
}

/// False if the server says that it is not a master. If its ACL forbids the question, it is assumed to be one.
pub async fn may_be_master(server: &mut MultiplexedConnection) -> RedisResult<bool> {
    match redis::cmd("ROLE").query_async::<Vec<redis::Value>>(server).await {
        Ok(role) => Ok(matches!(role.first(), Some(redis::Value::BulkString(role)) if role == b"master")),
        Err(error) if matches!(error.code(), Some("NOPERM" | "ERR")) => Ok(true),
        Err(error) => Err(error),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_latest_failover_wins_then_the_majority_and_a_minority_cannot_go_back() {
        let report = |(port, epoch)| MasterReport { address: (String::new(), port), epoch };
        let first = |said: &[(u16, u64)], last: Option<(u16, u64)>| {
            let reports: Vec<MasterReport> = said.iter().copied().map(report).collect();
            ranked(&reports, 3, last.map(report).as_ref()).first().map(|first| first.address.1)
        };
        assert_eq!(first(&[(1, 0), (1, 0), (2, 1)], None), Some(2));
        assert_eq!(first(&[(1, 0), (2, 0), (2, 0)], None), Some(2));
        assert_eq!(first(&[(1, 0)], Some((2, 1))), None);
        assert_eq!(first(&[(1, 0), (1, 0)], Some((2, 1))), Some(1));
    }
}
