//! One pool, bounded in bytes, for footers, decoded blocks and merged slices. Files never change, so nothing in it
//! goes stale.

use std::any::Any;
use std::hash::{Hash, RandomState};
use std::sync::Arc;

use quick_cache::sync::DefaultLifecycle;
use quick_cache::{OptionsBuilder, Weighter};
use xxhash_rust::xxh3::Xxh3Default;

use crate::Result;

const DEFAULT_BYTES: u64 = 32 << 20;
/// What an entry costs beside its buffers.
const ENTRY_BYTES: u64 = 400;

/// A hash of all that an entry was made from.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Recipe(u128);

impl Recipe {
    pub fn of(ingredients: impl Hash) -> Self {
        let mut hasher = Xxh3Default::new();
        ingredients.hash(&mut hasher);
        Self(hasher.digest128())
    }
}

#[derive(Clone)]
struct Entry {
    value: Arc<dyn Any + Send + Sync>,
    bytes: u64,
}

#[derive(Clone)]
struct ByBytes;

impl Weighter<Recipe, Entry> for ByBytes {
    fn weight(&self, _: &Recipe, entry: &Entry) -> u64 {
        entry.bytes + ENTRY_BYTES
    }
}

pub struct Cache(quick_cache::sync::Cache<Recipe, Entry, ByBytes>);

impl Default for Cache {
    fn default() -> Self {
        // An entry must fit its shard, so there are few.
        let options = OptionsBuilder::new()
            .shards(4)
            .estimated_items_capacity(1 << 14)
            .weight_capacity(DEFAULT_BYTES)
            .build()
            .expect("the options are valid");
        Self(quick_cache::sync::Cache::with_options(options, ByBytes, RandomState::new(), DefaultLifecycle::default()))
    }
}

impl Cache {
    pub fn resize(&self, bytes: u64) {
        self.0.set_capacity(bytes);
    }

    pub fn get<T: Any + Send + Sync>(&self, recipe: Recipe) -> Option<Arc<T>> {
        self.0.get(&recipe)?.value.downcast().ok()
    }

    pub fn put<T: Any + Send + Sync>(&self, recipe: Recipe, value: Arc<T>, bytes: usize) {
        self.0.insert(recipe, Entry { value, bytes: bytes as u64 });
    }
}

/// `make` gives the value and its size in bytes.
pub fn through<T: Any + Send + Sync>(
    cache: Option<&Cache>,
    recipe: Recipe,
    make: impl FnOnce() -> Result<(T, usize)>,
) -> Result<Arc<T>> {
    if let Some(value) = cache.and_then(|cache| cache.get(recipe)) {
        return Ok(value);
    }
    let (value, bytes) = make()?;
    let value = Arc::new(value);
    if let Some(cache) = cache {
        cache.put(recipe, Arc::clone(&value), bytes);
    }
    Ok(value)
}
