//! Moving windows and convolutions. A window is a view whose strides overlap, and the planner finds the work that neighbours share.

use std::ops::Range;
use std::rc::Rc;

use super::Binder;
use super::args::Args;
use super::rules::formula;
use super::value::{Array, Value};
use crate::diagnostic::{Checked, mistake};
use crate::dtype::DType;
use crate::layout::{Layout, Shape, check_shape, resolve_axes, tuple};
use crate::tree::Function;

#[derive(Clone, Copy, PartialEq)]
pub enum Sliding {
    Convolution,
    Correlation,
}

/// `layout` with a new last axis for each window, which is given by its axis and its length.
fn windowed(layout: &Layout, windows: &[(usize, u64)]) -> Checked<Layout> {
    let mut view = layout.clone();
    for &(axis, length) in windows {
        let extent = view.shape[axis];
        if length == 0 {
            return Err(mistake!(Shape, "a window cannot be empty, and the one along axis {axis} has length 0"));
        }
        if length > extent {
            return Err(mistake!(Shape, "a window of {length} is longer than axis {axis}, which has extent {extent}"));
        }
        view.shape[axis] -= length - 1;
        view.shape.push(length);
        view.strides.push(view.strides[axis]);
    }
    check_shape(&view.shape).map(|()| view)
}

fn read_only(value: &Value) -> Value {
    match value {
        Value::Array(array) => Value::Array(Array { is_window: true, ..array.clone() }),
        Value::Complex(parts) => Value::Complex(Rc::new(parts.each_ref().map(read_only))),
        other => other.clone(),
    }
}

impl Binder<'_> {
    pub(super) fn sliding_window_view(&mut self, args: &Args) -> Checked<Value> {
        if self.flag(args, "writeable")? == Some(true) {
            let error = mistake!(Type, "a sliding window view cannot be writeable, as its windows share memory");
            return Err(error.with_hint("update the array itself, or a `.copy()` of the view"));
        }
        let (rank, lengths) = (self.rank(&args[0])?, args[1].items());
        let lengths = lengths.iter().map(|length| length.count("a window's length")).collect::<Checked<Vec<_>>>()?;
        let axes = args.get("axis").map_or(Ok((0..rank as i64).collect()), |axes| axes.integers("an axis"))?;
        if axes.len() != lengths.len() {
            let error = mistake!(Shape, "a window of shape {} cannot go along axes {}", tuple(&lengths), tuple(&axes));
            return Err(error.with_hint("give `axis` one axis for each of the window's"));
        }
        // An axis may be named more than once.
        let window = |(&axis, length)| Ok((resolve_axes(&[axis], rank)?[0], length));
        let windows = axes.iter().zip(lengths).map(window).collect::<Checked<Vec<_>>>()?;
        self.view(&args[0], |layout| windowed(layout, &windows)).map(|view| read_only(&view))
    }

    /// The operands of a call in their common type, as those of a convolution, and their shapes.
    fn factors(&mut self, args: &Args, sliding: Sliding) -> Checked<([Value; 2], [Shape; 2])> {
        let dtype = self.common_type(&[args[0].clone(), args[1].clone()])?;
        let [a, v] = [0, 1].map(|at| self.as_type(&args[at], Some(dtype)));
        let (a, mut v) = (a?, v?);
        if sliding == Sliding::Correlation {
            v = formula!(self, Flip((if dtype.is_complex() { formula!(self, Conj(v)) } else { v.clone() })));
        }
        let shapes = [self.shape_of(&a)?, self.shape_of(&v)?];
        if let Some(empty) = shapes.iter().find(|shape| shape.contains(&0)) {
            return Err(mistake!(
                Shape,
                "`{}` does not take an empty array, and one has shape {}",
                args.name,
                tuple(empty)
            ));
        }
        Ok(([a, v], shapes))
    }

    /// NumPy's `convolve` and `correlate`.
    pub(super) fn convolve_vectors(&mut self, args: &Args, sliding: Sliding) -> Checked<Value> {
        let ([a, v], shapes) = self.factors(args, sliding)?;
        if let Some(shape) = shapes.iter().find(|shape| shape.len() > 1) {
            let error = mistake!(Shape, "`{}` takes vectors, not an array of shape {}", args.name, tuple(shape));
            return Err(error.with_hint(format!("`scipy.signal.{}` takes any number of axes", args.name)));
        }
        let ([n, m], mut factors) =
            (shapes.map(|shape| shape.iter().product::<u64>()), [self.padded(&a, 1)?, self.padded(&v, 1)?]);
        let modes = if sliding == Sliding::Convolution { ["full", "same", "valid"] } else { ["valid", "same", "full"] };
        let (short, long) = (n.min(m), n.max(m));
        // NumPy correlates with the shorter one and reverses the result, which moves the middle of an even length.
        let middle = (short - u64::from(sliding == Sliding::Convolution || n >= m)) / 2;
        let part = match args.option("mode", &modes)? {
            "full" => 0..n + m - 1,
            "same" => middle..middle + long,
            _ => short - 1..long,
        };
        if n < m {
            factors.reverse();
        }
        self.convolution(&factors, &[part])
    }

    /// SciPy's, along every axis.
    pub(super) fn convolve_arrays(&mut self, args: &Args, sliding: Sliding) -> Checked<Value> {
        let ((mut factors, [a, v]), mode) =
            (self.factors(args, sliding)?, args.option("mode", &["full", "same", "valid"])?);
        args.option("method", &["auto", "direct", "fft"])?;
        let [holds, is_held] = [(&a, &v), (&v, &a)].map(|(outer, inner)| outer.iter().zip(inner).all(|(n, m)| n >= m));
        if a.len() != v.len() || (mode == "valid" && !holds && !is_held) {
            let error = mistake!(Shape, "`{}` cannot pair shapes {} and {}", args.name, tuple(&a), tuple(&v));
            return Err(error.with_hint("they need one rank, and in the mode 'valid' one must fit inside the other"));
        }
        let part = |(&n, &m): (&u64, &u64)| match mode {
            "full" => 0..n + m - 1,
            "same" => (m - 1) / 2..(m - 1) / 2 + n,
            _ => n.min(m) - 1..n.max(m),
        };
        if !holds && is_held && mode != "same" {
            factors.reverse();
        }
        self.convolution(&factors, &a.iter().zip(&v).map(part).collect::<Vec<_>>())
    }

    /// `convolve2d` and `correlate2d`. They pad for their mode, and centre a kernel of even extent on opposite sides.
    pub(super) fn convolve_images(&mut self, args: &Args, sliding: Sliding) -> Checked<Value> {
        let (image, kernel) = (self.as_type(&args[0], None)?, self.shape_of(&args[1])?);
        if self.rank(&image)? != 2 || kernel.len() != 2 || kernel.contains(&0) {
            let (image, kernel) = (tuple(&self.extents(&image)?), tuple(&kernel));
            return Err(mistake!(Shape, "`{}` takes two matrices, not shapes {image} and {kernel}", args.name));
        }
        let mode = args.option("mode", &["full", "same", "valid"])?;
        let widths = kernel.iter().map(|&taps| match (mode, sliding) {
            ("full", _) => [taps - 1; 2],
            ("same", Sliding::Convolution) => [taps / 2, (taps - 1) / 2],
            ("same", Sliding::Correlation) => [(taps - 1) / 2, taps / 2],
            _ => [0; 2],
        });
        let beyond = match args.option("boundary", &["fill", "wrap", "symm"])? {
            "fill" => (Some("constant_values"), args.get("fillvalue").cloned().unwrap_or(Value::int(0))),
            "wrap" => (Some("mode"), Value::String("wrap".into())),
            _ => (Some("mode"), Value::String("symmetric".into())),
        };
        let image = self.cast(&image, self.common_type(&[image.clone(), args[1].clone()])?)?;
        let padded =
            self.call_with(Function::Pad, vec![(None, image), (None, Value::tuple(widths.map(Value::sizes))), beyond])?;
        let function =
            if sliding == Sliding::Convolution { Function::SignalConvolve } else { Function::SignalCorrelate };
        self.call(function, &[&padded, &args[1], &Value::String("valid".into())])
    }

    /// A part along each axis of the full convolution, as a sum over the windows of `a` that are as large as `kernel`.
    fn convolution(&mut self, [a, kernel]: &[Value; 2], parts: &[Range<u64>]) -> Checked<Value> {
        let (shape, taps, dtype) = (self.shape_of(a)?, self.shape_of(kernel)?, self.own_type(a)?);
        let windows: Vec<(usize, u64)> = taps.iter().copied().enumerate().collect();
        let widths: Vec<[u64; 2]> =
            (0..shape.len()).map(|at| [taps[at] - 1 - parts[at].start, parts[at].end - shape[at]]).collect();
        let slid = |it: &mut Self, array: &Value, mode: &str| {
            let widths = Value::tuple(widths.iter().map(|&ends| Value::sizes(ends)));
            let padded = if shape.is_empty() {
                array.clone()
            } else {
                formula!(it, Pad(array, widths, (Value::String(mode.into()))))
            };
            it.view(&padded, |layout| windowed(layout, &windows))
        };
        let mut products = formula!(self, Multiply((slid(self, a, "edge")?), Flip(kernel)));
        if widths.iter().any(|&ends| ends != [0, 0]) {
            // Padding with zeros would make NaN of an infinity in the kernel.
            let everywhere = formula!(self, OnesLike(a, (Value::dtype(DType::Bool))));
            products = formula!(self, Where((slid(self, &everywhere, "constant")?), products, false));
        }
        let within = Value::sizes(shape.len() as u64..2 * shape.len() as u64);
        self.call(Function::Sum, &[&products, &within, &Value::dtype(dtype)])
    }
}
