//! Text with nginx's `$variables`, from a directive of an imported file or an annotation of ingress-nginx.

use serde_json::{Value, json};

#[derive(Clone, Debug, PartialEq)]
pub enum Piece {
    Literal(String),
    /// A variable whose value depends on the request.
    Variable(String),
    /// A group of a regular expression that matched the request's path.
    Capture {
        regex: String,
        group: usize,
    },
}

/// No literal is empty, and no two are next to each other.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Text(Vec<Piece>);

/// The variables that a Tidegate template has, with its name for each.
const IN_TEMPLATES: [(&str, &str); 6] = [
    ("scheme", "scheme"),
    ("host", "host"),
    ("http_host", "authority"),
    ("uri", "path"),
    ("args", "query"),
    ("request_uri", "uri"),
];

impl Text {
    pub fn literal(text: &str) -> Self {
        Self::from_iter([Piece::Literal(text.to_owned())])
    }

    pub fn variable(name: &str) -> Self {
        Self(vec![Piece::Variable(name.to_owned())])
    }

    /// Splits `written` into literals and variables. `$1` is a variable too.
    pub fn parse(written: &str) -> Self {
        let mut parts = written.split('$');
        let mut pieces = vec![Piece::Literal(parts.next().unwrap_or_default().to_owned())];
        for part in parts {
            let (name, rest) = match part.strip_prefix('{').and_then(|inner| inner.split_once('}')) {
                Some(braced) => braced,
                None if part.starts_with(|c: char| c.is_ascii_digit()) => part.split_at(1),
                None => {
                    part.split_at(part.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(part.len()))
                }
            };
            pieces.extend([Piece::Variable(name.to_ascii_lowercase()), Piece::Literal(rest.to_owned())]);
        }
        Self::from_iter(pieces)
    }

    pub fn pieces(&self) -> &[Piece] {
        &self.0
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Roughly the bytes that it holds.
    pub fn size(&self) -> usize {
        let size = |piece: &Piece| match piece {
            Piece::Literal(text) | Piece::Variable(text) | Piece::Capture { regex: text, .. } => text.len() + 1,
        };
        self.0.iter().map(size).sum()
    }

    pub fn as_literal(&self) -> Option<&str> {
        match &self.0[..] {
            [] | [Piece::Literal(_)] => Some(self.start()),
            _ => None,
        }
    }

    pub fn as_variable(&self) -> Option<&str> {
        if let [Piece::Variable(name)] = &self.0[..] { Some(name) } else { None }
    }

    /// What precedes the first variable.
    pub fn start(&self) -> &str {
        if let Some(Piece::Literal(start)) = self.0.first() { start } else { "" }
    }

    /// Without the first `length` bytes of [`Self::start`].
    pub fn after(&self, length: usize) -> Self {
        let rest = self.0.iter().skip(usize::from(!self.start().is_empty())).cloned();
        Self::literal(self.start().get(length..).unwrap_or_default()).0.into_iter().chain(rest).collect()
    }

    pub fn then(&self, more: &Self) -> Self {
        self.0.iter().chain(&more.0).cloned().collect()
    }

    /// Without a final `$is_args$args`, if it has one.
    pub fn before_query(&self) -> Option<Self> {
        self.0.strip_suffix(Self::parse("$is_args$args").pieces()).map(|rest| Self(rest.to_vec()))
    }

    /// In the syntax of Tidegate's templates. `captured` is the one regular expression whose groups a route can use;
    /// the first capture sets it.
    pub fn template(&self, captured: &mut Option<String>) -> Option<String> {
        if let Some(start) = self.before_query().filter(|start| start.0.last() == Self::variable("uri").0.last()) {
            return Some(Self(start.0[..start.0.len() - 1].to_vec()).template(captured)? + "{uri}");
        }
        let mut template = String::new();
        for piece in &self.0 {
            let name = match piece {
                Piece::Literal(text) if text.contains('{') => return None,
                Piece::Literal(text) => {
                    template += text;
                    continue;
                }
                Piece::Variable(name) => IN_TEMPLATES.iter().find(|(own, _)| own == name)?.1.to_owned(),
                Piece::Capture { regex, .. } if captured.get_or_insert_with(|| regex.clone()) != regex => return None,
                Piece::Capture { group, .. } => group.to_string(),
            };
            template += &format!("{{{name}}}");
        }
        Some(template)
    }

    /// The keys of a `redirect` or a `rewrite` to this URL. The client's query is added only if the text ends with it.
    pub fn target(&self, captured: &mut Option<String>) -> Option<Value> {
        if let Some(start) = self.before_query() {
            return Some(json!({"to": start.template(captured)?}));
        }
        let to = self.template(captured)?;
        let has_query = to.contains("{uri}") || to.contains("{query}");
        Some(if has_query { json!({"to": to}) } else { json!({"to": to, "keep_query": false}) })
    }
}

impl FromIterator<Piece> for Text {
    fn from_iter<I: IntoIterator<Item = Piece>>(pieces: I) -> Self {
        let mut joined = Vec::new();
        for piece in pieces {
            match (joined.last_mut(), piece) {
                (_, Piece::Literal(text)) if text.is_empty() => {}
                (Some(Piece::Literal(last)), Piece::Literal(text)) => *last += &text,
                (_, piece) => joined.push(piece),
            }
        }
        Self(joined)
    }
}
