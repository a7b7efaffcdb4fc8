//! Frames on a connection's streams: `length:u32 call:u64 body`, little-endian.

use bytes::{Buf, Bytes, BytesMut};
use quinn::{Connection, RecvStream};
use tokio::sync::mpsc;

/// The largest request or reply.
pub const FRAME_BYTES_MAX: usize = 64 << 20;

const HEADER_BYTES: usize = 12;
const QUICK_BYTES_MAX: usize = 16 << 10;

/// Which of a connection's two streams a frame takes. Frames of one lane arrive in the order sent.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Lane {
    /// Overtakes bulk frames, so that an import does not hold up heartbeats. A large frame goes as bulk.
    Quick,
    /// For large frames, and for small ones that must keep their place among them.
    Bulk,
}

type Frame = (u64, Vec<u8>);

/// Queues frames for the tasks that write a connection's streams.
#[derive(Debug, Clone)]
pub(crate) struct Outbox {
    quick: mpsc::UnboundedSender<Frame>,
    bulk: mpsc::UnboundedSender<Frame>,
}

impl Outbox {
    pub(crate) fn new(connection: &Connection) -> Self {
        let lane = |priority| {
            let (sender, frames) = mpsc::unbounded_channel();
            tokio::spawn(write_frames(connection.clone(), priority, frames));
            sender
        };
        Self { quick: lane(1), bulk: lane(0) }
    }

    /// A frame for a closed connection is dropped. The reader of replies reports the closure.
    pub(crate) fn send(&self, lane: Lane, call: u64, body: Vec<u8>) {
        let is_quick = lane == Lane::Quick && body.len() <= QUICK_BYTES_MAX;
        let _ = if is_quick { &self.quick } else { &self.bulk }.send((call, body));
    }
}

async fn write_frames(connection: Connection, priority: i32, mut queue: mpsc::UnboundedReceiver<Frame>) {
    let write = async {
        let mut stream = connection.open_uni().await.ok()?;
        stream.set_priority(priority).ok()?;
        let mut frames = Vec::new();
        while queue.recv_many(&mut frames, 256).await > 0 {
            let mut bytes =
                Vec::with_capacity(frames.iter().map(|(_, body)| HEADER_BYTES + body.len()).sum());
            for (call, body) in frames.drain(..) {
                bytes.extend((body.len() as u32).to_le_bytes());
                bytes.extend(call.to_le_bytes());
                bytes.extend_from_slice(&body);
            }
            stream.write_chunk(bytes.into()).await.ok()?;
        }
        Some(())
    };
    if write.await.is_none() {
        connection.close(0u8.into(), b"a stream broke");
    }
}

/// Reads the frames of one stream.
pub(crate) struct Inbox {
    stream: RecvStream,
    buffer: BytesMut,
}

impl Inbox {
    pub(crate) fn new(stream: RecvStream) -> Self {
        Self { stream, buffer: BytesMut::new() }
    }

    /// The next whole frame, or `None` once the stream has ended, broken or announced an oversized one.
    pub(crate) async fn next(&mut self) -> Option<(u64, Bytes)> {
        self.fill(HEADER_BYTES).await?;
        let length = self.buffer.get_u32_le() as usize;
        let call = self.buffer.get_u64_le();
        if length > FRAME_BYTES_MAX {
            return None;
        }
        self.fill(length).await?;
        Some((call, self.buffer.split_to(length).freeze()))
    }

    async fn fill(&mut self, length: usize) -> Option<()> {
        self.buffer.reserve(length.saturating_sub(self.buffer.len()));
        while self.buffer.len() < length {
            let most =
                (length - self.buffer.len()).max(if length > QUICK_BYTES_MAX { 0 } else { QUICK_BYTES_MAX });
            self.buffer.extend_from_slice(&self.stream.read_chunk(most, true).await.ok()??.bytes);
        }
        Some(())
    }
}
