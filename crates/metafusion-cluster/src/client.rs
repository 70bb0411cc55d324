//! Sends tasks to one worker.

use std::sync::Arc;

use datafusion::arrow::array::{AsArray, RecordBatch};
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::TaskContext;
use datafusion::prelude::SessionConfig;
use datafusion_distributed::grpc::{BoxCloneSyncChannel, create_worker_client};
use datafusion_distributed::{
    DistributedConfig, DistributedExt, ExecuteTaskRequest, MaybeEncoded, ProducerHead,
    SetPlanRequest, TaskKey,
};
use futures::stream::BoxStream;
use futures::{FutureExt, StreamExt, TryStreamExt};
use tonic::transport::Endpoint;
use url::{Host, Url};

use crate::Credentials;
use crate::error::{at_worker, refused};
use crate::link::{CONNECTION_WINDOW, NETWORK, PATIENCE, PING_INTERVAL, STREAM_WINDOW, on_network};
use crate::task::Task;

/// How much of a reply may wait to be read.
const BUFFERED_BYTES: usize = 4 << 20;

pub type Batches = BoxStream<'static, Result<RecordBatch>>;
pub type Replies = BoxStream<'static, Result<Vec<u8>>>;

#[derive(Clone, Debug)]
pub struct Client {
    pub address: Arc<str>,
    url: Url,
    channel: BoxCloneSyncChannel,
    credentials: Credentials,
}

impl Client {
    /// It connects at the first task.
    pub fn new(address: &str, credentials: &Credentials) -> Result<Self> {
        let url = Url::parse(&format!("grpc://{address}")).ok().filter(|it| {
            it.port().is_some() && it.authority() == address && !address.contains('@')
        });
        let url =
            url.ok_or_else(|| refused(format!("a worker is named as HOST:PORT, not '{address}'")))?;
        let is_loopback = match Host::parse(url.host_str().unwrap_or_default()).map_err(refused)? {
            Host::Domain(name) => name == "localhost",
            Host::Ipv4(ip) => ip.is_loopback(),
            Host::Ipv6(ip) => ip.is_loopback(),
        };
        let tls = credentials.tls(is_loopback);
        let scheme = if tls.is_some() { "https" } else { "http" };
        let failed = |cause| at_worker(address, &DataFusionError::External(Box::new(cause)));
        let mut endpoint = (Endpoint::from_shared(format!("{scheme}://{address}"))
            .map_err(failed)?)
        .connect_timeout(PATIENCE)
        .http2_keep_alive_interval(PING_INTERVAL)
        .keep_alive_timeout(PATIENCE)
        .initial_stream_window_size(STREAM_WINDOW)
        .initial_connection_window_size(CONNECTION_WINDOW);
        if let Some(tls) = tls {
            endpoint = endpoint.tls_config(tls.timeout(PATIENCE)).map_err(failed)?;
        }
        let _on_network = NETWORK.enter();
        let channel = BoxCloneSyncChannel::new(endpoint.connect_lazy());
        Ok(Self { address: address.into(), url, channel, credentials: credentials.clone() })
    }

    /// Dropping the stream stops the task. Its errors name the worker.
    pub fn run(&self, task: Task) -> Batches {
        let (client, address) = (self.clone(), Arc::clone(&self.address));
        let started = async move { on_network(client.start(task)).await };
        futures::stream::once(started)
            .try_flatten()
            .map_err(move |it| at_worker(&address, &it))
            .boxed()
    }

    async fn start(self, task: Task) -> Result<Batches> {
        let (plan, codec) = task.into_plan()?;
        let config = (SessionConfig::new()
            .with_distributed_option_extension(DistributedConfig::default()))
        .with_distributed_worker_connection_buffer_budget_bytes(BUFFERED_BYTES)?
        .with_distributed_user_codec(codec);
        let context = Arc::new(TaskContext::default().with_session_config(config));
        let task_key = TaskKey { query_id: uuid::Uuid::new_v4(), stage_id: 0, task_number: 0 };
        let plan = SetPlanRequest {
            task_key,
            task_count: 1,
            plan: MaybeEncoded::Decoded(plan),
            work_unit_feed_declarations: Vec::new(),
            target_worker_url: self.url,
            query_start_time_ns: 0,
        };
        // The worker keeps the plan until this stream of no messages ends.
        let (keeper, ended) = futures::channel::oneshot::channel::<()>();
        let silence = ended.into_stream().filter_map(async |_| None).boxed();
        let (mut channel, headers) =
            (create_worker_client(self.channel), self.credentials.headers());
        let messages = channel
            .coordinator_channel(headers.clone(), plan, silence, Default::default(), &context)
            .await?;
        let request = ExecuteTaskRequest {
            task_key,
            target_partition_start: 0,
            target_partition_end: 1,
            producer_head: ProducerHead::None,
        };
        let batches = channel.execute_task(headers, request, Default::default(), &context).await?;
        let held = (keeper, messages);
        Ok(futures::stream::iter(batches).flatten().inspect(move |_| _ = &held).boxed())
    }

    /// The replies to a task that gives no rows.
    pub fn replies(&self, task: Task) -> Replies {
        let values = |batch: RecordBatch| {
            let column = batch.columns().first().and_then(|it| it.as_binary_opt::<i64>());
            let values: Vec<_> = column.into_iter().flatten().flatten().map(Vec::from).collect();
            futures::stream::iter(values).map(Ok)
        };
        self.run(task).map_ok(values).try_flatten().boxed()
    }

    /// The first of them, and the rest.
    pub async fn ask(&self, task: Task) -> Result<(Vec<u8>, Replies)> {
        let mut replies = self.replies(task);
        let first = replies.try_next().await?;
        Ok((first.ok_or_else(|| at_worker(&self.address, &refused("it gave no reply")))?, replies))
    }
}
