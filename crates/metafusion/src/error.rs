use datafusion::error::DataFusionError;

use crate::Report;

/// Why a query over one of metafusion's tables failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// Lustre devices could not be read.
    #[error(transparent)]
    Lustre(#[from] metafusion_lustre::Error),
    /// An export, a directory or a bucket could not be read.
    #[error(transparent)]
    Source(#[from] metafusion_sources::Error),
    /// A sketch could not be made, read or merged.
    #[error(transparent)]
    Sketch(#[from] metafusion_sketch::Error),
    /// The scan ran to its end, but passed over what it could not read.
    #[error("{0}")]
    Incomplete(Box<Report>),
}

/// The metafusion error behind a failed query, if that is the cause.
pub fn cause(error: &DataFusionError) -> Option<&Error> {
    match error.find_root() {
        DataFusionError::External(cause) => cause.downcast_ref(),
        _ => None,
    }
}

pub(crate) fn to_datafusion(error: impl Into<Error>) -> DataFusionError {
    match error.into() {
        Error::Lustre(metafusion_lustre::Error::Caller(cause)) => {
            cause.downcast().map_or_else(DataFusionError::External, |own| *own)
        }
        other => DataFusionError::External(other.into()),
    }
}
