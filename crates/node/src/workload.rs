//! Counts the kinds of query that a node is asked, for the advisor.
//!
//! The counts are in memory, and are copied to sled every few seconds. They are only statistics: a crash may
//! lose the latest, and a node whose sled folder is damaged starts with none.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;

use ninecell_model::wire::Usage;
use ninecell_model::{TableId, codec};
use parking_lot::Mutex;

const FOLDER_NAME: &str = "workload";
/// Beyond this many kinds of query of one table, a new one takes the place of the rarest.
const USAGES_MAX: usize = 1_000;
const CACHE_BYTES: u64 = 1 << 20;

pub(crate) struct Workload {
    counts: Mutex<Counts>,
    saved: Option<sled::Db>,
}

#[derive(Default)]
struct Counts {
    by_table: BTreeMap<TableId, HashMap<Usage, u64>>,
    /// The tables whose counts differ from those in sled.
    changed: Vec<TableId>,
}

impl Workload {
    pub(crate) fn open(data: &Path) -> Self {
        let folder = data.join(FOLDER_NAME);
        let loaded = load(&folder).or_else(|_| {
            std::fs::remove_dir_all(&folder)?;
            load(&folder)
        });
        let loaded = loaded.inspect_err(|error| tracing::warn!("the workload will not be saved: {error}"));
        let (saved, by_table) = loaded.ok().unzip();
        Self {
            counts: Mutex::new(Counts { by_table: by_table.unwrap_or_default(), changed: Vec::new() }),
            saved,
        }
    }

    pub(crate) fn record(&self, table: TableId, usage: Usage) {
        let Counts { by_table, changed } = &mut *self.counts.lock();
        let own = by_table.entry(table).or_default();
        if own.len() >= USAGES_MAX && !own.contains_key(&usage) {
            let rarest = own.iter().min_by_key(|(_, count)| **count).map(|(usage, _)| usage.clone());
            rarest.inspect(|rarest| _ = own.remove(rarest));
        }
        *own.entry(usage).or_default() += 1;
        if !changed.contains(&table) {
            changed.push(table);
        }
    }

    pub(crate) fn of(&self, table: TableId) -> Vec<(Usage, u64)> {
        self.counts.lock().by_table.get(&table).cloned().into_iter().flatten().collect()
    }

    pub(crate) fn retain(&self, exists: impl Fn(TableId) -> bool) {
        let Counts { by_table, changed } = &mut *self.counts.lock();
        changed.extend(by_table.extract_if(.., |&table, _| !exists(table)).map(|(table, _)| table));
    }

    /// Copies what has changed to sled. It blocks.
    pub(crate) fn save(&self) {
        let changed = std::mem::take(&mut self.counts.lock().changed);
        let Some(saved) = self.saved.as_ref().filter(|_| !changed.is_empty()) else { return };
        let mut batch = sled::Batch::default();
        for table in changed {
            match self.of(table) {
                counts if counts.is_empty() => batch.remove(codec::encode(&table)),
                counts => batch.insert(codec::encode(&table), codec::encode(&counts)),
            }
        }
        if let Err(error) = saved.apply_batch(batch).and_then(|()| saved.flush()) {
            tracing::warn!("the workload could not be saved: {error}");
        }
    }
}

type Loaded = (sled::Db, BTreeMap<TableId, HashMap<Usage, u64>>);

fn load(folder: &Path) -> Result<Loaded, Box<dyn std::error::Error>> {
    let saved = sled::Config::new().path(folder).cache_capacity(CACHE_BYTES).flush_every_ms(None).open()?;
    let mut by_table = BTreeMap::new();
    for pair in &*saved {
        let (table, counts) = pair?;
        by_table.insert(codec::decode(&table)?, codec::decode::<Vec<_>>(&counts)?.into_iter().collect());
    }
    Ok((saved, by_table))
}
