//! One part of a call whose arrays are split by rows.

use std::fmt;
use std::ops::Range;
use std::sync::OnceLock;

use super::whole::{Piece, Whole, arrays};
use super::{Partial, in_parallel};
use crate::api::{Call, Device, Outputs};
use crate::error::{Error, Result};
use crate::layout::tuple;

/// A call that has only some rows of its arrays. Made by [`Call::shard`].
///
/// The program means what it would on the whole arrays: counts, slices and indices are global. It runs in one or more
/// passes. In each, every shard makes a [`Partial`], and these are merged. Keep a shard to evaluate it again after
/// its tensors change, as it remembers its compiled code.
///
/// ```
/// use fusefold::{Partial, Program};
///
/// let program: Program = "argmax(abs(x - mean(x)))".parse()?;
/// let x = [1.0f32, 2.0, 3.0, 9.0, 0.0];
/// let shards = [0..2, 2..5].map(|rows| program.bind("x", &x[rows.clone()]).shard(["x"], rows, 5));
///
/// let mut merged = Vec::new();
/// for _ in 0..shards[0].passes()? {
///     let sent = shards[1].partial(&merged)?.to_bytes();
///     let partials = [shards[0].partial(&merged)?, Partial::from_bytes(&sent)?];
///     merged.push(shards[0].merge(&partials)?);
/// }
/// assert_eq!(shards[0].finish(&merged)?.item::<i64>()?, 3);
/// # Ok::<(), fusefold::Error>(())
/// ```
#[must_use = "a shard does nothing until it is evaluated"]
pub struct Shard<'a> {
    call: Call<'a>,
    pub(super) device: Device,
    names: Vec<String>,
    rows: Range<u64>,
    total: u64,
    halo: u64,
    whole: OnceLock<Whole>,
}

impl<'a> Call<'a> {
    /// Says that the inputs with these `names` are only `rows`, along the first axis, of arrays with `total` rows.
    /// Every other input must be the same on all shards. A shard may have no rows.
    pub fn shard(
        self,
        names: impl IntoIterator<Item = impl Into<String>>,
        rows: Range<usize>,
        total: usize,
    ) -> Shard<'a> {
        Shard {
            device: self.device(),
            call: self,
            names: names.into_iter().map(Into::into).collect(),
            rows: rows.start as u64..rows.end as u64,
            total: total as u64,
            halo: 0,
            whole: OnceLock::new(),
        }
    }
}

impl Shard<'_> {
    /// Says that the arrays also hold this many rows before and after the shard's own, as far as the whole arrays go.
    /// A stencil needs them.
    pub fn halo(self, rows: usize) -> Self {
        Shard { halo: rows as u64, whole: OnceLock::new(), ..self }
    }

    /// How many passes the program takes: at least one. A pass that only a failed check needs counts too, but reads no
    /// data unless the check fails.
    pub fn passes(&self) -> Result<usize> {
        Ok(self.open()?.0.split.passes())
    }

    /// This shard's part of the next pass, given the result of merging all shards' parts of each earlier one.
    pub fn partial(&self, merged: &[Partial]) -> Result<Partial> {
        let (whole, mut piece) = self.open()?;
        if merged.len() >= whole.split.passes() {
            return Err(Error::Data(format!("the program has only {} passes: `finish` it", whole.split.passes())));
        }
        let (pass, results) = (merged.len(), whole.results(merged)?);
        if whole.split.waits_on_flags(pass) && !Whole::is_raised(&whole.flags(&piece, pass, &results)?)? {
            piece.rows.end = piece.rows.start;
        }
        let started = whole.start(&piece, pass, &results)?;
        Ok(whole.partials(pass, &[(self.rows.clone(), started)])?.remove(0))
    }

    /// Merges partial results of one pass, from any shards of the same program. They may be merged ones themselves.
    pub fn merge(&self, partials: &[Partial]) -> Result<Partial> {
        self.open()?.0.merge(partials)
    }

    /// The outputs, given the merged result of every pass. Of an output that keeps the split axis, it gives the part
    /// for this shard's rows.
    pub fn finish(&self, merged: &[Partial]) -> Result<Outputs> {
        let (whole, piece) = self.open()?;
        if merged.len() != whole.split.passes() {
            return Err(Error::Data(format!("the program has {} passes, not {}", whole.split.passes(), merged.len())));
        }
        whole.start(&piece, merged.len(), &whole.results(merged)?)
    }

    /// Evaluates all the shards of a call at once, each on its own device, and gives the outputs of each.
    pub fn eval_all(shards: &[Self]) -> Result<Vec<Outputs>> {
        let Some(first) = shards.first() else { return Ok(Vec::new()) };
        let mut merged = Vec::new();
        for _ in 0..first.passes()? {
            merged.push(first.merge(&in_parallel(shards.iter(), |shard| shard.partial(&merged))?)?);
        }
        in_parallel(shards.iter(), |shard| shard.finish(&merged))
    }

    fn open(&self) -> Result<(&Whole, Piece<'_>)> {
        let (request, Shard { rows, total, halo, .. }) = (self.call.request(&self.device)?, self);
        let held = rows.start.saturating_sub(*halo)..rows.end.saturating_add(*halo).min(*total);
        let piece = Piece { device: &self.device, request, rows: rows.clone(), first_held: held.start };
        if let Some(whole) = self.whole.get() {
            return Ok((whole, piece));
        }
        if rows.start > rows.end || rows.end > *total {
            return Err(Error::Data(format!("rows {rows:?} are not within the {total} rows of the whole")));
        }
        let inputs = &piece.request.key.tree.inputs;
        let mut axes = vec![None; inputs.len()];
        for name in &self.names {
            let found = arrays(&piece.request).find(|&(at, _)| inputs[at].as_deref() == Some(name));
            let (at, view) = found.ok_or_else(|| Error::Data(format!("`{name}` is not one of the call's arrays")))?;
            if view.layout.shape.first() != Some(&(held.end - held.start)) {
                let shape = tuple(&view.layout.shape);
                return Err(Error::Data(format!("`{name}` has shape {shape}, but the shard holds rows {held:?}")));
            }
            axes[at] = Some(0);
        }
        let whole = Whole::new(&piece.request, &axes, *total)?;
        if whole.split.halo > *halo {
            let needed = whole.split.halo;
            return Err(Error::Data(format!("the program needs a halo of {needed} rows, and the shard has {halo}")));
        }
        Ok((self.whole.get_or_init(|| whole), piece))
    }
}

impl fmt::Debug for Shard<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Shard(rows {:?} of {} on {})", self.rows, self.total, self.device)
    }
}
