//! The sinks that do not store a value for each point. Each piece of a pass keeps what they take, and the pieces are
//! put together in order afterwards.

use bytemuck::cast_slice;
use indexmap::IndexMap;

use super::Memory;
use super::code::Pass;
use super::kernel::Register;
use super::keyed::Fields;
use super::rows::Rows;

/// What a sink does with the lanes of its registers.
#[derive(Clone, Copy)]
pub enum Effect {
    Check(u32),
    /// Into this one of [`Pass::tables`].
    FoldByKey(usize),
    /// To this one of [`Pass::lists`].
    Append(usize),
}

/// A check that failed: the number of its fault, and the bits of its value.
pub type Failure = (u32, u64);

/// What the effects of one piece have come to.
#[derive(Default)]
pub struct Outcome {
    failure: Option<Failure>,
    pub tables: IndexMap<usize, Fields>,
    /// Each word, after the numbers of its lists and of its row there.
    appended: Vec<(u32, u32, u64)>,
}

/// Calls `visit` with each of the `inside` lanes whose `Bool` is `wanted`, which few are.
fn lanes_with(conditions: &Register, wanted: bool, inside: Rows, mut visit: impl FnMut(usize)) {
    let conditions: &[u32] = cast_slice(conditions.bytes());
    for run in inside.runs() {
        for (lanes, first) in conditions[run.clone()].chunks(32).zip(run.step_by(32)) {
            // Unlike a search, this is vectorised.
            let mut found =
                lanes.iter().zip(0..).fold(0u32, |found, (&lane, at)| found | u32::from((lane != 0) == wanted) << at);
            while found != 0 {
                visit(first + found.trailing_zeros() as usize);
                found &= found - 1;
            }
        }
    }
}

impl Outcome {
    pub fn is_empty(&self) -> bool {
        self.failure.is_none() && self.tables.is_empty() && self.appended.is_empty()
    }

    #[inline(always)]
    pub fn check(&mut self, fault: u32, [holds, value]: [&Register; 2], inside: Rows) {
        lanes_with(holds, false, inside, |lane| _ = self.failure.get_or_insert_with(|| (fault, value.lane(lane))));
    }

    #[inline(always)]
    pub fn append(&mut self, lists: usize, [word, wanted, row]: [&Register; 3], inside: Rows) {
        lanes_with(wanted, true, inside, |lane| {
            self.appended.push((lists as u32, row.lane(lane) as u32, word.lane(lane)))
        });
    }
}

/// Puts the `outcomes` of all the pieces of `pass` into memory, unless one has a failure.
pub fn deliver(pass: &Pass, outcomes: &[Outcome], buffers: &mut [Memory<'_>]) -> Result<(), Failure> {
    outcomes.iter().find_map(|outcome| outcome.failure).map_or(Ok(()), Err)?;
    for (number, table) in pass.tables.iter().enumerate() {
        let mut pieces = outcomes.iter().filter_map(|outcome| outcome.tables.get(&number));
        let empty = std::cell::LazyCell::new(|| table.empty(pulp::Arch::new()));
        for slot in 0..1 << pass.most_cuts {
            for (to, entries) in table.fields.iter().zip(pieces.next().unwrap_or_else(|| &empty)) {
                let (size, memory) = (to.dtype.size(), buffers[to.buffer].writable());
                let (start, bytes) = ((to.offset as usize + slot * table.entries) * size, table.entries * size);
                memory[start..][..bytes].copy_from_slice(&cast_slice(entries)[..bytes]);
            }
        }
    }
    for (number, (shelving, to)) in pass.lists.iter().enumerate() {
        let (shelves, depth, size) = (shelving.shelves as usize, shelving.depth as usize, to.dtype.size());
        let (memory, mut counts) = (buffers[to.buffer].writable(), vec![0; shelving.rows as usize]);
        let mut put = |row: usize, place: usize, word: u64| {
            memory[(row * (depth + 1) * shelves + place) * size..][..size].copy_from_slice(&word.to_le_bytes()[..size]);
        };
        for &(_, row, word) in
            outcomes.iter().flat_map(|outcome| &outcome.appended).filter(|it| it.0 as usize == number)
        {
            let count = &mut counts[row as usize];
            if *count < depth * shelves {
                put(row as usize, shelves + *count, word);
            }
            *count += 1;
        }
        for (row, count) in counts.into_iter().enumerate() {
            (0..shelves).for_each(|shelf| put(row, shelf, ((count + shelves - 1 - shelf) / shelves) as u64));
        }
    }
    Ok(())
}
