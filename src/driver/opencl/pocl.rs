//! Keeps PoCL, an OpenCL driver for CPUs, from a fault in the compiler under it.
//!
//! PoCL vectorises a kernel, and then saves in memory whatever lives across a barrier. Before version 18, LLVM reads one
//! lane of a saved vector of bools as a byte, where it is a bit (its issue 67060). Only the environment can turn the
//! vectorisers off, so unless it does, a kernel with barriers is not optimised at all.

use crate::kernel::Stmt;

const FIXED_LLVM: u32 = 18;

/// Whether the platform with this version would be at fault.
pub fn miscompiles_barriers(version: &str) -> bool {
    let is_vectorising = std::env::var_os("POCL_WORK_GROUP_METHOD").is_none_or(|method| method != "loops");
    is_vectorising && has_faulty_llvm(version)
}

pub fn has_barrier(body: &[Stmt]) -> bool {
    body.iter().any(|statement| match statement {
        Stmt::For { body, .. } => has_barrier(body),
        Stmt::If { then, otherwise, .. } => has_barrier(then) || has_barrier(otherwise),
        _ => matches!(statement, Stmt::Barrier),
    })
}

fn has_faulty_llvm(version: &str) -> bool {
    let llvm = version.split_once("LLVM ").and_then(|(_, rest)| rest.split('.').next()?.parse::<u32>().ok());
    version.to_lowercase().contains("pocl") && llvm.is_some_and(|major| major < FIXED_LLVM)
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_version_of_llvm_decides() {
        let versions = [
            "OpenCL 3.0 PoCL 3.1+debian  Linux, None+Asserts, RELOC, SPIR, LLVM 15.0.6, SLEEF, DISTRO, POCL_DEBUG",
            "OpenCL 3.0 PoCL 7.1  Linux, Release, RELOC, SPIR-V, LLVM 19.1.7, SLEEF, DISTRO",
            "OpenCL 3.0 CUDA 13.0.97",
        ];
        assert_eq!(versions.map(super::has_faulty_llvm), [true, false, false]);
    }
}
