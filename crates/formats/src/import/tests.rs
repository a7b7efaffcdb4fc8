//! Files go through every pass, and the batches that would be stored are shown as text.

use std::fmt::Write as _;
use std::io::Write as _;

use ninecell_model::limits::{WRITE_BYTES_MAX, WRITE_ROWS_MAX};
use ninecell_model::{Batch, DataType, Schema, Value, value_at};

use super::*;
use crate::tests::binary::{geopackage, shapefile};

const CLEAN: &str = "id,lon,lat,name,fare\n1,10.5,59.25,Bø,2.5\n2,-73,40.125,\"a, \"\"b\"\"\",\n";
const CLEAN_ROWS: &str = "id:int|lon:float|lat:float|name:text|fare:float\n\
                          1|10.5|59.25|Bø|2.5\n2|-73|40.125|a, \"b\"|NULL\n";

pub(crate) struct Loaded {
    pub(crate) schema: Schema,
    pub(crate) report: ImportReport,
    pub(crate) batches: Vec<Batch>,
}

impl Loaded {
    pub(crate) fn rows(&self) -> String {
        let columns = self.schema.columns();
        let header: Vec<_> =
            columns.iter().map(|column| format!("{}:{}", column.name, column.data_type)).collect();
        let mut text = header.join("|") + "\n";
        for (batch, row) in
            self.batches.iter().flat_map(|batch| (0..batch.len()).map(move |row| (batch, row)))
        {
            let values =
                columns.iter().map(|column| match value_at(batch.array(column.id), column.data_type, row) {
                    Value::Null => "NULL".into(),
                    value => value.to_string(),
                });
            writeln!(text, "{}", values.collect::<Vec<_>>().join("|")).unwrap();
        }
        text
    }

    pub(crate) fn counts(&self) -> [u64; 4] {
        let ImportReport { rows_read, rows_stored, rows_collapsed, rows_superseded, .. } = self.report;
        [rows_read, rows_stored, rows_collapsed, rows_superseded]
    }

    #[track_caller]
    pub(crate) fn assert_note(&self, note: &str) {
        assert!(self.report.notes.iter().any(|own| own.contains(note)), "{:?}", self.report.notes);
    }
}

/// Options are written as `id=A,B lon=COL lat=COL no-position COL:TYPE`, and so on.
fn plan(path: &Path, words: &str, existing: Option<&Schema>) -> Result<Plan, ImportError> {
    let option = |key: &str| words.split(' ').find_map(|word| word.strip_prefix(key)).map(String::from);
    let types = words
        .split(' ')
        .filter(|word| word.contains(':') && !word.contains('='))
        .map(|word| word.replace(':', "=").parse().unwrap());
    let options = ImportOptions {
        id: option("id=").map_or(Vec::new(), |id| id.split(',').map(String::from).collect()),
        no_position: words.contains("no-position"),
        lon: option("lon="),
        lat: option("lat="),
        types: types.collect(),
        repair: words.contains("repair"),
        no_id: words.contains("no-id"),
        columns: option("columns=").map_or(Vec::new(), |names| names.split(',').map(String::from).collect()),
        encoding: option("encoding=").map(|label| label.parse().unwrap()),
        layer: option("layer="),
        crs: option("crs="),
        dates: option("dates=").map(|order| order.parse().unwrap()),
        bad_rows: option("bad-rows=").map(Into::into),
    };
    Plan::new(path, options, existing.cloned(), &Meter(Arc::new(drop)))
}

pub(crate) fn load_path(path: &Path, options: &str, existing: Option<&Schema>) -> Result<Loaded, String> {
    let plan = plan(path, options, existing).map_err(|error| error.to_string())?;
    let mut batches = Vec::new();
    let keep = |batch, _| {
        plan.schema.check_rows(&batch, &plan.schema.column_ids()).unwrap();
        batches.push(batch);
        Ok(())
    };
    load::cut(&plan, keep).expect("a file that was checked loads");
    assert_eq!(batches.iter().map(Batch::len).sum::<usize>() as u64, plan.report.rows_stored);
    Ok(Loaded { schema: plan.schema, report: plan.report, batches })
}

pub(crate) fn saved(content: impl AsRef<[u8]>) -> tempfile::NamedTempFile {
    let mut file = tempfile::NamedTempFile::new().unwrap();
    file.write_all(content.as_ref()).unwrap();
    file
}

#[track_caller]
pub(crate) fn loaded(content: impl AsRef<[u8]>, options: &str) -> Loaded {
    load_path(saved(content).path(), options, None).unwrap()
}

#[track_caller]
pub(crate) fn assert_refused(content: impl AsRef<[u8]>, options: &str, cause: &str) {
    let message = load_path(saved(content).path(), options, None).err().expect(cause);
    assert!(message.contains(cause), "{message}");
}

/// A collection with a feature on each line from the second. Each is given its members and a point.
pub(crate) fn collection(features: &[&str]) -> String {
    let feature = |members: &&str| match members.contains("geometry") {
        true => format!("{{{members}}}"),
        false => format!(r#"{{{members},"geometry":{{"type":"Point","coordinates":[1,2]}}}}"#),
    };
    let features: Vec<_> = features.iter().map(feature).collect();
    format!(
        "{{\"bbox\":[0,0,9,9],\"metadata\":{{\"features\":[]}},\"features\":[\n{}\n]}}",
        features.join(",\n")
    )
}

#[test]
fn files_as_people_save_them_load_as_the_clean_one() {
    for content in [
        CLEAN,
        CLEAN.trim_end(),
        &format!("\u{feff}{}", CLEAN.replace('\n', "\r\n")),
        &CLEAN.replace('\n', "\r"),
        &CLEAN.replace('\n', ",\n"),
        &CLEAN.replacen('\n', ",\n", 1),
        &CLEAN.replace('\n', "\n\n , ,,\n"),
        &format!("sep=,\n\"Stops\" of 2024, by fare,,,\n\n{CLEAN}"),
        "id;Länge;Breite;name;fare\n1;10,5;59,25;Bø;2,5\n2;-73;40,125;a, \"b\";\n",
        "id\tY\tX\tname\tfare\n1\t59.25\t10.5\tBø\t2.5\n2\t40.125\t-73\ta, \"b\"\t\n",
        "id | stop_lat | stop_lon | name | fare\n1 | 59.25 | 10.5 | Bø | 2.5\n2 | 40.125 | -73 | \"a, \"\"b\"\"\" | \n",
        "\"id\",\"decimalLongitude\",\"decimalLatitude\",\"name\",\"fare\"\n\
         \"1\",\"10,5\",\"59,25\",\"Bø\",\"2,5\"\n\"2\",\"-73\",\"40,125\",\"a, \"\"b\"\"\",\"\"\n",
    ] {
        assert_eq!(loaded(content, "").rows(), CLEAN_ROWS, "{content}");
    }
    loaded(format!("Stops\n\n{CLEAN}"), "").assert_note("the header is on line 3");
}

#[test]
fn a_type_is_inferred_only_if_it_loses_nothing() {
    for (values, expected) in [
        ("1;-2;", "int"),
        ("1;2.5;1E4;+3;.5", "float"),
        ("1e-5", "float"),
        ("9223372036854775807", "int"),
        ("TRUE;false", "bool"),
        ("2024-02-29", "date"),
        ("2024-02-29;2024-03-01 12:00", "timestamp"),
        ("", "text"),
        ("10003;00501", "text"),
        ("104;1E4", "text"),
        ("1.5;NAN", "text"),
        ("1;NA", "text"),
        ("1.5;inf", "text"),
        ("1.5;1e999", "text"),
        ("1.5;1e-400", "text"),
        ("1.5;0.0e-400", "float"),
        ("1.5;-", "text"),
        ("+4722334455", "text"),
        ("9223372036854775808", "text"),
        ("9007199254740993;0.5", "text"),
        ("0.5;9007199254740993", "text"),
        ("1,5", "text"),
        ("2023-02-29", "text"),
        ("1234-5-6", "text"),
        ("true;1", "text"),
    ] {
        let rows: String = values.split(';').map(|value| format!("1.5;2;{value}\n")).collect();
        let schema = loaded(format!("lon;lat;v\n{rows}"), "").schema;
        assert_eq!(schema.find("v").unwrap().data_type.to_string(), expected, "{values}");
    }
    loaded("lon,lat,v\n1,2,3\n1,2,NA\n", "").assert_note("\"v\" is text because of \"NA\" on line 3");
    let column = |values: &str| loaded(format!("lon,lat,v\n1,2,{}", values.replace(' ', "\n1,2,")), "");
    column("NA NA 1 2.5 3").assert_note("is text because of \"NA\" on line 2");
    assert_eq!(column("A1 1 2 B2 3 4 5").report.notes, column("A1").report.notes);
    loaded("lon,lat,v\n1,2,1 250\n", "").assert_note("is text because of \"1 250\" on line 2");
    loaded("lon,lat,v\n1,2,2024-01-31T12:00:00.123456789Z\n", "").assert_note("is text because of \"2024-");
    loaded("id,lon,lat\n1.0,1,2\n", "").assert_note("the id is \"id\", of type text");
}

#[test]
fn a_number_that_could_be_read_two_ways_is_not_guessed() {
    let content = "id;lon;lat;a;b\n1;1,234;2;1.234;1,234\n";
    assert_eq!(
        loaded(content, "").rows(),
        "id:int|lon:float|lat:float|a:text|b:float\n1|1.234|2|1.234|1.234\n"
    );
    assert_refused(content, "a:float", "line 2: column \"a\": \"1.234\" could have a thousands separator");
}

#[test]
fn types_can_be_overridden() {
    let rows = loaded("id,lon,lat,a,b\n7,1,2,007,1.5\n", "ID:text A:int b:decimal(2)").rows();
    assert_eq!(rows, "id:text|lon:float|lat:float|a:int|b:decimal(2)\n7|1|2|7|1.50\n");
    let rows = loaded("id;a\n1;-7.25E+00\n2;1,5e3\n3;2.500E-01\n", "no-position a:decimal(2)").rows();
    assert_eq!(rows, "id:int|a:decimal(2)\n1|-7.25\n2|1500.00\n3|0.25\n");
    for inexact in ["1E-03", "1E99", "1E", "E1"] {
        assert_refused(
            format!("id,a\n1,{inexact}\n"),
            "no-position a:decimal(2)",
            "at most 2 decimal places",
        );
    }
    assert_refused(CLEAN, "name:int", "line 2: column \"name\": \"Bø\" is not a whole number");
    assert_refused(CLEAN, "price:int", "no column \"price\"; its columns are \"id\", \"lon\"");
    assert_refused(CLEAN, "lon:text", "--type cannot make \"lon\" text");
}

#[test]
fn blank_and_clashing_names_get_a_suffix() {
    let content = "code,x,y,Lon,lat,distance_m,a,A,a_2,,\nk,1,2,3,4,5,6,7,8,9,\n";
    let result = loaded(content, "id=CODE lon=X lat=y");
    let names: Vec<_> = result.schema.columns().iter().map(|column| column.name.as_str()).collect();
    assert_eq!(names.join(" "), "code lon lat Lon_2 lat_2 distance_m_2 a A_3 a_2 column_10");
    result.assert_note("column \"distance_m\" is stored as \"distance_m_2\"");
    result.assert_note("column 11 has no name and no values");
    assert_refused(content, "", "choose --lon \"Lon\" --lat \"lat\" or --lon \"x\" --lat \"y\"");
}

#[test]
fn every_bad_row_is_counted_and_the_first_are_listed() {
    let content = "id,lon,lat,n\r\n\r\n1,1,2,\"a\r\nb\"\r\n2,,2,\r\n3,NaN,2,\r\n4,40,120,\r\n5,987654,210000,\r\n\
                   ,1,2,\r\n7,1,2\r\n8,1,2,a,b\r\n9,1,2,\"a\"b\r\n";
    let expected = "13 rows cannot be imported, so nothing was stored:
  line 5: the longitude is empty
  line 6: the longitude \"NaN\" is not a number of degrees
  line 7: latitude 120 is not between -90 and 90; are longitude and latitude swapped?
  line 8: (987654, 210000) is not in degrees and looks projected; name its system, as in --crs EPSG:3857
  line 9: the id, \"id\", is empty; fill it in, name another column with --id, or give --no-id
  line 10: the header has 4 fields, but this row has 3
  line 11: the header has 4 fields, but this row has 5
  line 12: a quote is not closed where its field ends (the next is on line 12); inside quotes, write a quote twice
  line 13: the latitude is empty
  line 14: the latitude is empty
  and 3 more";
    assert_refused(content.to_owned() + &"0,1,,\r\n".repeat(5), "", expected);
}

#[test]
fn a_stray_quote_swallows_no_row_in_silence() {
    assert_refused("lon,lat,n\n1,2,\"a\n3,4,b\n", "", "line 2: a quote is opened and never closed");
    assert_refused("lon\tlat\tn\n1\t2\t\"a\n3\t4\t\"b\"\n", "", "line 2: a quote is not closed");
    assert_refused(format!("lon,lat,n\n1,2,\"{}", "a\n".repeat(9 << 20)), "", "line 2: the row does not end");
    loaded("lon,lat,n\n1,2,\"a\n3,4,b\"\n", "").assert_note("a line break in 1 row, first on line 2");
    assert!(loaded("lon\tlat\tn\n1\t2\t\"Big\" Joe\n", "").rows().ends_with("|\"Big\" Joe\n"));
    assert!(loaded("lon,lat,n\n1,2,\"\"\"é\"\n", "").rows().ends_with("|\"é\n"));
}

#[test]
fn a_file_that_cannot_be_read_is_refused_with_the_cause() {
    assert_refused("", "", "the file is empty");
    assert_refused("lon,lat\n", "", "the file has no rows");
    assert_refused("Title\na;b;c\n1;2;3\n", "", "its columns are \"a\", \"b\", \"c\"");
    assert_refused("a,b\nx,y\n1,2\n", "", "--lon and --lat");
    assert_refused(CLEAN, "lon=lon", "--lon and --lat go together");
    assert_refused(CLEAN, "lon=lon lat=lon", "different columns");
    assert_refused(CLEAN, "id=code", "no column \"code\"");
    assert_refused(b"lon,lat,n\n1,2,B\xf8\n", "", "line 2 is not UTF-8");
    assert_refused(b"\xff\xfel\0o\0n\0", "", "not UTF-8");
    assert_refused(format!("lon,lat,n\n1,2,{}\n", "a".repeat(1 << 18)), "", "line 2: the values take");
    assert_refused(format!("lon,lat,id\n1,2,{}\n", "a".repeat(1025)), "", "line 2: the id takes");
    assert_refused(format!("lon,lat{}\n1,2\n", ",".repeat(100_000)), "", "the limit is 1000");
    let folder = tempfile::tempdir().unwrap();
    for (path, cause) in [(folder.path(), "is a directory"), (&folder.path().join("none"), "cannot open")] {
        assert!(load_path(path, "", None).err().unwrap().contains(cause));
    }
}

#[test]
fn a_file_that_changes_between_passes_is_not_loaded() {
    let mut file = saved(CLEAN);
    let plan = plan(file.path(), "", None).unwrap();
    file.write_all(b"3,1,2,c,1\n").unwrap();
    let result = load::cut(&plan, |_, _| unreachable!());
    assert_eq!(result.unwrap_err().0, "the file changed during the import");

    // These are opened by name for each pass, so one that is put in their place counts too.
    let folder = tempfile::tempdir().unwrap();
    let (shapes, layers) = (shapefile(folder.path(), [b"name"; 3]), geopackage(folder.path()));
    let parts = ["shp", "shx", "DBF"].map(|extension| (&shapes, shapes.with_extension(extension), ""));
    for (named, part, options) in parts.into_iter().chain([(&layers, layers.clone(), "layer=a\"b")]) {
        let plan = self::plan(named, options, None).unwrap();
        let longer = saved([std::fs::read(&part).unwrap(), vec![0]].concat());
        std::fs::remove_file(&part).and_then(|()| std::fs::copy(&longer, &part)).unwrap();
        assert!(load::cut(&plan, |_, _| unreachable!()).unwrap_err().0.contains("changed"), "{part:?}");
    }
}

#[test]
fn repeats_collapse_or_stop_the_import_or_give_way() {
    let identical = "id,lon,lat\n1,1,1\n2,2,2\n1,1,1\n";
    assert_eq!(loaded(identical, "").counts(), [3, 2, 1, 0]);
    let differing = format!("{identical}2,5,5\n");
    assert_refused(
        &differing,
        "",
        "id \"2\" is on line 3 and on line 5. Nothing was stored. Name a unique column with --id",
    );
    let result = loaded(&differing, "id=id");
    assert_eq!(result.counts(), [4, 2, 1, 1]);
    assert_eq!(result.rows(), "id:int|lon:float|lat:float\n1|1|1\n2|5|5\n");
    result.assert_note("1 row gave way");
}

#[test]
fn ids_repeat_if_they_are_equal_in_their_type() {
    let content = "id,lon,lat\n7,1,1\n007,2,2\n";
    assert_eq!(loaded(content, "").counts(), [2, 2, 0, 0]);
    assert_refused(content, "id:int", "different rows share one");
    assert_eq!(
        loaded("id,lon,lat\n1.1,1,1\n1.10,2,2\n", "").rows(),
        "id:text|lon:float|lat:float\n1.1|1|1\n1.10|2|2\n"
    );
}

#[test]
fn derived_ids_follow_the_content() {
    let ids =
        |content| Vec::from_iter(loaded(content, "").rows().lines().skip(1).map(|row| row[..14].to_owned()));
    let first = ids("lon,lat\n1,2\n1,2\n");
    assert_ne!(first[0], first[1]);
    assert_eq!(first, ids("\u{feff}LAT;LON\r\n2;1\r\n2;1\r\n"));
    assert!(ids("lon,lat\n1,2\n1,3\n").iter().all(|id| !first.contains(id)));
}

#[test]
fn an_existing_table_decides_names_and_types() {
    let schema =
        Schema::points(("Code", DataType::Text), [("zip", DataType::Text), ("n", DataType::Int)]).unwrap();
    let load = |content, options| {
        load_path(saved(content).path(), options, Some(&schema)).map(|result| result.rows())
    };
    let expected = "Code:text|lon:float|lat:float|zip:text|n:int\n7|1|2|10003|NULL\n";
    assert_eq!(load("ZIP,y,x,code\n10003,2,1,7\n", "").unwrap(), expected);
    assert_eq!(load("ZIP,y,x,key\n10003,2,1,7\n", "id=key").unwrap(), expected);
    for (content, options, cause) in [
        ("code,x,y,a,b\n7,1,2,3,4\n", "", "the table has no column \"a\", \"b\"; its columns are \"Code\""),
        ("code,x,y,n\n7,1,2,1.5\n", "", "line 2: column \"n\": \"1.5\" is not a whole number"),
        ("code,x,y,n\n7,1,2,1\n", "n:text", "in the table it is int"),
        ("x,y\n1,2\n", "", "no column for the table's id, \"Code\""),
    ] {
        assert!(load(content, options).unwrap_err().contains(cause), "{cause}");
    }
}

#[test]
fn a_file_without_a_position_loads_as_people_save_it() {
    let clean = "day,shop,lon,takings\n2024-01-31,7,east,2.5\n2024-01-31,8,west,1.25\n";
    assert_refused(clean, "", "name them with --lon and --lat, or give --no-position");
    for content in [
        clean,
        &format!("Takings, by day\n\n{clean}"),
        &format!("sep=,\nTakings,,,\n{}", clean.replace('\n', ",\r\n")),
        &clean.replace(',', ";").replace('.', ","),
        &format!("Takings\n{}", clean.replace(',', "\t")),
    ] {
        let rows =
            "day:date|shop:int|lon:text|takings:float\n2024-01-31|7|east|2.5\n2024-01-31|8|west|1.25\n";
        let keyed = loaded(content, "no-position id=shop,DAY");
        assert_eq!((keyed.rows().as_str(), keyed.schema.position()), (rows, None), "{content}");
        keyed.assert_note("the id is \"shop\", \"day\", of types int, date");
        let derived = loaded(content, "no-position").rows();
        let without_ids = derived.lines().map(|line| line.split_once('|').unwrap().1);
        assert!(without_ids.eq(rows.lines()), "{content}");
    }
    assert!(loaded(",a\n0,5\n1,6\n", "no-position").rows().starts_with("id:text|column_1:int|a:int\n"));
    assert_eq!(loaded("id,a\n1,\"1,2\"\n", "no-position").rows(), "id:int|a:text\n1|1,2\n");
    assert_eq!(loaded("\"a,b\",c\n1,2\n", "no-position id=a,b").schema.primary_key().len(), 1);
    assert_refused("a;b\n2,5;1.234\n", "no-position b:float", "could have a thousands separator");
    assert_refused(clean, "no-position id=day,Day", "--id names \"Day\" twice");
    assert_refused(collection(&[r#""id":1"#]), "no-position", "do not apply");
}

#[test]
fn composite_ids_repeat_only_if_every_part_does() {
    let content = "a,b,x,y\n1,2,0,0\n2,1,0,0\n1,1,0,0\n12,x,0,0\n1,2x,0,0\n2,1,0,0\n1,2,5,5\n";
    let result = loaded(content, "id=a,b");
    assert_eq!((result.counts(), result.schema.position().is_some()), ([7, 5, 1, 1], true));
    result.assert_note("id \"1\", \"2\" is on line 2 and on line 8");
    let refusal = load_path(saved(content).path(), "", Some(&result.schema)).err().unwrap();
    assert!(refusal.contains("give --id \"a,b\" to keep the last row"), "{refusal}");
    assert_eq!(loaded("x,y\n0,1\n-0,1.0\n1,0\n", "id=x,y").counts(), [3, 2, 0, 1]);
    assert_refused("a,b,x,y\n1,,0,0\n", "id=a,b", "line 2: a part of the id, \"b\", is empty");
}

#[test]
fn a_declared_table_is_filled_by_name() {
    let (int, price) = (DataType::Int, DataType::Decimal { scale: 2 });
    let columns =
        [("day", DataType::Date), ("sale", int), ("line", int), ("price", price), ("x", int), ("y", int)];
    let schema = Schema::declare(columns).id(["sale", "line"]).row_key(["day"]).build().unwrap();
    let load = |content, options| {
        load_path(saved(content).path(), options, Some(&schema)).map(|result| result.rows())
    };
    let expected = "day:date|sale:int|line:int|price:decimal(2)|x:int|y:int\nNULL|7|1|2.50|500|600\n";
    for (content, options) in [
        ("Sales, by line\nLINE,price,sale,x,y\n1,2.5,7,500,600\n", ""),
        ("line,price,sale,x,y\n1,\"2,5\",7,500,600\n", "id=line,sale no-position"),
        ("line,price,no,x,y\n1,2.5,7,500,600\n", "id=line,no"),
        ("b,price,a,x,y\n1,2.5,7,500,600\n", "id=a,b"),
    ] {
        assert_eq!(load(content, options).as_deref(), Ok(expected), "{content}");
    }
    for (content, options, cause) in [
        (
            "sale,price\n7,1\n",
            "",
            "no column for the table's id, \"line\"; name those that hold \"sale\", \"line\"",
        ),
        ("sale,line\n7,1\n", "id=sale", "--id names 1 column, but the table's id is \"sale\", \"line\""),
        ("sale,line,x,y\n7,1,2,3\n", "lon=x lat=y", "the table has no position"),
        (
            "sale,line,price\n7,1,2.555\n",
            "",
            "line 2: column \"price\": \"2.555\" is not a number with at most 2",
        ),
        ("sale,line,cost\n7,1,2\n", "", "the table has no column \"cost\""),
    ] {
        let message = load(content, options).unwrap_err();
        assert!(message.contains(cause), "{message}");
    }
    let by_city =
        Schema::declare([("id", int), ("city", DataType::Text)]).id(["id"]).row_key(["city"]).build();
    let long = saved(format!("id,city\n1,{}\n", "a".repeat(1025)));
    let message = load_path(long.path(), "", by_city.ok().as_ref()).err().unwrap();
    assert!(message.contains("line 2: column \"city\" is over the limit of 1024 bytes"), "{message}");
}

#[test]
fn batches_are_as_large_as_one_request_may_be() {
    let narrow = loaded(format!("lon,lat\n{}", "1,2\n".repeat(WRITE_ROWS_MAX + 1)), "").batches;
    assert_eq!(narrow.iter().map(Batch::len).collect::<Vec<_>>(), [WRITE_ROWS_MAX, 1]);
    let wide =
        loaded(format!("lon,lat,n\n{}", format!("1,2,{}\n", "a".repeat(100_000)).repeat(50)), "").batches;
    assert!((WRITE_BYTES_MAX * 9 / 10..=WRITE_BYTES_MAX).contains(&wide[0].bytes()));
}

#[test]
fn geojson_keeps_ids_late_and_nested_properties_and_heights() {
    let content = collection(&[
        r#""id":"a","properties":{"zip":"501","n":1E4,"any":"x\"","lon":0}"#,
        r#""id":"b","properties":null,"geometry":{"coordinates":[3,4,-5.5],"type":"Point"}"#,
        r#""id":3,"properties":{"any":{ "k": [1, "\" "] },"big":12345678901234567890,"zip":"","on":"2024-01-31"}"#,
    ]);
    let expected = r#"id:text|lon:float|lat:float|zip:text|n:float|any:json|lon_2:int|z:float|big:text|on:date
a|1|2|501|10000|"x\""|0|NULL|NULL|NULL
b|3|4|NULL|NULL|NULL|NULL|-5.5|NULL|NULL
3|1|2||NULL|{"k":[1,"\" "]}|NULL|NULL|12345678901234567890|2024-01-31
"#;
    assert_eq!(loaded(format!("\u{feff}{content}"), "").rows(), expected);
}

#[test]
fn an_id_property_comes_before_the_feature_id() {
    let rows = |members| loaded(collection(&[members]), "").rows();
    assert_eq!(rows(r#""id":7,"properties":{"ID":7}"#), "ID:int|lon:float|lat:float\n7|1|2\n");
    assert_eq!(rows(r#""id":0,"properties":{"ID":7}"#), "ID:int|lon:float|lat:float|id_2:int\n7|1|2|0\n");
    let alone = r#"{"type":"Feature","id":7,"geometry":{"type":"Point","coordinates":[1,2]}}"#;
    assert_eq!(loaded(alone, "").rows(), "id:int|lon:float|lat:float\n7|1|2\n");
}

#[test]
fn one_feature_that_is_no_point_makes_a_table_of_shapes() {
    let line = r#""id":2,"geometry":{"coordinates":[[1,2,9],[3,4,8]],"type":"LineString"}"#;
    let content = collection(&[r#""id":1,"properties":{"geom":7}"#, line, r#""id":3,"geometry":null"#]);
    let rows =
        "id:int|geom_2:int|geom:geometry\n1|7|POINT(1 2)\n2|NULL|LINESTRING Z (1 2 9,3 4 8)\n3|NULL|NULL\n";
    assert_eq!(loaded(&content, "").rows(), rows);
    assert_eq!(
        loaded("id;outline\n1;POINT (1 2)\n", "outline:geometry").rows(),
        "id:int|outline:geometry\n1|POINT(1 2)\n"
    );

    let points = Schema::points(("id", DataType::Int), []).unwrap();
    let refusal = load_path(saved(collection(&[line])).path(), "", Some(&points)).err().unwrap();
    assert!(refusal.contains("feature 1 (line 2): the geometry is not a point"), "{refusal}");

    let bow_tie = collection(&[
        r#""id":1,"geometry":{"type":"Polygon","coordinates":[[[0,0],[2,2],[2,0],[0,2],[0,0]]]}"#,
    ]);
    assert_refused(
        &bow_tie,
        "",
        "feature 1 (line 2): the polygon is invalid: two edges cross at (1 1); --repair",
    );
    let repaired = loaded(&bow_tie, "repair");
    assert!(repaired.rows().contains("1|MULTIPOLYGON"));
    repaired.assert_note("repaired 1 invalid polygon, first on feature 1");
}

#[test]
fn bad_geojson_is_refused_with_the_cause() {
    let content = collection(&[
        "\"id\":1,\n\"geometry\":null",
        r#""geometry":{"type":"Point","coordinates":[1,2,3,4,5]}"#,
        r#""geometry":{"type":"Point","coordinates":[]}"#,
        r#""properties":{"a":1,"a":2}"#,
        r#""properties":5"#,
    ]);
    let expected = "5 rows cannot be imported, so nothing was stored:
  feature 1 (line 2): the feature has no position; with --type geom=geometry, a new table is one of shapes and takes it
  feature 2 (line 4): the GeoJSON's coordinates are malformed: a position needs a longitude and a latitude, and at most two numbers more
  feature 3 (line 5): the feature has no position; with --type geom=geometry, a new table is one of shapes and takes it
  feature 4 (line 6): property \"a\" is given twice
  feature 5 (line 7): invalid type: integer `5`, expected an object of properties";
    assert_refused(content, "", expected);
    let good = collection(&[r#""id":"?""#]);
    let with_crs =
        |name: &str| format!(r#"{},"crs":{{"properties":{{"name":"{name}"}}}}}}"#, &good[..good.len() - 1]);
    assert_eq!(loaded(with_crs("urn:ogc:def:crs:OGC:1.3:CRS84"), "").counts(), [1, 1, 0, 0]);
    assert_refused(with_crs("ESRI:54009"), "", "\"ESRI:54009\" cannot be taken to WGS 84");
    assert_refused(&good[..good.len() - 2], "", "cut short");
    assert_refused(format!("{good}\nend"), "", "malformed: expected `{` on line 4");
    assert_refused(
        Vec::from_iter(good.bytes().map(|byte| if byte == b'?' { 0xf8 } else { byte })),
        "",
        "not UTF-8",
    );
    assert_refused(&good, "lon=a lat=b", "do not apply");
    assert_refused(r#"{"rows":[]}"#, "", "not a GeoJSON FeatureCollection");
    assert_refused(r#"[{"lon":1,"lat":2}]"#, "", "a JSON array");
    assert_refused(format!("// exported\n{good}"), "", "begins with a comment");
}

#[test]
#[ignore = "needs the sample data that lies beside the checkout"]
fn published_files_load() {
    let data = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../shared/data");
    for (file, counts) in [
        ("hbase/wifi_4326.txt", [1_250, 1_225, 25, 0]),
        ("cities.csv", [234_908, 234_908, 0, 0]),
        ("points/usgs_all_month.csv", [15_410, 15_410, 0, 0]),
        ("points/usgs_earthquakes_week.geojson", [1_707, 1_707, 0, 0]),
        ("points/gtfs_nyc_subway/stops.txt", [1_479, 1_479, 0, 0]),
        ("points/D_Bahnhof_2020_alle.csv", [6_519, 6_519, 0, 0]),
        ("points/D_Bahnhof_2016_01_alle.csv", [6_598, 6_598, 0, 0]),
    ] {
        assert_eq!(load_path(&data.join(file), "", None).map(|result| result.counts()), Ok(counts), "{file}");
    }
}
