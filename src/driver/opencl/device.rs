//! Finds OpenCL's devices, and reads what each can do.

use std::sync::Mutex;

use bytemuck::Pod;
use ocl::core::{self, DeviceId, DeviceInfo as Query, PlatformId};
use ocl::flags::{DeviceFpConfig, DeviceType};

use super::failed;
use crate::driver::{DeviceInfo, DeviceKind};
use crate::emit::Dialect;
use crate::error::{Error, Result};
use crate::limits::Limits;
use crate::threads::lock;

fn number<T: Pod>(device: DeviceId, query: Query) -> Result<T> {
    let bytes = core::get_device_info_raw(device, query as u32).map_err(failed)?;
    bytemuck::try_pod_read_unaligned(&bytes).map_err(|_| Error::Driver(format!("OpenCL: a malformed {query:?}")))
}

fn text(device: DeviceId, query: Query) -> Result<String> {
    let bytes = core::get_device_info_raw(device, query as u32).map_err(failed)?;
    Ok(String::from_utf8_lossy(&bytes).trim_end_matches('\0').trim().into())
}

/// The queries of `cl_nv_device_attribute_query`.
const CAPABILITY_MAJOR: u32 = 0x4000;
const CAPABILITY_MINOR: u32 = 0x4001;
const KERNEL_EXEC_TIMEOUT: u32 = 0x4005;

/// `None` on a device without that extension.
fn nvidia_attribute(device: DeviceId, query: u32) -> Option<u32> {
    bytemuck::try_pod_read_unaligned(&core::get_device_info_raw(device, query).ok()?).ok()
}

/// The devices of every platform, in the order of their numbers.
pub fn all() -> Result<Vec<(DeviceInfo, (PlatformId, DeviceId))>> {
    // Some loaders and drivers are not safe to start from two threads at once.
    static STARTING: Mutex<()> = Mutex::new(());
    let _alone = lock(&STARTING);
    // With a loader and no driver, ocl would sleep for ten seconds in the hope of one.
    let mut platforms = 0;
    // SAFETY: it writes one integer.
    if unsafe { ocl::ffi::clGetPlatformIDs(0, std::ptr::null_mut(), &mut platforms) } != 0 || platforms == 0 {
        return Err(Error::Unavailable("opencl needs a driver, and the loader found no platform".into()));
    }
    let mut found = Vec::new();
    for platform in core::get_platform_ids().map_err(failed)? {
        // A platform with no devices answers with an error.
        for device in core::get_device_ids(platform, Some(DeviceType::ALL), None).unwrap_or_default() {
            found.push((describe(device, format!("opencl:{}", found.len()))?, (platform, device)));
        }
    }
    Ok(found)
}

pub fn describe(device: DeviceId, name: String) -> Result<DeviceInfo> {
    // A simulator claims every type.
    let kind = if number::<u64>(device, Query::Type)? & DeviceType::CPU.bits() != 0 {
        DeviceKind::Software
    } else if number::<u32>(device, Query::HostUnifiedMemory).is_ok_and(|unified| unified != 0) {
        DeviceKind::Integrated
    } else {
        DeviceKind::Gpu
    };
    Ok(DeviceInfo {
        name,
        description: text(device, Query::Name)?,
        driver: format!("{} ({})", text(device, Query::Version)?, text(device, Query::DriverVersion)?),
        kind,
        memory_bytes: Some(number(device, Query::GlobalMemSize)?),
    })
}

pub fn platform_version(device: DeviceId) -> Result<String> {
    let core::DeviceInfoResult::Platform(platform) = core::get_device_info(device, Query::Platform).map_err(failed)?
    else {
        unreachable!("a query has an answer of its own kind")
    };
    Ok(core::get_platform_info(platform, core::PlatformInfo::Version).map_err(failed)?.to_string())
}

fn has_float32(device: DeviceId, ability: DeviceFpConfig) -> Result<bool> {
    Ok(number::<u64>(device, Query::SingleFpConfig)? & ability.bits() != 0)
}

/// Whether this is NVIDIA's own compiler, which takes inline PTX. Other drivers for its cards do not.
pub fn is_nvidia(device: DeviceId) -> Result<bool> {
    Ok(text(device, Query::Extensions)?.contains("cl_nv_compiler_options"))
}

/// OpenCL has no query for this. On Apple's own GPUs it runs on Metal, where a kernel has 31 slots for buffers. The
/// parameter block takes one, and a few are left for the driver's own use.
fn bindings(vendor: &str) -> u32 {
    if vendor.starts_with("Apple") { 27 } else { Limits::OPENCL.bindings }
}

pub fn limits(device: DeviceId, kind: DeviceKind) -> Result<Limits> {
    let nvidia = is_nvidia(device)?;
    let argument_bytes = number::<usize>(device, Query::MaxParameterSize)?.min(4096) as u32;
    let pointer_bytes = 8 * Limits::OPENCL.bindings;
    Ok(Limits {
        local_size: 1 << number::<usize>(device, Query::MaxWorkGroupSize)?.clamp(1, 1024).ilog2(),
        // NVIDIA's compiler takes a few bytes of it for itself.
        shared_bytes: number::<u64>(device, Query::LocalMemSize)?.min((48 << 10) - 64) as u32,
        bindings: bindings(&text(device, Query::Vendor)?),
        binding_bytes: number(device, Query::MaxMemAllocSize)?,
        binding_alignment: (number::<u32>(device, Query::MemBaseAddrAlign)? / 8).max(16),
        parameter_bytes: argument_bytes.saturating_sub(pointer_bytes + 40),
        subgroup: if nvidia { 32 } else { 1 },
        ordered_groups: nvidia,
        wide_atomics: nvidia,
        float64: number::<u64>(device, Query::DoubleFpConfig).is_ok_and(|abilities| abilities != 0),
        compute_units: number(device, Query::MaxComputeUnits)?,
        software: kind == DeviceKind::Software,
        watchdog: nvidia_attribute(device, KERNEL_EXEC_TIMEOUT) != Some(0),
        ..Limits::OPENCL
    })
}

pub fn build_options(device: DeviceId) -> Result<String> {
    // PoCL prints a count of its warnings to the user's terminal.
    let mut options = [Dialect::OpenCl.options(), &["-w"]].concat();
    if has_float32(device, DeviceFpConfig::CORRECTLY_ROUNDED_DIVIDE_SQRT)? {
        options.push("-cl-fp32-correctly-rounded-divide-sqrt");
    }
    // The source picks its PTX by this.
    let capability = nvidia_attribute(device, CAPABILITY_MAJOR).zip(nvidia_attribute(device, CAPABILITY_MINOR));
    let architecture = capability.map(|(major, minor)| format!("-DNV_ARCH={major}{minor}0"));
    options.extend(architecture.as_deref());
    Ok(options.join(" "))
}
