/// The guest that build.rs embedded: a static Linux executable.
#[derive(Clone, Copy)]
pub(crate) struct GuestProgram {
    pub(crate) bytes: &'static [u8],
    /// Sixteen hex digits that change with the bytes, for naming copies of it.
    pub(crate) digest: &'static str,
}

static BYTES: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/guest"));

impl GuestProgram {
    /// Fails, with the fix, if this build has none.
    pub(crate) fn embedded() -> Result<Self, String> {
        if BYTES.is_empty() {
            return Err(format!(
                "this build of Outboard has no program to run inside sandboxes; run `rustup target add \
                 {}-unknown-linux-musl` and build it again",
                std::env::consts::ARCH
            ));
        }
        Ok(Self { bytes: BYTES, digest: env!("OUTBOARD_GUEST_DIGEST") })
    }

    /// The processor it was built for, as container images name it.
    pub(crate) fn architecture(&self) -> &'static str {
        match self.bytes.get(18..20) {
            Some([0x3e, 0]) => "amd64",
            Some([0xb7, 0]) => "arm64",
            Some([0xf3, 0]) => "riscv64",
            _ => "unknown",
        }
    }
}
