//! What a merge must carry over, and what must not come back after one.

use futures_util::FutureExt;
use ninecell_client::{DataType, Point, Row, Schema};
use ninecell_model::wire::{RequestId, Verdict};
use ninecell_model::{Key, Span, Time, Value};
use ninecell_store::RowSet;

use super::trial::{Trial, founded};
use crate::departed::Departed;
use crate::sessions::Sessions;
use crate::state::{Role, Saved};

#[tokio::test(flavor = "multi_thread")]
async fn no_late_message_or_replayed_split_revives_a_removed_replica_even_after_a_restart() {
    let disk = founded();
    let trial = Trial::start(&disk).await.unwrap();
    let table =
        trial.client.create_table("t", Schema::points(("id", DataType::Int), []).unwrap()).await.unwrap();
    let split = table.split_at(1 << 63).await.unwrap();
    table.merge_region(split.left.id).await.unwrap();
    while trial.node.host.replica(split.right.id).is_ok() {
        tokio::time::sleep(std::time::Duration::from_millis(50)).await;
    }
    trial.node.stop().await;

    let trial = Trial::start(&disk.after_cut(&mut fastrand::Rng::with_seed(1))).await.unwrap();
    let (host, right) = (&trial.node.host, split.right);
    host.introduce(right.clone()).await.unwrap();
    host.create(Saved::seed(right.clone(), None, Role::Rows(Default::default())), RowSet::default())
        .await
        .unwrap();
    assert!(host.replica(right.id).is_err() && host.damaged().is_empty());
    trial.node.stop().await;
}

/// A merge asks each replica to save, and gives up on all of them when one is slow.
#[tokio::test(flavor = "multi_thread")]
async fn a_save_whose_caller_gives_up_is_finished_before_the_next_begins() {
    let trial = Trial::start(&founded()).await.unwrap();
    let table =
        trial.client.create_table("t", Schema::points(("id", DataType::Int), []).unwrap()).await.unwrap();
    let replica = trial.node.host.replica(table.regions().await.unwrap()[0].region.id).unwrap();
    for id in 0..20 {
        table.put(Row::new(id, Point::new(1.0, 2.0).unwrap())).await.unwrap();
        // Raft's metrics may not have the write yet.
        let applied = replica.state.book.lock().await.applied;
        drop(replica.flush().now_or_never());
        let saved = async {
            while replica.state.checkpoint.read().applied < applied {
                tokio::task::yield_now().await;
            }
        };
        tokio::time::timeout(std::time::Duration::from_secs(30), saved).await.unwrap();
        let _saving = replica.state.saving.lock().await;
        assert_eq!(replica.state.view().rows.fresh_bytes(), 0);
    }
    trial.node.stop().await;
}

#[test]
fn each_slice_of_a_write_is_recalled_after_a_merge_and_one_that_neither_side_had_is_new() {
    let request = RequestId { session: 1, sequence: 5, floor: 5 };
    let (mut left, mut right) = (Sessions::default(), Sessions::default());
    left.record(request, 0, vec![Verdict::Absent; 2]);
    right.record(request, 4, vec![Verdict::Present, Verdict::ConditionFailed]);
    left.absorb(right);
    assert_eq!(left.recall(request, 0, 2), Some(Ok(vec![Verdict::Absent; 2])));
    assert_eq!(left.recall(request, 5, 1), Some(Ok(vec![Verdict::ConditionFailed])));
    assert_eq!([left.recall(request, 2, 2), left.recall(request, 6, 1)], [None, None]);
}

#[test]
fn after_a_merge_a_deleted_row_is_remembered_as_its_own_side_knew_it() {
    let (key, mut left) = (Key::first_of, Departed::default());
    left.advance(Time(0), vec![(key(1), vec![1.into()]), (key(9), vec![1.into()])]);
    let mut right = left.clone();
    right.advance(Time(1), vec![(key(9), vec![2.into()])]);
    left.advance(Time(2), vec![(key(1), vec![3.into()])]);
    let (first, second) = Span::default().split(&key(5)).unwrap();
    let joined = Departed::joined([(&left, &first), (&right, &second)], Time(2));
    assert_eq!([1, 9].map(|id| joined.get(&key(id), Time(2)).unwrap()[0].clone()), [3, 2].map(Value::Int));
}
