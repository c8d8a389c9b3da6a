//! Where a piece of config came from.

use std::borrow::Cow;
use std::path::{Path, PathBuf};
use std::rc::Rc;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Provenance {
    /// The gateway's own config file.
    File,
    /// A file that `include` names. `order` is its place among them.
    Included { order: usize, path: PathBuf },
    /// An entry of `rules_from`. `order` is its place in that list.
    RuleSource { order: usize, name: String },
    /// An object that a provider watches, such as an Ingress.
    Provider { name: String },
}

impl Provenance {
    /// Only the gateway's own files may read this machine's files and environment. Other people can write to the rest.
    pub fn is_trusted(&self) -> bool {
        matches!(self, Self::File | Self::Included { .. })
    }

    /// `None` for the gateway's own file.
    pub fn name(&self) -> Option<Cow<'_, str>> {
        match self {
            Self::File => None,
            Self::Included { path, .. } => Some(path.to_string_lossy()),
            Self::RuleSource { name, .. } | Self::Provider { name } => Some(name.into()),
        }
    }

    /// What the paths in an included file are relative to.
    pub fn folder(&self) -> Option<&Path> {
        if let Self::Included { path, .. } = self { path.parent() } else { None }
    }
}

/// Where a key or a value is written.
#[derive(Clone, Debug)]
pub struct Position {
    pub provenance: Rc<Provenance>,
    /// Counted from 1. It is 0 for a text as a whole, and for values that were never text.
    pub line: usize,
}

impl Position {
    pub fn whole(provenance: Provenance) -> Self {
        Self { provenance: Rc::new(provenance), line: 0 }
    }

    pub fn on_line(&self, line: usize) -> Self {
        Self { provenance: self.provenance.clone(), line }
    }
}
