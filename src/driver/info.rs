//! What a device says of itself, and the choice of one among a driver's.

use std::fmt;

use serde::Serialize;

use crate::error::{Error, Result};

/// What sort of hardware a device is, best first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum DeviceKind {
    /// A GPU with memory of its own.
    Gpu,
    /// A GPU that shares the host's memory.
    Integrated,
    /// The built-in device.
    Cpu,
    /// A GPU driver that runs its kernels on the host's processor, such as PoCL or lavapipe.
    Software,
}

impl DeviceKind {
    /// Whether this is a real GPU.
    pub fn is_gpu(self) -> bool {
        self <= DeviceKind::Integrated
    }
}

impl fmt::Display for DeviceKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            DeviceKind::Gpu => "GPU",
            DeviceKind::Integrated => "integrated GPU",
            DeviceKind::Cpu => "CPU",
            DeviceKind::Software => "software",
        })
    }
}

/// What a device says of itself.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct DeviceInfo {
    /// The name that opens it, such as `cuda:0`. A device made from your own queue may have no number.
    pub name: String,
    /// The hardware, such as `NVIDIA H200`.
    pub description: String,
    /// The driver and its version.
    pub driver: String,
    /// What sort of hardware it is.
    pub kind: DeviceKind,
    /// The size of its memory, where the driver tells.
    pub memory_bytes: Option<u64>,
}

/// The kinds of device that will do.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Accept {
    Any,
    RealGpu,
}

/// What a wgpu device asks its adapter for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Abilities {
    /// All that the adapter has and we can use.
    All,
    /// Only what every browser has.
    WebGpuDefaults,
}

/// Which of a driver's devices to open.
#[derive(Clone, Copy)]
pub struct Choice<'a> {
    pub driver: &'a str,
    pub number: Option<usize>,
    pub accept: Accept,
}

impl Choice<'_> {
    /// The device with the number asked for, or else the first of the best kind.
    pub fn among<T>(self, mut devices: Vec<(DeviceInfo, T)>) -> Result<(DeviceInfo, T)> {
        let Choice { driver, number, accept } = self;
        let count = devices.len();
        let best = (0..count).min_by_key(|&at| devices[at].0.kind);
        match number.or(best).filter(|&at| at < count && (accept == Accept::Any || devices[at].0.kind.is_gpu())) {
            Some(at) => Ok(devices.swap_remove(at)),
            None => Err(Error::Unavailable(match (number, accept) {
                (Some(number), _) => {
                    format!("there is no device {driver}:{number}: {driver} has {count}, numbered from 0")
                }
                (None, Accept::RealGpu) => format!("{driver} has no GPU"),
                (None, Accept::Any) => format!("{driver} has no device"),
            })),
        }
    }
}
