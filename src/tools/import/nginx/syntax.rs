//! Parses one file into directives, by nginx's rules for words, quotes and comments.

use std::cell::Cell;
use std::fmt;
use std::iter::Peekable;
use std::rc::Rc;
use std::str::Chars;

use anyhow::{Result, bail, ensure};

/// The deepest nesting of blocks and includes together.
pub const MAX_DEPTH: usize = 32;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    pub file: Rc<str>,
    pub line: usize,
}

impl fmt::Display for Place {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}:{}", self.file, self.line)
    }
}

pub struct Directive {
    pub name: String,
    pub args: Vec<String>,
    pub block: Vec<Directive>,
    pub at: Place,
    /// It has been carried over, or has a note of its own.
    pub is_handled: Cell<bool>,
}

/// Two lines that say the same are still two directives.
impl PartialEq for Directive {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}

impl Directive {
    pub fn arg(&self, index: usize) -> &str {
        self.args.get(index).map_or("", String::as_str)
    }

    pub fn has(&self, flag: &str) -> bool {
        self.args.iter().any(|arg| arg == flag)
    }

    /// The value of `name=value`.
    pub fn option(&self, name: &str) -> Option<&str> {
        self.args.iter().find_map(|arg| arg.strip_prefix(name)?.strip_prefix('='))
    }

    /// Whether `other` is this directive, or is somewhere inside it.
    pub fn contains(&self, other: &Self) -> bool {
        self == other || self.block.iter().any(|inner| inner.contains(other))
    }

    /// Marks what is inside this block as handled, apart from nested locations.
    pub fn handle_own_lines(&self) {
        for line in self.block.iter().filter(|line| line.name != "location") {
            line.handle_whole();
        }
    }

    /// Marks this directive and all those inside it as handled.
    pub fn handle_whole(&self) {
        self.is_handled.set(true);
        self.block.iter().for_each(Self::handle_whole);
    }
}

pub fn parse(text: &str, file: &str, depth: usize) -> Result<Vec<Directive>> {
    Parser { chars: text.chars().peekable(), at: Place { file: file.into(), line: 1 } }.block(depth, None)
}

struct Parser<'a> {
    chars: Peekable<Chars<'a>>,
    at: Place,
}

impl Parser<'_> {
    fn next(&mut self) -> Option<char> {
        self.chars.next().inspect(|c| self.at.line += usize::from(*c == '\n'))
    }

    fn block(&mut self, depth: usize, opened: Option<&Place>) -> Result<Vec<Directive>> {
        ensure!(depth <= MAX_DEPTH, "{}: blocks and includes are nested more than {MAX_DEPTH} deep", self.at);
        let (mut directives, mut words, mut at) = (Vec::new(), Vec::<String>::new(), self.at.clone());
        loop {
            match (self.next(), opened) {
                (None | Some('}'), _) if !words.is_empty() => bail!("{at}: this directive does not end in ;"),
                (None, None) | (Some('}'), Some(_)) => return Ok(directives),
                (None, Some(opened)) => bail!("{opened}: this block is not closed"),
                (Some(end @ ('}' | ';' | '{')), _) if words.is_empty() => bail!("{}: unexpected {end}", self.at),
                (Some(end @ (';' | '{')), _) => {
                    let (name, args) = (words.remove(0), std::mem::take(&mut words));
                    let block = match end {
                        ';' => Vec::new(),
                        _ if name.ends_with("_by_lua_block") => self.skip_code(&at).map(|()| Vec::new())?,
                        _ => self.block(depth + 1, Some(&at))?,
                    };
                    directives.push(Directive { name, args, block, at: at.clone(), is_handled: false.into() });
                }
                (Some('#'), _) => while self.next().is_some_and(|c| c != '\n') {},
                (Some(first), _) if is_space(first) => {}
                (Some(first), _) => {
                    if words.is_empty() {
                        at = self.at.clone();
                    }
                    words.push(self.word(first)?);
                }
            }
        }
    }

    fn word(&mut self, first: char) -> Result<String> {
        let (quote, began) = (matches!(first, '"' | '\'').then_some(first), self.at.clone());
        let (mut word, mut current) = (String::new(), if quote.is_some() { self.next() } else { Some(first) });
        loop {
            match current {
                None => bail!("{began}: this quote is not closed"),
                Some(_) if current == quote => return Ok(word),
                Some('\\') => match self.next() {
                    Some(escaped @ ('"' | '\'' | '\\')) => word.push(escaped),
                    Some('n') => word.push('\n'),
                    Some('r') => word.push('\r'),
                    Some('t') => word.push('\t'),
                    other => word.extend(Some('\\').into_iter().chain(other)),
                },
                Some('\r') if self.chars.peek() == Some(&'\n') => {}
                Some(c) => word.push(c),
            }
            let ends = |c: &char| is_space(*c) || *c == ';' || (*c == '{' && !word.ends_with('$'));
            if quote.is_none() && self.chars.peek().is_none_or(ends) {
                return Ok(word);
            }
            current = self.next();
        }
    }

    /// Lua has other rules for words, so only its braces are followed.
    fn skip_code(&mut self, opened: &Place) -> Result<()> {
        let mut open = 1_usize;
        while open > 0 {
            match self.next() {
                Some('{') => open += 1,
                Some('}') => open -= 1,
                Some('-') if self.chars.peek() == Some(&'-') => while self.next().is_some_and(|c| c != '\n') {},
                Some(quote @ ('"' | '\'')) => _ = self.word(quote)?,
                Some(_) => {}
                None => bail!("{opened}: this block is not closed"),
            }
        }
        Ok(())
    }
}

fn is_space(c: char) -> bool {
    matches!(c, ' ' | '\t' | '\r' | '\n')
}
