//! Turns Ctrl-C into a request to cancel, so that no run outlives the command that started it.

use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

/// A cancelled run exits with the status that a shell gives for Ctrl-C.
pub const CANCELLED: u8 = 130;

/// Returns a token that SIGINT or SIGTERM cancels. A second signal ends the process at once.
pub fn listen() -> std::io::Result<CancellationToken> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;

    let token = CancellationToken::new();
    let stop = token.clone();
    tokio::spawn(async move {
        loop {
            tokio::select! {
                _ = interrupt.recv() => {}
                _ = terminate.recv() => {}
            }
            if stop.is_cancelled() {
                std::process::exit(CANCELLED.into());
            }
            stop.cancel();
        }
    });
    Ok(token)
}
