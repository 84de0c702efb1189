//! Faults in the data, such as an index out of range: mistakes that show only as a program runs.

use super::Graph;
use crate::diagnostic::Diagnostic;
use crate::ir::{ArrayOp, Op, Scalar, Ty, Val};

/// What to tell the user if a check fails.
#[derive(Clone, Debug)]
pub struct Fault {
    /// Its message may have [`Fault::VALUE`] in it.
    diagnostic: Diagnostic,
    ty: Ty,
}

impl Fault {
    /// Stands in a message for the value that failed the check.
    pub const VALUE: &str = "<value>";

    pub fn message(&self) -> &str {
        self.diagnostic.message()
    }

    /// The mistake, where the value has these bits.
    pub fn with(&self, bits: u64) -> Diagnostic {
        let value = Scalar { ty: self.ty, bits };
        let text = match self.ty {
            Ty::F32 => (value.to_float() as f32).to_string(),
            Ty::F64 => value.to_float().to_string(),
            _ => value.to_int().to_string(),
        };
        self.diagnostic.clone().reworded(|message| message.replace(Fault::VALUE, &text))
    }
}

impl PartialEq for Fault {
    fn eq(&self, other: &Fault) -> bool {
        (self.ty, self.diagnostic.to_string()) == (other.ty, other.diagnostic.to_string())
    }
}

impl Graph {
    /// `value`, but the call fails with `diagnostic` if it is computed anywhere that `holds` is false. Equal checks are
    /// one, with the first one's diagnostic, so that equal formulas stay equal.
    pub fn check(&mut self, holds: Val, value: Val, diagnostic: impl FnOnce() -> Diagnostic) -> Val {
        let ty = self.ir.ty(value);
        if holds == self.ir.bool(true) {
            return value;
        }
        let entry = self.faults.entry((holds, value));
        let number = entry.index() as u32;
        entry.or_insert_with(|| Fault { diagnostic: diagnostic(), ty });
        self.ir.make(Op::Array(ArrayOp::Check(number)), ty, &[holds, value])
    }
}
