//! For commands that have something to finish when they are told to stop.

use tokio::signal::unix::{SignalKind, signal};

/// Ends when the user or a supervisor asks the command to stop.
pub fn stopped() -> anyhow::Result<impl Future<Output = ()>> {
    let (mut interrupt, mut terminate) =
        (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    Ok(async move {
        tokio::select! {
            biased;
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    })
}
