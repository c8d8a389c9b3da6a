//! The paths and hosts that routes match.

use percent_encoding::percent_decode_str;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pattern {
    pub segments: Vec<Segment>,
    pub ending: Ending,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Segment {
    /// Percent-decoded.
    Literal(Vec<u8>),
    Param(String),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Ending {
    Exact {
        slash: bool,
    },
    /// `{*name}`: one or more further segments.
    Rest(String),
    Prefix,
}

impl Pattern {
    pub fn parse(text: &str, is_prefix: bool) -> Result<Self, String> {
        if !text.starts_with('/') {
            return Err("must start with /".to_owned());
        }
        if text.contains(['?', '#', ';']) {
            return Err("routes match the path alone, without ?, # or ;".to_owned());
        }
        let slash = text.ends_with('/');
        let mut pattern =
            Self { segments: Vec::new(), ending: if is_prefix { Ending::Prefix } else { Ending::Exact { slash } } };
        for segment in text.split('/').filter(|segment| !segment.is_empty()) {
            let name = segment
                .strip_prefix('{')
                .and_then(|rest| rest.strip_suffix('}'))
                .filter(|name| !name.contains(['{', '}']));
            if matches!(pattern.ending, Ending::Rest(_)) {
                return Err("{*name} must come last".to_owned());
            }
            if name.is_some_and(|name| pattern.params().any(|(_, earlier)| earlier == name.trim_start_matches('*'))) {
                return Err(format!("{segment} appears twice"));
            }
            match name {
                Some("" | "*") => return Err("a parameter needs a name, as in {id}".to_owned()),
                Some(name) if name.starts_with('*') => pattern.ending = Ending::Rest(name[1..].to_owned()),
                Some(name) => pattern.segments.push(Segment::Param(name.to_owned())),
                None if segment.contains(['{', '}']) => {
                    return Err("a parameter is a whole segment, as in /users/{id}".to_owned());
                }
                None if segment.contains('*') => {
                    return Err("for everything below a path, use `prefix` without *".to_owned());
                }
                None if segment.starts_with(':') => return Err(format!("write a parameter as {{{}}}", &segment[1..])),
                None if matches!(segment, "." | "..") => return Err("dot segments never match".to_owned()),
                None => pattern.segments.push(Segment::Literal(percent_decode_str(segment).collect())),
            }
        }
        Ok(pattern)
    }

    /// The pattern as a config writes it. A prefix ends with `/*`.
    pub fn template(&self) -> String {
        let mut text = String::new();
        for segment in &self.segments {
            text += &match segment {
                Segment::Literal(bytes) => format!("/{}", String::from_utf8_lossy(bytes)),
                Segment::Param(name) => format!("/{{{name}}}"),
            };
        }
        match &self.ending {
            Ending::Exact { slash } => text + if *slash { "/" } else { "" },
            Ending::Rest(name) => format!("{text}/{{*{name}}}"),
            Ending::Prefix => text + "/*",
        }
    }

    /// Each parameter's segment number and name.
    pub fn params(&self) -> impl Iterator<Item = (usize, &str)> {
        let single = self.segments.iter().enumerate().filter_map(|(index, segment)| match segment {
            Segment::Param(name) => Some((index, name.as_str())),
            Segment::Literal(_) => None,
        });
        single.chain(if let Ending::Rest(name) = &self.ending {
            Some((self.segments.len(), name.as_str()))
        } else {
            None
        })
    }

    /// Equal for two patterns that match the same paths.
    pub(super) fn shape(&self, strict: bool) -> (Vec<Option<Vec<u8>>>, char, bool) {
        let segments = self.segments.iter().map(|segment| match segment {
            Segment::Literal(text) => Some(if strict { text.clone() } else { text.to_ascii_lowercase() }),
            Segment::Param(_) => None,
        });
        let ending = match self.ending {
            Ending::Exact { slash } if slash && strict => '/',
            Ending::Exact { .. } => '$',
            Ending::Rest(_) => '+',
            Ending::Prefix => '*',
        };
        (segments.collect(), ending, strict)
    }
}

/// A host in lower case; `*.example.com` becomes `.example.com`.
pub fn parse_host(text: &str) -> Result<String, &'static str> {
    let host = text.strip_prefix('*').filter(|rest| rest.starts_with('.')).unwrap_or(text).trim_end_matches('.');
    let is_ipv6 = host
        .strip_prefix('[')
        .and_then(|rest| rest.strip_suffix(']'))
        .is_some_and(|ip| ip.parse::<std::net::Ipv6Addr>().is_ok());
    let is_name = !host.is_empty()
        && !text.starts_with('.')
        && host.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
    if !is_ipv6 && !is_name {
        return Err("expected a host such as api.example.com or \"*.example.com\", with no scheme or port");
    }
    Ok(host.to_ascii_lowercase())
}

/// A host, then each wildcard that covers it.
pub fn covering(host: &str) -> impl Iterator<Item = &str> {
    std::iter::once(host).chain(host.match_indices('.').map(|(dot, _)| &host[dot..]))
}
