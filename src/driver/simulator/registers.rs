//! The names and values of a kernel, for many lanes at once. A value is computed when a statement first needs it, and
//! kept until that statement's block ends.

use super::Offence;
use crate::ir::{Node, Op, Scalar, Ty, Val, eval};
use crate::kernel::{Kernel, Name};
use crate::limits::Limits;

/// The bits of a value in each lane.
#[derive(Clone, Default)]
pub struct Register {
    bits: Vec<u64>,
    /// What matters of a lane's number: nothing, where all lanes have the first one's value.
    mask: usize,
}

impl Register {
    pub fn uniform(bits: u64) -> Register {
        Register { bits: vec![bits], mask: 0 }
    }

    pub fn varying(bits: Vec<u64>) -> Register {
        Register { bits, mask: usize::MAX }
    }

    /// The sum of two `U32`s.
    pub fn plus(&self, other: &Register, lanes: usize) -> Register {
        let mask = self.mask | other.mask;
        let sum = |lane| (self.get(lane) + other.get(lane)) & u64::from(u32::MAX);
        Register { bits: (0..=(lanes - 1) & mask).map(sum).collect(), mask }
    }

    #[inline(always)]
    pub fn get(&self, lane: usize) -> u64 {
        self.bits.as_slice()[lane & self.mask]
    }
}

/// How long a register holds.
#[derive(Clone, Copy, PartialEq)]
enum Life {
    Empty,
    /// Until its block ends.
    Block,
    /// The same, or until its variable is assigned.
    Reading,
    /// It was made from a reading, and holds while there have been this many assignments.
    Derived(u64),
}

pub struct Registers<'a> {
    kernel: &'a Kernel,
    fuses: bool,
    lanes: usize,
    /// One for each name, and then one for each value.
    all: Vec<Register>,
    lives: Vec<Life>,
    /// Each value's node, and its place in `all`: a leaf has that of its name.
    nodes: Vec<Node>,
    places: Vec<usize>,
    /// The places that the open blocks have filled, in order.
    filled: Vec<usize>,
    /// For each variable, the names that have read it since it was assigned.
    readings: Vec<Vec<Name>>,
    assignments: u64,
}

impl<'a> Registers<'a> {
    pub fn new(kernel: &'a Kernel, limits: &Limits, lanes: usize) -> Registers<'a> {
        let (names, nodes) = (kernel.names.len(), Vec::from_iter(kernel.ir.nodes().copied()));
        let place = |(at, node): (usize, &Node)| if let Op::Input(name) = node.op { name as usize } else { names + at };
        let (mut all, mut lives) = (vec![Register::default(); names], vec![Life::Empty; names]);
        for node in &nodes {
            let constant = if let Op::Const(bits) = node.op { Some(Register::uniform(bits)) } else { None };
            lives.push(if constant.is_some() { Life::Block } else { Life::Empty });
            all.push(constant.unwrap_or_default());
        }
        Registers {
            kernel,
            fuses: limits.fused_multiply_add,
            lanes,
            all,
            lives,
            places: nodes.iter().enumerate().map(place).collect(),
            nodes,
            filled: Vec::new(),
            readings: vec![Vec::new(); names],
            assignments: 0,
        }
    }

    /// Opens a block, and gives what `close` takes.
    pub fn open(&self) -> usize {
        self.filled.len()
    }

    pub fn close(&mut self, block: usize) {
        self.filled.drain(block..).for_each(|place| self.lives[place] = Life::Empty);
    }

    fn fill(&mut self, place: usize, register: Register, life: Life) {
        (self.all[place], self.lives[place]) = (register, life);
        self.filled.push(place);
    }

    pub fn define(&mut self, name: Name, register: Register) {
        self.fill(name, register, Life::Block);
    }

    pub fn read(&mut self, name: Name, variable: Name) {
        self.readings[variable].push(name);
        self.fill(name, self.all[variable].clone(), Life::Reading);
    }

    pub fn assign(&mut self, variable: Name, value: Register, active: &[usize]) {
        self.assignments += 1;
        self.readings[variable].drain(..).for_each(|name| self.lives[name] = Life::Empty);
        let old = &mut self.all[variable];
        if active.len() == self.lanes {
            return *old = value;
        }
        if old.mask == 0 {
            *old = Register::varying([old.bits[0]].repeat(self.lanes));
        }
        active.iter().for_each(|&lane| old.bits[lane] = value.get(lane));
    }

    fn holds(&self, value: Val) -> bool {
        match self.lives[self.places[value.index()]] {
            Life::Empty => false,
            Life::Block | Life::Reading => true,
            Life::Derived(assignments) => assignments == self.assignments,
        }
    }

    /// `root`, in the `active` lanes at least.
    pub fn compute(&mut self, root: Val, active: &[usize]) -> Result<Register, Offence> {
        let mut stack = vec![root];
        while let Some(&value) = stack.last() {
            let (node, place) = (self.nodes[value.index()], self.places[value.index()]);
            if self.holds(value) {
                stack.pop();
            } else if node.args().is_empty() {
                let name = &self.kernel.names[place].hint;
                return Err(format!("`{name}` is used outside its block, or after its variable was assigned"));
            } else if let Some(&operand) = node.args().iter().find(|&&operand| !self.holds(operand)) {
                stack.push(operand);
            } else {
                let (args, mut register) = (node.args(), std::mem::take(&mut self.all[place]));
                let places = [0, 1, 2].map(|at| self.places[args[at % args.len()].index()]);
                let types = [0, 1, 2].map(|at| self.nodes[args[at % args.len()].index()].ty);
                register.mask = places.iter().fold(0, |mask, &place| mask | self.all[place].mask);
                let (lanes, active) = if register.mask == 0 { (1, &[0][..]) } else { (self.lanes, active) };
                if register.bits.len() != lanes {
                    register.bits = vec![0; lanes];
                }
                let operands = places.map(|place| &self.all[place]);
                Operation { node, types, operands, active }.apply(&mut register.bits, self.fuses);
                let lasts = places.iter().all(|&place| self.lives[place] == Life::Block);
                self.fill(place, register, if lasts { Life::Block } else { Life::Derived(self.assignments) });
            }
        }
        Ok(self.all[self.places[root.index()]].clone())
    }
}

/// A node on its operands, which repeat to make three.
pub struct Operation<'a> {
    pub node: Node,
    pub types: [Ty; 3],
    pub operands: [&'a Register; 3],
    pub active: &'a [usize],
}

impl Operation<'_> {
    /// Tests are built without optimisation, so the commonest operations have loops that call nothing.
    pub fn apply(&self, out: &mut [u64], fuses: bool) {
        let Operation { node: Node { op, ty, .. }, types, active, .. } = *self;
        let [(xs, x_mask), (ys, y_mask), (zs, z_mask)] = self.operands.map(|it| (&it.bits[..], it.mask));
        macro_rules! each {
            ($($name:ident),+ => $bits:expr) => {{
                let (mut at, count) = (0, active.len());
                while at < count {
                    let lane = active[at];
                    let ($($name,)+ ..) = (xs[lane & x_mask], ys[lane & y_mask], zs[lane & z_mask]);
                    out[lane] = $bits;
                    at += 1;
                }
            }};
        }
        macro_rules! single {
            ($($name:ident),+ => $value:expr) => {
                each!($($name),+ => { $(let $name = f32::from_bits($name as u32);)+ ($value).to_bits() as u64 })
            };
        }
        let width = if ty.bytes() == 4 { u32::MAX.into() } else { u64::MAX };
        let (is_whole, is_unsigned) = (!types[0].is_float(), matches!(types[0], Ty::Bool | Ty::U32 | Ty::U64));
        match (op, types[0]) {
            (Op::Select, _) => each!(a, b, c => if a != 0 { b } else { c }),
            (Op::Bitcast | Op::Opaque, _) => each!(a => a),
            (Op::And, _) => each!(a, b => a & b),
            (Op::Or, _) => each!(a, b => a | b),
            (Op::Xor, _) => each!(a, b => a ^ b),
            (Op::Not, Ty::Bool) => each!(a => a ^ 1),
            (Op::Add, _) if is_whole => each!(a, b => a.wrapping_add(b) & width),
            (Op::Sub, _) if is_whole => each!(a, b => a.wrapping_sub(b) & width),
            (Op::Mul, _) if is_whole => each!(a, b => a.wrapping_mul(b) & width),
            (Op::Eq, _) if is_whole => each!(a, b => (a == b) as u64),
            (Op::Ne, _) if is_whole => each!(a, b => (a != b) as u64),
            (Op::Lt, _) if is_unsigned => each!(a, b => (a < b) as u64),
            (Op::Le, _) if is_unsigned => each!(a, b => (a <= b) as u64),
            (Op::Min, _) if is_unsigned => each!(a, b => if a < b { a } else { b }),
            (Op::Max, _) if is_unsigned => each!(a, b => if a > b { a } else { b }),
            (Op::Cast, _) if is_unsigned && !ty.is_float() && ty != Ty::Bool => each!(a => a & width),
            (Op::Shl, Ty::U32) => each!(a, b => a << (b & 31) & width),
            (Op::Shr, Ty::U32) => each!(a, b => a >> (b & 31)),
            (Op::Add, Ty::F32) => single!(a, b => a + b),
            (Op::Sub, Ty::F32) => single!(a, b => a - b),
            (Op::Mul, Ty::F32) => single!(a, b => a * b),
            (Op::Lt, Ty::F32) => each!(a, b => (f32::from_bits(a as u32) < f32::from_bits(b as u32)) as u64),
            (Op::Fma, _) if !fuses => each!(a, b, c => {
                let [a, b, c] = [a, b, c].map(|bits| Scalar { ty, bits });
                eval(Op::Add, ty, &[eval(Op::Mul, ty, &[a, b]), c]).bits
            }),
            _ => each!(a, b, c => {
                let typed = |at: usize, bits| Scalar { ty: types[at], bits };
                eval(op, ty, &[typed(0, a), typed(1, b), typed(2, c)][..op.arity()]).bits
            }),
        }
    }
}
