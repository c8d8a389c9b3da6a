//! What an upstream passes on in a take-over, so that the new process sends nothing to a server that is known to be sick.

use super::Upstream;

impl Upstream {
    /// Returns once it has a server, or each of its names has been looked up once.
    pub async fn await_first_lookup(&self) {
        drop(self.resolving.read().await);
    }

    pub fn unhealthy_addresses(&self) -> Vec<String> {
        let servers = self.servers();
        servers.iter().filter(|server| !server.is_healthy()).map(|server| server.address.to_string()).collect()
    }

    /// Does nothing without a health check, because only that would bring the servers back.
    pub fn mark_unhealthy(&self, addresses: &[String]) {
        for server in self.servers() {
            if self.config.health_check.is_some() && addresses.contains(&server.address.to_string()) {
                server.set_healthy(false);
            }
        }
    }
}
