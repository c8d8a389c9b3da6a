//! A file of API keys or passwords.
//!
//! Unlike the rest of the config, its good rows take effect as soon as it is read, even if the reload then fails.
//! Otherwise a mistake in another row or another file would keep a revoked credential working.

use std::any::Any;
use std::path::PathBuf;
use std::sync::{Arc, Weak};

use arc_swap::{ArcSwap, Guard};
use parking_lot::Mutex;

use crate::config::files::{Stamp, text_of};
use crate::config::syntax::Field;

const MAX_BYTES: u64 = 1 << 30;
const MAX_MISTAKES: usize = 10;

/// The files that a config still uses. A million rows are slow to read, so a reload skips a file that has not changed.
static IN_USE: Mutex<Vec<Weak<dyn Any + Send + Sync>>> = Mutex::new(Vec::new());

pub trait Credentials: Default + Send + Sync + 'static {
    /// Leaves out the rows that it adds to `mistakes`. `Err` if the file as a whole cannot be understood.
    /// No message quotes the file.
    fn parse(text: &str, mistakes: &mut Mistakes) -> Result<Self, String>;

    fn count(&self) -> usize;
}

#[derive(Default)]
pub struct Mistakes(Vec<String>);

impl Mistakes {
    /// `line` is a function, because counting lines is slow.
    pub fn add(&mut self, line: impl FnOnce() -> usize, message: &str) {
        if self.0.len() < MAX_MISTAKES {
            self.0.push(format!("line {}: {message}", line()));
        }
    }

    pub fn into_first(self) -> Option<String> {
        self.0.into_iter().next()
    }
}

pub struct CredentialFile<T> {
    path: PathBuf,
    credentials: ArcSwap<T>,
    /// How the file looked when it was last read, and what was wrong with it.
    last_read: Mutex<Option<(Stamp, Vec<String>)>>,
}

impl<T: Credentials> CredentialFile<T> {
    pub fn current(&self) -> Guard<Arc<T>> {
        self.credentials.load()
    }

    /// For rows that are in no file, such as those of a Kubernetes Secret. Also returns their first mistake.
    pub fn of_bytes(bytes: &[u8]) -> (Arc<Self>, Option<String>) {
        let mut mistakes = Mistakes::default();
        let (credentials, mistake) = match T::parse(&text_of(bytes), &mut mistakes) {
            Ok(credentials) => (credentials, mistakes.into_first()),
            Err(why) => (T::default(), Some(why)),
        };
        let credentials = ArcSwap::from_pointee(credentials);
        (Arc::new(Self { path: PathBuf::new(), credentials, last_read: Mutex::default() }), mistake)
    }

    pub(super) fn read(field: &Field) -> Option<Arc<Self>> {
        let file = Self::at(field.file_path()?);
        let stamp = field.reader.files.borrow_mut().note(&file.path);
        let mut last_read = file.last_read.lock();
        if last_read.as_ref().is_none_or(|(last, _)| *last != stamp) {
            let mut mistakes = Mistakes::default();
            match T::parse(&text_of(&field.file_up_to(MAX_BYTES)?), &mut mistakes) {
                Ok(credentials) => file.credentials.store(Arc::new(credentials)),
                Err(why) => mistakes.0.push(why),
            }
            *last_read = Some((stamp, mistakes.0));
        }
        let (_, mistakes) = last_read.as_ref()?;
        for mistake in mistakes {
            field.report(format_args!("{}: {mistake}", file.path.display()));
        }
        if mistakes.is_empty() && file.current().count() == 0 {
            field.warn("the file has no rows, so nobody can sign in with it");
        }
        Some(file.clone())
    }

    fn at(path: PathBuf) -> Arc<Self> {
        let mut in_use = IN_USE.lock();
        in_use.retain(|file| file.strong_count() > 0);
        let mut same_kind = in_use.iter().filter_map(|file| file.upgrade()?.downcast::<Self>().ok());
        if let Some(file) = same_kind.find(|file| file.path == path) {
            return file;
        }
        let file = Arc::new(Self { path, credentials: ArcSwap::default(), last_read: Mutex::default() });
        in_use.push(Arc::downgrade(&file) as _);
        file
    }
}
