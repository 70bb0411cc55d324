//! The `metafusion` program.

#![forbid(unsafe_code)]

mod arguments;
mod copy;
mod error;
mod memory;
mod output;
mod progress;
mod session;
mod shell;
mod source;

use std::io::IsTerminal;
use std::process::ExitCode;

use self::arguments::{Arguments, Script};
use self::error::{Error, Result};
use self::session::Session;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    let (arguments, scripts) = Arguments::from_command_line();
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(arguments.threads().get())
        .thread_stack_size(16 << 20)
        .enable_all()
        .build();
    let outcome = runtime.map_err(Error::Start).and_then(|runtime| {
        let outcome =
            Session::new(&arguments, runtime.handle().clone()).and_then(|it| run(it, scripts));
        // A read of a device that hangs must not keep the program from ending.
        runtime.shutdown_background();
        outcome
    });
    outcome.unwrap_or_else(|error| error.report())
}

fn run(mut session: Session, mut scripts: Vec<Script>) -> Result<ExitCode> {
    if scripts.is_empty() {
        if std::io::stdin().is_terminal() {
            return shell::run(session).map(|()| ExitCode::SUCCESS);
        }
        scripts.push(Script::File("-".into()));
    }
    // All are read first, so that a mistyped file name does not come after an hour's scan.
    let texts = scripts.into_iter().map(Script::read).collect::<Result<Vec<_>>>()?;
    texts.iter().try_for_each(|sql| session.run(sql))?;
    Ok(if session.all_complete() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
