//! The state of the meta group: the nodes, the tables and the directory of their regions.

use std::collections::BTreeSet;
use std::sync::Arc;

use ninecell_model::wire::{CreateTable, Refusal};
use ninecell_model::{Directory, NodeId, Region, RegionId, RegionKind, Table, TableId, TableMap, same_name};
use serde::{Deserialize, Serialize};

use crate::protocol::{Applied, Effect, MetaCommand};

const NAMES_LISTED_MAX: usize = 20;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Catalog {
    pub(crate) nodes: Vec<NodeId>,
    /// Each with the token of the request that created it.
    tables: Vec<(TableMap, u64)>,
    /// The regions of new tables whose leaders have not reported yet.
    unborn: BTreeSet<RegionId>,
    last_table: TableId,
    last_region: RegionId,
}

impl Catalog {
    pub(crate) fn new(founders: &[NodeId]) -> Self {
        let (last_table, last_region) = (TableId::default(), RegionId::META);
        Self {
            nodes: founders.to_vec(),
            tables: Vec::new(),
            unborn: BTreeSet::new(),
            last_table,
            last_region,
        }
    }

    pub(crate) fn maps(&self) -> impl Iterator<Item = &TableMap> {
        self.tables.iter().map(|(map, _)| map)
    }

    pub(crate) fn by_id(&self, id: TableId) -> Result<&TableMap, Refusal> {
        self.maps()
            .find(|map| map.table.id == id)
            .ok_or_else(|| Refusal::NoSuchTable(format!("there is no table {id}")))
    }

    pub(crate) fn by_name(&self, name: &str) -> Result<&TableMap, Refusal> {
        self.maps().find(|map| same_name(&map.table.name, name)).ok_or_else(|| {
            let names: Vec<_> =
                self.maps().take(NAMES_LISTED_MAX).map(|map| map.table.name.as_str()).collect();
            let others = match self.tables.len() {
                0 => "there are no tables yet".into(),
                1..=NAMES_LISTED_MAX => format!("the tables are {}", names.join(", ")),
                _ => format!("the tables include {}", names.join(", ")),
            };
            Refusal::NoSuchTable(format!("there is no table {name:?}; {others}"))
        })
    }

    /// The regions that may not have been started yet, with their tables.
    pub(crate) fn unborn(&self) -> Vec<(Region, Arc<Table>)> {
        let maps = self.maps().filter(|_| !self.unborn.is_empty());
        let regions = maps.flat_map(|map| map.regions().map(move |region| (region, &map.table)));
        let unborn = regions.filter(|(region, _)| self.unborn.contains(&region.id));
        unborn.map(|(region, table)| (Region::clone(region), table.clone())).collect()
    }

    /// Whether learning of `region` would change anything.
    pub(crate) fn is_news(&self, region: &Region) -> bool {
        let is_later = |map: &TableMap| {
            map.directory(region.kind)
                .overlapping(&region.span)
                .iter()
                .any(|(_, known)| known.epoch < region.epoch)
        };
        self.unborn.contains(&region.id) || self.by_id(region.table).is_ok_and(is_later)
    }

    pub(crate) fn apply(&mut self, command: &MetaCommand) -> Applied {
        match command {
            MetaCommand::CreateTable(request, regions) => {
                self.create_table(request, regions).map(Effect::Table)
            }
            MetaCommand::AllocateRegion => Ok(Effect::Region(self.allocate_region())),
            MetaCommand::Learn(regions) => {
                for region in regions {
                    self.unborn.remove(&region.id);
                    self.tables.iter_mut().for_each(|(map, _)| _ = map.learn(region));
                }
                Ok(Effect::Done)
            }
        }
    }

    fn create_table(&mut self, request: &CreateTable, regions: &[Region]) -> Result<TableId, Refusal> {
        match self.tables.iter().find(|(map, _)| same_name(&map.table.name, &request.name)) {
            Some((map, token)) if *token == request.token => return Ok(map.table.id),
            Some((map, _)) => {
                return Err(Refusal::TableExists(format!("there is a table {:?} already", map.table.name)));
            }
            None => self.last_table = self.last_table.next(),
        }
        let id = self.last_table;
        let regions: Vec<_> = regions
            .iter()
            .map(|region| Region { id: self.allocate_region(), table: id, ..region.clone() })
            .collect();
        self.unborn.extend(regions.iter().map(|region| region.id));
        let directory = |kind| Directory::new(regions.iter().filter(|region| region.kind == kind).cloned());
        let table = Arc::new(Table { id, name: request.name.clone(), schema: request.schema.clone() });
        let map = TableMap { table, rows: directory(RegionKind::Rows), ids: directory(RegionKind::Ids) };
        self.tables.push((map, request.token));
        Ok(id)
    }

    fn allocate_region(&mut self) -> RegionId {
        self.last_region = self.last_region.next();
        self.last_region
    }
}
