//! Lets a process run for only a sliver of the time, as a throttled container does.

use std::{
    sync::mpsc::{self, RecvTimeoutError, Sender},
    thread::{self, JoinHandle},
    time::Duration,
};

use rustix::process::{Pid, Signal, kill_process};

const STOPPED: Duration = Duration::from_millis(380);
const RUNNING: Duration = Duration::from_millis(20);

/// The process runs freely again once this is dropped.
pub struct Starver(Option<(Sender<()>, JoinHandle<()>)>);

impl Starver {
    /// `pid` must be that of a child, which is not waited for while this lasts.
    pub fn start(pid: u32) -> Self {
        let (pid, (sender, dropped)) = (Pid::from_raw(pid as i32).unwrap(), mpsc::channel());
        let thread = thread::spawn(move || {
            while dropped.recv_timeout(RUNNING) == Err(RecvTimeoutError::Timeout) {
                let _ = kill_process(pid, Signal::STOP);
                let _ = dropped.recv_timeout(STOPPED);
                let _ = kill_process(pid, Signal::CONT);
            }
        });
        Self(Some((sender, thread)))
    }
}

impl Drop for Starver {
    fn drop(&mut self) {
        if let Some((sender, thread)) = self.0.take() {
            drop(sender);
            let _ = thread.join();
        }
    }
}
