//! Parses YAML into a tree in which each value knows where it was written. Anchors and merge keys are applied.
//!
//! An alias shares the nodes of its anchor, but counts at its expanded size. A small file that would expand to
//! gigabytes is therefore refused before it uses the memory.

use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use saphyr_parser::{Event, Parser, ScalarStyle, Span};

use crate::config::problem::Problem;
use crate::config::provenance::{Position, Provenance};

const MAX_DEPTH: usize = 64;
/// A tree's size is the bytes of all its text plus `NODE_WEIGHT` for each value, with aliases expanded.
pub const MAX_WEIGHT: usize = 128 << 20;
const NODE_WEIGHT: usize = 32;

#[derive(Debug)]
pub struct Node {
    pub position: Position,
    pub value: Value,
    weight: usize,
    depth: usize,
}

#[derive(Debug)]
pub enum Value {
    /// `plain` is false for quoted text, which is never a number or a null.
    Scalar {
        text: String,
        plain: bool,
    },
    List(Vec<Rc<Node>>),
    Map(Vec<MapEntry>),
}

#[derive(Clone, Debug)]
pub struct MapEntry {
    pub key: Rc<str>,
    pub position: Position,
    pub node: Rc<Node>,
}

impl Node {
    pub fn is_null(&self) -> bool {
        matches!(&self.value, Value::Scalar { text, plain: true } if matches!(&**text, "" | "~" | "null" | "Null" | "NULL"))
    }

    pub fn empty(position: Position) -> Rc<Self> {
        Rc::new(Self { position, value: Value::Map(Vec::new()), weight: NODE_WEIGHT, depth: 1 })
    }

    pub fn weight(&self) -> usize {
        self.weight
    }

    /// Empty unless this is a map.
    pub fn entries(&self) -> &[MapEntry] {
        if let Value::Map(entries) = &self.value { entries } else { &[] }
    }

    pub fn entry(&self, key: &str) -> Option<&MapEntry> {
        self.entries().iter().find(|entry| &*entry.key == key)
    }

    pub fn new(position: Position, value: Value) -> Result<Rc<Self>, Problem> {
        let add = |(weight, depth): (usize, usize), child: &Node| (weight + child.weight, depth.max(child.depth + 1));
        let (weight, depth) = match &value {
            Value::Scalar { text, .. } => (NODE_WEIGHT + text.len(), 0),
            Value::List(items) => items.iter().fold((NODE_WEIGHT, 1), |sum, item| add(sum, item)),
            Value::Map(entries) => {
                entries.iter().fold((NODE_WEIGHT, 1), |sum, entry| add((sum.0 + entry.key.len(), sum.1), &entry.node))
            }
        };
        if depth > MAX_DEPTH {
            return Err(too_deep(&position));
        }
        Ok(Rc::new(Self { position, value, weight, depth }))
    }
}

fn too_deep(position: &Position) -> Problem {
    Problem::at(position, format!("values are nested more than {MAX_DEPTH} levels deep"))
}

/// What to do when a map has the same key twice.
pub enum DuplicateKeys<'a> {
    /// Keep the first, and add a problem to this list.
    Report(&'a mut Vec<Problem>),
    KeepLast,
}

/// Any mistake other than a duplicate key ends the parse.
pub fn parse(
    text: &str,
    provenance: Provenance,
    max_weight: usize,
    duplicates: DuplicateKeys,
) -> Result<Rc<Node>, Problem> {
    let (parser, start) = (Parser::new_from_str(text), Position::whole(provenance));
    let mut builder = Builder { parser, start, anchors: HashMap::new(), weight: 0, max_weight, duplicates };
    let mut root: Option<Rc<Node>> = None;
    loop {
        match builder.next()? {
            (Event::StreamEnd, _) => return Ok(root.unwrap_or_else(|| Node::empty(builder.start))),
            (Event::StreamStart | Event::DocumentStart(_) | Event::DocumentEnd, _) => {}
            (event, span) => {
                let node = builder.node(event, span, 0)?;
                if !node.is_null() && root.replace(node).is_some() {
                    let position = builder.start.on_line(span.start.line());
                    return Err(Problem::at(&position, "a second YAML document; remove the `---` above it"));
                }
            }
        }
    }
}

struct Builder<'a, 'p> {
    parser: Parser<'a, saphyr_parser::StrInput<'a>>,
    start: Position,
    anchors: HashMap<usize, Rc<Node>>,
    weight: usize,
    max_weight: usize,
    duplicates: DuplicateKeys<'p>,
}

impl<'a> Builder<'a, '_> {
    fn next(&mut self) -> Result<(Event<'a>, Span), Problem> {
        let event = self.parser.next().unwrap_or(Ok((Event::StreamEnd, Span::default())));
        event.map_err(|error| {
            Problem::at(&self.start.on_line(error.marker().line()), format!("not valid YAML: {}", error.info()))
        })
    }

    fn node(&mut self, event: Event<'a>, span: Span, depth: usize) -> Result<Rc<Node>, Problem> {
        let position = self.start.on_line(span.start.line());
        if depth > MAX_DEPTH {
            return Err(too_deep(&position));
        }
        let (value, anchor) = match event {
            Event::Alias(anchor) => {
                let node = self.anchors.get(&anchor).cloned();
                let node = node.ok_or_else(|| Problem::at(&position, "an alias inside its own anchor"))?;
                self.grow(node.weight, &position)?;
                return Ok(node);
            }
            Event::Scalar(text, style, anchor, tag) => {
                self.grow(text.len(), &position)?;
                (Value::Scalar { text: text.into_owned(), plain: style == ScalarStyle::Plain && tag.is_none() }, anchor)
            }
            Event::SequenceStart(anchor, _) => (Value::List(self.children(depth)?), anchor),
            Event::MappingStart(anchor, _) => {
                let keys_and_values = self.children(depth)?;
                (Value::Map(self.entries(&keys_and_values)?), anchor)
            }
            _ => return Err(Problem::at(&position, "not valid YAML: a value is missing")),
        };
        self.grow(NODE_WEIGHT, &position)?;
        let node = Node::new(position, value)?;
        if anchor != 0 {
            self.anchors.insert(anchor, node.clone());
        }
        Ok(node)
    }

    fn grow(&mut self, weight: usize, position: &Position) -> Result<(), Problem> {
        self.weight += weight;
        if self.weight > self.max_weight {
            let message = format!("with its aliases expanded, the file is larger than {} MiB", self.max_weight >> 20);
            return Err(Problem::at(position, message));
        }
        Ok(())
    }

    fn children(&mut self, depth: usize) -> Result<Vec<Rc<Node>>, Problem> {
        let mut children = Vec::new();
        loop {
            match self.next()? {
                (Event::SequenceEnd | Event::MappingEnd, _) => return Ok(children),
                (event, span) => children.push(self.node(event, span, depth + 1)?),
            }
        }
    }

    fn entries(&mut self, keys_and_values: &[Rc<Node>]) -> Result<Vec<MapEntry>, Problem> {
        let (mut entries, mut inherited) = (Vec::<MapEntry>::new(), Vec::new());
        let mut seen = HashSet::new();
        for [key, node] in keys_and_values.as_chunks().0 {
            let Value::Scalar { text, plain } = &key.value else {
                return Err(Problem::at(&key.position, "a key must be text; put values that hold { or [ in quotes"));
            };
            if *plain && text == "<<" {
                let sources =
                    if let Value::List(items) = &node.value { &items[..] } else { std::slice::from_ref(node) };
                for source in sources {
                    let Value::Map(more) = &source.value else {
                        return Err(Problem::at(&key.position, "`<<` merges maps only"));
                    };
                    inherited.extend(more);
                }
            } else if seen.insert(&**text) {
                entries.push(MapEntry {
                    key: text.as_str().into(),
                    position: key.position.clone(),
                    node: node.clone(),
                });
            } else if let Some(first) = entries.iter_mut().find(|entry| *entry.key == **text) {
                match &mut self.duplicates {
                    DuplicateKeys::KeepLast => first.node = node.clone(),
                    DuplicateKeys::Report(problems) => {
                        let message = format!("duplicate key; it is first written on line {}", first.position.line);
                        problems.push(Problem::at_key(&key.position, text, message));
                    }
                }
            }
        }
        entries.extend(inherited.into_iter().filter(|entry| seen.insert(&entry.key)).cloned());
        Ok(entries)
    }
}
