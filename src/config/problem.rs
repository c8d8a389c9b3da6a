//! What is wrong with a config, and where.

use std::fmt;

use super::provenance::{Position, Provenance};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Problem {
    pub provenance: Provenance,
    /// 0 when the problem has no line.
    pub line: usize,
    /// A path such as `routes.checkout.upstream`. It may be empty.
    pub key: String,
    pub message: String,
}

impl Problem {
    pub(super) fn at(position: &Position, message: impl Into<String>) -> Self {
        Self::at_key(position, "", message)
    }

    pub(super) fn at_key(position: &Position, key: &str, message: impl Into<String>) -> Self {
        let provenance = Provenance::clone(&position.provenance);
        Self { provenance, line: position.line, key: key.to_owned(), message: message.into() }
    }
}

/// Every problem of one config, in the order of their lines: those of the file first, then those of each included file
/// and each rule source.
#[derive(Clone, Debug, Default)]
pub struct Problems {
    file_name: String,
    list: Vec<Problem>,
}

impl Problems {
    pub(super) fn new(file_name: &str, problems: impl IntoIterator<Item = Problem>) -> Self {
        let mut list = Vec::from_iter(problems);
        list.sort();
        list.dedup();
        Self { file_name: file_name.to_owned(), list }
    }

    /// Each problem as `file:line: key: message`.
    pub fn lines(&self) -> impl Iterator<Item = String> {
        self.list.iter().map(|Problem { provenance, line, key, message }| {
            let name = provenance.name().unwrap_or(self.file_name.as_str().into());
            let line = if *line == 0 { String::new() } else { format!(":{line}") };
            let text = format!("{name}{line}: {key}{}{message}", if key.is_empty() { "" } else { ": " });
            text.replace(char::is_control, " ")
        })
    }
}

impl fmt::Display for Problems {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.lines().collect::<Vec<_>>().join("\n"))
    }
}

impl std::error::Error for Problems {}

/// The valid spelling that `written` is most likely a typo of.
pub fn nearest<'a>(written: &str, valid: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let written = written.get(..written.floor_char_boundary(100))?.to_lowercase();
    let distance = |name: &str| {
        let name = name.to_lowercase();
        let edits = strsim::damerau_levenshtein(&written, &name);
        // With more than one letter in three changed, it is another word.
        let is_typo = edits <= written.len().max(name.len()) / 3;
        // Such as `limits` for `rate_limits`.
        let lacks_words = written.split(['_', '-']).all(|word| name.split(['_', '-']).any(|other| other == word));
        (is_typo || lacks_words).then_some(edits)
    };
    valid.into_iter().filter_map(|name| Some((distance(name)?, name))).min().map(|(_, name)| name)
}

/// Suggests the nearest valid spelling. If none is near, lists the choices.
pub fn hint(written: &str, valid: &[&str]) -> String {
    match nearest(written, valid.iter().copied()) {
        Some(name) => format!("did you mean `{name}`?"),
        None if valid.is_empty() => "none is defined".to_owned(),
        None if valid.len() > 60 => format!("expected one of {}, …", valid[..60].join(", ")),
        None => format!("expected one of {}", valid.join(", ")),
    }
}
