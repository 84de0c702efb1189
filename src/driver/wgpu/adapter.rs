//! Finds wgpu's adapters, and reads what a device can do.

use std::sync::LazyLock;

use wgpu::{Adapter, AdapterInfo, Backend, Backends, DeviceType, Features, InstanceDescriptor, InstanceFlags};

use crate::driver::{Abilities, DeviceInfo, DeviceKind};
use crate::error::{Error, Result};
use crate::limits::Limits;

/// The adapters, in the order of their numbers. wgpu's own variables, such as `WGPU_BACKEND`, apply.
pub fn all() -> Vec<(DeviceInfo, Adapter)> {
    // Each instance loads the drivers' libraries, which is slow, and unloads them when it is dropped.
    static INSTANCE: LazyLock<wgpu::Instance> = LazyLock::new(|| {
        let ours = InstanceDescriptor {
            backends: Backends::PRIMARY,
            flags: InstanceFlags::empty(),
            ..InstanceDescriptor::new_without_display_handle()
        };
        wgpu::Instance::new(ours.with_env())
    });
    let adapters = pollster::block_on(INSTANCE.enumerate_adapters(Backends::all()));
    let named = |(adapter, number): (Adapter, u32)| (describe(&adapter.get_info(), format!("wgpu:{number}")), adapter);
    adapters.into_iter().zip(0..).map(named).collect()
}

pub fn describe(info: &AdapterInfo, name: String) -> DeviceInfo {
    DeviceInfo {
        name,
        description: info.name.clone(),
        driver: format!("{:?} {} {}", info.backend, info.driver, info.driver_info).trim().into(),
        kind: match info.device_type {
            DeviceType::DiscreteGpu => DeviceKind::Gpu,
            DeviceType::Cpu => DeviceKind::Software,
            _ => DeviceKind::Integrated,
        },
        memory_bytes: None,
    }
}

/// A device with all that the adapter has and we can use, or with only what WebGPU promises.
pub fn request(adapter: &Adapter, abilities: Abilities) -> Result<(wgpu::Device, wgpu::Queue)> {
    let mut descriptor = wgpu::DeviceDescriptor { label: Some("fusefold"), ..Default::default() };
    if abilities == Abilities::All {
        let useful =
            Features::SUBGROUP | Features::SHADER_F64 | Features::SHADER_INT64 | Features::SHADER_INT64_ATOMIC_ALL_OPS;
        descriptor.required_features = adapter.features() & useful;
        descriptor.required_limits = adapter.limits();
    }
    pollster::block_on(adapter.request_device(&descriptor))
        .map_err(|error| Error::Unavailable(format!("wgpu: {error}")))
}

/// Whether this is NVIDIA's own Vulkan driver, whose compiler is known to keep arithmetic as it is written. Mesa's NVK and
/// the layers over other APIs give the same vendor's id. No trial could prove this of a compiler, only disprove it.
fn is_nvidias_compiler(info: &AdapterInfo) -> bool {
    info.backend == Backend::Vulkan && info.driver == "NVIDIA"
}

/// The API does not tell. Too many only makes groups smaller, where too few leaves part of the GPU idle.
fn compute_units(name: &str, kind: DeviceKind) -> u32 {
    /// A maker, a word in the name, and the most cores that such a chip has had.
    const KNOWN: [(&str, &str, u32); 4] =
        [("Apple", " Ultra", 80), ("Apple", " Max", 40), ("Apple", " Pro", 20), ("NVIDIA", "H200", 132)];
    match (KNOWN.into_iter().find(|(maker, word, _)| name.starts_with(maker) && name.contains(word)), kind) {
        (Some((.., cores)), _) => cores,
        (None, DeviceKind::Gpu) => 128,
        (None, DeviceKind::Integrated) => 16,
        (None, DeviceKind::Cpu | DeviceKind::Software) => {
            std::thread::available_parallelism().map_or(1, |cores| cores.get() as u32)
        }
    }
}

/// With no subgroups, as those have yet to be tried.
pub fn limits(info: &AdapterInfo, has: Features, most: &wgpu::Limits) -> Result<Limits> {
    let kind = describe(info, String::new()).kind;
    let threads = most.max_compute_invocations_per_workgroup.min(most.max_compute_workgroup_size_x);
    let binding_alignment = most.min_storage_buffer_offset_alignment.max(16);
    let binding_bytes = most.max_storage_buffer_binding_size.min(most.max_buffer_size);
    // The parameter block is one more buffer and one more binding.
    let buffers = most.max_buffers_and_acceleration_structures_per_shader_stage.min(most.max_bindings_per_bind_group);
    let limits = Limits {
        local_size: 1 << threads.clamp(1, 1024).ilog2(),
        groups: most.max_compute_workgroups_per_dimension,
        shared_bytes: most.max_compute_workgroup_storage_size,
        bindings: most.max_storage_buffers_per_shader_stage.min(buffers.saturating_sub(1)).min(Limits::CUDA.bindings),
        binding_bytes: binding_bytes - binding_bytes % u64::from(binding_alignment),
        binding_alignment,
        fused_multiply_add: is_nvidias_compiler(info),
        floats_as_written: is_nvidias_compiler(info),
        // Only a 64-bit integer reaches the bits of a float64.
        float64: has.contains(Features::SHADER_F64 | Features::SHADER_INT64),
        int64: has.contains(Features::SHADER_INT64),
        wide_atomics: has.contains(Features::SHADER_INT64 | Features::SHADER_INT64_ATOMIC_ALL_OPS),
        compute_units: compute_units(&info.name, kind),
        software: kind == DeviceKind::Software,
        ..Limits::WEBGPU
    };
    if limits.bindings == 0 || limits.groups == 0 {
        let why = "the wgpu device's limits allow no compute shaders, as WebGL2's do not: ask for `Limits::downlevel_defaults()` \
                   or more";
        return Err(Error::Unsupported(why.into()));
    }
    limits.check().map(|()| limits)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of(name: &str, driver: &str, kind: DeviceType) -> Limits {
        let info = AdapterInfo {
            name: name.into(),
            vendor: 0x10de,
            driver: driver.into(),
            ..AdapterInfo::new(kind, Backend::Vulkan)
        };
        limits(&info, Features::empty(), &wgpu::Limits::default()).unwrap()
    }

    #[test]
    fn only_nvidias_own_driver_goes_without_guards() {
        for driver in ["NVIDIA", "NVK", "Dozen", "venus"] {
            let limits = of("NVIDIA GeForce RTX 3060", driver, DeviceType::DiscreteGpu);
            assert_eq!([limits.floats_as_written, limits.fused_multiply_add], [driver == "NVIDIA"; 2]);
        }
    }

    #[test]
    fn apples_larger_chips_have_more_units() {
        let units = ["Apple M1", "Apple M2 Max", "Apple M3 Ultra"]
            .map(|name| of(name, "", DeviceType::IntegratedGpu).compute_units);
        assert_eq!(units, [16, 40, 80]);
    }
}
