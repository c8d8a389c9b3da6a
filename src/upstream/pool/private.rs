//! NTLM and Negotiate sign in a connection, and the server then takes every request on it as that user's. So a client
//! that signs in gets upstream connections that serve nobody else, and that close when its own connection does.

use std::cell::RefCell;
use std::net::IpAddr;
use std::rc::Rc;

use super::{Pool, Server};

/// For one client connection. Past this, the oldest is closed and its client has to sign in again.
const MAX_POOLS: usize = 16;

#[derive(Default)]
pub struct PrivatePools(RefCell<Vec<Entry>>);

/// A client that signs in connections, with this request or an earlier one.
#[derive(Clone, Copy)]
pub struct SignIn<'a> {
    pub pools: &'a PrivatePools,
    pub client: IpAddr,
    pub has_credentials: bool,
}

struct Entry {
    server_id: u64,
    /// A load balancer may bring several clients over one connection.
    client: IpAddr,
    pool: Rc<Pool>,
}

impl PrivatePools {
    pub fn is_empty(&self) -> bool {
        self.0.borrow().is_empty()
    }

    pub(in crate::upstream) fn find(&self, server: &Server, client: IpAddr) -> Option<Rc<Pool>> {
        let entries = self.0.borrow();
        let entry = entries.iter().find(|entry| entry.server_id == server.id && entry.client == client)?;
        Some(entry.pool.clone())
    }

    pub(in crate::upstream) fn add(&self, server: &Server, client: IpAddr) -> Rc<Pool> {
        let (mut entries, pool) = (self.0.borrow_mut(), Rc::new(Pool { is_private: true, ..Pool::default() }));
        if entries.len() == MAX_POOLS {
            entries.remove(0);
        }
        entries.push(Entry { server_id: server.id, client, pool: pool.clone() });
        pool
    }
}
