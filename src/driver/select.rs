//! Lists devices and opens one by name, touching no other driver.

use std::sync::Arc;

use super::host::Host;
use super::info::{Abilities, Accept, Choice, DeviceInfo};
use super::{Driver, fork};
use crate::error::{Error, Result};

/// The drivers that run kernels, fastest first where several reach one GPU.
pub const GPU_DRIVERS: [&str; 3] = ["cuda", "opencl", "wgpu"];

/// The devices of one driver, in the order of their numbers.
pub fn list(driver: &str) -> Result<Vec<DeviceInfo>> {
    check_fork(driver)?;
    match driver {
        "cpu" => Ok(vec![Host::new().info().clone()]),
        #[cfg(feature = "cuda")]
        "cuda" => super::cuda::list(),
        #[cfg(feature = "opencl")]
        "opencl" => super::opencl::list(),
        #[cfg(feature = "wgpu")]
        "wgpu" => Ok(super::wgpu::list()),
        _ => Err(missing(driver)),
    }
}

/// Opens `DRIVER` or `DRIVER:NUMBER`.
#[cfg_attr(not(feature = "wgpu"), expect(unused_variables))]
pub fn open(name: &str, accept: Accept, abilities: Abilities) -> Result<Arc<dyn Driver>> {
    let (driver, number) = match name.split_once(':') {
        Some((driver, number)) => (driver, Some(number.parse().map_err(|_| missing(name))?)),
        None => (name, None),
    };
    let choice = Choice { driver, number, accept };
    check_fork(driver)?;
    Ok(match driver {
        "cpu" => {
            let host = Host::new();
            Arc::new(choice.among(vec![(host.info().clone(), host)])?.1)
        }
        #[cfg(feature = "cuda")]
        "cuda" => Arc::new(super::cuda::Cuda::open(choice)?),
        #[cfg(feature = "opencl")]
        "opencl" => Arc::new(super::opencl::OpenCl::open(choice)?),
        #[cfg(feature = "wgpu")]
        "wgpu" => Arc::new(super::wgpu::Wgpu::open(choice, abilities)?),
        #[cfg(feature = "simulator")]
        "simulator" => Arc::new(super::simulator::Simulator::new(super::simulator::H200, 0)),
        _ => return Err(missing(driver)),
    })
}

fn check_fork(driver: &str) -> Result<()> {
    if GPU_DRIVERS.contains(&driver) { fork::check() } else { Ok(()) }
}

fn missing(driver: &str) -> Error {
    Error::Unavailable(if GPU_DRIVERS.contains(&driver) {
        format!("fusefold was built without its `{driver}` feature")
    } else {
        format!("`{driver}` is not a device: use cuda, opencl, wgpu or cpu, optionally with a number, as in cuda:1")
    })
}
