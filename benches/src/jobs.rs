//! `find` and `du`, beside GNU's.

use std::io::{BufWriter, Write};
use std::path::PathBuf;
use std::process::Command;

use crate::Result;
use crate::measure::{Contender, compare};

#[derive(clap::Args)]
pub struct Settings {
    /// A directory, such as `make-tree` makes
    dir: PathBuf,
    /// How many subdirectories a listing has that `du` must sort in 512 MiB
    #[arg(long, default_value_t = 5_000_000)]
    subdirectories: u64,
    /// How many timed runs give each median
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u16).range(1..))]
    runs: u16,
}

const JOBS: [(&str, &str); 6] = [
    ("find", "-print0"),
    ("find", "-name *77*"),
    ("find", "-type f -size +1M"),
    ("find", "-type f -mtime -9999 -printf %s,%u,%p\\n"),
    ("du", "--max-depth 1"),
    ("du", "--max-depth 3 --apparent-size"),
];

pub fn run(settings: &Settings) -> Result<()> {
    let (scratch, own_program) =
        (tempfile::tempdir()?, std::env::current_exe()?.with_file_name("metafusion"));
    let (dir, store) =
        (&*settings.dir.to_string_lossy(), &*format!("{}/store", scratch.path().display()));
    let ours = |words: &[&str]| {
        let mut command = Command::new(&own_program);
        command.args(words);
        Contender { command, own_clock: None }
    };
    if !ours(&["snapshot", "create", store, "--dir", dir]).command.output()?.status.success() {
        return Err(format!("{dir} could not be scanned").into());
    }
    println!("| Work | GNU | `--dir` | `--snapshot` |\n|---|--:|--:|--:|");
    for (job, words) in JOBS {
        let mut command = Command::new(job);
        command.arg(dir);
        let mut contenders = [
            Contender { command, own_clock: None },
            ours(&[job, "--dir", dir]),
            ours(&[job, "--snapshot", store]),
        ];
        for contender in &mut contenders {
            contender.command.args(words.split(' '));
        }
        let measured = compare(&mut contenders, settings.runs.into(), |_| Ok(()))?;
        let [walked, stored] = [measured[1], measured[2]].map(|it| {
            format!(
                "{:.3} s ({:.1}), {} MB",
                it.seconds,
                measured[0].seconds / it.seconds,
                it.megabytes
            )
        });
        println!("| `{job} {words}` | {:.2} s | {walked} | {stored} |", measured[0].seconds);
    }
    let (page, listing) = (format!("{store}.html"), format!("{store}.csv"));
    let mut lines = BufWriter::new(std::fs::File::create(&listing)?);
    for at in 0..settings.subdirectories {
        writeln!(lines, "d,{},/top/directory-{at}", at * 7919 % 1_000_003)?;
    }
    lines.flush()?;
    let wide = [
        "du",
        "--listing",
        &listing,
        "--layout",
        "type,size,path",
        "-d",
        "2",
        "--memory-limit",
        "512M",
        "--format",
        "csv",
    ];
    for (work, words) in [
        ("`report`", &["report", "--snapshot", store, "-o", &page][..]),
        ("`du` of the subdirectories", &wide),
    ] {
        let measured = compare(&mut [ours(words)], 1, |_| Ok(()))?[0];
        println!("\n{work}: {:.2} s, {} MB", measured.seconds, measured.megabytes);
    }
    Ok(())
}
