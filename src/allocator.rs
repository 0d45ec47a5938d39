//! The memory allocator, and how soon it returns what is freed.

use mimalloc::MiMalloc;

#[global_allocator]
static ALLOCATOR: MiMalloc = MiMalloc;

/// About how fast a busy run frees memory.
const BYTES_A_MILLISECOND: usize = 1 << 20;
const LONGEST_DELAY_MS: usize = 1_000;

/// Freed pages are kept for a while, since getting them back is slow. They may take a sixteenth of the memory.
pub fn fit_within(memory_bytes: usize) {
    let delay_ms = (memory_bytes / 16 / BYTES_A_MILLISECOND).min(LONGEST_DELAY_MS);
    mimalloc::option_set(mimalloc::sys::mi_option_purge_delay, delay_ms as _);
}
