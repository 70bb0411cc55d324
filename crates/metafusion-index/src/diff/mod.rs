//! What differs between two versions.
//!
//! The files that they do not share are compared by path. The rows that this leaves over are
//! sorted by inode, which brings the two ends of each move together.

mod growth;
mod pairs;
mod rows;

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::catalog::TableProvider;
use datafusion::catalog::streaming::StreamingTable;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::stream::RecordBatchReceiverStreamBuilder;
use datafusion::physical_plan::streaming::PartitionStream;
use futures::{StreamExt, TryStreamExt};
use metafusion::extension::{on_all_cores, sort_by_first_column};
use tokio::sync::mpsc::Sender;

pub use self::growth::growth;
use crate::compare::{Rows, differences, whole_groups};
use crate::storage::Storage;
use crate::tree::{self, Node};
use crate::{Error, Result, Store, Version};

/// A device's name or number says nothing of a file.
const IGNORED: &str = "device";

impl Store {
    /// The files that were added, removed, changed or moved from version `a` to version `b`. By
    /// default `b` is the newest, and `a` the one before it.
    pub async fn diff(&self, a: Option<u64>, b: Option<u64>) -> Result<Arc<dyn TableProvider>> {
        table(&self.storage, a, b).await
    }
}

pub async fn table(
    storage: &Storage,
    a: Option<u64>,
    b: Option<u64>,
) -> Result<Arc<dyn TableProvider>> {
    let new = storage.version(b).await?;
    let a = match a {
        None => storage.numbers().await?.into_iter().rfind(|&number| number < new.number),
        given => given,
    };
    let only = || {
        Error::refused(format!(
            "{}: it has no version before {} to compare with",
            storage.name, new.number
        ))
    };
    let old = storage.version(Some(a.ok_or_else(only)?)).await?;
    let columns = shared_columns([&old, &new])?;
    let diff = Diff {
        storage: storage.clone(),
        roots: [old.root, new.root],
        schema: rows::schema(&columns)?,
        columns,
    };
    Ok(Arc::new(StreamingTable::try_new(Arc::clone(&diff.schema), vec![Arc::new(diff)])?))
}

fn shared_columns(versions: [&Version; 2]) -> Result<SchemaRef> {
    let (old, new) = (versions[0].layout.schema()?, versions[1].layout.schema()?);
    let shared = new.fields().iter().filter(|field| old.fields()[..].contains(field));
    Ok(Schema::new(shared.cloned().collect::<Vec<_>>()).into())
}

impl Storage {
    /// The `columns` of the rows in the files that each of two trees has to itself.
    pub async fn unshared_rows(&self, roots: [&Node; 2], columns: &SchemaRef) -> Result<[Rows; 2]> {
        Ok(self.unshared_leaves(roots).await?.map(|leaves| self.columns_of(leaves, columns)))
    }

    pub fn columns_of(&self, leaves: Vec<Node>, columns: &SchemaRef) -> Rows {
        let columns = Arc::clone(columns);
        let project = move |rows: Result<RecordBatch>| {
            let rows = rows?;
            let positions =
                columns.fields().iter().map(|field| rows.schema_ref().index_of(field.name()));
            Ok(rows.project(&positions.collect::<Result<Vec<_>, _>>()?)?)
        };
        self.rows_of(tree::bodies(leaves)).map(project).boxed()
    }
}

#[derive(Clone, Debug)]
struct Diff {
    storage: Storage,
    roots: [Node; 2],
    /// Those that are compared, and those that are given.
    columns: SchemaRef,
    schema: SchemaRef,
}

impl PartitionStream for Diff {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, context: Arc<TaskContext>) -> SendableRecordBatchStream {
        let mut changes = RecordBatchReceiverStreamBuilder::new(Arc::clone(&self.schema), 2);
        let (diff, outlet) = (self.clone(), changes.tx());
        changes.spawn(async move { Ok(diff.run(outlet, context).await?) });
        changes.build()
    }
}

impl Diff {
    /// It is dropped if the receiver is, so a failure to send needs no handling.
    async fn run(
        self,
        outlet: Sender<datafusion::error::Result<RecordBatch>>,
        context: Arc<TaskContext>,
    ) -> Result<()> {
        let sides = self.storage.unshared_rows(self.roots.each_ref(), &self.columns).await?;
        let (schema, early) = (Arc::clone(&self.schema), outlet.clone());
        let settle = move |sides: [RecordBatch; 2]| {
            let (pairs, leftovers) = pairs::by_path(&sides)?;
            Ok((rows::describe(&schema, sides.each_ref(), &pairs)?, leftovers))
        };
        let pass_on = move |(changes, leftovers)| {
            let outlet = early.clone();
            async move {
                let _ = outlet.send(Ok(changes)).await;
                Ok(leftovers)
            }
        };
        let threads = context.session_config().target_partitions();
        let differing = differences(sides, &self.columns, &[IGNORED]);
        let leftovers = on_all_cores(differing, threads, settle).and_then(pass_on);
        let keyed = pairs::leftover_schema(&self.columns);
        let leftovers = sort_by_first_column(vec![leftovers.err_into()], &keyed, &context).await?;
        let mut leftovers = whole_groups(leftovers.err_into());
        while let Some(keyed) = leftovers.try_next().await? {
            let (rows, pairs) = pairs::by_inode(&keyed)?;
            let _ = outlet.send(Ok(rows::describe(&self.schema, [&rows, &rows], &pairs)?)).await;
        }
        Ok(())
    }
}
