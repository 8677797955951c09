//! A group forms once. Its lowest member writes a charter when every first member has answered with an empty disk,
//! and the others copy it. A disk that the charter does not name must be let in by a leader.

use std::collections::BTreeMap;
use std::time::Duration;

use ferrymq_proto::raft as pb;
use ferrymq_proto::raft::identity::Need;
use futures::future::join_all;
use tokio::time::{Instant, sleep};

use crate::codec::decode_member;
use crate::host::blocking;
use crate::replica::Core;
use crate::{Error, LocalMember, NodeId, greetings};

const POLL_PAUSE: Duration = Duration::from_millis(50);
const REPORT_INTERVAL: Duration = Duration::from_secs(5);

pub(crate) async fn form(core: &Core) -> Result<(), Error> {
    let local = &core.local;
    if local.disk().incarnation().is_none() {
        join(local).await?;
        if local.disk().need() == Need::Admission {
            return Err(Error::Restart("the group has formed without this disk, which joins it anew".to_owned()));
        }
    }
    let own = local.disk().identity.get();
    let charter = own.charter.clone().unwrap_or_default();
    let is_first = charter.members.first().is_some_and(|first| first.replica == own.replica);
    if is_first && !core.raft.is_initialized().await.map_err(Error::fatal)? {
        wait_for_copies(local, &own, &charter).await;
        let members: BTreeMap<_, _> = charter.members.into_iter().map(decode_member).collect();
        core.raft.initialize(members).await.map_err(Error::fatal)?;
    }
    Ok(())
}

/// Gives a disk that has no charter the group's.
pub(crate) async fn join(local: &LocalMember) -> Result<(), Error> {
    let own = local.disk().identity.get();
    let charter = agree(local, &own).await;
    let is_founder = charter.members.iter().any(|member| member.replica == own.replica);
    if is_founder {
        tracing::warn!(
            group = own.group,
            members = charter.members.len(),
            "the group has formed, and is empty; if it has had data before, its disks are lost or not mounted, so stop \
             it, and mount them or see `ferrymq restore`"
        );
    }
    let (disk, claim) = (local.disk().clone(), local.claim.lock().take());
    let adopt = move |identity: &mut pb::Identity| {
        identity.others.extend(claim.into_iter().flat_map(|(_, others)| others));
        identity.charter = Some(charter);
        if !is_founder {
            identity.set_need(Need::Admission);
        }
    };
    blocking(move || disk.identity.change(adopt)).await?;
    local.peers.greet_soon();
    Ok(())
}

async fn agree(local: &LocalMember, own: &pb::Identity) -> pb::Charter {
    let (addresses, mut report_at) = (&local.peers.addresses, Instant::now() + Duration::from_secs(2));
    loop {
        let answers = join_all(addresses.iter().map(|(&node_id, address)| greet(local, own, node_id, address)));
        let (mut members, mut charters, mut obstacles) = (Vec::new(), Vec::new(), Vec::new());
        for (answer, (&node_id, address)) in answers.await.into_iter().zip(addresses) {
            match answer {
                Ok((pb::Identity { charter: Some(charter), .. }, _)) => charters.push(charter),
                Ok((peer, _)) if peer.need() != Need::Nothing => {
                    obstacles.push(format!("node {node_id} at {address} holds data, and has lost its identity"));
                }
                Ok((pb::Identity { replica, address, .. }, pb::Report { level, settings, .. })) => {
                    members.push(pb::Member { replica, node_id, address, level, settings, ..Default::default() });
                }
                Err(cause) => obstacles.push(format!("node {node_id} at {address}: {cause}")),
            }
        }
        charters.extend(local.claim.lock().as_ref().map(|(charter, _)| charter.clone()));
        let superseded = Vec::from_iter(charters.iter().flat_map(|charter| charter.superseded.clone()));
        charters.retain(|charter| !superseded.contains(&charter.incarnation));
        charters.dedup_by_key(|charter| charter.incarnation);
        match charters.len() {
            0 => {}
            1 => return charters.remove(0),
            _ => obstacles.push("the other nodes belong to different groups of this name".to_owned()),
        }
        // A node that began alone may have gained members since, and then lost its disk. They call regularly.
        let has_listened = addresses.len() > 1 || local.started.elapsed() > greetings::INTERVAL * 3 / 2;
        if obstacles.is_empty() && has_listened && own.founders.first() == Some(&own.node_id) {
            let formed_millis = local.peers.clocks.own_millis();
            return pb::Charter { incarnation: rand::random(), members, formed_millis, ..Default::default() };
        }
        if Instant::now() >= report_at {
            report_at += REPORT_INTERVAL;
            tracing::warn!(obstacles = obstacles.join("; "), "the group forms once all of its members have answered");
        }
        sleep(POLL_PAUSE).await;
    }
}

/// A member refuses votes until it has the charter, which would cost the first election a timeout.
async fn wait_for_copies(local: &LocalMember, own: &pb::Identity, charter: &pb::Charter) {
    loop {
        let answers = local.peers.addresses.iter().map(|(&node_id, address)| greet(local, own, node_id, address));
        let answers = join_all(answers).await;
        // An older release drops the fields that it does not know from its copy.
        let copies = answers.iter().flatten().filter_map(|(peer, _)| peer.charter.as_ref());
        let copies = copies.filter(|copy| copy.incarnation == charter.incarnation).count();
        if copies > charter.members.len() / 2 {
            return;
        }
        sleep(POLL_PAUSE).await;
    }
}

/// Returns what else the peer has said too.
async fn greet(
    local: &LocalMember,
    own: &pb::Identity,
    node_id: NodeId,
    address: &str,
) -> Result<(pb::Identity, pb::Report), String> {
    if node_id == own.node_id {
        return Ok((own.clone(), local.report()));
    }
    let mut report = local.greet(address.to_owned()).await?;
    let peer = report.identity.take().unwrap_or_default();
    // Once the group has formed, its log says who the members are.
    let has_same_founders = peer.charter.is_some() || peer.founders == own.founders;
    if (peer.node_id, &peer.cluster, &peer.group) != (node_id, &own.cluster, &own.group) || !has_same_founders {
        let pb::Identity { node_id, cluster, group, founders, .. } = peer;
        return Err(format!(
            "it is node {node_id} of {founders:?} in group {group}, cluster {cluster}; check the settings"
        ));
    }
    Ok((peer, report))
}
