//! The files that a command line names: mapped to read, and replaced whole to write.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use anyhow::{Context, Result, ensure};
use fusefold::files::{ArrayFile, Draft, Format};
use fusefold::{DType, Spec};

use super::array::{Array, byte_len};

/// Splits `FILE:KEY` after the extension, as both parts may hold colons.
pub fn split_key(text: &str) -> (&Path, Option<&str>) {
    let colon = text.match_indices(':').map(|(at, _)| at).find(|&at| Format::of(&text[..at]).is_some());
    colon.map_or((Path::new(text), None), |at| (Path::new(&text[..at]), Some(&text[at + 1..])))
}

pub fn open(path: &Path) -> Result<ArrayFile> {
    // SAFETY: the manual says that nothing may change a file during a run.
    Ok(unsafe { ArrayFile::map(path) }?)
}

/// A file of bare elements. The extent that is `None`, if any, is what the file's size makes it.
pub fn raw(path: &Path, dtype: DType, extents: &[Option<usize>]) -> Result<Array> {
    let read = || {
        ensure!(Format::of(path).is_none(), "it has a header, so give it without a type and shape");
        // Checked before opening, which would wait for ever on a pipe.
        ensure!(path.metadata()?.is_file(), "it is not a regular file");
        // SAFETY: as in `open`.
        let map = unsafe { memmap2::Mmap::map(&File::open(path)?) }?;
        let known: Vec<usize> = extents.iter().flatten().copied().collect();
        let (step, len) = (byte_len(dtype, &known)?, map.len());
        match extents.len() - known.len() {
            0 => ensure!(len == step, "it has {len} bytes, and {dtype}{known:?} takes {step}"),
            1 => ensure!(
                step > 0 && len % step == 0,
                "it has {len} bytes, which is no multiple of the {step} of {dtype}{known:?}"
            ),
            _ => anyhow::bail!("only one extent may be -1"),
        }
        let shape: Vec<usize> = extents.iter().map(|extent| extent.unwrap_or_else(|| len / step)).collect();
        Ok(Array::shared(map, Spec::new(dtype, shape)))
    };
    read().with_context(|| format!("cannot read {}", path.display()))
}

/// A draft of `path` that is removed if the command is interrupted.
pub fn draft(path: &Path) -> Result<Draft> {
    static LATEST: Mutex<Option<PathBuf>> = Mutex::new(None);
    let latest = || LATEST.lock().unwrap_or_else(PoisonError::into_inner);
    // This fails the second time, and where a signal is ignored, as under nohup. Both leave things as they should be.
    let _ = ctrlc::try_set_handler(move || {
        let draft = latest();
        draft.as_ref().map(std::fs::remove_file);
        std::process::exit(130);
    });
    // Held meanwhile, so that the handler cannot come between making the file and noting it.
    let mut noted = latest();
    Ok(Draft::new(path).inspect(|draft| *noted = Some(draft.path().into()))?)
}
