use arrow_schema::ArrowError;

/// The result of reading MDTs.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// An error from the caller's own code.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// Why MDTs could not be read.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum Error {
    /// The device failed, or does not hold a file system that can be read.
    #[error("{device}: {cause}")]
    Device { device: String, cause: metafusion_ldiskfs::Error },
    /// The device holds a file system, but is no MDT.
    #[error("{device}: not an MDT: {found}")]
    NotAnMdt { device: String, found: String },
    /// The list of devices is empty.
    #[error("no MDT was given")]
    NoDevices,
    /// Two devices are the same MDT.
    #[error("{target} is given twice: as {first} and as {second}")]
    Doubled { target: String, first: String, second: String },
    /// The devices belong to different file systems.
    #[error("{device} ({target}) is from another file system than {other} ({other_target})")]
    Mixed { device: String, target: String, other: String, other_target: String },
    /// Paths need every MDT, and some were not given.
    #[error("missing {}: full paths need every MDT, and the devices given are {}",
        targets.join(", "), given.join(", "))]
    LeftOut { targets: Vec<String>, given: Vec<String> },
    /// A text is not a FID.
    #[error("malformed FID {text:?} for {devices}: a FID looks like [0x200000401:0x1:0x0]")]
    MalformedFid { text: String, devices: String },
    /// A [`Predicate`](crate::Predicate) or the [`MemoryPool`](crate::MemoryPool) failed.
    #[error(transparent)]
    Caller(BoxError),
    /// A column could not be built.
    #[error(transparent)]
    Arrow(#[from] ArrowError),
}
