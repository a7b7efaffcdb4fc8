//! Chooses the thread that work runs on.

use ninecell_query::{Meter, Pace, Stop};

/// Decoding or preparing more input than this takes too long for a thread that serves the network.
const BRIEF_INPUT_BYTES_MAX: usize = 48 << 10;

/// Does `work` at once if it is brief and cached, and otherwise again on a thread that may block.
/// So it must have no effect before the last step that can fail.
pub(crate) async fn paced<T: Send + 'static>(
    input_bytes: usize,
    mut work: impl FnMut(&Meter) -> Result<T, Stop> + Send + 'static,
) -> Result<T, Stop> {
    if input_bytes <= BRIEF_INPUT_BYTES_MAX {
        match work(&Meter::new(Pace::Brief)) {
            Err(Stop::WouldBlock) => {}
            done => return done,
        }
    }
    blocking(move || work(&Meter::new(Pace::Patient))).await
}

/// Does `work` on a thread that may block.
pub(crate) async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(work).await.map_err(|error| error.try_into_panic()) {
        Ok(done) => done,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // The runtime is shutting down, and will drop this task too.
        Err(Err(_)) => std::future::pending().await,
    }
}
