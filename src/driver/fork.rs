//! A forked child has its parent's handles to a GPU, but none of the driver's threads, so using them would hang.

use std::sync::atomic::{AtomicBool, Ordering};

use crate::error::{Error, Result};

static FORKED: AtomicBool = AtomicBool::new(false);

/// To be called before a GPU's driver is used. It fails in a child of a process that had called it.
pub fn check() -> Result<()> {
    #[cfg(unix)]
    {
        extern "C" fn in_child() {
            FORKED.store(true, Ordering::Relaxed);
        }
        static WATCHING: std::sync::Once = std::sync::Once::new();
        // SAFETY: the handler only stores a flag.
        WATCHING.call_once(|| _ = unsafe { libc::pthread_atfork(None, None, Some(in_child)) });
    }
    if FORKED.load(Ordering::Relaxed) {
        let why = "a forked process cannot use a GPU once its parent has: use the CPU, or spawn the process instead";
        return Err(Error::Unavailable(why.into()));
    }
    Ok(())
}
