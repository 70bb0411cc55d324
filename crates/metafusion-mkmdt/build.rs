//! Generates the bindings to libext2fs.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rustc-link-lib=ext2fs");
    println!("cargo::rustc-link-lib=com_err");
    println!("cargo::rerun-if-changed=build.rs");
    bindgen::builder()
        .header_contents("wrapper.h", "#include <ext2fs/ext2fs.h>")
        .allowlist_function("ext2fs_.*|error_message|initialize_ext2_error_table")
        .allowlist_var("EXT[234]_.*|unix_io_manager|XATTR_HANDLE_FLAG_RAW|DIRENT_FLAG_.*")
        .allowlist_type("ext2_inode_large")
        .derive_default(true)
        .layout_tests(false)
        .generate()?
        .write_to_file(std::path::Path::new(&std::env::var("OUT_DIR")?).join("ext2fs.rs"))?;
    Ok(())
}
