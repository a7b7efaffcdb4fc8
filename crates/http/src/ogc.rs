//! OGC API Features: each table is a collection.

use futures_util::{StreamExt, TryStreamExt, stream};
use ninecell_client::{Column, Cursor, DataType, Page, Schema, Table, Value};
use ninecell_formats::{Format, Selection};
use serde_json::{Map, Value as Json, json};

use crate::call::Call;
use crate::parameters::{ITEMS_DEFAULT, ITEMS_MAX};
use crate::problem::{Blame, Problem, Result};
use crate::reply::{self, GEOJSON, JSON};
use crate::{openapi, rows};

const SCHEMA: &str = "application/schema+json";
const CRS_84: &str = "http://www.opengis.net/def/crs/OGC/1.3/CRS84";
/// Each standard, with its classes.
const CLASSES: [(&str, &[&str]); 4] = [
    ("ogcapi-features-1", &["core", "oas30", "geojson"]),
    ("ogcapi-features-3", &["queryables", "filter", "features-filter"]),
    ("ogcapi-features-5", &["schemas", "core-roles-features", "returnables-and-receivables"]),
    (
        "cql2",
        &[
            "cql2-text",
            "basic-cql2",
            "advanced-comparison-operators",
            "case-insensitive-comparison",
            "basic-spatial-functions",
            "basic-spatial-functions-plus",
            "spatial-functions",
            "temporal-functions",
            "property-property",
        ],
    ),
];

fn link(relation: &str, media_type: &str, href: String) -> Json {
    json!({"rel": relation, "type": media_type, "href": href})
}

pub(crate) async fn landing(call: Call) -> Result {
    let links = [
        link("self", JSON, call.url(&[])),
        link("service-desc", openapi::MEDIA_TYPE, call.url(&["api"])),
        link("conformance", JSON, call.url(&["conformance"])),
        link("data", JSON, call.url(&["collections"])),
    ];
    Ok(reply::json(&json!({"title": "Ninecell", "links": links})))
}

pub(crate) async fn conformance(_: Call) -> Result {
    let classes = CLASSES.iter().flat_map(|&(standard, classes)| {
        classes.iter().map(move |class| format!("http://www.opengis.net/spec/{standard}/1.0/conf/{class}"))
    });
    Ok(reply::json(&json!({"conformsTo": Json::from_iter(classes)})))
}

pub(crate) async fn collections(mut call: Call) -> Result {
    call.take_turn().await;
    let (call, names) = (&call, call.gateway.client.tables().await?.into_iter().map(|(name, _)| name));
    let each = stream::iter(names)
        .map(|name| async move { described(call, &call.gateway.table(&name).await?).await });
    let collections: Vec<_> = each.buffered(8).try_collect().await?;
    Ok(reply::json(
        &json!({"links": [link("self", JSON, call.url(&["collections"]))], "collections": collections}),
    ))
}

pub(crate) async fn collection(call: Call) -> Result {
    Ok(reply::json(&described(&call, &call.table().await?).await?))
}

async fn described(call: &Call, table: &Table) -> Result<Json> {
    let url = |last| call.url(&["collections", table.name(), last]);
    let links = [
        link("self", JSON, call.url(&["collections", table.name()])),
        link("items", GEOJSON, url("items")),
        link("http://www.opengis.net/def/rel/ogc/1.0/queryables", SCHEMA, url("queryables")),
        link("queryables", JSON, url("queryables") + "?f=json"),
        link("http://www.opengis.net/def/rel/ogc/1.0/schema", SCHEMA, url("schema")),
        link("describedby", SCHEMA, url("schema")),
    ];
    let mut json = json!({"id": table.name(), "title": table.name(), "itemType": "feature", "links": links});
    if let Some(own) = table.extent().await? {
        json["extent"] =
            json!({"spatial": {"bbox": [[own.west, own.south, own.east, own.north]], "crs": CRS_84}});
    }
    Ok(json)
}

pub(crate) async fn queryables(call: Call) -> Result {
    properties(&call, "queryables", |column| column.data_type != DataType::Json).await
}

pub(crate) async fn schema(call: Call) -> Result {
    properties(&call, "schema", |_| true).await
}

/// The JSON Schema of the columns that are wanted, and of the geometry.
async fn properties(call: &Call, resource: &str, is_wanted: fn(&Column) -> bool) -> Result {
    let table = call.table().await?;
    let (schema, mut properties) = (table.schema(), Map::new());
    for column in schema
        .columns()
        .iter()
        .filter(|column| is_wanted(column) && schema.place_columns().all(|id| id != column.id))
    {
        let own = properties.entry(&column.name).or_insert(match column.data_type {
            DataType::Bool => json!({"type": "boolean"}),
            DataType::Int => json!({"type": "integer"}),
            DataType::Float | DataType::Decimal { .. } => json!({"type": "number"}),
            DataType::Date => json!({"type": "string", "format": "date"}),
            DataType::Timestamp => json!({"type": "string", "format": "date-time"}),
            DataType::Text => json!({"type": "string"}),
            DataType::Json | DataType::Geometry => json!({"type": "object"}),
        });
        if schema.primary_key() == [column.id] {
            own["x-ogc-role"] = "id".into();
        }
    }
    let point = schema.position().map(|_| {
        (if schema.find(Schema::GEOMETRY_NAME).is_ok() { "geometry" } else { Schema::GEOMETRY_NAME }, "point")
    });
    if let Some((name, kind)) = point.or(schema.shape().map(|id| (schema.column(id).name.as_str(), "any"))) {
        properties
            .entry(name)
            .or_insert(json!({"format": format!("geometry-{kind}"), "x-ogc-role": "primary-geometry"}));
    }
    let mut json = json!({
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "$id": call.url(&["collections", table.name(), resource]),
        "type": "object",
        "title": table.name(),
        "properties": properties,
        "additionalProperties": resource == "schema",
    });
    if resource == "queryables" {
        // GDAL pushes filters only on those in this list, which a draft of the standard had. It quotes no name.
        let plain = properties.keys().filter(|name| name.chars().all(|c| c.is_alphanumeric() || c == '_'));
        json["queryables"] = plain
            .filter(|name| name.starts_with(char::is_alphabetic))
            .map(|name| json!({"id": name}))
            .collect();
    }
    Ok(reply::typed(if call.text("f").is_some() { JSON } else { SCHEMA }, json.to_string()))
}

pub(crate) async fn items(mut call: Call) -> Result {
    call.take_turn().await;
    let (table, cursor) = (call.table().await?, call.get::<Cursor>("cursor")?);
    let limit = call.get("limit")?.unwrap_or(ITEMS_DEFAULT).min(ITEMS_MAX);
    (limit > 0).ok_or_else(|| Problem::invalid("limit", "it must be at least 1"))?;
    // A feature without a geometry is in every box.
    let area = call.area()?.filter(|_| table.schema().place_columns().next().is_some());
    let mut query = area.map_or_else(|| table.scan(), |area| table.intersecting(area));
    let conditions =
        [filter(&call, table.schema()).blame("filter")?, period(&call, table.schema()).blame("datetime")?];
    if let Some(all) = conditions.into_iter().flatten().reduce(|a, b| format!("({a}) AND {b}")) {
        query = query.filter(all);
    }
    let field = if cursor.is_some() { "cursor" } else { "filter" };
    let Page { records, next } =
        query.clone().limit(limit).after(cursor.clone()).page().await.blame(field)?;

    let url = |cursor: Option<&Cursor>| {
        call.url(&["collections", table.name(), "items"])
            + &call.query_string(cursor.map(Cursor::to_string).as_deref())
    };
    let links = [link("self", GEOJSON, url(cursor.as_ref()))]
        .into_iter()
        .chain(next.iter().map(|next| link("next", GEOJSON, url(Some(next)))));
    let mut members = format!(r#""numberReturned":{},"links":{},"#, records.len(), Json::from_iter(links));
    // Counting can take as long as reading every page, so only the first has the number.
    if cursor.is_none() {
        let matched = if next.is_some() { query.count().await.blame(field)? } else { records.len() as u64 };
        members += &format!(r#""numberMatched":{matched},"#);
    }
    let rows = Selection::of_records(table.schema().columns().into(), table.schema(), &records, false);
    reply::streamed(call, GEOJSON, rows.into_text(Format::Geojson, members)).await
}

pub(crate) async fn item(call: Call) -> Result {
    let (table, record) = rows::find(&call).await?;
    let own = call.url(&["collections", table.name(), "items", call.text("id").unwrap_or_default()]);
    let links = json!([
        link("self", GEOJSON, own),
        link("collection", JSON, call.url(&["collections", table.name()]))
    ]);
    let feature = rows::one(&table, &record, true);
    Ok(reply::typed(GEOJSON, [format!(r#"{{"links":{links},"#).as_bytes(), &feature[1..]].concat()))
}

fn filter(call: &Call, schema: &Schema) -> Result<Option<String>> {
    for (name, allowed) in [("filter-lang", &["cql2-text", "cql-text"][..]), ("filter-crs", &[CRS_84])] {
        (call.text(name).is_none_or(|own| allowed.contains(&own)))
            .ok_or_else(|| Problem::invalid(name, format!("it can only be {}", allowed[0])))?;
    }
    let sql = call.text("filter").map(|text| ninecell_query::cql2_to_sql(text, schema)).transpose()?;
    sql.iter().try_for_each(|sql| ninecell_query::parse_filter(sql, schema).map(drop))?;
    Ok(sql)
}

/// The condition that `datetime` stands for. A feature without a time is in every period.
fn period(call: &Call, schema: &Schema) -> Result<Option<String>> {
    let Some(text) = call.text("datetime") else { return Ok(None) };
    let ends = <[&str; 2]>::from(text.split_once('/').unwrap_or((text, text)));
    // A plus sign that was not escaped arrives as a space.
    let instant = |end: &str| {
        (!matches!(end, "" | ".."))
            .then(|| DataType::Timestamp.parse(&ninecell_query::whole_day(end).replace(' ', "+")))
            .transpose()
    };
    let is_time = |column: &&Column| {
        matches!(column.data_type, DataType::Date | DataType::Timestamp)
            && schema.expiry().is_none_or(|own| own.deadline != column.id)
    };
    let (start, end) = (instant(ends[0])?, instant(ends[1])?);
    if matches!((&start, &end), (Some(Value::Timestamp(start)), Some(Value::Timestamp(end))) if start > end) {
        return Err(Problem::invalid("datetime", "it ends before it begins"));
    }
    let column = match Vec::from_iter(schema.columns().iter().filter(is_time))[..] {
        [] => return Ok(None),
        [only] => only,
        _ => {
            return Err(Problem::invalid(
                "datetime",
                "the table has several columns of times; name one in a filter",
            ));
        }
    };
    let name = format!("\"{}\"", column.name.replace('"', "\"\""));
    let bound = |operator, instant| format!("{name} {operator} TIMESTAMP '{instant}'::{}", column.data_type);
    let bounds = [start.map(|own| bound(">=", own)), end.map(|own| bound("<=", own))].into_iter().flatten();
    Ok(bounds.reduce(|a, b| format!("{a} AND {b}")).map(|within| format!("({name} IS NULL OR {within})")))
}
