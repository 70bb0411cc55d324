use std::fmt::Display;

use datafusion::arrow::error::ArrowError;
use datafusion::error::DataFusionError;
use datafusion::parquet::errors::ParquetError;

use crate::FORMAT;

/// The result of an operation on a store.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why an operation on a store failed. Its last version is whole in every case.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum Error {
    #[error("{store}: there is no snapshot store here")]
    NoStore { store: String },
    #[error("{store}: it is not empty, and nothing is overwritten")]
    NotEmpty { store: String },
    #[error("{store}: it has no version {version}; the newest is {newest}")]
    NoVersion { store: String, version: u64, newest: u64 },
    #[error("{store}: it has format {format}, and this metafusion reads up to format {FORMAT}")]
    NewerFormat { store: String, format: u64 },
    #[error("{store}: version {version} was written by another program than metafusion")]
    Foreign { store: String, version: u64 },
    #[error(
        "{store}: another writer made version {version} first, so nothing was changed; run it again"
    )]
    Conflict { store: String, version: u64 },
    #[error(
        "{store}: the source has no files, so the snapshot is kept; is it mounted? If it really is empty, use --allow-empty"
    )]
    EmptySource { store: String },
    #[error("{store}: {name} is damaged: {cause}")]
    Damaged { store: String, name: String, cause: String },
    #[error("{store}: {cause}")]
    Storage { store: String, cause: Box<dyn std::error::Error + Send + Sync> },
    #[error("{file}: line {line}: {problem}")]
    Rule { file: String, line: usize, problem: String },
    /// What was asked for cannot be done as it stands.
    #[error("{0}")]
    Refused(String),
    #[error("Globus Search: {0}")]
    Globus(String),
    #[error(transparent)]
    Query(#[from] DataFusionError),
}

impl Error {
    pub(crate) fn refused(problem: impl Display) -> Self {
        Self::Refused(problem.to_string())
    }
}

impl From<ArrowError> for Error {
    fn from(cause: ArrowError) -> Self {
        Self::Query(cause.into())
    }
}

impl From<metafusion::LustreError> for Error {
    fn from(cause: metafusion::LustreError) -> Self {
        Self::Query(DataFusionError::External(metafusion::Error::from(cause).into()))
    }
}

impl From<ParquetError> for Error {
    fn from(cause: ParquetError) -> Self {
        Self::Query(cause.into())
    }
}

impl From<tokio::task::JoinError> for Error {
    fn from(cause: tokio::task::JoinError) -> Self {
        Self::Query(DataFusionError::ExecutionJoin(cause.into()))
    }
}

impl From<Error> for DataFusionError {
    fn from(error: Error) -> Self {
        match error {
            Error::Query(cause) => cause,
            other => Self::External(other.into()),
        }
    }
}
