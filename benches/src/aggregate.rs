//! The aggregate index beside DuckDB, and the SQL aggregates beside DataFusion's own.

use std::path::PathBuf;
use std::process::Command;

use metafusion::sketch::Kind;

use crate::Result;
use crate::measure::{Contender, compare};
use crate::sources::DUCKDB_COLUMNS;

#[derive(clap::Args)]
pub struct Settings {
    /// A CSV listing from `make-homes`, to aggregate beside DuckDB
    #[arg(long)]
    listing: Option<PathBuf>,
    /// Time the SQL aggregates on this many values
    #[arg(long)]
    values: Option<u64>,
    #[arg(long, default_value = "duckdb")]
    duckdb: PathBuf,
    #[arg(long, default_value_t = 2)]
    threads: usize,
    /// How many timed runs give each median
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u16).range(1..))]
    runs: u16,
}

pub fn run(settings: &Settings) -> Result<()> {
    if let Some(listing) = &settings.listing {
        index(settings, &listing.to_string_lossy())?;
    }
    settings.values.map_or(Ok(()), |count| functions(settings, count))
}

fn program(settings: &Settings) -> Result<Command> {
    let mut program = Command::new(std::env::current_exe()?.with_file_name("metafusion"));
    program.args(["--threads", &settings.threads.to_string()]);
    Ok(program)
}

/// The same rows and columns in DuckDB: one pass, with a grouping set for each kind of principal.
fn peer_query(listing: &str) -> String {
    let statistics = ["size", "atime", "ctime", "mtime"].map(|it| {
        format!("avg({it}), approx_quantile({it}, [0.1, 0.25, 0.5, 0.75, 0.9, 0.99]), min({it}), max({it})")
    });
    let prefixes = [1, 2, 3].map(|depth| {
        format!("CASE WHEN len(parts) > {depth} + 1 THEN array_to_string(parts[:{depth} + 1], '/') END AS d{depth}")
    });
    format!(
        "SELECT uid, gid, d1, d2, d3, count(*), sum(size), {}
         FROM (SELECT *, string_split(path, '/') AS parts, {}
               FROM read_csv('{}', header = false, columns = {DUCKDB_COLUMNS}) WHERE type IN ('f', 'l'))
         GROUP BY GROUPING SETS ((uid), (gid), (), (d1), (d2), (d3))",
        statistics.join(", "),
        prefixes.join(", "),
        listing.replace('\'', "''")
    )
}

fn index(settings: &Settings, listing: &str) -> Result<()> {
    let scratch = tempfile::tempdir()?;
    let out = scratch.path().join("index.parquet");
    let mut peer = Command::new(&settings.duckdb);
    peer.arg("-c").arg(format!(
        "SET threads = {}; SET preserve_insertion_order = false; COPY ({}) TO '{}'",
        settings.threads,
        peer_query(listing),
        out.display()
    ));
    let mut contenders = vec![Contender { command: peer, own_clock: None }];
    for kind in Kind::ALL {
        let mut command = program(settings)?;
        command.args(["aggregate", "--listing", listing, "--layout", "icicle", "--max-depth", "3"]);
        command.args(["--sketch", kind.name(), "-o"]).arg(&out);
        contenders.push(Contender { command, own_clock: None });
    }
    let measured = compare(&mut contenders, settings.runs.into(), |_| Ok(()))?;
    println!("| Index by | Time | Memory | DuckDB ÷ this |\n|---|--:|--:|--:|");
    for (name, it) in ["DuckDB"].into_iter().chain(Kind::ALL.map(Kind::name)).zip(&measured) {
        let ratio = measured[0].seconds / it.seconds;
        println!("| {name} | {:.2} s | {} MB | {ratio:.1} |", it.seconds, it.megabytes);
    }
    Ok(())
}

fn functions(settings: &Settings, count: u64) -> Result<()> {
    let names = Kind::SKETCHES.map(|kind| format!("{}_quantile", kind.name()));
    println!(
        "| Groups | `approx_percentile_cont` | `{}` |\n|--:|--:|--:|--:|--:|--:|",
        names.join("` | `")
    );
    for groups in [1, 1000, 1_000_000] {
        let table = format!(
            "CREATE TABLE t AS SELECT CAST(random() * {groups} AS BIGINT) AS g,
             CAST(power(2, random() * 34) AS BIGINT) AS x FROM range({count})"
        );
        let mut contenders = Vec::new();
        for name in ["approx_percentile_cont"].into_iter().chain(names.iter().map(String::as_str)) {
            let by = if groups > 1 { "GROUP BY g" } else { "" };
            let query = format!("SELECT max(m) FROM (SELECT {name}(x, 0.5) AS m FROM t {by})");
            let mut command = program(settings)?;
            command.args(["--timing", "-c", &table, "-c", "SELECT 1", "-c", &query]);
            contenders.push(Contender { command, own_clock: Some("took") });
        }
        let measured = compare(&mut contenders, settings.runs.into(), |_| Ok(()))?;
        let cells = measured[1..]
            .iter()
            .map(|it| format!("{:.3} s ({:.1})", it.seconds, measured[0].seconds / it.seconds));
        println!(
            "| {groups} | {:.3} s | {} |",
            measured[0].seconds,
            cells.collect::<Vec<_>>().join(" | ")
        );
    }
    Ok(())
}
