//! The `metafusion-mkmdt` program.

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;
use metafusion_mkmdt::{Recipe, check, generate};

/// Writes test MDTs, and checks metafusion's reader against libext2fs.
#[derive(Parser)]
enum Command {
    /// Write mdt0, mdt1, … and truth.tsv into a folder
    Create {
        /// The folder, which is made if need be
        folder: PathBuf,
        #[command(flatten)]
        recipe: Recipe,
    },
    /// Compare every inode, attribute and directory entry as the two read them
    Check {
        /// Images of any ext4 or ldiskfs file system
        #[arg(required = true)]
        images: Vec<PathBuf>,
    },
}

fn main() -> ExitCode {
    let outcome = match Command::parse() {
        Command::Create { folder, recipe } => generate(&folder, &recipe).map(drop),
        Command::Check { images } => images.iter().try_for_each(|image| {
            check(image).map(|count| println!("{}: {count} inodes agree", image.display()))
        }),
    };
    outcome.map_or_else(
        |error| {
            eprintln!("metafusion-mkmdt: {error}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}
