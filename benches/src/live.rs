//! Scans with OSTs, and refreshes by changelog.

use std::path::PathBuf;
use std::process::Command;

use crate::Result;
use crate::measure::{Contender, compare, print_row};

#[derive(clap::Args)]
pub struct Settings {
    mdt: PathBuf,
    /// Its OSTs, to time a scan with them
    #[arg(long, num_args = 1..)]
    ost: Vec<PathBuf>,
    /// The same MDT after some changes, to time a refresh. May be repeated
    #[arg(long)]
    later: Vec<PathBuf>,
    #[arg(long, default_value_t = 2)]
    threads: usize,
    /// How many timed runs give each median
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u16).range(1..))]
    runs: u16,
}

const TOTALS: &str = "SELECT uid, sum(size), max(mtime) FROM files WHERE is_primary GROUP BY uid";

pub fn run(settings: &Settings) -> Result<()> {
    let (own, threads) = (std::env::current_exe()?, settings.threads.to_string());
    let program = |arguments: &[&str]| {
        let mut command = Command::new(own.with_file_name("metafusion"));
        command.args(arguments).args(["--threads", &threads]);
        Contender { command, own_clock: None }
    };
    let mdt = &*settings.mdt.to_string_lossy();
    println!("| Work | Time | Memory | |\n|---|--:|--:|---|");
    if !settings.ost.is_empty() {
        let mut bare = Command::new(&own);
        bare.args(["bare", "--threads", &threads, "--request", "131072", mdt]).args(&settings.ost);
        let bare = Contender { command: bare, own_clock: None };
        let mut contenders =
            [bare, program(&["--mdt", mdt, "-c", TOTALS]), program(&["--mdt", mdt, "-c", TOTALS])];
        contenders[2].command.arg("--ost").args(&settings.ost);
        let measured = compare(&mut contenders, settings.runs.into(), |_| Ok(()))?;
        print_row("bare read of all inode tables", measured[0], "");
        print_row("totals by owner, from the MDT", measured[1], "");
        let ratio = measured[2].seconds / (measured[0].seconds + measured[1].seconds);
        print_row("the same with OSTs", measured[2], &format!("{ratio:.2} times the two above"));
    }
    for later in &settings.later {
        let (scratch, later) = (tempfile::tempdir()?, &*later.to_string_lossy());
        let store = &*scratch.path().join("store").to_string_lossy().into_owned();
        program(&["snapshot", "create", store, "--mdt", mdt]).command.output()?;
        let mut contenders = [
            program(&["snapshot", "refresh", store, "--mdt", later]),
            program(&["snapshot", "refresh", store, "--changelog", "--mdt", later]),
        ];
        let restore =
            |_| Ok(program(&["snapshot", "restore", store, "0"]).command.output().map(drop)?);
        let measured = compare(&mut contenders, settings.runs.into(), restore)?;
        print_row(&format!("whole refresh to {later}"), measured[0], "");
        let ratio = measured[0].seconds / measured[1].seconds;
        print_row("`--changelog`", measured[1], &format!("{ratio:.1} times as fast"));
    }
    Ok(())
}
