use std::sync::Arc;

use datafusion::common::{human_readable_size, resources_datafusion_err};
use datafusion::execution::memory_pool::{
    MemoryConsumer, MemoryLimit, MemoryPool, MemoryReservation,
};
use metafusion_lustre::BoxError;

/// A reader's share of the session's memory.
pub struct Share {
    reservation: MemoryReservation,
    /// Half of the limit. A reader cannot spill, and must leave room for operators that can.
    most: usize,
}

impl Share {
    pub fn of(pool: &Arc<dyn MemoryPool>) -> Arc<Self> {
        let most = match pool.memory_limit() {
            MemoryLimit::Finite(limit) => limit / 2,
            MemoryLimit::Infinite | MemoryLimit::Unknown => usize::MAX,
        };
        Arc::new(Self { reservation: MemoryConsumer::new("LustreNamespace").register(pool), most })
    }
}

impl metafusion_lustre::MemoryPool for Share {
    fn try_grow(&self, bytes: usize) -> Result<(), BoxError> {
        let wanted = self.reservation.size().saturating_add(bytes);
        if wanted > self.most {
            let wanted = human_readable_size(wanted);
            let error = resources_datafusion_err!(
                "searching directories needs {wanted}, which is over half of the memory limit"
            );
            return Err(error.into());
        }
        Ok(self.reservation.try_grow(bytes)?)
    }

    fn shrink(&self, bytes: usize) {
        self.reservation.shrink(bytes);
    }
}
