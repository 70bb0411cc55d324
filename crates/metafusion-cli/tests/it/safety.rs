//! Defaults that must not lose, leak or mislead, and limits that must hold.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::process::Command;

use metafusion_testkit::{MODERN, demo, unpacked};
use tempfile::TempDir;

use crate::{Outcome, outcome_of, succeeded};

struct Folder(TempDir);

impl Folder {
    fn new() -> Self {
        let folder = TempDir::new().unwrap();
        fs::copy(demo(), folder.path().join("demo.mdt")).unwrap();
        Self(folder)
    }

    /// Runs a script, in which `m` is the program and `$M` its path.
    fn run(&self, script: &str) -> Outcome {
        let mut shell = Command::new("bash");
        shell.args(["-ec", &format!("umask 022; m() {{ \"$M\" \"$@\"; }}\n{script}")]);
        shell.env("M", env!("CARGO_BIN_EXE_metafusion")).current_dir(self.0.path());
        outcome_of(&mut shell, "")
    }

    #[track_caller]
    fn refuses(&self, script: &str, message: &str) {
        let Outcome { status, stderr, .. } = self.run(script);
        assert!(status == 1 && stderr.contains(message), "{status}: {stderr}");
    }

    #[track_caller]
    fn warns(&self, script: &str, message: &str) -> String {
        let outcome = self.run(script);
        assert!(outcome.stderr.contains(message), "{}", outcome.stderr);
        succeeded(outcome)
    }
}

#[test]
fn copy_spares_its_source_and_special_files() {
    let folder = Folder::new();
    let copy = |to| format!("m --mdt link -c \"COPY (SELECT 1) TO '{to}' STORED AS CSV\"");
    succeeded(folder.run("ln -s demo.mdt link; mkfifo pipe"));
    folder.refuses(&copy("demo.mdt"), "it is the source");
    folder.refuses(&copy("pipe"), "not a regular file");
    assert!(fs::read(folder.0.path().join("link")).unwrap() == fs::read(demo()).unwrap());
}

#[test]
fn outputs_are_private_and_where_they_were_asked_for() {
    let folder = Folder::new();
    succeeded(folder.run(
        r#"for name in 'a[1]/b*.csv' bare bare; do m -c "COPY (SELECT 7 AS n) TO '$name' STORED AS CSV"; done
           m aggregate --mdt demo.mdt -o index.parquet
           TMPDIR='a[1]' m report --mdt demo.mdt -o report.html"#,
    ));
    for name in ["a[1]/b*.csv", "bare", "index.parquet", "report.html"] {
        assert_eq!(folder.0.path().join(name).metadata().unwrap().mode(), 0o100_600, "{name}");
    }
    assert_eq!(succeeded(folder.run("cat bare")), "n\n7\n");
}

#[test]
fn from_without_select_gives_every_column() {
    let script = "m -c \"COPY (FROM (SELECT 1 AS a, 2 AS b)) TO 'a.csv'\" > /dev/null; m --format csv -c \"FROM 'a.csv'\"";
    assert_eq!(succeeded(Folder::new().run(script)), "a,b\n1,2\n");
}

#[test]
fn a_comment_does_not_swallow_a_script_whose_lines_end_in_cr() {
    Folder::new().refuses(r"printf 'SELECT 1;\r-- a\rSELECT 2;\r' | m -f -", "CR alone");
}

#[test]
fn a_closed_pipe_skips_no_later_statement() {
    let script =
        "m --format csv -c 'FROM range(1000000)' -c \"COPY (SELECT 1 AS n) TO 'a.csv'\" | true";
    assert_eq!(succeeded(Folder::new().run(&format!("{script}; cat a.csv"))), "n\n1\n");
}

#[test]
fn a_signal_or_a_limit_on_size_leaves_no_files() {
    let folder = Folder::new();
    let copy = "\"$M\" --memory-limit 30M -c \"COPY (SELECT md5(value || '') AS m FROM range(1000000000) ORDER BY m) TO 'left/a.csv'\"";
    for (signal, status) in [("INT", "130\n"), ("TERM", "143\n"), ("HUP", "129\n")] {
        let script = format!(
            "mkdir -p left; TMPDIR=left timeout --preserve-status 100 {copy} &
             until ls left/.tmp*/.tmp* &> /dev/null; do sleep 0.05; kill -0 $!; done
             kill -{signal} $!; wait $! || echo $?; ls -A left"
        );
        assert_eq!(succeeded(folder.run(&script)), status);
    }
    folder.refuses(
        "ulimit -f 20; m --mdt demo.mdt -c \"COPY files TO 'left/a.parquet'\"",
        "too large",
    );
    assert_eq!(succeeded(folder.run("ls -A left")), "");
}

#[test]
fn a_deep_walk_raises_a_low_limit_on_descriptors() {
    let script = "mkdir t; (cd t; for _ in {1..100}; do mkdir a b c; cd b; done)
        ulimit -Sn 24; m find --dir t | wc -l";
    assert_eq!(succeeded(Folder::new().run(script)), "301\n");
}

#[test]
fn long_chains_are_refused_and_long_lists_are_not() {
    let folder = Folder::new();
    let write = |name, text: String| fs::write(folder.0.path().join(name), text).unwrap();
    for (link, message) in [
        ("+ 1", "a chain"),
        ("::int", "a chain"),
        ("[1]", "a chain"),
        ("+ CASE WHEN true THEN 1 END", "a chain"),
        ("+ abs(1)", "a chain"),
        (" UNION ALL SELECT 1, 2", "1000 queries"),
    ] {
        write("a.sql", format!("SELECT 1 {}", link.repeat(50_000)));
        folder.refuses("m -f a.sql", message);
    }
    write("a.sql", format!("SELECT 5 IN (0 {}) AS found", ", -1".repeat(10_000)));
    assert_eq!(succeeded(folder.run("m --format csv -f a.sql")), "found\nfalse\n");
    let create = "m snapshot create store --mdt demo.mdt --rules a.toml";
    write(
        "a.toml",
        format!("[[rule]]\ntag = 'a'\nglob = '*'\nwhere = 'size > 1{}'", "+1".repeat(50_000)),
    );
    folder.refuses(create, "a chain");
    write("a.toml", "[[rule]]\ntag = 'a'\nregex = '\\w{30}'\n".repeat(3000));
    folder.refuses(create, "take over 256 MiB");
}

#[test]
fn half_of_a_credential_does_not_lead_to_an_instances_role() {
    let loopback =
        "AWS_ENDPOINT=http://127.0.0.1:1 AWS_METADATA_ENDPOINT=http://127.0.0.1:1 AWS_REGION=here";
    for half in
        ["SKIP_SIGNATURE=no", "WEB_IDENTITY_TOKEN_FILE=a", "CONTAINER_CREDENTIALS_FULL_URI=a"]
    {
        let script = format!("env -i {loopback} AWS_{half} \"$M\" --bucket s3://a -c 'FROM files'");
        Folder::new().refuses(&script, "no credentials");
    }
}

#[test]
fn a_directory_that_was_not_read_is_not_empty() {
    let folder = Folder::new();
    fs::set_permissions(folder.0.path(), fs::Permissions::from_mode(0o777)).unwrap();
    succeeded(folder.run("mkdir -p t/empty t/secret/a; chmod 0 t/secret"));
    // Root can read anything, unless it gives that up.
    let user = "u() { if [[ $UID == 0 ]]; then setpriv --bounding-set=-dac_override,-dac_read_search \"$M\" \"$@\"; else m \"$@\"; fi; }";
    let walked = folder.run(&format!("{user}; u find --dir t -empty"));
    assert_eq!((walked.status, &*walked.stdout), (1, "t/empty\n"));
    folder.refuses(&format!("{user}; u snapshot create store --dir t"), "incomplete");
    succeeded(folder.run("chmod 755 t/secret; m snapshot refresh store --scan-pattern /empty"));
    assert_eq!(folder.warns("m find --snapshot store -empty", "2 files could not be judged"), "");
    folder.warns("m du --snapshot store", "version 1 may lack rows");
    let whole =
        folder.run("m snapshot refresh store > /dev/null; m find --snapshot store -empty | wc -l");
    assert_eq!((&*whole.stdout, &*whole.stderr), ("2\n", ""));
}

#[test]
fn lists_say_what_is_doubtful() {
    let folder = Folder::new();
    folder.warns("m find --mdt demo.mdt -name 'new*'", "1 file with a newline");
    folder.refuses(
        "echo 1,/a/../../etc/passwd > a.csv; m find --listing a.csv --layout size,path --mount /scratch",
        "holds ..",
    );
    let Some(images) = unpacked(MODERN[0]) else { return };
    let old = format!(
        "ln -sfn '{}' dev; m find -name old-then-written -mtime +90 --mount /l --mdt dev/mdt?",
        images.display()
    );
    assert_eq!(folder.warns(&old, "by the MDT's times alone"), "/l/times/old-then-written\n");
    folder.warns("m du --mdt dev/mdt? --ost dev/ost0", "leave out the inodes");
    folder.warns(
        "m snapshot create store --mdt dev/mdt? --ost dev/ost?; m snapshot refresh store --mdt dev/mdt?",
        "with 4 OSTs, and is",
    );
}

#[test]
fn a_report_below_the_root_counts_a_file_whose_first_name_is_elsewhere() {
    let script = r#"mkdir -p t/a t/b; echo x > t/a/f; ln t/a/f t/b/g; ln t/a/f t/b/h
        m report --dir t /b -o a.html; grep -o '"totals":{[^}]*}' a.html"#;
    assert!(succeeded(Folder::new().run(script)).contains(r#""files":2"#));
}

#[test]
fn a_commit_that_was_deleted_is_not_written_again_beside_its_checkpoint() {
    let script = "m snapshot create s --mdt demo.mdt; touch s/_delta_log/00000000000000000001.checkpoint.parquet
        m snapshot refresh s --scan-pattern /odd";
    Folder::new().refuses(script, "its commit is gone");
}

#[test]
fn python_filters_a_column_that_is_partly_null() {
    if !crate::snapshots::has_deltalake() {
        return;
    }
    let script = r#"printf '1,/a\n,/b\n3,/c\n' | m snapshot create s --listing - --layout size,path > /dev/null
        python3 -c "
import deltalake, os, pyarrow.compute as c
rows = deltalake.DeltaTable('s').to_pyarrow_dataset()
print(rows.count_rows(c.field('size').is_null()), rows.count_rows(c.field('size') < 9), flush=True)
os._exit(0)""#;
    assert_eq!(succeeded(Folder::new().run(script)), "1 2\n");
}

#[test]
fn spills_have_no_cap_of_their_own() {
    let sql = "SELECT value FROM information_schema.df_settings WHERE name LIKE '%max_temp_directory_size'";
    let cap = succeeded(Folder::new().run(&format!("m --format csv -c \"{sql}\" | tail -1")));
    assert!(cap.trim_end().trim_end_matches('G').parse::<u64>().unwrap() > 1 << 30, "{cap}");
}

#[test]
fn listings_that_overlap_count_once_or_are_refused() {
    let (folder, source) = (Folder::new(), "--listing in --layout inode,nlink,size,atime,path");
    let script = format!(
        "mkdir in; for t in 1 2 3; do printf \"7,2,10,$t,/a\\n7,2,10,$t,/b\\n8,1,1,$t,/c\\n\" > in/$t.csv; done
         m snapshot create store {source} > /dev/null; m snapshot verify store > /dev/null
         m --snapshot store --format csv -c 'SELECT path, is_primary FROM files ORDER BY 1'"
    );
    assert_eq!(succeeded(folder.run(&script)), "path,is_primary\n/a,true\n/b,false\n/c,true\n");
    let refresh = format!("echo 8,1,2,0,/c > in/4.csv; m snapshot refresh store {source}");
    folder.refuses(&refresh, "/c is listed twice, with another size");
    folder.warns(&format!("{refresh} --skip-bad-records"), "repeat a path, and are all kept: 7");
}

#[test]
fn a_prepared_look_up_reads_the_device_when_it_is_run() {
    let script = r#"m -c "PREPARE p AS SELECT lustre_path2fid('/', 'demo.mdt')" \
        -c "COPY (SELECT 1) TO 'demo.mdt' STORED AS CSV" -c "EXECUTE p""#;
    Folder::new().refuses(script, "not an ldiskfs file system");
}

#[test]
fn projects_are_0_once_their_feature_is_off() {
    let folder = Folder::new();
    let script =
        "m --mdt demo.mdt --format csv -c 'SELECT count(*) > 0 AS any FROM files WHERE projid > 0'";
    assert_eq!(succeeded(folder.run(script)), "any\ntrue\n");
    let path = folder.0.path().join("demo.mdt");
    let mut image = fs::read(&path).unwrap();
    // Bit 13 of s_feature_ro_compat.
    image[1024 + 0x65] &= !0x20;
    fs::write(path, image).unwrap();
    assert_eq!(succeeded(folder.run(script)), "any\nfalse\n");
}

#[test]
fn a_refresh_takes_its_rules_from_a_pipe() {
    let script = r#"m snapshot create store --mdt demo.mdt > /dev/null
        m snapshot refresh store --rules <(printf '[[rule]]\ntag = "piped"\nglob = "*.dat"\n') > /dev/null
        m snapshot rules store"#;
    assert!(succeeded(Folder::new().run(script)).contains("piped"));
}
