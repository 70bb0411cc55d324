//! A device with what every read shares: counting, cancellation, the journal and background threads.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{Receiver, Sender, SyncSender, channel, sync_channel};
use std::sync::{Arc, Mutex, OnceLock};
use std::thread;

use crate::journal::Journal;
use crate::{Buffer, Device, Error, Result};

/// How many reads one device can have in flight. The threads only wait; they do not decode.
const READER_THREADS: usize = 16;

struct Job {
    disk: Arc<Disk>,
    buffer: Buffer,
    offset: u64,
    reply: SyncSender<Result<Buffer>>,
}

/// The device as it is, without its journal.
pub(crate) struct RawDisk {
    pub device: Box<dyn Device>,
    bytes_read: AtomicU64,
    cancelled: AtomicBool,
}

impl RawDisk {
    pub fn read(&self, buffer: &mut [u8], offset: u64) -> Result<()> {
        if self.cancelled.load(Relaxed) {
            return Err(Error::Cancelled);
        }
        self.bytes_read.fetch_add(buffer.len() as u64, Relaxed);
        self.device.read_at(buffer, offset).map_err(|cause| Error::Read { offset, cause })
    }

    pub fn read_new(&self, offset: u64, len: usize) -> Result<Buffer> {
        let mut buffer = Buffer::new(len);
        self.read(&mut buffer, offset).map(|()| buffer)
    }

    fn read_cached(&self, buffer: &mut [u8], offset: u64) -> bool {
        let done = !self.cancelled.load(Relaxed) && self.device.read_cached_at(buffer, offset);
        self.bytes_read.fetch_add(if done { buffer.len() as u64 } else { 0 }, Relaxed);
        done
    }
}

pub(crate) struct Disk {
    pub raw: RawDisk,
    pub journal: OnceLock<Journal>,
    has_waited: AtomicBool,
    readers: OnceLock<Sender<Job>>,
}

impl Disk {
    pub fn new(device: impl Device) -> Arc<Self> {
        Arc::new(Self {
            raw: RawDisk {
                device: Box::new(device),
                bytes_read: AtomicU64::new(0),
                cancelled: AtomicBool::new(false),
            },
            journal: OnceLock::new(),
            has_waited: AtomicBool::new(false),
            readers: OnceLock::new(),
        })
    }

    pub fn size(&self) -> u64 {
        self.raw.device.size()
    }

    pub fn reads_ahead(&self) -> bool {
        self.raw.device.reads_ahead()
    }

    pub fn bytes_read(&self) -> u64 {
        self.raw.bytes_read.load(Relaxed)
    }

    pub fn cancel(&self) {
        self.raw.cancelled.store(true, Relaxed);
    }

    pub fn read(&self, buffer: &mut [u8], offset: u64) -> Result<()> {
        match self.journal.get() {
            Some(journal) => journal.read(&self.raw, buffer, offset),
            None => self.raw.read(buffer, offset),
        }
    }

    pub fn read_new(&self, offset: u64, len: usize) -> Result<Buffer> {
        let mut buffer = Buffer::unaligned(len);
        self.read(&mut buffer, offset).map(|()| buffer)
    }

    pub fn read_cached(&self, buffer: &mut [u8], offset: u64) -> bool {
        let is_logged = self.journal.get().is_some_and(|it| it.covers(offset, buffer.len()));
        let done = !is_logged && self.raw.read_cached(buffer, offset);
        if !done {
            self.has_waited.store(true, Relaxed);
        }
        done
    }

    /// Whether any bytes have been missing from the page cache.
    pub fn has_waited(&self) -> bool {
        self.has_waited.load(Relaxed)
    }

    /// Fills `buffer` on another thread. If no thread can be started, reads at once.
    pub fn read_in_background(
        self: &Arc<Self>,
        buffer: Buffer,
        offset: u64,
    ) -> Receiver<Result<Buffer>> {
        let (reply, answer) = sync_channel(1);
        let job = Job { disk: Arc::clone(self), buffer, offset, reply };
        if let Err(unsent) = self.readers.get_or_init(start_readers).send(job) {
            unsent.0.run();
        }
        answer
    }
}

impl Job {
    fn run(mut self) {
        let outcome = self.disk.read(&mut self.buffer, self.offset);
        // A scan that stopped early no longer listens.
        let _ = self.reply.send(outcome.map(|()| self.buffer));
    }
}

/// The threads end when the disk, and with it the sender, is dropped.
fn start_readers() -> Sender<Job> {
    let (sender, jobs) = channel::<Job>();
    let jobs = Arc::new(Mutex::new(jobs));
    for _ in 0..READER_THREADS {
        let jobs = Arc::clone(&jobs);
        let next = move || jobs.lock().ok()?.recv().ok();
        let serve = move || std::iter::from_fn(next).for_each(Job::run);
        if thread::Builder::new().name("ldiskfs-read".into()).spawn(serve).is_err() {
            break;
        }
    }
    sender
}
