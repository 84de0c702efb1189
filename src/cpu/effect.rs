//! Checks and appends. Each piece of a pass keeps what they take, and the pieces are put together in order afterwards.

use bytemuck::{cast_slice, cast_slice_mut};

use super::Memory;
use super::code::Pass;
use super::kernel::{Register, sized};
use super::keyed::Keys;
use super::rows::Rows;
use super::sift::sift;

/// What a sink does with the lanes of its registers.
#[derive(Clone, Copy)]
pub enum Effect {
    Check(u32),
    /// Into this one of [`Pass::tables`].
    FoldByKey(usize, Keys),
    /// To this one of [`Pass::lists`].
    Append(usize),
}

/// A check that failed: the number of its fault, and the bits of its value.
pub type Failure = (u32, u64);

/// What the effects of one piece have come to.
#[derive(Default)]
pub struct Outcome {
    failure: Option<Failure>,
    /// For each of [`Pass::lists`], its words, each after the number of its row.
    appended: Vec<Vec<(u32, u64)>>,
}

impl Outcome {
    pub fn is_empty(&self) -> bool {
        self.failure.is_none() && self.appended.is_empty()
    }

    #[inline(always)]
    pub fn check(&mut self, fault: u32, [holds, value]: [&Register; 2], inside: Rows) {
        let holds: &[u32] = cast_slice(holds.bytes());
        for mut run in inside.runs() {
            // Unlike a search, this is vectorised.
            if holds[run.clone()].iter().fold(1, |all, &lane| all & lane) == 0 {
                self.failure =
                    self.failure.or(run.find(|&lane| holds[lane] == 0).map(|lane| (fault, value.lane(lane))));
            }
        }
    }

    #[inline(always)]
    pub fn append(&mut self, lists: usize, [word, wanted, row]: [&Register; 3], inside: Rows) {
        self.appended.resize_with(self.appended.len().max(lists + 1), Vec::new);
        let (list, wanted) = (&mut self.appended[lists], cast_slice::<u8, u32>(wanted.bytes()));
        for run in inside.runs() {
            let add = |at: usize, _| list.push((row.lane(run.start + at) as u32, word.lane(run.start + at)));
            sift(&wanted[run.clone()], |lane| lane != 0, add);
        }
    }
}

/// Puts the `outcomes` of all the pieces of `pass` into memory, unless one has a failure.
pub fn deliver(pass: &Pass, outcomes: &[Outcome], buffers: &mut [Memory<'_>]) -> Result<(), Failure> {
    outcomes.iter().find_map(|outcome| outcome.failure).map_or(Ok(()), Err)?;
    for (number, (shelving, to)) in pass.lists.iter().enumerate() {
        let (shelves, depth) = (shelving.shelves as usize, shelving.depth as usize);
        let (pitch, mut counts) = ((depth + 1) * shelves, vec![0; shelving.rows as usize]);
        sized!(to.dtype.size(), Word => {
            let memory: &mut [Word] = cast_slice_mut(buffers[to.buffer].writable());
            for &(row, word) in outcomes.iter().filter_map(|outcome| outcome.appended.get(number)).flatten() {
                let count = &mut counts[row as usize];
                if *count < depth * shelves {
                    memory[row as usize * pitch + shelves + *count] = word as Word;
                }
                *count += 1;
            }
            for (row, count) in counts.into_iter().enumerate() {
                for shelf in 0..shelves {
                    memory[row * pitch + shelf] = ((count + shelves - 1 - shelf) / shelves) as Word;
                }
            }
        }, 4 u32, 8 u64);
    }
    Ok(())
}
