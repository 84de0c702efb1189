//! Shards on the ranks of an MPI communicator.

use mpi::collective::SystemOperation;
use mpi::topology::{Communicator, SimpleCommunicator};
use mpi::traits::{CommunicatorCollectives, Destination, Root, Source};

use super::{Partial, Shard};
use crate::api::Outputs;
use crate::error::{Error, Result};

impl Shard<'_> {
    /// Evaluates a call that has one shard on each rank of `communicator`. Every rank must call it, and all get the
    /// same bits for an output that does not keep the split axis.
    ///
    /// If ranks disagree on the program or the shapes, or one fails, every rank gets an error.
    pub fn eval_mpi(&self, communicator: &impl Communicator) -> Result<Outputs> {
        // A duplicate keeps our messages apart from the caller's.
        let ranks = communicator.duplicate();
        let mut merged = Vec::new();
        loop {
            merged.push(self.merge_across(&ranks, self.partial(&merged))?);
            if merged.len() == self.passes()? {
                return self.finish_together(&ranks, &merged);
            }
        }
    }

    /// A fault in the data may show only now, and on one rank. The others must not go on to wait for that one.
    fn finish_together(&self, ranks: &SimpleCommunicator, merged: &[Partial]) -> Result<Outputs> {
        let outputs = self.finish(merged).and_then(|outputs| self.device.wait().map(|()| outputs));
        let (own, mut first) = (if outputs.is_ok() { ranks.size() } else { ranks.rank() }, 0);
        ranks.all_reduce_into(&own, &mut first, SystemOperation::min());
        if outputs.is_ok() && first < ranks.size() {
            return Err(Error::Data(format!("rank {first} failed as it made its outputs")));
        }
        outputs
    }

    /// Merges up a binomial tree, and broadcasts from its root. An error travels as a partial result would, so every
    /// rank sends and receives the same messages whatever happens.
    fn merge_across(&self, ranks: &SimpleCommunicator, own: Result<Partial>) -> Result<Partial> {
        let (rank, size) = (ranks.rank(), ranks.size());
        let blamed = |error: Error| format!("rank {rank}: {error}");
        let mut gathered = own.map_err(blamed);
        for distance in (0..i32::BITS - 1).map(|bit| 1 << bit).take_while(|&distance| distance < size) {
            if rank & distance != 0 {
                ranks.process_at_rank(rank - distance).send(&encode(&gathered)[..]);
                break;
            }
            if distance < size - rank {
                let theirs = decode(&ranks.process_at_rank(rank + distance).receive_vec::<u8>().0);
                gathered = gathered.and_then(|ours| self.merge(&[ours, theirs?]).map_err(blamed));
            }
        }
        let (root, mut message) = (ranks.process_at_rank(0), encode(&gathered));
        let mut length = message.len() as u64;
        root.broadcast_into(&mut length);
        message.resize(length as usize, 0);
        root.broadcast_into(&mut message[..]);
        decode(&message).map_err(Error::Data)
    }
}

/// The last byte says whether the rest is a partial result or the text of an error.
fn encode(outcome: &Result<Partial, String>) -> Vec<u8> {
    let bytes = outcome.as_ref().map(Partial::to_bytes).map_err(String::clone);
    let bytes = bytes.and_then(|bytes| match bytes.len() < i32::MAX as usize {
        true => Ok(bytes),
        false => Err("a partial result is over 2 GiB, the limit of an MPI message".into()),
    });
    bytes.map_or_else(|why| [why.as_bytes(), &[0]].concat(), |bytes| [bytes, vec![1]].concat())
}

fn decode(message: &[u8]) -> Result<Partial, String> {
    match message {
        [bytes @ .., 1] => Partial::from_bytes(bytes).map_err(|error| error.to_string()),
        _ => Err(String::from_utf8_lossy(&message[..message.len().saturating_sub(1)]).into()),
    }
}
