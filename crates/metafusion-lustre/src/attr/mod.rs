//! The extended attributes in which Lustre keeps what ext4 has no field for.

pub mod layout;
pub mod link;
pub mod lma;
pub mod lmv;
pub mod size;

use metafusion_ldiskfs::{Corrupt, Xattr, XattrValue, Xattrs};

/// Where an inode's Lustre attributes are.
#[derive(Default)]
pub struct Attributes<'a> {
    pub lma: Option<XattrValue<'a>>,
    pub link: Option<XattrValue<'a>>,
    pub lov: Option<XattrValue<'a>>,
    pub som: Option<XattrValue<'a>>,
    pub lmv: Option<XattrValue<'a>>,
    pub hsm: Option<XattrValue<'a>>,
}

impl<'a> Attributes<'a> {
    /// Notes the Lustre attributes among those of an inode or a block.
    #[inline]
    pub fn gather(&mut self, xattrs: Xattrs<'a>) -> Result<(), Corrupt> {
        for xattr in xattrs {
            let Xattr { namespace: Xattr::TRUSTED, name, value } = xattr? else { continue };
            match name {
                b"lma" => self.lma = Some(value),
                b"link" => self.link = Some(value),
                b"lov" => self.lov = Some(value),
                b"som" => self.som = Some(value),
                b"lmv" => self.lmv = Some(value),
                b"hsm" => self.hsm = Some(value),
                _ => {}
            }
        }
        Ok(())
    }
}

/// The bytes before the first NUL. What follows it may be garbage.
pub fn until_nul(bytes: &[u8]) -> &[u8] {
    bytes.split(|&byte| byte == 0).next().unwrap_or_default()
}
