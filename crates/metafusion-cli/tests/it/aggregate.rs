use std::fs;

use crate::{run, run_with_input};

const SOURCE: [&str; 5] = ["aggregate", "--listing", "-", "--layout", "type,uid,size,mtime,path"];
const LISTING: &str = "f,7,10,86400,/a/x\nd,7,4096,0,/empty\nl,8,9223372036854775807,0,/a/b/y\n";

#[test]
fn the_extension_chooses_the_format() {
    let folder = tempfile::Builder::new().prefix("odd [*] %41#").tempdir().unwrap();
    let path = |name: &str| folder.path().join(name).to_str().unwrap().to_owned();
    for name in ["index.json", "index.CSV", "index.parquet"] {
        let options = ["-o", &path(name), "--ages", &path("ages.ndjson"), "--as-of", "1970-02-01"];
        let outcome = run_with_input(&[&SOURCE[..], &options].concat(), LISTING);
        assert_eq!((outcome.status, &*outcome.stdout, &*outcome.stderr), (0, "", ""));
    }
    let rows: Vec<serde_json::Value> =
        serde_json::from_slice(&fs::read(path("index.json")).unwrap()).unwrap();
    let principals: Vec<_> = rows.iter().map(|it| it["principal"].as_str().unwrap()).collect();
    assert_eq!(
        principals,
        ["user_id::7", "user_id::8", "dir::/a/b", "dir::/a", "dir::/empty", "dir::/"]
    );
    assert_eq!(rows[5]["size_total"], 9_223_372_036_854_775_817_u64);
    assert_eq!(rows[5]["mtime_average"], "1970-01-01T12:00:00Z");
    assert!(rows[5]["atime_median"].is_null() && rows[4]["size_max"].is_null());
    assert!(
        fs::read_to_string(path("index.CSV"))
            .unwrap()
            .contains("\nuser_id::7,user_id,7,1,10,,0,1,,,,10,")
    );
    assert!(fs::read(path("index.parquet")).unwrap().ends_with(b"PAR1"));
    assert!(
        fs::read_to_string(path("ages.ndjson"))
            .unwrap()
            .contains(r#"{"dir":"/","uid":7,"age_band":"30-90d""#)
    );
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 4);
}

#[test]
fn a_failure_leaves_the_old_index() {
    let folder = tempfile::tempdir().unwrap();
    let target = folder.path().join("index.csv");
    fs::write(&target, "old").unwrap();
    let arguments = [&SOURCE[..], &["-o", target.to_str().unwrap()]].concat();
    let outcome = run_with_input(&arguments, &format!("{LISTING}f,7,ten,0,/z\n"));
    assert!(outcome.status == 1 && outcome.stderr.contains("line 4"), "{}", outcome.stderr);
    assert_eq!(fs::read_to_string(target).unwrap(), "old");
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);
}

#[test]
fn an_empty_name_is_not_the_root_and_the_source_is_not_overwritten() {
    let folder = tempfile::tempdir().unwrap();
    let [listing, alias] =
        ["in.csv", "./in.csv"].map(|name| folder.path().join(name).to_str().unwrap().to_owned());
    fs::write(&listing, "1,/a\n2,//x/y\n").unwrap();
    let arguments =
        ["aggregate", "--listing", &listing, "--layout", "size,path", "--format", "csv"];
    assert!(run(&[&arguments[..], &["-o", &alias]].concat()).stderr.contains("is the source"));
    let rows = run(&arguments).stdout;
    assert!(
        rows.lines()
            .skip(1)
            .map(|it| it.split(',').next().unwrap())
            .eq(["dir:://x", "dir:://", "dir::/"])
    );
}

#[test]
fn wrong_options_are_usage_errors() {
    for (arguments, hint) in [
        (&["aggregate"][..], "--mdt"),
        (&["aggregate", "--dir", ".", "-o", "index.xlsx"], ".parquet"),
        (&["aggregate", "--dir", ".", "--sketch", "gk"], "kll"),
        (&["aggregate", "--dir", ".", "--as-of", "yesterday"], "2026-01-31"),
        (&["--dir", ".", "aggregate", "--dir", "."], "name the command first"),
    ] {
        let outcome = run(arguments);
        assert!(
            outcome.status == 2 && outcome.stderr.contains(hint),
            "{arguments:?}: {}",
            outcome.stderr
        );
    }
}
