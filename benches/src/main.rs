//! Times metafusion beside bare reads and a peer, each as a whole process, in one run.

mod aggregate;
mod bare;
mod inputs;
mod jobs;
mod library;
mod live;
mod lustre;
mod measure;
mod picture;
mod sketches;
mod snapshot;
mod sources;
mod survey;
mod tags;
mod workers;

use std::path::PathBuf;

use clap::Parser;

type Error = Box<dyn std::error::Error + Send + Sync>;
type Result<T> = std::result::Result<T, Error>;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[derive(Parser)]
enum Command {
    /// Time the Lustre tables on MDT images, and print a Markdown table
    Lustre(lustre::Settings),
    /// Time scans with OSTs and refreshes by changelog, and print a Markdown table
    Live(live::Settings),
    /// Time the other sources, and print a Markdown table
    Sources(sources::Settings),
    /// Time the aggregate index and the SQL aggregates, and print Markdown tables
    Aggregate(aggregate::Settings),
    /// Time snapshot stores, and print Markdown tables
    Snapshot(snapshot::Settings),
    /// Time tagging and queries on tags, and print a Markdown table
    Tags(tags::Settings),
    /// Time find and du beside GNU's, and print a Markdown table
    Jobs(jobs::Settings),
    /// Time workers beside one process, and print a Markdown table
    Workers(workers::Settings),
    /// Time every table, function and command on two sizes, and print Markdown tables
    Survey(survey::Settings),
    /// Measure each sketch's error, size and speed, and print an SVG picture
    Sketches,
    /// Print a CSV listing of 2,000 users' files, in directories at depth 3
    MakeHomes {
        rows: u64,
        directories: u64,
        /// Put the rows in random order
        #[arg(long)]
        scattered: bool,
    },
    /// Print a random CSV listing of about this many rows
    MakeListing { rows: u64 },
    /// Make a random tree of about this many empty files
    MakeTree { files: u64, root: PathBuf },
    /// Read the used parts of the inode tables, and do nothing with them
    Bare {
        #[arg(long)]
        threads: usize,
        /// Bytes in one read
        #[arg(long)]
        request: usize,
        #[arg(long)]
        direct: bool,
        mdts: Vec<PathBuf>,
    },
    /// List a bucket, and do nothing with its objects
    BareBucket { url: String },
    /// Run SQL through the library, and drop the batches
    Library {
        #[arg(long)]
        threads: usize,
        #[arg(short = 'c')]
        statements: Vec<String>,
    },
}

fn main() -> Result<()> {
    match Command::parse() {
        Command::Lustre(settings) => lustre::run(&settings),
        Command::Live(settings) => live::run(&settings),
        Command::Sources(settings) => sources::run(&settings),
        Command::Aggregate(settings) => aggregate::run(&settings),
        Command::Snapshot(settings) => snapshot::run(&settings),
        Command::Tags(settings) => tags::run(&settings),
        Command::Jobs(settings) => jobs::run(&settings),
        Command::Workers(settings) => workers::run(&settings),
        Command::Survey(settings) => survey::run(&settings),
        Command::Sketches => sketches::run(),
        Command::MakeHomes { rows, directories, scattered } => {
            inputs::homes(rows, directories, scattered)
        }
        Command::MakeListing { rows } => inputs::listing(rows),
        Command::MakeTree { files, root } => inputs::directory(files, &root),
        Command::Bare { threads, request, direct, mdts } => {
            bare::read(&mdts, threads, request, direct)
        }
        Command::BareBucket { url } => bare::list(&url),
        Command::Library { threads, statements } => library::run(threads, &statements),
    }
}
