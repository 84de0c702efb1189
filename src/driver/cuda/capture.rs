//! Graph capture. A graph holds bare addresses, so it is given a share in all that its launches use.

use std::ffi::c_void;
use std::ptr::null_mut;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};

use cudarc::driver::DriverError;
use cudarc::driver::sys::{self, CUresult, CUstreamCaptureStatus};

use crate::driver::Handle;
use crate::threads::lock;

/// `cuStreamGetCaptureInfo_v2`. Every driver since CUDA 11.3 has it, but cudarc's bindings for CUDA 13 leave it out.
pub type Query = unsafe extern "C" fn(
    sys::CUstream,
    *mut CUstreamCaptureStatus,
    *mut u64,
    *mut sys::CUgraph,
    *mut *const sys::CUgraphNode,
    *mut usize,
) -> CUresult;

/// A capture that is under way.
pub struct Capture {
    /// No other capture of the process has it.
    pub id: u64,
    graph: sys::CUgraph,
}

/// What destroyed graphs held. CUDA tells us on a thread that may not call it, so these wait for [`take_released`].
static RELEASED: Mutex<Vec<Handle>> = Mutex::new(Vec::new());
static ANY_RELEASED: AtomicBool = AtomicBool::new(false);

pub fn take_released() -> Vec<Handle> {
    let any = ANY_RELEASED.load(Ordering::Relaxed) && ANY_RELEASED.swap(false, Ordering::Acquire);
    if any { std::mem::take(&mut lock(&RELEASED)) } else { Vec::new() }
}

/// `kept` is a `Box<Vec<Handle>>`, which is given up.
unsafe extern "C" fn release(kept: *mut c_void) {
    lock(&RELEASED).extend(*unsafe { Box::from_raw(kept.cast::<Vec<Handle>>()) });
    ANY_RELEASED.store(true, Ordering::Release);
}

impl Capture {
    /// The capture that `stream`, which must be alive, is part of.
    pub unsafe fn of(stream: sys::CUstream, query: Query) -> Result<Option<Capture>, DriverError> {
        use CUstreamCaptureStatus::*;
        let (mut status, mut id, mut graph) = (CU_STREAM_CAPTURE_STATUS_NONE, 0, null_mut());
        unsafe { query(stream, &mut status, &mut id, &mut graph, null_mut(), null_mut()) }.result()?;
        match status {
            CU_STREAM_CAPTURE_STATUS_NONE => Ok(None),
            CU_STREAM_CAPTURE_STATUS_ACTIVE => Ok(Some(Capture { id, graph })),
            CU_STREAM_CAPTURE_STATUS_INVALIDATED => Err(DriverError(CUresult::CUDA_ERROR_STREAM_CAPTURE_INVALIDATED)),
        }
    }

    /// Keeps `handles` until the graph, its copies and the executables made of it are destroyed, and their work is done.
    pub fn keep(&self, handles: Vec<Handle>) -> Result<(), DriverError> {
        let (kept, mut object) = (Box::into_raw(Box::new(handles)).cast(), null_mut());
        let unsynchronised = sys::CUuserObject_flags::CU_USER_OBJECT_NO_DESTRUCTOR_SYNC as u32;
        // SAFETY: `release` gets the box once: from us if no object is made, and else from the driver when the object's
        // last reference goes. The graph takes a reference of its own, and is alive until the capture ends.
        unsafe {
            let made = sys::cuUserObjectCreate(&mut object, kept, Some(release), 1, unsynchronised).result();
            made.inspect_err(|_| release(kept))?;
            let retained = sys::cuGraphRetainUserObject(self.graph, object, 1, 0).result();
            retained.and(sys::cuUserObjectRelease(object, 1).result())
        }
    }
}
