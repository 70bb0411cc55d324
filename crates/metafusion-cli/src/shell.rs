//! The interactive shell, on datafusion-cli's line editor.

use std::fs::{DirBuilder, OpenOptions};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::PathBuf;

use clap::ValueEnum;
use datafusion::common::config::Dialect;
use datafusion_cli::helper::CliHelper;
use rustyline::Editor;
use rustyline::error::ReadlineError;

use crate::Result;
use crate::arguments::Script;
use crate::output::{Format, tell};
use crate::session::Session;

const HELP: &str = r"End SQL with a semicolon. Ctrl-C stops a query.
  \d               list the tables
  \d NAME          show a table's columns
  \i FILE          run the SQL in a file
  \format FORMAT   print results as table, csv, json or ndjson
  \timing          show how long statements take, or stop showing it
  \q               quit";

pub fn run(mut session: Session) -> Result<()> {
    let mut editor = Editor::new()?;
    editor.set_helper(Some(CliHelper::new(
        &Dialect::Generic,
        std::env::var_os("NO_COLOR").is_none(),
    )));
    // The shell works without a history, so failures to keep one are passed over.
    let history = history_file();
    history.iter().for_each(|file| drop(editor.load_history(file)));
    eprintln!("metafusion {}", env!("CARGO_PKG_VERSION"));
    loop {
        let line = match editor.readline("> ") {
            Ok(line) => line,
            Err(ReadlineError::Interrupted) => continue,
            Err(ReadlineError::Eof) => return Ok(()),
            Err(other) => return Err(other.into()),
        };
        editor.add_history_entry(line.trim_end())?;
        history.iter().for_each(|file| drop(editor.append_history(file)));
        let outcome = match line.trim().trim_end_matches(';') {
            r"\q" | "quit" | "exit" => return Ok(()),
            command if command.starts_with('\\') => run_command(&mut session, command),
            _ => session.run(&line),
        };
        outcome.unwrap_or_else(tell);
    }
}

fn run_command(session: &mut Session, line: &str) -> Result<()> {
    let (command, argument) = line.split_once(' ').unwrap_or((line, ""));
    match (command, argument.trim()) {
        (r"\d", "") => session.run(
            "SELECT table_name FROM information_schema.tables WHERE table_schema <> 'information_schema' ORDER BY 1",
        )?,
        (r"\d", table) => session.run(&format!("DESCRIBE {table}"))?,
        (r"\i", file) if !file.is_empty() => session.run(&Script::File(file.into()).read()?)?,
        (r"\format", name) => match Format::from_str(name, true) {
            Ok(format) => session.format = format,
            Err(_) => tell("the formats are table, csv, json and ndjson"),
        },
        (r"\timing", "") => session.timing = !session.timing,
        _ => eprintln!("{HELP}"),
    }
    Ok(())
}

/// Queries name users' files, so only their author may read the history.
fn history_file() -> Option<PathBuf> {
    let folder = dirs::state_dir().or_else(dirs::data_local_dir)?.join("metafusion");
    DirBuilder::new().recursive(true).mode(0o700).create(&folder).ok()?;
    let file = folder.join("history");
    OpenOptions::new().create(true).append(true).mode(0o600).open(&file).ok()?;
    Some(file)
}
