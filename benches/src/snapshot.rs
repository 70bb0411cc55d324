//! Creating, querying and refreshing a store, which is made in the temporary folder.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use crate::Result;
use crate::measure::{Contender, Measurement, bytes_in, compare, print_row};

#[derive(clap::Args)]
pub struct Settings {
    /// Time refreshes of a new tree of this many files, in hourly folders of 30
    #[arg(long)]
    hourly: Option<u64>,
    #[arg(long, default_value_t = 2)]
    threads: usize,
    /// How many timed runs give each median
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u16).range(1..))]
    runs: u16,
    /// After --: the options of a source, to create a store from and query
    #[arg(last = true)]
    source: Vec<String>,
}

struct Bench<'a> {
    settings: &'a Settings,
    folder: PathBuf,
}

pub fn run(settings: &Settings) -> Result<()> {
    let scratch = tempfile::tempdir()?;
    let bench = Bench { settings, folder: scratch.path().into() };
    println!("| Work | Time | Memory | |\n|---|--:|--:|---|");
    if !settings.source.is_empty() {
        bench.create_and_query()?;
    }
    settings.hourly.map_or(Ok(()), |files| bench.refresh(files))
}

impl Bench<'_> {
    fn program(&self, arguments: &[&str]) -> Result<Command> {
        let mut program = Command::new(std::env::current_exe()?.with_file_name("metafusion"));
        program.current_dir(&self.folder).args(arguments);
        program.args(["--format", "csv", "--threads", &self.settings.threads.to_string()]);
        Ok(program)
    }

    fn time<const N: usize>(
        &self,
        commands: [Command; N],
        prepare: impl FnMut(usize) -> Result<()>,
    ) -> Result<Vec<Measurement>> {
        let mut contenders = commands.map(|command| Contender { command, own_clock: None });
        compare(&mut contenders, self.settings.runs.into(), prepare)
    }

    fn value(&self, sql: &str) -> Result<String> {
        let printed =
            String::from_utf8(self.program(&["--snapshot", "store", "-c", sql])?.output()?.stdout)?;
        Ok(printed.lines().nth(1).ok_or("the query gave no row")?.into())
    }

    fn create_and_query(&self) -> Result<()> {
        let on_source = |arguments: &[&str]| {
            self.program(
                &arguments
                    .iter()
                    .copied()
                    .chain(self.settings.source.iter().map(String::as_str))
                    .collect::<Vec<_>>(),
            )
        };
        let commands = [
            on_source(&["snapshot", "create", "store"])?,
            on_source(&["snapshot", "create", "limited", "--memory-limit", "1G"])?,
            on_source(&["-c", "COPY files TO 'files.parquet'"])?,
            on_source(&["aggregate", "-o", "index.parquet"])?,
        ];
        let measured = self.time(commands, |turn| {
            let made = ["store", "limited"]
                .get(turn)
                .map(|it| self.folder.join(it))
                .filter(|it| it.exists());
            Ok(made.map_or(Ok(()), fs::remove_dir_all)?)
        })?;
        let rows: f64 = self.value("SELECT count(*) FROM files")?.parse()?;
        let size = |name| {
            Ok::<_, crate::Error>(format!(
                "{:.1} bytes a row",
                bytes_in(&self.folder.join(name))? as f64 / rows
            ))
        };
        let ratio = measured[0].seconds / (measured[2].seconds + measured[3].seconds);
        print_row(
            "`snapshot create`",
            measured[0],
            &format!("{ratio:.2} times the last two; {}", size("store")?),
        );
        print_row("the same, `--memory-limit 1G`", measured[1], "");
        print_row("`COPY` to Parquet", measured[2], &size("files.parquet")?);
        print_row("`aggregate`", measured[3], "");

        let any = "FROM files WHERE NOT regexp_like(path, '[^\\w/.-]') ORDER BY md5(path) LIMIT 1";
        let (path, uid) =
            (self.value(&format!("SELECT path {any}"))?, self.value(&format!("SELECT uid {any}"))?);
        let directory = self.value("SELECT key FROM aggregates WHERE kind = 'dir' ORDER BY abs(file_count - 100000) LIMIT 1")?;
        for (work, sql) in [
            ("one path", format!("SELECT * FROM files WHERE path = '{path}'")),
            (
                "a subtree's total, from its rows",
                format!(
                    "SELECT sum(size) FROM files WHERE is_primary AND path LIKE '{directory}/%'"
                ),
            ),
            (
                "the same, from the index",
                format!("SELECT size_total FROM aggregates WHERE principal = 'dir::{directory}'"),
            ),
            (
                "one user's summary",
                format!("SELECT * FROM aggregates WHERE principal = 'user_id::{uid}'"),
            ),
        ] {
            print_row(
                work,
                self.time([self.program(&["--snapshot", "store", "-c", &sql])?], |_| Ok(()))?[0],
                "",
            );
        }
        Ok(())
    }

    fn refresh(&self, files: u64) -> Result<()> {
        let hour = |at: u64| {
            format!(
                "data/year={}/month={:02}/day={:02}/hour={:02}",
                2000 + at / 8640,
                at / 720 % 12,
                at / 24 % 30,
                at % 24
            )
        };
        let fill = |at: u64| -> Result<()> {
            let folder = self.folder.join("tree").join(hour(at));
            fs::create_dir_all(&folder)?;
            let create = |_| {
                fs::File::create(folder.join(format!("part-{:08x}.parquet", fastrand::u32(..))))
            };
            Ok((0..30).map(create).try_for_each(|file| file?.set_len(fastrand::u64(..1 << 30)))?)
        };
        (0..files / 30).try_for_each(fill)?;
        let changed = fastrand::u64(..files / 30);
        for store in ["whole", "part"] {
            self.program(&["snapshot", "create", store, "--dir", "tree"])?.output()?;
        }
        let commands = [
            self.program(&["snapshot", "refresh", "whole"])?,
            self.program(&[
                "snapshot",
                "refresh",
                "part",
                "--scan-pattern",
                &format!("/{}/*", hour(changed)),
            ])?,
        ];
        let measured = self.time(commands, |_| {
            fs::remove_dir_all(self.folder.join("tree").join(hour(changed)))?;
            fill(changed)
        })?;
        print_row(&format!("whole refresh of {files} files"), measured[0], "");
        let ratio = measured[0].seconds / measured[1].seconds;
        print_row("`--scan-pattern`, one hour", measured[1], &format!("{ratio:.1} times as fast"));
        Ok(())
    }
}
