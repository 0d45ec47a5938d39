//! Whether a file is still being written.

use std::fs::{File, Metadata};
use std::os::unix::fs::MetadataExt;
use std::time::Duration;

use afterimage_model::time::{self, SECOND};

/// Changes whenever a file is written.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Stamp {
    pub size: u64,
    pub modified_nanos: i64,
}

impl Stamp {
    pub fn of(metadata: &Metadata) -> Self {
        let modified_nanos = metadata.mtime().wrapping_mul(1_000_000_000).wrapping_add(metadata.mtime_nsec());
        Self { size: metadata.len(), modified_nanos }
    }
}

/// How long ago the file last changed, by the one time that a copying program cannot set.
pub(super) fn age(metadata: &Metadata) -> Duration {
    let changed = metadata.ctime().saturating_mul(SECOND).saturating_add(metadata.ctime_nsec() / 1_000);
    Duration::from_micros(time::now().saturating_sub(changed).try_into().unwrap_or(0))
}

/// Linux refuses a read lease on a file that any process has open for writing. It grants leases only to the file's
/// owner and with `CAP_LEASE`, so `false` may also mean that it would not tell.
#[cfg(target_os = "linux")]
pub(super) fn has_writer(file: File) -> bool {
    use std::os::fd::AsRawFd;
    const F_SETSIG: libc::c_int = 10;
    let descriptor = file.as_raw_fd();
    // SAFETY: both calls take only integers, and `file` keeps the descriptor open. Closing it ends the lease. A
    // writer that comes before then raises a signal, so that is first set to one which is ignored by default.
    let is_refused = unsafe {
        libc::fcntl(descriptor, F_SETSIG, libc::SIGURG) == 0
            && libc::fcntl(descriptor, libc::F_SETLEASE, libc::F_RDLCK) != 0
    };
    let is_busy = std::io::Error::last_os_error().raw_os_error() == Some(libc::EAGAIN);
    // NFS gives the same answer whenever its server has not delegated the file.
    is_refused && is_busy && rustix::fs::fstatfs(&file).is_ok_and(|system| is_local(system.f_type as u32))
}

#[cfg(target_os = "linux")]
fn is_local(file_system: u32) -> bool {
    const NETWORKED: [u32; 3] = [0x6969, 0xff53_4d42, 0xfe53_4d42];
    !NETWORKED.contains(&file_system)
}

#[cfg(not(target_os = "linux"))]
pub(super) fn has_writer(_: File) -> bool {
    false
}
