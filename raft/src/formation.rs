//! A group forms once. Its lowest member writes a charter when every first member has answered with an empty disk,
//! and the others copy it. A disk that the charter does not name can never vote.

use std::collections::BTreeMap;
use std::time::Duration;

use ferrymq_proto::raft as pb;
use futures::future::join_all;
use tokio::time::{Instant, sleep, timeout};

use crate::codec::decode_member;
use crate::log_store::blocking;
use crate::peers::{Lane, Peers};
use crate::replica::Core;
use crate::types::Member;
use crate::{Error, NodeId, ReplicaId};

const POLL_PAUSE: Duration = Duration::from_millis(50);
const GREETING_TIMEOUT: Duration = Duration::from_secs(1);
const REPORT_INTERVAL: Duration = Duration::from_secs(5);

pub(crate) async fn form(core: &Core) -> Result<(), Error> {
    let own = core.peers.disk.identity();
    let charter = match own.charter.clone() {
        Some(charter) => charter,
        None => {
            let charter = agree(&core.peers, &own).await?;
            let (disk, adopted) = (core.peers.disk.clone(), charter.clone());
            blocking(move || disk.adopt(adopted)).await?;
            tracing::info!(group = own.group, members = charter.members.len(), "the group has formed");
            charter
        }
    };
    if is_lowest(&own) && !core.raft.is_initialized().await.map_err(Error::fatal)? {
        wait_for_copies(&core.peers, &own, &charter).await;
        let members: BTreeMap<_, _> = charter.members.into_iter().map(decode_member).collect();
        core.raft.initialize(members).await.map_err(Error::fatal)?;
    }
    Ok(())
}

fn is_lowest(identity: &pb::Identity) -> bool {
    identity.founders.first() == Some(&identity.node_id)
}

async fn agree(peers: &Peers, own: &pb::Identity) -> Result<pb::Charter, Error> {
    let mut report_at = Instant::now() + Duration::from_secs(1);
    loop {
        let answers = join_all(peers.addresses.iter().map(|(&node_id, address)| greet(peers, own, node_id, address)));
        let (mut members, mut obstacles) = (Vec::new(), Vec::new());
        for (answer, (&node_id, address)) in answers.await.into_iter().zip(&peers.addresses) {
            match answer {
                Ok(pb::Identity { charter: Some(charter), .. }) => {
                    if charter.members.iter().any(|member| member.replica == own.replica) {
                        return Ok(charter);
                    }
                    return Err(Error::NotAMember { dir: peers.disk.dir.clone(), group: own.group.clone(), node_id });
                }
                Ok(peer) => members.push(pb::Member { replica: peer.replica, node_id, address: address.clone() }),
                Err(cause) => obstacles.push(format!("node {node_id} at {address}: {cause}")),
            }
        }
        if obstacles.is_empty() && is_lowest(own) {
            return Ok(pb::Charter { incarnation: rand::random(), members });
        }
        if Instant::now() >= report_at {
            report_at += REPORT_INTERVAL;
            tracing::warn!(obstacles = obstacles.join("; "), "the group forms once all of its members have answered");
        }
        sleep(POLL_PAUSE).await;
    }
}

/// A member refuses votes until it has the charter, which would cost the first election a timeout.
async fn wait_for_copies(peers: &Peers, own: &pb::Identity, charter: &pb::Charter) {
    loop {
        let others = peers.addresses.iter().filter(|(node_id, _)| **node_id != own.node_id);
        let answers = join_all(others.map(|(&node_id, address)| greet(peers, own, node_id, address))).await;
        let copies = answers.iter().flatten().filter(|peer| peer.charter.as_ref() == Some(charter)).count();
        if 1 + copies > charter.members.len() / 2 {
            return;
        }
        sleep(POLL_PAUSE).await;
    }
}

async fn greet(peers: &Peers, own: &pb::Identity, node_id: NodeId, address: &str) -> Result<pb::Identity, String> {
    if node_id == own.node_id {
        return Ok(own.clone());
    }
    let member = Member { node_id, address: address.to_owned() };
    let call = async { peers.client(ReplicaId::default(), &member, Lane::Prompt)?.greet(pb::Empty {}).await };
    let peer = match timeout(GREETING_TIMEOUT, call).await {
        Ok(answer) => answer.map_err(|status| status.message().to_owned())?.into_inner(),
        Err(_) => return Err("no answer".to_owned()),
    };
    if (peer.node_id, &peer.cluster, &peer.group, &peer.founders) != (node_id, &own.cluster, &own.group, &own.founders)
    {
        let pb::Identity { node_id, cluster, group, founders, .. } = peer;
        return Err(format!(
            "it is node {node_id} of {founders:?} in group {group}, cluster {cluster}; check the settings"
        ));
    }
    Ok(peer)
}
