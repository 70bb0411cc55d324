//! Delta's log. The first line of each commit also holds our [`Version`].

use std::collections::{HashMap, HashSet};

use bytes::Bytes;
use chrono::{DateTime, SecondsFormat};
use datafusion::arrow::datatypes::Schema;
use datafusion::parquet::file::metadata::ParquetMetaDataReader;
use deltalake_core::kernel::engine::arrow_conversion::TryIntoKernel;
use deltalake_core::kernel::transaction::TransactionError;
use deltalake_core::kernel::{Action, Add, CommitInfo, Remove, StructType, new_metadata};
use deltalake_core::logstore::{CommitOrBytes, commit_uri_from_version, get_actions};
use deltalake_core::{DeltaTable, checkpoints};
use futures::{StreamExt, TryStreamExt};
use object_store::ObjectStoreExt;
use object_store::path::Path;
use serde_json::{Map, Value, json};

use crate::storage::Storage;
use crate::tree::Node;
use crate::{Error, FORMAT, Result, Version};

pub const LOG: &str = "_delta_log";
const LAST_CHECKPOINT: &str = "_delta_log/_last_checkpoint";
const OUR_KEY: &str = "metafusion";
/// Other engines start from the last checkpoint.
const CHECKPOINT_INTERVAL: u64 = 100;

pub fn commit_path(version: u64) -> Path {
    commit_uri_from_version(Some(version))
}

fn checkpoint_path(version: u64) -> Path {
    format!("{LOG}/{version:020}.checkpoint.parquet").into()
}

/// The version that a file of the log belongs to, and whether the file is its commit.
pub fn version_of(path: &Path) -> Option<(u64, bool)> {
    let (number, rest) = path.filename()?.split_once('.')?;
    Some((number.parse().ok()?, rest == "json"))
}

/// How a commit changes the Parquet files of the table.
#[derive(Default)]
pub struct Changes {
    pub added: Vec<Node>,
    pub removed: Vec<String>,
}

impl Storage {
    /// The versions, ascending, from about `first` on.
    async fn numbers_from(&self, first: u64) -> Result<Vec<u64>> {
        let offset = Path::from(format!("{LOG}/{first:020}"));
        let files = self.objects.list_with_offset(Some(&LOG.into()), &offset);
        let files: Vec<_> = files.try_collect().await.map_err(|cause| self.failure(cause))?;
        let commits = files.iter().filter_map(|it| version_of(&it.location)).filter(|it| it.1);
        let mut numbers: Vec<_> = commits.map(|it| it.0).collect();
        numbers.sort_unstable();
        Ok(numbers)
    }

    /// Every version, ascending. There is at least one.
    pub async fn numbers(&self) -> Result<Vec<u64>> {
        let numbers = self.numbers_from(0).await?;
        if numbers.is_empty() {
            Err(Error::NoStore { store: self.name.to_string() })
        } else {
            Ok(numbers)
        }
    }

    async fn last_checkpoint(&self) -> Result<Option<u64>> {
        let pointer = self.get(&LAST_CHECKPOINT.into()).await?;
        Ok(pointer.and_then(|it| serde_json::from_slice::<Value>(&it).ok()?["version"].as_u64()))
    }

    pub async fn newest(&self) -> Result<u64> {
        match self.numbers_from(self.last_checkpoint().await?.unwrap_or(0)).await?.pop() {
            Some(newest) => Ok(newest),
            None => Ok(self.numbers().await?.pop().unwrap_or(0)),
        }
    }

    /// A version, by default the newest.
    pub async fn version(&self, number: Option<u64>) -> Result<Version> {
        let number = if let Some(number) = number { number } else { self.newest().await? };
        let (store, path) = (self.name.to_string(), commit_path(number));
        let Some(line) = self.first_line(&path).await? else {
            return Err(Error::NoVersion { store, version: number, newest: self.newest().await? });
        };
        let mut action: Value =
            serde_json::from_slice(&line).map_err(|cause| self.damaged_commit(number, cause))?;
        let record = action
            .pointer_mut(&format!("/commitInfo/{OUR_KEY}"))
            .map(Value::take)
            .unwrap_or_default();
        match record["format"].as_u64() {
            None => Err(Error::Foreign { store, version: number }),
            Some(format) if format > FORMAT => Err(Error::NewerFormat { store, format }),
            Some(_) => Ok(Version {
                number,
                ..serde_json::from_value(record).map_err(|it| self.damaged_commit(number, it))?
            }),
        }
    }

    fn damaged_commit(&self, number: u64, cause: impl std::fmt::Display) -> Error {
        self.damage(
            commit_path(number),
            format!("{cause}. Copy it from a backup; or, if it is the newest, delete it"),
        )
    }

    async fn first_line(&self, path: &Path) -> Result<Option<Vec<u8>>> {
        let mut pieces = match self.objects.get(path).await {
            Err(object_store::Error::NotFound { .. }) => return Ok(None),
            other => other.map_err(|cause| self.failure(cause))?.into_stream(),
        };
        let mut line = Vec::new();
        while let Some(piece) = pieces.next().await {
            let piece = piece.map_err(|cause| self.failure(cause))?;
            let end = piece.iter().position(|&byte| byte == b'\n');
            line.extend_from_slice(&piece[..end.unwrap_or(piece.len())]);
            if end.is_some() {
                break;
            }
        }
        Ok(Some(line))
    }

    async fn delta_table(&self, version: u64) -> Result<DeltaTable> {
        let mut table = DeltaTable::new(self.delta.clone());
        let Err(cause) = table.load_version(version).await else { return Ok(table) };
        // Delta does not say which commit it could not read.
        for number in self.numbers().await?.into_iter().take_while(|&number| number <= version) {
            let bytes = self.get(&commit_path(number)).await?.unwrap_or_default();
            get_actions(number, &bytes)
                .map_err(|_| self.damaged_commit(number, "it is not valid"))?;
        }
        Err(self.failure(cause))
    }

    /// The Parquet files of a version, as other engines find them.
    pub async fn delta_files(&self, version: u64) -> Result<HashSet<String>> {
        let table = self.delta_table(version).await?;
        let files = table.snapshot().map_err(|cause| self.failure(cause))?.log_data();
        Ok(files.iter().map(|file| file.path().into_owned()).collect())
    }

    /// What turns the files of `base` into `leaves`. It works even if the tree of `base` is damaged.
    pub async fn changes_to(&self, base: &Version, leaves: Vec<Node>) -> Result<Changes> {
        let mut old = self.delta_files(base.number).await?;
        let added = leaves.into_iter().filter(|leaf| !old.remove(&leaf.body.name)).collect();
        Ok(Changes { added, removed: old.into_iter().collect() })
    }

    pub async fn checkpoint(&self, version: u64) -> Result<()> {
        let table = self.delta_table(version).await?;
        checkpoints::create_checkpoint(&table, None).await.map_err(|cause| self.failure(cause))?;
        self.name_last_checkpoint().await
    }

    /// Makes `_last_checkpoint` name the newest checkpoint of this log. Some engines start from what it
    /// says, and take the first missing commit for the end.
    pub async fn name_last_checkpoint(&self) -> Result<()> {
        let (log, newest) = (self.list(LOG).await?, self.newest().await?);
        let numbers = log.iter().filter_map(|file| {
            let (number, _) = version_of(&file.location)?;
            (number <= newest && file.location == checkpoint_path(number)).then_some(number)
        });
        let Some(version) = numbers.max() else { return Ok(()) };
        if self.last_checkpoint().await? == Some(version) {
            return Ok(());
        }
        let path = checkpoint_path(version);
        let bytes = self.get(&path).await?.unwrap_or_default();
        let footer = ParquetMetaDataReader::new().parse_and_finish(&bytes);
        let size = footer.map_err(|cause| self.damage(&path, cause))?.file_metadata().num_rows();
        let pointer = json!({"version": version, "size": size});
        self.put(&LAST_CHECKPOINT.into(), pointer.to_string().into()).await
    }

    /// Makes `version` the one after `base`, unless another writer has been quicker.
    pub async fn commit(
        &self,
        base: Option<&Version>,
        version: &Version,
        changes: &Changes,
    ) -> Result<()> {
        let conflict = || Error::Conflict { store: self.name.to_string(), version: version.number };
        let lines = self.actions(base, version, changes).await?;
        let lines = lines.iter().map(serde_json::to_string).collect::<Result<Vec<_>, _>>();
        let bytes = Bytes::from(lines.map_err(|cause| self.failure(cause))?.join("\n") + "\n");
        // If `base` has expired, so may its successor, whose name would be free again.
        if let Some(base) = base
            && self.first_line(&commit_path(base.number)).await?.is_none()
        {
            return Err(conflict());
        }
        // Other engines would believe the checkpoint of a commit that was deleted, and not this.
        let checkpoint = checkpoint_path(version.number);
        if self.objects.head(&checkpoint).await.is_ok()
            && self.first_line(&commit_path(version.number)).await?.is_none()
        {
            let cure = format!("its commit is gone. Delete it, and {LAST_CHECKPOINT}");
            return Err(self.damage(checkpoint, cure));
        }
        let entry = CommitOrBytes::LogBytes(bytes.clone());
        match self.delta.write_commit_entry(version.number, entry, uuid::Uuid::new_v4()).await {
            Ok(()) => {}
            // A request that was repeated may have met its own first try.
            Err(TransactionError::VersionAlreadyExists(_)) => {
                self.get(&commit_path(version.number))
                    .await?
                    .filter(|it| *it == bytes)
                    .ok_or_else(conflict)?;
            }
            Err(cause) => return Err(self.failure(cause)),
        }
        if base.is_some() && version.number.is_multiple_of(CHECKPOINT_INTERVAL) {
            // The version is whole without one.
            let _ = self.checkpoint(version.number).await;
        }
        Ok(())
    }

    async fn actions(
        &self,
        base: Option<&Version>,
        version: &Version,
        changes: &Changes,
    ) -> Result<Vec<Action>> {
        let now = chrono::Utc::now().timestamp_millis();
        let mut record = serde_json::to_value(version).map_err(|cause| self.failure(cause))?;
        record["format"] = FORMAT.into();
        let mut actions = vec![Action::CommitInfo(CommitInfo {
            timestamp: Some(now),
            operation: Some("WRITE".into()),
            operation_parameters: Some(HashMap::new()),
            engine_info: Some(concat!("metafusion/", env!("CARGO_PKG_VERSION")).into()),
            info: [(OUR_KEY.into(), record)].into(),
            ..CommitInfo::default()
        })];
        if base.is_none() {
            let protocol = json!({"minReaderVersion": 1, "minWriterVersion": 2});
            actions.push(Action::Protocol(
                serde_json::from_value(protocol).map_err(|it| self.failure(it))?,
            ));
        }
        let schema = version.schema()?;
        if base.map(Version::schema).transpose()?.is_none_or(|old| old != schema) {
            actions.push(self.metadata(base, &schema).await?);
        }
        actions.extend(changes.removed.iter().map(|path| {
            let (path, deletion_timestamp) = (path.clone(), Some(now));
            Action::Remove(Remove {
                path,
                data_change: true,
                deletion_timestamp,
                ..Remove::default()
            })
        }));
        actions.extend(changes.added.iter().map(|leaf| {
            Action::Add(Add {
                path: leaf.body.name.clone(),
                size: leaf.body.bytes.cast_signed(),
                modification_time: now,
                data_change: true,
                stats: Some(statistics(leaf).to_string()),
                ..Add::default()
            })
        }));
        Ok(actions)
    }

    async fn metadata(&self, base: Option<&Version>, schema: &Schema) -> Result<Action> {
        let schema: StructType = schema.try_into_kernel()?;
        let properties = [
            // By default Delta's writers delete the log, and so the history, after 30 days.
            ("delta.enableExpiredLogCleanup", "false"),
            // Spark opens no version older than this. Checkpoints list each file removed since.
            ("delta.deletedFileRetentionDuration", "interval 35 days"),
        ];
        let metadata = new_metadata(&schema, [""; 0], properties).map_err(|it| self.failure(it))?;
        let Some(base) = base else { return Ok(Action::Metadata(metadata)) };
        // A table keeps its id through a change of columns.
        let (table, mut fields) = (self.delta_table(base.number).await?, json!(metadata));
        fields["id"] =
            table.snapshot().map_err(|cause| self.failure(cause))?.metadata().id().into();
        serde_json::from_value(fields).map(Action::Metadata).map_err(|cause| self.failure(cause))
    }
}

/// A file's bounds as Delta writes them. Times are in milliseconds, so they are rounded outward.
fn statistics(leaf: &Node) -> Value {
    let side = |side: usize| {
        let texts = leaf.texts.iter().map(|(name, range)| (name.clone(), json!(range[side])));
        let numbers = leaf.numbers.iter().filter_map(|(name, range)| {
            if !name.ends_with("time") {
                return Some((name.clone(), json!(range[side])));
            }
            let time =
                DateTime::from_timestamp_micros(range[side].checked_add(999 * side as i64)?)?;
            let text = time.to_rfc3339_opts(SecondsFormat::Millis, true);
            text.starts_with(|it: char| it.is_ascii_digit()).then(|| (name.clone(), json!(text)))
        });
        texts.chain(numbers).collect::<Map<_, _>>()
    };
    // Without these, some readers take the bounds to hold for the NULLs too.
    let nulls = leaf.texts.keys().chain(leaf.numbers.keys());
    let nulls: Map<_, _> =
        nulls.map(|name| (name.clone(), json!(leaf.nulls.get(name).unwrap_or(&0)))).collect();
    json!({"numRecords": leaf.rows, "minValues": side(0), "maxValues": side(1), "nullCount": nulls})
}
