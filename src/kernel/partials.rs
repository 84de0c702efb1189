//! The partial states that groups leave for one another, and the merge of them that finishes a reduction.

use super::merge::Held;
use super::passes::Pass;
use super::writer::{Bound, Parameter, Unrolling, Writer};
use super::{Atomic, Memory, Stmt};
use crate::ir::{Op, Ty, Val};
use crate::plan::AxisRole::{Kept, Reduced};
use crate::reducer::{State, choose, pairwise};

/// The most words of partial states that a lane loads at once.
const TOGETHER: usize = 32;

impl<'a> Pass<'a> {
    /// Writes the group's states; and in one launch, lets the last group finish.
    pub fn hand_over(&self, w: &mut Writer<'a>, states: &[Held]) {
        let (setup, tiling) = (self.setup, self.setup.tiling);
        w.comment("Write the group's partial states.");
        let first = w.parameter(Parameter::FirstSlot, Ty::U32);
        let (slot, leads) = (w.ir().add(first, self.split), w.leads(setup.lane_bits(Reduced)));
        let is_update = setup.routes.iter().any(|it| !it.members.is_empty() && setup.regions[it.region].written);
        let mut words = Vec::new();
        for (states, point) in states.chunks(setup.stage.folds.len()).zip(&self.grid.kept) {
            // A point past the end may have loaded what another thread is updating. Nothing may keep that.
            let counts = if is_update { w.valid(&self.place, point, Kept) } else { w.ir().bool(true) };
            let zero = w.uint(0);
            words.extend(w.words_of(states).into_iter().map(|word| w.ir().select(counts, word, zero)));
        }
        w.when(leads, |w| {
            for (&value, word) in words.iter().zip(0..) {
                let (binding, index) = self.partial(w, slot, word, words.len());
                w.push(Stmt::Store { binding, index, words: vec![value] });
            }
            if tiling.one_launch {
                w.push(Stmt::Fence);
            }
        });
        if tiling.one_launch {
            let last = self.is_last(w);
            w.when(last, |w| self.merge_partials(w));
        }
    }

    /// The binding and the index of one of the `words` that a lane has in a slot of its kept tile.
    fn partial(&self, w: &mut Writer<'a>, slot: Val, word: u32, words: usize) -> (usize, Val) {
        let (lane, bits) = (w.lane(), self.setup.lane_bits(Kept));
        let (column, slots, lanes) =
            (w.gather_bits(lane, bits), w.parameter(Parameter::Slots, Ty::U32), 1u32 << bits.count_ones());
        let ir = w.ir();
        let earlier = ir.mul(self.tile, slots);
        let slot = ir.add(earlier, slot);
        let start = ir.with(Op::Mul, slot, words as u32 * lanes);
        let own = ir.add(start, column);
        let index = ir.with(Op::Add, own, word * lanes);
        (w.binding(Bound::Partials), index)
    }

    /// Whether this group is the last of its kept tile to write its states. The last one also resets the count.
    fn is_last(&self, w: &mut Writer<'a>) -> Val {
        w.comment("The last group to get here merges the partial states of all, in a fixed order.");
        w.release_shared();
        let ((array, first), binding) = (w.reserve_shared(1), w.binding(Bound::Counters));
        let (index, leads, splits) =
            (w.uint(first), w.leads(w.kernel.local_size - 1), w.parameter(Parameter::Splits, Ty::U32));
        let last = w.ir().with(Op::Sub, splits, 1);
        w.when(leads, |w| {
            let one = w.uint(1);
            let value = w.update(Atomic::Add, Memory::Binding(binding), self.tile, one);
            w.push(Stmt::SharedStore { array, index, value });
            let (is_last, zero) = (w.ir().eq(value, last), w.uint(0));
            w.when(is_last, |w| {
                w.push(Stmt::Store { binding, index: self.tile, words: vec![zero] });
                w.push(Stmt::Fence);
            });
        });
        w.push(Stmt::Barrier);
        let ticket = w.load_shared("ticket", array, index);
        w.ir().eq(ticket, last)
    }

    pub fn merge_partials(&self, w: &mut Writer<'a>) {
        // Where a subgroup has a lane for every slot, the others only repeat its work, and need no barrier.
        let (all, subgroup) = (self.setup.lane_bits(Reduced), self.setup.limits.subgroup);
        let (count, near) = (self.setup.tiling.slots(self.setup.stage), all & (subgroup - 1));
        let bits = if count <= 1 << near.count_ones() { near } else { all };
        let (lane, carried) = (w.lane(), self.carry_states(w));
        let like = self.settled(w, &carried);
        let (words, lanes) = (w.words_of(&like).len(), 1u32 << bits.count_ones());
        // Small states are loaded several at a time, as each load waits long.
        let is_light = self.setup.stage.folds.iter().all(|fold| fold.reducer.operator().is_some());
        let is_small = is_light || words <= 2 || self.grid.kept.len() > 1;
        let together = if is_small && count > 2 * u64::from(lanes) { (TOGETHER / words).clamp(1, 4) } else { 1 } as u32;
        let (first, slots, step) =
            (w.gather_bits(lane, bits), w.parameter(Parameter::Slots, Ty::U32), w.uint(lanes * together));
        w.repeat("slot", (first, slots, step), Unrolling::Never, |w, slot| {
            let load = |item: u32| {
                let (wanted, last) = (w.ir().with(Op::Add, slot, item * lanes), w.ir().with(Op::Sub, slots, 1));
                let (slot, valid) = if item == 0 {
                    (slot, w.ir().bool(true))
                } else {
                    (w.ir().min(wanted, last), w.ir().le(wanted, last))
                };
                let states = w.with_words(&like, |w, word| {
                    let (binding, index) = self.partial(w, slot, word, words);
                    w.define("partial", Ty::U32, |name| Stmt::Load { words: vec![name], binding, index })
                });
                let or_empty = |(reducer, state): Held| -> State {
                    let empty = reducer.identity(w.ir());
                    choose(w.ir(), valid, &state, &empty)
                };
                states.into_iter().map(or_empty).collect()
            };
            let loaded: Vec<Vec<State>> = (0..together).map(load).collect();
            let running = w.current(&carried);
            let mut merge = |a: Vec<State>, b: Vec<State>| -> Vec<State> {
                like.iter().zip(a.iter().zip(&b)).map(|((reducer, _), (a, b))| reducer.merge(w.ir(), a, b)).collect()
            };
            let loaded = pairwise(loaded, &mut merge);
            let merged = merge(running, loaded);
            w.assign(&carried, &merged);
        });
        let states = self.settled(w, &carried);
        let states = self.merge_lanes(w, states, bits);
        self.finish(w, &states);
    }
}
