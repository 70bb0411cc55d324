use std::sync::Arc;

use crate::{BoxError, Error, Result};

/// Grants the memory that grows with the file system, such as the table of directories.
pub trait MemoryPool: Send + Sync {
    /// Takes `bytes` from the pool, or says why not.
    fn try_grow(&self, bytes: usize) -> Result<(), BoxError>;

    /// Gives `bytes` back.
    fn shrink(&self, bytes: usize);
}

/// Memory held from a pool until this is dropped.
pub(crate) struct Claim {
    pool: Option<Arc<dyn MemoryPool>>,
    bytes: usize,
}

impl Claim {
    pub fn new(pool: Option<Arc<dyn MemoryPool>>) -> Self {
        Self { pool, bytes: 0 }
    }

    pub fn grow(&mut self, bytes: usize) -> Result<()> {
        if let Some(pool) = &self.pool {
            pool.try_grow(bytes).map_err(Error::Caller)?;
        }
        self.bytes += bytes;
        Ok(())
    }

    /// Grows only if as much again, with all that it holds, would be left for those who need it.
    pub fn grow_sparingly(&mut self, bytes: usize) -> bool {
        Self::new(self.pool.clone()).grow(self.bytes + 2 * bytes).is_ok()
            && self.grow(bytes).is_ok()
    }

    pub fn grow_to(&mut self, bytes: usize) -> Result<()> {
        if bytes > self.bytes { self.grow(bytes - self.bytes) } else { Ok(()) }
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        if let Some(pool) = &self.pool {
            pool.shrink(self.bytes);
        }
    }
}
