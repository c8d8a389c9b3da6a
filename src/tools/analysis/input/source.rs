//! A file as UTF-8 text, however it was compressed or encoded, with a sample of its start to tell its format by.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Cursor, Read};
use std::ops::Range;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::bufread::MultiGzDecoder;
use indicatif::ProgressBar;

const SAMPLE_BYTES: u64 = 256 << 10;
const MAX_LINE_BYTES: usize = 64 << 10;
const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];

pub type Text = Box<dyn Read + Send>;

pub struct Source {
    pub name: String,
    /// Its last line may be cut short.
    pub sample: Vec<u8>,
    rest: Text,
}

impl Source {
    pub fn open(path: &Path, progress: &ProgressBar) -> Result<Self> {
        let name = path.display().to_string();
        let mut sample = Vec::new();
        let opened = text_of(path, progress).and_then(|mut text| {
            text.by_ref().take(SAMPLE_BYTES).read_to_end(&mut sample)?;
            Ok(text)
        });
        let rest = opened.with_context(|| format!("cannot read {name}"))?;
        ensure!(!sample.trim_ascii().is_empty(), "{name} is empty");
        Ok(Self { name, sample, rest })
    }

    pub fn sample_lines(&self) -> impl Iterator<Item = &[u8]> {
        self.sample.split(|byte| matches!(byte, b'\n' | b'\r')).map(<[u8]>::trim_ascii).filter(|line| !line.is_empty())
    }

    pub fn into_text(self) -> Text {
        Box::new(Cursor::new(self.sample).chain(self.rest))
    }

    pub fn into_lines(self) -> Lines {
        let end = if self.sample.contains(&b'\n') { b'\n' } else { b'\r' };
        Lines { text: self.into_text(), end, buffer: vec![0; 2 * MAX_LINE_BYTES], unread: 0..0, number: 0 }
    }
}

fn text_of(path: &Path, progress: &ProgressBar) -> io::Result<Text> {
    let mut file = BufReader::new(progress.wrap_read(File::open(path)?));
    let is_gzip = file.fill_buf()?.starts_with(&GZIP_MAGIC);
    let bytes: Text = if is_gzip { Box::new(MultiGzDecoder::new(file)) } else { Box::new(file) };
    Ok(Box::new(DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(bytes)))
}

pub struct Lines {
    text: Text,
    end: u8,
    buffer: Vec<u8>,
    unread: Range<usize>,
    number: u64,
}

impl Lines {
    /// The next line that is not blank, and its number. One that is too long loses its middle.
    pub fn read(&mut self) -> io::Result<Option<(u64, &[u8])>> {
        loop {
            let length = match memchr::memchr(self.end, &self.buffer[self.unread.clone()]) {
                Some(length) => length + 1,
                None if self.refill()? => continue,
                None if self.unread.is_empty() => return Ok(None),
                None => self.unread.len(),
            };
            let line = self.unread.start..self.unread.start + length;
            (self.unread.start, self.number) = (line.end, self.number + 1);
            if !self.buffer[line.clone()].trim_ascii().is_empty() {
                return Ok(Some((self.number, self.buffer[line].trim_ascii())));
            }
        }
    }

    fn refill(&mut self) -> io::Result<bool> {
        let kept = self.unread.len().min(MAX_LINE_BYTES);
        self.buffer.copy_within(self.unread.start..self.unread.start + kept, 0);
        let added = self.text.read(&mut self.buffer[kept..])?;
        self.unread = 0..kept + added;
        Ok(added > 0)
    }
}
