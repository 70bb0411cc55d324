//! What both ends of a connection share.

use std::sync::LazyLock;
use std::time::Duration;

use datafusion::error::Result;
use metafusion::extension::spawn;
use tokio::runtime::{Builder, Runtime};

use crate::error::refused;

/// An end that leaves a ping unanswered for [`PATIENCE`] is taken for dead.
pub const PING_INTERVAL: Duration = Duration::from_secs(2);
pub const PATIENCE: Duration = Duration::from_secs(10);
/// A stream that no one reads must not hold up the others on its connection.
pub const STREAM_WINDOW: u32 = 2 << 20;
pub const CONNECTION_WINDOW: u32 = 1 << 30;

/// Connections have threads of their own. Scans block theirs while they wait for a peer, and two
/// workers that did so would never answer each other.
pub static NETWORK: LazyLock<Runtime> = LazyLock::new(|| {
    let mut builder = Builder::new_multi_thread();
    builder.worker_threads(2).thread_name("network").thread_stack_size(16 << 20).enable_all();
    builder.build().expect("threads can be started")
});

/// Starts work on those threads. Dropping the future stops it.
pub fn on_network<T: Send + 'static, F: Future<Output = Result<T>> + Send + 'static>(
    work: F,
) -> impl Future<Output = Result<T>> + use<T, F> {
    let _entered = NETWORK.enter();
    let task = spawn(work);
    async { task.await? }
}

/// Does work on those threads, and blocks this one until it is done.
pub fn wait_for<T: Send + 'static>(
    work: impl Future<Output = Result<T>> + Send + 'static,
) -> Result<T> {
    let (outlet, outcome) = std::sync::mpsc::sync_channel(1);
    NETWORK.spawn(async move { outlet.send(work.await) });
    outcome.recv().map_err(refused)?
}
