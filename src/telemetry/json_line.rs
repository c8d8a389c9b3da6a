//! Writes a JSON object member by member. The access log's names are fixed, so this spares the escaping and formatting
//! that serde would give each of them on every request.

use std::cell::RefCell;

use crate::base::clock;
use crate::base::free_list::{self, FreeList};
use crate::policy::{Micros, SECOND};

static NEEDS_ESCAPE: [bool; 256] = {
    let (mut table, mut byte) = ([false; 256], 0);
    while byte < 256 {
        table[byte] = matches!(byte as u8, ..b' ' | b'"' | b'\\');
        byte += 1;
    }
    table
};

const USUAL_BYTES: usize = 768;

thread_local!(static SPARE_LINES: FreeList<Vec<u8>, 64> = const { FreeList::none() });

pub struct JsonLine(Vec<u8>);

impl JsonLine {
    pub fn new() -> Self {
        let mut text = free_list::take(&SPARE_LINES).unwrap_or_else(|| Vec::with_capacity(USUAL_BYTES));
        text.push(b'{');
        Self(text)
    }

    /// Begins a member. `name` must need no escapes.
    #[inline(always)]
    pub fn member(&mut self, name: &'static str) -> &mut Self {
        self.separate();
        self.0.push(b'"');
        self.0.extend_from_slice(name.as_bytes());
        self.0.extend_from_slice(b"\":");
        self
    }

    /// Begins a member whose name is the user's.
    pub fn member_named(&mut self, name: &str) -> &mut Self {
        self.separate();
        self.text(name);
        self.0.push(b':');
        self
    }

    #[inline(always)]
    pub fn text_if_any(&mut self, name: &'static str, text: Option<&str>) {
        if let Some(text) = text {
            self.member(name).text(text);
        }
    }

    pub fn text(&mut self, text: &str) {
        if text.bytes().any(|byte| NEEDS_ESCAPE[usize::from(byte)]) {
            self.value(text);
        } else {
            self.quoted(text.as_bytes());
        }
    }

    /// For the gateway's own words, which need no escapes.
    pub fn word(&mut self, word: &'static str) {
        self.quoted(word.as_bytes());
    }

    pub fn number(&mut self, number: u64) {
        self.0.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
    }

    /// For at most 16 bytes.
    pub fn hex(&mut self, bytes: &[u8]) {
        let digits = &mut [0; 32][..2 * bytes.len()];
        _ = hex::encode_to_slice(bytes, digits);
        self.quoted(digits);
    }

    /// As [`clock::timestamp`] writes it. All but the fraction is kept from the last call.
    pub fn timestamp(&mut self, time: Micros) {
        thread_local!(static LAST: RefCell<(Micros, String)> = const { RefCell::new((0, String::new())) });
        let wall_time = clock::wall_time(time);
        LAST.with_borrow_mut(|(second, whole)| {
            if *second != wall_time / SECOND {
                (*second, *whole) = (wall_time / SECOND, clock::timestamp(time));
                whole.truncate(whole.len() - "000000Z".len());
            }
            self.0.push(b'"');
            self.0.extend_from_slice(whole.as_bytes());
        });
        // The added second gives the fraction its leading zeros.
        self.0.extend_from_slice(&itoa::Buffer::new().format(SECOND + wall_time % SECOND).as_bytes()[1..]);
        self.0.extend_from_slice(b"Z\"");
    }

    pub fn value(&mut self, value: impl serde::Serialize) {
        _ = serde_json::to_writer(&mut self.0, &value);
    }

    pub fn object(&mut self, write_members: impl FnOnce(&mut Self)) {
        self.0.push(b'{');
        write_members(self);
        self.0.push(b'}');
    }

    pub fn finish(&mut self) -> &[u8] {
        self.0.extend_from_slice(b"}\n");
        &self.0
    }

    #[inline(always)]
    fn separate(&mut self) {
        if self.0.last() != Some(&b'{') {
            self.0.push(b',');
        }
    }

    fn quoted(&mut self, plain: &[u8]) {
        self.0.push(b'"');
        self.0.extend_from_slice(plain);
        self.0.push(b'"');
    }
}

impl Drop for JsonLine {
    fn drop(&mut self) {
        if self.0.capacity() == USUAL_BYTES {
            self.0.clear();
            free_list::keep(&SPARE_LINES, std::mem::take(&mut self.0));
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::{Value, json};

    use super::*;

    proptest! {
        #[test]
        fn any_text_and_time_read_back_the_same(text in any::<String>(), control in 0..0x60u8, later in 0..3 * SECOND) {
            let (text, time, mut line) = (format!("{text}{}", char::from(control)), clock::now() + later, JsonLine::new());
            line.member("time").timestamp(time);
            line.member("inner").object(|inner| inner.member_named(&text).text(&text));
            let read: Value = serde_json::from_slice(line.finish()).unwrap();
            prop_assert_eq!(read, json!({"time": clock::timestamp(time), "inner": {&text: &text}}));
        }
    }
}
