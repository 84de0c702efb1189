//! Operations along blocks of one axis, each of which lies whole in a group's tile.
//!
//! A scan has three levels. A thread merges each run of its neighbouring points; the lanes scan those totals, by a
//! butterfly in a subgroup and through shared memory beyond it; and the thread goes through its runs again from what came
//! before each. A rank is found by radix selection, with two counters in shared memory for each lane.

use indexmap::IndexMap;

use super::memory::Point;
use super::merge::{Held, lowest};
use super::writer::{Unrolling, Writer};
use super::{Atomic, Memory, Stmt};
use crate::ir::{Ir, Op, Ty, Val};
use crate::plan::{Along, LineOp, Reach};
use crate::reducer::{Reducer, State, choose, pairwise};

/// The most bits of a lane's number that one trip through shared memory scans.
const SERIAL_BITS: u32 = 3;

/// A thread's points in one block: for each run of neighbours, the operands at each point.
pub type Runs = Vec<Vec<Vec<Val>>>;

/// The state of the lanes that a scan has passed, if there are others, and that of all lanes.
type OfLanes = (Option<State>, State);

/// A reducer whose merges go towards one end of the axis.
#[derive(Clone, Copy)]
struct Directed<'a>(&'a Reducer, Reach);

impl Directed<'_> {
    /// The state of what the scan has `passed`, if anything, and then of what comes `next`.
    fn merge(self, ir: &mut Ir, passed: Option<&State>, next: &State) -> State {
        match (passed, self.1) {
            (None, _) => next.clone(),
            (Some(passed), Reach::After) => self.0.merge(ir, next, passed),
            (Some(passed), Reach::Before | Reach::Whole) => self.0.merge(ir, passed, next),
        }
    }
}

impl<'a> Writer<'a> {
    /// For each of `points`, the results of operation `number` on its `operands`.
    pub fn along(&mut self, number: u32, axis: usize, points: &[Point], operands: Vec<Vec<Val>>) -> Vec<Vec<Val>> {
        let (Along { op, block }, tile) = (&self.setup.stage.along[number as usize], self.setup.tiling.axes[axis]);
        let mut blocks: IndexMap<Point, Vec<usize>> = IndexMap::new();
        for (at, point) in points.iter().enumerate() {
            let mut first = point.clone();
            first[axis] /= *block as i64;
            blocks.entry(first).or_default().push(at);
        }
        let runs = |block: &Vec<usize>| -> Runs {
            let runs = block.chunk_by(|&a, &b| points[a][axis] + 1 == points[b][axis]);
            runs.map(|run| run.iter().map(|&at| operands[at].clone()).collect()).collect()
        };
        let all: Vec<(u32, Runs)> = blocks.values().map(|block| (number, runs(block))).collect();
        let new: indexmap::IndexSet<&Runs> =
            all.iter().filter(|it| !self.known.lines.contains_key(it)).map(|it| &it.1).collect();
        let new: Vec<&Runs> = new.into_iter().collect();
        if !new.is_empty() {
            let bits = lowest(self.setup.axis_bits(axis), (block / u64::from(tile.span)).max(1).ilog2());
            let results = match op {
                LineOp::Scan(reducer, reach) => self.scan(Directed(reducer, *reach), &new, bits),
                LineOp::Rank { bits: width } => self.select(&new, *width, bits),
                LineOp::Place { .. } => {
                    let lane = self.lane();
                    let (member, ir) = (self.gather_bits(lane, bits), self.ir());
                    let start = ir.with(Op::Mul, member, tile.span);
                    let position = |&at: &usize| ir.with(Op::Add, start, points[at][axis] % *block as i64);
                    let positions: Vec<Val> = blocks[0].iter().map(position).collect();
                    let sorted = |runs: &&Runs| {
                        let words: Vec<_> =
                            runs.iter().flatten().map(|it| it[0]).zip(positions.iter().copied()).collect();
                        self.places(&words, *block as u32, bits).into_iter().map(|place| vec![place]).collect()
                    };
                    new.iter().map(sorted).collect()
                }
            };
            self.known.lines.extend(new.into_iter().map(|runs| (number, runs.clone())).zip(results));
        }
        let mut results = vec![Vec::new(); points.len()];
        for (block, key) in blocks.values().zip(&all) {
            block.iter().zip(&self.known.lines[key]).for_each(|(&at, own)| results[at].clone_from(own));
        }
        results
    }

    /// For each block, the results at each of its points. The lanes of a block differ in `bits`.
    fn scan(
        &mut self,
        directed @ Directed(reducer, reach): Directed<'a>,
        blocks: &[&Runs],
        bits: u32,
    ) -> Vec<Vec<Vec<Val>>> {
        fn ordered<T>(mut items: Vec<T>, reach: Reach) -> Vec<T> {
            if reach == Reach::After {
                items.reverse();
            }
            items
        }
        self.comment("Scan each block: a thread's neighbours, and then the lanes.");
        let ir = self.ir();
        let mut state = |fields: &Vec<Val>| {
            let mut fields = fields.iter();
            reducer.restored(ir, |_, _, _| *fields.next().expect("each stored field is an operand"))
        };
        let block = |runs: &&Runs| {
            ordered(runs.iter().map(|run| ordered(run.iter().map(&mut state).collect(), reach)).collect(), reach)
        };
        let blocks: Vec<Vec<Vec<State>>> = blocks.iter().map(block).collect();
        let total = |run: &Vec<State>| pairwise(run.clone(), |a, b| directed.merge(ir, Some(&a), &b));
        let totals = blocks.iter().flatten().map(total).collect();
        let (mut of_lanes, ir) = (self.scan_lanes(directed, totals, bits).into_iter(), self.ir());

        let (empty, stored) = (reducer.identity(ir), reducer.stored_fields());
        let scanned = |runs: Vec<Vec<State>>| {
            let (mut results, mut earlier_runs) = (Vec::new(), None::<State>);
            for (run, (earlier_lanes, all_lanes)) in runs.iter().zip(of_lanes.by_ref()) {
                let mut passed =
                    earlier_lanes.map(|it| directed.merge(ir, earlier_runs.as_ref(), &it)).or(earlier_runs.clone());
                for state in run {
                    results.push(passed.clone().unwrap_or_else(|| empty.clone()));
                    passed = Some(directed.merge(ir, passed.as_ref(), state));
                }
                earlier_runs = Some(directed.merge(ir, earlier_runs.as_ref(), &all_lanes));
            }
            if let (Reach::Whole, Some(whole)) = (reach, earlier_runs) {
                results.fill(whole);
            }
            ordered(results, reach).into_iter().map(|state| stored.iter().map(|&(at, _)| state[at]).collect()).collect()
        };
        blocks.into_iter().map(scanned).collect()
    }

    fn scan_lanes(
        &mut self,
        directed @ Directed(reducer, reach): Directed<'a>,
        states: Vec<State>,
        bits: u32,
    ) -> Vec<OfLanes> {
        let (lane, empty) = (self.lane(), reducer.identity(self.ir()));
        let lane = if reach == Reach::After { self.ir().not(lane) } else { lane };
        let mut lanes: Vec<OfLanes> = states.into_iter().map(|state| (None, state)).collect();
        let mut merged = 0;
        while merged != bits {
            let next = lowest(bits & !merged, 1);
            let round = if next < self.setup.limits.subgroup { next } else { lowest(bits & !merged, SERIAL_BITS) };
            let own_place = self.gather_bits(lane, round);
            if round < self.setup.limits.subgroup && reducer.operator().is_some() {
                // Both lanes may take the operands in their own order.
                let (mask, is_second) = (self.uint(round), self.ir().cast(own_place, Ty::Bool));
                for (passed, all) in &mut lanes {
                    let (other, ir) = (self.shuffled(all, mask), self.ir());
                    let (before, after) =
                        (passed.as_ref().unwrap_or(&empty), directed.merge(ir, passed.as_ref(), &other));
                    *passed = Some(choose(ir, is_second, &after, before));
                    *all = reducer.merge(ir, all, &other);
                }
                merged |= round;
                continue;
            }
            let totals: Vec<Held> = lanes.iter().map(|(_, all)| (reducer, all.clone())).collect();
            // For each state, the totals of the sets of lanes that this round joins, in the scan's order.
            let sets: Vec<Vec<State>> = if round < self.setup.limits.subgroup {
                let (mask, is_second) = (self.uint(round), self.ir().cast(own_place, Ty::Bool));
                let pair = |(_, own): &Held| {
                    let (other, ir) = (self.shuffled(own, mask), self.ir());
                    vec![choose(ir, is_second, &other, own), choose(ir, is_second, own, &other)]
                };
                totals.iter().map(pair).collect()
            } else {
                self.batches(totals, merged)
                    .into_iter()
                    .flat_map(|batch| self.sets(&batch, [merged, round], reach))
                    .collect()
            };
            let ir = self.ir();
            for ((passed, all), sets) in lanes.iter_mut().zip(sets) {
                let mut earlier_sets = empty.clone();
                all.clone_from(&sets[0]);
                for (set, place) in sets[1..].iter().zip(1..) {
                    let is_earlier = ir.with(Op::Lt, own_place, place);
                    earlier_sets = choose(ir, is_earlier, &earlier_sets, all);
                    *all = directed.merge(ir, Some(all), set);
                }
                *passed = Some(
                    passed.as_ref().map_or(earlier_sets.clone(), |it| directed.merge(ir, Some(&earlier_sets), it)),
                );
            }
            merged |= round;
        }
        lanes
    }

    /// For each of `states`, its value in each set of lanes that differs in `round`, by way of shared memory.
    fn sets(&mut self, states: &[Held<'a>], [merged, round]: [u32; 2], reach: Reach) -> Vec<Vec<State>> {
        let count = 1 << round.count_ones();
        // Constants are the same in every lane.
        if self.words_of(states).is_empty() {
            return states.iter().map(|(_, state)| vec![state.clone(); count as usize]).collect();
        }
        let (slots, mut sets) = (self.publish(states, merged, round), vec![Vec::new(); states.len()]);
        for place in 0..count {
            let row = self.uint(if reach == Reach::After { count - 1 - place } else { place });
            sets.iter_mut().zip(self.read_slots(&slots, states, row)).for_each(|(sets, (_, state))| sets.push(state));
        }
        sets
    }

    /// For each block of words that have `width` bits, the one at its rank, for each of its points.
    fn select(&mut self, blocks: &[&Runs], width: u32, bits: u32) -> Vec<Vec<Vec<Val>>> {
        let together = (self.setup.limits.shared_bytes / 16 / (2 * self.kernel.local_size)).max(1) as usize;
        let words: Vec<Val> =
            blocks.chunks(together).flat_map(|blocks| self.select_together(blocks, width, bits)).collect();
        blocks.iter().zip(words).map(|(runs, word)| runs.iter().flatten().map(|_| vec![word]).collect()).collect()
    }

    fn select_together(&mut self, blocks: &[&Runs], width: u32, bits: u32) -> Vec<Val> {
        self.comment("Select by radix: count each digit, and go on with the words that have the rank's.");
        let (counting, local, digit_bits) = (&self.setup.counting, self.kernel.local_size, bits.count_ones() + 1);
        let (array, lane, rounds) =
            (self.shared_array("counts", 2 * local * blocks.len() as u32), self.lane(), width.div_ceil(digit_bits));
        let (team, member) = (self.gather_bits(lane, (local - 1) & !bits), self.gather_bits(lane, bits));
        let (zero, one, ir) = (self.uint(0), self.uint(1), self.ir());
        let (first, own) = (ir.with(Op::Shl, team, digit_bits), ir.with(Op::Shl, member, 1));
        let firsts: Vec<Val> =
            (0..blocks.len() as u32).map(|block| ir.with(Op::Add, first, 2 * local * block)).collect();
        let own_counters = |&first: &Val| {
            let own = ir.add(first, own);
            [own, ir.add(own, one)]
        };
        let counters: Vec<[Val; 2]> = firsts.iter().map(own_counters).collect();
        let start = |runs: &&Runs| [ir.int(ir.ty(runs[0][0][0]), 0), ir.cast(runs[0][0][1], Ty::U32)];
        let starts: Vec<Val> = blocks.iter().flat_map(start).collect();

        let (carried, range) = (self.carry_values("selected", &starts), (zero, self.uint(rounds), one));
        self.repeat("round", range, Unrolling::Never, |w, round| {
            let (now, highest) = (w.current(&carried).concat(), w.uint((rounds - 1) * digit_bits));
            let done = w.ir().with(Op::Mul, round, digit_bits);
            let shift = w.ir().sub(highest, done);
            counters.iter().flatten().for_each(|&index| w.push(Stmt::SharedStore { array, index, value: zero }));
            w.release_shared();
            for ((runs, &first), now) in blocks.iter().zip(&firsts).zip(now.chunks(2)) {
                for operands in runs.iter().flatten() {
                    let ir = w.ir();
                    let (rest, shift) = (ir.apply(Op::Xor, &[operands[0], now[0]]), ir.cast(shift, ir.ty(now[0])));
                    let digit = ir.apply(Op::Shr, &[rest, shift]);
                    let (is_alike, digit) = (ir.with(Op::Lt, digit, 1 << digit_bits), ir.cast(digit, Ty::U32));
                    let index = ir.add(first, digit);
                    w.when(is_alike, |w| w.send(Atomic::Add, Memory::Shared(array), index, one));
                }
            }
            w.release_shared();
            let count = |pair: &[Val; 2]| pair.map(|index| w.load_shared("count", array, index));
            let counts: Vec<[Val; 2]> = counters.iter().map(count).collect();
            let totals = counts.iter().map(|&[a, b]| vec![w.ir().add(a, b)]).collect();
            let of_lanes = w.scan_lanes(Directed(counting, Reach::Before), totals, bits);
            // How many counters lie wholly before the rank, in the low 12 bits, and their total above those.
            let passed = |((counts, (earlier, _)), now): ((&[Val; 2], OfLanes), &[Val])| {
                let (ir, mut through, mut passed) = (w.ir(), earlier.map_or(zero, |state| state[0]), zero);
                for &count in counts {
                    through = ir.add(through, count);
                    let (is_passed, raised) = (ir.le(through, now[1]), ir.with(Op::Shl, count, 12));
                    let both = ir.add(raised, one);
                    let both = ir.select(is_passed, both, zero);
                    passed = ir.add(passed, both);
                }
                (counting, vec![passed])
            };
            let passed = counts.iter().zip(of_lanes).zip(now.chunks(2)).map(passed).collect();
            let (passed, ir) = (w.merge_lanes(passed, bits), w.ir());
            let next = |((_, passed), now): (Held, &[Val])| {
                let (digit, words) = (ir.with(Op::And, passed[0], 0xfff), ir.with(Op::Shr, passed[0], 12));
                let [digit, shift] = [digit, shift].map(|value| ir.cast(value, ir.ty(now[0])));
                let digit = ir.apply(Op::Shl, &[digit, shift]);
                [ir.or(now[0], digit), ir.sub(now[1], words)]
            };
            let next = passed.into_iter().zip(now.chunks(2)).flat_map(next).collect();
            w.assign(&carried, &[next]);
        });
        self.release_shared();
        self.current(&carried).concat().into_iter().step_by(2).collect()
    }
}
