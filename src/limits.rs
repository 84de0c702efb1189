//! What a device can do. The planner and the scheduler fit their work to this record and know nothing else of it.

use crate::error::{Error, Result};

/// A device's capabilities and limits.
///
/// It may gain fields, so start from one of the constants or from a device's own:
///
/// ```
/// use fusefold::Limits;
///
/// let with_subgroups = Limits { subgroup: 32, ..Limits::WEBGPU };
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Limits {
    /// The most threads in a group.
    pub local_size: u32,
    /// The most groups in a launch.
    pub groups: u32,
    /// The bytes of memory that a group shares.
    pub shared_bytes: u32,
    /// The most storage buffers that a kernel binds.
    pub bindings: u32,
    /// The most bytes of one binding.
    pub binding_bytes: u64,
    /// A binding starts at a multiple of this many bytes: a power of two, at least 16.
    pub binding_alignment: u32,
    /// The most bytes of a kernel's scalar parameters.
    pub parameter_bytes: u32,
    /// The most loop iterations that one thread may run.
    pub iterations: u32,
    /// The aligned lanes that are sure to share a subgroup and can shuffle: a power of two, 1 without subgroups.
    pub subgroup: u32,
    /// The most groups that can read one another's shared memory: 1 without clusters.
    pub cluster: u32,
    /// Whether a group can see what others of its launch wrote, so that the last one can finish a reduction.
    pub ordered_groups: bool,
    /// Whether one atomic can add 64 bits in global memory.
    pub wide_atomics: bool,
    /// Whether a kernel may store to one buffer, and update it, in several widths. In WGSL a buffer has one type.
    pub untyped_buffers: bool,
    /// Whether a kernel can start while the one before it finishes, and wait for that itself: CUDA's programmatic
    /// dependent launch.
    pub early_launch: bool,
    /// Whether the compiler can be told how many groups should fit a multiprocessor.
    pub occupancy_hints: bool,
    /// Whether a kernel can ask for memory to be brought into the cache that all groups share, without waiting for it.
    pub prefetches: bool,
    /// Whether `Op::Fma` is sure to round once.
    pub fused_multiply_add: bool,
    /// Whether the compiler is known to regroup no sum, and to keep `float16` subnormals. WGSL allows it to
    /// do otherwise, and guarding against that costs an instruction for each operation.
    pub floats_as_written: bool,
    /// Whether the device has `float64`.
    pub float64: bool,
    /// Whether the device has 64-bit integers. Without them, the dialect builds them from 32-bit pairs.
    pub int64: bool,
    /// The multiprocessors, or the cores of a software device.
    pub compute_units: u32,
    /// Whether kernels run on the host's processor, where a group is a loop and registers are few.
    pub software: bool,
    /// Whether the system may kill a launch that runs for seconds, as it does on a GPU that drives a display.
    pub watchdog: bool,
    /// Rules out a literal that lists every field. Unlike `non_exhaustive`, it leaves users `..Limits::WEBGPU`.
    #[doc(hidden)]
    pub _more: More,
}

/// It has no public name, so only this crate can make one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct More;

impl Limits {
    /// What every WebGPU device has.
    pub const WEBGPU: Limits = Limits {
        local_size: 256,
        groups: 65_535,
        shared_bytes: 16 << 10,
        bindings: 8,
        binding_bytes: 128 << 20,
        binding_alignment: 256,
        parameter_bytes: 16 << 10,
        iterations: 60_000,
        subgroup: 1,
        cluster: 1,
        ordered_groups: false,
        wide_atomics: false,
        untyped_buffers: false,
        early_launch: false,
        occupancy_hints: false,
        prefetches: false,
        fused_multiply_add: false,
        floats_as_written: false,
        float64: false,
        int64: false,
        compute_units: 64,
        software: false,
        watchdog: true,
        _more: More,
    };

    /// What every OpenCL 1.2 GPU with `float64` has.
    pub const OPENCL: Limits = Limits {
        groups: 1 << 22,
        bindings: 48,
        binding_bytes: 1 << 40,
        binding_alignment: 16,
        parameter_bytes: 600,
        iterations: u32::MAX,
        untyped_buffers: true,
        fused_multiply_add: true,
        floats_as_written: true,
        float64: true,
        int64: true,
        ..Self::WEBGPU
    };

    /// What every CUDA device has.
    pub const CUDA: Limits = Limits {
        local_size: 1024,
        groups: i32::MAX as u32,
        shared_bytes: 48 << 10,
        bindings: 96,
        parameter_bytes: 3 << 10,
        subgroup: 32,
        wide_atomics: true,
        occupancy_hints: true,
        prefetches: true,
        compute_units: 128,
        ..Self::OPENCL
    };

    /// Refuses limits that no device could have.
    pub(crate) fn check(&self) -> Result<()> {
        let Limits { local_size, subgroup, cluster, binding_alignment, groups, iterations, compute_units, .. } = *self;
        let rule = if ![local_size, subgroup, cluster, binding_alignment].into_iter().all(u32::is_power_of_two) {
            "local_size, subgroup, cluster and binding_alignment must be powers of two"
        } else if binding_alignment < 16 || self.binding_bytes < 2 * u64::from(binding_alignment) {
            "binding_alignment must be at least 16, and binding_bytes at least twice that"
        } else if self.wide_atomics && !self.int64 {
            "wide_atomics needs int64"
        } else if [groups, iterations, compute_units].contains(&0) {
            "groups, iterations and compute_units must not be 0"
        } else {
            return Ok(());
        };
        Err(Error::Unsupported(format!("impossible limits: {rule}")))
    }

    /// Limits that fit both this device and `other`, whose `compute_units` and `software` they take.
    pub(crate) fn meet(&self, other: &Limits) -> Limits {
        Limits {
            local_size: self.local_size.min(other.local_size),
            groups: self.groups.min(other.groups),
            shared_bytes: self.shared_bytes.min(other.shared_bytes),
            bindings: self.bindings.min(other.bindings),
            binding_bytes: self.binding_bytes.min(other.binding_bytes),
            binding_alignment: self.binding_alignment.max(other.binding_alignment),
            parameter_bytes: self.parameter_bytes.min(other.parameter_bytes),
            iterations: self.iterations.min(other.iterations),
            subgroup: self.subgroup.min(other.subgroup),
            cluster: self.cluster.min(other.cluster),
            ordered_groups: self.ordered_groups && other.ordered_groups,
            wide_atomics: self.wide_atomics && other.wide_atomics,
            untyped_buffers: self.untyped_buffers && other.untyped_buffers,
            early_launch: self.early_launch && other.early_launch,
            occupancy_hints: self.occupancy_hints && other.occupancy_hints,
            prefetches: self.prefetches && other.prefetches,
            fused_multiply_add: self.fused_multiply_add && other.fused_multiply_add,
            floats_as_written: self.floats_as_written && other.floats_as_written,
            float64: self.float64 && other.float64,
            int64: self.int64 && other.int64,
            watchdog: self.watchdog || other.watchdog,
            ..*other
        }
    }
}
