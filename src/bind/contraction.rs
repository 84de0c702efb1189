//! `einsum`, and the one way that every product is computed: a sum over a broadcast product of views.

use std::cmp::Reverse;

use indexmap::{IndexMap, IndexSet};

use super::Binder;
use super::args::Args;
use super::rules::formula;
use super::value::Value;
use crate::diagnostic::{Checked, mistake};
use crate::dtype::DType;
use crate::layout::{MAX_RANK, tuple};

/// The name of an axis. Axes with one label run together.
pub type Label = usize;
/// An array, with a label for each axis.
pub type Factor = (Value, Vec<Label>);

/// The most operands of `einsum`, as in NumPy.
const MAX_OPERANDS: usize = 64;

impl Binder<'_> {
    /// The sum of the factors' product over every label that `output` lacks, in their common type or in `dtype`.
    pub(super) fn contract(&mut self, factors: &[Factor], output: &[Label], dtype: Option<DType>) -> Checked<Value> {
        let arrays: Vec<Value> = factors.iter().map(|factor| factor.0.clone()).collect();
        let dtype = dtype.map_or_else(|| self.common_type(&arrays), Ok)?;
        let space = self.space_of(factors, output)?;
        if let [a, b] = factors
            && space.len() > output.len().max(a.1.len().min(b.1.len()))
            && arrays.iter().all(|array| matches!(array, Value::Complex(_)))
            && dtype.is_complex()
        {
            return self.contract_parts([a, b], output, dtype);
        }
        let mut product = None;
        for (array, labels) in factors {
            let places: Vec<usize> = labels.iter().filter_map(|label| space.get_index_of(label)).collect();
            let array = self.as_type(array, Some(dtype))?;
            let spread = self.view(&array, |layout| layout.regrouped(&places, space.len()))?;
            product = Some(match product {
                Some(product) => formula!(self, Multiply(product, spread)),
                None => spread,
            });
        }
        let product = product.ok_or_else(|| mistake!(Type, "`einsum` needs an operand"))?;
        let (kept, summed): (Vec<usize>, Vec<usize>) = (0..space.len()).partition(|&at| output.contains(&space[at]));
        let total = match &summed[..] {
            [] => product,
            _ => {
                formula!(self, Sum(product, (Value::sizes(summed.iter().map(|&at| at as u64))), (Value::dtype(dtype))))
            }
        };
        let places: Vec<usize> = kept.iter().filter_map(|&at| output.iter().position(|&it| it == space[at])).collect();
        if places.is_sorted() {
            return Ok(total);
        }
        let ordered = self.view(&total, |layout| layout.regrouped(&places, places.len()))?;
        // Of one operand with nothing summed, NumPy gives a view.
        if factors.len() == 1 && summed.is_empty() { Ok(ordered) } else { self.copy(&ordered) }
    }

    /// A product of complex matrices as four real ones, as BLAS has it. Each term is then a multiply-add.
    fn contract_parts(&mut self, [a, b]: [&Factor; 2], output: &[Label], dtype: DType) -> Checked<Value> {
        let (of_a, of_b) = (self.parts(&a.0)?, self.parts(&b.0)?);
        let [reals, imaginaries, first, second] = [(0, 0), (1, 1), (0, 1), (1, 0)].map(|(left, right)| {
            let factors = [(of_a[left].clone(), a.1.clone()), (of_b[right].clone(), b.1.clone())];
            self.contract(&factors, output, Some(dtype.part()))
        });
        let parts = [formula!(self, Subtract((reals?), (imaginaries?))), formula!(self, Add((first?), (second?)))];
        Ok(self.pair(parts))
    }

    /// The labels in the order of the space to sum over. Those of the largest factor are in the order of its memory,
    /// so that `a @ v` and `a.T @ u` run over one space.
    fn space_of(&mut self, factors: &[Factor], output: &[Label]) -> Checked<IndexSet<Label>> {
        let all: IndexSet<Label> = output.iter().chain(factors.iter().flat_map(|it| &it.1)).copied().collect();
        let layouts = factors.iter().map(|(array, _)| self.layout_of(array)).collect::<Checked<Vec<_>>>()?;
        let Some((layout, (_, labels))) = layouts.iter().zip(factors).rev().max_by_key(|(layout, _)| layout.size())
        else {
            return Ok(all);
        };
        let mut axes: Vec<usize> = (0..labels.len()).filter(|&axis| layout.shape[axis] > 1).collect();
        axes.sort_by_key(|&axis| Reverse(layout.strides[axis].unsigned_abs()));
        let own: IndexSet<Label> = axes.iter().map(|&axis| labels[axis]).collect();
        let mut in_order = own.iter();
        Ok(all
            .iter()
            .filter_map(|label| if own.contains(label) { in_order.next() } else { Some(label) })
            .copied()
            .collect())
    }

    pub(super) fn einsum(&mut self, args: &Args) -> Checked<Value> {
        let Value::String(subscripts) = &args[0] else {
            return Err(mistake!(Type, "`einsum` takes its subscripts first, as a string such as 'ij,j->i'"));
        };
        let (arrays, subscripts) = (args.rest(), subscripts.replace(' ', ""));
        if arrays.len() > MAX_OPERANDS {
            return Err(mistake!(Limit, "`einsum` takes at most {MAX_OPERANDS} operands"));
        }
        let (inputs, output) = subscripts.split_once("->").map_or((&*subscripts, None), |(a, b)| (a, Some(b)));
        let (named, given) = (inputs.split(',').count(), arrays.len());
        if named != given {
            return Err(mistake!(
                Shape,
                "the subscripts of `einsum` are for {named} operands, but it is given {given}"
            ));
        }
        let (mut factors, mut extents) = (Vec::new(), IndexMap::new());
        for (term, array) in inputs.split(',').zip(arrays) {
            let shape = self.extents(&array)?;
            let letters = term.replace("...", "").len();
            let labels = labels(term, shape.len().saturating_sub(letters))?;
            if labels.len() != shape.len() {
                return Err(mistake!(Shape, "the subscripts '{term}' of `einsum` do not fit shape {}", tuple(&shape)));
            }
            for (at, (&label, &extent)) in labels.iter().zip(&shape).enumerate() {
                // An extent of 1 broadcasts between operands, but not along one operand's diagonal.
                let known = extents.entry(label).or_insert(extent);
                let own = labels[..at].iter().position(|&other| other == label).map(|before| shape[before]);
                if let Some(other) = own.or((*known != 1 && extent != 1).then_some(*known)).filter(|&it| it != extent) {
                    let label = shown(label);
                    return Err(mistake!(
                        Shape,
                        "the subscript '{label}' of `einsum` has extents {other} and {extent}"
                    ));
                }
                *known = if extent == 1 { *known } else { extent };
            }
            factors.push((array, labels));
        }
        let output = output_labels(output, &factors)?;
        let dtype = args.dtype()?;
        if self.truth_of(&args.or_none("optimize"), "`optimize`")? == Some(true) {
            self.contract_pairs(&mut factors, &output, &extents, dtype)?;
        }
        self.contract(&factors, &output, dtype)
    }

    /// Contracts the pair of factors with the smallest space, again and again, until two are left.
    fn contract_pairs(
        &mut self,
        factors: &mut Vec<Factor>,
        output: &[Label],
        extents: &IndexMap<Label, u64>,
        dtype: Option<DType>,
    ) -> Checked<()> {
        let arrays: Vec<Value> = factors.iter().map(|factor| factor.0.clone()).collect();
        let dtype = dtype.map_or_else(|| self.common_type(&arrays), Ok)?;
        while factors.len() > 2 {
            let union =
                |(a, b): (usize, usize)| factors[a].1.iter().chain(&factors[b].1).copied().collect::<IndexSet<_>>();
            let size =
                |&pair: &(usize, usize)| union(pair).iter().fold(1u64, |size, it| size.saturating_mul(extents[it]));
            let pairs = (0..factors.len()).flat_map(|later| (0..later).map(move |earlier| (earlier, later)));
            let (earlier, later) = pairs.min_by_key(size).unwrap_or((0, 1));
            let mut kept: Vec<Label> = union((earlier, later)).into_iter().collect();
            self.spend(factors.len() * factors.len())?;
            let pair = [factors.remove(later), factors.remove(earlier)];
            kept.retain(|label| output.contains(label) || factors.iter().any(|other| other.1.contains(label)));
            factors.push((self.contract(&pair, &kept, Some(dtype))?, kept));
        }
        Ok(())
    }
}

/// The labels of one term, in which `...` stands for `spread` axes. A letter's label is its code. The axes of `...`
/// have those below, and end at the same one, as they broadcast from the right.
fn labels(term: &str, spread: usize) -> Checked<Vec<Label>> {
    let (before, after) = term.split_once("...").map_or((term, None), |(before, after)| (before, Some(after)));
    let letters = |text: &str| {
        let letter = |next: char| match next {
            'a'..='z' | 'A'..='Z' => Ok(next as Label),
            _ => Err(mistake!(Syntax, "the subscripts of `einsum` are letters and one `...`, not {next:?}")),
        };
        text.chars().map(letter).collect::<Checked<Vec<_>>>()
    };
    let spread = if after.is_some() { MAX_RANK - spread..MAX_RANK } else { 0..0 };
    Ok([letters(before)?, spread.collect(), letters(after.unwrap_or_default())?].concat())
}

fn shown(label: Label) -> String {
    if label < MAX_RANK { "...".into() } else { char::from(label as u8).into() }
}

/// The output that is written, or else the axes of `...` and then the letters that appear once, in order.
fn output_labels(written: Option<&str>, factors: &[Factor]) -> Checked<Vec<Label>> {
    let mut all: Vec<Label> = factors.iter().flat_map(|factor| factor.1.clone()).collect();
    all.sort_unstable();
    let Some(written) = written else {
        let runs = all.chunk_by(|a, b| a == b);
        return Ok(runs.filter(|run| run.len() == 1 || run[0] < MAX_RANK).map(|run| run[0]).collect());
    };
    let spread = all.first().map_or(0, |&least| MAX_RANK.saturating_sub(least));
    if spread > 0 && !written.contains("...") {
        return Err(mistake!(
            Shape,
            "the output of `einsum` needs a `...` for the axes that its operands' `...` stand for"
        ));
    }
    let output = labels(written, spread)?;
    for (at, label) in output.iter().enumerate() {
        let fault = if output[..at].contains(label) { "is repeated" } else { "is in no operand" };
        if output[..at].contains(label) || !all.contains(label) {
            return Err(mistake!(Shape, "the subscript '{}' in the output of `einsum` {fault}", shown(*label)));
        }
    }
    Ok(output)
}
