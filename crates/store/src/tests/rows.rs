use std::collections::BTreeMap;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use arrow_array::{Float64Array, Int64Array, UInt64Array};
use fastrand::Rng;
use ninecell_model::{Batch, ColumnId, DataType, Key, NodeId, RegionId, Schema, Span};
use ninecell_query::{Meter, Pace, Place, Stop};

use crate::testing::FragileDisk;
use crate::{Compaction, Disk, Effort, Folder, Manifest, Result, RowSet, Store};

const VALUE: ColumnId = ColumnId(3);
const REGION: RegionId = RegionId(1);

type Model = BTreeMap<Key, i64>;

pub(super) fn schema() -> Schema {
    Schema::points(("id", DataType::Int), [("value", DataType::Int)]).unwrap()
}

pub(super) fn meter() -> Meter {
    Meter::new(Pace::Patient)
}

/// Rows in key order. Several ids share each position, so that heads tie.
pub(super) fn batch(ids: &[i64], value: i64) -> Batch {
    let degrees = |modulus: i64| {
        Arc::new(Float64Array::from_iter_values(ids.iter().map(|id| (id / 3 % modulus) as f64)))
    };
    let columns = vec![
        (ColumnId(0), Arc::new(Int64Array::from(ids.to_vec())) as _),
        (ColumnId(1), degrees(179) as _),
        (ColumnId(2), degrees(89) as _),
        (VALUE, Arc::new(Int64Array::from_value(value, ids.len())) as _),
        (ColumnId::VERSION, Arc::new(UInt64Array::from_value(1, ids.len())) as _),
    ];
    let rows = schema().with_row_keys(schema().with_id_keys(Batch::new(ids.len(), columns))).unwrap();
    rows.take(&rows.keys().order())
}

/// Replaces or deletes up to `size` random rows within `span`.
fn write(rows: &mut RowSet, model: &mut Model, span: &Span, size: usize, random: &mut Rng) {
    let mut ids: Vec<_> = (0..size).map(|_| random.i64(0..60_000)).collect();
    ids.sort_unstable();
    ids.dedup();
    let value = random.i64(..);
    let all = batch(&ids, value);
    let own = all.slice(all.keys().within(span));
    let keys = (0..own.len()).map(|row| own.keys().get(row).to_key());
    rows.remove(own.keys(), &meter()).unwrap();
    if random.u8(0..4) == 0 {
        keys.for_each(|key| _ = model.remove(&key));
    } else {
        model.extend(keys.map(|key| (key, value)));
        rows.insert(own, &schema(), &meter()).unwrap();
    }
}

pub(super) fn read(rows: &RowSet) -> Result<Vec<(Key, i64)>, Stop> {
    let meter = meter();
    let (mut scan, mut places) = (rows.scan(&meter), Vec::new());
    scan.list(&scan.everything(), &mut places)?;
    let found = scan.gather_all(&places, &[ColumnId::HEAD, ColumnId::TAIL, VALUE])?;
    let value = |row| found.array(VALUE).as_primitive::<Int64Type>().value(row);
    Ok((0..found.len()).map(|row| (found.keys().get(row).to_key(), value(row))).collect())
}

fn matches(rows: &RowSet, model: &Model) -> bool {
    rows.live() == model.len() && read(rows).unwrap().into_iter().eq(model.clone())
}

#[test]
fn rows_follow_a_model_through_compactions_that_overlap_writes_and_splits() {
    for seed in 0..3 {
        let mut random = Rng::with_seed(seed);
        let disk = FragileDisk::default();
        // The cache is far smaller than the rows.
        let (store, _) = Store::open(disk.shared(), 400_000).unwrap();
        let (mut rows, mut model, mut span) = (RowSet::default(), Model::new(), Span::default());
        for round in 0..14 {
            let effort =
                random.choice([Effort::Flush, Effort::Steady, Effort::Thorough, Effort::Regroup]).unwrap();
            let (mut compaction, before) = (Compaction::begin(&mut rows, effort), model.clone());
            for _ in 0..random.usize(0..12) {
                let size = random.choice([1, 1, 20, 500, 30_000]).unwrap();
                write(&mut rows, &mut model, &span, size, &mut random);
            }
            if let Some([_, median]) = rows.scan(&meter()).middle().unwrap().filter(|_| round % 5 == 4) {
                let (left, right) = span.split(&median).unwrap();
                let whole = model.len();
                span = if random.bool() { left } else { right };
                model.retain(|key, _| span.contains(key.as_ref()));
                assert!(model.len().abs_diff(whole / 2) <= whole / 20 + 1, "{} of {whole}", model.len());
                rows = rows.clipped(&span, &meter()).unwrap();
            }
            let saved = compaction.run(&store, Some(&schema())).unwrap();
            assert!(saved.fresh_bytes() == 0 && matches(&saved, &before), "seed {seed}, round {round}");
            rows = compaction.finish(&rows, &span).unwrap();
            assert!(matches(&rows, &model), "seed {seed}, round {round}");
            assert!(rows.parts.len() < 25);
        }
        drop(rows);
        store.sweep().unwrap();
        assert_eq!(disk.list().unwrap(), Vec::<String>::new());
    }
}

#[test]
fn a_half_of_rows_in_memory_has_half_their_size() {
    let (mut rows, all) = (RowSet::default(), batch(&Vec::from_iter(0..3_000), 0));
    let left = Span { end: Some(all.keys().get(1_500).to_key()), ..Span::default() };
    rows.insert(all, &schema(), &meter()).unwrap();
    assert!(rows.clipped(&left, &meter()).unwrap().stored_bytes().abs_diff(rows.stored_bytes() / 2) < 2);
}

#[test]
fn halves_that_share_a_file_keep_their_own_deletes_when_they_are_joined_compacted_and_undone() {
    for seed in 0..20 {
        let (mut random, whole) = (Rng::with_seed(seed), Span::default());
        let (store, _) = Store::open(FragileDisk::default().shared(), 1 << 20).unwrap();
        let (mut rows, mut model) = (RowSet::default(), Model::new());
        while model.is_empty() {
            write(&mut rows, &mut model, &whole, 30_000, &mut random);
        }
        save(&store, &mut rows, 0).unwrap();
        let [_, median] = rows.scan(&meter()).middle().unwrap().unwrap();
        let [left, right] = <[Span; 2]>::from(whole.split(&median).unwrap()).map(|span| {
            let mut half = rows.clipped(&span, &meter()).unwrap();
            write(&mut half, &mut model, &span, 500, &mut random);
            if random.u8(0..4) == 0 {
                save(&store, &mut half, 0).unwrap();
            }
            half
        });
        rows = left.joined(&right);
        assert!(matches(&rows, &model), "seed {seed}");

        let (mut undone, some) = (rows.clone(), batch(&Vec::from_iter((0..100_000).step_by(7)), 0));
        let removed = undone.take(some.keys(), &schema(), &meter()).unwrap();
        assert!(undone.live() < rows.live());
        undone.restore(&removed, &schema(), &meter()).unwrap();
        assert!(matches(&undone, &model), "seed {seed}");

        let mut compaction =
            Compaction::begin(&mut rows, random.choice([Effort::Steady, Effort::Regroup]).unwrap());
        write(&mut rows, &mut model, &whole, 500, &mut random);
        compaction.run(&store, Some(&schema())).unwrap();
        assert!(matches(&compaction.finish(&rows, &whole).unwrap(), &model), "seed {seed}");
    }
}

pub(super) fn save(store: &Store, rows: &mut RowSet, label: u8) -> Result<()> {
    let mut compaction = Compaction::begin(rows, Effort::Thorough);
    store.save(REGION, vec![label].into(), &compaction.run(store, Some(&schema()))?)?;
    *rows = compaction.finish(rows, &Span::default())?;
    store.sweep()
}

#[test]
fn a_power_cut_at_any_step_of_a_save_leaves_the_old_state_or_the_new() {
    for steps in 0..90 {
        let mut random = Rng::with_seed(steps);
        let disk = FragileDisk::default();
        let (store, _) = Store::open(disk.shared(), 1 << 20).unwrap();
        let (mut rows, mut models) = (RowSet::default(), vec![Model::new()]);
        save(&store, &mut rows, 0).unwrap();
        disk.fail_after(steps as usize / 2);
        loop {
            let mut model = models.last().unwrap().clone();
            write(&mut rows, &mut model, &Span::default(), 700, &mut random);
            models.push(model);
            if save(&store, &mut rows, models.len() as u8 - 1).is_err() {
                break;
            }
        }
        let disk = disk.after_cut(&mut random);
        let (store, replicas) = Store::open(disk.shared(), 1 << 20).unwrap();
        store.remove_orphans().unwrap();
        assert!(store.unreadable().is_empty() && replicas[0].1.verify().is_ok(), "after {steps} steps");
        let (label, rows) = (usize::from(replicas[0].0[0]), &replicas[0].1);
        assert!(label + 2 >= models.len() && matches(rows, &models[label]), "after {steps} steps");
        assert_eq!(disk.shared().numbered(".segment").unwrap().len(), rows.parts.len());
    }
}

#[test]
fn a_damaged_segment_is_refused_when_it_is_copied_and_when_it_is_read() {
    let disk = FragileDisk::default();
    let (store, _) = Store::open(disk.shared(), 1 << 20).unwrap();
    let mut rows = RowSet::default();
    rows.insert(batch(&(0..50).collect::<Vec<_>>(), 7), &schema(), &meter()).unwrap();
    save(&store, &mut rows, 0).unwrap();
    let manifest = Manifest::new(Default::default(), &rows);
    let bytes = store.read_file(manifest.files().next().unwrap().id, 0, usize::MAX).unwrap();
    let copy = |bytes: &[u8]| {
        let mut arrival = store.receive().unwrap();
        arrival.append(bytes).unwrap();
        manifest.rows(vec![store.adopt_copy(arrival)?])
    };
    assert_eq!(read(&copy(&bytes).unwrap()), read(&rows));
    for place in 0..bytes.len() {
        let mut damaged = bytes.clone();
        damaged[place] ^= 4;
        assert!(copy(&damaged).is_err() && copy(&bytes[..place]).is_err(), "byte {place}");
    }
    store.sweep().unwrap();
    assert_eq!(disk.shared().numbered(".segment").unwrap(), [1], "a refused copy was left behind");

    disk.open("1.segment").unwrap().write(20, &[!bytes[20]]).unwrap();
    let (_store, replicas) = Store::open(disk.shared(), 1 << 20).unwrap();
    assert!(matches!(read(&replicas[0].1), Err(Stop::Storage(why)) if why.contains("1.segment is damaged")));
}

#[test]
fn a_folder_has_one_user_one_owner_and_a_known_format() {
    let folder = tempfile::tempdir().unwrap();
    let disk: Arc<dyn Disk> = Arc::new(Folder::create(folder.path()).unwrap());
    assert!(Folder::lock(folder.path()).is_err_and(|error| error.to_string().contains("another process")));
    assert_eq!(Store::owner(&disk), Ok(None));
    Store::open(disk.clone(), 0).unwrap().0.sign(NodeId(4)).unwrap();
    assert_eq!(Store::owner(&disk), Ok(Some(NodeId(4))));
    disk.open("identity").unwrap().write(4, &[9]).unwrap();
    assert!(Store::owner(&disk).is_err_and(|error| error.to_string().contains("format version 9")));
}

#[test]
fn a_compaction_leaves_cached_what_was_cached_and_nothing_else() {
    let (store, _) = Store::open(FragileDisk::default().shared(), 8 << 20).unwrap();
    let mut rows = RowSet::default();
    rows.insert(batch(&Vec::from_iter(0..10_000), 1), &schema(), &meter()).unwrap();
    let rewrite = |rows: &mut RowSet| {
        *rows = Compaction::begin(rows, Effort::Regroup).run(&store, Some(&schema())).unwrap();
    };
    let places = Vec::from_iter((0..10_000).map(|row| Place { run: 0, row }));
    let can_read =
        |rows: &RowSet, column, pace| rows.scan(&Meter::new(pace)).gather_all(&places, &[column]).is_ok();
    rewrite(&mut rows);
    assert!(!can_read(&rows, VALUE, Pace::Brief) && can_read(&rows, VALUE, Pace::Patient));
    rewrite(&mut rows);
    assert!(can_read(&rows, VALUE, Pace::Brief) && !can_read(&rows, ColumnId::TAIL, Pace::Brief));
}
