//! Runs every example of the README and the manual, in a folder that stands for a site.
//!
//! Left out are the commands of other programs. `.ci/check_measuring.py` runs the pages on building
//! and measuring this one.

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::{Command, Output};

use datafusion::prelude::SessionContext;
use metafusion_cluster::{Cluster, Credentials};
use metafusion_index::{Refresh, Settings, Source, Store};
use metafusion_testkit::{MODERN, demo, repository, shared, unpacked};
use tempfile::TempDir;

use crate::tree::output_in;
use crate::workers::{TOKEN, Worker};
use crate::{run, start};

/// A shell is given a query, a follower a Ctrl-C, and `publish` a service on loopback.
const PRELUDE: &str = r#"
    cargo() { :; }; lctl() { :; }; lfs() { :; }
    metafusion() {
        case " $* " in
        *" --follow "*) timeout --preserve-status -s INT 2 metafusion "$@" || [[ $? == 130 ]] ;;
        *" --primary-index "*) command metafusion "$@" --endpoint "$GLOBUS" ;;
        *) command metafusion "$@" <<< 'SELECT max(path) FROM files' ;;
        esac
    }
"#;

const FILES: &str = r#"
    mkdir -p home/a data exports etc && echo x > home/a/core.123 && cp -r home/a data
    cp "$LISTINGS/icicle-9.csv" exports && touch -d '1 minute ago' exports/*
    echo '7,1,1700000000,/a' | gzip > usage.csv.gz
    echo '4|31.01.2026 18:00|/a' > nightly.txt
    printf 'line\nwrote a.ckpt\n' > log.csv
    printf '[[rule]]\ntag = "error"\ncontains = "ckpt"\n' > errors.toml
    printf 'fid\n[0x200000007:0x1:0x0]\n' > fids.csv
"#;

fn page(name: &str) -> String {
    fs::read_to_string(repository().join(name)).unwrap()
}

/// The language and the text of each block of code.
fn blocks(page: &str) -> Vec<(&str, &str)> {
    page.split("```").skip(1).step_by(2).map(|it| it.split_once('\n').unwrap()).collect()
}

/// The README, and the pages that are for users.
fn pages() -> Vec<String> {
    let names = fs::read_dir(repository().join("docs")).unwrap().map(|it| it.unwrap().file_name());
    let names = names.map(|it| format!("docs/{}", it.display())).filter(|it| it.ends_with(".md"));
    let is_for_users = |it: &String| !it.contains("development") && !it.contains("performance");
    names.filter(is_for_users).chain(["README.md".into()]).collect()
}

struct Site {
    folder: TempDir,
    globus: String,
}

impl Site {
    /// With `has_store`, that holds both generations of the real images.
    fn new(has_store: bool) -> Option<Self> {
        let site = Self { folder: TempDir::new().unwrap(), globus: agreeable_service() };
        let link = |target, name| symlink(target, site.folder.path().join(name)).unwrap();
        link(unpacked("gufi/index.tar.xz")?, "index");
        site.run(&FILES.replace("$LISTINGS", shared("listings")?.to_str().unwrap()));
        for (archive, command) in MODERN.into_iter().zip(["create", "refresh"]) {
            site.run("rm -f dev");
            link(unpacked(archive)?, "dev");
            if has_store {
                site.run(&format!(
                    "metafusion snapshot {command} store --mdt dev/mdt? --ost dev/ost?"
                ));
            }
        }
        Some(site)
    }

    fn shell(&self, script: &str) -> Command {
        let mut script = script.replace("/dev/mapper/mdt0 /dev/mapper/mdt1", "dev/mdt?");
        for (shown, here) in [
            ("/dev/mapper/", "dev/"),
            ("/etc/metafusion/", "etc/"),
            (" /home", " home"),
            (" /data", " \"$PWD/data\""),
            (" /index", " index"),
            ("UUID", "00000000-0000-4000-8000-000000000000"),
            ("…", "secret"),
        ] {
            script = script.replace(shown, here);
        }
        let programs = Path::new(env!("CARGO_BIN_EXE_metafusion")).parent().unwrap();
        let mut shell = Command::new("bash");
        shell.args(["-euo", "pipefail", "-c", &format!("{PRELUDE}{script}")]);
        shell.env("PATH", format!("{}:{}", programs.display(), std::env::var("PATH").unwrap()));
        shell.env("GLOBUS", &self.globus).current_dir(self.folder.path());
        shell
    }

    fn run(&self, script: &str) -> Output {
        output_in(self.folder.path(), &mut self.shell(script))
    }

    fn write(&self, name: &str, text: &str) {
        fs::write(self.folder.path().join(name), text).unwrap();
    }
}

/// Answers every request as Globus answers one that has gone well, and gives its URL.
fn agreeable_service() -> String {
    const REPLY: &str =
        r#"{"task_id": "00000000-0000-4000-8000-000000000000", "state": "SUCCESS"}"#;
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten().map(BufReader::new) {
            let head =
                stream.by_ref().lines().map_while(Result::ok).take_while(|it| !it.is_empty());
            let length =
                head.filter_map(|it| it.strip_prefix("content-length: ")?.parse().ok()).last();
            stream.read_exact(&mut vec![0; length.unwrap_or(0)]).unwrap();
            write!(stream.get_mut(), "HTTP/1.1 200 OK\r\nconnection: close\r\n\r\n{REPLY}")
                .unwrap();
        }
    });
    url
}

#[test]
fn every_command_and_query_runs() {
    let has_own_test = |name: &String| name.contains("jobs") || name.contains("workers");
    for text in pages().iter().filter(|it| !has_own_test(it)).map(|it| page(it)) {
        let needs_store = text.contains(" store ") && !text.contains("snapshot create store");
        let Some(site) = Site::new(needs_store) else { return };
        for (language, code) in blocks(&text) {
            match language {
                "sh" => drop(site.run(code)),
                "toml" => site.write("site.toml", code),
                "sql" if !code.starts_with("RULE") => {
                    site.write("example.sql", code);
                    site.run("metafusion --mdt dev/mdt? --ost dev/ost? -f example.sql");
                }
                "python" if crate::snapshots::has_deltalake() => {
                    site.write("example.py", code);
                    site.run("python3 example.py");
                }
                "sql" | "python" | "rust" | "text" => {}
                other => panic!("no way to run {other}"),
            }
        }
    }
}

#[test]
fn each_recipe_gives_an_answer() {
    let (Some(site), text) = (Site::new(true), page("docs/jobs.md")) else { return };
    let jobs: Vec<_> = text.split("\n## ").skip(1).collect();
    assert_eq!(jobs.len(), 15);
    for job in jobs {
        let output = site.run(blocks(job)[0].1).stdout;
        let lines = output.split(|&byte| byte == b'\n' || byte == 0);
        let rows = lines.filter(|it| !it.is_empty() && !it.starts_with(b"+-"));
        assert!(rows.count() > usize::from(output.starts_with(b"+-")), "{job}");
    }
}

#[test]
fn the_readmes_first_query_prints_what_it_shows() {
    let site = Site { folder: TempDir::new().unwrap(), globus: String::new() };
    let readme = page("README.md");
    let [("sh", script), ("text", shown), ..] = blocks(&readme)[..] else { panic!() };
    for _ in 0..2 {
        assert_eq!(String::from_utf8(site.run(script).stdout).unwrap(), shown);
    }
    site.write("mine", "not to be lost");
    assert_eq!(site.run("! metafusion demo mine && cat mine").stdout, b"not to be lost");
}

#[test]
fn the_worker_of_the_systemd_unit_serves_the_command() {
    let (Some(site), text) = (Site::new(false), page("docs/workers.md")) else { return };
    let [("sh", script), ("ini", unit), ..] = blocks(&text)[..] else { panic!() };
    site.run(
        "openssl rand -hex 32 > etc/token
         key='openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes'
         $key -subj /CN=ca -keyout ca.key -out etc/ca.pem
         $key -subj /CN=worker -keyout etc/key -out etc/worker.pem -CA etc/ca.pem -CAkey ca.key \
             -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE
         rm dev && mkdir dev && metafusion demo dev/mdt0",
    );
    let command = unit.split_once("ExecStart=/usr/local/bin/").unwrap().1;
    let command = command.split_once("\nDynamicUser").unwrap().0.replace("%d", "etc");
    let (environment, _) = script.split_once('\n').unwrap();
    let command = format!("{environment}\nexec {}", command.replace("0.0.0.0:7900", "127.0.0.1:0"));
    let worker = Worker::of(start(&mut site.shell(&command)));
    site.run(&script.replace("mds0:7900,mds1:7900,oss0:7900,oss1:7900", &worker.address));
    site.run("metafusion snapshot verify store");
}

#[test]
fn each_piece_of_rust_is_in_a_program_that_runs() {
    let bare = |code: &str| code.split_whitespace().collect::<String>();
    let programs = bare(&(page("examples/first_query.rs") + &page(file!())));
    for text in pages().iter().map(|it| page(it)) {
        for (_, code) in blocks(&text).into_iter().filter(|it| it.0 == "rust") {
            assert!(programs.contains(&bare(code)), "{code}");
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_pieces_of_rust() -> Result<(), Box<dyn std::error::Error>> {
    let (folder, ctx) = (TempDir::new()?, SessionContext::new());
    let worker = Worker::new("--mdt", &demo(), &[]);
    let (addresses, sql) = ([&worker.address], "SELECT * FROM files");

    let cluster = Cluster::connect(&ctx, &addresses, Credentials::new(TOKEN)?).await?;
    ctx.register_table("files", cluster.files()?)?;

    let monitor = metafusion::monitor(&ctx);
    let batches = ctx.sql(sql).await?.collect().await?;
    assert_eq!(monitor.take_report().unreadable_count, 0);

    let files = ctx.table("files").await?;
    let tables = metafusion::Aggregate::default().max_depth(3).scan(files).await?;
    tables.index.show_limit(3).await?;

    let location = folder.path().to_str().unwrap();
    let source = Source::Mdt { devices: vec![demo()], osts: Vec::new() };
    let store = Store::open(&ctx, location)?;
    store.create(source, Settings::default()).await?;
    let version = store.refresh(Refresh::default().scan_pattern("/data/month=07/*")).await?;
    // What could not be read has kept its old rows.
    assert_eq!(version.unreadable, 0);

    assert_eq!(version.rows(), batches.iter().map(|it| it.num_rows() as u64).sum::<u64>());
    Ok(())
}

#[test]
fn the_program_describes_itself() {
    for (words, expected) in [
        (&["functions", "fid2path"][..], "a list of a FID's paths"),
        (&["completions", "bash"], "--by-owner"),
        (&["man"], "METAFUSION SNAPSHOT REFRESH"),
        (&["find", "--help"], "Examples:"),
        (&["snapshot", "rules", "--starter"], "core_dump"),
    ] {
        assert!(run(words).stdout.contains(expected), "{words:?}");
    }
}

#[test]
#[cfg(all(target_os = "linux", target_env = "gnu"))]
fn the_program_needs_no_library_beyond_those_of_libc() {
    let mut ldd = Command::new("ldd");
    let listed = output_in(repository(), ldd.arg(env!("CARGO_BIN_EXE_metafusion"))).stdout;
    let own =
        ["linux-vdso", "ld-linux", "libc.so", "libm.so", "libdl.so", "libpthread.so", "librt.so"];
    for line in String::from_utf8(listed).unwrap().lines() {
        assert!(own.iter().any(|it| line.contains(it)), "{line}");
    }
}
