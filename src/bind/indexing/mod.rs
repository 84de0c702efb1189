//! NumPy's advanced indexing: subscripts that hold arrays of integers, lists or masks.
//!
//! A subscript is resolved to coordinates, which a read gathers from and a write scatters to. As NumPy defines it, a
//! mask stands for the positions of its true elements. Those are selections that are linear in the position, so they
//! need no gather.

mod functions;
mod gather;
mod membership;
mod scatter;
mod search;

use super::Binder;
use super::promotion::is_integer;
use super::selection::{Axes, Mask, different_masks};
use super::sequence::Form;
use super::value::{Nature, Value};
use crate::diagnostic::{Checked, mistake};
use crate::dtype::DType;
use crate::graph::Coordinate;
use crate::ir::Val;
use crate::layout::{Index, Shape, check_shape, tuple};
use crate::tree::Literal;

pub use self::functions::at_axis;
pub use self::gather::Outside;
pub use self::search::Side;

/// One item of a subscript.
#[derive(Clone)]
pub enum Item {
    Basic(Index),
    Integers(Value),
    Mask(Value),
}

/// The elements that a subscript picks.
pub struct Picked {
    /// A plain view of the array, with the basic items applied.
    base: Value,
    /// For each axis of `base`, where each point of `shape` lies along it.
    coordinates: Vec<Coordinate>,
    /// The shape and the axes of the result, which is a selection if an index is one.
    shape: Shape,
    axes: Axes,
    /// The points whose indices are selected.
    taken: Option<Val>,
}

/// A subscript, sorted into what slices the array and what picks from the slice.
#[derive(Default)]
struct Sorted {
    slices: Vec<Index>,
    /// The axes of the slice that no index picks along.
    kept: Axes,
    /// How many axes the slice has so far.
    width: usize,
    /// Each index, with the axis of the slice that it picks along, and that of the array, for messages.
    indices: Vec<(Value, usize, usize)>,
}

impl Sorted {
    fn keep(&mut self, item: Index, mask: Option<Mask>) {
        let width = mask.as_ref().map_or(1, |mask| mask.shape.len());
        self.slices.extend(std::iter::repeat_n(item, width));
        self.width += width;
        self.kept.0.push(mask);
    }

    fn pick(&mut self, item: Index, indices: impl IntoIterator<Item = Value>, axis: usize) {
        for index in indices {
            self.slices.push(item);
            self.indices.push((index, self.width, axis));
            self.width += 1;
        }
    }
}

/// The items, if they are all basic and so make a view of an array with these axes.
pub fn basic(items: &[Item], array: &Value) -> Option<Vec<Index>> {
    let index = |item: &Item| if let Item::Basic(index) = *item { Some(index) } else { None };
    let indices: Vec<Index> = items.iter().map(index).collect::<Option<_>>()?;
    let Some(selection) = array.selection() else { return Some(indices) };
    // An integer along a selected axis is a rank, which has to be looked for.
    let (before, after) =
        indices.split_at(indices.iter().position(|&it| it == Index::Ellipsis).unwrap_or(indices.len()));
    let takes_axis = |item: &&Index| !matches!(item, Index::NewAxis | Index::Ellipsis);
    let from_front = before.iter().filter(takes_axis).zip(&selection.axes.0);
    let mut paired = from_front.chain(after.iter().rev().filter(takes_axis).zip(selection.axes.0.iter().rev()));
    (!paired.any(|(item, mask)| matches!(item, Index::At(_)) && mask.is_some())).then_some(indices.clone())
}

impl Binder<'_> {
    /// The items of a subscript.
    pub(in crate::bind) fn subscript_items(&mut self, index: &Value) -> Checked<Vec<Item>> {
        let items = if index.form() == Some(Form::Tuple) { index.items() } else { vec![index.clone()] };
        items.iter().map(|item| self.subscript_item(item)).collect()
    }

    fn subscript_item(&mut self, item: &Value) -> Checked<Item> {
        match item {
            Value::Literal(Literal::None) => return Ok(Item::Basic(Index::NewAxis)),
            Value::Literal(Literal::Ellipsis) => return Ok(Item::Basic(Index::Ellipsis)),
            _ if !item.is_numeric() && item.listing().is_none() => {
                return item.range()?.map_or_else(|| item.integer("an index").map(Index::At), Ok).map(Item::Basic);
            }
            _ => {}
        }
        let (dtype, items) = (self.type_of(item)?.dtype, item.items());
        let known: Option<Vec<f64>> = items.iter().map(|item| self.known(item)).collect();
        Ok(match (dtype, known) {
            (_, Some(_)) if is_integer(dtype) && item.is_numeric() => Item::Basic(Index::At(item.integer("an index")?)),
            _ if is_integer(dtype) => Item::Integers(self.data(item)?),
            (DType::Bool, _) => Item::Mask(item.clone()),
            _ if item.listing().is_some() && self.shape_of(item)?.contains(&0) => {
                Item::Integers(self.cast(item, DType::I64)?)
            }
            _ => {
                let error =
                    mistake!(Index, "an index must be an integer, or an array of integers or bools, not {dtype}");
                return Err(error.with_hint("cast it, as in `i.astype(int32)`"));
            }
        })
    }

    /// `array[items]`, where the items are not all basic.
    pub(in crate::bind) fn advanced(&mut self, array: &Value, items: &[Item], outside: Outside) -> Checked<Value> {
        let picked = self.picked(array, items, outside)?;
        let whole = self.gathered(&picked.base, &picked.coordinates, &picked.shape)?;
        Ok(picked.axes.closed(whole))
    }

    /// The same, as a program writes it. Where its indices are scalars, NumPy's result is a view, and this is not.
    pub(in crate::bind) fn advanced_subscript(&mut self, array: &Value, items: &[Item]) -> Checked<Value> {
        let result = self.advanced(array, items, Outside::Raise)?;
        let is_basic = |item: &Item| match item {
            Item::Basic(_) => true,
            Item::Integers(index) => index.nature() != Some(Nature::Array),
            Item::Mask(_) => false,
        };
        if items.iter().all(is_basic) && result.nature() == Some(Nature::Array) {
            self.stand_in_for_view(&result.whole(), &array.whole());
        }
        Ok(result)
    }

    fn picked(&mut self, array: &Value, items: &[Item], outside: Outside) -> Checked<Picked> {
        let (Sorted { slices, kept, width, indices }, place) = self.sorted(array, items)?;
        let base = self.sliced(&array.whole(), &slices)?;
        let (wholes, own) = self.aligned(&indices.iter().map(|index| index.0.clone()).collect::<Vec<_>>())?;
        let block = self.broadcast_shape(&wholes).map_err(|error| {
            mistake!(Index, "the arrays of a subscript must broadcast together, but {}", error.message())
        })?;

        let axes = Axes([&kept.0[..place], &own.0, &kept.0[place..]].concat());
        let (extents, before) = (self.shape_of(&base)?, Axes(kept.0[..place].to_vec()).width());
        let others: Vec<usize> = (0..width).filter(|&axis| indices.iter().all(|index| index.1 != axis)).collect();
        let mut shape: Shape = others.iter().map(|&axis| extents[axis]).collect();
        shape.insert_from_slice(before, &block);
        check_shape(&shape)?;
        let taken = self.taken(&axes, |axis| (place..place + own.0.len()).contains(&axis));

        let mut coordinates = vec![Coordinate::along(0, shape.len()); width];
        for (at, &axis) in others.iter().enumerate() {
            coordinates[axis] = Coordinate::along(if at < before { at } else { at + block.len() }, shape.len());
        }
        let trailing = [vec![Index::Ellipsis], vec![Index::NewAxis; others.len() - before]].concat();
        for (whole, &(_, axis, named)) in wholes.iter().zip(&indices) {
            let index = self.sliced(whole, &trailing)?;
            coordinates[axis] = self.coordinate(&index, (named, extents[axis]), outside, (&shape, taken))?;
        }
        Ok(Picked { base, coordinates, shape, axes, taken })
    }

    /// The sorted items, and the place among the kept axes of those that the indices make. That is the place of the
    /// indices if they are all neighbours, and otherwise the front. A plain integer counts as an index for this.
    fn sorted(&mut self, array: &Value, items: &[Item]) -> Checked<(Sorted, usize)> {
        let (axes, extents) = (self.axes_of(array)?.0, self.extents(array)?);
        let used = |item: &Item| match item {
            Item::Basic(Index::NewAxis | Index::Ellipsis) => Ok(0),
            Item::Basic(_) | Item::Integers(_) => Ok(1),
            Item::Mask(mask) => self.rank(mask),
        };
        let used = items.iter().map(used).collect::<Checked<Vec<_>>>()?;
        let (count, rank) = (used.iter().sum::<usize>(), axes.len());
        if count > rank {
            return Err(mistake!(Index, "{count} indices are too many for an array of shape {}", tuple(&extents)));
        }
        let rest = match items.iter().filter(|item| matches!(item, Item::Basic(Index::Ellipsis))).count() {
            0 => Some(&Item::Basic(Index::Ellipsis)),
            1 => None,
            _ => return Err(mistake!(Index, "a subscript can have only one `...`")),
        };
        let (mut sorted, mut axis, mut places) = (Sorted::default(), 0, Vec::new());
        for (at, item) in items.iter().chain(rest).enumerate() {
            if matches!(item, Item::Basic(Index::At(_)) | Item::Integers(_) | Item::Mask(_)) {
                places.push((at, sorted.kept.0.len()));
            }
            match (item, axes.get(axis).and_then(Option::as_ref)) {
                (Item::Basic(Index::Ellipsis), _) => {
                    axes[axis..][..rank - count].iter().for_each(|mask| sorted.keep(Index::ALL, mask.clone()));
                    axis += rank - count;
                    continue;
                }
                (Item::Basic(Index::NewAxis), _) => sorted.keep(Index::NewAxis, None),
                (&Item::Basic(one @ Index::At(_)), None) => sorted.slices.push(one),
                (&Item::Basic(Index::At(rank)), Some(mask)) => {
                    sorted.pick(Index::ALL, self.places_of(&Value::size(rank), mask)?, axis);
                }
                (&Item::Basic(range), mask) if mask.is_none() || range == Index::ALL => {
                    sorted.keep(range, mask.cloned())
                }
                (Item::Basic(_), _) => return Err(super::selection::needs_length()),
                (Item::Integers(index), None) => sorted.pick(Index::ALL, [index.clone()], axis),
                (Item::Integers(ranks), Some(mask)) => sorted.pick(Index::ALL, self.places_of(ranks, mask)?, axis),
                (Item::Mask(mask), _) if used[at] == 0 => {
                    let (mask, new) = (Value::tuple([mask.clone()]), (&Axes::plain(1), &[1][..]));
                    sorted.pick(Index::NewAxis, self.true_positions(&mask, new)?, axis);
                }
                (Item::Mask(mask), _) => {
                    let span = axis..axis + used[at];
                    let along = (&Axes(axes[span.clone()].to_vec()), &extents[span]);
                    sorted.pick(Index::ALL, self.true_positions(mask, along)?, axis);
                }
            }
            axis += used[at];
        }
        let are_neighbours = places.windows(2).all(|pair| pair[0].0 + 1 == pair[1].0);
        Ok((sorted, places.first().filter(|_| are_neighbours).map_or(0, |first| first.1)))
    }

    /// The indices that `mask` stands for, along some `axes` of an array, and so one for each axis of their whole.
    fn true_positions(&mut self, mask: &Value, (axes, extents): (&Axes, &[u64])) -> Checked<Vec<Value>> {
        let (own, shape) = (self.axes_of(mask)?, self.extents(mask)?);
        if own.has_masks() && own != *axes {
            return Err(if axes.has_masks() { different_masks() } else { super::selection::needs_length() });
        }
        if (0..shape.len()).any(|axis| axes.0[axis].is_none() && shape[axis] != extents[axis]) {
            let (shape, extents) = (tuple(&shape), tuple(extents));
            return Err(mistake!(Index, "a mask of shape {shape} does not fit the axes {extents} that it indexes"));
        }
        // A list of known bools is a list of positions, so its result has a length and can be an output.
        let known: Option<Vec<f64>> = mask.items().iter().map(|item| self.known(item)).collect();
        if let Some(known) = known.filter(|_| !axes.has_masks()) {
            let positions = (0u64..).zip(known).filter(|&(_, truth)| truth != 0.0).map(|(at, _)| Value::size(at));
            return Ok(vec![self.cast(&Value::tuple(positions), DType::I64)?]);
        }
        let whole = self.arranged(mask, axes)?;
        let spans =
            axes.0.iter().zip(extents).map(|(mask, &extent)| mask.clone().map_or([extent][..].into(), |it| it.shape));
        let whole = self.broadcast_to(&whole, &spans.flatten().collect::<Shape>())?;
        let mask = self.mask(&axes.closed(whole))?;
        Ok(self.coordinates_in(&mask))
    }
}
