//! A group forms once. Its lowest member writes a charter when every first member has answered with an empty disk,
//! and the others copy it. A disk that the charter does not name must be let in by a leader.

use std::time::Duration;

use ferrymq_proto::raft as pb;
use ferrymq_proto::raft::identity::Need;
use futures::future::join_all;
use tokio::time::{Instant, sleep};

use crate::applier::Raft;
use crate::codec::by_replica;
use crate::greetings::{self, Greeter};
use crate::{Error, NodeId};

const POLL_PAUSE: Duration = Duration::from_millis(50);
const REPORT_INTERVAL: Duration = Duration::from_secs(5);

/// Joins the group if this disk has no charter, and writes the first membership if this is the lowest member.
pub(crate) async fn form(raft: &Raft, greeter: &Greeter) -> Result<(), Error> {
    if greeter.peers.disk.incarnation().is_none() {
        join(greeter).await?;
        if greeter.peers.disk.need() == Need::Admission {
            return Err(Error::Restart("the group has formed without this disk, which joins it anew".to_owned()));
        }
    }
    let own = greeter.peers.disk.identity.get();
    let charter = own.charter.clone().unwrap_or_default();
    let is_first = charter.members.first().is_some_and(|first| first.replica == own.replica);
    if is_first && !raft.is_initialized().await.map_err(Error::fatal)? {
        wait_for_copies(greeter, &own, &charter).await;
        raft.initialize(by_replica(charter.members)).await.map_err(Error::fatal)?;
    }
    Ok(())
}

/// Gives a disk that has no charter the group's.
pub(crate) async fn join(greeter: &Greeter) -> Result<(), Error> {
    let own = greeter.peers.disk.identity.get();
    let charter = agree(greeter, &own).await;
    let is_founder = charter.members.iter().any(|member| member.replica == own.replica);
    if is_founder {
        tracing::warn!(
            group = own.group,
            members = charter.members.len(),
            "the group has formed, and is empty; if it has had data before, its disks are lost or not mounted, so stop \
             it, and mount them or see `ferrymq restore`"
        );
    }
    let invitation = greeter.invitation.lock().take();
    let adopt = move |identity: &mut pb::Identity| {
        identity.others.extend(invitation.into_iter().flat_map(|(_, others)| others));
        identity.charter = Some(charter);
        if !is_founder {
            identity.set_need(Need::Admission);
        }
    };
    greeter.peers.disk.change_identity(adopt).await?;
    greeter.peers.greet_soon();
    Ok(())
}

/// Asks the configured peers until one has a charter, or until this node may write one.
async fn agree(greeter: &Greeter, own: &pb::Identity) -> pb::Charter {
    let (addresses, mut report_at) = (&greeter.peers.options.peers, Instant::now() + Duration::from_secs(2));
    loop {
        let answers = join_all(addresses.iter().map(|(&node_id, address)| greet(greeter, own, node_id, address)));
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
        charters.extend(greeter.invitation.lock().as_ref().map(|(charter, _)| charter.clone()));
        let superseded = Vec::from_iter(charters.iter().flat_map(|charter| charter.superseded.clone()));
        charters.retain(|charter| !superseded.contains(&charter.incarnation));
        charters.dedup_by_key(|charter| charter.incarnation);
        match charters.len() {
            0 => {}
            1 => return charters.remove(0),
            _ => obstacles.push("the other nodes belong to different groups of this name".to_owned()),
        }
        // A node that began alone may have gained members since, and then lost its disk. They call regularly.
        let has_listened = addresses.len() > 1 || greeter.peers.started.elapsed() > greetings::INTERVAL * 3 / 2;
        if obstacles.is_empty() && has_listened && own.founders.first() == Some(&own.node_id) {
            let formed_millis = greeter.peers.clocks.own_millis();
            return pb::Charter { incarnation: rand::random(), members, formed_millis, ..Default::default() };
        }
        if Instant::now() >= report_at {
            report_at += REPORT_INTERVAL;
            tracing::warn!(obstacles = obstacles.join("; "), "the group forms once all of its members have answered");
        }
        sleep(POLL_PAUSE).await;
    }
}

/// Waits until a majority has the charter. A member refuses votes until then, which would cost the first election a
/// timeout.
async fn wait_for_copies(greeter: &Greeter, own: &pb::Identity, charter: &pb::Charter) {
    loop {
        let answers =
            greeter.peers.options.peers.iter().map(|(&node_id, address)| greet(greeter, own, node_id, address));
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

/// Greets a configured peer and checks that it is the node that the settings name. Returns its identity and the rest of
/// its report.
async fn greet(
    greeter: &Greeter,
    own: &pb::Identity,
    node_id: NodeId,
    address: &str,
) -> Result<(pb::Identity, pb::Report), String> {
    if node_id == own.node_id {
        return Ok((own.clone(), greeter.health.report()));
    }
    let mut report = greeter.greet(address.to_owned()).await?;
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
