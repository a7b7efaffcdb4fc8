use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow_array::types::Int32Type;
use arrow_array::{
    ArrayRef, Float64Array, ListArray, RecordBatch, StringArray, TimestampNanosecondArray, UInt64Array,
};
use shapefile::{Point, Polygon, PolygonRing};

use super::{gzipped, zipped};
use crate::import::tests::{assert_refused, load_path, loaded};

/// Three squares with these names, of which the second is deleted. The last has an island with a lake in its lake,
/// and its rings are in no helpful order.
pub(crate) fn shapefile(folder: &Path, names: [&[u8]; 3]) -> PathBuf {
    let square = |from: f64, to: f64| {
        [(from, from), (from, to), (to, to), (to, from)].map(|(x, y)| Point::new(x, y)).to_vec()
    };
    let (outer, inner) = (PolygonRing::Outer, PolygonRing::Inner);
    let nested = vec![
        outer(square(2.0, 7.0)),
        inner(square(1.0, 8.0)),
        outer(square(0.0, 9.0)),
        inner(square(3.0, 6.0)),
    ];
    let shapes = [
        Polygon::new(outer(square(0.0, 1.0))),
        Polygon::new(outer(square(5.0, 6.0))),
        Polygon::with_rings(nested),
    ];
    let path = folder.join("areas.shp");
    shapefile::ShapeWriter::from_path(&path).unwrap().write_shapes(&shapes).unwrap();

    let mut table = vec![3, 0, 0, 0, 3, 0, 0, 0, 32 * 4 + 1, 0, 1 + 19 + 4 + 8, 0];
    for (place, (name, letter, width)) in
        [("id", b'N', 19), ("name", b'C', 4), ("day", b'D', 8)].into_iter().enumerate()
    {
        table.resize(32 * (place + 1), 0);
        table.extend(format!("{name:\0<11}{}\0\0\0\0", char::from(letter)).bytes().chain([width]));
    }
    table.resize(32 * 4, 0);
    table.push(b'\r');
    for (start, name) in
        ["    9007199254740993", "*                  2", "                   3"].into_iter().zip(names)
    {
        table.extend(
            [start.as_bytes(), name, if start.ends_with("93") { b"20240229" } else { b"        " }].concat(),
        );
    }
    fs::write(folder.join("areas.DBF"), table).unwrap();
    path
}

#[test]
fn a_shapefile_keeps_its_integers_its_holes_and_its_rows_in_step() {
    let folder = tempfile::tempdir().unwrap();
    let path = shapefile(folder.path(), [b"0501", b"gone", b"B\xf8  "]);
    assert!(load_path(&path, "", None).err().unwrap().contains("--encoding"));
    fs::write(path.with_extension("cpg"), "ANSI 1252\r\n").unwrap();
    let expected = "id:int|name:text|day:date|geom:geometry
9007199254740993|0501|2024-02-29|POLYGON((0 0,0 1,1 1,1 0,0 0))
3|Bø|NULL|MULTIPOLYGON(((2 2,2 7,7 7,7 2,2 2),(3 3,6 3,6 6,3 6,3 3)),((0 0,0 9,9 9,9 0,0 0),(1 1,8 1,8 8,1 8,1 1)))
";
    assert_eq!(load_path(&path, "", None).unwrap().rows(), expected);
    let part = |extension| fs::read(path.with_extension(extension)).unwrap();
    let (shapes, table, page) = (part("shp"), part("DBF"), part("cpg"));
    let archive =
        zipped(&[("../a.shp", &shapes), ("../A.dbf", &table), ("../a.cpg", &page), ("readme.txt", b"?")]);
    assert_eq!(loaded(archive, "").rows(), expected);
    assert_refused(&shapes, "", ".dbf file is not beside it");
    assert_refused(zipped(&[("a.shp", &shapes[..300]), ("a.dbf", &table)]), "", "cut short");
    let fewer = [&table[..4], &[1], &table[5..]].concat();
    assert_refused(zipped(&[("a.shp", &shapes), ("a.dbf", &fewer)]), "", "more shapes than the 1 records");
    let mars = br#"PROJCS["Mars_Robinson",GEOGCS["M",DATUM["M",SPHEROID["M",3396190,169.8]]],PROJECTION["Robinson"]]"#;
    assert_refused(
        zipped(&[("a.shp", &shapes), ("a.dbf", &table), ("a.prj", mars)]),
        "",
        "\"Mars_Robinson\" cannot be",
    );
}

pub(crate) fn geopackage(folder: &Path) -> PathBuf {
    let path = folder.join("layers.gpkg");
    let point = "x'47500001E61000000101000000000000000000F03F0000000000000040'";
    let script = format!(
        r#"PRAGMA page_size = 512;
        CREATE TABLE gpkg_spatial_ref_sys (srs_name, srs_id, organization, organization_coordsys_id, definition);
        CREATE TABLE gpkg_contents AS VALUES ('a "b', 'features'), ('endless', 'features'), ('styles', 'attributes');
        ALTER TABLE gpkg_contents RENAME column1 TO table_name;
        ALTER TABLE gpkg_contents RENAME column2 TO data_type;
        CREATE TABLE gpkg_geometry_columns (table_name, column_name, srs_id);
        INSERT INTO gpkg_geometry_columns VALUES ('a "b', 'g', 0), ('endless', 'g', 0);
        CREATE TABLE "a ""b" (fid INTEGER PRIMARY KEY, g POINT, open BOOLEAN, n INTEGER, odd REAL, zip TEXT(5),
            twice INTEGER AS (2 * fid));
        INSERT INTO "a ""b" VALUES (1, {point}, 1, 5, 1.5, '501'), (2, {point}, 0, 5.5, 'n/a', '');
        CREATE VIEW endless AS WITH RECURSIVE r(g) AS (SELECT {point} UNION ALL SELECT g FROM r) SELECT g FROM r;"#
    );
    rusqlite::Connection::open(&path)
        .unwrap()
        .execute_batch(&script.replace("a \"b", "a\"b").replace("a \"\"b", "a\"\"b"))
        .unwrap();
    path
}

#[test]
fn a_geopackage_keeps_values_that_defy_their_column_and_runs_no_view() {
    let folder = tempfile::tempdir().unwrap();
    let bytes = fs::read(geopackage(folder.path())).unwrap();
    assert_refused(&bytes, "", r#"choose one with --layer: "a\"b", "endless""#);
    assert_refused(&bytes, "layer=endless", "view");
    let result = loaded(gzipped(&bytes), "layer=a\"b");
    let rows = result.rows();
    let expected = [
        "lon:float|lat:float|fid:int|open:bool|n:float|odd:text|zip:text|twice:int",
        "1|2|1|true|5|1.5|501|2",
        "1|2|2|false|5.5|n/a||4",
    ];
    assert!(rows.lines().map(|row| row.split_once('|').unwrap().1).eq(expected), "{rows}");
    result.assert_note("ids derive from the file's content");
    result.assert_note("\"odd\" is text because of \"n/a\" on row 2");
}

#[test]
fn plain_parquet_keeps_what_no_type_of_ours_would() {
    let floats = |values: [f64; 2]| Arc::new(Float64Array::from(values.to_vec())) as ArrayRef;
    let columns: [(&str, ArrayRef); 9] = [
        ("id", Arc::new(StringArray::from(vec!["1", "2"]))),
        ("Latitude", floats([2.0, 0.1 + 0.2])),
        ("Longitude", floats([1.0, -180.0])),
        ("gap", floats([f64::NAN, 1e300])),
        ("big", Arc::new(UInt64Array::from(vec![1, u64::MAX]))),
        ("at", Arc::new(TimestampNanosecondArray::from(vec![1_000, 0]))),
        ("wait", Arc::new(arrow_array::DurationMillisecondArray::from(vec![5, 6]))),
        ("fine", Arc::new(TimestampNanosecondArray::from(vec![1_000, 1]))),
        (
            "list",
            Arc::new(ListArray::from_iter_primitive::<Int32Type, _, _>([Some(vec![Some(1), None]), None])),
        ),
    ];
    let (batch, mut bytes) = (RecordBatch::try_from_iter(columns).unwrap(), Vec::new());
    let mut writer = parquet::arrow::ArrowWriter::try_new(&mut bytes, batch.schema(), None).unwrap();
    writer.write(&batch).and_then(|()| writer.close()).unwrap();
    let result = loaded(&bytes, "");
    let expected = "id:text|lon:float|lat:float|gap:float|big:text|at:timestamp|wait:int|fine:text|list:json
1|1|2|NULL|1|1970-01-01T00:00:00.000001Z|5|1970-01-01T00:00:00.000001Z|[1,null]
2|-180|0.30000000000000004|1e300|18446744073709551615|1970-01-01T00:00:00Z|6|1970-01-01T00:00:00.000000001Z|NULL
";
    assert_eq!(result.rows(), expected);
    result.assert_note("counts of the unit Millisecond");
    result.assert_note("NaN became NULL in 1 row");
    assert_refused(&bytes[..bytes.len() - 9], "", "damaged or cut short");
}

#[test]
fn an_instant_of_spark_keeps_its_century() {
    let schema = parquet::schema::parser::parse_message_type("message m { required int96 at; }").unwrap();
    let mut file =
        parquet::file::writer::SerializedFileWriter::new(Vec::new(), schema.into(), Arc::default()).unwrap();
    let mut group = file.next_row_group().unwrap();
    let mut column = group.next_column().unwrap().unwrap();
    // Nanoseconds of the day, and the Julian day.
    let last_day = vec![0, 0, 5_373_484].into();
    column.typed::<parquet::data_type::Int96Type>().write_batch(&[last_day], None, None).unwrap();
    column.close().and_then(|()| group.close()).unwrap();
    assert!(loaded(file.into_inner().unwrap(), "no-position").rows().ends_with("|9999-12-31T00:00:00Z\n"));
}
