//! What each function of real numbers means for complex ones. One that is not here, nor `Generic`, is refused.

use std::f64::consts::{LN_2, LOG2_E, LOG10_E};

use super::functions::Complex;
use super::product::ComplexProduct;
use super::real::build;
use crate::bind::Binder;
use crate::bind::args::Args;
use crate::bind::promotion::{Typing, promote};
use crate::bind::rules::formula;
use crate::bind::value::Value;
use crate::diagnostic::{Checked, mistake};
use crate::dtype::DType;
use crate::ir::Ty;
use crate::reducer::Reducer;
use crate::tree::{Function, Parameters};

/// NumPy multiplies out whole powers below this.
const MAX_WHOLE_POWER: f64 = 100.0;

impl Binder<'_> {
    pub(in crate::bind) fn of_complex(&mut self, function: Function, args: &Args) -> Checked<Value> {
        use Function::*;
        // The rules below pass the options on with each part, and would come back here with a complex one.
        let Parameters { names, required, .. } = function.parameters();
        for name in names[required..].iter().filter(|&&name| function != Clip && name != "initial") {
            let mut is_complex = false;
            args.or_none(name).walk(&mut |inner| is_complex |= matches!(inner, Value::Complex(_)))?;
            if is_complex {
                return Err(mistake!(Type, "the `{name}` of `{}` cannot be complex", args.name));
            }
        }
        let first = &self.data(&args[0])?;
        match function {
            Add => self.complex_map(args, |z| z[0] + z[1]),
            Subtract => self.complex_map(args, |z| z[0] - z[1]),
            Multiply => self.complex_map(args, |z| z[0] * z[1]),
            Divide => self.complex_map(args, |z| z[0] / z[1]),
            Square => self.complex_map(args, |z| z[0] * z[0]),
            Power => self.complex_power(args),
            Conj => self.complex_map(args, |z| z[0].conj()),
            Sign => self.complex_map(args, |z| z[0].sign()),
            Sqrt => self.complex_map(args, |z| z[0].sqrt()),
            Exp => self.complex_map(args, |z| z[0].exp()),
            Exp2 => self.complex_map(args, |z| z[0].scaled(LN_2).exp()),
            Expm1 => self.complex_map(args, |z| z[0].expm1()),
            Log => self.complex_map(args, |z| z[0].log()),
            Log2 => self.complex_map(args, |z| z[0].log().scaled(LOG2_E)),
            Log10 => self.complex_map(args, |z| z[0].log().scaled(LOG10_E)),
            Log1p => self.complex_map(args, |z| z[0].log1p()),
            Sinh => self.complex_map(args, |z| z[0].sinh()),
            Cosh => self.complex_map(args, |z| z[0].cosh()),
            Tanh => self.complex_map(args, |z| z[0].tanh()),
            Sin => self.complex_map(args, |z| z[0].times_i().sinh().over_i()),
            Cos => self.complex_map(args, |z| z[0].times_i().cosh()),
            Tan => self.complex_map(args, |z| z[0].times_i().tanh().over_i()),
            Negative | Positive | Round | Rint | NanToNum => {
                self.each_part(first, |it, part| it.apply(function, &args.on(part)))
            }

            Abs => Ok(formula!(self, Hypot(Real(first), Imag(first)))),
            IsNan | IsInf | IsFinite | Equal | NotEqual => {
                let operands = args.all().map(|operand| self.parts_as(operand, args)).collect::<Checked<Vec<_>>>()?;
                let [re, im] =
                    [0, 1].map(|at| self.call(function, &operands.iter().map(|it| &it[at]).collect::<Vec<_>>()));
                let either = if matches!(function, IsFinite | Equal) { LogicalAnd } else { LogicalOr };
                self.call(either, &[&re?, &im?])
            }
            LogicalAnd | LogicalOr | LogicalXor | LogicalNot => {
                let truths = args.all().map(|operand| self.nonzero(operand)).collect::<Checked<Vec<_>>>()?;
                self.call(function, &truths.iter().collect::<Vec<_>>())
            }
            Where => self.complex_select(args),
            Any | All | CountNonzero => {
                let truths = self.nonzero(first)?;
                self.apply(function, &args.on(&truths))
            }
            Sum | Mean | Prod | Var | Std | NanSum | NanMean | NanProd | NanVar | NanStd => {
                self.complex_reduction(function, args)
            }

            Less | LessEqual | Greater | GreaterEqual | Minimum | Maximum | Fmin | Fmax | Clip | Min | Max | Argmin
            | Argmax | Ptp | NanMin | NanMax | NanArgmin | NanArgmax | Median | NanMedian | Quantile | NanQuantile
            | Percentile | NanPercentile | Topk | Sort | Argsort | Partition | Argpartition | SortInPlace
            | PartitionInPlace => {
                let error = mistake!(Type, "`{}` needs an order, and complex numbers have none", args.name);
                Err(error.with_hint("compare `abs(z)` or `z.real`"))
            }
            _ => Err(mistake!(Type, "`{}` does not take complex numbers", args.name)),
        }
    }

    /// The type of the parts that these operands are computed in.
    fn part_type(&self, operands: &[&Value]) -> Checked<DType> {
        Ok(self.working_type("", Typing::Any, &self.types_of(operands)?)?.part())
    }

    /// The parts of `operand`, in the type that all the call's operands are computed in.
    fn parts_as(&mut self, operand: &Value, args: &Args) -> Checked<[Value; 2]> {
        let (dtype, [re, im]) = (self.part_type(&args.all().collect::<Vec<_>>())?, self.parts(operand)?);
        Ok([self.combine(&[(&re, dtype)], |_, x| x[0])?, self.combine(&[(&im, dtype)], |_, x| x[0])?])
    }

    fn complex_map(&mut self, args: &Args, formula: impl for<'z> Fn(&[Complex<'z>]) -> Complex<'z>) -> Checked<Value> {
        let operands: Vec<&Value> = args.all().collect();
        self.complex_formula(&operands, self.part_type(&operands)?, formula)
    }

    /// A formula of each element, with parts of type `dtype`.
    pub(super) fn complex_formula(
        &mut self,
        operands: &[&Value],
        dtype: DType,
        formula: impl for<'z> Fn(&[Complex<'z>]) -> Complex<'z>,
    ) -> Checked<Value> {
        let parts = operands.iter().map(|operand| self.parts(operand)).collect::<Checked<Vec<_>>>()?;
        let typed: Vec<(&Value, DType)> = parts.iter().flatten().map(|part| (part, dtype)).collect();
        let [re, im] = [0, 1].map(|part| {
            self.combine(&typed, |ir, vals| {
                build(ir, vals, |x| {
                    let z = formula(&x.chunks(2).map(|z| Complex { re: z[0], im: z[1] }).collect::<Vec<_>>());
                    [z.re, z.im][part].val
                })
            })
        });
        Ok(self.pair([re?, im?]))
    }

    fn complex_power(&mut self, args: &Args) -> Checked<Value> {
        match self.known(&args[1]) {
            Some(0.5) => self.complex_map(args, |z| z[0].sqrt()),
            Some(whole) if whole.fract() == 0.0 && whole.abs() < MAX_WHOLE_POWER => {
                self.complex_map(args, |z| z[0].whole_power(whole as i32))
            }
            _ => self.complex_map(args, |z| z[0].pow(z[1])),
        }
    }

    fn complex_select(&mut self, args: &Args) -> Checked<Value> {
        let (condition, a, b) = (self.nonzero(&args[0])?, &args[1], &args[2]);
        if !self.type_of(a)?.dtype.is_complex() && !self.type_of(b)?.dtype.is_complex() {
            return Ok(formula!(self, Where(condition, a, b)));
        }
        let mut dtype = self.part_type(&[a, b])?;
        if !matches!(condition, Value::Weak(_)) && self.type_of(a)?.weak && self.type_of(b)?.weak {
            dtype = self.settled(dtype, []);
        }
        let (a, b) = (self.parts(a)?, self.parts(b)?);
        // Each part is given every operand, as a real one's imaginary part is a number and lacks its shape.
        let operands: Vec<_> =
            [(&condition, DType::Bool)].into_iter().chain(a.iter().chain(&b).map(|it| (it, dtype))).collect();
        let [re, im] = [0, 1].map(|at| self.combine(&operands, |ir, x| ir.select(x[0], x[1 + at], x[3 + at])));
        Ok(self.pair([re?, im?]))
    }

    fn complex_reduction(&mut self, function: Function, args: &Args) -> Checked<Value> {
        use Function::*;
        let is_spread = matches!(function, Var | Std | NanVar | NanStd);
        let dtype = args.dtype()?.map(|dtype| if is_spread { promote(dtype, DType::C64) } else { dtype });
        let (mut z, args) = (self.as_type(&args[0], dtype)?, &args.without("dtype"));
        let dtype = self.own_type(&z)?;
        let initial = args.get("initial").map(|initial| self.cast(initial, dtype)).transpose()?;
        if !dtype.is_complex() {
            return self.apply(function, &args.on(&z).with("initial", initial.as_ref()));
        }
        if matches!(function, NanSum | NanMean | NanProd | NanVar | NanStd) {
            // An element is skipped whole if either part is NaN.
            let skipped = if function == NanProd { [1.0, 0.0] } else { [f64::NAN; 2] }.map(|part| self.constant(part));
            z = formula!(self, Where(IsNan(z), (self.pair(skipped)), z));
        }
        match function {
            Prod | NanProd => {
                let parts = self.parts(&z)?;
                let (space, parts) = self.space(args, &parts)?;
                let (dtype, ty) = (parts[0].dtype, Ty::of(parts[0].dtype));
                let [re, im] = [0, 1].map(|part| {
                    let reducer = Reducer::new(ComplexProduct(ty)).selecting(part);
                    let val = self.fold(&space, reducer, &[parts[0].val, parts[1].val], ty);
                    self.result(args, &space, (val, dtype))
                });
                let product = self.pair([re?, im?]);
                initial.map_or(Ok(product.clone()), |initial| self.call(Multiply, &[&initial, &product]))
            }
            _ if is_spread => {
                let variance = if matches!(function, Var | Std) { Var } else { NanVar };
                let [re, im] = self.parts(&z)?.map(|part| self.apply(variance, &args.on(&part)));
                let total = self.call(Add, &[&re?, &im?])?;
                if function == variance { Ok(total) } else { self.call(Sqrt, &[&total]) }
            }
            _ => {
                let (parts, starts) = (self.parts(&z)?, initial.map(|initial| self.parts(&initial)).transpose()?);
                let [re, im] = [0, 1].map(|part| {
                    let start = starts.as_ref().map(|starts| &starts[part]);
                    self.apply(function, &args.on(&parts[part]).with("initial", start))
                });
                Ok(self.pair([re?, im?]))
            }
        }
    }
}
