//! Gives freed memory back to the system.

use std::convert::Infallible;
use std::time::Duration;

/// By itself, glibc returns only the top of its heap. Freed manifests would stay resident beside the next large buffers.
pub async fn return_freed() -> Infallible {
    loop {
        tokio::time::sleep(Duration::from_secs(1)).await;
        #[cfg(target_env = "gnu")]
        #[expect(unsafe_code, reason = "no safe wrapper exists")]
        // SAFETY: `malloc_trim` takes no pointer, and may be called at any time from any thread.
        let _ = unsafe { libc::malloc_trim(0) };
    }
}
