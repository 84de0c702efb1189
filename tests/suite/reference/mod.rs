//! A plain evaluator of program text, in float64, one whole array at a time and exactly as the formula is written.
//! It shares no code with the library. Each element carries a bound on the error that rounding allows, so a
//! comparison is as strict as the formula's conditioning permits.

mod elementwise;
mod indexed;
mod ordered;
mod reduce;
mod text;

use fusefold::DType;
use half::{bf16, f16};
pub use text::{evaluate, meets_float64};

/// A true value, and how far from it a right answer may be. An infinite slack means that any answer is right, as for a
/// comparison that rounding could tip either way.
#[derive(Clone, Copy, Debug)]
pub struct Cell {
    pub value: f64,
    pub slack: f64,
}

impl Cell {
    pub fn exact(value: f64) -> Cell {
        Cell { value, slack: 0.0 }
    }

    pub fn allows(self, got: f64) -> bool {
        let same = got == self.value || got.is_nan() && self.value.is_nan();
        same || self.slack == f64::INFINITY || (got - self.value).abs() <= self.slack
    }

    /// After an operation in `dtype` that is good to `ulps`.
    fn rounded(self, dtype: DType, ulps: f64) -> Cell {
        let Cell { value, slack } = self;
        if !dtype.is_float() {
            // Past 2^53 a float64 no longer holds every integer.
            let known = slack == 0.0 && value.abs() < 2f64.powi(53);
            let wrapped = wrap(value, dtype);
            let fits = wrapped == value && value.abs() + slack < 100.0;
            let slack = if known && wrapped.abs() < 2f64.powi(53) || fits { slack } else { f64::INFINITY };
            return Cell { value: wrapped, slack };
        }
        let (largest, smallest) = match dtype {
            DType::F64 => (f64::MAX, f64::MIN_POSITIVE),
            _ => (f32::MAX.into(), f32::MIN_POSITIVE.into()),
        };
        if !value.is_finite() {
            return self;
        }
        if value.abs() - slack > 1.01 * largest {
            return Cell::exact(value * f64::INFINITY);
        }
        // Some devices flush subnormals.
        let flushed = if value != 0.0 && value.abs() < smallest { smallest } else { 0.0 };
        let slack = slack + ulps * epsilon(dtype) * value.abs() + flushed;
        Cell { value, slack: if value.abs() + slack > largest { f64::INFINITY } else { slack } }
    }
}

/// One unit in the last place of 1, in the type that `dtype` is computed in.
fn epsilon(dtype: DType) -> f64 {
    // This evaluator's own rounding counts in float64.
    if dtype == DType::F64 { 2.0 * f64::EPSILON } else { f32::EPSILON.into() }
}

fn is_signed(dtype: DType) -> bool {
    matches!(dtype, DType::I8 | DType::I16 | DType::I32 | DType::I64)
}

fn wrap(value: f64, dtype: DType) -> f64 {
    let spare = 128 - 8 * dtype.size();
    match dtype {
        DType::Bool => f64::from(value != 0.0),
        _ if is_signed(dtype) => ((value as i128) << spare >> spare) as f64,
        _ => (((value as i128) << spare) as u128 >> spare) as f64,
    }
}

/// The nearest value that `dtype` holds.
pub fn representable(value: f64, dtype: DType) -> f64 {
    // `half` drops the low word, and so sees ties that are none. Its lowest remaining bit now says if any was set.
    let sticky = f64::from_bits((value.to_bits() >> 32 | u64::from(value.to_bits() as u32 != 0)) << 32);
    match dtype {
        DType::F16 => f16::from_f64(sticky).into(),
        DType::BF16 => bf16::from_f64(sticky).into(),
        DType::F32 => (value as f32).into(),
        DType::F64 => value,
        _ => wrap(value, dtype),
    }
}

/// A row-major array.
#[derive(Clone, Debug)]
pub struct Array {
    pub dtype: DType,
    /// Whether it is a bare number, which takes the type of what it meets.
    pub weak: bool,
    pub shape: Vec<usize>,
    pub cells: Vec<Cell>,
}

impl Array {
    pub fn new(dtype: DType, shape: &[usize], values: impl IntoIterator<Item = f64>) -> Array {
        let cells: Vec<_> = values.into_iter().map(|value| Cell::exact(representable(value, dtype))).collect();
        assert_eq!(cells.len(), shape.iter().product::<usize>());
        Array { dtype, weak: false, shape: shape.to_vec(), cells }
    }

    pub fn number(dtype: DType, value: f64) -> Array {
        Array { weak: true, ..Array::new(dtype, &[], [value]) }
    }

    fn strides(&self) -> Vec<isize> {
        (1..=self.shape.len()).map(|inner| self.shape[inner..].iter().product::<usize>() as isize).collect()
    }

    /// A copy of the elements at `offset + point . strides`.
    fn gather(&self, offset: isize, shape: &[usize], strides: &[isize]) -> Array {
        let mut places = vec![offset];
        for (&extent, &stride) in shape.iter().zip(strides) {
            places = places.iter().flat_map(|&at| (0..extent as isize).map(move |step| at + step * stride)).collect();
        }
        let cells = places.into_iter().map(|at| self.cells[at as usize]).collect();
        Array { shape: shape.to_vec(), cells, ..*self }
    }

    fn broadcast(&self, shape: &[usize]) -> Array {
        let mut strides = vec![0; shape.len() - self.shape.len()];
        strides.extend(self.shape.iter().zip(self.strides()).map(|(&extent, stride)| stride * isize::from(extent > 1)));
        self.gather(0, shape, &strides)
    }

    fn transposed(&self, order: &[usize]) -> Array {
        let strides = self.strides();
        let (shape, strides): (Vec<_>, Vec<_>) = order.iter().map(|&axis| (self.shape[axis], strides[axis])).unzip();
        self.gather(0, &shape, &strides)
    }

    /// As it is written to memory: half floats are rounded here.
    fn stored(mut self) -> Array {
        if self.dtype.is_float() {
            for cell in self.cells.iter_mut().filter(|cell| cell.slack.is_finite()) {
                let value = representable(cell.value, self.dtype);
                let ends = [cell.value - cell.slack, cell.value + cell.slack].map(|end| representable(end, self.dtype));
                *cell = Cell { value, slack: ends.iter().map(|end| (end - value).abs()).fold(0.0, f64::max) };
            }
        }
        Array { weak: false, ..self }
    }
}
