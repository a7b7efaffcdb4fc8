//! Id regions and row regions together, with the network's worst habits but without the network.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use ninecell_model::wire::{Change, Refusal, RequestId, Verdict, Write};
use ninecell_model::{
    Alteration, Batch, ColumnBuilder, DataType, Key, NodeId, Region, RegionKind, Schema, Table, TableId,
    Time, Value, Version, Versions, value_at,
};
use ninecell_query::{Meter, Pace};
use ninecell_store::RowSet;

use crate::delivery::{self, Round};
use crate::departed::Departed;
use crate::history::History;
use crate::ledger::Ledger;
use crate::placement;
use crate::protocol::{Effect, Writes};
use crate::state::View;

fn view(kind: RegionKind) -> View {
    let schema = Schema::points(("id", DataType::Int), []).unwrap();
    let region = Region { kind, ..placement::meta_region(&[NodeId(1)]) };
    View {
        region,
        table: Some(Arc::new(Table {
            id: TableId(1),
            name: "t".into(),
            schema,
            revision: Default::default(),
        })),
        rows: RowSet::default(),
        marks: Versions::default(),
        merging: None,
    }
}

/// A put of `id` at a longitude, or a delete.
pub(super) fn write(view: &View, sequence: u64, id: i64, lon: Option<i64>) -> Write {
    let values = [Some(id), lon, lon.map(|_| 0)].into_iter().flatten();
    let columns = view.schema().unwrap().columns().iter().zip(values).map(|(column, value)| {
        let mut builder = ColumnBuilder::new(column.data_type, 1);
        builder.push(&Value::Int(value)).unwrap();
        (column.id, builder.finish())
    });
    Write {
        route: view.region.route(),
        revision: Default::default(),
        request: RequestId { session: 1, sequence, floor: 0 },
        first_slot: 0,
        change: if lon.is_some() { Change::Put } else { Change::Delete },
        rows: Batch::new(1, columns.collect()).pack(),
        decoded_bytes: 24,
    }
}

fn apply(
    ledger: &mut Ledger,
    view: &mut View,
    elapsed_ms: u32,
    writes: Vec<Write>,
) -> Vec<Result<Vec<Verdict>, Refusal>> {
    let entry = Writes { elapsed_ms, now: Default::default(), delivered: Version(0), writes };
    let (Ok(Effect::Written(results)), rows) =
        ledger.apply(view, &entry, &Meter::new(Pace::Patient)).unwrap()
    else {
        panic!("the entry was refused")
    };
    rows.into_iter().for_each(|rows| view.rows = rows);
    results
}

/// Each live row's id and longitude.
fn contents(view: &View) -> Vec<(i64, i64)> {
    let (meter, columns) = (Meter::new(Pace::Patient), view.schema().unwrap().columns());
    let (mut scan, mut places) = (view.rows.scan(&meter), Vec::new());
    scan.list(&scan.everything(), &mut places).unwrap();
    let rows = scan.gather_all(&places, &[columns[0].id, columns[1].id]).unwrap();
    let number = |column: usize, row| {
        value_at(rows.array(columns[column].id), columns[column].data_type, row).to_string().parse().unwrap()
    };
    let mut contents: Vec<_> = (0..rows.len()).map(|row| (number(0, row), number(1, row))).collect();
    contents.sort_unstable();
    contents
}

#[test]
fn deliveries_that_repeat_and_come_late_leave_each_id_one_row() {
    for seed in 0..300 {
        let mut random = Rng::with_seed(seed);
        let (mut ids, mut ledger, mut model) = (view(RegionKind::Ids), Ledger::default(), BTreeMap::new());
        let mut history = vec![Vec::new()];
        for entry in 0..12 {
            let changes: Vec<_> = (0..random.u64(1..5))
                .map(|_| (random.i64(0..4), random.choice([None, Some(1), Some(2), Some(3)]).unwrap()))
                .collect();
            let writes = changes
                .iter()
                .zip(10 * entry..)
                .map(|(&(id, lon), sequence)| write(&ids, sequence, id, lon))
                .collect();
            for ((id, lon), result) in changes.into_iter().zip(apply(&mut ledger, &mut ids, 0, writes)) {
                let old = match lon {
                    Some(lon) => model.insert(id, lon),
                    None => model.remove(&id),
                };
                assert_eq!(result, Ok(vec![if old.is_some() { Verdict::Present } else { Verdict::Absent }]));
            }
            history.resize(ledger.version.0 as usize + 1, model.clone().into_iter().collect());
            assert_eq!(contents(&ids), history[history.len() - 1]);
        }

        // Any leader, old or new, sends the next version or one that has been delivered already.
        let (mut rows, mut marks, mut delivered) = (view(RegionKind::Rows), Versions::default(), 0);
        let past = History::default();
        while delivered < ledger.pending.len() {
            let places: Vec<_> = (0..random.usize(1..4))
                .map(|_| random.usize(delivered.saturating_sub(4)..=delivered))
                .collect();
            let round = |&place: &usize| {
                Round::new(rows.table.as_ref().unwrap(), Key::default(), &ledger.pending[place]).unwrap()
            };
            let deliveries: Vec<_> =
                places.iter().filter_map(|place| round(place).share(&rows.region)).collect();
            let (_, changed) =
                delivery::apply(&rows, &mut marks, &past, &deliveries, &Meter::new(Pace::Patient)).unwrap();
            (rows.rows, rows.marks) = (changed.unwrap(), marks.clone());
            delivered += usize::from(places.contains(&delivered));
            assert_eq!(contents(&rows), history[delivered], "seed {seed}");

            let (mut snapshot, earlier) = (ninecell_model::Snapshot::default(), random.usize(..=delivered));
            snapshot.versions.set(&Key::default(), Version(earlier as u64));
            let rewind = |past: &History| past.rewound(&rows, &snapshot, &Meter::new(Pace::Patient)).unwrap();
            assert_eq!(contents(&rows.with_rows(rewind(&past).unwrap())), history[earlier], "seed {seed}");
            let mut since = ledger.pending.range(earlier..delivered);
            let is_unchanged = since.all(|changes| changes.added.is_empty() && changes.removed.is_empty());
            assert_eq!(rewind(&History::default()).is_some(), is_unchanged, "seed {seed}");
        }
    }
}

#[test]
fn a_write_or_a_delivery_for_an_earlier_epoch_is_refused_when_it_is_applied() {
    let (mut ids, mut rows, mut ledger) = (view(RegionKind::Ids), view(RegionKind::Rows), Ledger::default());
    let [first, stale] = [1, 2].map(|id| write(&ids, id as u64, id, Some(1)));
    apply(&mut ledger, &mut ids, 0, vec![first]);
    let round = Round::new(rows.table.as_ref().unwrap(), Key::default(), &ledger.pending[0]).unwrap();
    let delivery = round.share(&rows.region).unwrap();
    (ids.region.epoch, rows.region.epoch) = (ids.region.epoch.next(), rows.region.epoch.next());

    assert!(matches!(apply(&mut ledger, &mut ids, 0, vec![stale])[..], [Err(Refusal::Moved(_))]));
    assert_eq!(contents(&ids), [(1, 1)]);
    let refused = delivery::apply(
        &rows,
        &mut Versions::default(),
        &History::default(),
        &[delivery],
        &Meter::new(Pace::Patient),
    )
    .unwrap();
    let (Ok(Effect::Delivered(results)), Some(after)) = refused else { panic!("the entry was refused") };
    assert!(matches!(results[..], [Err(Refusal::Moved(_))]) && after.live() == 0);
}

#[test]
fn a_retry_is_recognised_within_its_entry_and_for_as_long_as_a_client_retries() {
    let (mut ids, mut ledger) = (view(RegionKind::Ids), Ledger::default());
    let (put, delete) = (write(&ids, 1, 5, Some(1)), write(&ids, 2, 5, None));
    let results = apply(&mut ledger, &mut ids, 0, vec![put.clone(), delete, put.clone()]);
    assert!(matches!(results[..], [Ok(_), Ok(_), Err(Refusal::Busy(_))]));
    for _ in 0..600 {
        assert_eq!(apply(&mut ledger, &mut ids, 1_000, vec![put.clone()]), [Ok(vec![Verdict::Absent])]);
    }
    assert_eq!(contents(&ids), []);

    // Once the client has moved on, the outcome is forgotten, and a stray copy is still not applied.
    let mut later = write(&ids, 3, 6, Some(2));
    later.request.floor = 3;
    apply(&mut ledger, &mut ids, 0, vec![later]);
    assert!(matches!(apply(&mut ledger, &mut ids, 0, vec![put])[..], [Err(Refusal::Invalid(_))]));
    assert_eq!(contents(&ids), [(6, 2)]);
}

#[test]
fn only_the_logged_time_removes_an_expired_row_and_skew_never_turns_that_time_back() {
    let columns = [("id", DataType::Int), ("lon", DataType::Float), ("lat", DataType::Float)];
    let schema = Schema::declare(columns).id(["id"]).position().expiry(Some(Duration::from_secs(10)));
    let (mut ids, mut ledger) = (view(RegionKind::Ids), Ledger::default());
    Arc::make_mut(ids.table.as_mut().unwrap()).schema = schema.build().unwrap();
    let mut sequence = 0;
    let mut at = |seconds: i64, change: Change| {
        sequence += 1;
        let write = Write {
            change: change.clone(),
            ..write(&ids, sequence, 1, (change == Change::Put).then_some(1))
        };
        let entry = Writes {
            elapsed_ms: 0,
            now: Time(seconds * 1_000_000),
            delivered: Version(0),
            writes: vec![write],
        };
        let (_, rows) = ledger.apply(&ids, &entry, &Meter::new(Pace::Patient)).unwrap();
        rows.into_iter().for_each(|rows| ids.rows = rows);
        ids.rows.live()
    };
    at(100, Change::Put);
    // The leader found the row expired, but a renewal got into the log first.
    at(111, Change::Put);
    assert_eq!(at(112, Change::Expire), 1);
    // A new leader's clock is a minute slow, so this row lasts until 122, not 62.
    at(52, Change::Put);
    assert_eq!([at(121, Change::Expire), at(122, Change::Expire)], [1, 0]);
    // A clock that was a day ahead does not outlast its correction.
    at(86_400, Change::Expire);
    at(130, Change::Put);
    assert_eq!([at(139, Change::Expire), at(140, Change::Expire)], [1, 0]);
}

#[test]
fn a_deleted_row_is_remembered_for_ten_minutes_and_within_a_bound() {
    let (key, minute) = (Key::first_of, |minutes: i64| Time(minutes * 60_000_000));
    let mut departed = Departed::default();
    departed.advance(minute(0), vec![(key(1), vec![1.into()]), (key(2), vec![2.into()])]);
    departed.advance(minute(5), vec![(key(1), vec![3.into()])]);
    assert_eq!([9, 10].map(|now| departed.get(&key(2), minute(now)).is_some()), [true, false]);
    departed.advance(minute(12), Vec::new());
    assert_eq!(departed.get(&key(1), minute(12)), Some(&[Value::Int(3)][..]));
    assert_eq!([14, 15].map(|now| departed.has_lapsed(minute(now))), [false, true]);

    departed.advance(minute(13), (10..50).map(|id| (key(id), vec!["x".repeat(200_000).into()])).collect());
    assert_eq!([1, 10, 49].map(|id| departed.get(&key(id), minute(13)).is_some()), [false, false, true]);
}

#[test]
fn writes_that_lack_many_new_columns_cannot_swell_an_entry() {
    let (narrow, mut wide, mut ledger) = (view(RegionKind::Ids), view(RegionKind::Ids), Ledger::default());
    let added: Vec<_> =
        (0..900).map(|n| Alteration::AddColumn(format!("c{n}"), DataType::Decimal { scale: 0 })).collect();
    wide.table = wide.table.map(|table| Arc::new(table.altered(&added).unwrap()));
    let many = |sequence| {
        let one = write(&narrow, sequence, sequence as i64, Some(1));
        Write { rows: one.rows.unpack().unwrap().take(&[0; 1_000]).pack(), decoded_bytes: 24_000, ..one }
    };
    let results = apply(&mut ledger, &mut wide, 0, (1..=4).map(many).collect());
    assert!(matches!(results[..], [Ok(_), Ok(_), Err(Refusal::Busy(_)), Err(Refusal::Busy(_))]));
}
