//! Folds by key. Each piece of a pass has tables of its own, and a later stage merges those.
//!
//! A reducer that repeats a plain operation has a loop of its own. For any other, the lanes that have one key are merged
//! in pairs, by the reducer's vector code, until each key has one state left for its entry.

use std::array::from_fn;
use std::cell::Cell;

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use pulp::Arch;
use smallvec::SmallVec;

use super::Memory;
use super::code::Merger;
use super::kernel::{Reg, sized, vectorized};
use super::machine::Machine;
use super::prefetch::{AHEAD_BYTES, CACHE_LINE, request, request_run};
use super::rows::Rows;
use super::sift::sift;
use crate::ir::{Ir, Node, Op, Ty, Val};
use crate::plan::{Access, Buffer, Operand, Outflow, Role, Stage};
use crate::reducer::{Operator, Reducer};

/// The lanes that a loop takes at a time.
const STEP: usize = 8;
const MOST_COPIES: usize = 4;
/// In a table of more bytes than this, each entry is fetched so many steps before it is needed.
const CACHED_BYTES: usize = 1 << 20;
const STEPS_AHEAD: usize = 4;
const ROWS_AHEAD: usize = 8;
/// The bytes that a piece's copies of its tables may take, and the fewest points that repay an entry of a copy.
const COPIES_BYTES: u64 = 72 << 10;
const POINTS_PER_ENTRY: u64 = 64;

/// A fold by key.
pub struct Table {
    pub way: Way,
    shape: Shape,
    /// For each stored field, where the pieces' tables lie, one after another.
    pub fields: Vec<Access>,
}

pub enum Way {
    Loop(Loop),
    Pairs(Merger),
}

/// The tables of one piece.
#[derive(Clone, Copy)]
pub struct Shape {
    entries: usize,
    /// How far apart they lie. Where that leaves an entry to spare, lanes with no key go there, which takes no branch.
    pitch: usize,
    /// Neighbouring lanes take turns among this many, so that a key that repeats does not wait for its last update.
    copies: usize,
}

/// Which lanes of a block have the number of an entry.
#[derive(Clone, Copy, PartialEq)]
pub enum Keys {
    OfLanes,
    /// The first of each row, whose others go to the entries after that one.
    OfRows,
}

/// Folds these lanes of the values into the entries that have these numbers, given the memory of each stored field.
pub type Loop = fn(Arch, &mut [&mut [u8]], Shape, (Keys, &[u32]), (Rows, &[u8]));

/// The different folds by key of `stage`. Several sinks may feed one.
pub fn outflows(stage: &Stage) -> Vec<&Outflow> {
    let mut all: Vec<&Outflow> = Vec::new();
    for (_, outflow) in stage.keyed_folds() {
        if all.iter().all(|other| other.results != outflow.results) {
            all.push(outflow);
        }
    }
    all
}

/// The bytes of one table for each of the folds by key of `stage`.
pub fn bytes(stage: &Stage) -> u64 {
    outflows(stage).iter().map(|outflow| outflow.entries() * outflow.reducer.stored_bytes()).sum()
}

impl Table {
    /// The table for a fold of a stage that is cut into so many `pieces`, whose memory it adds to `buffers`; the stage
    /// that empties it; and unless it is the result itself, the stage that finishes it.
    pub fn new(
        stage: &Stage,
        outflow: &Outflow,
        way: Way,
        pieces: u64,
        buffers: &mut Vec<Buffer>,
    ) -> (Table, Stage, Option<Stage>) {
        let (reducer, entries, is_loop) = (&outflow.reducer, outflow.entries(), matches!(way, Way::Loop(_)));
        let affordable = (COPIES_BYTES / bytes(stage)).min(stage.points() / (pieces * entries * POINTS_PER_ENTRY));
        let copies = if is_loop { 1 << affordable.clamp(1, MOST_COPIES as u64).ilog2() } else { 1 };
        let (stored, slots) = (reducer.stored_fields(), pieces * copies);
        let result = &outflow.results[0].1;
        let is_result = is_loop && slots == 1 && stored.len() == 1 && result.dtype == stored[0].1.dtype();
        // Tables start on cache lines, so that a vector of a row's entries lies in one.
        let pitch = if is_result { entries } else { (entries + 1).next_multiple_of(CACHE_LINE as u64 / 4) };
        let dense = |to: &Access| Access::new(to.buffer, to.dtype, to.offset, [1][..].into());
        let field = |&(_, ty): &(usize, Ty)| {
            buffers.push(Buffer::new(Role::Temporary, slots * pitch * ty.bytes() as u64));
            Access::new(buffers.len() - 1, if ty == Ty::Bool { Ty::U32 } else { ty }.dtype(), 0, [1][..].into())
        };
        let fields: Vec<Access> = if is_result { vec![dense(result)] } else { stored.iter().map(field).collect() };
        let identities = stored.iter().map(|&(at, _)| reducer.fields()[at].identity);
        let emptying = stage.filling(&[slots * pitch], fields.iter().cloned().zip(identities));
        let finishing = (!is_result).then(|| {
            let results = outflow.results.iter().map(|(number, to)| (*number, dense(to))).collect();
            let mut follower = stage.follower(&Outflow { results, ..outflow.clone() }, &[entries], &fields, slots);
            for operand in &mut follower.operands {
                if let Operand::Load(field) = operand {
                    field.strides[0] = pitch as i64;
                }
            }
            follower
        });
        let shape = Shape { entries: entries as usize, pitch: pitch as usize, copies: copies as usize };
        (Table { way, shape, fields }, emptying, finishing)
    }

    /// `entry`, with the spare one's number where a formula chooses to have none.
    pub fn clamped(ir: &mut Ir, entry: Val, outflow: &Outflow) -> Val {
        if ir.node(entry).op == Op::Select { ir.with(Op::Min, entry, outflow.entries()) } else { entry }
    }

    /// The entries of each field that one piece has.
    pub fn length(&self) -> usize {
        self.shape.copies * self.shape.pitch
    }
}

/// Whether every term of `outflow` is a `float32` cast to a `float64`. Its loop then takes them as they were, which saves
/// them a trip through a register.
pub fn widens_terms(stage: &Stage, outflow: &Outflow) -> bool {
    let is_widened = |node: Node| node.op == Op::Cast && stage.ir.ty(node.args()[0]) == Ty::F32;
    let mut sinks = stage.keyed_folds().filter(|(_, other)| other.results == outflow.results);
    outflow.reducer == Reducer::new(Operator(Op::Add, Ty::F64))
        && sinks.all(|(sink, _)| is_widened(stage.ir.node(stage.sinks[sink].values[0])))
}

/// The loop for a fold, given the first field of each lifted element, or its `float32` if the loop [widens](widens_terms) that.
pub fn loop_for(stage: &Stage, outflow: &Outflow) -> Option<Loop> {
    macro_rules! repeating {
        ($lane:ty: |$state:pat_param, $value:ident: $given:ty| $next:expr) => {
            |arch, fields, shape, (keys, numbers), (inside, values)| {
                vectorized(
                    arch,
                    #[inline(always)]
                    || {
                        let (fields, values) = (cells(fields), cast_slice(values));
                        let next = |$state: [$lane; _], $value: $given| $next;
                        if keys == Keys::OfRows {
                            return each_row(fields, shape, numbers, (inside, values), next);
                        }
                        for lanes in inside.runs() {
                            each(fields, shape, &numbers[lanes.clone()], &values[lanes], next);
                        }
                    },
                );
            }
        };
    }
    let reducer = &outflow.reducer;
    if widens_terms(stage, outflow) {
        return Some(repeating!(f64: |[a], b: f32| [a + f64::from(b)]));
    }
    let types: Vec<Ty> = reducer.stored_fields().into_iter().map(|(_, ty)| ty).collect();
    Some(match (reducer.operator()?, &types[..]) {
        (Op::Add, [Ty::U32]) => repeating!(u32: |[a], b: u32| [a.wrapping_add(b)]),
        (Op::Add, [Ty::U64]) => repeating!(u64: |[a], b: u64| [a.wrapping_add(b)]),
        (Op::Add, [Ty::F64]) => repeating!(f64: |[a], b: f64| [a + b]),
        // Knuth's TwoSum, as in the reducer's own merge.
        (Op::Add, [Ty::F64, Ty::F64]) => repeating!(f64: |[old, dropped], value: f64| {
            let new = old + value;
            [new, dropped + ((old - (new - (new - old))) + (value - (new - old)))]
        }),
        (Op::Max, [Ty::U32]) => repeating!(u32: |[a], b: u32| [a.max(b)]),
        (Op::Max, [Ty::U64]) => repeating!(u64: |[a], b: u64| [a.max(b)]),
        (Op::Or, [Ty::U32]) => repeating!(u32: |[a], b: u32| [a | b]),
        _ => return None,
    })
}

#[inline(always)]
fn cells<'a, T: Pod, const FIELDS: usize>(fields: &'a mut [&mut [u8]]) -> Fields<'a, T, FIELDS> {
    let mut fields = fields.iter_mut().map(|field| Cell::from_mut(cast_slice_mut::<u8, T>(field)).as_slice_of_cells());
    from_fn(|_| fields.next().expect("it has each field"))
}

/// As [`each`], given the entry of each row's first lane.
#[inline(always)]
fn each_row<T: Pod, V: Pod, const FIELDS: usize>(
    fields: Fields<T, FIELDS>,
    Shape { entries, pitch, .. }: Shape,
    numbers: &[u32],
    (inside, values): (Rows, &[V]),
    next: impl Fn([T; FIELDS], V) -> [T; FIELDS],
) {
    let (numbers, is_large) = (&numbers[..inside.count], FIELDS * pitch * size_of::<T>() > CACHED_BYTES);
    let mut fetched = if is_large { 0 } else { usize::MAX };
    for (row, &first) in numbers.iter().enumerate() {
        while fetched < numbers.len().min(row + ROWS_AHEAD) {
            for field in fields {
                request_run(field.as_ptr().wrapping_add(numbers[fetched] as usize), inside.columns);
            }
            fetched += 1;
        }
        if first as usize >= entries {
            continue;
        }
        let ((runs, last), mut entry) = (values[row * inside.pitch..][..inside.columns].as_chunks(), first as usize);
        for run in runs {
            request(run.as_ptr().addr() + AHEAD_BYTES);
            update_run(fields, entry, run, &next);
            entry += STEP;
            // Or else the compiler takes many runs at once, by gathers.
            std::hint::black_box(());
        }
        for (lane, &value) in last.iter().enumerate() {
            write(fields, entry + lane, next(read(fields, entry + lane), value));
        }
    }
}

/// Updates the entries that follow one another from `first`.
#[inline(always)]
fn update_run<T: Pod, V: Pod, const FIELDS: usize>(
    mut run: Fields<T, FIELDS>,
    first: usize,
    values: &[V; STEP],
    next: &impl Fn([T; FIELDS], V) -> [T; FIELDS],
) {
    let mut states = [[T::zeroed(); FIELDS]; STEP];
    for field in &mut run {
        *field = &field[first..][..STEP];
    }
    for lane in 0..STEP {
        states[lane] = next(read(run, lane), values[lane]);
    }
    for field in 0..FIELDS {
        for (entry, state) in run[field].iter().zip(&states) {
            entry.set(state[field]);
        }
    }
}

/// Sets the state in each lane's entry to `next(state, value)`.
#[inline(always)]
fn each<T: Pod, V: Pod, const FIELDS: usize>(
    fields: Fields<T, FIELDS>,
    Shape { entries, pitch, copies }: Shape,
    numbers: &[u32],
    values: &[V],
    next: impl Fn([T; FIELDS], V) -> [T; FIELDS],
) {
    let tables: [_; MOST_COPIES] = from_fn(|turn| fields.map(|field| &field[(turn & (copies - 1)) * pitch..][..pitch]));
    let ((steps, last_numbers), (runs, last_values)) = (numbers.as_chunks::<STEP>(), values.as_chunks::<STEP>());
    // These loops call only what is sure to be inlined. A closure is shared by every set of instructions, and is not.
    if !steps.is_empty() && is_run(&steps[0], entries) {
        for (numbers, values) in steps.iter().zip(runs) {
            if is_run(numbers, entries) {
                update_run(fields, numbers[0] as usize, values, &next);
            } else {
                update_all(&tables, pitch, numbers, values, &next);
            }
        }
    } else if is_sparse(numbers, entries) {
        return sift(
            numbers,
            #[inline(always)]
            |number| number < entries as u32,
            #[inline(always)]
            |lane, number| {
                let (table, entry) = (tables[lane % MOST_COPIES], number as usize);
                write(table, entry, next(read(table, entry), values[lane]));
            },
        );
    } else if FIELDS * pitch * size_of::<T>() > CACHED_BYTES {
        fetch(fields, &numbers[..numbers.len().min(STEPS_AHEAD * STEP)]);
        for (at, (numbers, values)) in steps.iter().zip(runs).enumerate() {
            if let Some(later) = steps.get(at + STEPS_AHEAD) {
                fetch(fields, later);
            }
            update_all(&tables, pitch, numbers, values, &next);
        }
    } else {
        for (numbers, values) in steps.iter().zip(runs) {
            update_all(&tables, pitch, numbers, values, &next);
        }
    }
    update_all(&tables, pitch, last_numbers, last_values, &next);
}

/// The entries of each field of one table.
type Fields<'a, T, const FIELDS: usize> = [&'a [Cell<T>]; FIELDS];

#[inline(always)]
fn update_all<T: Pod, V: Pod, const FIELDS: usize>(
    tables: &[Fields<T, FIELDS>; MOST_COPIES],
    pitch: usize,
    numbers: &[u32],
    values: &[V],
    next: &impl Fn([T; FIELDS], V) -> [T; FIELDS],
) {
    for lane in 0..numbers.len() {
        let (mut table, entry) = (tables[lane % MOST_COPIES], numbers[lane] as usize);
        for field in &mut table {
            *field = &field[..pitch];
        }
        if entry < pitch {
            write(table, entry, next(read(table, entry), values[lane]));
        }
    }
}

#[inline(always)]
fn read<T: Pod, const FIELDS: usize>(table: Fields<T, FIELDS>, entry: usize) -> [T; FIELDS] {
    let mut state = [T::zeroed(); FIELDS];
    for field in 0..FIELDS {
        state[field] = table[field][entry].get();
    }
    state
}

#[inline(always)]
fn write<T: Pod, const FIELDS: usize>(table: Fields<T, FIELDS>, entry: usize, state: [T; FIELDS]) {
    for field in 0..FIELDS {
        table[field][entry].set(state[field]);
    }
}

/// The processor cannot guess which entries come next.
#[inline(always)]
fn fetch<T, const FIELDS: usize>(table: Fields<T, FIELDS>, numbers: &[u32]) {
    for field in table {
        for &number in numbers {
            request(field.as_ptr().wrapping_add(number as usize).addr());
        }
    }
}

/// Whether most lanes have no key, as in a selection, to judge by the first few. They would all wait for the spare entry.
#[inline(always)]
fn is_sparse(numbers: &[u32], entries: usize) -> bool {
    let (first, mut keyed) = (&numbers[..numbers.len().min(8 * STEP)], 0);
    for &number in first {
        keyed += u32::from(number < entries as u32);
    }
    3 * (keyed as usize) < first.len()
}

/// Whether these entries follow one another, as where the columns of a row share its key.
#[inline(always)]
fn is_run(numbers: &[u32; STEP], entries: usize) -> bool {
    let mut gaps = 0;
    for (lane, number) in numbers.iter().enumerate() {
        gaps |= number ^ numbers[0].wrapping_add(lane as u32);
    }
    gaps == 0 && numbers[0] as usize + STEP <= entries
}

/// Sets `pairs` to pairs of the `lanes` that have one entry, and removes the later of each from those.
fn pair_up(lanes: &mut Vec<(usize, usize)>, pairs: &mut Vec<(usize, usize)>) {
    const NONE: u32 = u32::MAX;
    // A hash table with linear probing: each entry, and its lane that waits for another.
    let bits = (4 * lanes.len()).next_power_of_two().ilog2().max(1);
    let (mut waiting, mut left) = (vec![(NONE, NONE); 1 << bits], 0);
    pairs.resize(lanes.len(), (0, 0));
    for at in 0..lanes.len() {
        let (entry, lane) = lanes[at];
        let mut place = ((entry as u32).wrapping_mul(0x9e37_79b9) >> (32 - bits)) as usize;
        while (waiting[place].0 != NONE) & (waiting[place].0 != entry as u32) {
            place = (place + 1) % (1 << bits);
        }
        // With no branch on whether one waits, which could not be foreseen.
        let earlier = waiting[place].1;
        (lanes[left], pairs[at - left]) = ((entry, lane), (earlier as usize, lane));
        waiting[place] = (entry as u32, if earlier == NONE { lane as u32 } else { NONE });
        left += usize::from(earlier == NONE);
    }
    pairs.truncate(lanes.len() - left);
    lanes.truncate(left);
}

impl Machine<'_> {
    /// `args` are the stored fields of each lane's state, and the number of its entry.
    pub fn fold_by_key(&mut self, number: usize, keys: Keys, args: &[Reg], inside: Rows) {
        let (table, Some((&numbers, states))) = (&self.pass.tables[number], args.split_last()) else { return };
        let lend = |to: &Access| std::mem::replace(&mut self.windows[to.buffer].memory, Memory::Read(&[]));
        let mut lent: SmallVec<[Memory; 2]> = table.fields.iter().map(lend).collect();
        let mut fields: SmallVec<[&mut [u8]; 2]> = (lent.iter_mut().zip(&table.fields))
            .map(|(memory, to)| &mut memory.writable()[to.offset as usize * to.dtype.size()..])
            .collect();
        match &table.way {
            Way::Loop(fold) => {
                let [numbers, values] = [numbers, states[0]].map(|register| self.registers[register].bytes());
                fold(self.arch, &mut fields, table.shape, (keys, cast_slice(numbers)), (inside, values));
            }
            Way::Pairs(merger) => {
                let (numbers, mut lanes) = (cast_slice::<u8, u32>(self.registers[numbers].bytes()), Vec::new());
                for run in inside.runs() {
                    let has_key = |number: u32| (number as usize) < table.shape.entries;
                    sift(&numbers[run.clone()], has_key, |at, number| lanes.push((number as usize, run.start + at)));
                }
                self.in_pairs(merger, states, lanes, &mut fields);
            }
        }
        drop(fields);
        table.fields.iter().zip(lent).for_each(|(to, memory)| self.windows[to.buffer].memory = memory);
    }

    /// Folds the `states` of some `lanes`, each of which comes after the number of its entry.
    fn in_pairs(&mut self, merger: &Merger, states: &[Reg], mut lanes: Vec<(usize, usize)>, fields: &mut [&mut [u8]]) {
        let copy = |&state: &Reg| bytemuck::pod_collect_to_vec::<u8, u64>(self.registers[state].bytes());
        let (mut copies, mut pairs) = (states.iter().map(copy).collect::<Vec<_>>(), Vec::with_capacity(lanes.len()));
        let mut states: Vec<&mut [u8]> = copies.iter_mut().map(|copy| cast_slice_mut(copy)).collect();
        loop {
            pair_up(&mut lanes, &mut pairs);
            if pairs.is_empty() {
                break;
            }
            self.pick(&merger.second, &states, pairs.iter().map(|pair| pair.1));
            self.merge_into(merger, &mut states, &pairs);
        }
        self.pick(&merger.second, &states, lanes.iter().map(|lane| lane.1));
        self.merge_into(merger, fields, &lanes);
    }

    /// Sets the lanes of `registers` to the elements of `fields` at these places.
    fn pick(&mut self, registers: &[Reg], fields: &[&mut [u8]], places: impl ExactSizeIterator<Item = usize> + Clone) {
        for (&register, field) in registers.iter().zip(fields) {
            self.write(register, places.len(), |_, size, out| {
                sized!(size, Word => {
                    let (field, out): (&[Word], &mut [Word]) = (cast_slice(field), cast_slice_mut(out));
                    out.iter_mut().zip(places.clone()).for_each(|(lane, place)| *lane = field[place]);
                }, 4 u32, 8 u64);
            });
        }
    }

    /// Merges each lane of the merger's second state into `fields`, at the first place of its pair.
    fn merge_into(&mut self, merger: &Merger, fields: &mut [&mut [u8]], pairs: &[(usize, usize)]) {
        self.pick(&merger.first, fields, pairs.iter().map(|pair| pair.0));
        self.execute(&merger.code, pairs.len());
        for (merged, field) in merger.merged.iter().map(|&merged| &self.registers[merged]).zip(fields) {
            sized!(merged.size, Word => {
                let (merged, field): (&[Word], &mut [Word]) = (cast_slice(merged.bytes()), cast_slice_mut(field));
                merged.iter().zip(pairs).for_each(|(&lane, pair)| field[pair.0] = lane);
            }, 4 u32, 8 u64);
        }
    }
}
