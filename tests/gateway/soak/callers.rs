//! The soak's users, and their credentials.

use base64::prelude::{BASE64_STANDARD, Engine};
use jsonwebtoken::{EncodingKey, Header};
use serde_json::json;

/// Few, so that cached copies and counters are met again.
pub const USERS: u8 = 20;
pub const TOKEN_SECRET: &str = "a-secret-of-thirty-two-bytes-or-more";

pub fn key_file() -> String {
    (0..USERS).fold("key,consumer\n".to_owned(), |file, user| format!("{file}key-of-user-{user},{user}\n"))
}

pub fn htpasswd() -> String {
    (0..USERS).map(|user| format!("{user}:{{PLAIN}}password-{user}\n")).collect()
}

/// A header with an API key, a token or a password, whichever chance picks.
pub fn credential(user: &str, is_valid: bool) -> String {
    let flaw = if is_valid { "" } else { "x" };
    match fastrand::u8(..3) {
        0 => format!("X-Api-Key: key-of-user-{user}{flaw}"),
        1 => format!("Authorization: Basic {}", BASE64_STANDARD.encode(format!("{user}:password-{user}{flaw}"))),
        _ => {
            let key = EncodingKey::from_secret(format!("{TOKEN_SECRET}{flaw}").as_bytes()).unwrap();
            let claims = json!({"sub": user, "aud": "soak", "exp": 1u64 << 33});
            format!("Authorization: Bearer {}", jsonwebtoken::encode(&Header::default(), &claims, &key).unwrap())
        }
    }
}
