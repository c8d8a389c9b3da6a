//! Reads answers from bytes, by RFC 9112. Whatever could make one answer pass for part of another is refused, or ends
//! the connection.

mod body;
mod chunked;
mod head;

use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue};

pub use body::{Decoder, Step};
pub use head::{Head, HeadParser};

use super::Error;

/// Adds a field that httparse found in `buffer`. The value shares the buffer.
fn append_field(fields: &mut HeaderMap, field: &httparse::Header, buffer: &Bytes) -> Result<(), Error> {
    let name = HeaderName::from_bytes(field.name.as_bytes()).map_err(|_| Error::Malformed("a bad header name"))?;
    let value = HeaderValue::from_maybe_shared(buffer.slice_ref(field.value));
    fields.append(name, value.map_err(|_| Error::Malformed("a bad header value"))?);
    Ok(())
}
