//! wgpu's pipelines, and the bind groups that launches of them reuse.

use std::sync::{Arc, Mutex};

use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use wgpu::{BindGroup, BindGroupLayout, BindingResource, BufferBindingType, BufferUsages, ComputePass, ShaderModule};

use super::link::Link;
use super::{buffer, identity};
use crate::driver::{Dispatch, Handle, Memory, inside};
use crate::error::{Error, Result};
use crate::kernel::Kernel;
use crate::threads::lock;

pub struct Pipeline {
    pipeline: wgpu::ComputePipeline,
    layout: BindGroupLayout,
}

/// How a pass reaches the queue.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Delivery {
    /// We submit it ourselves, before any parameters are written again.
    Submitted,
    /// It is in the user's encoder, to be submitted at any later time.
    Recorded,
}

pub fn compile(link: &Link, source: &str, kernels: &[Kernel]) -> Result<Vec<Handle>> {
    let descriptor =
        wgpu::ShaderModuleDescriptor { label: Some("fusefold"), source: wgpu::ShaderSource::Wgsl(source.into()) };
    // A counter in every loop would keep the driver from unrolling. Indices stay checked.
    let checks = wgpu::ShaderRuntimeChecks { force_loop_bounding: false, ..wgpu::ShaderRuntimeChecks::checked() };
    let mut messages = Vec::new();
    let compiled = link.checked(0, || {
        // SAFETY: every loop of ours counts up to a bound.
        let module = unsafe { link.device.create_shader_module_trusted(descriptor, checks) };
        messages = pollster::block_on(module.get_compilation_info()).messages;
        let pipeline = |kernel: &Kernel| {
            let storage = kernel.bindings.iter().map(|it| BufferBindingType::Storage { read_only: !it.writable });
            let buffers = storage.chain([BufferBindingType::Uniform]);
            Arc::new(Pipeline::new(&link.device, &module, &kernel.entry, &[], buffers)) as Handle
        };
        kernels.iter().map(pipeline).collect()
    });
    compiled.map_err(|error| match error {
        Error::Driver(text) => {
            Error::Compile { log: messages.iter().fold(text, |log, more| format!("{log}\n{}", more.message)) }
        }
        other => other,
    })
}

impl Pipeline {
    fn new(
        device: &wgpu::Device,
        module: &ShaderModule,
        entry_point: &str,
        constants: &[(&str, f64)],
        buffers: impl Iterator<Item = BufferBindingType>,
    ) -> Pipeline {
        let entry = |(ty, binding)| wgpu::BindGroupLayoutEntry {
            binding,
            visibility: wgpu::ShaderStages::COMPUTE,
            ty: wgpu::BindingType::Buffer { ty, has_dynamic_offset: false, min_binding_size: None },
            count: None,
        };
        let entries: Vec<_> = buffers.zip(0..).map(entry).collect();
        let layout =
            device.create_bind_group_layout(&wgpu::BindGroupLayoutDescriptor { label: None, entries: &entries });
        let groups = wgpu::PipelineLayoutDescriptor { bind_group_layouts: &[Some(&layout)], ..Default::default() };
        let pipeline = device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
            label: Some(entry_point),
            layout: Some(&device.create_pipeline_layout(&groups)),
            module,
            entry_point: Some(entry_point),
            // A kernel writes shared memory before it reads it.
            compilation_options: wgpu::PipelineCompilationOptions {
                constants,
                zero_initialize_workgroup_memory: false,
            },
            cache: None,
        });
        Pipeline { pipeline, layout }
    }

    /// For one of the driver's own kernels, which binds only the buffer that it writes.
    pub fn of_one_buffer(
        device: &wgpu::Device,
        module: &ShaderModule,
        entry: &str,
        constants: &[(&str, f64)],
    ) -> Pipeline {
        Pipeline::new(device, module, entry, constants, [BufferBindingType::Storage { read_only: false }].into_iter())
    }

    pub fn bind<'a>(&self, device: &wgpu::Device, buffers: impl IntoIterator<Item = BindingResource<'a>>) -> BindGroup {
        let entry = |(resource, binding)| wgpu::BindGroupEntry { binding, resource };
        let entries: Vec<_> = buffers.into_iter().zip(0..).map(entry).collect();
        device.create_bind_group(&wgpu::BindGroupDescriptor { label: None, layout: &self.layout, entries: &entries })
    }

    pub fn dispatch(&self, pass: &mut ComputePass<'_>, group: &BindGroup, groups: u32) {
        pass.set_pipeline(&self.pipeline);
        pass.set_bind_group(0, group, &[]);
        pass.dispatch_workgroups(groups, 1, 1);
    }
}

struct Bound {
    group: BindGroup,
    block: wgpu::Buffer,
    /// What `block` holds once the queue reaches its end.
    parameters: Vec<u8>,
}

#[derive(PartialEq, Eq, Hash)]
struct GroupKey {
    dispatch: u64,
    buffers: SmallVec<[u64; 8]>,
    /// Empty where the block is rewritten for each new set of numbers.
    parameters: Vec<u8>,
}

/// Bind groups by what they bind. Making one costs half as much as a whole small call.
#[derive(Clone, Default)]
pub struct BindGroups(Arc<Mutex<FxHashMap<GroupKey, Bound>>>);

/// The bind groups of one call. They are out of the cache until its pass is delivered, so that no other call can rewrite
/// their parameters meanwhile.
pub struct Taken(SmallVec<[(GroupKey, Bound); 2]>);

impl BindGroups {
    const MOST: usize = 2048;

    /// Drops the groups that would keep a buffer alive.
    pub fn forget(&self, identity: u64) {
        lock(&self.0).retain(|key, _| !key.buffers.contains(&identity));
    }

    /// A group for each of `dispatches`, with its parameters written. Those of a recorded call are never rewritten.
    pub fn take(
        &self,
        link: &Link,
        dispatches: &[Dispatch<'_>],
        memory: &[&Memory],
        delivery: Delivery,
    ) -> Result<Taken> {
        let take = |dispatch: &Dispatch<'_>| {
            let key = GroupKey {
                dispatch: dispatch.id,
                buffers: dispatch.bindings.iter().map(|(place, _)| identity(memory[*place])).collect(),
                parameters: if delivery == Delivery::Submitted { Vec::new() } else { dispatch.parameters.to_vec() },
            };
            let known = lock(&self.0).remove(&key);
            let mut bound = known.map_or_else(|| bind(link, dispatch, memory), Ok)?;
            if bound.parameters != dispatch.parameters {
                let queue = link.queue()?;
                link.checked(0, || queue.write_buffer(&bound.block, 0, dispatch.parameters))?;
                bound.parameters = dispatch.parameters.to_vec();
            }
            Ok((key, bound))
        };
        dispatches.iter().map(take).collect::<Result<_>>().map(Taken)
    }

    pub fn put_back(&self, Taken(taken): Taken) {
        let mut groups = lock(&self.0);
        if groups.len() >= Self::MOST.max(4 * taken.len()) {
            groups.clear();
        }
        groups.extend(taken);
    }
}

/// A dispatch, with all that it needs.
#[derive(Clone)]
pub struct Step {
    kernel: Handle,
    group: BindGroup,
    groups: u32,
}

impl Step {
    pub fn dispatch(&self, pass: &mut ComputePass<'_>) {
        inside::<Pipeline>(&self.kernel).dispatch(pass, &self.group, self.groups);
    }
}

impl Taken {
    pub fn steps(&self, dispatches: &[Dispatch<'_>]) -> SmallVec<[Step; 2]> {
        let step = |(dispatch, (_, bound)): (&Dispatch<'_>, &(GroupKey, Bound))| Step {
            kernel: dispatch.kernel.clone(),
            group: bound.group.clone(),
            groups: dispatch.groups,
        };
        dispatches.iter().zip(&self.0).map(step).collect()
    }
}

fn bind(link: &Link, dispatch: &Dispatch<'_>, memory: &[&Memory]) -> Result<Bound> {
    let block = link.buffer(dispatch.parameters.len() as u64, BufferUsages::UNIFORM | BufferUsages::COPY_DST)?;
    let storage = dispatch.bindings.iter().map(|(place, range)| {
        let size = wgpu::BufferSize::new(range.end.min(memory[*place].bytes) - range.start);
        BindingResource::Buffer(wgpu::BufferBinding { buffer: buffer(memory[*place]), offset: range.start, size })
    });
    let buffers = storage.chain([block.as_entire_binding()]);
    let group = link.checked(0, || inside::<Pipeline>(dispatch.kernel).bind(&link.device, buffers))?;
    Ok(Bound { group, block, parameters: Vec::new() })
}
