//! A state machine that lists its commands, and keeps across a restart only what it has flushed.

use std::io;
use std::path::Path;
use std::sync::Arc;

use bytes::{Buf, BufMut, Bytes};
use ferrymq_commitlog::{FileSystem, OsFs, Register};
use ferrymq_raft::{CommittedBatch, Durable, Flush, StateMachine, Stored};
use parking_lot::Mutex;

const FILE: &str = "list";
/// Added to an index, it makes the command that raises the floor to there.
pub const TRIM: u64 = 1 << 62;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Item {
    /// The first eight bytes of the command.
    pub command: u64,
    pub index: u64,
    pub start: usize,
    pub time_millis: u64,
}

/// What a test sees of a machine, and the faults that it sets.
#[derive(Default)]
pub struct List {
    pub items: Vec<Item>,
    /// Commands that were applied since the machine was opened.
    pub applied: usize,
    /// Items that are durable.
    pub flushed: usize,
    pub unknown_command: Option<u64>,
    pub fail_next_flush: bool,
}

pub struct ListMachine {
    pub list: Arc<Mutex<List>>,
    /// A command on which it has a bug.
    pub panics_at: Option<u64>,
    fs: Arc<dyn FileSystem>,
    file: Register,
    mark: Option<Bytes>,
}

impl ListMachine {
    pub fn open(fs: Arc<dyn FileSystem>, dir: &Path) -> io::Result<Self> {
        fs.create_dir(dir)?;
        let file = Register::new(fs.clone(), dir, FILE);
        let mut machine = Self { list: Arc::default(), panics_at: None, file, fs, mark: None };
        machine.load()?;
        Ok(machine)
    }

    /// Reads the mark of the state in `dir`, as the offline commands do.
    pub fn mark_in(dir: &Path) -> io::Result<Option<Bytes>> {
        Ok(Self::open(Arc::new(OsFs), dir)?.mark)
    }

    fn load(&mut self) -> io::Result<()> {
        let mut bytes = read(&self.file)?;
        let item = |bytes: &mut Bytes| {
            let [command, index, start, time_millis] = [(); 4].map(|()| bytes.get_u64());
            Item { command, index, start: start as usize, time_millis }
        };
        let items: Vec<_> = (0..bytes.try_get_u64().unwrap_or(0)).map(|_| item(&mut bytes)).collect();
        *self.list.lock() = List { flushed: items.len(), items, ..List::default() };
        self.mark = Some(bytes).filter(|mark| !mark.is_empty());
        Ok(())
    }
}

impl StateMachine for ListMachine {
    /// The command's index in the list.
    type Outcome = usize;

    fn apply(&mut self, batch: CommittedBatch<'_>) -> io::Result<Vec<usize>> {
        let list = &mut *self.list.lock();
        let first = list.items.len();
        for mut found in batch.commands() {
            let command = found.bytes.get_u64();
            assert!(self.panics_at != Some(command), "a bug at command {command}");
            if list.unknown_command == Some(command) {
                return Err(io::Error::new(io::ErrorKind::Unsupported, format!("command {command} is unknown")));
            }
            list.items.push(Item { command, index: batch.index, start: found.start, time_millis: batch.time_millis });
            list.applied += 1;
        }
        Ok((first..list.items.len()).collect())
    }
}

impl Durable for ListMachine {
    fn mark(&self) -> io::Result<Option<Bytes>> {
        Ok(self.mark.clone())
    }

    fn dirty_len(&self) -> usize {
        let list = self.list.lock();
        (list.items.len() - list.flushed) * size_of::<Item>()
    }

    fn flush(&mut self, mark: Bytes) -> Flush {
        let (list, file, items) = (self.list.clone(), self.file.clone(), self.list.lock().items.clone());
        Box::new(move || {
            if std::mem::take(&mut list.lock().fail_next_flush) {
                return Err(io::Error::other("injected flush failure"));
            }
            let mut bytes = Vec::new();
            bytes.put_u64(items.len() as u64);
            let fields = items.iter().flat_map(|item| [item.command, item.index, item.start as u64, item.time_millis]);
            fields.for_each(|field| bytes.put_u64(field));
            bytes.put_slice(&mark);
            file.write(&bytes)?;
            list.lock().flushed = items.len();
            Ok(())
        })
    }

    fn floor(&self) -> u64 {
        self.list.lock().items.iter().rev().find_map(|item| item.command.checked_sub(TRIM)).unwrap_or(0)
    }

    fn restore(&mut self, dir: &Path) -> io::Result<()> {
        self.file.write(&read(&Register::new(self.fs.clone(), dir, FILE))?)?;
        self.load()
    }

    fn stored(&self) -> Arc<dyn Stored> {
        Arc::new(StoredList { fs: self.fs.clone(), file: self.file.clone() })
    }
}

struct StoredList {
    fs: Arc<dyn FileSystem>,
    file: Register,
}

impl Stored for StoredList {
    fn checkpoint(&self, dir: &Path) -> io::Result<()> {
        self.fs.create_dir(dir)?;
        Ok(Register::new(self.fs.clone(), dir, FILE).write(&read(&self.file)?)?)
    }

    fn verify(&self, _from: &[u8], _len: usize) -> io::Result<Option<Vec<u8>>> {
        read(&self.file).map(|_| None)
    }
}

fn read(file: &Register) -> io::Result<Bytes> {
    let kind = |is_damage| if is_damage { io::ErrorKind::InvalidData } else { io::ErrorKind::Other };
    file.read().map(Option::unwrap_or_default).map_err(|error| io::Error::new(kind(error.is_damage()), error))
}
