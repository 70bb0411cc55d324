//! The Lustre jobs.

use std::path::{Path, PathBuf};
use std::process::Command;

use crate::Result;
use crate::measure::{Contender, Measurement, compare, evict};

#[derive(clap::Args)]
pub struct Settings {
    /// The MDT images. For the peer, they must be without dirdata
    #[arg(required = true)]
    mdts: Vec<PathBuf>,
    /// A shell command that starts DuckDB's shell with lustre_query loaded. It is given -c SQL
    #[arg(long, env = "METAFUSION_PEER")]
    peer: Option<String>,
    #[arg(long, default_value_t = 2)]
    threads: usize,
    /// How many timed runs give each median
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u16).range(1..))]
    runs: u16,
    /// Run only the jobs whose names hold this text
    #[arg(long, default_value = "")]
    only: String,
}

#[derive(Default)]
struct Job {
    name: &'static str,
    /// `$mdts`, `$scratch`, `$fid`, `$fids` and `$paths` are filled in.
    sql: String,
    /// What the peer runs, if that differs.
    peer_sql: Option<&'static str>,
    format: Option<&'static str>,
    is_cold: bool,
    /// Whether to read as a block device is read by default. The bare read does likewise.
    is_direct: bool,
    /// Whether to leave out the start of the process.
    is_query_alone: bool,
}

const BY_OWNER: &str = "SELECT uid, count(*), sum(size) FROM lustre_inodes($mdts) GROUP BY uid";
const ALL_PATHS: &str = "SELECT max(length(path)), count(*)
    FROM (SELECT unnest(lustre_fid2path(fid, $mdts)) AS path FROM lustre_inodes($mdts) WHERE type = 'file')";
const INODE_COLUMNS: &str =
    "fid ino type mode nlink uid gid size blocks atime mtime ctime projid flags device";
const LAYOUT_COLUMNS: &str = "fid comp_index comp_id mirror_id comp_flags extent_start extent_end pattern stripe_size \
    stripe_count stripe_offset pool dstripe_count cstripe_count compr_type compr_lvl device";

fn jobs() -> Vec<Job> {
    let job = |name, sql: &str| Job { name, sql: sql.into(), ..Job::default() };
    let alone = |name, sql| Job { is_query_alone: true, ..job(name, sql) };
    // Taking each column's maximum makes both engines build every value, and print next to nothing.
    let maxima = |name, columns: &str, from: &str| {
        let maxima: Vec<_> =
            columns.split_whitespace().map(|column| format!("max({column})")).collect();
        job(name, &format!("SELECT {} FROM {from}", maxima.join(", ")))
    };
    let joined = |name, column: &str, table: &str| {
        let from = format!("lustre_inodes($mdts) i JOIN lustre_{table}($mdts) o ON i.fid = o.fid");
        maxima(name, &format!("i.fid i.size i.uid o.{column}"), &from)
    };
    let inodes = format!("SELECT {} FROM lustre_inodes($mdts)", INODE_COLUMNS.replace(' ', ", "));
    vec![
        Job { is_cold: true, ..job("`GROUP BY uid`, cold", BY_OWNER) },
        Job { is_cold: true, is_direct: true, ..job("`GROUP BY uid`, cold, direct", BY_OWNER) },
        job("`GROUP BY uid`, warm", BY_OWNER),
        maxima("every column of inodes", INODE_COLUMNS, "lustre_inodes($mdts)"),
        maxima("every column of links", "fid parent_fid name device", "lustre_links($mdts)"),
        maxima("every column of layouts", LAYOUT_COLUMNS, "lustre_layouts($mdts)"),
        joined("inodes joined with links", "name", "links"),
        joined("inodes joined with layouts", "stripe_count", "layouts"),
        joined("inodes joined with objects", "ost_idx", "objects"),
        job(
            "three-way count of entries",
            "SELECT d.dir_fid, count(*) FROM lustre_links($mdts) l
             JOIN lustre_dirstripe($mdts) d ON l.parent_fid = d.parent_fid
             JOIN lustre_inodes($mdts) i ON i.fid = d.dir_fid WHERE i.type = 'dir' GROUP BY d.dir_fid",
        ),
        job("`lustre_fid2path` of every file", ALL_PATHS),
        Job {
            peer_sql: Some(ALL_PATHS),
            ..job("`lustre_files`, against the same", "SELECT max(length(path)), count(*) FROM lustre_files($mdts) WHERE type = 'file'")
        },
        job("all inodes to Parquet", "COPY (SELECT * FROM lustre_inodes($mdts)) TO '$scratch.parquet'"),
        Job { format: Some("csv"), ..job("all inodes as CSV", &inodes) },
        Job { format: Some("json"), ..job("all inodes as JSON", &inodes) },
        alone("one FID", "SELECT * FROM lustre_inodes($mdts) WHERE fid = $fid"),
        alone("1,000 FIDs", "SELECT max(size), count(*) FROM lustre_inodes($mdts) WHERE fid IN ($fids)"),
        alone("1,000 `lustre_path2fid`", "SELECT max(lustre_path2fid(path, $mdts)) FROM '$paths'"),
        job("start-up, to one FID's row", "SELECT * FROM lustre_inodes($mdts) WHERE fid = $fid"),
    ]
}

struct Bench<'a> {
    settings: &'a Settings,
    own_program: PathBuf,
    scratch: &'a Path,
    /// What stands for each `$name`, the longer names first.
    values: Vec<(&'static str, String)>,
}

pub fn run(settings: &Settings) -> Result<()> {
    let scratch = tempfile::tempdir()?;
    let quoted: Vec<_> = settings
        .mdts
        .iter()
        .map(|it| format!("'{}'", it.display().to_string().replace('\'', "''")))
        .collect();
    let values = vec![("$mdts", format!("[{}]", quoted.join(", ")))];
    let mut bench =
        Bench { settings, own_program: std::env::current_exe()?, scratch: scratch.path(), values };
    bench.choose_files()?;
    println!("| Work | Program | Library | Memory | Peer | Peer ÷ program | Program ÷ bare read |");
    println!("|---|--:|--:|--:|--:|--:|--:|");
    jobs()
        .iter()
        .filter(|job| job.name.contains(&settings.only))
        .try_for_each(|job| bench.time(job))
}

impl Bench<'_> {
    fn fill(&self, sql: &str, contender: &str) -> String {
        let sql = sql.replace("$scratch", &self.scratch.join(contender).display().to_string());
        self.values.iter().fold(sql, |sql, (name, value)| sql.replace(name, value))
    }

    fn program(&self, format: &str, sql: &str) -> Command {
        let mut command = Command::new(self.own_program.with_file_name("metafusion"));
        let threads = self.settings.threads.to_string();
        command.args([
            "--threads",
            &threads,
            "--timing",
            "--format",
            format,
            "-c",
            &self.fill(sql, "program"),
        ]);
        command
    }

    fn helper(&self, name: &str, threads: usize) -> Command {
        let mut command = Command::new(&self.own_program);
        command.args([name, "--threads", &threads.to_string()]);
        command
    }

    /// Picks 1,000 files, spread over the file system by a hash.
    fn choose_files(&mut self) -> Result<()> {
        let sql = "SELECT fid, path FROM lustre_files($mdts) WHERE type = 'file' AND nlink = 1 ORDER BY md5(fid) LIMIT 1000";
        let output = self.program("csv", sql).output()?;
        let csv = String::from_utf8(output.stdout)?;
        let fids: Vec<_> = csv
            .lines()
            .skip(1)
            .filter_map(|line| Some(format!("'{}'", line.split_once(',')?.0)))
            .collect();
        let first = fids.first().ok_or_else(|| String::from_utf8_lossy(&output.stderr))?.clone();
        let paths = self.scratch.join("paths.csv");
        std::fs::write(&paths, csv)?;
        self.values.extend([
            ("$fids", fids.join(", ")),
            ("$fid", first),
            ("$paths", paths.display().to_string()),
        ]);
        Ok(())
    }

    fn time(&self, job: &Job) -> Result<()> {
        let Settings { threads, mdts, .. } = self.settings;
        let contender = |command, marker| Contender {
            command,
            own_clock: job.is_query_alone.then_some(marker),
        };
        // Alone, the query runs many times in one process. The first run pays for loading code.
        let repeat = |mut command: Command, sql: String| {
            command.args(
                std::iter::repeat_n(["-c", &sql], if job.is_query_alone { 30 } else { 0 })
                    .flatten(),
            );
            command
        };
        let setup = if job.is_direct {
            "SET metafusion.io = 'direct'"
        } else {
            "SET metafusion.io = 'auto'"
        };
        let (mut program, mut library) =
            (self.program(job.format.unwrap_or("csv"), setup), self.helper("library", *threads));
        program.args(["-c", &self.fill(&job.sql, "program")]);
        library.args(["-c", setup, "-c", &self.fill(&job.sql, "library")]);
        let mut contenders = vec![
            contender(repeat(program, self.fill(&job.sql, "program")), "took"),
            contender(repeat(library, self.fill(&job.sql, "library")), "took"),
        ];
        if let Some(peer) = &self.settings.peer {
            let mut sql = self.fill(job.peer_sql.unwrap_or(&job.sql), "peer");
            if let Some(format) = job.format {
                sql = format!("COPY ({sql}) TO '/dev/stdout' (FORMAT {format})");
            }
            let mut command = Command::new("sh");
            command.args([
                "-c",
                &format!("exec {peer} \"$@\""),
                "peer",
                "-csv",
                "-c",
                &format!("SET threads = {threads}"),
            ]);
            command.args(["-c", ".timer on", "-c", &sql]);
            contenders.push(contender(repeat(command, sql), "real"));
        }
        let rivals = contenders.len();
        if job.sql == BY_OWNER {
            let ways = [(*threads, 128 << 10), (*threads, 4 << 20), (16, 2 << 20)];
            for (threads, request) in ways.into_iter().take(if job.is_cold { 3 } else { 2 }) {
                let mut command = self.helper("bare", threads);
                command
                    .args(["--request", &request.to_string()])
                    .args(job.is_direct.then_some("--direct"))
                    .args(mdts);
                contenders.push(Contender { command, own_clock: None });
            }
        }
        let results = compare(&mut contenders, self.settings.runs.into(), |_| {
            evict(if job.is_cold { mdts } else { &[] })
        })?;
        let bare = results[rivals..].iter().map(|it| it.seconds).reduce(f64::min);
        self.print(job, results[0], results[1], results[2..rivals].first(), bare);
        Ok(())
    }

    fn print(
        &self,
        job: &Job,
        program: Measurement,
        library: Measurement,
        peer: Option<&Measurement>,
        bare: Option<f64>,
    ) {
        let time = |seconds: f64| {
            if seconds < 0.05 {
                format!("{:.1} ms", seconds * 1e3)
            } else {
                format!("{seconds:.3} s")
            }
        };
        let with_size = |seconds, contender: &str| match self
            .scratch
            .join(contender)
            .with_extension("parquet")
            .metadata()
        {
            Ok(file) if job.sql.contains("$scratch") => {
                format!("{} ({:.1} MB)", time(seconds), file.len() as f64 / 1e6)
            }
            _ => time(seconds),
        };
        let cells = [
            job.name.into(),
            with_size(program.seconds, "program"),
            // The library gives batches, not text.
            if job.format.is_some() {
                String::new()
            } else {
                with_size(library.seconds, "library")
            },
            format!("{} MB", program.megabytes),
            peer.map(|peer| with_size(peer.seconds, "peer")).unwrap_or_default(),
            peer.map(|peer| format!("{:.1}", peer.seconds / program.seconds)).unwrap_or_default(),
            bare.map(|bare| format!("{:.2} ({})", program.seconds / bare, time(bare)))
                .unwrap_or_default(),
        ];
        println!("| {} |", cells.join(" | "));
    }
}
