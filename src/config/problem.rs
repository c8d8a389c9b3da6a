//! What is wrong with a config, and where.

use std::fmt;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Problem {
    /// 0 when the file as a whole is meant.
    pub line: usize,
    /// A path such as `routes.checkout.upstream`; may be empty.
    pub key: String,
    pub message: String,
}

impl Problem {
    pub fn at(line: usize, message: impl Into<String>) -> Self {
        Self { line, key: String::new(), message: message.into() }
    }
}

/// Every problem of one config, in the order of its lines.
#[derive(Clone, Debug, Default)]
pub struct Problems {
    /// The file and its layers, each with the number of lines before it.
    texts: Vec<(String, usize)>,
    list: Vec<Problem>,
}

impl Problems {
    pub(super) fn new(texts: &[(String, usize)], mut list: Vec<Problem>) -> Self {
        list.sort();
        list.dedup();
        Self { texts: texts.to_vec(), list }
    }

    /// Each as `file:line: key: message`.
    pub fn lines(&self) -> impl Iterator<Item = String> {
        self.list.iter().filter_map(|Problem { line, key, message }| {
            let (name, before) = self.texts.iter().rfind(|(_, before)| before <= line)?;
            let line = if line == before { String::new() } else { format!(":{}", line - before) };
            let text = format!("{name}{line}: {key}{}{message}", if key.is_empty() { "" } else { ": " });
            Some(text.replace(char::is_control, " "))
        })
    }
}

impl fmt::Display for Problems {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.lines().collect::<Vec<_>>().join("\n"))
    }
}

impl std::error::Error for Problems {}

/// The valid spelling that `written` is most likely a slip of.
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

/// The nearest valid spelling as a question, or else the choices.
pub fn hint(written: &str, valid: &[&str]) -> String {
    match nearest(written, valid.iter().copied()) {
        Some(name) => format!("did you mean `{name}`?"),
        None if valid.is_empty() => "none is defined".to_owned(),
        None if valid.len() > 30 => format!("expected one of {}, …", valid[..30].join(", ")),
        None => format!("expected one of {}", valid.join(", ")),
    }
}
