//! Work on several threads.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::Mutex;

use crate::{Options, Result};

impl Options {
    /// Runs `work` on each of `items`, on several threads if there are several items.
    pub(crate) fn in_parallel<T>(
        &self,
        mut items: impl ExactSizeIterator<Item = T> + Send,
        work: impl Fn(T) -> Result<()> + Sync,
    ) -> Result<()> {
        if items.len() <= 1 {
            return items.try_for_each(work);
        }
        let (items, failed) = (Mutex::new(items), AtomicBool::new(false));
        self.on_each_thread(|| {
            while !failed.load(Relaxed)
                && let Some(item) = take_next(&items)
            {
                work(item).inspect_err(|_| failed.store(true, Relaxed))?;
            }
            Ok(())
        })
    }

    pub(crate) fn on_each_thread(&self, work: impl Fn() -> Result<()> + Sync) -> Result<()> {
        std::thread::scope(|scope| {
            let helpers: Vec<_> = (1..self.threads)
                .map_while(|_| std::thread::Builder::new().spawn_scoped(scope, &work).ok())
                .collect();
            helpers.into_iter().fold(work(), |outcome, helper| outcome.and(joined(helper)))
        })
    }
}

/// What a thread gave. Its panic goes on here.
pub fn joined<T>(thread: std::thread::ScopedJoinHandle<T>) -> T {
    thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

/// The next item of a shared iterator. The lock is released before the caller goes on.
pub fn take_next<T>(items: &Mutex<impl Iterator<Item = T>>) -> Option<T> {
    items.lock().next()
}
