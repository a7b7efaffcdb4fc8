//! Reads all rows out of the id regions, which are the truth.
//!
//! For a backup, the writes of all tables are halted, and every id region is pinned at the version that it
//! gave. A region that has moved on refuses. So there was a moment, between the last halt and the first pin,
//! at which each had exactly the rows that it pins.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::future::{join_all, try_join_all};
use ninecell_model::backup::{Dump, Holding, Inventory};
use ninecell_model::wire::{Change, Describe, ListTables, Observe, Refusal};
use ninecell_model::{Batch, Directory, Epoch, Key, NodeId, Region, RegionKind, Schema, Snapshot, Span};
use tokio::sync::oneshot;

use crate::session::unique;
use crate::snapshot::pin;
use crate::{Client, Error, Outcomes, Result, Table};

/// All the rows of one table, to be read once.
pub struct TableCopy {
    table: Arc<ninecell_model::Table>,
    source: Source,
    /// The keys that have not been read, the last first.
    rest: Vec<Span>,
    gaps: usize,
}

enum Source {
    Pinned {
        table: Table,
        snapshot: u64,
        _pin: oneshot::Sender<()>,
    },
    /// Each region has only the replica that is to be read.
    Survivors(Client, Directory),
}

impl Client {
    /// Every table as of one moment, while writes go on. The nodes keep those rows until the copies are dropped.
    pub async fn copy_tables(&self) -> Result<Vec<TableCopy>> {
        let mut retry = self.retry();
        loop {
            match self.try_copy_tables().await {
                Err(error @ (Error::Outdated | Error::NoSuchTable(_))) => {
                    retry.note(Refusal::Busy(error.to_string()))?
                }
                Err(Error::Unavailable(cause)) => retry.note(Refusal::Busy(cause))?,
                done => return done,
            }
            retry.pause().await?;
        }
    }

    async fn try_copy_tables(&self) -> Result<Vec<TableCopy>> {
        let list = async || self.router.ask_meta(&ListTables, &mut self.retry()).await;
        let listed = list().await?;
        let open = listed.iter().map(async |table| {
            let table = self.open(self.router.ask_meta(&Describe::Again(table.id), &mut self.retry()).await?);
            // No write is halted for the sake of a region that turns out to have no leader.
            let observe = |region: &Region| Observe(region.route());
            let replies =
                table.routes.ask_each(RegionKind::Ids, Span::default(), self.retry(), observe).await;
            replies.into_iter().try_for_each(|(_, reply)| reply.map(drop)).map(|()| table)
        });
        let tables = try_join_all(open.collect::<Vec<_>>()).await?;
        let halts =
            join_all(tables.iter().map(|table| table.routes.halt(Span::default())).collect::<Vec<_>>());
        let halts = halts.await.into_iter().collect::<Result<Vec<_>>>()?;
        let pins = tables.iter().zip(&halts).map(async |(table, halted)| {
            let (id, rest) = (unique(), vec![Span::default()]);
            let snapshot =
                Arc::new(Snapshot { id, versions: halted.versions.clone(), ..Snapshot::default() });
            let (_pin, pinned) = pin(table.clone(), RegionKind::Ids, rest.clone(), snapshot).await;
            let source = Source::Pinned { table: table.clone(), snapshot: id, _pin };
            pinned.map(|()| TableCopy { table: table.routes.table().clone(), source, rest, gaps: 0 })
        });
        let copies = join_all(pins.collect::<Vec<_>>()).await;
        drop(halts);
        // No table may have come or changed in between.
        if list().await? == listed { copies.into_iter().collect() } else { Err(Error::Outdated) }
    }

    /// Every table, from the most advanced replicas on the nodes that answer. It needs no majority, and so it
    /// can lack the latest writes, and whole [spans](TableCopy::gaps).
    pub async fn salvage_tables(&self) -> Result<Vec<TableCopy>> {
        let retry = self.retry();
        retry.attempt(self.router.discover(NodeId(0))).await?;
        let ask = async |node| (node, retry.attempt(self.router.ask(node, &Inventory)).await);
        let (mut holdings, mut silence) = (Vec::new(), None);
        for (node, reply) in join_all(self.router.nodes().map(ask).collect::<Vec<_>>()).await {
            match reply.and_then(|reply| Ok(reply?)) {
                Ok(own) => holdings.extend(own.into_iter().map(|holding| (holding, node))),
                Err(error @ Error::Unavailable(_)) => silence = Some(error),
                Err(error) => return Err(error),
            }
        }
        if let Some(silence) = silence.filter(|_| holdings.is_empty()) {
            return Err(silence);
        }
        // Of the replicas of one epoch, a directory keeps the first that it learns of.
        holdings.sort_by_key(|(holding, _)| std::cmp::Reverse(holding.version));
        let mut tables = BTreeMap::new();
        for (Holding { table, mut region, .. }, node) in holdings {
            region.replicas.retain(|replica| replica.node == node);
            let (latest, directory) = tables.entry(table.id).or_insert_with(|| {
                let (span, epoch, replicas) = (Span::default(), Epoch(0), Vec::new());
                (table.clone(), Directory::new([Region { span, epoch, replicas, ..region.clone() }]))
            });
            directory.learn(&region);
            if table.revision > latest.revision {
                *latest = table;
            }
        }
        let copy = |(table, directory): (_, Directory)| {
            let found = directory.entries().iter().filter(|(_, region)| !region.replicas.is_empty());
            let rest: Vec<_> = found.rev().map(|(span, _)| span.clone()).collect();
            let gaps = directory.entries().len() - rest.len();
            TableCopy { table, source: Source::Survivors(self.clone(), directory), rest, gaps }
        };
        Ok(tables.into_values().map(copy).collect())
    }
}

impl TableCopy {
    /// The table's name.
    pub fn name(&self) -> &str {
        &self.table.name
    }

    /// The table's schema.
    pub fn schema(&self) -> &Schema {
        &self.table.schema
    }

    /// How many spans of ids no replica was found for. Only a salvage has any.
    pub fn gaps(&self) -> usize {
        self.gaps
    }

    /// The next rows, as [`Table::put_copied`] takes them, or `None` after the last.
    pub async fn next(&mut self) -> Result<Option<Batch>> {
        while let Some(span) = self.rest.pop() {
            let (rows, next) = match &self.source {
                Source::Pinned { table, snapshot, .. } => read_pinned(table, *snapshot, &span).await?,
                Source::Survivors(client, directory) => {
                    let (_, region) = directory.locate(span.start.as_ref());
                    let call = Dump { region: region.id, snapshot: None, span: span.clone() };
                    client.retry().attempt(client.router.ask(region.replicas[0].node, &call)).await??
                }
            };
            self.rest.extend(next.and_then(|next| span.split(&next)).map(|(_, rest)| rest));
            if !rows.is_empty() {
                // A region may not have heard of a new column yet, or may have heard of a later one.
                return Ok(Some(self.schema().completed(rows).select(&self.schema().column_ids())));
            }
        }
        Ok(None)
    }
}

impl Table {
    /// Stores rows of a [`TableCopy`]. Unlike a put, it gives no deadline to a row that had none.
    pub async fn put_copied(&self, rows: Batch) -> Outcomes {
        let (schema, columns) = (self.schema(), self.schema().column_ids());
        if schema.expiry().is_none() || schema.check_types(&rows, &columns).is_err() {
            return self.put_batch(rows).await;
        }
        let others = columns.iter().filter(|id| !schema.primary_key().contains(id));
        let ordered: Vec<_> = schema.primary_key().iter().chain(others).copied().collect();
        let (change, check) = (Change::Update { condition: None, inserts: true }, |_: &Batch| Ok(()));
        self.write_checked(&change, rows.select(&ordered), check).await
    }
}

/// The first rows of `rest`, from whichever replica has them pinned, and the key to go on from.
async fn read_pinned(table: &Table, snapshot: u64, rest: &Span) -> Result<(Batch, Option<Key>)> {
    let (routes, mut retry) = (&table.routes, table.retry());
    loop {
        let map = routes.map();
        let (span, region) = map.ids.cut(rest).next().expect("the id regions tile the keys");
        let (call, mut lacking) =
            (Dump { region: region.id, snapshot: Some(snapshot), span: span.clone() }, 0);
        for node in region.nodes() {
            match retry.attempt(routes.router().ask(node, &call)).await? {
                Ok((rows, next)) => return Ok((rows, next.or(span.end))),
                Err(Refusal::Outdated) => lacking += 1,
                Err(refusal) => retry.note(routes.heed(region, &span, node, refusal).await)?,
            }
        }
        if lacking == region.replicas.len() {
            return Err(Error::Outdated);
        }
        retry.pause().await?;
    }
}
