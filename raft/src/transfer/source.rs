//! A receiver's calls to the source of a snapshot. It checks what arrives, and keeps the pace.
//!
//! The rate is on top of what it takes to gain on the source's log, so no load outruns a transfer.

use std::ops::Range;
use std::time::Duration;

use bytes::Bytes;
use ferrymq_commitlog::Record;
use ferrymq_proto::raft as pb;
use tokio::time::timeout;
use tonic::{Response, Status};

use super::Pace;
use crate::codec::decode_record;
use crate::peers::Client;

/// How long a call may take. A source whose disk hangs still answers pings, so the connection would not break.
const CALL_TIMEOUT: Duration = Duration::from_secs(30);
/// How often a receiver that waits for its pace looks how the source's log has grown.
const LOOK_INTERVAL: Duration = Duration::from_millis(250);
/// Each byte that the source's log gains allows this many, so the backlog halves in each round.
const GAIN: u64 = 2;

pub(crate) struct Source {
    client: Client,
    pace: Pace,
    gain: u64,
    /// How many bytes the source's log had gained, as of its last answer.
    appended_len: Option<u64>,
}

async fn call<T>(call: impl Future<Output = Result<Response<T>, Status>>) -> Result<T, Status> {
    Ok(timeout(CALL_TIMEOUT, call).await.map_err(|_| Status::deadline_exceeded("no answer"))??.into_inner())
}

/// Returns the answer, with its records checked and taken out.
pub(crate) async fn read_records(
    source: &mut Client,
    request: pb::ReadLogRequest,
) -> Result<(Vec<Record>, pb::ReadLogResponse), Status> {
    let mut answer = call(source.read_log(request)).await?;
    let records = answer.records.drain(..).zip(request.start..).map(|(sent, index)| {
        let record = Record { meta: sent.meta, data: sent.data };
        let is_whole = record.checksum() == sent.checksum && decode_record(record.clone())?.log_id.index == index;
        is_whole.then_some(record).ok_or_else(|| Status::data_loss(format!("entry {index} has arrived damaged")))
    });
    Ok((records.collect::<Result<_, Status>>()?, answer))
}

impl Source {
    /// `rate` is in bytes a second.
    pub fn new(client: Client, rate: u64) -> Self {
        Self { client, pace: Pace::new(rate), gain: GAIN, appended_len: None }
    }

    /// Asks where the source's log stands.
    pub async fn look(&mut self) -> Result<pb::ReadLogResponse, Status> {
        Ok(self.ask(0..0, None).await?.1)
    }

    /// Reads the start of `entries`. With the id of a snapshot, it fails rather than skip an entry of that snapshot.
    pub async fn read(
        &mut self,
        entries: Range<u64>,
        snapshot: Option<u64>,
    ) -> Result<(Vec<Record>, pb::ReadLogResponse), Status> {
        let (records, answer) = self.ask(entries, snapshot).await?;
        self.keep_pace(records.iter().map(Record::stored_len).sum()).await?;
        Ok((records, answer))
    }

    pub async fn open_snapshot(&mut self, request: pb::OpenSnapshotRequest) -> Result<pb::Snapshot, Status> {
        call(self.client.open_snapshot(request)).await
    }

    /// The entries after a checkpoint must still be there once its files have arrived. From now on the pace is such
    /// that less than half of a log of `log_len` bytes is replaced meanwhile.
    pub fn expect_files(&mut self, files_len: u64, log_len: u64) {
        self.gain = GAIN.saturating_mul((files_len / log_len.max(1)).saturating_add(1));
    }

    pub async fn read_chunk(&mut self, id: u64, file: &str, offset: u64) -> Result<Bytes, Status> {
        self.look().await?;
        let request = pb::ReadSnapshotRequest { id, file: file.to_owned(), offset, len: self.pace.piece_len() as u32 };
        let pb::Chunk { data, checksum } = call(self.client.read_snapshot(request)).await?;
        if data.is_empty() || crc32fast::hash(&data) != checksum {
            return Err(Status::data_loss(format!("a part of {file} has arrived damaged")));
        }
        self.keep_pace(data.len()).await?;
        Ok(data)
    }

    async fn ask(
        &mut self,
        Range { start, end }: Range<u64>,
        snapshot: Option<u64>,
    ) -> Result<(Vec<Record>, pb::ReadLogResponse), Status> {
        let request = pb::ReadLogRequest { start, end, len_max: self.pace.piece_len() as u32, snapshot };
        let (records, answer) = read_records(&mut self.client, request).await?;
        if let Some(before) = self.appended_len.replace(answer.appended_len) {
            self.pace.allow(answer.appended_len.saturating_sub(before).saturating_mul(self.gain));
        }
        Ok((records, answer))
    }

    async fn keep_pace(&mut self, len: usize) -> Result<(), Status> {
        self.pace.charge(len);
        while !self.pace.wait(LOOK_INTERVAL).await {
            self.look().await?;
        }
        Ok(())
    }
}
