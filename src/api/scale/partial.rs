//! A partial result, and its bytes.

use std::fmt;
use std::ops::Range;

use crate::error::{Error, Result};

/// The first word of the bytes.
const MAGIC: u64 = u64::from_le_bytes(*b"fusepart");

/// The state of one pass of a program over some rows: what a [`Shard`](crate::Shard) makes, merges and finishes.
///
/// It is in the host's memory, and is the same whichever kind of device made it.
#[derive(Clone, PartialEq, Eq)]
pub struct Partial {
    /// A hash of the program, its modes and numbers, and the types and shapes of the whole arrays.
    pub(super) program: u64,
    pub(super) pass: u64,
    /// In order, and none empty. Where the pass keeps its states apart, each range has one.
    pub(super) rows: Vec<Range<u64>>,
    /// The arrays of each state, one after another.
    pub(super) state: Vec<u8>,
}

impl Partial {
    /// Its bytes, for a file or a message. Only the same version of fusefold can use them.
    pub fn to_bytes(&self) -> Vec<u8> {
        let ends = self.rows.iter().flat_map(|rows| [rows.start, rows.end]);
        let header = [MAGIC, self.program, self.pass, self.rows.len() as u64].into_iter().chain(ends);
        let mut bytes: Vec<u8> = header.flat_map(u64::to_le_bytes).collect();
        bytes.extend(&self.state);
        bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
        bytes
    }

    /// Reads what [`to_bytes`](Self::to_bytes) wrote, and fails if it is damaged or cut short.
    pub fn from_bytes(bytes: &[u8]) -> Result<Partial> {
        let read = || {
            let (mut rest, checksum) = bytes.split_last_chunk()?;
            (crc32fast::hash(rest) == u32::from_le_bytes(*checksum)).then_some(())?;
            let mut word = || Some(u64::from_le_bytes(rest.split_off(..8)?.try_into().ok()?));
            let (MAGIC, program, pass, ranges) = (word()?, word()?, word()?, word()?) else { return None };
            let rows =
                (0..ranges).map(|_| Some(word()?..word()?).filter(|rows| !rows.is_empty())).collect::<Option<_>>()?;
            Some(Partial { program, pass, rows, state: rest.to_vec() })
        };
        read().ok_or_else(|| Error::Data("these bytes are not a partial result, or are damaged".into()))
    }
}

/// The rows of all `partials` in the fewest ranges. None may be counted twice.
pub(super) fn rows_of(partials: &[Partial]) -> Result<Vec<Range<u64>>> {
    let mut all: Vec<Range<u64>> = partials.iter().flat_map(|partial| partial.rows.iter().cloned()).collect();
    all.sort_by_key(|rows| rows.start);
    let mut joined: Vec<Range<u64>> = Vec::new();
    for rows in all {
        match joined.last_mut() {
            Some(last) if last.end > rows.start => {
                return Err(Error::Data(format!("row {} is in two partial results", rows.start)));
            }
            Some(last) if last.end == rows.start => last.end = rows.end,
            _ => joined.push(rows),
        }
    }
    Ok(joined)
}

impl fmt::Debug for Partial {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Partial(pass {} over rows {:?})", self.pass, self.rows)
    }
}
