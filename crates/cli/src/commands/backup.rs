//! `ferrymq backup`: copies a running group into a directory.
//!
//! A backup is read back whole before it counts, and before an earlier generation is deleted for it.

use std::path::PathBuf;

use anyhow::{Context, anyhow, bail};
use clap::Args;
use ferrymq_node::PeerPort;
use ferrymq_node::settings::{Peer, SecretSource, parse_rate};
use ferrymq_raft::offline::{Filed, Generations, Inspection, Source};
use tokio::task::block_in_place;

use crate::address::Address;
use crate::connection::{Server, certificate_files};
use crate::offline::{describe_inspection, inspection_json, with_index};
use crate::output::{Output, Progress, note, time};

const EXAMPLES: &str = "\
The backup holds all that the group had acknowledged when the command began. If it is interrupted, run it again.

Examples:
  ferrymq backup ./backups/monday --server mq-1
  ferrymq backup ./daily --keep 7 --server mq-1
  ferrymq backup ./backups/monday-b --server mq-1 --group broker-b --rate 200MiB
  ferrymq backup ./backups/monday --peer mq-2:10912 --peer-secret-file peer.secret";

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct Backup {
    /// An empty directory, or one that an interrupted backup has left. With --keep, it holds all generations
    #[arg(value_name = "DIR")]
    dir: PathBuf,
    /// Write DIR/latest, and keep this many generations. Those of another incarnation of the group are never deleted
    #[arg(long, value_name = "COUNT", value_parser = clap::value_parser!(u16).range(1..))]
    keep: Option<u16>,
    /// The peer port to fetch from [default: that of a ready member, and not the leader's if there is another]
    #[arg(long, value_name = "HOST:PORT", value_parser = Address::with_port)]
    peer: Option<Address>,
    /// How much to copy in a second, on top of twice what the group is being sent
    #[arg(long, value_name = "SIZE", default_value = "64MiB", value_parser = parse_rate)]
    rate: usize,
    /// A file that holds the cluster's peer secret, which gives access to all of its data
    #[arg(long, env = "FERRYMQ_PEER_SECRET_FILE", value_name = "FILE")]
    peer_secret_file: Option<PathBuf>,
    /// The nodes' certificate authority, if they use certificates instead of a peer secret
    #[arg(long, value_name = "FILE", conflicts_with = "peer_secret_file")]
    peer_ca: Option<PathBuf>,
    /// A certificate chain from that authority [default: --client-certificate]
    #[arg(long, value_name = "FILE", requires_all = ["peer_key", "peer_ca"])]
    peer_certificate: Option<PathBuf>,
    /// The private key of that certificate
    #[arg(long, value_name = "FILE", requires = "peer_certificate")]
    peer_key: Option<PathBuf>,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    server: Server,
}

impl Backup {
    fn credential(&self) -> anyhow::Result<Peer> {
        let Some(authority) = self.peer_ca.clone() else {
            return Ok(self.peer_secret_file.clone().map_or(Peer::None, |path| Peer::Secret(SecretSource::File(path))));
        };
        let own = certificate_files(&self.peer_certificate, &self.peer_key);
        let own = own.or(self.server.certificate()).context("--peer-ca needs --peer-certificate and --peer-key")?;
        Ok(Peer::Certificate { own, authority })
    }
}

pub async fn run(arguments: Backup) -> anyhow::Result<()> {
    let credential = arguments.credential()?;
    let dialer = PeerPort::new(&credential, arguments.server.uses_tls())?.dialer();
    let Backup { dir, keep, server, peer, rate, output, .. } = arguments;
    let (address, group) = match peer {
        Some(address) => (address.to_string(), server.group),
        None => {
            let group = server.connect().await?.describe_group().await?;
            let ready = group.members.into_iter().filter(|member| member.ready);
            let source = ready.min_by_key(|member| member.role != "voter");
            let source =
                source.with_context(|| format!("no member of {} is ready; see `ferrymq doctor`", group.name))?;
            (server.seen_from_here(source.address), Some(group.name))
        }
    };
    let explain = |cause: ferrymq_raft::Error| match (&credential, cause.to_string()) {
        (Peer::None, cause) if cause.starts_with("cannot back up from") => {
            anyhow!("{cause}; if the cluster has a peer credential, pass --peer-secret-file or --peer-ca")
        }
        _ => cause.into(),
    };
    let source = Source::greet(&dialer, &address, group.as_deref()).await.map_err(explain)?;
    let generations = keep.map(|_| Generations::open(&dir, source.charter.clone(), time)).transpose()?;
    for gone in generations.iter().flat_map(|generations| &generations.crowded_out) {
        note(&format!("warning: {} was deleted to make room; enlarge the volume, or lower --keep", gone.display()));
    }
    let (target, progress) = (generations.as_ref().map_or(dir, Generations::next), Progress::new());
    source.back_up(&target, rate as u64, &|count| progress.count(count)).await.map_err(explain)?;
    drop(progress);
    let (found, summary) = block_in_place(|| with_index(|mark, show| Inspection::of(&target, mark, show)))?;
    let shown =
        output.show(&inspection_json(&found, summary.as_ref()), || describe_inspection(&found, summary.as_ref()));
    if !found.damage.is_empty() {
        let cleanup = generations.map(Generations::reject).transpose()?.map_or("delete it, and ", |()| "");
        bail!("the backup does not read back whole; {cleanup}try again with another --peer");
    }
    let filed = generations.zip(keep).map(|(generations, keep)| generations.file(keep.into())).transpose()?;
    if let Some(Filed { path, unrelated: Some(latest) }) = filed {
        bail!(
            "{0} is kept as it is, since this group is not known to descend from the one in it: the group may have \
             lost its disks and formed anew. To get its data back, see `ferrymq restore {0}`. To go on with the new \
             group, rename that directory. The new backup is in {1}",
            latest.display(),
            path.display()
        );
    }
    shown
}
