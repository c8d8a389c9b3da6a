//! Names callers in reports and on the admin port, without giving their credentials away.

use sha2::{Digest, Sha256};

use super::keys::{self, Piece};
use crate::config::keys::KeyPart;

/// The one caller of a limit that has no key.
pub const EVERYONE: &str = "everyone";
/// A word this long is taken for a token, whatever it is called.
const TOKEN_LENGTH: usize = 20;
const MAX_SHOWN: usize = 160;

/// Whom a key made of `parts` counts, such as `203.0.113.9` or `header:x-api-key sha256:9f86d081`.
pub fn caller(parts: &[KeyPart], key: &[u8]) -> String {
    caller_named(parts, key, None)
}

/// `client_name` is shown in the place of the client's address.
pub fn caller_named(parts: &[KeyPart], key: &[u8], client_name: Option<&str>) -> String {
    describe(parts, key, client_name, 4)
}

/// Like [`caller`], with enough of each digest that no two callers share a bill. A consumer appears by its name alone.
pub fn billed_caller(parts: &[KeyPart], key: &[u8]) -> String {
    match (parts, keys::pieces(key).next()) {
        ([KeyPart::Consumer], Some(Piece::Value(name))) => String::from_utf8_lossy(name).into_owned(),
        _ => describe(parts, key, None, 8),
    }
}

fn describe(parts: &[KeyPart], key: &[u8], client_name: Option<&str>, digest_bytes: usize) -> String {
    let shown = |(part, piece)| match (piece, client_name) {
        (Piece::Value(value), _) => format!("{part} {}", masked_value(part, value, digest_bytes)),
        (Piece::Address(_), Some(name)) => cut(name),
        (Piece::Address(std::net::IpAddr::V6(network)), None) => format!("{network}/64"),
        (Piece::Address(address), None) if address.is_unspecified() => "unknown address".to_owned(),
        (Piece::Address(address), None) => address.to_string(),
    };
    if parts.is_empty() {
        EVERYONE.to_owned()
    } else {
        parts.iter().zip(keys::pieces(key)).map(shown).collect::<Vec<_>>().join(", ")
    }
}

/// A credential is shown as the start of its SHA-256, by which its owner can still be looked up.
fn masked_value(part: &KeyPart, value: &[u8], digest_bytes: usize) -> String {
    let text = String::from_utf8_lossy(value);
    let is_secret = match part {
        KeyPart::Cookie(_) => true,
        KeyPart::Header(_) | KeyPart::Query(_) if text.split(' ').any(is_like_token) => true,
        _ => may_be_credential(part),
    };
    if is_secret { format!("sha256:{}", hex::encode(&Sha256::digest(value)[..digest_bytes])) } else { cut(&text) }
}

pub fn is_like_token(word: &str) -> bool {
    word.len() >= TOKEN_LENGTH && word.chars().all(|letter| letter.is_ascii_alphanumeric() || "-_.+=".contains(letter))
}

/// Shortened, and with no control characters.
pub fn cut(text: &str) -> String {
    let shown = text.chars().take(MAX_SHOWN).map(|letter| if letter.is_control() { ' ' } else { letter });
    shown.chain(text.chars().nth(MAX_SHOWN).map(|_| '…')).collect()
}

/// Whether a part's value may be a secret, judging by its name.
pub fn may_be_credential(part: &KeyPart) -> bool {
    let name = match part {
        KeyPart::Ip | KeyPart::Route | KeyPart::Method | KeyPart::Host | KeyPart::Jwt(_) | KeyPart::Consumer => {
            return false;
        }
        KeyPart::Header(name) => name.as_str(),
        KeyPart::Query(name)
        | KeyPart::ConsumerAttribute(name)
        | KeyPart::Cookie(name)
        | KeyPart::Param(name)
        | KeyPart::Json(name)
        | KeyPart::Form(name) => name,
    };
    let name = name.to_ascii_lowercase();
    ["key", "token", "auth", "secret", "pass", "session", "sid", "cookie", "credential"]
        .iter()
        .any(|word| name.contains(word))
}
