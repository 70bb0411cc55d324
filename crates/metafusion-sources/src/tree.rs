//! A parallel traversal of directories, for the walk and for GUFI's index.
//!
//! Directories are opened relative to an open ancestor, one name at a time. So no path is too
//! long, and a directory swapped for a symbolic link is not followed.

use std::ffi::CStr;
use std::fmt::Display;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;
use std::sync::Arc;

use arrow_array::RecordBatch;
use metafusion_schema::text::escape;
use metafusion_schema::{Cancel, FileColumn, FilesBuilder, Part, Progress};
use rustix::fs::{self, FileType, Mode, OFlags, RawDir};
use rustix::io::Errno;

use crate::queue::Queue;
use crate::{Error, Reader, Reading, Request, Result};

const ENTRY_BUFFER_BYTES: usize = 32 << 10;
/// Below this depth only every so many directories stay open, so that descriptors last.
const OPEN_LEVELS: usize = 48;
const MAX_DIRECTORIES_PER_BATCH: usize = 2048;

/// An open directory.
pub struct Directory {
    fd: Arc<OwnedFd>,
    /// Within the source, ending with a slash.
    pub path: Vec<u8>,
    depth: usize,
    /// The open ancestor that its children are opened from, and the length of that one's path.
    anchor: (Arc<OwnedFd>, usize),
    /// A mark that the parent passed down.
    pub inherited: Option<usize>,
}

enum Task {
    /// A directory to open, as a child of the one that its fields describe.
    Open { path: Vec<u8>, depth: usize, anchor: (Arc<OwnedFd>, usize), inherited: Option<usize> },
    /// A directory with more entries to read.
    Continue(Arc<Directory>),
}

/// Some of a directory's entries, without dots.
#[derive(Default)]
pub struct Entries {
    names: Vec<u8>,
    ends: Vec<(usize, FileType)>,
    /// Whether these are the directory's first.
    pub are_first: bool,
    /// Whether no more follow.
    pub are_last: bool,
}

impl Entries {
    /// The type is `Unknown` where the file system does not say.
    pub fn iter(&self) -> impl Iterator<Item = (&CStr, FileType)> {
        let starts = std::iter::once(0).chain(self.ends.iter().map(|&(end, _)| end));
        starts.zip(&self.ends).filter_map(|(start, &(end, kind))| {
            Some((CStr::from_bytes_until_nul(&self.names[start..end]).ok()?, kind))
        })
    }
}

/// What a traversal does in each directory. Each thread has its own.
pub trait Visitor: Clone + Send + Sync + 'static {
    /// Whether the source has this column at all.
    fn knows(column: FileColumn) -> bool;

    /// Adds the rows for some entries, and the subdirectories to go on with.
    fn visit(&mut self, directory: &Directory, entries: &Entries, out: &mut Output);
}

/// Where a visitor puts what it finds.
pub struct Output<'a> {
    pub rows: &'a mut FilesBuilder,
    pub request: &'a Request,
    source: &'a Arc<str>,
    below: &'a mut Vec<Task>,
}

impl Output<'_> {
    /// Queues a subdirectory, and passes it a mark.
    pub fn descend(&mut self, parent: &Directory, name: &[u8], inherited: Option<usize>) {
        let path = [&parent.path[..], name, b"/"].concat();
        self.below.push(Task::Open {
            path,
            depth: parent.depth + 1,
            anchor: parent.anchor.clone(),
            inherited,
        });
    }

    /// Whether the query wants an entry, and anything below it.
    #[inline]
    pub fn wants(&self, parent: &Directory, name: &[u8]) -> (bool, bool) {
        let scope = &self.request.scope;
        if scope.is_everything() {
            return (true, true);
        }
        let path = [&parent.path[..], name, b"/"].concat();
        let text = escape(&path);
        (scope.includes(&text[..text.len() - 1]), scope.reaches_into(&text))
    }

    /// Notes that the answer lacks what is at `path`.
    pub fn report(&self, path: &[u8], cause: impl Display) {
        self.request.monitor.unreadable(self.source, Part::Directory(escape(path).into()), cause);
    }
}

impl Directory {
    pub fn fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}

/// Opens the top of a tree, following a symbolic link there.
pub fn open_top(path: &Path) -> Result<OwnedFd> {
    open_quietly(fs::CWD, path, OFlags::DIRECTORY).map_err(|cause| Error::io(path.display(), cause))
}

/// Opens for reading without changing the access time, where the user may ask for that.
pub fn open_quietly(
    at: impl AsFd,
    name: impl rustix::path::Arg + Copy,
    flags: OFlags,
) -> Result<OwnedFd, Errno> {
    let open = |more| {
        fs::openat(&at, name, flags | more | OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty())
    };
    match open(OFlags::NOATIME) {
        Err(Errno::PERM) => open(OFlags::empty()),
        other => other,
    }
}

pub struct Traversal<V> {
    source: Arc<str>,
    request: Request,
    queue: Queue<Task>,
    visitor: V,
}

impl<V: Visitor> Traversal<V> {
    pub fn start(name: &Path, top: OwnedFd, request: Request, visitor: V) -> Arc<dyn Reading> {
        let task =
            Task::Open { path: b"/".into(), depth: 0, anchor: (top.into(), 1), inherited: None };
        let traversal = Arc::new(Self {
            source: name.display().to_string().into(),
            request,
            queue: Queue::new(vec![task]),
            visitor,
        });
        traversal.request.monitor.watch(&traversal);
        traversal
    }
}

impl<V: Visitor> Cancel for Traversal<V> {
    fn cancel(&self) {
        self.queue.cancel();
    }
}

impl<V: Visitor> Reading for Traversal<V> {
    fn reader(self: Arc<Self>) -> Box<dyn Reader> {
        Box::new(Walker {
            rows: FilesBuilder::new(
                self.request.projection.clone(),
                self.request.batch_rows,
                V::knows,
            ),
            visitor: self.visitor.clone(),
            entries: Entries::default(),
            buffer: vec![MaybeUninit::uninit(); ENTRY_BUFFER_BYTES],
            traversal: self,
        })
    }
}

struct Walker<V> {
    traversal: Arc<Traversal<V>>,
    visitor: V,
    rows: FilesBuilder,
    entries: Entries,
    buffer: Vec<MaybeUninit<u8>>,
}

impl<V: Visitor> Reader for Walker<V> {
    fn next_batch(&mut self) -> Result<Option<RecordBatch>> {
        let Traversal { source, request, queue, .. } = &*self.traversal;
        let mut below = Vec::new();
        for _ in 0..MAX_DIRECTORIES_PER_BATCH {
            let Some((task, turn)) = queue.take()? else {
                if self.rows.is_empty() {
                    return Ok(None);
                }
                break;
            };
            let mut out = Output { rows: &mut self.rows, request, source, below: &mut below };
            self.entries.are_first = matches!(task, Task::Open { .. });
            let Some(directory) = open(task, &out) else { continue };
            match read_entries(&directory, &mut self.buffer, &mut self.entries) {
                // Another thread can read on while this one looks at each entry.
                Ok(()) if !self.entries.are_last => {
                    turn.add([Task::Continue(Arc::clone(&directory))])
                }
                Ok(()) | Err(Errno::NOENT) => {}
                Err(cause) => out.report(&directory.path, std::io::Error::from(cause)),
            }
            self.visitor.visit(&directory, &self.entries, &mut out);
            if !below.is_empty() {
                turn.add(below.drain(..));
            }
            if self.rows.len() >= request.batch_rows - request.batch_rows / 8 {
                break;
            }
        }
        request.monitor.add_progress(Progress { done: self.rows.len() as u64, total: 0 });
        Ok(Some(self.rows.finish()?))
    }
}

/// `None` if the directory has gone, or is reported as unreadable.
fn open(task: Task, out: &Output) -> Option<Arc<Directory>> {
    let (path, depth, anchor, inherited) = match task {
        Task::Continue(directory) => return Some(directory),
        Task::Open { path, depth, anchor, inherited } => (path, depth, anchor, inherited),
    };
    let mut names = path[anchor.1..].split(|&byte| byte == b'/').filter(|name| !name.is_empty());
    let flags = OFlags::DIRECTORY | OFlags::NOFOLLOW;
    match names
        .try_fold(Arc::clone(&anchor.0), |at, name| open_quietly(at, name, flags).map(Arc::new))
    {
        Ok(fd) => {
            let is_anchor = depth < OPEN_LEVELS || depth % OPEN_LEVELS == 0;
            let anchor = if is_anchor { (Arc::clone(&fd), path.len()) } else { anchor };
            Some(Arc::new(Directory { fd, path, depth, anchor, inherited }))
        }
        Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP) => None,
        Err(cause) => {
            out.report(&path, std::io::Error::from(cause));
            None
        }
    }
}

/// Reads entries until the directory ends or there are about a buffer of them.
fn read_entries(
    directory: &Directory,
    buffer: &mut [MaybeUninit<u8>],
    entries: &mut Entries,
) -> Result<(), Errno> {
    entries.names.clear();
    entries.ends.clear();
    entries.are_last = true;
    let mut reader = RawDir::new(directory.fd(), buffer);
    while let Some(entry) = reader.next() {
        let entry = entry?;
        if !matches!(entry.file_name().to_bytes(), b"." | b"..") {
            entries.names.extend_from_slice(entry.file_name().to_bytes_with_nul());
            entries.ends.push((entries.names.len(), entry.file_type()));
        }
        if reader.is_buffer_empty() && entries.ends.len() >= 256 {
            entries.are_last = false;
            break;
        }
    }
    Ok(())
}
