//! Shared pieces of a file's bytes.

use std::ops::Range;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};

use crate::driver::host::{Bytes, Shared};
use crate::dtype::DType;

#[derive(Clone)]
pub struct Piece {
    whole: Shared,
    range: Range<usize>,
}

impl Piece {
    pub fn new(whole: impl AsRef<[u8]> + Send + Sync + 'static) -> Piece {
        Piece { range: 0..whole.as_ref().len(), whole: Arc::new(whole) }
    }

    /// `len` bytes that `fill` writes, aligned for any type.
    pub fn filled(len: u64, fill: impl FnOnce(&mut [u8]) -> Result<()>) -> Result<Piece> {
        let mut bytes = Bytes::zeros(len).map_err(|error| anyhow::anyhow!("{error}"))?;
        fill(bytes.get_mut()?)?;
        Ok(Piece::new(bytes))
    }

    /// The `len` bytes from `start`.
    pub fn slice(&self, start: usize, len: usize) -> Result<Piece> {
        let present = self.range.len().saturating_sub(start);
        ensure!(len <= present, "it is truncated: {present} bytes of data are there, out of {len}");
        let start = self.range.end - present;
        Ok(Piece { whole: self.whole.clone(), range: start..start + len })
    }

    /// The bytes of a dense array that lies from `start`.
    pub fn elements(&self, start: usize, dtype: DType, shape: &[usize]) -> Result<Piece> {
        let len = shape.iter().try_fold(dtype.size(), |bytes, &extent| bytes.checked_mul(extent));
        self.slice(start, len.with_context(|| format!("an array of shape {shape:?} is too large"))?)
    }
}

impl AsRef<[u8]> for Piece {
    fn as_ref(&self) -> &[u8] {
        &(*self.whole).as_ref()[self.range.clone()]
    }
}
