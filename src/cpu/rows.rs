//! Kernels that reduce each row of a block to one value, in the processor's own registers.
//!
//! They read memory in order, which is the fastest, and leave no lanes to merge. Only a reducer with a
//! [`Shortcut`] can use them. The compiler does not find these loops' vectors by itself.

use std::ops::Range;

use bytemuck::{NoUninit, Pod, bytes_of, bytes_of_mut, cast, cast_slice, cast_slice_mut, pod_read_unaligned};
use pulp::{Arch, Simd, WithSimd};

use super::kernel::Call;
use super::prefetch::{CACHE_LINE, request};
use crate::ir::{Op, Ty, Val};
use crate::plan::AxisRole::Kept;
use crate::plan::{Fold, Operand, Stage};
use crate::reducer::Shortcut;

/// The first `columns` lanes of `count` rows, which start `pitch` lanes apart.
#[derive(Clone, Copy)]
pub struct Rows {
    pub count: usize,
    pub columns: usize,
    pub pitch: usize,
}

impl Rows {
    /// The lanes, in the longest runs.
    pub fn runs(self) -> impl Iterator<Item = Range<usize>> {
        let (count, length) =
            if self.columns == self.pitch { (1, self.count * self.pitch) } else { (self.count, self.columns) };
        (0..count).map(move |row| row * self.pitch..row * self.pitch + length)
    }
}

/// Sets one lane of `Call::out` for each row.
pub type RowKernel = fn(Arch, &mut Call<'_>, Rows);

/// How row kernels do the work of a fold.
pub struct Reduction<'a> {
    pub op: Op,
    pub kernel: RowKernel,
    /// Values of the stage: the fold's first argument, or its factors.
    pub operands: Vec<Val>,
    /// In a product with a vector, the number of the operand that loads that. The kernel takes one row of it, last.
    pub shared: Option<usize>,
    /// Where the fold also needs the result's [`position`]: the operand that is its index, and that one's strides.
    pub index: Option<(usize, &'a [i64])>,
}

impl<'a> Reduction<'a> {
    pub fn of(stage: &'a Stage, fold: &Fold) -> Option<Self> {
        let (op, index) = match fold.reducer.shortcut()? {
            Shortcut::Repeat(op) => (op, None),
            Shortcut::Pick(op) => {
                let Op::Input(number) = stage.ir.node(fold.args[1]).op else { return None };
                match &stage.operands[number as usize] {
                    // The first in a block must be the first by its index.
                    Operand::Index { strides, .. } if strides.iter().all(|&by| by >= 0) => {
                        (op, Some((number as usize, &**strides)))
                    }
                    _ => return None,
                }
            }
        };
        let node = stage.ir.node(fold.args[0]);
        let Some([kernel, by_vector]) = dots(node.ty).filter(|_| is_dot(stage, fold)) else {
            return Some(Reduction {
                op,
                kernel: repeating(op, node.ty)?,
                operands: vec![fold.args[0]],
                shared: None,
                index,
            });
        };
        let vector = |at: usize| {
            let Op::Input(number) = stage.ir.node(node.args()[at]).op else { return None };
            let load = stage.operands[number as usize].load().filter(|_| stage.count(Kept) > 1)?;
            stage.axes(Kept).all(|axis| load.strides[axis] == 0).then_some((number as usize, node.args()[1 - at]))
        };
        Some(match vector(0).or(vector(1)) {
            Some((number, matrix)) => {
                Reduction { op, kernel: by_vector, operands: vec![matrix], shared: Some(number), index }
            }
            None => Reduction { op, kernel, operands: node.args().into(), shared: None, index },
        })
    }
}

/// Whether a fold adds up products from a positive zero, as the kernels of [`dots`] do. A scan's starts from a negative one.
pub fn is_dot(stage: &Stage, fold: &Fold) -> bool {
    matches!(fold.reducer.shortcut(), Some(Shortcut::Repeat(Op::Add)))
        && stage.ir.node(fold.args[0]).op == Op::Mul
        && fold.reducer.fields()[0].identity.bits == 0
}

/// The vectors that are combined at a time. Combining all of a row as a tree keeps a float sum accurate.
const TREE: usize = 8;
const LEVELS: usize = (Shortcut::LONGEST / TREE).ilog2() as usize + 1;
/// The most vectors in a row that is added in chains of that length, which is then as accurate.
const CHAINED: usize = 4 * TREE;
/// How far ahead of its loads a kernel asks for memory. A processor with narrower vectors than 64 bytes does
/// better by itself on several long runs side by side, so there a row of this many bytes is read as two halves.
const AHEAD_BYTES: usize = 4096;
const HALVED_BYTES: usize = 16 << 10;

/// The [`RowKernel`] whose lane of type `$out` is `$body`, given a [`Row`] of `$lane`s and its number.
macro_rules! row_kernel {
    (|$simd:ident, $row:ident: $lane:ty, $at:ident| -> $out:ty $body:block) => {{
        struct Work<'a, 'b>(&'a mut Call<'b>, Rows);
        impl WithSimd for Work<'_, '_> {
            type Output = ();

            #[inline(always)]
            fn with_simd<S: Simd>(self, $simd: S) {
                let Work(call, Rows { count, columns, pitch }) = self;
                let [a, b] = [&call.registers[call.args[0]], &call.registers[call.args[call.args.len() - 1]]];
                let operands = [a.bytes(), b.bytes()];
                let (len, pitch) = (columns * size_of::<$lane>(), pitch * size_of::<$lane>());
                let reading = match size_of::<S::u32s>() < CACHE_LINE && len >= HALVED_BYTES {
                    true => Reading::InHalves,
                    false => Reading::Ahead([a, b].map(|register| register.view.map_or(0, |_| AHEAD_BYTES))),
                };
                for ($at, out) in cast_slice_mut::<u8, $out>(call.out)[..count].iter_mut().enumerate() {
                    let $row = Row { operands, start: $at * pitch, len, reading };
                    *out = $body;
                }
            }
        }
        (|arch, call, rows| arch.dispatch(Work(call, rows))) as RowKernel
    }};
}

/// The state of all the vectors of a row, from its first `$count` operands, with `$idle` in the lanes past its end.
macro_rules! fold {
    ($simd:ident, $row:ident, $count:literal, $idle:expr, |$operands:pat_param| $term:expr, |$a:ident, $b:ident| $both:expr) => {{
        macro_rules! term {
            ($vectors:expr) => {{
                let $operands: [_; $count] = $vectors;
                $term
            }};
        }
        macro_rules! both {
            ($first:expr, $second:expr) => {{
                let ($a, $b) = ($first, $second);
                $both
            }};
        }
        let idle = $idle;
        let width = size_of_val(&idle);
        let trees = $row.len / (TREE * width);
        let mut total = term!($row.last($simd, idle));
        // Asking for so little ahead would cost more than the processor's own guess loses.
        let rest = $row.len % (TREE * width);
        let bytes = Row { reading: Reading::Plainly, ..$row }.bytes::<$count>($row.len - rest, rest);
        for at in 0..rest / width {
            total = both!(total, term!(vectors(bytes, at)));
        }
        if trees > 0 {
            // Where bit `k` of the count so far is set, entry `k` holds `2^k` trees. So all of them make one tree too.
            let mut waiting = [total; LEVELS];
            let half = TREE / 2 * width;
            let (step, gap) =
                if matches!($row.reading, Reading::InHalves) { (half, trees * half) } else { (2 * half, half) };
            for at in 0..trees {
                macro_rules! four {
                    ($start:expr) => {{
                        let bytes = $row.bytes::<$count>($start, half);
                        let first = both!(term!(vectors(bytes, 0)), term!(vectors(bytes, 1)));
                        both!(first, both!(term!(vectors(bytes, 2)), term!(vectors(bytes, 3))))
                    }};
                }
                let (mut tree, level) = (both!(four!(at * step), four!(at * step + gap)), at.trailing_ones() as usize);
                for &earlier in &waiting[..level] {
                    tree = both!(earlier, tree);
                }
                waiting[level] = tree;
            }
            for level in (0..=trees.ilog2() as usize).filter(|level| trees >> level & 1 == 1) {
                total = both!(total, waiting[level]);
            }
        }
        total
    }};
}

/// The kernel that repeats `op` over each row of its operand.
fn repeating(op: Op, ty: Ty) -> Option<RowKernel> {
    macro_rules! integer {
        ($lane:ident: $splat:ident, $idle:expr, $both:ident, $scalar:ident) => {
            row_kernel!(|simd, row: $lane, at| -> $lane {
                let total = fold!(simd, row, 1, simd.$splat($idle), |[a]| a, |a, b| simd.$both(a, b));
                cast_slice::<u8, $lane>(bytes_of(&total)).iter().fold($idle, |a: $lane, &b| a.$scalar(b))
            })
        };
    }
    macro_rules! sum {
        ($lane:ident: $splat:ident, $add:ident, $sum:ident) => {
            row_kernel!(|simd, row: $lane, at| -> $lane {
                simd.$sum(fold!(simd, row, 1, simd.$splat(-0.0), |[a]| a, |a, b| simd.$add(a, b)))
            })
        };
    }
    // Processors differ in what their extrema do with a NaN. The sum of magnitudes shows one.
    macro_rules! extremum {
        ($lane:ident: $splat:ident, $abs:ident, $add:ident, $sum:ident, $idle:ident, $both:ident, $finish:ident) => {
            row_kernel!(|simd, row: $lane, at| -> $lane {
                let (best, magnitudes) =
                    fold!(simd, row, 1, simd.$splat($lane::$idle), |[a]| (a, simd.$abs(a)), |a, b| (
                        simd.$both(a.0, b.0),
                        simd.$add(a.1, b.1)
                    ));
                if simd.$sum(magnitudes).is_nan() { $lane::NAN } else { simd.$finish(best) }
            })
        };
    }
    use {Op::*, Ty::*};
    Some(match (op, ty) {
        (Add, I32 | U32) => integer!(u32: splat_u32s, 0, add_u32s, wrapping_add),
        (Add, I64 | U64) => integer!(u64: splat_u64s, 0, add_u64s, wrapping_add),
        (Min, I32) => integer!(i32: splat_i32s, i32::MAX, min_i32s, min),
        (Max, I32) => integer!(i32: splat_i32s, i32::MIN, max_i32s, max),
        (Min, U32) | (And, Bool) => integer!(u32: splat_u32s, u32::MAX, min_u32s, min),
        (Max, U32) | (Or, Bool) => integer!(u32: splat_u32s, 0, max_u32s, max),
        (Min, I64) => integer!(i64: splat_i64s, i64::MAX, min_i64s, min),
        (Max, I64) => integer!(i64: splat_i64s, i64::MIN, max_i64s, max),
        (Min, U64) => integer!(u64: splat_u64s, u64::MAX, min_u64s, min),
        (Max, U64) => integer!(u64: splat_u64s, 0, max_u64s, max),
        (Add, F32) => sum!(f32: splat_f32s, add_f32s, reduce_sum_f32s),
        (Add, F64) => sum!(f64: splat_f64s, add_f64s, reduce_sum_f64s),
        (Min, F32) => {
            extremum!(f32: splat_f32s, abs_f32s, add_f32s, reduce_sum_f32s, INFINITY, min_f32s, reduce_min_f32s)
        }
        (Min, F64) => {
            extremum!(f64: splat_f64s, abs_f64s, add_f64s, reduce_sum_f64s, INFINITY, min_f64s, reduce_min_f64s)
        }
        (Max, F32) => {
            extremum!(f32: splat_f32s, abs_f32s, add_f32s, reduce_sum_f32s, NEG_INFINITY, max_f32s, reduce_max_f32s)
        }
        (Max, F64) => {
            extremum!(f64: splat_f64s, abs_f64s, add_f64s, reduce_sum_f64s, NEG_INFINITY, max_f64s, reduce_max_f64s)
        }
        _ => return None,
    })
}

/// The kernels that add up the products of two operands along each row. For the second, the last operand has one row,
/// and four rows of the other at a time share its loads.
fn dots(ty: Ty) -> Option<[RowKernel; 2]> {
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

/// The kernel that gives, as a `U32`, the first column of each row that holds the row's lane of a second operand. There
/// must be one, and here a NaN equals a NaN.
pub fn position(ty: Ty) -> RowKernel {
    macro_rules! position {
        ($lane:ident: $splat:ident, $equal:ident, $not:ident) => {
            row_kernel!(|simd, row: $lane, at| -> u32 {
                let wanted = cast_slice::<u8, $lane>(row.operands[1])[at];
                let (all, is_nan) = (simd.$splat(wanted), wanted.partial_cmp(&wanted).is_none());
                let (width, mut column) = (size_of_val(&all), 0);
                let (lanes, mut whole) = (width / size_of::<$lane>(), row.operands[0][row.start..].chunks_exact(width));
                loop {
                    let vector = whole.next().map_or_else(|| padded(whole.remainder(), all), pod_read_unaligned);
                    let found = if is_nan { simd.$not(simd.$equal(vector, vector)) } else { simd.$equal(vector, all) };
                    if let Some(lane) = first_true(&found, lanes) {
                        break (column + lane) as u32;
                    }
                    column += lanes;
                }
            })
        };
    }
    match ty {
        Ty::F32 => position!(f32: splat_f32s, equal_f32s, not_m32s),
        Ty::F64 => position!(f64: splat_f64s, equal_f64s, not_m64s),
        Ty::I64 | Ty::U64 => position!(u64: splat_u64s, equal_u64s, not_m64s),
        Ty::Bool | Ty::I32 | Ty::U32 => position!(u32: splat_u32s, equal_u32s, not_m32s),
    }
}

/// The first lane that is set in a mask of this many, be they bits or words. On AVX-512, pulp's own counts from the top.
#[inline(always)]
fn first_true<M: NoUninit>(mask: &M, lanes: usize) -> Option<usize> {
    let mut words = [[0; 8]; 4];
    words.as_flattened_mut()[..size_of::<M>()].copy_from_slice(bytes_of(mask));
    let words = words.map(u64::from_le_bytes);
    if words.iter().fold(0, |any, word| any | word) == 0 {
        return None;
    }
    let at = words.iter().position(|&word| word != 0)?;
    Some((64 * at + words[at].trailing_zeros() as usize) / (8 * size_of::<M>() / lanes))
}

/// `len` bytes from `start` of some operands.
struct Row<'a, const OPERANDS: usize> {
    operands: [&'a [u8]; OPERANDS],
    start: usize,
    len: usize,
    reading: Reading<OPERANDS>,
}

#[derive(Clone, Copy)]
enum Reading<const OPERANDS: usize> {
    /// Fetching, for each operand, so many bytes further on.
    Ahead([usize; OPERANDS]),
    InHalves,
    /// The operands are runs enough for the processor to follow.
    Plainly,
}

impl<'a, const OPERANDS: usize> Row<'a, OPERANDS> {
    /// `len` bytes at `at` of the first operands.
    #[inline(always)]
    fn bytes<const N: usize>(&self, at: usize, len: usize) -> [&'a [u8]; N] {
        // These are plain loops, as a closure is shared by every set of instructions, and may not be inlined.
        let mut all = [&[][..]; N];
        for operand in 0..N {
            all[operand] = &self.operands[operand][self.start + at..][..len];
            if let Reading::Ahead(ahead) = self.reading {
                for line in 0..len.div_ceil(CACHE_LINE) {
                    request(all[operand].as_ptr().addr() + ahead[operand] + line * CACHE_LINE);
                }
            }
        }
        all
    }

    /// What is left of the first operands after their whole vectors, and then lanes of `idle`.
    #[inline(always)]
    fn last<S: Simd, V: Pod, const N: usize>(&self, simd: S, idle: V) -> [V; N] {
        const MASKS: [[u8; CACHE_LINE]; 2] = [[u8::MAX; CACHE_LINE], [0; CACHE_LINE]];
        let (left, mut last) = (self.len % size_of::<V>(), [idle; N]);
        if left == 0 {
            return last;
        }
        for (last, bytes) in last.iter_mut().zip(&self.operands) {
            // A register nearly always goes on past the row, and masking that is far quicker than a copy.
            let bytes = &bytes[self.start + self.len - left..];
            let vector = match bytes.get(..size_of::<V>()) {
                Some(whole) => pod_read_unaligned(whole),
                None => padded(bytes, idle),
            };
            let inside = pod_read_unaligned(&MASKS.as_flattened()[CACHE_LINE - left..][..size_of::<V>()]);
            let change = simd.and_u32s(inside, simd.xor_u32s(cast(vector), cast(idle)));
            *last = cast(simd.xor_u32s(cast(idle), change));
        }
        last
    }
}

/// Vector number `at` of each operand.
#[inline(always)]
fn vectors<V: Pod, const N: usize>(operands: [&[u8]; N], at: usize) -> [V; N] {
    let mut all = [V::zeroed(); N];
    for operand in 0..N {
        all[operand] = pod_read_unaligned(&operands[operand][at * size_of::<V>()..][..size_of::<V>()]);
    }
    all
}

/// `vector` with its first bytes replaced.
#[cold]
fn padded<V: Pod>(bytes: &[u8], mut vector: V) -> V {
    bytes_of_mut(&mut vector)[..bytes.len()].copy_from_slice(bytes);
    vector
}

#[cfg(test)]
mod tests {
    use super::super::kernel::Register;
    use super::*;
    use crate::ir::{Scalar, eval};

    /// Each set of instructions that this processor has.
    fn arches() -> Vec<Arch> {
        let mut all = vec![Arch::Scalar, Arch::new()];
        #[cfg(target_arch = "x86_64")]
        all.extend(pulp::x86::V3::try_new().map(Arch::V3));
        all
    }

    /// The results for two rows of `columns` lanes, the last of which ends where its operands do.
    fn run(kernel: RowKernel, arch: Arch, operands: &[&[Scalar]], columns: usize, ty: Ty) -> [Scalar; 2] {
        let size = operands[0][0].ty.bytes();
        let bytes =
            |lanes: &[Scalar]| lanes.iter().flat_map(|it| it.bits.to_le_bytes()[..size].to_vec()).collect::<Vec<_>>();
        let words: Vec<Vec<u64>> = operands.iter().map(|lanes| bytemuck::pod_collect_to_vec(&bytes(lanes))).collect();
        let registers: Vec<_> =
            words.iter().map(|it| Register { own: &mut [], view: Some(cast_slice(it)), size }).collect();
        let mut out = [0u64; 2];
        let mut call = Call { out: cast_slice_mut(&mut out), registers: &registers, args: &[0, 1][..operands.len()] };
        kernel(arch, &mut call, Rows { count: 2, columns, pitch: columns });
        if ty.bytes() == 4 { [out[0] & 0xffff_ffff, out[0] >> 32] } else { out }.map(|bits| Scalar { ty, bits })
    }

    #[test]
    fn kernels_match_a_plain_loop_with_every_set_of_instructions() {
        let mut rng = fastrand::Rng::with_seed(5);
        let types = [Ty::I32, Ty::U32, Ty::I64, Ty::U64, Ty::F32, Ty::F64];
        for (ty, columns) in
            types.into_iter().flat_map(|ty| [1, 3, 16, 31, 129, 1100, 9001].map(|columns| (ty, columns)))
        {
            let mut lanes: Vec<Scalar> = (0..2 * columns).map(|_| Scalar::int(ty, rng.i128(-30..30))).collect();
            lanes[rng.usize(..columns)] = Scalar::float(ty, if ty.is_float() { f64::NAN } else { 31.0 });
            let same =
                |a: Scalar, b: Scalar| a.to_float() == b.to_float() || a.to_float().is_nan() && b.to_float().is_nan();
            let plain = |op, lanes: &[Scalar]| lanes.iter().copied().reduce(|a, b| eval(op, ty, &[a, b])).unwrap();
            for (arch, op) in arches().into_iter().flat_map(|arch| [Op::Add, Op::Min, Op::Max].map(|op| (arch, op))) {
                let results = run(repeating(op, ty).unwrap(), arch, &[&lanes], columns, ty);
                for (at, row) in lanes.chunks(columns).enumerate() {
                    assert!(same(results[at], plain(op, row)), "{op:?} of {columns} {ty:?} with {arch:?}");
                    if op != Op::Add {
                        let found = run(position(ty), arch, &[&lanes, &results], columns, Ty::U32)[at].bits;
                        let is_result =
                            |&lane: &Scalar| lane == results[at] || ty.is_float() && same(lane, results[at]);
                        assert_eq!(Some(found as usize), row.iter().position(is_result), "{ty:?} with {arch:?}");
                    } else if let Some([dot, _]) = dots(ty) {
                        let squares: Vec<_> = row.iter().map(|&lane| eval(Op::Mul, ty, &[lane, lane])).collect();
                        assert!(same(run(dot, arch, &[&lanes, &lanes], columns, ty)[at], plain(op, &squares)));
                    }
                }
            }
        }
    }

    #[test]
    fn products_with_a_vector_match_a_plain_loop() {
        let (mut rng, count) = (fastrand::Rng::with_seed(6), 11);
        for (arch, columns) in
            arches().into_iter().flat_map(|arch| [1, 8, 13, 64, 100, 256, 257, 600].map(|it| (arch, it)))
        {
            let [matrix, vector] =
                [count * columns, columns].map(|len| (0..len).map(|_| rng.i8(-9..9).into()).collect::<Vec<f32>>());
            let registers = [&matrix, &vector].map(|it| Register { own: &mut [], view: Some(cast_slice(it)), size: 4 });
            let mut out = vec![0f32; count];
            let mut call = Call { out: cast_slice_mut(&mut out), registers: &registers, args: &[0, 1] };
            dots(Ty::F32).unwrap()[1](arch, &mut call, Rows { count, columns, pitch: columns });
            let plain = matrix.chunks(columns).map(|row| row.iter().zip(&vector).map(|(a, b)| a * b).sum::<f32>());
            assert_eq!(out, plain.collect::<Vec<_>>(), "{columns} columns with {arch:?}");
        }
    }

    #[test]
    fn the_longest_sum_is_accurate() {
        for (arch, value) in arches().into_iter().flat_map(|arch| [0.1f32, 0.7, 1.0 / 3.0].map(|value| (arch, value))) {
            let lanes = vec![Scalar::float(Ty::F32, value.into()); 2 * Shortcut::LONGEST];
            let sum = run(repeating(Op::Add, Ty::F32).unwrap(), arch, &[&lanes], Shortcut::LONGEST, Ty::F32)[0];
            let error = sum.to_float() / (f64::from(value) * Shortcut::LONGEST as f64) - 1.0;
            assert!(error.abs() < 5e-7, "{error} with {arch:?}");
        }
        // Each small value is lost if it is added to the large one by itself.
        let mut lanes = vec![Scalar::float(Ty::F32, 0.0); 2 * Shortcut::LONGEST];
        let places =
            [1, 2, 4, 8, 16, 32, 64].into_iter().chain((1..8).map(|at| at * 128)).chain((1..9).map(|at| at * 1024));
        places.for_each(|at| lanes[at] = Scalar::float(Ty::F32, 2f64.powi(-24)));
        lanes[0] = Scalar::float(Ty::F32, 1.0);
        for arch in arches() {
            let sum = run(repeating(Op::Add, Ty::F32).unwrap(), arch, &[&lanes], Shortcut::LONGEST, Ty::F32)[0];
            assert!((sum.to_float() - 1.0 - 22.0 * 2f64.powi(-24)).abs() < 1e-6, "{sum:?} with {arch:?}");
        }
    }
}
