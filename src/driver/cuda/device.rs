//! Starts NVIDIA's driver, finds its devices, and reads what each can do.

use std::sync::{Arc, OnceLock};

use cudarc::driver::sys::{self, CUdevice_attribute as Attribute, CUfunction_attribute};
use cudarc::driver::{DriverError, result};

use super::module::Module;
use super::{capture, failed};
use crate::driver::{DeviceInfo, DeviceKind};
use crate::error::{Error, Result};
use crate::limits::Limits;

/// A kernel that is never run: the driver is asked how large a cluster of it could be.
pub const SOURCE: &str = r#"extern "C" __global__ void idle() {}"#;

/// The largest cluster that needs no opting in.
const PORTABLE_CLUSTER: u32 = 8;

/// NVIDIA's driver, started.
#[derive(Clone, Copy)]
pub struct Started {
    /// 13000 for CUDA 13.0.
    pub version: i32,
    pub capture: capture::Query,
}

pub fn start() -> Result<Started> {
    // cudarc panics where the library is missing, and has no way to ask that works under all its features.
    static LIBRARY: OnceLock<Option<libloading::Library>> = OnceLock::new();
    let file = if cfg!(windows) { "nvcuda.dll" } else { "libcuda.so.1" };
    // SAFETY: this is NVIDIA's driver, which cudarc is about to load too.
    let Some(library) = LIBRARY.get_or_init(|| unsafe { libloading::Library::new(file) }.ok()) else {
        return Err(Error::Unavailable(format!("cuda needs NVIDIA's driver, and {file} was not found")));
    };
    result::init().map_err(|error| Error::Unavailable(failed(error).to_string()))?;
    let mut version = 0;
    // SAFETY: it writes one integer.
    unsafe { sys::cuDriverGetVersion(&mut version) }.result().map_err(failed)?;
    // SAFETY: the signature is that of cuda.h, and the library stays loaded.
    match unsafe { library.get("cuStreamGetCaptureInfo_v2") } {
        Ok(capture) => Ok(Started { version, capture: *capture }),
        Err(error) => Err(Error::Unavailable(format!("cuda needs a newer driver: {error}"))),
    }
}

fn attribute(ordinal: usize, attribute: Attribute) -> Result<u32> {
    let device = result::device::get(ordinal as i32).map_err(failed)?;
    // SAFETY: the driver has just given us this device.
    Ok(unsafe { result::device::get_attribute(device, attribute) }.map_err(failed)? as u32)
}

pub fn describe(ordinal: usize, version: i32) -> Result<DeviceInfo> {
    let device = result::device::get(ordinal as i32).map_err(failed)?;
    let integrated = attribute(ordinal, Attribute::CU_DEVICE_ATTRIBUTE_INTEGRATED)? != 0;
    Ok(DeviceInfo {
        name: format!("cuda:{ordinal}"),
        description: result::device::get_name(device).map_err(failed)?,
        driver: format!("CUDA {}.{}", version / 1000, version % 1000 / 10),
        kind: if integrated { DeviceKind::Integrated } else { DeviceKind::Gpu },
        // SAFETY: the driver has just given us this device.
        memory_bytes: Some(unsafe { result::device::total_mem(device) }.map_err(failed)? as u64),
    })
}

pub fn list() -> Result<Vec<DeviceInfo>> {
    let Started { version, .. } = start()?;
    (0..result::device::get_count().map_err(failed)? as usize).map(|ordinal| describe(ordinal, version)).collect()
}

/// Ten times the compute capability.
pub fn architecture(ordinal: usize) -> Result<u32> {
    Ok(10 * attribute(ordinal, Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?
        + attribute(ordinal, Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?)
}

/// `module` holds [`SOURCE`], and its context must be current.
pub fn limits(ordinal: usize, module: &Arc<Module>) -> Result<Limits> {
    let shared_bytes = attribute(ordinal, Attribute::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)?;
    let cluster = (architecture(ordinal)? >= 90).then(|| largest_cluster(module, shared_bytes));
    let cluster = cluster.and_then(|size| size.inspect_err(|&error| log::info!("no clusters: {}", failed(error))).ok());
    Ok(Limits {
        cluster: 1 << cluster.unwrap_or(1).clamp(1, PORTABLE_CLUSTER).ilog2(),
        ordered_groups: true,
        early_launch: architecture(ordinal)? >= 90,
        compute_units: attribute(ordinal, Attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?,
        watchdog: attribute(ordinal, Attribute::CU_DEVICE_ATTRIBUTE_KERNEL_EXEC_TIMEOUT)? != 0,
        ..Limits::CUDA
    })
}

/// A cluster lies within one bank of multiprocessors, which has few on a small GPU or a MIG slice. This asks about groups
/// that take all of a multiprocessor's `shared_bytes`, so the answer holds for any kernel.
fn largest_cluster(module: &Arc<Module>, shared_bytes: u32) -> Result<u32, DriverError> {
    let idle = module.function(c"idle".into(), Limits::CUDA.local_size)?;
    let launch = sys::CUlaunchConfig { sharedMemBytes: shared_bytes, ..idle.configuration(PORTABLE_CLUSTER) };
    let (allowance, mut size) = (CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, 0);
    // SAFETY: the function is loaded, and the driver writes one integer.
    unsafe {
        sys::cuFuncSetAttribute(idle.function, allowance, shared_bytes as i32).result()?;
        sys::cuOccupancyMaxPotentialClusterSize(&mut size, idle.function, &launch).result()?;
    }
    Ok(size as u32)
}
