//! Keeps objects as compressed JSON text, and parses one when it is asked for. That takes far less memory than their
//! structs. They have no labels and no annotations.

use std::marker::PhantomData;
use std::sync::Arc;

use foldhash::HashMap;
use kube::api::DynamicObject;
use zstd::bulk::{Compressor, Decompressor};

use super::index::{Index, Indexes};
use super::watch::{Change, Id, Object, id_of};

/// A text that shrinks less than this against the dictionary becomes the next dictionary.
const LEAST_RATIO: usize = 3;

pub type Packed<K> = Indexes<Texts<K>>;

#[derive(Clone)]
pub struct Texts<K> {
    by_id: HashMap<Id, Arc<Text>>,
    /// The text of an earlier object. Objects of one kind differ in little but their names.
    dictionary: Arc<[u8]>,
    describe: fn(Id) -> Change,
    kind: PhantomData<fn() -> K>,
}

struct Text {
    compressed: Box<[u8]>,
    dictionary: Arc<[u8]>,
    length: usize,
}

impl<K> Texts<K> {
    pub fn new(describe: fn(Id) -> Change) -> Self {
        Self { by_id: HashMap::default(), dictionary: Arc::default(), describe, kind: PhantomData }
    }

    fn compress(&mut self, text: &[u8]) -> Option<Text> {
        let against = |dictionary: &[u8]| Compressor::with_dictionary(1, dictionary).ok()?.compress(text).ok();
        let mut compressed = against(&self.dictionary)?;
        if compressed.len() * LEAST_RATIO > text.len() {
            self.dictionary = text.into();
            compressed = against(text)?;
        }
        Some(Text { compressed: compressed[..].into(), dictionary: self.dictionary.clone(), length: text.len() })
    }
}

impl<K: Object> Index for Texts<K> {
    type Object = DynamicObject;

    fn insert(&mut self, mut object: DynamicObject) -> Option<Change> {
        let (id, metadata) = (id_of(&object), &mut object.metadata);
        (metadata.managed_fields, metadata.annotations, metadata.labels, object.types) = (None, None, None, None);
        let text = serde_json::to_vec(&object).ok()?;
        match serde_json::from_slice::<K>(&text) {
            Ok(_) => {
                let compressed = self.compress(&text)?;
                self.by_id.insert(id.clone(), Arc::new(compressed));
            }
            Err(why) => tracing::warn!("kubernetes: {} {}/{} is ignored: {why}", K::kind(&()), id.0, id.1),
        }
        Some((self.describe)(id))
    }

    fn remove(&mut self, id: &Id) -> Option<Change> {
        self.by_id.remove_entry(id).map(|(id, _)| (self.describe)(id))
    }
}

impl<K: Object> Packed<K> {
    pub fn get(&self, id: &Id) -> Option<Arc<K>> {
        parse(&*self.find(|texts| texts.by_id.get(id).cloned())?)
    }

    pub fn ids(&self) -> Vec<Id> {
        self.gather(|texts| texts.by_id.keys().cloned().collect())
    }

    /// This parses every one, so keep it out of what runs at each change.
    pub fn all(&self) -> impl Iterator<Item = Arc<K>> {
        self.gather(|texts| texts.by_id.values().cloned().collect()).into_iter().filter_map(|text| parse(&text))
    }
}

fn parse<K: Object>(Text { compressed, dictionary, length }: &Text) -> Option<Arc<K>> {
    let text = Decompressor::with_dictionary(dictionary).ok()?.decompress(compressed, *length).ok()?;
    serde_json::from_slice(&text).ok().map(Arc::new)
}
