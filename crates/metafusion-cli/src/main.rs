//! The `metafusion` program.

#![forbid(unsafe_code)]

mod aggregate;
mod arguments;
mod copy;
mod diff;
mod du;
mod error;
mod export;
mod find;
mod from_first;
mod manual;
mod memory;
mod output;
mod progress;
mod publish;
mod report;
mod session;
mod shell;
mod signals;
mod snapshot;
mod source;
mod staging;
mod subject;
mod url_tables;
mod words;
mod worker;

use std::io::{IsTerminal, Write};

use self::arguments::{Arguments, Job, Script};
use self::error::{Error, FAILURE, Result, SUCCESS};
use self::session::Session;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() {
    let (arguments, scripts) = Arguments::from_command_line();
    // Each OST, and each level of a walk, takes a descriptor. Without them, an error says so.
    let _ = rlimit::increase_nofile_limit(u64::MAX);
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(arguments.common.threads().get())
        .thread_stack_size(16 << 20)
        .enable_all()
        .build();
    let outcome = runtime.map_err(Error::Start).and_then(|runtime| {
        let outcome = Session::new(&arguments.common, runtime.handle().clone())
            .and_then(|it| run(it, arguments, scripts));
        // A read of a device that hangs must not keep the program from ending.
        runtime.shutdown_background();
        outcome
    });
    let flushed = std::io::stdout().flush().map_err(Error::Output);
    let status = outcome.and_then(|status| flushed.map(|()| status));
    // At a normal exit, the allocator would first give back its memory piece by piece.
    signal_hook::low_level::exit(status.unwrap_or_else(|error| error.report()))
}

fn run(mut session: Session, arguments: Arguments, scripts: Vec<Script>) -> Result<i32> {
    arguments.source.source().map_or(Ok(()), |source| session.register(source))?;
    let format = session.format.for_jobs();
    match arguments.job {
        Some(Job::Aggregate(job)) => session.perform(|ctx, bar| job.run(ctx, format, bar))?,
        Some(Job::Snapshot(job)) => job.run(&mut session)?,
        Some(Job::Diff(job)) => session.perform(|ctx, bar| job.run(ctx, format, bar))?,
        Some(Job::Find(job)) => session.perform(|ctx, bar| job.run(ctx, bar))?,
        Some(Job::Du(job)) => session.perform(|ctx, bar| job.run(ctx, format, bar))?,
        Some(Job::Report(job)) => session.perform(|ctx, _| job.run(ctx))?,
        Some(Job::Worker(job)) => session.perform(|ctx, _| job.run(ctx))?,
        Some(Job::Manual(job)) => job.run(format)?,
        Some(Job::Publish(job)) => session.perform(|ctx, _| job.run(ctx))?,
        None if scripts.is_empty() && std::io::stdin().is_terminal() => {
            return shell::run(session).map(|()| SUCCESS);
        }
        None => run_scripts(&mut session, scripts)?,
    }
    Ok(if session.all_complete() { SUCCESS } else { FAILURE })
}

fn run_scripts(session: &mut Session, mut scripts: Vec<Script>) -> Result<()> {
    if scripts.is_empty() {
        scripts.push(Script::File("-".into()));
    }
    // All are read first, so that a mistyped file name does not come after an hour's scan.
    let texts = scripts.into_iter().map(Script::read).collect::<Result<Vec<_>>>()?;
    texts.iter().try_for_each(|sql| session.run(sql))
}
