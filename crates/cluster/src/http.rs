//! Health, readiness and metrics, for whatever watches a node.

use std::net::SocketAddr;
use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use axum::routing::get;
use ninecell_node::Node;
use tokio::net::TcpListener;

use crate::{Context, Result};

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

pub(crate) async fn bind(address: SocketAddr) -> Result<TcpListener> {
    let doing = format!("cannot listen on TCP {address}, which `http` in the node's config changes");
    TcpListener::bind(address).await.context(doing)
}

pub(crate) async fn serve(listener: TcpListener, node: Arc<Node>) -> Result<()> {
    let routes = Router::new()
        .route("/healthz", get("ok\n"))
        .route("/readyz", get(readiness))
        .route("/metrics", get(metrics));
    axum::serve(listener, routes.with_state(node)).await.context("cannot serve HTTP")
}

async fn readiness(State(node): State<Arc<Node>>) -> (StatusCode, String) {
    match node.obstacle() {
        None => (StatusCode::OK, "ready\n".into()),
        Some(obstacle) => (StatusCode::SERVICE_UNAVAILABLE, obstacle + "\n"),
    }
}

async fn metrics(State(node): State<Arc<Node>>) -> impl IntoResponse {
    ([(CONTENT_TYPE, OPEN_METRICS)], node.metrics().await)
}
