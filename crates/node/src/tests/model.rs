//! Delivery and snapshots together, as a model whose every interleaving is checked.
//!
//! One object moves among three keys. Its id region changes its leader and splits, a row region splits,
//! deliveries repeat and come late, and histories are forgotten. Meanwhile one query reads the keys one at a
//! time, in any order, as regions and pages do. Raft is taken as given: each step of a region is atomic.

use std::ops::Range;

use stateright::{Checker, Model, Property};

const MOVES: usize = 3;
const KEYS: usize = 3;

/// A rule that is left out, to show that the model notices.
#[derive(Debug, Clone, Copy, PartialEq)]
enum Flaw {
    QueriesReadTheLatestRows,
    SnapshotsIncludeUndeliveredChanges,
    ANewLeaderAnswersBeforeItHasDelivered,
    RepeatedDeliveriesApply,
    AGapInTheHistoryGoesUnnoticed,
    AnIdRegionSplitsWithChangesPending,
}

struct Protocol(Option<Flaw>);

/// For each key, the version of the row that it has.
type Rows = [Option<usize>; KEYS];
/// A version for each of the two id regions.
type Versions = [usize; 2];

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
struct RowRegion {
    span: Range<usize>,
    rows: Rows,
    marks: Versions,
    /// The version of each delivery, the mark before it, and what it removed.
    history: Vec<(usize, usize, Option<usize>)>,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
struct World {
    /// For each version, the id region that made it and the object's key. The first is there at the start.
    versions: Vec<(usize, usize)>,
    source: usize,
    /// What the id region's log says is delivered, what its leader knows, and what any leader has sent.
    logged: usize,
    delivered: usize,
    sent: usize,
    /// Whether the leader has delivered all that it found when it was elected.
    is_settled: bool,
    acknowledged: usize,
    regions: Vec<RowRegion>,
    query: Query,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
enum Query {
    NotBegun,
    /// `due` was acknowledged when it began.
    Reading {
        due: usize,
        snapshot: Versions,
        is_read: [bool; KEYS],
        seen: Vec<usize>,
    },
    /// It asked one region, once, for that region's keys.
    Lone {
        is_right: bool,
    },
    Outdated,
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Step {
    Move(usize),
    Arrive { version: usize, region: usize },
    Confirm,
    Elect,
    SplitIds,
    SplitRows,
    Forget(usize),
    Snapshot,
    Read(usize),
    ReadAlone(usize),
}

impl World {
    fn committed(&self) -> usize {
        self.versions.len() - 1
    }

    /// The keys that `version` removes and adds, where they lie in `region`.
    fn share(&self, version: usize, region: &RowRegion) -> [Option<usize>; 2] {
        [version - 1, version].map(|own| Some(self.versions[own].1).filter(|key| region.span.contains(key)))
    }

    fn has_arrived(&self, version: usize, region: &RowRegion) -> bool {
        self.share(version, region) == [None; 2] || region.marks[self.versions[version].0] >= version
    }
}

impl Protocol {
    fn has(&self, flaw: Flaw) -> bool {
        self.0 == Some(flaw)
    }

    /// The rows of `region` as of `snapshot`, if its history reaches back that far.
    fn rewound(&self, world: &World, region: &RowRegion, snapshot: Versions) -> Option<Rows> {
        let (mut rows, mut marks) = (region.rows, region.marks);
        for &(version, previous, removed) in region.history.iter().rev() {
            let source = world.versions[version].0;
            if version > snapshot[source] && version == marks[source] {
                rows[world.versions[version].1] = None;
                removed.inspect(|&old| rows[world.versions[old].1] = Some(old));
                marks[source] = previous;
            }
        }
        let is_whole = marks.iter().zip(snapshot).all(|(&mark, wanted)| mark <= wanted);
        (is_whole || self.has(Flaw::AGapInTheHistoryGoesUnnoticed)).then_some(rows)
    }
}

impl Model for Protocol {
    type State = World;
    type Action = Step;

    fn init_states(&self) -> Vec<World> {
        let region =
            |span, first| RowRegion { span, rows: [first, None, None], marks: [0; 2], history: Vec::new() };
        vec![World {
            versions: vec![(0, 0)],
            source: 0,
            logged: 0,
            delivered: 0,
            sent: 0,
            is_settled: true,
            acknowledged: 0,
            regions: vec![region(0..2, Some(0)), region(2..3, None)],
            query: Query::NotBegun,
        }]
    }

    fn actions(&self, world: &World, steps: &mut Vec<Step>) {
        steps.extend([Step::Confirm, Step::Elect, Step::SplitIds, Step::SplitRows, Step::Snapshot]);
        steps.extend((0..KEYS).flat_map(|key| [Step::Move(key), Step::Read(key)]));
        for region in 0..world.regions.len() {
            steps.extend([Step::Forget(region), Step::ReadAlone(region)]);
            steps.extend((1..=world.sent).map(|version| Step::Arrive { version, region }));
        }
    }

    fn next_state(&self, before: &World, step: Step) -> Option<World> {
        let mut world = before.clone();
        let (committed, is_drained) = (before.committed(), before.delivered == before.committed());
        match (step, &mut world.query) {
            (
                _,
                Query::Lone { .. } | Query::Outdated | Query::Reading { is_read: [true, true, true], .. },
            ) => return None,
            (Step::Move(key), _) if is_drained && committed < MOVES => {
                world.versions.push((before.source, key));
                (world.logged, world.sent, world.is_settled) = (committed, committed + 1, true);
            }
            (Step::Arrive { version, region: place }, _) => {
                let (region, source) = (&mut world.regions[place], before.versions[version].0);
                if before.has_arrived(version, region) && !self.has(Flaw::RepeatedDeliveriesApply) {
                    return None;
                }
                let [removed, added] = before.share(version, region);
                let removed = removed.and_then(|key| region.rows[key].take());
                added.inspect(|&key| region.rows[key] = Some(version));
                if region.marks[source] < version {
                    region.history.push((version, region.marks[source], removed));
                    region.marks[source] = version;
                }
            }
            (Step::Confirm, _) => {
                let next = committed.min(before.delivered + 1);
                if next > 0 && !before.regions.iter().all(|region| before.has_arrived(next, region)) {
                    return None;
                }
                (world.delivered, world.acknowledged) = (next, before.acknowledged.max(next));
                world.is_settled |= next == committed;
            }
            (Step::Elect, _) => (world.delivered, world.is_settled) = (before.logged, false),
            (Step::SplitIds, _) if before.source == 0 => {
                if !is_drained && !self.has(Flaw::AnIdRegionSplitsWithChangesPending) {
                    return None;
                }
                (world.source, world.logged, world.delivered, world.is_settled) =
                    (1, committed, committed, false);
            }
            (Step::SplitRows, _) if before.regions.len() == 2 => {
                world.regions[0].span = 0..1;
                world.regions.push(RowRegion { span: 1..2, ..before.regions[0].clone() });
            }
            (Step::Forget(region), _) if !before.regions[region].history.is_empty() => {
                world.regions[region].history.remove(0);
            }
            (Step::Snapshot, query @ Query::NotBegun)
                if before.is_settled || self.has(Flaw::ANewLeaderAnswersBeforeItHasDelivered) =>
            {
                let last = if self.has(Flaw::SnapshotsIncludeUndeliveredChanges) {
                    committed
                } else {
                    before.delivered
                };
                // A snapshot from before the split has no version for the right half.
                let snapshot = [last, if before.source == 1 { last } else { 0 }];
                *query = Query::Reading {
                    due: before.acknowledged,
                    snapshot,
                    is_read: [false; KEYS],
                    seen: Vec::new(),
                };
            }
            (Step::Read(key), Query::Reading { snapshot, is_read, seen, .. }) if !is_read[key] => {
                let region = before.regions.iter().find(|region| region.span.contains(&key))?;
                let rows = self.rewound(before, region, *snapshot);
                match if self.has(Flaw::QueriesReadTheLatestRows) { Some(region.rows) } else { rows } {
                    Some(rows) => (is_read[key], _) = (true, seen.extend(rows[key])),
                    None => world.query = Query::Outdated,
                }
            }
            (Step::ReadAlone(region), query @ Query::NotBegun) => {
                let RowRegion { span, rows, .. } = &before.regions[region];
                let seen: Vec<_> = rows[span.clone()].iter().flatten().collect();
                let stayed = before.versions[before.acknowledged..].iter().all(|(_, key)| span.contains(key));
                let is_fresh = seen.iter().all(|&&version| version >= before.acknowledged);
                *query =
                    Query::Lone { is_right: is_fresh && (usize::from(stayed)..=1).contains(&seen.len()) };
            }
            _ => return None,
        }
        Some(world)
    }

    fn properties(&self) -> Vec<Property<Self>> {
        vec![
            Property::<Self>::always("the object is seen once, and not as it was before", |_, world| {
                match &world.query {
                    Query::Reading { due, is_read: [true, true, true], seen, .. } => {
                        matches!(seen[..], [only] if only >= *due)
                    }
                    Query::Lone { is_right } => *is_right,
                    _ => true,
                }
            }),
            Property::<Self>::sometimes("a query ends after both splits and two later moves", |_, world| {
                matches!(&world.query, Query::Reading { is_read: [true, true, true], seen, .. }
                    if seen == &[1] && world.acknowledged == MOVES && world.source == 1 && world.regions.len() == 3)
            }),
        ]
    }
}

#[test]
fn a_query_sees_a_moving_object_once_in_every_interleaving() {
    let checker = Protocol(None).checker().spawn_dfs().join();
    checker.assert_properties();
    println!("{} states", checker.unique_state_count());
}

#[test]
fn each_rule_is_needed() {
    for flaw in [
        Flaw::QueriesReadTheLatestRows,
        Flaw::SnapshotsIncludeUndeliveredChanges,
        Flaw::ANewLeaderAnswersBeforeItHasDelivered,
        Flaw::RepeatedDeliveriesApply,
        Flaw::AGapInTheHistoryGoesUnnoticed,
        Flaw::AnIdRegionSplitsWithChangesPending,
    ] {
        let failure = stateright::HasDiscoveries::AnyFailures;
        let checker = Protocol(Some(flaw)).checker().finish_when(failure).spawn_bfs().join();
        assert!(checker.discovery("the object is seen once, and not as it was before").is_some(), "{flaw:?}");
    }
}
