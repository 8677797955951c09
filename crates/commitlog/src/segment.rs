//! One segment file: its name, its header, and the table that says where each frame starts.

use std::ops::Range;
use std::path::{Path, PathBuf};

use bytes::{Buf, BufMut, Bytes};
use parking_lot::RwLock;

use crate::frame::{self, Header, Salt};
use crate::{Error, FORMAT_VERSION, File, FileSystem, Record};

const MAGIC: &[u8; 8] = b"FERRYLOG";
const TABLE_MAGIC: &[u8; 8] = b"FERRYIDX";
pub(crate) const HEADER_LEN: usize = 48;
/// The table entry of a frame whose header is lost.
pub(crate) const HOLE: u32 = 0;

/// A segment overrides all records from `first` on in the segments that sort before it. So cutting the log, or
/// patching it, is one atomic step: the creation of a segment.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct SegmentId {
    pub serial: u64,
    pub first: u64,
}

impl SegmentId {
    pub fn parse(stem: &str) -> Option<Self> {
        let (serial, first) = stem.split_once('-')?;
        Some(Self { serial: serial.parse().ok()?, first: first.parse().ok()? })
    }

    pub fn path(self, dir: &Path) -> PathBuf {
        dir.join(format!("{:010}-{:015}.log", self.serial, self.first))
    }

    pub fn table_path(self, dir: &Path) -> PathBuf {
        self.path(dir).with_extension("idx")
    }

    pub fn remove(self, fs: &dyn FileSystem, dir: &Path) -> Result<(), Error> {
        let paths = [self.table_path(dir), self.path(dir)];
        paths.iter().try_for_each(|path| fs.remove_if_there(path).map_err(Error::io("remove", path)))
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct SegmentHeader {
    pub id: SegmentId,
    pub salt: Salt,
    /// The first index of the whole log when this segment began.
    pub log_start: u64,
    /// The file's length when it began, which its records stay within. The newest segment is never shorter.
    pub initial_len: u32,
}

impl SegmentHeader {
    pub fn encode(&self) -> Vec<u8> {
        let mut bytes = MAGIC.to_vec();
        bytes.put_u32_le(FORMAT_VERSION);
        bytes.put_u32_le(self.salt.0);
        bytes.put_u64_le(self.id.serial);
        bytes.put_u64_le(self.id.first);
        bytes.put_u64_le(self.log_start);
        bytes.put_u32_le(self.initial_len);
        bytes.put_u32_le(crc32fast::hash(&bytes));
        bytes
    }

    fn read(file: &dyn File, path: &Path, id: SegmentId) -> Result<Self, Error> {
        let mut bytes = [0; HEADER_LEN];
        read_at(file, path, &mut bytes, 0)?;
        let Some(mut fields) = bytes.strip_prefix(MAGIC) else {
            return Err(Error::damaged(path, "it does not begin like a segment"));
        };
        let version = fields.get_u32_le();
        let header = Self {
            salt: Salt(fields.get_u32_le()),
            id: SegmentId { serial: fields.get_u64_le(), first: fields.get_u64_le() },
            log_start: fields.get_u64_le(),
            initial_len: fields.get_u32_le(),
        };
        if fields.get_u32_le() == crc32fast::hash(&bytes[..HEADER_LEN - 4]) {
            Error::check_version(path, version)?;
        }
        if header.encode() != bytes || header.id != id {
            return Err(Error::damaged(path, "its header does not match its checksum or its name"));
        }
        Ok(header)
    }
}

pub(crate) struct Segment {
    pub header: SegmentHeader,
    pub path: PathBuf,
    pub file: Box<dyn File>,
    /// Where each written frame starts, from `header.id.first` on.
    pub table: RwLock<Vec<u32>>,
}

impl Segment {
    /// Opens the file and checks its header, but leaves the table empty.
    pub fn open(fs: &dyn FileSystem, dir: &Path, id: SegmentId) -> Result<Self, Error> {
        let path = id.path(dir);
        let file = fs.open(&path).map_err(Error::reading(&path))?;
        let header = SegmentHeader::read(&*file, &path, id)?;
        Ok(Self { header, path, file, table: RwLock::default() })
    }

    /// The index after the last frame in its table.
    pub fn end(&self) -> u64 {
        self.header.id.first + self.table.read().len() as u64
    }

    pub fn read(&self, index: u64) -> Result<Record, Error> {
        let header = self.frame_header(index)?;
        let payload = self.read_data(index, 0..header.payload_len())?;
        header.record(index, &payload).ok_or_else(|| self.damage_at(index))
    }

    pub fn frame_header(&self, index: u64) -> Result<Header, Error> {
        let mut header = [0; frame::HEADER_LEN];
        read_at(&*self.file, &self.path, &mut header, self.frame_start(index)?)?;
        Header::decode(&header, self.header.salt).ok_or_else(|| self.damage_at(index))
    }

    fn damage_at(&self, index: u64) -> Error {
        Error::damaged(&self.path, format!("record {index} does not match its checksum"))
    }

    pub fn read_data(&self, index: u64, range: Range<usize>) -> Result<Bytes, Error> {
        let start = self.frame_start(index)? + (frame::HEADER_LEN + range.start) as u64;
        let mut bytes = vec![0; range.len()];
        read_at(&*self.file, &self.path, &mut bytes, start)?;
        Ok(bytes.into())
    }

    pub fn write_at(&self, bytes: &[u8], offset: usize) -> Result<(), Error> {
        self.file.write_at(bytes, offset as u64).map_err(Error::io("write", &self.path))
    }

    pub fn sync(&self) -> Result<(), Error> {
        self.file.sync().map_err(Error::io("sync", &self.path))
    }

    /// Saves the table beside the segment. Its bytes are not synced, since a scan can rebuild them. Its name
    /// must be, as the evidence that a later segment exists.
    pub fn save_table(&self, fs: &dyn FileSystem, dir: &Path) -> Result<(), Error> {
        let mut bytes = TABLE_MAGIC.to_vec();
        bytes.put_u32_le(FORMAT_VERSION);
        self.table.read().iter().for_each(|&start| bytes.put_u32_le(start));
        bytes.put_u32_le(self.header.salt.checksum(&bytes));
        let path = self.header.id.table_path(dir);
        fs.create(&path).and_then(|file| file.write_at(&bytes, 0)).map_err(Error::io("write", &path))
    }

    /// Reads the table that was saved beside the segment. It returns `None` if that is missing or damaged.
    pub fn saved_table(&self, fs: &dyn FileSystem, dir: &Path) -> Option<Vec<u32>> {
        let bytes = fs.open(&self.header.id.table_path(dir)).and_then(|file| file.read_all()).ok()?;
        let (checked, crc) = bytes.split_last_chunk::<4>()?;
        let starts = checked.strip_prefix(TABLE_MAGIC)?.strip_prefix(&FORMAT_VERSION.to_le_bytes())?;
        (self.header.salt.checksum(checked) == u32::from_le_bytes(*crc))
            .then(|| starts.as_chunks::<4>().0.iter().copied().map(u32::from_le_bytes).collect())
    }

    fn frame_start(&self, index: u64) -> Result<u64, Error> {
        let start = self.table.read().get((index - self.header.id.first) as usize).copied();
        match start {
            Some(HOLE) => Err(self.damage_at(index)),
            Some(start) => Ok(start.into()),
            None => Err(Error::damaged(
                &self.path,
                format!("record {index} is not in it, or the segment after it is missing"),
            )),
        }
    }
}

fn read_at(file: &dyn File, path: &Path, buffer: &mut [u8], offset: u64) -> Result<(), Error> {
    file.read_at(buffer, offset).map_err(Error::reading(path))
}
