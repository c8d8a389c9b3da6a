//! The wrapper around each stored record and request. It holds the request's number and checksums, so that intact data
//! can be found by scanning the file when the database cannot be opened.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use bytes::{Buf, BufMut};
use siphasher::sip::SipHasher13;

use crate::policy::Micros;

/// These bytes never occur in UTF-8, so a path or result inside a record cannot be mistaken for a frame.
const MAGIC: [u8; 4] = [0xff, b'T', b'G', 0xfe];
const HEAD_BYTES: usize = MAGIC.len() + 1 + 4 * 8 + 4;
const SCANNED_AT_ONCE: usize = 1 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Content {
    Record = 1,
    QueuedRequest = 2,
}

#[derive(Clone, Copy)]
pub struct Head {
    pub content: Content,
    pub number: u64,
    /// Distinguishes the latest version from older ones that remain in free pages.
    pub written: Micros,
    length: u32,
    checksum: u64,
}

/// A frame somewhere in a file.
#[derive(Clone, Copy)]
pub struct Found {
    pub head: Head,
    offset: u64,
}

pub fn checksum(bytes: &[u8]) -> u64 {
    SipHasher13::new().hash(bytes)
}

pub fn wrap(content: Content, number: u64, written: Micros, payload: &[u8]) -> Vec<u8> {
    let mut frame = Vec::with_capacity(HEAD_BYTES + payload.len());
    frame.put_slice(&MAGIC);
    frame.put_u8(content as u8);
    frame.put_u64(number);
    frame.put_u64(written);
    frame.put_u32(payload.len() as u32);
    frame.put_u64(checksum(payload));
    frame.put_u64(checksum(&frame));
    frame.put_slice(payload);
    frame
}

/// `None` if the frame is damaged, or is another request's.
pub fn payload(frame: &[u8], number: u64) -> Option<&[u8]> {
    let (head, payload) = (Head::read(frame)?, &frame[HEAD_BYTES..]);
    (head.number == number && head.checksum == checksum(payload)).then_some(payload)
}

impl Head {
    fn read(bytes: &[u8]) -> Option<Self> {
        let (covered, stored) = bytes.get(..HEAD_BYTES)?.split_last_chunk()?;
        let mut fields = covered.strip_prefix(&MAGIC).filter(|_| checksum(covered) == u64::from_be_bytes(*stored))?;
        Some(Self {
            content: if fields.get_u8() == Content::Record as u8 { Content::Record } else { Content::QueuedRequest },
            number: fields.get_u64(),
            written: fields.get_u64(),
            length: fields.get_u32(),
            checksum: fields.get_u64(),
        })
    }
}

impl Found {
    /// `None` if it is damaged.
    pub fn payload(&self, file: &File) -> Option<Vec<u8>> {
        let mut payload = vec![0; self.head.length as usize];
        file.read_exact_at(&mut payload, self.offset + HEAD_BYTES as u64).ok()?;
        (checksum(&payload) == self.head.checksum).then_some(payload)
    }
}

/// Visits each frame whose head is intact.
pub fn scan(file: &File, mut visit: impl FnMut(Found)) -> io::Result<()> {
    let length = file.metadata()?.len();
    for start in (0..length).step_by(SCANNED_AT_ONCE) {
        // Windows overlap, so that a head on the border is whole in one of them.
        let mut window = vec![0; (length - start).min((SCANNED_AT_ONCE + HEAD_BYTES - 1) as u64) as usize];
        file.read_exact_at(&mut window, start)?;
        for place in memchr::memmem::find_iter(&window, &MAGIC) {
            if let Some(head) = Head::read(&window[place..]) {
                visit(Found { head, offset: start + place as u64 });
            }
        }
    }
    Ok(())
}
