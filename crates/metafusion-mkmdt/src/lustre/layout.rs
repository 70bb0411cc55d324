use super::{Fid, words};
use crate::ext2::Xattr;

pub const RAID0: u32 = 0x1;
pub const MDT: u32 = 0x100;
pub const OVERSTRIPED: u32 = 0x200;
pub const RELEASED: u32 = 0x8000_0000;

pub const STALE: u32 = 0x1;
pub const INSTANTIATED: u32 = 0x10;

#[derive(Clone, Default)]
pub struct Component {
    pub mirror: u32,
    pub flags: u32,
    pub start: u64,
    pub end: u64,
    pub pattern: u32,
    pub stripe_count: u16,
    pub pool: Option<&'static str>,
    /// The OST and FID of each object.
    pub objects: Vec<(u32, Fid)>,
}

impl Component {
    fn encode(&self, file: Fid) -> Vec<u8> {
        let magic = if self.pool.is_some() { 0x0BD3_0BD0 } else { 0x0BD1_0BD0 };
        let start_ost = if self.flags & INSTANTIATED == 0 { 0xFFFF } else { 0 };
        let mut bytes =
            words(&[magic, self.pattern, file.1, 0, file.0 as u32, (file.0 >> 32) as u32]);
        bytes.extend(words(&[1 << 20, u32::from(self.stripe_count) | start_ost << 16]));
        if let Some(pool) = self.pool {
            // Lustre leaves garbage after the NUL.
            bytes.extend(pool.bytes().chain([0]).chain(std::iter::repeat(0x5A)).take(16));
        }
        let placeholder =
            (self.flags & INSTANTIATED == 0).then_some((u32::MAX, Fid(0x5A5A, 0x5A5A)));
        for (ost, fid) in self.objects.iter().copied().chain(placeholder) {
            bytes.extend(fid.little_endian());
            bytes.extend(words(&[0, ost]));
        }
        bytes
    }
}

/// One component gives a plain layout, and more give a composite one.
pub fn lov(file: Fid, components: &[Component]) -> Xattr {
    if let [only] = components {
        return (c"trusted.lov", only.encode(file));
    }
    let start = 32 + 48 * components.len();
    let (mut entries, mut bodies) = (Vec::new(), Vec::new());
    for (id, component) in (1..).zip(components) {
        let body = component.encode(file);
        entries.extend(words(&[component.mirror << 16 | id, component.flags]));
        entries.extend([component.start, component.end].iter().flat_map(|it| it.to_le_bytes()));
        entries.extend(words(&[(start + bodies.len()) as u32, body.len() as u32, 0, 0, 0, 0]));
        bodies.extend(body);
    }
    let further_mirrors =
        components.iter().map(|it| it.mirror.saturating_sub(1)).max().unwrap_or(0);
    let count = (components.len() as u32) << 16;
    let header =
        words(&[0x0BD6_0BD0, (start + bodies.len()) as u32, 1, count, further_mirrors, 0, 0, 0]);
    (c"trusted.lov", [header, entries, bodies].concat())
}
