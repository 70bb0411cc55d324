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
    /// The device holds a file system, but not the kind of target that is wanted.
    #[error("{device}: not an {wanted}: it is {found}")]
    WrongKind { device: String, wanted: &'static str, found: String },
    /// The list of devices is empty.
    #[error("no {0} was given")]
    NoDevices(&'static str),
    /// A host was asked for a target that it does not have.
    #[error("{0} {1} is not served here")]
    NotServed(&'static str, u32),
    /// Two devices are the same target.
    #[error("{target} is given twice: as {first} and as {second}")]
    Doubled { target: String, first: String, second: String },
    /// The devices belong to different file systems.
    #[error("{device} ({target}) is from another file system than {other} ({other_target})")]
    Mixed { device: String, target: String, other: String, other_target: String },
    /// Paths need every MDT, and some were not given.
    #[error("missing {}: full paths need every MDT, and the devices given are {}; \
             give the others, or name any that was removed for good in --retired-mdts, on each worker if there are workers",
        targets.join(", "), given.join(", "))]
    LeftOut { targets: Vec<String>, given: Vec<String> },
    /// A text is not a FID.
    #[error("malformed FID {text:?} for {devices}: a FID looks like [0x200000401:0x1:0x0]")]
    MalformedFid { text: String, devices: String },
    /// The changelog on a device does not add up.
    #[error("{device}: damaged changelog: {cause}")]
    Changelog { device: String, cause: metafusion_ldiskfs::Corrupt },
    /// A saved changelog could not be read.
    #[error("{file}: line {line}: {problem}")]
    ChangelogText { file: String, line: u64, problem: String },
    /// A temporary file failed.
    #[error("cannot keep the OSTs' objects in a temporary file: {0}")]
    Spill(std::io::Error),
    /// A [`Predicate`](crate::Predicate) or the [`MemoryPool`](crate::MemoryPool) failed.
    #[error(transparent)]
    Caller(BoxError),
    /// A column could not be built.
    #[error(transparent)]
    Arrow(#[from] ArrowError),
}
