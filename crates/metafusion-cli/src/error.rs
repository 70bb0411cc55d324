use std::io;
use std::path::PathBuf;
use std::process::ExitCode;

use datafusion::error::DataFusionError;

pub type Result<T, E = Error> = std::result::Result<T, E>;

const WRONG_USAGE: u8 = 2;
/// What the shell's convention gives a program that SIGINT ended.
const INTERRUPTED: u8 = 130;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{}", describe(.0))]
    Query(#[from] DataFusionError),
    #[error("{0}")]
    Store(metafusion_index::Error),
    #[error("{}: {cause}", path.display())]
    Script { path: PathBuf, cause: io::Error },
    #[error("cannot write to {}: {cause}", path.display())]
    Copy { path: PathBuf, cause: io::Error },
    #[error("cannot write the result: {0}")]
    Output(io::Error),
    #[error("cannot start: {0}")]
    Start(io::Error),
    #[error("cannot read from the terminal: {0}")]
    Terminal(#[from] rustyline::error::ReadlineError),
    /// The command line is wrong, in a way that shows only once it is used.
    #[error("{0}")]
    Usage(String),
    #[error("{0}")]
    Refused(String),
    #[error("interrupted")]
    Interrupted,
}

impl From<metafusion_index::Error> for Error {
    fn from(error: metafusion_index::Error) -> Self {
        if let metafusion_index::Error::Query(cause) = error {
            cause.into()
        } else {
            Self::Store(error)
        }
    }
}

impl Error {
    /// Tells the user, and gives the exit status.
    pub fn report(&self) -> ExitCode {
        // The reader has all that it wants, as with `| head`.
        if matches!(self, Self::Output(cause) if cause.kind() == io::ErrorKind::BrokenPipe) {
            return ExitCode::SUCCESS;
        }
        crate::output::tell(self);
        match self {
            Self::Interrupted => INTERRUPTED.into(),
            Self::Usage(_) => WRONG_USAGE.into(),
            _ => ExitCode::FAILURE,
        }
    }
}

/// The cause, without the layers that DataFusion wraps it in.
fn describe(error: &DataFusionError) -> String {
    match error.find_root() {
        DataFusionError::External(cause) => cause.to_string(),
        DataFusionError::SQL(cause, _) => cause.to_string(),
        DataFusionError::Plan(message) | DataFusionError::Execution(message) => message.clone(),
        other => other.strip_backtrace(),
    }
}
