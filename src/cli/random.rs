//! Seeded random inputs: floats and the parts of complex numbers in [0, 1), integers in [0, 100) or under a bound. They
//! depend on the name, type, size and bound alone.

use anyhow::{Result, ensure};
use bytemuck::Pod;
use fastrand::Rng;
use fusefold::{DType, Spec};
use half::{bf16, f16};
use rayon::prelude::*;

use super::array::{self, Array, byte_len};

/// Each block has a generator of its own, so that the number of threads changes nothing.
const BLOCK_BYTES: usize = 2 << 20;

/// Fails unless `dtype` has every integer under `bound`.
pub fn check_bound(dtype: DType, bound: u64) -> Result<()> {
    let signed = matches!(dtype, DType::I8 | DType::I16 | DType::I32 | DType::I64);
    ensure!(
        !dtype.part().is_float() && dtype != DType::Bool,
        "`%{bound}` bounds integers, and {dtype} is no integer type"
    );
    let most = 1u128 << (8 * dtype.size() - usize::from(signed));
    ensure!((1..=most).contains(&bound.into()), "the bound of {dtype} must be from 1 to {most}, not {bound}");
    Ok(())
}

pub fn array(name: &str, dtype: DType, shape: &[usize], bound: Option<u64>) -> Result<Array> {
    let seed = name.bytes().fold(0, |seed, byte| Rng::with_seed(seed ^ u64::from(byte)).u64(..));
    // Whole draws are written, so there may be a few bytes to spare.
    let bytes = array::filled(byte_len(dtype, shape)?.saturating_add(32) & !31, |bytes| {
        let under = |bits: u64| (u128::from(bits) * u128::from(bound.unwrap_or(0))) >> 64;
        match dtype {
            DType::I8 | DType::U8 if bound.is_some() => fill(bytes, seed, |bits| under(bits) as u8),
            DType::I16 | DType::U16 if bound.is_some() => fill(bytes, seed, |bits| under(bits) as u16),
            DType::I32 | DType::U32 if bound.is_some() => fill(bytes, seed, |bits| under(bits) as u32),
            DType::I64 | DType::U64 if bound.is_some() => fill(bytes, seed, |bits| under(bits) as u64),
            DType::Bool => fill(bytes, seed, |bits| bits & 0x0101_0101_0101_0101),
            DType::I8 | DType::U8 => fill(bytes, seed, integers::<u8>),
            DType::I16 | DType::U16 => fill(bytes, seed, integers::<u16>),
            DType::I32 | DType::U32 => fill(bytes, seed, integers::<u32>),
            DType::I64 | DType::U64 => fill(bytes, seed, integers::<u64>),
            DType::F16 => fill(bytes, seed, halves(f16::MANTISSA_DIGITS, f16::from_f32)),
            DType::BF16 => fill(bytes, seed, halves(bf16::MANTISSA_DIGITS, bf16::from_f32)),
            DType::F32 | DType::C64 => fill(bytes, seed, |bits| [bits as u32, (bits >> 32) as u32].map(single)),
            DType::F64 | DType::C128 => fill(bytes, seed, |bits| (bits >> 11) as f64 / (1u64 << 53) as f64),
        }
    })?;
    Ok(Array::shared(bytes, Spec::new(dtype, shape)))
}

/// Fills `bytes` with what `draw` makes of each 64 random bits.
fn fill<T: Pod>(bytes: &mut [u8], seed: u64, draw: impl Fn(u64) -> T + Sync) {
    bytes.par_chunks_mut(BLOCK_BYTES).enumerate().for_each(|(index, block)| {
        let mut rng = Rng::with_seed(seed ^ index as u64).fork();
        bytemuck::cast_slice_mut(block).fill_with(|| draw(rng.u64(..)));
    });
}

/// An integer from each quarter of the bits.
fn integers<T: From<u8>>(bits: u64) -> [T; 4] {
    // One multiplication scales two quarters.
    let scaled = |bits: u64| (((bits & 0xffff_0000_ffff) * 100) >> 16) & 0x7f_0000_007f;
    let spread = scaled(bits) | (scaled(bits >> 16) << 8);
    ((spread | (spread >> 16)) as u32).to_le_bytes().map(T::from)
}

fn single(bits: u32) -> f32 {
    (bits >> 8) as f32 / (1 << 24) as f32
}

/// Draws floats with this many significant bits. They are rounded down, as rounding to nearest could reach 1.
fn halves<T: Copy>(digits: u32, convert: fn(f32) -> T) -> impl Fn(u64) -> [T; 4] {
    let kept = u32::MAX << (f32::MANTISSA_DIGITS - digits);
    let table: Vec<T> = (0..1 << 16).map(|k| convert(f32::from_bits(single(k << 16).to_bits() & kept))).collect();
    move |bits| [0, 16, 32, 48].map(|shift| table[usize::from((bits >> shift) as u16)])
}
