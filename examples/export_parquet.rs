//! Writes every path of a file system to a Parquet file.
//!
//! `cargo run --example export_parquet -- files.parquet testdata/demo.mdt`

use metafusion::datafusion::dataframe::DataFrameWriteOptions;
use metafusion::datafusion::prelude::SessionContext;
use metafusion::{LustreTable, Table};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut arguments = std::env::args().skip(1);
    let output = arguments.next().ok_or("usage: export_parquet OUTPUT MDT...")?;
    let ctx = SessionContext::new_with_config(metafusion::session_config());
    metafusion::register(&ctx);

    let files = ctx.read_table(LustreTable::builder(Table::Files, arguments).build()?)?;
    files
        .write_parquet(&output, DataFrameWriteOptions::new().with_single_file_output(true), None)
        .await?;

    let rows = ctx.read_parquet(&output, Default::default()).await?.count().await?;
    println!("wrote {rows} paths to {output}");
    Ok(())
}
