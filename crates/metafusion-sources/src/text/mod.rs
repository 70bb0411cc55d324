//! Reads files of records on many threads, for listings and for GUFI's traces.
//!
//! A thread takes a file, reads a chunk of whole records from it, and puts the file back before it
//! parses. So one file keeps many cores busy, even from a pipe, and several are unpacked at once.

mod number;
mod storage;

use std::io::Read;
use std::sync::Arc;

use arrow_array::RecordBatch;
use metafusion_schema::{Cancel, FileColumn, FilesBuilder, Progress};
use parking_lot::Mutex;

pub use self::number::{last_digits, parse_signed, parse_unsigned};
pub use self::storage::{LocalStorage, Storage};
use crate::queue::Queue;
use crate::{BadRecord, Error, Reader, Reading, Request, Result};

/// It is also the longest record.
const CHUNK_BYTES: usize = 1 << 20;
/// How many lines of title and header may come before the first record.
pub const MAX_PREAMBLE: usize = 10;

/// A kind of file.
pub trait Format: Send + Sync + 'static {
    /// How one file writes its records.
    type Dialect: Dialect;

    fn knows(&self, column: FileColumn) -> bool;

    /// Looks at the start of a file. Gives its dialect, and how many bytes precede its records.
    fn sniff(&self, head: &[u8], is_whole: bool) -> Result<(Self::Dialect, usize), Fault>;
}

pub trait Dialect: Send + Sync + 'static {
    /// The byte that line numbers count.
    fn terminator(&self) -> u8;

    /// The length of the whole records at the start of `bytes`.
    fn whole_records(&self, bytes: &[u8]) -> usize;

    /// Adds the rows of whole records. After a bad one it goes on if `on_fault` returns true.
    fn parse(
        &self,
        records: &[u8],
        rows: &mut FilesBuilder,
        on_fault: &mut dyn FnMut(Fault) -> bool,
    );
}

/// A bad record.
#[derive(Debug)]
pub struct Fault {
    /// Where it starts in the bytes given.
    pub offset: usize,
    /// The field's position, counted from 0, and its name.
    pub column: (usize, String),
    pub expected: String,
    pub found: String,
}

/// Some bytes of a record, for a message.
pub fn excerpt(bytes: &[u8]) -> String {
    let more = if bytes.len() > 60 { "…" } else { "" };
    match bytes {
        [] => "nothing".into(),
        _ => format!("{:?}{more}", String::from_utf8_lossy(&bytes[..bytes.len().min(60)])),
    }
}

struct OpenFile<D> {
    name: Arc<str>,
    bytes: Box<dyn Read + Send>,
    dialect: Option<Arc<D>>,
    /// What was read past the last whole record.
    carried: Vec<u8>,
    lines_before: u64,
    chunks_before: usize,
}

enum Input<D> {
    Closed(String),
    Open(OpenFile<D>),
}

/// Whole records, at `buffer[start..]`.
struct Chunk<D> {
    name: Arc<str>,
    dialect: Arc<D>,
    start: usize,
    lines_before: u64,
    number: usize,
}

/// The bad records that were passed over, as the user asked.
#[derive(Default)]
struct Skipped {
    count: u64,
    first: Option<BadRecord>,
}

pub struct TextReading<F: Format> {
    format: F,
    storage: Arc<dyn Storage>,
    request: Request,
    queue: Queue<Input<F::Dialect>>,
    /// One empty file among many is normal, but alone it suggests a failed export.
    is_one_file: bool,
    skipped: Option<Mutex<Skipped>>,
    /// How many readers are at work. The last tells of the skipped records.
    readers: Mutex<usize>,
}

impl<F: Format> TextReading<F> {
    pub fn start(
        format: F,
        storage: Arc<dyn Storage>,
        mut files: Vec<String>,
        skips_bad: bool,
        mut request: Request,
    ) -> Arc<dyn Reading> {
        let is_one_file = files.len() == 1;
        // Too few files are divided by chunk: each reader reads them all, and parses its own.
        if let Some(share) = request.share.take_if(|it| files.len() >= it.count.get()) {
            files = files.into_iter().skip(share.position).step_by(share.count.get()).collect();
        }
        let queue = Queue::new(files.into_iter().rev().map(Input::Closed).collect());
        let skipped = skips_bad.then(Mutex::default);
        let reading = Arc::new(Self {
            format,
            storage,
            request,
            queue,
            is_one_file,
            skipped,
            readers: Mutex::new(0),
        });
        reading.request.monitor.watch(&reading);
        reading
    }

    /// Reads the next whole records of some file into `buffer`.
    fn next_chunk(&self, buffer: &mut Vec<u8>) -> Result<Option<Chunk<F::Dialect>>> {
        let Some((input, turn)) = self.queue.take()? else { return Ok(None) };
        let mut file = match input {
            Input::Open(file) => file,
            Input::Closed(name) => {
                let bytes = self.storage.open(&name).and_then(storage::decompressed);
                let name: Arc<str> =
                    if name == "-" { "standard input".into() } else { name.into() };
                OpenFile {
                    bytes: bytes.map_err(|cause| Error::io(&name, cause))?,
                    name,
                    dialect: None,
                    carried: Vec::new(),
                    lines_before: 0,
                    chunks_before: 0,
                }
            }
        };
        let is_last = file.fill(buffer)?;
        let (dialect, start) = match &file.dialect {
            Some(dialect) => (Arc::clone(dialect), 0),
            None => {
                let (dialect, start) = self.sniff(&file.name, buffer, is_last)?;
                (Arc::clone(file.dialect.insert(dialect.into())), start)
            }
        };
        let chunk = Chunk {
            name: Arc::clone(&file.name),
            dialect,
            start,
            lines_before: file.lines_before,
            number: file.chunks_before,
        };
        file.chunks_before += 1;
        if !is_last {
            let end = start + chunk.dialect.whole_records(&buffer[start..]);
            if end == 0 {
                let line = file.lines_before + 1;
                let problem = format!(
                    "line {line}: a record is over the limit of 1 MiB; check the layout, and for an unclosed quote"
                );
                return Err(Error::refused(&file.name, problem));
            }
            file.carried.clear();
            file.carried.extend_from_slice(&buffer[end..]);
            buffer.truncate(end);
            file.lines_before += count(chunk.dialect.terminator(), buffer);
            turn.add([Input::Open(file)]);
        }
        Ok(Some(chunk))
    }

    fn sniff(&self, name: &str, head: &[u8], is_whole: bool) -> Result<(F::Dialect, usize)> {
        let foreign = match head {
            [0xFF, 0xFE, ..] | [0xFE, 0xFF, ..] => Some("it is UTF-16; save it as UTF-8"),
            _ if head.starts_with(crate::gufi::sqlite::MAGIC) => {
                Some("it is an SQLite database; of a GUFI index, give the directory")
            }
            [b'B', b'Z', b'h', b'1'..=b'9', 0x31, ..]
            | [0xFD, b'7', b'z', b'X', b'Z', ..]
            | [b'P', b'K', 3, 4, ..] => {
                Some("only gzip and zstd are unpacked; unpack it first, or into a pipe, and read -")
            }
            _ if head.trim_ascii_end().contains(&b'\r')
                && memchr::memchr2(b'\n', 0, head).is_none() =>
            {
                Some("its lines end in CR alone; end them with LF or CRLF")
            }
            _ => None,
        };
        if head.is_empty() && self.is_one_file {
            self.request.monitor.notice(format!("{name} is empty"));
        }
        foreign.map_or(Ok(()), |problem| Err(Error::refused(name, problem)))?;
        let text = head.strip_prefix("\u{FEFF}".as_bytes()).unwrap_or(head);
        match self.format.sniff(text, is_whole) {
            Ok((dialect, start)) => Ok((dialect, head.len() - text.len() + start)),
            Err(fault) => {
                let record = bad_record(name, 1 + count(b'\n', &text[..fault.offset]), fault);
                Err(match self.skipped {
                    None => Box::new(record).into(),
                    Some(_) => Error::refused(
                        name,
                        format!(
                            "it starts with no good record, so none is skipped: is the layout wrong? The first is {record}"
                        ),
                    ),
                })
            }
        }
    }

    fn parse(
        &self,
        chunk: &Chunk<F::Dialect>,
        buffer: &[u8],
        rows: &mut FilesBuilder,
    ) -> Result<()> {
        let (mut first, mut faults) = (None, 0);
        chunk.dialect.parse(&buffer[chunk.start..], rows, &mut |fault| {
            first.get_or_insert(fault);
            faults += 1;
            self.skipped.is_some()
        });
        let Some(fault) = first else { return Ok(()) };
        let line = chunk.lines_before
            + 1
            + count(chunk.dialect.terminator(), &buffer[..chunk.start + fault.offset]);
        let record = bad_record(&chunk.name, line, fault);
        let Some(skipped) = &self.skipped else { return Err(Box::new(record).into()) };
        let mut skipped = skipped.lock();
        skipped.count += faults;
        skipped.first = skipped
            .first
            .take()
            .into_iter()
            .chain([record])
            .min_by_key(|it| (it.file.clone(), it.line));
        Ok(())
    }
}

impl<D> OpenFile<D> {
    /// Fills `buffer` with what was carried and what follows. Says whether the file has ended.
    fn fill(&mut self, buffer: &mut Vec<u8>) -> Result<bool> {
        // Resizing clears only the short tail that the last chunk cut off.
        buffer.resize(CHUNK_BYTES, 0);
        let mut len = self.carried.len();
        buffer[..len].copy_from_slice(&self.carried);
        while len < CHUNK_BYTES {
            match self.bytes.read(&mut buffer[len..]) {
                Ok(0) => break,
                Ok(more) => len += more,
                Err(cause) if cause.kind() == std::io::ErrorKind::Interrupted => {}
                Err(cause) => return Err(Error::io(&self.name, cause)),
            }
        }
        buffer.truncate(len);
        Ok(len < CHUNK_BYTES)
    }
}

fn count(byte: u8, bytes: &[u8]) -> u64 {
    memchr::memchr_iter(byte, bytes).count() as u64
}

fn bad_record(
    file: &str,
    line: u64,
    Fault { column: (index, name), expected, found, .. }: Fault,
) -> BadRecord {
    BadRecord { file: file.into(), line, column: index + 1, name, expected, found }
}

impl<F: Format> Cancel for TextReading<F> {
    fn cancel(&self) {
        self.queue.cancel();
    }
}

impl<F: Format> Reading for TextReading<F> {
    fn reader(self: Arc<Self>) -> Box<dyn Reader> {
        *self.readers.lock() += 1;
        let rows = FilesBuilder::new(self.request.projection.clone(), CHUNK_BYTES / 80, |column| {
            self.format.knows(column)
        });
        Box::new(TextReader { reading: self, rows, buffer: Vec::new() })
    }
}

struct TextReader<F: Format> {
    reading: Arc<TextReading<F>>,
    rows: FilesBuilder,
    buffer: Vec<u8>,
}

impl<F: Format> Reader for TextReader<F> {
    fn next_batch(&mut self) -> Result<Option<RecordBatch>> {
        let Some(chunk) = self.reading.next_chunk(&mut self.buffer)? else { return Ok(None) };
        if self.reading.request.share.is_none_or(|it| it.has(chunk.number)) {
            self.reading.parse(&chunk, &self.buffer, &mut self.rows)?;
        }
        self.reading
            .request
            .monitor
            .add_progress(Progress { done: self.rows.len() as u64, total: 0 });
        Ok(Some(self.rows.finish()?))
    }
}

impl<F: Format> Drop for TextReader<F> {
    fn drop(&mut self) {
        let mut readers = self.reading.readers.lock();
        *readers -= 1;
        let skipped = self
            .reading
            .skipped
            .iter()
            .filter(|_| *readers == 0)
            .map(|it| std::mem::take(&mut *it.lock()))
            .next();
        if let Some(Skipped { count, first: Some(first) }) = skipped {
            self.reading.request.monitor.skipped(count);
            let plural = if count == 1 { "" } else { "s" };
            self.reading
                .request
                .monitor
                .notice(format!("skipped {count} bad record{plural}; the first is {first}"));
        }
    }
}
