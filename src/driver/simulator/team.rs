//! Runs the statements of one group, or of one cluster, for all its lanes in lockstep.

use fastrand::Rng;

use super::Offence;
use super::memory::{Global, Shared};
use super::order::{Access, Order, Thread};
use super::registers::{Register, Registers};
use crate::ir::Val;
use crate::kernel::{Atomic, Kernel, Memory, Name, Stmt};
use crate::limits::Limits;

/// The groups of a cluster, whose lanes are numbered one after another.
pub struct Team<'a, 'b> {
    kernel: &'a Kernel,
    limits: &'a Limits,
    global: &'a mut Global<'b>,
    /// By rank.
    shared: Vec<Shared<'a>>,
    registers: Registers<'a>,
    order: Order,
    rng: Rng,
    local_size: usize,
    lanes: usize,
    first_thread: Thread,
    /// How often each lane has gone round a loop.
    iterations: Vec<u32>,
}

impl<'a, 'b> Team<'a, 'b> {
    pub fn new(kernel: &'a Kernel, limits: &'a Limits, block: &[u8], global: &'a mut Global<'b>, rng: Rng) -> Self {
        let (local_size, lanes) = (kernel.local_size as usize, (kernel.local_size * kernel.cluster) as usize);
        let mut registers = Registers::new(kernel, limits, lanes);
        for (&name, offset) in kernel.parameters.iter().zip(kernel.parameter_layout().0) {
            let bytes = block[offset..][..kernel.names[name].ty.bytes()].iter();
            registers.define(name, Register::uniform(bytes.rfold(0, |bits, &byte| bits << 8 | u64::from(byte))));
        }
        registers.define(Kernel::LANE, Register::varying((0..lanes).map(|lane| (lane % local_size) as u64).collect()));
        let (order, shared, iterations) = (Order::new(kernel), Vec::new(), Vec::new());
        Team { kernel, limits, global, shared, registers, order, rng, local_size, lanes, first_thread: 0, iterations }
    }

    /// Runs the cluster that starts with this group.
    pub fn run(&mut self, first: u32) -> Result<(), Offence> {
        let &Kernel { local_size, cluster, ref shared, ref body, .. } = self.kernel;
        (self.first_thread, self.iterations) = (first * local_size, vec![0; self.lanes]);
        self.shared = (0..cluster).map(|_| Shared::new(shared)).collect();
        self.order.start_cluster();
        let groups = (first..first + cluster).flat_map(|group| [group.into()].repeat(self.local_size));
        let group = if cluster == 1 { Register::uniform(first.into()) } else { Register::varying(groups.collect()) };
        self.registers.define(Kernel::GROUP, group);
        self.block(body, &Vec::from_iter(0..self.lanes))?;
        let mut peers = self.shared.drain(..).zip(first..).filter(|_| cluster > 1);
        peers.try_for_each(|(shared, group)| shared.free(&self.order, group * local_size))
    }

    fn block(&mut self, body: &[Stmt], active: &[usize]) -> Result<(), Offence> {
        let block = self.registers.open();
        body.iter().filter(|_| !active.is_empty()).try_for_each(|stmt| self.statement(stmt, active))?;
        self.registers.close(block);
        Ok(())
    }

    fn thread(&self, lane: usize) -> Thread {
        self.first_thread + lane as Thread
    }

    fn compute<const N: usize>(&mut self, values: [Val; N], active: &[usize]) -> Result<[Register; N], Offence> {
        let mut registers = self.compute_all(values, active)?.into_iter();
        Ok(values.map(|_| registers.next().expect("there is one for each value")))
    }

    fn compute_all(
        &mut self,
        values: impl IntoIterator<Item = Val>,
        active: &[usize],
    ) -> Result<Vec<Register>, Offence> {
        values.into_iter().map(|value| self.registers.compute(value, active)).collect()
    }

    /// Gives `name`, if there is one, what `step` gives for each of the `active` lanes in turn.
    fn each(
        &mut self,
        name: Option<Name>,
        active: &[usize],
        mut step: impl FnMut(&mut Self, usize) -> Result<u64, Offence>,
    ) -> Result<(), Offence> {
        let mut bits = vec![0; self.lanes];
        for &lane in active {
            bits[lane] = step(self, lane)?;
        }
        name.into_iter().for_each(|name| self.registers.define(name, Register::varying(std::mem::take(&mut bits))));
        Ok(())
    }

    fn statement(&mut self, stmt: &Stmt, active: &[usize]) -> Result<(), Offence> {
        match *stmt {
            Stmt::Comment(_) => {}
            Stmt::Let(name, value) | Stmt::Var(name, value) => {
                let [value] = self.compute([value], active)?;
                self.registers.define(name, value);
            }
            Stmt::Read { name, var } => self.registers.read(name, var),
            Stmt::Assign(ref pairs) => {
                let values = self.compute_all(pairs.iter().map(|&(_, value)| value), active)?;
                pairs.iter().zip(values).for_each(|(&(var, _), value)| self.registers.assign(var, value, active));
            }
            Stmt::Load { ref words, binding, index } => self.load(words, binding, index, active)?,
            Stmt::Prefetch { binding, index } if self.limits.prefetches => {
                let (size, [index]) = (self.kernel.bindings[binding].word().bytes(), self.compute([index], active)?);
                for &lane in active {
                    let thread = self.thread(lane);
                    self.global.touch(&mut self.order, (thread, Access::Read), binding, (index.get(lane), size))?;
                }
            }
            Stmt::Prefetch { .. } => return Err("it breaks the limit on prefetches".into()),
            Stmt::Store { binding, index, ref words } => {
                self.store(words, self.kernel.bindings[binding].word().bytes(), binding, index, active)?;
            }
            Stmt::StorePart { binding, index, bits } => {
                self.store(&[bits], self.kernel.bindings[binding].dtype.size(), binding, index, active)?;
            }
            Stmt::Shuffle { name, value, mask } => {
                self.whole_groups("a shuffle", active)?;
                let [value, mask] = self.compute([value, mask], active)?;
                let reach = self.limits.subgroup.min(self.kernel.local_size).into();
                self.each(Some(name), active, |_, lane| match mask.get(lane) {
                    mask if mask < reach => Ok(value.get(lane ^ mask as usize)),
                    mask => Err(format!("out of bounds: a shuffle by {mask}, among {reach} lanes")),
                })?;
            }
            Stmt::SharedStore { array, index, value } => {
                let [index, value] = self.compute([index, value], active)?;
                for &lane in active {
                    *self.shared(lane, Access::Write, None, array, &index)? = value.get(lane);
                }
            }
            Stmt::SharedLoad { name, array, index, peer } => {
                let ([index], peer) = (self.compute([index], active)?, self.compute_all(peer, active)?.pop());
                self.each(Some(name), active, |team, lane| {
                    team.shared(lane, Access::Read, peer.as_ref(), array, &index).copied()
                })?;
            }
            Stmt::Barrier => {
                self.whole_groups("a barrier", active)?;
                active.iter().step_by(self.local_size).for_each(|lane| self.order.barrier(lane / self.local_size));
            }
            Stmt::ClusterBarrier if active.len() == self.lanes => self.order.cluster_barrier(),
            Stmt::ClusterBarrier => return Err("divergence: not all lanes reach a cluster's barrier".into()),
            Stmt::Fence if self.limits.ordered_groups => {
                active.iter().for_each(|&lane| self.order.fence(self.thread(lane)));
            }
            Stmt::Fence => return Err("it breaks the limit on fences".into()),
            Stmt::Atomic { old, op, memory, index, value } => {
                let ([index, value], mut turns) = (self.compute([index, value], active)?, active.to_vec());
                turns.rotate_left(self.rng.usize(..active.len()));
                self.each(old, &turns, |team, lane| team.atomic(lane, op, memory, &index, value.get(lane)))?;
            }
            Stmt::For { counter, start, end, step, ref body, .. } => {
                self.repeat(counter, (start, end, step), body, active.to_vec())?;
            }
            Stmt::If { condition, ref then, ref otherwise } => {
                let [condition] = self.compute([condition], active)?;
                let (taken, others): (Vec<_>, Vec<_>) = active.iter().partition(|&&lane| condition.get(lane) != 0);
                self.block(then, &taken)?;
                self.block(otherwise, &others)?;
            }
        }
        Ok(())
    }

    /// Refuses control flow that only some lanes of a group take.
    fn whole_groups(&self, what: &str, active: &[usize]) -> Result<(), Offence> {
        let last = self.local_size - 1;
        let is_whole = |lanes: &&[usize]| lanes[0] & last == 0 && lanes.get(last) == Some(&(lanes[0] + last));
        active.chunks(self.local_size).find(|lanes| !is_whole(lanes)).map_or(Ok(()), |lanes| {
            Err(format!("divergence: {} reaches {what}, and others do not", self.order.name(self.thread(lanes[0]))))
        })
    }

    fn load(&mut self, names: &[Name], binding: usize, index: Val, active: &[usize]) -> Result<(), Offence> {
        let (size, [index]) = (self.kernel.bindings[binding].word().bytes(), self.compute([index], active)?);
        let mut words = vec![vec![0; self.lanes]; names.len()];
        for &lane in active {
            let (thread, vector) = (self.thread(lane), (index.get(lane), size * names.len()));
            let (buffer, mut at) = self.global.touch(&mut self.order, (thread, Access::Read), binding, vector)?;
            for word in &mut words {
                word[lane] = self.global.get((buffer, at), size, thread);
                at += size;
            }
        }
        names.iter().zip(words).for_each(|(&name, bits)| self.registers.define(name, Register::varying(bits)));
        Ok(())
    }

    /// Stores vectors of `words`, each of `size` bytes.
    fn store(
        &mut self,
        words: &[Val],
        size: usize,
        binding: usize,
        index: Val,
        active: &[usize],
    ) -> Result<(), Offence> {
        let ([index], words) = (self.compute([index], active)?, self.compute_all(words.iter().copied(), active)?);
        for &lane in active {
            let (deed, vector) = ((self.thread(lane), Access::Write), (index.get(lane), size * words.len()));
            let (buffer, mut at) = self.global.touch(&mut self.order, deed, binding, vector)?;
            for word in &words {
                self.global.set((buffer, at), size, word.get(lane));
                at += size;
            }
        }
        Ok(())
    }

    /// An element of the shared memory of the lane's own group, or of its `peer`.
    fn shared(
        &mut self,
        lane: usize,
        access: Access,
        peer: Option<&Register>,
        array: usize,
        index: &Register,
    ) -> Result<&mut u64, Offence> {
        let (thread, rank) = (self.thread(lane), peer.map_or(lane / self.local_size, |peer| peer.get(lane) as usize));
        let shared =
            self.shared.get_mut(rank).ok_or_else(|| format!("out of bounds: the cluster has no rank {rank}"))?;
        shared.touch(&self.order, (thread, access), array, index.get(lane))
    }

    /// Gives what the word was.
    fn atomic(
        &mut self,
        lane: usize,
        op: Atomic,
        memory: Memory,
        index: &Register,
        value: u64,
    ) -> Result<u64, Offence> {
        let fails = op == Atomic::Claim && self.rng.u8(..8) == 0;
        let updated = |old: u64| match op {
            Atomic::Add => (old + value) & u64::from(u32::MAX),
            Atomic::WideAdd => old.wrapping_add(value),
            Atomic::Max => old.max(value),
            Atomic::Or => old | value,
            Atomic::Xor => old ^ value,
            Atomic::Claim if old == 0 && !fails => value,
            Atomic::Claim | Atomic::Peek => old,
        };
        let is_wide = op == Atomic::WideAdd;
        let is_aligned = matches!(memory, Memory::Binding(_)) && index.get(lane).is_multiple_of(2);
        if is_wide && !(self.limits.wide_atomics && is_aligned) {
            return Err("it breaks the limit on wide atomics".into());
        }
        Ok(match memory {
            Memory::Shared(array) => {
                let word = self.shared(lane, Access::Atomic, None, array, index)?;
                std::mem::replace(word, updated(*word))
            }
            Memory::Binding(binding) => {
                let (thread, (index, size)) =
                    (self.thread(lane), if is_wide { (index.get(lane) / 2, 8) } else { (index.get(lane), 4) });
                let word = self.global.touch(&mut self.order, (thread, Access::Atomic), binding, (index, size))?;
                let old = self.global.get(word, size, thread);
                self.global.set(word, size, updated(old));
                old
            }
        })
    }

    fn repeat(
        &mut self,
        name: Name,
        (start, end, step): (Val, Val, Val),
        body: &[Stmt],
        mut active: Vec<usize>,
    ) -> Result<(), Offence> {
        let [mut counter, end] = self.compute([start, end], &active)?;
        let [step] = self.compute([step], &active)?;
        loop {
            active.retain(|&lane| counter.get(lane) < end.get(lane));
            if active.is_empty() {
                return Ok(());
            }
            for &lane in &active {
                self.iterations[lane] += 1;
                if self.iterations[lane] > self.limits.iterations.min(1 << 24) {
                    return Err("it breaks the limit on iterations".into());
                }
            }
            let block = self.registers.open();
            self.registers.define(name, counter.clone());
            self.block(body, &active)?;
            self.registers.close(block);
            counter = counter.plus(&step, self.lanes);
        }
    }
}
