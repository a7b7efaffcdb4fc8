//! openraft's own suite for logs and state machines.

use std::io;
use std::sync::Arc;

use futures_util::Stream;
use ninecell_client::Connection;
use ninecell_model::NodeId;
use ninecell_net::{Authority, Identity};
use ninecell_store::{Effort, Folder, RowSet};
use openraft::StorageError;
use openraft::storage::{EntryResponder, RaftStateMachine};
use openraft::testing::log::{StoreBuilder, Suite};
use openraft::type_config::alias::{LogIdOf, SnapshotMetaOf, SnapshotOf, StoredMembershipOf};
use tempfile::TempDir;

use super::{LogStore, Machine, Types};
use crate::checkpoint::{self, Checkpoint};
use crate::host::Host;
use crate::state::{SEED, Saved, State};
use crate::{DISK_DEADLINE, MEMORY_BYTES_MIN, Settings, placement};

/// The machine together with the upkeep's part in a snapshot, which is to save the replica first.
struct Kept(Machine);

impl RaftStateMachine<Types> for Kept {
    type SnapshotData = Arc<Checkpoint>;
    type SnapshotBuilder = Arc<Checkpoint>;

    async fn get_snapshot_builder(&mut self) -> Arc<Checkpoint> {
        checkpoint::save(&self.0.0, Effort::Flush).await.unwrap();
        self.0.get_snapshot_builder().await
    }

    async fn applied_state(&mut self) -> io::Result<(Option<LogIdOf<Types>>, StoredMembershipOf<Types>)> {
        self.0.applied_state().await
    }

    async fn apply<S>(&mut self, entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send,
    {
        self.0.apply(entries).await
    }

    async fn install_snapshot(
        &mut self,
        meta: &SnapshotMetaOf<Types>,
        data: Arc<Checkpoint>,
    ) -> io::Result<()> {
        self.0.install_snapshot(meta, data).await
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<SnapshotOf<Types, Arc<Checkpoint>>>> {
        self.0.get_current_snapshot().await
    }
}

struct EmptyReplica;

impl StoreBuilder<Types, LogStore, Kept, TempDir> for EmptyReplica {
    async fn build(&self) -> Result<(TempDir, LogStore, Kept), StorageError<Types>> {
        let folder = tempfile::tempdir().unwrap();
        let credentials = Authority::generate().unwrap().issue(Identity::Node(1), DISK_DEADLINE).unwrap();
        let settings = Settings {
            id: NodeId(1),
            listen: ([127, 0, 0, 1], 0).into(),
            data: folder.path().into(),
            memory_bytes: MEMORY_BYTES_MIN,
            connection: Connection { nodes: Vec::new(), credentials },
            zone: None,
            http: None,
            slow_query: DISK_DEADLINE,
        };
        let host = Host::open(&settings, Arc::new(Folder::lock(folder.path()).unwrap()), DISK_DEADLINE)
            .await
            .unwrap();
        let region = placement::meta_region(&[settings.id]);
        let log = LogStore::new(host.log.clone(), region.id);
        Ok((folder, log, Kept(Machine(Arc::new(State::new(host, Saved::empty(region), RowSet::default()))))))
    }
}

#[tokio::test]
async fn the_log_and_the_state_machine_keep_openrafts_contract() {
    Suite::test_all(EmptyReplica).await.unwrap();
}

#[tokio::test]
async fn an_append_that_overtook_another_does_not_pass_for_a_lost_log() {
    use futures_util::{StreamExt, stream};

    let conflict =
        || Ok(Err(openraft::raft::AppendError::Conflict { log_id: super::log_id(SEED), hint: None }));
    let heard = async |replies: Vec<_>| {
        super::network::without_false_conflicts(stream::iter(replies)).collect::<Vec<_>>().await
    };
    assert!(matches!(heard(vec![conflict()]).await[..], [Ok(Err(_))]));
    assert!(matches!(heard(vec![Ok(Ok(None)), conflict()]).await[..], [Ok(Ok(_)), Err(_)]));
}
