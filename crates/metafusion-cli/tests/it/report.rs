//! The figures in a report. `.ci/check_report.py` tests the page that draws them.

use std::path::Path;

use metafusion_testkit::{demo_truth, repository};
use serde_json::{Value, json};

use crate::tree::output_in;
use crate::{program, run};

fn figures(folder: &Path, source: &[&str]) -> Value {
    output_in(folder, program(&["report", "-o", "page.html"]).args(source));
    let page = std::fs::read_to_string(folder.join("page.html")).unwrap();
    let text = page.split_once(r#"id="figures">"#).unwrap().1.split_once("</script>").unwrap().0;
    serde_json::from_str(text).unwrap()
}

fn sum(rows: &Value, column: &str) -> f64 {
    rows.as_array().unwrap().iter().filter_map(|it| it[column].as_f64()).sum()
}

#[test]
fn an_mdt_and_its_snapshot_have_the_totals_of_the_truth() {
    let (folder, demo) = (tempfile::tempdir().unwrap(), repository().join("testdata/demo.mdt"));
    let (folder, source) = (folder.path(), ["--mdt", demo.to_str().unwrap()]);
    output_in(folder, program(&["snapshot", "create", "store", "--rules", "hpc"]).args(source));
    let truth = demo_truth();
    let sizes: std::collections::HashMap<_, _> =
        truth.iter().map(|row| (&row["fid"], &row["size"])).collect();
    let bytes: f64 = sizes.values().filter_map(|it| it.parse::<f64>().ok()).sum();
    for figures in [figures(folder, &source), figures(folder, &["--snapshot", "store"])] {
        assert_eq!(
            (&figures["totals"]["files"], &figures["tree"][0]["bytes"]),
            (&json!(sizes.len()), &json!(bytes))
        );
        assert_eq!(
            [sum(&figures["mdts"], "files"), sum(&figures["users"], "bytes")],
            [sizes.len() as f64, bytes]
        );
        assert!((0.9..=1.0).contains(&(sum(&figures["osts"], "bytes") / bytes)));
    }
}

#[test]
fn a_store_shows_its_growth_and_its_tags() {
    let folder = tempfile::tempdir().unwrap();
    let (folder, source) = (folder.path(), ["--listing", "list", "--layout", "size,path"]);
    std::fs::write(folder.join("list"), "5,/a/x.log\n7,/b/y\n").unwrap();
    output_in(folder, program(&["snapshot", "create", "store", "--rules", "hpc"]).args(source));
    std::fs::write(folder.join("list"), "105,/a/x.log\n").unwrap();
    output_in(folder, &mut program(&["snapshot", "refresh", "store"]));
    let figures = figures(folder, &["--snapshot", "store"]);
    assert_eq!(
        figures["growth"],
        json!([{"name": "/a", "bytes": 100, "files": 0}, {"name": "/b", "bytes": -7, "files": -1}])
    );
    assert_eq!([&figures["history"][0]["bytes"], &figures["history"][1]["bytes"]], [12, 105]);
    assert_eq!(
        (&figures["tags"][0]["name"], sum(&figures["tags"], "bytes")),
        (&json!("log"), 105.0)
    );
    assert_eq!(
        run(&["report", "--dir", "docs", "-o", &format!("{}/absent/page.html", folder.display())])
            .status,
        1
    );
}
