use std::error::Error as _;

use datafusion::error::DataFusionError;

/// Why workers could not be used. It comes within a [`DataFusionError::External`].
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum Error {
    /// A worker failed, or could not be reached.
    #[error("worker {address}: {cause}")]
    Worker { address: String, cause: String },
    /// A setting or a request is unsafe, or does not fit the others.
    #[error("{0}")]
    Refused(String),
}

impl From<Error> for DataFusionError {
    fn from(error: Error) -> Self {
        Self::External(error.into())
    }
}

pub fn refused(problem: impl std::fmt::Display) -> DataFusionError {
    Error::Refused(problem.to_string()).into()
}

/// Names the worker, and leaves out the layers that the cause is wrapped in.
pub fn at_worker(address: &str, error: &DataFusionError) -> DataFusionError {
    let (mut innermost, mut is_transport): (&dyn std::error::Error, _) = (error, false);
    while let Some(inner) = innermost.source() {
        is_transport |= innermost.is::<tonic::Status>();
        innermost = inner;
    }
    let cause = match (innermost.downcast_ref::<tonic::Status>(), error.source()) {
        (Some(status), _) => status.message().into(),
        _ if is_transport => format!("the connection failed: {innermost}"),
        (None, None) => error.message().into(),
        (None, Some(_)) => innermost.to_string(),
    };
    Error::Worker { address: address.into(), cause }.into()
}
