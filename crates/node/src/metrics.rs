//! What a node tells its operators: its status, its metrics and its slow queries.

use std::time::Duration;

use ninecell_model::Table;
use ninecell_model::wire::{Found, Goal, NodeStatus, Plan, Refusal};
use ninecell_store::Room;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

use crate::host::Host;
use crate::meta;

type Call = [(&'static str, &'static str); 1];

pub(crate) struct Metrics {
    slow_query: Duration,
    seconds: Family<Call, Histogram, fn() -> Histogram>,
    refusals: Family<Call, Counter>,
    slow_queries: Counter,
    pub(crate) calls: Counter,
    pub(crate) copied_bytes: Counter,
    pub(crate) steps: Counter,
}

impl Metrics {
    pub(crate) fn new(slow_query: Duration) -> Self {
        Self {
            slow_query,
            seconds: Family::new_with_constructor(|| Histogram::new(exponential_buckets(0.000_1, 4.0, 10))),
            refusals: Family::default(),
            slow_queries: Counter::default(),
            calls: Counter::default(),
            copied_bytes: Counter::default(),
            steps: Counter::default(),
        }
    }

    pub(crate) fn note_call(&self, call: &'static str, time: Duration, is_refused: bool) {
        self.seconds.get_or_create(&[("call", call)]).observe(time.as_secs_f64());
        if is_refused {
            self.refusals.get_or_create(&[("call", call)]).inc();
        }
    }

    /// Logs a search if it was slow. Its places and constants are users' data, and stay out of the log.
    pub(crate) fn note_search(
        &self,
        table: &Table,
        plan: &Plan,
        results: &Result<Vec<Result<Found, Refusal>>, Refusal>,
        time: Duration,
    ) {
        if time < self.slow_query {
            return;
        }
        self.slow_queries.inc();
        let found = || results.iter().flatten().flatten();
        let usage = ninecell_query::usage(plan, &table.schema);
        let names = usage.columns.iter().filter_map(|&id| Some(table.schema.get(id)?.name.as_str()));
        tracing::warn!(
            table = table.name,
            kind = match plan.goal {
                Goal::Nearest { .. } => "nearest",
                Goal::Each { .. } => "batch",
                Goal::Rows { .. } => "rows",
                Goal::Count(_) => "count",
                Goal::Reduce { .. } => "aggregate",
            },
            milliseconds = time.as_secs_f64() * 1e3,
            regions = found().count(),
            examined = found().map(|found| found.examined).sum::<u64>(),
            matched = found().map(|found| found.matched).sum::<u64>(),
            has_area = plan.goal.area().is_some(),
            has_filter = plan.filter.is_some(),
            columns = names.collect::<Vec<_>>().join(","),
            "slow query"
        );
    }
}

pub(crate) fn status(host: &Host) -> NodeStatus {
    let replicas = host.replicas();
    let led_by = |node| replicas.iter().filter(|replica| replica.leader() == node).count();
    // One that is arriving or leaving is not yet, or no longer, counted on.
    let is_passing = |region: &ninecell_model::Region| {
        region.moving.is_some_and(|moving| [moving.from, moving.to].contains(&Some(host.id)))
    };
    let settled = replicas.iter().filter(|replica| !is_passing(&replica.state.view().region));
    let stored = replicas.iter().map(|replica| replica.state.view()).filter(|view| !view.is_frozen());
    NodeStatus {
        pid: std::process::id(),
        replicas: replicas.len(),
        leaders: led_by(Some(host.id)),
        leaderless: settled.clone().filter(|replica| replica.leader().is_none()).count(),
        is_full: host.room() < Room::Ample,
        damaged: host.damaged().len(),
        behind: settled.filter(|replica| !replica.is_current()).count(),
        bytes: stored.map(|view| view.rows.stored_bytes()).sum(),
        calls: host.metrics.calls.get(),
        expires: host.router.network().holder().expires.into(),
        http: host.http.clone(),
    }
}

/// The metrics, in the OpenMetrics text format that Prometheus reads.
pub(crate) async fn render(host: &Host) -> String {
    let (own, status, mut all) = (&host.metrics, status(host), Registry::with_prefix("ninecell"));
    all.register("request_seconds", "The time taken over clients' calls", own.seconds.clone());
    all.register(
        "refusals",
        "Clients' calls that were refused, most of them to be retried",
        own.refusals.clone(),
    );
    all.register("slow_queries", "Searches that were logged as slow", own.slow_queries.clone());
    all.register("copied_bytes", "What was sent as copies of replicas", own.copied_bytes.clone());
    all.register("placement_steps", "The steps taken while this node led the meta group", own.steps.clone());
    let mut gauges = vec![
        ("replicas", "The replicas on this node", status.replicas as u64),
        ("leaders", "Those that lead", status.leaders as u64),
        ("replicas_behind", "Those that are out of touch or catching up", status.behind as u64),
        ("replicas_damaged", "Those that need a rebuild", status.damaged as u64),
        ("stored_bytes", "The size of their live rows", status.bytes),
        ("log_bytes", "The log entries that are not purged", host.log.bytes() as u64),
        ("disk_free_bytes", "The free space of the data folder", host.disk.level().free_bytes),
        ("disk_full", "Whether the node refuses new rows", status.is_full.into()),
        ("certificate_remaining_seconds", "The time until it expires", status.expires.remaining().as_secs()),
    ];
    if let Ok(overview) = meta::survey(host, |catalog, census| Ok(census.overview(catalog, false))).await {
        let down = overview.nodes.values().filter(|node| node.health != ninecell_model::admin::Health::Up);
        let leaderless = overview.troubles.iter().filter(|trouble| !trouble.has_leader);
        let short = overview.troubles.iter().filter(|trouble| trouble.replicas < trouble.wanted);
        gauges.extend([
            ("cluster_nodes_down", "The nodes that do not report", down.count() as u64),
            ("cluster_regions", "All regions", overview.regions as u64),
            ("cluster_regions_moving", "Those that are moving a replica", overview.moving as u64),
            ("cluster_regions_leaderless", "Those that have no leader", leaderless.count() as u64),
            ("cluster_regions_short", "Those that lack replicas", short.count() as u64),
        ]);
    }
    for (name, help, value) in gauges {
        all.register(name, help, ConstGauge::new(value as i64));
    }
    let mut text = String::new();
    prometheus_client::encoding::text::encode(&mut text, &all).expect("a string takes any text");
    text
}
