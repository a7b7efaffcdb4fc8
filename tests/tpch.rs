//! Queries of TPC-H's `lineitem`, against plain loops over the same rows.

use std::collections::{BTreeMap, BTreeSet};

use ninecell_client::{Client, DataType, Decimal, Schema, Value};
use tpchgen::csv::LineItemCsv;
use tpchgen::distribution::Distributions;
use tpchgen::generators::{LineItem, LineItemGenerator};
use tpchgen::q_and_a::queries::{Q1, Q6};
use tpchgen::text::TextPool;

use crate::harness::Cluster;

const SCALE: f64 = 0.005;

/// Q3 and Q12 as Munir's post on column families has them, but for a stray comma.
const Q3: &str = "select l_orderkey, sum(l_extendedprice * (1 - l_discount)) as revenue from LINEITEM
    where l_shipdate > date '1995-03-13' group by l_orderkey limit 10;";
const Q12: &str = "select l_shipmode from LINEITEM
    where l_shipmode in ('RAIL', 'FOB') and l_commitdate < l_receiptdate and l_shipdate < l_commitdate
    and l_receiptdate >= date '1997-01-01' and l_receiptdate < date '1997-01-01' + interval '1' year
    group by l_shipmode order by l_shipmode;";

fn decimal(units: i64, scale: u8) -> Value {
    Decimal { units: units.into(), scale }.into()
}

/// Dates compare as their text does.
fn is_within(date: impl ToString, from: &str, until: &str) -> bool {
    (from..until).contains(&date.to_string().as_str())
}

/// In ten-thousandths.
fn revenue(item: &LineItem) -> i64 {
    item.l_extendedprice.0 * (100 - item.l_discount.0)
}

async fn ask(client: &Client, sql: &str) -> Vec<Vec<Value>> {
    client.sql(sql).fetch().await.unwrap().rows().collect()
}

async fn check_q1(client: &Client, items: &[LineItem<'_>]) {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for item in items.iter().filter(|item| is_within(item.l_shipdate, "", "1998-09-03")) {
        groups.entry((item.l_returnflag, item.l_linestatus)).or_default().push(item);
    }
    let rows = ask(client, &Q1.replace(":1", "90")).await;
    assert_eq!((rows.len(), groups.len()), (4, 4));
    for (row, ((flag, status), items)) in rows.iter().zip(groups) {
        let sum = |figure: fn(&LineItem) -> i64| items.iter().map(|item| figure(item)).sum::<i64>();
        let (quantity, price) = (sum(|item| 100 * item.l_quantity), sum(|item| item.l_extendedprice.0));
        let charge = sum(|item| revenue(item) * (100 + item.l_tax.0));
        let sums = [decimal(quantity, 2), decimal(price, 2), decimal(sum(revenue), 4), decimal(charge, 6)];
        assert_eq!((&row[..2], &row[2..6]), (&[flag.into(), status.into()][..], &sums[..]));
        for (found, cents) in row[6..9].iter().zip([quantity, price, sum(|item| item.l_discount.0)]) {
            let error = found.to_string().parse::<f64>().unwrap() - cents as f64 / 100.0 / items.len() as f64;
            assert!(error.abs() < 1e-6, "{row:?}");
        }
        assert_eq!(row[9..], [Value::Int(items.len() as i64)]);
    }
}

async fn check_q6(client: &Client, items: &[LineItem<'_>]) {
    let chosen = items.iter().filter(|item| {
        is_within(item.l_shipdate, "1994", "1995")
            && (5..=7).contains(&item.l_discount.0)
            && item.l_quantity < 24
    });
    let expected = chosen.map(|item| item.l_extendedprice.0 * item.l_discount.0).sum();
    let sql = Q6.replace(":1", "1994-01-01").replace(":2", "0.06").replace(":3", "24");
    assert_eq!(ask(client, &sql).await, [[decimal(expected, 4)]]);
}

async fn check_q3(client: &Client, items: &[LineItem<'_>]) {
    let mut revenues = BTreeMap::new();
    for item in items.iter().filter(|item| is_within(item.l_shipdate, "1995-03-14", "9")) {
        *revenues.entry(item.l_orderkey).or_default() += revenue(item);
    }
    let all: Vec<_> = revenues.into_iter().map(|(order, sum)| vec![order.into(), decimal(sum, 4)]).collect();
    assert!(ask(client, &Q3.replace("limit 10", "order by l_orderkey")).await == all);
    // With no order, any ten will do.
    let ten = ask(client, Q3).await;
    assert_eq!((ten.len(), all.iter().filter(|row| ten.contains(row)).count()), (10, 10));
}

async fn check_q12(client: &Client, items: &[LineItem<'_>]) {
    let late = Vec::from_iter(items.iter().filter(|item| {
        let days = [item.l_shipdate, item.l_commitdate, item.l_receiptdate].map(|date| date.to_unix_epoch());
        days.is_sorted_by(|a, b| a < b) && is_within(item.l_receiptdate, "1997", "1998")
    }));
    let modes = BTreeSet::from_iter(
        late.iter().map(|item| item.l_shipmode).filter(|mode| ["RAIL", "FOB"].contains(mode)),
    );
    assert_eq!(ask(client, Q12).await, Vec::from_iter(modes.iter().map(|&mode| [mode.into()])));
    // Both modes would be found by a far looser filter, so the rows are counted too.
    let count = |mode: &str| Value::Int(late.iter().filter(|item| item.l_shipmode == mode).count() as i64);
    let counted = ask(client, &Q12.replace("select l_shipmode", "select count(*)")).await;
    assert_eq!(counted, Vec::from_iter(modes.iter().map(|mode| [count(mode)])));
}

#[tokio::test]
async fn lineitem_gives_exact_answers_before_and_after_it_is_regrouped_as_advised() {
    // The usual pool of comments takes seconds to make.
    let distributions = Distributions::static_default();
    let pool = TextPool::new(1 << 16, distributions);
    let generator =
        LineItemGenerator::new_with_distributions_and_text_pool(SCALE, 1, 1, distributions, &pool);
    let items: Vec<_> = generator.iter().collect();

    let type_of = |name: &str| match name {
        _ if name.ends_with("key") || name == "l_linenumber" => DataType::Int,
        _ if name.ends_with("date") => DataType::Date,
        "l_quantity" | "l_extendedprice" | "l_discount" | "l_tax" => DataType::Decimal { scale: 2 },
        _ => DataType::Text,
    };
    let columns = LineItemCsv::header().split(',').map(|name| (name, type_of(name)));
    let schema = Schema::declare(columns).id(["l_orderkey", "l_linenumber"]).row_key(["l_shipdate"]);
    let cluster = Cluster::start(3);
    let client = cluster.client();
    let table = client.create_table("lineitem", schema.build().unwrap()).await.unwrap();
    for day in ["1994-06-01", "1996-01-01", "1997-07-01"] {
        table.split_at_value(day).await.unwrap();
    }
    let lines = items.iter().map(|item| format!("\n{}", LineItemCsv::new(item.clone())));
    cluster.write("lineitem.csv", &(LineItemCsv::header().to_owned() + &String::from_iter(lines)));
    cluster.run(&["import", "lineitem", "lineitem.csv"]);

    let check_all = async || {
        check_q1(&client, &items).await;
        check_q6(&client, &items).await;
        check_q3(&client, &items).await;
        check_q12(&client, &items).await;
    };
    check_all().await;
    cluster.run(&["advise", "lineitem", "--apply"]);
    assert!(client.table("lineitem").await.unwrap().schema().families().len() > 1);
    check_all().await;
}
