use std::ffi::{CStr, c_char, c_int, c_void};
use std::path::Path;
use std::ptr::{from_mut, null_mut};
use std::slice;

use super::{Handle, c_path, call, sys};
use crate::Result;

/// Everything about one inode, in a form that two readers can agree on.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Description {
    /// Mode, links, owner, group, flags, generation, size, blocks, and the three times.
    pub fields: [i64; 11],
    pub projid: Option<u32>,
    /// The values of `trusted.` and `user.` attributes by full name, sorted.
    pub xattrs: Vec<(Vec<u8>, Vec<u8>)>,
    /// The names and inodes in a directory, sorted and without dots.
    pub entries: Vec<(Vec<u8>, u32)>,
    pub target: Vec<u8>,
}

/// A file system as libext2fs reads it.
pub struct Reference(Handle);

impl Reference {
    pub fn open(path: &Path) -> Result<Self> {
        let (name, mut fs) = (c_path(path)?, null_mut());
        // Forcing lets stock libext2fs open `dirdata`. It passes over the extra data unharmed.
        let flags = (sys::EXT2_FLAG_64BITS | sys::EXT2_FLAG_FORCE).cast_signed();
        // SAFETY: the arguments outlive the calls, and `fs` is valid after the first.
        unsafe {
            call!(ext2fs_open(name.as_ptr(), flags, 0, 0, sys::unix_io_manager, &raw mut fs))?;
            let reference = Self(Handle(fs));
            call!(ext2fs_read_inode_bitmap(fs))?;
            Ok(reference)
        }
    }

    /// The inodes that the bitmap marks as used.
    pub fn used_inodes(&self) -> impl Iterator<Item = u32> {
        // SAFETY: the handle is open, and its bitmap has been read.
        let (count, bitmap) =
            unsafe { ((*(*self.0.0).super_).s_inodes_count, (*self.0.0).inode_map) };
        // SAFETY: the bitmap lives as long as `self`, and covers these numbers.
        (1..=count).filter(move |&inode| unsafe {
            sys::ext2fs_test_generic_bmap(bitmap, inode.into()) != 0
        })
    }

    /// `None` for a deleted inode.
    pub fn describe(&self, inode: u32) -> Result<Option<Description>> {
        let (fs, mut raw) = (self.0.0, sys::ext2_inode_large::default());
        let pointer = from_mut(&mut raw).cast();
        // SAFETY: `pointer` is to as many bytes as the call is told. Any bits suit the union.
        let (high, sectors) = unsafe {
            call!(ext2fs_read_inode_full(
                fs,
                inode,
                pointer,
                size_of::<sys::ext2_inode_large>() as i32
            ))?;
            let sectors = sys::ext2fs_get_stat_i_blocks(fs, pointer);
            (raw.osd2.linux2, sectors)
        };
        if raw.i_links_count == 0 {
            return Ok(None);
        }
        let extra = |end: u16, value: u32| (128 + raw.i_extra_isize >= end).then_some(value);
        let time = |seconds: u32, extra: Option<u32>| {
            i64::from(seconds.cast_signed()) + (i64::from(extra.unwrap_or(0) & 3) << 32)
        };
        let size = i64::from(raw.i_size) | i64::from(raw.i_size_high) << 32;
        let mut description = Description {
            fields: [
                raw.i_mode.into(),
                raw.i_links_count.into(),
                i64::from(raw.i_uid) | i64::from(high.l_i_uid_high) << 16,
                i64::from(raw.i_gid) | i64::from(high.l_i_gid_high) << 16,
                raw.i_flags.into(),
                raw.i_generation.into(),
                size,
                sectors.cast_signed(),
                time(raw.i_atime, extra(144, raw.i_atime_extra)),
                time(raw.i_mtime, extra(140, raw.i_mtime_extra)),
                time(raw.i_ctime, extra(136, raw.i_ctime_extra)),
            ],
            projid: extra(160, raw.i_projid),
            xattrs: self.xattrs(inode)?,
            ..Description::default()
        };
        match raw.i_mode >> 12 {
            0o04 => description.entries = self.entries(inode)?,
            0o12 if size < 60 => {
                description.target = raw
                    .i_block
                    .iter()
                    .flat_map(|it| it.to_le_bytes())
                    .take(size as usize)
                    .collect();
            }
            0o12 => description.target = self.contents(inode, size as usize)?,
            _ => {}
        }
        Ok(Some(description))
    }

    fn xattrs(&self, inode: u32) -> Result<Vec<(Vec<u8>, Vec<u8>)>> {
        unsafe extern "C" fn note(
            name: *mut c_char,
            value: *mut c_char,
            len: usize,
            list: *mut c_void,
        ) -> c_int {
            // SAFETY: libext2fs passes a C string, `len` bytes, and the list given below.
            unsafe {
                let value =
                    if len == 0 { &[] } else { slice::from_raw_parts(value.cast::<u8>(), len) };
                (*list.cast::<Vec<(Vec<u8>, Vec<u8>)>>())
                    .push((CStr::from_ptr(name).to_bytes().into(), value.into()));
            }
            0
        }
        let (mut list, mut handle) = (Vec::<(Vec<u8>, Vec<u8>)>::new(), null_mut());
        // SAFETY: `handle` is used only between its opening and closing, and `list` outlives that.
        unsafe {
            call!(ext2fs_xattrs_open(self.0.0, inode, &raw mut handle))?;
            let outcome = call!(ext2fs_xattrs_read(handle)).and_then(|()| {
                call!(ext2fs_xattrs_iterate(handle, Some(note), from_mut(&mut list).cast()))
            });
            outcome.and(call!(ext2fs_xattrs_close(&raw mut handle)))?;
        }
        list.retain(|(name, _)| name.starts_with(b"trusted.") || name.starts_with(b"user."));
        list.sort();
        Ok(list)
    }

    fn entries(&self, inode: u32) -> Result<Vec<(Vec<u8>, u32)>> {
        unsafe extern "C" fn note(
            entry: *mut sys::ext2_dir_entry,
            _: c_int,
            _: c_int,
            _: *mut c_char,
            list: *mut c_void,
        ) -> c_int {
            // SAFETY: libext2fs passes an entry that it has checked, and the list given below.
            // The entry may end with its name, so no reference to the whole of it is made.
            unsafe {
                let name = slice::from_raw_parts(
                    (&raw const (*entry).name).cast::<u8>(),
                    usize::from((*entry).name_len & 0xFF),
                );
                (*list.cast::<Vec<(Vec<u8>, u32)>>()).push((name.into(), (*entry).inode));
            }
            0
        }
        let mut list = Vec::<(Vec<u8>, u32)>::new();
        // SAFETY: the handle is open, and `list` outlives the call.
        unsafe {
            call!(ext2fs_dir_iterate(
                self.0.0,
                inode,
                0,
                null_mut(),
                Some(note),
                from_mut(&mut list).cast()
            ))?
        };
        list.retain(|(name, _)| name != b"." && name != b"..");
        list.sort();
        Ok(list)
    }

    fn contents(&self, inode: u32, len: usize) -> Result<Vec<u8>> {
        let (mut bytes, mut file, mut read) = (vec![0; len], null_mut(), 0);
        // SAFETY: `file` is used only between its opening and closing, and `bytes` has room.
        unsafe {
            call!(ext2fs_file_open(self.0.0, inode, 0, &raw mut file))?;
            let outcome =
                call!(ext2fs_file_read(file, bytes.as_mut_ptr().cast(), len as u32, &raw mut read));
            outcome.and(call!(ext2fs_file_close(file)))?;
        }
        Ok(bytes)
    }
}
