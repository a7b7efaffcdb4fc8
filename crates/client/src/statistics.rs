//! What the nodes know of a table's use and size.

use std::collections::BTreeMap;

use futures_util::future::try_join_all;
use ninecell_model::wire::{Measure, Recorded, Sizes, Usage};
use ninecell_model::{NodeId, Span};

use crate::{Result, Table};

impl Table {
    /// Each kind of query that has been asked of the table, and how often, the most frequent first.
    /// Each node has its own part of the record, so all must be up.
    pub async fn workload(&self) -> Result<Vec<(Usage, u64)>> {
        let (router, call, retry) = (self.routes.router(), Recorded(self.routes.table().id), self.retry());
        retry.attempt(router.discover(NodeId(0))).await?;
        let parts = retry.attempt(try_join_all(router.nodes().map(|node| router.ask(node, &call)))).await??;
        let mut counts = BTreeMap::new();
        for (usage, count) in parts.into_iter().flatten() {
            *counts.entry(usage).or_default() += count;
        }
        // Another handle may have asked for columns that were added since this one was opened.
        let is_known = |usage: &Usage| usage.columns.iter().all(|&id| self.schema().get(id).is_some());
        let mut counts: Vec<_> = counts.into_iter().filter(|(usage, _)| is_known(usage)).collect();
        counts.sort_by_key(|&(_, count)| std::cmp::Reverse(count));
        Ok(counts)
    }

    /// The number of rows, and the stored size of each column in the copy that queries read.
    pub async fn sizes(&self) -> Result<Sizes> {
        let request = |region: &crate::Region| Measure(region.route(), self.revision());
        let mut sizes = Sizes::default();
        for (_, reply) in
            self.routes.ask_each(self.schema().queried_kind(), Span::default(), self.retry(), request).await
        {
            let (_, own) = reply?;
            sizes.rows += own.rows;
            for (id, bytes) in
                own.bytes_per_row.into_iter().filter(|&(id, _)| self.schema().get(id).is_some())
            {
                *sizes.bytes_per_row.entry(id).or_default() += bytes * own.rows as f64;
            }
        }
        sizes.bytes_per_row.values_mut().for_each(|bytes| *bytes /= sizes.rows as f64);
        Ok(sizes)
    }
}
