//! Merges the states that threads hold, so that each ends with the total: by shuffles within a subgroup, through shared
//! memory within a group, and through the groups' shared memories within a cluster.

use super::writer::{Unrolling, Writer, runs};
use super::{SharedArray, Stmt};
use crate::ir::{Op, Ty, Val};
use crate::reducer::{Reducer, State};

/// A thread merges up to `2 ** SERIAL_BITS` slots of shared memory one after another.
const SERIAL_BITS: u32 = 3;

/// Past this many fields, merges stay in loops, as they take long to compile.
const UNROLLED_FIELDS: usize = 2;

/// A settled state, and the reducer that it belongs to.
pub type Held<'a> = (&'a Reducer, State);

/// Where the lanes of a group have laid their states in shared memory.
pub struct Slots {
    array: usize,
    /// The first word of the lane's own column, how far apart the rows are, and how far apart the words of a state.
    first: Val,
    columns: u32,
    pitch: u32,
}

/// The lowest `count` of the set bits of `mask`.
pub fn lowest(mask: u32, count: u32) -> u32 {
    (0..32).map(|bit| mask & 1 << bit).filter(|&bit| bit != 0).take(count as usize).sum()
}

impl<'a> Writer<'a> {
    /// The bits of `value`, low word first.
    pub fn words(&mut self, value: Val) -> Vec<Val> {
        let ir = self.ir();
        match ir.ty(value) {
            Ty::Bool => vec![ir.cast(value, Ty::U32)],
            ty if ty.bytes() == 4 => vec![ir.bitcast(value, Ty::U32)],
            _ => {
                let bits = ir.bitcast(value, Ty::U64);
                let high = ir.with(Op::Shr, bits, 32);
                vec![ir.cast(bits, Ty::U32), ir.cast(high, Ty::U32)]
            }
        }
    }

    /// The `ty` that has these [`words`](Self::words).
    pub fn value_of(&mut self, words: &[Val], ty: Ty) -> Val {
        let ir = self.ir();
        let bits = words.get(1).map_or(words[0], |&high| {
            let [low, high] = [words[0], high].map(|half| ir.cast(half, Ty::U64));
            let high = ir.with(Op::Shl, high, 32);
            ir.or(low, high)
        });
        if ty == Ty::Bool { ir.cast(bits, ty) } else { ir.bitcast(bits, ty) }
    }

    /// The fields that are not constants, as 32-bit words.
    pub fn words_of(&mut self, states: &[Held]) -> Vec<Val> {
        let mut fields: Vec<Val> = states.iter().flat_map(|(_, state)| state).copied().collect();
        fields.retain(|&field| self.kernel.ir.as_constant(field).is_none());
        fields.into_iter().flat_map(|field| self.words(field)).collect()
    }

    /// States like `like`, with `word(self, number)` for each word that `words_of` gives.
    pub fn with_words(&mut self, like: &[Held<'a>], mut word: impl FnMut(&mut Self, u32) -> Val) -> Vec<Held<'a>> {
        let mut count = 0;
        let mut next = |writer: &mut Self| {
            count += 1;
            word(writer, count - 1)
        };
        let mut field = |&field: &Val| {
            if self.kernel.ir.as_constant(field).is_some() {
                return field;
            }
            let ty = self.kernel.ir.ty(field);
            let words: Vec<Val> = (0..ty.bytes() / 4).map(|_| next(self)).collect();
            self.value_of(&words, ty)
        };
        like.iter().map(|(reducer, state)| (*reducer, state.iter().map(&mut field).collect())).collect()
    }

    /// `state`, with a name for each field that happens to be a constant here but is none in other settled states.
    pub fn held(&mut self, reducer: &'a Reducer, mut state: State) -> Held<'a> {
        for (at, ty) in reducer.stored_fields() {
            let field = state[at];
            if self.kernel.ir.as_constant(field).is_some() {
                state[at] = self.define(reducer.fields()[at].name, ty, |name| Stmt::Let(name, field));
            }
        }
        (reducer, state)
    }

    /// Merges into `states`, for each value of a counter, those that `others` makes from it and the states so far.
    fn merge_each(
        &mut self,
        states: Vec<Held<'a>>,
        (hint, start, end, step): (&str, u32, u32, u32),
        others: impl FnOnce(&mut Self, Val, &[Held<'a>]) -> Vec<Held<'a>>,
    ) -> Vec<Held<'a>> {
        if start >= end {
            return states;
        }
        // Where groups share a row, each merges once after a long loop: only the time to compile it would show.
        let once = self.setup.tiling.splits > 1 && self.setup.tiling.bands == 0;
        let rolled =
            once && self.words_of(&states).len() > 2 || states.iter().any(|held| held.1.len() > UNROLLED_FIELDS);
        let carried = self.carry_settled(&states);
        let current = |writer: &mut Self| -> Vec<Held<'a>> {
            states.iter().map(|held| held.0).zip(writer.current(&carried)).collect()
        };
        let range = (self.uint(start), self.uint(end), self.uint(step));
        self.repeat(hint, range, if rolled { Unrolling::Never } else { Unrolling::Allowed }, |writer, counter| {
            let own = current(writer);
            let others = others(writer, counter, &own);
            let merged: Vec<State> =
                own.iter().zip(others).map(|((reducer, a), b)| reducer.merge(writer.ir(), a, &b.1)).collect();
            writer.assign(&carried, &merged);
        });
        current(self)
    }

    /// `state`, as the lane whose number differs by `mask` has it.
    pub fn shuffled(&mut self, state: &[Val], mask: Val) -> State {
        let shuffle = |&value: &Val| match self.kernel.ir.as_constant(value) {
            Some(_) => value,
            None => self.define("other", self.kernel.ir.ty(value), |name| Stmt::Shuffle { name, value, mask }),
        };
        state.iter().map(shuffle).collect()
    }

    /// Merges across the lanes that differ in `bits`, all within a subgroup.
    fn butterfly(&mut self, states: Vec<Held<'a>>, bits: u32) -> Vec<Held<'a>> {
        runs(bits).fold(states, |states, (low, count)| {
            // NVIDIA's Vulkan unrolls a loop that counts, but not one that doubles.
            self.merge_each(states, ("bit", low, low + count, 1), |writer, bit, own| {
                let one = writer.uint(1);
                let mask = writer.ir().apply(Op::Shl, &[one, bit]);
                own.iter().map(|(reducer, state)| (*reducer, writer.shuffled(state, mask))).collect()
            })
        })
    }

    pub fn shared_array(&mut self, hint: &str, len: u32) -> usize {
        let arrays = &mut self.kernel.shared;
        let at = arrays.iter().position(|array| array.hint == hint).unwrap_or(arrays.len());
        if at == arrays.len() {
            arrays.push(SharedArray { hint: hint.into(), ty: Ty::U32, len });
        }
        arrays[at].len = arrays[at].len.max(len);
        at
    }

    /// Makes all shared memory free to write again.
    pub fn release_shared(&mut self) {
        self.push(Stmt::Barrier);
        self.shared_in_use = 0;
    }

    /// The shared array, and the start of `words` of it that no thread is reading.
    pub fn reserve_shared(&mut self, words: u32) -> (usize, u32) {
        if self.shared_in_use > 0 && self.shared_in_use + words > self.shared_room() {
            self.release_shared();
        }
        self.shared_in_use += words;
        (self.shared_array("slots", self.shared_in_use), self.shared_in_use - words)
    }

    /// The words that a group should use. Half of what it may leaves room for other groups.
    pub fn shared_room(&self) -> u32 {
        self.setup.limits.shared_bytes / 8
    }

    /// Whether the lane is the first of those that differ in `bits`.
    pub fn leads(&mut self, bits: u32) -> Val {
        let lane = self.lane();
        let rest = self.ir().with(Op::And, lane, bits);
        self.ir().with(Op::Eq, rest, 0)
    }

    /// Gives every lane the total of the states of the lanes that differ from it in `bits`.
    pub fn merge_lanes(&mut self, states: Vec<Held<'a>>, bits: u32) -> Vec<Held<'a>> {
        let low = bits & (self.setup.limits.subgroup - 1);
        let (mut states, mut merged) = (self.butterfly(states, low), low);
        while merged != bits {
            let round = lowest(bits & !merged, low.count_ones() + SERIAL_BITS);
            let batches = self.batches(states, merged);
            states = batches.into_iter().flat_map(|batch| self.exchange(batch, low, merged, round)).collect();
            merged |= round;
        }
        states
    }

    /// `states` in parts that each fit shared memory, where the lanes that differ in `merged` agree on them.
    pub fn batches(&mut self, states: Vec<Held<'a>>, merged: u32) -> Vec<Vec<Held<'a>>> {
        let slots = self.kernel.local_size >> merged.count_ones();
        let (mut batches, mut used): (Vec<Vec<Held>>, _) = (Vec::new(), u32::MAX);
        for held in states {
            let words = self.words_of(std::slice::from_ref(&held)).len() as u32 * slots;
            if used.saturating_add(words) > self.shared_room() {
                batches.push(Vec::new());
                used = 0;
            }
            used += words;
            batches.last_mut().expect("the first state starts one").push(held);
        }
        batches
    }

    /// Lays `states` in shared memory, in a row for each value of the bits `round`. Lanes that differ in `merged` hold the
    /// same states, so one writes for all.
    pub fn publish(&mut self, states: &[Held<'a>], merged: u32, round: u32) -> Slots {
        let (lane, words) = (self.lane(), self.words_of(states));
        let apart = (self.kernel.local_size - 1) & !merged & !round;
        let pitch = self.kernel.local_size >> merged.count_ones();
        let ((array, first), column) = (self.reserve_shared(pitch * words.len() as u32), self.gather_bits(lane, apart));
        let slots =
            Slots { array, first: self.ir().with(Op::Add, column, first), columns: 1 << apart.count_ones(), pitch };
        let (leads, own_row) = (self.leads(merged), self.gather_bits(lane, round));
        self.when(leads, |writer| {
            for (&value, word) in words.iter().zip(0..) {
                let index = writer.slot(&slots, own_row, word);
                writer.push(Stmt::SharedStore { array, index, value });
            }
        });
        self.push(Stmt::Barrier);
        slots
    }

    fn slot(&mut self, slots: &Slots, row: Val, word: u32) -> Val {
        let ir = self.ir();
        let row = ir.with(Op::Shl, row, slots.columns.ilog2());
        let slot = ir.add(row, slots.first);
        ir.with(Op::Add, slot, word * slots.pitch)
    }

    /// The states, like those that were published, in one `row` of the lane's column.
    pub fn read_slots(&mut self, slots: &Slots, like: &[Held<'a>], row: Val) -> Vec<Held<'a>> {
        self.with_words(like, |writer, word| {
            let index = writer.slot(slots, row, word);
            writer.load_shared("slot", slots.array, index)
        })
    }

    /// Merges across the bits `round` through shared memory. Of the lanes that differ in `merged`, those that differ in
    /// `low` share the reading.
    fn exchange(&mut self, states: Vec<Held<'a>>, low: u32, merged: u32, round: u32) -> Vec<Held<'a>> {
        let (lane, slots) = (self.lane(), self.publish(&states, merged, round));
        let read = |writer: &mut Self, row: Val| writer.read_slots(&slots, &states, row);
        let readers = lowest(low, round.count_ones());
        let (first_row, stride) = (self.gather_bits(lane, readers), 1 << readers.count_ones());
        let gathered = read(self, first_row);
        let gathered =
            self.merge_each(gathered, ("row", stride, 1 << round.count_ones(), stride), |writer, further, _| {
                let row = writer.ir().add(first_row, further);
                read(writer, row)
            });
        self.butterfly(gathered, readers)
    }

    /// Gives every group of the cluster the total of their states, which all lanes of a group agree on.
    pub fn merge_cluster(&mut self, states: Vec<Held<'a>>) -> Vec<Held<'a>> {
        let ranks = self.kernel.cluster - 1;
        if ranks == 0 {
            return states;
        }
        // Other groups read these words at any time until the kernel ends, so none is used twice.
        let (words, array) = (self.words_of(&states), self.shared_array("cluster_slots", 0));
        let first = self.kernel.shared[array].len;
        self.kernel.shared[array].len += words.len() as u32;
        let leads = self.leads(self.kernel.local_size - 1);
        self.when(leads, |writer| {
            for (&value, word) in words.iter().zip(first..) {
                let index = writer.uint(word);
                writer.push(Stmt::SharedStore { array, index, value });
            }
        });
        self.push(Stmt::ClusterBarrier);
        let lane = self.lane();
        let peer = Some(self.gather_bits(lane, ranks));
        let gathered = self.with_words(&states, |writer, word| {
            let index = writer.uint(first + word);
            writer.define("slot", Ty::U32, |name| Stmt::SharedLoad { name, array, index, peer })
        });
        self.butterfly(gathered, ranks)
    }
}
