//! Layouts of random workloads, against slow and plain answers.

use std::num::NonZeroUsize;

use fastrand::Rng;

use super::layout;
use crate::{
    Algorithm, Column, ColumnIndex, Columns, Disk, Mode, Model, Query, Settings, Store, Table, Workload,
    advise,
};

fn workload(widths: &[u64], rows: u64, queries: impl IntoIterator<Item = (Vec<usize>, u64)>) -> Workload {
    let column = |(place, &bytes)| Column { name: format!("c{place}"), width_bits: 8 * bytes, rises: false };
    let query = |(columns, weight): (Vec<_>, _)| Query {
        name: "q".into(),
        weight,
        columns: columns.into_iter().map(ColumnIndex).collect(),
        filters: [].into(),
    };
    let columns = widths.iter().enumerate().map(column).collect();
    let table = Table {
        name: "t".into(),
        columns,
        primary_key: vec![ColumnIndex(0)],
        leading: vec![],
        families: None,
        rows,
    };
    Workload { table, queries: queries.into_iter().map(query).collect() }
}

fn random(rng: &mut Rng, columns: usize, queries: usize, used_max: usize) -> Workload {
    let widths: Vec<_> = (0..columns).map(|_| rng.choice([1, 4, 4, 8, 8, 10, 25, 120]).unwrap()).collect();
    let rows = rng.choice([900, 70_000, 5_000_000, 60_000_000]).unwrap();
    let query = |_| ((0..rng.usize(1..=used_max)).map(|_| rng.usize(..columns)).collect(), rng.u64(1..4));
    workload(&widths, rows, (0..queries).map(query))
}

/// A small workload, with settings to try it under.
fn case(seed: u64) -> (Workload, Settings) {
    let rng = &mut Rng::with_seed(seed);
    let (columns, queries) = (rng.usize(1..=7), rng.usize(1..=8));
    let disk = Disk { buffer_bytes: rng.choice([64 << 10, 1 << 20, 8 << 20]).unwrap(), ..Disk::default() };
    let mode = if rng.bool() { Mode::Published } else { Mode::Corrected };
    let families_max = NonZeroUsize::new(rng.usize(1..=4)).filter(|_| rng.bool());
    let mut workload = random(rng, columns, queries, 6);
    if rng.u8(..3) > 0 {
        return (workload, Settings { mode, families_max, model: Model::Disk(disk) });
    }
    workload.table.columns.iter_mut().for_each(|column| column.width_bits = rng.u64(1..60));
    (workload, Settings { mode, families_max, model: Model::Store(STORE) })
}

/// A bit takes one tick, a value 16, and a chunk 32,768.
const STORE: Store = Store {
    chunk_microseconds: 32_768e6 / STORE_TICKS,
    read_mib_per_second: 16.0,
    value_nanoseconds: 16e9 / STORE_TICKS,
};
const STORE_TICKS: f64 = (128 << 20) as f64;
/// With the default times, a second has this many ticks.
const DISK_TICKS: f64 = 1_472_000.0;

/// The models in whole numbers.
fn ticks(Workload { table, queries }: &Workload, model: Model, families: &[Columns]) -> u64 {
    let mut ticks = 0;
    for query in queries {
        let read: Vec<_> = families.iter().filter(|family| !family.is_disjoint(&query.columns)).collect();
        for family in &read {
            let bits = table.width_bits(family);
            ticks += query.weight
                * match model {
                    Model::Disk(disk) => {
                        let blocks = (bits / 8 * table.rows).div_ceil(8192);
                        let share = disk.buffer_bytes * bits
                            / read.iter().map(|own| table.width_bits(own)).sum::<u64>();
                        11_776 * blocks.div_ceil((share / 8192).max(1)) + 125 * blocks
                    }
                    Model::Store(_) => {
                        32_768 * table.rows.div_ceil(2048) + table.rows * (bits + 16 * family.len() as u64)
                    }
                };
        }
    }
    ticks
}

fn partitions(table: &Table) -> Vec<Vec<Columns>> {
    table.indexes().fold(vec![vec![]], |partial, column| {
        let extend = |families: Vec<Columns>| {
            (0..=families.len()).map(move |place| {
                let mut families = families.clone();
                families.resize(families.len().max(place + 1), Columns::new());
                families[place].insert(column);
                families
            })
        };
        partial.into_iter().flat_map(extend).collect()
    })
}

#[test]
fn every_layout_is_a_partition_within_the_cap_at_the_cost_it_states() {
    for seed in 0..300 {
        let (workload, settings) = case(seed);
        let advice = advise(&workload, &settings).unwrap();
        assert_eq!(advice.skipped, [], "seed {seed}");
        let all = partitions(&workload.table);
        for layout in &advice.layouts {
            assert!(all.contains(&layout.families), "seed {seed}: {layout:?}");
            let fits = settings.families_max.is_none_or(|cap| layout.families.len() <= cap.get());
            assert!(fits || layout.algorithm == Algorithm::Column, "seed {seed}: {layout:?}");
            let second = if settings.model == Model::Store(STORE) { STORE_TICKS } else { DISK_TICKS };
            let seconds = ticks(&workload, settings.model, &layout.families) as f64 / second;
            assert!((layout.cost.seconds() / seconds - 1.0).abs() < 1e-9, "seed {seed}: {layout:?}");
        }
    }
}

#[test]
fn the_optimum_equals_brute_force() {
    for seed in 0..600 {
        let (workload, settings) = case(seed);
        let is_used = |column: &_| workload.queries.iter().any(|query| query.columns.contains(column));
        let unused: Columns = workload.table.indexes().filter(|column| !is_used(column)).collect();
        let mut allowed = partitions(&workload.table);
        allowed.retain(|families| families.iter().any(|family| family.is_superset(&unused)));
        allowed.retain(|families| settings.families_max.is_none_or(|cap| families.len() <= cap.get()));
        let price = |families: &Vec<_>| ticks(&workload, settings.model, families);
        let found = Algorithm::Optimum.run(&workload, &settings).unwrap();
        assert_eq!(Some(price(&found)), allowed.iter().map(price).min(), "seed {seed}");
    }
}

#[test]
fn hill_climb_equals_pricing_each_merge_afresh() {
    for seed in 0..100 {
        let workload = random(&mut Rng::with_seed(seed), 14, 70, 9);
        let price = |families: &Vec<_>| ticks(&workload, Model::default(), families);
        let mut families: Vec<Columns> = workload.table.indexes().map(|column| [column].into()).collect();
        loop {
            let pairs = (0..families.len()).flat_map(|a| (a + 1..families.len()).map(move |b| (a, b)));
            let merged = pairs.map(|(a, b)| {
                let mut merged = families.clone();
                let second = merged.remove(b);
                merged[a].extend(second);
                merged
            });
            match merged.min_by_key(price) {
                Some(best) if families.len() > 3 || price(&best) < price(&families) => families = best,
                _ => break,
            }
        }
        let settings = Settings { families_max: NonZeroUsize::new(3), ..Settings::default() };
        let found = Algorithm::HillClimb.run(&workload, &settings).unwrap();
        assert_eq!(found, families, "seed {seed}");
    }
}

#[test]
fn a_weight_counts_as_that_many_copies() {
    for seed in 0..100 {
        let (weighted, settings) = case(seed);
        let copies = |query: &Query| vec![Query { weight: 1, ..query.clone() }; query.weight as usize];
        let repeated =
            Workload { queries: weighted.queries.iter().flat_map(copies).collect(), ..weighted.clone() };
        let [a, b] = [&weighted, &repeated].map(|workload| {
            let layouts = advise(workload, &settings).unwrap().layouts.into_iter();
            layouts.map(|layout| (layout.families, layout.cost)).collect::<Vec<_>>()
        });
        assert_eq!(a, b, "seed {seed}");
    }
}

#[test]
fn partsupp_gets_its_published_layout() {
    let queries = [vec![0, 1, 3], vec![0, 1, 3], vec![0, 1, 2, 3], vec![0, 1], vec![0, 1, 2]];
    let workload = workload(&[4, 4, 4, 4, 199], 8_000_000, queries.map(|columns| (columns, 1)));
    let advice = advise(&workload, &Settings::default()).unwrap();
    for found in [Algorithm::AutoPart, Algorithm::HillClimb].map(|algorithm| layout(&advice, algorithm)) {
        let names: Vec<_> =
            found.families.iter().map(|family| workload.table.names(family).concat()).collect();
        assert_eq!(names, ["c0c1", "c2", "c3", "c4"]);
        assert_eq!(format!("{:.6}", found.cost.seconds()), "6.000223");
    }
}

#[test]
fn a_workload_that_needs_no_column_gets_one_family() {
    for queries in [vec![], vec![(vec![], 1)]] {
        let workload = workload(&[4, 8], 1_000, queries);
        let advice = advise(&workload, &Settings::default()).unwrap();
        assert!(advice.layouts[..7].iter().all(|layout| layout.families.len() == 1));
        assert!(!advice.to_string().contains("NaN"));
    }
}

#[test]
fn on_a_wide_table_only_the_exponential_searches_are_skipped() {
    let workload = random(&mut Rng::with_seed(1), 200, 1_000, 16);
    let advice = advise(&workload, &Settings::default()).unwrap();
    let skipped: Vec<_> = advice.skipped.iter().map(|(algorithm, _)| *algorithm).collect();
    assert_eq!(skipped, [Algorithm::Navathe, Algorithm::Optimum]);
    assert!(advice.to_string().contains("Navathe was skipped: its search is exponential"));
}

#[test]
fn a_wide_live_table_whose_columns_all_differ_in_size_gets_advice() {
    let mut workload = random(&mut Rng::with_seed(1), 200, 1_000, 16);
    workload.table.columns.iter_mut().zip(1..).for_each(|(column, bits)| column.width_bits = bits);
    let advice =
        advise(&workload, &Settings { model: Model::Store(Store::default()), ..Settings::default() });
    let skipped: Vec<_> = advice.unwrap().skipped.iter().map(|(algorithm, _)| *algorithm).collect();
    assert_eq!(skipped, [Algorithm::Navathe, Algorithm::Optimum]);
}

#[test]
fn the_present_layout_is_kept_unless_another_is_cheaper() {
    let mut workload = workload(&[4, 4, 4, 4], 1_000_000, [(vec![0, 1], 1)]);
    for (present, is_kept) in
        [(vec![vec![0, 1], vec![2], vec![3]], true), (vec![vec![0, 1, 2], vec![3]], false)]
    {
        let families = present.into_iter().map(|family| family.into_iter().map(ColumnIndex).collect());
        workload.table.families = Some(families.collect());
        let advice = advise(&workload, &Settings::default()).unwrap();
        assert_eq!(advice.recommended().algorithm == Algorithm::Present, is_kept);
    }
}

#[test]
fn a_search_that_runs_long_gives_up() {
    let mut workload = random(&mut Rng::with_seed(1), 30, 300, 20);
    workload.table.rows = 70_000;
    assert_eq!(Algorithm::Optimum.run(&workload, &Settings::default()), Err(crate::Skipped::TooSlow));
}

#[test]
fn the_largest_figures_do_not_overflow_and_larger_ones_are_refused() {
    let disk = Disk { block_bytes: 512, buffer_bytes: 512, seek_milliseconds: 1e3, read_mib_per_second: 1.0 };
    let mut workload = workload(&[1, 1, 2], 1 << 48, [(vec![0, 1, 2], 3_999_999_999), (vec![1], 1)]);
    let settings = Settings { model: Model::Disk(disk), ..Settings::default() };
    assert!(advise(&workload, &settings).unwrap().recommended().cost.seconds() > 8e21);
    let broken = Settings { model: Model::Disk(Disk { seek_milliseconds: f64::NAN, ..disk }), ..settings };
    assert!(advise(&workload, &broken).unwrap_err().to_string().contains("seek time"));
    workload.table.rows += 1;
    assert!(advise(&workload, &settings).unwrap_err().to_string().contains("number of rows"));
}
