//! Text in which `{name}` stands for a part of the request: a path, a redirect's URL or a header's value.

use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

use super::syntax::{Field, Syntax};

/// The variables that every route has. A parameter of the same name takes a variable's place.
pub const REQUEST_VARIABLES: [&str; 6] = ["scheme", "host", "authority", "path", "query", "uri"];

const NOT_IN_URL: &AsciiSet = &CONTROLS.add(b' ').add(b'"').add(b'<').add(b'>').add(b'\\').add(b'`');

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Template(pub Vec<Piece>);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Piece {
    Text(String),
    Variable(String),
}

impl Template {
    pub(super) fn parse(text: &str) -> Result<Self, &'static str> {
        if text.contains(char::is_control) {
            return Err("this cannot hold line breaks or control characters");
        }
        let (mut pieces, mut rest) = (Vec::new(), text);
        while let Some((literal, after)) = rest.split_once('{') {
            let (name, after) = after.split_once('}').ok_or("a { is not closed")?;
            pieces.push(Piece::Text(literal.to_owned()));
            pieces.push(Piece::Variable(name.trim_start_matches('*').to_owned()));
            rest = after;
        }
        pieces.push(Piece::Text(rest.to_owned()));
        pieces.retain(|piece| !matches!(piece, Piece::Text(text) if text.is_empty()));
        Ok(Self(pieces))
    }

    /// What follows the host in a URL.
    pub fn parse_after_host(text: &str) -> Result<Self, &'static str> {
        if text.split(['?', '#']).take(1).flat_map(|path| path.split('/')).any(|segment| matches!(segment, "." | ".."))
        {
            return Err("write the path without . and .. segments");
        }
        let mut template = Self::parse(text)?;
        for piece in &mut template.0 {
            if let Piece::Text(text) = piece {
                *text = utf8_percent_encode(text, NOT_IN_URL).to_string();
            }
        }
        Ok(template)
    }

    pub fn variables(&self) -> impl Iterator<Item = &str> {
        self.0.iter().filter_map(|piece| if let Piece::Variable(name) = piece { Some(name.as_str()) } else { None })
    }
}

/// Percent-encodes what cannot stand in a URL's path. What is encoded already stays as it is.
pub fn escape_path(path: &str) -> String {
    utf8_percent_encode(path, const { &NOT_IN_URL.add(b'?').add(b'#').add(b'{').add(b'}') }).to_string()
}

impl Syntax for Template {
    type Value = Self;
    const NAME: &str = "template";

    fn read(field: &Field) -> Option<Self> {
        field.parse_secret(Self::parse)
    }
}

/// A path, with or without a query, to request from an upstream.
pub(super) struct UpstreamPath;

impl Syntax for UpstreamPath {
    type Value = Template;
    const NAME: &str = "path template";

    fn read(field: &Field) -> Option<Self::Value> {
        field.parse(|text| {
            if !text.starts_with(['/', '{']) || text.contains('#') {
                return Err("expected a path such as /cached/{id}");
            }
            Template::parse_after_host(text)
        })
    }
}
