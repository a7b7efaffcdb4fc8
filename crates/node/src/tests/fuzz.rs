//! No bytes bring down the decoders of what a node logs and saves.

use std::collections::BTreeSet;
use std::sync::Arc;

use bytes::Bytes;
use fastrand::Rng;
use ninecell_model::codec;
use ninecell_store::testing::{fuzz_rounds, mutated};

use super::trial::{Trial, founded};
use crate::protocol::Command;
use crate::state::Saved;

/// A batch may decode to this much, as its constant columns take no bytes.
const MEMORY_BYTES_MAX: u64 = 300 << 20;

fn fuzz<T: serde::de::DeserializeOwned>(valid: BTreeSet<Bytes>) {
    let valid: Vec<_> = valid.into_iter().filter(|bytes| bytes.len() < 10_000).collect();
    assert!(valid.len() > 10 && valid.iter().all(|bytes| codec::decode::<T>(bytes).is_ok()));
    for seed in fuzz_rounds(30_000) {
        let mut random = Rng::with_seed(seed);
        let bytes = mutated(&valid[random.usize(0..valid.len())], &mut random);
        let taken = allocation_counter::measure(|| drop(codec::decode::<T>(&bytes))).bytes_max;
        assert!(taken < MEMORY_BYTES_MAX, "{taken} bytes for {bytes:?}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn mutants_of_entries_and_states_cause_no_panic_no_hang_and_no_huge_allocation() {
    let trial = Trial::start(&founded()).await.unwrap();
    let (host, mut commands, mut states) = (&trial.node.host, BTreeSet::new(), BTreeSet::new());
    let collect = || {
        for replica in host.replicas() {
            let entries = host.log.read(replica.region, 0..u64::MAX, usize::MAX).into_iter();
            commands.extend(
                entries.filter(|entry| !entry.payload.is_empty()).map(|entry| entry.payload.slice(1..)),
            );
            states.insert(replica.state.checkpoint.read().state.clone());
        }
    };
    trial.work(&Arc::default(), collect).await.unwrap();
    fuzz::<Command>(commands);
    fuzz::<Saved>(states);
}
