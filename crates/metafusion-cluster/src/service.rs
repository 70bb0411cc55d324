//! Does the tasks that a worker is sent.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, Weak};
use std::time::Duration;

use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::physical_plan::stream::RecordBatchReceiverStreamBuilder;
use datafusion::prelude::SessionContext;
use futures::{StreamExt, TryStreamExt};
use metafusion::Monitor;
use metafusion::extension::{
    LookUp, adopt_device_settings, device_options, off_runtime, set_peers,
};
use metafusion_lustre::Host;
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::changelog::Follow;
use crate::client::Batches;
use crate::error::refused;
use crate::hard_links::Pipe;
use crate::lease::Inventory;
use crate::owners::Directory;
use crate::paths::Translate;
use crate::scan::Scan;
use crate::task::{Request, Task, reply, reply_schema};
use crate::topology::Topology;
use crate::{Credentials, SharedStorage, findings, peers};

/// A lease ends a moment after its query does.
const WAIT_FOR_ROOM: Duration = Duration::from_secs(2);

pub struct Service {
    pub mdts: Vec<PathBuf>,
    pub osts: Vec<PathBuf>,
    pub credentials: Credentials,
    pub shared: Option<Arc<dyn SharedStorage>>,
    state: SessionState,
    /// Where scans run.
    compute: Handle,
    room: Arc<Semaphore>,
    leases: Mutex<HashMap<u128, Weak<Opened>>>,
}

/// The devices, and the session, of one lease.
struct Opened {
    host: Host,
    ctx: SessionContext,
    monitor: Monitor,
    hard_links: Pipe,
    owners: Arc<Directory>,
    look_up: Mutex<Option<LookUp>>,
    _permit: OwnedSemaphorePermit,
}

/// Stops a lease's reads when its holder is gone.
struct Holding(Arc<Opened>);

impl Drop for Holding {
    fn drop(&mut self) {
        self.0.monitor.cancel();
        self.0.owners.close();
    }
}

impl std::fmt::Debug for Service {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Service")
            .field("mdts", &self.mdts)
            .field("osts", &self.osts)
            .finish_non_exhaustive()
    }
}

impl Service {
    pub fn new(
        state: SessionState,
        [mdts, osts]: [Vec<PathBuf>; 2],
        credentials: Credentials,
        max_scans: u16,
    ) -> Self {
        let room = Semaphore::new(max_scans.into()).into();
        Self {
            mdts,
            osts,
            credentials,
            shared: None,
            state,
            compute: Handle::current(),
            room,
            leases: Mutex::default(),
        }
    }

    pub fn run(self: Arc<Self>, task: Task) -> Batches {
        futures::stream::once(self.start(task)).try_flatten().boxed()
    }

    async fn start(self: Arc<Self>, Task { lease, request, payload }: Task) -> Result<Batches> {
        let opened = self
            .leases
            .lock()
            .get(&lease)
            .and_then(Weak::upgrade)
            .ok_or_else(|| refused("the query has ended here"));
        let bytes = match request {
            Request::Open { ignores_journal, retired_mdts } => {
                return self.open(lease, (ignores_journal, retired_mdts)).await;
            }
            Request::Scan(scan) => return self.scan(lease, opened?, *scan, payload),
            Request::HardLinks => {
                return Ok(opened?.hard_links.replies()?.map(|it| reply(&it)).boxed());
            }
            Request::Follow(follow) => return self.follow(lease, opened?, *follow),
            Request::Owners => opened.map(|it| Arc::clone(&it.owners))?.exchange(&payload).await?,
            Request::Translate(request) => {
                off_runtime(move || self.translate(lease, &*opened?, &request, &payload)).await??
            }
            Request::Read { mdt, offset, len } => {
                off_runtime(move || opened?.host.read(mdt, offset, len).map_err(refused)).await??
            }
            Request::Objects => {
                off_runtime(move || peers::answer_objects(&opened?.host, &payload)).await??
            }
            Request::Search => {
                off_runtime(move || peers::answer_search(&opened?.host, &payload)).await??
            }
            Request::Findings => findings::encode(opened?.monitor.take_report()),
        };
        Ok(futures::stream::iter([reply(&bytes)]).boxed())
    }

    async fn open(self: Arc<Self>, lease: u128, settings: (bool, Vec<u32>)) -> Result<Batches> {
        let permit =
            tokio::time::timeout(WAIT_FOR_ROOM, Arc::clone(&self.room).acquire_owned()).await;
        let permit = permit
            .map_err(|_| refused("it runs as many scans as it may; try again later"))?
            .map_err(refused)?;
        let ctx = SessionContext::new_with_state(self.state.clone());
        adopt_device_settings(&ctx, settings);
        let monitor = metafusion::extension::fresh_monitor(&ctx);
        let (service, options) = (Arc::clone(&self), device_options(&ctx));
        let open = move || {
            let host = Host::open(&service.mdts, &service.osts, options)?;
            host.ranges().map(|ranges| ((host.offers(), ranges), host))
        };
        let (inventory, host): (Inventory, _) = off_runtime(open).await?.map_err(refused)?;
        let inventory = serde_json::to_vec(&inventory).map_err(refused)?;
        let (hard_links, owners, look_up) = Default::default();
        let opened = Opened { host, ctx, monitor, hard_links, owners, look_up, _permit: permit };
        let holding = Holding(opened.into());
        let mut leases = self.leases.lock();
        leases.retain(|_, it| it.strong_count() > 0);
        leases.insert(lease, Arc::downgrade(&holding.0));
        Ok(futures::stream::iter([reply(&inventory)])
            .chain(futures::stream::pending())
            .inspect(move |_| _ = &holding)
            .boxed())
    }

    /// The session of a worker's part in the work on a file system.
    fn session(
        &self,
        lease: u128,
        opened: &Opened,
        worker: usize,
        topology: &Topology,
    ) -> Result<SessionContext> {
        let offers = opened.host.offers();
        let own = topology.targets.iter().filter(|it| it.worker == worker);
        if let Some(other) =
            own.map(|it| &it.offer.path).find(|&path| offers.iter().all(|it| it.path != *path))
        {
            return Err(refused(format!("{other} is not served here")));
        }
        let ctx = SessionContext::new_with_state(opened.ctx.state());
        set_peers(&ctx, peers::neighbours(lease, worker, topology, &self.credentials)?);
        Ok(ctx)
    }

    fn scan(
        &self,
        lease: u128,
        opened: Arc<Opened>,
        scan: Scan,
        above: Vec<u8>,
    ) -> Result<Batches> {
        let ctx = self.session(lease, &opened, scan.worker, &scan.topology)?;
        let mut rows = RecordBatchReceiverStreamBuilder::new(reply_schema(), 2);
        let (outlet, shared) = (rows.tx(), self.shared.clone());
        let send = async move {
            let mut batches = scan
                .run(&above, shared.as_deref(), &opened.hard_links, &opened.owners, &ctx)
                .await?;
            while let Some(batch) = batches.try_next().await?
                && outlet.send(Ok(batch)).await.is_ok()
            {}
            Ok(())
        };
        rows.spawn_on(send, &self.compute);
        Ok(rows.build().boxed())
    }

    /// The batches of a query share the directories that have been read.
    fn translate(
        &self,
        lease: u128,
        opened: &Opened,
        request: &Translate,
        texts: &[u8],
    ) -> Result<Vec<u8>> {
        let open =
            || request.open(&self.session(lease, opened, request.worker, &request.topology)?);
        let look_up = match &mut *opened.look_up.lock() {
            Some(look_up) => Arc::clone(look_up),
            unopened => Arc::clone(unopened.insert(open()?)),
        };
        request.answer(&look_up, texts)
    }

    fn follow(&self, lease: u128, opened: Arc<Opened>, follow: Follow) -> Result<Batches> {
        let ctx = self.session(lease, &opened, follow.worker, &follow.topology)?;
        let mut replies = RecordBatchReceiverStreamBuilder::new(reply_schema(), 2);
        let outlet = replies.tx();
        let send = move |bytes: Vec<u8>| {
            outlet.blocking_send(reply(&bytes)).map_err(|_| refused("the query has ended here"))
        };
        replies.spawn_blocking_on(
            move || follow.answer(&ctx, send).map(|()| drop(opened)),
            &self.compute,
        );
        Ok(replies.build().boxed())
    }
}
