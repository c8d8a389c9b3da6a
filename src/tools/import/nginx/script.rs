//! Runs a block's `set`, `if`, `rewrite`, `return` and `break`, in order, as nginx does before it checks access.

use std::ops::ControlFlow;

use super::comparisons::Comparison;
use super::request::Request;
use super::syntax::Directive;
use super::variables::{is_built_in, name_of, unknown};
use super::{Obstacle, access};
use crate::config::nginx_text::Text;

pub struct Answer<'a> {
    pub directive: &'a Directive,
    pub status: u16,
    /// The body, or the URL of a redirect.
    pub text: Text,
}

#[derive(Default)]
pub struct Outcome<'a> {
    pub answer: Option<Answer<'a>>,
    /// The `rewrite` after which nginx looks for a location again.
    pub restart: Option<&'a Directive>,
    /// The path was rewritten, and stays in this location.
    pub has_new_path: bool,
    /// The last `if` that held. Its settings apply on top of the location's.
    pub branch: Option<&'a Directive>,
}

type Step<'a> = Result<ControlFlow<()>, Obstacle<'a>>;

impl<'a> Request<'a> {
    pub fn run(&mut self, block: &'a [Directive]) -> Result<Outcome<'a>, Obstacle<'a>> {
        let mut outcome = Outcome::default();
        self.run_block(block, &mut outcome).map(|_| outcome)
    }

    fn run_block(&mut self, block: &'a [Directive], outcome: &mut Outcome<'a>) -> Step<'a> {
        for directive in block {
            let flow = match &*directive.name {
                "set" => self.run_set(directive)?,
                "if" => self.run_if(directive, outcome)?,
                "rewrite" => self.run_rewrite(directive, outcome)?,
                "return" => {
                    let numbered = directive.arg(0).parse().map(|status| (status, directive.arg(1)));
                    let (status, text) = numbered.unwrap_or((302, directive.arg(0)));
                    outcome.answer = Some(Answer { directive, status, text: self.expand(text) });
                    ControlFlow::Break(())
                }
                "break" => outcome.stay(),
                "include" => return Err(access::cannot_apply(directive)),
                _ => continue,
            };
            if flow.is_break() {
                return Ok(flow);
            }
        }
        Ok(ControlFlow::Continue(()))
    }

    fn run_set(&mut self, set: &'a Directive) -> Step<'a> {
        let name = name_of(set.arg(0));
        if is_built_in(&name) {
            return Err(Obstacle::new(set, format!("changing ${name} has no equivalent")));
        }
        if name == "limit_rate" {
            self.notes.add(set, "responses are sent at full speed");
        }
        let value = self.expand(set.arg(1));
        self.variables.insert(name, value);
        Ok(ControlFlow::Continue(()))
    }

    fn run_if(&mut self, condition: &'a Directive, outcome: &mut Outcome<'a>) -> Step<'a> {
        let decides = |inner: &Directive| {
            let sets_request = inner.name == "set" && is_built_in(&name_of(inner.arg(0)));
            access::restricts(inner) || inner.name.ends_with("_pass") || inner.name == "break" || sets_request
        };
        condition.is_handled.set(true);
        match self.holds(condition) {
            Some(true) => {
                outcome.branch = Some(condition);
                return self.run_block(&condition.block, outcome);
            }
            Some(false) => {}
            None if condition.block.iter().any(decides) => {
                condition.handle_whole();
                return Err(Obstacle::guard(condition, "no route can test this condition"));
            }
            None => {
                condition.handle_whole();
                self.notes.add(condition, "no route can test this condition, so the block is left out");
                let assigned = condition.block.iter().filter(|inner| inner.name == "set");
                self.variables.extend(assigned.map(|set| (name_of(set.arg(0)), unknown())));
            }
        }
        Ok(ControlFlow::Continue(()))
    }

    fn holds(&mut self, condition: &Directive) -> Option<bool> {
        let (subject, operator, operand) = match words_of(condition)?[..] {
            [subject] => (subject, "", ""),
            [operator, file] => return self.file_exists(condition, file).map(|is| is != operator.starts_with('!')),
            [subject, operator, operand] => (subject, operator, operand),
            _ => return None,
        };
        let comparison = match operator.trim_start_matches('!') {
            "" => Comparison::IsSet,
            "=" => Comparison::Equals(self.expand(operand).as_literal()?.to_owned()),
            "~" => Comparison::Matches(operand.to_owned()),
            "~*" => Comparison::Matches(format!("(?i){operand}")),
            _ => return None,
        };
        let subject = self.expand(subject);
        Some(self.compare(condition, &subject, &comparison)? != operator.starts_with('!'))
    }

    /// A test of the requested file, or of one such as a maintenance page. A file named after a client may be a ban.
    fn file_exists(&self, condition: &Directive, file: &str) -> Option<bool> {
        let variables = ["$request_filename", "$document_root", "$uri"];
        if variables.iter().fold(file.to_owned(), |rest, variable| rest.replace(variable, "")).contains('$') {
            return None;
        }
        self.notes.add(condition, "Tidegate looks at no files, so the file is taken to be missing");
        Some(false)
    }

    fn run_rewrite(&mut self, rewrite: &'a Directive, outcome: &mut Outcome<'a>) -> Step<'a> {
        let (replacement, flag) = (rewrite.arg(1), rewrite.arg(2));
        let matches = self.compare(rewrite, &self.path.clone(), &Comparison::Matches(rewrite.arg(0).to_owned()));
        if !matches.ok_or_else(|| Obstacle::new(rewrite, "no route can test this regular expression"))? {
            self.captures.clear();
            return Ok(ControlFlow::Continue(()));
        }
        let is_url = ["http://", "https://", "$scheme"].iter().any(|start| replacement.starts_with(start));
        // A final question mark drops the query.
        let trimmed = replacement.strip_suffix('?');
        let replacement = trimmed.unwrap_or(replacement);
        let (path, query) = replacement.split_once('?').unwrap_or((replacement, ""));
        let (path, query) = (self.expand(path), self.expand(query));
        if trimmed.is_some() {
            (self.own_query, self.keeps_query) = (Text::default(), false);
        }
        let separator = if query.is_empty() || self.own_query.is_empty() { "" } else { "&" };
        self.own_query = query.then(&Text::literal(separator)).then(&self.own_query);
        if is_url || matches!(flag, "redirect" | "permanent") {
            let status = if flag == "permanent" { 301 } else { 302 };
            outcome.answer = Some(Answer { directive: rewrite, status, text: self.with_query(&path) });
            return Ok(ControlFlow::Break(()));
        }
        (self.path, self.is_rewritten, outcome.restart) = (path, true, Some(rewrite));
        Ok(match flag {
            "break" => outcome.stay(),
            "last" => ControlFlow::Break(()),
            _ => ControlFlow::Continue(()),
        })
    }
}

impl Outcome<'_> {
    fn stay(&mut self) -> ControlFlow<()> {
        self.has_new_path = self.restart.take().is_some();
        ControlFlow::Break(())
    }
}

/// The words between the parentheses of an `if`.
fn words_of(condition: &Directive) -> Option<Vec<&str>> {
    let mut words: Vec<&str> = condition.args.iter().map(String::as_str).collect();
    *words.first_mut()? = words.first()?.strip_prefix('(')?;
    match words.pop()?.strip_suffix(')')? {
        "" => {}
        last => words.push(last),
    }
    Some(words.into_iter().skip_while(|word| word.is_empty()).collect())
}
