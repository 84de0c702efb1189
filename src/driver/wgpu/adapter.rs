//! Finds wgpu's adapters, and reads what a device can do.

use std::sync::LazyLock;

use wgpu::{Adapter, AdapterInfo, Backend, Backends, DeviceType, Features, InstanceDescriptor, InstanceFlags};

use crate::driver::{DeviceInfo, DeviceKind};
use crate::error::{Error, Result};
use crate::limits::Limits;

const NVIDIA: u32 = 0x10de;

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
pub fn request(adapter: &Adapter, webgpu_defaults: bool) -> Result<(wgpu::Device, wgpu::Queue)> {
    let mut descriptor = wgpu::DeviceDescriptor { label: Some("fusefold"), ..Default::default() };
    if !webgpu_defaults {
        let useful = Features::SUBGROUP | Features::SHADER_F64 | Features::SHADER_INT64;
        descriptor.required_features = adapter.features() & useful;
        descriptor.required_limits = adapter.limits();
    }
    pollster::block_on(adapter.request_device(&descriptor))
        .map_err(|error| Error::Unavailable(format!("wgpu: {error}")))
}

pub fn limits(device: &wgpu::Device, kind: DeviceKind) -> Limits {
    let (info, has, most) = (device.adapter_info(), device.features(), device.limits());
    let threads = most.max_compute_invocations_per_workgroup.min(most.max_compute_workgroup_size_x);
    let binding_alignment = most.min_storage_buffer_offset_alignment.max(16);
    let binding_bytes = most.max_storage_buffer_binding_size.min(most.max_buffer_size);
    // The parameter block is one more buffer and one more binding.
    let buffers = most.max_buffers_and_acceleration_structures_per_shader_stage.min(most.max_bindings_per_bind_group);
    let nvidia = info.vendor == NVIDIA && kind.is_gpu() && info.backend == Backend::Vulkan;
    Limits {
        local_size: 1 << threads.clamp(1, 1024).ilog2(),
        groups: most.max_compute_workgroups_per_dimension,
        shared_bytes: most.max_compute_workgroup_storage_size,
        bindings: most.max_storage_buffers_per_shader_stage.min(buffers.saturating_sub(1)).min(Limits::CUDA.bindings),
        binding_bytes: binding_bytes - binding_bytes % u64::from(binding_alignment),
        binding_alignment,
        subgroup: if has.contains(Features::SUBGROUP) { info.subgroup_min_size.max(1) } else { 1 },
        fused_multiply_add: nvidia,
        floats_as_written: nvidia,
        // Only a 64-bit integer reaches the bits of a float64.
        float64: has.contains(Features::SHADER_F64 | Features::SHADER_INT64),
        int64: has.contains(Features::SHADER_INT64),
        // The API does not tell.
        compute_units: match kind {
            DeviceKind::Gpu => 128,
            DeviceKind::Integrated => 16,
            _ => std::thread::available_parallelism().map_or(1, |cores| cores.get() as u32),
        },
        software: kind == DeviceKind::Software,
        ..Limits::WEBGPU
    }
}
