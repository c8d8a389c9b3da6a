use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

use super::PATIENCE;

/// A request or a response, as it was on the wire.
#[derive(Clone, Debug, Default)]
pub struct Message {
    pub first_line: String,
    pub status: u16,
    pub headers: Vec<(String, String)>,
    pub body: Vec<u8>,
}

impl Message {
    pub fn all(&self, name: &str) -> Vec<&str> {
        self.headers.iter().filter(|(other, _)| other.eq_ignore_ascii_case(name)).map(|(_, value)| &**value).collect()
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.all(name).first().copied()
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into_owned()
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap_or_else(|_| panic!("not JSON: {} {}", self.first_line, self.text()))
    }
}

/// One end of an HTTP/1 connection.
pub struct Wire(pub BufReader<TcpStream>);

impl Wire {
    pub fn to(address: SocketAddr) -> Self {
        Self::on(TcpStream::connect(address).unwrap())
    }

    pub fn on(stream: TcpStream) -> Self {
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        stream.set_nodelay(true).unwrap();
        Self(BufReader::new(stream))
    }

    pub fn try_write(&mut self, bytes: impl AsRef<[u8]>) -> io::Result<()> {
        self.0.get_mut().write_all(bytes.as_ref())
    }

    pub fn write(&mut self, bytes: impl AsRef<[u8]>) -> &mut Self {
        self.try_write(bytes).unwrap();
        self
    }

    pub fn finish(&mut self) {
        _ = self.0.get_ref().shutdown(std::net::Shutdown::Both);
    }

    /// `line` is such as "GET /path". `Host` and `Content-Length` are added where they are missing.
    pub fn begin(&mut self, line: &str, headers: &[&str], body: &[u8]) -> &mut Self {
        let lacks = |name: &str| !headers.iter().any(|header| header.to_lowercase().starts_with(name));
        let mut head = format!("{line} HTTP/1.1\r\n{}", if lacks("host:") { "Host: localhost\r\n" } else { "" });
        for header in headers {
            head += &format!("{header}\r\n");
        }
        if !body.is_empty() && lacks("content-length") && lacks("transfer-encoding") {
            head += &format!("Content-Length: {}\r\n", body.len());
        }
        // The gateway may rightly answer and close before all of it is sent.
        _ = self.try_write([head.as_bytes(), b"\r\n", body].concat());
        self
    }

    #[track_caller]
    pub fn send(&mut self, line: &str, headers: &[&str], body: &[u8]) -> Message {
        self.begin(line, headers, body);
        if line.starts_with("HEAD") { self.head() } else { self.message() }.unwrap()
    }

    #[track_caller]
    pub fn get(&mut self, path: &str) -> Message {
        self.send(&format!("GET {path}"), &[], b"")
    }

    pub fn line(&mut self) -> io::Result<String> {
        let mut line = String::new();
        self.0.read_line(&mut line)?;
        line.strip_suffix("\r\n").map(str::to_owned).ok_or(io::ErrorKind::UnexpectedEof.into())
    }

    pub fn head(&mut self) -> io::Result<Message> {
        let first_line = self.line()?;
        let status = first_line.split(' ').nth(1).and_then(|status| status.parse().ok()).unwrap_or(0);
        let mut message = Message { first_line, status, ..Message::default() };
        while let Some((name, value)) = self.line()?.split_once(':') {
            message.headers.push((name.to_owned(), value.trim().to_owned()));
        }
        Ok(message)
    }

    /// Fails unless the body is complete.
    pub fn message(&mut self) -> io::Result<Message> {
        let head = self.head()?;
        self.with_body(head)
    }

    pub fn with_body(&mut self, mut message: Message) -> io::Result<Message> {
        if matches!(message.status, 100..200 | 204 | 304) {
            return Ok(message);
        }
        if message.header("transfer-encoding").is_some() {
            while let Some(chunk) = self.chunk()? {
                message.body.extend(chunk);
            }
        } else if let Some(length) = message.header("content-length") {
            message.body = self.bytes(length.parse().unwrap())?;
        } else if message.status != 0 {
            self.0.read_to_end(&mut message.body)?;
        }
        Ok(message)
    }

    pub fn chunk(&mut self) -> io::Result<Option<Vec<u8>>> {
        let length = usize::from_str_radix(&self.line()?, 16).map_err(io::Error::other)?;
        let chunk = self.bytes(length)?;
        while !self.line()?.is_empty() {}
        Ok((length > 0).then_some(chunk))
    }

    pub fn bytes(&mut self, length: usize) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; length];
        self.0.read_exact(&mut bytes).map(|()| bytes)
    }

    /// Reads until the other end closes, and gives what came before that.
    #[track_caller]
    pub fn until_closed(&mut self) -> String {
        let mut rest = Vec::new();
        let error = self.0.read_to_end(&mut rest).err().map(|error| error.kind());
        assert!(matches!(error, None | Some(io::ErrorKind::ConnectionReset)), "the connection stayed open: {error:?}");
        String::from_utf8_lossy(&rest).into_owned()
    }
}

/// The header for `USER:PASSWORD`.
pub fn basic(credentials: &str) -> String {
    format!("Authorization: Basic {}", BASE64_STANDARD.encode(credentials))
}
