//! The means to write one kernel: names, blocks, variables, and the parameters and bindings that it turns out to need.

use indexmap::{IndexMap, IndexSet};
use rustc_hash::FxHashMap;

use super::line::Runs;
use super::memory::{Vector, Wanted};
use super::merge::Held;
use super::setup::Setup;
use super::{Atomic, Binding, Declared, Kernel, Memory, Name, Stmt};
use crate::dtype::DType;
use crate::ir::{Ir, Op, Scalar, Ty, Val};
use crate::plan::BufferId;
use crate::reducer::{Field, Reducer, State};

/// What a scalar parameter holds. Each launch works out the value for its piece of the space.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Parameter {
    Extent(usize),
    Tiles(usize),
    /// Along this axis, for the accesses that have this stride there.
    Stride(usize, i64),
    /// Where this route starts in its binding, less the part that the kernel knows.
    Offset(usize),
    /// The offset of the tiling's `Skew`.
    Skew,
    /// The last vector of this many bytes in this region.
    Last(usize, u64),
    /// The first value of this `Operand::Index`.
    Index(usize),
    Number(usize),
    Splits,
    /// The groups that the tiling has, where fewer are launched.
    Groups,
    /// The partial states of one result, over all launches; and the first that this launch writes.
    Slots,
    FirstSlot,
    /// The groups that share the kept tiles; and the partial states of a column that earlier launches wrote.
    Bands,
    FirstBand,
    /// 1 in the first launch that waits on a flag, and 0 in the others.
    FirstUnderFlag,
    Size(Scalar),
}

/// What a binding holds.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Bound {
    Region(usize),
    Partials,
    Counters,
    Flag,
    Fallbacks,
    Faults,
    /// The tables or lists in this buffer, as words.
    Table(BufferId),
    /// The groups' own tables in this buffer.
    Private(BufferId),
}

/// A finished kernel, with what each of its parameters and bindings stands for.
pub struct Written {
    pub kernel: Kernel,
    pub parameters: Vec<Parameter>,
    pub bindings: Vec<Bound>,
}

pub struct Writer<'a> {
    pub setup: &'a Setup<'a>,
    pub kernel: Kernel,
    outer_blocks: Vec<Vec<Stmt>>,
    parameters: IndexMap<(Parameter, Ty), Val>,
    bindings: IndexSet<Bound>,
    pub known: Known,
    /// The group's section of the tables, where they are cut up.
    pub section: Option<Val>,
    /// The words of the shared array that threads may still be reading.
    pub shared_in_use: u32,
}

/// What the statements of the blocks that are open have given, and need not be done again.
#[derive(Clone, Default)]
pub struct Known {
    pub loads: FxHashMap<Wanted, Val>,
    /// The words of each vector. Like `loads`, they are of one place, so a block that moves it forgets them at its end.
    pub vectors: IndexMap<Vector, Vec<Val>>,
    /// By the number of an operation along an axis and a block's operands, the results at each of its points.
    pub lines: FxHashMap<(u32, Runs), Vec<Vec<Val>>>,
}

/// What carries some states through a loop.
pub struct Carried(Vec<Vec<Slot>>);

enum Slot {
    Variable(Name),
    Constant(Val),
}

/// Whether a compiler may unroll a loop.
#[derive(Clone, Copy, PartialEq)]
pub enum Unrolling {
    Allowed,
    Never,
}

impl<'a> Writer<'a> {
    pub fn new(setup: &'a Setup<'a>, entry: &str) -> Writer<'a> {
        let names = ["lane", "group"].map(|hint| Declared { hint: hint.into(), ty: Ty::U32 }).into();
        let (local_size, cluster) = (setup.tiling.local_size(), setup.tiling.cluster);
        Writer {
            setup,
            kernel: Kernel {
                entry: entry.into(),
                local_size,
                cluster,
                occupancy: setup.tiling.occupancy,
                waits: setup.tiling.early_launch,
                ir: Ir::for_kernel(),
                names,
                ..Kernel::default()
            },
            outer_blocks: Vec::new(),
            parameters: IndexMap::new(),
            bindings: IndexSet::new(),
            known: Known::default(),
            section: None,
            shared_in_use: 0,
        }
    }

    pub fn finish(self) -> Written {
        let parameters = self.parameters.into_keys().map(|(parameter, _)| parameter).collect();
        Written { kernel: self.kernel, parameters, bindings: self.bindings.into_iter().collect() }
    }

    pub fn ir(&mut self) -> &mut Ir {
        &mut self.kernel.ir
    }

    pub fn uint(&mut self, number: impl Into<i128>) -> Val {
        self.ir().int(Ty::U32, number)
    }

    pub fn lane(&mut self) -> Val {
        self.ir().input(Kernel::LANE, Ty::U32)
    }

    pub fn push(&mut self, statement: Stmt) {
        self.kernel.body.push(statement);
    }

    pub fn comment(&mut self, text: &str) {
        self.push(Stmt::Comment(text.into()));
    }

    pub fn name(&mut self, hint: impl Into<String>, ty: Ty) -> (Name, Val) {
        let name = self.kernel.names.len();
        self.kernel.names.push(Declared { hint: hint.into(), ty });
        (name, self.ir().input(name, ty))
    }

    /// Adds the statement that `make` builds around a new name, and gives that name's value.
    pub fn define(&mut self, hint: impl Into<String>, ty: Ty, make: impl FnOnce(Name) -> Stmt) -> Val {
        let (name, value) = self.name(hint, ty);
        self.push(make(name));
        value
    }

    /// `value`, under a name for the reader unless it is a constant or has one.
    pub fn named(&mut self, hint: impl Into<String>, value: Val) -> Val {
        let node = self.kernel.ir.node(value);
        if node.args().is_empty() { value } else { self.define(hint, node.ty, |name| Stmt::Let(name, value)) }
    }

    /// A `U32` that follows from sizes.
    pub fn size(&mut self, size: u64) -> Val {
        self.parameter(Parameter::Size(Scalar::int(Ty::U32, size.into())), Ty::U32)
    }

    pub fn load_word(&mut self, hint: &str, bound: Bound, index: Val) -> Val {
        let binding = self.binding(bound);
        self.define(hint, Ty::U32, |name| Stmt::Load { words: vec![name], binding, index })
    }

    pub fn load_shared(&mut self, hint: &str, array: usize, index: Val) -> Val {
        self.define(hint, Ty::U32, |name| Stmt::SharedLoad { name, array, index, peer: None })
    }

    /// Applies `op` to a word atomically, and gives what the word was.
    pub fn update(&mut self, op: Atomic, memory: Memory, index: Val, value: Val) -> Val {
        self.define("old", Ty::U32, |name| Stmt::Atomic { old: Some(name), op, memory, index, value })
    }

    /// The same where nothing waits for the answer.
    pub fn send(&mut self, op: Atomic, memory: Memory, index: Val, value: Val) {
        self.push(Stmt::Atomic { old: None, op, memory, index, value });
    }

    pub fn parameter(&mut self, parameter: Parameter, ty: Ty) -> Val {
        if let Some(&value) = self.parameters.get(&(parameter, ty)) {
            return value;
        }
        let hint = match parameter {
            Parameter::Extent(axis) => format!("extent{axis}"),
            Parameter::Tiles(axis) => format!("tiles{axis}"),
            Parameter::Stride(axis, _) => format!("stride{axis}"),
            Parameter::Offset(route) => format!("{}_offset", self.setup.regions[self.setup.routes[route].region].hint),
            Parameter::Last(region, _) => format!("{}_last", self.setup.regions[region].hint),
            Parameter::Skew => "skew".into(),
            Parameter::Index(_) => "first_index".into(),
            Parameter::Number(_) => "number".into(),
            Parameter::Splits => "splits".into(),
            Parameter::Groups => "groups".into(),
            Parameter::Slots => "slots".into(),
            Parameter::FirstSlot => "first_slot".into(),
            Parameter::Bands => "bands".into(),
            Parameter::FirstBand => "first_band".into(),
            Parameter::FirstUnderFlag => "counted".into(),
            Parameter::Size(_) => "size".into(),
        };
        let (name, value) = self.name(hint, ty);
        self.kernel.parameters.push(name);
        self.parameters.insert((parameter, ty), value);
        value
    }

    pub fn binding(&mut self, bound: Bound) -> usize {
        let (at, new) = self.bindings.insert_full(bound);
        if new {
            let scratch = |hint: &str| Binding {
                hint: hint.into(),
                dtype: DType::U32,
                writable: true,
                coherent: self.setup.tiling.one_launch,
            };
            self.kernel.bindings.push(match bound {
                Bound::Region(region) => {
                    let region = &self.setup.regions[region];
                    Binding {
                        hint: region.hint.clone(),
                        dtype: region.dtype,
                        writable: region.written,
                        coherent: false,
                    }
                }
                Bound::Partials => scratch("partials"),
                Bound::Counters => scratch("counters"),
                Bound::Flag => Binding { writable: false, coherent: false, ..scratch("flag") },
                Bound::Fallbacks => Binding { coherent: false, ..scratch("fallbacks") },
                Bound::Table(_) => Binding { coherent: false, ..scratch("tables") },
                Bound::Private(_) => Binding { coherent: true, ..scratch("tables") },
                Bound::Faults => Binding { coherent: false, ..scratch("faults") },
            });
        }
        at
    }

    /// The statements that `write` adds, as a block of their own.
    pub fn block(&mut self, write: impl FnOnce(&mut Self)) -> Vec<Stmt> {
        let known = self.known.clone();
        self.outer_blocks.push(std::mem::take(&mut self.kernel.body));
        write(self);
        self.known = known;
        std::mem::replace(&mut self.kernel.body, self.outer_blocks.pop().expect("pushed above"))
    }

    pub fn branch(&mut self, condition: Val, then: impl FnOnce(&mut Self), otherwise: impl FnOnce(&mut Self)) {
        match self.kernel.ir.as_constant(condition) {
            Some(known) if known.bits != 0 => then(self),
            Some(_) => otherwise(self),
            None => {
                let (then, otherwise) = (self.block(then), self.block(otherwise));
                self.push(Stmt::If { condition, then, otherwise });
            }
        }
    }

    pub fn when(&mut self, condition: Val, then: impl FnOnce(&mut Self)) {
        self.branch(condition, then, |_| {});
    }

    /// A loop whose `body` is given the counter.
    pub fn repeat(
        &mut self,
        hint: &str,
        range: (Val, Val, Val),
        unrolling: Unrolling,
        body: impl FnOnce(&mut Self, Val),
    ) {
        let (counter, value) = self.name(hint, Ty::U32);
        let body = self.block(|writer| body(writer, value));
        self.push(Stmt::For {
            counter,
            start: range.0,
            end: range.1,
            step: range.2,
            rolled: unrolling == Unrolling::Never,
            body,
        });
    }

    fn variable(&mut self, hint: &str, value: Val) -> Slot {
        let (name, _) = self.name(hint, self.kernel.ir.ty(value));
        self.push(Stmt::Var(name, value));
        Slot::Variable(name)
    }

    /// Variables that start as `values`.
    pub fn carry_values(&mut self, hint: &str, values: &[Val]) -> Carried {
        Carried(vec![values.iter().map(|&value| self.variable(hint, value)).collect()])
    }

    /// Variables for a running state of each of `reducers`, which start empty.
    pub fn carry_running<'r>(&mut self, reducers: impl IntoIterator<Item = &'r Reducer>) -> Carried {
        let mut variable = |field: Field| {
            let empty = self.ir().constant(field.identity);
            self.variable(field.name, empty)
        };
        Carried(reducers.into_iter().map(|reducer| reducer.fields().into_iter().map(&mut variable).collect()).collect())
    }

    /// Variables that start as settled `states`, whose constant fields stay so.
    pub fn carry_settled(&mut self, states: &[Held]) -> Carried {
        let mut slot = |(field, &value): (Field, &Val)| match self.kernel.ir.as_constant(value) {
            Some(_) => Slot::Constant(value),
            None => self.variable(field.name, value),
        };
        Carried(
            states
                .iter()
                .map(|(reducer, state)| reducer.fields().into_iter().zip(state).map(&mut slot).collect())
                .collect(),
        )
    }

    pub fn current(&mut self, carried: &Carried) -> Vec<State> {
        let mut read = |slot: &Slot| match *slot {
            Slot::Variable(var) => {
                let Declared { hint, ty } = self.kernel.names[var].clone();
                self.define(hint, ty, |name| Stmt::Read { name, var })
            }
            Slot::Constant(constant) => constant,
        };
        carried.0.iter().map(|state| state.iter().map(&mut read).collect()).collect()
    }

    pub fn assign(&mut self, carried: &Carried, states: &[State]) {
        let fields = carried.0.iter().flatten().zip(states.iter().flatten());
        let variables =
            fields.filter_map(|(slot, &value)| if let Slot::Variable(var) = *slot { Some((var, value)) } else { None });
        self.push(Stmt::Assign(variables.collect()));
    }

    /// The bits of the thread's number `of` that `mask` selects, packed together at the low end.
    pub fn gather_bits(&mut self, of: Val, mask: u32) -> Val {
        let (ir, mut packed) = (&mut self.kernel.ir, 0);
        runs(mask).fold(ir.int(Ty::U32, 0), |sum, (low, bits)| {
            let run = ir.with(Op::Shr, of, low - packed);
            let run = ir.with(Op::And, run, ((1u32 << bits) - 1) << packed);
            packed += bits;
            ir.or(sum, run)
        })
    }
}

/// The lowest bit and the length of each run of ones in `mask`.
pub fn runs(mut mask: u32) -> impl Iterator<Item = (u32, u32)> {
    std::iter::from_fn(move || {
        let low = (mask != 0).then(|| mask.trailing_zeros())?;
        let bits = (mask >> low).trailing_ones();
        mask &= !(((1 << bits) - 1) << low);
        Some((low, bits))
    })
}
