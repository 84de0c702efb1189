//! Moving the elements of a block between strided memory and a register's lanes.

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use pulp::Arch;

use super::kernel::{Register, sized, vectorized};
use super::prefetch::{CACHE_LINE, request};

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
    fn down_columns(self, mut visit: impl FnMut(usize, usize)) {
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
fn whole<T: Pod>(memory: &[u8]) -> &[T] {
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
        done = match patch.columns {
            0..=4 => fill_rows::<T, 4>(memory, patch, lanes),
            5..=8 => fill_rows::<T, 8>(memory, patch, lanes),
            9..=16 => fill_rows::<T, 16>(memory, patch, lanes),
            _ => fill_rows::<T, 32>(memory, patch, lanes),
        };
    } else if patch.by_columns() {
        return patch.down_columns(|place, lane| lanes[lane] = memory[place]);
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
                for (column, lane) in lanes.iter_mut().enumerate() {
                    *lane = memory[start.wrapping_add_signed(column as isize * stride)];
                }
            }
        }
    }
}

/// Reads into `lanes` the elements that lie `by` past those of `patch`, or for one outside `memory`, its last.
pub fn gather_at(arch: Arch, size: usize, memory: &[u8], patch: Patch, by: &Register, lanes: &mut [u8]) {
    sized!(size, Word => vectorized(
        arch,
        #[inline(always)]
        || match by.size {
            4 => gather_words_at::<Word, i32>(whole(memory), patch.flattened(), whole(by.bytes()), cast_slice_mut(lanes)),
            _ => gather_words_at::<Word, i64>(whole(memory), patch.flattened(), whole(by.bytes()), cast_slice_mut(lanes)),
        },
    ))
}

#[inline(always)]
fn gather_words_at<T: Pod, D: Copy + Eq + Into<i64>>(memory: &[T], patch: Patch, by: &[D], lanes: &mut [T]) {
    /// How many rows ahead a gathered row is asked for. The processor cannot guess where it is.
    const AHEAD: usize = 4;
    let Some(last) = memory.len().checked_sub(1) else { return };
    let start = |row: usize| patch.row_start(row).wrapping_add(by[row * patch.pitch].into() as isize) as usize;
    // The last row may have fewer lanes in use.
    let used = by.len().min(lanes.len());
    if patch.rows > 1 && patch.columns < SHORT_ROW {
        return patch.down_columns(|place, lane| {
            if let Some((to, &by)) = lanes.get_mut(lane).zip(by.get(lane)) {
                *to = memory[place.wrapping_add(by.into() as usize).min(last)];
            }
        });
    }
    for row in 0..patch.rows {
        let run = row * patch.pitch..used.min(row * patch.pitch + patch.columns);
        let (own, lanes) = (&by[run.clone()], &mut lanes[run]);
        let is_one = own.len() >= SHORT_ROW
            && own[0] == own[own.len() - 1]
            && own.iter().fold(true, |all, &it| all & (it == own[0]));
        match (is_one, patch.column_stride, memory.get(start(row)..).and_then(|rest| rest.get(..own.len()))) {
            (true, 0, _) => lanes.fill(memory[start(row).min(last)]),
            (true, 1, Some(run)) => {
                let next = memory.as_ptr().wrapping_add(start((row + AHEAD).min(patch.rows - 1))).addr();
                (0..size_of_val(run).min(8 * CACHE_LINE))
                    .step_by(CACHE_LINE)
                    .for_each(|at| request(next.wrapping_add(at)));
                lanes.copy_from_slice(run);
            }
            (_, 0, _) => {
                let base = patch.row_start(row);
                let element =
                    |by: D| *memory.get(base.wrapping_add(by.into() as isize) as usize).unwrap_or(&memory[last]);
                let ((steps, rest), (runs, last_lanes)) = (own.as_chunks::<8>(), lanes.as_chunks_mut::<8>());
                for (run, step) in runs.iter_mut().zip(steps) {
                    // Neighbours often share an element, such as the carry of their block.
                    if *step == [step[0]; 8] {
                        *run = [element(step[0]); 8];
                    } else {
                        (0..8).for_each(|lane| run[lane] = element(step[lane]));
                    }
                }
                last_lanes.iter_mut().zip(rest).for_each(|(lane, &by)| *lane = element(by));
            }
            _ => {
                for (column, (lane, &by)) in lanes.iter_mut().zip(own).enumerate() {
                    let base = patch.row_start(row) + column as isize * patch.column_stride;
                    *lane = memory[(base.wrapping_add(by.into() as isize) as usize).min(last)];
                }
            }
        }
    }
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
