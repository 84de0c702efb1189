//! From steps to instructions: giving each value a register for as long as it is needed.

use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

use super::{Assembler, Effecting, Leaf, RowFold, Step, source};
use crate::cpu::abreast;
use crate::cpu::code::{Class, Code, Instruction, Loading, Site};
use crate::cpu::elements::{copying, narrowing, widening};
use crate::cpu::kernel::{Kernel, Reg};
use crate::cpu::rules::narrow;
use crate::ir::{ArrayOp, Op, Val};

type Registers = SmallVec<[Reg; 4]>;

impl Assembler {
    fn class(&self, value: Val) -> Class {
        let size = narrow::lane_bytes(&self.ir, value, |leaf| source(&self.leaves[leaf].0));
        Class { size, lanes: self.traits[&value].1 }
    }

    fn take(&mut self, class: Class) -> Reg {
        self.free.entry(class).or_default().pop().unwrap_or_else(|| {
            let register = self.register(class);
            self.scratch.push(register);
            register
        })
    }

    fn release(&mut self, register: Reg) {
        self.free.entry(self.registers[register]).or_default().push(register);
    }

    /// Where `value` is: in this code's own registers, or in one that an earlier level is to fill.
    fn locate(&mut self, value: Val, local: &FxHashMap<Val, Reg>) -> Reg {
        if let Some(&register) = local.get(&value).or(self.hoisted.get(&value)) {
            return register;
        }
        if let Some((Leaf::Register(register), _)) = self.leaf_of(value) {
            return *register;
        }
        let register = self.register(self.class(value));
        self.hoisted.insert(value, register);
        self.owed.entry(self.traits[&value].0).or_default().push((value, register));
        register
    }

    pub(super) fn allocate(&mut self, steps: &[Step<'_>], keep: &[(Val, Reg)]) -> Code {
        self.free.clear();
        self.scratch.clone().into_iter().rev().for_each(|register| self.release(register));
        let mut last_use: FxHashMap<Val, usize> = FxHashMap::default();
        for (at, step) in steps.iter().enumerate() {
            last_use.extend(step.operands().iter().map(|&operand| (operand, at)));
        }
        last_use.extend(keep.iter().map(|goal| (self.same_bits(goal.0), usize::MAX)));

        let parties = abreast::parties(steps.iter().filter_map(|step| self.load_of(step)).collect());
        let party_of: FxHashMap<Val, &[Val]> =
            parties.iter().flat_map(|all| all.iter().map(|&one| (one, &all[..]))).collect();
        let (mut code, mut local, mut lines) =
            (Code::new(), FxHashMap::default(), FxHashMap::<_, Registers>::default());
        for (at, step) in steps.iter().enumerate() {
            let args: SmallVec<[Reg; 4]> =
                step.operands().iter().map(|&operand| self.locate(operand, &local)).collect();
            match *step {
                // One instruction gives all the results, each of which waits in its register for its own step.
                Step::Compute(value, ..) if let Op::Array(ArrayOp::Along(line, result)) = self.ir.node(value).op => {
                    let outs = lines.entry((line, self.ir.node(value).args()[1])).or_insert_with(|| {
                        let classes: Vec<Class> = self.lines[&line].iter().map(|ty| Class::whole(ty.bytes())).collect();
                        let outs: Registers = classes.into_iter().map(|class| self.take(class)).collect();
                        self.on_all_lanes(args, &mut code, |args| Instruction::Along {
                            line,
                            args,
                            outs: outs.clone(),
                        });
                        outs
                    });
                    local.insert(value, outs[usize::from(result)]);
                }
                // The first of a party loads them all.
                Step::Compute(value, ..) if let Some(party) = party_of.get(&value) => {
                    if !local.contains_key(&value) {
                        let loads: Vec<Loading> = party.iter().map(|&value| self.loading(value)).collect();
                        local.extend(party.iter().zip(&loads).map(|(&value, load)| (value, load.out)));
                        code.push(Instruction::Abreast(loads));
                    }
                }
                Step::Compute(value, kernel, _) => {
                    let out = self.take(self.class(value));
                    self.compute(value, out, kernel, args, &mut code);
                    local.insert(value, out);
                }
                Step::Fold(&RowFold { kernel, out, .. }, _) => {
                    self.on_all_lanes(args, &mut code, |args| Instruction::Fold { out, kernel, args });
                }
                Step::Effect(&Effecting { effect, block, slot, .. }, _) => {
                    self.on_all_lanes(args, &mut code, |args| Instruction::Effect { effect, args, block, slot });
                }
                Step::Store(value, site, slot) => {
                    let unshared = local.contains_key(&value) && last_use[&value] == at;
                    self.store(args[0], unshared, site, slot, &mut code);
                }
            }
            for operand in step.operands().iter().filter(|operand| last_use[operand] == at) {
                local.remove(operand).into_iter().for_each(|register| self.release(register));
            }
        }

        // Each kept value gets a scratch register to itself, and these all change places with their targets at the end.
        let (mut swaps, mut claimed) = (Code::new(), FxHashSet::default());
        for &(value, target) in keep {
            let (value, class) = (self.same_bits(value), self.registers[target]);
            let mut from = self.locate(value, &local);
            if !(local.contains_key(&value) && self.registers[from] == class && claimed.insert(from)) {
                let out = self.take(class);
                code.push(Instruction::Kernel { out, kernel: copying(class.size), args: [from][..].into() });
                from = out;
            }
            swaps.push(Instruction::Swap(from, target));
        }
        code.extend(swaps);
        code
    }

    /// The site, slot and value of a step that loads.
    fn load_of(&self, step: &Step<'_>) -> Option<(&Site, usize, Val)> {
        let &Step::Compute(value, None, _) = step else { return None };
        if let (Leaf::Load { site, slot }, _) = self.leaf_of(value)? { Some((site, *slot, value)) } else { None }
    }

    fn loading(&mut self, value: Val) -> Loading {
        let Some((Leaf::Load { site, slot }, _)) = self.leaf_of(value).cloned() else {
            unreachable!("a party has only loads")
        };
        Loading { out: self.take(self.class(value)), site, slot }
    }

    fn compute(&mut self, value: Val, out: Reg, kernel: Option<Kernel>, args: SmallVec<[Reg; 4]>, code: &mut Code) {
        let node = self.ir.node(value);
        let instruction = match (kernel, node.op, self.leaf_of(value).map(|leaf| leaf.0.clone())) {
            (Some(kernel), ..) => Instruction::Kernel { out, kernel, args },
            (_, Op::Const(bits), _) => Instruction::Constant { out, bits },
            (_, _, Some(Leaf::Number(number))) => Instruction::Number { out, number },
            (_, _, Some(Leaf::Corner { offset, strides, slot })) => Instruction::Corner { out, offset, strides, slot },
            (_, _, Some(Leaf::Ramp { block, strides })) => Instruction::Ramp { out, block, strides },
            (_, _, Some(Leaf::Load { site, slot })) => return self.load((site, slot), value, out, args, code),
            (_, Op::Array(ArrayOp::Gather), _)
                if let Some((Leaf::Load { site, slot }, _)) = self.leaf_of(node.args()[0]) =>
            {
                return self.load((site.clone(), *slot), value, out, args, code);
            }
            (_, Op::Array(ArrayOp::Gather), _)
                if let Some(&(Leaf::Shift(distance), _)) = self.leaf_of(node.args()[0]) =>
            {
                Instruction::Shift { out, from: args[0], distance }
            }
            (_, Op::Array(ArrayOp::Gather), _) => Instruction::Spread { out, from: args[0] },
            (_, op, _) => unreachable!("there is no rule for {op:?} on {:?}", node.ty),
        };
        code.push(instruction);
    }

    /// Loads `value`, or if `args` has a displacement, gathers it.
    fn load(&mut self, (site, slot): (Site, usize), value: Val, out: Reg, args: Registers, code: &mut Code) {
        let (dtype, site) = (site.access.dtype, site.into());
        let widens = widening(dtype)
            .filter(|_| self.registers[out].size != dtype.size())
            .map(|kernel| (kernel, self.take(Class { size: dtype.size(), ..self.class(value) })));
        let raw = widens.map_or(out, |(_, raw)| raw);
        self.on_all_lanes(args, code, |args| match args.first() {
            Some(&displacement) => Instruction::Gather { out: raw, site, slot, displacement },
            None => Instruction::Load { out: raw, site, slot },
        });
        if let Some((kernel, raw)) = widens {
            code.push(Instruction::Kernel { out, kernel, args: [raw][..].into() });
            self.release(raw);
        }
    }

    /// Adds the instruction that `make` gives for `args`, where a uniform register, which may be short, is spread first.
    fn on_all_lanes(&mut self, mut args: Registers, code: &mut Code, make: impl FnOnce(Registers) -> Instruction) {
        let mut spread = Vec::new();
        for arg in args.iter_mut() {
            let class = self.registers[*arg];
            if class.is_uniform() {
                let whole = self.take(Class::whole(class.size));
                code.push(Instruction::Kernel { out: whole, kernel: copying(class.size), args: [*arg][..].into() });
                spread.push(whole);
                *arg = whole;
            }
        }
        code.push(make(args));
        spread.into_iter().for_each(|register| self.release(register));
    }

    /// `unshared` says that nothing later reads `from`.
    fn store(&mut self, mut from: Reg, mut unshared: bool, site: &Site, slot: usize, code: &mut Code) {
        let (dtype, class) = (site.access.dtype, self.registers[from]);
        if let Some(kernel) =
            narrowing(dtype).filter(|_| class.size != dtype.size()).or(class.is_uniform().then(|| copying(class.size)))
        {
            let out = self.take(Class::whole(dtype.size()));
            code.push(Instruction::Kernel { out, kernel, args: [from][..].into() });
            self.release(out);
            (from, unshared) = (out, true);
        }
        let gives =
            |last: &mut Instruction| unshared && matches!(*last, Instruction::Kernel { out, .. } if out == from);
        let (last, site) = (code.pop_if(gives), site.clone().into());
        code.push(match last {
            Some(Instruction::Kernel { kernel, args, .. }) => {
                Instruction::Emit { spare: from, kernel, args, site, slot }
            }
            _ => Instruction::Store { from, site, slot },
        });
    }
}
