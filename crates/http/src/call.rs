//! A request that was let in, with its parameters checked against its endpoint.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::str::FromStr;
use std::sync::Arc;

use axum::body::{Bytes, HttpBody};
use axum::extract::{RawPathParams, Request};
use axum::http::header::HOST;
use axum::http::request::Parts;
use axum::http::{Method, StatusCode};
use ninecell_client::{Area, Point, Query, Role, Schema, Sketch, Table};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::value::RawValue;
use tokio::sync::OwnedSemaphorePermit;

use crate::endpoints::Endpoint;
use crate::problem::{Blame, Problem, Result};
use crate::{Gateway, guard, objects};

const BODY_BYTES_MAX: usize = 16 << 20;
/// A larger body waits for its turn among the heavy requests.
const LIGHT_BYTES_MAX: u64 = 64 << 10;
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'_').remove(b'-').remove(b'.');

pub(crate) struct Call {
    pub(crate) gateway: Arc<Gateway>,
    pub(crate) role: Role,
    pub(crate) head: Parts,
    pub(crate) body: Bytes,
    /// Its place among the heavy requests, which it keeps until its answer is sent.
    pub(crate) permit: Option<OwnedSemaphorePermit>,
    values: Vec<(&'static str, String)>,
}

impl Call {
    pub(crate) async fn new(
        gateway: Arc<Gateway>,
        endpoint: &Endpoint,
        role: Role,
        path: &RawPathParams,
        request: Request,
    ) -> Result<Self> {
        let (head, body) = request.into_parts();
        let mut call = Self { gateway, role, head, body: Bytes::new(), permit: None, values: Vec::new() };
        let too_large = || {
            let cause =
                format_args!("the body is over the limit of {BODY_BYTES_MAX} bytes, or was cut short");
            Problem::new(StatusCode::PAYLOAD_TOO_LARGE, "too_large", cause)
        };
        match body.size_hint().exact() {
            Some(..=LIGHT_BYTES_MAX) => {}
            Some(bytes) if bytes > BODY_BYTES_MAX as u64 => return Err(too_large()),
            _ => call.take_turn().await,
        }
        call.body = axum::body::to_bytes(body, BODY_BYTES_MAX).await.map_err(|_| too_large())?;

        let mut given: Vec<(String, String)> =
            path.iter().map(|(name, value)| (name.into(), value.into())).collect();
        given.extend(
            form_urlencoded::parse(call.head.uri.query().unwrap_or_default().as_bytes()).into_owned(),
        );
        if call.head.method == Method::POST
            && endpoint.methods.contains(&Method::GET)
            && !call.body.is_empty()
        {
            let members: BTreeMap<String, &RawValue> = objects::parse(&call.body)?;
            given.extend(members.into_iter().filter_map(|(name, json)| Some((name, plain(json)?))));
        }
        for (name, value) in given {
            let known = || endpoint.parameters.iter().map(|parameter| parameter.name);
            match known().find(|known| *known == name) {
                Some(name) if call.text(name).is_some() => {
                    return Err(Problem::invalid(name, "it is given twice"));
                }
                Some(name) => call.values.push((name, value)),
                None => {
                    let cause = format!(
                        "there is no such parameter among ({})",
                        Vec::from_iter(known().filter(|own| path.iter().all(|(name, _)| name != *own)))
                            .join(", ")
                    );
                    return Err(Problem::invalid(&name, cause));
                }
            }
        }
        Ok(call)
    }

    /// Waits for a place among the requests that may hold much memory.
    pub(crate) async fn take_turn(&mut self) {
        if self.permit.is_none() {
            self.permit = self.gateway.heavy.clone().acquire_owned().await.ok();
        }
    }

    pub(crate) fn text(&self, name: &str) -> Option<&str> {
        self.values.iter().find(|(own, _)| *own == name).map(|(_, value)| value.as_str())
    }

    pub(crate) fn get<T: FromStr<Err: Display>>(&self, name: &str) -> Result<Option<T>> {
        let parse = |text: &str| {
            text.parse().map_err(|error| {
                Problem::invalid(name, format!("cannot read {:?}: {error}", format!("{text:.60}")))
            })
        };
        self.text(name).map(parse).transpose()
    }

    pub(crate) fn need<T: FromStr<Err: Display>>(&self, name: &str) -> Result<T> {
        self.get(name)?.ok_or_else(|| Problem::invalid(name, "it is missing"))
    }

    pub(crate) fn flag(&self, name: &str) -> Result<bool> {
        Ok(self.get(name)?.unwrap_or(false))
    }

    pub(crate) async fn table(&self) -> Result<Table> {
        let field = if self.text("table").is_some() { "table" } else { "collectionId" };
        self.gateway.table(self.text(field).unwrap_or_default()).await.blame(field)
    }

    /// The table, which must have a position or shapes.
    pub(crate) async fn placed_table(&self) -> Result<Table> {
        let table = self.table().await?;
        let has_place = table.schema().place_columns().next().is_some();
        has_place.ok_or_else(|| Problem::invalid("table", "it has no position and no shapes")).map(|()| table)
    }

    pub(crate) fn point(&self) -> Result<Point> {
        let (lon, lat): (f64, f64) = (self.need("lon")?, self.need("lat")?);
        Point::new(lon, lat).blame(if lat.abs() <= 90.0 { "lon" } else { "lat" })
    }

    /// The area, if one is given.
    pub(crate) fn area(&self) -> Result<Option<Area>> {
        let circle = ["radius", "lon", "lat"].into_iter().find_map(|name| self.text(name));
        match (self.text("bbox"), self.text("polygon"), circle) {
            (None, None, None) => return Ok(None),
            (Some(corners), None, None) => {
                let numbers = corners
                    .split(',')
                    .map(|number| number.trim().parse())
                    .collect::<std::result::Result<Vec<f64>, _>>();
                let (Ok(&[west, south, east, north]) | Ok(&[west, south, _, east, north, _])) =
                    numbers.as_deref()
                else {
                    return Err(Problem::invalid("bbox", "expected four numbers, such as -74,40,-73,41"));
                };
                Area::bbox(west, south, east, north).blame("bbox")
            }
            (None, Some(geometry), None) => geometry.parse().and_then(Sketch::into_area).blame("polygon"),
            (None, None, Some(_)) => Area::circle(self.point()?, self.need("radius")?).blame("radius"),
            (bbox, ..) => Err(Problem::invalid(
                bbox.map_or("polygon", |_| "bbox"),
                "give only one of bbox, polygon and radius",
            )),
        }
        .map(Some)
    }

    /// Applies `where` and `columns`. A feature needs its place too.
    pub(crate) fn refine<G>(
        &self,
        mut query: Query<G>,
        schema: &Schema,
        are_features: bool,
    ) -> Result<Query<G>> {
        if let Some(filter) = self.text("where") {
            ninecell_query::parse_filter(filter, schema).blame("where")?;
            query = query.filter(filter);
        }
        let Some(names) = self.text("columns") else { return Ok(query) };
        let names =
            names.split(',').map(str::trim).filter(|name| !name.is_empty() && *name != Schema::DISTANCE_NAME);
        let mut ids =
            names.map(|name| Ok(schema.find(name)?.id)).collect::<Result<Vec<_>>>().blame("columns")?;
        let lacking = Vec::from_iter(schema.place_columns().filter(|id| are_features && !ids.contains(id)));
        ids.extend(lacking);
        (!ids.is_empty()).ok_or_else(|| Problem::invalid("columns", "it names none"))?;
        let query = query.columns(ids.into_iter().map(|id| &schema.column(id).name));
        query.result_columns().blame("columns").map(|_| query)
    }

    /// The URL of the path that has these segments, as the caller reaches it.
    pub(crate) fn url(&self, segments: &[&str]) -> String {
        let is_secure =
            self.gateway.is_secure || guard::header(&self.head.headers, "x-forwarded-proto") == Some("https");
        let host = guard::header(&self.head.headers, HOST).unwrap_or("localhost");
        let path =
            Vec::from_iter(segments.iter().map(|segment| utf8_percent_encode(segment, RESERVED).to_string()));
        format!("http{}://{host}/{}", if is_secure { "s" } else { "" }, path.join("/"))
    }

    /// The query string, with its question mark, and with `cursor` in place of its own.
    pub(crate) fn query_string(&self, cursor: Option<&str>) -> String {
        let pairs = form_urlencoded::parse(self.head.uri.query().unwrap_or_default().as_bytes());
        let mut query = form_urlencoded::Serializer::new(String::new());
        query
            .extend_pairs(pairs.filter(|(name, _)| name != "cursor"))
            .extend_pairs(cursor.map(|own| ("cursor", own)));
        Some(query.finish())
            .filter(|query| !query.is_empty())
            .map_or(String::new(), |query| format!("?{query}"))
    }
}

/// A member of the body, as it would be written in a URL. `null` is as if it were not there.
fn plain(json: &RawValue) -> Option<String> {
    let text = |json: &RawValue| serde_json::from_str(json.get()).unwrap_or_else(|_| json.get().to_owned());
    match serde_json::from_str::<Option<Vec<&RawValue>>>(json.get()) {
        Ok(items) => Some(Vec::from_iter(items?.into_iter().map(text)).join(",")),
        Err(_) => Some(text(json)),
    }
}
