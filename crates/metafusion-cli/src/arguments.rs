//! The command line.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use chrono::{DateTime, Utc};
use clap::error::ErrorKind;
use clap::{Args, CommandFactory, FromArgMatches, Parser, Subcommand, ValueEnum};
use datafusion::arrow::compute::kernels::cast_utils::string_to_datetime;

use crate::output::Format;
use crate::source::SourceOptions;
use crate::{
    Error, Result, aggregate, diff, du, find, manual, publish, report, snapshot, words, worker,
};

const EXAMPLES: &str = "\
Examples:
  metafusion --mdt /dev/mapper/mdt0 -c 'SELECT uid, sum(size) FROM files WHERE is_primary GROUP BY uid'
  metafusion --mdt /dev/mapper/mdt0 /dev/mapper/mdt1 -c \"COPY files TO 'files.parquet'\"
  metafusion --listing fs1.list.all.gz --layout gpfs -c 'SELECT fileset, count(*) FROM files GROUP BY 1'
  metafusion snapshot create store --dir /home
  metafusion find --snapshot store -type f -atime +90 -print0
  metafusion du --snapshot store --user alice --depth 3
  metafusion report --snapshot store -o report.html
  metafusion aggregate --gufi /index -o summary.parquet
  metafusion -c \"SELECT lustre_fid2path('[0x200000401:0x1:0x0]', '/dev/mapper/mdt0')\"

The exit status is 1 after a failure or an incomplete answer, and 2 after a usage error.";

/// A worker shares its machine with a Lustre server, so it has a limit by default.
const WORKER_MEMORY: usize = 4 << 30;

/// SQL on the metadata of very large file systems. With no -c or -f, it starts a shell.
#[derive(Parser)]
#[command(name = "metafusion", version, after_help = EXAMPLES)]
pub struct Arguments {
    /// Run this SQL. May be repeated
    #[arg(short, long, value_name = "SQL", allow_hyphen_values = true)]
    command: Vec<String>,

    /// Run the SQL in this file, or in standard input for -. May be repeated
    #[arg(short, long, value_name = "FILE")]
    file: Vec<PathBuf>,

    #[command(flatten)]
    pub source: SourceOptions,

    #[command(flatten)]
    pub common: Common,

    #[command(subcommand)]
    pub job: Option<Job>,
}

/// A job that needs no SQL.
#[derive(Subcommand)]
pub enum Job {
    /// List the files that pass some tests, as GNU find and lfs find do
    Find(find::Arguments),
    /// Add up bytes and inodes by directory
    Du(du::Arguments),
    /// Write a page of charts and tables
    Report(report::Arguments),
    /// Summarise files by user, group, project, fileset and directory
    Aggregate(aggregate::Arguments),
    /// Keep scans as versions of a store
    #[command(subcommand)]
    Snapshot(snapshot::Command),
    /// Show what was added, removed, changed and moved between two versions of a store
    Diff(diff::Arguments),
    /// Send a store's files and aggregates to Globus Search, as Icicle's records
    Publish(publish::Arguments),
    /// Serve this machine's MDTs and OSTs to those who give --workers
    Worker(worker::Arguments),
    #[command(flatten)]
    Manual(manual::Command),
}

/// The options of every command.
#[derive(Args)]
#[command(next_help_heading = "Common options")]
pub struct Common {
    /// How to print results
    #[arg(global = true, long, value_enum, default_value_t)]
    pub format: Format,

    /// How many cores to use [default: all]
    #[arg(global = true, long, value_name = "N", value_parser = parse_threads)]
    threads: Option<NonZeroUsize>,

    /// The memory that queries may hold before they spill to disk, such as 512M or 8G
    #[arg(global = true, long, value_name = "SIZE", value_parser = parse_size)]
    pub memory_limit: Option<usize>,

    /// Whether to read devices through the page cache
    #[arg(global = true, long, value_enum, default_value_t)]
    pub io: Io,

    /// Read devices without the changes that their journals hold
    #[arg(global = true, long)]
    pub ignore_journal: bool,

    /// The indexes of MDTs that were emptied and removed, which the others go on naming
    #[arg(global = true, long, value_name = "N,…")]
    pub retired_mdts: Option<String>,

    /// Print how long each statement took, to standard error
    #[arg(global = true, long)]
    pub timing: bool,

    /// The `--workers` of whichever command has them.
    #[arg(skip)]
    pub sharers: Vec<String>,
}

#[derive(Clone, Copy, Default, ValueEnum)]
pub enum Io {
    /// Direct for block devices, buffered for image files
    #[default]
    Auto,
    /// Around the page cache, which leaves a live server's cache alone
    Direct,
    /// Through the page cache, which on the mounting server is the freshest view
    Buffered,
}

/// SQL to run.
pub enum Script {
    Text(String),
    File(PathBuf),
}

impl Arguments {
    /// The arguments, and the scripts in the order given. A usage error ends the program.
    pub fn from_command_line() -> (Self, Vec<Script>) {
        let (words, expression) = words::split(std::env::args_os().collect());
        let matches = Self::command().get_matches_from(words);
        let mut arguments = Self::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
        if let Some(Job::Find(find)) = &mut arguments.job {
            find.expression = expression;
        }
        if let Some(Job::Worker(_)) = arguments.job {
            arguments.common.memory_limit.get_or_insert(WORKER_MEMORY);
        }
        let levels = std::iter::successors(Some(&matches), |it| it.subcommand().map(|it| it.1));
        arguments.common.sharers =
            levels.filter_map(|it| it.try_get_many("workers").ok()?).flatten().cloned().collect();
        let positions = |name| matches.indices_of(name).into_iter().flatten();
        let texts = positions("command").zip(arguments.command.iter().cloned().map(Script::Text));
        let files = positions("file").zip(arguments.file.iter().cloned().map(Script::File));
        let mut scripts: Vec<_> = texts.chain(files).collect();
        scripts.sort_by_key(|&(position, _)| position);
        if arguments.job.is_some() && (arguments.source.source().is_some() || !scripts.is_empty()) {
            let problem = "name the command first, then its source; a command takes no -c or -f";
            Self::command().error(ErrorKind::ArgumentConflict, problem).exit();
        }
        let needs_input = scripts.is_empty() || arguments.file.iter().any(|file| file == "-");
        if needs_input && arguments.source.source().is_some_and(|it| it.is_standard_input()) {
            let problem = "standard input cannot hold both the source and the SQL: give the SQL with -c or -f";
            Self::command().error(ErrorKind::ArgumentConflict, problem).exit();
        }
        (arguments, scripts.into_iter().map(|(_, script)| script).collect())
    }
}

impl Common {
    pub fn threads(&self) -> NonZeroUsize {
        self.threads
            .or_else(|| std::thread::available_parallelism().ok())
            .unwrap_or(NonZeroUsize::MIN)
    }
}

impl Script {
    pub fn read(self) -> Result<String> {
        let path = match self {
            Self::Text(sql) => return Ok(sql),
            Self::File(path) => path,
        };
        let text = match path.to_str() {
            Some("-") => std::io::read_to_string(std::io::stdin()),
            _ => std::fs::read_to_string(&path),
        };
        // A comment would run on to the end of the file.
        let text =
            text.and_then(|text| match text.trim_end().contains('\r') && !text.contains('\n') {
                true => Err(std::io::Error::other(
                    "its lines end in CR alone; end them with LF or CRLF",
                )),
                false => Ok(text),
            });
        let text = text.map_err(|cause| Error::Script { path, cause })?;
        Ok(text.trim_start_matches('\u{FEFF}').into())
    }
}

fn parse_threads(text: &str) -> Result<NonZeroUsize, &'static str> {
    text.parse()
        .ok()
        .filter(|count: &NonZeroUsize| count.get() <= 1024)
        .ok_or("expected a number from 1 to 1024")
}

/// Reads `2026-01-31`, or a date and a time, in UTC unless it has a zone.
pub fn parse_time(text: &str) -> Result<DateTime<Utc>, &'static str> {
    string_to_datetime(&Utc, text)
        .map_err(|_| "expected a time such as 2026-01-31 or 2026-01-31T18:00:00Z")
}

/// Reads `512M`, `1.5GiB` and the like. Units are powers of 1024.
fn parse_size(text: &str) -> Result<usize, &'static str> {
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let unit = unit.to_ascii_lowercase();
    let unit = unit.strip_suffix("ib").or(unit.strip_suffix('b')).unwrap_or(&unit);
    let power = ["", "k", "m", "g", "t"].iter().position(|&known| known == unit);
    let bytes = number
        .trim()
        .parse::<f64>()
        .ok()
        .zip(power)
        .map(|(number, power)| number * 1024f64.powi(power as i32));
    match bytes {
        Some(bytes) if bytes >= f64::from(1 << 20) => Ok(bytes as usize),
        Some(_) => Err("expected at least 1M"),
        None => Err("expected a size such as 512M or 8G"),
    }
}
