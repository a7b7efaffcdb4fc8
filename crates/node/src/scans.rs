//! Bounds the queries that are too long for the threads that serve the network.

use std::num::NonZero;
use std::sync::Arc;
use std::time::Instant;

use ninecell_model::limits::REQUEST_TIME_MAX;
use ninecell_model::wire::Refusal;
use ninecell_query::{Meter, Stop};
use tokio::sync::Semaphore;
use tokio::time::timeout;

use crate::pace::{blocking, briefly};

/// The most that may be running or waiting.
const ADMITTED_MAX: usize = 1_024;

pub(crate) struct Scans {
    admitted: Semaphore,
    running: Arc<Semaphore>,
}

impl Scans {
    /// Two run for each core, so that one can wait for the disk, and no crowd of them starves a heartbeat.
    pub(crate) fn new() -> Self {
        let cores = std::thread::available_parallelism().map_or(1, NonZero::get);
        Self { admitted: Semaphore::new(ADMITTED_MAX), running: Arc::new(Semaphore::new(2 * cores)) }
    }

    /// Like [`paced`](crate::pace::paced), but work that is not brief waits its turn and has a deadline.
    pub(crate) async fn run<T: Send + 'static>(
        &self,
        input_bytes: usize,
        mut work: impl FnMut(&Meter) -> Result<T, Stop> + Send + 'static,
    ) -> Result<T, Refusal> {
        if let Some(done) = briefly(input_bytes, &mut work) {
            return Ok(done?);
        }
        let full = || Refusal::Busy(format!("a node is at its limit of {ADMITTED_MAX} waiting queries"));
        let _admitted = self.admitted.try_acquire().map_err(|_| full())?;
        let turn = timeout(REQUEST_TIME_MAX, self.running.clone().acquire_owned()).await;
        let turn =
            turn.map_err(|_| Refusal::Busy(format!("a query waited {REQUEST_TIME_MAX:?} for its turn")))?;
        Ok(blocking(move || (work(&Meter::timed(Instant::now())), turn).0).await?)
    }
}
