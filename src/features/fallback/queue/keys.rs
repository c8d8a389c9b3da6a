//! Each queued request is encrypted with its own key, which is overwritten when the request is finished. Deleting the
//! request from the database is not enough, because its bytes remain in free pages.
//!
//! Keys are generated in advance, a file at a time, so accepting a request needs no sync here.

use std::fs::{File, OpenOptions};
use std::io;
use std::ops::Range;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::PathBuf;

use aws_lc_rs::aead::{AES_256_GCM, Aad, NONCE_LEN, Nonce, RandomizedNonceKey};

use crate::base::random;
use crate::base::state;

pub const FOLDER: &str = "queue-keys";
const KEYS_PER_FILE: u64 = 4096;
const KEY_BYTES: usize = 32;

pub struct Keys(pub PathBuf);

impl Keys {
    /// Only one thread may call this.
    pub fn seal(&self, number: u64, mut plain: Vec<u8>) -> io::Result<Vec<u8>> {
        // The file is new, or damage has cut it short or zeroed it.
        if self.is_erased(number) || self.read(number).is_err() {
            self.make_from(number)?;
        }
        let nonce = self.key(number)?.seal_in_place_append_tag(Aad::empty(), &mut plain).map_err(io::Error::other)?;
        plain.extend(nonce.as_ref());
        Ok(plain)
    }

    pub fn open(&self, number: u64, sealed: &[u8]) -> io::Result<Vec<u8>> {
        let (text, nonce) = sealed.split_last_chunk::<NONCE_LEN>().ok_or(io::ErrorKind::InvalidData)?;
        let (key, mut text) = (self.key(number)?, text.to_vec());
        let plain =
            key.open_in_place(Nonce::from(nonce), Aad::empty(), &mut text).map_err(|_| io::ErrorKind::InvalidData)?;
        Ok(plain.to_vec())
    }

    pub fn erase(&self, number: u64) {
        let (path, offset) = self.place_of(number);
        _ = OpenOptions::new().write(true).open(path).and_then(|file| file.write_all_at(&[0; KEY_BYTES], offset));
    }

    /// An erased key means that the request was finished.
    pub fn is_erased(&self, number: u64) -> bool {
        match self.read(number) {
            Ok(key) => key == [0; KEY_BYTES],
            Err(error) => error.kind() == io::ErrorKind::NotFound,
        }
    }

    /// The numbers of the requests whose keys are not erased.
    pub fn live_up_to(&self, last: u64) -> impl Iterator<Item = u64> {
        self.files().flatten().filter(move |number| (1..=last).contains(number) && !self.is_erased(*number))
    }

    /// Deletes each key file for whose range of request numbers `is_spent` returns true.
    pub fn delete_spent(&self, mut is_spent: impl FnMut(Range<u64>) -> bool) {
        for numbers in self.files().filter(|numbers| is_spent(numbers.clone())) {
            _ = std::fs::remove_file(self.file_of(numbers.start));
        }
    }

    pub fn file_of(&self, number: u64) -> PathBuf {
        self.place_of(number).0
    }

    /// The range of request numbers that each file covers.
    fn files(&self) -> impl Iterator<Item = Range<u64>> {
        let files = std::fs::read_dir(&self.0).into_iter().flatten().flatten();
        let firsts = files.filter_map(|file| file.file_name().to_str()?.parse::<u64>().ok());
        firsts.map(|first| first..first.saturating_add(KEYS_PER_FILE))
    }

    /// Makes the keys from this one to the end of its file. None of them is in use yet.
    fn make_from(&self, number: u64) -> io::Result<()> {
        let (path, offset) = self.place_of(number);
        state::make_folder(&self.0)?;
        let file = OpenOptions::new().write(true).create(true).truncate(false).mode(0o600).open(path)?;
        file.write_all_at(&random::bytes::<{ KEYS_PER_FILE as usize * KEY_BYTES }>()[offset as usize..], offset)?;
        file.sync_all()?;
        File::open(&self.0)?.sync_all()
    }

    fn read(&self, number: u64) -> io::Result<[u8; KEY_BYTES]> {
        let ((path, offset), mut key) = (self.place_of(number), [0; KEY_BYTES]);
        File::open(path)?.read_exact_at(&mut key, offset)?;
        Ok(key)
    }

    fn key(&self, number: u64) -> io::Result<RandomizedNonceKey> {
        RandomizedNonceKey::new(&AES_256_GCM, &self.read(number)?).map_err(io::Error::other)
    }

    fn place_of(&self, number: u64) -> (PathBuf, u64) {
        let index = number % KEYS_PER_FILE;
        (self.0.join((number - index).to_string()), index * KEY_BYTES as u64)
    }
}
