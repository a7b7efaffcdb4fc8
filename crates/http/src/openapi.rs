//! The OpenAPI document, made from the list of endpoints.

use axum::http::Method;
use serde_json::{Map, Value as Json, json};

use crate::call::Call;
use crate::endpoints::{ENDPOINTS, Endpoint};
use crate::parameters::Parameter;
use crate::problem::Result;
use crate::reply::{self, FORMATS, GEOJSON, JSON};
use crate::tiles;

pub(crate) const MEDIA_TYPE: &str = "application/vnd.oai.openapi+json;version=3.0";

pub(crate) async fn document(call: Call) -> Result {
    let mut paths = json!({});
    for endpoint in ENDPOINTS {
        for method in endpoint.methods {
            paths[endpoint.path][method.as_str().to_lowercase()] = operation(endpoint, method);
        }
    }
    // GDAL and QGIS look for these two here.
    let of_items =
        ENDPOINTS.iter().filter(|endpoint| endpoint.name == "items").flat_map(|endpoint| endpoint.parameters);
    let shared = of_items
        .filter(|own| matches!(own.name, "limit" | "filter-lang"))
        .map(|own| (own.name.into(), parameter(own, false)));
    let outcome = json!({"type": "string", "enum": ["inserted", "replaced", "updated", "deleted", "not_found", "condition_failed"]});
    let list = |items| json!({"type": "array", "items": items});
    let object = |about: &str| json!({"type": "object", "description": about});
    let document = json!({
        "openapi": "3.0.3",
        "info": {"title": "Ninecell", "version": env!("CARGO_PKG_VERSION")},
        "servers": [{"url": call.url(&[]).trim_end_matches('/')}],
        "security": [{"bearer": []}, {"basic": []}],
        "paths": paths,
        "components": {
            "securitySchemes": {"bearer": {"type": "http", "scheme": "bearer"}, "basic": {"type": "http", "scheme": "basic"}},
            "parameters": Map::from_iter(shared),
            "schemas": {
                "Object": {"type": "object"},
                "Row": object("A member for each column, or a GeoJSON feature."),
                "Rows": list(named("Row")),
                "Feature": object("A GeoJSON feature."),
                "Features": object("A GeoJSON feature collection."),
                "Batch": {"anyOf": [named("Rows"), named("Features")]},
                "Ids": list(json!({"description": "An id, or a list of its parts."})),
                "Tile": {"type": "string", "format": "binary"},
                "Outcome": {"type": "object", "properties": {"outcome": outcome}},
                "Outcomes": {"type": "object", "properties": {
                    "failed": {"type": "integer"},
                    "outcomes": list(json!({"oneOf": [outcome, named("Problem")]})),
                }},
                "Problem": {"type": "object", "required": ["code", "description"], "properties": {
                    "code": {"type": "string"},
                    "description": {"type": "string"},
                    "field": {"type": "string", "nullable": true},
                }},
            },
        },
    });
    Ok(reply::typed(MEDIA_TYPE, document.to_string()))
}

fn named(schema: &str) -> Json {
    json!({"$ref": format!("#/components/schemas/{schema}")})
}

fn schema(parameter: &Parameter) -> Json {
    serde_json::from_str(parameter.schema).expect("a test reads the whole document")
}

fn parameter(own: &Parameter, is_in_path: bool) -> Json {
    let (place, style) = if is_in_path { ("path", "simple") } else { ("query", "form") };
    json!({
        "name": own.name, "in": place, "required": is_in_path, "description": own.about, "schema": schema(own),
        "style": style, "explode": false,
    })
}

fn operation(endpoint: &Endpoint, method: &Method) -> Json {
    let is_twin = *method != endpoint.methods[0];
    let is_in_path = |own: &Parameter| endpoint.path.contains(&format!("{{{}}}", own.name));
    let in_url = endpoint.parameters.iter().filter(|own| !is_twin || is_in_path(own));
    let in_body =
        endpoint.parameters.iter().filter(|own| !is_in_path(own)).map(|own| (own.name.into(), schema(own)));
    let media_type = match endpoint.gives {
        "Tile" => tiles::MEDIA_TYPE,
        "Feature" | "Features" => GEOJSON,
        _ => JSON,
    };
    let has_formats = endpoint.parameters.iter().any(|own| own.name == "format");
    let mut content =
        Map::from_iter(FORMATS.iter().filter(|_| has_formats).map(|&(_, own, _)| (own.into(), json!({}))));
    content.insert(media_type.into(), json!({"schema": named(endpoint.gives)}));
    let mut json = json!({
        "operationId": format!("{}{}", endpoint.name, if is_twin { "_by_body" } else { "" }),
        "summary": endpoint.about,
        "description": format!("It takes the role {}.", endpoint.role),
        "parameters": Json::from_iter(in_url.map(|own| parameter(own, is_in_path(own)))),
        "responses": {
            "200": {"description": "It succeeded.", "content": content},
            "default": {"description": "It failed.", "content": {JSON: {"schema": named("Problem")}}},
        },
    });
    if endpoint.gives == "Outcomes" {
        json["responses"]["422"] =
            json!({"description": "Some items failed.", "content": {JSON: {"schema": named("Outcomes")}}});
    }
    let parameters = is_twin.then(|| json!({"type": "object", "properties": Map::from_iter(in_body)}));
    if let Some(schema) = endpoint.takes.map(named).or(parameters) {
        json["requestBody"] = json!({"required": true, "content": {JSON: {"schema": schema}}});
    }
    json
}
