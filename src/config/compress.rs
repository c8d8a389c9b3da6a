//! A route's `compress`.

use std::sync::Arc;

use super::syntax::{As, Choice, Deserialize, Field, JsonSchema, NeedsOne, NonEmpty, OneOf, Plain, Section, Syntax};
use super::values::{Size, Whole};

/// # Compression
///
/// `compress: true` uses the defaults. Event streams, partial responses and responses that are already encoded or have
/// `Cache-Control: no-transform` are never compressed.
#[derive(Debug, Deserialize, JsonSchema)]
pub struct Compress {
    /// The encodings to offer. If the client likes several equally, the first of them is used.
    #[serde(with = "As::<NonEmpty<OneOf<Encoding>>>")]
    #[schemars(extend("default" = ["zstd", "br", "gzip"]))]
    pub encodings: Vec<Encoding>,
    /// How hard each encoding works.
    #[serde(with = "As::<Plain<Levels>>")]
    #[schemars(extend("default" = {}))]
    pub levels: Levels,
    /// A response with a smaller `Content-Length` is sent as it is.
    #[serde(with = "As::<Size>")]
    #[schemars(extend("default" = "1kB"))]
    pub min_size: u64,
    /// The content types to compress. A `*` at the start or the end stands for any text.
    #[serde(with = "As::<NonEmpty<MediaRange>>")]
    #[schemars(extend("default" = [
        "text/*", "*/json", "*+json", "*/xml", "*+xml", "*/javascript", "*/x-javascript", "*/x-ndjson", "*/yaml",
        "application/wasm", "font/ttf", "font/otf"
    ]))]
    pub types: Vec<MediaRange>,
}

impl Section for Compress {
    type Value = Arc<Self>;

    fn validate(self, _: &Field) -> Option<Self::Value> {
        Some(Arc::new(self))
    }
}

/// # Compression levels
///
/// A higher level gives smaller responses and takes more CPU time. The highest levels of zstd and brotli are too slow
/// for live traffic, so they are not offered.
#[derive(Debug, Deserialize, JsonSchema)]
pub struct Levels {
    /// This is like `gzip_comp_level` in nginx.
    #[serde(with = "As::<Whole<u8, 1, 9>>")]
    #[schemars(extend("default" = 4))]
    gzip: u8,
    /// The level of Zstandard.
    #[serde(with = "As::<Whole<u8, 1, 12>>")]
    #[schemars(extend("default" = 3))]
    zstd: u8,
    /// The quality of brotli.
    #[serde(with = "As::<Whole<u8, 1, 9>>")]
    #[schemars(extend("default" = 4))]
    br: u8,
}

impl Levels {
    pub fn of(&self, encoding: Encoding) -> u8 {
        match encoding {
            Encoding::Gzip => self.gzip,
            Encoding::Zstd => self.zstd,
            Encoding::Brotli => self.br,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Encoding {
    Gzip,
    Zstd,
    Brotli,
}

impl Encoding {
    /// Its name in `Accept-Encoding` and in the config.
    pub fn name(self) -> &'static str {
        match self {
            Self::Gzip => "gzip",
            Self::Zstd => "zstd",
            Self::Brotli => "br",
        }
    }
}

impl Choice for Encoding {
    fn choices() -> Vec<(&'static str, Self)> {
        [Self::Zstd, Self::Brotli, Self::Gzip].map(|encoding| (encoding.name(), encoding)).into()
    }
}

impl NeedsOne for OneOf<Encoding> {
    const IF_EMPTY: &str = "list at least one encoding, or write `compress: false`";
}

/// In lower case.
#[derive(Debug)]
pub enum MediaRange {
    Exact(String),
    StartsWith(String),
    EndsWith(String),
}

impl MediaRange {
    /// `media_type` must be in lower case.
    pub fn contains(&self, media_type: &str) -> bool {
        match self {
            Self::Exact(text) => media_type == text,
            Self::StartsWith(text) => media_type.starts_with(text),
            Self::EndsWith(text) => media_type.ends_with(text),
        }
    }
}

impl Syntax for MediaRange {
    type Value = Self;
    const NAME: &str = "content type";

    fn read(field: &Field) -> Option<Self> {
        field.parse(|text| {
            let text = if text == "*/*" { "*".to_owned() } else { text.to_ascii_lowercase() };
            let is_plain = |part: &str| !part.contains(['*', ';', ',', ' ']);
            match (text.strip_prefix('*'), text.strip_suffix('*')) {
                (Some(end), _) if is_plain(end) => Ok(Self::EndsWith(end.to_owned())),
                (_, Some(start)) if is_plain(start) => Ok(Self::StartsWith(start.to_owned())),
                _ if is_plain(&text) && text.contains('/') => Ok(Self::Exact(text)),
                _ => Err("expected one content type, such as application/json, text/* or \"*+json\""),
            }
        })
    }
}

impl NeedsOne for MediaRange {
    const IF_EMPTY: &str = "list at least one content type, or write `compress: false`";
}
