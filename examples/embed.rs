//! Adds metafusion to a DataFusion session of your own, and asks who owns the most.
//!
//! `cargo run --example embed -- testdata/demo.mdt`

use metafusion::datafusion::error::Result;
use metafusion::datafusion::prelude::SessionContext;
use metafusion::{LustreTable, Table};

#[tokio::main]
async fn main() -> Result<()> {
    let mut mdts: Vec<_> = std::env::args_os().skip(1).collect();
    if mdts.is_empty() {
        mdts.push("testdata/demo.mdt".into());
    }
    let ctx = SessionContext::new();
    metafusion::register(&ctx);
    // Without a monitor, a query that meets unreadable inodes ends in an error.
    let monitor = metafusion::monitor(&ctx);
    ctx.register_table("files", LustreTable::builder(Table::Files, mdts).build()?)?;

    let usage =
        "SELECT uid, count(*) AS files, sum(size) AS bytes, count(*) - count(size) AS unknown
                 FROM files WHERE is_primary GROUP BY uid ORDER BY bytes DESC LIMIT 10";
    ctx.sql(usage).await?.show().await?;

    let report = monitor.take_report();
    report.notices.iter().for_each(|notice| eprintln!("warning: {notice}"));
    report.unreadable.iter().for_each(|inode| eprintln!("left out: {inode}"));
    Ok(())
}
