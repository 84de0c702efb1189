//! Calls into a CUDA context that leave the thread as they found it.
//!
//! The current context and the capture mode belong to the thread, and a host framework relies on both. cudarc sets the
//! context and never restores it, even in its destructors, so every use of it is inside a [`Visit`].

use std::mem::ManuallyDrop;
use std::sync::Arc;

use cudarc::driver::sys::{self, CUstreamCaptureMode, CUstreamCaptureStatus};
use cudarc::driver::{CudaStream, DriverError, result};

/// The context of a device, held through the stream that the device was made with.
pub struct Context(ManuallyDrop<Arc<CudaStream>>);

/// Puts back the thread's context and capture mode when it is dropped.
///
/// Meanwhile the mode is relaxed. In the default one, allocating, loading a module or even querying an event ruins a
/// graph capture that any thread has begun, though no graph depends on our doing so again.
pub struct Visit {
    /// `None` if there is nothing to put back. A thread with no context has a null one.
    context: Option<sys::CUcontext>,
    mode: CUstreamCaptureMode,
}

impl Visit {
    pub fn begin() -> Result<Visit, DriverError> {
        let context = result::ctx::get_current()?.unwrap_or_default();
        let mut mode = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;
        // SAFETY: it exchanges one value.
        unsafe { sys::cuThreadExchangeStreamCaptureMode(&mut mode) }.result()?;
        Ok(Visit { context: Some(context), mode })
    }
}

impl Drop for Visit {
    fn drop(&mut self) {
        // SAFETY: both values were this thread's own a moment ago.
        unsafe {
            sys::cuThreadExchangeStreamCaptureMode(&mut self.mode);
            self.context.map(|context| sys::cuCtxSetCurrent(context));
        }
    }
}

impl Context {
    pub fn new(stream: Arc<CudaStream>) -> Arc<Context> {
        Arc::new(Context(ManuallyDrop::new(stream)))
    }

    /// Makes this context current until the visit ends.
    pub fn enter(&self) -> Result<Visit, DriverError> {
        let (mut visit, ours) = (Visit::begin()?, self.0.context().cu_ctx());
        if visit.context.take_if(|theirs| *theirs == ours).is_none() {
            // SAFETY: the context lives as long as its stream.
            unsafe { result::ctx::set_current(ours) }?;
        }
        Ok(visit)
    }

    /// Runs `free` in this context, for a destructor. Where that cannot be entered, its objects are gone already.
    pub fn clean_up(&self, free: impl FnOnce()) {
        if let Ok(_visit) = self.enter() {
            free();
        }
    }

    /// Waits for the device's first stream, unless it is capturing. The context must be current.
    ///
    /// The streams that a caller lends may have been destroyed by the time that something is freed, and waiting for the
    /// whole context would ruin a capture on any of them. For those, `cuMemFree` itself does the waiting.
    pub fn settle(&self) {
        // SAFETY: the stream is alive.
        let status = unsafe { result::stream::is_capturing(self.0.cu_stream()) };
        if status == Ok(CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE) {
            let _ = self.0.synchronize();
        }
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        if let Ok(_visit) = self.enter() {
            // SAFETY: it is not used again.
            unsafe { ManuallyDrop::drop(&mut self.0) };
        }
    }
}
