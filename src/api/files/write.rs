//! Saves tensors, in a file that appears whole or not at all.

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::{bail, ensure};
use tempfile::NamedTempFile;

use super::{Format, cannot, npy, npz, safetensors};
use crate::api::{Outputs, Tensor};
use crate::driver::Staging;
use crate::error::Result;

/// As many symbolic links as Linux follows.
const MOST_LINKS: usize = 40;

/// A temporary file beside a path, which takes that path's place once it is whole. Dropping it removes it.
///
/// A symbolic link is followed, and a file that is replaced passes on its permissions.
#[derive(Debug)]
pub struct Draft {
    file: NamedTempFile,
    format: Format,
    /// The path as it was given, and where its links lead.
    named: PathBuf,
    target: PathBuf,
}

impl Draft {
    /// An empty draft for `path`, whose extension tells the format.
    pub fn new(path: impl AsRef<Path>) -> Result<Draft> {
        Draft::beside(path.as_ref()).map_err(|cause| cannot("write", path.as_ref().display(), cause))
    }

    fn beside(path: &Path) -> anyhow::Result<Draft> {
        let format = Format::required(path)?;
        let follow = |link: &PathBuf| fs::read_link(link).ok().map(|to| folder_of(link).join(to));
        let target = std::iter::successors(Some(path.into()), follow).take(MOST_LINKS).last().unwrap_or_default();
        let folder = folder_of(&target);
        ensure!(folder.is_dir(), "there is no folder {}", folder.display());
        // Opened by us, so that it gets the permissions of an ordinary new file.
        let file = tempfile::Builder::new().make_in(folder, |path| File::create_new(path))?;
        if let Ok(old) = target.symlink_metadata() {
            ensure!(old.is_file(), "it is not a regular file");
            ensure!(!old.permissions().readonly(), "it is read-only");
            #[cfg(unix)]
            {
                use std::os::unix::fs::{MetadataExt, fchown};
                // Only root may give a file away, and others only to a group of their own.
                let _ =
                    fchown(&file, Some(old.uid()), Some(old.gid())).or_else(|_| fchown(&file, None, Some(old.gid())));
            }
            file.as_file().set_permissions(old.permissions())?;
        }
        Ok(Draft { file, format, named: path.into(), target })
    }

    /// The temporary file, for a signal's handler to remove.
    pub fn path(&self) -> &Path {
        self.file.path()
    }

    /// Writes all the tensors of the file. A .npy file holds one, and drops its name.
    pub fn fill<'a>(self, tensors: impl IntoIterator<Item = (&'a str, &'a Tensor)>) -> Result<Draft> {
        let written = self.encode(&tensors.into_iter().collect::<Vec<_>>());
        written.map_err(|cause| cannot("write", self.named.display(), cause)).map(|()| self)
    }

    fn encode(&self, tensors: &[(&str, &Tensor)]) -> anyhow::Result<()> {
        ensure!(self.file.as_file().metadata()?.len() == 0, "its draft is filled already");
        let mut names = rustc_hash::FxHashSet::default();
        if let Some((name, _)) = tensors.iter().find(|(name, _)| !names.insert(name)) {
            bail!("two arrays are called `{name}`");
        }
        let mut writer = BufWriter::new(self.file.as_file());
        match (self.format, tensors) {
            (Format::Npy, [(_, tensor)]) => npy::write(&mut writer, tensor)?,
            (Format::Npy, _) => bail!("a .npy file holds one array, not {}; use .npz or .safetensors", tensors.len()),
            (Format::Npz, _) => npz::write(&mut writer, tensors)?,
            (Format::Safetensors, _) => safetensors::write(&mut writer, tensors)?,
        }
        Ok(writer.flush()?)
    }

    /// Puts it in its place. Windows cannot replace a file that is mapped, so drop such arrays first.
    pub fn commit(self) -> Result<()> {
        let placed = self.file.persist(&self.target);
        placed.map(drop).map_err(|failure| cannot("write", self.named.display(), failure.error.into()))
    }
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// Writes a tensor's elements in row-major order, a part at a time, so that the host needs no room for a copy.
pub fn elements(writer: &mut impl Write, tensor: &Tensor) -> anyhow::Result<()> {
    let (packed, len) = (tensor.packed()?, tensor.size() * tensor.dtype().size());
    let mut room = vec![0; len.min(Staging::BYTES)];
    for start in (0..len).step_by(Staging::BYTES) {
        let (offset, data) = (packed.byte_offset() + start as u64, &mut room[..Staging::BYTES.min(len - start)]);
        packed.device().runtime().read([(&*packed.0.lease, offset, &mut *data)])?;
        writer.write_all(data)?;
    }
    Ok(())
}

impl Tensor {
    /// Saves it as .npy, or under the name `result` as .npz or .safetensors.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        Draft::new(path)?.fill([("result", self)])?.commit()
    }
}

impl Outputs {
    /// Saves each under its name as .npz or .safetensors, or the only one as .npy.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        Draft::new(path)?.fill(self.iter())?.commit()
    }
}
