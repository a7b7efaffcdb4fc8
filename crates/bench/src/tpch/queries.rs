//! The queries, and how their answers are compared.

use anyhow::{Context, Result, ensure};

/// A workload file for the advisor, too.
pub const SCANS: &str = include_str!("scans.sql");

/// The post's Q3, without its stray comma. Any ten orders answer it.
pub const POST_Q3: &str = "
    select l_orderkey, sum(l_extendedprice * (1 - l_discount)) as revenue
    from lineitem where l_shipdate > date '1995-03-13' group by l_orderkey limit 10";

pub const POST_Q12: &str = "
    select l_shipmode from lineitem
    where l_shipmode in ('RAIL', 'FOB') and l_commitdate < l_receiptdate and l_shipdate < l_commitdate
        and l_receiptdate >= date '1997-01-01' and l_receiptdate < date '1997-01-01' + interval '1' year
    group by l_shipmode order by l_shipmode";

/// Rows, with each value as text.
pub type Answer = Vec<Vec<String>>;

/// The name and the text of each scan.
pub fn scans() -> impl Iterator<Item = (&'static str, &'static str)> {
    let named = SCANS.split("-- name: ").skip(1).filter_map(|piece| piece.split_once('\n'));
    named.map(|(name, sql)| (name, sql.trim_end().trim_end_matches(';')))
}

pub fn scan(name: &str) -> Result<&'static str> {
    scans().find_map(|(own, sql)| (own == name).then_some(sql)).with_context(|| format!("there is no {name}"))
}

/// Checks that two systems agree. Only averages may differ, as each gives them to its own number of places.
pub fn compare(sql: &str, ours: &Answer, theirs: &Answer) -> Result<()> {
    let outputs = sql.split_once("from lineitem").map_or(sql, |(outputs, _)| outputs);
    let is_average =
        |place: usize| outputs.split(',').nth(place).is_some_and(|output| output.contains("avg("));
    check(ours, theirs, |place| if is_average(place) { 1e-6 } else { 0.0 })
}

/// Checks the answer to a query against TPC-H's at scale factor 1, which is rounded to two places.
pub fn compare_with_published(number: i32, ours: &Answer) -> Result<()> {
    let text = tpchgen::q_and_a::answers_sf1::answer(number).context("TPC-H has no such query")?;
    let rows =
        text.trim().lines().skip(1).map(|line| line.split('|').map(|cell| cell.trim().into()).collect());
    check(ours, &rows.collect(), |_| 0.005)
}

/// `error_max` takes the place of a column.
fn check(ours: &Answer, theirs: &Answer, error_max: impl Fn(usize) -> f64) -> Result<()> {
    let is_same = |(place, (a, b)): (usize, (&String, &String))| {
        let error = a.parse::<f64>().and_then(|a| Ok((a - b.parse::<f64>()?).abs()));
        a == b || error.is_ok_and(|error| error < error_max(place))
    };
    let rows_agree =
        |(a, b): (&Vec<String>, &Vec<String>)| a.len() == b.len() && a.iter().zip(b).enumerate().all(is_same);
    ensure!(
        ours.len() == theirs.len() && ours.iter().zip(theirs).all(rows_agree),
        "the answer is {ours:?}, but should be {theirs:?}"
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    use ninecell_advisor::{SqlFile, SqlOptions, read_sql};

    use super::*;
    use crate::tpch::lineitem;

    #[test]
    fn the_scans_have_the_columns_and_filters_of_the_whole_queries() {
        let templates: Vec<_> = (1..=22).filter_map(tpchgen::q_and_a::queries::query).collect();
        let whole = templates.join(";\n").replace(":s", "");
        let whole = (1..=10).rev().fold(whole, |text, parameter| text.replace(&format!(":{parameter}"), "1"));
        let schema = format!("create table lineitem ({}, primary key (l_orderkey))", lineitem::sql_columns());
        let [ours, theirs] = [SCANS, &whole].map(|text| {
            let files = (SqlFile::new("schema", &schema), SqlFile::new("queries", text));
            read_sql(&files.0, &files.1, &SqlOptions::default()).unwrap().0.queries
        });
        assert_eq!(ours, theirs);
        assert!(scans().map(|(name, _)| name).eq(theirs.iter().map(|query| &query.name)));
    }

    #[test]
    fn only_averages_may_differ_and_only_in_their_places() {
        let answer = |sum: &str, average: &str| vec![vec![sum.to_owned(), average.to_owned()]];
        let (sql, ours) = ("select sum(a), avg(a) from lineitem", answer("1.0000001", "0.333333"));
        assert!(compare(sql, &ours, &answer("1.0000001", "0.33333333333")).is_ok());
        for theirs in [answer("1.0000002", "0.333333"), answer("1.0000001", "0.3334"), Vec::new()] {
            assert!(compare(sql, &ours, &theirs).is_err(), "{theirs:?}");
        }
    }
}
