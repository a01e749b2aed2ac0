//! The Protobuf library panics on some schemas that `protoc` would refuse. The guards know the common ones, and
//! this makes an error of any other.

use std::{
    cell::Cell,
    panic::{self, AssertUnwindSafe},
    sync::Once,
};

use anyhow::anyhow;

thread_local!(static IS_CONTAINED: Cell<bool> = const { Cell::new(false) });

/// `work` must change nothing that is used after it has failed.
pub fn contained<T>(work: impl FnOnce() -> anyhow::Result<T>) -> anyhow::Result<T> {
    static HOOK: Once = Once::new();
    // A broker's own hook ends the process.
    HOOK.call_once(|| {
        let outer = panic::take_hook();
        panic::set_hook(Box::new(move |panic| {
            if !IS_CONTAINED.get() {
                outer(panic)
            }
        }));
    });
    let before = IS_CONTAINED.replace(true);
    let result = panic::catch_unwind(AssertUnwindSafe(work));
    IS_CONTAINED.set(before);
    result
        .unwrap_or_else(|_| Err(anyhow!("the schema is not valid Protobuf; `protoc` can say why")))
}
