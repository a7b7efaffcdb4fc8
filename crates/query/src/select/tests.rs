//! Queries whose answers were worked out from the rules, run on pages of two rows.

use ninecell_model::expr::{Expr, Op};
use ninecell_model::reduction::{Aggregate, Reduction, SortKey};
use ninecell_model::wire::{Goal, Plan};
use ninecell_model::{ColumnId, DataType, InputError, Schema, Value, codec, value_at};

use super::{Select, Statement};
use crate::evaluate_filter;
use crate::expr::tests::{Fixture, sample};
use crate::reduce::{Reducer, every};

/// The rows, with `;` between them and `~` for NULL.
fn run(text: &str) -> Result<String, InputError> {
    let Fixture { schema, rows } = sample();
    let Select { columns, plan, mut finisher, .. } = Statement::new(text)?.bind(&schema)?;
    let plan: Plan = codec::decode(&codec::encode(&plan)).unwrap();
    let mut batches = Vec::new();
    for page in rows.chunks(2, usize::MAX) {
        let chosen = match &plan.filter {
            Some(filter) => evaluate_filter(filter, &page)?.set_indices_u32().collect(),
            None => every(page.len()),
        };
        let sent = match &plan.goal {
            Goal::Reduce { reduction, .. } => {
                let mut reducer = Reducer::new(reduction, &plan.columns, schema.columns())?;
                reducer.add(&page.select(reducer.reads()), &chosen)?;
                reducer.finish()?
            }
            _ => page.select(&plan.columns).take(&chosen),
        };
        batches.extend(finisher.push(sent.pack().unpack().unwrap(), chosen.len() as u64)?);
    }
    batches.extend(finisher.finish()?);
    let mut lines = Vec::new();
    for (batch, row) in batches.iter().flat_map(|batch| (0..batch.len()).map(move |row| (batch, row))) {
        let fields = columns.iter().map(|column| {
            assert_eq!(*batch.array(column.id).data_type(), column.data_type.arrow(), "{text}");
            match value_at(batch.array(column.id), column.data_type, row) {
                Value::Null => "~".into(),
                value => value.to_string(),
            }
        });
        lines.push(fields.collect::<Vec<_>>().join(" "));
    }
    Ok(lines.join("; "))
}

#[track_caller]
fn check(cases: &[(&str, &str)]) {
    let wrong = cases.iter().filter_map(|&(text, expected)| match (run(text), expected.strip_prefix('!')) {
        (Ok(found), None) if found == expected => None,
        (Err(refusal), Some(expected)) if refusal.0.contains(expected) => None,
        (other, _) => Some(format!("{text:.100} gave {other:?}")),
    });
    assert_eq!(wrong.collect::<Vec<_>>(), [""; 0]);
}

#[test]
fn a_branch_that_is_not_taken_never_fails() {
    check(&[
        (
            "select case when b = 0 then -1 when a / b > 0 then a / b else 0.5 end from t",
            "3.0; -1.0; 0.5; 0.5; -1.0",
        ),
        ("select case b when 2 then a / b when 0 then 0 else 1 / 0 end from t where b >= 0", "3; 0; -3; 0"),
        ("select coalesce(a, 1 / b, 5), nullif(b, 0) from t where a is not null", "7 2; 8 ~; -7 2; 0 ~"),
        ("select case when b <> 0 then a / b end, a / b from t", "!division by zero"),
        ("select sum(a / b) from t where b <> 0", "0"),
        ("select a / b from t where b <> 0 order by a / b limit 1", "-3"),
        ("select a from t where a is distinct from 7 and b is not distinct from null", "0"),
    ]);
}

#[test]
fn decimals_round_half_away_from_zero() {
    check(&[
        ("select 2 / 3.0, -2 / 3.0, 7 / 2, 1.50 * 2 from t limit 1", "0.666666666667 -0.666666666667 3 3.00"),
        (
            "select round(price, 1), price::int, floor(price), ceil(price) from t where a = -7",
            "-1.3 -1 -2 -1",
        ),
        (
            "select round(1250, -2), round(2.5::float), 2.5::int, round(f::numeric, 3) from t limit 1",
            "1300 2 3 0.100",
        ),
        (
            "select wide / 1e37, wide % 0.7, wide - 1 from t limit 1",
            "10.000000000000 0.3 99999999999999999999999999999999999998",
        ),
        (
            "select sum(big), avg(big) from t where big > 0",
            "9241386435364257792 3080462145121419264.000000000000",
        ),
        ("select sum(wide) from t where wide > 0", "!overflow"),
    ]);
}

#[test]
fn dates_follow_the_calendar() {
    check(&[
        (
            "select date + 60, date - '2023-01-01', date - interval '1 month 90 minutes' from t limit 1",
            "2024-03-01 365 2023-11-30T22:30:00Z",
        ),
        (
            "select extract(epoch from at), extract(week from date), date_part('dow', at) from t where a = -7",
            "-86399.000000 1 3",
        ),
        (
            "select date_trunc('quarter', at), date_trunc('week', at), at::date from t where a = -7",
            "1969-10-01T00:00:00Z 1969-12-29T00:00:00Z 1969-12-31",
        ),
    ]);
}

#[test]
fn groups_are_merged_across_pages() {
    check(&[
        (
            "select count(*), count(a), count(distinct b), sum(a), avg(price), min(zip), max(date) from t",
            "5 4 2 8 1.537500000000 00501 2024-01-02",
        ),
        ("select count(*), sum(a), min(f), count(distinct a) from t where a > 100", "0 ~ ~ 0"),
        ("select count(*) from t where a > 100 group by b", ""),
        ("select count(*) from t where ok", "2"),
        ("select b, count(*), sum(a) from t group by b order by b", "0 2 8; 2 2 0; ~ 1 0"),
        ("select b + 1 as c, count(*) from t group by c having max(a) > 0 order by min(a)", "3 2; 1 2"),
        ("select (b + 1) * 2, b from t group by b + 1, 2 order by 1 desc", "~ ~; 6 2; 2 0"),
        ("select b, sum(interval) from t group by b limit 1 offset 1", "0 7"),
        ("select distinct ok from t order by ok desc nulls last", "true; false; ~"),
        ("select distinct count(*) from t group by b order by 1", "1; 2"),
        ("select count(*) from t group by f * 0 order by 1", "1; 4"),
        ("select 1 from t having count(*) > 5", ""),
    ]);
}

#[test]
fn names_resolve_as_in_postgresql() {
    check(&[
        ("select -a as a from t order by a limit 2;", "-8; -7"),
        ("select -a as a from t order by a + 0 limit 2", "7; 0"),
        ("select x.a from \"my-table\" x order by x.date desc, interval desc limit 2 offset 1", "8; 0"),
        ("select date::text as position from user order by position limit 1", "1969-12-31"),
        ("select b % 1 as b from t group by b", "0; 0; ~"),
        ("select a as x, b as x from t order by x", "!ORDER BY x is ambiguous"),
        ("select t.a from t x", "!calls its table \"x\", not \"t\""),
        ("select a from t order by 2", "!ORDER BY 2 is not a position"),
        ("select a, count(*) from t", "!column \"a\" must be in GROUP BY"),
        ("select count(*) from t group by 1", "!cannot be used in GROUP BY"),
        ("select a from t where sum(a) > 1", "!cannot be used in WHERE"),
        ("select sum(max(a)) from t", "!cannot be used in another aggregate"),
        ("select distinct a from t order by b", "!ORDER BY b must be selected"),
        ("select doc from t order by doc", "!cannot compare the JSON"),
        ("select a from t limit -1", "!LIMIT needs a whole number"),
        ("select a from my-table", "!takes double quotes"),
    ]);
    let text = "select DATE, sum(a), sum(b), max(a) sum_2, 1 + 1 from t group by 1";
    let columns = Statement::new(text).unwrap().bind(&sample().schema).unwrap().columns;
    assert!(columns.iter().map(|column| &column.name).eq(["Date", "sum", "sum_3", "sum_2", "1 + 1"]));
}

#[test]
fn what_is_not_supported_is_named() {
    check(&[
        ("delete from t", "!delete is not supported"),
        ("with u as (select 1) select a from u", "!with is not supported"),
        ("select a from t; select b from t", "!more than one statement"),
        ("select 1", "!SELECT without FROM"),
        ("select a from t join u on true", "!JOIN"),
        ("select a from t, u", "!JOIN"),
        ("select a from (select a from t) u", "!a subquery"),
        ("select (select 1) from t", "!a subquery"),
        ("select a from t union select b from t", "!UNION"),
        ("select sum(a) over () from t", "!the window function sum"),
        ("select sum(a) filter (where ok) from t", "!FILTER"),
        ("select sum(distinct a) from t", "!sum(DISTINCT ...)"),
        ("select max(a order by b) from t", "!max(a ORDER BY b)"),
        ("select stddev(a) from t", "!the function stddev"),
        ("select now() from t", "!the function now"),
        ("select distinct on (a) b from t", "!DISTINCT ON"),
        ("select top 1 a from t", "!TOP"),
        ("select a into u from t", "!INTO"),
        ("select a from t tablesample bernoulli (1)", "!TABLESAMPLE"),
        ("select a from t x (b)", "!the alias"),
        ("select a from public.t", "!a qualified table name"),
        ("select a from t group by rollup (a)", "!ROLLUP"),
        ("select a from t group by all", "!GROUP BY ALL"),
        ("select a from t fetch first 1 row only", "!FETCH"),
        ("select a from t for update", "!FOR UPDATE"),
        ("select a from t order by zip collate \"C\"", "!COLLATE"),
        (&format!("select {}a from t", "a, ".repeat(1_000)), "!the limit is 1000"),
    ]);
}

#[test]
fn the_nodes_get_as_much_of_the_work_as_they_can_do() {
    let columns = [("day", DataType::Date), ("id", DataType::Int), ("n", DataType::Int)];
    let schema = Schema::declare(columns).id(["id"]).row_key(["day"]).build().unwrap();
    for (text, expected) in [
        ("select n from t limit 5 offset 2", "Rows { area: None, limit: 7 }"),
        ("select n from t order by day nulls first, id limit 5", "Rows { area: None, limit: 5 }"),
        ("select n from t order by day limit 5", "Top"),
        ("select n from t order by id limit 5", "Top"),
        ("select n from t order by n", "Rows { area: None, limit: 18446744073709551615 }"),
        ("select count(*) + 1 from t where n > 0", "Count(None)"),
        (
            "select id, n from t group by id",
            "keys: [Expr([Column(ColumnId(1))]), Expr([Column(ColumnId(2))])]",
        ),
        (
            "select sum(n), avg(n) from t",
            "[(Sum, Expr([Column(ColumnId(2))])), (Count, Expr([Column(ColumnId(2))]))]",
        ),
    ] {
        let goal = format!("{:?}", Statement::new(text).unwrap().bind(&schema).unwrap().plan.goal);
        assert!(goal.contains(expected), "{text} gave {goal}");
    }
}

#[test]
fn a_node_refuses_a_malformed_reduction() {
    let schema = sample().schema;
    let column = |id| Expr::new(vec![Op::Column(id)]);
    let zip = column(schema.find("zip").unwrap().id);
    let key = SortKey { value: zip.clone(), descending: false, nulls_first: false };
    for reduction in [
        Reduction::Groups { keys: vec![], aggregates: vec![(Aggregate::Sum, zip.clone())] },
        Reduction::Groups { keys: vec![column(ColumnId::HEAD)], aggregates: vec![] },
        Reduction::Groups { keys: vec![Expr::new(vec![])], aggregates: vec![] },
        Reduction::Groups { keys: vec![zip; 1_001], aggregates: vec![] },
        Reduction::Top { order: vec![], rows: 1 },
        Reduction::Top { order: vec![key], rows: 0 },
    ] {
        assert!(Reducer::new(&reduction, &[], schema.columns()).is_err(), "{reduction:?}");
    }
}
