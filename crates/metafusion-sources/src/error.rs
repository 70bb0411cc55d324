use std::io;

use arrow_schema::ArrowError;

/// The result of reading a source.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A record that does not fit its layout.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{file}: line {line}, column {column} ({name}): expected {expected}, found {found}")]
#[allow(missing_docs)]
pub struct BadRecord {
    pub file: String,
    /// Counted from 1. Where records end in NUL, it counts those.
    pub line: u64,
    /// The field's position in the record, counted from 1.
    pub column: usize,
    pub name: String,
    pub expected: String,
    pub found: String,
}

/// Why a source could not be read.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum Error {
    /// A file or directory could not be opened or read.
    #[error("{name}: {cause}")]
    Io { name: String, cause: io::Error },
    /// The input is not what the source reads, or is past a limit.
    #[error("{name}: {problem}")]
    Refused { name: String, problem: String },
    /// The description of a listing makes no sense.
    #[error("bad layout: {0}")]
    Layout(String),
    /// A record does not fit its layout.
    #[error(transparent)]
    Record(#[from] Box<BadRecord>),
    /// The query was stopped.
    #[error("cancelled")]
    Cancelled,
    /// A column could not be built.
    #[error(transparent)]
    Arrow(#[from] ArrowError),
}

impl Error {
    pub(crate) fn io(name: impl std::fmt::Display, cause: impl Into<io::Error>) -> Self {
        Self::Io { name: name.to_string(), cause: cause.into() }
    }

    pub(crate) fn refused(name: impl std::fmt::Display, problem: impl Into<String>) -> Self {
        Self::Refused { name: name.to_string(), problem: problem.into() }
    }
}
