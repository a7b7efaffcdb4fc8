//! Vector tiles. A tile has its rows if they are few, and otherwise a square with a count for each part of it.

mod drawing;
mod mvt;

use std::collections::BTreeMap;

use futures_util::TryStreamExt;
use ninecell_client::{Area, DataType, Grid, Query, Rect, Table, Value, Within};
use serde_json::{Map, json};

use self::drawing::{Drawing, Frame};
use self::mvt::{EXTENT, Layer};
use crate::call::Call;
use crate::problem::{Blame, Problem, Result};
use crate::reply;

pub(crate) const MEDIA_TYPE: &str = "application/vnd.mapbox-vector-tile";
const ZOOM_MAX: u8 = 24;
const ROWS_MAX: i64 = 2_000;
const BYTES_MAX: usize = 500_000;
/// The squares are the tiles of this many zooms further in.
const SQUARE_ZOOMS: u8 = 6;
const COUNT: &str = "point_count";

pub(crate) async fn tile_json(call: Call) -> Result {
    let table = call.placed_table().await?;
    let schema = table.schema();
    let columns = call.refine(table.scan(), schema, true)?.result_columns()?;
    let kind = |data_type| match data_type {
        DataType::Bool => "Boolean",
        DataType::Int | DataType::Float => "Number",
        _ => "String",
    };
    let own = columns.iter().filter(|column| schema.place_columns().all(|id| id != column.id));
    let fields = own
        .map(|column| (column.name.clone(), kind(column.data_type).into()))
        .chain([(COUNT.into(), "Number".into())]);
    let url = format!(
        "{}/{{z}}/{{x}}/{{y}}.mvt{}",
        call.url(&["tables", table.name(), "tiles"]),
        call.query_string(None)
    );
    let mut json = json!({
        "tilejson": "3.0.0",
        "name": table.name(),
        "tiles": [url],
        "minzoom": 0,
        "maxzoom": ZOOM_MAX,
        "vector_layers": [{"id": table.name(), "fields": Map::from_iter(fields)}],
    });
    table.extent().await?.inspect(|own| json["bounds"] = json!([own.west, own.south, own.east, own.north]));
    Ok(reply::json(&json))
}

pub(crate) async fn tile(mut call: Call) -> Result {
    let (table, zoom, x): (_, u8, u32) = (call.placed_table().await?, call.need("z")?, call.need("x")?);
    (zoom <= ZOOM_MAX).ok_or_else(|| Problem::invalid("z", format!("the limit is {ZOOM_MAX}")))?;
    let y = call
        .text("y")
        .unwrap_or_default()
        .trim_end_matches(".mvt")
        .trim_end_matches(".pbf")
        .parse()
        .unwrap_or(u32::MAX);
    for (name, number) in [("x", x), ("y", y)] {
        (number < 1 << zoom).ok_or_else(|| {
            Problem::invalid(name, format!("at this zoom it is from 0 to {}", (1 << zoom) - 1))
        })?;
    }
    let frame = Frame::new(zoom, x, y);
    // An outline is drawn a little past the edge, so that no seam shows.
    let has_shapes = table.schema().shape().is_some();
    let Rect { west, south, east, north } = frame.bounds(has_shapes);
    if has_shapes {
        call.take_turn().await;
    }
    let query =
        call.refine(table.intersecting(Area::bbox(west, south, east, north)?), table.schema(), true)?;
    let counts =
        query.clone().aggregate_by(Grid::tiles(zoom + SQUARE_ZOOMS)?, "count(*)").await.blame("where")?;
    let (side, mut squares) = (EXTENT >> SQUARE_ZOOMS, BTreeMap::new());
    for row in counts.rows() {
        let [Value::Text(name), Value::Int(count)] = &row[..] else { continue };
        let Some(corner) = frame.square(name, SQUARE_ZOOMS) else { continue };
        // A point on the edge may belong to the next tile, but a shape that reaches into this one is shown in it.
        let inside = corner.map(|own| own.clamp(0, (EXTENT - side).into()) as i32);
        if has_shapes || inside.map(i64::from) == corner {
            *squares.entry(inside).or_insert(0) += count;
        }
    }
    let rows = match squares.values().sum() {
        0 => Some(Layer::new(table.name())),
        1..=ROWS_MAX => of_rows(&table, query, &frame).await.blame("where")?,
        _ => None,
    };
    let layer = rows.unwrap_or_else(|| {
        let mut layer = Layer::new(table.name());
        for (corner, count) in squares {
            layer.push(Drawing::square(corner, side), None, [(COUNT, Value::Int(count))].into_iter());
        }
        layer
    });
    Ok(reply::typed(MEDIA_TYPE, layer.into_tile()))
}

/// The rows themselves, unless they take too much room.
async fn of_rows(table: &Table, query: Query<Within>, frame: &Frame) -> Result<Option<Layer>> {
    let (mut layer, mut records) = (Layer::new(table.name()), query.stream());
    while let Some(record) = records.try_next().await? {
        let Some(drawing) = record.geometry().and_then(|geometry| frame.draw(&geometry)) else { continue };
        let id = record.id().and_then(|id| {
            if let &[Value::Int(number)] = id.values() { number.try_into().ok() } else { None }
        });
        let fields =
            record.fields().filter(|(column, _)| table.schema().place_columns().all(|id| id != column.id));
        layer.push(drawing, id, fields.map(|(column, value)| (column.name.as_str(), value)));
        if layer.bytes > BYTES_MAX {
            return Ok(None);
        }
    }
    Ok(Some(layer))
}
