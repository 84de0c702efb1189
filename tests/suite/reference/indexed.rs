//! Gathers, wrapped views, selections and reductions by key, each by listing the elements that it takes.

use fusefold::DType;

use super::reduce::{Over, reduce};
use super::{Array, Cell};

/// The array that has, along `axis`, the elements of `x` at these places, or zeros where there is none.
fn picked(x: &Array, axis: usize, places: &[Option<usize>]) -> Array {
    let (mut shape, inner) = (x.shape.clone(), x.shape[axis + 1..].iter().product::<usize>());
    let line = |block: &[Cell]| -> Vec<Cell> {
        let slab = |place: &Option<usize>| {
            place.map_or(vec![Cell::exact(0.0); inner], |at| block[at * inner..][..inner].to_vec())
        };
        places.iter().flat_map(slab).collect()
    };
    let cells = x.cells.chunks(inner * shape[axis]).flat_map(line).collect();
    shape[axis] = places.len();
    Array { shape, cells, ..*x }
}

/// The function called `name`, if it is one that moves the elements of its first argument along `axis`.
pub fn moved(name: &str, args: &[Array], axis: usize) -> Option<Array> {
    let (x, second) = (&args[0], args.get(1)?);
    let (extent, number) = (*x.shape.get(axis)? as i64, second.cells.first()?.value as i64);
    let wrapped = |at: i64| Some(at.rem_euclid(extent) as usize);
    let places: Vec<Option<usize>> = match name {
        "take" => second.cells.iter().map(|cell| wrapped(cell.value as i64)).collect(),
        "roll" => (0..extent).map(|at| wrapped(at - number)).collect(),
        "repeat" => (0..extent * number).map(|at| wrapped(at / number)).collect(),
        "pad" => {
            let padded = |x: Array, axis: usize| {
                let margin = || std::iter::repeat_n(None, number as usize);
                picked(&x, axis, &margin().chain((0..x.shape[axis]).map(Some)).chain(margin()).collect::<Vec<_>>())
            };
            return Some((0..x.shape.len()).fold(x.clone(), padded));
        }
        _ => return None,
    };
    Some(picked(x, axis, &places))
}

/// `x[mask]`, for a mask of its shape.
pub fn selected(x: &Array, mask: &Array) -> Array {
    let cells: Vec<Cell> =
        x.cells.iter().zip(&mask.cells).filter(|(_, it)| it.value != 0.0).map(|(&cell, _)| cell).collect();
    Array { shape: vec![cells.len()], cells, ..*x }
}

/// A reduction with `where`, or with `by` and its `size`, over all axes or along one.
pub fn grouped(name: &str, x: &Array, over: &Over, mask: Option<&Array>, keys: Option<(&Array, usize)>) -> Array {
    let reduced = |axis: &usize| over.axes.contains(axis);
    let (mut shape, size) = (x.shape.clone(), keys.map_or(1, |(_, size)| size));
    over.axes.iter().for_each(|&axis| shape[axis] = if axis == over.axes[0] { size } else { 1 });
    let results = Array { shape, cells: Vec::new(), ..*x };
    let (units, strides) = (results.strides(), x.strides());
    let keys = keys.map(|(keys, _)| {
        let later = if over.axes.len() == 1 { x.shape.len() - 1 - over.axes[0] } else { 0 };
        Array { shape: [&keys.shape[..], &vec![1; later]].concat(), ..keys.clone() }.broadcast(&x.shape)
    });
    let (mask, mut groups) =
        (mask.map(|mask| mask.broadcast(&x.shape)), vec![Vec::new(); results.shape.iter().product()]);
    for at in (0..x.cells.len()).filter(|&at| mask.as_ref().is_none_or(|mask| mask.cells[at].value != 0.0)) {
        let kept = (0..x.shape.len()).filter(|axis| !reduced(axis));
        let row: usize = kept.map(|axis| at / strides[axis] as usize % x.shape[axis] * units[axis] as usize).sum();
        let key = keys.as_ref().map_or(0, |keys| keys.cells[at].value as usize);
        groups[row + key * units[over.axes[0]] as usize].push(at);
    }
    let whole = Over { axes: vec![0], keepdims: false };
    let of = |cells: Vec<Cell>| reduce(name, &Array { shape: vec![cells.len()], cells, ..*x }, &whole, 0.0).unwrap();
    let result = |group: &Vec<usize>| match (name, &group[..]) {
        ("sum" | "count_nonzero" | "any", []) => Cell::exact(0.0),
        ("prod" | "all", []) => Cell::exact(1.0),
        ("max" | "logsumexp", []) => Cell::exact(f64::NEG_INFINITY),
        ("min", []) => Cell::exact(f64::INFINITY),
        ("argmin" | "argmax", []) => Cell::exact(-1.0),
        (_, []) => Cell::exact(f64::NAN),
        _ => {
            let cell = of(group.iter().map(|&at| x.cells[at]).collect()).cells[0];
            if !name.starts_with("arg") {
                return cell;
            }
            let (at, axis) = (group[cell.value as usize], over.axes[0]);
            let index = if over.axes.len() == 1 { at / strides[axis] as usize % x.shape[axis] } else { at };
            Cell { value: index as f64, ..cell }
        }
    };
    let dtype: DType = of(vec![Cell::exact(1.0)]).dtype;
    let stays = |axis: &usize| over.keepdims || !reduced(axis) || (keys.is_some() && *axis == over.axes[0]);
    let shape = (0..x.shape.len()).filter(stays).map(|axis| results.shape[axis]).collect();
    Array { dtype, weak: false, shape, cells: groups.iter().map(result).collect() }
}
