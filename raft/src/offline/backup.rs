//! A backup is a snapshot in a directory of its own: a log, a checkpoint, and a file that says that it is complete.

use std::io;
use std::path::Path;
use std::sync::Arc;

use ferrymq_commitlog::{self as commitlog, CommitLog, DirLock, FileSystem, OsFs, ReadOnlyLog};
use ferrymq_proto::raft as pb;
use ferrymq_proto::raft::identity::Need;
use tonic::transport::Channel;

use super::generations::LATEST;
use super::inspect::{Inspection, Mark, checksum};
use super::recover::force_new_group;
use crate::host::blocking;
use crate::layout::{BACKUP, LOG};
use crate::log_access::{completed, read_run, wait};
use crate::record_file::{self, RecordFile};
use crate::snapshot::{Snapshots, end_of};
use crate::transfer::{self, Failure, Fetch, Target};
use crate::types::Member;
use crate::{Dialer, Disk, Error, Options, Progress, ReplicaId, peers};

const LOG_OPTIONS: commitlog::Options = commitlog::Options { segment_len: 64 << 20, cache_len: 0 };
const COPY_LEN: usize = 4 << 20;

/// A member that is up to date, and so can be backed up.
pub struct Source {
    pub charter: pb::Charter,
    identity: pb::Identity,
    address: String,
    channel: Channel,
}

fn failed(address: &str, cause: &str) -> Error {
    Error::Refused(format!("cannot back up from {address}: {cause}"))
}

impl Source {
    /// Greets the node whose peer port is at `address`, and checks that it can be backed up.
    pub async fn greet(dialer: &Dialer, address: &str, group: Option<&str>) -> Result<Self, Error> {
        let greeted = peers::greet_as_stranger(dialer, address).await;
        let (report, channel) = greeted.map_err(|status| failed(address, status.message()))?;
        let mut identity = report.identity.unwrap_or_default();
        if let Some(group) = group.filter(|group| *group != identity.group) {
            return Err(failed(address, &format!("it belongs to {}, not {group}", identity.group)));
        }
        let charter = identity.charter.take().filter(|_| report.caught_up);
        let charter = charter.ok_or_else(|| failed(address, &report.trouble))?;
        Ok(Self { charter, identity, address: address.to_owned(), channel })
    }

    /// Fetches everything that the group had committed before the call. An incomplete backup in `dir` is continued.
    pub async fn back_up(self, dir: &Path, rate: u64, show: &(dyn Fn(Progress) + Sync)) -> Result<(), Error> {
        let (pb::Identity { cluster, group, replica, .. }, incarnation) = (self.identity, self.charter.incarnation);
        let (wanted, dir) = (pb::Backup { cluster, group, incarnation, ..Default::default() }, dir.to_owned());
        let (_lock, manifest, target) = blocking(move || begin(&dir, wanted)).await?;
        let client = peers::client(self.channel, incarnation, ReplicaId::default(), ReplicaId(replica));
        let fetch = Fetch { source: transfer::Source::new(client, rate), target: &target, show };
        let snapshot = match fetch.run(true).await {
            Ok(snapshot) => snapshot,
            Err(Failure::Source(cause)) => {
                let cause = format!("{cause}; run the command again to go on, if need be with another --peer");
                return Err(failed(&self.address, &cause));
            }
            Err(Failure::Disk(error)) => return Err(error.into()),
        };
        completed(|done| target.log.truncate(end_of(&snapshot), done)).await?;
        blocking(move || {
            let dir = target.snapshots.dir_of(snapshot.id);
            let sums = snapshot.files.iter().map(|file| Ok((file.name.clone(), checksum(&dir.join(&file.name))?)));
            let checksums = sums.collect::<io::Result<_>>().map_err(commitlog::Error::io("read", &dir))?;
            target.snapshots.adopt(snapshot)?;
            Arc::into_inner(target.log).map(CommitLog::close_for_good).transpose()?;
            Ok(manifest.change(|manifest| manifest.checksums = checksums)?)
        })
        .await
    }
}

fn begin(dir: &Path, wanted: pb::Backup) -> Result<(DirLock, RecordFile<pb::Backup>, Target), Error> {
    let fs: Arc<dyn FileSystem> = Arc::new(OsFs);
    let refused = |cause| Err(Error::Refused(format!("{} {cause}; choose an empty directory", dir.display())));
    match record_file::read::<pb::Backup>(&fs, dir, BACKUP)? {
        Some(found) if found == wanted => {}
        Some(found) if found.checksums.is_empty() => return refused("holds a part of a backup of another group"),
        Some(_) => return refused("holds a backup already"),
        None if !is_empty(dir) => return refused("is not empty"),
        None => {}
    }
    let (lock, log_dir) = (DirLock::acquire(dir)?, dir.join(LOG));
    let manifest = RecordFile::new(&fs, dir, BACKUP, wanted);
    manifest.change(|_| {})?;
    let log = Arc::new(CommitLog::salvage(fs.clone(), &log_dir, LOG_OPTIONS, |_| Ok(()))?.0);
    let snapshots = Arc::new(Snapshots::open(&fs, dir)?);
    let target = Target { log, snapshots, reader: rand::random(), is_new: true, before_cut: Arc::new(|| Ok(())) };
    Ok((lock, manifest, target))
}

/// Whether the directory holds nothing but a lock, or the `lost+found` of a new file system.
fn is_empty(dir: &Path) -> bool {
    OsFs.list(dir).unwrap_or_default().iter().all(|name| name == "lock" || name == "lost+found")
}

/// Makes `dir` the only voter of a new group that holds what the backup does. `options` gets what was found there, and
/// its peers become members that empty disks can join as.
pub fn restore(
    backup: &Path,
    dir: &Path,
    options: impl FnOnce(&Inspection) -> Options,
    mark: Mark<'_>,
    show: &dyn Fn(Progress),
) -> Result<Inspection, Error> {
    if !is_empty(dir) {
        return Err(Error::Refused(format!("{} is not empty; restore into an empty directory", dir.display())));
    }
    if !backup.join(BACKUP).exists() {
        let latest = backup.join(LATEST);
        let cause = match latest.exists() {
            true => format!("holds generations of backups; name one, such as {}", latest.display()),
            false => "holds no backup".to_owned(),
        };
        return Err(Error::Refused(format!("{} {cause}", backup.display())));
    }
    let found = Inspection::of(backup, mark, show)?;
    if let Some(damage) = found.damage.first() {
        return Err(Error::Refused(format!("the backup cannot be used: {damage}")));
    }

    let (fs, options): (Arc<dyn FileSystem>, _) = (Arc::new(OsFs), options(&found));
    options.config()?;
    let disk = Disk::open_with(fs.clone(), DirLock::acquire(dir)?, dir, &options, false)?;
    // This keeps an interrupted restore from leaving a directory that would start with a part of the data.
    disk.require(Need::Admission)?;
    let (survey, entries) = (ReadOnlyLog::new(fs.clone(), &backup.join(LOG))?, found.entries.clone());
    wait(|done| disk.log.restart_at(entries.start, done))?;
    while disk.log.range().end < entries.end {
        let records = read_run(disk.log.range().end..entries.end, COPY_LEN, |index| survey.read(index))?;
        wait(|done| disk.log.append(records, done))?;
        let (done, total) = (disk.log.range().end - entries.start, entries.end - entries.start);
        show(Progress { step: "entries copied".to_owned(), done, total });
    }

    let stored = Snapshots::open(&fs, backup)?;
    let snapshot = stored.current.get();
    let (from, to) = (stored.dir_of(snapshot.id), disk.snapshots.dir_of(snapshot.id));
    let copy = |name: &str| std::fs::copy(from.join(name), to.join(name)).and_then(|_| fs.open(&to.join(name))?.sync());
    let copied = fs.create_dir(&to).and_then(|()| snapshot.files.iter().try_for_each(|file| copy(&file.name)));
    copied.and_then(|()| fs.sync_dir(&to)).map_err(commitlog::Error::io("write", &to))?;
    disk.snapshots.adopt(snapshot)?;

    let member_of = |(&node_id, address): (_, &String)| {
        let non_voter = found.membership.nodes().any(|(_, member)| member.node_id == node_id && member.non_voter);
        (node_id, Member { node_id, address: address.clone(), non_voter, ..Member::default() })
    };
    // The group that was backed up may still be running, so this one does not supersede it.
    let lineage = pb::Charter { restored_from: found.incarnation, ..Default::default() };
    force_new_group(&disk, &options, found.term, options.peers.iter().map(member_of).collect(), lineage, None)?;
    Ok(found)
}
