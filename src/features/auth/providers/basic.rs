//! Basic auth (RFC 7617). Passwords are hashed on a few threads of the lowest priority, and addresses take turns on
//! them. So a flood of wrong passwords slows neither the workers nor the sign-ins from other addresses.

use std::net::IpAddr;
use std::sync::{Arc, LazyLock};

use base64::prelude::{BASE64_STANDARD, Engine};
use quick_cache::sync::Cache;
use sha2::{Digest, Sha256};
use tokio::sync::{Mutex, Semaphore, oneshot};

use super::{Reason, password_hashes};
use crate::base::{clock, os, random};
use crate::config::auth::CredentialFile;
use crate::config::auth::htpasswd::{PasswordHash, Passwords};
use crate::http::headers;
use crate::http::routing::Request;
use crate::http::routing::identity::Identity;
use crate::http::routing::keys::{self, Key};
use crate::policy::{Micros, SECOND};

/// SHA-crypt takes time in proportion to the square of a password's length.
const MAX_CREDENTIAL_BYTES: usize = 1024;
/// How long a request waits for its turn.
const MAX_WAIT: Micros = 10 * SECOND;
const MAX_REMEMBERED: usize = 100_000;

static HASHING: LazyLock<Hashing> = LazyLock::new(|| Hashing {
    secret: random::bytes(),
    accepted: Cache::new(MAX_REMEMBERED),
    turns: std::array::from_fn(|_| Mutex::new(())),
    threads: Semaphore::new(std::thread::available_parallelism().map_or(1, |cores| cores.get().div_ceil(4))),
});

struct Hashing {
    secret: [u8; 32],
    /// Digests of a password together with the hash that it has matched. A changed hash makes its entry useless.
    accepted: Cache<[u8; 32], ()>,
    /// An address holds one of these while it waits for a thread, so it has one place in that queue at most.
    turns: [Mutex<()>; 256],
    threads: Semaphore,
}

pub struct BasicAuth(pub Arc<CredentialFile<Passwords>>);

impl BasicAuth {
    pub async fn verify(&self, request: &Request) -> Result<Identity, Reason> {
        let (user, password) = credentials(request)?;
        let (own_hash, other_hash) = {
            let passwords = self.0.current();
            (passwords.hash_of(&user).cloned(), passwords.any_hash(HASHING.number_for(user.as_bytes())).cloned())
        };
        // An unknown user's password is hashed too, so that the time taken does not show who exists.
        let is_known = own_hash.is_some();
        let hash = own_hash.or(other_hash).ok_or(Reason::UnknownUser)?;
        let entry = HASHING.digest(&[user.as_bytes(), hash.text.as_bytes(), &password]);
        if HASHING.accepted.get(&entry).is_none() {
            let checking = HASHING.check(password, hash, is_known.then_some(entry), request.client.address);
            match Box::pin(checking).await? {
                _ if !is_known => return Err(Reason::UnknownUser),
                false => return Err(Reason::WrongPassword),
                true => {}
            }
        }
        Ok(identity_of(user))
    }
}

/// For `explain`, which has one request and no workers.
pub fn verify_on_this_thread(passwords: &Passwords, request: &Request) -> Result<Identity, Reason> {
    let (user, password) = credentials(request)?;
    let hash = passwords.hash_of(&user).ok_or(Reason::UnknownUser)?;
    password_hashes::matches(&password, hash).then(|| identity_of(user)).ok_or(Reason::WrongPassword)
}

fn identity_of(user: String) -> Identity {
    Identity::Named { consumer: Some(user), attributes: Arc::default() }
}

fn credentials(request: &Request) -> Result<(String, Vec<u8>), Reason> {
    let encoded =
        request.headers.get(http::header::AUTHORIZATION).and_then(|value| headers::credentials(value, "basic"));
    let decoded = BASE64_STANDARD.decode(encoded.ok_or(Reason::NoCredential)?).ok();
    let decoded = decoded.filter(|decoded| decoded.len() <= MAX_CREDENTIAL_BYTES).ok_or(Reason::MalformedCredential)?;
    let colon = memchr::memchr(b':', &decoded).ok_or(Reason::MalformedCredential)?;
    let user = str::from_utf8(&decoded[..colon]).map_err(|_| Reason::MalformedCredential)?;
    Ok((user.to_owned(), decoded[colon + 1..].to_vec()))
}

impl Hashing {
    /// A password that matches is remembered as `entry`.
    async fn check(
        &'static self,
        password: Vec<u8>,
        hash: PasswordHash,
        entry: Option<[u8; 32]>,
        client: IpAddr,
    ) -> Result<bool, Reason> {
        let mut network = Key::new();
        keys::put_address(&mut network, client);
        let waiting = async {
            let turn = self.turns[self.number_for(&network) as usize % self.turns.len()].lock().await;
            // A browser sends many requests at once, and only the first needs to be hashed.
            let is_accepted = entry.is_some_and(|entry| self.accepted.get(&entry).is_some());
            (turn, if is_accepted { None } else { self.threads.acquire().await.ok() })
        };
        let (turn, thread) = clock::within(MAX_WAIT, waiting).await.ok_or(Reason::HashingBusy)?;
        let Some(thread) = thread else { return Ok(true) };
        let (answer, verdict) = oneshot::channel();
        // The thread keeps the turn and the permit, so a client that hangs up does not free them early.
        let started = std::thread::Builder::new().name("password".to_owned()).spawn(move || {
            os::lower_thread_priority();
            let is_match = password_hashes::matches(&password, &hash);
            if let Some(entry) = entry.filter(|_| is_match) {
                self.accepted.insert(entry, ());
            }
            drop((turn, thread));
            _ = answer.send(is_match);
        });
        started.map_err(|_| Reason::HashingBusy)?;
        verdict.await.map_err(|_| Reason::HashingBusy)
    }

    fn digest(&self, pieces: &[&[u8]]) -> [u8; 32] {
        let mut hasher = Sha256::new_with_prefix(self.secret);
        for piece in pieces {
            hasher.update(piece.len().to_le_bytes());
            hasher.update(piece);
        }
        hasher.finalize().into()
    }

    /// A hash that clients cannot predict.
    fn number_for(&self, bytes: &[u8]) -> u64 {
        self.digest(&[bytes]).first_chunk().copied().map_or(0, u64::from_le_bytes)
    }
}
