//! Hands each request to the function that answers it, if its caller may make it.

use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, ready};
use ninecell_client::routing::{Admit, Renew};
use ninecell_model::admin::Role::{self, Admin, Reader, Writer};
use ninecell_model::admin::{Journal, ListNodes, Order, Survey};
use ninecell_model::backup::{Dump, Halt, Inventory, Resume};
use ninecell_model::check::{Hold, TakeDigest};
use ninecell_model::codec;
use ninecell_model::reshape::{Merge, Reseat};
use ninecell_model::wire::{
    AlterTable, Call, CreateTable, Describe, DropTable, FIRST_NODE_METHOD, Get, Inspect, ListTables, Measure,
    Observe, Pin, Ping, Recorded, Refusal, Search, Split, Write,
};
use ninecell_net::{Caller, FRAME_BYTES_MAX, Service};

use crate::host::Host;
use crate::protocol::{
    Allocate, Append, AskVote, CompareRoom, Deliver, Divide, HandOver, Install, Introduce, Lend, Nudge, Poll,
    Progress, Pulse, ReadFile, Relay, Report, Restore, Secure, Seed, Verify,
};
use crate::{
    NodeError, admin, check, delivery, dump, history, merge, meta, metrics, moves, pulse, raft, read,
    rebuild, roster, snapshot, space, split, write,
};

impl Service for Host {
    fn answer(self: Arc<Self>, caller: Caller, request: Bytes) -> BoxFuture<'static, Vec<u8>> {
        let role = match self.registry().role_of(caller) {
            Ok(role) => role,
            Err(refusal) => return ready(encode::<()>(Err(refusal))).boxed(),
        };
        self.metrics.calls.inc();
        let method =
            request.first().copied().filter(|&method| method < FIRST_NODE_METHOD || caller.is_node());
        let (host, bytes, began) = (self, request.len(), (!caller.is_node()).then(Instant::now));
        macro_rules! dispatch {
            ($($needed:ident { $($call:pat_param in $type:ty => $answer:expr,)* })*) => {
                match method {
                    $($(Some(<$type>::METHOD) => async move {
                        let reply: Result<<$type as Call>::Reply, Refusal> = async {
                            permit(role, $needed)?;
                            let $call = codec::decode::<$type>(&request[1..])?;
                            drop(request);
                            $answer
                        }
                        .await;
                        began.inspect(|at| host.metrics.note_call(stringify!($type), at.elapsed(), reply.is_err()));
                        encode(reply.map_err(|refusal| host.harden(host.with_hints(refusal))))
                    }
                    .boxed(),)*)*
                    _ => ready(refuse("the call is unknown, or for nodes only".into())).boxed(),
                }
            };
        }
        dispatch! {
            Reader {
                Ping in Ping => Ok(metrics::status(&host)),
                ListNodes in ListNodes => Ok(host.registry().addresses()),
                ListTables in ListTables => meta::list_tables(&host).await,
                call in Describe => meta::describe(&host, call).await,
                call in Get => read::get(&host, call).await,
                call in Search => read::search(&host, call, bytes).await,
                call in Inspect => read::inspect(&host, call).await,
                call in Measure => read::measure(&host, call).await,
                call in Observe => write::observe(&host, call).await,
                call in Pin => history::pin(&host, role, call).await,
                Recorded(table) in Recorded => Ok(host.workload.of(table)),
                Survey in Survey => meta::survey(&host, |own, census| Ok(census.overview(own, role == Admin))).await,
                Journal in Journal => meta::read(&host, |catalog| Ok(catalog.journal.clone().into())).await,
                call in Renew => admin::renew(&host, caller, role, call).await,
            }
            Writer {
                call in Write => write::write(&host, call).await,
                call in CreateTable => meta::create_table(&host, call).await,
                call in AlterTable => meta::alter_table(&host, call).await,
            }
            Admin {
                call in DropTable => meta::drop_table(&host, call).await,
                call in Split => split::propose(&host, call, true).await,
                call in Reseat => moves::begin(&host, call).await,
                call in Merge => merge::propose(&host, call).await,
                call in Hold => check::hold(&host, call).await,
                call in TakeDigest => check::digest(&host, call).await,
                call in Halt => write::halt(&host, call).await,
                call in Resume => write::resume(&host, call),
                call in Dump => dump::dump(&host, call).await,
                Inventory in Inventory => Ok(dump::inventory(&host).await),
                call in Order => admin::order(&host, call).await,
                call in Admit => admin::admit(&host, call).await,

                call in Append => raft::append(&host, call).await,
                call in AskVote => raft::ask_vote(&host, call).await,
                call in HandOver => raft::hand_over(&host, call).await,
                call in Install => snapshot::install(&host, call).await,
                call in ReadFile => snapshot::read_file(&host, call).await,
                Introduce(region) in Introduce => Ok(host.introduce(region).await?),
                call in Seed => meta::seed(&host, call).await,
                Progress(of) in Progress => host.addressee(of).map(|replica| replica.reached()),
                call in Deliver => delivery::deliver(&host, call).await,
                call in Allocate => meta::allocate(&host, call).await,
                call in Report => meta::learn(&host, call).await,
                call in Poll => meta::poll(&host, call).await,
                Nudge in Nudge => roster::poll(&host).await,
                call in Pulse => pulse::hear(&host, call).await,
                call in Divide => split::divide(&host, call).await,
                call in Relay => merge::log_relayed(&host, call).await,
                call in Secure => merge::secure(&host, call).await,
                call in CompareRoom => Ok(space::compare(&host, call)),
                call in Lend => rebuild::lend(&host, call).await,
                call in Restore => rebuild::restore(&host, call).await,
                call in Verify => snapshot::verify(&host, call).await,
            }
        }
    }
}

pub(crate) fn permit(role: Role, needed: Role) -> Result<(), Refusal> {
    let denial = || {
        Refusal::Denied(format!("that takes the role {needed}, and these credentials have the role {role}"))
    };
    (role >= needed).then_some(()).ok_or_else(denial)
}

impl From<NodeError> for Refusal {
    fn from(error: NodeError) -> Self {
        match error {
            NodeError::Full(cause) | NodeError::Damaged(cause) => Self::Busy(cause),
            NodeError::Failed(cause) => Self::Failed(cause),
            NodeError::Removed(_) => Self::NoReplica,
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
