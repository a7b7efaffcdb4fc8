//! What a replica is, apart from Raft.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use ninecell_model::wire::{Refusal, Route};
use ninecell_model::{NodeId, Region, ReplicaId, Revision, Schema, Table, Versions, codec};
use ninecell_store::{Position, RowSet};
use parking_lot::RwLock;
use serde::{Deserialize, Serialize};
use tokio::sync::Mutex;

use crate::catalog::Catalog;
use crate::check::Holds;
use crate::checkpoint::Checkpoint;
use crate::history::History;
use crate::host::Host;
use crate::ledger::Ledger;
use crate::load::Load;
use crate::merge::Merging;

/// Every region begins as if this entry had been applied and purged. So a replica that lacks the region's
/// first rows cannot be caught up from the log, and gets a snapshot.
pub(crate) const SEED: Position = Position { term: 1, index: 1 };

/// The state of one replica.
pub(crate) struct State {
    pub(crate) host: Arc<Host>,
    view: RwLock<Arc<View>>,
    /// Whoever changes the view holds this too.
    pub(crate) book: Arc<Mutex<Book>>,
    /// What the manifest on disk says.
    pub(crate) checkpoint: RwLock<Arc<Checkpoint>>,
    /// Held while a manifest is being prepared. It is taken before the book.
    pub(crate) saving: Mutex<()>,
    pub(crate) history: History,
    pub(crate) holds: Holds,
    pub(crate) load: Load,
    /// The damage that apply has met, after which it waits for a rebuild.
    pub(crate) halt: OnceLock<String>,
    is_retired: AtomicBool,
}

/// What reads see: the span and the rows of one moment.
#[derive(Clone)]
pub(crate) struct View {
    pub(crate) region: Region,
    /// The meta group has none, and nor has a replica that waits for its first snapshot.
    pub(crate) table: Option<Arc<Table>>,
    pub(crate) rows: RowSet,
    /// In a row region, the changes that the rows reflect. It is a copy of what the book says.
    pub(crate) marks: Versions,
    /// So is this.
    pub(crate) merging: Option<Merging>,
}

/// The rest of what the log determines.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Book {
    pub(crate) applied: Option<Position>,
    pub(crate) members: Option<(Position, Members)>,
    pub(crate) merging: Option<Merging>,
    pub(crate) role: Role,
}

/// A Raft membership.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Members {
    /// One set, or two during a change.
    pub(crate) voters: Vec<BTreeSet<ReplicaId>>,
    pub(crate) nodes: BTreeMap<ReplicaId, NodeId>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) enum Role {
    /// The replica votes, and waits for a snapshot.
    Empty,
    Meta(Box<Catalog>),
    Ids(Ledger),
    /// The marks: the last version that the region has from each id region.
    Rows(Versions),
}

impl Book {
    fn marks(&self) -> Versions {
        if let Role::Rows(marks) = &self.role { marks.clone() } else { Versions::default() }
    }
}

/// What a manifest holds besides the rows.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Saved {
    pub(crate) region: Region,
    pub(crate) table: Option<Arc<Table>>,
    pub(crate) book: Book,
}

impl Saved {
    /// The first state of a region, which is the same on each of its replicas.
    pub(crate) fn seed(region: Region, table: Option<Arc<Table>>, role: Role) -> Self {
        let nodes: BTreeMap<_, _> =
            region.replicas.iter().map(|replica| (replica.id, replica.node)).collect();
        let members = Members { voters: vec![nodes.keys().copied().collect()], nodes };
        Self {
            region,
            table,
            book: Book { applied: Some(SEED), members: Some((SEED, members)), merging: None, role },
        }
    }

    pub(crate) fn empty(region: Region) -> Self {
        Self {
            region,
            table: None,
            book: Book { applied: None, members: None, merging: None, role: Role::Empty },
        }
    }

    pub(crate) fn encode(&self) -> Bytes {
        codec::encode(self).into()
    }
}

impl State {
    /// `rows` are those that were saved with `saved`.
    pub(crate) fn new(host: Arc<Host>, saved: Saved, rows: RowSet) -> Self {
        let checkpoint = Checkpoint::new(&saved, rows.clone());
        Self {
            host,
            view: RwLock::new(Arc::new(View {
                marks: saved.book.marks(),
                merging: saved.book.merging.clone(),
                region: saved.region,
                table: saved.table,
                rows,
            })),
            book: Arc::new(Mutex::new(saved.book)),
            checkpoint: RwLock::new(Arc::new(checkpoint)),
            saving: Mutex::default(),
            history: History::default(),
            holds: Holds::default(),
            load: Load::default(),
            halt: OnceLock::new(),
            is_retired: false.into(),
        }
    }

    pub(crate) fn view(&self) -> Arc<View> {
        self.view.read().clone()
    }

    /// Lets go of the rows, and ends all saving. Returns false if that had been done already.
    pub(crate) async fn retire(&self) -> bool {
        let (_saving, mut book) = (self.saving.lock().await, self.book.lock().await);
        let was_retired = self.is_retired.swap(true, Ordering::Relaxed);
        self.publish(&mut book, View::clone(&self.view()));
        !was_retired
    }

    /// Lets go of the files of a retired replica that will not start again.
    pub(crate) fn release(&self) {
        let mut checkpoint = self.checkpoint.write();
        *checkpoint = Arc::new(Checkpoint { rows: RowSet::default(), ..Checkpoint::clone(&checkpoint) });
    }

    /// What is wrong with the replica's files, as far as reads have found.
    pub(crate) fn damage(&self) -> Vec<String> {
        let (view, checkpoint) = (self.view(), self.checkpoint.read().clone());
        let found = view.rows.damage().chain(checkpoint.rows.damage()).map(ToString::to_string);
        BTreeSet::from_iter(found.chain(self.halt.get().cloned())).into_iter().collect()
    }

    pub(crate) fn is_damaged(&self) -> bool {
        !self.damage().is_empty()
    }

    pub(crate) fn is_retired(&self) -> bool {
        self.is_retired.load(Ordering::Relaxed)
    }

    /// Shows `view` to the reads that begin from now on. The book proves that the caller holds its lock, and
    /// gives the view its copies.
    pub(crate) fn publish(&self, book: &mut Book, mut view: View) {
        (view.marks, view.merging) = (book.marks(), book.merging.clone());
        if self.is_retired() {
            view.rows = RowSet::default();
        }
        let fresh_bytes = view.rows.fresh_bytes();
        let old = std::mem::replace(&mut *self.view.write(), Arc::new(view));
        self.host.budget.account(old.rows.fresh_bytes(), fresh_bytes);
    }
}

impl View {
    /// The schema of a region that holds rows.
    pub(crate) fn schema(&self) -> Result<&Schema, Refusal> {
        let table = self.table.as_ref().ok_or_else(|| Refusal::Invalid("the region holds no rows".into()))?;
        Ok(&table.schema)
    }

    /// Whether the table here is at least of this revision, or there is none to be revised.
    pub(crate) fn has(&self, revision: Revision) -> bool {
        self.table.as_ref().is_none_or(|table| table.revision >= revision)
    }

    /// Refuses a request that was meant for the region as it once was. The leader fills in what it knows.
    pub(crate) fn check(&self, route: Route) -> Result<(), Refusal> {
        if route == self.region.route() { Ok(()) } else { Err(self.moved()) }
    }

    /// Also refuses while the region is being moved or merged, as it takes one such change at a time.
    pub(crate) fn check_still(&self, route: Route) -> Result<(), Refusal> {
        self.check(route)?;
        if self.region.moving.is_some() || self.merging.is_some() {
            return Err(Refusal::Busy(format!("region {} is being moved or merged", self.region.id)));
        }
        Ok(())
    }

    pub(crate) fn is_frozen(&self) -> bool {
        matches!(self.merging, Some(Merging::Frozen { .. }))
    }

    pub(crate) fn moved(&self) -> Refusal {
        Refusal::Moved(vec![self.region.clone()])
    }

    pub(crate) fn with_rows(&self, rows: RowSet) -> Self {
        Self::new(self.region.clone(), self.table.clone(), rows)
    }

    /// The same with a changed region, at the next epoch.
    pub(crate) fn advanced(&self, region: Region) -> Self {
        Self { region: Region { epoch: self.region.epoch.next(), ..region }, ..self.clone() }
    }

    /// A view that has yet to be published.
    pub(crate) fn new(region: Region, table: Option<Arc<Table>>, rows: RowSet) -> Self {
        Self { region, table, rows, marks: Versions::default(), merging: None }
    }
}
