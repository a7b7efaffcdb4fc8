//! Snapshots while links are down.

use std::time::Duration;

use ninecell_client::{Alteration, Outcomes, RegionKind, Table, Update};

use super::relay::{Party, Rule};
use super::rig::Rig;
use super::{leader, regions, sleep_ms};
use crate::harness::{place_of, point, row};

async fn load(table: &Table, kind: i64) -> Outcomes {
    table.put_many((0..60).map(|id| row(id, point([-50.0, 50.0][id as usize % 2], 0.0), kind))).await
}

/// A table of two row regions, the leader of the west, and a cut that keeps an id region from the east.
async fn stalled() -> (Rig, Table, u32, Vec<Rule>) {
    let rig = Rig::relayed(3, &[]).await;
    let table = rig.cluster.table("points").await;
    table.split_at(1 << 63).await.unwrap();
    load(&table, 0).await.all().unwrap();
    rig.until_settled(&table).await;
    let leaders: Vec<_> = regions(&table, RegionKind::Rows).await.iter().map(leader).collect();
    let third = rig.nodes().find(|node| !leaders.contains(node)).unwrap();
    let cut = Rule::cut(&[Party::Node(third)], &[Party::Node(leaders[1])]).both_ways();
    rig.relay.impose(&cut);
    (rig, table, leaders[0], cut)
}

/// The west has saved the stalled change, and forgets how to take it back.
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_query_waits_for_a_stalled_delivery_that_a_restarted_replica_cannot_undo() {
    let (rig, table, west, cut) = stalled().await;
    let query = async {
        sleep_ms(3_500).await;
        rig.kill(west);
        rig.start(west);
        sleep_ms(4_000).await;
        let lift = async {
            sleep_ms(2_000).await;
            rig.relay.lift(&cut);
        };
        tokio::join!(table.scan().count(), lift).0
    };
    let (outcomes, count) = tokio::join!(load(&table, 1), query);
    assert_eq!(count, Ok(60));
    outcomes.all().unwrap();
}

/// Every new snapshot is from before the stalled change, which the west has and must be able to take back.
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn queries_elsewhere_go_on_however_long_a_delivery_is_stalled() {
    let (rig, table, _, cut) = stalled().await;
    let query = async {
        sleep_ms(11_000).await;
        let answer =
            rig.cluster.client().sql("SELECT count(*), min(kind) FROM points WHERE lon < -10").fetch().await;
        rig.relay.lift(&cut);
        answer.unwrap().rows().next()
    };
    let (outcomes, answer) = tokio::join!(load(&table, 1), query);
    assert_eq!(answer, Some(vec![30.into(), 0.into()]));
    outcomes.all().unwrap();
}

/// Two id regions answer before the renewal, and the third after the first lifetimes would have ended.
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_snapshot_that_takes_long_does_not_find_renewed_rows_expired() {
    let rig = Rig::relayed(3, &[]).await;
    let table = rig.cluster.table("points").await;
    let table = table.alter([Alteration::Expiry(Some(Duration::from_secs(5)))]).await.unwrap();
    rig.until_settled(&table).await;
    let remote = rig.client(1).table("points").await.unwrap();
    table.put_many((0..60).map(|id| row(id, place_of(id), 0))).await.all().unwrap();
    let cut = Rule::cut(&[Party::Client(1)], &[Party::Node(3)]).both_ways();

    rig.relay.impose(&cut);
    let renew = async {
        sleep_ms(500).await;
        let renewals = (0..60).map(|id| Update::new(id).ttl(Duration::from_secs(600)));
        table.update_many(renewals).await.all().unwrap();
        sleep_ms(4_700).await;
        rig.relay.lift(&cut);
    };
    assert_eq!(tokio::join!(remote.scan().count(), renew).0, Ok(60));
}
