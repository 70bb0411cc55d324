//! Amazon S3 Inventory, whose manifest names its columns and its files.

use std::io::Read;

use serde_json::Value;

use super::Layout;
use crate::{Error, Result, Storage};

const MANIFEST: &str = "manifest.json";
const MAX_MANIFEST_BYTES: u64 = 64 << 20;

/// The layout and the data files of the inventory at `location`: its manifest, or a folder that
/// holds one.
pub fn open(
    storage: &dyn Storage,
    location: &str,
    options: &Layout,
) -> Result<(Layout, Vec<String>)> {
    let mut manifests = storage.list(location).map_err(|cause| Error::io(location, cause))?;
    manifests.retain(|name| name.rsplit('/').next() == Some(MANIFEST) || name == location);
    let [name] = &manifests[..] else {
        return Err(Error::refused(
            location,
            format!("expected one {MANIFEST}, found {}; name the one to read", manifests.len()),
        ));
    };
    let mut text = Vec::new();
    let read =
        storage.open(name).and_then(|file| file.take(MAX_MANIFEST_BYTES).read_to_end(&mut text));
    read.map_err(|cause| Error::io(name, cause))?;
    let text = text.strip_prefix("\u{FEFF}".as_bytes()).unwrap_or(&text);
    let manifest: Value = serde_json::from_slice(text)
        .map_err(|cause| Error::refused(name, format!("not a manifest: {cause}")))?;
    let lacks = |key: &str| Error::refused(name, format!("not a manifest: it has no {key}"));
    let format = manifest["fileFormat"].as_str().ok_or_else(|| lacks("fileFormat"))?;
    if format != "CSV" {
        return Err(Error::refused(
            name,
            format!("the inventory is in {format}, and only CSV is read as a listing"),
        ));
    }

    let columns =
        manifest["fileSchema"].as_str().ok_or_else(|| lacks("fileSchema"))?.split(',').map(
            |name| match name.trim() {
                "Bucket" => "{parent}",
                "Key" => "{path}",
                "Size" => "{size}",
                "LastModifiedDate" => "{mtime}",
                // An old version, or the mark that one was deleted, is not a name that a client lists.
                "IsLatest" => "{keep}",
                "IsDeleteMarker" => "{drop}",
                _ => "{_}",
            },
        );
    let mut layout = Layout { columns: Vec::new(), ..options.clone() };
    layout.read_template(&columns.collect::<Vec<_>>().join(","))?;
    layout.check()?;

    let files = manifest["files"].as_array().ok_or_else(|| lacks("files"))?.iter().map(|file| {
        let key = file["key"].as_str().ok_or_else(|| lacks("key for a file"))?;
        if key.split('/').any(|part| part == "..") {
            return Err(Error::refused(
                name,
                format!("the key {key:?} leads out of the inventory"),
            ));
        }
        Ok(data_file(&name[..name.rfind('/').map_or(0, |at| at + 1)], key))
    });
    Ok((layout, files.collect::<Result<_>>()?))
}

/// Keys count from the top of the bucket, but a copy may lie anywhere. S3 writes `data/` beside
/// the dated folder that holds the manifest.
fn data_file(folder: &str, key: &str) -> String {
    match key.rfind("/data/") {
        None => format!("{folder}{key}"),
        Some(at) if folder.contains("://") => format!(
            "{}{}",
            folder.trim_end_matches('/').rsplit_once('/').map_or(folder, |it| it.0),
            &key[at..]
        ),
        Some(at) => format!("{folder}..{}", &key[at..]),
    }
}
