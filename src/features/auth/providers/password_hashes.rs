//! Checks a password against each kind of hash that an htpasswd file may hold. Most of them are slow on purpose.

use aws_lc_rs::digest::{SHA1_FOR_LEGACY_USE_ONLY, SHA1_OUTPUT_LEN, digest};
use base64::prelude::{BASE64_STANDARD, Engine};
use md5::{Digest, Md5};
use sha_crypt::{PasswordVerifier, ShaCrypt};
use subtle::ConstantTimeEq;

use crate::config::auth::htpasswd::{PasswordHash, Scheme};

pub fn matches(password: &[u8], hash: &PasswordHash) -> bool {
    let text = &*hash.text;
    let after_label = text.split_once('}').unwrap_or_default().1;
    match hash.scheme {
        Scheme::Bcrypt => bcrypt::verify(password, text).unwrap_or(false),
        Scheme::ShaCrypt => ShaCrypt::default().verify_password(password, text).is_ok(),
        Scheme::Md5Crypt => md5_crypt(password, text).is_some_and(|own| own.as_bytes().ct_eq(text.as_bytes()).into()),
        Scheme::Sha1 => {
            let stored = BASE64_STANDARD.decode(after_label).unwrap_or_default();
            stored.split_at_checked(SHA1_OUTPUT_LEN).is_some_and(|(expected, salt)| {
                digest(&SHA1_FOR_LEGACY_USE_ONLY, &[password, salt].concat()).as_ref().ct_eq(expected).into()
            })
        }
        Scheme::Plain => password.ct_eq(after_label.as_bytes()).into(),
    }
}

/// The hash of `password` with the variant and salt of `stored`, which is `$1$SALT$…` or `$apr1$SALT$…`. The second is
/// what `htpasswd` writes by default.
fn md5_crypt(password: &[u8], stored: &str) -> Option<String> {
    let mut fields = stored.split('$').skip(1);
    let (prefix, salt) = (format!("${}$", fields.next()?), fields.next()?);
    let md5 = |pieces: &[&[u8]]| Md5::digest(pieces.concat());

    let filler: Vec<u8> =
        md5(&[password, salt.as_bytes(), password]).into_iter().cycle().take(password.len()).collect();
    let length_bits = (0..usize::BITS - password.len().leading_zeros()).map(|bit| password.len() >> bit & 1);
    let by_length: Vec<u8> = length_bits.map(|bit| if bit == 1 { 0 } else { password[0] }).collect();
    let mut state = md5(&[password, prefix.as_bytes(), salt.as_bytes(), &filler, &by_length]);
    for round in 0..1000 {
        let (first, last) = if round % 2 == 1 { (password, &state[..]) } else { (&state[..], password) };
        let second = if round % 3 == 0 { &[] } else { salt.as_bytes() };
        let third = if round % 7 == 0 { &[] } else { password };
        state = md5(&[first, second, third, last]);
    }

    const LETTERS: &[u8] = b"./0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
    const GROUPS: [&[usize]; 6] = [&[0, 6, 12], &[1, 7, 13], &[2, 8, 14], &[3, 9, 15], &[4, 10, 5], &[11]];
    let mut text = format!("{prefix}{salt}$");
    for group in GROUPS {
        let bits = group.iter().fold(0, |bits, index| bits << 8 | usize::from(state[*index]));
        text.extend((0..=group.len()).map(|place| char::from(LETTERS[bits >> (6 * place) & 63])));
    }
    Some(text)
}
