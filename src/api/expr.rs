//! Where tensors meet expressions: a tensor has every function and operator, and an expression can be evaluated.

use std::any::Any;
use std::sync::Arc;

use super::{Call, Element, Explanation, Tensor};
use crate::dsl::{Expr, Operand, methods, operators};
use crate::dtype::DType;
use crate::error::Result;
use crate::tree::{Function, functions};

macro_rules! of_tensor {
    (methods $table:tt others $others:tt) => {
        methods!(Tensor $table);
    };
}
functions!(of_tensor);
operators!(Tensor, &Tensor);

impl From<Tensor> for Expr {
    #[track_caller]
    fn from(tensor: Tensor) -> Expr {
        Expr::holding(Operand::Tensor(tensor.0))
    }
}

impl From<&Tensor> for Expr {
    #[track_caller]
    fn from(tensor: &Tensor) -> Expr {
        tensor.clone().into()
    }
}

impl Tensor {
    /// This tensor as a lazy expression.
    #[track_caller]
    pub fn expr(&self) -> Expr {
        self.into()
    }

    /// The one that an [`Operand::Tensor`] holds.
    pub(super) fn held(held: Arc<dyn Any + Send + Sync>) -> Tensor {
        Tensor(held.downcast().expect("only a tensor is converted to such an operand"))
    }
}

impl Expr {
    /// Computes it, on the device of its first tensor or else the CPU. It does not wait for a GPU.
    pub fn eval(&self) -> Result<Tensor> {
        Ok(Call::of(std::slice::from_ref(self)).eval()?[0].clone())
    }

    /// Computes it, and reads its one element. `T` must be its type.
    pub fn item<T: Element>(&self) -> Result<T> {
        self.eval()?.item()
    }

    /// Computes it, and reads its elements in row-major order. `T` must be its type.
    pub fn to_vec<T: Element>(&self) -> Result<Vec<T>> {
        self.eval()?.to_vec()
    }

    /// How it would be computed, and why.
    pub fn explain(&self) -> Result<Explanation> {
        Call::of(std::slice::from_ref(self)).explain()
    }
}
