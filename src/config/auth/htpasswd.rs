//! An htpasswd file: a `user:hash` on each line.

use std::sync::Arc;

use super::credential_file::{Credentials, Mistakes};

#[derive(Default)]
pub struct Passwords {
    /// Sorted by user.
    users: Vec<(String, PasswordHash)>,
}

#[derive(Clone)]
pub struct PasswordHash {
    pub scheme: Scheme,
    /// With its prefix.
    pub text: Arc<str>,
}

#[derive(Clone, Copy)]
pub enum Scheme {
    Bcrypt,
    ShaCrypt,
    Md5Crypt,
    /// With or without a salt.
    Sha1,
    Plain,
}

/// Each prefix, with the length of the shortest whole hash that has it.
const SCHEMES: [(&str, Scheme, usize); 10] = [
    ("$2y$", Scheme::Bcrypt, 60),
    ("$2b$", Scheme::Bcrypt, 60),
    ("$2a$", Scheme::Bcrypt, 60),
    ("$5$", Scheme::ShaCrypt, 48),
    ("$6$", Scheme::ShaCrypt, 91),
    ("$apr1$", Scheme::Md5Crypt, 29),
    ("$1$", Scheme::Md5Crypt, 26),
    ("{SHA}", Scheme::Sha1, 33),
    ("{SSHA}", Scheme::Sha1, 34),
    ("{PLAIN}", Scheme::Plain, 8),
];

impl Passwords {
    pub fn hash_of(&self, user: &str) -> Option<&PasswordHash> {
        let index = self.users.binary_search_by(|(known, _)| known.as_str().cmp(user)).ok()?;
        Some(&self.users[index].1)
    }

    /// Some user's hash, and always the same for the same `number`.
    pub fn any_hash(&self, number: u64) -> Option<&PasswordHash> {
        Some(&self.users[(number as usize).checked_rem(self.users.len())?].1)
    }
}

impl Credentials for Passwords {
    fn parse(text: &str, mistakes: &mut Mistakes) -> Result<Self, String> {
        let mut users = Vec::new();
        for (number, line) in (1..).zip(text.replace("\r\n", "\n").split(['\r', '\n']).map(str::trim)) {
            if line.is_empty() || line.starts_with('#') {
                continue;
            }
            match parse_line(line) {
                Ok(user) => users.push(user),
                Err(why) => mistakes.add(|| number, why),
            }
        }
        // A user's first line counts, as in nginx and Apache.
        users.sort_by(|(one, _), (other, _)| one.cmp(other));
        users.dedup_by(|(later, _), (earlier, _)| later == earlier);
        Ok(Self { users })
    }

    fn count(&self) -> usize {
        self.users.len()
    }
}

fn parse_line(line: &str) -> Result<(String, PasswordHash), &'static str> {
    // A third field is a comment.
    let mut fields = line.split(':');
    let (user, hash) = fields.next().filter(|user| !user.is_empty()).zip(fields.next()).ok_or("expected user:hash")?;
    if user.contains(char::REPLACEMENT_CHARACTER) {
        return Err("this is not UTF-8; save the file as UTF-8");
    }
    match SCHEMES.iter().find(|(prefix, ..)| hash.starts_with(prefix)) {
        Some((_, _, shortest)) if hash.len() < *shortest => Err("the hash is cut short"),
        Some((_, scheme, _)) => Ok((user.to_owned(), PasswordHash { scheme: *scheme, text: hash.into() })),
        None => Err("the hash is not bcrypt, SHA-crypt, MD5 or SHA-1; make a new one with `htpasswd -B`"),
    }
}

pub fn looks_like_hash(text: &[u8]) -> bool {
    SCHEMES.iter().any(|(prefix, ..)| text.starts_with(prefix.as_bytes()))
}
