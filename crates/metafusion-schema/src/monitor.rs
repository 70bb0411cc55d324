//! What a query has to say besides its rows.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

/// Unreadable things past this many are counted, but not listed.
const MAX_LISTED: usize = 100_000;
const MAX_DISPLAYED: usize = 5;
const MAX_NOTICES: usize = 100;

/// A part of a source.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Part {
    /// The inode with this number on a device.
    Inode(u32),
    /// The directory, or GUFI's database for it, at this path within the source.
    Directory(String),
}

impl Part {
    /// The path below which rows may be missing, if that is known. The root's is empty.
    pub fn directory(&self) -> Option<&str> {
        match self {
            Self::Inode(_) => None,
            Self::Directory(path) => Some(path.rsplit_once('/').unwrap_or_default().0),
        }
    }
}

/// Something that a query passed over.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Unreadable {
    /// The device or folder, as it was named.
    pub source: Arc<str>,
    /// Which part of it.
    pub part: Part,
    /// What is wrong.
    pub cause: String,
}

impl fmt::Display for Unreadable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { source, part, cause } = self;
        match part {
            Part::Inode(inode) => write!(f, "{source}: inode {inode}: {cause}"),
            Part::Directory(path) => write!(f, "{}{path}: {cause}", source.trim_end_matches('/')),
        }
    }
}

/// Work that can be stopped from another thread.
pub trait Cancel: Send + Sync {
    /// Makes the work fail soon.
    fn cancel(&self);
}

/// The findings of one or more queries.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Report {
    /// How many inodes or directories could not be read. Unless it is 0, the answer is incomplete.
    pub unreadable_count: u64,
    /// The first 100,000 of them, in order.
    pub unreadable: Vec<Unreadable>,
    /// How many bad records were passed over, as the user asked.
    pub skipped_records: u64,
    /// Other things that the user should know, such as a journal that was not replayed.
    pub notices: Vec<String>,
}

impl Report {
    /// One line that says how much could not be read.
    pub fn summary(&self) -> String {
        let is_inode = |it: &Unreadable| matches!(it.part, Part::Inode(_));
        let count = self.unreadable_count;
        let noun = match (
            self.unreadable.iter().any(is_inode),
            self.unreadable.iter().all(is_inode),
            count,
        ) {
            (true, true, 1) => "inode",
            (true, true, _) => "inodes",
            (true, false, _) => "inodes and directories",
            (false, _, 1) => "directory",
            (false, _, _) => "directories",
        };
        format!("the answer is incomplete: {count} {noun} could not be read")
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.summary())?;
        for part in self.unreadable.iter().take(MAX_DISPLAYED) {
            write!(f, "; {part}")?;
        }
        Ok(())
    }
}

/// How far the running scans are.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Progress {
    /// Inodes or records read so far.
    pub done: u64,
    /// An estimate of how many there are to read, or 0 if that is not known.
    pub total: u64,
}

/// Collects findings and progress from queries, and can stop them. Clones share their state.
#[derive(Clone, Default)]
pub struct Monitor(Arc<Shared>);

#[derive(Default)]
struct Shared {
    findings: Mutex<Findings>,
    done: AtomicU64,
    total: AtomicU64,
    open: Mutex<Vec<Weak<dyn Cancel>>>,
}

#[derive(Clone, Default)]
struct Findings {
    listed: BTreeMap<(Arc<str>, Part), String>,
    unlisted: u64,
    skipped_records: u64,
    notices: BTreeSet<String>,
}

impl From<Findings> for Report {
    fn from(Findings { listed, unlisted, skipped_records, notices }: Findings) -> Self {
        Self {
            unreadable_count: listed.len() as u64 + unlisted,
            unreadable: (listed.into_iter())
                .map(|((source, part), cause)| Unreadable { source, part, cause })
                .collect(),
            skipped_records,
            notices: notices.into_iter().collect(),
        }
    }
}

impl Monitor {
    /// Takes the findings so far, and starts afresh.
    pub fn take_report(&self) -> Report {
        self.0.done.store(0, Relaxed);
        self.0.total.store(0, Relaxed);
        std::mem::take(&mut *self.0.findings.lock()).into()
    }

    /// The findings so far, which it keeps.
    pub fn report(&self) -> Report {
        self.0.findings.lock().clone().into()
    }

    /// Adds the findings of another monitor.
    pub fn absorb(&self, report: Report) {
        report
            .unreadable
            .iter()
            .for_each(|it| self.unreadable(&it.source, it.part.clone(), &it.cause));
        report.notices.into_iter().for_each(|it| self.notice(it));
        self.skipped(report.skipped_records);
        self.0.findings.lock().unlisted +=
            report.unreadable_count.saturating_sub(report.unreadable.len() as u64);
    }

    /// Counts bad records that were passed over.
    pub fn skipped(&self, records: u64) {
        self.0.findings.lock().skipped_records += records;
    }

    /// How far the scans since the last report are.
    pub fn progress(&self) -> Progress {
        Progress { done: self.0.done.load(Relaxed), total: self.0.total.load(Relaxed) }
    }

    /// Makes the running queries fail at their next read. Later queries are not affected.
    pub fn cancel(&self) {
        self.0
            .open
            .lock()
            .drain(..)
            .filter_map(|work| work.upgrade())
            .for_each(|work| work.cancel());
    }

    /// Adds a notice. Repeats are dropped.
    pub fn notice(&self, text: String) {
        let notices = &mut self.0.findings.lock().notices;
        if notices.len() < MAX_NOTICES {
            notices.insert(text);
        }
    }

    /// Notes something that the answer lacks. Repeats are dropped.
    pub fn unreadable(&self, source: &Arc<str>, part: Part, cause: impl fmt::Display) {
        let mut findings = self.0.findings.lock();
        let key = (Arc::clone(source), part);
        if findings.listed.len() < MAX_LISTED {
            findings.listed.entry(key).or_insert_with(|| cause.to_string());
        } else if !findings.listed.contains_key(&key) {
            findings.unlisted += 1;
        }
    }

    /// Lets [`Self::cancel`] reach `work` for as long as that lives.
    pub fn watch(&self, work: &Arc<impl Cancel + 'static>) {
        let mut open = self.0.open.lock();
        open.retain(|work| work.strong_count() > 0);
        open.push(Arc::downgrade(work) as _);
    }

    /// Adds to what is done, and to what there is to do.
    pub fn add_progress(&self, progress: Progress) {
        self.0.done.fetch_add(progress.done, Relaxed);
        self.0.total.fetch_add(progress.total, Relaxed);
    }
}

impl fmt::Debug for Monitor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Monitor").field(&self.progress()).finish()
    }
}
