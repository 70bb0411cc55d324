//! A worker of one thread for each MDT, beside one process with as many threads.

use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use crate::Result;
use crate::measure::{Contender, compare};

#[derive(clap::Args)]
pub struct Settings {
    /// All the MDTs of a file system
    #[arg(required = true)]
    mdts: Vec<PathBuf>,
    /// Its OSTs, which get one more worker
    #[arg(long, num_args = 1..)]
    ost: Vec<PathBuf>,
    /// How many timed runs give each median
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u16).range(1..))]
    runs: u16,
}

const JOBS: [(&str, &[&str]); 4] = [
    ("`GROUP BY uid`", &["-c", "SELECT uid, count(*), sum(size) FROM inodes GROUP BY uid"]),
    (
        "the same on `files`",
        &["-c", "SELECT uid, count(*), sum(size) FROM files WHERE is_primary GROUP BY uid"],
    ),
    ("`aggregate`", &["aggregate"]),
    ("`find -print0`", &["find", "-print0"]),
];

struct Worker(Child);

impl Drop for Worker {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

/// All that has crossed the loopback interface, whoever sent it.
fn loopback_bytes() -> Result<u64> {
    Ok(std::fs::read_to_string("/sys/class/net/lo/statistics/tx_bytes")?.trim().parse()?)
}

pub fn run(settings: &Settings) -> Result<()> {
    let (own_program, token) = (
        std::env::current_exe()?.with_file_name("metafusion"),
        format!("{:032x}", fastrand::u128(..)),
    );
    let program = |words: &[&str]| {
        let mut command = Command::new(&own_program);
        command.args(words).env("METAFUSION_TOKEN", &token);
        command
    };
    let osts = Some(("--ost", &settings.ost[..])).filter(|it| !it.1.is_empty());
    let (mut workers, mut addresses) = (Vec::new(), Vec::new());
    for (option, devices) in settings.mdts.chunks(1).map(|it| ("--mdt", it)).chain(osts) {
        let mut command = program(&["worker", "--listen", "127.0.0.1:0", "--threads", "1", option]);
        let (mut worker, mut line) =
            (Worker(command.args(devices).stderr(Stdio::piped()).spawn()?), String::new());
        BufReader::new(worker.0.stderr.as_mut().ok_or("no pipe")?).read_line(&mut line)?;
        addresses.push(line.trim().split_once("listening on ").ok_or(line.clone())?.1.to_owned());
        workers.push(worker);
    }
    println!("| Work | One process | Workers | Ratio | Traffic |\n|---|--:|--:|--:|--:|");
    for (work, words) in JOBS {
        let [mut local, mut remote] = [(); 2].map(|()| program(words));
        local
            .args(["--format", "csv", "--threads", &settings.mdts.len().to_string(), "--mdt"])
            .args(&settings.mdts);
        local.args(osts.map(|it| it.0)).args(&settings.ost);
        remote.args(["--format", "csv", "--workers", &addresses.join(",")]);
        let before = loopback_bytes()?;
        remote.stdout(Stdio::null()).stderr(Stdio::null()).status()?;
        let megabytes = (loopback_bytes()? - before) as f64 / 1e6;
        let mut contenders = [local, remote].map(|command| Contender { command, own_clock: None });
        let measured = compare(&mut contenders, settings.runs.into(), |_| Ok(()))?;
        let [local, remote] = [measured[0].seconds, measured[1].seconds];
        println!(
            "| {work} | {local:.2} s | {remote:.2} s | {:.2} | {megabytes:.1} MB |",
            remote / local
        );
    }
    for worker in &workers {
        let status = std::fs::read_to_string(format!("/proc/{}/status", worker.0.id()))?;
        status
            .lines()
            .filter_map(|it| it.strip_prefix("VmHWM:"))
            .for_each(|it| println!("\nA worker's peak memory: {}", it.trim()));
    }
    Ok(())
}
