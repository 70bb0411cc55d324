//! Every table, function, format and command on a small and a large file system, beside a bare read of
//! its input. It shows what grows faster than its input, and where to look next.

use std::path::{Path, PathBuf};
use std::process::Command;

use crate::Result;
use crate::measure::{Contender, Measurement, compare};

#[derive(clap::Args)]
pub struct Settings {
    /// Two folders from metafusion-mkmdt, made with --osts and --changes
    small: PathBuf,
    large: PathBuf,
    #[arg(long, default_value_t = 2)]
    threads: usize,
    /// How many timed runs give each median
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..))]
    runs: u16,
    /// Run only the jobs that hold this text
    #[arg(long, default_value = "")]
    only: String,
}

/// What a job reads.
#[derive(Clone, Copy)]
enum Input {
    Mdts,
    Osts,
    Listing,
    Store,
}

use Input::{Listing, Mdts, Osts, Store};

const LAYOUT: &str = "fid,nlink,type,uid,gid,size,atime,mtime,path";
const SETUP: &str = r#"
    m --mdt $mdts -c "COPY (SELECT fid, nlink, type, uid, gid, size, to_unixtime(atime), to_unixtime(mtime), path
        FROM files) TO 'files.csv' OPTIONS (has_header false)"
    m snapshot create store --mdt $mdts --rules hpc
    m snapshot refresh store --mdt $mdts --ost $osts"#;

/// Whole tables, which are printed in each format.
const TABLES: [(Input, &str); 14] = [
    (Mdts, "lustre_files($MDTS)"),
    (Osts, "lustre_files($MDTS, $OSTS)"),
    (Mdts, "lustre_inodes($MDTS)"),
    (Mdts, "lustre_links($MDTS)"),
    (Mdts, "lustre_layouts($MDTS)"),
    (Mdts, "lustre_objects($MDTS)"),
    (Mdts, "lustre_dirstripe($MDTS)"),
    (Mdts, "lustre_xattrs($MDTS)"),
    (Mdts, "lustre_changelog($MDTS)"),
    (Osts, "lustre_ost_objects($OSTS)"),
    (Listing, "listing_files('files.csv', '$LAYOUT')"),
    (Store, "snapshot_files('store')"),
    (Store, "snapshot_aggregates('store')"),
    (Store, "snapshot_diff('store')"),
];

/// Each is given every row of the store.
const FUNCTIONS: [&str; 14] = [
    "max(path)",
    "count(lustre_fid2path(fid, $MDTS))",
    "count(lustre_path2fid(path, $MDTS))",
    "count(match_tags(struct(path AS path, type AS type, mode AS mode), 'hpc'))",
    "max(fnmatch(path, '*[0-9]?.dat', true))",
    "max(regexp_bytes(path, '[0-9]{3}', false))",
    "max(path_depth(path))",
    "max(directory_of(path, type, 3))",
    "count(path_ancestors(path))",
    "max(is_below_any(path, ['/a', '/home']))",
    "count(user_name(uid)), count(group_name(gid))",
    "max(readable_size(size))",
    "dd_quantile(size, 0.5), kll_quantile(size, 0.5), req_quantile(size, 0.5), td_quantile(size, 0.5)",
    "sketch_rank(dd_sketch(size), 4096), sketch_quantile(kll_sketch(mtime), 0.9)",
];

/// Makes a copy of the store, all of whose tags are out of date.
const COPY: &str = r#"cp -al store out/copy
    printf '[[rule]]\ntag = "data"\nglob = "*.dat"\n' > out/rules.toml
    m snapshot rules out/copy out/rules.toml"#;

/// `out` is removed before each run.
const COMMANDS: [(Input, &str); 18] = [
    (Mdts, "find --mdt $mdts -ls"),
    (Mdts, "du --mdt $mdts --depth 3 --by user"),
    (Mdts, "report --mdt $mdts -o out/a.html"),
    (Mdts, "aggregate --mdt $mdts -o out/a.parquet --ages out/b.parquet"),
    (Mdts, "snapshot create out --mdt $mdts"),
    (Listing, "snapshot create out --listing files.csv --layout $LAYOUT"),
    (Store, "find --snapshot store --unique --split 8 --output out -print0"),
    (Store, "find --snapshot store -empty"),
    (Store, "du --snapshot store --depth 3 --by user"),
    (Store, "report --snapshot store -o out/a.html"),
    (Store, "diff store --by dir,owner"),
    (Store, "snapshot verify store"),
    (Store, "snapshot backup store out"),
    (Store, "snapshot restore store 1"),
    (Store, "publish store --all --visible-to public -o out"),
    (Store, "snapshot list store"),
    (Store, "snapshot retag out/copy"),
    (Store, "snapshot expire out/copy --keep 1"),
];

struct Site {
    scratch: tempfile::TempDir,
    /// Defines `m`, `bench` and the variables.
    prelude: String,
}

impl Site {
    fn new(images: &Path, threads: usize) -> Result<Self> {
        let (scratch, own) = (tempfile::tempdir()?, std::env::current_exe()?);
        for (target, name) in [
            (images.canonicalize()?, "images"),
            (own.with_file_name("metafusion"), "metafusion"),
            (own, "bench"),
        ] {
            std::os::unix::fs::symlink(target, scratch.path().join(name))?;
        }
        let prelude = format!(
            r#"m() {{ ./metafusion --threads {threads} "$@"; }}
            bench() {{ ./bench $1 --threads {threads} "${{@:2}}"; }}
            mdts=$(echo images/mdt*) osts=$(echo images/ost*) LAYOUT={LAYOUT}
            MDTS="['${{mdts// /\',\'}}']" OSTS="['${{osts// /\',\'}}']""#
        );
        let site = Self { scratch, prelude };
        site.prepare(SETUP).map(|()| site)
    }

    fn prepare(&self, script: &str) -> Result<()> {
        let made = self.contender(script).command.output()?;
        if made.status.success() { Ok(()) } else { Err(String::from_utf8(made.stderr)?.into()) }
    }

    fn contender(&self, script: &str) -> Contender {
        let mut command = Command::new("bash");
        command.current_dir(&self.scratch).arg("-ec").arg(format!("{}\n{script}", self.prelude));
        Contender { command, own_clock: None }
    }

    fn time(&self, script: &str, runs: u16) -> Result<Measurement> {
        let out = self.scratch.path().join("out");
        let empty = |_| {
            let _ = std::fs::remove_dir_all(&out);
            std::fs::create_dir(&out)?;
            if script.contains("out/copy") { self.prepare(COPY) } else { Ok(()) }
        };
        Ok(compare(&mut [self.contender(script)], runs.into(), empty)?[0])
    }
}

pub fn run(settings: &Settings) -> Result<()> {
    let small = Site::new(&settings.small, settings.threads)?;
    let large = Site::new(&settings.large, settings.threads)?;
    let seconds = |script: &str| large.time(script, settings.runs).map(|it| it.seconds);
    let bare_reads = [
        seconds("bench bare --request 131072 $mdts")?,
        seconds("bench bare --request 131072 $mdts $osts")?,
        seconds("cat files.csv")?,
        seconds("cat store/files/*")?,
    ];
    println!(
        "Bare reads of the MDTs, with the OSTs, the listing and the store: {bare_reads:.2?} s\n"
    );
    let row = |work: &str, input: Input, script: &str, others: &[String]| -> Result<()> {
        if !work.contains(&settings.only) {
            return Ok(());
        }
        let (small, large) =
            (small.time(script, settings.runs)?, large.time(script, settings.runs)?);
        let others = others.iter().map(|it| Ok(format!(" {:.2} |", seconds(it)?)));
        println!(
            "| `{work}` | {:.2} | {:.1} | {:.0} | {}; {} |{}",
            large.seconds,
            large.seconds / small.seconds,
            large.seconds / bare_reads[input as usize],
            small.megabytes,
            large.megabytes,
            others.collect::<Result<String>>()?,
        );
        Ok(())
    };
    const HEAD: &str = "| Growth | ÷ bare read | MB: small; large |";
    println!(
        "| Table | Library, s {HEAD} Parquet | CSV | JSON | Table |\n|---{}|",
        "|--:".repeat(8)
    );
    for (input, table) in TABLES {
        let copy = format!("m -c \"COPY (SELECT * FROM {table}) TO 'out/a.parquet'\"");
        let print = |format| format!("m --format {format} -c \"SELECT * FROM {table}\"");
        let others = [copy, print("csv"), print("json"), print("table")];
        row(table, input, &format!("bench library -c \"SELECT * FROM {table}\""), &others)?;
    }
    println!("\n| Function | Program, s {HEAD} Library |\n|---{}|", "|--:".repeat(5));
    for function in FUNCTIONS {
        let sql = format!("-c \"SELECT {function} FROM snapshot_files('store')\"");
        row(function, Store, &format!("m {sql}"), &[format!("bench library {sql}")])?;
    }
    println!("\n| Command | Time, s {HEAD}\n|---{}|", "|--:".repeat(4));
    COMMANDS.iter().try_for_each(|&(input, words)| row(words, input, &format!("m {words}"), &[]))
}
