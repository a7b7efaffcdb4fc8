//! Deadlines and back-off.

use std::time::Duration;

use ninecell_model::wire::Refusal;
use tokio::time::{Instant, sleep_until, timeout_at};

use crate::{Error, Result};

/// The first refusals are usually a stale leader or a stale directory, which need no pause.
const PROMPT_RETRIES: u32 = 2;
const PAUSE_MAX: Duration = Duration::from_millis(50);

/// The attempts of one operation.
#[derive(Debug, Clone)]
pub struct Retry {
    timeout: Duration,
    deadline: Instant,
    refusals: u32,
    last_cause: Option<String>,
    /// An attempt got no answer, and may still take effect.
    is_in_doubt: bool,
}

impl Retry {
    /// Attempts that end after `timeout`.
    pub fn new(timeout: Duration) -> Self {
        let deadline = Instant::now() + timeout.min(Duration::from_secs(1 << 30));
        Self { timeout, deadline, refusals: 0, last_cause: None, is_in_doubt: false }
    }

    /// Runs one attempt, unless the deadline comes first.
    pub async fn attempt<T>(&self, attempt: impl Future<Output = T>) -> Result<T> {
        timeout_at(self.deadline, attempt).await.map_err(|_| self.expired())
    }

    /// Notes a refusal that another attempt may get past, and returns any other as an error.
    pub fn note(&mut self, refusal: Refusal) -> Result<()> {
        self.is_in_doubt |= matches!(refusal, Refusal::Unreachable(_));
        match Error::from(refusal) {
            Error::DiskFull(cause) if self.is_in_doubt => return Err(Error::OutcomeUnknown(cause)),
            Error::Unavailable(cause) => self.last_cause = Some(cause),
            error => return Err(error),
        }
        Ok(())
    }

    /// Waits for the time of the next attempt, or fails at the deadline.
    pub async fn pause(&mut self) -> Result<()> {
        self.refusals += 1;
        if let Some(step) = self.refusals.checked_sub(PROMPT_RETRIES + 1) {
            let pause = PAUSE_MAX.min(Duration::from_millis(2 << step.min(8))).mul_f64(0.5 + fastrand::f64());
            sleep_until(self.deadline.min(Instant::now() + pause)).await;
        }
        if Instant::now() < self.deadline { Ok(()) } else { Err(self.expired()) }
    }

    fn expired(&self) -> Error {
        let cause = self.last_cause.as_ref().map(|cause| format!(" ({cause})")).unwrap_or_default();
        Error::Unavailable(format!("no answer within {:?}{cause}", self.timeout))
    }
}
