//! Loading neighbouring columns of a table at once.
//!
//! A strided load takes its elements one by one. Where several lie side by side, as the fields of a record do, one vector
//! holds an element of each, and transposing a square of such vectors gives a vector for each load.

use pulp::Arch;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::block::Block;
use super::code::{Loading, Site};
use super::machine::Machine;
use crate::plan::Access;

/// The bytes of each side of the square.
const SIDE: usize = 32;
/// Fewer loads than this do not repay the transposition.
pub const FEWEST: usize = 3;

/// How many neighbouring elements can be loaded with those of `access`, itself among them. Short strides have shuffles.
pub fn reach(block: Block, access: &Access) -> usize {
    let size = access.dtype.size();
    let applies = block.rows.axis.is_none() && access.spread.is_none() && matches!(size, 4 | 8);
    if applies && block.columns.stride(&access.strides) * size as i64 > SIDE as i64 / 2 { SIDE / size } else { 1 }
}

/// Cuts `loads`, each a site, a slot and a name, into the parties that are likely to lie side by side. Others are left out.
pub fn parties<T: Copy>(mut loads: Vec<(&Site, usize, T)>) -> Vec<Vec<T>> {
    loads.retain(|(site, ..)| reach(site.block, &site.access) > 1);
    loads.sort_by_key(|&(Site { access, .. }, slot, _)| (access.buffer, &access.strides, slot, access.offset));
    let (mut rest, mut parties) = (&loads[..], Vec::new());
    while let Some(&(first, first_slot, _)) = rest.first() {
        let reach = reach(first.block, &first.access) as i64;
        let step = first.access.strides.iter().copied().filter(|&by| by > 0).min().unwrap_or(reach);
        let joins = |&&(site, slot, _): &&(&Site, usize, T)| {
            let distance = site.access.offset - first.access.offset + (slot as i64 - first_slot as i64) * step;
            site.block == first.block && is_alike(&site.access, &first.access) && (0..reach).contains(&distance)
        };
        let party;
        (party, rest) = rest.split_at(rest.iter().take(reach as usize).take_while(joins).count());
        parties.extend((party.len() >= FEWEST).then(|| party.iter().map(|load| load.2).collect()));
    }
    parties
}

/// For each of `accesses`, how many lie within a side of it, itself among them.
pub fn neighbours<'a>(accesses: &[&'a Access]) -> FxHashMap<&'a Access, usize> {
    let mut sorted = accesses.to_vec();
    sorted.sort_by_key(|access| (access.buffer, &access.strides, access.offset));
    sorted.dedup();
    let count = |(at, &access): (usize, &&'a Access)| {
        let reach = SIDE / access.dtype.size();
        let around = sorted[at.saturating_sub(reach)..].iter().take(2 * reach);
        (access, around.filter(|it| is_alike(access, it) && it.offset.abs_diff(access.offset) < reach as u64).count())
    };
    sorted.iter().enumerate().map(count).collect()
}

/// Whether they differ in their offsets alone.
fn is_alike(a: &Access, b: &Access) -> bool {
    (a.buffer, a.dtype, &a.strides, &a.spread) == (b.buffer, b.dtype, &b.strides, &b.spread)
}

impl Machine<'_> {
    /// Only now are the corners of the slots known, and so whether the loads do lie side by side.
    pub(super) fn load_abreast(&mut self, loads: &[Loading]) {
        let Loading { site, slot, .. } = &loads[0];
        let (patch, size) = (self.patch(site, *slot), site.access.dtype.size());
        let (start, stride) = (patch.start as usize * size, patch.column_stride as usize * size);
        let place = |load: &Loading| {
            let own = self.patch(&load.site, load.slot);
            usize::try_from(own.start - patch.start).ok().filter(|at| at * size < SIDE && own.columns == patch.columns)
        };
        let places: Option<SmallVec<[usize; 8]>> = loads.iter().map(place).collect();
        let places = places.filter(|places| places.is_sorted_by(|a, b| a < b));
        let columns = patch.columns.max(1).next_multiple_of(SIDE / size);
        let end = start + (columns - 1) * stride + SIDE;
        let fits = end <= self.windows[site.access.buffer].memory.bytes().len();
        let (Some(places), Some(transpose), true) = (places, transposing(self.arch, size), fits) else {
            return loads.iter().for_each(|load| self.copy_in(load.out, &load.site, load.slot));
        };
        self.fetch_ahead(site, patch);
        let mut owns: SmallVec<[_; 8]> =
            loads.iter().map(|load| std::mem::take(&mut self.registers[load.out].own)).collect();
        let mut outs: Outs = Default::default();
        places.iter().zip(&mut owns).for_each(|(&at, own)| outs[at] = own[..columns * size].as_chunks_mut().0);
        transpose(&self.windows[site.access.buffer].memory.bytes()[start..end], stride, &mut outs);
        for (load, own) in loads.iter().zip(owns) {
            (self.registers[load.out].own, self.registers[load.out].view) = (own, None);
        }
    }
}

/// The vectors of each element of a square's side. Those that no load wants have none.
type Outs<'a> = [&'a mut [[u8; SIDE]]; 8];

/// What deals the runs that start every so many bytes of memory, for elements of `size` bytes.
#[cfg(target_arch = "x86_64")]
fn transposing(arch: Arch, size: usize) -> Option<impl Fn(&[u8], usize, &mut Outs)> {
    use std::arch::x86_64::__m256;

    use bytemuck::{cast, pod_read_unaligned};
    use pulp::x86::V3;

    #[inline(always)]
    fn squares<const N: usize>(V3 { avx, .. }: V3, memory: &[u8], stride: usize, outs: &mut Outs) {
        for square in 0..(memory.len() - SIDE + stride) / (N * stride) {
            let mut rows: [__m256; N] = [cast([0u8; SIDE]); N];
            for row in 0..N {
                rows[row] = pod_read_unaligned(&memory[(square * N + row) * stride..][..SIDE]);
            }
            macro_rules! exchange {
                ($apart:expr, |$a:ident, $b:ident| $both:expr) => {
                    for row in 0..N {
                        if row & $apart == 0 {
                            let ($a, $b) = (cast(rows[row]), cast(rows[row + $apart]));
                            [rows[row], rows[row + $apart]] = cast($both);
                        }
                    }
                };
            }
            if N == 8 {
                exchange!(2, |a, b| [avx._mm256_unpacklo_ps(a, b), avx._mm256_unpackhi_ps(a, b)]);
                exchange!(1, |a, b| [avx._mm256_unpacklo_ps(a, b), avx._mm256_unpackhi_ps(a, b)]);
            } else {
                exchange!(1, |a, b| [avx._mm256_unpacklo_pd(a, b), avx._mm256_unpackhi_pd(a, b)]);
            }
            exchange!(N / 2, |a, b| [
                avx._mm256_permute2f128_ps::<0x20>(a, b),
                avx._mm256_permute2f128_ps::<0x31>(a, b)
            ]);
            for row in 0..N {
                if let Some(out) = outs[row].get_mut(square) {
                    *out = cast(rows[row]);
                }
            }
        }
    }
    let simd = V3::try_new().filter(|_| !matches!(arch, Arch::Scalar))?;
    Some(move |memory: &[u8], stride, outs: &mut Outs| {
        super::kernel::vectorized(
            arch,
            #[inline(always)]
            || {
                if size == 4 {
                    squares::<8>(simd, memory, stride, outs)
                } else {
                    squares::<4>(simd, memory, stride, outs)
                }
            },
        )
    })
}

#[cfg(not(target_arch = "x86_64"))]
fn transposing(_: Arch, _: usize) -> Option<fn(&[u8], usize, &mut Outs)> {
    None
}
