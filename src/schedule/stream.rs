//! Groups a stage's loads into streams: views of one array that differ by a few elements, and so share their loads.

use crate::graph::Strides;
use crate::plan::{Access, Operand, Stage};

/// The most steps along an axis, and the most elements besides, between views of one stream.
const REACH: (i64, i64) = (8, 256);

/// A stride up to this size can be a constant of the kernel, so that points along it come from one vector.
pub const NEAR: i64 = 32;

pub struct Stream {
    pub base: Access,
    pub members: Vec<View>,
}

/// An operand that reads `base` at `steps` further along each axis, and then `elements` further on.
pub struct View {
    pub operand: usize,
    pub steps: Strides,
    pub elements: i64,
}

/// The stage's streams. The views of each start within `most_bytes` of one another.
pub fn streams(stage: &Stage, most_bytes: u64) -> Vec<Stream> {
    let mut streams: Vec<Stream> = Vec::new();
    for (operand, load) in stage.operands.iter().enumerate() {
        let Operand::Load(load) = load else { continue };
        let member = |base: &Access| {
            let mut elements = load.offset - base.offset;
            let alike = Access { offset: load.offset, ..base.clone() } == *load;
            (alike && elements.unsigned_abs() * load.dtype.size() as u64 <= most_bytes).then_some(())?;
            let step = |&stride: &i64| {
                let is_finest = base.strides.iter().all(|other| *other == 0 || other.abs() >= stride.abs());
                let steps = match stride.abs() {
                    ..=NEAR => 0,
                    // The columns of a table all belong to one row, even those that lie nearer to the next.
                    size if is_finest && size <= REACH.1 => elements / stride,
                    _ => (elements as f64 / stride as f64).round() as i64,
                };
                elements -= steps * stride;
                steps
            };
            let steps: Strides = base.strides.iter().map(step).collect();
            let close = steps.iter().all(|steps| steps.abs() <= REACH.0) && elements.abs() <= REACH.1;
            close.then_some(View { operand, steps, elements })
        };
        match streams.iter_mut().find_map(|stream| Some((member(&stream.base)?, stream))) {
            Some((member, stream)) => stream.members.push(member),
            None => streams.push(Stream { base: load.clone(), members: member(load).into_iter().collect() }),
        }
    }
    streams
}
