//! The extended attributes in which Lustre keeps what ext4 has no field for.

pub mod acl;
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
    #[inline(never)]
    pub fn gather(&mut self, xattrs: Xattrs<'a>) -> Result<(), Corrupt> {
        const LMA: u64 = Xattr::key_of(Xattr::TRUSTED, b"lma");
        const LINK: u64 = Xattr::key_of(Xattr::TRUSTED, b"link");
        const LOV: u64 = Xattr::key_of(Xattr::TRUSTED, b"lov");
        const SOM: u64 = Xattr::key_of(Xattr::TRUSTED, b"som");
        const LMV: u64 = Xattr::key_of(Xattr::TRUSTED, b"lmv");
        const HSM: u64 = Xattr::key_of(Xattr::TRUSTED, b"hsm");
        for xattr in xattrs {
            let xattr = xattr?;
            let slot = match xattr.key() {
                LMA => &mut self.lma,
                LINK => &mut self.link,
                LOV => &mut self.lov,
                SOM => &mut self.som,
                LMV => &mut self.lmv,
                HSM => &mut self.hsm,
                _ => continue,
            };
            *slot = Some(xattr.value);
        }
        Ok(())
    }
}

/// The bytes before the first NUL. What follows it may be garbage.
pub fn until_nul(bytes: &[u8]) -> &[u8] {
    bytes.split(|&byte| byte == 0).next().unwrap_or_default()
}
