//! The state of the meta group: the registry, the tables and the directory of their regions.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;

use ninecell_client::routing::Admit;
use ninecell_model::admin::Deed;
use ninecell_model::wire::{AlterTable, CreateTable, Refusal};
use ninecell_model::{
    Directory, InputError, Region, RegionId, RegionKind, Revision, Table, TableId, TableMap, same_name,
};
use ninecell_net::Authority;
use serde::{Deserialize, Serialize};

use crate::protocol::{Applied, Effect, MetaCommand};
use crate::registry::Registry;
use crate::roster::Roster;

const NAMES_LISTED_MAX: usize = 20;
/// A retry is recognised unless this many other changes to tables have come between.
const TOKENS_MAX: usize = 4_096;
const DEEDS_MAX: usize = 500;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Catalog {
    pub(crate) registry: Arc<Registry>,
    pub(crate) authority: Authority,
    /// The latest steps of placement, the oldest first.
    pub(crate) journal: VecDeque<Deed>,
    tables: Vec<TableMap>,
    /// Rises whenever a table is created, altered or dropped, and whenever the registry changes.
    generation: u64,
    /// The tokens of the latest such requests, each with the number of what it made or changed.
    tokens: VecDeque<(u64, u64)>,
    /// The regions of new tables whose leaders have not reported yet.
    unborn: BTreeSet<RegionId>,
    last_table: TableId,
    last_region: RegionId,
}

impl Catalog {
    pub(crate) fn new(registry: Registry, authority: Authority) -> Self {
        let (last_table, last_region) = (TableId::default(), RegionId::META);
        Self {
            registry: Arc::new(registry),
            authority,
            journal: VecDeque::new(),
            tables: Vec::new(),
            generation: 1,
            tokens: VecDeque::new(),
            unborn: BTreeSet::new(),
            last_table,
            last_region,
        }
    }

    pub(crate) fn maps(&self) -> impl Iterator<Item = &TableMap> {
        self.tables.iter()
    }

    /// The regions of every table. One that has split may be listed as it was, for a half that has not reported.
    pub(crate) fn regions(&self) -> impl Iterator<Item = &Arc<Region>> {
        self.maps().flat_map(TableMap::regions)
    }

    /// The tables and the registry, unless they are still as in `generation`.
    pub(crate) fn roster_after(&self, generation: u64) -> Option<Roster> {
        let tables = || self.maps().map(|map| (map.table.id, map.table.clone())).collect();
        (self.generation > generation).then(|| Roster {
            generation: self.generation,
            last_table: self.last_table,
            tables: tables(),
            registry: self.registry.clone(),
        })
    }

    pub(crate) fn by_id(&self, id: TableId) -> Result<&TableMap, Refusal> {
        self.maps()
            .find(|map| map.table.id == id)
            .ok_or_else(|| Refusal::NoSuchTable("the table has been dropped".into()))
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
                self.once(request.token, |catalog| Ok(catalog.create_table(request, regions)?.0))
            }
            MetaCommand::AlterTable(request) => {
                self.once(request.token, |catalog| Ok(catalog.alter_table(request)?.0))
            }
            MetaCommand::DropTable(request) => {
                self.once(request.token, |catalog| Ok(catalog.drop_table(request.table)?.0))
            }
            MetaCommand::Admit(Admit { newcomer, token }, now) => {
                self.once(*token, |catalog| catalog.register(|registry| registry.admit(newcomer, *now)))
            }
            MetaCommand::Order(order) => {
                self.register(|registry| registry.obey(order)).map(|()| Effect::Done)
            }
            MetaCommand::Update(node, profile) => {
                self.register(|registry| registry.update(*node, profile)).map(|()| Effect::Done)
            }
            &MetaCommand::Mourn(node) => self.register(|registry| {
                registry.nodes.entry(node).and_modify(|member| member.is_dead = true);
                Ok(Effect::Done)
            }),
            &MetaCommand::Extend(grant, expires) => self.register(|registry| {
                registry.grants.entry(grant).and_modify(|grant| grant.expires = expires);
                Ok(Effect::Done)
            }),
            &MetaCommand::Forget(node) if self.regions().any(|region| region.replica_on(node).is_some()) => {
                Err(Refusal::Busy(format!("node {node} still has replicas")))
            }
            &MetaCommand::Forget(node) => self.register(|registry| {
                registry.remove(node);
                Ok(Effect::Done)
            }),
            MetaCommand::Record(deeds) => {
                self.journal.extend(deeds.iter().cloned());
                self.journal.drain(..self.journal.len().saturating_sub(DEEDS_MAX));
                Ok(Effect::Done)
            }
            MetaCommand::AllocateRegion => Ok(Effect::Region(self.allocate_region())),
            MetaCommand::Learn(regions) => {
                for region in regions {
                    self.unborn.remove(&region.id);
                    self.tables.iter_mut().for_each(|map| _ = map.learn(region));
                }
                Ok(Effect::Done)
            }
        }
    }

    /// Changes the registry. A change that fails must do so before it has any effect.
    fn register<T>(
        &mut self,
        change: impl FnOnce(&mut Registry) -> Result<T, InputError>,
    ) -> Result<T, Refusal> {
        let registry = Arc::make_mut(&mut self.registry);
        let result = change(registry)?;
        (registry.generation, self.generation) = (registry.generation + 1, self.generation + 1);
        Ok(result)
    }

    /// Makes a change, unless the request with this token has done so already.
    fn once(&mut self, token: u64, change: impl FnOnce(&mut Self) -> Result<u64, Refusal>) -> Applied {
        if let Some(&(_, number)) = self.tokens.iter().find(|(known, _)| *known == token) {
            return Ok(Effect::Named(number));
        }
        let number = change(self)?;
        self.generation += 1;
        self.tokens.truncate(TOKENS_MAX - 1);
        self.tokens.push_front((token, number));
        Ok(Effect::Named(number))
    }

    fn check_free(&self, name: &str, own: Option<TableId>) -> Result<(), Refusal> {
        match self.by_name(name) {
            Ok(TableMap { table, .. }) if Some(table.id) != own => {
                Err(Refusal::TableExists(format!("there is a table {:?} already", table.name)))
            }
            _ => Ok(()),
        }
    }

    fn alter_table(&mut self, request: &AlterTable) -> Result<TableId, Refusal> {
        let map = self.by_id(request.table)?;
        // The replicas of a region must all be seeded with the same revision.
        if map.regions().any(|region| self.unborn.contains(&region.id)) {
            return Err(Refusal::Busy("the table is still being created".into()));
        }
        let table = Arc::new(map.table.altered(&request.alterations)?);
        self.check_free(&table.name, Some(table.id))?;
        self.tables
            .iter_mut()
            .filter(|map| map.table.id == table.id)
            .for_each(|map| map.table = table.clone());
        Ok(table.id)
    }

    fn drop_table(&mut self, id: TableId) -> Result<TableId, Refusal> {
        self.by_id(id)?;
        for map in self.tables.extract_if(.., |map| map.table.id == id) {
            map.regions().for_each(|region| _ = self.unborn.remove(&region.id));
        }
        Ok(id)
    }

    fn create_table(&mut self, request: &CreateTable, regions: &[Region]) -> Result<TableId, Refusal> {
        self.check_free(&request.name, None)?;
        self.last_table = self.last_table.next();
        let id = self.last_table;
        let regions: Vec<_> = regions
            .iter()
            .map(|region| Region { id: self.allocate_region(), table: id, ..region.clone() })
            .collect();
        self.unborn.extend(regions.iter().map(|region| region.id));
        let directory = |kind| Directory::new(regions.iter().filter(|region| region.kind == kind).cloned());
        let (name, schema) = (request.name.clone(), request.schema.clone());
        let table = Arc::new(Table { id, name, schema, revision: Revision::default() });
        let map = TableMap { table, rows: directory(RegionKind::Rows), ids: directory(RegionKind::Ids) };
        self.tables.push(map);
        Ok(id)
    }

    fn allocate_region(&mut self) -> RegionId {
        self.last_region = self.last_region.next();
        self.last_region
    }
}
