//! Widening `float16`, for which most processors have an instruction that the compiler does not find by itself.

use bytemuck::{cast_slice, cast_slice_mut};
use half::f16;
use half::slice::HalfFloatSliceExt;
use pulp::Arch;

use crate::cpu::kernel::Call;

#[cfg(target_arch = "x86_64")]
pulp::simd_type! {
    struct F16c {
        avx: "avx",
        f16c: "f16c",
    }
}

pub fn widen(_: Arch, call: &mut Call<'_>) {
    let halves: &[f16] = cast_slice(call.registers[call.args[0]].bytes());
    let out: &mut [f32] = cast_slice_mut(call.out);
    let lanes = halves.len().min(out.len());
    // Only a function with the feature can have the instruction inlined.
    #[cfg(target_arch = "x86_64")]
    if let Some(simd) = F16c::try_new() {
        return simd.vectorize(
            #[inline(always)]
            || halves[..lanes].convert_to_f32_slice(&mut out[..lanes]),
        );
    }
    halves[..lanes].convert_to_f32_slice(&mut out[..lanes]);
}
