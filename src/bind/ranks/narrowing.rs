//! Replaces each sort by the parts of it that the program reads.
//!
//! A view of a formula is a view of its reads, so `labels[argsort(d)][:5]` reads five ranks, just as `argsort(d)[:5]`
//! does. With the ranks outermost, a read's lowest and highest addresses say which.

use rustc_hash::{FxHashMap, FxHashSet};

use super::sorts::{End, Part, Sort, Sorted};
use crate::bind::Binder;
use crate::diagnostic::{Checked, mistake};
use crate::graph::{Collective, Leaf, OutputValue, Placement, Shape, Source, SourceId};
use crate::ir::Val;
use crate::layout::Layout;

/// The most neighbouring ranks that are each found by themselves, and how far from an end they must be for that to pay.
const MOST_SINGLE_RANKS: u64 = 8;
const FAR_FROM_AN_END: u64 = 64;

/// The formulas of a source, and the shape that they are computed over.
fn formulas(source: &mut Source) -> (&mut [Val], Shape) {
    match source {
        Source::Input(_) | Source::Index => (&mut [], Shape::new()),
        Source::Reduction(reduction) => (&mut reduction.args, reduction.shape.clone()),
        Source::Collective { args, shape, .. } => (args, shape.clone()),
        Source::Copy { value, shape, .. } | Source::Write { value, shape, .. } => {
            (std::slice::from_mut(value), shape.clone())
        }
    }
}

fn parts(value: &mut OutputValue) -> Vec<&mut Val> {
    match value {
        OutputValue::New(value) => vec![value],
        OutputValue::Interleaved(real, imaginary) => vec![real, imaginary],
        OutputValue::Updated(_) => Vec::new(),
    }
}

impl Sort {
    fn rows(&self) -> i128 {
        self.kept().iter().product::<u64>().into()
    }

    /// The cheapest part that holds what `read` takes, over `shape`.
    fn part_for(&self, read: &Placement, shape: &[u64]) -> Checked<Part> {
        let layout = Layout { shape: shape.into(), strides: read.strides(shape.len()), offset: read.offset };
        let (span, spread, length) = (layout.span().unwrap_or(0..1), read.spread.unwrap_or_default(), self.length());
        let [first, last] = [span.start + i128::from(spread.low), span.end - 1 + i128::from(spread.high)]
            .map(|address| (address / self.rows()).clamp(0, i128::from(length) - 1) as u64);
        let (end, depth) = if last < length - first { (End::Least, last + 1) } else { (End::Greatest, length - first) };
        let (count, most) = (last - first + 1, Collective::MOST_KEPT);
        let is_direct = self.gives == Sorted::Values && (count == 1 || length <= Collective::LONGEST_SORTED);
        if is_direct || (count <= MOST_SINGLE_RANKS && depth > FAR_FROM_AN_END) {
            return Ok(Part::Ranks { first, count });
        }
        if depth <= most {
            return Ok(Part::AtEnd(end, depth));
        }
        let (name, used) = (self.name, if count == length { "all".into() } else { format!("ranks {first} to {last}") });
        let error = mistake!(Limit, "`{name}` does not sort a long axis, and the program uses {used} of its {length}");
        Err(error.with_hint(format!(
            "take one rank or up to {most} at an end, as in `[:k]`, and keep the rest out of the outputs; \
             or use `topk`, `median` or `quantile`"
        )))
    }
}

#[derive(Default)]
struct Narrowing {
    live: FxHashSet<SourceId>,
    /// The most ranks that are read at each end of a sort, so that all its reads there share one part.
    depths: FxHashMap<(SourceId, End), u64>,
    parts: FxHashMap<(SourceId, Part), SourceId>,
    /// What each source that depends on a sort has become.
    replaced: FxHashMap<SourceId, SourceId>,
}

impl Narrowing {
    fn current(&self, source: SourceId) -> SourceId {
        self.replaced.get(&source).copied().unwrap_or(source)
    }
}

impl Binder<'_> {
    /// The sources that this replaces stay in the graph, with no reader.
    pub(in crate::bind) fn narrow_sorts(&mut self) -> Checked<()> {
        if self.sorts.is_empty() {
            return Ok(());
        }
        let (mut outputs, count) = (std::mem::take(&mut self.graph.outputs), self.graph.sources.len());
        let narrowing = &mut Narrowing { live: self.graph.writes.iter().copied().collect(), ..Narrowing::default() };
        for output in &mut outputs {
            parts(&mut output.value).into_iter().try_for_each(|val| self.note(narrowing, &[*val], &output.shape))?;
        }
        for id in (0..count).rev() {
            let mut source = self.graph.sources[id].clone();
            match self.sorts.get(&id) {
                _ if !narrowing.live.contains(&id) => continue,
                Some(sort) => self.note(narrowing, &[sort.term.val], &sort.term.shape)?,
                None => {
                    let (vals, shape) = formulas(&mut source);
                    self.note(narrowing, vals, &shape)?;
                }
            }
            if let Source::Write { before, .. } = source {
                narrowing.live.insert(before);
            }
        }

        for id in (0..count).filter(|id| narrowing.live.contains(id)).collect::<Vec<_>>() {
            if let Some(mut sort) = self.sorts.get(&id).cloned() {
                sort.term.val = self.narrowed(narrowing, sort.term.val, &sort.term.shape)?;
                self.sorts.insert(id, sort);
                continue;
            }
            let mut source = self.graph.sources[id].clone();
            let (vals, shape) = formulas(&mut source);
            for val in vals {
                *val = self.narrowed(narrowing, *val, &shape)?;
            }
            if let Source::Write { before, .. } = &mut source {
                *before = narrowing.current(*before);
            }
            narrowing.replaced.insert(id, self.graph.source(source));
        }
        for output in &mut outputs {
            for val in parts(&mut output.value) {
                *val = self.narrowed(narrowing, *val, &output.shape)?;
            }
        }
        self.graph.outputs = outputs;
        self.graph.writes.iter_mut().for_each(|write| *write = narrowing.current(*write));
        Ok(())
    }

    /// Takes note of what `vals` read over `shape`.
    fn note(&self, narrowing: &mut Narrowing, vals: &[Val], shape: &[u64]) -> Checked<()> {
        for (source, read) in self.graph.ir.inputs(vals).into_iter().filter_map(|leaf| self.graph.leaves[leaf].read()) {
            narrowing.live.insert(source);
            if let Some(sort) = self.sorts.get(&source)
                && let Part::AtEnd(end, depth) =
                    sort.part_for(read, shape).map_err(|it| self.tree.locate(sort.node, it))?
            {
                let most = narrowing.depths.entry((source, end)).or_default();
                *most = depth.max(*most);
            }
        }
        Ok(())
    }

    /// `val`, reading parts of sorts, and what other sources have become.
    fn narrowed(&mut self, narrowing: &mut Narrowing, val: Val, shape: &[u64]) -> Checked<Val> {
        let mut leaves = FxHashMap::default();
        for leaf in self.graph.ir.inputs(&[val]) {
            let Leaf::Read(source, mut read) = self.graph.leaves[leaf].clone() else { continue };
            let mut new = narrowing.current(source);
            if let Some(sort) = self.sorts.get(&source).cloned() {
                let (part, first) = match sort.part_for(&read, shape)? {
                    part @ Part::Ranks { first, .. } => (part, first),
                    Part::AtEnd(end, _) => {
                        let depth = narrowing.depths[&(source, end)];
                        (Part::AtEnd(end, depth), if end == End::Least { 0 } else { sort.length() - depth })
                    }
                };
                new = *narrowing.parts.entry((source, part)).or_insert_with(|| self.sorted_part(&sort, part));
                read.offset -= (i128::from(first) * sort.rows()) as i64;
            }
            leaves.insert(leaf, self.graph.leaves.insert_full(Leaf::Read(new, read)).0);
        }
        let formula = self.graph.ir.extract(&[val]);
        Ok(self.graph.ir.inline(&formula, |ir, leaf, ty| ir.input(leaves.get(&leaf).copied().unwrap_or(leaf), ty))[0])
    }
}
