//! The goals that a stage's sinks set for the assembler.

use super::values::Made;
use super::{Compiler, lists};
use crate::cpu::assemble::{Effecting, Goals};
use crate::cpu::code::{Code, Lanes, Site};
use crate::cpu::effect::Effect;
use crate::cpu::keyed::{Keys, Table, loop_for, outflows, widens_terms};
use crate::cpu::transfer::SHORT_ROW;
use crate::ir::Val;
use crate::plan::{Action, Sink};

impl Compiler<'_> {
    pub(super) fn sinking(&mut self, sinks: &[&Sink], slot: Option<usize>) -> Code {
        let mut goals = Goals::default();
        self.sink(sinks, slot, &mut goals);
        self.assembler.assemble(&goals)
    }

    /// Adds to `goals` what `sinks` take of the block in `slot`, which is the next; or with none, of the block of results.
    pub(super) fn sink(&mut self, sinks: &[&Sink], slot: Option<usize>, goals: &mut Goals) {
        let stage = self.stage;
        let taken = |sink: &Sink| {
            let mut values = sink.values.clone();
            if matches!(&sink.action, Action::FoldByKey(outflow, _) if widens_terms(stage, outflow)) {
                values[0] = stage.ir.node(values[0]).args()[0];
            }
            values
        };
        let all: Vec<Val> = sinks.iter().flat_map(|sink| taken(sink)).collect();
        let (made, mut stores) = (self.make(&all, slot), Vec::new());
        for sink in sinks {
            let is_of_rows = matches!(sink.action, Action::Check(_))
                && sink.values.iter().map(|&value| made.lanes(value)).max() == Some(Lanes::OfRows);
            let (lanes, block) =
                if is_of_rows { (Lanes::OfRows, made.block.of_rows()) } else { (Lanes::All, made.block) };
            let mut operands: Vec<Val> =
                taken(sink).into_iter().map(|value| self.in_lanes(&made, value, lanes)).collect();
            let effect = match &sink.action {
                Action::Store(to) => {
                    stores.push((operands[0], Site { access: to.clone(), block, ahead: 0 }));
                    continue;
                }
                Action::Check(fault) => Effect::Check(*fault),
                Action::FoldByKey(outflow, _) => {
                    let (reducer, last) = (&outflow.reducer, operands.len() - 1);
                    let (entry, keys) =
                        match loop_for(stage, outflow).and_then(|_| self.first_entries(&made, sink.values[last])) {
                            Some(first) => (first, Keys::OfRows),
                            None => (Table::clamped(&mut self.assembler.ir, operands[last], outflow), Keys::OfLanes),
                        };
                    let state = reducer.lift(&mut self.assembler.ir, &operands[..last]);
                    operands = reducer.stored_fields().into_iter().map(|(at, _)| state[at]).chain([entry]).collect();
                    let number = outflows(self.stage).iter().position(|other| other.results == outflow.results);
                    Effect::FoldByKey(number.expect("it is one of the stage's"), keys)
                }
                Action::Append(_, to) => {
                    Effect::Append(lists(self.stage).iter().position(|list| list.1 == *to).expect("it is one of them"))
                }
                Action::Fold(_) => unreachable!("column folds are a stage of their own here"),
            };
            goals.effects.push(Effecting { effect, operands, block, slot: slot.unwrap_or(0) });
        }
        goals.stores.push(stores);
    }

    /// The `entry` of each row's first lane, if a row has one key, and its entries follow one another.
    fn first_entries(&mut self, made: &Made, entry: Val) -> Option<Val> {
        let columns = Some(made.block.columns).filter(|side| side.lanes >= SHORT_ROW)?;
        let is_still =
            |&[has_key, _, further, _]: &[Val; 4]| made.lanes(has_key).max(made.lanes(further)) <= Lanes::OfRows;
        let parts = self.stage.entry_in_row(entry, columns.axis?).filter(is_still)?;
        let [has_key, position, further, none] = parts.map(|value| self.in_lanes(made, value, Lanes::OfRows));
        let first = self.assembler.ir.add(position, further);
        Some(self.assembler.ir.select(has_key, first, none))
    }
}
