//! Every endpoint, and the way of a request to its handler.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::rejection::RawPathParamsRejection;
use axum::extract::{RawPathParams, Request, State};
use axum::http::header::AUTHORIZATION;
use axum::http::{Method, StatusCode};
use axum::routing::{MethodFilter, get, on};
use futures_util::future::BoxFuture;
use ninecell_client::Role::{self, Admin, Reader, Writer};

use crate::call::Call;
use crate::parameters::*;
use crate::problem::{Problem, Result};
use crate::{Gateway, admin, console, guard, ogc, openapi, queries, rows, tiles};

/// How long a request has for its body and for the beginning of its answer.
const TIME_MAX: Duration = Duration::from_secs(60);

pub(crate) struct Endpoint {
    /// With both `GET` and `POST`, the latter also takes the parameters as a JSON object.
    pub(crate) methods: &'static [Method],
    pub(crate) path: &'static str,
    pub(crate) role: Role,
    pub(crate) name: &'static str,
    pub(crate) about: &'static str,
    pub(crate) parameters: &'static [Parameter],
    /// The names of the schemas of its body, if it takes one, and of its answer.
    pub(crate) takes: Option<&'static str>,
    pub(crate) gives: &'static str,
    handler: fn(Call) -> BoxFuture<'static, Result>,
}

macro_rules! endpoints {
    ($($($method:ident)|+ $path:literal $role:ident $module:ident::$handler:ident
        [$($parameter:ident)*] $(($takes:ident))? -> $gives:ident $about:literal;)*) => {
        pub(crate) static ENDPOINTS: &[Endpoint] = &[$(Endpoint {
            methods: &[$(Method::$method),+],
            path: $path,
            role: $role,
            name: stringify!($handler),
            about: $about,
            parameters: &[$($parameter),*],
            takes: [$(Some(stringify!($takes)),)? None][0],
            gives: stringify!($gives),
            handler: |call| Box::pin($module::$handler(call)),
        }),*];
    };
}

endpoints! {
    GET "/tables" Reader admin::tables [] -> Object "Lists the tables, with their columns.";
    GET "/tables/{table}" Reader admin::table [TABLE] -> Object "Describes one table.";
    GET "/tables/{table}/rows/{id}" Reader rows::get [TABLE ID FORMAT] -> Row "Reads a row.";
    PUT "/tables/{table}/rows/{id}" Writer rows::put [TABLE ID] (Row) -> Outcome
        "Stores a whole row, in place of the one that its id has.";
    PATCH "/tables/{table}/rows/{id}" Writer rows::update [TABLE ID CONDITION INSERT] (Row) -> Outcome
        "Changes only the columns that the body names.";
    DELETE "/tables/{table}/rows/{id}" Writer rows::delete [TABLE ID] -> Outcome "Removes a row.";
    POST "/tables/{table}/rows" Writer rows::put_many [TABLE] (Batch) -> Outcomes "Stores many whole rows.";
    PATCH "/tables/{table}/rows" Writer rows::update_many [TABLE CONDITION INSERT] (Batch) -> Outcomes
        "Changes many rows.";
    POST "/tables/{table}/get" Reader rows::get_many [TABLE FORMAT] (Ids) -> Rows "Reads the rows that many ids have.";
    POST "/tables/{table}/delete" Writer rows::delete_many [TABLE] (Ids) -> Outcomes "Removes many rows.";
    GET|POST "/tables/{table}/nearest" Reader queries::nearest
        [TABLE LON LAT K MAX_DISTANCE WHERE COLUMNS FORMAT EXPLAIN] -> Rows
        "Finds the rows nearest to a point, with their distance in metres.";
    GET|POST "/tables/{table}/within" Reader queries::within
        [TABLE BBOX POLYGON LON LAT RADIUS INTERSECTS WHERE COLUMNS LIMIT FORMAT EXPLAIN] -> Rows
        "Streams the rows in an area, or all of them.";
    GET|POST "/tables/{table}/aggregate" Reader queries::aggregate
        [TABLE SELECT GEOHASH TILES BBOX POLYGON LON LAT RADIUS INTERSECTS WHERE FORMAT EXPLAIN] -> Rows
        "Counts or aggregates the rows in an area, together or by cell.";
    GET|POST "/sql" Reader queries::sql [QUERY FORMAT EXPLAIN] -> Rows "Answers a query in SQL.";
    GET "/tables/{table}/tiles.json" Reader tiles::tile_json [TABLE WHERE COLUMNS] -> Object "Describes a table's tiles in TileJSON.";
    GET "/tables/{table}/tiles/{z}/{x}/{y}" Reader tiles::tile [TABLE ZOOM COLUMN ROW WHERE COLUMNS] -> Tile
        "Makes a vector tile of the rows or, if they are many, of their counts.";
    GET "/cluster" Reader admin::cluster [] -> Object "Tells how the nodes are, and the role of the token.";
    GET "/tables/{table}/regions" Reader admin::regions [TABLE] -> Features "Lists a table's regions, with their areas.";
    POST "/tables/{table}/regions/{region}/split" Admin admin::split [TABLE REGION] -> Object "Splits a region at its median.";
    GET "/tables/{table}/advice" Reader admin::advice [TABLE] -> Object
        "Compares layouts of column families for the queries so far.";
    GET "/" Reader ogc::landing [F] -> Object "The landing page of OGC API Features.";
    GET "/api" Reader openapi::document [F] -> Object "This document.";
    GET "/conformance" Reader ogc::conformance [F] -> Object "Lists the conformance classes.";
    GET "/collections" Reader ogc::collections [F] -> Object "Lists the tables as collections.";
    GET "/collections/{collectionId}" Reader ogc::collection [COLLECTION F] -> Object "Describes a collection.";
    GET "/collections/{collectionId}/queryables" Reader ogc::queryables [COLLECTION F] -> Object "Lists what a filter can name.";
    GET "/collections/{collectionId}/schema" Reader ogc::schema [COLLECTION F] -> Object "Describes the features of a collection.";
    GET "/collections/{collectionId}/items" Reader ogc::items
        [COLLECTION ITEMS_LIMIT BBOX DATETIME FILTER FILTER_LANG FILTER_CRS CURSOR F] -> Features "Reads a page of features.";
    GET "/collections/{collectionId}/items/{id}" Reader ogc::item [COLLECTION ID F] -> Feature "Reads a feature.";
}

pub(crate) fn routes(gateway: Arc<Gateway>) -> Router {
    let mut routes = console::routes()
        .route("/healthz", get("ok\n"))
        .route("/readyz", get(admin::readiness))
        .route("/metrics", get(admin::metrics));
    for endpoint in ENDPOINTS {
        let filters =
            endpoint.methods.iter().filter_map(|method| MethodFilter::try_from(method.clone()).ok());
        let handler = async move |State(gateway), path, request: Request| {
            let has_token =
                guard::header(request.headers(), AUTHORIZATION).is_some_and(|own| own.starts_with("Bearer"));
            let answer = tokio::time::timeout(TIME_MAX, answer(gateway, endpoint, path, request)).await;
            guard::finish(answer.unwrap_or_else(|_| Err(too_slow(endpoint))), has_token)
        };
        routes = routes
            .route(endpoint.path, on(filters.reduce(MethodFilter::or).expect("it has a method"), handler));
    }
    let refusal = |problem: Problem| async move || guard::finish(problem, true);
    routes
        .fallback(refusal(Problem::not_found("there is no such path; /api lists them")))
        .method_not_allowed_fallback(refusal(Problem::new(
            StatusCode::METHOD_NOT_ALLOWED,
            "invalid",
            "the path takes other methods",
        )))
        .with_state(gateway)
}

async fn answer(
    gateway: Arc<Gateway>,
    endpoint: &'static Endpoint,
    path: std::result::Result<RawPathParams, RawPathParamsRejection>,
    request: Request,
) -> Result {
    if endpoint.path == "/"
        && let Some(redirect) = console::for_browser(request.headers())
    {
        return Ok(redirect);
    }
    let role = guard::admit(&gateway, request.headers(), endpoint.role)?;
    let path = path.map_err(|_| Problem::invalid("path", "it is not UTF-8"))?;
    (endpoint.handler)(Call::new(gateway, endpoint, role, &path, request).await?).await
}

fn too_slow(endpoint: &Endpoint) -> Problem {
    let code = if endpoint.role == Reader { "unavailable" } else { "outcome_unknown" };
    Problem::new(
        StatusCode::GATEWAY_TIMEOUT,
        code,
        format_args!("the request passed the limit of {TIME_MAX:?}"),
    )
}
