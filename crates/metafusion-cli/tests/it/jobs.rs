//! Runs every recipe in the manual's page of jobs, on real images.

use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;

use metafusion_testkit::{MODERN, mdts_in, osts_in, repository, unpacked};

use crate::tree::output_in;
use crate::{program, run};

#[test]
fn each_recipe_gives_an_answer() {
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path();
    for (archive, command) in MODERN.into_iter().zip(["create", "refresh"]) {
        let Some(images) = unpacked(archive) else { return };
        let mut snapshot = program(&["snapshot", command, "store", "--mdt"]);
        output_in(folder, snapshot.args(mdts_in(&images)).arg("--ost").args(osts_in(&images)));
        let _ = std::fs::remove_file(folder.join("dev"));
        symlink(images, folder.join("dev")).unwrap();
    }
    let page = std::fs::read_to_string(repository().join("docs/jobs.md")).unwrap();
    let programs = Path::new(env!("CARGO_BIN_EXE_metafusion")).parent().unwrap();
    let path = format!("{}:{}", programs.display(), std::env::var("PATH").unwrap());
    let jobs: Vec<_> = page.split("\n## ").skip(1).collect();
    assert_eq!(jobs.len(), 15);
    for job in jobs {
        let script = job
            .split("```sh\n")
            .nth(1)
            .unwrap()
            .split("```")
            .next()
            .unwrap()
            .replace("/dev/mapper/", "dev/");
        let output = output_in(
            folder,
            Command::new("bash").env("PATH", &path).args(["-euo", "pipefail", "-c", &script]),
        );
        let rows = output
            .stdout
            .split(|&byte| byte == b'\n' || byte == 0)
            .filter(|it| !it.is_empty() && !it.starts_with(b"+-"));
        assert!(rows.count() > usize::from(output.stdout.starts_with(b"+-")), "{job}");
    }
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
