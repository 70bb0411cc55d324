//! The pool behind `--memory-limit`.

use std::fmt;

use datafusion::error::Result;
use datafusion::execution::memory_pool::{
    FairSpillPool, MemoryConsumer, MemoryLimit, MemoryPool, MemoryReservation,
};

/// Shares the limit fairly among operators that can spill.
///
/// The last merge of a sort holds a batch or two for each thread, and cannot spill. By then the
/// sorts below it have filled the pool, so it is let past the limit where it would otherwise fail.
#[derive(Debug)]
pub struct Pool(FairSpillPool);

impl Pool {
    pub fn new(limit: usize) -> Self {
        Self(FairSpillPool::new(limit))
    }
}

impl MemoryPool for Pool {
    fn name(&self) -> &str {
        "--memory-limit"
    }

    fn register(&self, consumer: &MemoryConsumer) {
        self.0.register(consumer);
    }

    fn unregister(&self, consumer: &MemoryConsumer) {
        self.0.unregister(consumer);
    }

    fn grow(&self, reservation: &MemoryReservation, bytes: usize) {
        self.0.grow(reservation, bytes);
    }

    fn shrink(&self, reservation: &MemoryReservation, bytes: usize) {
        self.0.shrink(reservation, bytes);
    }

    fn try_grow(&self, reservation: &MemoryReservation, bytes: usize) -> Result<()> {
        if reservation.consumer().name().starts_with("SortPreservingMergeExec") {
            self.0.grow(reservation, bytes);
            return Ok(());
        }
        self.0.try_grow(reservation, bytes)
    }

    fn reserved(&self) -> usize {
        self.0.reserved()
    }

    fn memory_limit(&self) -> MemoryLimit {
        self.0.memory_limit()
    }
}

impl fmt::Display for Pool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
