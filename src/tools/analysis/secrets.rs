//! Reports get passed around, so they name callers and quote lines without giving credentials away.

use crate::config::keys::KeyPart;
use crate::http::routing::keys::{Key, Routed};
use crate::http::routing::masking::{self, cut, is_like_token};

pub fn caller(routed: Routed, parts: &[KeyPart], client_name: Option<&str>) -> String {
    let mut key = Key::new();
    routed.write_key(parts, &mut key);
    masking::caller_named(parts, &key, client_name)
}

/// A line of unknown format, without what follows an equals sign or looks like a token.
pub fn masked_line(line: &str) -> String {
    let is_break = |letter: char| letter.is_whitespace() || "&\",;/:".contains(letter);
    let mask = |piece: &str| {
        let word = piece.trim_end_matches(is_break);
        match word.split_once('=') {
            Some((name, _)) if !is_like_token(name) => format!("{name}=…{}", &piece[word.len()..]),
            _ if is_like_token(word) => format!("…{}", &piece[word.len()..]),
            _ => piece.to_owned(),
        }
    };
    cut(&line.split_inclusive(is_break).map(mask).collect::<String>())
}
