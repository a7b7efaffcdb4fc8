//! How the cluster and its tables are.

use std::ops::RangeInclusive;
use std::sync::Arc;

use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use axum::response::Response;
use ninecell_advisor::{Model, Settings, Store, advise, live};
use ninecell_client::{Cell, Error, Key, RegionId, RegionInfo, RegionKind, Role, Schema, Sketch, Span};
use serde_json::{Value as Json, json};

use crate::call::Call;
use crate::problem::{Blame, Result};
use crate::{Gateway, guard, reply};

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
/// The area of a region is drawn in cells of down to about 40 m.
const AREA_LEVEL: u8 = 20;

pub(crate) async fn readiness(State(gateway): State<Arc<Gateway>>) -> (StatusCode, String) {
    match gateway.host.obstacle() {
        None => (StatusCode::OK, "ready\n".into()),
        Some(obstacle) => (StatusCode::SERVICE_UNAVAILABLE, obstacle + "\n"),
    }
}

pub(crate) async fn metrics(State(gateway): State<Arc<Gateway>>, headers: HeaderMap) -> Response {
    match guard::admit(&gateway, &headers, Role::Reader) {
        Err(problem) if !guard::is_local(&gateway, &headers) => guard::finish(problem, false),
        _ => guard::finish(reply::typed(OPEN_METRICS, gateway.host.metrics().await), false),
    }
}

pub(crate) async fn tables(call: Call) -> Result {
    let tables =
        call.gateway.client.tables().await?.into_iter().map(|(name, schema)| described(&name, &schema));
    Ok(reply::json(&json!({"tables": Json::from_iter(tables)})))
}

pub(crate) async fn table(call: Call) -> Result {
    call.table().await.map(|table| reply::json(&described(table.name(), table.schema())))
}

fn described(name: &str, schema: &Schema) -> Json {
    let columns = schema
        .columns()
        .iter()
        .map(|column| json!({"name": column.name, "type": column.data_type.to_string()}));
    let id = schema.primary_key().iter().map(|&id| schema.column(id).name.as_str());
    let place = schema.position().map(|_| "points").or(schema.shape().map(|_| "shapes"));
    json!({"name": name, "columns": Json::from_iter(columns), "id": Json::from_iter(id), "place": place})
}

pub(crate) async fn cluster(call: Call) -> Result {
    let overview = call.gateway.client.overview().await?;
    let nodes = overview.nodes.iter().map(|(id, node)| {
        let [health, standing] = [format!("{:?}", node.health), format!("{:?}", node.member.standing)].map(|own| own.to_lowercase());
        let profile = &node.member.profile;
        json!({
            "node": id.0, "health": health, "standing": standing, "address": profile.address, "zone": profile.zone,
            "replicas": node.replicas,
        })
    });
    let troubles = Json::from_iter(overview.troubles.iter().map(ToString::to_string));
    Ok(reply::json(
        &json!({"role": call.role.to_string(), "nodes": Json::from_iter(nodes), "troubles": troubles}),
    ))
}

pub(crate) async fn regions(call: Call) -> Result {
    let table = call.table().await?;
    let feature = |RegionInfo { region, status }| {
        let has_area = region.kind == RegionKind::Rows && table.schema().is_spatial();
        let properties = json!({
            "region": region.id.0,
            "kind": region.kind.to_string(),
            "rows": status.as_ref().map(|own| own.rows),
            "bytes": status.as_ref().map(|own| own.bytes),
            "leader": status.map(|own| own.leader.0),
            "replicas": Json::from_iter(region.nodes().map(|node| node.0)),
        });
        json!({"type": "Feature", "geometry": has_area.then(|| area(&region.span)).flatten(), "properties": properties})
    };
    let features = Json::from_iter(table.regions().await?.into_iter().map(feature));
    Ok(reply::typed(reply::GEOJSON, json!({"type": "FeatureCollection", "features": features}).to_string()))
}

/// The cells whose first keys are in `span`, as one geometry.
fn area(span: &Span) -> Option<Json> {
    fn cover(cell: Cell, keys: &RangeInclusive<u64>, cells: &mut Vec<geo::Polygon>) {
        let is_in = keys.contains(&cell.first_key())
            && (cell.level() == AREA_LEVEL || keys.contains(&cell.last_key()));
        let (own, is_apart) =
            (cell.bounds(), cell.last_key() < *keys.start() || cell.first_key() > *keys.end());
        if is_in {
            cells.push(geo::Rect::new((own.west, own.south), (own.east, own.north)).to_polygon());
        } else if !is_apart && cell.level() < AREA_LEVEL {
            cell.children().into_iter().flatten().for_each(|child| cover(child, keys, cells));
        }
    }
    let mut cells = Vec::new();
    let last = span.end.as_ref().map_or(Some(u64::MAX), |Key { head, .. }| head.checked_sub(1))?;
    cover(Cell::WORLD, &(span.start.head..=last), &mut cells);
    let shape = Sketch::new(geo::unary_union(&cells)).and_then(Sketch::repaired).ok()?;
    serde_json::from_str(&shape.geojson().to_string()).ok()
}

pub(crate) async fn split(call: Call) -> Result {
    let split = call.table().await?.split_region(RegionId(call.need("region")?)).await.blame("region")?;
    Ok(reply::json(&json!({"left": split.left.id.0, "right": split.right.id.0})))
}

pub(crate) async fn advice(mut call: Call) -> Result {
    call.take_turn().await;
    let (workload, _) = live::observe(&call.table().await?, None).await.blame("table")?;
    let settings = Settings { model: Model::Store(Store::default()), ..Settings::default() };
    let advising = tokio::task::spawn_blocking(move || {
        let _held = call.permit;
        advise(&workload, &settings).map(|advice| advice.to_json()).map_err(Error::from)
    });
    Ok(reply::json(&advising.await.map_err(|error| Error::Failed(error.to_string()))??))
}
