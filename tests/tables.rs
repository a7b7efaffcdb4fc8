//! Tables of every shape, and changes to them while they serve.

use std::collections::BTreeMap;

use fastrand::Rng;
use ninecell_client::{
    Area, DataType, Error, Explain, Hold, KeyPart, Record, RegionKind, Row, Schema, Table, Value,
};
use serde_json::json;

use crate::harness::{Cluster, eventually, ids, place_of, point, quarter, row, sorted};

const CITIES: [&str; 5] = ["", "a town with a long name", "a town with a long name, too", "Oslo", "Ås"];

/// Visits, with a position and an id of two columns.
fn visits(row_key: &[&str]) -> Schema {
    let columns = [
        ("shop", DataType::Text),
        ("id", DataType::Int),
        ("lon", DataType::Float),
        ("lat", DataType::Float),
        ("city", DataType::Text),
        ("day", DataType::Date),
        ("paid", DataType::Decimal { scale: 2 }),
    ];
    Schema::declare(columns).id(["shop", "id"]).position().row_key(row_key.to_vec()).build().unwrap()
}

/// Few positions, so that distances tie.
fn visit(id: i64, random: &mut Rng) -> Row {
    Row::new((format!("s{}", id % 3), id), place_of(random.i64(0..300)))
        .set("city", CITIES.get(random.usize(..6)).copied())
        .set("day", (random.u8(..9) > 0).then(|| Value::Date(random.i32(-20..20))))
        .set("paid", random.i64(-9..9))
}

fn condition(random: &mut Rng, depth: u8) -> String {
    let constants: [(&str, &[&str]); 7] = [
        ("city", &["''", "'a town with a long name'", "'a town'", "'Oslo'", "'P'"]),
        ("day", &["'1969-12-25'", "'1970-01-01'", "'1970-01-09'", "'1970-01-03 12:00'"]),
        ("shop", &["'s0'", "'s1'", "'s'", "'t'"]),
        ("id", &["-1", "0", "255", "256", "3000", "70.5"]),
        ("paid", &["-3", "0", "2.5", "4.001"]),
        ("lon", &["-200", "-90", "0", "45.5", "180"]),
        ("lat", &["-90", "-10", "0", "60", "95"]),
    ];
    let (column, constants) = constants[random.usize(..7).min(random.usize(..7))];
    let [a, b] = [(); 2].map(|()| random.choice(constants).unwrap());
    let comparison = random.choice(["=", "=", "<>", "<", "<=", ">", ">="]).unwrap();
    match random.u8(..if depth == 0 { 7 } else { 15 }) {
        0 | 1 => format!("{column} {comparison} {a}"),
        2 => format!("{a} {comparison} {column}"),
        3 => format!("{column} IN ({a}, {b})"),
        4 => format!("{column} BETWEEN {a} AND {b}"),
        5 => format!("{column} IS NULL"),
        6 => format!("city LIKE '{}'", random.choice(["a town%", "Os_o", "Oslo", "%o", "Å%", ""]).unwrap()),
        7 | 8 => format!("NOT ({})", condition(random, depth - 1)),
        9 | 10 => format!("({} OR {})", condition(random, depth - 1), condition(random, depth - 1)),
        _ => format!("({} AND {})", condition(random, depth - 1), condition(random, depth - 1)),
    }
}

#[tokio::test]
async fn every_row_key_gives_the_same_answers_and_its_bounds_lose_no_row() {
    let cluster = Cluster::start(3);
    let keys: [&[&str]; 5] = [&["geohash"], &["geohash", "day"], &["city", "day"], &["day"], &[]];
    let mut tables = Vec::new();
    for (number, key) in keys.into_iter().enumerate() {
        let table = cluster.client().create_table(&format!("t{number}"), visits(key)).await.unwrap();
        let mut random = Rng::with_seed(1);
        table.put_many((0..6_000).map(|id| visit(id, &mut random))).await.all().unwrap();
        quarter(&table).await;
        // These move rows to other keys and other regions.
        table.put_many((0..6_000).step_by(4).map(|id| visit(id, &mut random))).await.all().unwrap();
        table.delete_many((0..600).step_by(3).map(|id| ("s0", id))).await.all().unwrap();
        assert_eq!(
            table.get(("s1", 7)).await.unwrap().and_then(|record| record.id()),
            Some(("s1", 7).into())
        );
        assert!(table.get(("s0", 3)).await.unwrap().is_none() && table.get(3).await.is_err());
        assert_eq!(table.scan().count().await, Ok(5_800));
        tables.push(table);
    }
    let kinds: Vec<_> = tables[4].regions().await.unwrap().iter().map(|info| info.region.kind).collect();
    assert_eq!(kinds, [RegionKind::Ids; 4]);

    let all = tables[3].scan().fetch().await.unwrap();
    let key = |record: &Record| {
        let day = if let Ok(Value::Date(day)) = record.value("day") { Some(day) } else { None };
        (day, record.get::<String>("shop").unwrap(), record.get::<i64>("id").unwrap())
    };
    assert!(all.is_sorted_by_key(key));

    let mut random = Rng::with_seed(2);
    for _ in 0..250 {
        let filter = condition(&mut random, 3);
        // `IS TRUE` hides the bounds, so this reads every row.
        let expected = tables[0].scan().filter(format!("({filter}) IS TRUE")).columns(["id"]).fetch().await;
        let expected = sorted(ids(&expected.unwrap()));
        for table in &tables {
            let found = table.scan().filter(&filter).columns(["id"]).fetch().await.unwrap();
            assert!(sorted(ids(&found)) == expected, "{filter} on {:?}", table.schema().leading());
        }
    }

    let ring = (0..=200).map(|step| {
        let (angle, radius) =
            (f64::from(step % 200) * std::f64::consts::TAU / 200.0, f64::from(30 + step % 2 * 40));
        (radius * angle.cos(), radius * angle.sin())
    });
    let star = geo::Polygon::new(ring.collect(), Vec::new());
    let position = |record: &Record| record.position().unwrap();
    let is_inside = |record: &&Record| {
        geo::Intersects::intersects(&star, &geo::Point::new(position(record).lon(), position(record).lat()))
    };
    let inside: Vec<_> = all.iter().filter(is_inside).cloned().collect();
    let (here, mut nearest) = (point(10.0, 50.0), all.clone());
    nearest.sort_by_key(|record| {
        (here.distance_meters(position(record)).to_bits(), key(record).1, key(record).2)
    });
    for table in &tables {
        let found = table.within(Area::polygon(star.clone()).unwrap()).fetch().await.unwrap();
        assert_eq!(sorted(ids(&found)), sorted(ids(&inside)));
        assert_eq!(ids(&table.nearest(here, 50).columns(["id"]).fetch().await.unwrap()), ids(&nearest[..50]));
    }

    for (table, filter, regions_max) in [
        (2, "city = 'Oslo' AND day IN ('1970-01-01', '1970-01-02')", 2),
        (3, "day > '1970-01-18'", 1),
        (4, "shop = 's2' AND id BETWEEN 10 AND 40", 1),
        (0, "lon BETWEEN 10 AND 30 AND lat BETWEEN 10 AND 40", 2),
    ] {
        let explain = Explain::default();
        let count = tables[table].scan().filter(filter).explain(&explain).count().await.unwrap();
        let visits = explain.report().visits;
        let examined: u64 = visits.iter().map(|visit| visit.examined).sum();
        let slack = if table == 0 { 600 } else { 0 };
        assert!(
            count > 0 && visits.len() <= regions_max && examined <= count + slack,
            "{filter}: {visits:?}"
        );
    }
}

#[tokio::test]
async fn a_new_column_is_null_in_old_rows_and_for_old_handles() {
    let cluster = Cluster::start(3);
    let old = cluster.table("points").await;
    old.put_many((0..3_000).map(|id| row(id, place_of(id), 1))).await.all().unwrap();
    quarter(&old).await;
    old.put(row(0, place_of(0), 2)).await.unwrap();

    // This node misses the change, and has to catch up.
    cluster.kill(3);
    let new = old.add_column("stars", DataType::Int).await.unwrap();
    new.put_many((0..3_000).step_by(10).map(|id| row(id, place_of(id), 3).set("stars", 5)))
        .await
        .all()
        .unwrap();
    old.put_many([row(10, place_of(10), 4), row(5_000, place_of(1), 4)]).await.all().unwrap();
    assert!(matches!(old.add_column("STARS", DataType::Text).await, Err(Error::Invalid(_))));
    cluster.restart();

    for round in 0..2 {
        assert_eq!(new.scan().filter("stars = 5").count().await, Ok(299));
        assert_eq!(new.scan().filter("stars IS NULL").count().await, Ok(2_702));
        let stars = async |id| new.get(id).await.unwrap().unwrap().get::<Option<i64>>("stars").unwrap();
        assert_eq!([stars(0).await, stars(1).await, stars(10).await], [Some(5), None, None]);
        assert_eq!(old.get(0).await.unwrap().unwrap().fields().count(), 4);
        if round == 0 {
            quarter(&new).await;
            cluster.kill(1);
        }
    }
}

async fn bytes_to_sum_kinds(table: &Table) -> (u64, Vec<String>) {
    let explain = Explain::default();
    table.scan().filter("kind >= 0").explain(&explain).count().await.unwrap();
    let report = explain.report();
    (report.bytes_read(), report.families.into_iter().map(|family| family.name).collect())
}

#[tokio::test]
async fn regrouping_goes_on_through_writes_and_crashes_and_then_a_query_reads_less() {
    let cluster = Cluster::start(3);
    let columns = [("kind", DataType::Int), ("remark", DataType::Text)];
    let schema = Schema::points(("id", DataType::Int), columns).unwrap();
    let table = cluster.client().create_table("points", schema).await.unwrap();
    let remark = |id: i64| format!("{:x}", Rng::with_seed(id as u64).u128(..));
    let full = |id, kind| row(id, place_of(id), kind).set("remark", remark(id));
    table.put_many((0..150_000).map(|id| full(id, 1))).await.all().unwrap();
    quarter(&table).await;
    let (before, families) = bytes_to_sum_kinds(&table).await;
    assert_eq!(families, ["attributes"]);

    let regrouped = table.regroup([("hot", ["kind"])]).await.unwrap();
    assert!(regrouped.rows_to_regroup().await.unwrap() > 0, "there was nothing left to interrupt");
    table.put_many((0..1_000).map(|id| full(id, 2))).await.all().unwrap();
    (1..=3).for_each(|node| cluster.kill(node));
    cluster.restart();
    table.put_many((1_000..2_000).map(|id| full(id, 2))).await.all().unwrap();
    regrouped.regrouped().await.unwrap();

    // The followers have rewritten their files too.
    cluster.kill(1);
    regrouped.regrouped().await.unwrap();
    let (after, families) = bytes_to_sum_kinds(&regrouped).await;
    assert!(families == ["hot"] && after * 10 < before, "{after} bytes of {families:?}, and {before} before");
    let rows = regrouped.scan().fetch().await.unwrap();
    let found: BTreeMap<i64, (i64, String)> = rows
        .iter()
        .map(|row| (row.get("id").unwrap(), (row.get("kind").unwrap(), row.get("remark").unwrap())))
        .collect();
    assert_eq!(rows.len(), 150_000);
    assert!(found.into_iter().eq((0..150_000).map(|id| (id, (1 + i64::from(id < 2_000), remark(id))))));
}

#[tokio::test]
async fn a_dropped_table_frees_its_name_and_its_files_even_on_a_node_that_was_down() {
    let cluster = Cluster::start(3);
    let (client, old) = (cluster.client(), cluster.table("points").await);
    old.put_many((0..20_000).map(|id| row(id, place_of(id), 1))).await.all().unwrap();
    quarter(&old).await;
    cluster.kill(2);
    client.drop_table("POINTS").await.unwrap();
    assert!(matches!(client.drop_table("points").await, Err(Error::NoSuchTable(_))));

    let new = cluster.table("points").await;
    assert!(matches!(old.put(row(1, place_of(1), 1)).await, Err(Error::NoSuchTable(_))));
    assert!(matches!(old.scan().count().await, Err(Error::NoSuchTable(_))));
    assert_eq!(new.scan().count().await, Ok(0));
    client.drop_table("points").await.unwrap();
    cluster.restart();
    let is_bare =
        |node| cluster.files(node, "segment").is_empty() && cluster.files(node, "manifest").len() == 1;
    eventually("only the meta group has files", async || (1..=3).all(is_bare)).await;

    (1..=3).for_each(|node| cluster.kill(node));
    cluster.restart();
    cluster.table("points").await.put(row(1, place_of(1), 1)).await.unwrap();
}

#[tokio::test]
async fn each_query_is_recorded_once_and_the_record_outlives_a_restart_but_is_not_needed_for_one() {
    let cluster = Cluster::start(3);
    let table = cluster.table("points").await;
    table.put_many((0..50_000).map(|id| row(id, place_of(id), id % 7))).await.all().unwrap();
    quarter(&table).await;
    for kind in 0..3 {
        table.scan().filter(format!("kind = {kind}")).columns(["id"]).fetch().await.unwrap();
    }
    table.nearest(point(0.0, 0.0), 5_000).columns(["kind"]).fetch().await.unwrap();

    let [id, lon, lat, kind] = table.schema().column_ids()[..] else { panic!("there are four columns") };
    let expected = [
        (vec![id, kind], vec![(KeyPart::Column(kind), Hold::Equal)], 3),
        (vec![lon, lat, kind], vec![(KeyPart::Geohash, Hold::Range)], 1),
    ];
    let recorded = async || -> Vec<_> {
        let workload = cluster.client().table("points").await.unwrap().workload().await.unwrap();
        workload.into_iter().map(|(usage, count)| (usage.columns, usage.filters, count)).collect()
    };
    cluster.run(&["cluster", "stop"]);
    cluster.restart();
    assert_eq!(recorded().await, expected);

    // Seven kinds take three bits.
    let sizes = table.sizes().await.unwrap();
    assert!(sizes.rows == 50_000 && (0.37..0.42).contains(&sizes.bytes_per_row[&kind]), "{sizes:?}");

    cluster.run(&["cluster", "stop"]);
    for node in 1..=3 {
        let folder = cluster.folder().join(format!("node-{node}/data/workload"));
        for file in std::fs::read_dir(folder)
            .unwrap()
            .map(|entry| entry.unwrap().path())
            .filter(|path| path.is_file())
        {
            std::fs::write(file, "not what sled wrote").unwrap();
        }
    }
    cluster.restart();
    assert_eq!(recorded().await, []);
}

#[test]
fn the_commands_declare_show_alter_and_drop() {
    let cluster = Cluster::start(1);
    let words = |line: &'static str| line.split(' ').collect::<Vec<_>>();
    let (run, rows) = (|line| cluster.run(&words(line)), |line| json!(cluster.rows(&words(line))));
    run("table create sales --no-position --id shop:text,ticket --row-key day,shop,ticket \
         --column ticket:int day:date total:decimal(2) --family money=total");
    run("put sales \"a,b\",7 day=2024-05-01 total=12.5");
    run("put sales c,-8 day=2024-07-01");
    run("table alter sales --add-column tip:int --family money=tip --family when=day --rename tickets");
    assert_eq!(
        run("table show tickets --format csv"),
        "column,type,role,row_key,family\nshop,text,id,2,attributes\nticket,int,id,3,attributes\n\
         day,date,,1,when\ntotal,decimal(2),,,money\ntip,int,,,money\n"
    );
    assert_eq!(
        run("get tickets \"a,b\",7 --format csv"),
        "shop,ticket,day,total,tip\n\"a,b\",7,2024-05-01,12.50,\n"
    );
    run("region split tickets --at 2024-06-01");
    let regions = rows("region list tickets");
    assert_eq!((&regions[1]["start"], &regions[1]["rows"]), (&json!("2024-06-01"), &json!(1)));

    for (line, cause) in [
        ("get tickets c", "shop,ticket"),
        ("get sales c,8", "the tables are tickets"),
        ("put tickets c,9 --lon 1 --lat 2", "no position"),
        ("nearest tickets --lon 1 --lat 2", "no position"),
        ("within tickets --bbox 1,2,3,4", "no position"),
        ("region split tickets --at dr5", "date"),
        ("table alter tickets --family a=day --family b=day", "only one family"),
        ("table alter tickets --family a=night", "the columns are"),
        ("table alter tickets --add-column DAY:int", "two columns"),
        ("table create other --row-key id,geohash", "only come first"),
        ("table create other --column doc:json --row-key doc", "JSON"),
        ("table create other --id code", "NAME:TYPE"),
        ("table drop other", "no table"),
    ] {
        let output = cluster.output(&words(line));
        let message = String::from_utf8_lossy(&output.stderr);
        assert!(!output.status.success() && message.contains(cause), "{line}: {message}");
    }
    run("delete tickets c,-8");
    run("table drop tickets");
    assert_eq!(rows("table list"), json!([]));
}
