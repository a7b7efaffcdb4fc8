//! The published results for TPC-H's `lineitem`, from the texts of the queries.

use std::num::NonZeroUsize;

use serde_json::{Value, json};

use super::{layout, lineitem};
use crate::{Algorithm, Disk, Mode, Model, Settings, advise};

fn settings(mode: Mode) -> Settings {
    Settings { mode, ..Settings::default() }
}

#[test]
fn the_published_key_costs_and_families_read_come_out() {
    let workload = lineitem::workload().unwrap();
    let advice = advise(&workload, &settings(Mode::Published)).unwrap();
    let report = advice.to_json();
    assert_eq!(report["row_key"], json!(["l_shipdate", "l_orderkey", "l_linenumber"]));
    assert_eq!(report["gains"], json!(["Q1", "Q3", "Q6", "Q7", "Q14", "Q15", "Q20"]));
    assert!(advice.row_key.concentrates_writes);

    let five = &advice.layouts[..5];
    let costs: Vec<_> = five.iter().map(|layout| format!("{:.2}", layout.cost.seconds())).collect();
    assert_eq!(costs, ["340.63", "340.63", "400.55", "352.76", "384.90"]);
    for (name, expected) in [("Q3", [2, 2, 2, 3, 2]), ("Q12", [3, 3, 4, 3, 3])] {
        let place = workload.queries.iter().position(|query| query.name == name).unwrap();
        assert_eq!(five.iter().map(|layout| layout.readings[place].families).collect::<Vec<_>>(), expected);
    }
}

#[test]
fn a_cap_continues_the_cheapest_merges() {
    let workload = lineitem::workload().unwrap();
    for (cap, expected) in [(8, "386.10"), (5, "506.48"), (3, "633.17"), (2, "774.60")] {
        let settings = Settings { families_max: NonZeroUsize::new(cap), ..Settings::default() };
        let advice = advise(&workload, &settings).unwrap();
        let climbed = layout(&advice, Algorithm::HillClimb);
        assert_eq!((climbed.families.len(), &*format!("{:.2}", climbed.cost.seconds())), (cap, expected));
        assert!(layout(&advice, Algorithm::Optimum).cost <= climbed.cost);
        assert!(advice.recommended().families.len() <= cap);
    }
}

#[test]
#[ignore = "reads published results from outside the repository"]
fn every_published_figure_comes_out() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../../shared/lineitem.json");
    let known: Value = serde_json::from_str(&std::fs::read_to_string(path).unwrap()).unwrap();
    let workload = lineitem::workload().unwrap();
    let table = &workload.table;
    assert_eq!(workload.queries.len(), known["queries"].as_array().unwrap().len());
    for (query, expected) in workload.queries.iter().zip(known["queries"].as_array().unwrap()) {
        let filtered: Vec<_> = query.filters.keys().map(|&part| table.part_name(part)).collect();
        assert_eq!(
            json!([query.name, table.names(&query.columns), filtered]),
            json!([expected["name"], expected["columns"], expected["filters_constant"]])
        );
    }

    let other_disk = Disk { seek_milliseconds: 4.84, read_mib_per_second: 90.07, ..Disk::default() };
    for (mode, disk, cost) in [
        (Mode::Published, Disk::default(), "cost_seconds"),
        (Mode::Published, other_disk, "cost_seconds_alternative_disk"),
        (Mode::Corrected, Disk::default(), "cost_seconds"),
    ] {
        let report =
            advise(&workload, &Settings { model: Model::Disk(disk), ..settings(mode) }).unwrap().to_json();
        assert_eq!((&report["row_key"], &report["skipped"]), (&known["row_key"], &json!([])));
        for found in report["layouts"].as_array().unwrap() {
            let name = found["algorithm"].as_str().unwrap();
            let expected = match name {
                "Row" | "Column" => &known["other_layouts"][name.to_lowercase()],
                "Optimum" => &known["optimal_layouts"][1],
                "Navathe" | "O2P" | "HYRISE" if mode == Mode::Corrected => &known["corrected_layouts"][name],
                _ => &known["blog_layouts"][name],
            };
            assert_eq!(found["families"], expected["groups"], "{name}, {mode:?}");
            let error = found["cost"].as_f64().unwrap() - expected[cost].as_f64().unwrap();
            assert!(error.abs() < 1e-6, "{name}, {mode:?}: {error}");
        }
    }
}
