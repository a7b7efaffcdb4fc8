//! Gathers the requests that arrive while a region's previous entry is under way, so that they share one.

use std::collections::VecDeque;

use ninecell_model::limits::filling;
use ninecell_model::wire::Refusal;
use parking_lot::Mutex;
use tokio::sync::oneshot;

/// Requests beyond this much are refused, and sent again. Large ones seldom get that far, as the server stops
/// reading them first, which costs nobody any work.
const QUEUE_BYTES_MAX: usize = 64 << 20;
const JOB_OVERHEAD_BYTES: usize = 512;
/// An entry ends with the request that passes this size.
const ENTRY_BYTES: usize = 3 << 20;

type Sender<R> = oneshot::Sender<Result<R, Refusal>>;

/// Requests of type `T` that wait for replies of type `R`.
pub(crate) struct Queue<T, R>(Mutex<Jobs<T, R>>);

struct Jobs<T, R> {
    waiting: VecDeque<(T, Sender<R>, usize)>,
    bytes: usize,
    is_being_drained: bool,
}

/// The way back to the senders of one entry's requests.
pub(crate) struct Replies<'a, T, R>(Vec<Sender<R>>, &'a Queue<T, R>);

impl<T, R> Default for Queue<T, R> {
    fn default() -> Self {
        Self(Mutex::new(Jobs { waiting: VecDeque::new(), bytes: 0, is_being_drained: false }))
    }
}

impl<T, R> Queue<T, R> {
    /// Queues `request`, which takes `bytes`, and waits for its reply. If no task is draining the queue, `drain` becomes one.
    pub(crate) async fn submit<F>(
        &self,
        request: T,
        bytes: usize,
        drain: impl FnOnce() -> F,
    ) -> Result<R, Refusal>
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let (reply, replied) = oneshot::channel();
        {
            let mut jobs = self.0.lock();
            if jobs.bytes > QUEUE_BYTES_MAX {
                return Err(Refusal::Busy("the region has too many writes waiting".into()));
            }
            jobs.bytes += bytes + JOB_OVERHEAD_BYTES;
            jobs.waiting.push_back((request, reply, bytes + JOB_OVERHEAD_BYTES));
            if !std::mem::replace(&mut jobs.is_being_drained, true) {
                tokio::spawn(drain());
            }
        }
        replied.await.unwrap_or(Err(Refusal::NotLeader(None)))
    }

    /// The requests for the next entry. If there are none, the draining task must end.
    pub(crate) fn take(&self) -> Option<(Vec<T>, Replies<'_, T, R>)> {
        let Jobs { waiting, bytes, is_being_drained } = &mut *self.0.lock();
        let count = filling(waiting.iter().map(|(.., weight)| *weight), ENTRY_BYTES);
        let taken = waiting.drain(..count).map(|(request, reply, weight)| {
            *bytes -= weight;
            (request, reply)
        });
        let (requests, replies) = taken.unzip();
        *is_being_drained = count > 0;
        (count > 0).then_some((requests, Replies(replies, self)))
    }
}

impl<T, R> Replies<'_, T, R> {
    /// Gives each request its result, or all of them the one refusal. A sender that has gone needs none.
    ///
    /// If the entry timed out, the requests behind it are refused too. Each entry of them would wait as long,
    /// and hold room that the requests for other regions need.
    pub(crate) fn send(self, results: Result<Vec<Result<R, Refusal>>, Refusal>) {
        let Self(mut replies, queue) = self;
        if let Err(Refusal::Busy(_)) = results {
            let jobs = &mut *queue.0.lock();
            replies.extend(jobs.waiting.drain(..).map(|(_, reply, _)| reply));
            jobs.bytes = 0;
        }
        match results {
            Ok(results) => {
                replies.into_iter().zip(results).for_each(|(reply, result)| drop(reply.send(result)))
            }
            Err(refusal) => replies.into_iter().for_each(|reply| drop(reply.send(Err(refusal.clone())))),
        }
    }
}
