//! The jobs on listings, directories, buckets and GUFI indexes.

use std::path::PathBuf;
use std::process::Command;

use crate::Result;
use crate::measure::{Contender, compare};

#[derive(clap::Args)]
pub struct Settings {
    /// A CSV listing from `make-listing`, to turn into Parquet beside DuckDB
    #[arg(long)]
    listing: Option<PathBuf>,
    /// A directory, to list beside GNU find
    #[arg(long)]
    dir: Option<PathBuf>,
    /// A GUFI index, to list beside gufi_query
    #[arg(long)]
    gufi: Option<PathBuf>,
    /// A bucket's URL, to list beside a bare listing of it
    #[arg(long)]
    bucket: Option<String>,
    #[arg(long, default_value = "duckdb")]
    duckdb: PathBuf,
    #[arg(long, default_value = "gufi_query")]
    gufi_query: PathBuf,
    #[arg(long, default_value_t = 2)]
    threads: usize,
    /// How many timed runs give each median
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u16).range(1..))]
    runs: u16,
}

const LISTED: &str = "SELECT type, mode, uid, gid, size, atime, ctime, mtime, path FROM files";
pub const DUCKDB_COLUMNS: &str =
    "{type: 'TEXT', mode: 'INT', uid: 'BIGINT', gid: 'BIGINT', size: 'BIGINT',
    atime: 'BIGINT', ctime: 'BIGINT', mtime: 'BIGINT', path: 'TEXT'}";

pub fn run(settings: &Settings) -> Result<()> {
    let scratch = tempfile::tempdir()?;
    let threads = settings.threads.to_string();
    let own_program = std::env::current_exe()?.with_file_name("metafusion");
    let time = |work: &str, source: &[&str], sql: &str, peer: Command| -> Result<()> {
        let mut program = Command::new(&own_program);
        program.args(source).args(["--threads", &threads, "--format", "csv", "-c", sql]);
        let mut contenders = [program, peer].map(|command| Contender { command, own_clock: None });
        let measured = compare(&mut contenders, settings.runs.into(), |_| {
            // Replacing a file takes longer, and for metafusion a sync.
            Ok(scratch.path().read_dir()?.try_for_each(|it| std::fs::remove_file(it?.path()))?)
        })?;
        let (ours, theirs) = (measured[0], measured[1]);
        let ratio = theirs.seconds / ours.seconds;
        println!(
            "| {work} | {:.2} s | {} MB | {:.2} s | {ratio:.2} |",
            ours.seconds, ours.megabytes, theirs.seconds
        );
        Ok(())
    };
    println!("| Work | Program | Memory | Peer | Peer ÷ program |\n|---|--:|--:|--:|--:|");

    if let Some(listing) = &settings.listing {
        let (listing, out) = (listing.to_string_lossy(), scratch.path().display());
        let sql = format!("COPY ({LISTED}) TO '{out}/own.parquet'");
        for (work, setting) in [
            ("CSV to Parquet; DuckDB", ""),
            ("the same; DuckDB in any order", "SET preserve_insertion_order = false;"),
        ] {
            let mut peer = Command::new(&settings.duckdb);
            peer.arg("-c").arg(format!(
                "SET threads = {threads}; {setting}
                 COPY (FROM read_csv('{}', header = false, columns = {DUCKDB_COLUMNS})) TO '{out}/peer.parquet'",
                listing.replace('\'', "''")
            ));
            time(work, &["--listing", &listing, "--layout", "icicle"], &sql, peer)?;
        }
    }
    if let Some(dir) = &settings.dir {
        let mut peer = Command::new("find");
        peer.arg(dir).args(["-printf", r"%y,%m,%U,%G,%s,%A@,%C@,%T@,%p\n"]);
        time("list a directory; `find -printf`", &["--dir", &dir.to_string_lossy()], LISTED, peer)?;
    }
    if let Some(url) = &settings.bucket {
        let mut bare = Command::new(std::env::current_exe()?);
        bare.args(["bare-bucket", url]);
        time("list a bucket; a bare listing", &["--bucket", url], LISTED, bare)?;
    }
    if let Some(index) = &settings.gufi {
        let mut peer = Command::new(&settings.gufi_query);
        let columns = "type, mode, uid, gid, size, atime, ctime, mtime";
        peer.args(["-n", &threads, "-d", ","])
            .args(["-S", &format!("SELECT {columns}, rpath(sname, sroll) FROM vrsummary")])
            .args([
                "-E",
                &format!("SELECT {columns}, rpath(sname, sroll) || '/' || name FROM vrpentries"),
            ])
            .arg(index);
        time(
            "list a GUFI index; `gufi_query`",
            &["--gufi", &index.to_string_lossy()],
            LISTED,
            peer,
        )?;
    }
    Ok(())
}
