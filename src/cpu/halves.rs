//! Between `float16` elements and lanes, by the processor's own instructions where it has them.

use bytemuck::{cast_slice, cast_slice_mut};
use half::f16;
use half::slice::HalfFloatSliceExt;
use pulp::Arch;

use super::kernel::{Call, lanewise};
use super::lane::{from_f16, to_f16};

// Under these, the compiler can inline the conversions of the `half` crate.
#[cfg(target_arch = "x86_64")]
pulp::simd_type! {
    struct F16c {
        avx2: "avx2",
        f16c: "f16c",
    }
}

pub fn widen(arch: Arch, call: &mut Call<'_>) {
    #[cfg(target_arch = "x86_64")]
    if let Some(simd) = F16c::try_new() {
        return simd.vectorize(
            #[inline(always)]
            || {
                // A uniform operand is shorter than the result.
                let halves: &[f16] = cast_slice(call.registers[call.args[0]].bytes());
                for out in cast_slice_mut::<u8, f32>(call.out).chunks_mut(halves.len().max(1)) {
                    halves[..out.len()].convert_to_f32_slice(out);
                }
            },
        );
    }
    lanewise!(arch, call, |a: u16| -> f32 { from_f16(a) });
}

pub fn narrow(arch: Arch, call: &mut Call<'_>) {
    #[cfg(target_arch = "x86_64")]
    if let Some(simd) = F16c::try_new() {
        return simd.vectorize(
            #[inline(always)]
            || {
                let lanes: &[f32] = cast_slice(call.registers[call.args[0]].bytes());
                for out in cast_slice_mut::<u8, f16>(call.out).chunks_mut(lanes.len().max(1)) {
                    out.convert_from_f32_slice(&lanes[..out.len()]);
                    // The instruction keeps a NaN's payload, which no other device does.
                    for bits in cast_slice_mut::<f16, u16>(out) {
                        *bits = if *bits & 0x7fff > 0x7c00 { *bits & 0xfe00 } else { *bits };
                    }
                }
            },
        );
    }
    lanewise!(arch, call, |a: f32| -> u16 { to_f16(a) });
}

#[cfg(test)]
mod tests {
    use bytemuck::Pod;

    use super::super::kernel::{Kernel, Register};
    use super::*;

    fn converted<From: Pod, To: Pod>(kernel: Kernel, lanes: &[From]) -> Vec<To> {
        let mut out = vec![To::zeroed(); lanes.len()];
        let registers = [Register { own: &mut [], view: Some(cast_slice(lanes)), size: size_of::<From>() }];
        kernel(Arch::new(), &mut Call { out: cast_slice_mut(&mut out), registers: &registers, args: &[0] });
        out
    }

    #[test]
    fn the_processor_converts_as_the_library_does() {
        let all: Vec<u16> = (0..=u16::MAX).collect();
        let wide: Vec<f32> = converted(widen, &all);
        for (&bits, found) in all.iter().zip(&wide) {
            assert!(found.to_bits() == from_f16(bits).to_bits() || found.is_nan() && from_f16(bits).is_nan());
        }
        // Every half, and what lies at and beside the tie with the next.
        let beside = |lane: &f32| [0, 0xfff, 0x1000, 0x1001].map(|more| f32::from_bits(lane.to_bits() | more));
        let lanes: Vec<f32> = wide.iter().flat_map(beside).collect();
        assert!(converted::<f32, u16>(narrow, &lanes).into_iter().eq(lanes.iter().map(|&lane| to_f16(lane))));
    }
}
