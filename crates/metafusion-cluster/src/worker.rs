//! The server.

use std::net::{SocketAddr, TcpListener, ToSocketAddrs};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use datafusion::error::Result;
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::prelude::{SessionConfig, SessionContext};
use datafusion_distributed::{
    DistributedConfig, DistributedExt, WorkerPlanRewriteEvent, WorkerPlanRewriteEventResponse,
    WorkerQueryContext,
};
use metafusion_lustre::{Host, Options};
use tonic::service::interceptor::InterceptedService;
use tonic::transport::server::TcpIncoming;
use tonic::transport::{Identity, Server, ServerTlsConfig};

use crate::credentials::read_pem;
use crate::error::refused;
use crate::link::{CONNECTION_WINDOW, PATIENCE, PING_INTERVAL, STREAM_WINDOW, on_network};
use crate::service::Service;
use crate::task::{Codec, is_task};
use crate::{Credentials, SharedStorage};

/// Serves some MDTs and OSTs. It reads nothing else but its shared storage, and writes only temporary files.
#[must_use]
pub struct Worker {
    state: SessionState,
    credentials: Credentials,
    devices: [Vec<PathBuf>; 2],
    shared: Option<Arc<dyn SharedStorage>>,
    identity: Option<Identity>,
    max_scans: u16,
}

impl Worker {
    /// How many scans may run at once, unless [`Self::max_scans`] is called.
    pub const DEFAULT_MAX_SCANS: u16 = 16;

    /// Scans get the threads, the memory limit and the settings of `ctx`.
    pub fn new(ctx: &SessionContext, credentials: Credentials) -> Self {
        metafusion::register(ctx);
        Self {
            state: ctx.state(),
            credentials,
            devices: Default::default(),
            shared: None,
            identity: None,
            max_scans: Self::DEFAULT_MAX_SCANS,
        }
    }

    /// Adds MDT devices or images.
    pub fn mdts(mut self, paths: impl IntoIterator<Item = impl Into<PathBuf>>) -> Self {
        self.devices[0].extend(paths.into_iter().map(Into::into));
        self
    }

    /// Adds OST devices or images.
    pub fn osts(mut self, paths: impl IntoIterator<Item = impl Into<PathBuf>>) -> Self {
        self.devices[1].extend(paths.into_iter().map(Into::into));
        self
    }

    /// Also reads shares of the tables that this opens.
    pub fn shared_storage(self, storage: impl SharedStorage + 'static) -> Self {
        Self { shared: Some(Arc::new(storage)), ..self }
    }

    /// Further scans are refused. A join takes one for each of its tables.
    pub fn max_scans(self, max_scans: u16) -> Self {
        Self { max_scans, ..self }
    }

    /// Uses TLS, with a certificate and a key in PEM files.
    pub fn tls(self, certificate: &Path, key: &Path) -> Result<Self> {
        Ok(Self {
            identity: Some(Identity::from_pem(read_pem(certificate)?, read_pem(key)?)),
            ..self
        })
    }

    /// Checks the devices, and starts to serve. Gives the address, and a future that serves until it
    /// is dropped. It must be called within a Tokio runtime, on which the scans will run.
    pub fn listen(
        self,
        address: &str,
    ) -> Result<(SocketAddr, impl Future<Output = Result<()>> + use<>)> {
        let failed =
            |cause: std::io::Error| refused(format!("cannot listen on {address}: {cause}"));
        let addresses: Vec<_> = address.to_socket_addrs().map_err(failed)?.collect();
        if self.identity.is_none() && !addresses.iter().all(|it| it.ip().is_loopback()) {
            return Err(refused(format!(
                "{address} is not loopback, so it needs TLS: give a certificate and its key"
            )));
        }
        let [mdts, osts] = &self.devices;
        Host::open(mdts, osts, Options { ignores_journal: true, ..Options::default() })
            .map_err(refused)?;
        let mut server = Server::builder()
            .http2_keepalive_interval(Some(PING_INTERVAL))
            .http2_keepalive_timeout(Some(PATIENCE))
            .initial_stream_window_size(STREAM_WINDOW)
            .initial_connection_window_size(CONNECTION_WINDOW)
            .max_concurrent_streams(None);
        if let Some(identity) = self.identity {
            let tls = ServerTlsConfig::new().identity(identity).timeout(PATIENCE);
            server = server
                .tls_config(tls)
                .map_err(|_| refused("the certificate and the key must be a pair, in PEM"))?;
        }
        let listener = TcpListener::bind(&addresses[..]).map_err(failed)?;
        let bound =
            listener.set_nonblocking(true).and_then(|()| listener.local_addr()).map_err(failed)?;
        let credentials = self.credentials.clone();
        let mut service = Service::new(self.state, self.devices, self.credentials, self.max_scans);
        service.shared = self.shared;
        let tasks = tasks(service)?;
        let serve = async move {
            let admit = move |request: tonic::Request<()>| {
                credentials.admit(request.metadata()).map(|()| request)
            };
            let incoming = TcpIncoming::from(tokio::net::TcpListener::from_std(listener)?)
                .with_nodelay(Some(true));
            server
                .serve_with_incoming(
                    InterceptedService::new(tasks.into_worker_server(), admit),
                    incoming,
                )
                .await
                .map_err(refused)
        };
        let serving = on_network(serve);
        Ok((bound, serving))
    }
}

/// A worker of datafusion-distributed that runs our tasks, and no other plan.
fn tasks(service: Service) -> Result<datafusion_distributed::Worker> {
    fn only_tasks(event: WorkerPlanRewriteEvent) -> Result<WorkerPlanRewriteEventResponse> {
        match is_task(&event.plan) {
            true => Ok(WorkerPlanRewriteEventResponse::new(event.plan)),
            false => Err(refused(format!("a worker does not run {}", event.plan.name()))),
        }
    }
    let config = (SessionConfig::new()
        .with_distributed_option_extension(DistributedConfig::default()))
    .with_distributed_metrics_collection(false)?
    .with_distributed_user_codec(Codec::Reading(Arc::new(service)))
    .with_distributed_worker_plan_rewrite_handler(only_tasks);
    let state = SessionStateBuilder::new().with_config(config).build();
    Ok(datafusion_distributed::Worker::from_session_builder(move |_: WorkerQueryContext| {
        std::future::ready(Ok(state.clone()))
    }))
}
