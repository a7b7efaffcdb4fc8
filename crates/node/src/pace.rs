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
    match briefly(input_bytes, &mut work) {
        Some(done) => done,
        None => blocking(move || work(&Meter::new(Pace::Patient))).await,
    }
}

/// Does `work` at once, unless it turns out not to be brief and cached.
pub(crate) fn briefly<T>(
    input_bytes: usize,
    work: impl FnOnce(&Meter) -> Result<T, Stop>,
) -> Option<Result<T, Stop>> {
    let done = (input_bytes <= BRIEF_INPUT_BYTES_MAX).then(|| work(&Meter::new(Pace::Brief)));
    done.filter(|done| !matches!(done, Err(Stop::WouldBlock)))
}

/// Does `work` on a thread that may block.
pub(crate) async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    joined(tokio::task::spawn_blocking(work)).await
}

/// Finishes `work` even if the caller is cancelled, as a request is when its sender gives up. Work that holds a
/// lock while another thread writes a file needs this, or the lock would be let go with the file half written.
pub(crate) async fn to_the_end<T: Send + 'static>(work: impl Future<Output = T> + Send + 'static) -> T {
    joined(tokio::spawn(work)).await
}

async fn joined<T>(task: tokio::task::JoinHandle<T>) -> T {
    match task.await.map_err(|error| error.try_into_panic()) {
        Ok(done) => done,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // The runtime is shutting down, and will drop this task too.
        Err(Err(_)) => std::future::pending().await,
    }
}
