use std::fs;
use std::path::Path;

use futures_util::{FutureExt, StreamExt, stream};
use ninecell_client::{Batch, ColumnBuilder, DataType, Error, Schema, Value};

use super::binary::{geopackage, shapefile};
use crate::export::{Columns, write};
use crate::import::tests::{Loaded, load_path};
use crate::{ExportError, ExportReport, FileFormat};

const FORMATS: [&str; 6] = ["csv", "geojson", "geojsonl", "parquet", "geoparquet", "flatgeobuf"];

/// Each column is its name, its type and its values, between bars. `~` is NULL.
fn table(columns: &[&str], id: &[&str], has_position: bool) -> Loaded {
    let parts = |column: &&str| Vec::from_iter(column.split('|').map(String::from));
    let columns: Vec<_> = columns.iter().map(parts).collect();
    let data_type = |column: &Vec<String>| column[1].parse::<DataType>().unwrap();
    let declared =
        Schema::declare(columns.iter().map(|column| (&column[0], data_type(column)))).id(id.iter().copied());
    let schema = if has_position { declared.position() } else { declared }.build().unwrap();
    let array = |column: &Vec<String>| {
        let mut builder = ColumnBuilder::new(data_type(column), 0);
        for text in &column[2..] {
            if text == "~" { builder.push(&Value::Null) } else { builder.push_text(text) }.unwrap();
        }
        builder.finish()
    };
    let batch = Batch::new(
        columns[0].len() - 2,
        schema.column_ids().into_iter().zip(columns.iter().map(array)).collect(),
    );
    Loaded { schema, report: Default::default(), batches: vec![batch] }
}

fn export(
    table: &Loaded,
    failure: Option<Error>,
    path: &Path,
    format: &str,
) -> Result<ExportReport, ExportError> {
    let columns = Columns::of_table(table.schema.columns().to_vec(), &table.schema);
    let batches = stream::iter(table.batches.iter().cloned().map(Ok).chain(failure.map(Err)));
    write(&columns, batches.boxed(), path, format.parse::<FileFormat>().unwrap()).now_or_never().unwrap()
}

const ATTRIBUTES: [&str; 12] = [
    "zip|text|10003|501|~|7",
    "note|text|=1+1|'=1||  a;\"b\"\r\n\u{1b}é ",
    "on|text|2024-01-31|01/02/2024|2024-01-31|~",
    "wkt|text|LINESTRING(0 0,1 1)|~|~|~",
    "never|int|~|~|~|~",
    "n|int|-9223372036854775808|9007199254740993|0|~",
    "x|float|1|1e300|-0|~",
    "y|float|0.30000000000000004|5e-324|12345678901234567890|~",
    "price|decimal(2)|123456789012345678901234567890.10|-0.01|0|~",
    "open|bool|true|false|~|~",
    "at|timestamp|0001-01-01T00:00:00.000001Z|2024-01-31|9999-12-31T23:59:59Z|~",
    r#"doc|json|{"a":[1,"é"]}|"text"|-5|~"#,
];

fn tables() -> [(Loaded, &'static str); 5] {
    let with = |own: &[&'static str]| [own, &ATTRIBUTES].concat();
    let position =
        ["lon|float|-180|0.1|1e-300|180", "code|text|1|2|3|-a", "lat|float|90|-0|59.123456789012345|-90"];
    let flat = [
        "id|int|0|1|2|3|4|5|6|7",
        "outline|geometry|~|POINT(1 2)|LINESTRING(0 0,181 1)|POLYGON((0 0,0 9,9 9,0 0),(1 2,2 8,1 8,1 2))\
         |MULTIPOINT((1 2),(3 4))|MULTILINESTRING((0 0,1 1),(2 2,3 3))|MULTIPOLYGON(((0 0,1 0,1 1,0 0)))|POLYGON EMPTY",
    ];
    let raised =
        ["geom|geometry|POINT ZM (1 2 3 4)|POINT ZM (1 2 -3 0)|~|POINT ZM (0 0 0 0)", "id|text|a|b|c|d"];
    [
        (table(&with(&position), &["code"], true), "id=code"),
        (
            table(
                &with(&["day|date|2024-02-29|2024-02-29|0001-01-01|9999-12-31", "id|int|1|2|1|1"]),
                &["id", "day"],
                false,
            ),
            "id=id,day no-position",
        ),
        (table(&flat, &["id"], false), ""),
        (table(&with(&raised), &["id"], false), ""),
        (table(&["id|int", "lon|float", "lat|float", "day|date"], &["id"], true), ""),
    ]
}

#[test]
fn each_export_imports_as_the_same_table() {
    let folder = tempfile::tempdir().unwrap();
    for (table, options) in tables() {
        // An empty file of lines has nowhere to describe its table.
        for format in
            FORMATS.into_iter().filter(|&format| format != "geojsonl" || !table.batches[0].is_empty())
        {
            let (path, options) =
                (folder.path().join(format!("out.{format}")), if format == "csv" { options } else { "" });
            assert_eq!(export(&table, None, &path, format).unwrap().notes.is_empty(), options.is_empty());
            for existing in [None, Some(&table.schema)] {
                let again =
                    load_path(&path, options, existing).unwrap_or_else(|error| panic!("{format}: {error}"));
                assert_eq!((again.rows(), &again.schema), (table.rows(), &table.schema), "{format}");
            }
        }
    }
}

#[test]
fn an_export_that_fails_leaves_what_was_there() {
    let folder = tempfile::tempdir().unwrap();
    let mixed = table(&["id|int|1|2", "geom|geometry|POINT(1 2)|POINT M (1 2 3)"], &["id"], false);
    let path = folder.path().join("out.csv");
    fs::write(&path, "before").unwrap();
    for format in FORMATS {
        let failure = (format != "flatgeobuf").then(|| Error::Failed("lost".into()));
        export(&mixed, failure, &path, format).unwrap_err();
        assert_eq!(
            (fs::read_dir(&folder).unwrap().count(), fs::read(&path).unwrap()),
            (1, b"before".to_vec())
        );
    }
    assert!(export(&mixed, None, &path, "geojson").unwrap().notes[0].contains("1 shape lost them"));
}

#[test]
fn a_damaged_file_is_loaded_or_refused_without_a_panic() {
    let folder = tempfile::tempdir().unwrap();
    let shapes = shapefile(folder.path(), [b"abcd"; 3]);
    let mut files =
        Vec::from(["shp", "shx", "DBF"].map(|part| (shapes.with_extension(part), shapes.clone(), "")));
    let layers = geopackage(folder.path());
    files.push((layers.clone(), layers, "layer=a\"b"));
    for (place, (table, _)) in tables().iter().enumerate().skip(2).take(2) {
        for format in FORMATS {
            let path = folder.path().join(format!("{place}.{format}"));
            export(table, None, &path, format).unwrap();
            files.push((path.clone(), path, ""));
        }
    }
    let mut random = fastrand::Rng::with_seed(8);
    for (part, path, options) in files {
        let (whole, mut refused) = (fs::read(&part).unwrap(), 0);
        for _ in 0..300 {
            let mut bytes = whole.clone();
            bytes[random.usize(..whole.len())] = [0, 0x7f, 0xff, random.u8(..)][random.usize(..4)];
            fs::write(&part, bytes).unwrap();
            refused += usize::from(load_path(&path, options, None).is_err());
        }
        fs::write(&part, whole).unwrap();
        assert!(refused > 0, "{part:?}");
    }
}
