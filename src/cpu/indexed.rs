//! Reading the elements of a block from places that the data gives. For a place outside memory, it reads the last.
//!
//! The loops call only what is sure to be inlined. A closure is shared by every set of instructions, and is not.

use bytemuck::{Pod, cast_slice_mut};
use pulp::Arch;

use super::kernel::{Register, sized, vectorized};
use super::prefetch::request_run;
use super::transfer::{Patch, SHORT_ROW, whole};

/// How many rows ahead a gathered row is asked for. The processor cannot guess where it is.
const ROWS_AHEAD: usize = 8;
/// The lanes that are read at a time.
const STEP: usize = 8;

trait Displacement: Pod + Eq + Into<i64> {
    #[inline(always)]
    fn past(self, place: isize) -> usize {
        place.wrapping_add(self.into() as isize) as usize
    }
}

impl Displacement for i32 {}
impl Displacement for i64 {}

/// Calls `$gather` with the types of the elements and of the displacements.
macro_rules! typed {
    ($gather:ident($arch:expr, $size:expr, $memory:expr, $patch:expr, $by:expr, $lanes:expr)) => {
        sized!($size, Word => vectorized(
            $arch,
            #[inline(always)]
            || match (whole::<Word>($memory), $by.size) {
                ([], _) => {}
                (memory, 4) => $gather::<Word, i32>(memory, $patch, whole($by.bytes()), cast_slice_mut($lanes)),
                (memory, _) => $gather::<Word, i64>(memory, $patch, whole($by.bytes()), cast_slice_mut($lanes)),
            },
        ))
    };
}

/// Reads into `lanes` the elements that lie `by` past those of `patch`.
pub fn gather_at(arch: Arch, size: usize, memory: &[u8], patch: Patch, by: &Register, lanes: &mut [u8]) {
    typed!(lanes_at(arch, size, memory, patch.flattened(), by, lanes))
}

/// The same, where `by` has a lane for each row.
pub fn gather_rows_at(arch: Arch, size: usize, memory: &[u8], patch: Patch, by: &Register, lanes: &mut [u8]) {
    typed!(rows_at(arch, size, memory, patch, by, lanes))
}

#[inline(always)]
fn rows_at<T: Pod, D: Displacement>(memory: &[T], patch: Patch, by: &[D], lanes: &mut [T]) {
    let mut fetched = 0;
    for row in 0..patch.rows {
        while fetched < patch.rows.min(row + ROWS_AHEAD) {
            request_run(memory.as_ptr().wrapping_add(by[fetched].past(patch.row_start(fetched))), patch.columns);
            fetched += 1;
        }
        // The last row may have fewer lanes in use.
        let run = row * patch.pitch..lanes.len().min(row * patch.pitch + patch.columns);
        row_at(memory, by[row].past(patch.row_start(row)), patch.column_stride, &mut lanes[run]);
    }
}

#[inline(always)]
fn row_at<T: Pod>(memory: &[T], start: usize, stride: isize, lanes: &mut [T]) {
    let (last, rest) = (memory.len() - 1, &memory[start.min(memory.len())..]);
    if stride == 0 {
        lanes.fill(memory[start.min(last)]);
    } else if stride == 1 && (STEP..=rest.len()).contains(&lanes.len()) {
        let (run, end) = (&rest[..lanes.len()], lanes.len() - STEP);
        for (to, from) in lanes.as_chunks_mut::<STEP>().0.iter_mut().zip(run.as_chunks().0) {
            *to = *from;
            // Or else the compiler calls the system's copy, which is slow to start.
            std::hint::black_box(());
        }
        lanes[end..][..STEP].copy_from_slice(&run[end..][..STEP]);
    } else {
        for (column, lane) in lanes.iter_mut().enumerate() {
            *lane = memory[start.wrapping_add_signed(column as isize * stride).min(last)];
        }
    }
}

#[inline(always)]
fn lanes_at<T: Pod, D: Displacement>(memory: &[T], patch: Patch, by: &[D], lanes: &mut [T]) {
    let (last, used) = (memory.len() - 1, by.len().min(lanes.len()));
    let memory = &memory[..=last];
    if patch.rows > 1 && patch.columns < SHORT_ROW {
        return patch.down_columns(
            #[inline(always)]
            |place, lane| {
                if lane < used {
                    lanes[lane] = memory[by[lane].past(place as isize).min(last)];
                }
            },
        );
    }
    for row in 0..patch.rows {
        let run = row * patch.pitch..used.min(row * patch.pitch + patch.columns);
        let (own, lanes, base) = (&by[run.clone()], &mut lanes[run], patch.row_start(row));
        if own.len() >= SHORT_ROW && own[0] == own[own.len() - 1] && are_equal(own) {
            row_at(memory, own[0].past(base), patch.column_stride, lanes);
            continue;
        }
        let mut done = 0;
        if patch.column_stride == 0 {
            for (run, step) in lanes.as_chunks_mut::<STEP>().0.iter_mut().zip(own.as_chunks::<STEP>().0) {
                // Neighbours often share an element, such as the carry of their block.
                if are_equal(step) {
                    *run = [memory[step[0].past(base).min(last)]; STEP];
                } else {
                    for lane in 0..STEP {
                        run[lane] = memory[step[lane].past(base).min(last)];
                    }
                }
                done += STEP;
            }
        }
        for column in done..own.len() {
            lanes[column] = memory[own[column].past(base + column as isize * patch.column_stride).min(last)];
        }
    }
}

#[inline(always)]
fn are_equal<D: Displacement>(lanes: &[D]) -> bool {
    let mut all = true;
    for &lane in lanes {
        all &= lane == lanes[0];
    }
    all
}
