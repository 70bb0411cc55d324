use std::fmt::Display;

/// The result of an operation on sketches.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a sketch could not be made, read or merged.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum Error {
    #[error("a quantile must be from 0 to 1, not {0}")]
    Quantile(f64),
    #[error("the accuracy of a {kind} sketch is {expected}, not {given}")]
    Accuracy { kind: &'static str, expected: &'static str, given: f64 },
    #[error("there is no sketch '{0}': choose dd, kll, req, td or exact")]
    UnknownKind(String),
    #[error("the sketch is damaged: {0}")]
    Damaged(String),
    #[error("the sketch has format version {0}, which needs a newer metafusion")]
    Newer(u8),
    #[error("sketches of different {what} do not merge: {left} and {right}")]
    Mismatch { what: &'static str, left: String, right: String },
    #[error("a sketch holds at most 2^62 values")]
    TooMany,
}

impl Error {
    pub(crate) fn damaged(cause: impl Display) -> Self {
        Self::Damaged(cause.to_string())
    }
}
