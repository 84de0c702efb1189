//! Row kernels that add up products.

use bytemuck::{Pod, cast_slice_mut, pod_read_unaligned};
use pulp::{Simd, WithSimd};

use super::reading::{HALVED_BYTES, LEVELS, Reading, Row, TREE, fold, row_kernel, vectors};
use super::{RowKernel, Rows};
use crate::cpu::kernel::Call;
use crate::cpu::prefetch::{AHEAD_BYTES, CACHE_LINE, request};
use crate::ir::Ty;

/// The most vectors in a row that is added in chains of [`TREE`], which is then as accurate.
const CHAINED: usize = 4 * TREE;

/// The kernels that add up the products of two operands along each row. For the second, the last operand has one row,
/// and four rows of the other at a time share its loads.
pub fn dots(ty: Ty) -> Option<[RowKernel; 2]> {
    macro_rules! dots {
        ($lane:ident: $splat:ident, $mul:ident, $add:ident, $sum:ident, $mul_add:ident) => {{
            struct ByVector<'a, 'b>(&'a mut Call<'b>, Rows);
            impl WithSimd for ByVector<'_, '_> {
                type Output = ();

                #[inline(always)]
                fn with_simd<S: Simd>(self, simd: S) {
                    let ByVector(call, Rows { count, columns, pitch }) = self;
                    let (matrix, vector) = (call.registers[call.args[0]].bytes(), call.registers[call.args[1]].bytes());
                    let (len, pitch) = (columns * size_of::<$lane>(), pitch * size_of::<$lane>());
                    let (out, quarter) = (cast_slice_mut::<u8, $lane>(call.out), count / 4);
                    if short_dots(
                        (matrix, pitch),
                        &vector[..len],
                        &mut out[..count],
                        #[inline(always)]
                        |a, b, c| simd.$mul_add(a, b, c),
                        #[inline(always)]
                        |total| simd.$sum(total),
                    ) {
                        return;
                    }
                    // Rows a quarter of the block apart make four long runs of memory.
                    for first in 0..quarter {
                        let at = |part: usize| &matrix[(first + part * quarter) * pitch..];
                        let row = Row {
                            operands: [at(0), at(1), at(2), at(3), vector],
                            start: 0,
                            len,
                            reading: Reading::Plainly,
                        };
                        let zero = simd.$splat(0.0);
                        let sums = if len <= CHAINED * size_of_val(&zero) {
                            chained(
                                simd,
                                &row,
                                zero,
                                #[inline(always)]
                                |a, b, c| simd.$mul_add(a, b, c),
                                #[inline(always)]
                                |a, b| simd.$add(a, b),
                            )
                        } else {
                            fold!(
                                simd,
                                row,
                                5,
                                zero,
                                |[a, b, c, d, v]| [simd.$mul(a, v), simd.$mul(b, v), simd.$mul(c, v), simd.$mul(d, v)],
                                |a, b| [
                                    simd.$add(a[0], b[0]),
                                    simd.$add(a[1], b[1]),
                                    simd.$add(a[2], b[2]),
                                    simd.$add(a[3], b[3])
                                ]
                            )
                        };
                        for part in 0..4 {
                            out[first + part * quarter] = simd.$sum(sums[part]);
                        }
                    }
                    for at in 4 * quarter..count {
                        let row = Row {
                            operands: [&matrix[at * pitch..], vector],
                            start: 0,
                            len,
                            reading: Reading::Ahead([AHEAD_BYTES, 0]),
                        };
                        out[at] = dots!(simd, row, $splat, $mul, $add, $sum);
                    }
                }
            }
            [
                row_kernel!(|simd, row: $lane, at| -> $lane { dots!(simd, row, $splat, $mul, $add, $sum) }),
                |arch, call, rows| arch.dispatch(ByVector(call, rows)),
            ]
        }};
        ($simd:ident, $row:ident, $splat:ident, $mul:ident, $add:ident, $sum:ident) => {
            $simd.$sum(fold!($simd, $row, 2, $simd.$splat(0.0), |[a, b]| $simd.$mul(a, b), |a, b| $simd.$add(a, b)))
        };
    }
    match ty {
        Ty::F32 => Some(dots!(f32: splat_f32s, mul_f32s, add_f32s, reduce_sum_f32s, mul_add_e_f32s)),
        Ty::F64 => Some(dots!(f64: splat_f64s, mul_f64s, add_f64s, reduce_sum_f64s, mul_add_e_f64s)),
        _ => None,
    }
}

/// The sums of the products of four short rows with a fifth, lane by lane. Chains need less bookkeeping than a tree.
#[inline(always)]
fn chained<S: Simd, V: Pod>(
    simd: S,
    row: &Row<5>,
    zero: V,
    mul_add: impl Fn(V, V, V) -> V,
    add: impl Fn(V, V) -> V,
) -> [V; 4] {
    let (width, mut totals) = (size_of::<V>(), [zero; 4]);
    if !row.len.is_multiple_of(width) {
        let last: [V; 5] = row.last(simd, zero);
        for at in 0..4 {
            totals[at] = mul_add(last[at], last[4], zero);
        }
    }
    let (count, mut first) = (row.len / width, 0);
    while first < count {
        let (length, mut sums) = ((count - first).min(TREE), [zero; 4]);
        let bytes = row.bytes::<5>(first * width, length * width);
        for step in 0..length {
            let loaded: [V; 5] = vectors(bytes, step);
            for at in 0..4 {
                sums[at] = mul_add(loaded[at], loaded[4], sums[at]);
            }
        }
        for at in 0..4 {
            totals[at] = add(totals[at], sums[at]);
        }
        first += length;
    }
    totals
}

/// Sets each of `out` from the row that starts `pitch` bytes after the one before. It does nothing and gives false unless
/// `vector` is from one to eight whole `V`s, which stay in registers. For so few terms, a [`Row`]'s bookkeeping takes longer
/// than the arithmetic.
#[inline(always)]
fn short_dots<V: Pod, T>(
    (matrix, pitch): (&[u8], usize),
    vector: &[u8],
    out: &mut [T],
    mul_add: impl Fn(V, V, V) -> V,
    sum: impl Fn(V) -> T,
) -> bool {
    let width = size_of::<V>();
    macro_rules! by_count {
        ($($count:literal)+) => {
            match vector.len() / width {
                $($count if vector.len() == $count * width => {
                    let vector: [V; $count] = pod_read_unaligned(vector);
                    for (at, out) in out.iter_mut().enumerate() {
                        let bytes = &matrix[at * pitch..][..$count * width];
                        for line in 0..bytes.len().div_ceil(CACHE_LINE) {
                            request(bytes.as_ptr().addr() + AHEAD_BYTES + line * CACHE_LINE);
                        }
                        let (row, mut total): ([V; $count], V) = (pod_read_unaligned(bytes), V::zeroed());
                        for step in 0..$count {
                            total = mul_add(row[step], vector[step], total);
                        }
                        *out = sum(total);
                    }
                })+
                _ => return false,
            }
        };
    }
    by_count!(1 2 3 4 5 6 7 8);
    true
}
