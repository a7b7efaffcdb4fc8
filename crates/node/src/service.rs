//! Hands each request to the function that answers it.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, ready};
use ninecell_model::check::{Hold, TakeDigest};
use ninecell_model::codec;
use ninecell_model::wire::{
    AlterTable, Call, CreateTable, Describe, DropTable, FIRST_NODE_METHOD, Get, Inspect, ListTables, Measure,
    NodeStatus, Observe, Pin, Ping, Recorded, Refusal, Search, Split, Write,
};
use ninecell_net::{Caller, FRAME_BYTES_MAX, Service};
use ninecell_store::Room;

use crate::host::Host;
use crate::protocol::{
    Allocate, Append, AskVote, CompareRoom, Deliver, HandOver, Install, Introduce, Lend, Nudge, Poll,
    Progress, ReadFile, Report, Restore, Seed, Verify,
};
use crate::{
    NodeError, check, delivery, history, meta, raft, read, rebuild, roster, snapshot, space, split, write,
};

impl Service for Host {
    fn answer(self: Arc<Self>, caller: Caller, request: Bytes) -> BoxFuture<'static, Vec<u8>> {
        let method =
            request.first().copied().filter(|&method| method < FIRST_NODE_METHOD || caller == Caller::Node);
        let (host, bytes) = (self, request.len());
        macro_rules! dispatch {
            ($($call:pat_param in $type:ty => $answer:expr,)*) => {
                match method {
                    $(Some(<$type>::METHOD) => async move {
                        let reply: Result<<$type as Call>::Reply, Refusal> = async {
                            let $call = codec::decode::<$type>(&request[1..])?;
                            drop(request);
                            $answer
                        }
                        .await;
                        encode(reply.map_err(|refusal| host.harden(host.with_hints(refusal))))
                    }
                    .boxed(),)*
                    _ => ready(refuse("the call is unknown, or for nodes only".into())).boxed(),
                }
            };
        }
        dispatch! {
            Ping in Ping => Ok(status(&host)),
            ListTables in ListTables => meta::list_tables(&host).await,
            call in Describe => meta::describe(&host, call).await,
            call in CreateTable => meta::create_table(&host, call).await,
            call in Write => write::write(&host, call).await,
            call in Get => read::get(&host, call).await,
            call in Search => read::search(&host, call, bytes).await,
            call in Inspect => read::inspect(&host, call).await,
            call in Split => split::propose(&host, call).await,
            call in AlterTable => meta::alter_table(&host, call).await,
            call in DropTable => meta::drop_table(&host, call).await,
            call in Measure => read::measure(&host, call).await,
            call in Observe => write::observe(&host, call).await,
            call in Pin => history::pin(&host, call).await,
            call in Hold => check::hold(&host, call).await,
            call in TakeDigest => check::digest(&host, call).await,
            Recorded(table) in Recorded => Ok(host.workload.of(table)),

            call in Append => raft::append(&host, call).await,
            call in AskVote => raft::ask_vote(&host, call).await,
            call in HandOver => raft::hand_over(&host, call).await,
            call in Install => snapshot::install(&host, call).await,
            call in ReadFile => snapshot::read_file(&host, call).await,
            Introduce(region) in Introduce => Ok(host.introduce(region).await?),
            call in Seed => meta::seed(&host, call).await,
            Progress(of) in Progress => host.addressee(of).map(|replica| replica.applied().filter(|_| replica.is_fit())),
            call in Deliver => delivery::deliver(&host, call).await,
            call in Allocate => meta::allocate(&host, call).await,
            call in Report => meta::learn(&host, call).await,
            call in Poll => meta::poll(&host, call).await,
            Nudge in Nudge => roster::poll(&host).await,
            call in CompareRoom => Ok(space::compare(&host, call)),
            call in Lend => rebuild::lend(&host, call).await,
            call in Restore => rebuild::restore(&host, call).await,
            call in Verify => snapshot::verify(&host, call).await,
        }
    }
}

impl From<NodeError> for Refusal {
    fn from(error: NodeError) -> Self {
        match error {
            NodeError::Full(cause) | NodeError::Damaged(cause) => Self::Busy(cause),
            NodeError::Failed(cause) => Self::Failed(cause),
        }
    }
}

fn encode<T: serde::Serialize>(reply: Result<T, Refusal>) -> Vec<u8> {
    let bytes = codec::encode(&reply);
    if bytes.len() <= FRAME_BYTES_MAX {
        return bytes;
    }
    refuse(format!(
        "the answer takes {} bytes, and the limit is {FRAME_BYTES_MAX}; ask for less",
        bytes.len()
    ))
}

fn refuse(cause: String) -> Vec<u8> {
    codec::encode(&Err::<(), _>(Refusal::Invalid(cause)))
}

fn status(host: &Host) -> NodeStatus {
    let leaders: Vec<_> = host.replicas().iter().map(|replica| replica.leader()).collect();
    let led_by = |node| leaders.iter().filter(|&&leader| leader == node).count();
    NodeStatus {
        pid: std::process::id(),
        replicas: leaders.len(),
        leaders: led_by(Some(host.id)),
        leaderless: led_by(None),
        is_full: host.room() < Room::Ample,
        damaged: host.damaged().len(),
    }
}
