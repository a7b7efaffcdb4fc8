//! Calls to the meta group, and how a new table's regions are started.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use ninecell_client::routing::Retry;
use ninecell_model::admin::{Health, ListNodes};
use ninecell_model::limits::{ROW_BYTES_MAX, SPREAD_MAX};
use ninecell_model::wire::{AlterTable, CreateTable, Describe, Description, DropTable, Refusal};
use ninecell_model::{Region, RegionId, RegionKind, Replica, Table, TableId, TableMap, invalid};
use ninecell_store::{Room, RowSet};

use crate::catalog::Catalog;
use crate::census::Census;
use crate::host::Host;
use crate::placement;
use crate::protocol::{Allocate, Applied, Command, Effect, MetaCommand, Nudge, Poll, Report, Seed};
use crate::roster::Roster;
use crate::state::{Role, Saved};

const REPORT_TIMEOUT: Duration = Duration::from_secs(2);

/// Reads the catalog as of now, if this node leads the meta group.
pub(crate) async fn read<T>(
    host: &Host,
    read: impl FnOnce(&Catalog) -> Result<T, Refusal>,
) -> Result<T, Refusal> {
    survey(host, |catalog, _| read(catalog)).await
}

/// The same, with what the nodes have reported.
pub(crate) async fn survey<T>(
    host: &Host,
    read: impl FnOnce(&Catalog, &mut Census) -> Result<T, Refusal>,
) -> Result<T, Refusal> {
    let replica = host.replica(RegionId::META)?;
    let (_, term) = replica.lead_in_term().await?;
    match &replica.state.book.lock().await.role {
        Role::Meta(catalog) => read(catalog, host.census.lock().as_of(term, &replica.state.view().region)),
        _ => Err(Refusal::NoReplica),
    }
}

pub(crate) async fn propose(host: &Host, command: MetaCommand) -> Applied {
    host.replica(RegionId::META)?.propose(&Command::Meta(command)).await
}

pub(crate) async fn list_tables(host: &Host) -> Result<Vec<Arc<Table>>, Refusal> {
    read(host, |catalog| Ok(catalog.maps().map(|map| map.table.clone()).collect())).await
}

pub(crate) async fn describe(host: &Host, call: Describe) -> Result<Description, Refusal> {
    read(host, |catalog| match call {
        Describe::Named(name) => Ok(description(host, catalog.by_name(&name)?)),
        Describe::Again(id) => Ok(description(host, catalog.by_id(id)?)),
    })
    .await
}

pub(crate) async fn poll(host: &Host, Poll(generation): Poll) -> Result<Option<Roster>, Refusal> {
    read(host, |catalog| Ok(catalog.roster_after(generation))).await
}

fn description(host: &Host, map: &TableMap) -> Description {
    let leader = |region: &Arc<Region>| Some((region.id, host.replica(region.id).ok()?.leader()?));
    Description { leaders: map.regions().filter_map(leader).collect(), map: map.clone() }
}

pub(crate) async fn create_table(host: &Host, request: CreateTable) -> Result<Description, Refusal> {
    Table::check_name(&request.name)?;
    if request.spread.len() > SPREAD_MAX || request.spread.iter().any(|key| key.tail.len() > ROW_BYTES_MAX) {
        return Err(invalid!("a new table is spread at no more than {SPREAD_MAX} of its row keys").into());
    }
    let look = |catalog: &Catalog, census: &mut Census| {
        Ok((census.sites(&catalog.registry), census.is_complete(), catalog.maps().count()))
    };
    let (mut sites, is_complete, tables) = survey(host, look).await?;
    // A new leader calls the nodes that have not had the time to report.
    let unheard =
        sites.iter_mut().filter(|site| !is_complete && site.health != Health::Up).map(async |site| {
            if host.router.ask(site.id, &ListNodes).await.is_ok() {
                site.health = Health::Up;
            }
        });
    join_all(unheard.collect::<Vec<_>>()).await;
    let regions = placement::first_regions(&request.schema, &request.spread, &sites, tables);
    // A retry whose first attempt has created the table must get its answer.
    if read(host, |catalog| Ok(catalog.by_name(&request.name).is_err())).await? {
        host.check_room(&regions, Room::Ample)?;
    }
    let table = change_table(host, MetaCommand::CreateTable(request, regions)).await?;
    seed_unborn(host).await?;
    describe(host, Describe::Again(table)).await
}

pub(crate) async fn alter_table(host: &Host, request: AlterTable) -> Result<Description, Refusal> {
    let table = change_table(host, MetaCommand::AlterTable(request)).await?;
    nudge_all(host).await;
    describe(host, Describe::Again(table)).await
}

pub(crate) async fn drop_table(host: &Host, request: DropTable) -> Result<(), Refusal> {
    change_table(host, MetaCommand::DropTable(request)).await?;
    nudge_all(host).await;
    Ok(())
}

async fn change_table(host: &Host, command: MetaCommand) -> Result<TableId, Refusal> {
    propose_named(host, command).await.map(TableId)
}

/// Returns the number of the table, the node or the grant that `command` makes or changes.
pub(crate) async fn propose_named(host: &Host, command: MetaCommand) -> Result<u64, Refusal> {
    match propose(host, command).await? {
        Effect::Named(number) => Ok(number),
        other => unreachable!("a named request was applied as {other:?}"),
    }
}

/// A node that does not hear this finds out with its next poll.
pub(crate) async fn nudge_all(host: &Host) {
    join_all(host.router.nodes().map(|node| host.router.ask(node, &Nudge)).collect::<Vec<_>>()).await;
}

/// Asks the nodes to start the regions of new tables. This is repeated until their leaders have reported.
/// A node that misses it all is introduced to its replica by the leader.
pub(crate) async fn seed_unborn(host: &Host) -> Result<(), Refusal> {
    let seeds = read(host, |catalog| Ok(catalog.unborn())).await?;
    let seeds: Vec<_> = seeds.into_iter().map(|(region, table)| Seed { region, table }).collect();
    let calls =
        seeds.iter().flat_map(|seed| seed.region.nodes().map(move |node| host.router.ask(node, seed)));
    join_all(calls.collect::<Vec<_>>()).await;
    Ok(())
}

pub(crate) async fn seed(host: &Arc<Host>, Seed { region, table }: Seed) -> Result<(), Refusal> {
    host.roster().check_exists(region.table)?;
    let should_lead = region.replicas[0].node == host.id;
    let role = match region.kind {
        RegionKind::Rows => Role::Rows(Default::default()),
        RegionKind::Ids => Role::Ids(Default::default()),
    };
    let id = region.id;
    host.create(Saved::seed(region, Some(table), role), RowSet::default()).await?;
    if should_lead {
        host.replica(id)?.campaign().await;
    }
    Ok(())
}

pub(crate) async fn allocate(
    host: &Host,
    Allocate(parent): Allocate,
) -> Result<(RegionId, Vec<Replica>), Refusal> {
    let replicas =
        read(host, |catalog| Ok(placement::right_replicas(catalog.by_id(parent.table)?, &parent))).await?;
    match propose(host, MetaCommand::AllocateRegion).await? {
        Effect::Region(id) => Ok((id, replicas)),
        other => unreachable!("an allocation was applied as {other:?}"),
    }
}

/// Tells the meta group, wherever its leader is, what `regions` now are.
pub(crate) async fn report(host: &Host, regions: Vec<Region>) -> ninecell_client::Result<()> {
    host.router.ask_meta(&Report(regions), &mut Retry::new(REPORT_TIMEOUT)).await
}

pub(crate) async fn learn(host: &Host, Report(regions): Report) -> Result<(), Refusal> {
    if read(host, |catalog| Ok(regions.iter().any(|region| catalog.is_news(region)))).await? {
        propose(host, MetaCommand::Learn(regions)).await?;
    }
    Ok(())
}
