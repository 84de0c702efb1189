//! What one stage may hold on a device: all that the planner knows of it.

use crate::dtype::DType;
use crate::graph::{Spread, Strides};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Capacity {
    /// The most bytes of a row that stay on chip, where the row is contiguous.
    pub row_bytes: u64,
    /// The same, where a kept axis is the contiguous one.
    pub column_bytes: u64,
    /// The same, in a stage that also keeps a state for each column.
    pub crossed_row_bytes: u64,
    /// The most elements of a row in such a stage, resident or not.
    pub crossed_length: u64,
    /// The most bytes of the states of one block of a scan, and of the words that a rank is selected among.
    pub line_bytes: u64,
    pub select_bytes: u64,
    /// The most bytes of the words and positions of a block that it can sort; and whether it does that so quickly, for
    /// the least few too, that nothing need be chosen or counted first.
    pub sort_bytes: u64,
    pub sorts: bool,
    /// Whether a formula that recurs a few places further along the innermost axis is computed once.
    pub shares_shifts: bool,
    /// The length of the blocks of a scan that has several.
    pub scan_block: u64,
    pub tables: Tables,
    /// The most results that share each load of an element, and the work on it, by being in one thread.
    pub shared_results: u64,
    /// The most results of one row that are better kept as reductions of their own, where that saves some.
    pub separate_results: u64,
    /// Whether a table in memory takes 64 bits as quickly as 32.
    pub wide_atomics: bool,
    /// Whether arithmetic such as the scaling of a norm, or a second scan, takes little time beside the loads.
    pub computes_freely: bool,
    /// The fewest points whose gathers cost more than a further stage would.
    pub launch_points: u64,
    /// The most bindings for a stage's loads and stores together.
    pub bindings: usize,
    /// The most bytes of one binding.
    pub binding_bytes: u64,
    /// The most 4-byte words of offsets, strides and numbers.
    pub parameters: usize,
    /// Whether small results may share a buffer. That saves bindings, but threads cannot then each take a slice of it.
    pub packs_results: bool,
    /// Whether that goes for tables of 32-bit and of 64-bit totals together.
    pub packs_any_tables: bool,
}

/// How a device folds by key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tables {
    /// Many threads update one table, by atomics on integers.
    Shared,
    /// Each of a few threads has a table of its own.
    Private,
}

/// Which binding of a buffer holds an access. A buffer that fits one binding has only the default.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Aperture {
    strides: Strides,
    spread: Option<Spread>,
    quarter: u64,
}

impl Capacity {
    /// The most bytes of `dtype` in one binding, which kernels index with 32 bits.
    pub fn reach(&self, dtype: DType) -> u64 {
        self.binding_bytes.min((dtype.size() as u64) << 31)
    }

    /// The aperture for an access to a buffer of `bytes`, if that is too large to bind whole. Accesses that move alike,
    /// and start in the same quarter of a binding's reach, share one.
    pub fn aperture(
        &self,
        bytes: u64,
        dtype: DType,
        (offset, spread): (i64, Option<Spread>),
        strides: &Strides,
    ) -> Option<Aperture> {
        let reach = self.reach(dtype);
        let quarter = offset.max(0) as u64 * dtype.size() as u64 / (reach / 4);
        (bytes > reach).then(|| Aperture { strides: strides.clone(), spread, quarter })
    }
}
