//! Answers, and rows in the format that the caller wants.

use axum::body::Body;
use axum::http::header::{ACCEPT, CONTENT_TYPE};
use axum::response::{IntoResponse, Response};
use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};
use ninecell_client::{Explain, Visit};
use ninecell_formats::{Format, Selection};
use serde_json::{Value as Json, json};

use crate::call::Call;
use crate::guard;
use crate::problem::{Problem, Result};

pub(crate) const JSON: &str = "application/json";
pub(crate) const GEOJSON: &str = "application/geo+json";
/// Each format's name and media type. Arrow is the one that is no text.
pub(crate) const FORMATS: [(&str, &str, Option<Format>); 6] = [
    ("json", JSON, Some(Format::Json)),
    ("jsonl", "application/jsonl", Some(Format::Jsonl)),
    ("geojson", GEOJSON, Some(Format::Geojson)),
    ("geojsonl", "application/x-ndjson", Some(Format::Geojsonl)),
    ("csv", "text/csv; charset=utf-8", Some(Format::Csv)),
    ("arrow", "application/vnd.apache.arrow.stream", None),
];
/// An answer is held back until it has this much, so that most failures still get their status.
const HELD_BYTES: usize = 64 << 10;

pub(crate) fn typed(media_type: &'static str, body: impl Into<Body>) -> Response {
    ([(CONTENT_TYPE, media_type)], body.into()).into_response()
}

pub(crate) fn json(json: &Json) -> Response {
    typed(JSON, format!("{json}\n"))
}

/// How a call wants its rows.
pub(crate) struct Wanted {
    pub(crate) media_type: &'static str,
    pub(crate) format: Option<Format>,
    pub(crate) explain: Option<Explain>,
}

impl Wanted {
    pub(crate) fn by(call: &Call) -> Result<Self> {
        let accepted =
            guard::header(&call.head.headers, ACCEPT).unwrap_or_default().split([',', ';']).map(str::trim);
        let of_type = |wanted| FORMATS.iter().find(|(_, own, _)| own.split(';').next() == Some(wanted));
        let &(_, media_type, format) = match call.text("format") {
            Some(name) => FORMATS.iter().find(|(own, ..)| *own == name).ok_or_else(|| {
                Problem::invalid(
                    "format",
                    format!("the formats are {}", FORMATS.map(|(name, ..)| name).join(", ")),
                )
            })?,
            None => accepted.into_iter().find_map(of_type).unwrap_or(&FORMATS[0]),
        };
        match (call.flag("explain")?, format) {
            (false, _) => Ok(Self { media_type, format, explain: None }),
            (true, Some(Format::Json | Format::Geojson)) => {
                Ok(Self { media_type: JSON, format, explain: Some(Explain::default()) })
            }
            _ => Err(Problem::invalid("explain", "it takes the format json or geojson")),
        }
    }

    pub(crate) fn has_features(&self) -> bool {
        self.format.is_some_and(Format::has_features)
    }

    pub(crate) async fn send(self, call: Call, rows: Selection) -> Result {
        let mut chunks = match self.format {
            Some(format) => rows.into_text(format, String::new()),
            None => rows.into_arrow(),
        };
        if let Some(explain) = self.explain {
            let end =
                stream::once(async move { Ok(format!(r#","explain":{}}}"#, explained(&explain)).into()) });
            chunks = stream::iter([Ok(br#"{"result":"#.into())]).chain(chunks).chain(end).boxed();
        }
        streamed(call, self.media_type, chunks).await
    }
}

/// A failure after the beginning breaks the connection off, before the chunk that would end the answer.
pub(crate) async fn streamed(
    call: Call,
    media_type: &'static str,
    mut chunks: BoxStream<'static, ninecell_client::Result<Vec<u8>>>,
) -> Result {
    let mut held = Vec::new();
    while held.len() < HELD_BYTES {
        match chunks.try_next().await? {
            Some(chunk) if held.is_empty() => held = chunk,
            Some(chunk) => held.extend(chunk),
            None => return Ok(typed(media_type, held)),
        }
    }
    let permit = (call.gateway.streams.clone().acquire_owned().await, call.permit);
    let rest = chunks.inspect(move |_| {
        let _held = &permit;
    });
    Ok(typed(media_type, Body::from_stream(stream::iter([Ok(held)]).chain(rest))))
}

fn explained(explain: &Explain) -> Json {
    let report = explain.report();
    let corners = |cell: &ninecell_client::Cell| {
        let own = cell.bounds();
        [own.west, own.south, own.east, own.north]
    };
    let visit = |Visit { region, node, examined, matched, sent }: &Visit| json!({"region": region.0, "node": node.0, "examined": examined, "matched": matched, "sent": sent});
    json!({
        "cells": Json::from_iter(report.cells.iter().map(|step| Json::from_iter(step.iter().map(|cell| json!(corners(cell)))))),
        "regions": Json::from_iter(report.visits.iter().map(visit)),
        "bytes_read": report.bytes_read(),
    })
}
