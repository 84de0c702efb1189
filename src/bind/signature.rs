//! All that binding knows of a call. Together with the tree, it decides the graph.

use smallvec::SmallVec;

use crate::dtype::DType;
use crate::graph::InputBuffer;
use crate::layout::Layout;
use crate::tree::Number;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Signature {
    /// One for each of the tree's inputs. Leaf `i` of `Graph::numbers` is the `F64` value of input `i`.
    pub inputs: Vec<Input>,
    pub buffers: Vec<InputBuffer>,
    /// Outputs that go into the caller's arrays. `OutputValue::Updated` numbers these after `inputs`.
    pub destinations: Vec<(usize, View)>,
    pub options: Options,
    /// The sizes that only the data knows, in the order in which the program comes to need them. They are inline, as
    /// every call compares them, and AVX-512's `memcmp` stalls on the dangling pointer of an empty `Vec`.
    pub answers: SmallVec<[i64; 2]>,
}

/// An integer's value is here because it may be an axis or a bound, or too large for the array it meets. It still
/// reaches kernels as a parameter, so a new value plans again but does not compile again.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Input {
    Array(View),
    Float,
    Int(i128),
    Bool(bool),
    /// An error, unless the name has a built-in value.
    Unbound,
}

impl From<Number> for Input {
    fn from(number: Number) -> Input {
        match number {
            Number::Bool(value) => Input::Bool(value),
            Number::Int(value) => Input::Int(value),
            Number::Float(_) => Input::Float,
        }
    }
}

/// An array in one of [`Signature::buffers`], whose type it has. Its layout has passed `Layout::check`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct View {
    pub buffer: usize,
    pub dtype: DType,
    pub layout: Layout,
}

impl View {
    /// Its layout in the graph's buffer, which is of real numbers: a complex array's two parts are a last axis.
    pub fn real_layout(&self) -> Layout {
        if self.dtype.is_complex() { self.layout.with_parts() } else { self.layout.clone() }
    }
}

impl InputBuffer {
    /// As the graph has it.
    pub fn of_reals(self) -> InputBuffer {
        InputBuffer { dtype: self.dtype.part(), ..self }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Options {
    /// Only float64 data makes a float64 result.
    pub float32: bool,
    pub reproducible: bool,
    /// The device has no float64, so a program that needs it is refused.
    pub lacks_float64: bool,
}
