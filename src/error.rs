//! Everything that can go wrong, as one typed error.

use bytesize::ByteSize;

use crate::diagnostic::Diagnostic;

/// The result of any call that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed. After any of these but a lost device, the device is still usable.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The program has a mistake, or does not fit its inputs.
    #[error(transparent)]
    Program(#[from] Diagnostic),

    /// The pinned schedule cannot run on the device.
    #[error("impossible schedule: {0}")]
    Schedule(String),

    /// The program needs something that the device lacks.
    #[error("{0}")]
    Unsupported(String),

    /// An array or a buffer does not fit its use: it is too small, say, or on another device.
    #[error("{0}")]
    Data(String),

    /// A file could not be read or written.
    #[error("{0}")]
    File(String),

    /// The driver or the device that was asked for is not there.
    #[error("{0}")]
    Unavailable(String),

    /// The driver's compiler refused a kernel.
    #[error("a kernel failed to compile:\n{log}")]
    Compile {
        /// What the compiler said.
        log: String,
    },

    /// The device has no room for an array, or allows no buffer so large.
    #[error("{message}")]
    #[non_exhaustive]
    OutOfMemory {
        /// The size that was asked for.
        bytes: u64,
        /// Which limit it met, and what to do.
        message: String,
    },

    /// The device has failed, and its tensors are gone.
    #[error("the device was lost: {0}")]
    DeviceLost(String),

    /// A driver call failed for another reason.
    #[error("{0}")]
    Driver(String),
}

impl Error {
    pub(crate) fn out_of_memory(bytes: u64) -> Error {
        Error::OutOfMemory {
            bytes,
            message: format!("out of device memory: {} could not be allocated", ByteSize(bytes)),
        }
    }

    /// An array past the `limit` of one of a driver's buffers.
    pub(crate) fn buffer_too_large(bytes: u64, limit: u64) -> Error {
        let message = format!(
            "an array of {} is over this driver's limit of {} for one buffer: split it into several tensors, pass it \
             from the host with `Call::stream`, or use a cuda or cpu device",
            ByteSize(bytes),
            ByteSize(limit)
        );
        Error::OutOfMemory { bytes, message }
    }
}
