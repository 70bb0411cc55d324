//! POSIX access control lists, in ext4's own encoding.

const VERSION: [u8; 4] = 1_u32.to_le_bytes();

/// The entries as `getfacl -n` writes them, with commas between. `None` if it is malformed.
pub fn to_text(value: &[u8]) -> Option<String> {
    let (mut rest, mut entries) = (value.strip_prefix(&VERSION)?, Vec::new());
    while let Some((&[tag, 0, permissions, 0], after)) = rest.split_first_chunk() {
        let (kind, has_id) = match tag {
            0x1 | 0x2 => ("user", tag == 0x2),
            0x4 | 0x8 => ("group", tag == 0x8),
            0x10 => ("mask", false),
            0x20 => ("other", false),
            _ => return None,
        };
        let id;
        (id, rest) = after.split_at_checked(if has_id { 4 } else { 0 })?;
        let id = id.try_into().map(|id| u32::from_le_bytes(id).to_string()).unwrap_or_default();
        let [read, write, execute] = [(4, 'r'), (2, 'w'), (1, 'x')]
            .map(|(bit, letter)| if permissions & bit != 0 { letter } else { '-' });
        entries.push(format!("{kind}:{id}:{read}{write}{execute}"));
    }
    rest.is_empty().then(|| entries.join(","))
}
