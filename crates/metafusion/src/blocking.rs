use datafusion::common::runtime::SpawnedTask;
use datafusion::error::{DataFusionError, Result};

/// Runs `work` on the blocking pool. If the query is dropped meanwhile, calls `cancel`.
pub async fn off_runtime<T: Send + 'static>(
    cancel: impl FnOnce(),
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T> {
    struct OnDrop<F: FnOnce()>(Option<F>);
    impl<F: FnOnce()> Drop for OnDrop<F> {
        fn drop(&mut self) {
            self.0.take().into_iter().for_each(|cancel| cancel());
        }
    }
    let mut guard = OnDrop(Some(cancel));
    let outcome = SpawnedTask::spawn_blocking(work).join_unwind().await;
    guard.0 = None;
    outcome.map_err(|cause| DataFusionError::ExecutionJoin(cause.into()))
}
