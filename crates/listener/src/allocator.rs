//! Gives the memory of large bodies and answers back to the system once they are done with.

/// glibc otherwise keeps freed blocks of up to 32 MiB in each thread's own heap, so that a process
/// grows to many times what its budgets let it use at once.
pub(crate) fn return_large_blocks() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    {
        use nix::libc::{M_MMAP_THRESHOLD, M_TRIM_THRESHOLD, mallopt};

        for (parameter, bytes) in [(M_MMAP_THRESHOLD, 128 << 10), (M_TRIM_THRESHOLD, 1 << 20)] {
            #[expect(
                unsafe_code,
                reason = "it takes two numbers, and changes only where later blocks go"
            )]
            unsafe {
                mallopt(parameter, bytes);
            }
        }
    }
}
