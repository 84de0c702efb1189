//! Folds by key. Each piece of a pass has a table of its own, and a later stage merges those.
//!
//! A reducer that repeats a plain operation has a loop of its own. For any other, the lanes that have one key are merged
//! in pairs, by the reducer's vector code, until each key has one state left for its entry.

use bytemuck::{Pod, cast_slice, cast_slice_mut};

use super::code::{Merger, Table, Way};
use super::kernel::{Reg, sized};
use super::machine::Machine;
use super::rows::Rows;
use super::transfer::fill;
use crate::ir::{Op, Ty};
use crate::reducer::Reducer;

/// One piece's table: for each stored field, its entries.
pub type Fields = Vec<Vec<u64>>;

/// Folds values into the entries that have these numbers.
pub type Loop = fn(&mut Fields, usize, &[u32], &[u8]);

/// The loop for a reducer, given the first field of each lifted element.
pub fn loop_for(reducer: &Reducer) -> Option<Loop> {
    fn each<T: Pod>(fields: &mut Fields, entries: usize, numbers: &[u32], values: &[u8], op: impl Fn(T, T) -> T) {
        let table = &mut cast_slice_mut::<u64, T>(&mut fields[0])[..entries];
        for (&number, &value) in numbers.iter().zip(cast_slice::<u8, T>(values)) {
            if let Some(entry) = table.get_mut(number as usize) {
                *entry = op(*entry, value);
            }
        }
    }
    /// Knuth's TwoSum, as in the reducer's own merge.
    fn compensated(fields: &mut Fields, _: usize, numbers: &[u32], values: &[u8]) {
        let [sums, dropped] = &mut fields[..] else { unreachable!("it has two fields") };
        let (sums, dropped) = (cast_slice_mut::<u64, f64>(sums), cast_slice_mut::<u64, f64>(dropped));
        for (&number, &value) in numbers.iter().zip(cast_slice::<u8, f64>(values)) {
            if let Some((sum, dropped)) = sums.get_mut(number as usize).zip(dropped.get_mut(number as usize)) {
                let (old, new) = (*sum, *sum + value);
                (*sum, *dropped) = (new, *dropped + ((old - (new - (new - old))) + (value - (new - old))));
            }
        }
    }
    macro_rules! repeating {
        ($op:expr) => {
            |fields, entries, numbers, values| each(fields, entries, numbers, values, $op)
        };
    }
    let types: Vec<Ty> = reducer.stored_fields().into_iter().map(|(_, ty)| ty).collect();
    Some(match (reducer.operator()?, &types[..]) {
        (Op::Add, [Ty::U32]) => repeating!(u32::wrapping_add),
        (Op::Add, [Ty::U64]) => repeating!(u64::wrapping_add),
        (Op::Add, [Ty::F64]) => repeating!(|a: f64, b| a + b),
        (Op::Add, [Ty::F64, Ty::F64]) => compensated,
        (Op::Max, [Ty::U32]) => repeating!(u32::max),
        (Op::Max, [Ty::U64]) => repeating!(u64::max),
        (Op::Or, [Ty::U32]) => repeating!(|a: u32, b| a | b),
        _ => return None,
    })
}

impl Table {
    pub fn empty(&self, arch: pulp::Arch) -> Fields {
        let field = |(field, &identity): (&crate::plan::Access, &u64)| {
            let mut entries = vec![0; (self.entries * field.dtype.size()).div_ceil(8)];
            // New memory is zero without being touched.
            if identity != 0 {
                fill(arch, field.dtype.size(), identity, cast_slice_mut(&mut entries));
            }
            entries
        };
        self.fields.iter().zip(&self.identity).map(field).collect()
    }
}

impl Machine<'_> {
    /// `args` are the stored fields of each lane's state, and the number of its entry.
    pub fn fold_by_key(&mut self, number: usize, args: &[Reg], inside: Rows) {
        let (table, Some((&numbers, states))) = (&self.pass.tables[number], args.split_last()) else { return };
        let mut fields = self.outcome.tables.swap_remove(&number).unwrap_or_else(|| table.empty(self.arch));
        match &table.way {
            Way::Loop(fold) => {
                let (numbers, values) =
                    (cast_slice::<u8, u32>(self.registers[numbers].bytes()), &self.registers[states[0]]);
                for lanes in inside.runs() {
                    fold(
                        &mut fields,
                        table.entries,
                        &numbers[lanes.clone()],
                        &values.bytes()[lanes.start * values.size..lanes.end * values.size],
                    );
                }
            }
            Way::Pairs(merger) => {
                let entry = |lane| (self.registers[numbers].lane(lane) as usize, lane);
                let lanes = inside.runs().flatten().map(entry).filter(|&(entry, _)| entry < table.entries).collect();
                self.in_pairs(merger, states, lanes, &mut fields);
            }
        }
        self.outcome.tables.insert(number, fields);
    }

    /// Folds the `states` of some `lanes`, each of which comes after the number of its entry.
    fn in_pairs(&mut self, merger: &Merger, states: &[Reg], mut lanes: Vec<(usize, usize)>, fields: &mut Fields) {
        let copy = |&state: &Reg| bytemuck::pod_collect_to_vec(self.registers[state].bytes());
        let (mut states, mut waiting): (Fields, _) =
            (states.iter().map(copy).collect(), rustc_hash::FxHashMap::default());
        loop {
            let mut pairs = Vec::new();
            waiting.clear();
            lanes.retain(|&(entry, lane)| match waiting.remove(&entry) {
                Some(earlier) => {
                    pairs.push((earlier, lane));
                    false
                }
                None => waiting.insert(entry, lane).is_none(),
            });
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
    fn pick(&mut self, registers: &[Reg], fields: &Fields, places: impl ExactSizeIterator<Item = usize> + Clone) {
        for (&register, field) in registers.iter().zip(fields) {
            self.write(register, places.len(), |_, size, out| {
                sized!(size, Word => for (lane, place) in cast_slice_mut::<u8, Word>(out).iter_mut().zip(places.clone()) {
                    *lane = cast_slice(field)[place];
                }, 4 u32, 8 u64);
            });
        }
    }

    /// Merges each lane of the merger's second state into `fields`, at the first place of its pair.
    fn merge_into(&mut self, merger: &Merger, fields: &mut Fields, pairs: &[(usize, usize)]) {
        self.pick(&merger.first, fields, pairs.iter().map(|pair| pair.0));
        self.execute(&merger.code, pairs.len());
        for (merged, field) in merger.merged.iter().map(|&merged| &self.registers[merged]).zip(fields) {
            sized!(merged.size, Word => for (&lane, pair) in cast_slice::<u8, Word>(merged.bytes()).iter().zip(pairs) {
                cast_slice_mut(field)[pair.0] = lane;
            }, 4 u32, 8 u64);
        }
    }
}
