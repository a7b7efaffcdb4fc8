//! The TPC-H queries, as a workload for `lineitem`.

use ninecell_advisor::{InputError, SqlFile, SqlOptions, Workload, read_sql};

/// Scale factor 10.
const ROWS: u64 = 60_000_000;

/// The 22 queries as one file. Advice does not depend on the values of parameters, so each becomes 1.
pub fn queries() -> String {
    let templates: Vec<_> = (1..=22).filter_map(tpchgen::q_and_a::queries::query).collect();
    let text = templates.join(";\n").replace(":s", "");
    (1..=10).rev().fold(text, |text, parameter| text.replace(&format!(":{parameter}"), "1"))
}

pub fn workload() -> Result<Workload, InputError> {
    let schema = SqlFile::new("lineitem.sql", include_str!("lineitem.sql"));
    let options = SqlOptions { rows: ROWS, ..SqlOptions::default() };
    Ok(read_sql(&schema, &SqlFile::new("TPC-H", &queries()), &options)?.0)
}
