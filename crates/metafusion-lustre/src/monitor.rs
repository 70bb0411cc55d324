//! What a query has to say besides its rows.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use metafusion_ldiskfs::Filesystem;
use parking_lot::Mutex;

/// Inodes past this many are counted, but not listed.
const MAX_LISTED: usize = 100_000;
const MAX_DISPLAYED: usize = 5;
const MAX_NOTICES: usize = 100;

/// An inode that a query passed over.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Unreadable {
    /// The device, as it was named.
    pub device: Arc<str>,
    /// The inode's number there.
    pub inode: u32,
    /// What is wrong.
    pub cause: String,
}

impl fmt::Display for Unreadable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: inode {}: {}", self.device, self.inode, self.cause)
    }
}

/// The findings of one or more queries.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Report {
    /// How many inodes could not be read. Unless it is 0, the answer is incomplete.
    pub unreadable_count: u64,
    /// The first 100,000 of them, by device and number.
    pub unreadable: Vec<Unreadable>,
    /// Other things that the user should know, such as a journal that was not replayed.
    pub notices: Vec<String>,
}

impl Report {
    /// One line that says how many inodes could not be read.
    pub fn summary(&self) -> String {
        let plural = if self.unreadable_count == 1 { "" } else { "s" };
        format!(
            "the answer is incomplete: {} inode{plural} could not be read",
            self.unreadable_count
        )
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.summary())?;
        for inode in self.unreadable.iter().take(MAX_DISPLAYED) {
            write!(f, "; {inode}")?;
        }
        Ok(())
    }
}

/// How far the running scans are.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Progress {
    /// Inodes read so far.
    pub done: u64,
    /// An estimate of how many there are to read.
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
    open: Mutex<Vec<Weak<Filesystem>>>,
}

#[derive(Default)]
struct Findings {
    listed: BTreeMap<(Arc<str>, u32), String>,
    unlisted: u64,
    notices: BTreeSet<String>,
}

impl Monitor {
    /// Takes the findings so far, and starts afresh.
    pub fn take_report(&self) -> Report {
        let Findings { listed, unlisted, notices } = std::mem::take(&mut *self.0.findings.lock());
        self.0.done.store(0, Relaxed);
        self.0.total.store(0, Relaxed);
        Report {
            unreadable_count: listed.len() as u64 + unlisted,
            unreadable: (listed.into_iter())
                .map(|((device, inode), cause)| Unreadable { device, inode, cause })
                .collect(),
            notices: notices.into_iter().collect(),
        }
    }

    /// How far the scans since the last report are.
    pub fn progress(&self) -> Progress {
        Progress { done: self.0.done.load(Relaxed), total: self.0.total.load(Relaxed) }
    }

    /// Makes the running queries fail at their next read. Later queries are not affected.
    pub fn cancel(&self) {
        self.0.open.lock().drain(..).filter_map(|fs| fs.upgrade()).for_each(|fs| fs.cancel());
    }

    /// Adds a notice. Repeats are dropped.
    pub fn notice(&self, text: String) {
        let notices = &mut self.0.findings.lock().notices;
        if notices.len() < MAX_NOTICES {
            notices.insert(text);
        }
    }

    pub(crate) fn unreadable(&self, device: &Arc<str>, inode: u32, cause: impl fmt::Display) {
        let mut findings = self.0.findings.lock();
        let key = (Arc::clone(device), inode);
        if findings.listed.len() < MAX_LISTED {
            findings.listed.entry(key).or_insert_with(|| cause.to_string());
        } else if !findings.listed.contains_key(&key) {
            findings.unlisted += 1;
        }
    }

    pub(crate) fn watch(&self, fs: &Arc<Filesystem>) {
        let mut open = self.0.open.lock();
        open.retain(|fs| fs.strong_count() > 0);
        open.push(Arc::downgrade(fs));
    }

    pub(crate) fn add_progress(&self, progress: Progress) {
        self.0.done.fetch_add(progress.done, Relaxed);
        self.0.total.fetch_add(progress.total, Relaxed);
    }
}

impl fmt::Debug for Monitor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Monitor").field(&self.progress()).finish()
    }
}
