//! What is found in SQL files, and what is refused.

use super::{TRIPS, read, trips};
use crate::{Bound, ColumnIndex};

/// Each line is a query, its columns and its filters, with `~` after a range.
#[track_caller]
fn check(cases: &str) {
    for case in cases.lines().map(str::trim) {
        let (sql, expected) = case.split_once(" => ").unwrap();
        let (workload, _) = read(TRIPS, sql).unwrap_or_else(|error| panic!("{sql}: {error}"));
        let (table, query) = (&workload.table, workload.queries.last().unwrap());
        let mut found = table.names(&query.columns).join(" ") + " |";
        for (&part, &bound) in &query.filters {
            found += &format!(" {}{}", table.part_name(part), if bound == Bound::Range { "~" } else { "" });
        }
        assert_eq!(found.trim(), expected, "{sql}");
    }
}

#[track_caller]
fn refused(schema: &str, queries: &str, expected: &str) {
    let error = read(schema, queries).unwrap_err().to_string();
    assert!(error.contains(expected), "{error}");
}

#[test]
fn columns_are_found_in_every_clause() {
    check(
        "select count(*) from trips => |
        select * from public.TRIPS => id day city fare paid lon lat |
        select * except (id, lon, lat) from trips => day city fare paid |
        select City from trips group by 1, day having max(fare) > 1 order by min(id) => id day city fare |
        select sum(fare) filter (where paid) over (partition by city order by day) from trips => day city fare paid |
        select case when paid then trim(city) else cast(id as text) end from trips => id city paid |
        select fare as day from trips order by day => fare |
        select fare * 2 as twice from trips group by twice => fare |
        select `fare` from trips where city = ? => city fare | city
        select st_astext(geom) from trips => lon lat |",
    );
}

#[test]
fn names_are_followed_through_joins_subqueries_and_views() {
    check(
        "select t.fare, c.day, mayor from trips t join cities c on c.name = t.city => city fare |
        select 1 from cities join trips using (city) => city |
        select 1 from trips natural join (select 1 as fare, 2 as tip) x => fare |
        select 1 from trips a, trips b where a.id = b.id and b.fare > 1 => id fare | fare~
        select 1 from cities where exists (select * from trips where city = name) => city |
        select 1 from trips where exists (select * from cities where name = city) => city |
        select 1 from cities where name in (select city from trips where paid) => city paid | paid
        select fare from (select * from trips) t where day > $1 => day fare | day~
        select b from (select id, city from trips) t (a, b) where b = 'x' => id city | city
        select 1 from (select fare + 1 as day from trips) t where day = 1 => fare |
        with trips as (select city as day from trips) select 1 from trips where day = 'x' => city | city
        with idle as (select fare from trips) select id from trips => id |
        with recursive r as (select id from trips union select id + 1 from r) select * from r => id |
        select id from trips union all select fare from trips order by id => id fare |
        select 1 from cities c, lateral (select fare from trips where city = c.name) t => city fare |
        create view v (c) as select city from trips where paid; select 1 from v where c < 'x' => city paid | city~ paid",
    );
}

#[test]
fn only_conditions_that_give_key_ranges_are_filters() {
    check(
        "select 1 from trips where 5 < fare and day between $1 and now() - interval '1' day => day fare | day~ fare~
        select 1 from trips where city in ('a', 'b') and fare is null and not paid => city fare paid | city fare paid
        select 1 from trips where city like 'a%' => city | city~
        select 1 from trips where city like '%a' and id not in (1) and not (fare = 1) => id city fare |
        select 1 from trips where lower(city) = 'a' and fare < id => id city fare |
        select 1 from trips where fare = 1 or city = 'a' => city fare |
        select 1 from trips where (fare = 1 and paid) or fare > 7 => fare paid | fare~
        select 1 from cities left join trips on fare = 1 => fare | fare
        select 1 from trips left join cities on fare = 1 => fare |",
    );
}

#[test]
fn spatial_predicates_filter_the_geohash() {
    check(
        "select id from trips where ST_DWithin(geom::geography, $1, 500) => id lon lat | geohash~
        select 1 from trips where st_contains($1, st_point(lon, lat)) => lon lat | geohash~
        select 1 from trips where st_distance(geom, $1) < 5 => lon lat | geohash~
        select 1 from trips where st_distance(geom, $1) > 5 => lon lat |
        select 1 from trips where lon between 1 and 2 and lat between 3 and 4 => lon lat | geohash~
        select 1 from trips where lat > 60 => lat | lat~
        select 1 from trips order by geom <-> st_point(1, 2) limit 3 => lon lat | geohash~
        select st_distance(geom, $1) d from trips order by d limit 3 => lon lat | geohash~
        select 1 from trips order by st_distance(geom, $1) desc limit 3 => lon lat |
        select 1 from trips, zones z where st_within(z.shape, $1) => |",
    );
}

#[test]
fn files_work_as_people_save_them() {
    let queries = "\u{feff}-- name: by day\r\n-- weight: 40\r\nselect day from trips;;\r\nbegin;\r\n\
        select ';' from trips; -- Weight = 7\r\nselect 1 from cities;\r\n/* a; note */ select id from trips -- end";
    let (workload, notes) = read(TRIPS, queries).unwrap();
    let found: Vec<_> = workload.queries.iter().map(|query| (&*query.name, query.weight)).collect();
    assert_eq!(found, [("by day", 40), ("Q2", 7), ("Q4", 1)]);
    let endings: Vec<_> = notes.iter().map(|note| note.rsplit(": ").next().unwrap()).collect();
    assert_eq!(endings, ["Q3.", "4.", "cities."]);
}

#[test]
fn a_dump_gives_widths_keys_and_views() {
    let schema =
        "create table public.trips (n serial, user character varying(9), at timestamp(3) with time zone,
            note text, flag char, spot geometry(Point, 4326), big numeric(30, 2));
        create table cities (name text);
        create index on trips (at);
        create view recent as select * from trips where at > now();
        alter table only public.trips add constraint pk primary key (user, n);";
    let (workload, _) = read(schema, "select user from recent where spot && $1").unwrap();
    let columns: Vec<_> =
        workload.table.columns.iter().map(|column| (column.width_bits / 8, column.rises)).collect();
    assert_eq!(
        columns,
        [(4, true), (9, false), (8, true), (32, false), (1, false), (16, false), (16, false)]
    );
    assert_eq!(workload.table.primary_key, [1, 0].map(ColumnIndex));
    assert_eq!(workload.table.names(&workload.queries[0].columns), ["user", "at", "spot"]);
    assert_eq!(workload.queries[0].filters.len(), 2);
}

#[test]
fn errors_name_the_file_the_query_and_the_cause() {
    for (queries, expected) in [
        (
            "select 1;\n\nselect fair from trips",
            "queries.sql, line 3, query Q2: there is no column \"fair\"; the",
        ),
        ("select x.id from trips", "no table or alias \"x\""),
        ("-- name: mine\nselect id from trips where", "line 2, query mine: bad SQL"),
        ("select id from trips\nselect id from trips", "Expected: a semicolon"),
        ("\nselect 'open", "queries.sql, line 2: Unterminated string"),
        ("-- weight: 0.5\nselect id from trips", "line 1: a weight must be a whole number"),
        ("-- name: \u{1b}[2J\nselect id from trips", "the name \"\\u{1b}[2J\" has a control character"),
        ("select * from trips pivot (sum(fare) for city in ('a'))", "not supported"),
        ("-- nothing", "queries.sql: no query reads the table \"trips\""),
    ] {
        refused(TRIPS, queries, expected);
    }
    for (schema, expected) in [
        ("", "schema.sql: there is no CREATE TABLE"),
        ("create table tours (id int)", "there is no table \"trips\"; the tables are tours"),
        ("create table trips (a int)", "schema.sql, table trips: it needs a PRIMARY KEY"),
        ("create table trips (id int, ID int)", "two columns are named"),
        ("create table trips (id int, \"\u{9b}\" int)", "control character"),
        ("create table trips (a int, primary key (b))", "the primary key: there is no column \"b\""),
        (
            "create table trips (id int);\ncreate table trips (id int)",
            "line 2: the table trips is declared twice",
        ),
    ] {
        refused(schema, "select 1 from trips", expected);
    }
}

#[test]
fn size_and_nesting_are_bounded() {
    let nested = |open: &str, core: &str| format!("{}{core}{}", open.repeat(200), ")".repeat(200));
    let long = |term: &str, count| format!("select 1 from trips where id = 1{}", term.repeat(count));
    refused(TRIPS, &format!("select {} from trips", nested("(", "id")), "nested over the limit");
    refused(TRIPS, &nested("select * from (", "select id from trips"), "query Q1");
    refused(TRIPS, &format!("select 1 from {}", nested("(", "trips")), "query Q1");
    refused(TRIPS, &long(" + 1", 100_000), "operators and keywords");
    refused(TRIPS, &"select 1;".repeat(10_001), "limit of 10000 statements");
    let doubling = "create view v as select * from trips;".to_string()
        + &"create view v as select *, * from v;".repeat(40);
    refused(TRIPS, &doubling, "columns in a result");
    assert_eq!(trips(&long(" or id = 2", 2_000)).queries[0].filters.len(), 1);
    assert_eq!(trips(&long(" union select fare from trips", 1_000)).queries[0].columns.len(), 2);
}
