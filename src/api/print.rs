//! Tensors as text, laid out as NumPy does. Only the elements that are shown are read from the device.

use std::fmt;

use half::{bf16, f16};

use super::{Outputs, Tensor};
use crate::driver::Read;
use crate::dtype::DType;
use crate::error::Result;
use crate::tree::Number;

/// An array with more elements than this shows only the ends of each axis.
const SHOWN_WHOLE: usize = 200;
const ENDS: usize = 3;
const LINE: usize = 100;

/// The indices that are shown along an axis.
fn shown(extent: usize, size: usize) -> impl Iterator<Item = usize> + Clone {
    let elided = size > SHOWN_WHOLE && extent > 2 * ENDS;
    if elided { [0..ENDS, extent - ENDS..extent] } else { [0..extent, 0..0] }.into_iter().flatten()
}

/// An element, with `precision` decimals or else the fewest digits that tell it from its neighbours.
fn element(number: Number, dtype: DType, precision: Option<usize>) -> String {
    match (number, precision) {
        (Number::Float(value), Some(precision)) => format!("{value:.precision$}").to_lowercase(),
        (Number::Float(value), None) => format!("{:?}", shortest(value, dtype)).to_lowercase(),
        _ => number.to_string(),
    }
}

/// The `f64` with the shortest decimal form among those that round to `value` in `dtype`. Digits before the point are
/// kept, as 8200 would pass for another number than 8192.
fn shortest(value: f64, dtype: DType) -> f64 {
    let rounded: fn(f64) -> f64 = match dtype {
        DType::F16 => |value| f16::from_f64(value).into(),
        DType::BF16 => |value| bf16::from_f64(value).into(),
        DType::F32 => |value| (value as f32).into(),
        _ => return value,
    };
    // From here on, a float is printed with an exponent.
    let plain = value.abs() < 1e16;
    let decimals = (0..9).filter_map(|digits| format!("{value:.digits$e}").parse::<f64>().ok());
    let mut faithful = decimals.filter(|&decimal| !plain || decimal.trunc() == value.trunc());
    faithful.find(|&decimal| rounded(decimal) == value).unwrap_or(value)
}

impl Tensor {
    /// The elements that are shown, in row-major order.
    fn cells(&self, precision: Option<usize>) -> Result<Vec<String>> {
        let width = self.dtype().size();
        let offsets =
            self.shape().iter().zip(self.strides()).fold(vec![self.byte_offset()], |starts, (&extent, &stride)| {
                let steps = shown(extent, self.size()).map(|index| (index as isize * stride * width as isize) as i64);
                starts
                    .into_iter()
                    .flat_map(|start| steps.clone().map(move |step| start.wrapping_add_signed(step)))
                    .collect()
            });
        let mut bytes = vec![0; offsets.len() * width];
        if offsets.len() == self.size() && self.0.layout.is_contiguous() {
            self.read(&mut bytes)?;
        } else {
            let read = |(data, offset)| Read { from: &self.0.lease, offset, data };
            self.device()
                .runtime()
                .driver
                .read(&mut bytes.chunks_mut(width).zip(offsets).map(read).collect::<Vec<_>>())?;
        }
        let dtype = self.dtype().part();
        let part = |bytes| element(Number::from_bytes(dtype, bytes), dtype, precision);
        let cell = |bytes| match <[u8]>::split_at(bytes, dtype.size()) {
            (real, []) => part(real),
            (real, imaginary) => {
                let imaginary = part(imaginary);
                format!("{}{}{imaginary}j", part(real), if imaginary.starts_with('-') { "" } else { "+" })
            }
        };
        Ok(bytes.chunks(width).map(cell).collect())
    }

    /// Whether its values are few enough to follow its type on one line.
    fn is_short(&self) -> bool {
        self.size() == 0 || self.shape().len() <= 1 && self.size() <= 2 * ENDS
    }
}

/// Its values, with only the ends of each axis if there are over 200. It waits for the device, and takes a precision, as
/// in `{:.2}`. If they cannot be read, it shows why.
impl fmt::Display for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.size() == 0 {
            return f.write_str("[]");
        }
        let mut parts = match self.cells(f.precision()) {
            Ok(cells) => cells,
            Err(error) => return write!(f, "<{error}>"),
        };
        let width = if self.is_short() { 0 } else { parts.iter().map(String::len).max().unwrap_or(0) };
        parts.iter_mut().for_each(|cell| *cell = format!("{cell:>width$}"));
        // From the innermost axis out, each run of parts becomes one part in brackets.
        for (inner_axes, (depth, &extent)) in self.shape().iter().enumerate().rev().enumerate() {
            let count = shown(extent, self.size()).count();
            let between = format!(",{}{}", "\n".repeat(inner_axes.clamp(1, 2)), " ".repeat(depth + 1));
            let per_line = if inner_axes == 0 { (LINE / (width + 2)).max(1) } else { 1 };
            let bracket = |run: &[String]| {
                let mut run: Vec<&str> = run.iter().map(String::as_str).collect();
                if count < extent {
                    run.insert(ENDS, "...");
                }
                format!("[{}]", run.chunks(per_line).map(|line| line.join(", ")).collect::<Vec<_>>().join(&between))
            };
            parts = parts.chunks(count).map(bracket).collect();
        }
        f.write_str(&parts[0])
    }
}

/// A tensor's type and shape, and then its values.
struct Typed<'a>(&'a Tensor);

impl fmt::Display for Typed<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0.shape() {
            [] => write!(f, "{} = ", self.0.dtype())?,
            shape => write!(f, "{}{shape:?} ={}", self.0.dtype(), if self.0.is_short() { " " } else { "\n" })?,
        }
        self.0.fmt(f)
    }
}

/// Its device, type, shape and values.
impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Tensor(on {}, {})", self.device().info().name, Typed(self))
    }
}

/// Each output's name, type, shape and values, as `fusefold eval` prints them.
impl fmt::Display for Outputs {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (at, (name, tensor)) in self.iter().enumerate() {
            write!(f, "{}{name}: ", if at == 0 { "" } else { "\n" })?;
            Typed(tensor).fmt(f)?;
        }
        Ok(())
    }
}
