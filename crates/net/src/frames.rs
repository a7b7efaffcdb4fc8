//! Frames on a connection's streams: `length:u32 call:u64 body`, little-endian.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use bytes::{Buf, Bytes, BytesMut};
use parking_lot::Mutex;
use quinn::{Connection, RecvStream, SendStream};
use tokio::sync::Notify;
use tokio::time::timeout;

/// The largest request or reply.
pub const FRAME_BYTES_MAX: usize = 64 << 20;
/// A frame with a longer body than this is large.
pub(crate) const SMALL_BYTES_MAX: usize = 16 << 10;
/// In place of a length, this says that the reply was dropped for lack of room.
pub(crate) const DECLINED: usize = u32::MAX as usize;

/// Small frames are written together, up to about this much.
const GATHERED_BYTES: usize = 64 << 10;
const HEADER_BYTES: usize = 12;

/// Which of a connection's two streams a frame takes. Frames of one lane arrive in the order sent.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Lane {
    /// Overtakes bulk frames, so that an import does not hold up heartbeats. A large frame goes as bulk.
    Quick,
    /// For large frames, and for small ones that must keep their place among them.
    Bulk,
}

/// A request or a reply on its way out.
pub(crate) struct Frame<T> {
    pub(crate) call: u64,
    /// A reply that was declined has none.
    pub(crate) body: Option<Vec<u8>>,
    /// Dropped once the frame has been written.
    pub(crate) receipt: T,
}

/// Queues frames for the tasks that write a connection's streams.
pub(crate) struct Outbox<T> {
    quick: Arc<Queue<T>>,
    bulk: Arc<Queue<T>>,
}

struct Queue<T> {
    /// This is `None` once the connection has closed.
    frames: Mutex<Option<VecDeque<Frame<T>>>>,
    filled: Notify,
    is_urgent: AtomicBool,
}

impl<T: Send + 'static> Outbox<T> {
    /// The connection is closed if a frame waits and the other end reads nothing for as long as `patience`.
    pub(crate) fn new(connection: &Connection, patience: Duration) -> Self {
        let lane = |priority| {
            let queue = Arc::new(Queue {
                frames: Mutex::new(Some(VecDeque::new())),
                filled: Notify::new(),
                is_urgent: false.into(),
            });
            let (connection, own) = (connection.clone(), queue.clone());
            tokio::spawn(async move {
                tokio::select! {
                    _ = connection.closed() => {}
                    _ = own.write(&connection, priority, patience) => close(&connection),
                }
                own.frames.lock().take();
            });
            queue
        };
        Self { quick: lane(1), bulk: lane(0) }
    }

    /// A frame for a closed connection is dropped. The reader of replies reports the closure.
    pub(crate) fn send(&self, lane: Lane, frame: Frame<T>) {
        let is_small = frame.body.as_ref().is_none_or(|body| body.len() <= SMALL_BYTES_MAX);
        let queue = if lane == Lane::Quick && is_small { &self.quick } else { &self.bulk };
        if let Some(frames) = &mut *queue.frames.lock() {
            frames.push_back(frame);
        }
        queue.filled.notify_one();
    }

    /// Has the next quick frame written without waiting for others.
    pub(crate) fn hurry(&self) {
        self.quick.is_urgent.store(true, Ordering::Relaxed);
    }

    /// Takes back a request, unless it is being written already. Requests are queued in the order of their calls.
    pub(crate) fn withdraw(&self, call: u64) {
        for queue in [&self.quick, &self.bulk] {
            if let Some(frames) = &mut *queue.frames.lock()
                && let Ok(place) = frames.binary_search_by_key(&call, |frame| frame.call)
            {
                frames.remove(place);
            }
        }
    }
}

impl<T> Queue<T> {
    /// Writes frames until the stream breaks or stalls.
    async fn write(&self, connection: &Connection, priority: i32, patience: Duration) -> Option<()> {
        let mut stream = connection.open_uni().await.ok()?;
        stream.set_priority(priority).ok()?;
        let mut receipts = Vec::new();
        loop {
            let mut chunks = self.take(&mut receipts);
            if receipts.is_empty() {
                self.filled.notified().await;
                // The tasks that are ready run first, so that their frames share the packet.
                if !self.is_urgent.swap(false, Ordering::Relaxed) {
                    tokio::task::yield_now().await;
                }
            }
            write_all(&mut stream, &mut chunks, patience).await?;
            receipts.clear();
        }
    }

    /// The next frames as bytes: small ones copied together, and then perhaps the body of a large one.
    fn take(&self, receipts: &mut Vec<T>) -> [Bytes; 2] {
        let (mut gathered, mut frames) = (Vec::new(), self.frames.lock());
        while gathered.len() < GATHERED_BYTES
            && let Some(Frame { call, body, receipt }) = frames.as_mut().and_then(VecDeque::pop_front)
        {
            receipts.push(receipt);
            let length = body.as_ref().map_or(DECLINED, Vec::len);
            gathered.reserve(HEADER_BYTES + if length <= SMALL_BYTES_MAX { length } else { 0 });
            gathered.extend((length as u32).to_le_bytes());
            gathered.extend(call.to_le_bytes());
            match body {
                Some(body) if length > SMALL_BYTES_MAX => return [gathered.into(), body.into()],
                Some(body) => gathered.extend_from_slice(&body),
                None => {}
            }
        }
        [gathered.into(), Bytes::new()]
    }
}

async fn write_all(stream: &mut SendStream, mut chunks: &mut [Bytes], patience: Duration) -> Option<()> {
    while chunks.iter().any(|chunk| !chunk.is_empty()) {
        let written = timeout(patience, stream.write_chunks(chunks)).await.ok()?.ok()?;
        chunks = &mut chunks[written.chunks..];
    }
    Some(())
}

pub(crate) fn close(connection: &Connection) {
    connection.close(0u8.into(), b"a stream broke or stalled");
}

/// Reads the frames of one stream. Each step gives `None` once the stream has ended or broken.
pub(crate) struct Inbox {
    stream: RecvStream,
    buffer: BytesMut,
}

impl Inbox {
    pub(crate) fn new(stream: RecvStream) -> Self {
        Self { stream, buffer: BytesMut::new() }
    }

    /// The call and the length of the next frame.
    pub(crate) async fn header(&mut self) -> Option<(u64, usize)> {
        self.fill(HEADER_BYTES).await?;
        let length = self.buffer.get_u32_le() as usize;
        Some((self.buffer.get_u64_le(), length))
    }

    /// The body that follows a header. One that is oversized counts as a break.
    pub(crate) async fn body(&mut self, length: usize) -> Option<Bytes> {
        if length <= SMALL_BYTES_MAX {
            self.fill(length).await?;
            return Some(self.buffer.split_to(length).freeze());
        }
        // A large body has memory of its own, which the buffer would otherwise keep for as long as it lives.
        let mut body = (length <= FRAME_BYTES_MAX).then(|| Vec::with_capacity(length))?;
        body.extend_from_slice(&self.buffer.split_to(length.min(self.buffer.len())));
        while body.len() < length {
            body.extend_from_slice(&self.read(length - body.len()).await?);
        }
        Some(body.into())
    }

    async fn fill(&mut self, length: usize) -> Option<()> {
        while self.buffer.len() < length {
            let bytes = self.read(SMALL_BYTES_MAX).await?;
            self.buffer.extend_from_slice(&bytes);
        }
        Some(())
    }

    async fn read(&mut self, bytes_max: usize) -> Option<Bytes> {
        Some(self.stream.read_chunk(bytes_max, true).await.ok()??.bytes)
    }
}
