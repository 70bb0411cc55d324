//! A safe layer over libext2fs. All of this crate's `unsafe` is here.

#![allow(unsafe_code)]

mod read;
mod write;

use std::ffi::{CStr, CString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

pub use self::read::{Description, Reference};
pub use self::write::{BLOCK_SIZE, Content, Image, InodeSpec, Xattr};
use crate::{Error, Result};

#[allow(warnings, clippy::all, clippy::pedantic, clippy::restriction)]
mod sys {
    include!(concat!(env!("OUT_DIR"), "/ext2fs.rs"));
}

/// An open file system. The pointer is valid until this is dropped.
struct Handle(sys::ext2_filsys);

impl Drop for Handle {
    fn drop(&mut self) {
        // SAFETY: the handle came from libext2fs, and is not used again.
        unsafe { sys::ext2fs_free(self.0) }
    }
}

/// Calls a function of libext2fs that returns an error code.
macro_rules! call {
    ($function:ident($($argument:expr),* $(,)?)) => {
        $crate::ext2::outcome(stringify!($function), $crate::ext2::sys::$function($($argument),*))
    };
}
use call;

fn outcome(action: &'static str, code: sys::errcode_t) -> Result<()> {
    if code == 0 {
        return Ok(());
    }
    // SAFETY: `error_message` gives a NUL-terminated string for any code.
    let cause = unsafe {
        sys::initialize_ext2_error_table();
        CStr::from_ptr(sys::error_message(code))
    };
    Err(Error::Ext2 { action, cause: cause.to_string_lossy().into_owned() })
}

fn c_path(path: &Path) -> Result<CString> {
    CString::new(path.as_os_str().as_bytes())
        .map_err(|cause| Error::File { path: path.into(), cause: cause.into() })
}
