//! Scans JSON that arrives in pieces, in constant memory. A parser would have to hold each string whole.
//!
//! It checks nothing, and skips what lies between documents. So it also reads JSON lines, and the `data:` lines of an
//! event stream.

use smallvec::SmallVec;

/// No more of a key, a number or a string is kept.
const MAX_KEPT_BYTES: usize = 128;
/// Below this depth, objects are read as if they were arrays.
const MAX_DEPTH: usize = u128::BITS as usize;
/// A longer [`Opening`] is not kept.
const MAX_OPENING_BYTES: usize = 1024;

/// A `path` has one name for each object around the value. Arrays do not show in it.
///
/// What a visitor names and wants must depend on nothing that it has been shown.
pub trait Visitor {
    /// What a key means to this visitor. The default is for the keys that mean nothing.
    type Name: Copy + Default;

    /// `depth` is the number of objects around this key's own.
    fn name(&self, key: &[u8], depth: usize) -> Self::Name;

    fn wants_scalar(&self, _path: &[Self::Name]) -> bool {
        true
    }

    /// A number, `true`, `false` or `null`.
    fn scalar(&mut self, path: &[Self::Name], text: &[u8]);

    fn wants_string(&self, path: &[Self::Name]) -> bool;

    fn string(&mut self, path: &[Self::Name], text: &Text);

    /// An outermost object has ended.
    fn end_of_object(&mut self) {}
}

/// What is known of a string.
#[derive(Default)]
pub struct Text {
    /// Its first bytes, with escapes undone.
    pub start: SmallVec<[u8; MAX_KEPT_BYTES]>,
    pub has_space: bool,
    /// In hundredths of a token.
    weight: u64,
}

/// About how many hundredths of a token each byte makes in the tokenizers of today's models.
const WEIGHTS: [u8; 256] = {
    let (mut weights, mut byte) = ([0; 256], 0);
    while byte < 256 {
        weights[byte] = match byte as u8 {
            b'a'..=b'z' | b' ' => 22,
            b'A'..=b'Z' => 45,
            b'0'..=b'9' => 55,
            0..0x80 => 60,
            // The first byte of a character stands for all of it.
            0x80..0xc0 => 0,
            0xc0..0xe0 => 35,
            0xe0..0xf0 => 100,
            0xf0.. => 150,
        };
        byte += 1;
    }
    weights
};

impl Text {
    /// An estimate of its length in tokens.
    pub fn tokens(&self) -> u64 {
        if self.weight == 0 { 0 } else { ((self.weight + 50) / 100).max(1) }
    }

    fn keep(&mut self, bytes: &[u8]) {
        self.start.extend_from_slice(&bytes[..bytes.len().min(MAX_KEPT_BYTES - self.start.len())]);
    }

    fn weigh(&mut self, bytes: &[u8]) {
        self.keep(bytes);
        self.has_space = self.has_space || bytes.contains(&b' ');
        self.weight += bytes.iter().map(|byte| u64::from(WEIGHTS[usize::from(*byte)])).sum::<u64>();
    }

    /// Half of a surrogate pair is not kept, and weighs half as much as the pair.
    fn add_escaped(&mut self, code_point: u32) {
        match char::from_u32(code_point) {
            Some(letter) => self.weigh(letter.encode_utf8(&mut [0; 4]).as_bytes()),
            None => self.weight += u64::from(WEIGHTS[0xf0] / 2),
        }
    }

    fn clear(&mut self) {
        self.start.clear();
        (self.has_space, self.weight) = (false, 0);
    }
}

/// The character that a backslash and `letter` stand for.
fn unescaped(letter: u8) -> u8 {
    match letter {
        b'b' => 8,
        b'f' => 12,
        b'n' => b'\n',
        b'r' => b'\r',
        b't' => b'\t',
        itself => itself,
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    Key,
    Wanted,
    Skipped,
}

#[derive(Clone, Copy)]
enum Position {
    BetweenValues,
    InScalar,
    InString(Role),
    AfterBackslash(Role),
    /// With the number of hex digits that are still to come, and the value of those before.
    InCodePoint(Role, u8, u32),
}

/// The containers that are open.
#[derive(Default)]
struct Nesting<Name> {
    depth: usize,
    /// A bit for each depth, set if that container is an object.
    objects: u128,
    path: Vec<Name>,
}

/// The start of an earlier document, up to the first value that was wanted. Most of an event in a stream is such a
/// start that repeats the last one's, so it is compared and not read again.
#[derive(Default)]
struct Opening<Name> {
    text: Vec<u8>,
    nesting: Nesting<Name>,
}

pub struct Scanner<V: Visitor> {
    pub visitor: V,
    position: Position,
    nesting: Nesting<V::Name>,
    expects_key: bool,
    text: Text,
    opening: Opening<V::Name>,
}

impl<V: Visitor> Scanner<V> {
    pub fn new(visitor: V) -> Self {
        let (nesting, text, opening) = Default::default();
        Self { visitor, position: Position::BetweenValues, nesting, expects_key: false, text, opening }
    }

    pub fn feed(&mut self, mut bytes: &[u8]) {
        // The bytes from the start of the document on, until something in it has been wanted.
        let mut document = None;
        while let Some((&first, rest)) = bytes.split_first() {
            bytes = match self.position {
                Position::BetweenValues if self.nesting.depth == 0 => self.begin_document(bytes, &mut document),
                Position::BetweenValues => self.read_structure(bytes, &mut document),
                Position::InScalar => self.read_scalar(bytes),
                Position::InString(role) => self.read_string(bytes, role),
                Position::AfterBackslash(role) if first == b'u' => {
                    self.position = Position::InCodePoint(role, 4, 0);
                    rest
                }
                Position::AfterBackslash(role) => {
                    self.text.add_escaped(unescaped(first).into());
                    self.position = Position::InString(role);
                    rest
                }
                Position::InCodePoint(role, left, value) => {
                    let value = value << 4 | char::from(first).to_digit(16).unwrap_or(0);
                    if left > 1 {
                        self.position = Position::InCodePoint(role, left - 1, value);
                    } else {
                        self.text.add_escaped(value);
                        self.position = Position::InString(role);
                    }
                    rest
                }
            };
        }
    }

    /// Reports a string that was cut off, since its text has been sent all the same.
    pub fn finish(&mut self) {
        if let Position::InString(role) | Position::AfterBackslash(role) | Position::InCodePoint(role, ..) =
            self.position
        {
            self.end_string(role);
        }
    }

    /// Each of these returns the bytes that it has not read.
    fn begin_document<'a>(&mut self, bytes: &'a [u8], document: &mut Option<&'a [u8]>) -> &'a [u8] {
        let Some(start) = bytes.iter().position(|byte| matches!(byte, b'{' | b'[')) else { return &[] };
        let (bytes, Opening { text, nesting }) = (&bytes[start..], &self.opening);
        if let Some(rest) = bytes.strip_prefix(&text[..]).filter(|_| !text.is_empty()) {
            self.nesting.copy_from(nesting);
            *document = None;
            return rest;
        }
        // The objects in an array end without their document ending, and the visitor is told of that.
        *document = (bytes[0] == b'{').then_some(bytes);
        self.open(bytes[0] == b'{');
        &bytes[1..]
    }

    fn read_structure<'a>(&mut self, bytes: &'a [u8], document: &mut Option<&'a [u8]>) -> &'a [u8] {
        for (index, byte) in bytes.iter().enumerate() {
            match byte {
                b'{' | b'[' => self.open(*byte == b'{'),
                b'}' | b']' => {
                    self.close();
                    if self.nesting.depth == 0 {
                        return &bytes[index + 1..];
                    }
                }
                b',' => self.expects_key = self.nesting.is_in_object(),
                b':' | b' ' | b'\t' | b'\r' | b'\n' => {}
                b'"' if self.expects_key => return self.read_string(&bytes[index + 1..], Role::Key),
                b'"' if self.visitor.wants_string(&self.nesting.path) => {
                    if let Some(document) = document.take() {
                        self.keep_opening(&document[..document.len() - bytes[index..].len()]);
                    }
                    return self.read_string(&bytes[index + 1..], Role::Wanted);
                }
                b'"' => return self.read_string(&bytes[index + 1..], Role::Skipped),
                _ => {
                    document.take_if(|_| self.visitor.wants_scalar(&self.nesting.path));
                    return self.read_scalar(&bytes[index..]);
                }
            }
        }
        &[]
    }

    fn keep_opening(&mut self, text: &[u8]) {
        if text.len() <= MAX_OPENING_BYTES {
            text.clone_into(&mut self.opening.text);
            self.opening.nesting.copy_from(&self.nesting);
        }
    }

    fn read_scalar<'a>(&mut self, bytes: &'a [u8]) -> &'a [u8] {
        let ends_scalar =
            |byte: &u8| byte.is_ascii_whitespace() || matches!(byte, b',' | b':' | b'"' | b'[' | b']' | b'{' | b'}');
        let end = bytes.iter().position(ends_scalar);
        let (scalar, rest) = bytes.split_at(end.unwrap_or(bytes.len()));
        if !self.expects_key && self.visitor.wants_scalar(&self.nesting.path) {
            self.text.keep(scalar);
            if end.is_some() {
                self.visitor.scalar(&self.nesting.path, &self.text.start);
                self.text.clear();
            }
        }
        self.position = if end.is_some() { Position::BetweenValues } else { Position::InScalar };
        rest
    }

    fn read_string<'a>(&mut self, bytes: &'a [u8], role: Role) -> &'a [u8] {
        let end = memchr::memchr2(b'"', b'\\', bytes);
        let plain = &bytes[..end.unwrap_or(bytes.len())];
        match role {
            Role::Key => self.text.keep(plain),
            Role::Wanted => self.text.weigh(plain),
            Role::Skipped => {}
        }
        match end.map(|end| bytes[end]) {
            None => self.position = Position::InString(role),
            Some(b'\\') => self.position = Position::AfterBackslash(role),
            Some(_) => self.end_string(role),
        }
        end.map_or(&[], |end| &bytes[end + 1..])
    }

    fn end_string(&mut self, role: Role) {
        let path = &mut self.nesting.path;
        match (role, path.len()) {
            (Role::Key, length @ 1..) => path[length - 1] = self.visitor.name(&self.text.start, length - 1),
            (Role::Wanted, _) => self.visitor.string(path, &self.text),
            _ => {}
        }
        self.text.clear();
        (self.position, self.expects_key) = (Position::BetweenValues, false);
    }

    fn open(&mut self, is_object: bool) {
        let nesting = &mut self.nesting;
        if nesting.depth < MAX_DEPTH {
            nesting.objects = nesting.objects & !(1 << nesting.depth) | u128::from(is_object) << nesting.depth;
        }
        nesting.depth += 1;
        self.expects_key = nesting.is_in_object();
        if self.expects_key {
            nesting.path.push(V::Name::default());
        }
    }

    fn close(&mut self) {
        if self.nesting.is_in_object() {
            self.nesting.path.pop();
            if self.nesting.path.is_empty() {
                self.visitor.end_of_object();
            }
        }
        self.nesting.depth -= 1;
        self.expects_key = false;
    }
}

impl<Name: Copy> Nesting<Name> {
    fn is_in_object(&self) -> bool {
        (1..=MAX_DEPTH).contains(&self.depth) && self.objects >> (self.depth - 1) & 1 == 1
    }

    /// Unlike a clone, this keeps the room that the path has.
    fn copy_from(&mut self, other: &Self) {
        (self.depth, self.objects) = (other.depth, other.objects);
        self.path.clone_from(&other.path);
    }
}
