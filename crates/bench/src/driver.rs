//! Times one round. Every system goes through this same loop.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures_util::future::try_join_all;
use tokio::task::JoinSet;

use crate::dataset::seeded;
use crate::fleet::{Fleet, Lane};
use crate::request::Answer;
use crate::systems::{Session, System};
use crate::workloads::{Load, Requests};

/// How long after the end of a round an answer may still arrive.
const OVERTIME_MAX: Duration = Duration::from_secs(120);

#[derive(Debug, Clone, Copy)]
pub struct Timing {
    pub operations: usize,
    pub per_second: f64,
    pub p50_seconds: f64,
    pub p99_seconds: f64,
}

impl Timing {
    /// The median of each figure.
    pub fn median(rounds: &[Self]) -> Self {
        let median = |figure: fn(&Self) -> f64| quantiles(rounds.iter().map(figure).collect(), [0.5])[0];
        Self {
            operations: median(|round| round.operations as f64) as usize,
            per_second: median(|round| round.per_second),
            p50_seconds: median(|round| round.p50_seconds),
            p99_seconds: median(|round| round.p99_seconds),
        }
    }
}

/// One system's clients. They keep their connections from round to round.
pub struct Clients {
    sessions: Vec<Box<dyn Session>>,
    fleet: Arc<Fleet>,
    load: Load,
}

#[derive(Default)]
struct Tally {
    operations: usize,
    seconds: Vec<f64>,
}

impl Clients {
    pub async fn connect(system: &dyn System, fleet: Arc<Fleet>, load: Load) -> Result<Self> {
        let sessions = try_join_all((0..load.clients).map(|_| system.connect())).await?;
        Ok(Self { sessions, fleet, load })
    }

    /// Sends requests for `length`, and waits for the last answers. One `seed` gives every system the
    /// same requests.
    pub async fn round(&mut self, seed: &str, length: Duration) -> Result<Timing> {
        let start = Instant::now();
        let mut tasks = JoinSet::new();
        for (index, mut session) in (0..).zip(self.sessions.drain(..)) {
            let lane = Lane { index, count: self.load.clients };
            let (fleet, requests, rng) =
                (self.fleet.clone(), self.load.requests, seeded(format!("{seed} {index}")));
            tasks.spawn(async move {
                let client = drive(&mut *session, requests, &fleet, lane, rng, start + length);
                let tally = tokio::time::timeout(length + OVERTIME_MAX, client).await??;
                anyhow::Ok((session, tally))
            });
        }
        let mut total = Tally::default();
        while let Some(finished) = tasks.join_next().await {
            let (session, tally) = finished??;
            self.sessions.push(session);
            total.operations += tally.operations;
            total.seconds.extend(tally.seconds);
        }
        let per_second = total.operations as f64 / start.elapsed().as_secs_f64();
        let [p50_seconds, p99_seconds] = quantiles(total.seconds, [0.5, 0.99]);
        Ok(Timing { operations: total.operations, per_second, p50_seconds, p99_seconds })
    }
}

async fn drive(
    session: &mut dyn Session,
    requests: Requests,
    fleet: &Fleet,
    lane: Lane,
    mut rng: fastrand::Rng,
    end: Instant,
) -> Result<Tally> {
    let mut tally = Tally::default();
    loop {
        let request = requests.next(fleet, lane, &mut rng)?;
        let sent = Instant::now();
        let answer = session.send(&request).await?;
        let answered = Instant::now();
        if let Answer::Moved(moved) = answer {
            ensure!(moved == request.operations(), "{moved} of {} objects existed", request.operations());
        }
        tally.operations += request.operations();
        tally.seconds.push((answered - sent).as_secs_f64());
        if answered >= end {
            return Ok(tally);
        }
    }
}

/// For each share, the least of `values` that is no less than that share of them.
pub fn quantiles<const N: usize>(mut values: Vec<f64>, shares: [f64; N]) -> [f64; N] {
    values.sort_unstable_by(f64::total_cmp);
    shares.map(|share| values[(share * values.len() as f64).ceil() as usize - 1])
}
