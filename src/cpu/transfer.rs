//! Moving the elements of a block between strided memory and a register's lanes.

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use pulp::Arch;

use super::kernel::{sized, vectorized};
use super::prefetch::CACHE_LINE;

/// A grid of elements: `(row, column)` is at `start + row * row_stride + column * column_stride` in memory, and in lane
/// `row * pitch + column`.
#[derive(Clone, Copy, Debug)]
pub struct Patch {
    pub start: isize,
    pub rows: usize,
    pub columns: usize,
    pub row_stride: isize,
    pub column_stride: isize,
    pub pitch: usize,
}

/// Rows shorter than this are not worth a loop of their own.
pub const SHORT_ROW: usize = 8;

impl Patch {
    /// The same elements as one long row, where they follow each other evenly.
    #[inline(always)]
    pub fn flattened(self) -> Patch {
        let even = self.columns == self.pitch && self.row_stride == self.column_stride * self.pitch as isize;
        if even { Patch { rows: 1, columns: self.rows * self.columns, ..self } } else { self }
    }

    #[inline(always)]
    pub fn row_start(self, row: usize) -> isize {
        self.start + row as isize * self.row_stride
    }

    /// Whether going down the columns makes for longer loops, or for fewer cache lines at a time.
    #[inline(always)]
    fn by_columns(self) -> bool {
        let transposed = self.row_stride.abs() == 1 && self.column_stride.abs() > 4;
        self.rows >= SHORT_ROW && (self.columns < SHORT_ROW || transposed)
    }

    /// Calls `visit(place in memory, lane)` for each element, column after column.
    #[inline(always)]
    pub fn down_columns(self, mut visit: impl FnMut(usize, usize)) {
        for column in 0..self.columns {
            for row in 0..self.rows {
                visit((self.row_start(row) + column as isize * self.column_stride) as usize, row * self.pitch + column);
            }
        }
    }
}

/// Reads `patch` of `memory` into `lanes`. Lanes outside the patch may change.
pub fn gather(arch: Arch, size: usize, memory: &[u8], patch: Patch, lanes: &mut [u8]) {
    sized!(size, Word => vectorized(
        arch,
        #[inline(always)]
        || gather_words::<Word>(whole(memory), patch.flattened(), cast_slice_mut(lanes)),
    ))
}

#[inline(always)]
pub fn whole<T: Pod>(memory: &[u8]) -> &[T] {
    cast_slice(&memory[..memory.len() / size_of::<T>() * size_of::<T>()])
}

#[inline(always)]
fn whole_mut<T: Pod>(memory: &mut [u8]) -> &mut [T] {
    let bytes = memory.len() / size_of::<T>() * size_of::<T>();
    cast_slice_mut(&mut memory[..bytes])
}

#[inline(always)]
fn gather_words<T: Pod>(memory: &[T], patch: Patch, lanes: &mut [T]) {
    let mut done = 0;
    if patch.column_stride == 1 && patch.rows > 1 {
        done = match patch.columns {
            0..=4 => copy_rows::<T, 4>(memory, patch, lanes),
            5..=8 => copy_rows::<T, 8>(memory, patch, lanes),
            9..=16 => copy_rows::<T, 16>(memory, patch, lanes),
            17..=32 => copy_rows::<T, 32>(memory, patch, lanes),
            33..=64 => copy_rows::<T, 64>(memory, patch, lanes),
            _ => 0,
        };
    } else if patch.column_stride == 0 && patch.rows > 1 {
        let is_packed = |columns: isize| patch.pitch == patch.columns && [1, columns].contains(&patch.row_stride);
        done = match patch.columns {
            2 if is_packed(2) => repeat_each::<T, 2>(memory, patch, lanes),
            3 if is_packed(3) => repeat_each::<T, 3>(memory, patch, lanes),
            4 if is_packed(4) => repeat_each::<T, 4>(memory, patch, lanes),
            0..=4 => fill_rows::<T, 4>(memory, patch, lanes),
            5..=8 => fill_rows::<T, 8>(memory, patch, lanes),
            9..=16 => fill_rows::<T, 16>(memory, patch, lanes),
            _ => fill_rows::<T, 32>(memory, patch, lanes),
        };
    } else if patch.columns >= SHORT_ROW
        && (0..patch.column_stride).contains(&patch.row_stride)
        && patch.column_stride > if patch.rows >= SHORT_ROW { 4 } else { 8 }
    {
        let done = in_eights(memory, patch, lanes);
        let rest =
            Patch { start: patch.start + done as isize * patch.column_stride, columns: patch.columns - done, ..patch };
        return rest.down_columns(
            #[inline(always)]
            |place, lane| lanes[done + lane] = memory[place],
        );
    } else if patch.by_columns() {
        return patch.down_columns(
            #[inline(always)]
            |place, lane| lanes[lane] = memory[place],
        );
    }
    for row in done..patch.rows {
        let (start, lanes) = (patch.row_start(row) as usize, &mut lanes[row * patch.pitch..][..patch.columns]);
        match patch.column_stride {
            0 => lanes.fill(memory[start]),
            1 => copy(&memory[start..][..patch.columns], lanes),
            2 => every::<T, 2>(&memory[start..], lanes),
            3 => every::<T, 3>(&memory[start..], lanes),
            4 => every::<T, 4>(&memory[start..], lanes),
            5 => every::<T, 5>(&memory[start..], lanes),
            6 => every::<T, 6>(&memory[start..], lanes),
            7 => every::<T, 7>(&memory[start..], lanes),
            8 => every::<T, 8>(&memory[start..], lanes),
            -1 => {
                let elements = memory[start + 1 - patch.columns..=start].iter().rev();
                lanes.iter_mut().zip(elements).for_each(|(lane, element)| *lane = *element);
            }
            stride => {
                let one_row = Patch { start: start as isize, rows: 1, row_stride: 0, ..patch };
                let done = if stride > 0 { in_eights(memory, one_row, lanes) } else { 0 };
                for (column, lane) in lanes.iter_mut().enumerate().skip(done) {
                    *lane = memory[start.wrapping_add_signed(column as isize * stride)];
                }
            }
        }
    }
}

/// Reads the columns of `patch` in eights, which share one check of their bounds, and gives how many it has read. No stride
/// may be negative. It takes each eight down all the rows, so that cache lines that those share are read once.
#[inline(always)]
fn in_eights<T: Pod>(memory: &[T], patch: Patch, lanes: &mut [T]) -> usize {
    let (row_stride, stride, eights) = (patch.row_stride as usize, patch.column_stride as usize, patch.columns / 8);
    if eights == 0 || patch.rows == 0 {
        return 0;
    }
    let reach = (eights - 1) * 8 * stride + (patch.rows - 1) * row_stride + 1;
    let mut columns = [memory; 8];
    for (at, column) in columns.iter_mut().enumerate() {
        *column = &memory[patch.start as usize + at * stride..][..reach];
    }
    for eight in 0..eights {
        for row in 0..patch.rows {
            let (place, mut step) = (eight * 8 * stride + row * row_stride, [T::zeroed(); 8]);
            for at in 0..8 {
                step[at] = columns[at][..reach][place];
            }
            lanes[row * patch.pitch + 8 * eight..][..8].copy_from_slice(&step);
        }
    }
    8 * eights
}

/// Copies `N` elements for each row, which is faster than an exact count; the next row overwrites the excess. It stops
/// where that would pass the end of either side, and gives the rows done.
#[inline(always)]
fn copy_rows<T: Pod, const N: usize>(memory: &[T], patch: Patch, lanes: &mut [T]) -> usize {
    for row in 0..patch.rows {
        let from = memory[patch.row_start(row) as usize..].first_chunk::<N>();
        let (Some(from), Some(to)) = (from, lanes[row * patch.pitch..].first_chunk_mut::<N>()) else { return row };
        *to = *from;
    }
    patch.rows
}

/// The same, for rows that each repeat one element.
#[inline(always)]
fn fill_rows<T: Pod, const N: usize>(memory: &[T], patch: Patch, lanes: &mut [T]) -> usize {
    let runs = patch.columns.div_ceil(N);
    for row in 0..patch.rows {
        let Some(to) = lanes[row * patch.pitch..].get_mut(..runs * N) else { return row };
        let run = [memory[patch.row_start(row) as usize]; N];
        for to in to.as_chunks_mut().0 {
            *to = run;
            // Or else the compiler makes a loop that is slow to start.
            std::hint::black_box(());
        }
    }
    patch.rows
}

/// As [`fill_rows`], for rows of just `N` lanes, whose elements are 1 or `N` apart. The compiler then uses shuffles.
#[inline(always)]
fn repeat_each<T: Pod, const N: usize>(memory: &[T], patch: Patch, lanes: &mut [T]) -> usize {
    let (memory, rows) = (&memory[patch.start as usize..], lanes[..patch.rows * N].as_chunks_mut::<N>().0);
    if patch.row_stride == 1 {
        rows.iter_mut().zip(memory).for_each(|(row, &element)| *row = [element; N]);
    } else {
        rows.iter_mut().zip(memory.as_chunks::<N>().0).for_each(|(row, elements)| *row = [elements[0]; N]);
    }
    patch.rows.min(memory.len() / patch.row_stride as usize)
}

/// Takes every `N`th element. With a constant stride, the compiler uses shuffles.
#[inline(always)]
fn every<T: Pod, const N: usize>(memory: &[T], lanes: &mut [T]) {
    lanes.iter_mut().zip(memory.as_chunks::<N>().0).for_each(|(lane, elements)| *lane = elements[0]);
    // The last element may have no whole chunk of its own.
    lanes[lanes.len() - 1] = memory[(lanes.len() - 1) * N];
}

/// Writes `lanes` to `patch` of `memory`, and nothing else.
pub fn scatter(arch: Arch, size: usize, lanes: &[u8], patch: Patch, memory: &mut [u8]) {
    sized!(size, Word => vectorized(
        arch,
        #[inline(always)]
        || scatter_words::<Word>(cast_slice(lanes), patch.flattened(), whole_mut(memory)),
    ))
}

/// A plain loop. For a few kilobytes that are not aligned alike, the system's own copy can be several times slower.
#[inline(always)]
pub fn copy<T: Pod>(from: &[T], to: &mut [T]) {
    const RUN: usize = 2 * CACHE_LINE;
    let (from, to): (&[u8], &mut [u8]) = (cast_slice(from), cast_slice_mut(to));
    let (Some(last), Some(end)) = (from.last_chunk::<RUN>(), to.last_chunk_mut::<RUN>()) else {
        return to.copy_from_slice(from);
    };
    *end = *last;
    for (to, from) in to.as_chunks_mut::<RUN>().0.iter_mut().zip(from.as_chunks().0) {
        *to = *from;
        // Or else the compiler calls the system's.
        std::hint::black_box(());
    }
}

#[inline(always)]
fn scatter_words<T: Pod>(lanes: &[T], patch: Patch, memory: &mut [T]) {
    if patch.by_columns() {
        return patch.down_columns(|place, lane| memory[place] = lanes[lane]);
    }
    for row in 0..patch.rows {
        let (start, lanes) = (patch.row_start(row) as usize, &lanes[row * patch.pitch..][..patch.columns]);
        if patch.column_stride == 1 {
            copy(lanes, &mut memory[start..][..patch.columns]);
            continue;
        }
        let (steps, mut done) = (lanes.as_chunks::<8>().0, 0);
        macro_rules! strides {
            ($($stride:literal)+) => {
                match patch.column_stride {
                    // With a constant stride, eight stores share one check.
                    $($stride => for (run, step) in memory[start..].as_chunks_mut::<{ 8 * $stride }>().0.iter_mut().zip(steps) {
                        (0..8).for_each(|lane| run[lane * $stride] = step[lane]);
                        done += 8;
                    },)+
                    _ => {}
                }
            };
        }
        strides!(2 3 4);
        for (column, lane) in lanes.iter().enumerate().skip(done) {
            memory[start.wrapping_add_signed(column as isize * patch.column_stride)] = *lane;
        }
    }
}

/// Evaluates `$body` with `$run` as an array of `$bytes`, for the lengths that deserve a loop of their own.
macro_rules! in_runs {
    ($arch:expr, $bytes:expr, $run:ident => $body:expr, $otherwise:expr) => {
        in_runs!($arch, $bytes, $run => $body, $otherwise, 1 2 3 4 6 8)
    };
    ($arch:expr, $bytes:expr, $run:ident => $body:expr, $otherwise:expr, $($words:literal)+) => {
        match $bytes / 4 {
            $($words => {
                type $run = [u32; $words];
                vectorized($arch, #[inline(always)] || $body)
            })+
            _ => $otherwise,
        }
    };
}

/// Deals runs of `bytes` from `both` alternately to `even` and `odd`.
pub fn deal(arch: Arch, bytes: usize, both: &[u8], even: &mut [u8], odd: &mut [u8]) {
    in_runs!(arch, bytes, Run => {
        let outs = whole_mut::<Run>(even).iter_mut().zip(whole_mut::<Run>(odd));
        outs.zip(whole::<[Run; 2]>(both)).for_each(|((even, odd), pair)| [*even, *odd] = *pair);
    }, for ((even, odd), pair) in even.chunks_exact_mut(bytes).zip(odd.chunks_exact_mut(bytes)).zip(both.chunks_exact(2 * bytes)) {
        even.copy_from_slice(&pair[..bytes]);
        odd.copy_from_slice(&pair[bytes..]);
    })
}

/// The inverse of [`deal`].
pub fn interleave(arch: Arch, bytes: usize, [even, odd]: [&[u8]; 2], both: &mut [u8]) {
    in_runs!(arch, bytes, Run => {
        let halves = whole::<Run>(even).iter().zip(whole::<Run>(odd));
        halves.zip(whole_mut::<[Run; 2]>(both)).for_each(|((even, odd), pair)| *pair = [*even, *odd]);
    }, for ((even, odd), pair) in even.chunks_exact(bytes).zip(odd.chunks_exact(bytes)).zip(both.chunks_exact_mut(2 * bytes)) {
        pair[..bytes].copy_from_slice(even);
        pair[bytes..].copy_from_slice(odd);
    })
}

/// Sets every lane to the low end of `bits`.
pub fn fill(arch: Arch, size: usize, bits: u64, lanes: &mut [u8]) {
    sized!(size, Word => vectorized(
        arch,
        #[inline(always)]
        || cast_slice_mut::<u8, Word>(lanes).fill(bits as Word),
    ))
}
