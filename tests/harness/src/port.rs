//! Ports that stay ours while a server on them is restarted.

use std::{fmt, fs::File, net::TcpListener};

/// A port below the ephemeral range, reserved against other tests by a locked file.
pub struct Port {
    pub number: u16,
    _lock: File,
}

impl Port {
    pub fn reserve() -> Self {
        let folder = std::env::temp_dir().join("alluvion-ports");
        std::fs::create_dir_all(&folder).unwrap();
        // Clients of a test that has ended may still be knocking, so ports are not soon reused.
        let start = alluvion_runtime::Runtime::system().random() % 10_000;
        let free =
            (start..start + 10_000).map(|at| 20_000 + (at % 10_000) as u16).find_map(|number| {
                let lock = File::create(folder.join(number.to_string())).ok()?;
                let is_free =
                    lock.try_lock().is_ok() && TcpListener::bind(("127.0.0.1", number)).is_ok();
                is_free.then_some(Self { number, _lock: lock })
            });
        free.expect("a free port")
    }
}

impl fmt::Display for Port {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "127.0.0.1:{}", self.number)
    }
}
