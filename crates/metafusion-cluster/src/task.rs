//! What a worker can be asked, as a node of a plan.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::{LargeBinaryArray, RecordBatch};
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::arrow::ipc::reader::StreamReader;
use datafusion::arrow::ipc::writer::StreamWriter;
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use datafusion_proto::physical_plan::{PhysicalExtensionCodec, PhysicalProtoConverterExtension};
use serde::{Deserialize, Serialize};

use crate::Plan;
use crate::changelog::Follow;
use crate::error::refused;
use crate::paths::Translate;
use crate::scan::Scan;
use crate::service::Service;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Request {
    /// Opens the devices, and replies with their offers and ranges. They stay open, for the other
    /// requests with this lease, until the stream is dropped.
    Open {
        ignores_journal: bool,
        retired_mdts: Vec<u32>,
    },
    /// Gives rows. The payload is the plan above the scan.
    Scan(Box<Scan>),
    /// Replies with each batch that the scan of this lease sets apart, as its inodes may have other names.
    HardLinks,
    /// Replies with each change that the worker's changelogs tell of, and then with how far it got.
    Follow(Box<Follow>),
    /// The payload names the ids that were last asked for. The reply comes when the scan needs more.
    Owners,
    /// The payload is a column of FIDs or paths, and the reply a column of the others.
    Translate(Box<Translate>),
    Read {
        mdt: u32,
        offset: u64,
        len: usize,
    },
    /// The payload and the reply are in the forms of [`crate::peers`].
    Objects,
    /// The payload is a question of an MDT, and the reply its answer, in JSON.
    Search,
    /// Takes the notices, and what could not be read.
    Findings,
}

#[derive(Clone)]
pub struct Task {
    pub lease: u128,
    pub request: Request,
    pub payload: Vec<u8>,
}

/// The columns of any reply but rows: a value in each row.
pub fn reply_schema() -> SchemaRef {
    Schema::new(vec![Field::new("reply", DataType::LargeBinary, false)]).into()
}

pub fn reply(bytes: &[u8]) -> Result<RecordBatch> {
    Ok(RecordBatch::try_new(
        reply_schema(),
        vec![Arc::new(LargeBinaryArray::from_vec(vec![bytes]))],
    )?)
}

/// Appends rows to a reply.
pub fn write_rows(rows: &RecordBatch, reply: Vec<u8>) -> Result<Vec<u8>> {
    let mut writer = StreamWriter::try_new(reply, rows.schema_ref())?;
    writer.write(rows)?;
    Ok(writer.into_inner()?)
}

/// Reads what [`write_rows`] appended, which must have the columns of `schema`.
pub fn read_rows(bytes: &[u8], schema: &SchemaRef) -> Result<RecordBatch> {
    let rows =
        StreamReader::try_new(bytes, None)?.next().ok_or_else(|| refused("no rows came"))??;
    Ok(RecordBatch::try_new(Arc::clone(schema), rows.into_parts().1)?)
}

impl fmt::Debug for Task {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.request.fmt(f)
    }
}

/// A task as a leaf of a plan. Only a worker has a service, and so can run it.
#[derive(Debug)]
struct Leaf {
    task: Task,
    schema: SchemaRef,
    service: Option<Arc<Service>>,
}

impl PartitionStream for Leaf {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let service = self.service.clone().expect("it was decoded by a worker");
        Box::pin(RecordBatchStreamAdapter::new(
            Arc::clone(&self.schema),
            service.run(self.task.clone()),
        ))
    }
}

fn leaf(task: Task, schema: SchemaRef, service: Option<Arc<Service>>) -> Result<Plan> {
    let leaf = Arc::new(Leaf { task, schema: Arc::clone(&schema), service });
    Ok(Arc::new(StreamingTableExec::try_new(schema, vec![leaf], None, [], false, None)?))
}

/// Whether a plan that a worker has decoded is a task. No other comes out as such a node.
pub fn is_task(plan: &Plan) -> bool {
    plan.is::<StreamingTableExec>()
}

impl Task {
    /// The task as a plan, and the codec that writes it.
    pub fn into_plan(self) -> Result<(Plan, Codec)> {
        Ok((leaf(self.clone(), reply_schema(), None)?, Codec::Writing(self)))
    }
}

/// A task is a line of JSON, and then its payload.
#[derive(Debug)]
pub enum Codec {
    Writing(Task),
    Reading(Arc<Service>),
}

impl PhysicalExtensionCodec for Codec {
    fn try_decode(
        &self,
        bytes: &[u8],
        _: &[Plan],
        _: &TaskContext,
        _: &dyn PhysicalProtoConverterExtension,
    ) -> Result<Plan> {
        let (Self::Reading(service), Some(end)) = (self, bytes.iter().position(|&it| it == b'\n'))
        else {
            return Err(refused("not a task"));
        };
        let (lease, request) = serde_json::from_slice(&bytes[..end]).map_err(refused)?;
        let task = Task { lease, request, payload: bytes[end + 1..].into() };
        let schema = match &task.request {
            Request::Scan(scan) => StreamReader::try_new(&scan.columns[..], None)?.schema(),
            _ => reply_schema(),
        };
        leaf(task, schema, Some(Arc::clone(service)))
    }

    fn try_encode(
        &self,
        _: Plan,
        bytes: &mut Vec<u8>,
        _: &dyn PhysicalProtoConverterExtension,
    ) -> Result<()> {
        let Self::Writing(task) = self else { return Err(refused("a worker sends no plans")) };
        serde_json::to_writer(&mut *bytes, &(task.lease, &task.request)).map_err(refused)?;
        bytes.push(b'\n');
        bytes.extend(&task.payload);
        Ok(())
    }
}
